"""A report with every value formatted: the input of the text, HTML and Markdown renderers."""

from dataclasses import dataclass

ELLIPSIS = "..."


@dataclass(frozen=True, slots=True)
class TextColumn:
    """A formatted column. Labels are aligned left and may wrap; numbers are aligned right."""

    header: str
    cells: list[str]
    is_label: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class TextTable:
    """A formatted section.

    Attributes
    ----------
    key_count : int
        The number of leading columns that identify a row.
    elision : str
        A sentence that counts the rows that are not displayed, or "" if all are.
    """

    title: str
    columns: list[TextColumn]
    key_count: int
    elision: str

    @property
    def rows(self) -> list[tuple[str, ...]]:
        return list(zip(*(column.cells for column in self.columns), strict=True))


@dataclass(frozen=True, slots=True, kw_only=True)
class Document:
    """The displayed fields of a `Report`, as text without control characters."""

    title: str
    summary: list[str]
    tables: list[TextTable]
    warnings: list[str]
    outliers: list[str]
    notes: list[str]
    method: list[str]
    assumptions: list[str]
    inputs: list[str]
    command: str
