"""The content of a result, and the base class that renders it."""

__lazy_modules__ = ["meanwise._report.formats.pages", "meanwise._report.plotting.rendering"]

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from meanwise._errors import ReferenceFormatter, format_argument, format_list, format_message
from meanwise._report.document import Document
from meanwise._report.escaping import escape_control_characters
from meanwise._report.formats.pages import (
    MAX_PAGE_ROWS,
    render_html,
    render_markdown,
    render_notebook,
)
from meanwise._report.formats.text import render_text
from meanwise._report.plotting.rendering import Figure
from meanwise._report.sections import (
    Column,
    CountColumn,
    LabelColumn,
    Labels,
    Section,
    ValueColumn,
)
from meanwise._typing import IndexArray

MAX_REPR_ROWS = 20
MAX_LISTED_OUTLIERS = 10


class Interval(NamedTuple):
    """The two bounds of an interval, each shaped like the estimate."""

    low: Any
    high: Any


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Report:
    """The content of a result. Every view of it, and the command's output, is rendered from this.

    Any sentence may be a `Note`, whose parameters the command prints as flags.

    Attributes
    ----------
    title : str
        One line that says what was computed.
    keys : mapping of str to sequence
        The columns that identify the rows of `table`.
    table : mapping of str to ndarray
        The other columns at full precision, for CSV, JSON and `to_frame`.
    facts : mapping of str to scalar
        Values that describe the whole result, for JSON.
    summary : tuple of str
        The main findings, printed before the tables.
    sections : tuple of Section
        The displayed tables. By default, one with every column of `keys` and `table`.
    warnings : tuple of str
        What the reader should check before relying on the result.
    outlier_rows : sequence of int
        The indices of the input rows that were treated as outliers.
    format_row_locations : callable, optional
        Returns the locations in the user's file of indices in `outlier_rows`.
    notes : tuple of str
        What was done, and what is proved or estimated.
    method, assumptions : tuple of str
        Paragraphs and list items for HTML and Markdown.
    figures : tuple of Figure
        The charts for HTML. They are drawn only when it is rendered.
    inputs : tuple of str
        The rows and columns that the command used.
    command : str
        The command line that produced the report.
    library : str, optional
        The data frame library that the input came from.
    """

    title: str
    keys: Mapping[str, Any]
    table: Mapping[str, Any]
    facts: Mapping[str, Any] = field(default_factory=dict)
    summary: tuple[str, ...] = ()
    sections: tuple[Section, ...] = ()
    warnings: tuple[str, ...] = ()
    outlier_rows: IndexArray | Sequence[int] = ()
    format_row_locations: Callable[[list[int]], list[str]] | None = None
    notes: tuple[str, ...] = ()
    method: tuple[str, ...] = ()
    assumptions: tuple[str, ...] = ()
    figures: tuple[Figure, ...] = ()
    inputs: tuple[str, ...] = ()
    command: str = ""
    library: str | None = None

    def to_document(
        self, max_rows: int | None, format_reference: ReferenceFormatter = format_argument
    ) -> Document:
        """Format the displayed fields, with at most `max_rows` rows per table, or no table if 0."""

        def format_sentences(sentences: Iterable[str], excluded: Sequence[str] = ()) -> list[str]:
            texts = (
                escape_control_characters(format_message([sentence], format_reference))
                for sentence in sentences
                if sentence not in excluded
            )
            return list(dict.fromkeys(texts))

        sections = self.sections or (build_default_section(self.keys, self.table),)
        return Document(
            title=format_sentences([self.title])[0],
            summary=format_sentences(self.summary),
            tables=[section.format_table(max_rows) for section in sections if max_rows != 0],
            warnings=format_sentences(self.warnings),
            outliers=format_sentences(self.describe_outliers()),
            notes=format_sentences(self.notes, excluded=self.warnings),
            method=format_sentences(self.method),
            assumptions=format_sentences(self.assumptions),
            inputs=format_sentences(self.inputs, excluded=self.warnings),
            command=escape_control_characters(self.command),
        )

    def describe_outliers(self) -> list[str]:
        """Return a sentence that lists the first `outlier_rows`, or none if there are none."""
        count = len(self.outlier_rows)
        if not count:
            return []
        indices = [int(index) for index in self.outlier_rows[:MAX_LISTED_OUTLIERS]]
        if self.format_row_locations is None:
            subject, locations = "Indices of outlier rows", list(map(str, indices))
        else:
            subject, locations = (
                "Outliers",
                _abbreviate_locations(self.format_row_locations(indices)),
            )
        return [f"{subject}: {format_list(locations, MAX_LISTED_OUTLIERS, count)}."]


