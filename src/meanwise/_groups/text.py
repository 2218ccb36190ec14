"""The report of `group_means`."""

import numpy as np

from meanwise._errors import Note, Option, format_count
from meanwise._groups.labels import GroupLayout
from meanwise._groups.state import GroupFit
from meanwise._report.numbers import format_level
from meanwise._report.report import Report, build_label_columns
from meanwise._report.sections import Column, CountColumn, IntervalColumn, Section, ValueColumn

_METHOD = (
    "Each estimate is Huber's: the point about which the group's residuals, clipped at a "
    "threshold, sum to zero. The groups share the threshold, which clips only extreme values.",
    "Each interval is Student's from the group's own rows, lengthened on the side of the skew.",
)
_ASSUMPTIONS = (
    "The rows are independent.",
    "Each group has enough rows to have seen its tail. For skewed data, small groups' intervals "
    "cover less often than stated; shrinking the groups together corrects much of that.",
)


def describe_rows(omitted_count: int, zero_weight_count: int) -> list[Note]:
    causes = (
        ("rows_omitted", omitted_count, "for a missing value, label or weight"),
        ("zero_weights", zero_weight_count, "of weight 0"),
    )
    return [
        Note(code, f"Excluded {format_count(count, 'row')} {cause}.")
        for code, count, cause in causes
        if count
    ]


def build_group_report(
    fit: GroupFit,
    layout: GroupLayout,
    confidence_level: float,
    omitted_count: int,
    notes: tuple[Note, ...],
) -> Report:
    low, high = fit.compute_interval_bounds(1 - confidence_level)
    arrays = {
        "n": fit.counts[:, None],
        **({"exposure": fit.exposure[:, None]} if fit.whole.weighted_rms is not None else {}),
        "estimate": fit.estimate,
        "stderr": fit.stderr,
        "low": low,
        "high": high,
        "sample_mean": fit.sample_mean,
        "n_clipped": fit.clipped_counts,
        "n_outliers": fit.outlier_counts,
    }
    table = {name: np.broadcast_to(values, low.shape).flatten() for name, values in arrays.items()}
    keys, level, stderr = layout.build_keys(table), format_level(confidence_level), table["stderr"]
    columns: list[Column] = [
        *build_label_columns(keys),
        ValueColumn("estimate", table["estimate"], stderr),
        IntervalColumn(f"{level} interval", table["low"], table["high"], stderr),
        ValueColumn("sample mean", table["sample_mean"], stderr),
        CountColumn("n", table["n"]),
        *([ValueColumn("exposure", table["exposure"], digits=4)] if "exposure" in table else []),
    ]
    row_count = int(fit.counts.sum())
    return Report(
        title=f"Robust means of {row_count:,} rows by {' and '.join(layout.by)}",
        keys=keys,
        table=table,
        facts={
            "n_rows": row_count,
            "n_groups": len(fit.counts),
            "n_omitted": omitted_count,
            "confidence_level": confidence_level,
        },
        sections=(Section(columns),),
        warnings=_describe_outliers(fit),
        outlier_rows=fit.outlier_rows.copy(),
        notes=(*_describe_intervals(fit, level), *notes),
        method=_METHOD,
        assumptions=_ASSUMPTIONS,
        library=layout.metrics.library,
    )


def _describe_outliers(fit: GroupFit) -> tuple[Note, ...]:
    if not len(fit.outlier_rows):
        return ()
    rows = format_count(len(fit.outlier_rows), "row")
    if fit.bias_sd_ratios is not None:
        return (Note("outliers", f"The contamination filter and the gap rule excluded {rows}."),)
    text = f"Excluded outliers in {rows}, far from all other values. If they are genuine, pass "
    return (Note("outliers", text, Option("contamination", 0), "."),)


def _describe_intervals(fit: GroupFit, level: str) -> list[Note]:
    text = f"The {level} intervals are estimated from each group's own rows, not proved."
    if fit.bias_sd_ratios is not None:
        text += " They allow for the bias from corrupt rows that the filter may have missed."
    notes = [Note("estimated", text)]
    if np.isinf(fit.stderr).any():
        notes.append(Note("constant", "An interval is infinite where a group's values are equal."))
    if count := int(fit.clipped_counts.sum() - fit.outlier_counts.sum()):
        notes.append(Note("clipped", f"Clipped {format_count(count, 'extreme value')}."))
    return notes
