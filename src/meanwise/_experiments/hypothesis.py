"""The alternative and the stopping rule, which turn a `Contrast` into p-values and intervals."""

from typing import NamedTuple

import numpy as np
from scipy import special

from meanwise._errors import InputError, Parameter
from meanwise._experiments.contrast import Contrast
from meanwise._experiments.elementwise import Values, select_min, select_where
from meanwise._experiments.sequential import MIN_PVALUE, Boundary
from meanwise._typing import FloatArray

ALTERNATIVES = ("two-sided", "greater", "less")


class Hypothesis(NamedTuple):
    """`null_values` has one element per comparison. `boundary` is None for a single look."""

    alternative: str
    null_values: FloatArray
    boundary: Boundary | None

    def compute_pvalues(self, contrast: Contrast) -> Values:
        pvalues = contrast.compute_side_pvalues(self.null_values, self.alternative)
        two_sided = select_min(2 * pvalues, 1.0)
        if self.boundary:
            two_sided = self.boundary.convert_pvalues(two_sided)
            pvalues = select_where(two_sided < 1, two_sided / 2, 1.0)
        pvalues = two_sided if self.alternative == "two-sided" else pvalues
        return select_where(np.isnan(contrast.estimate), np.nan, pvalues)

    @np.errstate(all="ignore")
    def compute_interval(
        self, contrast: Contrast, alpha: float, *, relative: bool = False
    ) -> FloatArray:
        """Return the bounds of the null values that are not rejected at `alpha`, as (2, K)."""
        tail_probability = compute_tail_probability(alpha, self.alternative, self.boundary)
        tail_probability = tail_probability if tail_probability > MIN_PVALUE / 2 else 0.0
        bounds = contrast.compute_bounds(tail_probability, relative=relative)
        if self.alternative != "two-sided":
            side, limit = (1, np.inf) if self.alternative == "greater" else (0, -np.inf)
            bounds[side, ~np.isnan(bounds[side])] = limit
        return bounds


def compute_tail_probability(alpha: float, alternative: str, boundary: Boundary | None) -> float:
    """Return the one-sided p-value of a single look at which the test rejects."""
    two_sided_alpha = alpha if alternative == "two-sided" else 2 * alpha
    if two_sided_alpha >= 1:
        raise InputError(
            Parameter("confidence_level"),
            f" is {1 - alpha:g}, but a one-sided ",
            Parameter("alternative"),
            " needs a level above 0.5.",
        )
    if boundary is None:
        return two_sided_alpha / 2
    return float(special.ndtr(-boundary.compute_critical_value(two_sided_alpha)))
