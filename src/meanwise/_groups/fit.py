"""From the first pass to the estimates: outliers, weights and clipping."""

from typing import NamedTuple

import numpy as np

from meanwise._data.blocks import is_sparse
from meanwise._data.sources.memory import MemorySource
from meanwise._errors import InputError, Parameter
from meanwise._groups import screening, vectors
from meanwise._groups.aggregation import GroupedRows
from meanwise._groups.clipping import clip_groups, compute_moments
from meanwise._groups.contamination import FilteredRows
from meanwise._groups.outliers import OutlierLimits, find_outlier_limits
from meanwise._groups.passes import Request, collect_means, collect_sketches, collect_statistics
from meanwise._groups.state import ColumnFit, GroupFit
from meanwise._groups.statistics import GroupStatistics
from meanwise._groups.weighting import Centering, compute_tiny_weight, estimate_residual_limits
from meanwise._reduce.engines.base import NO_ROWS
from meanwise._reduce.group_summary import Moments
from meanwise._threads import split_range
from meanwise._typing import FloatArray, IndexArray, IntArray

# Weighted residuals and the tests for outliers expand sparse rows, a tile at a time.
MAX_TESTED_SPARSE_VALUES = 2**24
MAX_WEIGHTED_SPARSE_VALUES = 2**31
WIDE_BATCH_COLUMNS = 8


class _Part(NamedTuple):
    request: Request
    statistics: GroupStatistics
    moments: Moments
    excluded_rows: IndexArray = NO_ROWS


def fit_groups(
    scanned: GroupStatistics, rows: GroupedRows, filtered: FilteredRows, *, finds_outliers: bool
) -> GroupFit:
    """Return the fit. Unweighted rows without outliers or heavy tails are not read again."""
    group_count, is_weighted = len(scanned.labels), scanned.sums.shape[1] > 0
    is_testable = _validate_sparse_size(rows, is_weighted) <= MAX_TESTED_SPARSE_VALUES
    first = _Part(Request(), scanned, compute_moments(scanned.summary))
    rows, whole, row_outlier_counts, distant = _test_rows(
        rows, first, filtered, finds_outliers and is_testable
    )
    is_narrow = rows.source.column_count <= screening.MAX_SKETCHED_COLUMNS
    whole, limits = _test_columns(rows, whole, finds_outliers and (is_testable or is_narrow))
    mean_weights = _compute_exposure(whole.statistics) / whole.statistics.summary.counts
    requests = [Request([0], column, limits[column], mean_weights) for column in limits]
    parts = [whole, *_collect_parts(rows, requests)]
    fit, *cleaned = _fit_weighted(rows, parts) if is_weighted else map(_fit_unweighted, parts)

    (estimate, threshold, clipped_counts), stderr = fit.clipped[:3], fit.compute_stderr()
    is_discounted = distant is not None and len(distant.rows) >= vectors.MIN_DISTANT_ROWS
    if limits or is_discounted:
        estimate, threshold = np.copy(estimate), np.copy(threshold)
        clipped_counts = np.copy(clipped_counts)
    if is_discounted and distant is not None:
        _discount_rows(rows, distant, fit, list(limits), estimate, clipped_counts)
    outlier_counts = np.zeros_like(clipped_counts)
    outlier_counts += row_outlier_counts[:, None]
    for column, column_fit in zip(limits, cleaned, strict=True):
        estimate[:, column] = column_fit.clipped.estimate[:, 0]
        threshold[:, column] = column_fit.clipped.threshold[:, 0]
        clipped_counts[:, column] = column_fit.clipped.clipped_counts[:, 0]
        stderr[:, column] = column_fit.compute_stderr()[:, 0]
        outlier_counts[:, column] += fit.counts - column_fit.counts
    non_finite_counts = np.bincount(filtered.groups[: filtered.non_finite_count], None, group_count)
    return GroupFit(
        counts=scanned.summary.counts + non_finite_counts,
        exposure=_compute_exposure(scanned),
        sample_mean=_compute_means(first),
        estimate=estimate,
        stderr=stderr,
        threshold=threshold,
        clipped_counts=clipped_counts + outlier_counts,
        outlier_counts=outlier_counts,
        outlier_rows=np.unique(np.concatenate([part.outlier_rows for part in (fit, *cleaned)])),
        whole=fit,
        cleaned=dict(zip(limits, cleaned, strict=True)),
        bias_sd_ratios=filtered.bias_sd_ratios,
        first_rows=scanned.first_rows,
        finds_outliers=finds_outliers,
    )


