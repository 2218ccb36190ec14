"""`meanwise regress`."""

__lazy_modules__ = [
    "meanwise._cli.columns",
    "meanwise._cli.missing",
    "meanwise._cli.output",
    "meanwise._cli.predictors",
    "meanwise._cli.similar_labels",
    "meanwise._io.column_cache",
    "meanwise._regression.inputs",
    "meanwise._regression.pipeline",
    "meanwise._report.sections",
]

from dataclasses import replace
from functools import partial
from pathlib import Path

import click

import meanwise as mw
from meanwise._cli import options
from meanwise._cli.base import FileCommand, InputFile
from meanwise._cli.columns import (
    describe_usage,
    locate_outliers,
    open_table,
    resolve_columns,
    resolve_roles,
)
from meanwise._cli.missing import RowFilter
from meanwise._cli.output import CommandResult
from meanwise._cli.predictors import read_new_rows, select_predictors
from meanwise._cli.similar_labels import resolve_similar_labels
from meanwise._io.column_cache import ColumnCache
from meanwise._regression.inputs import Predictors
from meanwise._regression.pipeline import Settings, fit_regression
from meanwise._report.sections import LabelColumn, ValueColumn


@click.command(cls=FileCommand, aliases={"X": "FILE", "y": "--target", "X_new": "--predict"})
@click.argument("file")
@click.option("--target", metavar="COLUMN", required=True, help="The column to predict.")
@click.option("--predict", metavar="FILE", help="Predict these rows, instead of listing the fit.")
@options.add_columns("The predictors. By default, all numbers and all labels that repeat.")
@options.add_categorical
@click.option(
    "--unshrunk",
    multiple=True,
    metavar="NAME,...",
    help="Effects to report: not shrunk, with intervals that allow unequal noise.",
)
@click.option(
    "--noise",
    type=click.Choice(["auto", "normal", "student"]),
    default="auto",
    help="student allows heavy tails, skew and outliers. auto uses it if the residuals need it.",
)
@click.option(
    "--contamination",
    type=click.Choice(["auto", "0"]),
    default="auto",
    help="With 0, no row is excluded as an outlier.",
)
@click.option("--intercept/--no-intercept", default=True, help="Fit an intercept, or not.")
@click.option("--sigma", type=float, help="The standard deviation of the noise, if it is known.")
@options.add_weights
@options.add_prior
@options.add_metric("matched")
@options.add_confidence_level
@options.add_missing("error", "drop-rows")
@options.add_similar_labels
def regress(
    file: InputFile,
    target: str,
    predict: str | None,
    columns: tuple[str, ...],
    categorical: tuple[str, ...],
    unshrunk: tuple[str, ...],
    noise: str,
    contamination: str,
    intercept: bool,
    sigma: float | None,
    weights: str | None,
    prior: str,
    a: float | None,
    prior_variance: float | None,
    metric: str,
    confidence_level: float,
    missing: str,
    similar_labels: str | None,
) -> "CommandResult":
    """Linear regression with shrunk slopes and calibrated predictions.

    \b
    meanwise regress houses.csv --target price --predict listings.csv
    """
    if file.path == predict == "-":
        raise click.UsageError("Only one of FILE and --predict can be standard input.")
    if metric == "matched" and predict is None:
        raise click.UsageError("--metric matched needs --predict, whose rows it is matched to.")
    (selected_prior,) = options.build_priors([prior], a, prior_variance)
    with open_table(file) as table:
        roles = resolve_roles(table, numeric={"target": target, "weights": weights})
        predictors = select_predictors(table, columns, categorical, roles)
        label_notes = resolve_similar_labels(table, predictors.categorical, similar_labels)
        row_filter = RowFilter(
            table,
            [*predictors.numeric, *roles.numeric],
            predictors.categorical,
            missing=missing,
            non_negative=roles.get_names("weights"),
        )
        # The fit takes several passes, and a binary copy is parsed only once.
        cache = ColumnCache(row_filter.iter_batches(), [], table.name)
        reasons = None if columns else predictors.exclusion_reasons
        inputs = describe_usage(
            table, [*roles.numeric, *predictors.names], cache.row_count, reasons
        )
        inputs += row_filter.describe_exclusions() + label_notes
    if predict is not None:
        # The options that describe FILE apply to the second file only if it has the same suffix.
        has_same_suffix = Path(predict).suffix.lower() == Path(file.path).suffix.lower()
        new_file = InputFile(predict, file.read_options if has_same_suffix else {})
        with open_table(new_file) as new_table:
            new = read_new_rows(new_table, predictors, roles["target"], missing)

    settings = Settings(
        noise=noise,
        unshrunk=resolve_columns(table, unshrunk),
        intercept=intercept,
        prior=selected_prior,
        metric=mw.MatchedTo(new.predictors) if metric == "matched" else metric,
        sigma=sigma,
        contamination=0 if contamination == "0" else contamination,
        predictors=Predictors(predictors.names, predictors.categorical),
    )
    fit = fit_regression(cache.to_table(), roles["target"], roles.get_name("weights"), settings)
    report = locate_outliers(fit.build_report(confidence_level), table, row_filter.to_file_rows)
    if predict is None:
        draw = partial(fit.plot, confidence_level=confidence_level)
        return CommandResult(report=report, inputs=inputs, draw=draw)
    predictive = fit.predictive(new.predictors)
    predicted = predictive.build_report(confidence_level)
    (section,), observed = predicted.sections, {}
    displayed = [*map(LabelColumn, new.keys, new.keys.values()), *section.columns[1:]]
    if new.observed is not None:
        observed = {"observed": new.observed}
        displayed.append(ValueColumn("observed", new.observed))
    report = replace(
        report,
        title=f"Predicted {roles['target']} for the rows of {new_table.name}",
        keys=new.keys,
        table={**predicted.table, **observed},
        facts={**report.facts, **predicted.facts},
        sections=(replace(section, columns=displayed),),
        notes=predicted.notes,
    )
    draw = partial(predictive.plot, observed=new.observed)
    return CommandResult(report=report, inputs=inputs + new.inputs, draw=draw)
