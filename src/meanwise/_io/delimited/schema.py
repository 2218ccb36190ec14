"""Infer the delimiter, layout, column names and number formats from the start of a table."""

import re
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from itertools import islice, pairwise, takewhile

from meanwise._errors import FileError, Note, Option, format_count, format_list, format_quoted
from meanwise._io.columns import (
    ColumnKind,
    build_unique_names,
    detect_key_kind,
    is_unnamed_row_index,
)
from meanwise._io.delimited.chunks import find_row_ends, split_blocks, split_rows
from meanwise._io.delimited.delimiter import detect_delimiter
from meanwise._io.delimited.header import (
    MAX_TITLE_ROWS,
    Layout,
    Rows,
    clear_separator_rows,
    infer_layout,
    is_blank,
    is_comment_row,
    is_year_sequence,
)
from meanwise._io.errors import RowError
from meanwise._io.numbers.parser import is_missing, is_number
from meanwise._io.numbers.profile import ColumnProfile, detect_decimal_separator
from meanwise._io.options import ReadOptions
from meanwise._io.storage import StoredFile

SAMPLE_BYTES = 1 << 16
KNOWN_LAYOUT_SAMPLE_BYTES = 1 << 11
# A control character that tables do not contain, so that each line is one cell.
NO_DELIMITER = "\x1f"
MAX_TITLE_BYTES = 1000


@dataclass(frozen=True, slots=True, kw_only=True)
class Schema:
    """The structure of a table of text or spreadsheet cells.

    Attributes
    ----------
    key_kinds : mapping
        The kind of each column of row numbers, identifiers or dates, by column index.
    repeatable_header : sequence of str or None
        The header, if a later row that equals it cannot be data.
    preamble : bytes
        The text up to the end of the header. Empty if there is no header.
    """

    layout: Layout
    names: Sequence[str]
    column_indices: Mapping[str, int]
    profiles: Sequence[ColumnProfile]
    key_kinds: Mapping[int, ColumnKind]
    decimal: str | None
    repeatable_header: Sequence[str] | None
    notes: Sequence[Note]
    delimiter: str = NO_DELIMITER
    preamble: bytes = b""
    sample_bytes: int = 0


def infer_schema(file: StoredFile, options: ReadOptions, previous: Schema | None) -> Schema:
    """Return the schema of a text file.

    A file that starts with the preamble of `previous` inherits its layout, and also its decimal
    separator unless the file's own cells determine one.
    """
    start, _ = next(file.iter_utf8_chunks(), (b"", 0))
    if previous and not (previous.preamble and start.startswith(previous.preamble)):
        previous = None
    try:
        with file.translate_decode_errors():
            return _infer_text_schema(file, start, options, previous)
    except RowError as error:
        raise error.to_file_error(file.name, 0) from None


def _infer_text_schema(
    file: StoredFile, start: bytes, options: ReadOptions, previous: Schema | None
) -> Schema:
    declaration = re.match(rb'"?sep=([\t -~])"?[\r\n]', start)
    known_delimiter = options.delimiter or (
        previous.delimiter
        if previous and len(previous.names) > 1
        else declaration and declaration[1].decode()
    )
    delimiter = known_delimiter or detect_delimiter(start)
    sample_bytes = KNOWN_LAYOUT_SAMPLE_BYTES if previous else SAMPLE_BYTES
    data = bytes(next(split_blocks(file.iter_utf8_chunks(), delimiter, sample_bytes)).data)
    rows = clear_separator_rows(split_rows(data, delimiter))
    if declaration:
        rows[0] = []
    validate_not_blank(rows, options, file.name)
    row_ends = find_row_ends(data, delimiter)
    title_rows = find_title_rows(data[a:b] for a, b in pairwise([0, *row_ends]))
    if not known_delimiter and delimiter == ",":
        if _is_single_column(rows, title_rows):
            delimiter = NO_DELIMITER
        elif _is_space_delimited(data):
            delimiter, title_rows = " ", set()
        if delimiter != ",":
            rows = clear_separator_rows(split_rows(data, delimiter))
    if delimiter == " ":
        _join_leading_comments(rows)

    layout = previous.layout if previous else infer_layout(rows, title_rows, options)
    schema = build_schema(
        rows,
        layout,
        options,
        is_comma_delimited=delimiter == ",",
        default_decimal=previous.decimal if previous else None,
    )
    has_preamble = layout.header and layout.first_data_row <= len(row_ends)
    preamble = data[: row_ends[layout.first_data_row - 1]] if has_preamble else b""
    return replace(schema, delimiter=delimiter, preamble=preamble, sample_bytes=sample_bytes)


