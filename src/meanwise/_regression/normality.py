"""The test by which ``noise="auto"`` decides whether the residuals look normal."""

import math
from statistics import NormalDist

import numpy as np

from meanwise._regression.residuals import ResidualSample
from meanwise._typing import FloatArray

MIN_TESTED_COUNT = 8
# Critical z-scores. Together they reject about 1% of normal samples.
CRITICAL_SKEWNESS, CRITICAL_KURTOSIS, CRITICAL_TREND = 2.9, 3.6, 3.0
CRITICAL_LOW_KURTOSIS = 2.2  # The null distribution of kurtosis has a short left tail.
MAXIMUM_FALSE_POSITIVE_RATE = 0.002
# Departures that only a larger sample would detect change no interval by a point of coverage.
MAX_TESTED_COUNT = 5000


def has_normal_residuals(sample: ResidualSample) -> bool:
    """Test skewness, kurtosis, the largest residual, and a trend of the variance in the fit."""
    count = sample.effective_count
    z = _standardize_values(sample.residuals, sample.counts)
    if np.abs(z).max() > compute_normal_limit(float(sample.counts.sum())):
        return False
    fitted = _standardize_values(sample.fitted, sample.counts)
    trend = sample.compute_average((z * z - 1) * fitted) * (min(count, MAX_TESTED_COUNT) / 2) ** 0.5
    skewness, kurtosis = compute_shape_scores(z, sample.counts, count)
    return (
        abs(skewness) < CRITICAL_SKEWNESS
        and -CRITICAL_LOW_KURTOSIS < kurtosis < CRITICAL_KURTOSIS
        and abs(trend) < CRITICAL_TREND
    )


def compute_normal_limit(count: float) -> float:
    """Return the absolute z-score that the largest of `count` normal values rarely exceeds."""
    return -NormalDist().inv_cdf(MAXIMUM_FALSE_POSITIVE_RATE / (2 * count))


def compute_shape_scores(
    values: FloatArray, counts: FloatArray, count: float
) -> tuple[float, float]:
    """Return the z-scores of the skewness and kurtosis of `count` observations, if normal."""
    z, n = _standardize_values(values, counts), min(max(count, 4), MAX_TESTED_COUNT)
    weighted_cubes = counts * z * z * z / counts.sum()
    skewness_variance = 6 * (n - 2) / ((n + 1) * (n + 3))
    kurtosis_variance = 24 * n * (n - 2) * (n - 3) / ((n + 1) ** 2 * (n + 3) * (n + 5))
    return (
        float(weighted_cubes.sum()) / math.sqrt(skewness_variance),
        (float(weighted_cubes @ z) - 3 * (n - 1) / (n + 1)) / math.sqrt(kurtosis_variance),
    )


def _standardize_values(values: FloatArray, counts: FloatArray) -> FloatArray:
    total = counts.sum()
    deviations = values - counts @ values / total
    return deviations / (math.sqrt(counts @ (deviations * deviations) / total) or 1.0)
