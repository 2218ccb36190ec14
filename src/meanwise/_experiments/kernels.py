"""Compiled forms of the loops that dominate a large comparison."""

import numpy as np
from numpy.typing import NDArray

from meanwise._jit import jit, jit_inline, jit_sums
from meanwise._typing import BoolArray, FloatArray, IndexArray, RealArray

ROWS_PER_CHUNK = 512
ROWS_PER_SUM = 2048


@jit
def split_cell_rows(
    codes: NDArray[np.int8],
    bounds: FloatArray,
    sums: FloatArray,
    first_column: FloatArray,
    second_column: FloatArray | None,
    third_column: FloatArray | None,
) -> IndexArray:
    """`split_rows` for up to three columns, which have the length of their cells' `codes`.

    `bounds` has shape (cells, 4, p). With u = (1, x, y, z), ``sums[cell, i, j, k]`` for i <= j <= k
    receives the sum of ``u[i] * u[j] * u[k]``, and ``sums[cell, j, 0, 0]`` the count of
    ``u[j] != 0``.
    """
    retained, count = np.empty(4 * ROWS_PER_SUM, np.intp), 0
    flags = np.empty(ROWS_PER_SUM, np.uint8)
    for start in range(0, len(codes), ROWS_PER_SUM):
        size = min(ROWS_PER_SUM, len(codes) - start)
        for index in range(ROWS_PER_SUM):
            flags[index] = 0
        for code in range(len(bounds)):
            _add_cell_rows(
                codes, np.int8(code), start, size, bounds[code], sums[code], flags,
                first_column, second_column, third_column,
            )  # fmt: skip
        if count + ROWS_PER_SUM >= len(retained):
            previous, retained = retained, np.empty(2 * len(retained), np.intp)
            for index in range(count):
                retained[index] = previous[index]
        count = _append_flagged(flags, size, start, retained, count)
    return retained[:count]


@jit_sums
def _add_cell_rows(
    codes: NDArray[np.int8],
    code: np.int8,
    start: int,
    size: int,
    bounds: FloatArray,
    sums: FloatArray,
    flags: NDArray[np.uint8],
    first_column: FloatArray,
    second_column: FloatArray | None,
    third_column: FloatArray | None,
) -> None:
    """Mask the rows of other cells, which vectorizes and so costs less than skipping them."""
    x_center, x_low, x_high, x_factor = _get_bounds(bounds, 0)
    y_center, y_low, y_high, y_factor = _get_bounds(bounds, min(1, bounds.shape[1] - 1))
    z_center, z_low, z_high, z_factor = _get_bounds(bounds, bounds.shape[1] - 1)
    sx = sxx = sxxx = sy = sxy = syy = sxxy = sxyy = syyy = 0.0
    sz = sxz = syz = szz = sxxz = sxyz = syyz = sxzz = syzz = szzz = 0.0
    body_count = x_count = y_count = z_count = 0
    for index in range(size):
        row = np.uintp(start + index)
        is_member = codes[row] == code
        x = y = z = first_column[row]
        is_outside = (x < x_low) | (x > x_high)
        if second_column is not None:
            y = second_column[row]
            is_outside |= (y < y_low) | (y > y_high)
        if third_column is not None:
            z = third_column[row]
            is_outside |= (z < z_low) | (z > z_high)
        flags[index] |= is_member & is_outside
        is_summed = is_member & (not is_outside)
        x = (x - x_center) * x_factor if is_summed else 0.0
        xx, body_count = x * x, body_count + is_summed
        sx, sxx, sxxx, x_count = sx + x, sxx + xx, sxxx + xx * x, x_count + (x != 0)
        if second_column is not None:
            y = (y - y_center) * y_factor if is_summed else 0.0
            xy, yy = x * y, y * y
            sy, sxy, syy, y_count = sy + y, sxy + xy, syy + yy, y_count + (y != 0)
            sxxy, sxyy, syyy = sxxy + xx * y, sxyy + xy * y, syyy + yy * y
            if third_column is not None:
                z = (z - z_center) * z_factor if is_summed else 0.0
                zz, z_count = z * z, z_count + (z != 0)
                sz, sxz, syz, szz = sz + z, sxz + x * z, syz + y * z, szz + zz
                sxxz, sxyz, syyz = sxxz + xx * z, sxyz + xy * z, syyz + yy * z
                sxzz, syzz, szzz = sxzz + x * zz, syzz + y * zz, szzz + z * zz
    totals = (
        *(float(body_count), sx, sy, sz, sxx, sxy, sxz, syy, syz, szz),
        *(sxxx, sxxy, sxxz, sxyy, sxyz, sxzz, syyy, syyz, syzz, szzz),
    )
    term = 0
    for i in range(4):
        for j in range(i, 4):
            for k in range(j, 4):
                sums[i, j, k] += totals[term]
                term += 1
    sums[1, 0, 0] += x_count
    sums[2, 0, 0] += y_count
    sums[3, 0, 0] += z_count