def _abbreviate_locations(locations: Sequence[str]) -> list[str]:
    """Name the file only on the last of each run of `locations` such as "row 5 of a.csv"."""
    parts = [location.partition(" of ") for location in locations]
    next_files = [*(file for _, _, file in parts[1:]), None]
    return [
        row if file == next_file else row + separator + file
        for (row, separator, file), next_file in zip(parts, next_files, strict=True)
    ]


def build_label_columns(keys: Mapping[str, Labels]) -> list[LabelColumn]:
    return [LabelColumn(name, labels) for name, labels in keys.items()]


def build_default_section(keys: Mapping[str, Labels], table: Mapping[str, Labels]) -> Section:
    """Return a section with every column, each formatted according to its dtype."""
    columns: list[Column] = [*build_label_columns(keys)]
    for name, values in table.items():
        array = np.asarray(values)
        if array.dtype.kind == "f":
            columns.append(ValueColumn(name, array))
        elif array.dtype.kind in "iu":
            columns.append(CountColumn(name, array))
        else:
            columns.append(LabelColumn(name, array))
    return Section(columns)


class Result:
    """Base of the result dataclasses, which pass `repr=False` and define `build_report`."""

    __slots__ = ()

    def __post_init__(self) -> None:
        """Make the arrays in public fields read-only, as `frozen` does the fields themselves."""
        for name in self.__dataclass_fields__:  # type: ignore[attr-defined]
            if isinstance(value := getattr(self, name), _ARRAY_CONTAINERS) and name[0] != "_":
                object.__setattr__(self, name, _to_read_only(value))

    def __reduce__(self) -> tuple[object, ...]:
        """Restore the read-only flags too, which pickling and `copy.deepcopy` drop."""
        names = self.__dataclass_fields__  # type: ignore[attr-defined]
        return _restore_result, (type(self), {name: getattr(self, name) for name in names})

    def build_report(self) -> Report:
        """Return the content from which every view of this result is rendered."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return render_text(self.build_report().to_document(MAX_REPR_ROWS))

    def _repr_html_(self) -> str:
        return render_notebook(self.build_report().to_document(MAX_REPR_ROWS))

    def to_html(self) -> str:
        """Return one self-contained HTML page with the tables, charts, warnings and method.

        The charts need Matplotlib. A table of more than 5,000 rows shows its first and last rows.
        """
        report = self.build_report()
        figures = report.figures
        if not figures and hasattr(self, "plot"):
            figures = (Figure(report.title, self.plot),)
        return render_html(report.to_document(MAX_PAGE_ROWS), figures)

    def to_markdown(self) -> str:
        """Return the content of `to_html`, without the charts, as GitHub Flavored Markdown."""
        return render_markdown(self.build_report().to_document(MAX_PAGE_ROWS))

    def to_frame(self) -> Any:
        """Return every field of the table, at full precision, as a data frame.

        It comes from the input's own library. For other input it is a pandas frame where
        pandas is installed, and an Arrow table otherwise. In pandas the labels are the index.
        """
        report = self.build_report()
        library = report.library or ("pandas" if find_spec("pandas") else "pyarrow")
        module = import_module(library)
        if library == "pandas":
            keys = [
                module.Index(values, name=name, tupleize_cols=False)
                for name, values in report.keys.items()
            ]
            index = keys[0] if len(keys) == 1 else keys or None
            return module.DataFrame(dict(report.table), index=index)
        keys_as_lists = {name: np.asarray(labels).tolist() for name, labels in report.keys.items()}
        build_frame = module.table if library == "pyarrow" else module.DataFrame
        return build_frame({**keys_as_lists, **report.table})


def _restore_result(result_type: type[Result], values: Mapping[str, object]) -> Result:
    result = object.__new__(result_type)
    for name, value in values.items():
        object.__setattr__(result, name, value)
    Result.__post_init__(result)
    return result


_ARRAY_CONTAINERS = (np.ndarray, Interval, dict)


def _to_read_only(value: object) -> object:
    if isinstance(value, np.ndarray):
        view = value.view()
        view.flags.writeable = False
        return view
    if isinstance(value, Interval):
        return Interval(*map(_to_read_only, value))
    if type(value) is dict:
        return {key: _to_read_only(item) for key, item in value.items()}
    return value
