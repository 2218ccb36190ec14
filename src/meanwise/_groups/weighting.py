"""Residuals of weighted rows, in which a tiny weight cannot dominate a variance.

If weights are exposures, every ``weight * residual**2`` has the same expectation. But one claim on
a tiny exposure makes that term arbitrarily large. Such a row counts as the same amount on a larger
exposure. Weights here are relative to the mean weight of all rows.
"""

from typing import NamedTuple

import numpy as np

from meanwise._reduce.group_summary import MIN_SCALE
from meanwise._typing import FloatArray, IntArray

# A weight is tiny below this share of the typical weight.
TINY_WEIGHT_SHARE = 0.05
# A residual within this many standard deviations is ordinary, whatever its weight.
MAX_ORDINARY_SCORE = 4.0


class Centering(NamedTuple):
    """The weighted means of shape (groups, columns), and each group's mean weight.

    Attributes
    ----------
    weight_unit : float
        The mean weight of all rows.
    tiny_weight : float
    limits : ndarray of shape (columns,), optional
        Tiny weights are raised until ``sqrt(weight) * abs(residual)`` is within these.
    """

    centers: FloatArray
    mean_weights: FloatArray
    weight_unit: float
    tiny_weight: float
    limits: FloatArray | None = None

    def raise_weights(
        self, weights: FloatArray, residuals: FloatArray, limit: FloatArray
    ) -> FloatArray:
        """Return `weights`, raised at most to the typical weight, and hardly at all near tiny."""
        tiny = self.tiny_weight
        with np.errstate(over="ignore", divide="ignore"):
            ceilings = tiny * np.minimum(tiny / weights, 1 / TINY_WEIGHT_SHARE)
            return np.maximum(weights, np.minimum(np.square(weights * residuals / limit), ceilings))


def compute_tiny_weight(mean_weights: FloatArray) -> float:
    """Return the limit of tiny weights, which one huge weight among many groups does not raise."""
    rank = round(0.75 * (len(mean_weights) - 1))
    return TINY_WEIGHT_SHARE * min(float(np.partition(mean_weights, rank)[rank]), 1.0)


def estimate_residual_limits(
    influence_sd: FloatArray, counts: IntArray, effective_counts: FloatArray, weights: FloatArray
) -> FloatArray:
    """Return `Centering.limits`, from the groups' influences and mean `weights`.

    The sum of ``(weight * residual)**2`` estimates the variance without regard to tiny weights.
    With many rows, a term may be larger before it matters.
    """
    amounts = influence_sd * weights[:, None]
    scale = np.maximum(amounts.max(axis=0), MIN_SCALE)
    exposure = (counts * weights * (1 - 1 / effective_counts)).sum()
    squares = (counts[:, None] * np.square(amounts / scale)).sum(axis=0)
    score = max(MAX_ORDINARY_SCORE, float(counts.sum() - len(counts)) ** 0.25)
    return np.maximum(score * scale * np.sqrt(squares / max(exposure, 1e-12)), MIN_SCALE)
