"""The gap rule on the rows of a summary or of a source. See docs/methods/robust-mean.md."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from meanwise._data.blocks import Block, is_sparse
from meanwise._data.host import to_host
from meanwise._data.missing import MissingPolicy, RowCounts
from meanwise._data.sources.base import RowSource
from meanwise._math.gap_rule import (
    MAX_OUTLIER_FRACTION,
    MAX_STANDARDIZED_COLUMNS,
    MAX_TESTED_COLUMNS,
    ROUNDING_ERROR,
    DistanceHistogram,
    DistanceMetric,
    compute_distances,
    find_gapless_ranges,
    find_test_cutoffs,
    flag_outliers,
    raise_small_norms,
    summarize_tails,
)
from meanwise._mean.aggregation import get_min_block_rows, summarize_block
from meanwise._mean.sampling import RowSample, select_spread_rows
from meanwise._mean.screening import (
    PROBE_ROW_COUNT,
    compute_row_distances,
    get_reference_row,
    measure_from_reference_row,
    screen_columns,
    screen_norms,
    take_columns,
)
from meanwise._mean.summary import RowSummary, merge_summaries
from meanwise._reduce.aggregation import aggregate_rows
from meanwise._reduce.engines.base import NO_ROWS, UNIT_WEIGHTS, Engine
from meanwise._reduce.engines.registry import select_engine
from meanwise._reduce.row_filter import exclude_non_finite_rows, get_block_weights
from meanwise._threads import split_range
from meanwise._typing import BoolArray, FloatArray, IndexArray

# A sample overstates the fraction of outliers as often as it understates it.
MAX_SAMPLED_OUTLIER_FRACTION = 0.35
# Column tests past this number are dropped if the test of the norm flags the same sampled rows.
MAX_REDUNDANT_COLUMNS = 4
VALUES_PER_CHUNK = 2**18
# The weights of more rows at a time would take much of the memory of narrow rows.
MAX_PART_ROWS = 2**20
MEDIAN_ROW_COUNT = 255
_MAX_SPARSE_ROUNDING_ERROR = 1e-2


class Exclusion(NamedTuple):
    """The summary of the inliers, and the sorted indices of the outliers."""

    inliers: RowSummary
    outlier_rows: IndexArray


class DistanceTests(NamedTuple):
    """The distances that the gap rule examines: in each of `columns`, and last the norm of z."""

    center: FloatArray
    inverse_scale: FloatArray
    columns: IndexArray
    column_centers: FloatArray

    @np.errstate(over="ignore", invalid="ignore")
    def measure_rows(self, engine: Engine) -> FloatArray:
        """Return the distances, in shape (n, len(columns) + 1)."""
        if engine.column_count == 1:
            return compute_distances(to_host(engine.values), self.center)
        norms = np.sqrt(engine.compute_squared_norms(self.center, self.inverse_scale))
        offset = min(float(np.linalg.norm(self.center * self.inverse_scale)), 1e150)
        error = float(ROUNDING_ERROR) * offset
        if is_sparse(engine.values):  # Its engines compute a squared norm as a difference.
            error = max(error, min(1e-6 * offset, _MAX_SPARSE_ROUNDING_ERROR))
        norms[norms <= error] = 0
        if engine.column_count <= MAX_STANDARDIZED_COLUMNS:
            norms = raise_small_norms(norms)
        if not len(self.columns):
            return norms[:, None]
        values = take_columns(engine.values, self.columns)
        distances = compute_distances(values, self.column_centers)
        return np.vstack([distances.T, norms]).T  # NumPy is slow along a short, contiguous axis.

    def select_columns(self, is_selected: BoolArray) -> "DistanceTests":
        return self._replace(
            columns=self.columns[is_selected], column_centers=self.column_centers[is_selected]
        )


def screen_summary(
    summary: RowSummary, extremes: FloatArray | None = None, min_fraction: float = 0.5
) -> IndexArray | None:
    """Return None if `summary` has no gap, and else the columns that need a test of their own.

    `extremes` is ``summary.compute_extremes()``, if the caller already has it. A gap counts
    if at least `min_fraction` of the rows are below it.
    """
    retained, aggregated = select_engine(summary.retained_rows), summary.aggregated
    if summary.counts.used_count < 4:
        return None
    columns = NO_ROWS
    if retained.column_count <= MAX_TESTED_COLUMNS:
        if aggregated or len(summary.weights):
            sample = aggregated.sample if aggregated else summary.sample_all_rows()
            probe = sample.draw_rows(PROBE_ROW_COUNT)
        else:
            indices = select_spread_rows(retained.row_count, PROBE_ROW_COUNT)
            probe = to_host(retained.take_rows(indices))
        if aggregated or summary.counts.used_count > PROBE_ROW_COUNT:
            extremes = summary.compute_extremes() if extremes is None else extremes
            probe = np.concatenate([probe, extremes])
        columns = screen_columns(probe, summary.iter_samples(), min_fraction)
    if len(columns) or retained.column_count <= MAX_STANDARDIZED_COLUMNS:
        return columns if len(columns) else None
    is_active = summary.is_active
    if aggregated:
        engine = select_engine(aggregated.sample.rows)
        reference = get_reference_row(engine, UNIT_WEIGHTS)
        distances = compute_row_distances(engine, reference)
        top_distances = compute_row_distances(retained, reference)[is_active]
        has_gap = screen_norms(
            engine, aggregated.sample.counts > 0, distances, top_distances, min_fraction
        )
    else:
        if (distances := summary.reference_distances) is None:  # type: ignore[assignment]
            distances = measure_from_reference_row(retained, summary.weights)
        has_gap = screen_norms(retained, is_active, distances, distances[:0], min_fraction)
    return columns if has_gap else None


def fit_distance_tests(sample: RowSample, columns: IndexArray) -> DistanceTests:
    """Return the tests of `columns` and of the norm, about the median of `sample`."""
    engine = select_engine(sample.rows)
    if engine.column_count <= MAX_TESTED_COLUMNS:
        rows = sample.draw_rows(max(2**15 // engine.column_count, 256))
        if engine.column_count <= MAX_STANDARDIZED_COLUMNS:
            center, scale = DistanceMetric.from_sample(rows)
            columns = columns if engine.column_count > 1 else NO_ROWS
            return DistanceTests(center, 1 / np.maximum(scale, 1e-300), columns, center[columns])
        center = np.sort(rows, axis=0)[(len(rows) - 1) // 2]
        distances = compute_row_distances(engine, center)
    else:
        # The medians of so many columns cost too much. The row at the median distance from any
        # row is an inlier, and so is the half of the rows that is nearest to it.
        distances = measure_from_reference_row(engine, sample.counts)
        center = engine.take_row(_find_median_row(distances, sample.counts))
        distances = compute_row_distances(engine, center)
        median = distances[_find_median_row(distances, sample.counts)]
        weights = sample.counts * (distances <= median)
        center = center + engine.compute_power_sums(center, None, weights / weights.sum())[0]
    counts = sample.counts * (distances > 0)
    unit = distances[_find_median_row(distances, counts)] if counts.any() else 1.0
    inverse_scale = np.full_like(center, 1 / min(max(unit, 1e-300), 1e300))
    return DistanceTests(center, inverse_scale, columns, center[columns])


def flag_sampled_outliers(sample: RowSample, columns: IndexArray) -> BoolArray:
    """Return whether each row of `sample` is an outlier, taking its counts as exact."""
    tests = fit_distance_tests(sample, columns)
    distances, cutoffs, _ = _find_sample_cutoffs(tests, sample, MAX_OUTLIER_FRACTION)
    return flag_outliers(distances, cutoffs, sample.counts) & (sample.counts > 0)


def find_outliers(
    source: RowSource, summary: RowSummary, extremes: FloatArray | None
) -> Exclusion | None:
    """Apply the gap rule to the rows of `source`, whose first pass gave `summary`.

    The source is read again only if the summary shows a gap and does not retain every row.
    """
    if (columns := screen_summary(summary, extremes)) is None:
        return None
    sample = summary.sample_all_rows()
    if summary.aggregated is None:
        is_outlier = flag_sampled_outliers(sample, columns)
        outlier_rows = summary.row_indices[is_outlier]
        return (
            Exclusion(summary.exclude_rows(is_outlier), outlier_rows) if len(outlier_rows) else None
        )
    tests = fit_distance_tests(sample, columns)
    distances, cutoffs, ranges = _find_sample_cutoffs(tests, sample, MAX_SAMPLED_OUTLIER_FRACTION)
    is_past_cutoff = distances > cutoffs
    is_needed = cutoffs[:-1] < np.inf
    if np.count_nonzero(is_needed) > MAX_REDUNDANT_COLUMNS:
        is_needed = is_past_cutoff[~is_past_cutoff[:, -1], :-1].any(axis=0)
    is_tested, is_finite = np.append(is_needed, True), not summary.counts.omitted_count
    return _exclude_outliers(
        source,
        _OutlierAggregation(
            tests.select_columns(is_needed), cutoffs[is_tested], ranges[:, is_tested], is_finite
        ),
    )


class _OutlierState(NamedTuple):
    exclusion: Exclusion
    histogram: DistanceHistogram


@dataclass(frozen=True, slots=True, eq=False)
class _OutlierAggregation:
    """Summarizes the rows within `cutoffs`, and the distances of all rows, which verify them.

    `is_finite` is whether an earlier pass found no row with NaN or infinity.
    """

    tests: DistanceTests
    cutoffs: FloatArray
    gapless_ranges: FloatArray
    is_finite: bool

    def aggregate_block(self, engine: Engine, block: Block) -> tuple[_OutlierState, RowCounts]:
        part_count = -(-engine.row_count // MAX_PART_ROWS)
        spans = split_range(engine.row_count, -(-engine.row_count // part_count))
        parts = [block.slice_rows(rows) for rows in spans] if len(spans) > 1 else [block]
        states, counts = zip(*map(self._aggregate_part, parts), strict=True)
        return reduce(self.merge_states, states), reduce(RowCounts.merge_counts, counts)

    def _aggregate_part(self, block: Block) -> tuple[_OutlierState, RowCounts]:
        engine, weights = select_engine(block.values), get_block_weights(block)
        counts = RowCounts(
            engine.row_count,
            int(np.count_nonzero(weights != 0)) if len(weights) else engine.row_count,
        )
        if not self.is_finite:
            weights, counts = exclude_non_finite_rows(engine, weights)
        weights = weights.copy() if len(weights) else np.ones(engine.row_count)
        outliers, histograms = [], []
        step = max(VALUES_PER_CHUNK // len(self.cutoffs), 1)
        step = min(step, max(16 * VALUES_PER_CHUNK // engine.column_count, 64))
        for span in split_range(engine.row_count, step):
            distances = self.tests.measure_rows(select_engine(block.values[span, :]))
            if counts.used_count < counts.row_count:
                distances[weights[span] == 0] = np.nan
            histogram, rows, columns = summarize_tails(distances, self.gapless_ranges)
            rows = rows[distances[rows, columns] > self.cutoffs[columns]]
            outliers.append(span.start + (np.unique(rows) if len(self.cutoffs) > 1 else rows))
            histograms.append(histogram)
        weights[outlier_rows := np.concatenate(outliers)] = 0
        inliers = summarize_block(engine, weights, MissingPolicy.OMIT)
        histogram = reduce(DistanceHistogram.merge_histograms, histograms)
        return _OutlierState(Exclusion(inliers, outlier_rows), histogram), counts

    def merge_states(self, earlier: _OutlierState, later: _OutlierState) -> _OutlierState:
        (inliers, outlier_rows), (later_inliers, later_rows) = earlier.exclusion, later.exclusion
        exclusion = Exclusion(
            merge_summaries(inliers, later_inliers),
            np.concatenate([outlier_rows, later_rows + inliers.counts.row_count]),
        )
        return _OutlierState(exclusion, earlier.histogram.merge_histograms(later.histogram))


def _exclude_outliers(source: RowSource, aggregation: _OutlierAggregation) -> Exclusion | None:
    """Read `source` with the cutoffs of a sample, and again if those of all rows differ."""
    cutoffs, min_rows = aggregation.cutoffs, get_min_block_rows(source.column_count)
    max_cutoffs = np.zeros(len(cutoffs))
    while (cutoffs < np.inf).any():
        aggregation = replace(aggregation, cutoffs=cutoffs)
        state, counts = aggregate_rows(source, aggregation, MissingPolicy.OMIT, min_rows=min_rows)
        exact_cutoffs = np.maximum(find_test_cutoffs(state.histogram, len(cutoffs)), max_cutoffs)
        if not state.histogram.has_distances_between(cutoffs, exact_cutoffs):
            if 2 * len(state.exclusion.outlier_rows) <= counts.used_count:
                return state.exclusion
            max_cutoffs[:-1] = exact_cutoffs[:-1] = np.inf  # As in `flag_outliers`.
        cutoffs = exact_cutoffs
    return None


def _find_sample_cutoffs(
    tests: DistanceTests, sample: RowSample, max_fraction: float
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the distances of `sample`, their cutoffs, and their gapless ranges."""
    distances = tests.measure_rows(select_engine(sample.rows))
    distances[sample.counts == 0] = np.nan
    typical = np.sort(distances[sample.select_indices(MEDIAN_ROW_COUNT)], axis=0)
    ranges = find_gapless_ranges(distances, typical[(len(typical) - 1) // 2])
    histogram = summarize_tails(distances, ranges, sample.counts)[0]
    return distances, find_test_cutoffs(histogram, distances.shape[1], max_fraction), ranges


def _find_median_row(distances: FloatArray, counts: FloatArray) -> int:
    order = np.argsort(distances)
    cumulative = counts[order].cumsum()
    return int(order[cumulative.searchsorted(cumulative[-1] / 2)])
