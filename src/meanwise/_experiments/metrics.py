"""The metrics of a comparison, and the columns from which each is computed."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from meanwise._data.labels import Labels
from meanwise._errors import InputError, Parameter, format_list
from meanwise._experiments.options import Options, PerMetric
from meanwise._typing import BoolArray, FloatArray, IndexArray, LabelArray, RowSelector

MAX_LISTED_NAMES = 20


class MetricGroup(NamedTuple):
    """M metrics that have the same structure, and are processed together.

    Attributes
    ----------
    indices : ndarray of shape (M,)
        Their indices among all metrics.
    columns : ndarray of shape (M, c)
        The source's columns: the numerator, the denominator if `has_denominator`, then covariates.
    is_ratio : bool
        Also true for a mean over weighted or clustered rows, whose denominator is the weight.
    """

    indices: IndexArray
    columns: IndexArray
    has_denominator: bool
    is_ratio: bool

    @property
    def width(self) -> int:
        return self.columns.shape[1] + self.is_ratio - self.has_denominator

    def select_metrics(self, metrics: RowSelector) -> "MetricGroup":
        return MetricGroup(self.indices[metrics], self.columns[metrics], *self[2:])

    def split_metrics(self, size: int) -> list["MetricGroup"]:
        return [self.select_metrics(slice(i, i + size)) for i in range(0, len(self.indices), size)]


@dataclass(frozen=True, slots=True, eq=False)
class MetricSet:
    """All metrics. The arrays have one element per metric, and `caps` is None if none is capped.

    With `origins`, the numerator y of each ratio is read as ``y - origin * denominator``.
    """

    labels: Labels
    groups: list[MetricGroup]
    is_boolean: BoolArray
    null_values: FloatArray
    caps: FloatArray | None
    origins: FloatArray | None = None

    @property
    def count(self) -> int:
        return len(self.is_boolean)

    @property
    def names(self) -> list[Hashable]:
        return list(range(self.count) if self.labels.names is None else self.labels.names)

    @property
    def modifies_values(self) -> bool:
        return self.caps is not None or self.origins is not None

    def to_row_metrics(self, *, is_weighted: bool) -> "MetricSet":
        """Return the metrics as they would be without units and covariates."""
        groups = [
            g._replace(
                columns=g.columns[:, : 1 + g.has_denominator],
                is_ratio=g.has_denominator or is_weighted,
            )
            for g in self.groups
        ]
        return replace(self, groups=groups, origins=None)

    def list_estimands(self) -> LabelArray:
        estimands = np.array(["mean"], object).repeat(self.count)
        for group in self.groups:
            if group.has_denominator:
                estimands[group.indices] = "ratio"
        if self.caps is not None:
            is_capped = self.caps < np.inf
            estimands[is_capped] = "capped " + estimands[is_capped]
        return estimands

    def expand_option(self, value: PerMetric[float], default: float) -> FloatArray:
        """Return one value per metric, which is `default` for a metric that `value` lacks."""
        if isinstance(value, Mapping):
            return np.array([value.get(name, default) for name in self.names], np.float64)
        return np.full(self.count, value)


def list_auxiliary_columns(options: Options) -> dict[Hashable, str]:
    """Return the parts of ratios and the covariates, each with the option that names it."""
    covariates = options.covariates or ()
    lists = covariates.values() if isinstance(covariates, Mapping) else [covariates]
    columns = {name: "ratios" for parts in (options.ratios or {}).values() for name in parts}
    return columns | {name: "covariates" for names in lists for name in names}


def select_mean_metrics(candidates: Sequence[Hashable], options: Options) -> list[Hashable]:
    """Return the columns whose means are compared: `metrics`, or else the free `candidates`.

    A column that is a key of an option such as `cap` counts as requested.
    """
    ratios = options.ratios or {}
    if options.metrics is not None:
        return [name for name in options.metrics if name not in ratios]
    auxiliary = list_auxiliary_columns(options)
    requested = {name for value in options.per_metric_options.values() for name in value}
    return [
        name
        for name in candidates
        if (name not in auxiliary or name in requested) and name not in ratios
    ]


def build_metric_set(
    source_labels: Labels,
    column_count: int,
    mean_metrics: Sequence[Hashable] | None,
    boolean_columns: Collection[Hashable] | bool,
    options: Options,
) -> MetricSet:
    """Describe the metrics of a source. If `mean_metrics` is None, each column is one."""
    is_weighted = options.unit is not None or options.weights is not None
    if mean_metrics is None:
        indices, labels = np.arange(column_count), source_labels
        groups, count = [MetricGroup(indices, indices[:, None], False, is_weighted)], column_count
    else:
        names = list(source_labels.get_names_or_indices(column_count))
        definitions: dict[Hashable, tuple[Hashable, ...]] = {name: (name,) for name in mean_metrics}
        definitions |= options.ratios or {}
        _validate_definitions(definitions, names, options)
        groups, count = _group_metrics(definitions, names, options, is_weighted), len(definitions)
        shape = () if source_labels.shape == () else None
        labels = replace(source_labels, names=list(definitions), shape=shape)
    if isinstance(boolean_columns, bool) or not boolean_columns:
        is_boolean = (np.ones if boolean_columns is True else np.zeros)(count, np.bool_)
    else:
        is_boolean = np.array([name in boolean_columns for name in labels.names])  # type: ignore[union-attr]
    metrics = MetricSet(labels, groups, is_boolean, np.zeros(count), None)
    if options.null_value:
        metrics = replace(metrics, null_values=metrics.expand_option(options.null_value, 0.0))
    if options.cap is not None:
        metrics = replace(metrics, caps=metrics.expand_option(options.cap, np.inf))
    return metrics


def validate_column(parameter: str, name: Hashable, columns: Sequence[Hashable]) -> None:
    if name not in columns:
        listed = format_list(
            [*map(repr, columns[:MAX_LISTED_NAMES])], MAX_LISTED_NAMES, len(columns)
        )
        raise InputError(
            Parameter(parameter),
            f" names {name!r}, which is not among {listed}. Pass one of those.",
        )


def _validate_definitions(
    definitions: Mapping[Hashable, tuple[Hashable, ...]], names: list[Hashable], options: Options
) -> None:
    columns = [name.item() if isinstance(name, np.integer) else name for name in names]
    for name, parameter in list_auxiliary_columns(options).items():
        validate_column(parameter, name, columns)
    for name in options.metrics or ():
        if len(definitions[name]) == 1:
            validate_column("metrics", name, columns)
    for parameter, value in options.per_metric_options.items():
        for name in value:
            validate_column(parameter, name, list(definitions))
    if not definitions:
        raise InputError("No column is left to compare. Name one with ", Parameter("metrics"), ".")


def _group_metrics(
    definitions: Mapping[Hashable, tuple[Hashable, ...]],
    names: list[Hashable],
    options: Options,
    is_weighted: bool,
) -> list[MetricGroup]:
    column_indices = {name: index for index, name in enumerate(names)}
    members: dict[tuple[bool, int], list[list[int]]] = {}
    for index, (metric, parts) in enumerate(definitions.items()):
        covariates = options.covariates or ()
        covariates = covariates.get(metric, ()) if isinstance(covariates, Mapping) else covariates
        if own := [name for name in covariates if name in parts]:
            raise InputError(
                Parameter("covariates"),
                f" adjusts {metric!r} for its own column {own[0]!r}, which would remove the "
                "effect. Pass columns that were measured before the treatment.",
            )
        columns = [column_indices[name] for name in (*parts, *covariates)]
        members.setdefault((len(parts) == 2, len(columns)), []).append([index, *columns])
    tables = {structure: np.array(rows, np.intp) for structure, rows in members.items()}
    return [
        MetricGroup(table[:, 0], table[:, 1:], has_denominator, has_denominator or is_weighted)
        for (has_denominator, _), table in tables.items()
    ]