def _test_rows(
    rows: GroupedRows, part: _Part, filtered: FilteredRows, finds_outliers: bool
) -> tuple[GroupedRows, _Part, IntArray, vectors.DistantRows | None]:
    """Exclude the rows that are outliers as a whole.

    Return the remaining rows, their statistics, each group's count of outliers, and the rows that
    are distant without being outliers.
    """
    outlier_groups, distant = filtered.groups, None
    if filtered.bias_sd_ratios is not None:
        rows = rows.exclude_rows(filtered.rows)
        (part,) = _collect_parts(rows, [Request()])
    counts = part.statistics.summary.counts
    if finds_outliers and vectors.should_measure_rows(counts, part.moments):
        outliers, distant = vectors.find_distant_rows(rows, counts)
        if len(outliers.rows):
            outlier_groups = np.append(outlier_groups, outliers.groups)
            rows = rows.exclude_rows(outliers.rows)
            (part,) = _collect_parts(rows, [Request()])
    return rows, part, np.bincount(outlier_groups, minlength=len(counts)), distant


def _validate_sparse_size(rows: GroupedRows, is_weighted: bool) -> int:
    """Return the number of values, zeros included, of a sparse source; 0 for any other."""
    source = rows.source
    if not (isinstance(source, MemorySource) and is_sparse(source.block.values)):
        return 0
    size = source.row_count * source.column_count
    if is_weighted and size > MAX_WEIGHTED_SPARSE_VALUES:
        raise InputError(
            Parameter("weights"),
            f" needs every value of the sparse matrix, which has {size:,}; the limit is "
            f"{MAX_WEIGHTED_SPARSE_VALUES:,}. Pass fewer columns at a time.",
        )
    return size


def _collect_parts(rows: GroupedRows, requests: list[Request]) -> list[_Part]:
    pairs = zip(requests, collect_statistics(rows, requests), strict=True)
    excluded = rows.resolver.excluded_rows
    return [
        _Part(request, part, compute_moments(part.summary), excluded) for request, part in pairs
    ]


def _compute_exposure(statistics: GroupStatistics) -> FloatArray:
    sums = statistics.sums
    return sums[:, 0].copy() if sums.shape[1] else statistics.summary.counts.astype(float)


def _compute_means(part: _Part) -> FloatArray:
    sums = part.statistics.sums
    if not sums.shape[1]:
        return part.moments.mean
    if not np.isfinite(sums).all():
        raise InputError(
            "The products of the values and ",
            Parameter("weights"),
            " sum to more than the largest float, about 1.8e308. Divide either by a constant.",
        )
    return (sums[:, 1:] / sums[:, :1]).clip(*part.statistics.summary.compute_range())


def _test_columns(
    rows: GroupedRows, part: _Part, finds_outliers: bool
) -> tuple[_Part, dict[int, OutlierLimits]]:
    """Return `part` with the sketches that credibility needs, and the limits of the outliers."""
    summary = part.statistics.summary
    suspects = screening.select_suspect_columns(summary, part.moments) if finds_outliers else []
    is_weighted = part.statistics.sums.shape[1] > 0
    skewed = [] if is_weighted else screening.select_skewed_columns(summary, part.moments)
    # Wide rows in memory are cheap to read again, so few of their sketches exist at a time.
    is_wide = rows.source.column_count > screening.MAX_SKETCHED_COLUMNS
    step = (
        WIDE_BATCH_COLUMNS
        if is_wide and rows.is_host_dense and not rows.resolver.has_non_finite_rows
        else len(suspects)
    )
    limits: dict[int, OutlierLimits] = {}
    for batch in [suspects[k] for k in split_range(len(suspects), step)] or [[]]:
        sketches = part.statistics.sketches
        sketches = sketches | collect_sketches(rows, sorted({*batch, *skewed} - set(sketches)))
        limits |= find_outlier_limits({j: sketches[j] for j in batch}, summary)
    retained = {j: sketches[j] for j in skewed if j not in limits}
    return part._replace(statistics=part.statistics._replace(sketches=retained)), limits


def _list_outliers(part: _Part) -> tuple[FloatArray, IndexArray]:
    """Return the codes among the outliers of `part`, and the indices of all their rows."""
    if part.request.limits is None:
        return np.empty(0), part.excluded_rows
    return part.request.limits.codes, np.union1d(part.excluded_rows, part.statistics.outlier_rows)


