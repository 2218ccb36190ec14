"""A document as plain text of limited width, for `repr` and the terminal."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest

from meanwise._report.document import Document, TextColumn, TextTable
from meanwise._report.formats.wrapping import measure_width, shorten_text, wrap_text

MAX_WIDTH = 100
SEPARATOR = "  "
INDENT = "  "
MAX_CELL_LINES = 3
MAX_HEADER_WIDTH = 24
# Labels wrap to keep a table in one block, until they have this total width.
MIN_LABELS_WIDTH = 28
# Key columns that would each be narrower than this are joined into one.
MIN_KEY_WIDTH = 8


def render_text(document: Document) -> str:
    return "\n".join([*render_findings(document), *render_remarks(document)])


def render_findings(document: Document, width: int = MAX_WIDTH) -> list[str]:
    """Return the lines of the title, the summary and the tables."""
    lines = wrap_sentences([document.title, *document.summary], width)
    for index, table in enumerate(document.tables):
        if index or table.title or document.summary:
            lines.append("")
        if table.title:
            lines += wrap_sentences([table.title], width)
        lines += _render_table(table, width)
        if table.elision:
            lines.append(f"{table.elision} to_frame() has all of them.")
    return lines


def render_remarks(document: Document, width: int = MAX_WIDTH) -> list[str]:
    """Return the lines of the inputs, the warnings, the outlier rows and the notes."""
    warnings = [f"Warning: {warning}" for warning in document.warnings]
    return wrap_sentences([*document.inputs, *warnings, *document.outliers, *document.notes], width)


def wrap_sentences(sentences: Iterable[str], width: int = MAX_WIDTH) -> list[str]:
    """Return the lines of `sentences`, with continuation lines indented."""
    lines = []
    for sentence in sentences:
        fits = measure_width(sentence) <= width
        first, *others = [sentence] if fits else wrap_text(sentence, width - len(INDENT))
        lines += [first, *(INDENT + line for line in others)]
    return lines


def _render_table(table: TextTable, width: int) -> list[str]:
    """Columns that do not fit go in further blocks, each of which repeats the keys."""
    columns, key_count = table.columns, table.key_count
    widths = _compute_widths(columns, width)
    if key_count > 1 and _are_keys_too_narrow(columns[:key_count], widths[:key_count], width):
        columns, key_count = [_join_columns(columns[:key_count]), *columns[key_count:]], 1
        widths = _compute_widths(columns, width)
    keys = list(range(key_count))
    blocks = [list(keys)]
    for index in range(key_count, len(columns)):
        if blocks[-1] != keys and _sum_widths([widths[i] for i in (*blocks[-1], index)]) > width:
            blocks.append(list(keys))
        blocks[-1].append(index)
    lines: list[str] = []
    for block in blocks:
        lines += [""] * bool(lines)
        lines += _iter_lines([columns[i] for i in block], [widths[i] for i in block])
    return lines


def _compute_widths(columns: Sequence[TextColumn], width: int) -> list[int]:
    """Return the column widths. If the table exceeds `width`, headers wrap, and then labels."""
    cell_widths = [max(map(measure_width, column.cells), default=1) for column in columns]
    widths = [
        max(cell_width, measure_width(column.header))
        for column, cell_width in zip(columns, cell_widths, strict=True)
    ]
    if _sum_widths(widths) <= width:
        return widths
    for index, (column, cell_width) in enumerate(zip(columns, cell_widths, strict=True)):
        if widths[index] - cell_width > len(SEPARATOR):
            word_width = max(map(measure_width, column.header.split(" ")))
            widths[index] = max(cell_width, min(word_width, MAX_HEADER_WIDTH))
    pairs = list(zip(columns, widths, strict=True))
    number_widths = [size + len(SEPARATOR) for column, size in pairs if not column.is_label]
    label_widths = [size for column, size in pairs if column.is_label]
    labels_width = width - sum(number_widths)
    if labels_width < min(MIN_LABELS_WIDTH, _sum_widths(label_widths)):
        # Several blocks are needed. Each must have room for a rank and the widest number.
        rank_width = 0 if columns[0].is_label else widths[0] + len(SEPARATOR)
        labels_width = min(width // 2, width - rank_width - max(number_widths, default=0))
    limit = width
    while limit > 2 and _sum_widths([min(size, limit) for size in label_widths]) > labels_width:
        limit -= 1
    return [min(size, limit) if column.is_label else size for column, size in pairs]


def _are_keys_too_narrow(keys: Sequence[TextColumn], widths: Sequence[int], width: int) -> bool:
    return _sum_widths(widths) > 3 * width // 4 or any(
        size < min(MIN_KEY_WIDTH, max(map(measure_width, key.cells), default=0))
        for key, size in zip(keys, widths, strict=True)
    )


def _join_columns(columns: Sequence[TextColumn]) -> TextColumn:
    rows = zip(*(column.cells for column in columns), strict=True)
    header = " / ".join(column.header for column in columns)
    return TextColumn(header, [" / ".join(row) for row in rows], is_label=True)


def _sum_widths(widths: Sequence[int]) -> int:
    return sum(widths) + len(SEPARATOR) * (len(widths) - 1)


def _iter_lines(columns: Sequence[TextColumn], widths: Sequence[int]) -> Iterator[str]:
    pairs = list(zip(columns, widths, strict=True))
    blanks = [" " * size for size in widths]
    padded_columns = [
        [_pad_cell(cell, size, column.is_label) for cell in (column.header, *column.cells)]
        for column, size in pairs
    ]
    for row_index, row in enumerate(zip(*padded_columns, strict=True)):
        # Headers are aligned to the bottom, next to their values.
        step = 1 if row_index else -1
        lines = list(zip_longest(*(cell[::step] for cell in row)))
        for line in lines[::step]:
            parts = (part or blank for part, blank in zip(line, blanks, strict=True))
            yield SEPARATOR.join(parts).rstrip(" ")


def _pad_cell(cell: str, width: int, is_label: bool) -> list[str]:
    """Return the lines of `cell`, each padded to `width`."""
    lines = wrap_text(cell, width)
    if len(lines) > MAX_CELL_LINES:
        remainder = cell.removeprefix(lines[0]).lstrip(" ").removeprefix(lines[1]).lstrip(" ")
        lines = [*lines[:2], shorten_text(remainder, width, "." * min(3, width - 1))]
    pad = str.ljust if is_label else str.rjust
    return [pad(line, width + len(line) - measure_width(line)) for line in lines]
