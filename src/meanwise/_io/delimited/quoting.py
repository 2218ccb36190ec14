"""Cells that continue after a closing quote. Arrow and `csv` would drop their quotes silently."""

import re
from functools import cache

import numpy as np

from meanwise._io.delimited.search import Buffer, escape_text, has_match


def has_irregular_quotes(data: Buffer, delimiter: str) -> bool:
    """Return whether a cell of the whole rows `data` starts with a quote but is not one string."""
    if b'"' not in data:
        return False
    content = np.frombuffer(data, np.uint8)
    quotes = np.flatnonzero(content == ord('"'))
    # If quotes alternately follow and precede a boundary, the slower full match is not needed.
    quotes[::2] -= 1
    quotes[1::2] += 1
    neighbors = content.take(quotes, mode="clip").tobytes()
    if len(quotes) % 2 == 0 and not neighbors.translate(None, delimiter.encode() + b'"\r\n'):
        return False
    boundary = f"{escape_text(delimiter)}\r\n"
    cell = f' *("([^"]|"")*" *|[^" {boundary}][^{boundary}]*)?'
    return not has_match(data, rf"\A({cell}[{boundary}])*{cell}\z")


def split_irregular_row(text: str, delimiter: str) -> list[str]:
    r"""Return the cells of one row, where a quote may be escaped as ``""`` or as ``\"``.

    A cell that fits neither convention, such as ``"1"2``, is returned with its quotes.
    """
    cells = []
    for match in _compile_cell_pattern(delimiter).finditer(text.rstrip("\r\n")):
        doubled, escaped, literal, terminator = match.groups()
        if doubled is not None:
            cells.append(doubled.replace('""', '"'))
        else:
            cells.append(literal if escaped is None else escaped.replace('\\"', '"'))
        if not terminator:
            break
    return cells


@cache
def _compile_cell_pattern(delimiter: str) -> re.Pattern[str]:
    separator = re.escape(delimiter)
    doubled, escaped = r'(?:[^"]++|"")*+', r'(?:[^"\\]++|\\.)*+'
    literal = f'(?:"{doubled}")?+[^{separator}]*+'
    cell = f'"({doubled})" *?|"({escaped})" *?|({literal})'
    return re.compile(rf" *+(?:{cell})({separator}|\Z)", re.DOTALL)
