"""An experiment's rows, opened with the roles that the options give to their columns."""

__lazy_modules__ = ["meanwise._io.table"]

from collections.abc import Hashable, Iterable
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from meanwise._data.sources.base import RowSource, RowValues, is_name
from meanwise._data.sources.registry import RowData, is_file, open_source
from meanwise._errors import (
    InputError,
    Note,
    Parameter,
    StructuredError,
    format_list,
)
from meanwise._experiments.columns import (
    Kind,
    classify_columns,
    describe_repeated_identifier,
    select_columns,
)
from meanwise._experiments.metrics import (
    MetricSet,
    build_metric_set,
    list_auxiliary_columns,
    select_mean_metrics,
    validate_column,
)
from meanwise._experiments.options import Options
from meanwise._groups.grouping import resolve_grouping_columns
from meanwise._io.table import TableFile, scan

LABEL_ROLES = ("by", "segments", "unit")
DEFAULT_LABEL_NAMES = ("arm", "segment", "unit")


class Design(NamedTuple):
    """What a table's columns mean. It holds no rows.

    Attributes
    ----------
    label_names : tuple
        For each of `LABEL_ROLES`, the names of its columns, in the order of the source's labels.
    notes, warnings : tuple of Note
        Sentences on the columns that have no role.
    """

    metrics: MetricSet
    label_names: tuple[tuple[str, ...], ...]
    notes: tuple[Note, ...]
    warnings: tuple[Note, ...]

    def merge_notes(self, other: "Design") -> "Design":
        if not (other.notes or other.warnings):
            return self
        return self._replace(
            notes=tuple(dict.fromkeys(self.notes + other.notes)),
            warnings=tuple(dict.fromkeys(self.warnings + other.warnings)),
        )


class Table(NamedTuple):
    source: RowSource
    design: Design

    def replace_metrics(self, metrics: MetricSet) -> "Table":
        return Table(self.source, self.design._replace(metrics=metrics))


def open_table(name: str, x: RowData, by: Any, options: Options) -> Table:
    """Open `x`, which was passed as the parameter `name`. `by` is None if all rows are one arm."""
    is_array = type(x) is np.ndarray
    if not is_array and is_file(x) and not isinstance(x, TableFile):
        x = scan(x)
    label_columns: list[RowValues] = []
    label_names: list[tuple[str, ...]] = []
    roles = zip(LABEL_ROLES, (by, options.segments, options.unit), DEFAULT_LABEL_NAMES, strict=True)
    for role, value, default in roles:
        if value is None:
            label_names.append(())
            continue
        with RenamedLabelRoles([role]):
            x, columns, names = resolve_grouping_columns(x, value)
        label_columns += columns
        label_names.append(names or (default,))

    notes: tuple[Note, ...] = ()
    warnings: tuple[Note, ...] = ()
    selections = options.ratios, options.covariates, options.per_metric_options
    has_selection = options.metrics is not None or any(selections)
    boolean_columns: set[Hashable] | bool
    if is_array or (kinds := classify_columns(x)) is None:
        mean_metrics, boolean_columns = None, _is_boolean_array(x)
    else:
        role_columns = [*filter(is_name, (*label_columns, options.weights))]
        if is_file(x):
            role_columns = [x.resolve_column(str(column)) for column in role_columns]
        # A column that was passed by value, as in by=frame["arm"], has that role too.
        taken = {*role_columns, *(name for names in label_names for name in names if name in kinds)}
        arm_column = next((name for name in label_names[0] if name in kinds), None)
        x, mean_metrics, notes, warnings = _select_columns(
            x, kinds, role_columns, taken, arm_column, options
        )
        boolean_columns = {name for name in mean_metrics if kinds[name] is Kind.BOOLEAN}
    with RenamedLabelRoles(compress(LABEL_ROLES, label_names)):
        source = open_source(x, by=label_columns, weights=options.weights, name=name)
    if not has_selection:
        mean_metrics = None
    elif mean_metrics is None:
        column_names = source.labels.names
        candidates = range(source.column_count) if column_names is None else list(column_names)
        mean_metrics = select_mean_metrics(candidates, options)
    metrics = build_metric_set(
        source.labels, source.column_count, mean_metrics, boolean_columns, options
    )
    return Table(source, Design(metrics, tuple(label_names), notes, warnings))


