"""`meanwise shrink`."""

__lazy_modules__ = [
    "meanwise._cli.columns",
    "meanwise._cli.missing",
    "meanwise._cli.output",
    "meanwise._cli.similar_labels",
    "meanwise._data.factorize",
    "meanwise._shrinkage.counts.validation",
    "meanwise._shrinkage.summary",
    "meanwise._shrinkage.text",
    "numpy",
    "pyarrow",
]

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import click
import numpy as np
import pyarrow as pa

import meanwise as mw
from meanwise._cli import options
from meanwise._cli.base import FileCommand, InputFile
from meanwise._cli.columns import (
    describe_usage,
    find_label_column,
    open_table,
    read_labels,
    resolve_columns,
    resolve_roles,
)
from meanwise._cli.missing import RowFilter
from meanwise._cli.output import CommandResult
from meanwise._cli.similar_labels import resolve_similar_labels
from meanwise._data.factorize import factorize_labels
from meanwise._errors import InputError, format_quoted
from meanwise._shrinkage.counts.validation import InvalidRowError
from meanwise._shrinkage.summary import rename_axes
from meanwise._shrinkage.text import build_league_section
from meanwise._typing import FloatArray

if TYPE_CHECKING:
    from meanwise._shrinkage.predictive import PredictiveSummary

ROLE_PAIRS = (("estimate", "se"), ("successes", "trials"), ("events", "exposure"))
ESTIMATE_OPTIONS = (
    "counts",
    "toward",
    "covariates",
    "categorical",
    "prior",
    "a",
    "prior_variance",
    "metric",
    "df",
)
MAX_CATEGORY_COUNT = 1000
TARGETS = ("auto", "mean", "trend")


def _parse_target(_context: click.Context, _option: click.Parameter, value: str) -> str | float:
    with suppress(ValueError):
        if math.isfinite(number := float(value)):
            return number
    if value.lower() not in TARGETS:
        raise click.BadParameter(f"{value!r} is not {', '.join(TARGETS)} or a finite number.")
    return value.lower()


