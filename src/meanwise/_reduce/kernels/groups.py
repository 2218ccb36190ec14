"""Kernels that sort rows by group, summarize a column and measure distances.

Callers have checked that every code is in ``[-1, group_count)``. A summary is written to `fields`:
the four extremes of `GroupSummary`, an origin, and the interior's four power sums about it.
"""

import numpy as np

from meanwise._jit import jit, jit_inline, jit_sums
from meanwise._reduce.kernels.simd import (
    WIDTH,
    is_any_less,
    load,
    prefetch,
    splat,
    sum_lanes,
    to_pointer,
)
from meanwise._typing import FloatArray, IndexArray, RealArray

type Extremes = tuple[float, float, float, float]
type PowerSums = tuple[float, float, float, float]

# After this many rows of a group, a new extreme is rare enough to be worth a branch.
MIN_PREDICTABLE_ROWS = 64
# In smaller groups, too many vectors hold a new extreme.
MIN_VECTORIZED_ROWS = 256
PREFETCHED_ROWS = 24


@jit
def sort_rows(
    codes: IndexArray, offsets: IndexArray, indices: IndexArray, is_inverse: bool
) -> None:
    """List the rows by group: g's run from ``offsets[g + 1]`` to ``offsets[g + 2]``.

    `offsets` holds ``group_count + 3`` zeros. With `is_inverse`, write each row's rank instead,
    which is negative for the code -1.
    """
    for row in range(len(codes)):
        offsets[np.uintp(codes[row] + 3)] += 1
    for index in range(1, len(offsets)):
        offsets[index] += offsets[index - 1]
    skipped_count = offsets[2]
    for row in range(len(codes)):
        bucket = np.uintp(codes[row] + 2)
        rank = offsets[bucket]
        offsets[bucket] = rank + 1
        if is_inverse:
            indices[row] = rank - skipped_count
        else:
            indices[np.uintp(rank)] = row


@jit
def scatter_rows(
    values: RealArray, columns: IndexArray, ranks: IndexArray, out: FloatArray
) -> None:
    """Write ``values[i, columns[j]]`` to ``out[j, ranks[i]]``, unless that rank is negative.

    Unlike a gather by group, it reads each cache line of `values` only once.
    """
    source, target = to_pointer(values.ctypes.data, values), to_pointer(out.ctypes.data, out)
    width, length = values.shape[1], out.shape[1]
    if width == 1:
        for row in range(len(ranks)):
            prefetch(target, ranks[np.uintp(min(row + PREFETCHED_ROWS, len(ranks) - 1))])
            if ranks[row] >= 0:
                target[ranks[row]] = source[row]
        return
    first_column, last_column = columns[0], columns[-1]
    for row in range(len(ranks)):
        prefetch(source, (row + PREFETCHED_ROWS) * width + first_column)
        prefetch(source, (row + PREFETCHED_ROWS) * width + last_column)
        rank = ranks[row]
        if rank >= 0:
            for j in range(len(columns)):
                target[j * length + rank] = source[row * width + columns[j]]


@jit_inline
def _push_value(extremes: Extremes, x: float) -> tuple[Extremes, float]:
    """Return the extremes after adding `x`, and the value that they no longer hold."""
    high, second_high, low, second_low = extremes
    high, x = (high if high > x else x), (high if high < x else x)
    second_high, x = (
        (second_high if second_high > x else x),
        (second_high if second_high < x else x),
    )
    low, x = (low if low < x else x), (low if low > x else x)
    second_low, x = (second_low if second_low < x else x), (second_low if second_low > x else x)
    return (high, second_high, low, second_low), x


@jit_inline
def _add_powers(sums: PowerSums, x: float) -> PowerSums:
    square = x * x
    return sums[0] + x, sums[1] + square, sums[2] + square * x, sums[3] + square * square