def validate_not_blank(rows: Rows, options: ReadOptions, file_name: str) -> None:
    if not all(map(is_blank, rows[options.skip_rows or 0 :])):
        return
    if options.skip_rows:
        raise FileError(
            f"No table starts directly after row {options.skip_rows} of {file_name}. Check ",
            *(Option("skip_rows"), "."),
        )
    raise FileError(f"{file_name} is empty.")


def build_schema(
    rows: Rows,
    layout: Layout,
    options: ReadOptions,
    *,
    is_comma_delimited: bool = False,
    default_decimal: str | None = None,
    min_column_count: int = 1,
) -> Schema:
    """Name and profile the columns of the sample `rows`."""
    body = [row for row in rows[layout.first_data_row :] if not is_blank(row)]
    body = [row for row in body if not is_comment_row(row, layout.width)]
    header = _build_header(layout, body, min_column_count)
    names = build_unique_names(header)
    repeatable_header = layout.header if _is_distinct_from_data(layout.header, body) else None
    body = [row for row in body if row != repeatable_header]
    columns = [[row[i] for row in body if i < len(row)] for i in range(len(names))]
    profiles = [ColumnProfile(cells) for cells in columns]
    is_comma_delimited &= len(names) > 1 or options.delimiter == ","
    decimal = (
        options.decimal
        or detect_decimal_separator(profiles, is_comma_delimited=is_comma_delimited)
        or default_decimal
    )
    key_kinds = {i: kind for i, kind in enumerate(map(detect_key_kind, names, columns)) if kind}
    for i in range(len(names) - 1 if layout.header else 0):
        if is_unnamed_row_index(header[i], columns[i]):
            key_kinds[i] = ColumnKind.ROW_INDEX
        elif header[i].strip():
            break
    return Schema(
        layout=layout,
        names=names,
        column_indices={name: i for i, name in enumerate(names)},
        profiles=profiles,
        key_kinds=key_kinds,
        decimal=decimal,
        repeatable_header=repeatable_header,
        notes=_build_notes(rows, layout, dict(zip(names, profiles, strict=True)), decimal),
    )


def _is_distinct_from_data(header: Sequence[str] | None, body: Rows) -> bool:
    """Return whether a row that equals `header` is a repetition. `0,1` may be data as well."""
    if not header:
        return False
    names = [cell for cell in header if cell.strip()]
    if not all(is_number(name) or is_missing(name) for name in names):
        return True
    if len(header) == 1:
        return False
    others = [row for row in body[:MAX_TITLE_ROWS] if row != header]
    if not header[0].strip() and all(row[0].strip() for row in others):
        return True
    numbers = [cell for row in others for cell in row if is_number(cell)]
    fraction_count = sum("." in cell or "," in cell for cell in numbers)
    return is_year_sequence(names) or 2 * fraction_count > len(numbers)


def _is_single_column(rows: Rows, title_rows: Set[int]) -> bool:
    """Return whether every comma is part of a number, as in 1,5 under a header with one name."""
    lines = {i: ",".join(row) for i, row in enumerate(rows) if not is_blank(row)}
    below_one_name = (j for i, j in pairwise(lines) if len(rows[i]) == 1 or i in title_rows)
    if not any(is_number(lines[j]) for j in below_one_name):
        return False
    first = next(i for i, line in lines.items() if is_number(line))
    header = max((i for i in lines if i < first), default=None)
    body = [i for i in lines if i >= first]
    if header is None or (len(rows[header]) > 1 and header not in title_rows):
        return False
    if 2 * sum(is_number(lines[i]) or is_missing(lines[i]) for i in body) <= len(body):
        return False
    if len(rows[header]) > 1 and all(len(rows[i]) >= len(rows[header]) for i in body):
        raise RowError(
            first,
            f"has {format_quoted(lines[first])}, which may be one number or two. Pass ",
            *(Option("delimiter", ";"), " for one, or ", Option("delimiter", ","), " for two."),
        )
    return any(len(rows[i]) > 1 for i in (header, *body))


