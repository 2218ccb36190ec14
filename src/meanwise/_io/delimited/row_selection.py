"""Separate data rows from blank rows, repeated headers, comments, totals and footers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from meanwise._errors import format_quoted
from meanwise._io.delimited.header import Rows, is_blank, is_comment_row, is_metadata_row
from meanwise._io.delimited.schema import Schema
from meanwise._io.delimited.totals import TOTALS_REMEDY, find_labeled_totals
from meanwise._io.errors import RowError
from meanwise._io.numbers.parser import is_number

FOOTNOTE = re.compile(
    r"```|\(\d+ rows?\b|\d+ rows? (in set|selected)|[#*] |(?i:source|notes?)\b.*:"
)


class RowSelection(NamedTuple):
    """The indices of a block's data rows, and descriptions of the excluded rows.

    `is_last_row_separated` is true if the last data row follows a blank row, or has fewer values
    than the rows above it.
    """

    indices: Sequence[int] = ()
    exclusions: Sequence[str] = ()
    is_last_row_separated: bool = False


@dataclass(frozen=True, slots=True)
class RowSelector:
    """`min_row_length` is the number of cells up to the last numeric column."""

    schema: Schema
    totals: str | None
    min_row_length: int

    def select_rows(
        self, rows: Rows, *, is_first: bool, is_last: bool, is_terminated: bool = True
    ) -> RowSelection:
        """Select from the `rows` of one block. Unless `is_terminated`, it may be truncated."""
        start = self.schema.layout.first_data_row if is_first else 0
        indices = [i for i in range(start, len(rows)) if not is_blank(rows[i])]
        exclusions = []
        if header := self.schema.repeatable_header:
            nonblank_count = len(indices)
            indices = [i for i in indices if not _is_header(rows[i], header)]
            exclusions += ["repetitions of the header"] * (len(indices) < nonblank_count)
        if is_last:
            count = self._count_rows_before_footer(rows, indices, is_terminated)
            notes = (next(filter(str.strip, rows[i])) for i in indices[count:])
            exclusions += [f"the note {format_quoted(note)}" for note in notes]
            indices = indices[:count]
        if comments := {i for i in indices if is_comment_row(rows[i], self.min_row_length)}:
            indices = [i for i in indices if i not in comments]
            exclusions.append("lines that start with '#'")
        if self.totals != "keep" and indices:
            data_rows = [rows[i] for i in indices]
            labels = find_labeled_totals(data_rows, is_first=is_first, is_last=is_last)
            if labels and self.totals is None:
                first = min(labels)
                cause = f"is labelled {format_quoted(labels[first])}, so it may sum up other rows."
                raise RowError(indices[first], cause, *TOTALS_REMEDY)
            exclusions += [f"the totals row {format_quoted(label)}" for label in labels.values()]
            indices = [index for i, index in enumerate(indices) if i not in labels]
        counts = [_count_values(rows[i]) for i in indices[-4:]]
        is_separated = len(indices) > 1 and (
            counts[-1] < min(counts[:-1]) or indices[-1] > indices[-2] + 1
        )
        return RowSelection(indices, exclusions, is_separated)

    def _count_rows_before_footer(self, rows: Rows, indices: list[int], is_terminated: bool) -> int:
        """Trailing text rows are a footer if a blank row precedes them or they read as prose."""
        count = len(indices)
        for i in reversed(range(1, len(indices))):
            row = rows[indices[i]]
            is_metadata = is_metadata_row(row) and not is_metadata_row(rows[indices[0]])
            if any(map(is_number, row)) and not is_metadata:
                break
            is_single_cell, is_short = _count_values(row) == 1, len(row) < self.min_row_length
            is_irregular = is_single_cell or is_short or is_metadata
            is_complete = is_terminated or indices[i] < len(rows) - 1
            is_sentence = is_single_cell and is_short and is_complete and len(row[0].split()) > 2
            # In a table of one column, a single text cell may be a mistyped number.
            is_separated = indices[i] > indices[i - 1] + 1 and len(self.schema.names) > 1
            if (is_separated and is_irregular) or is_sentence or FOOTNOTE.match(row[0]):
                count = i
            elif not is_irregular:
                break
        return count


def _count_values(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _is_header(row: Sequence[str], header: Sequence[str]) -> bool:
    """Concatenated files may repeat the byte order mark, after which quotes are literal."""
    return row[0].removeprefix("\ufeff").strip('"') == header[0] and row[1:] == header[1:]