@jit_inline
def _summarize_run(
    values: FloatArray, origin: float, extremes: Extremes, sums: PowerSums, checksum: float
) -> tuple[Extremes, PowerSums, float]:
    """Add `values` in vectors, except those vectors that hold a new extreme."""
    pointer, index, zero = to_pointer(values.ctypes.data, values), 0, splat(0.0)
    sum1 = sum2 = sum3 = sum4 = checksums = zero
    while index < len(values):
        low, high = splat(extremes[3]), splat(extremes[1])
        while index + WIDTH <= len(values):
            vector = load(pointer, index, index + WIDTH)
            if is_any_less(vector, low) | is_any_less(high, vector):
                break
            checksums += vector * zero
            vector = vector - splat(origin)
            square = vector * vector
            sum1, sum2 = sum1 + vector, sum2 + square
            sum3, sum4 = sum3 + square * vector, sum4 + square * square
            index += WIDTH
        for offset in range(index, min(index + WIDTH, len(values))):
            checksum += pointer[offset] * 0.0
            extremes, x = _push_value(extremes, pointer[offset])
            sums = _add_powers(sums, x - origin)
        index += WIDTH
    totals = (
        sums[0] + sum_lanes(sum1),
        sums[1] + sum_lanes(sum2),
        sums[2] + sum_lanes(sum3),
        sums[3] + sum_lanes(sum4),
    )
    return extremes, totals, checksum + sum_lanes(checksums)


@jit
def summarize_column(values: FloatArray, edges: IndexArray, fields: FloatArray, first: int) -> None:
    """Summarize the runs of `values` between `edges` into ``fields[:, first + g]``."""
    for group in range(len(edges) - 1):
        start, stop = edges[group], edges[group + 1]
        extremes = (-np.inf, -np.inf, np.inf, np.inf)
        origin = checksum = 0.0
        for index in range(start, min(start + 5, stop)):
            x = values[np.uintp(index)]
            extremes, origin = _push_value(extremes, x)
            checksum += x * 0.0
            if index < start + 2:
                extremes = (extremes[0], extremes[1], np.inf, np.inf)
        sums = (0.0, 0.0, 0.0, 0.0)
        scalar_stop = stop if stop - start < MIN_VECTORIZED_ROWS else start + MIN_PREDICTABLE_ROWS
        for index in range(start + 5, scalar_stop):
            x = values[np.uintp(index)]
            if index < start + MIN_PREDICTABLE_ROWS or not extremes[3] <= x <= extremes[1]:
                checksum += x * 0.0
                extremes, x = _push_value(extremes, x)
            sums = _add_powers(sums, x - origin)
        if scalar_stop < stop:
            extremes, sums, checksum = _summarize_run(
                values[scalar_stop:stop], origin, extremes, sums, checksum
            )
        origin = (origin if stop - start > 4 else 0.0) + checksum
        for field, value in enumerate((*extremes, origin, *sums)):
            fields[field, np.uintp(first + group)] = value


@jit
def sum_rows(values: RealArray, codes: IndexArray, weights: FloatArray, sums: FloatArray) -> None:
    """Add each row times its weight to the row of `sums` for its group."""
    source, target = to_pointer(values.ctypes.data, values), to_pointer(sums.ctypes.data, sums)
    width = values.shape[1]
    for row in range(len(codes)):
        code, weight = codes[row], weights[row]
        if code >= 0 and width == 1:
            target[code] += weight * source[row]
        elif code >= 0:
            for j in range(width):
                target[code * width + j] += weight * source[row * width + j]


@jit_sums
def measure_rows(
    values: RealArray,
    codes: IndexArray,
    centers: FloatArray,
    inverse_scale: FloatArray,
    absolute_sums: FloatArray,
    square_sums: FloatArray,
) -> None:
    """Sum ``|z|`` and ``z**2`` over each row, where z is its scaled deviation from its center."""
    for row in range(len(values)):
        x, center = values[row], centers[max(codes[row], 0)]
        absolute_sum = square_sum = 0.0
        for j in range(len(x)):
            z = abs(x[j] - center[j]) * inverse_scale[j]
            absolute_sum += z
            square_sum += z * z
        absolute_sums[row], square_sums[row] = absolute_sum, square_sum
