"""The kernel that summarizes row-major values by group, eight columns at a time."""

import numpy as np

from meanwise._jit import jit, jit_inline
from meanwise._reduce.kernels.simd import (
    WIDTH,
    Vector,
    load,
    prefetch,
    select_less,
    splat,
    store,
    to_pointer,
)
from meanwise._typing import FloatArray, IndexArray, RealArray

type Extremes = tuple[Vector, Vector, Vector, Vector]

# The sums stay in registers for one batch of rows, which the prefetcher must be able to follow.
MIN_BATCH_ROWS = 16
VALUES_PER_BATCH = 2**10
# A vector may span two cache lines. In wider rows, the hardware prefetches the second.
MIN_WIDE_COLUMNS = 64


@jit_inline
def _order_pair(a: Vector, b: Vector) -> tuple[Vector, Vector]:
    return select_less(a, b, a, b), select_less(b, a, a, b)


@jit_inline
def _push_vector(extremes: Extremes, x: Vector) -> tuple[Extremes, Vector]:
    """Return the extremes after adding `x`, and the values that they no longer hold."""
    x, high = _order_pair(extremes[0], x)
    x, second_high = _order_pair(extremes[1], x)
    low, x = _order_pair(extremes[2], x)
    second_low, x = _order_pair(extremes[3], x)
    return (high, second_high, low, second_low), x


@jit
def summarize_row_major(
    values: RealArray,
    order: IndexArray,
    edges: IndexArray,
    fields: FloatArray,
    first: int,
    centers: FloatArray,
    factors: FloatArray,
) -> None:
    """Summarize `values` into ``fields[:, first + g]``, as `summarize_column` does one column.

    Unless `factors` is empty, summarize ``(values[i] - centers[first + g]) * factors[i]``.
    """
    width, address, stride = values.shape[1], np.intp(values.ctypes.data), values.strides[0]
    batch_rows, step = max(VALUES_PER_BATCH // width, MIN_BATCH_ROWS), fields.strides[0] // 8
    zero, infinity, last = splat(0.0), splat(np.inf), len(order) - 1
    for group in range(len(edges) - 1):
        start, stop = edges[group], edges[group + 1]
        out = to_pointer(fields.ctypes.data + (first + group) * fields.strides[1], fields)
        center_row = to_pointer(centers.ctypes.data + (first + group) * 8 * width, centers)
        for j in range(0, width, WIDTH):
            center = load(center_row, j, width) if len(factors) else zero
            extremes = (zero - infinity, zero - infinity, infinity, infinity)
            origin = checksum = zero
            for index in range(start, min(start + 5, stop)):
                prefetch(to_pointer(address + order[min(index + 16, last)] * stride, values), j)
                x = load(to_pointer(address + order[index] * stride, values), j, width)
                if len(factors):
                    x = (x - center) * splat(factors[order[index]])
                extremes, origin = _push_vector(extremes, x)
                checksum += x * zero
                if index < start + 2:
                    extremes = (extremes[0], extremes[1], infinity, infinity)
            origin = (origin if stop - start > 4 else zero) + checksum
            for field, vector in enumerate((*extremes, origin, zero, zero, zero, zero)):
                store(out, field * step + j, field * step + width, vector)
        for batch in range(start + 5, stop, batch_rows):
            for j in range(0, width, WIDTH):
                extremes = (
                    load(out, j, width),
                    load(out, step + j, step + width),
                    load(out, 2 * step + j, 2 * step + width),
                    load(out, 3 * step + j, 3 * step + width),
                )
                origin = load(out, 4 * step + j, 4 * step + width)
                center = load(center_row, j, width) if len(factors) else zero
                sum1 = sum2 = sum3 = sum4 = checksum = zero
                for index in range(batch, min(batch + batch_rows, stop)):
                    upcoming = order[np.uintp(min(index + MIN_BATCH_ROWS, last))]
                    prefetch(to_pointer(address + upcoming * stride, values), j)
                    if width < MIN_WIDE_COLUMNS:
                        prefetch(to_pointer(address + upcoming * stride, values), j + WIDTH - 1)
                    # Lanes past the row's end read the next row, which avoids a masked load.
                    # They are never stored.
                    row = order[np.uintp(index)]
                    x = load(to_pointer(address, values), row * width + j, values.size)
                    if len(factors):
                        x = (x - center) * splat(factors[np.uintp(row)])
                    checksum += x * zero
                    extremes, x = _push_vector(extremes, x)
                    x = x - origin
                    square = x * x
                    sum1, sum2 = sum1 + x, sum2 + square
                    sum3, sum4 = sum3 + square * x, sum4 + square * square
                for field, vector in enumerate((*extremes, origin + checksum)):
                    store(out, field * step + j, field * step + width, vector)
                for power, vector in enumerate((sum1, sum2, sum3, sum4)):
                    offset = (5 + power) * step
                    previous = load(out, offset + j, offset + width)
                    store(out, offset + j, offset + width, previous + vector)
