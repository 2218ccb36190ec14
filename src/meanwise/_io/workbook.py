"""Select a sheet of a workbook, and iterate over its rows."""

import io
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain, islice, repeat
from types import NoneType
from typing import IO, TYPE_CHECKING
from xml.etree.ElementTree import ParseError

from meanwise._errors import FileError, format_count, format_list, format_quoted
from meanwise._io.delimited.header import MAX_TITLE_ROWS
from meanwise._io.errors import translate_read_errors
from meanwise._io.numbers.parser import is_number
from meanwise._io.numbers.profile import TypedNumber
from meanwise._io.sheet_inspection import (
    ODS_CONTENT,
    UNKNOWN_CELL,
    SheetInspection,
    format_column_letters,
    inspect_ods_sheets,
    inspect_xlsx_sheet,
)
from meanwise._io.storage import StoredFile
from meanwise._validation import import_extra

if TYPE_CHECKING:
    from python_calamine import CalamineSheet, CalamineWorkbook

# calamine allocates 32 bytes for each cell of a sheet's bounding range, including empty cells.
MAX_SPARSE_RANGE_CELLS = 4_000_000
MAX_CELLS_PER_VALUE = 50
# The header ID of the zip extra field that Excel uses as padding.
EXCEL_PADDING_FIELD = b"\x20\xa2"
# The types of the values of numeric cells. None is a formula that has no computed value.
NUMBER_TYPES = {float, int, NoneType}
UNCOMPUTED_FORMULA_MESSAGE = (
    "has a formula with no computed value. Open the workbook in a spreadsheet program, "
    "recalculate it and save it."
)

type CellRange = tuple[tuple[int, int], tuple[int, int]]


@dataclass(frozen=True, slots=True)
class Sheet:
    """A loaded sheet that is not empty."""

    cells: "CalamineSheet"
    merged_ranges: list[CellRange]
    uncomputed_cells: set[tuple[int, int]]
    other_names: list[str]

    @property
    def bounds(self) -> CellRange:
        """The bounding range, including formulas that have no value."""
        corners = [*self.uncomputed_cells, *filter(None, (self.cells.start, self.cells.end))]
        rows, columns = zip(*corners, strict=True)
        return (min(rows), min(columns)), (max(rows), max(columns))

    def iter_rows(self) -> Iterator[list[object]]:
        """Yield the values of each row from the first. Blank rows have no cells.

        A label that is merged down a column is repeated in each of its rows. An amount is not.
        """
        (_, left), (bottom, right) = self.bounds
        indent = self.cells.start[1] - left if self.cells.start else 0
        formulas: dict[int, list[int]] = {}
        for row_index, column in self.uncomputed_cells:
            formulas.setdefault(row_index, []).append(column - left)
        merges: dict[int, list[tuple[int, int]]] = {}
        for (top, column), (last_row, last_column) in self.merged_ranges:
            if column == last_column and left <= column <= right:
                merges.setdefault(top, []).append((column - left, last_row))
        labels: dict[int, tuple[object, int]] = {}
        stored_rows = chain(self.cells.iter_rows() if self.cells.end else (), repeat([]))
        for index, values in enumerate(islice(stored_rows, bottom + 1)):
            if labels:
                labels = {column: label for column, label in labels.items() if index <= label[1]}
            if values.count("") == len(values) and index not in formulas and not labels:
                yield []
                continue
            row: list[object] = [*[""] * indent, *values]
            row += [""] * (right - left + 1 - len(row))
            for column in formulas.get(index, ()):
                row[column] = None
            for column, last_row in merges.get(index, ()):
                if column == 0 or type(row[column]) not in NUMBER_TYPES:
                    labels[column] = row[column], last_row
            for column, (label, _) in labels.items():
                row[column] = label
            yield row


def to_cells(row: list[object]) -> list[str]:
    """Return the text of each value of `row`, as a `TypedNumber` if the cell is numeric."""
    return [_to_typed_number(v) if type(v) in NUMBER_TYPES else str(v) for v in row]


def _to_typed_number(value: object) -> TypedNumber:
    is_integral = isinstance(value, float) and value.is_integer() and abs(value) < 1e16
    return TypedNumber(int(value) if is_integral else value or 0)  # type: ignore[call-overload]


