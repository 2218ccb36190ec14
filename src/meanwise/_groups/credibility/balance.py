"""Adjustment of shrunk means, so that their exposure-weighted sum is the observed total."""

import numpy as np

from meanwise._typing import FloatArray

MAX_ITERATIONS = 50
# The largest log ratio by which one Newton step changes a mean.
MAX_STEP = 1.0


def shift_to_total(
    mean: FloatArray, variance: FloatArray, exposure: FloatArray, total: float
) -> FloatArray:
    """Shift each mean in proportion to its posterior covariance with the total."""
    direction = exposure * variance
    return mean + (total - exposure @ mean) * direction / (exposure @ direction)


def scale_to_total(
    mean: FloatArray, variance: FloatArray, exposure: FloatArray, total: float, proportional: float
) -> FloatArray:
    """Scale positive means, which stay positive.

    With `proportional` 1, all get one factor. With 0, the log of each factor is proportional to
    the covariance of the log mean with the total, which to first order is `shift_to_total`.
    """
    if proportional < 1:
        direction = exposure * variance / mean
        direction *= (exposure @ mean) / (exposure @ (mean * direction))
        direction = proportional + (1 - proportional) * direction
        for _ in range(MAX_ITERATIONS):
            step = (total - exposure @ mean) / (exposure @ (mean * direction))
            log_factors = (step * direction).clip(-MAX_STEP, MAX_STEP)
            mean = mean * np.exp(log_factors)
            if abs(log_factors).max() < 1e-6:
                break
    return mean * (total / (exposure @ mean))
