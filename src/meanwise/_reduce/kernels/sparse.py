"""Passes over the stored values of a CSR or CSC matrix, whose indices are known to be in range.

Each kernel reads the rows (CSR) or columns (CSC) from `start` to `stop`. What a CSR kernel needs of
one column is in one record, so that a stored value costs one cache miss, which is prefetched.
"""

import numpy as np

from meanwise._jit import jit, jit_inline
from meanwise._reduce.kernels.simd import Pointer, prefetch
from meanwise._reduce.kernels.tiles import get_pointer
from meanwise._typing import FloatArray, IndexArray, RealArray

# The matrix's indptr, indices and data.
type Compressed = tuple[RealArray, RealArray, RealArray]
# The column, the row and the value of each stored value.
type Entries = tuple[RealArray, RealArray, RealArray]
# Sums of the first three powers, or three values in descending order.
type Triple = tuple[float, float, float]

RECORD_SIZE = 8
PREFETCH_DISTANCE = 24


@jit_inline
def _get_pointers(matrix: Compressed) -> tuple[Pointer, Pointer, Pointer]:
    return get_pointer(matrix[0]), get_pointer(matrix[1]), get_pointer(matrix[2])


@jit_inline
def _load_triple(fields: Pointer, index: int) -> Triple:
    return fields[index], fields[index + 1], fields[index + 2]


@jit_inline
def _store_triple(fields: Pointer, index: int, values: Triple) -> None:
    fields[index], fields[index + 1], fields[index + 2] = values


@jit
def add_csr_squares(
    matrix: Compressed, start: int, stop: int, records: FloatArray, out: FloatArray
) -> None:
    """Add ``z**2 - offset`` of each stored value to its row of `out`.

    A record holds the center, the inverse scale, the offset and padding.
    """
    (pointers, indices, data), fields = _get_pointers(matrix), get_pointer(records)
    last = len(matrix[1]) - 1
    for i in range(start, stop):
        total = 0.0
        for k in range(pointers[i], pointers[i + 1]):
            prefetch(fields, 4 * indices[min(k + PREFETCH_DISTANCE, last)])
            center, inverse_scale, offset = _load_triple(fields, 4 * indices[k])
            z = (data[k] - center) * inverse_scale
            total += z * z - offset
        out[i] += total


@jit
def add_csc_squares(
    matrix: Compressed, start: int, stop: int, records: FloatArray, out: FloatArray
) -> None:
    (pointers, indices, data), totals = _get_pointers(matrix), get_pointer(out)
    for j in range(start, stop):
        center, inverse_scale, offset = _load_triple(get_pointer(records), 4 * j)
        for k in range(pointers[j], pointers[j + 1]):
            z = (data[k] - center) * inverse_scale
            totals[indices[k]] += z * z - offset


@jit
def sum_csr_powers(
    matrix: Compressed,
    start: int,
    stop: int,
    center: FloatArray,
    inverse_scale: FloatArray,
    bounds: FloatArray,
    weights: FloatArray,
    records: FloatArray,
    out: FloatArray,
) -> None:
    """Write each column's sums of (weight z)**k to the one or three rows of `out`.

    With one row, `inverse_scale` is unused. `bounds` is empty, or has each column's lower and upper
    bound in a row. `records` is scratch memory for the center, the inverse scale, and the sums of
    (weight z)**k and of weight**k.
    """
    (pointers, indices, data), fields = _get_pointers(matrix), get_pointer(records)
    last, size, limits = len(matrix[1]) - 1, records.shape[1], get_pointer(bounds)
    weight_index, total_weights = 2 + len(out), (0.0, 0.0, 0.0)
    for j in range(len(center)):
        fields[size * j], fields[size * j + 1] = (
            center[j],
            inverse_scale[j] if len(out) > 1 else 1.0,
        )
        for field in range(2, size):
            fields[size * j + field] = 0.0
    for i in range(start, stop):
        if not (weight := weights[i] if len(weights) else 1.0):
            continue
        total_weights = _add_powers(total_weights, weight)
        for k in range(pointers[i], pointers[i + 1]):
            upcoming, j = indices[min(k + PREFETCH_DISTANCE, last)], size * indices[k]
            prefetch(fields, size * upcoming)
            value = float(data[k])
            if len(bounds):
                prefetch(limits, 2 * upcoming)
                value = _clamp_value(value, limits, indices[k])
            y = (value - fields[j]) * fields[j + 1] * weight
            if len(out) == 1:
                fields[j + 2] += y
                fields[j + 3] += weight
            else:
                _store_triple(fields, j + 2, _add_powers(_load_triple(fields, j + 2), y))
                _store_triple(fields, j + 5, _add_powers(_load_triple(fields, j + 5), weight))
    for j in range(len(center)):
        zero = _clamp_value(0.0, limits, j) if len(bounds) else 0.0
        z = power = (zero - center[j]) * fields[size * j + 1]
        for k in range(len(out)):
            zero_weight = total_weights[k] - fields[size * j + weight_index + k]
            out[k, j] = _add_zeros(fields[size * j + 2 + k], zero_weight, power)
            power *= z


