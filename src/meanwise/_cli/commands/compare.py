"""`meanwise compare`."""

__lazy_modules__ = [
    "meanwise._cli.column_sets",
    "meanwise._cli.columns",
    "meanwise._cli.figures",
    "meanwise._cli.output",
    "meanwise._experiments.multiple_testing",
    "meanwise._experiments.notes",
    "meanwise._experiments.text",
    "meanwise._io.table",
    "meanwise._report.report",
    "numpy",
]

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import click
import numpy as np

import meanwise as mw
from meanwise._cli import metric_options, options
from meanwise._cli.base import FileCommand, InputFile
from meanwise._cli.column_sets import ColumnSetResults, analyze_columns
from meanwise._cli.columns import open_table
from meanwise._cli.figures import plot_panels
from meanwise._cli.output import CommandResult
from meanwise._experiments.multiple_testing import adjust_pvalues
from meanwise._experiments.notes import describe_correction
from meanwise._experiments.text import SEGMENT_TITLE, build_section
from meanwise._io.table import TableFile
from meanwise._report.report import Report

# In CSV and JSON, the segment of the rows of the overall result.
ALL_SEGMENTS = "(all)"


@click.command(cls=FileCommand, aliases=metric_options.ALIASES)
@click.argument("file")
@click.option("--by", metavar="COLUMN", required=True, help="The arm of each row.")
@click.option(
    "--control", metavar="NAME", help="By default the arm whose label says so, such as old or A."
)
@metric_options.add_metric_options
@click.option(
    "--segments", multiple=True, metavar="NAME,...", help="Also compare the arms within these."
)
@metric_options.add_alternative
@click.option(
    "--null-value",
    multiple=True,
    metavar="[METRIC=]X",
    help="The difference under the null hypothesis.  [default: 0]",
)
@click.option("--max-units", type=int, metavar="N", help="Allow any number of looks up to N units.")
@click.option(
    "--planned-units",
    type=int,
    metavar="N",
    help="Allow any number of looks without an end, most precisely near N units.",
)
@click.option(
    "--allocation",
    metavar="ARM=SHARE,...",
    help="The planned split, to test for a sample ratio mismatch.",
)
@click.option(
    "--correction",
    type=click.Choice(["holm", "bh"], case_sensitive=False),
    default="holm",
    show_default=True,
    help="For the number of comparisons: Holm's, or Benjamini and Hochberg's.",
)
@options.add_confidence_level
@options.add_missing("skip", "drop-rows", "error")
@options.add_similar_labels
def compare(
    file: InputFile,
    by: str,
    control: str | None,
    segments: tuple[str, ...],
    allocation: str | None,
    missing: str,
    similar_labels: str | None,
    **flags: Any,
) -> "CommandResult":
    """Differences, lifts and p-values of each arm against the control.

    \b
    meanwise compare experiment.csv --by arm --control old --columns revenue,orders
    meanwise compare sessions.csv --by arm --unit user --ratio ctr=clicks/views
    """
    names = ("alternative", "max_units", "planned_units", "correction", "confidence_level")
    settings = {name: flags[name] for name in names}
    settings["allocation"] = allocation and metric_options.parse_allocation(allocation)

    def compare_columns(data: "TableFile") -> "mw.Comparison":
        nonlocal control
        result = mw.compare_arms(
            data,
            by=roles["by"],
            control=control,
            segments=roles.get_names("segments") or None,
            **arguments.build_options(data.numeric),
            **settings,
        )
        control = result.control  # type: ignore[assignment]  # All column sets must share it.
        return result

    def get_labels(result: "mw.Comparison") -> dict[str, Iterable[object]]:
        return {roles["by"]: [result.control, *result.arms]}  # type: ignore[misc]

    with open_table(file) as table:
        labels = {"by": by, "segments": segments}
        arguments = metric_options.resolve_metric_arguments(table, flags, labels)
        roles = arguments.roles
        results = analyze_columns(
            table,
            arguments.requested_columns,
            roles,
            compare_columns,
            missing=arguments.select_missing_policy(missing),
            similar_labels=similar_labels,
            get_labels=None if segments else get_labels,
            non_negative=roles.get_names("weights"),
        )
        panels = [(column_set.columns, column_set.result.plot) for column_set in results.sets]
        return CommandResult(
            report=_build_report(results, f"Each arm against {control}"),
            inputs=results.inputs,
            draw=partial(plot_panels, panels),
        )


def _build_report(results: "ColumnSetResults[mw.Comparison]", title: str) -> "Report":
    """Merge the column sets, and append the rows of any segments to the table."""
    first = results.sets[0].result

    def adjust_report(report: "Report", section_title: str) -> "Report":
        pvalues, notes = report.table["pvalue"], report.notes
        table = {**report.table, "adjusted_pvalue": adjust_pvalues(pvalues, first.correction)}
        if len(results.sets) > 1:
            notes = tuple(n for n in notes if getattr(n, "code", None) != "multiple_testing")
            notes = (describe_correction(len(pvalues), first.correction), *notes)
        section = build_section(report.keys, table, first.confidence_level, section_title)
        return replace(report, table=table, sections=(section,), notes=notes)

    def build_report(names: list[str], result: "mw.Comparison") -> "Report":
        to_file_rows = next(each.to_file_rows for each in results.sets if each.columns == names)
        return result.build_report(
            lambda rows: results.table.format_row_locations(to_file_rows(np.array(rows)))
        )

    overall = adjust_report(results.merge_reports(build_report, title), "")
    if first.segment_comparison is None:
        return overall
    segments = results.merge_reports(lambda _, r: r.segment_comparison.build_report(), title)  # type: ignore[union-attr]
    segments = adjust_report(segments, SEGMENT_TITLE)
    all_segments = np.full(len(overall.table["pvalue"]), ALL_SEGMENTS, object)
    return replace(
        overall,
        keys={
            name: np.concatenate([overall.keys.get(name, all_segments), labels], dtype=object)
            for name, labels in segments.keys.items()
        },
        table={name: np.append(overall.table[name], v) for name, v in segments.table.items()},
        sections=(*overall.sections, *segments.sections),
    )
