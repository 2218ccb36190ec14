"""Sketches of many columns in one pass, without sorting. All indices are known to be in range.

Each tail is a short list of magnitudes in descending order, which starts as zeros. A deviation
passes through the tail of its sign, and the magnitude that it displaces enters the sums. Gaps are
sought in the set of binary exponents of the magnitudes, which is one word, modulo 64. The
ratios and counts in that search follow from the constants of `_math/gap_rule.py`.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from meanwise._jit import jit, jit_inline
from meanwise._reduce.kernels.simd import Pointer, prefetch, to_pointer
from meanwise._reduce.kernels.tiles import get_pointer
from meanwise._typing import FloatArray, IndexArray, RealArray

# The fields of a column: both tails, three sums, the count of untied values, the two smallest
# magnitudes, the rows of the minimum and maximum, and the exponents. In the output, the last is
# the flag `needs_summary`, and the two rows take the place of the smallest magnitudes.
TAIL_SIZE, FIELD_COUNT = 4, 16
TOP, SUMS, COUNT, SMALLEST, ROWS, EXPONENTS = 7, 8, 11, 12, 14, 15
RING_SIZE = 16
# Dense columns also have these fields. The width of a tile is no power of two, to avoid conflicts
# in the cache.
HIGHEST_ROW, BELOW_COUNT, FAR_COUNT, FLOOR, TIED_MAGNITUDE, DENSE_FIELD_COUNT = range(16, 22)
TILE_WIDTH, TILE_HEIGHT = 136, 8


@jit
def sketch_stored_values(
    matrix: tuple[RealArray, RealArray, RealArray],
    rows: IndexArray | None,
    start: int,
    stop: int,
    table: FloatArray,
) -> None:
    """Sketch the columns from `start` to `stop`, of some `rows` of a CSR matrix or of a CSC matrix.

    `matrix` is (indptr, indices, data). `table` starts as zeros, and has the fields of each column
    in one row. There, the count and the two row indices have 32 bits.
    """
    pointers, indices, data = matrix[0], get_pointer(matrix[1]), get_pointer(matrix[2])
    fields, half_words = views = get_pointer(table), get_pointer(table.view(np.uint32))
    for column in range(start, stop):
        table[column, SMALLEST] = table[column, SMALLEST + 1] = np.inf
    if rows is None:
        for column in range(start, stop):
            for k in range(pointers[column], pointers[column + 1]):
                _add_stored_value(np.float64(data[k]), int(indices[k]), column, *views)
    else:
        # Each value waits in a ring buffer while its column's fields are prefetched.
        pending, slot = np.zeros((RING_SIZE, 3), np.intp), 0
        values = pending.view(np.float64)
        for row in rows:
            first, last = int(pointers[row]), int(pointers[row + 1])
            if start > 0:
                first = _find_column(indices, first, last, start)
            if stop < len(table):
                last = _find_column(indices, first, last, stop)
            for k in range(first, last):
                prefetch(fields, FIELD_COUNT * indices[k])
                prefetch(fields, FIELD_COUNT * indices[k] + SUMS)
                slot = (slot + 1) & (RING_SIZE - 1)
                _add_stored_value(values[slot, 0], pending[slot, 1], pending[slot, 2], *views)
                values[slot, 0], pending[slot, 1], pending[slot, 2] = data[k], row, indices[k]
        for _ in range(RING_SIZE):
            slot = (slot + 1) & (RING_SIZE - 1)
            _add_stored_value(values[slot, 0], pending[slot, 1], pending[slot, 2], *views)
    for offset in range(start * FIELD_COUNT, stop * FIELD_COUNT, FIELD_COUNT):
        fields[offset + COUNT] = half_words[2 * (offset + COUNT)]
        _finalize_column(fields, offset, 1, True)
        for side in range(2):
            fields[offset + SMALLEST + side] = half_words[2 * (offset + ROWS) + side]


@jit_inline
def _find_column(indices: Pointer, first: int, last: int, column: int) -> int:
    """Bisect the sorted `indices` from `first` to `last`."""
    count = last - first
    while count > 1:
        half = count >> 1
        first += half * (indices[first + half - 1] < column)
        count -= half
    return first + (count > 0 and indices[first] < column)


@jit_inline
def _add_stored_value(
    value: float, row: int, column: int, fields: Pointer, half_words: Pointer
) -> None:
    if not abs(value) > 0:
        if value != 0:
            fields[column * FIELD_COUNT + SUMS] = np.nan
        return
    offset, side, magnitude = column * FIELD_COUNT, int(value > 0), abs(value)
    # To avoid a branch, a row that is no new extreme is written to the unused half of the count.
    is_extreme, unused = magnitude > fields[offset + side * TOP], 2 * COUNT + 1
    half_words[2 * offset + unused + is_extreme * (2 * ROWS + side - unused)] = row
    half_words[2 * (offset + COUNT)] += 1
    displaced = _insert_magnitude(fields, offset + side * TOP, 1 - 2 * side, magnitude)
    _add_deviation(fields, offset, 1, math.copysign(displaced, value), magnitude)


@jit
def sketch_dense_columns(
    address: int,
    prototype: RealArray,
    strides: tuple[int, int],
    rows: IndexArray,
    centers: FloatArray,
    floors: FloatArray,
    table: FloatArray,
    first_column: int,
) -> None:
    """Sketch `rows` of the matrix at `address`, whose `strides` are in elements of `prototype`.

    The fields go to the columns of `table` from `first_column`. Each center is one of its column's
    values, and no gap is sought among the distances below `floors`.
    """
    values, (row_stride, column_stride) = to_pointer(address, prototype), strides
    state, tile = np.empty(DENSE_FIELD_COUNT * TILE_WIDTH), np.empty(TILE_HEIGHT * TILE_WIDTH)
    for start in range(0, len(centers), TILE_WIDTH):
        width = min(TILE_WIDTH, len(centers) - start)
        center, deviations = get_pointer(centers[start:]), get_pointer(tile)
        _reset_state(state, floors[start : start + width])
        for first in range(0, len(rows), TILE_HEIGHT):
            height = min(TILE_HEIGHT, len(rows) - first)
            for i in range(height):
                offset = rows[first + i] * row_stride + start * column_stride
                if column_stride == 1:
                    ahead = rows[min(first + i + 2, len(rows) - 1)] * row_stride + start
                    for j in range(0, width, 8):
                        prefetch(values, ahead + j)
                    for j in range(width):
                        deviations[i * TILE_WIDTH + j] = values[offset + j] - center[j]
                else:
                    for j in range(width):
                        deviations[i * TILE_WIDTH + j] = (
                            values[offset + j * column_stride] - center[j]
                        )
            _add_tile(state, tile, rows[first : first + height], width)
        _store_state(state, len(rows), table, first_column + start, width)


@jit
def _reset_state(state: FloatArray, floors: FloatArray) -> None:
    for index in range(len(state)):
        state[index] = np.inf if SMALLEST <= index // TILE_WIDTH < ROWS else 0.0
    for j in range(len(floors)):
        state[FLOOR * TILE_WIDTH + j] = floors[j]
        state[TIED_MAGNITUDE * TILE_WIDTH + j] = floors[j] if floors[j] > 0 else np.inf


@jit
def _add_tile(state: FloatArray, tile: FloatArray, rows: IndexArray, width: int) -> None:
    fields, values = get_pointer(state), get_pointer(tile)
    for i in range(len(rows)):
        row = float(rows[i])
        for j in range(width):  # This loop vectorizes, since the fields have constant offsets.
            _add_dense_value(fields, j, values[i * TILE_WIDTH + j], row)


@jit_inline
def _add_dense_value(fields: Pointer, j: int, value: float, row: float) -> None:
    """`row` must exceed the earlier rows. A `value` that is not finite makes the sums NaN."""
    above, below = value if value > 0 else 0.0, -value if value < 0 else 0.0
    for field, is_extreme in (
        (j + ROWS * TILE_WIDTH, below > fields[j]),
        (j + HIGHEST_ROW * TILE_WIDTH, above > fields[j + TOP * TILE_WIDTH]),
    ):
        fields[field] = _order_pair(fields[field], row if is_extreme else 0.0)[1]
    magnitude, floor = above + below, fields[j + FLOOR * TILE_WIDTH]
    fields[j + COUNT * TILE_WIDTH] += 1.0 if value != 0 else 0.0
    fields[j + BELOW_COUNT * TILE_WIDTH] += 1.0 if value < 0 else 0.0
    fields[j + FAR_COUNT * TILE_WIDTH] += 1.0 if magnitude >= floor else 0.0
    tied_magnitude = fields[j + TIED_MAGNITUDE * TILE_WIDTH]
    magnitude = _order_pair(magnitude, floor if magnitude > 0 else tied_magnitude)[1]
    above = _insert_magnitude(fields, j + TOP * TILE_WIDTH, -TILE_WIDTH, above)
    below = _insert_magnitude(fields, j, TILE_WIDTH, below)
    summed = above - below + 0 * value
    _add_deviation(fields, j, TILE_WIDTH, summed, magnitude)


@jit
def _store_state(
    state: FloatArray, row_count: int, table: FloatArray, start: int, width: int
) -> None:
    fields, max_outliers = get_pointer(state), row_count // 4
    for j in range(width):
        below = fields[j + BELOW_COUNT * TILE_WIDTH]
        above = fields[j + COUNT * TILE_WIDTH] - below
        _finalize_column(
            fields, j, TILE_WIDTH, below <= (row_count - 1) // 2 and above <= row_count // 2
        )
        # The center must be an inlier, and some inlier must reach the floor.
        if min(row_count - max(below, above), fields[j + FAR_COUNT * TILE_WIDTH]) <= max_outliers:
            fields[j + EXPONENTS * TILE_WIDTH] = 1
        fields[j + SMALLEST * TILE_WIDTH] = fields[j + ROWS * TILE_WIDTH]
        fields[j + (SMALLEST + 1) * TILE_WIDTH] = fields[j + HIGHEST_ROW * TILE_WIDTH]
    for field in range(FIELD_COUNT):
        for j in range(width):
            table[field, start + j] = fields[field * TILE_WIDTH + j]


@jit_inline
def _insert_magnitude(fields: Pointer, end: int, step: int, magnitude: float) -> float:
    """Return the magnitude that leaves the tail whose largest is at `end`."""
    for rank in range(TAIL_SIZE):
        magnitude, fields[end + rank * step] = _order_pair(fields[end + rank * step], magnitude)
    return magnitude


@jit_inline
def _add_deviation(
    fields: Pointer, offset: int, stride: int, summed: float, magnitude: float
) -> None:
    """Add `summed` to the sums, and `magnitude`, unless it is infinite, to the search for gaps."""
    fields[offset + SUMS * stride] += summed
    fields[offset + (SUMS + 1) * stride] += summed * summed
    fields[offset + (SUMS + 2) * stride] += summed * summed * summed
    for field in (offset + SMALLEST * stride, offset + (SMALLEST + 1) * stride):
        fields[field], magnitude = _order_pair(fields[field], magnitude)
    exponents = _to_bits(fields[offset + EXPONENTS * stride]) | _flag_exponent(magnitude)
    fields[offset + EXPONENTS * stride] = np.uint64(exponents).view(np.float64)


@jit_inline
def _finalize_column(fields: Pointer, offset: int, stride: int, is_median: bool) -> None:
    """Give the lower tail its sign, and replace the exponents by whether a gap is possible.

    A ratio of 30 skips three exponents. From any inlier other than the median, it still exceeds 14,
    which skips two. Outliers in both arms need six inliers, so one arm shows the gap above its two
    smallest magnitudes, and those can be ignored.
    """
    smallest, second = fields[offset + SMALLEST * stride], fields[offset + (SMALLEST + 1) * stride]
    exponents = _to_bits(fields[offset + EXPONENTS * stride])
    lowest, highest = fields[offset], fields[offset + TOP * stride]
    largest, next_largest = max(lowest, highest), min(lowest, highest)
    next_largest = max(
        next_largest, max(fields[offset + stride], fields[offset + (TOP - 1) * stride])
    )
    has_gap = largest > 2.0**50 * smallest
    if largest <= (30 if is_median else 14) * next_largest:  # This ratio is known exactly.
        exponents |= _widen_bits(_flag_exponent(next_largest), 3)
    if not is_median:
        exponents |= _flag_exponent(smallest) | _flag_exponent(second)
    has_gap |= _has_skipped_exponents(exponents, 3 if is_median else 2)
    fields[offset + EXPONENTS * stride] = has_gap
    for rank in range(TAIL_SIZE):
        fields[offset + rank * stride] *= -1
    if np.isnan(fields[offset + SUMS * stride]):
        fields[offset] = np.nan


@intrinsic
def _order_pair(_: Context, a: types.Float, b: types.Float) -> tuple[Signature, Callable]:
    """Return the smaller and the larger of two floats that are not NaN.

    LLVM would turn a conditional expression into a masked store, which is several times slower.
    """

    def emit(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, pair: Sequence[ir.Value]
    ) -> ir.Value:
        kind = ir.FunctionType(ir.DoubleType(), [ir.DoubleType()] * 2)
        names = "llvm.minnum.f64", "llvm.maxnum.f64"
        functions = [cgutils.get_or_insert_function(builder.module, kind, name) for name in names]
        ordered = [builder.call(function, pair, fastmath=("nnan",)) for function in functions]
        return context.make_tuple(builder, signature.return_type, ordered)

    return types.UniTuple(a, 2)(a, b), emit


@jit_inline
def _to_bits(value: float) -> np.uint64:
    return np.float64(value).view(np.uint64)


@jit_inline
def _flag_exponent(magnitude: float) -> np.uint64:
    """Return the word with the bit of the exponent set, or 0 for infinity."""
    return np.uint64(magnitude < np.inf) << (_to_bits(magnitude) >> np.uint64(52) & np.uint64(63))


@jit_inline
def _has_skipped_exponents(exponents: np.uint64, length: int) -> bool:
    """Return whether the circular set of bits has more than one run of `length` or more zeros."""
    filled = _widen_bits(exponents, length)
    ends = _widen_bits(filled, 2) ^ filled
    return ends & (ends - np.uint64(1)) != 0


@jit_inline
def _widen_bits(bits: np.uint64, length: int) -> np.uint64:
    """Extend each set bit upward to a run of `length`, circularly."""
    for _ in range(length - 1):
        bits |= bits << np.uint64(1) | bits >> np.uint64(63)
    return bits
