"""Reductions along one axis, for any number of columns."""

import triton
import triton.language as tl

from meanwise._reduce.engines.triton.kernels.tiles import (
    INFINITY,
    load_weights,
    locate_rows,
    locate_tile,
)


@triton.jit
def compute_squared_norms(
    source: tl.tuple,
    center: tl.tensor,
    inverse_scale: tl.tensor,
    out: tl.tensor,
    row_count: tl.tensor,
    column_count: tl.tensor,
    tile_count: tl.tensor,
    TILE_ROWS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
    IS_NESTED: tl.constexpr,
) -> None:
    """Write ``out[k, i]``, the part of row i's squared norm in the k-th share of the columns."""
    rows = tl.program_id(0).to(tl.int64) * TILE_ROWS + tl.arange(0, TILE_ROWS)
    squares = tl.zeros((TILE_ROWS, TILE_COLUMNS), tl.float64)
    for step in range(tl.cdiv(tile_count - tl.program_id(1), tl.num_programs(1))):
        tile = tl.program_id(1) + step * tl.num_programs(1)
        leaf, offsets, columns, mask = locate_tile(
            source, tile, column_count, TILE_COLUMNS, IS_NESTED
        )
        pointers = locate_rows(source, leaf, rows, row_count, IS_NESTED)[:, None] + offsets[None, :]
        values = tl.load(pointers, mask=(rows < row_count)[:, None] & mask[None, :], other=0)
        z = values.to(tl.float64) - tl.load(center + columns[None, :], mask=mask[None, :], other=0)
        z *= tl.load(inverse_scale + columns[None, :], mask=mask[None, :], other=0)
        squares += z * z
    out += tl.program_id(1).to(tl.int64) * row_count
    tl.store(out + rows, tl.sum(squares, 1), mask=rows < row_count)


@triton.jit
def compute_power_sums(
    source: tl.tuple,
    center: tl.tensor,
    inverse_scale: tl.tensor,
    clamp: tl.tensor,
    weights: tl.tensor,
    out: tl.tensor,
    row_count: tl.tensor,
    column_count: tl.tensor,
    UNROLL: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
    IS_NESTED: tl.constexpr,
) -> None:
    """Write ``out[k]``, the power sums of the k-th share of the rows. Pointers may be None."""
    tile, share = tl.program_id(0), tl.program_id(1).to(tl.int64)
    leaf, offsets, columns, mask = locate_tile(source, tile, column_count, TILE_COLUMNS, IS_NESTED)
    columns, mask = columns[None, :], mask[None, :]
    centers = tl.load(center + columns, mask=mask, other=0)
    if inverse_scale is not None:
        factors = tl.load(inverse_scale + columns, mask=mask, other=0)
    if clamp is not None:
        low = tl.load(clamp + columns, mask=mask, other=0)
        high = tl.load(clamp + column_count + columns, mask=mask, other=0)
    sum1 = tl.zeros((TILE_ROWS, TILE_COLUMNS), tl.float64)
    sum2, sum3 = tl.zeros_like(sum1), tl.zeros_like(sum1)
    step = UNROLL * TILE_ROWS
    for first_row in range(share * step, row_count, tl.num_programs(1) * step):
        for k in tl.static_range(UNROLL):
            rows = (first_row + k * TILE_ROWS + tl.arange(0, TILE_ROWS).to(tl.int64))[:, None]
            weight = load_weights(weights, rows, row_count)
            pointers = locate_rows(source, leaf, rows, row_count, IS_NESTED) + offsets[None, :]
            y = tl.load(pointers, mask=(weight != 0) & mask, other=0).to(tl.float64)
            if clamp is not None:
                y = tl.where(y < low, low, tl.where(y > high, high, y))
            y -= centers
            if inverse_scale is None:
                sum1 += y * weight
            else:
                y = tl.where(weight != 0, y * factors * weight, 0)
                sum1 += y
                sum2 += y * y
                sum3 += y * y * y
    out += share * column_count * (1 if inverse_scale is None else 3)
    tl.store(out + columns, tl.sum(sum1, 0, keep_dims=True), mask=mask)
    if inverse_scale is not None:
        out += column_count
        tl.store(out + columns, tl.sum(sum2, 0, keep_dims=True), mask=mask)
        tl.store(out + column_count + columns, tl.sum(sum3, 0, keep_dims=True), mask=mask)


@triton.jit
def _insert_value(value: tl.tensor, first: tl.tensor, second: tl.tensor, third: tl.tensor) -> tuple:
    """Return the three largest of the arguments, of which the last three are descending."""
    third = tl.maximum(third, tl.minimum(second, value))
    return tl.maximum(first, value), tl.maximum(second, tl.minimum(first, value)), third


