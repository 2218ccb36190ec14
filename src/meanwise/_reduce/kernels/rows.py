"""Passes over row-major memory. Rows are standardized as ``z = (x - center) * inverse_scale``."""

import numpy as np

from meanwise._jit import jit, jit_inline
from meanwise._reduce.kernels.simd import (
    WIDTH,
    Pointer,
    Vector,
    load,
    prefetch,
    sort_pair,
    splat,
    sum_lanes,
)
from meanwise._reduce.kernels.tiles import (
    Layout,
    add_powers,
    add_vector,
    get_pointer,
    get_tile_start,
    read_row_tile,
)
from meanwise._reduce.kernels.weights import NORMS, SUM, compute_row_weights
from meanwise._typing import FloatArray, IndexArray, RealArray

# Pointers to `center` and `inverse_scale`.
type _Scaling = tuple[Pointer, Pointer]
# The tile; and the offsets, weights and number of its rows of positive weight.
type _ActiveRows = tuple[Pointer, Pointer, Pointer, int]
type _FourVectors = tuple[Vector, Vector, Vector, Vector]


@jit
def reduce_row_major(
    layout: Layout,
    tile_rows: int,
    scratch: RealArray,
    center: FloatArray,
    inverse_scale: FloatArray,
    clamp: FloatArray,
    weights: FloatArray,
    mode: int,
    limit: float,
    out: FloatArray,
    counters: FloatArray,
    top_squared_norms: FloatArray,
    top_indices: IndexArray,
) -> None:
    """Write to `out` the rows' squared norms (`NORMS`), or add the columns' sums of (weight z)**k.

    If `out` has one row, that sum is of ``weight * (x - center)``. `clamp` is empty, or holds
    each column's lower and upper bound.
    """
    n, d = layout[3:]
    scaling, tile_count = (get_pointer(center), get_pointer(inverse_scale)), -(-n // tile_rows)
    tile_values, row_offsets = np.empty(tile_rows + 2 * WIDTH), np.empty(tile_rows, np.intp)
    for step in range(tile_count):
        first_row = get_tile_start(step, tile_count, tile_rows, len(top_indices))
        row_count = min(tile_rows, n - first_row)
        # The norms prefetch half of the next tile if sums follow, which prefetch all of it.
        x, ahead = read_row_tile(layout, first_row, row_count, scratch, get_pointer(row_offsets))
        if mode != SUM:
            _compute_squared_norms(
                x,
                get_pointer(row_offsets),
                row_count,
                d,
                scaling,
                ahead,
                mode == NORMS,
                tile_values,
            )
        if mode == NORMS:
            for i in range(row_count):
                get_pointer(out)[first_row + i] = get_pointer(tile_values)[i]
            continue
        is_unit = compute_row_weights(
            tile_values, first_row, row_count, weights, mode, limit,
            counters, top_squared_norms, top_indices,
        )  # fmt: skip
        active_count = row_count if is_unit else 0
        for i in range(0 if is_unit else row_count):
            weight = tile_values[i]
            tile_values[active_count], row_offsets[active_count] = weight, row_offsets[i]
            active_count += weight != 0
        if not active_count:
            continue
        rows, done = (x, get_pointer(row_offsets), get_pointer(tile_values), active_count), 0
        if len(out) == 1 and not len(clamp):
            done = _add_deviations(rows, d, scaling[0], ahead, scratch.itemsize, out)
        elif len(out) > 1:  # The constant arguments specialize each loop.
            done = d - d % WIDTH
            if len(clamp):
                _add_powers(rows, 0, done, d, scaling, clamp, ahead, (True, False, True), out)
            elif is_unit:
                _add_powers(rows, 0, done, d, scaling, clamp, ahead, (True, True, False), out)
            else:
                _add_powers(rows, 0, done, d, scaling, clamp, ahead, (True, False, False), out)
        _add_powers(rows, done, d, d, scaling, clamp, ahead, (False, False, len(clamp) > 0), out)


@jit_inline
def _compute_squared_norms(
    x: Pointer,
    row_offsets: Pointer,
    row_count: int,
    d: int,
    scaling: _Scaling,
    ahead: int,
    prefetches_all: bool,
    out: FloatArray,
) -> None:
    full_width, zero, last = d - d % WIDTH, splat(0.0), row_count - 1
    for i in range(0, row_count, 4):
        second, third = row_offsets[min(i + 1, last)], row_offsets[min(i + 2, last)]
        offsets = (row_offsets[i], second, third, row_offsets[min(i + 3, last)])
        squares = (zero, zero, zero, zero)
        for j in range(0, full_width, WIDTH):
            squares = _add_squares(squares, x, offsets, j, WIDTH, scaling)
            prefetch(x, offsets[0] + j + ahead)
            prefetch(x, offsets[2] + j + ahead)
            if prefetches_all:
                prefetch(x, offsets[1] + j + ahead)
                prefetch(x, offsets[3] + j + ahead)
        if full_width < d:
            squares = _add_squares(squares, x, offsets, full_width, d - full_width, scaling)
            for k in range(4 * (prefetches_all or not full_width)):
                prefetch(x, offsets[k] + full_width + ahead)
        for k in range(4):
            out[i + k] = sum_lanes(squares[k])


@jit_inline
def _add_squares(
    squares: _FourVectors,
    x: Pointer,
    offsets: tuple[int, int, int, int],
    j: int,
    width: int,
    scaling: _Scaling,
) -> _FourVectors:
    center, inverse_scale = load(scaling[0], j, j + width), load(scaling[1], j, j + width)
    z0 = (load(x, offsets[0] + j, offsets[0] + j + width) - center) * inverse_scale
    z1 = (load(x, offsets[1] + j, offsets[1] + j + width) - center) * inverse_scale
    z2 = (load(x, offsets[2] + j, offsets[2] + j + width) - center) * inverse_scale
    z3 = (load(x, offsets[3] + j, offsets[3] + j + width) - center) * inverse_scale
    return squares[0] + z0 * z0, squares[1] + z1 * z1, squares[2] + z2 * z2, squares[3] + z3 * z3


@jit_inline
def _add_deviations(
    rows: _ActiveRows, d: int, center: Pointer, ahead: int, itemsize: int, out: FloatArray
) -> int:
    """Sum ``weight * (x - center)``, four vectors at a time. Return the number of columns done."""
    x, offsets, weights, row_count = rows
    done = d - d % (4 * WIDTH)
    for j in range(0, done, 4 * WIDTH):
        c0, c1, c2, c3 = _load_four_vectors(center, j)
        s0 = s1 = s2 = s3 = splat(0.0)
        for i in range(row_count):
            index = int(offsets[i]) + j
            (x0, x1, x2, x3), weight = _load_four_vectors(x, index), splat(weights[i])
            s0, s1 = s0 + (x0 - c0) * weight, s1 + (x1 - c1) * weight
            s2, s3 = s2 + (x2 - c2) * weight, s3 + (x3 - c3) * weight
            for k in range(4):
                if k % 2 == 0 or itemsize == 8:  # Once per cache line.
                    prefetch(x, index + ahead + k * WIDTH)
        for k, value in enumerate((s0, s1, s2, s3)):
            add_vector(get_pointer(out), j + k * WIDTH, d, value)
    return done


@jit_inline
def _add_powers(
    rows: _ActiveRows,
    first_column: int,
    stop_column: int,
    d: int,
    scaling: _Scaling,
    clamp: FloatArray,
    ahead: int,
    flags: tuple[bool, bool, bool],
    out: FloatArray,
) -> None:
    """`flags` are whether the columns fill whole vectors, have weight 1, and are clamped."""
    (x, offsets, weights, row_count), (is_full, is_unit, is_clamped) = rows, flags
    has_powers = is_full or len(out) > 1
    for j in range(first_column, stop_column, WIDTH):
        stop = j + WIDTH if is_full else d
        center = load(scaling[0], j, stop)
        inverse_scale = load(scaling[1], j, stop) if has_powers else splat(1.0)
        s1 = s2 = s3 = low = high = splat(0.0)
        if is_clamped:
            low, high = load(get_pointer(clamp), j, stop), load(get_pointer(clamp), d + j, d + stop)
        for i in range(row_count):
            index = int(offsets[i]) + j
            value = load(x, index, index + (stop - j))
            prefetch(x, index + ahead)
            if is_clamped:
                value = sort_pair(high, sort_pair(low, value)[1])[0]
            z = (value - center) * inverse_scale
            s1, s2, s3 = add_powers((s1, s2, s3), z if is_unit else z * splat(weights[i]))
        add_vector(get_pointer(out), j, stop, s1)
        if has_powers:
            add_vector(get_pointer(out), d + j, d + stop, s2)
            add_vector(get_pointer(out), 2 * d + j, 2 * d + stop, s3)


@jit_inline
def _load_four_vectors(x: Pointer, index: int) -> _FourVectors:
    stop, middle = index + 4 * WIDTH, index + 2 * WIDTH
    first, second = load(x, index, stop), load(x, index + WIDTH, stop)
    return first, second, load(x, middle, stop), load(x, middle + WIDTH, stop)
