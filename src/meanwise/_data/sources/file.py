"""Rows of a file or a directory, read in batches on every pass."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import reduce
from os import PathLike

import numpy as np
import pyarrow as pa

from meanwise._data.blocks import Block, FrameColumns, Matrix
from meanwise._data.factorize import parse_numeric_labels
from meanwise._data.labels import Labels
from meanwise._data.sources.base import (
    RowColumns,
    RowSource,
    RowValues,
    convert_row_values,
    count_row_values,
    is_name,
    slice_row_values,
    validate_row_count,
)
from meanwise._data.sources.memory import VALUES_PER_BLOCK, open_memory_source
from meanwise._errors import InputError, InputWarning, Parameter
from meanwise._io.table import TableFile, scan
from meanwise._threads import map_in_order
from meanwise._typing import IndexArray, LabelArray

# The batches of a table of up to this size are kept for the later passes of the same call.
MAX_RETAINED_BYTES = 2**25


@dataclass(frozen=True, slots=True, eq=False)
class FileSource:
    """A `RowSource` over the columns `value_names` of `table`.

    Each of `columns` is the name of another column, or is already converted and in memory.
    """

    table: TableFile
    value_names: list[str]
    columns: RowColumns
    name: str
    _retained_batches: list[pa.RecordBatch] = field(default_factory=list, init=False)

    @property
    def labels(self) -> Labels:
        return Labels(self.value_names)

    @property
    def column_count(self) -> int:
        return len(self.value_names)

    def map_reduce[S](
        self, mapper: Callable[[Block], S], merge: Callable[[S, S], S], min_rows: int = 1
    ) -> S:
        def map_batch(item: tuple[int, tuple[int, Matrix, RowColumns]]) -> S:
            key, (start, values, columns) = item

            def locate_row(index: int) -> str:
                return self.table.place(start + index)

            return mapper(columns.build_block(values, self.name, (key,), locate_row))

        return reduce(merge, map_in_order(map_batch, enumerate(self._iter_batches())))

    def estimate_value_count(self) -> int:
        return self.table.estimate_row_count() * self.column_count

    def format_row_location(self, row_index: int) -> str:
        return self.table.place(row_index)

    def sort_group_labels(self, column: int, labels: LabelArray) -> tuple[LabelArray, IndexArray]:
        if is_name(self.columns.by[column]):
            return parse_numeric_labels(labels)
        return labels, np.arange(len(labels))

    def _iter_batches(self) -> Iterator[tuple[int, Matrix, RowColumns]]:
        """Yield the index of each batch's first row, its values, and its part of `columns`."""
        weights, response, by = self.columns
        if self.columns.is_empty and (chunks := self.table.iter_array_chunks(VALUES_PER_BLOCK)):
            yield from ((0, chunk, self.columns) for chunk in chunks)  # No column needs locating.
            return
        numeric = [*self.value_names, *dict.fromkeys(filter(is_name, (weights, response)))]
        text, start = list(dict.fromkeys(filter(is_name, by))), 0
        for batch in self._retained_batches or self._read_batches(numeric, text):
            rows, arrays = slice(start, start + batch.num_rows), batch.columns
            if batch.num_rows:
                values = arrays[: self.column_count]
                matrix = FrameColumns(values) if values else np.empty((batch.num_rows, 0))
                numbers = dict(zip(numeric, arrays, strict=False))
                labels = dict(zip(text, arrays[len(numeric) :], strict=True))
                yield start, matrix, self._select_columns(rows, numbers, labels)
            start = rows.stop
        self.columns.map_columns(self._validate_length)

    def _read_batches(self, numeric: list[str], text: list[str]) -> Iterator[pa.RecordBatch]:
        batches: list[pa.RecordBatch] = []
        byte_count = 0
        for batch in self.table.batches(numeric, text, keep_integer_labels=True):
            byte_count += batch.get_total_buffer_size()
            batches.append(batch)
            if byte_count > MAX_RETAINED_BYTES:
                batches.clear()
            yield batch
        self._retained_batches[:] = batches

    def _select_columns(
        self, rows: slice, numbers: dict[str, RowValues], labels: dict[str, RowValues]
    ) -> RowColumns:
        def select_column(parameter: str, column: RowValues) -> RowValues:
            if is_name(column):
                return (labels if parameter == "by" else numbers)[column]
            if count_row_values(column) < rows.stop:
                self._validate_length(parameter, column)
            return slice_row_values(column, rows)

        return self.columns.map_columns(select_column)

    def _validate_length(self, parameter: str, column: RowValues) -> None:
        if not is_name(column):
            validate_row_count(parameter, count_row_values(column), self.name, self.table.n_rows)


def open_file_source(
    name: str, x: "str | PathLike[str] | TableFile", axis: int | None, columns: RowColumns
) -> RowSource:
    table = x if isinstance(x, TableFile) else scan(x)
    if table.array is not None and not columns.names and table.numeric == table.names:
        return open_memory_source(name, table.array, axis, columns, table.place)
    if axis != 0:
        raise InputError(
            Parameter("axis"), f" is {axis}, but a file is read row by row. Leave it at 0."
        )

    def resolve_column(parameter: str, column: RowValues) -> RowValues:
        if is_name(column):
            return table.resolve_column(str(column))
        return convert_row_values(parameter, column)

    columns = columns.map_columns(resolve_column)
    value_names = [column for column in table.numeric if column not in columns.names]
    if not value_names and columns.response is None:
        raise InputError(
            f"{table.name} has no column of numbers other than "
            f"{', '.join(map(repr, columns.names))}. Add one."
        )
    used_names = {*value_names, *columns.names}
    if table is not x and (excluded := [c for c in table.names if c not in used_names]):
        message = (
            f"Excluded the columns of {table.name} that are not numbers: {excluded!r:.200}. Pass "
            "meanwise.scan(path) to accept that, or its columns= to choose."
        )
        warnings.warn(InputWarning(message), stacklevel=4)
    return FileSource(table, value_names, columns, name)
