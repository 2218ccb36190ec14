"""The gap rule for one column, with each value measured from the median of its own group."""

from itertools import compress
from typing import NamedTuple

import numpy as np

from meanwise._groups.cutoffs import (
    MIN_OWN_SCALES,
    MIN_SCALE_COUNT,
    find_group_cutoffs,
    find_group_medians,
    find_quantile,
    limit_scales,
)
from meanwise._groups.gap_screen import (
    GAP_STEPS,
    find_gapped_columns,
    find_gapped_rows,
    tabulate_exponents,
)
from meanwise._groups.sketch import Sketch, bin_sketches, concatenate_sketches
from meanwise._math.gap_rule import DistanceHistogram, compute_distances
from meanwise._reduce.group_summary import GroupSummary
from meanwise._threads import run_tasks, split_range
from meanwise._typing import BoolArray, FloatArray, IndexArray, RealArray

# A group with few positive distances has a scale of at least this fraction of its distance from the
# typical group.
LEVEL_FRACTION = 0.1
# An outlier value that occurs this often is a code, even where it is most of a group.
MIN_CODE_COUNT = 3
# A weighted outlier must have this many times the influence of the most distant inlier.
MIN_INFLUENCE_RATIO = 3.0
# Longer sketches are screened first: binned if the groups are large, and else a subset of groups.
MAX_UNSCREENED_ROWS = 2**13
MIN_BINNED_ROWS_PER_GROUP = 64
# Smaller groups have so many bins that `_screen_sketches` is faster on their rows.
MIN_COMPRESSED_ROWS_PER_GROUP = 512
SCREENED_GROUP_COUNT, SCREENED_WIDEST_COUNT = 256, 16
# Columns are screened together up to this many entries.
ENTRIES_PER_TASK = 2**15
# Ties are frequent if more distances than this per group are 0.
MAX_ZEROS_PER_GROUP = 1.5


class OutlierLimits(NamedTuple):
    """A value is an outlier if it is more than its group's cutoff from its group's center.

    Attributes
    ----------
    min_influences : ndarray
        With weights, the distance times the relative weight must exceed this too. A claim divided
        by a tiny exposure is a large value, but an ordinary amount.
    codes : ndarray
        The outlier values that repeat.
    """

    centers: FloatArray
    cutoffs: FloatArray
    min_influences: FloatArray
    codes: FloatArray

    def find_outliers(
        self, values: FloatArray, groups: IndexArray, relative_weights: FloatArray | None
    ) -> BoolArray:
        distances = compute_distances(values, self.centers[groups])
        is_outlier = distances > self.cutoffs[groups]
        if relative_weights is not None:
            with np.errstate(over="ignore", invalid="ignore"):
                limits, magnitudes = self.min_influences[groups], abs(values)
                is_outlier &= distances * relative_weights > limits
                limits += MIN_INFLUENCE_RATIO * abs(self.centers[groups])
                is_outlier &= (magnitudes <= limits) | (magnitudes * relative_weights > limits)
        return is_outlier


class _Entries(NamedTuple):
    """Values with their distances from their groups' `centers`, whose median is `level`."""

    groups: IndexArray
    values: FloatArray
    counts: RealArray
    distances: FloatArray
    centers: FloatArray
    cutoffs: FloatArray
    level: float


def find_outlier_limits(
    sketches: dict[int, Sketch], summary: GroupSummary
) -> dict[int, OutlierLimits]:
    """Return the limits for those columns of `sketches` that have outliers."""
    group_count = len(summary.counts)
    has_large_groups = summary.counts.sum() >= MIN_BINNED_ROWS_PER_GROUP * group_count
    reduced, reduced_count = _reduce_sketches(sketches, summary)

    def test_columns(columns: list[int]) -> dict[int, OutlierLimits]:
        is_gapped, found = _screen_sketches([reduced[j] for j in columns], reduced_count), {}
        for j in compress(columns, is_gapped):
            sketch = reduced[j]
            if len(sketch.values) > MAX_UNSCREENED_ROWS and has_large_groups:
                sketch = bin_sketches({j: sketch}, group_count)[j]
            limits = _find_limits(sketch, int(sketch.groups.max()) + 1)
            if limits is not None and sketch is not sketches[j]:
                limits = _find_limits(sketches[j], group_count)
            if limits is not None:
                found[j] = limits
        return found

    batches = []
    for is_exact in (False, True):
        if columns := [j for j in reduced if (reduced[j].counts is None) == is_exact]:
            step = ENTRIES_PER_TASK // max(len(reduced[j].values) for j in columns)
            batches += [columns[batch] for batch in split_range(len(columns), step)]
    return dict(sorted(item for part in run_tasks(test_columns, batches) for item in part.items()))


