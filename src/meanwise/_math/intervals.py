"""Half-widths of estimated intervals that allow for skewness."""

import numpy as np

from meanwise._typing import FloatArray, RealArray
from meanwise._validation import validate_probability

# Skewness widens a half-width to at most this multiple of Student's.
MAX_SKEW_WIDENING = 2.0


def compute_alpha(confidence_level: float | None, default: float, interval_count: int) -> float:
    """Return the error rate per interval at which all hold at `confidence_level` (Bonferroni)."""
    level = default if confidence_level is None else confidence_level
    return (1 - validate_probability("confidence_level", level)) / interval_count


def compute_skewed_quantile(quantile: float | FloatArray, skewness: FloatArray) -> FloatArray:
    """Return the upper half-width of Hall's (1992) interval, in standard errors."""
    shifted = quantile + skewness / 6
    cube_root = np.cbrt(1 - skewness * shifted)
    half_width = 3 * shifted / (1 + cube_root + cube_root * cube_root)
    return np.minimum(half_width, MAX_SKEW_WIDENING * quantile)


def compute_half_widths(
    alpha: float, df: RealArray, skewness: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the lower and upper half-widths: the larger of Student's and Hall's quantiles."""
    from scipy.special import stdtrit

    distinct_df, indices = np.unique(df, return_inverse=True)  # Many groups share few sizes.
    quantile = -stdtrit(distinct_df, alpha / 2)[indices].reshape(df.shape)
    lower, upper = (
        np.maximum(quantile, compute_skewed_quantile(quantile, sign * skewness)) for sign in (-1, 1)
    )
    return lower, upper
