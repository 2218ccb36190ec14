"""Linear credibility: each mean moves toward a target in proportion to its noise."""

from typing import NamedTuple

import numpy as np

from meanwise._typing import FloatArray

GRID_SIZE = 32
# The second grid spans the nodes of the first within this many nats of the best.
LOG_WEIGHT_RANGE = 10.0
TREND_PENALTY = 3.0  # Nats.
MIN_TREND_GROUPS = 8
# With more groups, the likelihood is summed over bins of log noise and of the covariate, and the
# posterior of the between variance is narrow enough to be replaced by its mean.
MAX_UNBINNED_GROUPS = 1024
BIN_WIDTH = 0.1


class Credibility(NamedTuple):
    """Each group's posterior mean and variance, and the weight of its own mean in the former."""

    mean: FloatArray
    variance: FloatArray
    factor: FloatArray


class _Bins(NamedTuple):
    """Sets of groups: their count, average mean, sum of squares about it, noise and covariate."""

    counts: FloatArray
    means: FloatArray
    squares: FloatArray
    noise: FloatArray
    covariate: FloatArray


class _Nodes(NamedTuple):
    """For each between variance, the target ``level + slope * (covariate - center)``."""

    between: FloatArray
    level: FloatArray
    level_variance: FloatArray
    center: FloatArray
    slope: FloatArray
    slope_variance: FloatArray


def fit_buhlmann_straub(means: FloatArray, exposure: FloatArray, within: float) -> Credibility:
    """Return the premiums of Buhlmann and Straub (1970), with the unbiased between variance."""
    total = exposure.sum()
    center = exposure @ means / total
    excess = exposure @ (means - center) ** 2 - (len(means) - 1) * within
    denominator = exposure @ (total - exposure) / total
    if excess <= 0 or denominator <= 0:
        zeros = np.zeros(len(means))
        return Credibility(center + zeros, within / total + zeros, zeros)
    between = excess / denominator
    factor = exposure * between / (exposure * between + within)
    complement = within / (exposure * between + within)
    center = factor @ means / factor.sum()
    variance = between * complement * (1 + complement / factor.sum())
    return Credibility(factor * means + complement * center, variance, factor)


def fit_credibility(
    means: FloatArray, noise: FloatArray, covariate: FloatArray | None = None
) -> Credibility:
    """Return the posterior for ``means ~ N(mu, noise)`` and ``mu ~ N(target, tau**2)``.

    tau has a flat prior. The target is a constant, averaged with a line in `covariate`.
    """
    origin = means.mean()
    centered = means - origin
    has_trend = covariate is not None and len(means) >= MIN_TREND_GROUPS and covariate.any()
    covariate = covariate if covariate is not None and has_trend else np.zeros(len(means))
    bins = _bin_groups(centered, noise, covariate)
    limits = 0.1 / np.sqrt((1 / noise).sum()), 10 * max(np.ptp(means), np.sqrt(noise.max()))
    fits = [_integrate_tau(bins, limits, is_trend) for is_trend in (False, True)[: 1 + has_trend]]
    scores = np.array([score for _, _, score in fits]) - TREND_PENALTY * np.arange(len(fits))
    shares = _normalize_log_weights(scores)
    nodes = np.concatenate([fit[0] for fit in fits], axis=1)
    weights = np.concatenate([fit[1] * share for fit, share in zip(fits, shares, strict=True)])
    if len(means) > MAX_UNBINNED_GROUPS:
        nodes, weights = (nodes @ weights)[:, None], np.ones(1)
    between, level, level_variance, center, slope, slope_variance = nodes[:, :, None]
    offsets = covariate - center
    complement = noise / (noise + between)
    estimates = centered - complement * (centered - level - slope * offsets)
    target_variance = level_variance + slope_variance * offsets * offsets
    variances = complement * (between + complement * target_variance)
    mean = weights @ estimates
    variance = weights @ (variances + (estimates - mean) ** 2)
    return Credibility(origin + mean, variance, 1 - weights @ complement)


def _bin_groups(means: FloatArray, noise: FloatArray, covariate: FloatArray) -> _Bins:
    if len(means) <= MAX_UNBINNED_GROUPS:
        return _Bins(np.ones(len(means)), means, np.zeros(len(means)), noise, covariate)
    rows = (np.log(noise / noise.min()) / BIN_WIDTH).astype(np.intp)
    columns = ((covariate - covariate.min()) / BIN_WIDTH).astype(np.intp)
    keys = rows * (columns.max() + 1) + columns
    counts = np.bincount(keys).astype(float)
    occupied = np.flatnonzero(counts)
    counts = counts[occupied]
    mean, square, *others = (
        np.bincount(keys, values)[occupied] / counts
        for values in (means, means * means, noise, covariate)
    )
    return _Bins(counts, mean, counts * np.maximum(square - mean * mean, 0), *others)


def _integrate_tau(
    bins: _Bins, limits: tuple[float, float], is_trend: bool
) -> tuple[_Nodes, FloatArray, float]:
    """Return the nodes of a refined grid, their weights, and the largest log likelihood."""
    low, high = np.log(limits)
    for _ in range(2):
        log_tau = low + (high - low) / (GRID_SIZE - 1) * np.arange(GRID_SIZE)
        nodes, log_likelihood = _fit_targets(bins, np.exp(2 * log_tau), is_trend)
        determinant = nodes.level_variance * (nodes.slope_variance if is_trend else 1)
        log_weights = log_likelihood + 0.5 * np.log(determinant) + log_tau
        retained = np.flatnonzero(log_weights > log_weights.max() - LOG_WEIGHT_RANGE)
        low, high = log_tau[max(retained[0] - 1, 0)], log_tau[min(retained[-1] + 1, GRID_SIZE - 1)]
    return nodes, _normalize_log_weights(log_weights), float(log_likelihood.max())


def _fit_targets(bins: _Bins, between: FloatArray, is_trend: bool) -> tuple[_Nodes, FloatArray]:
    inverse_total = 1 / (bins.noise + between[:, None])
    precision = bins.counts * inverse_total
    level_variance = 1 / precision.sum(axis=1)
    level = precision @ bins.means * level_variance
    residuals = bins.means - level[:, None]
    center = precision @ bins.covariate * level_variance
    slope = slope_variance = np.zeros(len(between))
    if is_trend:
        offsets = bins.covariate - center[:, None]
        slope_variance = 1 / (np.vecdot(precision, offsets * offsets) + 1e-12 / level_variance)
        slope = np.vecdot(precision, offsets * residuals) * slope_variance
        residuals = residuals - slope[:, None] * offsets
    deviance = np.vecdot(precision, residuals * residuals) + inverse_total @ bins.squares
    deviance -= np.log(inverse_total) @ bins.counts
    return _Nodes(between, level, level_variance, center, slope, slope_variance), -0.5 * deviance


def _normalize_log_weights(log_weights: FloatArray) -> FloatArray:
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()
