"""The report of a comparison."""

__lazy_modules__ = ["meanwise._experiments.plot"]

from collections.abc import Mapping
from functools import partial

import numpy as np

from meanwise._experiments.findings import Findings, format_segment
from meanwise._experiments.method_text import list_assumptions, list_method_paragraphs
from meanwise._experiments.notes import (
    RowFormatter,
    Table,
    describe_difference,
    describe_disagreements,
    describe_dominant_rows,
    describe_overrun,
    describe_segments,
    list_notes,
)
from meanwise._experiments.plot import plot_comparison
from meanwise._report.numbers import format_level
from meanwise._report.plotting.rendering import Figure
from meanwise._report.report import Report
from meanwise._report.sections import (
    Column,
    IntervalColumn,
    LabelColumn,
    Labels,
    PValueColumn,
    Section,
    ValueColumn,
)
from meanwise._typing import RealArray

SEGMENT_TITLE = "By segment"


def build_comparison_report(findings: Findings, format_rows: RowFormatter | None) -> Report:
    format_rows = format_rows or findings.format_row_locations
    table = build_table(findings)
    keys = findings.layout.build_keys(table)
    sections = [build_section(keys, table, findings.confidence_level)]
    figures, notes = (
        [Figure("Overall", partial(plot_comparison, findings, None))],
        list_notes(findings),
    )
    if (segments := findings.by_segment) is not None:
        segment_table = build_table(segments)
        segment_keys = segments.layout.build_keys(segment_table)
        sections.append(
            build_section(segment_keys, segment_table, segments.confidence_level, SEGMENT_TITLE)
        )
        figures.append(Figure(SEGMENT_TITLE, partial(plot_comparison, segments, None)))
        notes += [*describe_segments(findings), *segments.notes]
    return Report(
        title=_format_title(findings),
        keys=keys,
        table=table,
        facts={
            "control": findings.control,
            "n_control": int(findings.unit_counts[1, 0]),
            "n_treatment": int(findings.unit_counts[0].sum()),
            "n_omitted": findings.omitted_count,
            "confidence_level": findings.confidence_level,
            "correction": findings.correction,
            "alternative": findings.hypothesis.alternative,
            "srm_pvalue": findings.srm_pvalue,
            **dict([findings.horizon] if findings.horizon else []),
        }
        if findings.segments is None
        else {"control": findings.control, "confidence_level": findings.confidence_level},
        summary=(*describe_disagreements(findings), *describe_difference(findings, table)),
        sections=tuple(sections),
        warnings=(
            *findings.warnings,
            *describe_overrun(findings),
            *describe_dominant_rows(findings, format_rows),
        ),
        outlier_rows=findings.outlier_rows,
        format_row_locations=format_rows,
        notes=tuple(notes),
        method=list_method_paragraphs(findings),
        assumptions=list_assumptions(findings),
        figures=tuple(figures),
        library=findings.metrics.labels.library,
    )


def build_table(findings: Findings) -> dict[str, RealArray]:
    """Return every field, with one row per comparison."""
    contrast, exclusions, sample_difference, pvalues = findings.results
    (low, high), lift_bounds = findings.compute_interval(), findings.compute_interval(relative=True)
    treatment_counts, control_counts = findings.unit_counts.repeat(findings.metrics.count, axis=1)
    table = {
        "n": treatment_counts,
        "n_control": control_counts,
        "control_mean": contrast.means[1],
        "treatment_mean": contrast.means[0],
        "estimate": contrast.estimate,
        "stderr": contrast.stderr,
        "low": low,
        "high": high,
        "relative": contrast.relative,
        "relative_low": lift_bounds[0],
        "relative_high": lift_bounds[1],
        "pvalue": pvalues,
        "adjusted_pvalue": findings.adjusted_pvalues,
        "sample_difference": sample_difference,
        "estimand": np.tile(findings.metrics.list_estimands(), findings.pair_count),
        "null_value": findings.hypothesis.null_values,
        "n_outliers": exclusions.outlier_counts,
        "n_clipped": exclusions.outlier_counts + findings.capped_counts,
        "threshold": exclusions.threshold,
        "pvalue_with_outliers": exclusions.pvalues,
        "variance_reduction": contrast.variance_reduction,
        "heterogeneity_pvalue": findings.heterogeneity_pvalues,
    }
    return {name: values.copy() for name, values in table.items()}


def build_section(
    keys: Mapping[str, Labels], table: Table, confidence_level: float, title: str = ""
) -> Section:
    """Return the displayed table. The differences are shown only where a lift does not suffice."""
    labels: list[Column] = []
    for name, values in keys.items():
        is_named = name == "column" and isinstance(values[0], str)
        if name == "column":
            is_capped = [estimand.startswith("capped") for estimand in table["estimand"]]
            values = [f"{v} (capped)" if c else v for v, c in zip(values, is_capped, strict=True)]
        elif isinstance(values[0], tuple):
            values = [*map(format_segment, values)]
        if len(set(map(str, values))) > 1 or is_named:
            labels.append(LabelColumn("metric" if name == "column" else name, values))
    stderr, interval = table["stderr"], f"{format_level(confidence_level)} interval"
    columns: list[Column] = [
        *labels,
        ValueColumn("control", table["control_mean"], stderr),
        ValueColumn("treatment", table["treatment_mean"], stderr),
    ]
    has_lift = np.isfinite(table["relative_low"]) | np.isfinite(table["relative_high"])
    if len(stderr) > 1 and ((np.isfinite(stderr) & ~has_lift).any() or table["null_value"].any()):
        columns += [
            ValueColumn("difference", table["estimate"], stderr, signed=True),
            IntervalColumn(interval, table["low"], table["high"], stderr, signed=True),
        ]
    with np.errstate(all="ignore"):
        lift_stderr = stderr / np.abs(table["control_mean"])
    lift_bounds = table["relative_low"], table["relative_high"]
    columns += [
        ValueColumn("lift", table["relative"], lift_stderr, percent=True, signed=True),
        IntervalColumn(interval, *lift_bounds, lift_stderr, percent=True, signed=True),
        PValueColumn("p-value", table["pvalue"]),
    ]
    if len(stderr) > 1:
        columns.append(PValueColumn("adjusted", table["adjusted_pvalue"]))
    return Section(columns, title=title)


def _format_title(findings: Findings) -> str:
    def format_sizes(counts: RealArray) -> str:
        sizes = " to ".join(f"{size:,}" for size in sorted({counts.min(), counts.max()}))
        return f"{sizes} units" if findings.has_units else f"n = {sizes}"

    arms = findings.arms
    treatment = (
        "Treatment" if arms is None else "Each arm" if findings.has_several_arms else arms[0]
    )
    treatment_sizes, control_sizes = map(format_sizes, findings.unit_counts)
    return f"{treatment} ({treatment_sizes}) against {findings.control} ({control_sizes})"
