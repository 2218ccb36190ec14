"""A target for units whose level depends on their precision, as when better players bat more."""

import numpy as np

from meanwise._math.ramp import compute_ramp
from meanwise._typing import FloatArray, RowSelector

MIN_TREND_UNITS = 8
CLAMP_QUANTILES = (0.05, 0.90)
COUPLED_CORRELATIONS = (0.65, 0.8)  # The weight of the trend falls to 0 between these.


def compute_trend_covariate(log_se: FloatArray, informative: RowSelector) -> FloatArray:
    """Return `log_se` from 0 up, clamped so that the trend is not extrapolated."""
    values = log_se[informative]
    if not values.size:
        return np.zeros(len(log_se))
    # This equals np.quantile, which is slower at every size.
    positions = np.multiply(CLAMP_QUANTILES, len(values) - 1)
    low, high = np.interp(positions, np.arange(len(values)), np.sort(values))
    return log_se.clip(low, high) - low if high - low > 1e-9 else np.zeros(len(log_se))


def compute_error_coupling(x: FloatArray, se: FloatArray) -> float:
    """Return, from 0 to 1, how far `se` appears to depend on the error of `x`.

    In a mean of skewed amounts, one large row increases both x and se, so a trend in se would
    retain the error. The measure is their precision-weighted correlation, which is invariant to
    the origin, the scale and the sign of x.
    """
    weights = (se.min() / se) ** 2
    centered = np.stack([x - x[weights.argmax()], se])
    centered -= (centered @ weights / weights.sum())[:, None]
    (x_squares, cross), (_, se_squares) = (centered * weights) @ centered.T
    if not (x_squares and se_squares):
        return 0.0
    correlation = abs(cross) / np.sqrt(x_squares) / np.sqrt(se_squares)
    return compute_ramp(correlation, *COUPLED_CORRELATIONS)