@click.command(cls=FileCommand, aliases={"x": "--estimate", "names": "--name", "k": "--top"})
@click.argument("file")
@click.option("--estimate", metavar="COLUMN", help="Each unit's estimate.")
@click.option("--se", metavar="COLUMN", help="Its standard error.")
@click.option("--successes", metavar="COLUMN", help="For proportions: each unit's successes.")
@click.option("--trials", metavar="COLUMN", help="Its trials.")
@click.option("--events", metavar="COLUMN", help="For rates: each unit's events.")
@click.option("--exposure", metavar="COLUMN", help="Its exposure, such as years or visits.")
@click.option("--name", metavar="COLUMN", help="Its label. By default, the first such column.")
@click.option("--counts", metavar="COLUMN", help="The number of rows or trials of each estimate.")
@click.option(
    "--toward",
    default="auto",
    show_default=True,
    callback=_parse_target,
    metavar="auto|mean|trend|NUMBER",
    help="The target. The trend is a line in the log of the precision.",
)
@click.option(
    "--covariates", multiple=True, metavar="NAME,...", help="Shrink toward a fit on these columns."
)
@options.add_categorical
@click.option(
    "--prior",
    type=click.Choice(["auto", *options.PRIORS], case_sensitive=False),
    default="auto",
    show_default=True,
    help="'auto' fits the prior to the data. The uniform prior does not shrink.",
)
@options.add_prior_parameters
@options.add_metric()
@click.option("--df", type=float, help="The degrees of freedom of an estimated noise level.")
@click.option("--ranks", is_flag=True, help="Add intervals for the ranks. The largest is 1.")
@click.option("--top", type=int, metavar="K", help="Add the probability of being in the top K.")
@click.option("--forecast", is_flag=True, help="Add intervals for a next period of the same size.")
@options.add_confidence_level
@options.add_missing("drop-rows", "error")
@options.add_similar_labels
def shrink(
    file: InputFile,
    name: str | None,
    toward: str | float,
    covariates: tuple[str, ...],
    categorical: tuple[str, ...],
    prior: str,
    a: float | None,
    prior_variance: float | None,
    metric: str,
    df: float | None,
    ranks: bool,
    top: int | None,
    forecast: bool,
    confidence_level: float,
    missing: str,
    similar_labels: str | None,
    **column_flags: str | None,
) -> "CommandResult":
    """Shrink many noisy estimates, proportions or rates together, for a league table.

    \b
    meanwise shrink stores.csv --estimate basket --se basket_se --plot stores.png
    meanwise shrink stores.csv --successes orders --trials visits --ranks
    meanwise shrink regions.csv --events claims --exposure policy_years
    """
    value_role, size_role = _select_roles(column_flags)
    if (covariates or categorical) and toward != "auto":
        raise click.UsageError("Give --covariates or --toward, not both.")
    explicit_priors = options.build_priors([] if prior == "auto" else [prior], a, prior_variance)
    with open_table(file) as table:
        roles = resolve_roles(table, numeric=column_flags)
        declared = resolve_columns(table, categorical)
        predictors = resolve_columns(table, [*covariates, *declared])
        label = table.resolve_column(name) if name else find_label_column(table, roles.columns)
        text = [column for column in predictors if column in declared or table.has_labels(column)]
        numeric = [column for column in (*roles.numeric, *predictors) if column not in text]
        label_notes = resolve_similar_labels(table, text, similar_labels)
        row_filter = RowFilter(
            table,
            numeric,
            text,
            missing=missing,
            unbounded=roles.get_names("se"),
            non_negative=roles.get_names(*(role for role in column_flags if role != "estimate")),
        )
        units = row_filter.read_rows()
        file_rows = row_filter.to_file_rows(np.arange(len(units)))
        labels = read_labels(table, label, file_rows) if label else file_rows + 1
        values, sizes = (np.asarray(units[roles[role]]) for role in (value_role, size_role))
        result: mw.Shrinkage | mw.CountShrinkage
        predict: Callable[[], PredictiveSummary]
        if value_role == "estimate":
            result = mw.shrink(
                values,
                se=sizes,
                counts=np.asarray(units[roles["counts"]]) if column_flags["counts"] else None,
                names=labels,
                toward=mw.Subspace(_build_basis(units.select(predictors)))
                if predictors
                else toward,
                prior=explicit_priors[0] if explicit_priors else "auto",
                metric=metric,
                df=df,
            )
            predict, axis_label = result.predictive, roles[value_role]
        else:
            estimator = mw.shrink_proportions if value_role == "successes" else mw.shrink_rates
            try:
                result = estimator(values, sizes, names=labels)
            except InvalidRowError as error:
                location = table.place(int(file_rows[error.row_index]))
                raise InputError(*error.details, f"{location}.") from None
            predict = partial(result.predict_counts, sizes)
            axis_label = f"{roles[value_role]} / {roles[size_role]}"
        report = result.build_report(confidence_level)
        columns = dict(report.table)
        if ranks:
            columns["rank_low"], columns["rank_high"] = result.rank_interval(confidence_level)
        if top is not None:
            columns["prob_top"] = result.estimate_top_probability(top)
        if forecast:
            columns["next_low"], columns["next_high"] = predict().interval(confidence_level)
        section = build_league_section({label or "row": labels}, columns, confidence_level)
        result = rename_axes(result, key_name=label or "row", value_name=axis_label)
        usage = describe_usage(table, list(filter(None, [label, *numeric, *text])), len(units))
        return CommandResult(
            report=replace(report, table=columns, sections=(section,)),
            inputs=usage + row_filter.describe_exclusions() + label_notes,
            draw=partial(result.plot, confidence_level=confidence_level),
        )


def _select_roles(column_flags: dict[str, str | None]) -> tuple[str, str]:
    """Return the one pair of `ROLE_PAIRS` that was given, and reject flags that do not apply."""
    pairs = [pair for pair in ROLE_PAIRS if any(column_flags[role] is not None for role in pair)]
    if len(pairs) != 1 or any(column_flags[role] is None for role in pairs[0]):
        choices = ", or ".join(f"--{value} with --{size}" for value, size in ROLE_PAIRS)
        raise click.UsageError(f"Give exactly one pair of columns: {choices}.")
    context = click.get_current_context()
    for name in ESTIMATE_OPTIONS if pairs[0] != ROLE_PAIRS[0] else ():
        if context.get_parameter_source(name) is not click.core.ParameterSource.DEFAULT:
            flag = name.replace("_", "-")
            raise click.UsageError(f"--{flag} applies only to --estimate, not to --{pairs[0][0]}.")
    return pairs[0]


def _build_basis(covariates: "pa.Table") -> FloatArray:
    """Return a constant, each numeric column, and indicators for the labels of the others."""
    columns = [np.ones((len(covariates), 1))]
    for name, column in zip(covariates.column_names, covariates.columns, strict=True):
        if column.type == pa.float64():
            columns.append(np.asarray(column)[:, None])
            continue
        codes, labels = factorize_labels(column)
        if len(labels) > MAX_CATEGORY_COUNT:
            raise InputError(
                f"Column {format_quoted(name)} has {len(labels):,} labels, and the limit is "
                f"{MAX_CATEGORY_COUNT:,}. Exclude it, or merge its rare labels."
            )
        columns.append(codes[:, None] == np.arange(1, len(labels)))
    return np.hstack(columns)
