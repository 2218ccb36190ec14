"""The memory layout of an array or a frame, described for the kernels."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from meanwise._data.blocks import (
    BFloat16Array,
    ChunkTable,
    Column,
    FrameColumns,
    Matrix,
    NestedRows,
    convert_column,
)
from meanwise._data.host import to_host
from meanwise._reduce.kernels import tiles
from meanwise._threads import split_range
from meanwise._typing import IndexArray

VALUES_PER_COPY = 2**20
# Shorter chunks of an Arrow column cost more to look up than to concatenate.
MIN_CHUNK_ROWS = 4096

_TYPE_CODES = {
    np.dtype(name): code
    for name, code in {
        "float64": tiles.NATIVE,
        "float32": tiles.FLOAT32,
        "float16": tiles.FLOAT16,
        "int64": tiles.INT64,
        "int32": tiles.INT32,
        "int16": tiles.INT16,
        "int8": tiles.INT8,
        "uint8": tiles.UINT8,
        "bool": tiles.UINT8,
    }.items()
}
_ARROW_FLOATS = {"float64": "double", "float32": "float", "float16": "halffloat"}
_ARROW_DTYPES = {_ARROW_FLOATS.get(t.name, t.name): t for t in _TYPE_CODES if t.kind != "b"}
_NO_COLUMN_TABLE = np.empty((0, 4), np.intp)


class StridedBuffer:
    """Memory that the kernels can read in place. `owner` keeps it alive while they do."""

    __slots__ = ("column_table", "is_row_major", "layout", "owner", "scratch", "tile_rows")

    def __init__(
        self,
        owner: object,
        layout: tiles.Layout,
        is_row_major: bool,
        column_table: IndexArray = _NO_COLUMN_TABLE,
    ) -> None:
        address, stride, code, n, d = layout
        is_narrow = code in (tiles.FLOAT32, tiles.FLOAT16, tiles.BFLOAT16)
        code = tiles.NATIVE if code == tiles.FLOAT32 else code
        self.owner, self.is_row_major, self.column_table = owner, is_row_major, column_table
        self.layout = (address, stride, code, n, d)
        self.tile_rows = _select_tile_rows(d, is_row_major)
        size = self.tile_rows * (
            d * (code not in (tiles.NATIVE, tiles.INDIRECT)) if is_row_major else 1
        )
        self.scratch = np.empty(size, np.float32 if is_narrow else np.float64)


# A range of the block's rows, and their memory.
type RowBuffer = tuple[slice, StridedBuffer]


class _ColumnChunks(NamedTuple):
    """Each chunk's first row, and its entry in a `ChunkTable` as a tuple of four sequences."""

    owner: Column
    itemsize: int
    starts: list[int]
    fields: tuple[list[int], ...]


def find_buffers(values: Matrix, *, row_major: bool) -> list[RowBuffer] | None:
    """Return buffers that cover `values`, or None if the kernels cannot read it in place."""
    if isinstance(values, FrameColumns):
        return None if row_major else _build_frame_buffers(values)
    if isinstance(values, NestedRows):
        return _find_leaf_buffers(values)
    n, d = values.shape
    if isinstance(values, BFloat16Array):
        values, code = values.bits, tiles.BFLOAT16
    elif (code := _TYPE_CODES.get(values.dtype, -1)) < 0 or not values.flags.aligned:
        return None
    (row_stride, column_stride), itemsize = values.strides, values.itemsize
    if row_stride == itemsize and not row_major and (column_stride != itemsize or d == 1):
        stride, is_row_major = column_stride, False
    elif column_stride == itemsize or d == 1:
        stride, is_row_major = row_stride, True
    else:
        return None
    layout = (values.ctypes.data, stride, code, n, d)
    return [(slice(0, n), StridedBuffer(values, layout, is_row_major))]


