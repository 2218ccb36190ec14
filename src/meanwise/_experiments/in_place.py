"""Summaries of long columns with few cells, by a kernel that does not gather each cell's rows."""

from collections.abc import Sequence

import numpy as np

from meanwise._experiments.bounds import Bounds, find_bounds
from meanwise._experiments.compilation import should_compile
from meanwise._experiments.metrics import MetricGroup
from meanwise._experiments.moments import Moments
from meanwise._experiments.reader import BlockReader, CellKey, Cells
from meanwise._experiments.splitting import RetainedRows
from meanwise._experiments.summary import (
    ArmSummary,
    build_summary,
    concatenate_metrics,
    select_sample,
)
from meanwise._reduce.kernel_policy import to_kernel_input
from meanwise._threads import map_in_order
from meanwise._typing import FloatArray, IndexArray, RealArray

MIN_ROWS = 2**15
# The kernel processes all rows once per cell, so with more cells it is faster to gather them.
MAX_CELLS = 6
MAX_WIDTH = 3
MIN_SAMPLE_SIZE = 256
COLUMNS_PER_BATCH = 16
# A task reads this many rows in place, or copies this many values, which stay in the cache.
ROWS_PER_TASK, COPIED_VALUES_PER_TASK = 2**18, 2**18


def summarize_in_place(reader: BlockReader, cells: Cells) -> dict[CellKey, list[ArmSummary]] | None:
    """Return one summary per cell and `MetricGroup`, or None if the kernel does not apply."""
    groups, codes = reader.metrics.groups, cells.codes
    if reader.row_count < MIN_ROWS or len(cells.keys) > MAX_CELLS or reader.is_sparse:
        return None
    if any(group.width > MAX_WIDTH for group in groups) or not should_compile():
        return None
    if codes is None and not all(map(reader.find_column_views, groups)):
        return None  # There are no rows to gather, and the usual tiles copy the columns faster.
    sample = select_sample(reader.row_count)
    samples = [
        sample if codes is None else sample[codes[sample] == c] for c in range(len(cells.keys))
    ]
    if min(map(len, samples)) < MIN_SAMPLE_SIZE:
        return None
    summaries: dict[CellKey, list[ArmSummary]] = {key: [] for key in cells.keys}
    for group in groups:
        batches = group.split_metrics(COLUMNS_PER_BATCH // group.width)
        parts = zip(*(_summarize_batch(reader, b, codes, samples) for b in batches), strict=True)
        for key, cell_parts in zip(cells.keys, parts, strict=True):
            summaries[key].append(concatenate_metrics(cell_parts))
    return summaries


def _summarize_batch(
    reader: BlockReader, group: MetricGroup, codes: RealArray | None, samples: Sequence[IndexArray]
) -> list[ArmSummary]:
    """Return one summary per cell. `samples` has some rows of each."""
    from meanwise._experiments.kernels import split_cell_rows

    @np.errstate(all="ignore")
    def sample_cell(rows: IndexArray) -> Bounds:
        return find_bounds(np.sort(reader.read_metrics(group, rows)))

    bounds, width = [*map_in_order(sample_cell, samples)], group.width
    metric_bounds = np.array(bounds).transpose(2, 0, 1, 3).copy()
    views = reader.find_column_views(group)
    step = ROWS_PER_TASK if views else COPIED_VALUES_PER_TASK // max(group.columns.size, 4)

    @np.errstate(all="ignore")
    def split_rows(start: int) -> tuple[FloatArray, list[RetainedRows]]:
        rows = slice(start, min(start + step, reader.row_count))
        values = (
            [[c[rows] for c in m] for m in views] if views else reader.read_metrics(group, rows)
        )
        part_codes = np.zeros(rows.stop - start, np.int8) if codes is None else codes[rows]
        part_codes = to_kernel_input(part_codes, np.int8)
        sums, retained = np.zeros((len(values), len(bounds), *[MAX_WIDTH + 1] * 3)), []
        for metric, columns in enumerate(values):
            if any(len(column) != len(part_codes) for column in columns):
                raise IndexError("The columns and the codes of a block must have one length.")
            inputs = [to_kernel_input(column, np.float64) for column in columns]
            padding = [None] * (MAX_WIDTH - width)
            indices = split_cell_rows(
                part_codes, metric_bounds[metric], sums[metric], *inputs, *padding
            )
            selected = np.array([column[indices] for column in inputs]).T
            retained.append(RetainedRows(np.full(len(indices), metric), start + indices, selected))
        return sums, retained

    sum_parts, row_parts = zip(
        *map_in_order(split_rows, range(0, reader.row_count, step)), strict=True
    )
    by_metric = [part for parts in zip(*row_parts, strict=True) for part in parts]
    retained = RetainedRows(*map(np.concatenate, zip(*by_metric, strict=True)))
    totals, sorted_indices = (
        np.sum(sum_parts, axis=0),
        np.sort(np.indices((width + 1,) * 3), axis=0),
    )

    @np.errstate(all="ignore")
    def summarize_cell(code: int) -> ArmSummary:
        full, rows = totals[:, code][:, *sorted_indices], retained
        if codes is not None:
            members = np.flatnonzero(codes[retained.row_indices] == code)
            rows = RetainedRows._make(field[members] for field in retained)
        body = Moments(full[:, 0, 0, 0], full[:, 0, 0, 1:], full[:, 0, 1:, 1:], full[:, 1:, 1:, 1:])
        tied_count = body.row_count[:, None] - totals[:, code, 1 : width + 1, 0, 0]
        return build_summary(bounds[code], (body, tied_count, rows))

    return [*map_in_order(summarize_cell, range(len(bounds)))]
