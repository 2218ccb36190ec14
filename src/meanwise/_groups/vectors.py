"""Protection of groups of vectors from rows that are far from their group in most columns.

A corrupt embedding is moderately large in every column, so no single column shows it. Rows past a
gap in their distances are outliers. The other distant rows are discounted as far as they look
like noise, rather than a tail that belongs to the mean.
"""

from collections.abc import Callable, Sequence
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from meanwise._data.host import to_host
from meanwise._groups.aggregation import GroupedRows
from meanwise._groups.clipping import MASS
from meanwise._groups.cutoffs import find_group_cutoffs, find_group_medians
from meanwise._groups.screening import (
    compute_pooled_kurtosis,
    compute_pooled_skewness,
    find_heavy_cells,
)
from meanwise._groups.statistics import GroupedBlock
from meanwise._math.gap_rule import DistanceMetric
from meanwise._math.ramp import compute_ramp
from meanwise._reduce.group_summary import MIN_SCALE, Moments, sort_codes
from meanwise._typing import FloatArray, IndexArray, IntArray, RealArray

MIN_COLUMNS = 8
# Rows are measured only if some group is heavy-tailed in this share of its columns.
MIN_HEAVY_SHARE = 0.4
# So few columns are left to their own tests if their tails are on one side, as those of amounts
# are: squared skewness over kurtosis is about 0.3 for them, and near 0 for noise.
MAX_SKEWED_COLUMNS, MAX_SKEWNESS_RATIO = 32, 0.05
SAMPLE_ROWS_PER_GROUP = 24
MAX_SCALE_VALUES = 2**18
# A row is distant beyond this multiple of its group's median distance.
DISTANCE_RATIO = 2.0
# A row's breadth is mean(|z|)**2 / mean(z**2): 0.64 for normal noise, and 1 / d for one large
# value, which is left to its column.
MIN_OUTLIER_BREADTH, MIN_DISTANT_BREADTH = 0.2, 0.35
# Fewer distant rows do not show whether they share a direction.
MIN_DISTANT_ROWS = 3
# Distant rows are retained in full as their mean cosine rises through the first range, or through
# the second if a gap separates them from the other rows.
TAIL_COSINES, SEPARATED_TAIL_COSINES = (0.015, 0.04), (0.1, 0.3)
# Distant rows are separated from the others if none of this many rows has a distance ratio in
# this range.
MIN_SEPARATED_ROWS, SEPARATING_RATIOS = 200, (3.0, 6.0)
_HASH_MULTIPLIERS = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9)


class DistantRows(NamedTuple):
    """Row indices with their groups, weights and squared distances in units of `inverse_scale`.

    `inlier_squares` is each group's sum over its other rows; inf unless a gap separates those.
    """

    rows: IndexArray
    groups: IndexArray
    weights: FloatArray
    squared_distances: FloatArray
    inverse_scale: FloatArray
    inlier_squares: FloatArray


def should_measure_rows(counts: IntArray, moments: Moments) -> bool:
    if (column_count := moments.mean.shape[1]) < MIN_COLUMNS:
        return False
    if column_count <= MAX_SKEWED_COLUMNS:
        skewness = compute_pooled_skewness(counts, moments)
        ratios = skewness * skewness / compute_pooled_kurtosis(counts, moments)
        if np.median(ratios) > MAX_SKEWNESS_RATIO:
            return False
    heavy_counts = np.count_nonzero(find_heavy_cells(moments), axis=1)
    varying_counts = np.count_nonzero(moments.sd, axis=1)
    return bool(((heavy_counts > MIN_HEAVY_SHARE * varying_counts) & (counts > 2)).any())


def find_distant_rows(rows: GroupedRows, counts: IntArray) -> tuple[DistantRows, DistantRows]:
    """Return the rows that are outliers, and the other distant rows. It takes two passes."""
    group_count = len(counts)
    sample_block = partial(_sample_block, SAMPLE_ROWS_PER_GROUP / counts)
    sample, sample_groups = _collect_arrays(rows, sample_block)
    centers, inverse_scale = _fit_metric(sample, sample_groups, counts)
    del sample
    measure_block = partial(_measure_block, centers, inverse_scale)
    indices, groups, weights, absolute, squares = _collect_arrays(rows, measure_block)
    absolute, squares = np.fmin(absolute, 1 / MIN_SCALE), np.fmin(squares, np.inf)
    ones = np.ones(len(groups), np.int64)
    typical = find_group_medians(absolute, groups, ones, group_count)[1]
    with np.errstate(over="ignore"):
        is_broad = absolute * absolute >= MIN_OUTLIER_BREADTH * squares
        is_noise_like = absolute * absolute >= MIN_DISTANT_BREADTH * squares
    is_distant = is_broad & (absolute / DISTANCE_RATIO > typical[groups]) & (typical[groups] > 0)
    is_outlier = is_distant
    if is_distant.any():
        # A row with one large value is an ordinary row here, so that it cannot hide the gap.
        distances = np.where(is_broad, absolute, np.minimum(absolute, typical[groups]))
        cutoffs = find_group_cutoffs(distances, groups, ones, typical)
        is_outlier = is_distant & (distances > cutoffs[groups])
    inlier_squares = np.full(group_count, np.inf)
    is_past_start, is_past_end = (absolute / ratio > typical[groups] for ratio in SEPARATING_RATIOS)
    if (
        len(groups) >= MIN_SEPARATED_ROWS
        and is_past_end.any()
        and (is_past_start == is_past_end).all()
    ):
        is_distant = is_distant & is_past_end
        inlier_squares = np.bincount(groups, np.where(is_distant, 0, squares), group_count)
    outliers, others = (
        DistantRows(indices[k], groups[k], weights[k], squares[k], inverse_scale, inlier_squares)
        for k in (is_outlier, is_distant & is_noise_like & ~is_outlier)
    )
    return outliers, others


