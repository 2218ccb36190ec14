"""`meanwise mean --by`."""

__lazy_modules__ = [
    "meanwise._cli.column_sets",
    "meanwise._cli.columns",
    "meanwise._cli.figures",
    "meanwise._cli.output",
    "meanwise._groups.credibility.hierarchy",
    "meanwise._report.merge",
    "meanwise._report.numbers",
    "meanwise._report.plotting.axes",
    "meanwise._report.plotting.rendering",
    "meanwise._report.report",
    "meanwise._shrinkage.text",
    "numpy",
]

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Literal

import click
import numpy as np

import meanwise as mw
from meanwise._cli import options
from meanwise._cli.base import InputFile
from meanwise._cli.column_sets import ColumnSet, ColumnSetResults, analyze_columns, prefix_errors
from meanwise._cli.columns import locate_outliers, open_table, resolve_roles
from meanwise._cli.figures import plot_merged_means, plot_panels
from meanwise._cli.output import CommandResult
from meanwise._errors import InputError
from meanwise._groups.credibility.hierarchy import HierarchyError
from meanwise._report.merge import merge_reports
from meanwise._report.numbers import format_level
from meanwise._report.plotting.axes import label_axes
from meanwise._report.plotting.rendering import Figure
from meanwise._report.report import Report
from meanwise._shrinkage.text import build_league_section

if TYPE_CHECKING:
    from matplotlib.axes import Axes

add_group_options = options.combine_decorators(
    click.option(
        "--by",
        metavar="COLUMN",
        multiple=True,
        help="Give a mean for each label in this column. Repeat it to combine columns.",
    ),
    click.option("--shrink", is_flag=True, help="With --by, shrink the groups' means together."),
    click.option(
        "--nested",
        is_flag=True,
        help="With --by PARENT --by CHILD, shrink each child toward its parent.",
    ),
    click.option(
        "--method",
        type=click.Choice(["auto", "buhlmann-straub"]),
        default="auto",
        show_default=True,
        help="With --shrink; buhlmann-straub gives the classical credibility premiums.",
    ),
    options.add_metric(),
    options.add_similar_labels,
)


@dataclass(frozen=True, slots=True, kw_only=True)
class GroupOptions:
    """The values of `add_group_options`. An invalid combination raises `click.UsageError`."""

    by: tuple[str, ...]
    shrink: bool
    nested: bool
    method: str
    metric: str
    similar_labels: str | None

    def __post_init__(self) -> None:
        flags = {
            "shrink": self.shrink,
            "nested": self.nested,
            "similar-labels": self.similar_labels,
        }
        for flag, value in flags.items():
            if value and not self.by:
                raise click.UsageError(
                    f"--{flag} requires --by, which names the column of the groups."
                )
        for flag, value in {"metric": self.metric, "method": self.method}.items():
            if value != "auto" and not (self.shrink or self.nested):
                raise click.UsageError(f"--{flag} requires --shrink.")


def run_group_means(
    file: InputFile,
    columns: Sequence[str],
    group_options: GroupOptions,
    *,
    weights: str | None,
    confidence_level: float,
    missing: str,
    contamination: float | Literal["auto"] = "auto",
) -> "CommandResult":
    with open_table(file) as table:
        roles = resolve_roles(table, labels={"by": group_options.by}, numeric={"weights": weights})
        by = roles.get_names("by")

        def get_labels(result: "mw.GroupMeans") -> dict[str, Sequence[object]]:
            labels = result.groups.tolist()
            return dict(
                zip(by, zip(*labels, strict=True) if len(by) > 1 else [labels], strict=True)
            )

        statistic = partial(
            mw.group_means,
            by=by if len(by) > 1 else by[0],
            weights=roles.get_name("weights"),
            contamination=contamination,
            confidence_level=confidence_level,
        )
        results = analyze_columns(
            table,
            columns,
            roles,
            statistic,
            missing=missing,
            similar_labels=group_options.similar_labels,
            get_labels=get_labels,
            non_negative=roles.numeric,
        )
        if group_options.shrink or group_options.nested:
            return _shrink_means(results, by, group_options, confidence_level)
        title = f"Robust means of {results.row_count:,} rows by {' and '.join(by)}"
        report = results.merge_reports(lambda _, result: result.build_report(), title)
        is_merged = len(results.sets) > 1
        return CommandResult(
            report=replace(report, facts={**report.facts, "n_rows": results.row_count}),
            inputs=results.inputs,
            draw=partial(plot_merged_means, report) if is_merged else results.sets[0].result.plot,
        )


def _shrink_means(
    results: "ColumnSetResults[mw.GroupMeans]",
    by: list[str],
    group_options: GroupOptions,
    confidence_level: float,
) -> "CommandResult":
    panels, reports = [], []
    for column_set in results.sets:
        for name in column_set.columns:
            shrunk = _shrink_column(results, column_set, name, group_options)
            plot = partial(_plot_groups, shrunk, by, confidence_level)
            report = _label_report(
                shrunk.build_report(confidence_level), column_set.result, by, name
            )
            report = replace(
                report,
                sections=(build_league_section(report.keys, report.table, confidence_level),),
                figures=(Figure(f"{name}: {report.title}", plot),),
            )
            panels.append(([name], plot))
            reports.append(
                ([name], locate_outliers(report, results.table, column_set.to_file_rows))
            )
    level = format_level(confidence_level)
    title = f"Means by {' and '.join(by)}, shrunk together, with {level} intervals"
    merged = merge_reports(reports, results.columns, title)
    return CommandResult(
        report=locate_outliers(merged, results.table, np.asarray),
        inputs=results.inputs,
        draw=partial(plot_panels, panels),
    )


def _plot_groups(
    shrunk: "mw.Shrinkage", by: list[str], confidence_level: float, ax: "Axes | None" = None
) -> "Axes":
    ax = shrunk.plot(confidence_level=confidence_level, ax=ax)
    label_axes(ax, ylabel=ax.get_ylabel().replace("unit", " and ".join(by)))
    return ax


def _shrink_column(
    results: "ColumnSetResults[mw.GroupMeans]",
    column_set: "ColumnSet[mw.GroupMeans]",
    name: str,
    settings: GroupOptions,
) -> "mw.Shrinkage":
    with prefix_errors([name]):
        try:
            return column_set.result.shrink(
                name, method=settings.method, nested=settings.nested, metric=settings.metric
            )
        except HierarchyError as error:
            (row,) = column_set.to_file_rows(np.array([error.row_index]))
            raise InputError(*error.format_parts(results.table.place(int(row)))) from None


def _label_report(report: "Report", means: "mw.GroupMeans", by: list[str], name: str) -> "Report":
    """Key the rows of `report` by the grouping columns and the metric's `name`, and add `n`."""
    table = {"n": means.n, **report.table}
    levels = zip(*means.groups, strict=True) if len(by) > 1 else [means.groups]
    keys = {
        f"{key}_label" if key == "column" or key in table else key: labels
        for key, labels in zip(by, levels, strict=True)
    }
    return replace(report, keys={**keys, "column": [name] * len(means.n)}, table=table)