def open_sheet(file: StoredFile, sheet_name: str | None) -> Sheet:
    """Load the sheet `sheet_name`, or else the first visible sheet that holds numbers."""
    calamine = import_extra("python_calamine", "excel")
    errors = (calamine.CalamineError, zipfile.BadZipFile, zlib.error, EOFError, ParseError)
    with translate_read_errors(file.name, *errors), ExitStack() as stack:
        stream: IO[bytes] = stack.enter_context(file.path.open("rb"))
        archive = None
        if file.prefix.startswith(b"PK"):
            archive = stack.enter_context(zipfile.ZipFile(file.path))
            if any(i.extra[:2] not in (b"", EXCEL_PADDING_FIELD) for i in archive.infolist()):
                stream = _remove_extra_fields(archive)
        is_ods = archive is not None and ODS_CONTENT in archive.namelist()
        inspections = inspect_ods_sheets(archive) if archive and is_ods else {}
        for name, inspection in inspections.items():
            _validate_inspection(inspection, name, file.name)
        try:
            workbook = calamine.CalamineWorkbook.from_filelike(stream)
        except calamine.PasswordError:
            raise FileError(f"{file.name} is encrypted. Save a copy with no password.") from None
        visible = calamine.SheetVisibleEnum.Visible
        names = [sheet.name for sheet in workbook.sheets_metadata if sheet.visible == visible]
        if sheet_name is not None:
            names = [_resolve_sheet(workbook.sheet_names, sheet_name, file.name)]
        first = None
        for name in names:
            inspection = inspections.get(name, SheetInspection())
            if archive and not is_ods:
                _validate_inspection(
                    inspection := inspect_xlsx_sheet(archive, name), name, file.name
                )
            sheet = _load_sheet(workbook, name, inspection, has_merges=not is_ods)
            if sheet and _has_numeric_rows(sheet):
                return sheet
            first = first or sheet
    if first is None:
        raise FileError(f"{file.name} is empty.")
    return first


def _remove_extra_fields(archive: zipfile.ZipFile) -> IO[bytes]:
    """Return a copy of `archive` without zip extra fields, some of which calamine rejects."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as copy:
        for name in dict.fromkeys(archive.namelist()):
            with archive.open(name) as source, copy.open(name, "w") as target:
                shutil.copyfileobj(source, target)
    buffer.seek(0)
    return buffer


def _resolve_sheet(names: list[str], requested: str, file_name: str) -> str:
    matches = [name for name in names if name.strip().casefold() == requested.strip().casefold()]
    if not matches:
        raise FileError(
            f"{file_name} has no sheet {format_quoted(requested)}. "
            f"Its sheets are {format_list(names)}."
        )
    return requested if requested in matches else matches[0]


def _validate_inspection(inspection: SheetInspection, name: str, file_name: str) -> None:
    if UNKNOWN_CELL in inspection.uncomputed_cells:
        raise FileError(f"Sheet {format_quoted(name)} of {file_name} {UNCOMPUTED_FORMULA_MESSAGE}")
    cell_count = (inspection.last_row + 1) * (inspection.last_column + 1)
    if cell_count > max(MAX_SPARSE_RANGE_CELLS, MAX_CELLS_PER_VALUE * inspection.value_count):
        raise FileError(
            f"Sheet {format_quoted(name)} of {file_name} extends to column "
            f"{format_column_letters(inspection.last_column)} and row {inspection.last_row + 1}, "
            f"but holds only {format_count(inspection.value_count, 'value')}. Delete the cells "
            "outside the table."
        )


def _load_sheet(
    workbook: "CalamineWorkbook", name: str, inspection: SheetInspection, *, has_merges: bool
) -> Sheet | None:
    cells = workbook.get_sheet_by_name(name, load_merged_cells=has_merges)
    if not (cells.end or inspection.uncomputed_cells):
        return None
    merged_ranges = cells.merged_cell_ranges if has_merges else []
    other_names = [other for other in workbook.sheet_names if other != name]
    return Sheet(cells, merged_ranges, inspection.uncomputed_cells, other_names)


def _has_numeric_rows(sheet: Sheet) -> bool:
    """Return false for a cover sheet, which has numbers in at most one row near its top."""
    top_rows = islice(sheet.iter_rows(), 2 * MAX_TITLE_ROWS)
    return sum(any(map(is_number, to_cells(row))) for row in top_rows) > 1