def estimate_retained_shares(
    distant: DistantRows, shifts: FloatArray, exposure: FloatArray
) -> FloatArray:
    """Return the share, from 0 to 1, of each group's `shifts` to retain.

    `shifts` is how far the `distant` rows move each mean. Its squared norm is the sum of the rows'
    own terms, which are variance, and of products of distinct rows, which estimate the squared bias
    of omitting them. The share is the bias's part. Small groups have few such products, so the
    products across groups decide too.
    """
    group_count, column_count = shifts.shape
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        z = shifts * distant.inverse_scale
        terms = (distant.weights / exposure[distant.groups]) ** 2 * distant.squared_distances
        variances = np.bincount(distant.groups, terms, group_count) * column_count
        shares = np.where(variances > 0, np.fmax(1 - variances / np.vecdot(z, z), 0), 1)
        row_counts = np.bincount(distant.groups, minlength=group_count)
        # In these units each distant row has about unit length.
        total = np.sqrt(np.where(variances > 0, row_counts / variances, 0)) @ np.nan_to_num(z)
    count = len(distant.rows)
    mean_cosine = (float(total @ total) - count) / (count * (count - 1))
    cosines = SEPARATED_TAIL_COSINES if np.isfinite(distant.inlier_squares[0]) else TAIL_COSINES
    shares = np.maximum(shares, compute_ramp(mean_cosine, *cosines))
    # Whatever their direction, one or two separated rows are clipped in norm, as `mean` does.
    squares = np.bincount(distant.groups, distant.squared_distances, group_count)
    with np.errstate(invalid="ignore", divide="ignore"):
        limits = np.sqrt(distant.inlier_squares * row_counts / (MASS - row_counts) / squares)
    return np.fmin(shares, limits)


def _collect_arrays(
    rows: GroupedRows, mapper: Callable[[GroupedBlock], Sequence[tuple[RealArray, ...]]]
) -> tuple[RealArray, ...]:
    parts = rows.map_reduce(mapper, add)
    return parts[0] if len(parts) == 1 else tuple(map(np.concatenate, zip(*parts, strict=True)))


def _sample_block(rates: FloatArray, block: GroupedBlock) -> list[tuple[RealArray, IndexArray]]:
    """Select rows by a hash of their index, so that the sample does not depend on the blocks."""
    hashes = np.arange(block.offset, block.offset + len(block.codes), dtype=np.uint64)
    for multiplier in _HASH_MULTIPLIERS:
        hashes = (hashes ^ hashes >> np.uint64(29)) * multiplier
    groups = block.labels[block.codes]
    rows = np.flatnonzero((hashes / 2.0**64 < rates[groups]) & (block.codes >= 0))
    if not len(rows):
        return []
    return [(to_host(block.engine.take_rows(rows)), groups[rows])]


def _fit_metric(
    sample: RealArray, groups: IndexArray, counts: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Return the medians of each group's rows in `sample`, and the columns' inverse scales."""
    order, sizes = sort_codes(groups, len(counts))
    starts, centers = sizes.cumsum() - sizes, np.zeros((len(counts), sample.shape[1]))
    for size in np.unique(sizes[sizes > 0]):
        selected = np.flatnonzero(sizes == size)
        stack = sample[order[starts[selected, None] + np.arange(size)]].swapaxes(1, 2).copy()
        stack.sort()
        centers[selected] = stack[..., (size - 1) // 2] / 2 + stack[..., size // 2] / 2
    rows = order[:: max(sample.size // MAX_SCALE_VALUES, 1)]
    with np.errstate(over="ignore"):
        residuals = sample[rows] - centers[groups[rows]]
        scale = DistanceMetric.from_sample(residuals).scale
        z = np.abs(np.divide(residuals, scale, residuals), residuals)
    unit = np.median(z[z > 0], overwrite_input=True) if z.any() else 1.0
    return centers, 1 / np.maximum(scale * unit, MIN_SCALE)


def _measure_block(
    centers: FloatArray, inverse_scale: FloatArray, block: GroupedBlock
) -> list[tuple[RealArray, ...]]:
    used = np.flatnonzero(block.codes >= 0)
    means = block.engine.compute_group_distances(block.codes, centers[block.labels], inverse_scale)
    weights = np.ones(len(used)) if block.weights is None else block.weights[used]
    return [(block.offset + used, block.labels[block.codes[used]], weights, *means[:, used])]
