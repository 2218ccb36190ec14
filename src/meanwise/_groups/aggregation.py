"""The first pass over grouped rows, which finds the groups, and the passes that may follow it."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from meanwise._data.blocks import Block
from meanwise._data.factorize import combine_columns, merge_label_sets
from meanwise._data.host import is_host_dense, to_host
from meanwise._data.missing import InvalidRows, MissingPolicy, RowCounts, validate_used_rows
from meanwise._data.sources.base import RowSource
from meanwise._data.sources.memory import MemorySource
from meanwise._groups.clipping import compute_moments
from meanwise._groups.grouping import sort_groups
from meanwise._groups.screening import (
    MAX_SKETCHED_COLUMNS,
    select_heavy_columns,
    select_sketched_columns,
)
from meanwise._groups.sketch import Sketch, should_bin, to_sketches
from meanwise._groups.statistics import (
    GroupedBlock,
    GroupStatistics,
    PendingParts,
    append_parts,
    build_sketches,
    compute_weighted_sums,
    merge_parts,
    validate_cell_count,
)
from meanwise._reduce.aggregation import aggregate_rows
from meanwise._reduce.engines.base import NO_ROWS, Engine
from meanwise._reduce.engines.group_blocks import scan_block, should_use_group_kernels
from meanwise._reduce.engines.group_kernels import Chunk, is_row_major, read_column
from meanwise._reduce.engines.registry import select_engine
from meanwise._reduce.group_summary import GroupSummary
from meanwise._typing import BoolArray, IndexArray, LabelArray

# With fewer rows per group in a block, merging the blocks would cost more than threads save.
MIN_BLOCK_ROWS_PER_GROUP = 2**12
# The first rows of a large block show which columns have NaN, and which will need a sketch.
PROBED_FRACTION, MIN_PROBED_ROWS, MIN_PROBED_BLOCK_ROWS = 1 / 128, 2**11, 2**14
# Up to this share of the columns is searched for NaN one at a time.
MAX_SEARCHED_SHARE = 0.5
MIN_TYPICAL_BLOCK_ROWS = 2**15


class ScanState(NamedTuple):
    """The statistics so far, and each block's key and row count."""

    parts: PendingParts
    blocks: tuple[tuple[tuple[int, ...], int], ...]


@dataclass(frozen=True, slots=True)
class GroupAggregation:
    """The first pass. It sketches the columns that will probably need that, to spare a later pass.

    `row_count` is that of a source in memory, and None for one that is slow to read again.
    """

    row_count: int | None
    finds_first_rows: bool

    def aggregate_block(self, engine: Engine, block: Block) -> tuple[ScanState, RowCounts]:
        codes, labels = combine_columns(block.group_labels)
        validate_cell_count(len(labels), engine.column_count)
        unlabeled = np.flatnonzero(codes < 0) if codes.min() < 0 else NO_ROWS
        grouped = GroupedBlock(engine, codes, labels, block.weights)
        if block.weights is not None:
            unlabeled = unlabeled[block.weights[unlabeled] > 0]
            grouped = grouped.skip_rows(np.flatnonzero(block.weights == 0))
        source_row_count = self.row_count or _estimate_row_count(block.key, engine.row_count)
        grouped, summary, sketches, non_finite = _scan_finite_rows(grouped, source_row_count)
        if self.row_count is None and engine.column_count <= MAX_SKETCHED_COLUMNS:
            columns = [j for j in _select_stream_columns(summary, sketches) if j not in sketches]
            sketches |= build_sketches(grouped, columns, source_row_count=source_row_count)
        statistics = GroupStatistics(labels, summary, compute_weighted_sums(grouped), sketches)
        if self.finds_first_rows:
            statistics = statistics._replace(first_rows=grouped.find_first_rows())
        invalid_rows = map(InvalidRows.from_indices, (non_finite, unlabeled))
        counts = RowCounts(engine.row_count, int(summary.counts.sum()), *invalid_rows)
        return ScanState((statistics,), ((block.key, engine.row_count),)), counts

    def merge_states(self, earlier: ScanState, later: ScanState) -> ScanState:
        offset = sum(row_count for _, row_count in earlier.blocks) if self.finds_first_rows else 0
        parts = tuple(
            part if part.first_rows is None else part._replace(first_rows=part.first_rows + offset)
            for part in later.parts
        )
        return ScanState(append_parts(earlier.parts, parts), earlier.blocks + later.blocks)


