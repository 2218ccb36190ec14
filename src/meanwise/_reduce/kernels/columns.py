"""Passes over column-major memory, as in Fortran order and in data frames."""

import numpy as np

from meanwise._jit import jit, jit_inline
from meanwise._reduce.kernels.simd import (
    WIDTH,
    Pointer,
    Vector,
    load,
    prefetch,
    select_less,
    splat,
    store,
    sum_lanes,
    to_pointer,
)
from meanwise._reduce.kernels.tiles import (
    NATIVE,
    Layout,
    add_powers,
    get_pointer,
    get_tile_start,
    read_column_tile,
)
from meanwise._reduce.kernels.weights import NORMS, SUM, compute_row_weights
from meanwise._typing import FloatArray, IndexArray, RealArray

CACHE_BYTES = 2**21

# A column's values, their weights and number, its center, and the pointer and shift to prefetch by.
type _Column = tuple[Pointer, Pointer, int, Vector, Pointer, int]


@jit
def reduce_column_major(
    layout: Layout,
    tile_rows: int,
    scratch: RealArray,
    center: FloatArray,
    inverse_scale: FloatArray,
    column_table: IndexArray,
    weights: FloatArray,
    mode: int,
    limit: float,
    out: FloatArray,
    counters: FloatArray,
    top_squared_norms: FloatArray,
    top_indices: IndexArray,
) -> None:
    """Do as `reduce_row_major` does, for contiguous columns and without a clamp."""
    n, d = layout[3:]
    tile_values = np.empty(tile_rows + 2 * WIDTH)
    per_row = get_pointer(tile_values)
    tile_count = -(-n // tile_rows)
    # If two tiles fit the cache, the norms and the sums each prefetch half of the next tile.
    shift = int(2 * tile_rows * d * scratch.itemsize <= CACHE_BYTES)
    for step in range(tile_count):
        first_row = get_tile_start(step, tile_count, tile_rows, len(top_indices))
        row_count = min(tile_rows, n - first_row)
        full_count = row_count - row_count % WIDTH
        tile = (layout, column_table, first_row, tile_rows, scratch)
        if mode != SUM:
            for j in range(d):
                x = read_column_tile(layout, column_table, j, first_row, row_count, scratch)
                upcoming = _get_prefetch_pointer(*tile, j, shift * tile_rows)
                column_center, factor = splat(center[j]), splat(inverse_scale[j])
                for i in range(0, full_count, WIDTH):
                    z = (load(x, i, i + WIDTH) - column_center) * factor
                    store(
                        per_row, i, i + WIDTH, load(per_row, i, i + WIDTH) + z * z if j else z * z
                    )
                    prefetch(upcoming, i >> shift)
                if (i := full_count) < row_count:
                    z = (load(x, i, row_count) - column_center) * factor
                    store(
                        per_row, i, i + WIDTH, load(per_row, i, i + WIDTH) + z * z if j else z * z
                    )
        if mode == NORMS:
            for i in range(0, row_count, WIDTH):
                store(
                    get_pointer(out),
                    first_row + i,
                    first_row + row_count,
                    load(per_row, i, row_count),
                )
            continue
        is_unit = compute_row_weights(
            tile_values, first_row, row_count, weights, mode, limit,
            counters, top_squared_norms, top_indices,
        )  # fmt: skip
        for j in range(d):
            x = read_column_tile(layout, column_table, j, first_row, row_count, scratch)
            upcoming = _get_prefetch_pointer(*tile, j, shift * tile_rows * 3 >> 1)
            column = (x, per_row, row_count, splat(center[j]), upcoming, shift)
            # The constant arguments specialize each loop.
            if len(out) == 1:
                out[0, j] += sum_lanes(_sum_powers(column, splat(1.0), False)[0])
                continue
            if is_unit:
                s1, s2, s3 = _sum_powers(column, splat(inverse_scale[j]), True)
            else:
                s1, s2, s3 = _sum_powers(column, splat(inverse_scale[j]), False)
            out[0, j] += sum_lanes(s1)
            out[1, j] += sum_lanes(s2)
            out[2, j] += sum_lanes(s3)


@jit_inline
def _sum_powers(
    column: _Column, inverse_scale: Vector, is_unit: bool
) -> tuple[Vector, Vector, Vector]:
    x, weights, row_count, center, upcoming, shift = column
    full_count = row_count - row_count % WIDTH
    s1 = s2 = s3 = splat(0.0)
    for i in range(0, full_count, WIDTH):
        y = (load(x, i, i + WIDTH) - center) * inverse_scale
        y = y if is_unit else _apply_weights(y, load(weights, i, i + WIDTH))
        prefetch(upcoming, i >> shift)
        s1, s2, s3 = add_powers((s1, s2, s3), y)
    if full_count < row_count:
        y = (load(x, full_count, row_count) - center) * inverse_scale
        s1, s2, s3 = add_powers(
            (s1, s2, s3), _apply_weights(y, load(weights, full_count, row_count))
        )
    return s1, s2, s3


@jit_inline
def _apply_weights(z: Vector, weights: Vector) -> Vector:
    return select_less(splat(0.0), weights, z * weights, splat(0.0))


@jit_inline
def _get_prefetch_pointer(
    layout: Layout,
    column_table: IndexArray,
    first_row: int,
    tile_rows: int,
    scratch: RealArray,
    column: int,
    row_offset: int,
) -> Pointer:
    """Point `row_offset` rows further down `column` or, if that is 0, two columns further on."""
    column += 0 if row_offset else 2
    if column >= layout[4]:
        column, row_offset = column % layout[4], tile_rows
    address = column_table[column, 0] if len(column_table) else layout[0] + column * layout[1]
    return to_pointer(address + (first_row + row_offset) * scratch.itemsize, scratch)


@jit
def gather_rows(
    entries: IndexArray, ranges: IndexArray, offsets: IndexArray, column_step: int, out: FloatArray
) -> None:
    """Copy to `out` every `column_step`-th column of some rows of a `ChunkTable`.

    Row i is at ``offsets[i]`` in the range ``ranges[i]``. Both must be valid.
    """
    scratch, layout = np.empty(1), (0, 0, NATIVE, 0, 0)
    for first_column in range(0, out.shape[1], WIDTH):
        for i in range(len(out)):
            k, row = ranges[i], offsets[i]
            for j in range(first_column, min(first_column + WIDTH, out.shape[1])):
                column = j * column_step
                # Without a call in the loop, the cache misses of many values overlap.
                if entries[k, column, 1] == NATIVE and not entries[k, column, 2]:
                    out[i, j] = to_pointer(entries[k, column, 0], scratch)[row]
                else:
                    out[i, j] = read_column_tile(layout, entries[k], column, row, 1, scratch)[0]