def _is_space_delimited(data: bytes) -> bool:
    """Return whether `data` has the format of `np.savetxt` or R's `write.table`."""
    data = re.sub(rb"\A(#[^\r\n]*[\r\n]+)+", b"", data)
    rows = split_rows(data, ",")
    if b"," in re.sub(rb'"[^"]*"', b"", data) or any(is_number("".join(row)) for row in rows):
        return False
    body = [row for row in clear_separator_rows(split_rows(data, " ")) if not is_blank(row)][1:]
    if len(set(map(len, body))) != 1:
        return False
    kinds = [ColumnProfile(cells).kind for cells in zip(*body, strict=True)]
    numeric_count = kinds.count(ColumnKind.NUMERIC)
    # One number among words, as in 5 kg, is more likely a single cell.
    return numeric_count > 1 or (numeric_count == 1 and b'" ' in data)


def _join_leading_comments(rows: list[list[str]]) -> None:
    """Make each leading comment one cell, except a last one that names the columns of numbers."""
    count = len(list(takewhile(lambda row: row and row[0].startswith("#"), rows[:-1])))
    for index in range(count):
        text = " ".join(rows[index])
        names, next_row = text[1:].split(), list(filter(None, rows[count]))
        is_header = index == count - 1 and len(names) == len(next_row)
        rows[index] = names if is_header and any(map(is_number, next_row)) else [text]


def find_title_rows(all_lines: Iterable[bytes]) -> set[int]:
    """Return the rows of several words with a space after each comma, unless most are such."""
    prose = re.compile(rb'(?=.* |```)(, |[^",;\t|])+')
    lines = [line.strip() for line in islice(all_lines, MAX_TITLE_ROWS)]
    matches = {i for i, line in enumerate(lines) if prose.fullmatch(line[:MAX_TITLE_BYTES])}
    later = [i for i in range(len(lines) // 2, len(lines)) if lines[i]]
    return set() if 2 * len(matches.intersection(later)) > len(later) else matches


def _build_header(layout: Layout, body: Rows, min_column_count: int) -> list[str]:
    """Return one cell per column, without the empty columns that trailing delimiters create."""
    cells = list(layout.header or [""] * layout.width)
    if _has_unnamed_row_names(cells, body):
        cells.insert(0, "")
    while len(cells) > min_column_count and not cells[-1].strip():
        if not all(is_blank(row[len(cells) - 1 : len(cells)]) for row in body):
            break
        cells.pop()
    return cells


def _has_unnamed_row_names(header: Sequence[str], body: Rows) -> bool:
    """Return whether `header` has no cell for the row names, as from R's `write.table`."""
    if len(body) < 3 or any(len(row) != len(header) + 1 or not row[-1].strip() for row in body):
        return False
    labels = [row[0] for row in body]
    if not any(map(is_number, labels)):
        return len(set(labels)) == len(labels)
    return labels[0] in ("0", "1") and labels == [str(i + int(labels[0])) for i in range(len(body))]


def _build_notes(
    rows: Rows, layout: Layout, profiles: Mapping[str, ColumnProfile], decimal: str | None
) -> list[Note]:
    notes = {}
    if titles := [" ".join(row).strip() for row in rows[: layout.top] if not is_blank(row)]:
        listed = format_list([format_quoted(title) for title in titles], 3)
        count = format_count(len(titles), "row")
        notes["title_rows_skipped"] = f"Left out {count} above the table: {listed}."
    if layout.header is None:
        notes["no_header"] = "There is no header, so the first row is data."
    elif extra_count := layout.first_data_row - layout.top - 1:
        count = format_count(extra_count, "further header row")
        notes["header_rows_skipped"] = f"Left out {count} of a Qualtrics export."
    if decimal == ",":
        notes["decimal_comma"] = "Read commas as decimal separators."
    if percentages := [
        name
        for name, profile in profiles.items()
        if any(pattern.unit == "%" for pattern in profile.patterns)
        and profile.kind is ColumnKind.NUMERIC
        and profile.infer_format(decimal, is_explicit=False).unit == "%"
    ]:
        listed = format_list(percentages)
        notes["percentages"] = f"Read percentages as fractions (50% is 0.5) in {listed}."
    return [Note(code, text) for code, text in notes.items()]
