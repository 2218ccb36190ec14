"""Column names and kinds."""

__lazy_modules__ = ["difflib"]

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from enum import Enum
from functools import cached_property
from typing import NamedTuple

from meanwise._errors import FileError, format_list, format_quoted
from meanwise._io.numbers.parser import is_missing, is_number

MAX_LISTED_NAMES = 20
MAX_COMPARED_NAMES = 1000
# The names that pandas, Dask and readr give to a row index, also after a merge or a second export.
ROW_INDEX_NAME = re.compile(
    r"Unnamed: 0(\.\d+)*(_[xy])?|__index_level_\d+__|__null_dask_index__|\.\.\.1"
)
IDENTIFIER_NAME = re.compile(
    r"(?i)^(?!(.*[ _])?(n|num|count|sum|of|per|distinct|unique)[ _])"  # As in "Count of ID".
    r"(id[ _].*|(.*[ _.-])?(id|sku|ean|zip|plz|(zip|post|postal)[ _.-]?code)|.*(?-i:[a-z]I[Dd])"
    r"|.*(order|invoice|account|customer|serial|phone)[ _.-]?(number|no\.?|nr\.?|#))$"
)
PHONE_NAME = re.compile(r"(?i)(phone|mobile|tel|telefon)$")
PHONE_NUMBER = re.compile(r"\+?[0-9]{9,}")
DATE_NAME = re.compile(r"(?i)(?<![a-z])(?<!to.)(date|datum|fecha)(?![a-z])|(?-i:[a-z]Date)$")
DATE_NUMBER = re.compile(r"[2-5]\d{4}([.,]\d+)?|(19|20)\d\d[01]\d[0-3]\d")
# pandas writes integers as 7.0 if some are missing, and Excel writes long ones as 1.2E+12.
INTEGER = re.compile(r"[0-9]+(\.0)?|[0-9][.,][0-9]+E\+1[0-9]")


class ColumnKind(Enum):
    """The content of a column. The value is its description in messages."""

    NUMERIC = "numbers"
    TEXT = "text"
    # Parquet strings, which are parsed as numbers only if the caller selects the column.
    UNPARSED_TEXT = "strings"
    YES_NO = "yes or no"
    EMPTY = "empty"
    ROW_INDEX = "row numbers"
    IDENTIFIER = "identifiers"
    DATE = "dates"
    PARTITION_KEY = "a directory name"
    OTHER = "another type"


class ColumnType(NamedTuple):
    """A `ColumnKind`, with an optional description that replaces the kind's in messages."""

    kind: ColumnKind
    detail: str = ""

    @property
    def description(self) -> str:
        return self.detail or self.kind.value


KEY_PATTERNS = (
    (IDENTIFIER_NAME, INTEGER, ColumnKind.IDENTIFIER),
    (PHONE_NAME, PHONE_NUMBER, ColumnKind.IDENTIFIER),
    (DATE_NAME, DATE_NUMBER, ColumnKind.DATE),
)


def detect_typed_key_kind(name: str, *, is_integer: bool) -> ColumnKind | None:
    """Return the kind of a column of a numeric type, if its `name` indicates a key."""
    if (is_integer and not name.strip()) or ROW_INDEX_NAME.fullmatch(name):
        return ColumnKind.ROW_INDEX
    return ColumnKind.IDENTIFIER if is_integer and IDENTIFIER_NAME.search(name) else None


def detect_key_kind(name: str, cells: Sequence[str]) -> ColumnKind | None:
    """Return the kind of a column whose `name` and most of whose `cells` indicate a key."""
    if ROW_INDEX_NAME.fullmatch(name) and all(is_missing(c) or is_number(c) for c in cells):
        return ColumnKind.ROW_INDEX
    for name_pattern, cell_pattern, kind in KEY_PATTERNS:
        if name_pattern.search(name):
            values = [cell.strip() for cell in cells if not is_missing(cell)]
            if 2 * sum(map(bool, map(cell_pattern.fullmatch, values))) > len(values):
                return kind
    return None


def is_unnamed_row_index(name: str, cells: Sequence[str]) -> bool:
    """Return whether a leading column is a row index as pandas and R write it, with no `name`."""
    return not name.strip() and 2 * sum(cell.strip().isdigit() for cell in cells) > len(cells)


def build_unique_names(header: Sequence[str]) -> list[str]:
    """Normalize whitespace. An empty name becomes `column 3`, and a second `x` becomes `x (2)`."""
    normalized = [" ".join(cell.split()) or f"column {i}" for i, cell in enumerate(header, 1)]
    used, counts, names = set(normalized), Counter[str](), []
    for name in normalized:
        counts[name] += 1
        unique = name
        while counts[name] > 1 and unique in used:
            unique = f"{name} ({counts[name]})"
            counts[name] += unique in used
        used.add(unique)
        names.append(unique)
    return names


class ColumnResolver:
    """Maps user-supplied names to the columns of `file_name`, ignoring case and whitespace."""

    def __init__(self, names: Sequence[str], file_name: str) -> None:
        self._names, self._name_set, self._file_name = names, frozenset(names), file_name

    def find_matching_columns(self, name: str) -> list[str]:
        if name in self._name_set:
            return [name]
        return self._names_by_key.get(_normalize_name(str(name)), [])

    def resolve_column(self, name: str) -> str:
        matches = self.find_matching_columns(name)
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise FileError(
                f"In {self._file_name}, {format_quoted(name)} could be "
                f"{' or '.join(map(format_quoted, matches))}. Give the exact name."
            )
        similar = difflib.get_close_matches(str(name), self._names[:MAX_COMPARED_NAMES], n=1)
        listed = [*map(format_quoted, self._names[:MAX_LISTED_NAMES])]
        raise FileError(
            f"{self._file_name} has no column {format_quoted(str(name))}. "
            + (f"Did you mean {format_quoted(similar[0])}? " if similar else "")
            + f"Its columns are {format_list(listed, MAX_LISTED_NAMES, len(self._names))}."
        )

    @cached_property
    def _names_by_key(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in self._names:
            names.setdefault(_normalize_name(name), []).append(name)
        return names


def _normalize_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).split()).casefold()