@jit_inline
def _get_bounds(bounds: FloatArray, column: int) -> tuple[float, float, float, float]:
    return bounds[0, column], bounds[1, column], bounds[2, column], 1 / bounds[3, column]


@jit
def split_rows(
    values: FloatArray,
    bounds: FloatArray,
    first: FloatArray,
    second: FloatArray,
    third: FloatArray,
    untied_counts: FloatArray,
) -> IndexArray:
    """Add the rows within `bounds` to the sums, and return the flat indices of the others.

    `values` has shape (M, p, n). `bounds` holds center, low, high and scale, each of shape (M, p).
    """
    metric_count, width, row_count = values.shape
    retained, count = np.empty(metric_count * row_count + 8, np.intp), 0
    flags, chunk = np.empty(ROWS_PER_CHUNK, np.uint8), np.empty((width, ROWS_PER_CHUNK))
    for m in range(metric_count):
        for start in range(0, row_count, ROWS_PER_CHUNK):
            size = min(ROWS_PER_CHUNK, row_count - start)
            for i in range(ROWS_PER_CHUNK):
                flags[i] = 0
            for j in range(width):
                column, low, high = values[m, j, start:], bounds[1, m, j], bounds[2, m, j]
                for i in range(size):
                    flags[i] |= (column[i] < low) | (column[i] > high)
            count = _append_flagged(flags, size, m * row_count + start, retained, count)
            for j in range(width):
                column, deviations = values[m, j, start:], chunk[j]
                center, inverse_scale, untied = bounds[0, m, j], 1 / bounds[3, m, j], 0
                for i in range(size):
                    deviation = (column[i] - center) * inverse_scale
                    deviations[i] = deviation = 0.0 if flags[i] else deviation
                    untied += deviation != 0
                untied_counts[m, j] += untied
            _add_products(chunk, size, first[m], second[m], third[m])
    return retained[:count]


@jit
def _append_flagged(
    flags: NDArray[np.uint8], size: int, offset: int, indices: IndexArray, count: int
) -> int:
    """Append ``offset + i`` for each flag i that is set. Most words of eight flags are zero."""
    words = flags.view(np.uint64)
    for word in range((size + 7) // 8):
        if words[word]:
            for i in range(8 * word, 8 * word + 8):
                indices[np.uintp(count)] = offset + i
                count += flags[i]
    return count


@jit_sums
def _add_products(
    chunk: FloatArray, size: int, first: FloatArray, second: FloatArray, third: FloatArray
) -> None:
    for a in range(len(chunk)):
        for b in range(a, len(chunk)):
            for c in range(b, len(chunk)):
                x, y, z = chunk[a], chunk[b], chunk[c]
                singles = pairs = triples = 0.0
                for i in range(size):
                    singles += x[i]
                    pairs += x[i] * y[i]
                    triples += x[i] * y[i] * z[i]
                if a == c:
                    first[a] += singles
                if b == c:
                    second[a, b] = second[b, a] = second[a, b] + pairs
                total = third[a, b, c] + triples
                third[a, b, c] = third[a, c, b] = third[b, a, c] = total
                third[b, c, a] = third[c, a, b] = third[c, b, a] = total


@jit
def find_selected_values(indices: RealArray, is_selected: BoolArray) -> IndexArray:
    """``np.flatnonzero(is_selected[indices])``, which touches only the memory that it returns."""
    positions, count = np.empty(len(indices) + 1, np.intp), 0
    for position in range(len(indices)):
        positions[np.uintp(count)] = position
        count += is_selected[np.uintp(indices[position])]
    return positions[:count]
