"""A table on disk in any supported format, as Arrow batches that can be read repeatedly."""

import copy
import os
import warnings
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from meanwise._errors import (
    FileError,
    InputWarning,
    Note,
    Option,
    format_count,
    format_list,
    format_quoted,
)
from meanwise._io.columns import ColumnKind, ColumnResolver, ColumnType
from meanwise._io.delimited.base import CellReader
from meanwise._io.discovery import open_parts
from meanwise._io.npy import NpyReader
from meanwise._io.options import ReadOptions
from meanwise._io.parts import (
    TablePart,
    enable_kernel_if_large,
    find_common_columns,
    iter_part_batches,
)
from meanwise._typing import RealArray

LABEL_KINDS = (
    ColumnKind.TEXT,
    ColumnKind.UNPARSED_TEXT,
    ColumnKind.YES_NO,
    ColumnKind.PARTITION_KEY,
)
MAX_PROFILED_FILES = 10
MAX_LISTED_FILES = 5


def scan(
    path: str | os.PathLike[str],
    *,
    columns: str | Sequence[str] | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    skip_rows: int | None = None,
    totals: str | None = None,
    sheet: str | None = None,
) -> "TableFile":
    """Open a CSV, Excel, Parquet or .npy file, or a directory of them, without loading it.

    Every option is inferred from the file. If the file is ambiguous, the error names the option
    that resolves it.

    Parameters
    ----------
    path : str or path
        A file, a directory of files with the same columns, or ``"-"`` for standard input.
    columns : str or sequence of str, optional
        The columns for statistics, matched regardless of case. By default, all numeric ones.
    delimiter, encoding : str, optional
        The character between cells, and the name of the text's encoding.
    decimal : {".", ","}, optional
        The decimal separator. The other one may then separate thousands.
    header : bool, optional
        Whether the table's first row names the columns.
    skip_rows : int, optional
        The number of rows above the table.
    totals : {"drop", "keep"}, optional
        What to do with rows that seem to sum up other rows.
    sheet : str, optional
        The sheet of a workbook. By default, the first visible one that holds numbers.

    Returns
    -------
    TableFile

    Warns
    -----
    InputWarning
        If some entries of a directory are not read.

    Examples
    --------
    >>> scan("examples/medical_spending.csv").numeric
    ['outpatient', 'drugs', 'supplies', 'inpatient']
    """
    options = ReadOptions(
        delimiter=delimiter,
        decimal=decimal,
        encoding=encoding,
        header=header,
        skip_rows=skip_rows,
        totals=totals,
        sheet=sheet,
    )
    table = TableFile(*open_parts(os.fsdecode(path), options))
    for note in table._build_skipped_file_notes():
        package_directory = f"{Path(__file__).parents[1]}{os.sep}"
        warnings.warn(InputWarning(note), skip_file_prefixes=(package_directory,), stacklevel=2)
    return table if columns is None else table.select(columns)


