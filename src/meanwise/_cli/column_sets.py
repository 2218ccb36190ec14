"""Running a statistic on a file's columns, separately for each pattern of missing values."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from meanwise._cli.columns import (
    Roles,
    RowMapping,
    describe_usage,
    locate_outliers,
    select_columns,
    validate_numeric,
)
from meanwise._cli.missing import RowFilter, restore_row_indices
from meanwise._cli.similar_labels import resolve_similar_labels, validate_distinct_labels
from meanwise._errors import (
    FileError,
    InputError,
    MissingValueError,
    Note,
    StructuredError,
    format_list,
    format_quoted,
)
from meanwise._io.column_cache import ColumnCache, compute_missing_mask
from meanwise._io.table import TableFile
from meanwise._report.merge import merge_reports
from meanwise._report.plotting.rendering import Figure
from meanwise._report.report import Report
from meanwise._typing import IndexArray


@dataclass(frozen=True, slots=True)
class ColumnSet[R]:
    """The result for columns that have their missing values in the same rows."""

    columns: list[str]
    result: R
    to_file_rows: RowMapping


@dataclass(frozen=True, slots=True, kw_only=True)
class ColumnSetResults[R]:
    """The results of `analyze_columns`.

    Attributes
    ----------
    columns : list of str
        The columns of all `sets`, in the requested order.
    row_count : int
        The number of rows that at least one result used.
    inputs : list of str
        Sentences on the rows and columns that were used, for `CommandResult`.
    """

    table: TableFile
    sets: list[ColumnSet[R]]
    columns: list[str]
    row_count: int
    inputs: list[str]

    def merge_reports(self, build_report: Callable[[list[str], R], Report], title: str) -> Report:
        """Merge `build_report(columns, result)` over the sets, with outliers located in the file.

        `title` is used only if there are several sets. A report without figures gets `result.plot`.
        """
        reports = []
        for column_set in self.sets:
            report = build_report(column_set.columns, column_set.result)
            if not report.figures and (plot := getattr(column_set.result, "plot", None)):
                report = replace(report, figures=(Figure(report.title, plot),))
            report = locate_outliers(report, self.table, column_set.to_file_rows)
            reports.append((column_set.columns, report))
        return locate_outliers(merge_reports(reports, self.columns, title), self.table, np.asarray)


def analyze_columns[R](
    table: TableFile,
    requested_columns: Sequence[str],
    roles: Roles,
    statistic: Callable[[TableFile], R],
    *,
    missing: str,
    similar_labels: str | None = None,
    get_labels: Callable[[R], Mapping[str, Iterable[object]]] | None = None,
    optional: Collection[str] = (),
    non_negative: Collection[str] = (),
) -> ColumnSetResults[R]:
    """Run `statistic` on the columns of `--columns`, applying `--missing` and `--similar-labels`.

    Parameters
    ----------
    statistic : callable
        Receives a table whose `numeric` are one set of columns, and which also has the columns of
        `roles`. It must raise `MissingValueError` at a missing or infinite value.
    get_labels : callable, optional
        Returns the labels that a result holds, by column. It saves a pass to find similar labels.
    optional, non_negative : collection of str
        Columns of `roles`, as for `RowFilter`. A missing value in another one excludes the row.
    """
    columns = select_columns(table, requested_columns, roles)
    for name in columns if requested_columns else ():
        validate_numeric(table, name, "columns")
    uses_result_labels = get_labels is not None and similar_labels is None
    notes = (
        [] if uses_result_labels else resolve_similar_labels(table, roles.labels, similar_labels)
    )
    numeric = list(dict.fromkeys(columns + roles.numeric))

    sets = None
    if not _has_invalid_first_batch(table, numeric, roles.text, optional, non_negative):
        with suppress(MissingValueError):
            result = statistic(table.select(columns) if requested_columns or roles.names else table)
            sets, row_count = [ColumnSet(columns, result, np.asarray)], table.n_rows
    if sets is None:
        if missing == "skip":
            optional = {*optional, *(name for name in columns if name not in roles.numeric)}
        row_filter = RowFilter(
            table,
            numeric,
            roles.text,
            missing=missing,
            optional=optional,
            non_negative=non_negative,
        )
        cache = ColumnCache(row_filter.iter_batches(), columns, table.name)
        sets = _analyze_cache(cache, row_filter, statistic, allow_empty=not requested_columns)
        row_count = cache.used_row_count
        notes = [*row_filter.describe_exclusions(), *_describe_skipped_values(cache), *notes]

    if get_labels is not None and uses_result_labels:
        label_sets = [get_labels(column_set.result) for column_set in sets]
        for name in roles.labels:
            validate_distinct_labels(
                table, name, (x for labels in label_sets for x in labels[name])
            )
    used_columns = [*roles.text, *numeric]
    usage = describe_usage(table, used_columns, row_count, None if requested_columns else {})
    return ColumnSetResults(
        table=table, sets=sets, columns=columns, row_count=row_count, inputs=usage + notes
    )


@contextmanager
def prefix_errors(columns: Sequence[str]) -> Iterator[None]:
    """Add the names of `columns` to an error, since other columns may have other rows."""
    try:
        yield
    except FileError:
        raise
    except ValueError as error:
        parts = error.args if isinstance(error, StructuredError) else [str(error)]
        raise InputError(f"For the values in {format_list(columns, 3)}: ", *parts) from error


def _analyze_cache[R](
    cache: ColumnCache,
    row_filter: RowFilter,
    statistic: Callable[[TableFile], R],
    *,
    allow_empty: bool,
) -> list[ColumnSet[R]]:
    counts, table = cache.missing_counts, cache.to_table()
    empty_columns = [name for name, count in counts.items() if count == cache.row_count]
    if empty_columns and (not allow_empty or len(empty_columns) == len(counts)):
        raise InputError(
            f"Column {format_quoted(empty_columns[0])} of {table.name} has no values. Select other "
            "--columns."
        )

    def to_file_rows(name: str, row_indices: IndexArray) -> IndexArray:
        skipped_rows = cache.find_missing_rows(name)
        return row_filter.to_file_rows(restore_row_indices(row_indices, skipped_rows))

    sets = []
    for names in cache.group_columns_by_missing_pattern():
        if names[0] not in empty_columns:
            with prefix_errors(names) if any(counts.values()) else nullcontext():
                result = statistic(table.select(names))
            sets.append(ColumnSet(names, result, partial(to_file_rows, names[0])))
    return sets


def _describe_skipped_values(cache: ColumnCache) -> list[str]:
    counts = [f"{count:,} in {name}" for name, count in cache.missing_counts.items() if count]
    text = f"Skipped missing values: {format_list(counts)}. Each column uses all its other rows."
    return [Note("values_skipped", text)] if counts else []


def _has_invalid_first_batch(
    table: TableFile,
    numeric: list[str],
    text: list[str],
    optional: Collection[str],
    non_negative: Collection[str],
) -> bool:
    """Most files with invalid values have one early, so this check saves them a failed pass."""
    if table.array is not None:
        return False
    batch = next(table.batches(numeric, text))
    return any((np.asarray(batch[name]) < 0).any() for name in non_negative) or any(
        compute_missing_mask(column).any()
        for name, column in zip(batch.schema.names, batch.columns, strict=True)
        if name not in optional
    )