def _screen_sketches(sketches: list[Sketch], group_count: int) -> BoolArray:
    """Return false for each of `sketches` in which `_find_limits` certainly finds nothing."""
    sketch, column_count = sketches[0], len(sketches)
    if column_count > 1:
        cells = [s._replace(groups=s.groups + j * group_count) for j, s in enumerate(sketches)]
        sketch = concatenate_sketches(cells)
    centers, levels, floors = _find_centers(sketch, sketch.counts, (column_count, group_count))
    is_gapped, zero_counts = find_gapped_columns(sketch, centers, floors)
    has_ties = zero_counts > MAX_ZEROS_PER_GROUP * group_count
    if group_count > 1 and (has_ties & ~is_gapped).any():
        if (table := tabulate_exponents(sketch, levels.repeat(group_count))[0]) is None:
            return is_gapped | has_ties
        table = table.reshape(column_count, group_count, -1).sum(axis=1)
        is_gapped |= has_ties & find_gapped_rows(table, GAP_STEPS, MIN_CODE_COUNT)
    return is_gapped


def _find_limits(sketch: Sketch, group_count: int) -> OutlierLimits | None:
    """Apply the gap rule, and apply it again without the codes that it finds."""
    counts = sketch.get_counts()
    entries = _measure_entries(sketch, counts, group_count)
    is_outlier = entries.distances > entries.cutoffs[entries.groups]
    codes = _find_codes(entries, is_outlier)
    is_code = np.isin(entries.values, codes)
    if (is_code & ~is_outlier).any():
        entries = _exclude_codes(sketch, counts, codes, entries)
        is_outlier = entries.distances > entries.cutoffs[entries.groups]
    if not is_outlier.any():
        return None
    largest = np.minimum(
        entries.distances[~is_outlier].max(), entries.cutoffs / MIN_INFLUENCE_RATIO
    )
    return OutlierLimits(entries.centers, entries.cutoffs, MIN_INFLUENCE_RATIO * largest, codes)


