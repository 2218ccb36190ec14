"""The pass that turns a source of rows into a `RowSummary`."""

import math
from dataclasses import dataclass

import numpy as np

from meanwise._data.blocks import Block, is_sparse
from meanwise._data.missing import MissingPolicy, RowCounts
from meanwise._data.sources.base import RowSource
from meanwise._data.sources.memory import MemorySource
from meanwise._math.gap_rule import MAX_STANDARDIZED_COLUMNS
from meanwise._mean.sampling import RowSample, get_sample_size, select_spread_rows
from meanwise._mean.scaling import fit_scaling
from meanwise._mean.screening import measure_from_reference_row
from meanwise._mean.summary import (
    AggregatedRows,
    RowSummary,
    compute_extreme_norm,
    compute_mean_weight,
    get_capacity,
    join_summaries,
    merge_summaries,
    take_weights,
    truncate_summary,
)
from meanwise._reduce.aggregation import aggregate_rows
from meanwise._reduce.engines.base import Engine
from meanwise._reduce.engines.registry import select_engine
from meanwise._reduce.power_sums import PowerSums, Scaling, compute_power_sums
from meanwise._reduce.row_filter import exclude_non_finite_rows, get_block_weights, sum_finite_rows
from meanwise._typing import FloatArray, IndexArray

# All rows are retained up to this many values, or up to this multiple of the capacity.
MAX_RETAINED_VALUES = 2**15
MAX_RETAINED_CAPACITY_RATIO = 8
MIN_BLOCK_CAPACITY_RATIO = 64
# Each merge copies the retained rows, so those of an array are merged many blocks at a time.
MAX_PENDING_SUMMARIES = 16
# Copies of wider rows would be a large part of the input. They are joined as views, and are all
# retained up to this multiple of the capacity.
MIN_UNCOPIED_COLUMNS = 4096
MAX_UNCOPIED_CAPACITY_RATIO = 40
PILOT_CLAMP_RATIO = 1.0
MAX_PILOT_COUNT = 3
MAX_PILOT_ROWS = 768


@dataclass(frozen=True, slots=True, eq=False)
class SummaryAggregation:
    """The state lists the blocks' summaries, and merges them once it has `max_summary_count`.

    Without `scaling`, each block fits its own. With `retains_all_rows`, a summary refers to its
    block instead of copying any row.
    """

    policy: MissingPolicy
    scaling: Scaling | None = None
    retains_all_rows: bool = False
    max_summary_count: int = 2

    def aggregate_block(self, engine: Engine, block: Block) -> tuple[list[RowSummary], RowCounts]:
        weights = get_block_weights(block)
        if self.retains_all_rows:
            summary = _retain_block(engine, weights)
        else:
            summary = summarize_block(engine, weights, self.policy, self.scaling)
        return [summary], summary.counts

    def merge_states(self, earlier: list[RowSummary], later: list[RowSummary]) -> list[RowSummary]:
        summaries = earlier + later
        return (
            [merge_summaries(*summaries)] if len(summaries) >= self.max_summary_count else summaries
        )


