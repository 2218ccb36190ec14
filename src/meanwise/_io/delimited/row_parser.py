"""Parse a block of delimited text cell by cell. This parser reports every invalid row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from meanwise._errors import format_count, format_quoted
from meanwise._io.delimited.chunks import Block, split_rows
from meanwise._io.delimited.header import clear_separator_rows, is_blank
from meanwise._io.delimited.row_selection import RowSelection, RowSelector
from meanwise._io.delimited.schema import Schema
from meanwise._io.errors import RowError
from meanwise._io.numbers.parser import (
    InvalidCellError,
    NumberFormat,
    describe_invalid_cell,
    parse_numbers,
)
from meanwise._io.reader import build_batch, to_labels


class ParsedBlock(NamedTuple):
    """The batch of one block.

    Attributes
    ----------
    source_row_count : int
        The number of rows in the block, including blank and excluded rows.
    selection : RowSelection
        Empty if Arrow parsed the block.
    has_short_rows : bool
        Some terminated row omits trailing text cells.
    truncation_error : RowError or None
        The error for a short, unterminated last row. It applies if no other row is short.
    """

    batch: pa.RecordBatch
    source_row_count: int
    selection: RowSelection = RowSelection()
    has_short_rows: bool = False
    truncation_error: RowError | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Projection:
    """The indices of the columns to read as numbers and as text, and each number format."""

    schema: Schema
    numeric: Sequence[int]
    text: Sequence[int]
    formats: Mapping[int, NumberFormat]

    def build_batch(self, numbers: list[pa.Array], texts: list[pa.Array]) -> pa.RecordBatch:
        names = [self.schema.names[i] for i in (*self.numeric, *self.text)]
        return build_batch([*numbers, *map(to_labels, texts)], names)

    def parse_column(
        self, cells: pa.Array, column: int, row_indices: Sequence[int], *, is_first_block: bool
    ) -> pa.Array:
        """Convert the `cells` of `column` to float64, or raise `RowError`."""
        number_format = self.formats[column]
        try:
            return parse_numbers(cells, number_format)
        except InvalidCellError as error:
            cell, row_index = cells[error.index].as_py().strip(), row_indices[error.index]
            starts_section = error.index == 0 or row_indices[error.index - 1] < row_index - 1
            raise RowError(
                row_index,
                f"has {format_quoted(cell)} in column {format_quoted(self.schema.names[column])}, ",
                *describe_invalid_cell(
                    cell,
                    number_format,
                    is_ambiguous=error.is_ambiguous,
                    skip_rows=row_index if is_first_block and starts_section else None,
                ),
            ) from None


def parse_rows(block: Block, projection: Projection, selector: RowSelector) -> ParsedBlock:
    schema, is_first = projection.schema, block.number == 0
    column_count = len(schema.names)
    all_rows = split_rows(block.data, schema.delimiter)
    if is_first or block.is_last:
        all_rows = clear_separator_rows(all_rows)
    is_terminated = block.data.endswith((b"\n", b"\r"))
    selection = selector.select_rows(
        all_rows, is_first=is_first, is_last=block.is_last, is_terminated=is_terminated
    )
    rows, has_short_rows, truncation_error = [], False, None
    for index in selection.indices:
        row = all_rows[index]
        if selector.min_row_length <= len(row) < column_count and row[-1].strip():
            if is_terminated or index < len(all_rows) - 1:
                has_short_rows = True
            else:
                truncation_error = _build_row_length_error(row, index, schema)
            row = row + [""] * (column_count - len(row))
        elif len(row) < column_count or not is_blank(row[column_count:]):
            raise _build_row_length_error(row, index, schema)
        rows.append(row)
    columns = list(zip(*rows, strict=False)) or [()] * column_count
    numbers = _parse_columns_together(columns, projection) or [
        projection.parse_column(
            pa.array(columns[i], pa.string()), i, selection.indices, is_first_block=is_first
        )
        for i in projection.numeric
    ]
    texts = [pa.array(columns[i], pa.string()) for i in projection.text]
    batch = projection.build_batch(numbers, texts)
    return ParsedBlock(batch, len(all_rows), selection, has_short_rows, truncation_error)


def _build_row_length_error(row: Sequence[str], index: int, schema: Schema) -> RowError:
    remedy = (
        "The file may be truncated; complete the row or delete it."
        if len(row) < len(schema.names)
        else f"Put quotation marks around any value that contains {schema.delimiter!r}."
    )
    return RowError(
        index,
        f"has {format_count(len(row), 'cell')} where the table has "
        f"{format_count(len(schema.names), 'column')}: "
        f"{format_quoted(schema.delimiter.join(row))}. {remedy}",
    )


def _parse_columns_together(
    columns: Sequence[Sequence[str]], projection: Projection
) -> list[pa.Array] | None:
    """Convert all numeric columns in one call, if they share a format and every cell is valid."""
    formats = set(projection.formats.values())
    if len(formats) != 1 or not (number_format := formats.pop()).decimal:
        return None
    cells = pa.array([cell for i in projection.numeric for cell in columns[i]], pa.string())
    try:
        values, row_count = parse_numbers(cells, number_format), len(columns[0])
    except InvalidCellError:
        return None
    return [values.slice(i * row_count, row_count) for i in range(len(projection.numeric))]
