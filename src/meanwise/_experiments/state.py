"""What is kept of an experiment's rows, and how two such states merge."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from meanwise._data.factorize import merge_label_sets
from meanwise._experiments.cells import CellSummaries, summarize_groups
from meanwise._experiments.metrics import MetricGroup
from meanwise._experiments.reader import (
    CellKey,
    Cells,
    validate_label_counts,
)
from meanwise._experiments.runs import BlockProfile
from meanwise._experiments.summary import ArmSummary, flush_buffer, merge_summaries
from meanwise._experiments.unit_outliers import (
    CleanedArm,
    ScopeKey,
    exclude_outlying_rows,
    list_retained_rows,
)
from meanwise._experiments.units import (
    UnitTable,
    compact_unit_tables,
    merge_unit_tables,
)
from meanwise._typing import FloatArray, LabelArray


class ExperimentState(NamedTuple):
    """The state of `row_count` consecutive rows.

    Attributes
    ----------
    arms, segments : ndarray
        The distinct labels, some of which may have no rows.
    summaries : mapping of cell to list of ArmSummary
        If the aggregation `is_final`, a cell may hold a `SketchedArm` instead. With units, they
        describe single rows, if at all, until `finalize_state`.
    units, retained_units : tuple of UnitTable
        The sums by unit of the rows that `summaries` do not retain, and the other rows singly.
    capping : mapping of cell to ndarray of shape (2, metrics)
        The number of capped values, and the weighted sum that the caps removed.
    profiles : tuple of BlockProfile
        One per block, if the aggregation asks for them.
    deferred : tuple
        The buffered rows of `ExperimentAggregation.deferred_keys`, to be merged after all others.
    cleaned : mapping to CleanedArm, optional
        The result of `exclude_outlying_rows`, which `finalize_state` adds.
    """

    row_count: int
    arms: LabelArray
    segments: LabelArray
    summaries: CellSummaries
    units: tuple[UnitTable, ...]
    capping: Mapping[CellKey, FloatArray]
    profiles: tuple[BlockProfile, ...] = ()
    deferred: tuple[CellSummaries, ...] = ()
    retained_units: tuple[UnitTable, ...] = ()
    cleaned: Mapping[ScopeKey, CleanedArm] | None = None

    def is_finite(self) -> bool:
        summaries = (summary for cell in self.summaries.values() for summary in cell)
        sums = (values for table in self.units + self.retained_units for values in table.sums)
        are_sums_finite = all(np.isfinite(values).all() for values in sums)
        return are_sums_finite and all(summary.is_finite() for summary in summaries)


@np.errstate(all="ignore")
def merge_experiment_states(earlier: ExperimentState, later: ExperimentState) -> ExperimentState:
    arms, segments = earlier.arms, earlier.segments
    if (arms.tolist(), later.arms.tolist()) == (["treatment"], ["control"]):  # From `compare`.
        arms = np.concatenate([later.arms, arms])
    else:
        arms = merge_label_sets([arms, later.arms])[0]
    if segments.tolist() != [None]:
        segments = merge_label_sets([segments, later.segments])[0]
    validate_label_counts(arms, segments)
    offset, capping = earlier.row_count, dict(earlier.capping)
    for key, totals in later.capping.items():
        capping[key] = capping.get(key, 0) + totals
    shifted, *deferred = (
        {key: [summary.shift_indices(offset) for summary in cell] for key, cell in cells.items()}
        for cells in (later.summaries, *later.deferred)
    )
    summaries, all_deferred = (
        merge_cells([earlier.summaries, shifted]),
        (*earlier.deferred, *deferred),
    )
    units = (*earlier.units, *(table.shift_rows(offset) for table in later.units))
    retained = (*earlier.retained_units, *(t.shift_rows(offset) for t in later.retained_units))
    if units or retained:
        rows = list_retained_rows([summaries, *all_deferred])
        units, retained = compact_unit_tables(units, retained, rows)
    return ExperimentState(
        row_count=offset + later.row_count,
        arms=arms,
        segments=segments,
        summaries=summaries,
        units=units,
        capping=capping,
        profiles=earlier.profiles + later.profiles,
        deferred=all_deferred,
        retained_units=retained,
    )


@np.errstate(all="ignore")
def merge_cells(parts: Sequence[CellSummaries]) -> CellSummaries:
    cells: dict[CellKey, list[Sequence[ArmSummary]]] = {}
    for part in parts:
        for key, cell in part.items():
            cells.setdefault(key, []).append(cell)
    return {key: [*map(merge_summaries, zip(*each, strict=True))] for key, each in cells.items()}


@np.errstate(all="ignore")
def finalize_state(state: ExperimentState, groups: Sequence[MetricGroup]) -> ExperimentState:
    """Return `state` with summaries that the tests can use. A unit counts as its first row."""
    if not (tables := state.units + state.retained_units):
        flushed = {
            key: [flush_buffer(each) if type(each) is ArmSummary else each for each in cell]
            for key, cell in state.summaries.items()
        }
        return state._replace(summaries=flushed)
    table = merge_unit_tables(tables)
    cells = Cells(table.cell_codes, table.keys, state.arms, state.segments)
    summaries = summarize_groups(table.read_units, groups, cells.list_rows(len(table.labels)))  # type: ignore[arg-type]
    first_rows = np.append(table.first_rows, -1)  # An empty slot keeps the index -1.
    summaries = {
        key: [summary._replace(row_indices=first_rows[summary.row_indices]) for summary in cell]
        for key, cell in summaries.items()
    }
    cleaned = exclude_outlying_rows(state.summaries, tables, groups) if state.summaries else None
    return state._replace(summaries=summaries, units=(), retained_units=(), cleaned=cleaned)