def summarize_rows(
    source: RowSource, policy: MissingPolicy, scaling: Scaling | None = None
) -> RowSummary:
    """Read `source` once. The summary of a small or sparse input refers to the input."""
    capacity, retains_all_rows = get_capacity(source.column_count), False
    is_wide = source.column_count >= MIN_UNCOPIED_COLUMNS
    if isinstance(source, MemorySource):
        values = source.block.values
        row_count, column_count = values.shape
        ratio = MAX_UNCOPIED_CAPACITY_RATIO if is_wide else MAX_RETAINED_CAPACITY_RATIO
        if (
            row_count <= ratio * capacity
            or row_count * column_count <= MAX_RETAINED_VALUES
            or is_sparse(values)
        ):
            source = source.to_single_block() if source.count_blocks() > 1 else source
            retains_all_rows = True
        elif scaling is None:
            engine = select_engine(values)
            size = _get_pilot_size(engine)
            if source.block.weights is not None:  # An accurate center saves their second pass.
                size = min(max(size, row_count // 128), 4 * MAX_PILOT_ROWS)
            pilot_indices = select_spread_rows(row_count, size)
            scaling = _fit_pilot(engine, get_block_weights(source.block), pilot_indices)
    max_summary_count = MAX_PENDING_SUMMARIES if isinstance(source, MemorySource) else 2
    aggregation = SummaryAggregation(policy, scaling, retains_all_rows, max_summary_count)
    summaries, counts = aggregate_rows(
        source, aggregation, policy, min_rows=get_min_block_rows(source.column_count)
    )
    summary = join_summaries(summaries, copy=not is_wide)
    return summary if summary.counts == counts else summary._replace(counts=counts)


def get_min_block_rows(column_count: int) -> int:
    return MIN_BLOCK_CAPACITY_RATIO * get_capacity(column_count)


def summarize_block(
    engine: Engine, weights: FloatArray, policy: MissingPolicy, scaling: Scaling | None = None
) -> RowSummary:
    """Return a summary that holds copies of its rows."""
    pilot_indices = select_spread_rows(engine.row_count, _get_pilot_size(engine))
    for _ in range(MAX_PILOT_COUNT if engine.row_count > get_capacity(engine.column_count) else 0):
        if not (scaling := scaling or _fit_pilot(engine, weights, pilot_indices)):
            break
        summary, top_indices = _summarize_in_one_pass(engine, weights, policy, scaling)
        if summary is not None:
            return summary
        # The pilot missed what varies in these rows, as it does in a column of rare values.
        pilot_indices, scaling = np.union1d(pilot_indices, top_indices), None
    finite_weights, counts = exclude_non_finite_rows(engine, weights)
    whole = RowSummary(counts, engine.values, finite_weights, np.arange(engine.row_count))
    truncated = truncate_summary(whole)
    return truncated._replace(weights=take_weights(weights, truncated.row_indices))


def _retain_block(engine: Engine, weights: FloatArray) -> RowSummary:
    row_count, distances = engine.row_count, None
    if engine.column_count > MAX_STANDARDIZED_COLUMNS:
        # The gap rule needs these distances, and they replace the pass that looks for NaN.
        distances = measure_from_reference_row(engine, weights)
    if distances is not None and np.isfinite(distances).all():
        counts = RowCounts(row_count, int(np.count_nonzero(weights)) if len(weights) else row_count)
    else:
        (weights, counts), distances = exclude_non_finite_rows(engine, weights), None
    return RowSummary(counts, engine.values, weights, np.arange(row_count), None, distances)


def _get_pilot_size(engine: Engine) -> int:
    size = max(2**15 // engine.column_count, engine.row_count // 64, 64)
    return min(size, MAX_PILOT_ROWS, engine.row_count // 4)


def _fit_pilot(engine: Engine, weights: FloatArray, row_indices: IndexArray) -> Scaling | None:
    pilot = engine.select_rows(row_indices)
    # A source marks a missing weight with NaN.
    weights, counts = exclude_non_finite_rows(pilot, np.fmax(take_weights(weights, row_indices), 0))
    return fit_scaling(pilot, weights, clamp_ratio=PILOT_CLAMP_RATIO) if counts.used_count else None


def _summarize_in_one_pass(
    engine: Engine, weights: FloatArray, policy: MissingPolicy, scaling: Scaling
) -> tuple[RowSummary | None, IndexArray]:
    """Return the summary, or None if too many rows are extreme in `scaling`; and the top rows."""
    capacity, mean_weight = get_capacity(engine.column_count), compute_mean_weight(weights)
    limit = compute_extreme_norm(engine.column_count, mean_weight)
    sums, _, counts = sum_finite_rows(
        engine, scaling.center, 1 / scaling.scale, weights, policy,
        limit=limit, clip=False, top_row_count=capacity,
    )  # fmt: skip
    if sums.clipped_count + sums.infinite_count >= capacity or counts.used_count <= capacity:
        return None, sums.top_indices
    order = np.argsort(sums.top_indices)
    indices, squares = sums.top_indices[order], sums.top_squared_norms[order]
    retained, retained_weights = engine.select_rows(indices), take_weights(weights, indices)
    summed_weights = np.where(
        squares <= limit * limit, retained_weights if len(weights) else 1.0, 0.0
    )
    _, retained_sums, retained_weight = compute_power_sums(retained, scaling, summed_weights)
    other_sums = PowerSums(scaling, sums.sums - retained_sums, sums.weight_sums - retained_weight)
    if not (other_sums.weight > 1e-6 * retained_weight).all():  # The subtraction has cancelled.
        return None, indices
    sample = _sample_other_rows(engine, weights, counts, indices)
    with np.errstate(over="ignore"):
        max_distance = scaling.scale * (math.sqrt(squares.min()) / mean_weight)
        value_bounds = np.stack([scaling.center - max_distance, scaling.center + max_distance])
    aggregated = AggregatedRows(other_sums, value_bounds, sample)
    return RowSummary(counts, retained.values, retained_weights, indices, aggregated), indices


def _sample_other_rows(
    engine: Engine, weights: FloatArray, counts: RowCounts, retained_indices: IndexArray
) -> RowSample:
    """Return a sample of the used rows that are not in the sorted `retained_indices`."""
    other_count = counts.used_count - len(retained_indices)
    size = max(min(2**14 // engine.column_count, 1024), engine.row_count // 512, 64)
    size = min(size, get_sample_size(engine.column_count), engine.row_count // 4)
    if 2 * other_count > engine.row_count:
        indices = select_spread_rows(engine.row_count, size)
        positions = retained_indices.searchsorted(indices) % len(retained_indices)
        indices = indices[retained_indices[positions] != indices]
        sample = engine.select_rows(indices)
        is_used = (
            take_weights(weights, indices) > 0 if len(weights) else np.ones(len(indices), bool)
        )
        if counts.omitted_count and len(indices):
            is_used &= ~sample.find_non_finite_rows()
        if 4 * (used_count := np.count_nonzero(is_used)) > size:
            rows = sample if is_used.all() else sample.select_rows(np.flatnonzero(is_used))
            return RowSample(rows.values, np.full(used_count, other_count / used_count))
    is_other = weights > 0 if len(weights) else np.ones(engine.row_count, np.bool_)
    if counts.omitted_count:
        is_other &= ~engine.find_non_finite_rows()
    is_other[retained_indices] = False
    return RowSample(engine.values, is_other.astype(np.float64)).reduce_size()
