"""Split delimited text into blocks of whole rows, which can be parsed independently."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from meanwise._io.delimited.quoting import has_irregular_quotes, split_irregular_row
from meanwise._io.delimited.search import Buffer
from meanwise._io.errors import RowError
from meanwise._typing import IndexArray

MAX_ROW_BYTES = 1 << 24
MIN_SAMPLE_ROWS = 30
TAIL_BYTES = 1 << 11
SEARCH_BYTES = 1 << 15
QUOTE, SPACE, LINE_FEED, CARRIAGE_RETURN = b'" \n\r'
UNCLOSED_QUOTE_MESSAGE = (
    "opens a quotation mark that is not closed. Close it, or remove it. Inside a quoted cell, "
    'write a quotation mark as "", not as \\".'
)


class Block(NamedTuple):
    """Whole rows. The first and last blocks are small, as titles and footers need the row parser.

    `offset` is the number of stored bytes read so far.
    """

    number: int
    data: Buffer
    is_last: bool
    offset: int


def split_blocks(
    chunks: Iterable[tuple[bytes, int]], delimiter: str, sample_bytes: int
) -> Iterator[Block]:
    """Yield the blocks of `chunks`. A `RowError` is relative to the end of the previous block."""
    pending = bytearray()  # Truncated in place, which saves a copy of each block.
    number = offset = 0
    for chunk, offset in chunks:
        pending += chunk
        if number == 0 and (split_offset := _find_sample_end(pending, delimiter, sample_bytes)):
            yield Block(0, bytes(pending[:split_offset]), False, offset)
            pending, number = pending[split_offset:], 1
        if number > 0 and (split_offset := _find_last_row_end(pending, delimiter)):
            remainder = pending[split_offset:]
            del pending[split_offset:]
            yield Block(number, pending, False, offset)
            pending, number = remainder, number + 1
        if len(pending) > MAX_ROW_BYTES + TAIL_BYTES:
            raise RowError(
                0,
                f"is longer than the limit of {MAX_ROW_BYTES >> 20} MB. Look for a quotation mark "
                "that is not closed, or save a table of this width as .npy.",
            )
    yield Block(number, bytes(pending), True, offset)


def _find_sample_end(data: Buffer, delimiter: str, sample_bytes: int) -> int:
    if len(data) < sample_bytes + TAIL_BYTES:
        return 0
    ends = find_row_ends(data, delimiter, validate=False)
    ends = ends[ends <= len(data) - TAIL_BYTES]
    index = max(MIN_SAMPLE_ROWS, int(np.searchsorted(ends, sample_bytes)))
    if index < len(ends):
        return int(ends[index])
    return int(ends[-1]) if len(ends) and len(data) > MAX_ROW_BYTES else 0


def _find_last_row_end(data: Buffer, delimiter: str) -> int:
    limit = max(0, len(data) - TAIL_BYTES)
    if b'"' not in data and (end := data.rfind(b"\n", 0, limit) + 1):
        return end
    # Text after a single quote at the end of a cell is unquoted, whatever precedes it.
    cell_end = re.escape(delimiter.encode()) + b"\r\n"
    closing_quote = re.compile(b'[^" %s]"(?=[%s])' % (cell_end, cell_end))
    match = closing_quote.search(data, max(0, limit - SEARCH_BYTES), limit)
    for start in (match.end(), 0) if match else (0,):
        ends = start + find_row_ends(data[start:], delimiter, validate=False)
        if end := int(ends[ends <= limit].max(initial=0)):
            break
    return end


def find_row_ends(data: Buffer, delimiter: str, *, validate: bool = True) -> IndexArray:
    """Return the offset after each line terminator that is not inside a quoted cell.

    Only odd-length runs of quotes change the state. At the start of a cell, such a run toggles
    it. Elsewhere the run closes a cell or is literal, as in `5" pipe`, so the text after it is
    unquoted. With `validate`, a quote that is not closed raises `RowError`.
    """
    text = np.frombuffer(b"\n\n" + data + b"\n", np.uint8)
    breaks = np.flatnonzero(text[2:-1] == LINE_FEED) + 2
    if b"\r" in data:
        returns = np.flatnonzero(text == CARRIAGE_RETURN)
        lone_returns = returns[text[returns + 1] != LINE_FEED]
        breaks = np.union1d(breaks, lone_returns) if len(lone_returns) else breaks
    if b'"' not in data:
        return breaks - 1
    edges = np.flatnonzero(np.diff(text == QUOTE)) + 1
    starts, stops = edges[::2], edges[1::2]
    odd = (stops - starts) & 1 == 1
    starts, stops = starts[odd], stops[odd]
    is_separator = np.zeros(256, bool)
    is_separator[[ord(delimiter), LINE_FEED, CARRIAGE_RETURN]] = True
    before = text[starts - 1]
    begins_cell = is_separator[before] | ((before == SPACE) & is_separator[text[starts - 2]])
    runs = np.arange(1, len(starts) + 1)
    since_outside = runs - np.maximum.accumulate(runs * ~begins_cell)
    inside = np.concatenate([[False], since_outside & 1 == 1])
    runs_before = np.searchsorted(starts, breaks)
    ends = breaks[~inside[runs_before]] - 1
    if not validate:
        return ends

    # A multi-line cell that continues after its closing quote results from an unclosed quote.
    closing_runs = runs_before[inside[runs_before] & (runs_before < len(starts))]
    after = text[stops[closing_runs]]
    opening_offsets = starts[closing_runs[~is_separator[after] & (after != SPACE)] - 1]
    if len(opening_offsets) or inside[-1]:
        opening_offset = opening_offsets[0] if len(opening_offsets) else starts[-1]
        raise RowError(int(np.searchsorted(ends, opening_offset - 1)), UNCLOSED_QUOTE_MESSAGE)
    return ends


def split_rows(data: Buffer, delimiter: str) -> list[list[str]]:
    """Return the cells of every row, including empty rows."""
    find_row_ends(data, delimiter)
    if csv.field_size_limit() < MAX_ROW_BYTES:
        csv.field_size_limit(MAX_ROW_BYTES)
    # DOS programs end a file with Ctrl-Z.
    lines = list(io.StringIO(data.decode().removesuffix("\x1a"), newline=""))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    if not has_irregular_quotes(data, delimiter):
        return list(reader)
    rows, start = [], 0
    for row in reader:
        text, start = "".join(lines[start : reader.line_num]), reader.line_num
        rows.append(split_irregular_row(text, delimiter) if '"' in text else row)
    return rows
