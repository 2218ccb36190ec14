"""The options with which `compare` and `plan` define their metrics."""

__lazy_modules__ = [
    "meanwise._cli.columns",
    "meanwise._experiments.columns",
    "meanwise._io.table",
]

import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import click

from meanwise._cli import options
from meanwise._cli.columns import ColumnArgument, Roles, resolve_columns, resolve_roles
from meanwise._errors import InputWarning, format_list, format_quoted
from meanwise._experiments.columns import Kind, classify_columns, describe_repeated_identifier
from meanwise._io.table import TableFile

ALIASES = {"x": "FILE", "metrics": "--columns"}
NUMBER_FLAGS = ("cap", "cap_quantile", "null_value")

add_metric_options = options.combine_decorators(
    options.add_columns("The metrics. By default, every numeric column that has no other role."),
    click.option(
        "--ratios",
        "--ratio",
        multiple=True,
        metavar="[NAME=]A/B",
        help="A metric that is the sum of column A over the sum of column B.",
    ),
    click.option(
        "--covariates",
        "--covariate",
        multiple=True,
        metavar="[METRIC=]NAME,...",
        help="Columns from before the treatment, which reduce the variance (CUPED).",
    ),
    click.option("--unit", metavar="COLUMN", help="What was randomized, if it has several rows."),
    options.add_weights,
    click.option("--cap", multiple=True, metavar="[METRIC=]X", help="Limit each value to X."),
    click.option(
        "--cap-quantile",
        multiple=True,
        metavar="[METRIC=]Q",
        help="Limit each value to this quantile of the non-zero values.",
    ),
    click.option(
        "--contamination",
        type=click.Choice(["auto", "0"]),
        help="'auto', the default, excludes rows far beyond all others. 0 keeps every row.",
    ),
)

add_alternative = click.option(
    "--alternative",
    type=click.Choice(["two-sided", "greater", "less"], case_sensitive=False),
    default="two-sided",
    show_default=True,
    help="The sign of the difference that the test looks for.",
)


class MetricArguments(NamedTuple):
    """The resolved flags.

    Attributes
    ----------
    means : list of str
        The columns whose means are metrics.
    requested_columns : list of str
        The columns that `analyze_columns` must read, or none if its default is right.
    values : mapping
        The library's options. A mapping among them is by metric, and has the key None for the rest.
    """

    roles: "Roles"
    means: list[str]
    requested_columns: list[str]
    ratios: dict[str, tuple[str, str]]
    values: Mapping[str, Any]

    def select_missing_policy(self, missing: str) -> str:
        """A ratio needs both its columns in the same rows, so columns cannot be run separately."""
        return "drop-rows" if self.ratios and missing == "skip" else missing

    def build_options(self, columns: Collection[str]) -> dict[str, Any]:
        """Return the library's options for a table whose numeric columns are `columns`."""
        means = [name for name in self.means if name in columns]
        result: dict[str, Any] = {"metrics": means, "ratios": self.ratios or None}
        for name, value in self.values.items():
            if isinstance(value, dict):
                metrics = [m for m in (*means, *self.ratios) if m in value or None in value]
                value = {metric: value.get(metric, value.get(None)) for metric in metrics} or None
            result[name] = value
        return result


