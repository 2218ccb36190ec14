"""Standard errors that are fit to shrink with, when groups are tiny or heavy-tailed.

A small group of skewed data that missed the tail has both a low mean and a low variance.
Weighting by its own variance would trust it most just when it is most wrong.
"""

import numpy as np

from meanwise._reduce.group_summary import Moments
from meanwise._typing import FloatArray, IntArray

MIN_PRIOR_ROWS = 4.0
# A group's weight in the pooled moments levels off at about this size, so none decides them alone.
FULL_WEIGHT_ROWS = 30.0
PRIOR_ROWS_PER_SQUARED_SKEWNESS = 30.0
# The log of a moderated variance is within this, over its effective count, of the group's own.
MAX_LOG_VARIANCE_SHIFT = 20.0


def estimate_row_sd(residuals: Moments, sizes: IntArray) -> FloatArray:
    """Blend each group's variance with the pooled one. All arrays have shape (groups,).

    A group's own variance counts in proportion to its rows, against a number of prior rows. That
    is large when the variances differ no more than their fourth moments explain, and when the
    rows are skewed, which ties a group's variance to the error of its mean. The result is infinite
    if every group is constant.
    """
    n, unit = sizes.astype(float), residuals.sd.max()
    if unit == 0:
        return np.full(len(n), np.inf)
    biased_variance = (residuals.sd / unit) ** 2
    variance = biased_variance * n / np.maximum(n - 1, 1)
    weights = (n - 1) / (n - 1 + FULL_WEIGHT_ROWS)
    weights /= weights.sum()
    pooled = weights @ variance
    skewness = weights @ (residuals.skewness * variance * np.sqrt(variance)) / pooled**1.5
    prior_rows = _estimate_prior_rows(biased_variance, residuals.kurtosis, n, weights)
    prior_rows += PRIOR_ROWS_PER_SQUARED_SKEWNESS * skewness**2
    blended = pooled + (n - 1) / (n - 1 + prior_rows) * (variance - pooled)
    return unit * np.sqrt(limit_variance(blended, variance, n / residuals.kurtosis))


def limit_variance(
    pooled: FloatArray | float, own: FloatArray, effective_counts: FloatArray
) -> FloatArray:
    """Keep `pooled` near a group's `own` variance, where that rests on many rows."""
    is_known = (effective_counts > 3) & (own > 0)
    ratio = np.exp(MAX_LOG_VARIANCE_SHIFT / np.maximum(effective_counts - 2, 1))
    return np.where(is_known, np.minimum(np.maximum(pooled, own / ratio), own * ratio), pooled)


def discount_outlier_groups(
    estimate: FloatArray, threshold: FloatArray, sizes: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Discount distant groups of one or two rows, which have no center of their own to clip to.

    They may lie a threshold beyond twice the range of the other groups. The further one is past
    that limit, the nearer the median it is put, as under a heavy-tailed likelihood. The second
    result is a floor for the standard errors: how far past each was, up to the limit.
    """
    if sizes.min() > 2:
        return estimate, np.zeros(len(sizes))
    median = np.median(estimate)
    distance = abs(estimate - median)
    largest = distance[sizes > 2].max(initial=0)
    radius = max(largest, 2 * np.quantile(distance, 0.9, method="lower"))
    limit = np.where(sizes > 2, np.inf, 2 * radius + threshold)
    is_past, moved = distance > limit, estimate.copy()
    moved[is_past] = median + limit[is_past] * (limit[is_past] / (estimate[is_past] - median))
    return moved, (distance - limit).clip(0, limit)


def _estimate_prior_rows(
    biased_variance: FloatArray, kurtosis: FloatArray, n: FloatArray, weights: FloatArray
) -> float:
    """Return Buhlmann's constant for variances: their noise per row over their true variance."""
    is_usable = n >= 4
    if is_usable.sum() < 2:
        return np.inf
    n, weights = np.maximum(n, 4), weights * is_usable / (weights @ is_usable)
    variance = biased_variance * n / (n - 1)
    # Unbiased for the square of the true variance.
    factor = (n * n - 3 * n + 3 - (n - 1) * kurtosis) / ((n - 1) * (n - 2) * (n - 3))
    square = n * biased_variance**2 * factor
    dispersion = weights @ square - (weights @ variance) ** 2
    noise = weights @ ((n - 1) * (variance**2 - square))
    return max(float(noise / dispersion), MIN_PRIOR_ROWS) if dispersion > 0 else np.inf
