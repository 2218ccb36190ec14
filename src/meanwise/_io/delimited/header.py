"""Detect the title rows, the header and the first data row in a sample of rows."""

import re
from collections import Counter
from collections.abc import Sequence, Set
from itertools import chain, pairwise
from typing import NamedTuple

from meanwise._errors import Option, format_count
from meanwise._io.errors import RowError
from meanwise._io.numbers.parser import is_missing, is_number
from meanwise._io.options import ReadOptions

MAX_COLUMNS = 100_000
MAX_TITLE_ROWS = 100
BODY_SAMPLE_CELLS = 2000
QUALTRICS_IMPORT_ID = '{"ImportId"'
SEPARATOR_ROW = re.compile("(?=.*(---|===))[-=+:| ]*")

type Rows = Sequence[Sequence[str]]


class Layout(NamedTuple):
    """The index of the table's first row, its header if any, and its most common row length."""

    top: int
    header: Sequence[str] | None
    width: int
    first_data_row: int


def is_blank(row: Sequence[str]) -> bool:
    return not "".join(row).strip()


def clear_separator_rows(rows: list[list[str]]) -> list[list[str]]:
    """Return `rows` with the separator rows of SQL clients and Markdown replaced by empty rows."""
    return [[] if SEPARATOR_ROW.fullmatch("".join(row)) else row for row in rows]


def is_comment_row(row: Sequence[str], min_row_length: int) -> bool:
    """Return whether `row` starts with `# ` and is too short to be data."""
    return 0 < len(row) < min_row_length and (row[0] == "#" or row[0].startswith("# "))


def is_metadata_row(row: Sequence[str]) -> bool:
    """Return whether `row` is a key and value such as `Exported:,today`."""
    return bool(row) and row[0].rstrip().endswith(":")