@triton.jit
def compute_extremes(
    source: tl.tuple,
    weights: tl.tensor,
    out: tl.tensor,
    row_count: tl.tensor,
    column_count: tl.tensor,
    COMPARISON_DTYPE: tl.constexpr,
    UNROLL: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
    IS_NESTED: tl.constexpr,
) -> None:
    """Write to `out`, of shape (6, k, d), the extremes of each of k subsets of the rows."""
    tile, share = tl.program_id(0), tl.program_id(1).to(tl.int64)
    leaf, offsets, columns, mask = locate_tile(source, tile, column_count, TILE_COLUMNS, IS_NESTED)
    high1 = tl.full((TILE_ROWS, TILE_COLUMNS), -INFINITY, COMPARISON_DTYPE)
    high2, high3, low1, low2, low3 = high1, high1, high1, high1, high1
    step, lanes = UNROLL * TILE_ROWS, tl.arange(0, TILE_ROWS).to(tl.int64)[:, None]
    for first_row in range(share * step, row_count, tl.num_programs(1) * step):
        for k in tl.static_range(UNROLL):
            rows = first_row + k * TILE_ROWS + lanes
            is_active = (load_weights(weights, rows, row_count) != 0) & mask[None, :]
            pointers = locate_rows(source, leaf, rows, row_count, IS_NESTED) + offsets[None, :]
            values = tl.load(pointers, mask=is_active, other=0).to(COMPARISON_DTYPE)
            high1, high2, high3 = _insert_value(
                tl.where(is_active, values, -INFINITY), high1, high2, high3
            )
            low1, low2, low3 = _insert_value(
                tl.where(is_active, -values, -INFINITY), low1, low2, low3
            )
    out += (share * TILE_ROWS + lanes) * column_count + columns[None, :]
    extremes = high1, high2, high3, -low1, -low2, -low3
    stride = tl.num_programs(1).to(tl.int64) * TILE_ROWS * column_count
    for k in tl.static_range(6):
        tl.store(out + k * stride, extremes[k].to(tl.float64), mask=mask[None, :])


@triton.jit
def compute_row_gram(
    source: tl.tuple,
    out: tl.tensor,
    reference_row: tl.tensor,
    inverse_scale: tl.tensor,
    row_count: tl.tensor,
    column_count: tl.tensor,
    tile_count: tl.tensor,
    TILE_ROWS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
    IS_ONE_TILE: tl.constexpr,
    IS_NESTED: tl.constexpr,
) -> None:
    """Write ``out[k]``, the row Gram matrix of the k-th share of the columns.

    Products have float32 precision, from three TF32 products. `reference_row` is a pointer or None.
    """
    lanes = tl.arange(0, TILE_ROWS).to(tl.int64)
    rows, other_rows = tl.program_id(0) * TILE_ROWS + lanes, tl.program_id(1) * TILE_ROWS + lanes
    gram = tl.zeros((TILE_ROWS, TILE_ROWS), tl.float64)
    for step in range(tl.cdiv(tile_count - tl.program_id(2), tl.num_programs(2))):
        tile = tl.program_id(2) + step * tl.num_programs(2)
        leaf, offsets, _, mask = locate_tile(source, tile, column_count, TILE_COLUMNS, IS_NESTED)
        reference = tl.zeros((1, TILE_COLUMNS), tl.float32)
        if reference_row is not None:
            pointer = locate_rows(source, leaf, tl.load(reference_row), row_count, IS_NESTED)
            reference = tl.load(pointer + offsets[None, :], mask=mask[None, :], other=0).to(
                tl.float32
            )
        pointers = locate_rows(source, leaf, rows, row_count, IS_NESTED)[:, None] + offsets[None, :]
        z = tl.load(pointers, mask=(rows < row_count)[:, None] & mask[None, :], other=0)
        z = (z.to(tl.float32) - reference) * inverse_scale
        other_z = z
        if not IS_ONE_TILE:
            starts = locate_rows(source, leaf, other_rows, row_count, IS_NESTED)
            is_valid = (other_rows < row_count)[:, None] & mask[None, :]
            other_values = tl.load(starts[:, None] + offsets[None, :], mask=is_valid, other=0)
            other_z = (other_values.to(tl.float32) - reference) * inverse_scale
        gram += tl.dot(z, tl.trans(other_z), input_precision="tf32x3").to(tl.float64)
    out += (tl.program_id(2).to(tl.int64) * row_count + rows[:, None]) * row_count
    is_valid = (rows < row_count)[:, None] & (other_rows < row_count)[None, :]
    tl.store(out + other_rows[None, :], gram, mask=is_valid)