@dataclass(frozen=True, slots=True, eq=False)
class BlockResolver:
    """Numbers the groups of a block as the result does, and skips the rows that are not used."""

    labels: LabelArray
    offsets: Mapping[tuple[int, ...], int]
    has_non_finite_rows: bool
    excluded_rows: IndexArray

    def map_block[S](self, mapper: Callable[[GroupedBlock], S], block: Block) -> S:
        """Apply `mapper` to `block`, whose `labels` are then indices of the result's groups."""
        codes, labels = combine_columns(block.group_labels)
        groups = np.arange(len(labels))
        if labels is not self.labels and len(labels):
            union, (known, local) = merge_label_sets([self.labels, labels])
            lookup = np.full(len(union), -1)
            lookup[known] = np.arange(len(known))
            if (groups := lookup[local]).min() < 0:
                codes = np.append(np.where(groups < 0, -1, (groups >= 0).cumsum() - 1), -1)[codes]
                groups = groups[groups >= 0]
        engine, offset = select_engine(block.values), self.offsets[block.key]
        start, stop = np.searchsorted(self.excluded_rows, [offset, offset + engine.row_count])
        skipped = [self.excluded_rows[start:stop] - offset]
        if block.weights is not None:
            skipped.append(np.flatnonzero(~(block.weights > 0)))
        if self.has_non_finite_rows:
            skipped.append(np.flatnonzero(engine.find_non_finite_rows()))
        if not len(groups):  # Group 0 has no rows here, and gives the mapper something to index.
            groups = np.zeros(1, np.intp)
        grouped = GroupedBlock(engine, codes, groups, block.weights, offset)
        return mapper(grouped.skip_rows(np.concatenate(skipped)))


@dataclass(frozen=True, slots=True, eq=False)
class GroupedRows:
    """A source whose groups are known, for further passes."""

    source: RowSource
    min_rows: int
    resolver: BlockResolver

    @property
    def is_host_dense(self) -> bool:
        return isinstance(self.source, MemorySource) and is_host_dense(self.source.block.values)

    def map_reduce[S](self, mapper: Callable[[GroupedBlock], S], merge: Callable[[S, S], S]) -> S:
        return self.source.map_reduce(
            partial(self.resolver.map_block, mapper), merge, self.min_rows
        )

    def exclude_rows(self, rows: IndexArray) -> "GroupedRows":
        excluded_rows = np.union1d(self.resolver.excluded_rows, rows)
        return replace(self, resolver=replace(self.resolver, excluded_rows=excluded_rows))


def _estimate_row_count(key: tuple[int, ...], row_count: int) -> int:
    """Return a low estimate of a stream's rows, so that a block is binned where the merge would.

    Earlier blocks have about as many rows. So do earlier partitions, unless this one is small.
    """
    indices = key if row_count >= MIN_TYPICAL_BLOCK_ROWS else key[-1:]
    return row_count * math.prod(index + 1 for index in indices) // 2