class _BodyProfile:
    """A profile of the data rows, from the second half of the sample, which is below any title."""

    def __init__(self, rows: Rows) -> None:
        rows = rows[: 3 * MAX_TITLE_ROWS]
        rows = [row for row in rows if any(map(is_number, row))] or [
            row for row in rows if not is_blank(row)
        ]
        rows = rows[len(rows) // 2 :]
        self.width = Counter(map(len, rows)).most_common(1)[0][0]
        rows = [row for row in rows if len(row) == self.width]
        if self.width > MAX_COLUMNS:
            raise RowError(
                0,
                f"starts a table of {self.width:,} columns, and the limit for text is "
                f"{MAX_COLUMNS:,}. Save it as .npy.",
            )
        self.columns = list(zip(*rows[-max(5, BODY_SAMPLE_CELLS // self.width) :], strict=True))
        filled = [[cell for cell in cells if not is_missing(cell)] for cells in self.columns]
        self.used = [i for i, cells in enumerate(filled) if cells]
        self.numeric = [
            i for i in self.used if 2 * sum(map(is_number, filled[i])) >= len(filled[i])
        ]

    def count_values(self, row: Sequence[str]) -> int:
        return sum(not is_missing(row[i]) for i in self.used if i < len(row))

    def is_full(self, row: Sequence[str]) -> bool:
        return self.count_values(row) == len(self.used)

    def is_mostly_full(self, row: Sequence[str]) -> bool:
        """Return whether `row` fills most columns. The first cell of a header may be empty."""
        return 2 * (self.count_values(row) + self.has_empty_first_cell(row)) > len(self.used)

    def has_empty_first_cell(self, row: Sequence[str]) -> bool:
        return self.count_values(row) > 0 and not row[0].strip() and 0 in self.used

    def has_digits(self, row: Sequence[str]) -> bool:
        """Return whether a numeric column has text such as `1O` or `about 5`, not `Q1`."""
        return any(re.search(r"\b[0-9]", cell) for cell in self.get_numeric_cells(row))

    def get_numeric_cells(self, row: Sequence[str]) -> list[str]:
        return [row[i] for i in self.numeric if i < len(row) and not is_missing(row[i])]

    def is_data(self, row: Sequence[str]) -> bool:
        cells = self.get_numeric_cells(row)
        mostly_numbers = 2 * sum(map(is_number, cells)) > len(cells)
        return mostly_numbers and self.is_mostly_full(row) and not is_metadata_row(row)


def infer_layout(rows: Rows, title_rows: Set[int], options: ReadOptions) -> Layout:
    """Return the layout of `rows`, which must have a non-blank row after `options.skip_rows`.

    `title_rows` are the indices of rows that are punctuated like prose, unlike the data rows.
    """
    skipped = options.skip_rows or 0
    if options.header is not False and (layout := _find_qualtrics_layout(rows, skipped)):
        return layout
    body = _BodyProfile(rows[skipped:])
    filled = [i for i in range(skipped, len(rows)) if not is_blank(rows[i])][:MAX_TITLE_ROWS]
    filled = [i for i in filled if not is_comment_row(rows[i], min(2, body.width))] or filled
    metadata_end = _find_metadata_end(rows, filled, body)
    data = (i for i in filled if i >= metadata_end and body.is_data(rows[i]))
    first_data = next(data, len(rows))
    # Metadata such as `Rows,4,,` resembles a data row with missing values, but precedes the header.
    full_rows = (i for i in chain([first_data], data) if i in filled and body.is_full(rows[i]))
    first_full = next(full_rows, first_data)
    above = [i for i in filled if i < first_data]
    headers = [
        i
        for i in filled
        if (i < first_data and body.is_mostly_full(rows[i]))
        or (i < first_full and body.is_full(rows[i]))
    ]

    if options.skip_rows is not None or not (headers or (above and first_data < len(rows))):
        top = filled[0]
    elif headers and options.header is not False:
        top = _select_header(rows, headers, title_rows, body)
    else:
        top = filled[0] if options.header is False else first_data

    has_header = options.header
    if has_header is None:
        has_header = top != first_data or _is_numeric_header(rows, top, body, top > filled[0])
    return Layout(top, rows[top] if has_header else None, body.width, top + has_header)


def _find_qualtrics_layout(rows: Rows, top: int) -> Layout | None:
    """Return the layout of a Qualtrics export: names, question texts, then import IDs."""
    for index, row in enumerate(rows[top + 1 : top + 3], top + 1):
        if row and all(cell.startswith(QUALTRICS_IMPORT_ID) for cell in row):
            return Layout(top, rows[top], len(row), index + 1)
    return None


def _find_metadata_end(rows: Rows, filled: list[int], body: _BodyProfile) -> int:
    """Return the index of a header that follows a section of metadata rows, or else 0."""
    start = next((b for a, b in pairwise(filled) if b > a + 1), 0)
    names = body.get_numeric_cells(rows[start])
    if (
        any(map(is_metadata_row, rows[filled[0] : start]))
        and names
        and not any(map(is_number, names))
    ):
        return start
    return 0


def _select_header(
    rows: Rows, candidates: list[int], title_rows: Set[int], body: _BodyProfile
) -> int:
    """Return the first of the fullest `candidates`, or a later one after a blank or title row."""
    value_counts = {i: body.count_values(rows[i]) for i in candidates}
    for i in candidates:
        # A mistyped first data row must not outrank a header whose first cell is empty.
        if i + 1 in value_counts and any(map(is_number, rows[i + 1])):
            value_counts[i] += body.has_empty_first_cell(rows[i])
    tied_rows = [i for i in candidates if value_counts[i] == max(value_counts.values())]
    for i in reversed(tied_rows[1:]):
        double_spaced = all(map(is_blank, rows[i + 1 : i + 4 : 2]))
        follows_blank = is_blank(rows[i - 1]) and not double_spaced
        follows_title = i - 1 in title_rows and not body.has_digits(rows[i])
        if follows_blank or follows_title or is_metadata_row(rows[i - 1]):
            return i
    return tied_rows[0]


def _is_numeric_header(rows: Rows, top: int, body: _BodyProfile, has_title: bool) -> bool:
    """Return whether the numeric row `top` is a header, such as years or pandas' 0, 1, 2."""
    row = rows[top]
    cells = body.get_numeric_cells(row)
    below = [cell for i in body.numeric for cell in body.columns[i]]
    if is_year_sequence(cells) and 2 * sum(is_year_sequence([cell]) for cell in below) < len(below):
        return True
    is_range = cells == [str(i) for i in range(len(cells))]
    is_grid = _is_evenly_spaced(cells) and re.search("[.,]", "".join(below))
    if is_range and (is_grid or body.has_empty_first_cell(row)):
        return True
    labels = [i for i in set(body.used) - set(body.numeric) if i < len(row)]
    labels_repeat = all(
        any(row[i] in other[i : i + 1] for other in rows[top + 1 :]) for i in labels
    )
    has_dates = any(_has_same_pattern(row[i], body.columns[i]) for i in labels)
    if (
        (labels_repeat or has_dates)
        and not (has_title or is_range or is_grid)
        and all(map(is_number, cells))
    ):
        return False
    raise RowError(
        top,
        f"is the first to fill the table's {format_count(body.width, 'column')} and holds numbers, "
        "so it may be the header or data. Pass ",
        Option("header", True),
        " or ",
        Option("header", False),
        *((", with ", Option("skip_rows", top), " for the rows above it") if has_title else ()),
        ".",
    )


def _has_same_pattern(cell: str, others: Sequence[str]) -> bool:
    """Return whether `cell`, such as a date, differs from all `others` only in its digits."""
    masked, digit_run_count = re.subn("[0-9]+", "0", cell)
    return digit_run_count > 1 and all(re.sub("[0-9]+", "0", other) == masked for other in others)


def is_year_sequence(cells: Sequence[str]) -> bool:
    if not all(re.fullmatch(r" *(19|20)\d\d *", cell) for cell in cells):
        return False
    return all(int(a) != int(b) for a, b in pairwise(cells))


def _is_evenly_spaced(cells: Sequence[str]) -> bool:
    if len(cells) < 3 or not all(re.fullmatch(" *[0-9]{1,9} *", cell) for cell in cells):
        return False
    steps = {int(b) - int(a) for a, b in pairwise(cells)}
    return len(steps) == 1 and 0 not in steps
