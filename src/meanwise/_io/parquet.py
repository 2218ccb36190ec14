"""The reader of one Parquet file, whose batches may be far smaller than its row groups."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from meanwise._errors import FileError, Note, format_quoted
from meanwise._io.columns import ColumnKind, ColumnType, detect_typed_key_kind
from meanwise._io.errors import translate_read_errors
from meanwise._io.numbers.parser import (
    InvalidCellError,
    NumberFormat,
    describe_invalid_cell,
    parse_numbers,
)
from meanwise._io.numbers.profile import ColumnProfile
from meanwise._io.options import ReadOptions
from meanwise._io.reader import BATCH_VALUES, build_batch, to_labels
from meanwise._io.storage import StoredFile

MIN_BATCH_ROWS = 1024
BUFFER_BYTES = 1 << 16
SAMPLE_CELLS = 1000


class ParquetReader:
    def __init__(self, file: StoredFile, options: ReadOptions) -> None:
        self.file, self._decimal = file, options.decimal
        with translate_read_errors(file.name, pa.ArrowException), self._open_file() as parquet:
            schema, metadata = parquet.schema_arrow, parquet.metadata
            # Some writers store 0 as the file's row count, so sum those of the row groups.
            row_groups = map(metadata.row_group, range(metadata.num_row_groups))
            self._row_count = sum(row_group.num_rows for row_group in row_groups)
        self.names = schema.names
        self._stored_types = dict(zip(schema.names, schema.types, strict=True))
        self._value_types = {
            name: data_type.value_type if pa.types.is_dictionary(data_type) else data_type
            for name, data_type in self._stored_types.items()
        }
        self.integer_names = {
            name
            for name, data_type in self._stored_types.items()
            if pa.types.is_integer(data_type) and data_type != pa.uint64()
        }
        self._formats: dict[str, NumberFormat] = {}
        if len(self._value_types) < len(self.names):
            raise FileError(f"{file.name} has two columns with the same name. Rename one.")

    def estimate_row_count(self) -> int:
        return self._row_count

    def get_notes(self) -> list[Note]:
        return []

    def get_column_type(self, name: str) -> ColumnType:
        data_type = self._value_types[name]
        if _is_numeric(data_type):
            kind = detect_typed_key_kind(name, is_integer=pa.types.is_integer(data_type))
            return ColumnType(kind or ColumnKind.NUMERIC)
        if pa.types.is_null(data_type):
            return ColumnType(ColumnKind.EMPTY)
        if _is_string(data_type):
            return ColumnType(ColumnKind.UNPARSED_TEXT, "text")
        return ColumnType(ColumnKind.OTHER, str(data_type))

    def get_unit(self, name: str) -> str | None:
        return self._formats[name].unit if name in self._formats else None

    def iter_batches(
        self, numeric: Sequence[str], text: Sequence[str]
    ) -> Iterator[tuple[pa.RecordBatch, int]]:
        self.file.validate_unchanged()
        requested_columns = list(dict.fromkeys([*numeric, *text]))
        batch_size = max(MIN_BATCH_ROWS, BATCH_VALUES // len(requested_columns))
        # Integer kernels need compilation, which only a file of several batches amortizes.
        types = {self._stored_types[name] for name in numeric}
        keeps_integers = self._row_count > batch_size and types in ({pa.int32()}, {pa.int64()})
        row_offset = 0
        with translate_read_errors(self.file.name, pa.ArrowException), self._open_file() as parquet:
            for batch in parquet.iter_batches(batch_size, columns=requested_columns):
                columns = [batch[name] for name in numeric]
                if not keeps_integers or any(column.null_count for column in columns):
                    columns = [self._to_floats(batch[name], name, row_offset) for name in numeric]
                columns += [self._to_labels(batch[name], name) for name in text]
                row_offset += batch.num_rows
                offset = self.file.size * row_offset // max(self._row_count, row_offset, 1)
                yield build_batch(columns, [*numeric, *text]), offset
        if row_offset != self._row_count:
            raise FileError(
                f"{self.file.name} declares {self._row_count:,} rows but holds {row_offset:,}, so "
                "it may be damaged. Copy or export it again."
            )

    def find_row_numbers(self, row_indices: Sequence[int]) -> list[int]:
        return [index + 1 for index in row_indices]

    def _open_file(self) -> pq.ParquetFile:
        return pq.ParquetFile(
            pa.OSFile(bytes(self.file.path)),
            buffer_size=BUFFER_BYTES,
            pre_buffer=False,
            page_checksum_verification=True,
        )

    def _to_floats(self, values: pa.Array, name: str, row_offset: int) -> pa.Array:
        data_type = self._value_types[name]
        if values.type == pa.float64():
            return values
        if _is_numeric(data_type) or pa.types.is_null(data_type):
            return pc.cast(values.cast(data_type), pa.float64(), safe=False)
        if not _is_string(data_type):
            raise FileError(
                f"Column {format_quoted(name)} of {self.file.name} holds {data_type}, not numbers."
            )
        cells = pc.cast(values, pa.string())
        number_format = self._infer_format(cells, name)
        try:
            return parse_numbers(cells, number_format)
        except InvalidCellError as error:
            cell = cells[error.index].as_py()
            raise FileError(
                f"Row {row_offset + error.index + 1} of {self.file.name} has "
                f"{format_quoted(cell)} in column {format_quoted(name)}, ",
                *describe_invalid_cell(cell, number_format, is_ambiguous=error.is_ambiguous),
            ) from None

    def _infer_format(self, cells: pa.Array, name: str) -> NumberFormat:
        """Return the format of the column's first values, which then applies to every batch."""
        if name in self._formats:
            return self._formats[name]
        profile = ColumnProfile(cells.drop_null().unique()[:SAMPLE_CELLS].to_pylist())
        number_format = profile.infer_format(self._decimal, is_explicit=self._decimal is not None)
        if profile.kind is not ColumnKind.EMPTY:
            self._formats[name] = number_format
        return number_format

    def _to_labels(self, values: pa.Array, name: str) -> pa.Array:
        if name in self.integer_names:
            return values.cast(pa.int64())
        try:
            return to_labels(values)
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
            raise FileError(
                f"Column {format_quoted(name)} of {self.file.name} holds {values.type}, "
                "which cannot be used as labels."
            ) from None


def _is_numeric(data_type: pa.DataType) -> bool:
    checks = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(check(data_type) for check in checks)


def _is_string(data_type: pa.DataType) -> bool:
    return data_type in (pa.string(), pa.large_string(), pa.string_view())
