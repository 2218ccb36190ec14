"""A temporary binary copy of some columns, from which each is read without its missing values."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from meanwise._errors import Note
from meanwise._io.columns import ColumnKind, ColumnType
from meanwise._io.parts import TablePart
from meanwise._io.reader import BATCH_VALUES, MAX_BATCHES_AHEAD, build_batch
from meanwise._io.storage import StoredFile
from meanwise._io.table import TableFile
from meanwise._threads import map_in_order
from meanwise._typing import BoolArray, FloatArray, IndexArray, IntArray


class ColumnCache:
    """A `FileReader` that omits the rows in which a requested one of `value_columns` is missing.

    Value columns may be requested together only if they have the same missing pattern.

    Attributes
    ----------
    missing_counts : dict
        The number of missing values in each of `value_columns`.
    row_count, used_row_count : int
        The number of rows, and of those with a value in at least one of `value_columns`.
    """

    def __init__(
        self, batches: Iterable[pa.RecordBatch], value_columns: Sequence[str], name: str
    ) -> None:
        self.row_count = self.used_row_count = 0
        self.missing_counts = dict.fromkeys(value_columns, 0)
        self._mask_hashes = {column: hashlib.blake2b() for column in value_columns}
        # The offset and size in the file of each column of each batch.
        self._extents: list[IntArray] = []
        self._batch_row_counts: list[int] = []
        self._schema = pa.schema([])
        self.file = StoredFile.from_writer(partial(self._write_batches, batches), name)
        self.names = self._schema.names

    def _write_batches(self, batches: Iterable[pa.RecordBatch], output: IO[bytes]) -> None:
        for batch in batches:
            is_unused = np.ones(batch.num_rows, bool)
            for column, mask_hash in self._mask_hashes.items():
                mask = compute_missing_mask(batch[column])
                mask_hash.update(np.packbits(mask).data)
                self.missing_counts[column] += int(np.count_nonzero(mask))
                is_unused &= mask
            self.row_count += batch.num_rows
            self.used_row_count += batch.num_rows - int(np.count_nonzero(is_unused))
            self._schema = batch.schema
            self._batch_row_counts.append(batch.num_rows)
            start = output.tell()
            sizes = [output.write(batch.select([i]).serialize()) for i in range(batch.num_columns)]
            self._extents.append(np.column_stack([start + np.cumsum(sizes) - sizes, sizes]))

    def _read_chunks(self, column: int, batch_indices: range) -> list[pa.Array]:
        """Return the array of `column` in each of the batches `batch_indices`."""
        schema = pa.schema([self._schema.field(column)])
        extents = (self._extents[index][column].tolist() for index in batch_indices)
        with pa.OSFile(bytes(self.file.path)) as stream:
            buffers = [
                stream.get_stream(offset, size).read_buffer(size) for offset, size in extents
            ]
        return [pa.ipc.read_record_batch(buffer, schema).column(0) for buffer in buffers]

    def group_columns_by_missing_pattern(self) -> list[list[str]]:
        """Return the sets of value columns with equal missing masks, fewest missing first."""
        groups: dict[bytes, list[str]] = {}
        for column, mask_hash in self._mask_hashes.items():
            groups.setdefault(mask_hash.digest(), []).append(column)
        return sorted(groups.values(), key=lambda columns: self.missing_counts[columns[0]])

    def find_missing_rows(self, name: str) -> IndexArray:
        indices = range(len(self._extents))
        chunks = (
            self._read_chunks(self._schema.get_all_field_indices(name)[0], indices[i : i + 1])[0]
            for i in indices
        )
        return np.flatnonzero(np.concatenate([*map(compute_missing_mask, chunks)]))

    def to_table(self) -> TableFile:
        return TableFile(self.file.name, [TablePart(self, {})])

    def estimate_row_count(self) -> int:
        return self.row_count

    def get_notes(self) -> list[Note]:
        return []

    def get_unit(self, name: str) -> str | None:
        return None

    def get_column_type(self, name: str) -> ColumnType:
        is_numeric = (
            self._schema.field(self._schema.get_all_field_indices(name)[0]).type == pa.float64()
        )
        return ColumnType(ColumnKind.NUMERIC if is_numeric else ColumnKind.TEXT)

    def iter_batches(
        self, numeric: Sequence[str], text: Sequence[str]
    ) -> Iterator[tuple[pa.RecordBatch, int]]:
        names = [*numeric, *text]
        # A column that was read both as numbers and as labels is stored twice, in that order.
        column_indices = [self._schema.get_all_field_indices(name)[0] for name in numeric]
        column_indices += [self._schema.get_all_field_indices(name)[-1] for name in text]
        filter_index = next((i for i, n in enumerate(numeric) if self.missing_counts.get(n)), None)

        def read_batch(batch_indices: range) -> tuple[pa.RecordBatch, int]:
            columns = [self._read_chunks(column, batch_indices) for column in column_indices]
            if filter_index is not None:
                masks = [~compute_missing_mask(chunk) for chunk in columns[filter_index]]
                columns = [[*map(_filter_array, chunks, masks)] for chunks in columns]
            offset = self.file.size * batch_indices.stop // len(self._extents)
            return build_batch([*map(pa.concat_arrays, columns)], names), offset

        indices = range(len(self._extents))
        step = max(1, BATCH_VALUES // (len(names) * max(self._batch_row_counts)))
        groups = (indices[start : start + step] for start in indices[::step])
        return map_in_order(read_batch, groups, max_ahead=MAX_BATCHES_AHEAD)

    def find_row_numbers(self, row_indices: Sequence[int]) -> list[int]:
        return [index + 1 for index in row_indices]


def _view_floats(column: pa.Array) -> FloatArray:
    """Return a view of the float64 `column`, whose values are arbitrary where it is null."""
    return np.frombuffer(column.buffers()[1] or b"", np.float64, len(column), 8 * column.offset)


def _filter_array(column: pa.Array, mask: BoolArray) -> pa.Array:
    """`np.compress` is twice as fast as Arrow, and applies if no null is retained."""
    if column.type == pa.float64() and not (_compute_null_mask(column) & mask).any():
        return pa.array(np.compress(mask, _view_floats(column)))
    return column.filter(mask)


def _compute_null_mask(column: pa.Array) -> BoolArray:
    if not column.null_count:
        return np.zeros(len(column), bool)
    bits = np.unpackbits(~np.frombuffer(column.buffers()[0], np.uint8), bitorder="little")
    return bits[column.offset : column.offset + len(column)].view(bool)


def compute_missing_mask(column: pa.Array | pa.ChunkedArray) -> BoolArray:
    """Return where `column` is null or NaN."""
    if isinstance(column, pa.Array) and column.type == pa.float64():
        return _compute_null_mask(column) | np.isnan(_view_floats(column))
    return np.asarray(pc.is_null(column, nan_is_null=True))


def has_infinity(column: pa.Array) -> bool:
    """Return whether the float64 `column` has an infinite value."""
    is_infinite = np.isinf(_view_floats(column))
    return bool(is_infinite.any() and (is_infinite & ~_compute_null_mask(column)).any())
