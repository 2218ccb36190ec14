"""Row norms, row weights and column sums in one read."""

import triton
import triton.language as tl

from meanwise._reduce.engines.triton.kernels.tiles import INFINITY, load_weights


@triton.jit
def compute_clipped_sums(
    x: tl.tensor,
    parameters: tl.tensor,
    weights: tl.tensor,
    out: tl.tensor,
    tile_maxima: tl.tensor,
    row_count: tl.tensor,
    column_count: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    CLIP: tl.constexpr,
    ALIGNMENT: tl.constexpr,
    UNROLL: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:
    """Compute norms, weights and sums in one read of rows that have at most `TILE_COLUMNS` values.

    `parameters` holds the center, the inverse scale and the limit. A row of `out` gets the sums
    and then the counters of `kernels.weights`. `tile_maxima`, unless None, gets the largest squared
    norm of each ``UNROLL * TILE_ROWS`` rows.
    """
    # Both are multiples of `ALIGNMENT` already. Knowing that, the compiler emits vector loads.
    row_stride = row_stride // ALIGNMENT * ALIGNMENT
    column_count = column_count // ALIGNMENT * ALIGNMENT
    program, columns = tl.program_id(0).to(tl.int64), tl.arange(0, TILE_COLUMNS)[None, None, :]
    mask = columns < column_count
    center = tl.load(parameters + columns, mask=mask, other=0)
    inverse_scale = tl.load(parameters + column_count + columns, mask=mask, other=0)
    limit = tl.load(parameters + 2 * column_count)
    # Each thread holds all `UNROLL` rows of its columns, so a sum over axis 0 needs no exchange.
    lanes = tl.arange(0, UNROLL)[:, None, None] * TILE_ROWS + tl.arange(0, TILE_ROWS)[None, :, None]
    sum1 = tl.zeros((TILE_ROWS, TILE_COLUMNS), tl.float64)
    sum2, sum3 = tl.zeros_like(sum1), tl.zeros_like(sum1)
    weight1 = tl.zeros((TILE_ROWS, 1), tl.float64)
    weight2, weight3 = tl.zeros_like(weight1), tl.zeros_like(weight1)
    active = tl.zeros((TILE_ROWS, 1), tl.int32)
    finite, infinite, clipped = active, active, active
    tile_count = tl.cdiv(row_count, UNROLL * TILE_ROWS)
    for tile in tl.range(program, tile_count, tl.num_programs(0), num_stages=STAGES):
        rows = tile * (UNROLL * TILE_ROWS) + lanes.to(tl.int64)
        pointers = x + rows * row_stride + columns.to(tl.int64) * column_stride
        y = tl.load(pointers, mask=(rows < row_count) & mask, other=0).to(tl.float64) - center
        z, weight = y * inverse_scale, load_weights(weights, rows, row_count)
        square = tl.sum(z * z, 2, keep_dims=True) * weight * weight
        is_active = weight > 0
        is_finite = is_active & (square < INFINITY)
        is_over = is_finite & (square > limit * limit)
        if tile_maxima is not None:
            tl.store(tile_maxima + tile, tl.max(tl.where(is_active & (square >= 0), square, -1)))
        if CLIP:
            weight = tl.where(is_over, weight * limit * tl.rsqrt(square), weight)
            weight = tl.where(is_finite, weight, 0)
            sum1 += tl.sum(tl.where(is_finite, y, 0) * weight, 0)
        else:
            weight = tl.where(is_finite & ~is_over, weight, 0)
            y = tl.where(weight > 0, z if weights is None else z * weight, 0)
            sum1 += tl.sum(y, 0)
            sum2 += tl.sum(y * y, 0)
            sum3 += tl.sum(y * y * y, 0)
        weight1 += tl.sum(weight, 0)
        weight2 += tl.sum(weight * weight, 0)
        weight3 += tl.sum(weight * weight * weight, 0)
        active += tl.sum(is_active.to(tl.int32), 0)
        finite += tl.sum(is_finite.to(tl.int32), 0)
        infinite += tl.sum((is_active & (square == INFINITY)).to(tl.int32), 0)
        clipped += tl.sum(is_over.to(tl.int32), 0)
    sums, power_count = (sum1, sum2, sum3), 1 if CLIP else 3
    out += program * (power_count * column_count + 7)
    for k in tl.static_range(1 if CLIP else 3):
        indices = tl.arange(0, TILE_COLUMNS)
        tl.store(out + k * column_count + indices, tl.sum(sums[k], 0), mask=indices < column_count)
    counters = active, finite, weight1, weight2, weight3, infinite, clipped
    for k in tl.static_range(7):
        tl.store(out + power_count * column_count + k, tl.sum(counters[k].to(tl.float64)))
