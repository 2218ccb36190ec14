"""Credibility for skewed non-negative rows, in a primary layer and an excess layer.

A row has a value, a weight and an amount, their product. The primary layer is linear credibility
on clipped amounts. The excess is added back in proportion to it, by a second credibility step.
"""

from typing import NamedTuple

import numpy as np

from meanwise._groups.credibility.linear import fit_credibility
from meanwise._groups.credibility.severity import (
    Claims,
    Severity,
    estimate_log_scales,
    estimate_severity,
)
from meanwise._groups.moderation import limit_variance
from meanwise._groups.sketch import Sketch
from meanwise._math.ramp import compute_ramp
from meanwise._typing import FloatArray

# The layers' share rises from 0 to 1 with the factor by which clipping reduces the noise.
NOISE_RATIOS = (1.0, 1.3)
# Groups are put in their own units as the log severities' sd or largest deviation rises so.
SEVERITY_SDS, SEVERITY_DEVIATIONS = (0.5, 0.8), (1.5, 2.5)
# A level stays above this share of the overall mean, times the weight of the prior.
MIN_LEVEL_SHARE = 0.05
MIN_VARIANCE = 1e-24  # Relative to the squared mean.


class Portfolio(NamedTuple):
    """Arrays of shape (groups,), in units in which the mean weight is 1.

    `squares` is the weighted sum of squared residuals, and `covariate` that of the size trend.
    `min_stderr` is a floor for the noise of `means`.
    """

    counts: FloatArray
    exposure: FloatArray
    squared_weights: FloatArray
    means: FloatArray
    squares: FloatArray
    kurtosis: FloatArray
    covariate: FloatArray
    min_stderr: FloatArray


class LayeredFit(NamedTuple):
    """Posterior moments, and from 0 to 1 how far the groups were put in their own units."""

    mean: FloatArray
    variance: FloatArray
    heterogeneity: float = 0.0


class _Layer(NamedTuple):
    mean: FloatArray
    variance: FloatArray
    factor: FloatArray
    relative_noise: float


def fit_layers(portfolio: Portfolio, sketch: Sketch | None, unit: float) -> LayeredFit:
    """Return the posterior moments, in the units of `portfolio`. `sketch` is in `unit` times those.

    Without a sketch of the amounts, there is no clipping.
    """
    if sketch is None:
        return LayeredFit(*_fit_unclipped(portfolio)[:2])
    sketch = sketch.select_entries(sketch.values > 0)
    amounts = sketch.values / unit
    np.maximum(amounts, np.finfo(float).tiny, out=amounts)
    size = len(portfolio.means)
    claims = Claims(sketch.groups, amounts, sketch.counts, sketch.inverse_weights, size)
    severity = estimate_severity(claims)
    deviations = severity.mean - severity.mean.mean()
    heterogeneity = max(
        compute_ramp(deviations.std(), *SEVERITY_SDS),
        compute_ramp(abs(deviations).max(), *SEVERITY_DEVIATIONS),
    )
    scales, scale_variance = np.ones(size), severity.variance
    if heterogeneity:
        log_scales, scale_variance = estimate_log_scales(claims, severity)
        scales = np.exp(heterogeneity * (log_scales - log_scales.mean() + scale_variance / 2))
        scales *= np.mean(portfolio.means / scales)  # The floors on variances assume means near 1.
        claims = claims._replace(amounts=amounts / scales[claims.groups])
        portfolio = portfolio._replace(
            means=portfolio.means / scales,
            squares=portfolio.squares / scales / scales,
            min_stderr=portfolio.min_stderr / scales,
            # A small group's amounts over their own scale are biased, which would pass for a trend.
            covariate=portfolio.covariate * (heterogeneity < 0.5),
        )
    unclipped = _fit_unclipped(portfolio)
    clipped = unclipped
    if not severity.is_aggregated:
        clipped = _fit_clipped(portfolio, claims, severity, scales, heterogeneity) or unclipped
    share = compute_ramp(unclipped.relative_noise / clipped.relative_noise, *NOISE_RATIOS)
    mean, variance, factor = (
        share * a + (1 - share) * b for a, b in zip(clipped[:3], unclipped[:3], strict=True)
    )
    variance = variance + (heterogeneity * (1 - factor) * mean) ** 2 * scale_variance
    return LayeredFit(mean * scales, variance * scales * scales, heterogeneity)


def _fit_layer(portfolio: Portfolio, means: FloatArray, within: FloatArray | float) -> _Layer:
    exposure = portfolio.exposure
    center = float(exposure @ means / exposure.sum())
    noise = np.maximum(within / center / center, MIN_VARIANCE) / exposure
    raised_noise = np.maximum(noise, np.square(portfolio.min_stderr / center))
    level, variance, factor = fit_credibility(means / center, raised_noise, portfolio.covariate)
    level = np.maximum(level, MIN_LEVEL_SHARE * (1 - factor))
    # The noise of a non-negative mean grows with its level.
    variance = variance * level / level.mean()
    return _Layer(level * center, variance * center * center, factor, (noise * exposure).mean())


