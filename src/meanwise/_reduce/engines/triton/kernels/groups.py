"""The summary of each column in each group: four extremes, and power sums of the other values.

A task is a run of one group's rows, in the order that sorts them by group. A row of `tasks` holds
the run's start and stop, and the start, stop and index of its group. `out` has shape (9, tasks, d),
for the largest two values, the smallest two, the origin of the power sums, and four sums. An empty
slot is infinite.
"""

import triton
import triton.language as tl

from meanwise._reduce.engines.triton.kernels.tiles import INFINITY


@triton.jit
def _push_value(value: tl.tensor, extremes: tl.tuple) -> tuple:
    """Return the displaced value and the new extremes. -inf in, or +inf out, means no value."""
    high1, high2, low1, low2 = extremes
    high1, value = tl.maximum(high1, value), tl.minimum(high1, value)
    high2, value = tl.maximum(high2, value), tl.minimum(high2, value)
    value = tl.where(value > -INFINITY, value, INFINITY)
    low1, value = tl.minimum(low1, value), tl.maximum(low1, value)
    low2, value = tl.minimum(low2, value), tl.maximum(low2, value)
    return value, (high1, high2, low1, low2)


@triton.jit
def _add_powers(value: tl.tensor, origin: tl.tensor, sums: tl.tuple) -> tuple:
    t = tl.where(value < INFINITY, value.to(tl.float64) - origin, 0)
    square = t * t
    return sums[0] + t, sums[1] + square, sums[2] + square * t, sums[3] + square * square


@triton.jit
def _store_summary(
    out: tl.tensor,
    stride: tl.tensor,
    mask: tl.tensor,
    extremes: tl.tuple,
    origin: tl.tensor,
    sums: tl.tuple,
) -> None:
    tl.store(out + 4 * stride, origin, mask=mask)
    for k in tl.static_range(4):
        tl.store(out + k * stride, extremes[k].to(tl.float64), mask=mask)
        tl.store(out + (5 + k) * stride, sums[k], mask=mask)


