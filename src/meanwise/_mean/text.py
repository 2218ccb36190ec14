"""The report of a robust mean."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from meanwise._errors import Note, Option, format_count
from meanwise._math.gap_rule import GAP_RATIO
from meanwise._report.numbers import format_level
from meanwise._report.report import Report
from meanwise._report.sections import (
    Column,
    IntervalColumn,
    LabelColumn,
    Labels,
    Section,
    ValueColumn,
)
from meanwise._typing import FloatArray, IndexArray

# With fewer rows, two extreme ones cannot be told from the spread of the others.
MIN_PROTECTED_ROWS = 12


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class MeanView:
    """What the report and the plots show. Arrays have one value per column."""

    names: Labels
    estimate: FloatArray
    stderr: FloatArray
    low: FloatArray
    high: FloatArray
    sample_mean: FloatArray
    row_count: int
    omitted_count: int
    clipped_count: int
    outlier_count: int
    outlier_rows: IndexArray
    has_bounded_columns: bool
    threshold: float
    confidence_level: float
    radius: float
    is_proved: bool
    is_anytime: bool
    contamination: float
    notes: tuple[Note, ...]
    library: str | None

    @property
    def title(self) -> str:
        return f"Robust mean of {format_count(self.row_count, 'row')}"


def build_mean_report(view: MeanView) -> Report:
    table = {
        name: getattr(view, name) for name in ("estimate", "stderr", "low", "high", "sample_mean")
    }
    return Report(
        title=view.title,
        keys={"column": view.names},
        table=table,
        facts={
            "n": view.row_count,
            "n_outliers": view.outlier_count,
            "n_clipped": view.clipped_count,
            "threshold": view.threshold,
            "confidence_level": view.confidence_level,
            "radius": view.radius,
            "guaranteed": view.is_proved,
        },
        sections=(build_mean_section(view.names, table, view.confidence_level),),
        warnings=tuple(_describe_outliers(view)),
        outlier_rows=view.outlier_rows,
        notes=(*_describe_rows(view), *view.notes, *_describe_error_bars(view)),
        method=_describe_method(view),
        assumptions=_describe_assumptions(view),
        library=view.library,
    )


def build_mean_section(
    names: Labels,
    table: Mapping[str, FloatArray],
    confidence_level: float,
    extra_columns: Sequence[Column] = (),
) -> Section:
    stderr, header = table["stderr"], f"{format_level(confidence_level)} interval"
    return Section(
        [
            LabelColumn("column", names),
            ValueColumn("estimate", table["estimate"], stderr),
            IntervalColumn(header, table["low"], table["high"], stderr),
            ValueColumn("stderr", stderr, stderr),
            ValueColumn("sample mean", table["sample_mean"], stderr),
            *extra_columns,
        ]
    )


def _describe_outliers(view: MeanView) -> Iterator[Note]:
    if not view.outlier_count:
        return
    subject = f"Excluded {format_count(view.outlier_count, 'outlier')}"
    if view.contamination:
        yield Note(
            "outliers", f"{subject} under ", Option("contamination", view.contamination), "."
        )
    else:
        yield Note(
            "outliers",
            f"{subject}, over {GAP_RATIO:g} times further from the median than all other rows. If "
            "such rows are genuine, pass ",
            Option("contamination", 0),
            ".",
        )


def _describe_rows(view: MeanView) -> Iterator[Note]:
    if count := view.clipped_count - view.outlier_count:
        prefix = "" if view.outlier_count or view.is_proved else "No outliers. "
        text = f"Clipped {format_count(count, 'row')} in the tails to lower the variance."
        suffix = " Bounded columns are not clipped." if view.has_bounded_columns else ""
        yield Note("rows_clipped", prefix + text + suffix)
    elif not view.outlier_count:
        yield Note("rows_clipped", "No row was clipped or excluded.")
    if view.omitted_count:
        rows = format_count(view.omitted_count, "row")
        yield Note("rows_omitted", f"Omitted {rows} with a missing or infinite value.")
    if view.row_count < MIN_PROTECTED_ROWS and not view.is_proved:
        yield Note("few_rows", "With so few rows, clipping gives little protection.")


def _describe_error_bars(view: MeanView) -> Iterator[Note]:
    subject = f"The {format_level(view.confidence_level)} intervals"
    if view.is_proved or len(view.estimate) > 1:
        subject += f" and the radius, {view.radius:.4g},"
    if view.is_proved:
        scope = ", at every look at once" if view.is_anytime else ""
        text = f"{subject} are proved under the moments given{scope}. stderr is estimated."
        yield Note("proved", text)
        return
    yield Note("estimated", f"{subject} are estimated, not proved.")
    if view.contamination:
        text = "They include an allowance for the bias from corrupt rows that were not found."
        yield Note("bias_allowance", text)
    if np.isinf(view.high).any():
        share = -math.expm1(math.log(1 - view.confidence_level) / view.row_count)
        yield Note(
            "constant_column",
            "A constant column has an infinite interval, as the rows do not show how large another "
            f"value could be. At this level, at most {100 * share:.2g}% of the population has one.",
        )


def _describe_method(view: MeanView) -> tuple[str, ...]:
    if view.is_proved:
        return (
            "Each row's distance from the estimate is clipped at a threshold that the stated "
            "moments fix. The radius is a concentration bound for that estimator, or Markov's "
            "bound for the sample mean where that is smaller.",
        )
    exclusion = (
        "A spectral filter first removes the rows that inflate the variance in any one direction."
        if view.contamination
        else "Rows that a wide gap separates from all others are outliers, unless that is disabled."
    )
    return (
        f"{exclusion} Rows far from the center are then down-weighted, at the threshold that "
        "minimizes the estimated squared error. Bounded columns, such as 0/1, are not clipped.",
        "Each interval is Student's, widened on the side to which the data are skewed.",
    )


def _describe_assumptions(view: MeanView) -> tuple[str, ...]:
    if view.is_proved:
        order = ("The order of the rows does not depend on their values.",) * view.is_anytime
        return ("The rows are independent, from one distribution with the stated moments.", *order)
    return (
        "The rows that are not outliers are independent, from one distribution.",
        "Values too rare to appear in the sample hold little of the mean.",
    )