def _pool_squares(portfolio: Portfolio, squares: float) -> float:
    return max(float(squares / (portfolio.counts.sum() - len(portfolio.counts))), 1e-290)


def _fit_unclipped(portfolio: Portfolio) -> _Layer:
    counts, pooled = portfolio.counts, _pool_squares(portfolio, portfolio.squares.sum())
    own = portfolio.squares / np.maximum(counts - 1, 1)
    within = limit_variance(pooled, own, counts / portfolio.kurtosis)
    layer = _fit_layer(portfolio, portfolio.means, within)
    return layer._replace(relative_noise=layer.relative_noise * pooled / within.mean())


def _fit_clipped(
    portfolio: Portfolio, claims: Claims, severity: Severity, scales: FloatArray, own_share: float
) -> _Layer | None:
    """Return the sum of both layers, or None if no amount exceeds its threshold.

    The amounts have been divided by `scales`, which hold `own_share` of the log severities.
    """
    exposure = portfolio.exposure
    limits = (np.exp(severity.mean + severity.log_multiple) / scales).take(claims.groups)
    if claims.inverse_weights is not None:
        limits *= claims.inverse_weights**-severity.slope
    # Only these entries can be clipped, so the iteration reads no others.
    large = np.flatnonzero(claims.amounts > limits)
    tail, tail_limits = claims.select_entries(large), limits.take(large)
    # A row also moves the mean through its group's threshold, which adds to the noise.
    slopes = (1 - own_share) * tail.count_rows() / claims.count_rows() * severity.factor
    body = limits
    body *= severity.residuals
    body *= slopes.take(claims.groups)
    influences = body.take(large)
    body += claims.amounts
    body[large] = 0
    body_squares = claims.sum_squares(body)
    body[:] = claims.amounts
    body[large] = 0
    body_sums = claims.sum_by_group(body)
    level = np.full(
        len(exposure), (body_sums + tail.sum_by_group(tail_limits)).sum() / exposure.sum()
    )
    weights = 1.0 if tail.inverse_weights is None else 1 / tail.inverse_weights
    # Where tiny weights were raised, the squares about each mean must use the raised exposure.
    mean_factors = exposure
    if claims.inverse_weights is not None:
        raised = claims.sum_by_group(1 / claims.inverse_weights)
        mean_factors = exposure * (exposure / np.maximum(exposure, raised))
    for _ in range(2):
        amounts = np.minimum(tail.amounts, level.take(tail.groups) * weights + tail_limits)
        if (amounts == tail.amounts).all():
            return None
        means = (body_sums + tail.sum_by_group(amounts)) / exposure
        squares = body_squares + tail.sum_squares(amounts + influences)
        squares -= float(mean_factors @ means**2)
        layer = _fit_layer(portfolio, means, _pool_squares(portfolio, squares))
        level = layer.mean
    expected = level.take(tail.groups) * weights
    ratio, ratio_variance = _shrink_excess_ratio(
        portfolio, tail, tail.amounts - amounts, level, expected
    )
    # The error of a severity moves the threshold, and with it this share of the clipped mean.
    elasticity = (
        (1 - own_share) * tail.sum_entries(amounts * (amounts < tail.amounts)) / (exposure @ means)
    )
    sd = np.sqrt(layer.variance) + elasticity * level * np.sqrt(severity.variance) * (
        1 - severity.factor
    )
    variance = (sd * (1 + ratio)) ** 2 + level * level * ratio_variance
    return layer._replace(mean=level * (1 + ratio), variance=variance)


def _shrink_excess_ratio(
    portfolio: Portfolio, tail: Claims, excess: FloatArray, level: FloatArray, expected: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the credibility mean and variance of each group's ratio of excess to primary amount.

    `excess` and `expected` are per entry of `tail`; the other rows have no excess.
    """
    totals, excess_totals = portfolio.exposure * level, tail.sum_by_group(excess)
    expected_squares = portfolio.squared_weights * level * level
    ratio = excess_totals.sum() / totals.sum()
    first = excess_totals - ratio * totals
    cross = excess * (excess - 2 * ratio * expected)
    second = tail.sum_by_group(cross) + ratio * ratio * expected_squares
    within = max(second.sum() / totals.sum(), MIN_VARIANCE)
    # Only products of distinct rows enter, so one large row cannot create a between variance.
    pair_weight = max((totals - expected_squares / totals).sum(), 1e-12 * totals.sum())
    inverse_totals = (portfolio.min_stderr == 0) / totals  # Two claims on a tiny total would too.
    between = max((first * first - second) @ inverse_totals / pair_weight, 0)
    cross *= inverse_totals.take(tail.groups)
    pair_squares = ((second * inverse_totals) ** 2 - tail.sum_by_group(cross * cross)).sum()
    signal = totals * max(between - np.sqrt(2 * abs(pair_squares)) / pair_weight, 0)
    factor = signal / (signal + within)
    variance = (1 - factor) ** 2 * (between + within / totals.sum()) + factor**2 * within / totals
    return ratio + factor * first / totals, variance
