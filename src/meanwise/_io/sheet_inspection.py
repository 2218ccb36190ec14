"""Find in a sheet's XML what calamine does not report: its extent, and uncomputed formulas.

calamine allocates the bounding range of a sheet as it loads it, and reads a formula with no stored
value as an empty cell.
"""

import html
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from operator import itemgetter
from xml.etree import ElementTree

from meanwise._io.delimited.search import has_match
from meanwise._io.storage import CHUNK_BYTES

# These two start with a literal and look behind it, so that `re` can scan for the literal.
XLSX_CELL = re.compile(rb"""r=(?<=\sr=)["']([A-Z]+)(\d+)[^>]*+(?<!/)>(?!\s*</)""")
# A cell past column Z or row 99,999. Without one, the bounding range is too small to matter.
XLSX_DISTANT_CELL = r"""\sr=["'][A-Z]([A-Z]|\d{6})"""
XLSX_FORMULA_START = re.compile(rb"f(?<=[<:]f)[\s>/]")
XLSX_FORMULA_CELL = re.compile(
    rb"""<(?:\w+:)?c\b((?:[^>]*?\br=["']([A-Z]+)(\d+))?[^>]*)>\s*<(?:\w+:)?f\b[^>]*(?:/>|>[^<]*</[^>]+>)"""
    rb"\s*(?:<(?:\w+:)?(?:v|is><(?:\w+:)?t)\b[^>/]*>([^<]*))?"
)
XLSX_STRING_TYPE = re.compile(rb"""\bt=["']str""")
UNKNOWN_CELL = (-1, -1)
ODS_CONTENT = "content.xml"
ODS_ELEMENT = re.compile(rb"<table:(table|table-row|(?:covered-)?table-cell)(\s[^>]*|/?)>")
ODS_NAME = re.compile(rb"""table:name=(["'])(.*?)\1""")
ODS_REPEAT_COUNT = re.compile(rb"""-repeated=["'](\d+)""")


@dataclass(slots=True)
class SheetInspection:
    """Indices are zero-based. `uncomputed_cells` holds the (row, column) of each such formula.

    It is `UNKNOWN_CELL` if the file omits the cell's address. The other fields stay 0 for an .xlsx
    sheet with no `XLSX_DISTANT_CELL`.
    """

    value_count: int = 0
    last_row: int = 0
    last_column: int = 0
    uncomputed_cells: set[tuple[int, int]] = field(default_factory=set)

    def add_values(self, count: int, last_row: int, last_column: int) -> None:
        self.value_count += count
        self.last_row = max(self.last_row, last_row)
        self.last_column = max(self.last_column, last_column)


def inspect_xlsx_sheet(archive: zipfile.ZipFile, sheet_name: str) -> SheetInspection:
    """Inspect one sheet of an .xlsx `archive`. For .xlsb, return an empty inspection."""
    members = {name.lower().replace("\\", "/"): name for name in archive.namelist()}
    if not members.keys() >= {"xl/workbook.xml", "xl/_rels/workbook.xml.rels"}:
        return SheetInspection()
    workbook = ElementTree.fromstring(archive.read(members["xl/workbook.xml"]))
    relationships = ElementTree.fromstring(archive.read(members["xl/_rels/workbook.xml.rels"]))
    ids = [
        value
        for sheet in workbook.iterfind(".//{*}sheet")
        for key, value in sheet.items()
        if sheet.get("name") == sheet_name and key.endswith("}id")
    ]
    target = next((r.get("Target", "") for r in relationships if r.get("Id") in ids), "")
    member = members.get("xl/" + target.lower().removeprefix("/").removeprefix("xl/"))
    if member is None:
        return SheetInspection()
    settings = workbook.iterfind("{*}calcPr")
    needs_recalculation = any(s.get("fullCalcOnLoad") in ("1", "true") for s in settings)
    return _inspect_worksheet(archive, member, needs_recalculation=needs_recalculation)


def _iter_xml_chunks(archive: zipfile.ZipFile, member: str) -> Iterator[bytes]:
    """Yield chunks of `member` that end at the end of a row element."""
    remainder = b""
    with archive.open(member) as stream:
        while chunk := stream.read(CHUNK_BYTES):
            rows, end_tag, remainder = (remainder + chunk).rpartition(b"row>")
            yield rows + end_tag
    yield remainder


def _inspect_worksheet(
    archive: zipfile.ZipFile, member: str, *, needs_recalculation: bool
) -> SheetInspection:
    sheet, zeros, computed_columns = SheetInspection(), set(), set()
    is_large = any(has_match(xml, XLSX_DISTANT_CELL) for xml in _iter_xml_chunks(archive, member))
    for chunk in _iter_xml_chunks(archive, member):
        if is_large and (cells := XLSX_CELL.findall(chunk)):
            letters, numbers = (set(map(itemgetter(k), cells)) for k in range(2))
            last_column = max(map(_parse_column_letters, letters))
            sheet.add_values(len(cells), max(map(int, numbers)) - 1, last_column)
        if not XLSX_FORMULA_START.search(chunk):
            continue
        for attributes, column_letters, number, value in XLSX_FORMULA_CELL.findall(chunk):
            cell = int(number or 0) - 1, _parse_column_letters(column_letters)
            if value.strip() in (b"0", b"0.0"):
                zeros.add(cell)
            elif value.strip() or (XLSX_STRING_TYPE.search(attributes) and not needs_recalculation):
                computed_columns.add(cell[1])
            else:
                sheet.uncomputed_cells.add(cell)
    if needs_recalculation:
        # Some writers store 0 for each formula. Zeros beside other results are real values.
        sheet.uncomputed_cells |= {cell for cell in zeros if cell[1] not in computed_columns}
    return sheet


def inspect_ods_sheets(archive: zipfile.ZipFile) -> dict[str, SheetInspection]:
    """Inspect every sheet of an .ods `archive`, since calamine loads them all."""
    inspections: dict[str, SheetInspection] = {}
    sheet, row, next_row, column = SheetInspection(), 0, 0, 0
    for chunk in _iter_xml_chunks(archive, ODS_CONTENT):
        for tag, attributes in ODS_ELEMENT.findall(chunk):
            count = int(match[1]) if (match := ODS_REPEAT_COUNT.search(attributes)) else 1
            if tag == b"table":
                name = (
                    html.unescape(match[2].decode())
                    if (match := ODS_NAME.search(attributes))
                    else ""
                )
                sheet, next_row = inspections.setdefault(name, SheetInspection()), 0
            elif tag == b"table-row":
                row, next_row, column = next_row, next_row + count, 0
            else:
                if b"value-type=" in attributes:
                    sheet.add_values(count * (next_row - row), next_row - 1, column + count - 1)
                elif b"formula=" in attributes and attributes.endswith(b"/"):
                    sheet.uncomputed_cells.add((row, column))
                column += count
    return inspections


@cache
def _parse_column_letters(letters: bytes) -> int:
    return sum((letter - ord("@")) * 26**i for i, letter in enumerate(reversed(letters))) - 1


def format_column_letters(column: int) -> str:
    """Return the spreadsheet name of the zero-based `column`, such as ``AA`` for 26."""
    quotient, remainder = divmod(column, 26)
    return (format_column_letters(quotient - 1) if quotient else "") + chr(ord("A") + remainder)