@triton.jit
def _locate_tasks(
    tasks: tl.tensor,
    task_count: tl.tensor,
    column_count: tl.tensor,
    TILE_TASKS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
) -> tuple:
    """Return this program's tasks, their rows of `tasks`, its columns, and the mask of its tile."""
    column_tile_count = tl.cdiv(column_count, TILE_COLUMNS)
    program = tl.program_id(0).to(tl.int64)
    task = (program // column_tile_count * TILE_TASKS + tl.arange(0, TILE_TASKS))[:, None]
    columns = (program % column_tile_count * TILE_COLUMNS + tl.arange(0, TILE_COLUMNS))[None, :]
    mask = (task < task_count) & (columns < column_count)
    return task, tasks + 5 * tl.minimum(task, task_count - 1), columns, mask


@triton.jit
def _load_row(
    rows: tl.tuple,
    center: tl.tensor,
    factors: tl.tensor,
    position: tl.tensor,
    is_valid: tl.tensor,
    COMPARISON_DTYPE: tl.constexpr,
) -> tl.tensor:
    """Return the row at `position` in the sorted order; with `factors`, its scaled residual."""
    x, order, row_stride, mask = rows
    row = tl.load(order + position, mask=is_valid, other=0)
    value = tl.load(x + row * row_stride, mask=mask & is_valid, other=0).to(COMPARISON_DTYPE)
    if factors is not None:
        value = (value - center) * tl.load(factors + row, mask=is_valid, other=0)
    return value


@triton.jit
def summarize_runs(
    x: tl.tensor,
    order: tl.tensor,
    centers: tl.tensor,
    factors: tl.tensor,
    tasks: tl.tensor,
    out: tl.tensor,
    task_count: tl.tensor,
    column_count: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    COMPARISON_DTYPE: tl.constexpr,
    UNROLL: tl.constexpr,
    TILE_TASKS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
) -> None:
    """Summarize each task's rows of ``(x - centers[group]) * factors[row]``, or of `x`.

    `centers` and `factors` may be None. A non-finite value makes the origin NaN.
    """
    task, record, columns, mask = _locate_tasks(
        tasks, task_count, column_count, TILE_TASKS, TILE_COLUMNS
    )
    start, stop = tl.load(record), tl.load(record + 1)
    group_start, group_stop = tl.load(record + 2), tl.load(record + 3)
    rows = x + columns * column_stride, order, row_stride, mask
    zero = tl.zeros((TILE_TASKS, TILE_COLUMNS), tl.float64)
    center = zero
    if centers is not None:
        center = tl.load(centers + tl.load(record + 4) * column_count + columns, mask=mask, other=0)
    lowest = tl.full((TILE_TASKS, TILE_COLUMNS), -INFINITY, COMPARISON_DTYPE)
    extremes, median = (lowest, lowest, -lowest, -lowest), lowest
    # The median of the group's first five values is none of its four extremes.
    for k in tl.static_range(5):
        is_valid = group_start + k < group_stop
        sample = _load_row(rows, center, factors, group_start + k, is_valid, COMPARISON_DTYPE)
        median, extremes = _push_value(sample, extremes)
    origin = median.to(tl.float64)
    extremes, sums = (lowest, lowest, -lowest, -lowest), (zero, zero, zero, zero)
    nan_marker = tl.zeros((TILE_TASKS, TILE_COLUMNS), COMPARISON_DTYPE)
    for offset in range(0, tl.max(stop - start), UNROLL):
        for k in tl.static_range(UNROLL):
            is_valid = start + offset + k < stop
            value = _load_row(rows, center, factors, start + offset + k, is_valid, COMPARISON_DTYPE)
            nan_marker += value * 0
            value, extremes = _push_value(tl.where(is_valid, value, -INFINITY), extremes)
            sums = _add_powers(value, origin, sums)
    stride = tl.cast(task_count, tl.int64) * column_count
    _store_summary(
        out + task * column_count + columns, stride, mask, extremes, origin + nan_marker, sums
    )


@triton.jit
def merge_runs(
    parts: tl.tensor,
    tasks: tl.tensor,
    out: tl.tensor,
    part_count: tl.tensor,
    task_count: tl.tensor,
    column_count: tl.tensor,
    TILE_TASKS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
) -> None:
    """Merge runs of `parts`, an earlier `out`. The parts of one group share their origin."""
    task, record, columns, mask = _locate_tasks(
        tasks, task_count, column_count, TILE_TASKS, TILE_COLUMNS
    )
    start, stop = tl.load(record), tl.load(record + 1)
    part_stride = tl.cast(part_count, tl.int64) * column_count
    parts += start * column_count + columns
    origin = tl.load(parts + 4 * part_stride, mask=mask, other=0)
    zero = tl.zeros((TILE_TASKS, TILE_COLUMNS), tl.float64)
    extremes, sums = (
        (zero - INFINITY, zero - INFINITY, zero + INFINITY, zero + INFINITY),
        (zero, zero, zero, zero),
    )
    for offset in range(tl.max(stop - start)):
        part, is_valid = parts + offset * column_count, mask & (start + offset < stop)
        origin += 0 * tl.load(part + 4 * part_stride, mask=is_valid, other=0)
        sums = (
            sums[0] + tl.load(part + 5 * part_stride, mask=is_valid, other=0),
            sums[1] + tl.load(part + 6 * part_stride, mask=is_valid, other=0),
            sums[2] + tl.load(part + 7 * part_stride, mask=is_valid, other=0),
            sums[3] + tl.load(part + 8 * part_stride, mask=is_valid, other=0),
        )
        for k in tl.static_range(4):
            value = tl.load(part + k * part_stride, mask=is_valid, other=-INFINITY)
            value, extremes = _push_value(tl.where(value < INFINITY, value, -INFINITY), extremes)
            sums = _add_powers(value, origin, sums)
    stride = tl.cast(task_count, tl.int64) * column_count
    _store_summary(out + task * column_count + columns, stride, mask, extremes, origin, sums)


@triton.jit
def compute_group_distances(
    x: tl.tensor,
    codes: tl.tensor,
    centers: tl.tensor,
    inverse_scale: tl.tensor,
    out: tl.tensor,
    row_count: tl.tensor,
    column_count: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    TILE_ROWS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
) -> None:
    """Write each row's mean of abs(z) and of z**2 about its group's center. Code -1 gives 0."""
    rows = tl.program_id(0).to(tl.int64) * TILE_ROWS + tl.arange(0, TILE_ROWS)
    code = tl.load(codes + rows, mask=rows < row_count, other=-1)[:, None]
    absolute = tl.zeros((TILE_ROWS, TILE_COLUMNS), tl.float64)
    squares = tl.zeros_like(absolute)
    for first_column in range(0, column_count, TILE_COLUMNS):
        columns = (first_column + tl.arange(0, TILE_COLUMNS).to(tl.int64))[None, :]
        mask = (code >= 0) & (columns < column_count)
        values = tl.load(
            x + rows[:, None] * row_stride + columns * column_stride, mask=mask, other=0
        )
        z = values.to(tl.float64) - tl.load(
            centers + code * column_count + columns, mask=mask, other=0
        )
        z *= tl.load(inverse_scale + columns, mask=columns < column_count, other=0)
        absolute += tl.abs(z)
        squares += z * z
    tl.store(out + rows, tl.sum(absolute, 1) / column_count, mask=rows < row_count)
    tl.store(out + row_count + rows, tl.sum(squares, 1) / column_count, mask=rows < row_count)
