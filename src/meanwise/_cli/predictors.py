"""Selecting a regression's predictors from a file, and reading the same columns of new rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from meanwise._cli.columns import (
    Roles,
    describe_usage,
    find_label_column,
    read_labels,
    resolve_columns,
    select_columns,
)
from meanwise._cli.missing import RowFilter
from meanwise._errors import InputError, format_quoted
from meanwise._io.columns import ColumnKind
from meanwise._io.table import TableFile
from meanwise._typing import FloatArray, LabelArray

MAX_DEFAULT_CATEGORIES = 1000


class SelectedColumns(NamedTuple):
    """The predictor columns. `exclusion_reasons` describes the label columns that are not used."""

    names: list[str]
    categorical: list[str]
    exclusion_reasons: dict[str, str]

    @property
    def numeric(self) -> list[str]:
        return [name for name in self.names if name not in self.categorical]


class NewRows(NamedTuple):
    predictors: pa.Table
    keys: dict[str, LabelArray]
    observed: FloatArray | None
    inputs: list[str]


def select_predictors(
    table: TableFile, requested: Sequence[str], categorical: Sequence[str], roles: Roles
) -> SelectedColumns:
    """By default, a label column is a predictor if its labels repeat, unlike names or comments."""
    declared = resolve_columns(table, categorical)
    if requested:
        names = select_columns(table, [*requested, *declared], roles)
        return SelectedColumns(
            names, [n for n in names if n in declared or table.has_labels(n)], {}
        )
    selected, reasons = select_columns(table, declared, roles) if declared else [], {}
    candidates = [name for name in table.names if name not in roles.columns]
    if labels := [name for name in candidates if name not in declared and table.has_labels(name)]:
        for name, (distinct_count, value_count) in _count_labels(table, labels).items():
            if distinct_count <= min(MAX_DEFAULT_CATEGORIES, value_count / 2):
                selected.append(name)
            elif distinct_count <= MAX_DEFAULT_CATEGORIES:
                reasons[name] = f"{distinct_count:,} different labels; --categorical would use it"
            else:
                reasons[name] = f"over {MAX_DEFAULT_CATEGORIES:,} different labels"
    names = [
        name
        for name in candidates
        if name in selected or table.get_column_kind(name) is ColumnKind.NUMERIC
    ]
    if not table.n_rows:
        raise InputError(f"{table.name} has no rows.")
    if not names:
        target = format_quoted(roles["target"])
        raise InputError(f"{table.name} has no column to predict {target} from.")
    return SelectedColumns(names, selected, reasons)


def read_new_rows(
    table: TableFile, predictors: SelectedColumns, target: str, missing: str
) -> NewRows:
    file_names = {name: table.resolve_column(name) for name in predictors.names}
    numeric, text = (
        [file_names[name] for name in names]
        for names in (predictors.numeric, predictors.categorical)
    )
    row_filter = RowFilter(table, numeric, text, missing=missing)
    rows = row_filter.read_rows().select([*file_names.values()]).rename_columns([*file_names])
    file_rows = row_filter.to_file_rows(np.arange(len(rows)))
    used_columns, keys, observed = [*file_names.values()], {"row": file_rows + 1}, None
    if label := find_label_column(table, [*used_columns, *table.find_matching_columns(target)]):
        keys = {label: read_labels(table, label, file_rows)}
        used_columns.append(label)
    for name in table.find_matching_columns(target)[:1]:
        if table.get_column_kind(name) is ColumnKind.NUMERIC:
            values = np.asarray(table.to_arrow([name])[0])[file_rows]
            if np.isfinite(values).all():
                observed = values
                used_columns.append(name)
    inputs = describe_usage(table, used_columns, len(rows)) + row_filter.describe_exclusions()
    return NewRows(rows, keys, observed, inputs)


def _count_labels(table: TableFile, names: list[str]) -> dict[str, tuple[int, int]]:
    """Return each column's number of distinct labels, until it passes the limit, and of values."""
    labels: dict[str, set[str]] = {name: set() for name in names}
    value_counts = dict.fromkeys(names, 0)
    for batch in table.batches([], names):
        for name, column in zip(names, batch.columns, strict=True):
            value_counts[name] += len(column) - column.null_count
            if len(labels[name]) <= MAX_DEFAULT_CATEGORIES:
                labels[name].update(column.unique().drop_null().to_pylist())
    return {name: (len(labels[name]), value_counts[name]) for name in names}
