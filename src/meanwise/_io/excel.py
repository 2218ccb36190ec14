"""The reader of one sheet. Numeric cells keep their stored values, and only text is parsed."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain, islice, pairwise
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from meanwise._errors import FileError, Note, format_list, format_quoted
from meanwise._io.columns import ColumnKind
from meanwise._io.delimited.base import LATE_SAMPLE_CELLS, CellReader
from meanwise._io.delimited.header import MAX_TITLE_ROWS, clear_separator_rows, infer_layout
from meanwise._io.delimited.row_parser import ParsedBlock, Projection
from meanwise._io.delimited.row_selection import RowSelection
from meanwise._io.delimited.schema import Schema, build_schema, find_title_rows, validate_not_blank
from meanwise._io.errors import RowError
from meanwise._io.numbers.parser import is_number
from meanwise._io.numbers.profile import ColumnProfile, TypedNumber
from meanwise._io.options import ReadOptions
from meanwise._io.reader import to_labels
from meanwise._io.sheet_inspection import format_column_letters
from meanwise._io.storage import StoredFile
from meanwise._io.workbook import NUMBER_TYPES, UNCOMPUTED_FORMULA_MESSAGE, open_sheet, to_cells

BLOCK_CELLS = 1 << 15


class SheetColumn(NamedTuple):
    """A cell is null in `texts` if it is typed, and null in both if it is an uncomputed formula."""

    numbers: pa.Array
    texts: pa.Array


class SheetBlock(NamedTuple):
    """The data rows of a block. `selection.indices` are relative to `row_offset`."""

    row_offset: int
    source_row_count: int
    selection: RowSelection
    columns: list[SheetColumn]


class ExcelReader(CellReader):
    def __init__(self, file: StoredFile, options: ReadOptions) -> None:
        super().__init__(file, options)
        self._sheet = open_sheet(file, options.sheet)
        rows = clear_separator_rows([*map(to_cells, next(self._iter_row_blocks()))])
        validate_not_blank(rows, options, file.name)
        try:
            layout = infer_layout(
                rows, find_title_rows(",".join(r).encode() for r in rows), options
            )
        except RowError as error:
            raise error.to_file_error(file.name, 0) from None
        for row_index, column in self._sheet.uncomputed_cells:
            if layout.top <= row_index < layout.first_data_row:
                raise self._build_formula_error(row_index, column)
        self._schema = build_schema(rows, layout, options)
        if len(self.names) < layout.width:
            # Unnamed columns that are empty in the sample may have values further down.
            body = map(_mask_numbers, islice(self._sheet.iter_rows(), layout.first_data_row, None))
            count = max((i for row in body for i, c in enumerate(row, 1) if c.strip()), default=1)
            self._schema = build_schema(rows, layout, options, min_column_count=count)

    @property
    def schema(self) -> Schema:
        return self._schema

    def get_notes(self) -> list[Note]:
        name, others = format_quoted(self._sheet.cells.name), format_list(self._sheet.other_names)
        note = Note("sheet_selected", f"Read the sheet {name}, and not {others}.")
        return [note] * bool(others) + super().get_notes()

    def _iter_row_blocks(self) -> Iterator[list[list[object]]]:
        """Yield blocks with enough non-blank rows that each title and footer lies within one."""
        (_, left), (_, right) = self._sheet.bounds
        min_count = (self.options.skip_rows or 0) + 2 * MAX_TITLE_ROWS
        block_size = max(min_count, BLOCK_CELLS // (right - left + 1))
        rows: list[list[object]] = []
        count = split_index = 0
        for row in self._sheet.iter_rows():
            rows.append(row)
            count += bool(row)
            if row and count == block_size:
                split_index = len(rows)
            elif count == 2 * block_size:
                yield rows[:split_index]
                rows, count = rows[split_index:], block_size
                split_index = len(rows)
        yield rows

    @cached_property
    def _blocks(self) -> list[SheetBlock]:
        selector, row_offset = self._build_selector([]), 0
        blocks: list[SheetBlock] = []
        # Between titles and footers, the digits of a number matter only to match a repeated header.
        has_numeric_header = any(map(is_number, self.schema.repeatable_header or ()))
        for rows, next_rows in pairwise(chain(self._iter_row_blocks(), [None])):
            assert rows is not None
            is_first, is_last = not blocks, next_rows is None
            if is_first or is_last:
                cells = clear_separator_rows([*map(to_cells, rows)])
            else:
                cells = [*map(to_cells if has_numeric_header else _mask_numbers, rows)]
            try:
                selection = selector.select_rows(cells, is_first=is_first, is_last=is_last)
            except RowError as error:
                raise error.to_file_error(self.file.name, row_offset) from None
            columns = list(zip(*(rows[i] for i in selection.indices), strict=True))
            arrays = [*map(_to_sheet_column, columns or [()] * len(self.names))]
            blocks.append(SheetBlock(row_offset, len(rows), selection, arrays))
            row_offset += len(rows)
        return blocks

    def _iter_parsed_blocks(self, projection: Projection) -> Iterator[tuple[ParsedBlock, int]]:
        for count, block in enumerate(self._blocks, 1):
            numbers = [self._read_numbers(block, i, projection) for i in projection.numeric]
            labels = [
                pc.coalesce(column.texts, to_labels(column.numbers))
                for column in (block.columns[i] for i in projection.text)
            ]
            batch = projection.build_batch(numbers, labels)
            parsed = ParsedBlock(batch, block.source_row_count, block.selection)
            yield parsed, self.file.size * count // len(self._blocks)

    def build_projection(self, numeric: Sequence[str], text: Sequence[str]) -> Projection:
        """Raise if a data row has an uncomputed formula in one of the columns."""
        projection = super().build_projection(numeric, text)
        for block in self._blocks if self._sheet.uncomputed_cells else ():
            for column in (*projection.numeric, *projection.text):
                is_uncomputed = pc.and_(*map(pc.is_null, block.columns[column]))
                if is_uncomputed.true_count:
                    index = block.selection.indices[pc.index(is_uncomputed, True).as_py()]
                    (_, left), _ = self._sheet.bounds
                    raise self._build_formula_error(block.row_offset + index, left + column)
        return projection

    def _read_numbers(self, block: SheetBlock, column: int, projection: Projection) -> pa.Array:
        numbers, texts = block.columns[column]
        if not numbers.null_count:
            return numbers
        try:
            parsed = projection.parse_column(
                texts, column, block.selection.indices, is_first_block=block.row_offset == 0
            )
        except RowError as error:
            raise error.to_file_error(self.file.name, block.row_offset) from None
        return pc.coalesce(numbers, parsed)

    def _profile_later_rows(self, columns: list[int]) -> dict[int, ColumnProfile]:
        profiles = {}
        for column in columns:
            for block in self._blocks[1:]:
                texts = block.columns[column].texts
                cells = texts.drop_null().unique()[:LATE_SAMPLE_CELLS].to_pylist()
                profile = ColumnProfile([TypedNumber("0")] * texts.null_count + cells)
                if profile.kind is not ColumnKind.EMPTY:
                    profiles[column] = profile
                    break
        return profiles

    def _find_source_row_indices(self, row_indices: Sequence[int]) -> list[int]:
        sources = [block.row_offset + i for block in self._blocks for i in block.selection.indices]
        return [sources[index] for index in row_indices]

    def _build_formula_error(self, row_index: int, column: int) -> FileError:
        address = f"{format_column_letters(column)}{row_index + 1}"
        return FileError(f"Cell {address} of {self.file.name} {UNCOMPUTED_FORMULA_MESSAGE}")


def _mask_numbers(row: list[object]) -> list[str]:
    """Return `to_cells` with "0" for each number, in a fraction of the time."""
    return ["0" if type(value) in NUMBER_TYPES else str(value) for value in row]


def _to_sheet_column(values: Sequence[object]) -> SheetColumn:
    if NUMBER_TYPES.issuperset(map(type, values)):
        return SheetColumn(pa.array(values, pa.float64()), pa.nulls(len(values), pa.string()))
    numbers = [value if type(value) in NUMBER_TYPES else None for value in values]
    texts = [None if type(value) in NUMBER_TYPES else str(value) for value in values]
    return SheetColumn(pa.array(numbers, pa.float64()), pa.array(texts, pa.string()))
