"""Reading dense memory of any real dtype, one cache-sized tile at a time."""

import numpy as np

from meanwise._jit import jit, jit_inline
from meanwise._reduce.kernels.simd import Pointer, Vector, load, store, to_pointer
from meanwise._typing import IndexArray, RealArray

# The address, the stride in bytes of the non-contiguous axis, the type code, n and d.
type Layout = tuple[int, int, int, int, int]

# Type codes. NATIVE values have the dtype of the scratch array, and are read in place.
NATIVE, FLOAT32, INT64, INT32, INT16, INT8, UINT8, FLOAT16, BFLOAT16 = range(9)
# Native rows in separate arrays. The layout's address is that of a table of their addresses.
INDIRECT = 9
# Long rows that are far apart are prefetched along each row, by this many values.
ROW_PREFETCH_VALUES = 128
MIN_ROW_PREFETCH_COLUMNS = 1024

_INTP = np.empty(0, np.intp)
_F32, _I64, _I32, _I16, _I8, _U16, _U8 = (
    np.empty(0, dtype) for dtype in ("f4", "i8", "i4", "i2", "i1", "u2", "u1")
)


@jit_inline
def get_pointer(array: RealArray) -> Pointer:
    return to_pointer(array.ctypes.data, array)


@jit_inline
def add_vector(pointer: Pointer, index: int, stop: int, values: Vector) -> None:
    store(pointer, index, stop, load(pointer, index, stop) + values)


@jit_inline
def add_powers(sums: tuple[Vector, Vector, Vector], y: Vector) -> tuple[Vector, Vector, Vector]:
    square = y * y
    return sums[0] + y, sums[1] + square, sums[2] + square * y


@jit_inline
def get_tile_start(step: int, tile_count: int, tile_rows: int, top_row_count: int) -> int:
    """Return the first row of the tile to read at `step`.

    The last rows are read first. In sorted data, every row would otherwise enter the heap.
    """
    rotation = -(-top_row_count // tile_rows) + (top_row_count > 0)
    return (step - rotation) % tile_count * tile_rows


@jit_inline
def read_row_tile(
    layout: Layout, first_row: int, row_count: int, scratch: RealArray, offsets: Pointer
) -> tuple[Pointer, int]:
    """Return a pointer to `first_row`, and a prefetch distance. Write each row's `offsets`."""
    address, stride, code, _, d = layout
    if code == INDIRECT:
        addresses = to_pointer(address + first_row * _INTP.itemsize, _INTP)
        for i in range(row_count):
            offsets[i] = (addresses[i] - addresses[0]) // scratch.itemsize
        return to_pointer(addresses[0], scratch), ROW_PREFETCH_VALUES
    if code == NATIVE:
        x, step = to_pointer(address + first_row * stride, scratch), stride // scratch.itemsize
    else:
        x, step = get_pointer(scratch), d
        for i in range(row_count):
            destination = to_pointer(scratch.ctypes.data + i * d * scratch.itemsize, scratch)
            _convert_values(address + (first_row + i) * stride, code, 0, d, destination)
    for i in range(row_count):
        offsets[i] = i * step
    is_column_slice = d >= MIN_ROW_PREFETCH_COLUMNS and abs(step) > 2 * d
    return x, ROW_PREFETCH_VALUES if is_column_slice else row_count * step


@jit_inline
def read_column_tile(
    layout: Layout,
    column_table: IndexArray,
    column: int,
    first_row: int,
    row_count: int,
    scratch: RealArray,
) -> Pointer:
    """Return a pointer to `first_row` of `column`, with NaN for null.

    `column_table` is empty, or has each column's address, type code, null bitmap and bit offset.
    """
    address, code, bitmap = layout[0] + column * layout[1], layout[2], 0
    if len(column_table):
        address, code = column_table[column, 0], column_table[column, 1]
        bitmap = column_table[column, 2]
    source, out = to_pointer(address + first_row * scratch.itemsize, scratch), get_pointer(scratch)
    if code != NATIVE:
        _convert_values(address, code, first_row, row_count, out)
        source = out
    if not bitmap:
        return source
    _mask_nulls(
        source, to_pointer(bitmap, _U8), column_table[column, 3] + first_row, row_count, out
    )
    return out


@jit
def _mask_nulls(source: Pointer, bitmap: Pointer, first_bit: int, count: int, out: Pointer) -> None:
    for i in range(count):
        out[i] = source[i]
    for byte in range(first_bit >> 3, (first_bit + count + 7) >> 3):
        if bitmap[byte] != 0xFF:
            for bit in range(max(8 * byte, first_bit), min(8 * byte + 8, first_bit + count)):
                if not int(bitmap[byte]) >> (bit & 7) & 1:
                    out[bit - first_bit] = np.nan


@jit
def _convert_values(address: int, code: int, start: int, count: int, out: Pointer) -> None:
    if code == FLOAT32:
        for k in range(count):
            out[k] = to_pointer(address, _F32)[start + k]
    elif code == INT64:
        for k in range(count):
            out[k] = to_pointer(address, _I64)[start + k]
    elif code == INT32:
        for k in range(count):
            out[k] = to_pointer(address, _I32)[start + k]
    elif code == INT16:
        for k in range(count):
            out[k] = to_pointer(address, _I16)[start + k]
    elif code == INT8:
        for k in range(count):
            out[k] = to_pointer(address, _I8)[start + k]
    elif code == UINT8:
        for k in range(count):
            out[k] = to_pointer(address, _U8)[start + k]
    elif code == BFLOAT16:
        for k in range(count):
            out[k] = np.uint32(to_pointer(address, _U16)[start + k] << 16).view(np.float32)
    else:
        for k in range(count):
            bits = np.uint32(to_pointer(address, _U16)[start + k])
            magnitude = np.uint32(bits & 0x7FFF)
            value = np.uint32((magnitude << 13) + 0x38000000).view(np.float32)
            subnormal = np.float32(np.int32(magnitude)) * np.float32(2.0**-24)
            value = subnormal if magnitude < 0x400 else value
            value = np.float32(np.nan) if magnitude >= 0x7C00 else value
            out[k] = -value if bits & 0x8000 else value
