"""The typical size of each group's positive amounts, from which its clipping threshold follows."""

__lazy_modules__ = ["scipy.special"]

from typing import NamedTuple

import numpy as np
from scipy.special import digamma, polygamma

from meanwise._groups.credibility.linear import fit_credibility
from meanwise._typing import FloatArray, IndexArray

# A group's threshold is this quantile of the positive amounts relative to their groups' severities,
# and at least the given multiple of its severity.
CLIP_QUANTILE, MIN_CLIP_MULTIPLE = 0.8, 1.5
MAX_QUANTILE_SAMPLE = 2**16
# A severity that is this many standard deviations from the others is shrunk less, and then not.
OUTLYING_SCORES = (4.0, 6.0)
# With fewer degrees of freedom, the variance between groups stands in for that within them.
MIN_DF = 5
MIN_LOG_VARIANCE = 1e-12
# A smaller power of the amounts is as good as their log.
MIN_POWER = 0.1
MAX_EXPONENT = 100.0
# Rows are sums of many claims if log amounts rise with log weights by at least this slope, and
# their squared residuals fall by at least this share per standard deviation of the log weights.
MIN_AGGREGATED_SLOPE, MIN_AGGREGATED_DECLINE = 0.3, 0.2


class Claims(NamedTuple):
    """Entries with positive amounts. `counts` and `inverse_weights` are None if all are 1."""

    groups: IndexArray
    amounts: FloatArray
    counts: FloatArray | None
    inverse_weights: FloatArray | None
    group_count: int

    def sum_by_group(self, values: FloatArray) -> FloatArray:
        values = values if self.counts is None else values * self.counts
        return np.bincount(self.groups, values, self.group_count)

    def sum_entries(self, values: FloatArray) -> float:
        return float(values.sum() if self.counts is None else self.counts @ values)

    def sum_squares(self, amounts: FloatArray) -> float:
        """Return the sum of ``amount**2 / weight`` over the rows."""
        weighted = amounts if self.inverse_weights is None else amounts * self.inverse_weights
        return float((weighted if self.counts is None else weighted * self.counts) @ amounts)

    def count_rows(self) -> float:
        return len(self.groups) if self.counts is None else float(self.counts.sum())

    def select_entries(self, indices: IndexArray) -> "Claims":
        fields = (None if field is None else field.take(indices) for field in self[:4])
        return Claims._make((*fields, self.group_count))


class Severity(NamedTuple):
    """The credibility fit of each group's mean of ``log(amount / weight**slope)``.

    Attributes
    ----------
    own_means, residuals : ndarray
        The means before shrinkage, and each entry's residual from them.
    log_multiple : float
        The log of the threshold over the severity.
    is_aggregated : bool
        Whether rows of more weight are sums of more claims, which no threshold can separate.
    """

    mean: FloatArray
    variance: FloatArray
    factor: FloatArray
    own_means: FloatArray
    residuals: FloatArray
    slope: float
    log_multiple: float
    is_aggregated: bool


