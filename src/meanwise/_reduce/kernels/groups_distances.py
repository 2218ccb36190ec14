"""Kernels for the medians of groups, and for the binary exponents of distances from them."""

import numpy as np

from meanwise._jit import jit, jit_inline
from meanwise._reduce.kernels.simd import to_pointer
from meanwise._typing import FloatArray, IndexArray

# The multiplier of Knuth's linear congruential generator, which picks the pivots.
PIVOT_MULTIPLIER = 6364136223846793005


@jit
def select_medians(
    values: FloatArray, edges: IndexArray, scratch: FloatArray, medians: FloatArray
) -> None:
    """Write the lower and upper median of each run between `edges`, and overwrite `values`.

    This quickselect partitions from one buffer into the other, without branches. `scratch` is as
    long as the longest run.
    """
    state = 1
    for run in range(len(edges) - 1):
        count = edges[run + 1] - edges[run]
        source, target = np.intp(values.ctypes.data) + 8 * edges[run], np.intp(scratch.ctypes.data)
        rank, upper_offset, ceiling = (count - 1) // 2, 1 - count % 2, np.inf
        while count > 0:
            x, out = to_pointer(source, values), to_pointer(target, values)
            state = state * PIVOT_MULTIPLIER + 1
            a, b, c = x[(state >> 33 & 2**31 - 1) * count >> 31], x[0], x[count - 1]
            pivot, less_count, stop = max(min(a, b), min(max(a, b), c)), 0, count
            for index in range(count):
                value = x[index]
                out[less_count] = out[stop - 1] = value
                less_count, stop = less_count + (value < pivot), stop - (value > pivot)
            if rank < less_count:
                source, target, count, ceiling = target, source, less_count, pivot
            elif rank >= stop:
                source, target, count, rank = target + 8 * stop, source, count - stop, rank - stop
            else:
                for index in range(stop, count):
                    ceiling = min(ceiling, out[index])
                medians[0, run] = pivot
                medians[1, run] = pivot if rank + upper_offset < stop else ceiling
                break


@jit_inline
def _compute_bits(x: float, center: float, rounding_error: float) -> int:
    distance = abs(x - center)
    distance = distance if distance > rounding_error * abs(center) else 0.0
    return int(np.float64(distance).view(np.int64))


@jit
def count_exponents(
    cells: IndexArray,
    minima: FloatArray,
    maxima: FloatArray,
    counts: FloatArray,
    centers: FloatArray,
    rounding_error: float,
    low: int,
    table: FloatArray,
) -> tuple[int, int]:
    """Count the entries' distances from the `centers` of their `cells`, by biased exponent.

    Zeros go to column 0 of `table`, and the exponent `low` to column 1. Half of `counts` stand at
    each end of an entry; if it is empty, only `minima` are read. If `table` is empty, return the
    range of the exponents of the positive distances instead.
    """
    smallest, largest, width = 2**11, 0, table.shape[1]
    out = to_pointer(table.ctypes.data, table)
    for index in range(len(cells)):
        cell = cells[index]
        center = centers[np.uintp(cell)]
        first = second = _compute_bits(minima[index], center, rounding_error)
        if len(counts):
            second = _compute_bits(maxima[index], center, rounding_error)
        if not width:
            smallest = min(smallest, first >> 52 if first else 2**11)
            smallest = min(smallest, second >> 52 if second else 2**11)
            largest = max(largest, max(first, second) >> 52)
        elif len(counts):
            half = np.floor(counts[index] / 2)
            out[cell * width + max((first >> 52) - low + 1, 0)] += counts[index] - half
            out[cell * width + max((second >> 52) - low + 1, 0)] += half
        else:
            out[cell * width + max((first >> 52) - low + 1, 0)] += 1
    return smallest, largest
