"""`meanwise mean`. The path for `--by` is in `mean_groups`."""

__lazy_modules__ = [
    "meanwise._cli.column_sets",
    "meanwise._cli.columns",
    "meanwise._cli.figures",
    "meanwise._cli.output",
    "meanwise._mean.text",
    "meanwise._report.report",
    "meanwise._report.sections",
    "numpy",
]

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import click
import numpy as np

import meanwise as mw
from meanwise._cli import options
from meanwise._cli.base import FileCommand, InputFile
from meanwise._cli.column_sets import ColumnSetResults, analyze_columns
from meanwise._cli.columns import open_table, resolve_roles
from meanwise._cli.commands.mean_groups import GroupOptions, add_group_options, run_group_means
from meanwise._cli.figures import plot_merged_means
from meanwise._cli.output import CommandResult
from meanwise._mean.text import build_mean_section
from meanwise._report.report import Report
from meanwise._report.sections import CountColumn


def _parse_contamination(
    _context: click.Context, _option: click.Parameter, text: str
) -> float | Literal["auto"]:
    if text == "auto":
        return "auto"
    with suppress(ValueError):
        if 0 <= (fraction := float(text)) < 0.5:
            return fraction
    raise click.BadParameter(f"{text!r} is neither auto nor a fraction in [0, 0.5).")


@click.command(cls=FileCommand, aliases={"x": "FILE", **options.MOMENT_ALIASES})
@click.argument("file")
@options.add_columns()
@add_group_options
@options.add_weights
@click.option(
    "--contamination",
    metavar="auto|FRACTION",
    default="auto",
    show_default=True,
    callback=_parse_contamination,
    help="auto excludes rows far from all others, and 0 keeps them. A fraction below 0.5 is the "
    "most rows that may be arbitrary.",
)
@options.add_moments
@click.option(
    "--seed", type=click.IntRange(0), help="For the sample that tests a moment bound.  [default: 0]"
)
@options.add_confidence_level
@options.add_missing("skip", "drop-rows", "error")
def mean(
    file: InputFile,
    columns: tuple[str, ...],
    weights: str | None,
    contamination: float | Literal["auto"],
    total_variance: float | None,
    max_variance: float | None,
    moment_order: float | None,
    moment_bound: float | None,
    seed: int | None,
    confidence_level: float,
    missing: str,
    **group_arguments: Any,
) -> "CommandResult":
    """Means that are robust to heavy tails and outliers, with intervals.

    With --total-variance or --moment-bound the radius is proved, not estimated.

    \b
    meanwise mean sales.csv
    meanwise mean sales.csv --columns revenue --by store --shrink
    """
    group_options = GroupOptions(**group_arguments)
    moments = options.build_moments(total_variance, max_variance, moment_order, moment_bound)
    if moments is None and seed is not None:
        raise click.UsageError("--seed requires --total-variance or --moment-bound.")
    if group_options.by:
        if moments is not None:
            raise click.UsageError("--by cannot be combined with a moment bound.")
        return run_group_means(
            file,
            columns,
            group_options,
            weights=weights,
            confidence_level=confidence_level,
            missing=missing,
            contamination=contamination,
        )
    settings: dict[str, Any] = {
        "confidence_level": confidence_level,
        "contamination": contamination,
    }
    if moments is not None:
        settings |= {"moments": moments, "rng": seed or 0}
        missing = "drop-rows" if missing == "skip" else missing  # The radius is about whole rows.
    with open_table(file) as table:
        roles = resolve_roles(table, numeric={"weights": weights})
        statistic = partial(mw.mean, weights=roles.get_name("weights"), **settings)
        results = analyze_columns(
            table, columns, roles, statistic, missing=missing, non_negative=roles.numeric
        )
        return _build_command_result(results)


def _build_command_result(results: "ColumnSetResults[mw.RobustMean]") -> "CommandResult":
    is_merged = len(results.sets) > 1

    def build_report(names: list[str], result: "mw.RobustMean") -> "Report":
        report = result.build_report()
        counts = {"n_used": np.full(len(names), result.n)} if is_merged else {}
        count_columns = [CountColumn("rows", values) for values in counts.values()]
        section = build_mean_section(names, report.table, result.confidence_level, count_columns)
        table = {**counts, **report.table}
        return replace(report, keys={"column": names}, table=table, sections=(section,))

    report = results.merge_reports(build_report, f"Robust means of {results.row_count:,} rows")
    return CommandResult(
        report=replace(report, facts={**report.facts, "n": results.row_count}),
        inputs=results.inputs,
        draw=partial(plot_merged_means, report) if is_merged else results.sets[0].result.plot,
    )
