"""The rules of `GroupMeans.shrink`, each from the fit of one column to posterior moments."""

from typing import Literal, NamedTuple

import numpy as np

from meanwise._groups.credibility.balance import scale_to_total, shift_to_total
from meanwise._groups.credibility.layers import Portfolio, fit_layers
from meanwise._groups.credibility.linear import (
    MAX_UNBINNED_GROUPS,
    fit_buhlmann_straub,
    fit_credibility,
)
from meanwise._groups.moderation import discount_outlier_groups, estimate_row_sd
from meanwise._groups.screening import (
    CREDIBILITY_SKEWNESS,
    compute_pooled_kurtosis,
    compute_pooled_skewness,
)
from meanwise._groups.state import ColumnFit
from meanwise._groups.weighting import MAX_ORDINARY_SCORE, compute_tiny_weight
from meanwise._math.gap_rule import compute_distances, find_gap_cutoff
from meanwise._math.ramp import compute_ramp
from meanwise._reduce.group_summary import MIN_SCALE, Moments
from meanwise._shrinkage.estimator import shrink
from meanwise._shrinkage.priors import Harmonic
from meanwise._shrinkage.trend import compute_trend_covariate
from meanwise._typing import BoolArray, FloatArray

# A non-negative mean is raised to this many of its standard deviations before balancing.
MIN_MEAN_SDS = 0.25
# Mixture priors need means with at most this excess kurtosis and squared skewness, and groups of
# at least this harmonic mean size, since smaller ones hide their tails.
MAX_EXCESS_KURTOSIS, MIN_MIXTURE_ROWS = 0.1, 4.0
MIN_MIXTURE_GROUPS = 10
# With row variances more unequal than this, the noisier groups may also truly differ more.
MAX_LOG_VARIANCE_SD = 0.2
# They are tried only if the means are not normal. Of very many groups, slight departures are not
# worth the fit, unless one mean lies this many standard deviations out.
MAX_JARQUE_BERA, MAX_TESTED_GROUPS, MAX_SCORE = 5.0, 2000, 5.5
# A tiny group's own standard error becomes a floor as its rows' sd over the threshold rises so.
MAX_TINY_ROWS, UNCLIPPED_SD_RATIOS = 4, (0.5, 1.0)
# The pooled variance gets up to this share as the z-score of the quadrant correlation of the
# groups' means and sds rises so. It stays within this ratio of each group's moderated variance.
MAX_POOLED_SHARE, LEVEL_NOISE_SCORES, MAX_POOLED_RATIO = 0.75, (1.5, 3.0), 10.0


class Estimates(NamedTuple):
    """Posterior moments in the units that were passed, and the factor that balanced them."""

    mean: FloatArray
    variance: FloatArray
    balance_factor: float = 1.0
    mixture_weight: float = 0.0


class NoisyMeans(NamedTuple):
    """The input of `shrink`, and where a group of one or two rows was moved toward the median.

    `has_own_se` marks the tiny groups whose standard error reflects one distant row.
    """

    estimate: FloatArray
    se: FloatArray
    is_discounted: BoolArray
    has_own_se: BoolArray


def compute_relative_exposure(fit: ColumnFit) -> FloatArray:
    """Return the exposure in units of the mean weight, as the residuals have it."""
    return fit.exposure / (fit.exposure.sum() / fit.counts.sum())


def compute_covariate(fit: ColumnFit) -> FloatArray:
    return compute_trend_covariate(-0.5 * np.log(fit.exposure), slice(None))


def compute_min_stderr(fit: ColumnFit) -> FloatArray:
    """Return 0, or its own standard error for a group that tiny weights put far from the others.

    Its noise is far from normal, and would pass for a large variance between the groups.
    """
    if fit.weighted_rms is None:
        return np.zeros(len(fit.counts))
    exposure = compute_relative_exposure(fit)
    is_tiny = exposure / fit.counts < compute_tiny_weight(exposure / fit.counts)
    if not is_tiny.any():
        return np.zeros(len(fit.counts))
    shares = np.where(is_tiny, 0, exposure) / exposure[~is_tiny].sum()
    distances = abs(fit.mean - shares @ fit.mean)
    scale = float(np.maximum(distances, fit.residuals.sd)[~is_tiny].max(initial=MIN_SCALE))
    between = shares[~is_tiny] @ (distances[~is_tiny] / scale) ** 2
    df = max(int((fit.counts[~is_tiny] - 1).sum()), 1)
    with np.errstate(over="ignore"):
        within = _compute_squares(fit, scale)[~is_tiny].sum() / df
        is_far = distances / scale > MAX_ORDINARY_SCORE * np.sqrt(between + within / exposure)
    own = fit.weighted_rms * np.sqrt(fit.counts / np.maximum(fit.counts - 1, 1) / exposure)
    own = np.where(fit.low < fit.high, np.minimum(own, distances), distances)
    return np.where(is_tiny & is_far, own, 0)