@jit
def sum_csc_powers(
    matrix: Compressed,
    start: int,
    stop: int,
    center: FloatArray,
    inverse_scale: FloatArray,
    bounds: FloatArray,
    weights: FloatArray,
    row_count: int,
    out: FloatArray,
) -> None:
    """Do as `sum_csr_powers` does, for the columns from `start` to `stop`."""
    (pointers, indices, data), limits = _get_pointers(matrix), get_pointer(bounds)
    unit_count = 0.0 if len(weights) else float(row_count)
    totals = unit_count, unit_count, unit_count
    for weight in weights:
        totals = _add_powers(totals, weight)
    for j in range(start, stop):
        column_center, factor = center[j], inverse_scale[j] if len(out) > 1 else 1.0
        sums = stored = (0.0, 0.0, 0.0)
        for k in range(pointers[j], pointers[j + 1]):
            if weight := get_pointer(weights)[indices[k]] if len(weights) else 1.0:
                value = _clamp_value(data[k], limits, j) if len(bounds) else data[k]
                sums = _add_powers(sums, (value - column_center) * factor * weight)
                stored = _add_powers(stored, weight)
        z = ((_clamp_value(0.0, limits, j) if len(bounds) else 0.0) - column_center) * factor
        out[0, j] = _add_zeros(sums[0], totals[0] - stored[0], z)
        if len(out) > 1:
            out[1, j] = _add_zeros(sums[1], totals[1] - stored[1], z * z)
            out[2, j] = _add_zeros(sums[2], totals[2] - stored[2], z * z * z)


@jit_inline
def _clamp_value(value: float, limits: Pointer, column: int) -> float:
    low, high = limits[2 * column], limits[2 * column + 1]
    value = low if value < low else value
    return high if value > high else value


@jit_inline
def _add_powers(sums: Triple, y: float) -> Triple:
    return sums[0] + y, sums[1] + y * y, sums[2] + y * y * y


@jit_inline
def _add_zeros(stored_sum: float, zero_weight: float, power: float) -> float:
    """Both sums of weights run in row order, so `zero_weight` is exactly 0 in a full column."""
    return stored_sum + zero_weight * power if zero_weight > 0 else stored_sum


@jit
def find_csr_extremes(
    matrix: Compressed,
    start: int,
    stop: int,
    weights: FloatArray,
    records: FloatArray,
    out: FloatArray,
) -> None:
    """Write each column's three largest and three smallest values to `out`.

    `records` is scratch memory for the largest values, the negated smallest ones, and a count.
    """
    (pointers, indices, data), fields = _get_pointers(matrix), get_pointer(records)
    last, active_count = len(matrix[1]) - 1, 0
    for j in range(len(records)):
        for field in range(RECORD_SIZE):
            fields[RECORD_SIZE * j + field] = -np.inf if field < 6 else 0.0
    for i in range(start, stop):
        if len(weights) and not weights[i]:
            continue
        active_count += 1
        for k in range(pointers[i], pointers[i + 1]):
            prefetch(fields, RECORD_SIZE * indices[min(k + PREFETCH_DISTANCE, last)])
            j, value = RECORD_SIZE * indices[k], float(data[k])
            _store_triple(fields, j, _insert_value(_load_triple(fields, j), value))
            _store_triple(fields, j + 3, _insert_value(_load_triple(fields, j + 3), -value))
            fields[j + 6] += 1
    for j in range(len(records)):
        high, low = _load_triple(fields, RECORD_SIZE * j), _load_triple(fields, RECORD_SIZE * j + 3)
        _write_extremes(high, low, active_count - int(fields[RECORD_SIZE * j + 6]), out, j)