def iter_copied_buffers(values: Matrix, *, row_major: bool) -> Iterator[RowBuffer]:
    """Yield copies of ranges of rows, made one at a time."""
    n, d = values.shape
    for rows in split_range(n, n if n * d <= 2 * VALUES_PER_COPY else max(VALUES_PER_COPY // d, 8)):
        part = to_host(values[rows, :])
        is_row_major = row_major or abs(part.strides[1]) < abs(part.strides[0])
        dtype = np.float32 if part.dtype == np.float32 else np.float64
        copy = np.require(part, dtype, ["C" if is_row_major else "F", "ALIGNED"])
        for _, buffer in find_buffers(copy, row_major=row_major) or []:
            yield rows, buffer


def _select_tile_rows(column_count: int, is_row_major: bool) -> int:
    if is_row_major:
        return min(max(1024 // column_count * 4, 8), 64)
    return 512 if 128 < column_count <= 256 else 1024 if column_count <= 2048 else 4096


def _find_leaf_buffers(values: NestedRows) -> list[RowBuffer] | None:
    """Return a buffer if `values` lies within one leaf of contiguous floats of one dtype."""
    vectors = values.leaves[0]
    dtype = getattr(vectors[0], "dtype", None)
    if (
        len(values.leaves) > 1
        or not all(
            isinstance(vector, np.ndarray)
            and vector.dtype == dtype
            and (flags := vector.flags).c_contiguous
            and flags.aligned
            for vector in vectors
        )
        or dtype not in (np.float32, np.float64)
    ):
        return None
    addresses = np.array([vector.ctypes.data for vector in vectors], np.intp)
    layout = (addresses.ctypes.data, 0, tiles.INDIRECT, *values.shape)
    buffer = StridedBuffer((vectors, addresses), layout, True)
    buffer.scratch = np.empty(0, vectors[0].dtype)
    return [(slice(0, len(vectors)), buffer)]


def _build_frame_buffers(values: FrameColumns) -> list[RowBuffer]:
    table, d = resolve_chunk_table(values), values.shape[1]
    return [
        (slice(a, b), StridedBuffer(table, (0, 0, tiles.NATIVE, b - a, d), False, entries))
        for (a, b), entries in zip(pairwise(table.edges.tolist()), table.entries, strict=True)
    ]


def resolve_chunk_table(values: FrameColumns) -> ChunkTable:
    """Return the `chunk_table` of `values`, which is built on first use."""
    if values.chunk_table is not None:
        return values.chunk_table
    owners, itemsizes, starts, fields = zip(*map(_describe_chunks, values.columns), strict=True)
    edges = np.array(sorted({values.shape[0]}.union(*starts)))
    row_strides = np.array([(itemsize, 0, 0, 1) for itemsize in itemsizes], np.intp)
    if starts.count(starts[0]) == len(starts):
        entries = np.array(fields, np.intp).transpose(2, 0, 1).copy()
    else:
        entries = np.empty((len(edges) - 1, len(starts), 4), np.intp)
        for j, column_starts in enumerate(map(np.array, starts)):
            indices = column_starts.searchsorted(edges[:-1], side="right") - 1
            offsets = np.outer(edges[:-1] - column_starts[indices], row_strides[j])
            entries[:, j] = np.array(fields[j]).T[indices] + offsets
    values.chunk_table = table = ChunkTable(edges, entries, row_strides, list(owners))
    return table


def _describe_chunks(column: Column) -> _ColumnChunks:
    if not isinstance(column, np.ndarray):
        if dtype := _ARROW_DTYPES.get(str(column.type)):
            return _describe_arrow_chunks(column, dtype)
        column = convert_column(column)
    if column.dtype not in _TYPE_CODES or not (column.flags.c_contiguous and column.flags.aligned):
        column = np.array(column, np.float64)
    fields = [column.ctypes.data], [_TYPE_CODES[column.dtype]], [0], [0]
    return _ColumnChunks(column, column.itemsize, [0], fields)


def _describe_arrow_chunks(column: Column, dtype: np.dtype) -> _ColumnChunks:
    if getattr(column, "num_chunks", 0) > 2 + len(column) // MIN_CHUNK_ROWS:
        column = column.combine_chunks()
    starts, addresses, bitmaps, offsets = [], [], [], []
    start, itemsize, has_nulls = 0, dtype.itemsize, column.null_count > 0
    for chunk in getattr(column, "chunks", [column]):
        if length := len(chunk):
            (bitmap, data), offset = chunk.buffers(), chunk.offset
            starts.append(start)
            addresses.append(data.address + offset * itemsize)
            bitmaps.append(bitmap.address if has_nulls and chunk.null_count else 0)
            offsets.append(offset)
            start += length
    fields = addresses, [_TYPE_CODES[dtype]] * len(starts), bitmaps, offsets
    return _ColumnChunks(column, itemsize, starts, fields)