def moderate_means(fit: ColumnFit) -> NoisyMeans:
    """Return the clipped means, with standard errors from moderated variances."""
    clipped = fit.clipped_residuals
    sd = np.minimum(clipped.sd, clipped.threshold)  # A distant pair of rows is never clipped.
    # A few rows that clipping left far apart make their own mean noisy, and no other group's.
    start, end = UNCLIPPED_SD_RATIOS
    ratios = np.divide(sd, clipped.threshold, out=np.zeros(len(sd)), where=sd > 0)
    own_shares = ((ratios - start) / (end - start)).clip(0, 1) * (fit.counts <= MAX_TINY_ROWS)
    is_typical, exposure = (own_shares == 0) & (fit.counts > 1), compute_relative_exposure(fit)
    if own_shares.any() and (largest := sd[is_typical].max(initial=0)):
        sd += own_shares * (largest * np.sqrt(np.mean((sd[is_typical] / largest) ** 2)) - sd)
    residuals = Moments(clipped.estimate, sd, clipped.skewness, clipped.kurtosis)
    se = estimate_row_sd(residuals, fit.counts) / np.sqrt(exposure)
    own_se = own_shares * clipped.sd / np.sqrt(exposure * np.maximum(1 - 1 / fit.counts, 0.5))
    estimate, floor = discount_outlier_groups(
        fit.clipped.estimate, fit.clipped.threshold, fit.counts
    )
    own_se = np.maximum(np.maximum(own_se, floor), compute_min_stderr(fit))
    return NoisyMeans(estimate, np.maximum(se, own_se), floor > 0, own_se > se)


def find_isolated_groups(fit: ColumnFit) -> BoolArray:
    """Return which groups lie past a gap from all others, with no rows to show that as genuine.

    Such a group has one or two rows, or only a code that is an outlier in other groups.
    """
    is_code = (fit.low == fit.high) & np.isin(fit.low, fit.codes)
    if (fit.counts > 2).all():
        return is_code
    median = float(np.median(fit.mean[~is_code]))
    distances = compute_distances(np.array([fit.low, fit.high]), median).max(axis=0)
    return is_code | ((distances > find_gap_cutoff(distances[~is_code])) & (fit.counts <= 2))


def estimate_classical(fit: ColumnFit, origin: float, unit: float) -> Estimates:
    rms = fit.residuals.sd if fit.weighted_rms is None else fit.weighted_rms
    within = float(fit.counts @ (rms / unit) ** 2) / (fit.counts.sum() - len(fit.counts))
    means = (fit.mean - origin) / unit
    return Estimates(*fit_buhlmann_straub(means, compute_relative_exposure(fit), within)[:2])


def estimate_balanced(fit: ColumnFit, noisy: NoisyMeans, origin: float, unit: float) -> Estimates:
    """Blend layered credibility with `shrink` by the skewness of the rows, and balance the result.

    `origin` is 0 if no value is negative.
    """
    exposure, means = compute_relative_exposure(fit), (fit.mean - origin) / unit
    is_non_negative, share = fit.low.min() >= 0, 0.0
    if is_non_negative:
        skewness = compute_pooled_skewness(fit.counts, fit.residuals)
        share = compute_ramp(float(skewness), *CREDIBILITY_SKEWNESS)
    mean = variance = np.zeros(len(means))
    heterogeneity = mixture_weight = 0.0
    if share > 0:
        portfolio = Portfolio(
            fit.counts.astype(float),
            exposure,
            exposure * exposure / fit.effective_counts,
            means,
            _compute_squares(fit, unit),
            fit.residuals.kurtosis,
            compute_covariate(fit),
            compute_min_stderr(fit) / unit,
        )
        mean, variance, heterogeneity = fit_layers(portfolio, fit.sketches.get(0), unit)
        mean, variance = share * mean, share * variance
    if share < 1:
        shrunk = _shrink_means(
            fit, (noisy.estimate - origin) / unit, noisy.se / unit, noisy.has_own_se
        )
        shrunk = _blend_pooled_credibility(fit, noisy, shrunk, origin, unit)
        mean, variance = mean + (1 - share) * shrunk.mean, variance + (1 - share) * shrunk.variance
        mixture_weight = (1 - share) * shrunk.mixture_weight
    estimates = Estimates(mean, variance, 1.0, mixture_weight)
    if heterogeneity:  # The error of the total lies mostly in the groups that are most of it.
        return balance_estimates(fit, estimates, origin, unit, 1 - heterogeneity, mean * mean)
    return balance_estimates(fit, estimates, origin, unit, share)


def balance_estimates(
    fit: ColumnFit,
    estimates: Estimates,
    origin: float,
    unit: float,
    proportional: float,
    error_variance: FloatArray | None = None,
) -> Estimates:
    """Make the exposure-weighted sum of `estimates` that of the rows.

    `proportional` is that of `scale_to_total`, and `error_variance` replaces the variance there.
    """
    shares, (mean, variance, *_) = fit.exposure / fit.exposure.sum(), estimates
    total, variance = float(shares @ (fit.mean - origin)) / unit, np.maximum(variance, 1e-280)
    if fit.low.min() >= 0:
        mean = np.maximum(mean, MIN_MEAN_SDS * np.sqrt(variance))
        error_variance = variance if error_variance is None else error_variance
        balanced = scale_to_total(mean, error_variance, shares, total, proportional)
    else:
        balanced = shift_to_total(mean, variance, shares, total)
    before = shares @ mean + origin / unit
    factor = float((total + origin / unit) / before) if before else np.nan
    return estimates._replace(mean=balanced, variance=variance, balance_factor=factor)


