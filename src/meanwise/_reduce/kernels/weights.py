"""The step of a fused pass between a tile's squared norms and its sums."""

import numpy as np

from meanwise._jit import jit
from meanwise._reduce.kernels.simd import (
    WIDTH,
    is_all_less,
    is_any_less,
    load,
    select_less,
    splat,
    sqrt,
    store,
)
from meanwise._reduce.kernels.tiles import add_vector, get_pointer
from meanwise._typing import FloatArray, IndexArray

# The modes of a pass: sum with the given weights; compute only the squared norms; clip each row
# at the limit; or exclude the rows whose norm exceeds the limit.
SUM, NORMS, CLIP, EXCLUDE = range(4)
COUNTER_COUNT = 7

_MAX_FLOAT = float(np.finfo(np.float64).max)


@jit
def compute_row_weights(
    tile_values: FloatArray,
    first_row: int,
    row_count: int,
    weights: FloatArray,
    mode: int,
    limit: float,
    counters: FloatArray,
    top_squared_norms: FloatArray,
    top_indices: IndexArray,
) -> bool:
    """Replace the squared norms in `tile_values` with row weights, as `apply_norm_limit` does.

    Return whether every weight is 1. `tile_values` has `WIDTH` spare elements. The rows of
    `counters`, which has one column per lane, accumulate the numbers of rows that are active, hold
    NaN, are infinite and are clipped, and the sums of three powers of the weights.
    `top_squared_norms` is a min-heap.
    """
    out, totals, zero, one = get_pointer(tile_values), get_pointer(counters), splat(0.0), splat(1.0)
    if mode == SUM:
        for i in range(row_count):
            out[i] = weights[np.uintp(first_row + i)] if len(weights) else 1.0
        return not len(weights)
    store(out, row_count, row_count + WIDTH, zero)
    given, stop, active, clipped = get_pointer(weights), first_row + row_count, zero, zero
    if len(weights):
        for i in range(0, row_count, WIDTH):
            weight = load(given, first_row + i, stop)
            square = load(out, i, i + WIDTH) * weight * weight
            store(out, i, i + WIDTH, select_less(zero, weight, square, zero))
            active += select_less(zero, weight, one, zero)
        add_vector(totals, 0, WIDTH, active)
    else:
        totals[0] += row_count
    squared_limit, is_unit = splat(limit * limit), not len(weights)
    # A vector of rows below this bound is neither ranked nor checked for NaN and infinity.
    bound = splat(top_squared_norms[0] if len(top_indices) else np.inf)
    i = 0
    while i < row_count:
        if not len(weights) and (mode != CLIP or is_unit):
            skip_bound = select_less(bound, squared_limit, bound, squared_limit)
            while i + WIDTH < row_count and is_all_less(load(out, i, i + WIDTH), skip_bound):
                store(out, i, i + WIDTH, one)
                i += WIDTH
        square = load(out, i, i + WIDTH)
        weight = load(given, first_row + i, stop) if len(weights) else one
        if not is_all_less(square, bound):
            if len(top_indices):
                for k in range(i, min(i + WIDTH, row_count)):
                    if out[k] > top_squared_norms[0] and (not len(weights) or given[first_row + k]):
                        _replace_root(top_squared_norms, top_indices, out[k], first_row + k)
                bound = splat(top_squared_norms[0])
            if not is_all_less(square, splat(np.inf)):
                is_nan = select_less(splat(-1.0), square, zero, one)
                add_vector(totals, WIDTH, 2 * WIDTH, is_nan)
                is_infinite = select_less(splat(_MAX_FLOAT), square, one, zero)
                add_vector(totals, 2 * WIDTH, 3 * WIDTH, is_infinite)
                weight = select_less(square, splat(np.inf), weight, zero)
                square, is_unit = select_less(square, splat(np.inf), square, zero), False
        # After one clipped row, a branch would be mispredicted too often to save time.
        if (mode == CLIP and not is_unit) or is_any_less(squared_limit, square):
            ratio = splat(limit) / sqrt(square) if mode == CLIP else zero
            weight, is_unit = weight * select_less(squared_limit, square, ratio, one), False
            clipped += select_less(squared_limit, square, one, zero)
        store(out, i, i + WIDTH, weight)
        i += WIDTH
    if is_unit:
        for k in range(4, COUNTER_COUNT):
            totals[k * WIDTH] += row_count
        return True
    sum1 = sum2 = sum3 = zero
    for i in range(0, row_count, WIDTH):
        weight = load(out, i, row_count)
        sum1, sum2, sum3 = sum1 + weight, sum2 + weight * weight, sum3 + weight * weight * weight
    for k, value in enumerate((clipped, sum1, sum2, sum3)):
        add_vector(totals, (3 + k) * WIDTH, counters.size, value)
    return False


@jit
def _replace_root(heap: FloatArray, row_indices: IndexArray, key: float, row_index: int) -> None:
    parent, child = 0, 1
    while child < len(heap):
        child += child + 1 < len(heap) and heap[child + 1] < heap[child]
        if heap[child] >= key:
            break
        heap[parent], row_indices[parent] = heap[child], row_indices[child]
        parent, child = child, 2 * child + 1
    heap[parent], row_indices[parent] = key, row_index