def resolve_metric_arguments(
    table: "TableFile", flags: Mapping[str, Any], labels: "Mapping[str, ColumnArgument]"
) -> MetricArguments:
    """Resolve the `flags` of `add_metric_options`. `labels` name columns of labels."""
    ratios = dict(_parse_ratio(table, word) for word in flags["ratios"])

    def resolve_metric(name: str) -> str:
        return name if name in ratios else table.resolve_column(name)

    values: dict[str, Any] = {
        name: _parse_assignments(name, flags[name], resolve_metric)
        for name in NUMBER_FLAGS
        if name in flags
    }
    covariates: dict[str | None, list[str]] = {}
    for word in flags["covariates"]:
        metric, _, names = (
            ("", "", word) if table.find_matching_columns(word) else word.rpartition("=")
        )
        key = resolve_metric(metric) if metric else None
        covariates[key] = [*covariates.get(key, ()), *resolve_columns(table, [names])]
    values["covariates"] = {
        key: [*covariates.get(None, ()), *own] for key, own in covariates.items()
    }
    parts = [name for pair in ratios.values() for name in pair]
    roles = resolve_roles(
        table,
        labels=labels,
        identifiers={"unit": flags["unit"]},
        numeric={
            "weights": flags["weights"],
            "covariates": [name for names in covariates.values() for name in names],
            "ratios": parts,
        },
        shared=["ratios", "covariates"],
    )
    kinds = {n: k for n, k in (classify_columns(table) or {}).items() if n not in roles.columns}
    keys = dict.fromkeys(key for value in values.values() for key in value if key is not None)
    keyed = [key for key in keys if key not in ratios]
    explicit = resolve_columns(table, [word for word in flags["columns"] if word not in ratios])
    if flags["columns"] and (absent := [name for name in keyed if name not in explicit]):
        raise click.UsageError(f"An option names {format_list(absent)}, which --columns lacks.")
    free = [name for name in table.numeric if name in kinds and name not in ratios]
    defaults = [name for name in free if kinds[name] is not Kind.IDENTIFIER]
    if ratios and "by" not in labels:  # A plan is for one metric.
        defaults = []
    means = explicit if flags["columns"] else list(dict.fromkeys([*defaults, *keyed]))
    is_default = not flags["columns"] and not ratios and means == free
    if flags["unit"] is None:
        unused = {name: kind for name, kind in kinds.items() if name not in means}
        for note in describe_repeated_identifier(table, unused, roles.get_name("by")):
            warnings.warn(InputWarning(*note.parts), stacklevel=1)
    values |= {"unit": roles.get_name("unit"), "weights": roles.get_name("weights")}
    values["contamination"] = 0 if flags["contamination"] == "0" else "auto"
    requested = [] if is_default else list(dict.fromkeys([*means, *parts]))
    return MetricArguments(roles, means, requested, ratios, values)


def parse_allocation(text: str) -> dict[Any, float] | tuple[float, ...]:
    """Parse ``old=9,new=1``, or the treatment's and the control's shares, as ``1,9`` or ``1:9``."""
    if "=" not in text:
        return tuple(click.FLOAT(word) for word in text.replace(":", ",").split(","))
    return _parse_assignments("allocation", text.split(","), str.strip)


def _parse_assignments(
    parameter: str,
    words: Sequence[str],
    resolve_key: Callable[[str], str],
) -> dict[str | None, float]:
    """Parse words of the form ``[KEY=]NUMBER``. A word without a key has the key None."""
    values, flag = {}, f"--{parameter.replace('_', '-')}"
    for word in words:
        name, _, number = word.rpartition("=")
        if (key := resolve_key(name) if name else None) in values:
            raise click.UsageError(f"{flag} has two values for {key or 'all metrics'}. Give one.")
        try:
            values[key] = click.FLOAT(number)
        except click.BadParameter as error:
            raise click.BadParameter(error.message, param_hint=flag) from None
    return values


def _parse_ratio(table: "TableFile", word: str) -> tuple[str, tuple[str, str]]:
    """Parse ``[NAME=]A/B``, where a column's name may itself contain a slash."""
    name, _, formula = word.rpartition("=")
    splits = [(formula[:i], formula[i + 1 :]) for i, char in enumerate(formula) if char == "/"]
    if not splits:
        raise click.UsageError(
            f"--ratios is {format_quoted(word)}. Give two columns, as in ctr=clicks/views."
        )
    parts = next(
        (pair for pair in splits if all(map(table.find_matching_columns, pair))), splits[0]
    )
    numerator, denominator = map(table.resolve_column, parts)
    return name or f"{numerator}/{denominator}", (numerator, denominator)