def estimate_severity(claims: Claims) -> Severity:
    logs, slope, log_weights = np.log(claims.amounts), 0.0, None
    sizes, row_count = (
        np.bincount(claims.groups, claims.counts, claims.group_count),
        claims.count_rows(),
    )
    if claims.inverse_weights is not None:
        log_weights = -np.log(claims.inverse_weights)
        centered = log_weights - claims.sum_entries(log_weights) / row_count
        weight_variance = claims.sum_entries(centered * centered) / row_count + 1e-9
        slope = min(max(claims.sum_entries(centered * logs) / row_count / weight_variance, 0), 1)
        logs -= slope * log_weights
    means = claims.sum_by_group(logs) / np.maximum(sizes, 1)
    step = max(len(logs) // MAX_QUANTILE_SAMPLE, 1) if claims.counts is None else 1
    sampled_logs, residuals = logs[::step].copy(), logs
    residuals -= means.take(claims.groups)
    present = np.flatnonzero(sizes)
    squares, df = claims.sum_entries(np.square(residuals)), row_count - len(present)
    within = squares / df if df >= MIN_DF else means[present].var() + squares / (df + 1)
    is_aggregated = False
    if log_weights is not None and slope > MIN_AGGREGATED_SLOPE:
        # A residual from a small group's own mean is too small, whatever its weight.
        corrections = (sizes / np.maximum(sizes - 1, 1)).take(claims.groups)
        covariance = claims.sum_entries(centered * corrections * residuals * residuals)
        is_aggregated = covariance < -MIN_AGGREGATED_DECLINE * squares * np.sqrt(weight_variance)
    noise = max(within, MIN_LOG_VARIANCE) / sizes[present]
    mean, variance, factor = _shrink_means(means[present], noise, present, claims.group_count)
    deviations = sampled_logs - mean[claims.groups[::step]]
    quantile = np.quantile(deviations, CLIP_QUANTILE, weights=claims.counts, method="inverted_cdf")
    # The margin keeps the row at the quantile on one side, whatever the rounding.
    log_multiple = max(float(quantile) + 1e-9, np.log(MIN_CLIP_MULTIPLE))
    return Severity(
        mean, variance, factor, means, residuals, slope, log_multiple, bool(is_aggregated)
    )


def estimate_log_scales(claims: Claims, severity: Severity) -> tuple[FloatArray, FloatArray]:
    """Return the posterior mean and variance of each group's log scale, up to a constant.

    The mean of the logs is efficient for lognormal amounts, and the mean of the amounts for gamma
    ones. The skewness of the logs selects a power between them that is nearly gamma distributed.
    """
    sizes = np.bincount(claims.groups, claims.counts, claims.group_count)
    present, squares = np.flatnonzero(sizes), np.square(severity.residuals)
    sizes = sizes[present]
    df, third_df = (sizes - 1).sum(), ((sizes - 1) * (sizes - 2) / sizes).sum()
    variance = claims.sum_entries(squares) / max(df, 1)
    if third_df < MIN_DF or variance < MIN_LOG_VARIANCE:
        return severity.mean, severity.variance
    power = min(-claims.sum_entries(squares * severity.residuals) / third_df / variance**2, 1)
    if power < MIN_POWER:
        return severity.mean, severity.variance
    powers = np.exp(np.minimum(power * severity.residuals, MAX_EXPONENT))
    relative_variance = (
        sizes.sum() * claims.sum_entries(powers * powers) / claims.sum_entries(powers) ** 2 - 1
    )
    if (
        relative_variance / power**2 > claims.sum_entries(squares) / sizes.sum()
    ):  # A long upper tail.
        return severity.mean, severity.variance
    shapes = sizes * (1 / (power * power * variance) + 0.5)
    logs = np.log(claims.sum_by_group(powers)[present] / sizes * shapes) - digamma(shapes)
    noise = polygamma(1, shapes) / power**2
    mean, variance, _ = _shrink_means(
        severity.own_means[present] + logs / power, noise, present, claims.group_count
    )
    return mean, variance


def _shrink_means(
    means: FloatArray, noise: FloatArray, present: IndexArray, group_count: int
) -> FloatArray:
    """Return the fields of `fit_credibility` for all groups, of which `present` have `means`.

    A group far from all others is left unshrunk.
    """
    mean, variance, factor = fit_credibility(means, noise)
    between = np.mean(variance / np.maximum(1 - factor, 0.01))
    scores = abs(means - mean.mean()) / np.sqrt(noise + between)
    start, end = OUTLYING_SCORES
    own_share = ((scores - start) / (end - start)).clip(0, 1)
    mean += own_share * (means - mean)
    variance = np.minimum(variance + own_share * (noise - variance), 1)
    prior = mean.mean(), min(mean.var() + variance.mean(), 1.0), 0.0
    fields = np.repeat(prior, group_count).reshape(3, -1)
    fields[:, present] = mean, variance, factor + own_share * (1 - factor)
    return fields
