"""Infer from a sample whether a column is numeric, and its number format."""

import re
from collections import Counter
from collections.abc import Sequence

from meanwise._errors import format_quoted
from meanwise._io.columns import ColumnKind, ColumnType
from meanwise._io.numbers.parser import (
    NO,
    YES,
    CellPattern,
    NumberFormat,
    classify_cell,
    is_missing,
    is_number,
    mask_digits,
)

SPREADSHEET_ERRORS = ("#DIV/", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!", "####")


class TypedNumber(str):
    """The text of a spreadsheet cell of numeric type. It serves only for layout detection."""

    __slots__ = ()


class ColumnProfile:
    """The counts of a column's number patterns and of its non-numeric cells."""

    def __init__(self, cells: Sequence[str]) -> None:
        texts = [cell for cell in cells if type(cell) is not TypedNumber]
        self.patterns: Counter[CellPattern] = Counter()
        self._typed_count, self._word_count = len(cells) - len(texts), 0
        masked_counts = Counter(mask_digits("\0".join(texts)).split("\0"))
        for cell, count in masked_counts.items():
            if (pattern := classify_cell(cell)).decimals:
                self.patterns[pattern] += count
            elif _is_word(cell):
                self._word_count += count
        self._example = next(filter(_is_word, texts), "").strip() if self._word_count else ""
        self._is_yes_no = self._word_count > 0 and all(
            re.fullmatch(f"{YES}|{NO}", word.strip()) for word in filter(_is_word, masked_counts)
        )
        self._masked_cells = [cell for cell in masked_counts if "1" in cell or "0" in cell]

    @property
    def kind(self) -> ColumnKind:
        """The kind of most cells. A minority of words are typing errors in a numeric column."""
        number_count = self.patterns.total() + self._typed_count
        if self._word_count > number_count:
            return ColumnKind.YES_NO if self._is_yes_no else ColumnKind.TEXT
        return ColumnKind.NUMERIC if number_count else ColumnKind.EMPTY

    @property
    def column_type(self) -> ColumnType:
        if self.kind is ColumnKind.TEXT:
            return ColumnType(self.kind, f"text such as {format_quoted(self._example)}")
        return ColumnType(self.kind)

    def has_possible_thousands_points(self) -> bool:
        """Return whether the cells resemble 297 and 1.549, with three digits after each point."""
        return (
            any(pattern.ambiguous == "." for pattern in self.patterns)
            and all(len(pattern.decimals) == 2 for pattern in self.patterns)
            and any(re.search("(?<![01.,])111(?![01.,])", cell) for cell in self._masked_cells)
        )

    def count_decimal_votes(self, *, is_comma_delimited: bool) -> Counter[str]:
        """Count the cells that fit one separator. If `is_comma_delimited`, 1.340 fits the point."""
        votes: Counter[str] = Counter()
        for pattern, count in self.patterns.items():
            if len(pattern.decimals) == 1:
                votes[pattern.decimals] += count
            elif is_comma_delimited and pattern.ambiguous == ".":
                votes["."] += count
        return votes

    def infer_format(self, file_decimal: str | None, *, is_explicit: bool) -> NumberFormat:
        """Return the column's format. Its cells may outvote `file_decimal` unless `is_explicit`."""
        votes: Counter[str] = Counter({file_decimal: 0} if file_decimal else {})
        if not is_explicit:
            votes.update(self.count_decimal_votes(is_comma_delimited=False))
        if file_decimal:
            votes[file_decimal] += sum(n for p, n in self.patterns.items() if p.ambiguous)
        decimal = _find_most_common(votes)
        units: Counter[str] = Counter()
        for pattern, count in self.patterns.items():
            units[pattern.unit] += count
        # Currency symbols are often on some rows only, but a minority of percentages is an error.
        if units["%"] < units[""]:
            del units["%"]
        del units[""]
        is_plain = all(p.is_plain and p.ambiguous in ("", decimal) for p in self.patterns)
        # The accounting format pads each positive number to align with a closing parenthesis.
        paddings = {
            len(cell) - len(cell.rstrip()) for cell in self._masked_cells if ")" not in cell
        }
        is_yes_no = self.kind is ColumnKind.YES_NO
        return NumberFormat(
            decimal,
            _find_most_common(+units) or "",
            is_plain=is_plain and not is_yes_no,
            is_accounting=len(paddings) == 1 and 0 not in paddings,
            is_yes_no=is_yes_no,
        )


def detect_decimal_separator(
    profiles: Sequence[ColumnProfile], *, is_comma_delimited: bool
) -> str | None:
    """Return the separator of most of the file's numbers, or None if no number determines it."""
    if any(profile.has_possible_thousands_points() for profile in profiles):
        is_comma_delimited = False
    votes: Counter[str] = Counter({".": 0} if is_comma_delimited else {})
    for profile in profiles:
        if profile.kind is ColumnKind.NUMERIC:
            votes.update(profile.count_decimal_votes(is_comma_delimited=is_comma_delimited))
    return _find_most_common(votes)


def _is_word(cell: str) -> bool:
    return not (is_missing(cell) or is_number(cell) or cell.startswith(SPREADSHEET_ERRORS))


def _find_most_common(votes: Counter[str]) -> str | None:
    return max(votes, key=votes.__getitem__, default=None)
