"""One pass over an experiment's rows, which summarizes each arm of each segment."""

import math
from copy import copy
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from meanwise._data.blocks import Block, Factorized
from meanwise._data.missing import InvalidRows, RowCounts
from meanwise._errors import RANGE_MESSAGE, InputError
from meanwise._experiments.cells import CellSummaries, summarize_cells
from meanwise._experiments.compilation import count_values, record_workload
from meanwise._experiments.in_place import summarize_in_place
from meanwise._experiments.metrics import MetricSet
from meanwise._experiments.reader import (
    BlockReader,
    CellKey,
    Cells,
    encode_cells,
    split_labels,
)
from meanwise._experiments.runs import build_profiles
from meanwise._experiments.sketches.sketching import sketch_cells
from meanwise._experiments.state import ExperimentState, merge_experiment_states
from meanwise._experiments.unit_outliers import (
    list_retained_rows,
)
from meanwise._experiments.units import (
    list_unit_rows,
    sum_unit_rows,
)
from meanwise._typing import FloatArray

if TYPE_CHECKING:
    from meanwise._reduce.engines.base import Engine


@dataclass(frozen=True, slots=True, eq=False)
class ExperimentAggregation:
    """An `Aggregation`.

    Attributes
    ----------
    label_counts : tuple of int
        The numbers of arm, segment and unit columns.
    only_arm : str
        The arm of all rows if there is no arm column.
    max_buffered_values : float
        The rows of a cell with at most this many values are buffered, not summarized.
    deferred_keys : frozenset, optional
        The blocks that consist largely of outliers. If it is None, each block gets a profile.
    is_final : bool
        True if no cell will be merged with another, and the rows stay in memory for the tests.
    exclude_outliers : bool
        Whether the rows within units are summarized too, for the outlier rules.
    """

    metrics: MetricSet
    label_counts: tuple[int, ...]
    only_arm: str
    max_buffered_values: float = 0
    deferred_keys: frozenset[tuple[int, ...]] | None = frozenset()
    is_final: bool = False
    exclude_outliers: bool = True

    @np.errstate(all="ignore")
    def aggregate_block(self, engine: "Engine", block: Block) -> tuple[ExperimentState, RowCounts]:
        reader = BlockReader(block, self.metrics)
        record_workload(count_values(block.values))
        cells, units, counts = self.assign_rows(block)
        is_deferred = block.key in (self.deferred_keys or ())
        limit = math.inf if is_deferred else self.max_buffered_values
        # NaN and infinity show in the state, unless a cap hides them, so most blocks need no check.
        state = (
            self._build_state(reader, cells, units, limit) if self.metrics.caps is None else None
        )
        if state is None or not state.is_finite():
            cells, counts = exclude_non_finite_rows(reader, cells, counts)
            if not (state := self._build_state(reader, cells, units, limit)).is_finite():
                raise InputError(RANGE_MESSAGE)
        if is_deferred:
            return state._replace(summaries={}, deferred=(state.summaries,)), counts
        if self.deferred_keys is None:
            state = state._replace(profiles=build_profiles(block.key, state.summaries.values()))
        return state, counts

    def merge_states(self, earlier: ExperimentState, later: ExperimentState) -> ExperimentState:
        return merge_experiment_states(earlier, later)

    def assign_rows(self, block: Block) -> tuple[Cells, Factorized | None, RowCounts]:
        """Return the cells and units of the rows that have all labels and a positive weight."""
        arms, segments, units = split_labels(block, self.label_counts)
        cells, row_count = encode_cells(arms, segments, self.only_arm), block.values.shape[0]
        if units is not None and units.codes.min() < 0:
            cells = cells.exclude_rows(units.codes < 0)
        if block.weights is None and (cells.codes is None or cells.codes.min() >= 0):
            return cells, units, RowCounts(row_count, row_count)
        is_unlabeled = cells.get_codes(row_count) < 0
        if block.weights is not None:
            is_unlabeled &= block.weights > 0
            cells = cells.exclude_rows(block.weights == 0)
        used_count = int(np.count_nonzero(cells.get_codes(row_count) >= 0))
        unlabeled = InvalidRows.from_indices(np.flatnonzero(is_unlabeled))
        return cells, units, RowCounts(row_count, used_count, unlabeled=unlabeled)

    def _build_state(
        self, reader: BlockReader, cells: Cells, units: Factorized | None, buffer_limit: float
    ) -> ExperimentState:
        capping = {} if reader.metrics.caps is None else _sum_capped_values(reader, cells)
        state = ExperimentState(reader.row_count, cells.arms, cells.segments, {}, (), capping)
        if units is None:
            if self.is_final and (sketches := sketch_cells(reader, cells)):
                return state._replace(summaries=sketches)  # type: ignore[arg-type]
            return state._replace(summaries=_summarize_block(reader, cells, buffer_limit))
        if self.exclude_outliers:
            row_reader = copy(reader)
            row_reader.metrics = self.metrics.to_row_metrics(is_weighted=reader.weights is not None)
            state = state._replace(summaries=_summarize_block(row_reader, cells, buffer_limit))
        if len(rows := list_retained_rows([state.summaries])):
            state = state._replace(retained_units=(list_unit_rows(reader, cells, units, rows),))
            codes = cells.get_codes(reader.row_count).copy()
            codes[rows] = -1
            cells = cells._replace(codes=codes)
        has_rows = cells.get_codes(1).max() >= 0
        return state._replace(units=(sum_unit_rows(reader, cells, units),) if has_rows else ())


def exclude_non_finite_rows(
    reader: BlockReader, cells: Cells, counts: RowCounts
) -> tuple[Cells, RowCounts]:
    is_invalid = reader.find_non_finite_rows() & (cells.get_codes(reader.row_count) >= 0)
    if not (invalid := InvalidRows.from_indices(np.flatnonzero(is_invalid))).row_count:
        return cells, counts
    used_count = counts.used_count - invalid.row_count
    return cells.exclude_rows(is_invalid), counts._replace(
        used_count=used_count, non_finite=invalid
    )


def _summarize_block(
    reader: BlockReader, cells: Cells, max_buffered_values: float
) -> CellSummaries:
    is_buffered = reader.row_count * reader.metrics.count <= max_buffered_values
    if not is_buffered and (summaries := summarize_in_place(reader, cells)) is not None:
        return summaries
    groups, cell_rows = reader.metrics.groups, cells.list_rows(reader.row_count)
    return summarize_cells(reader, groups, cell_rows, max_buffered_values)


def _sum_capped_values(reader: BlockReader, cells: Cells) -> dict[CellKey, FloatArray]:
    caps, codes = reader.metrics.caps, cells.get_codes(reader.row_count)
    assert caps is not None
    totals = np.zeros((len(cells.keys), 2, len(caps)))
    for group in reader.metrics.groups:
        for index, columns in zip(group.indices, group.columns, strict=True):
            if caps[index] < np.inf:
                values = reader.read_columns(columns[:1], slice(None))[0]
                rows = np.flatnonzero((values > caps[index]) & (codes >= 0))
                excess = values[rows] - caps[index]
                excess = excess if reader.weights is None else excess * reader.weights[rows]
                totals[:, 0, index] = np.bincount(codes[rows], minlength=len(totals))
                totals[:, 1, index] = np.bincount(codes[rows], excess, len(totals))
    return dict(zip(cells.keys, totals, strict=True))
