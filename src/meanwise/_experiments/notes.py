"""The sentences of a comparison's report."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from meanwise._errors import Note, Option, Parameter, format_count, format_list
from meanwise._experiments.findings import Findings
from meanwise._experiments.multiple_testing import CORRECTIONS
from meanwise._report.numbers import format_estimate, format_interval, format_level, format_pvalue
from meanwise._typing import RealArray

MAX_LISTED_COMPARISONS = 5

type RowFormatter = Callable[[Sequence[int]], list[str]]
type Table = Mapping[str, RealArray]


def describe_correction(comparison_count: int, correction: str) -> Note:
    text = f"The adjusted p-values allow for {comparison_count:,} comparisons, by "
    return Note("multiple_testing", f"{text}{CORRECTIONS[correction]}.")


def describe_difference(findings: Findings, table: Table) -> list[str]:
    if len(findings.pvalues) > 1:
        return []
    estimate, stderr, low, high = (table[name][0] for name in ("estimate", "stderr", "low", "high"))
    value = format_estimate(estimate, stderr, signed=True)
    level = format_level(findings.confidence_level)
    bounds = format_interval(low, high, stderr, signed=True)
    text = f"Difference of the {table['estimand'][0]}s: {value}, {level} interval {bounds}."
    return [Note("difference", text)]


def describe_disagreements(findings: Findings) -> list[Note]:
    if not len(indices := findings.find_disagreements()):
        return []
    contrast, exclusions = findings.results[:2]

    def describe_comparison(index: int) -> str:
        without, including = (
            f"{estimates[index]:+.3g} (p-value {format_pvalue(pvalues[index])})"
            for estimates, pvalues in (
                (contrast.estimate, findings.pvalues),
                (exclusions.estimate, exclusions.pvalues),
            )
        )
        name = findings.format_comparison_name(index)
        return f"for {name}, the difference is {without} without them and {including} with them"

    details = [*map(describe_comparison, indices[:MAX_LISTED_COMPARISONS].tolist())]
    listed = format_list(details, MAX_LISTED_COMPARISONS, len(indices))
    text = f"The conclusion depends on the outliers listed below: {listed}. If they are real, pass "
    return [Note("outliers_decide", text, Option("contamination", 0), ".")]


def describe_overrun(findings: Findings) -> list[Note]:
    boundary = findings.hypothesis.boundary
    if boundary is None or boundary.kind != "max_units" or boundary.fraction <= 1:
        return []
    text = ". Only the first look past it is valid. For a test without an end, pass "
    parts = ("The arms have more units than ", Parameter("max_units"), text)
    return [Note("past_max_units", *parts, Option("planned_units"), ".")]


def describe_dominant_rows(findings: Findings, format_rows: RowFormatter) -> list[Note]:
    rows = findings.results.contrast.dominant_row
    if not (is_dominated := rows >= 0).any():
        return []
    first_rows = rows[is_dominated][:MAX_LISTED_COMPARISONS].astype(np.intp).tolist()
    listed = _list_values(findings, is_dominated, format_rows(first_rows))
    text = (
        f"One {'unit' if findings.has_units else 'row'} causes over half of the variance, and may "
        f"hide an effect: {listed}. It is too close to the others to be excluded. If it is an "
        "error, correct it; to limit such values in future tests, use "
    )
    return [Note("dominant_row", text, Parameter("cap"), ".")]


def _list_values(
    findings: Findings, is_selected: RealArray, texts: Sequence[str] | RealArray
) -> str:
    """List the first comparisons that are selected. `texts` belong to those, in order."""
    indices = np.flatnonzero(is_selected)
    items = [
        f"{text} for {findings.format_comparison_name(index)}" if len(is_selected) > 1 else text
        for index, text in zip(indices[:MAX_LISTED_COMPARISONS].tolist(), texts, strict=False)
    ]
    return format_list(items, MAX_LISTED_COMPARISONS, len(indices))


def list_notes(findings: Findings) -> list[Note]:
    (contrast, exclusions), hypothesis, notes = findings.results[:2], findings.hypothesis, []

    def add_note(code: str, template: str, values: RealArray, value_format: str) -> None:
        if (is_selected := np.nan_to_num(values) != 0).any():
            first = values[is_selected][:MAX_LISTED_COMPARISONS]
            listed = _list_values(findings, is_selected, [format(v, value_format) for v in first])
            notes.append(Note(code, template.format(listed)))

    row_counts = findings.excluded_row_counts if findings.has_units else exclusions.outlier_counts
    row_counts = 0 * exclusions.outlier_counts if row_counts is None else row_counts
    for noun, counts in (("Rows", row_counts), ("Units", exclusions.outlier_counts - row_counts)):
        add_note("outliers_excluded", noun + " excluded as outliers: {}.", counts, ",")
    add_note(
        "covariates_imputed",
        "Outlying covariate values replaced by the mean: {}.",
        exclusions.imputed_counts,
        ",",
    )
    if (caps := findings.metrics.caps) is not None and (caps < np.inf).any():
        names = findings.metrics.names
        limits = [
            f"{name} at {cap:.6g}" for name, cap in zip(names, caps, strict=True) if cap < np.inf
        ]
        text = f"Values are capped ({format_list(limits)}), so the result describes capped means."
        notes.append(Note("capped", text))
    add_note(
        "variance_reduction",
        "Variance removed by the covariates: {}.",
        contrast.variance_reduction,
        "z.0%",
    )
    add_note(
        "null_value", "The difference under the null hypothesis is {}.", hypothesis.null_values, "g"
    )
    direction = "lower" if hypothesis.alternative == "less" else "higher"
    conditions = {
        "one_sided": (
            hypothesis.alternative != "two-sided",
            f"The tests are one-sided: the alternative is that the treatment is {direction}.",
        ),
        "no_variance": (
            (np.isinf(contrast.stderr) & ~np.isnan(contrast.estimate)).any(),
            "An interval is infinite where an arm has one unit, or where neither arm varies.",
        ),
        "zero_denominator": (
            np.isnan(contrast.estimate).any(),
            "A ratio is undefined where an arm's denominators sum to 0.",
        ),
        "no_lift": (
            (np.isnan(contrast.relative) & ~np.isnan(contrast.estimate)).any(),
            "There is no relative lift where the control's mean is 0.",
        ),
        "rows_omitted": (
            findings.omitted_count,
            f"Omitted {format_count(findings.omitted_count, 'row')} with a missing value or label.",
        ),
        "sample_ratio": (
            findings.srm_pvalue >= 0,
            f"The p-value for a sample ratio mismatch is {format_pvalue(findings.srm_pvalue)}.",
        ),
    }
    notes += [Note(code, text) for code, (applies, text) in conditions.items() if applies]
    if len(findings.pvalues) > 1:
        notes.append(describe_correction(len(findings.pvalues), findings.correction))
    return [*notes, *findings.notes, Note("estimated", _describe_looks(findings))]


def _describe_looks(findings: Findings) -> str:
    text = "The intervals and p-values are estimated, not proved, and hold for"
    if findings.horizon is None:
        return f"{text} one look at the data."
    if findings.horizon[0] == "max_units":
        return f"{text} any number of looks up to {findings.horizon[1]:,} units."
    return f"{text} any number of looks."


def describe_segments(findings: Findings) -> list[Note]:
    pvalues = findings.heterogeneity_pvalues
    notes = [Note("segment_family", "The segments' p-values are adjusted as a separate family.")]
    if (is_tested := ~np.isnan(pvalues)).any():
        listed = _list_values(findings, is_tested, [*map(format_pvalue, pvalues[is_tested])])
        looks = " (for one look)" if findings.horizon else ""
        text = f"The p-value{looks} of equal differences in all segments is {listed}."
        notes.insert(0, Note("heterogeneity", text))
    return notes