@jit
def find_csc_extremes(
    matrix: Compressed,
    start: int,
    stop: int,
    weights: FloatArray,
    active_count: int,
    out: FloatArray,
) -> None:
    pointers, indices, data = _get_pointers(matrix)
    for j in range(start, stop):
        high = low = (-np.inf, -np.inf, -np.inf)
        zero_count = active_count
        for k in range(pointers[j], pointers[j + 1]):
            if not len(weights) or get_pointer(weights)[indices[k]]:
                value, zero_count = float(data[k]), zero_count - 1
                high, low = _insert_value(high, value), _insert_value(low, -value)
        _write_extremes(high, low, zero_count, out, j)


@jit
def merge_extremes(out: FloatArray, other: FloatArray) -> FloatArray:
    for j in range(out.shape[1]):
        high, low = (out[0, j], out[1, j], out[2, j]), (-out[3, j], -out[4, j], -out[5, j])
        for k in range(3):
            high, low = _insert_value(high, other[k, j]), _insert_value(low, -other[3 + k, j])
        _write_extremes(high, low, 0, out, j)
    return out


@jit_inline
def _insert_value(top: Triple, value: float) -> Triple:
    """These conditional expressions compile to instructions that have no branch."""
    first, second, third = top
    rest = first if first < value else value
    last = second if second < rest else rest
    return (
        value if value > first else first,
        rest if rest > second else second,
        last if last > third else third,
    )


@jit_inline
def _write_extremes(high: Triple, low: Triple, zero_count: int, out: FloatArray, j: int) -> None:
    for k in range(3):
        zero = 0.0 if k < zero_count else -np.inf
        high, low = _insert_value(high, zero), _insert_value(low, zero)
    out[0, j], out[1, j], out[2, j] = high
    out[3, j], out[4, j], out[5, j] = 0.0 - low[0], 0.0 - low[1], 0.0 - low[2]


@jit
def count_tile_values(indices: RealArray, shift: int, counts: IndexArray) -> None:
    """Count the `indices` in each tile of ``2**shift`` columns."""
    for column in indices:
        counts[np.uintp(column >> shift)] += 1


@jit
def partition_by_tile(
    matrix: Compressed, start: int, stop: int, shift: int, offsets: IndexArray, out: Entries
) -> None:
    """Append each stored value of a CSR matrix to `out` at the offset of its tile."""
    (pointers, indices, data), (columns, rows, values) = _get_pointers(matrix), _get_pointers(out)
    for i in range(start, stop):
        for k in range(pointers[i], pointers[i + 1]):
            column, value = indices[k], data[k]
            offset = offsets[np.uintp(column >> shift)]
            offsets[np.uintp(column >> shift)] = offset + 1
            columns[offset], rows[offset], values[offset] = column, i, value
            # There are too many streams for the processor to detect.
            prefetch(columns, offset + 16)
            prefetch(rows, offset + 16)
            prefetch(values, offset + 8)


@jit
def sort_tiles(
    entries: Entries, edges: IndexArray, first_tile: int, shift: int, pointers: RealArray
) -> None:
    """Sort the rows and values between each pair of `edges` by column, and write `pointers`."""
    (columns, rows, values), max_size = _get_pointers(entries), 0
    for tile in range(len(edges) - 1):
        max_size = max(max_size, edges[tile + 1] - edges[tile])
    offsets, mask = np.empty(1 << shift, np.intp), (1 << shift) - 1
    old_rows, old_values = (
        np.empty(max_size, entries[1].dtype),
        np.empty(max_size, entries[2].dtype),
    )
    for tile in range(len(edges) - 1):
        start, first_column = edges[tile], (first_tile + tile) << shift
        size, offset = edges[tile + 1] - start, start
        for j in range(len(offsets)):
            offsets[j] = 0
        for k in range(size):
            old_rows[k], old_values[k] = rows[start + k], values[start + k]
            offsets[np.uintp(columns[start + k] & mask)] += 1
        for j in range(min(len(offsets), len(pointers) - first_column)):
            pointers[first_column + j] = offset
            offsets[j], offset = offset, offset + offsets[j]
        for k in range(size):
            column, row, value = np.uintp(columns[start + k] & mask), old_rows[k], old_values[k]
            offset = offsets[column]
            offsets[column], rows[offset], values[offset] = offset + 1, row, value
