"""The estimates and the test of pairs of arms. The last axis indexes K comparisons."""

from typing import NamedTuple

import numpy as np

from meanwise._experiments import binary, score
from meanwise._experiments.elementwise import Flags, Values, has_any, select_where
from meanwise._experiments.estimands import Influence
from meanwise._experiments.score import ScoreTest
from meanwise._typing import BoolArray, FloatArray

# A mean below this fraction of the data's scale is the rounding error of a sum that is 0.
ZERO_TOLERANCE = 1e-15
# A row is reported if it causes this share of the variance, in an arm of at least this size.
DOMINANT_SHARE = 0.5
MIN_DOMINATED_ARM_SIZE = 100


class Contrast(NamedTuple):
    """The estimates and the test, after the exclusion of any outliers.

    `means` and `counts` have shape (2, K). `relative` is NaN where the control's mean is 0.
    `dominant_row` is the index of a row that causes most of the variance, or -1. `cancellation` is
    that of `Influence`.
    """

    means: FloatArray
    counts: FloatArray
    estimate: FloatArray
    stderr: FloatArray
    relative: FloatArray
    variance_reduction: FloatArray
    dominant_row: FloatArray
    is_binary: BoolArray
    cancellation: FloatArray
    test: ScoreTest

    def compute_side_pvalues(self, null_value: Values, alternative: str) -> Values:
        """Return the p-values of `compute_score_pvalues`, for `null_value` of shape (..., K)."""
        if not has_any(~(selected := self.is_binary)):
            return binary.compute_binary_pvalues(self.means, self.counts, null_value, alternative)
        pvalues = score.compute_score_pvalues(self.test, null_value, alternative)
        if has_any(selected):
            arms = self.means[:, selected], self.counts[:, selected], null_value[..., selected]
            pvalues[..., selected] = binary.compute_binary_pvalues(*arms, alternative)
        return pvalues

    def compute_bounds(self, tail_probability: float, *, relative: bool = False) -> FloatArray:
        """Return the lower and upper bounds, each of which fails with `tail_probability`."""
        compute = score.compute_score_lift_bounds if relative else score.compute_score_bounds
        bounds = compute(self.test, tail_probability)
        if (selected := self.is_binary).any():
            invert = binary.compute_binary_lift_bounds if relative else binary.compute_binary_bounds
            arms = self.means[:, selected], self.counts[:, selected]
            bounds[:, selected] = invert(*arms, tail_probability)
        return np.where(np.isnan(self.relative if relative else self.estimate), np.nan, bounds)


def build_contrast(influence: Influence, is_boolean: Flags) -> tuple[Contrast, Flags]:
    """Also return the flags of `build_score_test`."""
    test, is_limited_by_body = score.build_score_test(influence)
    (treatment, control), estimate = influence.arms, influence.difference
    stderr, is_binary, zeros = test.stderr, influence.is_binary, 0 * test.scale
    if has_any(is_binary):
        # All zeros may be revenue as well as a rate, so only a Boolean type makes them binary.
        is_binary = is_binary & (is_boolean | ~influence.is_constant | (estimate != 0))
        variance = sum(binary.compute_binary_variance(a.mean, a.unit_count) for a in influence.arms)
        stderr = select_where(is_binary, np.sqrt(variance), stderr)
    variance_reduction = zeros
    if influence.unadjusted_variance is not None:
        reduction = 1 - (stderr / test.scale) ** 2 / influence.unadjusted_variance
        variance_reduction = np.where(test.is_degenerate, np.nan, reduction)
    magnitude = abs(control.mean)
    control_sd = np.sqrt(test.control_variance[0] * control.unit_count) * test.scale
    is_zero = (magnitude == 0) | (magnitude < ZERO_TOLERANCE * control_sd)
    contrast = Contrast(
        np.array([treatment.mean, control.mean]),
        np.array([treatment.unit_count, control.unit_count]),
        estimate,
        stderr,
        select_where(is_zero, np.nan, estimate / magnitude),
        variance_reduction,
        _find_dominant_rows(influence, select_where(is_binary, np.inf, test.stderr / test.scale)),
        is_binary,
        influence.cancellation + zeros,
        test,
    )
    return contrast, is_limited_by_body


def _find_dominant_rows(influence: Influence, stderr: Values) -> Values:
    rows = 0 * influence.scale - 1
    for arm in influence.arms:
        limit = arm.unit_count * DOMINANT_SHARE**0.5 * stderr
        limit = select_where(arm.unit_count < MIN_DOMINATED_ARM_SIZE, np.inf, limit)
        rows = select_where(arm.tails[0] < -limit, arm.lowest_row, rows)
        rows = select_where(arm.tails[-1] > limit, arm.highest_row, rows)
    return rows
