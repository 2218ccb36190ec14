"""Opening a command's FILE, assigning its columns to flags, and describing what was used."""

import io
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

import click
import numpy as np

from meanwise._cli.base import InputFile
from meanwise._cli.progress import show_progress
from meanwise._errors import FileError, InputError, format_count, format_list, format_quoted
from meanwise._io.columns import MAX_LISTED_NAMES, ColumnKind
from meanwise._io.table import TableFile, scan
from meanwise._report.report import Report
from meanwise._typing import IndexArray, LabelArray

# The value of a flag: absent, one column, or the words of an option with `multiple`.
type ColumnArgument = str | Sequence[str] | None
# Maps indices among the rows that a statistic received to indices among the rows of the file.
type RowMapping = Callable[[IndexArray], IndexArray]


@dataclass(frozen=True, slots=True)
class Roles:
    """The columns that flags other than `--columns` name. A role is a flag without its dashes.

    Attributes
    ----------
    names : mapping of str to list of str
        The columns of each role that was given.
    labels, identifiers, numeric : list of str
        The same columns, by the way in which they are read.
    shared : collection of str
        The roles whose columns may have other roles too.
    """

    names: Mapping[str, list[str]] = field(default_factory=dict)
    labels: list[str] = field(default_factory=list)
    identifiers: list[str] = field(default_factory=list)
    numeric: list[str] = field(default_factory=list)
    shared: Collection[str] = ()

    @property
    def text(self) -> list[str]:
        return list(dict.fromkeys(self.labels + self.identifiers))

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(self.text + self.numeric))

    def __getitem__(self, role: str) -> str:
        """Return the column of a role that has exactly one."""
        (name,) = self.names[role]
        return name

    def get_name(self, role: str) -> str | None:
        return self[role] if role in self.names else None

    def get_names(self, *roles: str) -> list[str]:
        return [name for role in roles for name in self.names.get(role, ())]


@contextmanager
def open_table(file: InputFile) -> Iterator[TableFile]:
    """Open `file` with a progress bar. Raise if an output of the command would overwrite it."""
    writer = click.get_current_context().obj
    if file.path == "-":
        with suppress(io.UnsupportedOperation):
            writer.protect_inputs([sys.stdin.fileno()])
    table = scan(file.path, **file.read_options)
    writer.protect_inputs(table.paths)
    with show_progress(table):
        yield table


def resolve_columns(table: TableFile, words: Sequence[str]) -> list[str]:
    """Return the columns that `words` name. A word that is no name is split at commas."""
    names = []
    for word in words:
        try:
            names.append(table.resolve_column(word))
        except FileError:
            if not word.replace(",", "").strip() or "," not in word:
                raise
            names += [table.resolve_column(part) for part in word.split(",") if part.strip()]
    return list(dict.fromkeys(names))


def resolve_roles(
    table: TableFile,
    *,
    labels: Mapping[str, ColumnArgument] | None = None,
    identifiers: Mapping[str, ColumnArgument] | None = None,
    numeric: Mapping[str, ColumnArgument] | None = None,
    shared: Collection[str] = (),
) -> Roles:
    """Resolve the value of each flag to columns of `table`.

    `labels` and `identifiers` are read as text, and only `labels` are subject to
    `--similar-labels`. A column with two roles is an error, unless one of them is in `shared`.
    """
    names: dict[str, list[str]] = {}
    roles = Roles(names, shared=shared)
    for arguments, columns in (
        (labels, roles.labels),
        (identifiers, roles.identifiers),
        (numeric, roles.numeric),
    ):
        for role, words in (arguments or {}).items():
            if isinstance(words, str):
                resolved = [table.resolve_column(words)]
            elif not (resolved := resolve_columns(table, words or ())):
                continue
            for name in resolved:
                _validate_unassigned(name, role, roles)
                if columns is roles.numeric:
                    validate_numeric(table, name, role)
            names[role] = resolved
            columns += [name for name in resolved if name not in columns]
    return roles


def select_columns(table: TableFile, words: Sequence[str], roles: Roles) -> list[str]:
    """Return the columns of `--columns`, or by default the numeric ones that have no role."""
    names = resolve_columns(table, words)
    for name in names:
        _validate_unassigned(name, "columns", roles)
    assigned = set(roles.columns)
    names = names or [name for name in table.numeric if name not in assigned]
    if not names:
        raise InputError(
            f"{table.name} has no numeric column other than {format_list(table.numeric)}."
        )
    return names


def validate_numeric(table: TableFile, name: str, role: str) -> None:
    if table.get_column_kind(name) in (ColumnKind.TEXT, ColumnKind.PARTITION_KEY):
        raise InputError(
            f"{_format_role(role)} needs numbers, but column {format_quoted(name)} holds "
            f"{table.objection(name)}."
        )


def find_label_column(table: TableFile, excluded: Collection[str]) -> str | None:
    """Return the first column with distinct values, preferring text, then identifiers."""
    names = [name for name in table.names if name not in excluded]
    candidates = [name for name in names if table.has_labels(name)]
    candidates += [name for name in names if table.get_column_kind(name) is ColumnKind.IDENTIFIER]
    candidates += [name for name in table.names[:1] if name not in excluded]
    for name in dict.fromkeys(candidates):
        labels = table.to_arrow([], [name])[0]
        if len(labels.unique()) == len(labels):
            return name
    return None


def read_labels(table: TableFile, name: str, row_indices: IndexArray) -> LabelArray:
    return np.asarray(table.to_arrow([], [name])[0].take(row_indices).fill_null(""))


def locate_outliers(report: Report, table: TableFile, to_file_rows: RowMapping) -> Report:
    """Return `report` with `outlier_rows` that refer to, and print as, the rows of `table`."""
    if not len(report.outlier_rows):
        return report
    return replace(
        report,
        outlier_rows=to_file_rows(np.asarray(report.outlier_rows, np.intp)),
        format_row_locations=table.format_row_locations,
    )


def describe_usage(
    table: TableFile,
    used_columns: Sequence[str],
    row_count: int,
    exclusion_reasons: Mapping[str, str] | None = None,
) -> list[str]:
    """Return sentences on the rows and columns that were used, and on how `table` was read.

    Pass `exclusion_reasons` if the command selected the columns. A column that it lacks is
    described by its content.
    """
    rows = format_count(table.n_rows, "row")
    if row_count < table.n_rows:
        rows = f"{row_count:,} of the {rows}"
    used = dict.fromkeys(used_columns)
    notes = [f"Used {rows} of {table.name}, and the {_format_columns(list(used), len(used))}."]
    if excluded := [name for name in table.names if name not in used]:
        descriptions = excluded[:MAX_LISTED_NAMES]
        if exclusion_reasons is not None:
            descriptions = [
                f"{name} ({exclusion_reasons.get(name) or table.objection(name)})"
                for name in descriptions
            ]
        notes.append(f"Excluded the {_format_columns(descriptions, len(excluded))}.")
    return notes + table.notes()


def _format_columns(names: Sequence[str], count: int) -> str:
    return f"column{'s' * (count > 1)} {format_list(names, MAX_LISTED_NAMES, count)}"


def _format_role(role: str) -> str:
    return f"--{role.replace('_', '-')}"


def _validate_unassigned(name: str, role: str, roles: Roles) -> None:
    for other, names in roles.names.items():
        if name in names and role not in roles.shared and other not in roles.shared:
            raise InputError(
                f"{_format_role(role)} and {_format_role(other)} both name {format_quoted(name)}. "
                "Give it to one of them."
            )
