"""The gap rule on distances from the centers of many groups, which may differ in scale."""

import numpy as np

from meanwise._math.gap_rule import DistanceHistogram
from meanwise._reduce.engines.group_blocks import should_use_group_kernels, validate_codes
from meanwise._reduce.engines.group_kernels import compute_medians
from meanwise._reduce.group_summary import MIN_SCALE, sort_codes
from meanwise._typing import FloatArray, IndexArray, IntArray, RealArray

# One of many heavy-tailed groups often has one or two values past a gap, but seldom this many.
MIN_GROUP_OUTLIER_COUNT = 3
# Distances are pooled in the units of the data, except in groups this much wider than typical.
WIDE_GROUP_RATIO = 4.0
# A pooled gap does not apply to a value within this many of its own group's scales.
MIN_OWN_SCALES = 10.0
# With fewer positive distances than this, a mostly constant group has no scale of its own.
MIN_SCALE_COUNT = 8
# From this many values on, sorting each group apart is faster than one argsort.
MIN_PADDED_SORT_VALUES = 2**13


def find_group_medians(
    values: FloatArray,
    groups: IndexArray,
    counts: RealArray | None,
    group_count: int,
    *,
    is_sorted: bool = False,
) -> tuple[FloatArray, FloatArray]:
    """Return each group's lower and upper median, with `counts` of each value; 0 if it has none.

    If `is_sorted`, the values of each group are in ascending order.
    """
    if len(values) >= MIN_PADDED_SORT_VALUES and (counts is None or counts.max() <= 1):
        codes = groups if counts is None else np.where(counts > 0, groups, -1)
        return _find_unweighted_medians(values, codes, group_count)
    counts = np.ones(len(values)) if counts is None else counts
    if is_sorted:
        order = np.argsort(groups, kind="stable")
    else:
        order = np.argsort(values)
        order = order[sort_codes(groups[order], group_count)[0]]
    totals = np.bincount(groups, counts, group_count).astype(np.int64)
    ranks = totals.cumsum() - totals + np.array([(totals + 1) // 2, totals // 2 + 1])
    indices = np.minimum(np.searchsorted(counts[order].cumsum(), ranks), len(order) - 1)
    lower, upper = np.where(totals > 0, values[order[indices]], 0)
    return lower, upper


def _find_unweighted_medians(
    values: FloatArray, codes: IndexArray, group_count: int
) -> tuple[FloatArray, FloatArray]:
    """Sort groups of similar size as the rows of one padded matrix. The code -1 skips a value."""
    if should_use_group_kernels(len(values)):
        validate_codes(codes, len(values), group_count)
        lower, upper = compute_medians(values, codes, group_count)
        return lower, upper
    order, sizes = sort_codes(codes, group_count)
    values, starts, medians = values.take(order), sizes.cumsum() - sizes, np.zeros((2, group_count))
    size_classes = np.frexp(sizes)[1]
    for size_class in np.unique(size_classes[sizes > 0]):
        groups = np.flatnonzero(size_classes == size_class)
        lengths = sizes[groups]
        offsets = np.arange(lengths.max())
        matrix = values.take(starts[groups, None] + offsets, mode="clip")
        matrix[offsets >= lengths[:, None]] = np.inf
        matrix.sort()
        medians[:, groups] = matrix[np.arange(len(groups)), [(lengths - 1) // 2, lengths // 2]]
    return medians[0], medians[1]


def find_group_cutoffs(
    distances: FloatArray, groups: IndexArray, counts: RealArray, scales: FloatArray
) -> FloatArray:
    """Return each group's cutoff: the lower of the pooled rule's and its own; inf if none."""
    group_count, is_positive = len(scales), distances > 0
    positive_counts = np.bincount(groups, counts * is_positive, group_count)
    cutoffs = np.full(group_count, np.inf)
    if not is_positive.any():
        return cutoffs
    divisors = compute_divisors(scales, positive_counts)
    with np.errstate(over="ignore"):
        pooled = distances / divisors[groups]
        zero_counts = np.bincount(groups, counts * ~is_positive, group_count)
        median_count = count_median_rows(zero_counts, positive_counts)
        histogram = DistanceHistogram.from_distances(
            np.append(pooled, pooled[is_positive].min()), counts=np.append(counts, median_count)
        )
        cutoffs = np.maximum(histogram.find_gaps().cutoffs * divisors, MIN_OWN_SCALES * scales)
    if group_count == 1:
        return histogram.find_gaps().cutoffs
    # In a group of mostly equal values, the outliers themselves may have set the scale.
    far_counts = np.bincount(
        groups, counts * (distances / MIN_OWN_SCALES > scales[groups]), group_count
    )
    rows = np.flatnonzero(((far_counts >= MIN_GROUP_OUTLIER_COUNT) | (zero_counts > 1))[groups])
    if len(rows):
        histogram = DistanceHistogram.from_distances(distances[rows], groups[rows], counts[rows])
        own = histogram.find_gaps(group_count)
        is_accepted = own.outlier_counts >= MIN_GROUP_OUTLIER_COUNT
        cutoffs = np.where(is_accepted, np.minimum(cutoffs, own.cutoffs), cutoffs)
    return cutoffs


def limit_scales(
    medians: FloatArray, positive_counts: FloatArray, sizes: FloatArray, floors: FloatArray
) -> FloatArray:
    """Return the `medians` of the groups' positive distances, or `floors` where those are few."""
    few_row_scales = np.maximum(medians * (2 * positive_counts > sizes), floors)
    return np.where(positive_counts < MIN_SCALE_COUNT, few_row_scales, medians)


def compute_divisors(scales: FloatArray, positive_counts: FloatArray) -> FloatArray:
    """Return what each group's distances are divided by when pooled. Groups are the last axis."""
    votes = positive_counts * (scales > 0)
    typical = np.where(votes.any(axis=-1), find_quantile(scales, votes, 0.25), np.inf)
    with np.errstate(over="ignore"):
        return (scales / typical[..., None] / WIDE_GROUP_RATIO).clip(1, 1 / MIN_SCALE)


def count_median_rows(zero_counts: FloatArray, positive_counts: FloatArray) -> IntArray:
    """The row at a group's median is an inlier too. In small groups those are many of the rows."""
    return np.maximum(((zero_counts == 1) & (positive_counts > 0)).sum(axis=-1) - 1, 0)


def find_quantile(values: FloatArray, weights: RealArray, level: float) -> FloatArray:
    """Return the weighted quantile along the last axis."""
    order = values.argsort() + np.arange(0, values.size, values.shape[-1]).reshape(
        *values.shape[:-1], 1
    )
    totals = weights.take(order).cumsum(axis=-1)
    is_reached = totals >= level * totals[..., -1:]
    return np.min(values.take(order), axis=-1, where=is_reached, initial=np.inf)
