"""Reading the tables of an experiment into one state."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

from meanwise._data.blocks import is_sparse
from meanwise._data.factorize import to_python_labels
from meanwise._data.missing import RowCounts
from meanwise._data.sources.base import RowSource
from meanwise._data.sources.memory import MemorySource
from meanwise._experiments.aggregation import ExperimentAggregation
from meanwise._experiments.options import Options
from meanwise._experiments.quantile_caps import resolve_quantile_caps
from meanwise._experiments.reader import CellKey
from meanwise._experiments.runs import find_outlying_blocks
from meanwise._experiments.sketches.compiled import MIN_DENSE_COLUMNS
from meanwise._experiments.state import ExperimentState, merge_cells, merge_experiment_states
from meanwise._experiments.table import LABEL_ROLES, Design, RenamedLabelRoles, Table
from meanwise._experiments.units import UnitTable
from meanwise._groups.grouping import sort_groups
from meanwise._reduce.aggregation import Aggregation, aggregate_rows
from meanwise._typing import LabelArray

# Shorter blocks would spend their time on merges. The metrics of a block run in threads.
MIN_BLOCK_ROWS = 2**16
MAX_UNDIVIDED_VALUES = 2**25
# A cell with at most this many values is merged row by row with the earlier ones, which then decide
# what is an outlier. A batch can afford more, but it cannot be read a second time.
BUFFERED_BLOCK_VALUES = 2**12
BUFFERED_BATCH_VALUES = 2**20


class ExperimentData(NamedTuple):
    """The summarized rows of an experiment."""

    state: ExperimentState
    counts: RowCounts
    design: Design

    def merge_data(self, later: "ExperimentData") -> "ExperimentData":
        """Append the rows of `later`, whose metrics must be in the same order."""
        design = self.design.merge_notes(later.design)
        state = merge_experiment_states(self.state, later.state)
        return ExperimentData(state, self.counts.merge_counts(later.counts), design)


def read_tables(
    tables: Sequence[Table], options: Options, *, is_batch: bool = False, is_final: bool = False
) -> list[ExperimentData]:
    """Summarize `tables`, whose metrics are aligned. One without arms is the arm of its name.

    With `is_batch`, the results will be merged with those of other rows. With `is_final`, they go
    straight to `analyze_experiment`, which also accepts sketches.
    """
    sources = [_merge_blocks(table.source, options) for table in tables]

    def run_pass[S](index: int, aggregation: Aggregation[S]) -> tuple[S, RowCounts]:
        with RenamedLabelRoles(compress(LABEL_ROLES, tables[index].design.label_names)):
            return aggregate_rows(
                sources[index], aggregation, options.policy, min_rows=MIN_BLOCK_ROWS
            )

    aggregations = []
    for source, (_, design) in zip(sources, tables, strict=True):
        is_whole = isinstance(source, MemorySource) and not source.is_divisible
        aggregations.append(
            ExperimentAggregation(
                metrics=design.metrics,
                label_counts=tuple(map(len, design.label_names)),
                only_arm=source.name,
                max_buffered_values=BUFFERED_BATCH_VALUES * is_batch
                if is_whole
                else BUFFERED_BLOCK_VALUES,
                deferred_keys=frozenset() if is_whole or not options.exclude_outliers else None,
                is_final=is_final and is_whole and options.segments is None,
                exclude_outliers=options.exclude_outliers,
            )
        )
    if options.cap_quantile is not None:
        caps = resolve_quantile_caps(
            tables[0].design.metrics,
            options.cap_quantile,
            aggregations,
            lambda index, aggregation: run_pass(index, aggregation)[0],
        )
        aggregations = [replace(a, metrics=replace(a.metrics, caps=caps)) for a in aggregations]
    results = []
    for index, (table, aggregation) in enumerate(zip(tables, aggregations, strict=True)):
        state, counts = run_pass(index, aggregation)
        if keys := find_outlying_blocks(state.profiles):
            state, counts = run_pass(index, replace(aggregation, deferred_keys=keys))
            state = state._replace(summaries=merge_cells([state.summaries, *state.deferred]))
        state = state._replace(profiles=(), deferred=())
        design = table.design._replace(metrics=aggregation.metrics)
        results.append(ExperimentData(_finalize_labels(state, table), counts, design))
    return results


def _merge_blocks(source: RowSource, options: Options) -> RowSource:
    if not isinstance(source, MemorySource):
        return source
    # With units, every block would hold the labels of all of them.
    values = source.block.values
    row_count, column_count = values.shape
    # Blocks of sparse or wide rows would not be sketched, and the threads can share the metrics.
    is_small = row_count * column_count <= MAX_UNDIVIDED_VALUES
    is_whole = is_small or is_sparse(values) or column_count >= MIN_DENSE_COLUMNS
    return source.to_single_block() if is_whole or options.unit is not None else source


def _finalize_labels(state: ExperimentState, table: Table) -> ExperimentState:
    """Give the labels their final type and order, such as integers for a file's digits."""
    source, (arm_names, segment_names, _) = table.source, table.design.label_names
    if isinstance(source, MemorySource):
        return state
    arms, arm_order = state.arms, slice(None)
    segments, segment_order = state.segments, slice(None)
    if arm_names:
        arms, arm_order = sort_groups(source, arms, len(arm_names))  # type: ignore[assignment]
    if len(segment_names) == 1:
        segments, segment_order = source.sort_group_labels(len(arm_names), segments)  # type: ignore[assignment]
    arm_labels, segment_labels = (
        _map_labels(state.arms, arms),
        _map_labels(state.segments, segments),
    )

    def convert_key(key: CellKey) -> CellKey:
        return arm_labels[key[0]], segment_labels[key[1]]

    def convert_tables(tables: tuple[UnitTable, ...]) -> tuple[UnitTable, ...]:
        return tuple(table._replace(keys=[*map(convert_key, table.keys)]) for table in tables)

    return state._replace(
        arms=arms[arm_order],
        segments=segments[segment_order],
        summaries={convert_key(key): cell for key, cell in state.summaries.items()},
        capping={convert_key(key): totals for key, totals in state.capping.items()},
        units=convert_tables(state.units),
        retained_units=convert_tables(state.retained_units),
    )


def _map_labels(old: LabelArray, new: LabelArray) -> Mapping[Hashable, Hashable]:
    return dict(zip(to_python_labels(old), to_python_labels(new), strict=True))
