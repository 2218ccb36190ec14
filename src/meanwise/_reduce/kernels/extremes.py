"""Each column's three largest values, in ``out[:3]``, and its three smallest, in ``out[3:]``.

Comparisons are exact in the rows' own dtype, and float32 needs half the registers.
"""

import numpy as np

from meanwise._jit import jit, jit_inline
from meanwise._reduce.kernels.simd import (
    WIDTH,
    Pointer,
    Vector,
    cast_vector,
    load,
    load_strided,
    prefetch,
    sort_pair,
    store,
    to_pointer,
)
from meanwise._reduce.kernels.tiles import Layout, get_pointer, read_row_tile
from meanwise._typing import FloatArray, RealArray

type _ThreeVectors = tuple[Vector, Vector, Vector]
type _Extremes = tuple[_ThreeVectors, _ThreeVectors]


@jit
def update_row_major_extremes(
    layout: Layout, tile_rows: int, scratch: RealArray, weights: FloatArray, out: FloatArray
) -> None:
    n, d = layout[3:]
    offsets = np.empty(tile_rows, np.intp)
    for first_row in range(0, n, tile_rows):
        row_count = min(tile_rows, n - first_row)
        x, ahead = read_row_tile(layout, first_row, row_count, scratch, get_pointer(offsets))
        active_count = 0
        for i in range(row_count):
            offsets[active_count] = offsets[i]
            active_count += not len(weights) or weights[first_row + i] != 0
        for j in range(0, d if active_count else 0, WIDTH):
            extremes = _load_extremes(get_pointer(out), j, d, x)
            for i in range(active_count):
                offset = offsets[np.uintp(i)]
                prefetch(x, offset + j + ahead)
                extremes = _insert_values(extremes, cast_vector(load(x, offset + j, offset + d), x))
            _store_extremes(get_pointer(out), j, d, extremes)


@jit
def update_column_major_extremes(
    layout: Layout, tile_rows: int, scratch: RealArray, weights: FloatArray, out: FloatArray
) -> None:
    """`layout` must be of strided columns with the dtype of `scratch`."""
    address, stride, _, n, d = layout
    step = stride // scratch.itemsize
    for j in range(0, d, WIDTH):
        x, last_lane = to_pointer(address + j * stride, scratch), min(d - j, WIDTH) - 1
        extremes = _load_extremes(get_pointer(out), j, d, x)
        for i in range(n):
            prefetch(x, WIDTH * (step + i))
            if not len(weights) or weights[np.uintp(i)] != 0:
                values = load_strided(x, i, step, last_lane)
                extremes = _insert_values(extremes, cast_vector(values, x))
        _store_extremes(get_pointer(out), j, d, extremes)


@jit_inline
def _insert_values(extremes: _Extremes, values: Vector) -> _Extremes:
    (high1, high2, high3), (low1, low2, low3) = extremes
    rest, high1 = sort_pair(values, high1)
    rest, high2 = sort_pair(rest, high2)
    high3 = sort_pair(rest, high3)[1]
    low1, rest = sort_pair(values, low1)
    low2, rest = sort_pair(rest, low2)
    return (high1, high2, high3), (low1, low2, sort_pair(rest, low3)[0])


@jit_inline
def _load_extremes(matrix: Pointer, j: int, d: int, prototype: Pointer) -> _Extremes:
    def load_row(k: int) -> Vector:
        return cast_vector(load(matrix, k * d + j, k * d + d), prototype)

    return (load_row(0), load_row(1), load_row(2)), (load_row(3), load_row(4), load_row(5))


@jit_inline
def _store_extremes(matrix: Pointer, j: int, d: int, extremes: _Extremes) -> None:
    for k, values in enumerate(extremes[0] + extremes[1]):
        store(matrix, k * d + j, k * d + d, cast_vector(values, matrix))
