"""The reader of one NumPy .npy file, which is memory-mapped and never copied whole."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from tokenize import TokenError

import numpy as np
import pyarrow as pa

from meanwise._errors import FileError, Note, format_quoted
from meanwise._io.columns import ColumnKind, ColumnType, detect_typed_key_kind
from meanwise._io.errors import translate_read_errors
from meanwise._io.reader import BATCH_VALUES, MAX_BATCHES_AHEAD, build_batch, to_labels
from meanwise._io.storage import StoredFile
from meanwise._threads import map_in_order
from meanwise._typing import RealArray

MIN_BATCH_ROWS = 64
TILE_VALUES = 1 << 15
REAL_KINDS = "biuf"


class NpyReader:
    """A vector, a matrix or a vector of records. A matrix's columns are `column 1` and so on."""

    def __init__(self, file: StoredFile) -> None:
        self.file = file
        values = self.open_array()
        self._dtype, self._shape = values.dtype, values.shape
        self.is_matrix = not values.dtype.names
        if self.is_matrix:
            is_supported = values.ndim == 2 and values.dtype.kind in REAL_KINDS
        else:
            is_supported = values.ndim == 1
        if not is_supported:
            raise FileError(
                f"{file.name} holds an array of {values.dtype} with shape {values.shape}. "
                "Save real numbers in one or two dimensions, with one observation per row."
            )

    def open_array(self) -> RealArray:
        """Map the file. The mapping is not stored, so a directory does not keep its files open."""
        self.file.validate_unchanged()
        with translate_read_errors(self.file.name, ValueError, EOFError, SyntaxError, TokenError):
            values: RealArray = np.load(self.file.path, mmap_mode="r", allow_pickle=False)
        return values[:, None] if values.ndim == 1 and not values.dtype.names else values

    @cached_property
    def names(self) -> Sequence[str]:
        return self._dtype.names or [f"column {i}" for i in range(1, self._shape[1] + 1)]

    def estimate_row_count(self) -> int:
        return self._shape[0]

    def get_notes(self) -> list[Note]:
        return []

    def get_column_type(self, name: str) -> ColumnType:
        if self.is_matrix:
            return ColumnType(ColumnKind.NUMERIC)
        dtype = self._dtype[name]
        if dtype.kind in REAL_KINDS:
            kind = detect_typed_key_kind(name, is_integer=dtype.kind in "iu")
            return ColumnType(kind or ColumnKind.NUMERIC)
        if dtype.kind in "SU":
            return ColumnType(ColumnKind.TEXT)
        return ColumnType(ColumnKind.OTHER, str(dtype))

    def get_unit(self, name: str) -> str | None:
        return None

    def iter_batches(
        self, numeric: Sequence[str], text: Sequence[str]
    ) -> Iterator[tuple[pa.RecordBatch, int]]:
        for name in () if self.is_matrix else numeric:
            if self._dtype[name].kind not in REAL_KINDS:
                raise FileError(
                    f"Column {format_quoted(name)} of {self.file.name} holds "
                    f"{self.get_column_type(name).description}, not numbers."
                )

        def convert_chunk(chunk: tuple[RealArray, int]) -> tuple[pa.RecordBatch, int]:
            rows, offset = chunk
            numbers = (c.astype(np.float64, copy=False) for c in self._take_columns(rows, numeric))
            labels = (to_labels(pa.array(column)) for column in self._take_columns(rows, text))
            return build_batch([*map(pa.array, numbers), *labels], [*numeric, *text]), offset

        chunks = self.iter_array_chunks(BATCH_VALUES)
        return map_in_order(convert_chunk, chunks, max_ahead=MAX_BATCHES_AHEAD)

    def iter_array_chunks(self, value_count: int) -> Iterator[tuple[RealArray, int]]:
        """Yield views of about `value_count` values, each with the file offset of its end."""
        values = np.asarray(self.open_array())
        chunk_size = max(MIN_BATCH_ROWS, value_count // len(self.names))
        for start in range(0, len(values), chunk_size):
            rows = values[start : start + chunk_size]
            yield rows, self.file.size * (start + len(rows)) // len(values)

    def _take_columns(self, rows: RealArray, names: Sequence[str]) -> Iterable[RealArray]:
        if not self.is_matrix:
            return [rows[name].astype(rows[name].dtype.newbyteorder("=")) for name in names]
        indices = slice(None) if names == self.names else [int(n.split()[1]) - 1 for n in names]
        columns = np.empty((len(names), len(rows)), rows.dtype.newbyteorder("="))
        # Transposing one tile at a time keeps the rows in the cache.
        step = max(MIN_BATCH_ROWS, TILE_VALUES // rows.shape[1])
        for start in range(0, len(rows) if names else 0, step):
            columns[:, start : start + step] = rows[start : start + step, indices].T
        return columns

    def find_row_numbers(self, row_indices: Sequence[int]) -> list[int]:
        return [index + 1 for index in row_indices]