def _find_centers(
    sketch: Sketch, counts: RealArray | None, shape: tuple[int, int]
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return centers of `shape` (columns, groups), their medians, and `limit_scales`' floors."""
    groups, cell_count, is_binned = sketch.groups, shape[0] * shape[1], sketch.counts is not None
    pair = find_group_medians(sketch.values, groups, counts, cell_count, is_sorted=is_binned)
    lower, upper = medians = np.reshape(pair, (2, *shape))
    levels = find_quantile(lower, np.bincount(groups, counts, cell_count), 0.5)
    lower_offsets, upper_offsets = compute_distances(medians, levels[:, None])
    centers = np.where(lower_offsets <= upper_offsets, lower, upper)
    return centers, levels, LEVEL_FRACTION * np.minimum(lower_offsets, upper_offsets)


def _measure_entries(sketch: Sketch, counts: RealArray, group_count: int) -> _Entries:
    centers, levels, floors = _find_centers(sketch, counts, (1, group_count))
    groups, values, counts = sketch.list_ends(counts)
    distances = compute_distances(values, centers.take(groups))
    positive_counts = counts * (distances > 0)
    medians = find_group_medians(distances, groups, positive_counts, group_count)[0]
    scale_counts, sizes = (np.bincount(groups, c, group_count) for c in (positive_counts, counts))
    scales = limit_scales(medians, scale_counts, sizes, floors[0])
    cutoffs = find_group_cutoffs(distances, groups, counts, scales)
    return _Entries(groups, values, counts, distances, centers[0], cutoffs, levels[0])


def _find_codes(entries: _Entries, is_outlier: BoolArray) -> FloatArray:
    """Return the repeated values that are outliers in some groups, or in several taken together."""
    groups, values, counts = entries[:3]
    codes = np.empty(0)
    if is_outlier.any():
        distinct, indices = np.unique(values[is_outlier], return_inverse=True)
        codes = distinct[np.bincount(indices, counts[is_outlier]) >= MIN_CODE_COUNT]
    # Among mostly equal values, codes can set every group's scale.
    if len(entries.centers) > 1 and counts @ (entries.distances == 0) > MAX_ZEROS_PER_GROUP * len(
        entries.centers
    ):
        distances = compute_distances(values, entries.level)
        gaps = DistanceHistogram.from_distances(distances, counts=counts).find_gaps()
        is_past = distances > gaps.cutoffs[0]
        if (
            gaps.is_repeated[0]
            and gaps.outlier_counts[0] >= MIN_CODE_COUNT
            and np.ptp(groups[is_past])
        ):
            codes = np.union1d(codes, values[is_past])
    return codes


def _exclude_codes(
    sketch: Sketch, counts: RealArray, codes: FloatArray, first: _Entries
) -> _Entries:
    """Measure each group without `codes`, and set its cutoff below those that are far from it."""
    group_count, is_code = len(first.centers), np.isin(sketch.values, codes)
    has_other_values = np.bincount(sketch.groups[~is_code], minlength=group_count) > 0
    is_excluded = is_code & has_other_values[sketch.groups]
    entries = _measure_entries(sketch, counts * ~is_excluded, group_count)
    groups, distances = entries.groups, entries.distances
    is_code = np.isin(entries.values, codes)
    is_inlier = ~is_code & (distances > 0) & (distances <= entries.cutoffs[groups])
    if not is_inlier.any():
        return first
    # Every group is taken to be at least as wide as the typical distance.
    radii = np.full(group_count, np.median(distances[is_inlier]))
    np.maximum.at(radii, groups[is_inlier], distances[is_inlier])
    is_far = is_code & (distances / MIN_OWN_SCALES > radii[groups])
    np.minimum.at(entries.cutoffs, groups[is_far], distances[is_far] / 2)
    return entries


def _reduce_sketches(
    sketches: dict[int, Sketch], summary: GroupSummary
) -> tuple[dict[int, Sketch], int]:
    """Return short sketches that have outliers if `sketches` do, and their number of groups."""
    group_count, row_count = len(summary.counts), int(summary.counts.sum())
    exact = {j: sketch for j, sketch in sketches.items() if sketch.counts is None}
    if row_count <= MAX_UNSCREENED_ROWS or not exact:
        return sketches, group_count
    if row_count >= MIN_COMPRESSED_ROWS_PER_GROUP * group_count:
        return bin_sketches(sketches, group_count), group_count
    has_large_groups = row_count >= MIN_BINNED_ROWS_PER_GROUP * group_count
    if has_large_groups or group_count < 2 * SCREENED_GROUP_COUNT or len(exact) < len(sketches):
        return sketches, group_count
    selections = {j: _select_groups(summary.select_columns(slice(j, j + 1))) for j in exact}
    # Exact sketches have the same rows, so one search serves them all.
    groups = next(iter(exact.values())).groups
    rows = np.flatnonzero(np.any([*selections.values()], axis=0).take(groups))
    reduced, groups = {}, groups[rows]
    for j, is_selected in selections.items():
        selected, is_retained = np.flatnonzero(is_selected), is_selected[groups]
        new_groups = selected.searchsorted(groups[is_retained])
        reduced[j] = Sketch(new_groups, exact[j].values[rows[is_retained]])
    return reduced, max(int(sketch.groups.max()) + 1 for sketch in reduced.values())


def _select_groups(summary: GroupSummary) -> BoolArray:
    """Select evenly spaced groups, and the widest in absolute and in relative terms."""
    (low, high), group_count = summary.compute_range(), len(summary.counts)
    ranges, sd = high[:, 0] - low[:, 0], summary.interior.sd[:, 0]
    is_selected = np.zeros(group_count, bool)
    is_selected[:: group_count // SCREENED_GROUP_COUNT] = True
    with np.errstate(over="ignore"):
        has_scale = (sd > 0) & (summary.interior_counts >= MIN_SCALE_COUNT)
        for score in (ranges, ranges / np.where(has_scale, sd, np.inf)):
            threshold = np.partition(score, -SCREENED_WIDEST_COUNT)[-SCREENED_WIDEST_COUNT]
            is_selected[np.flatnonzero(score >= threshold)[:SCREENED_WIDEST_COUNT]] = True
            is_selected[score.argmax()] = True
    return is_selected