def align_metrics(table: Table, reference: MetricSet, reference_name: str) -> Table:
    """Return `table` with its metrics in the order of `reference`. Names match if both have any."""
    metrics, name = table.design.metrics, table.source.name
    first, second = reference.labels, metrics.labels
    are_named = (
        first.names is not None
        and second.names is not None
        and () not in (first.shape, second.shape)
    )
    if are_named and (expected := reference.names) != (actual := metrics.names):
        indices = {metric: index for index, metric in enumerate(expected)}
        if set(actual) != set(indices) or not len(actual) == len(expected) == len(indices):
            raise InputError(
                f"{reference_name} has the metrics {expected[:20]}, but {name} has {actual[:20]}. "
                "Pass the same columns for both, or select some with ",
                Parameter("metrics"),
                ".",
            )
        # Only the means can differ in order, as the ratios follow them in the order of the option.
        targets = np.array([indices[metric] for metric in actual])
        groups = {(g.has_denominator, g.width): g for g in metrics.groups}
        aligned = []
        for expected_group in reference.groups:
            group = groups[expected_group.has_denominator, expected_group.width]
            columns = group.columns[np.argsort(targets[group.indices])]
            aligned.append(expected_group._replace(columns=columns))
        return table.replace_metrics(replace(reference, groups=aligned))
    if first.shape and second.shape and first.shape != second.shape:
        raise InputError(
            f"Each row of {reference_name} has shape {first.shape}, but those of {name} have "
            f"{second.shape}. Pass the same metrics for both."
        )
    if reference.count != metrics.count:
        raise InputError(
            f"{reference_name} has {reference.count} columns, but {name} has {metrics.count}. "
            "Pass the same metrics for both, with one row per observation."
        )
    return table


class RenamedLabelRoles:
    """A context in which errors name `roles`, which the shared code received as `by`."""

    def __init__(self, roles: Iterable[str]) -> None:
        self._roles = roles

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, StructuredError):
            names = [part for role in self._roles for part in (" or ", Parameter(role))][1:]
            parts = (names if part == Parameter("by") else [part] for part in error.args)
            error.args = tuple(item for part in parts for item in part)


def _is_boolean_array(x: RowData) -> bool:
    if isinstance(x, list | tuple):
        return len(x) > 0 and all(isinstance(value, bool | np.bool_) for value in x)
    dtype = getattr(x, "dtype", None)
    return dtype.kind == "b" if isinstance(dtype, np.dtype) else "bool" in str(dtype).lower()


def _select_columns(
    x: RowData,
    kinds: dict[Hashable, Kind],
    role_columns: list[Hashable],
    taken: set[Hashable],
    arm_column: Hashable,
    options: Options,
) -> tuple[RowData, list[Hashable], tuple[Note, ...], tuple[Note, ...]]:
    """Return `x` with only the columns that are used, the mean metrics, notes and warnings."""
    free = [name for name in kinds if name not in taken]
    requested = {name for value in options.per_metric_options.values() for name in value}
    candidates = [
        name for name in free if kinds[name] in (Kind.NUMBER, Kind.BOOLEAN) or name in requested
    ]
    mean_metrics = select_mean_metrics(candidates, options)
    numeric = dict.fromkeys(mean_metrics, "metrics") | list_auxiliary_columns(options)
    available = [name for name in kinds if name not in role_columns]
    if not numeric.keys() <= set(available):
        for name, parameter in numeric.items():
            validate_column(parameter, name, available)
    unused = {name: kinds[name] for name in free if name not in numeric}
    descriptions = [f"{name} ({kinds[name].value})" for name in unused]
    if not numeric:
        among = f" among {format_list(descriptions)}" if unused else ""
        raise InputError(
            f"No column of numbers is left to compare{among}. "
            "Convert one to numbers, or name one with ",
            Parameter("metrics"),
            ".",
        )

    notes: tuple[Note, ...] = ()
    ratio_parts = [
        f"{name} (part of a ratio)"
        for name, parameter in numeric.items()
        if parameter == "ratios" and name not in mean_metrics
    ]
    if (unused or ratio_parts) and options.metrics is None:
        listed = format_list([*descriptions, *ratio_parts])
        text = f"Columns that are not metrics: {listed}. To choose others, list them in "
        notes = (Note("columns_excluded", text, Parameter("metrics"), "."),)
    warnings = describe_repeated_identifier(x, unused if options.unit is None else {}, arm_column)
    if is_file(x):
        x = x if x.numeric == list(numeric) else select_columns(x, list(numeric))
    elif list(numeric) != available:
        roles = [name for name in role_columns if name in kinds]
        x = select_columns(x, list(dict.fromkeys([*numeric, *roles])))
    return x, mean_metrics, notes, warnings