class TableFile:
    """The rows of a file or directory, as `scan` returns them.

    Attributes
    ----------
    name : str
        The path as it was given.
    names : list of str
        The names of all columns.
    on_progress : callable, optional
        Called after each batch with the number of bytes read in this pass, and their total.
    """

    def __init__(
        self, name: str, parts: Sequence[TablePart], skipped_files: Sequence[str] = ()
    ) -> None:
        self.name, self._parts, self._skipped_files = name, parts, skipped_files
        self.names = find_common_columns(parts)
        self.on_progress: Callable[[int, int], None] | None = None
        self._resolver = ColumnResolver(self.names, name)
        enable_kernel_if_large(parts)
        self._size = sum(part.reader.file.size for part in parts)
        self._selected_columns: list[str] | None = None
        self._row_counts: dict[int, int] = {}
        self._label_mappings: dict[str, tuple[pa.Array, pa.Array]] = {}

    def __repr__(self) -> str:
        names = format_list([*map(format_quoted, self.names)])
        return f"<TableFile {self.name!r} with columns {names}>"

    @property
    def numeric(self) -> list[str]:
        """The columns for statistics: the selected ones, or else every numeric one."""
        if self._selected_columns is None:
            self._selected_columns = [
                name for name in self.names if self.get_column_kind(name) is ColumnKind.NUMERIC
            ]
        if not self._selected_columns:
            raise self._build_no_numbers_error()
        return self._selected_columns

    @property
    def array(self) -> RealArray | None:
        """All columns as a read-only memory map, if the table is one .npy matrix."""
        readers = self._find_matrix_readers()
        if readers and len(readers) == 1 and not self._parts[0].partition_values:
            return readers[0].open_array()
        return None

    @property
    def paths(self) -> list[os.PathLike[str]]:
        """The files that are read."""
        return [part.reader.file.path for part in self._parts]

    @property
    def is_text(self) -> bool:
        """Whether every pass parses text or cells."""
        return all(isinstance(part.reader, CellReader) for part in self._parts)

    @property
    def n_rows(self) -> int:
        """The number of data rows. This reads the files, unless a pass has completed."""
        if (array := self.array) is not None:
            return len(array)
        return sum(self._count_rows(index) for index in range(len(self._parts)))

    def estimate_row_count(self) -> int:
        """Return roughly `n_rows`, without reading the files."""
        return sum(
            self._row_counts.get(index) or part.reader.estimate_row_count()
            for index, part in enumerate(self._parts)
        )

    def find_matching_columns(self, name: str) -> list[str]:
        """Return the column `name`, or else those that differ only in case and whitespace."""
        return self._resolver.find_matching_columns(name)

    def resolve_column(self, name: str) -> str:
        """Return the file's name for the column `name`, ignoring case and whitespace."""
        return self._resolver.resolve_column(name)

    def select(self, columns: str | Sequence[str]) -> "TableFile":
        """Return the same rows, with `columns` as the columns for statistics."""
        names = [columns] if isinstance(columns, str) else columns
        if len(names) == 0:
            raise FileError(
                "No columns were chosen. Name at least one with ", Option("columns"), "."
            )
        table = copy.copy(self)
        table._selected_columns = list(dict.fromkeys(map(self.resolve_column, names)))
        return table

    def set_label_mapping(self, name: str, mapping: Mapping[str, str]) -> None:
        """In later passes, replace each label of column `name` that is a key of `mapping`."""
        keys, values = (
            pa.array(labels, pa.string()) for labels in ([*mapping], [*mapping.values()])
        )
        self._label_mappings[self.resolve_column(name)] = keys, values

    def get_column_kind(self, name: str) -> ColumnKind:
        return self._get_column_type(name).kind

    def objection(self, name: str) -> str | None:
        """Return a description of the content of column `name`, or None if it is numeric."""
        column_type = self._get_column_type(name)
        return None if column_type.kind is ColumnKind.NUMERIC else column_type.description

    def has_labels(self, name: str) -> bool:
        return self.get_column_kind(name) in LABEL_KINDS

    def _get_column_type(self, name: str) -> ColumnType:
        """A column is numeric if it is so in one of the first files in which it has values."""
        types = (part.get_column_type(name) for part in self._parts)
        first = None
        for column_type in islice(
            (t for t in types if t.kind is not ColumnKind.EMPTY), MAX_PROFILED_FILES
        ):
            if column_type.kind is ColumnKind.NUMERIC:
                return column_type
            first = first or column_type
        return first or ColumnType(ColumnKind.EMPTY)

    def batches(
        self, numeric: Sequence[str], text: Sequence[str] = (), *, keep_integer_labels: bool = False
    ) -> Iterator[pa.RecordBatch]:
        """Yield the rows in order: `numeric` columns as float64 or integers, then `text` columns.

        Missing values are null. An invalid row raises `FileError` before the iteration ends.
        With `keep_integer_labels`, a `text` column that every file stores as integers is int64.
        """
        numeric, text = [*map(self.resolve_column, numeric)], [*map(self.resolve_column, text)]
        row_counts = dict.fromkeys(range(len(self._parts)), 0)
        typed = set(filter(self._has_integer_labels, text)) if keep_integer_labels else set()
        for batch, batch_row_counts, offset in iter_part_batches(self._parts, numeric, text):
            for index, count in batch_row_counts.items():
                row_counts[index] += count
            self._report_progress(offset)
            yield self._map_labels(batch, text, typed)
        self._set_row_counts(row_counts)

    def iter_float_batches(
        self, numeric: Sequence[str], text: Sequence[str] = ()
    ) -> Iterator[pa.RecordBatch]:
        """Yield `batches` with every numeric column as float64."""
        for batch in self.batches(numeric, text):
            if numeric and batch.column(0).type != pa.float64():
                types = [pa.float64()] * len(numeric) + [pa.string()] * len(text)
                schema = pa.schema(zip(batch.schema.names, types, strict=True))
                batch = batch.cast(schema, safe=False)
            yield batch

    def iter_array_chunks(self, value_count: int) -> Iterator[RealArray] | None:
        """Return views of about `value_count` values, if all columns of .npy matrices are used."""
        readers = self._find_matrix_readers()
        if readers is None or self.numeric != readers[0].names:
            return None

        def iter_chunks() -> Iterator[RealArray]:
            row_counts, start = dict.fromkeys(range(len(readers)), 0), 0
            for index, reader in enumerate(readers):
                for rows, offset in reader.iter_array_chunks(value_count):
                    row_counts[index] += len(rows)
                    self._report_progress(start + offset)
                    yield rows
                start += reader.file.size
            self._set_row_counts(row_counts)

        return iter_chunks()

    def to_arrow(self, numeric: Sequence[str] | None = None, text: Sequence[str] = ()) -> pa.Table:
        """Load the `numeric` columns as float64 and the `text` columns as strings."""
        return pa.Table.from_batches(
            self.iter_float_batches(self.numeric if numeric is None else numeric, text)
        )

    def place(self, row_index: int) -> str:
        """Return the spreadsheet row number and the file of the zero-based data row `row_index`."""
        return self.format_row_locations([row_index])[0]

    def format_row_locations(self, row_indices: Iterable[int]) -> list[str]:
        """Return `place` for each of `row_indices`, reading each file at most once."""
        requested = [int(index) for index in row_indices]
        pending, locations, row_offset = sorted(set(requested)), {}, 0
        if pending and pending[0] < 0:
            raise IndexError(f"row_index must not be negative, but is {pending[0]}.")
        for part_index, (reader, _) in enumerate(self._parts):
            if not pending:
                break
            is_last = part_index == len(self._parts) - 1
            stop = pending[-1] + 1 if is_last else row_offset + self._count_rows(part_index)
            if count := bisect_left(pending, stop):
                numbers = reader.find_row_numbers([i - row_offset for i in pending[:count]])
                for index, number in zip(pending, numbers, strict=False):
                    locations[index] = f"row {number} of {reader.file.name}"
            pending, row_offset = pending[count:], stop
        return [locations[index] for index in requested]

    def notes(self) -> list[Note]:
        """Return sentences on how the files were read, and which rows and files were excluded."""
        notes = [note for part in self._parts for note in part.reader.get_notes()]
        return list(dict.fromkeys(notes + self._build_skipped_file_notes()))

    def _build_skipped_file_notes(self) -> list[Note]:
        listed = format_list(self._skipped_files, MAX_LISTED_FILES)
        return [Note("files_skipped", f"Left out of the directory: {listed}.")] if listed else []

    def _find_matrix_readers(self) -> list[NpyReader] | None:
        readers = [r for r, _ in self._parts if isinstance(r, NpyReader) and r.is_matrix]
        return readers if len(readers) == len(self._parts) else None

    def _report_progress(self, offset: int) -> None:
        if self.on_progress:
            self.on_progress(offset, self._size)

    def _set_row_counts(self, row_counts: Mapping[int, int]) -> None:
        self._row_counts.update(row_counts)
        if not any(row_counts.values()):
            raise FileError(f"{self.name} has no rows of data.")

    def _has_integer_labels(self, name: str) -> bool:
        return name not in self._label_mappings and all(
            name in getattr(part.reader, "integer_names", ()) and name not in part.partition_values
            for part in self._parts
        )

    def _map_labels(
        self, batch: pa.RecordBatch, text: list[str], typed: set[str]
    ) -> pa.RecordBatch:
        """Convert the `text` columns to strings unless they are `typed`, and apply the mappings."""
        for index, name in enumerate(text, batch.num_columns - len(text)):
            if name not in typed and batch.column(index).type == pa.int64():
                batch = batch.set_column(index, name, batch.column(index).cast(pa.string()))
            if name in self._label_mappings:
                (keys, values), labels = self._label_mappings[name], batch.column(index)
                labels = pc.coalesce(values.take(pc.index_in(labels, keys)), labels)
                batch = batch.set_column(index, name, labels)
        return batch

    def _count_rows(self, part_index: int) -> int:
        if part_index not in self._row_counts:
            reader = self._parts[part_index].reader
            batches = reader.iter_batches([], reader.names[:1])
            self._row_counts[part_index] = sum(batch.num_rows for batch, _ in batches)
        return self._row_counts[part_index]

    def _build_no_numbers_error(self) -> FileError:
        if self.n_rows == 0:
            return FileError(f"{self.name} has no rows of data.")
        listed = [f"{format_quoted(name)} ({self.objection(name)})" for name in self.names[:6]]
        selectable_kinds = {ColumnKind.IDENTIFIER, ColumnKind.YES_NO, ColumnKind.UNPARSED_TEXT}
        has_selectable = not selectable_kinds.isdisjoint(map(self.get_column_kind, self.names))
        return FileError(
            f"{self.name} has no column of numbers among its "
            f"{format_count(len(self.names), 'column')}: "
            f"{format_list(listed, 5, len(self.names))}. ",
            "To use one anyway, pass " if has_selectable else "If they were split wrongly, pass ",
            *(Option("columns" if has_selectable else "delimiter"), "."),
        )