def _shrink_means(
    fit: ColumnFit, means: FloatArray, se: FloatArray, has_own_se: BoolArray
) -> Estimates:
    """Return the moments from linear credibility where its model holds, and else from `shrink`."""
    prior: Harmonic | Literal["auto"] = Harmonic()
    if len(means) >= MIN_MIXTURE_GROUPS:
        noise, has_normal_noise = np.maximum(se * se, 1e-100), _has_normal_noise(fit)
        mean, variance, factor = fit_credibility(means, noise, compute_covariate(fit))
        scores = (means - mean) / np.sqrt(np.maximum(1 - factor, 1e-16) * noise)
        log_variances = np.log(noise * compute_relative_exposure(fit))[~has_own_se]
        has_equal_variances = len(log_variances) and log_variances.std() < MAX_LOG_VARIANCE_SD
        if has_normal_noise and not _are_scores_normal(scores):
            prior = "auto"
        elif has_equal_variances and (len(means) > MAX_UNBINNED_GROUPS or not has_normal_noise):
            return Estimates(mean, variance)
    shrunk = shrink(means, se=se, counts=fit.exposure, prior=prior)
    return Estimates(shrunk.estimate, shrunk.sd**2, 1.0, shrunk.mixture_weight)


def _blend_pooled_credibility(
    fit: ColumnFit, noisy: NoisyMeans, shrunk: Estimates, origin: float, unit: float
) -> Estimates:
    """Move `shrunk` toward credibility with the pooled variance, if the noise follows the level.

    A group's own variance then shows its level, and shrinking by it pulls high levels too far.
    """
    is_usable, sd = fit.counts > 2, fit.clipped_residuals.sd / unit
    if is_usable.sum() < MIN_MIXTURE_GROUPS:
        return shrunk
    means, exposure = (noisy.estimate - origin) / unit, compute_relative_exposure(fit)
    tested = np.flatnonzero(is_usable)[:: is_usable.sum() // MAX_TESTED_GROUPS + 1]
    signs = [np.sign(values - np.median(values)) for values in (means[tested], sd[tested])]
    agreement = abs(np.mean(signs[0] * signs[1]))
    share = MAX_POOLED_SHARE * compute_ramp(agreement * len(tested) ** 0.5, *LEVEL_NOISE_SCORES)
    if not share:
        return shrunk
    own = np.maximum((noisy.se / unit) ** 2, 1e-100)
    pooled = fit.counts @ (sd * sd) / (fit.counts.sum() - len(fit.counts)) / exposure
    noise = pooled.clip(own / MAX_POOLED_RATIO, own * MAX_POOLED_RATIO)
    mean, variance, _ = fit_credibility(means, noise, compute_covariate(fit))
    difference = mean - shrunk.mean
    variance = share * variance * np.sqrt(own / noise) + (1 - share) * shrunk.variance
    variance += share * (1 - share) * difference**2
    return Estimates(
        shrunk.mean + share * difference, variance, 1.0, (1 - share) * shrunk.mixture_weight
    )


def _are_scores_normal(scores: FloatArray) -> bool:
    """Return whether the statistic of Jarque and Bera leaves nothing for a mixture prior to fit."""
    centered = scores - scores.mean()
    squares = centered * centered
    variance = max(squares.mean(), 1e-100)
    skewness = squares @ centered / len(scores) / variance**1.5
    excess_kurtosis = squares @ squares / len(scores) / variance**2 - 3
    statistic = min(len(scores), MAX_TESTED_GROUPS) / 6 * (skewness**2 + excess_kurtosis**2 / 4)
    return bool(statistic < MAX_JARQUE_BERA and squares.max() < MAX_SCORE**2 * variance)


def _has_normal_noise(fit: ColumnFit) -> bool:
    """Return whether the means have nearly normal noise. A mixture prior would fit its tail."""
    residuals, counts = fit.residuals, fit.counts
    skewness = float(compute_pooled_skewness(counts, residuals))
    kurtosis = float(compute_pooled_kurtosis(counts, residuals))
    size = 1 / np.mean(1 / fit.effective_counts)
    is_normal = max(skewness * skewness, kurtosis - 3) < MAX_EXCESS_KURTOSIS * size
    return bool(is_normal and size >= MIN_MIXTURE_ROWS)


def _compute_squares(fit: ColumnFit, unit: float) -> FloatArray:
    """Return each group's weighted sum of squared residuals."""
    squares = (fit.residuals.sd / unit) ** 2
    if (
        fit.weighted_rms is not None
    ):  # Residuals times the roots of unequal weights do not sum to 0.
        squares = squares + (fit.residuals.mean / unit) ** 2
    return fit.counts * squares