def _fit_unweighted(part: _Part) -> ColumnFit:
    summary, moments = part.statistics.summary, part.moments
    clipped, exposure = clip_groups(summary, moments), summary.counts.astype(float)
    sizes, values = (summary.counts, exposure, exposure), (moments.mean, *summary.compute_range())
    sketches = part.statistics.sketches
    return ColumnFit(
        *sizes, *values, clipped, moments, clipped, sketches, *_list_outliers(part), None
    )


def _fit_weighted(rows: GroupedRows, parts: list[_Part]) -> list[ColumnFit]:
    """Take one more pass, since a row's influence depends on the weighted mean of its group."""
    requests = []
    for part in parts:
        summary, exposure = part.statistics.summary, _compute_exposure(part.statistics)
        unit = exposure.sum() / summary.counts.sum()
        mean_weights = exposure / summary.counts
        tiny_weight = compute_tiny_weight(mean_weights / unit)
        centering = Centering(_compute_means(part), mean_weights, unit, tiny_weight)
        columns = screening.select_non_negative_columns(summary)
        requests.append(part.request._replace(sketched_columns=columns, centering=centering))
    residuals = _collect_parts(rows, requests)
    repeated = {k: request for k, part in enumerate(residuals) if (request := _limit_request(part))}
    limited = dict(zip(repeated, _collect_parts(rows, [*repeated.values()]), strict=True))
    return [
        _fit_residuals(part, limited.get(k, residuals[k]), residuals[k].moments)
        for k, part in enumerate(parts)
    ]


def _limit_request(residuals: _Part) -> Request | None:
    """Return the request of `residuals` with limits, if a row of tiny weight exceeds them."""
    statistics, centering = residuals.statistics, residuals.request.centering
    if not np.any(statistics.tiny_peaks) or centering is None:
        return None
    counts, column_count = statistics.summary.counts, centering.centers.shape[1]
    limits = estimate_residual_limits(
        np.asarray(residuals.moments.sd[:, :column_count]),
        counts,
        np.square(counts, dtype=float) / statistics.sums[:, 0],
        centering.mean_weights / centering.weight_unit,
    )
    if not (statistics.tiny_peaks > limits).any():
        return None
    return residuals.request._replace(centering=centering._replace(limits=limits))


def _fit_residuals(part: _Part, residuals: _Part, unlimited: Moments) -> ColumnFit:
    summary, centers = part.statistics.summary, _compute_means(part)
    low, high = summary.compute_range()
    # A large weight alone does not make a row extreme, so the value itself must be.
    may_clip = clip_groups(summary, part.moments).clipped_counts > 0
    halves = slice(centers.shape[1]), slice(centers.shape[1], None)
    moments = [Moments._make(field[:, half] for field in residuals.moments) for half in halves]
    influence, standardized = (
        clip_groups(residuals.statistics.summary.select_columns(half), half_moments, may_clip)
        for half, half_moments in zip(halves, moments, strict=True)
    )
    return ColumnFit(
        summary.counts,
        _compute_exposure(part.statistics),
        np.square(summary.counts, dtype=float) / residuals.statistics.sums[:, 0],
        (centers + moments[0].mean).clip(low, high),
        low,
        high,
        influence._replace(estimate=(centers + influence.estimate).clip(low, high)),
        moments[1],
        standardized,
        residuals.statistics.sketches,
        *_list_outliers(part),
        np.hypot(unlimited.mean[:, halves[1]], unlimited.sd[:, halves[1]]),
    )


def _discount_rows(
    rows: GroupedRows,
    distant: vectors.DistantRows,
    fit: ColumnFit,
    cleaned_columns: list[int],
    estimate: FloatArray,
    clipped_counts: IntArray,
) -> None:
    """Move `estimate` toward the mean without the `distant` rows, and count them as clipped."""
    means = collect_means(rows.exclude_rows(distant.rows), fit.exposure)
    means = np.minimum(np.maximum(means, fit.low), fit.high)
    shifts = fit.mean - means
    shifts[:, cleaned_columns] = 0
    shares = vectors.estimate_retained_shares(distant, shifts, fit.exposure)
    groups = np.flatnonzero(shares < 1)
    estimate[groups] = means[groups] + shares[groups, None] * (estimate[groups] - means[groups])
    distant_counts = np.bincount(distant.groups, minlength=len(shares))[groups, None]
    clipped_counts[groups] = np.maximum(clipped_counts[groups], distant_counts)
