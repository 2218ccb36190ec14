"""The summaries of the cells of one block."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

import numpy as np

from meanwise._experiments.metrics import MetricGroup
from meanwise._experiments.reader import VALUES_PER_TILE, BlockReader, CellKey
from meanwise._experiments.sparse import (
    summarize_sparse_columns,
)
from meanwise._experiments.splitting import ROWS_PER_TILE
from meanwise._experiments.summary import (
    ArmSummary,
    buffer_rows,
    concatenate_metrics,
    summarize_rows,
)
from meanwise._threads import map_in_order
from meanwise._typing import FloatArray, IndexArray, RowSelector

MIN_PARALLEL_VALUES = 2**18

# One summary per `MetricGroup`, for each cell.
type CellSummaries = Mapping[CellKey, Sequence[ArmSummary]]
type CellRows = Mapping[CellKey, IndexArray | range]
# Returns a range of a group's metrics at some rows, in shape (metrics, width, rows).
type GroupReader = Callable[[int, slice, RowSelector], FloatArray]


def summarize_cells(
    reader: BlockReader,
    groups: Sequence[MetricGroup],
    cell_rows: CellRows,
    max_buffered_values: float = 0,
) -> CellSummaries:
    """Summarize `groups`, which are those of `reader` or hold some of their metrics."""
    if has_stored_metrics(reader):
        columns = groups[0].columns[:, 0]
        return {
            key: [summarize_sparse_columns(reader.values, rows, columns)]
            for key, rows in cell_rows.items()
        }

    def read_group(group_index: int, metrics: slice, rows: RowSelector) -> FloatArray:
        return reader.read_metrics(groups[group_index].select_metrics(metrics), rows)

    return summarize_groups(read_group, groups, cell_rows, max_buffered_values)


def summarize_groups(
    read_group: GroupReader,
    groups: Sequence[MetricGroup],
    cell_rows: CellRows,
    max_buffered_values: float = 0,
) -> CellSummaries:
    """Summarize batches of metrics that fit the CPU cache, in threads if there are many values."""
    tasks, value_count = [], 0
    for key, rows in cell_rows.items():
        for index, group in enumerate(groups):
            size = max(VALUES_PER_TILE // 2 // (group.width * min(len(rows), ROWS_PER_TILE)), 1)
            starts = range(0, len(group.indices), size)
            tasks += [(key, index, slice(start, start + size)) for start in starts]
            value_count += len(rows) * group.columns.size

    @np.errstate(all="ignore")
    def summarize_batch(task: tuple[CellKey, int, slice]) -> ArmSummary:
        key, index, metrics = task
        rows, read_rows = cell_rows[key], partial(read_group, index, metrics)
        if len(rows) * groups[index].columns.size <= max_buffered_values:
            return buffer_rows(read_rows(slice(None) if isinstance(rows, range) else rows), rows)
        if isinstance(rows, range):
            return summarize_rows(read_rows, rows)
        return summarize_rows(lambda part: read_rows(rows[part]), rows)

    is_parallel = value_count >= max(MIN_PARALLEL_VALUES, ROWS_PER_TILE * len(tasks))
    results: Iterable[ArmSummary] = (map_in_order if is_parallel else map)(summarize_batch, tasks)
    batches: dict[CellKey, list[list[ArmSummary]]] = {k: [[] for _ in groups] for k in cell_rows}
    for (key, index, _), summary in zip(tasks, results, strict=True):
        batches[key][index].append(summary)
    return {key: [*map(concatenate_metrics, cell)] for key, cell in batches.items()}


def has_stored_metrics(reader: BlockReader) -> bool:
    """Return whether each metric is one unmodified column of a sparse matrix."""
    metrics = reader.metrics
    return reader.is_sparse and metrics.caps is None and [g.width for g in metrics.groups] == [1]