def _scan_finite_rows(
    block: GroupedBlock, source_row_count: int
) -> tuple[GroupedBlock, GroupSummary, dict[int, Sketch], IndexArray]:
    """Return `block` without non-finite rows, its summary and binned sketches, and those rows."""
    engine, group_count = block.engine, len(block.labels)
    binned_columns, is_invalid = [], np.zeros(engine.column_count, bool)
    probe_size = max(int(engine.row_count * PROBED_FRACTION), MIN_PROBED_ROWS)
    if group_count and engine.row_count >= MIN_PROBED_BLOCK_ROWS and is_host_dense(engine.values):
        is_binned = engine.column_count <= MAX_SKETCHED_COLUMNS and should_bin(
            engine.row_count, group_count, source_row_count
        )
        probe = to_host(engine.values[:probe_size, :])
        is_invalid = ~np.isfinite(probe).all(axis=0)
        if is_binned and should_use_group_kernels(engine.row_count * engine.column_count):
            binned_columns = select_heavy_columns(probe[:MIN_PROBED_ROWS])
    non_finite = NO_ROWS
    while True:
        if is_invalid.any():
            rows = _find_non_finite_rows(engine, is_invalid)
            rows = rows[block.codes[rows] >= 0]
            block, non_finite = block.skip_rows(rows), np.sort(np.append(non_finite, rows))
        if binned_columns:
            summary, bins = scan_block(
                Chunk(engine.values, block.codes, group_count), binned_columns
            )
        else:
            summary, bins = engine.summarize_groups(block.codes, group_count), []
        if is_invalid.all() or summary.is_finite():
            is_binned = should_bin(int(summary.counts.sum()), group_count, source_row_count)
            sketches = to_sketches(bins, binned_columns, group_count) if is_binned else {}
            return block, summary, sketches, non_finite
        is_invalid[:] = True


def _find_non_finite_rows(engine: Engine, is_tested: BoolArray) -> IndexArray:
    """Return the rows with NaN or infinity in the columns `is_tested`, and perhaps in others."""
    if is_tested.mean() > MAX_SEARCHED_SHARE or is_row_major(engine.values):
        return np.flatnonzero(engine.find_non_finite_rows())
    is_finite = np.ones(engine.row_count, bool)
    for column in np.flatnonzero(is_tested).tolist():
        is_finite &= np.isfinite(read_column(engine.values, column))
    return np.flatnonzero(~is_finite)


def _select_stream_columns(summary: GroupSummary, sketched: Collection[int]) -> list[int]:
    """Return the columns of one block whose sketch the whole source will probably need."""
    columns = list(range(summary.extremes.shape[2]))
    if len(sketched) == len(columns) or not summary.counts.any():
        return columns
    present = summary.select_groups(np.flatnonzero(summary.counts))
    moments = compute_moments(present)
    # A constant block says nothing about the rest of the column.
    constant_columns = np.flatnonzero(~moments.sd.any(axis=0)).tolist()
    return sorted({*select_sketched_columns(present, moments), *constant_columns})


def scan_groups(
    source: RowSource, grouping_column_count: int, policy: MissingPolicy
) -> tuple[GroupStatistics, GroupedRows, RowCounts]:
    """Return the statistics of the groups that have rows, in order, from one pass."""
    min_rows, row_count = 1, None
    if isinstance(source, MemorySource):
        row_count = source.row_count
        min_rows = MIN_BLOCK_ROWS_PER_GROUP * max(len(source.block.group_labels[0].labels), 1)
        if source.row_count < 2 * min_rows:
            source = source.to_single_block()
    aggregation = GroupAggregation(row_count, grouping_column_count == 2)
    state, counts = aggregate_rows(source, aggregation, policy, min_rows=min_rows)
    validate_used_rows(counts, source.name)
    statistics = merge_parts(state.parts)
    statistics = statistics.select_groups(np.flatnonzero(statistics.summary.counts))
    labels, order = sort_groups(source, statistics.labels, grouping_column_count)
    statistics = statistics.select_groups(order)
    keys, row_counts = zip(*state.blocks, strict=True)
    offsets = dict(zip(keys, accumulate(row_counts, initial=0), strict=False))
    resolver = BlockResolver(statistics.labels, offsets, counts.non_finite.row_count > 0, NO_ROWS)
    return (
        statistics._replace(labels=labels[order]),
        GroupedRows(source, min_rows, resolver),
        counts,
    )
