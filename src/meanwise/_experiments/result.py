"""The result of a comparison."""

__lazy_modules__ = [
    "meanwise._experiments.plot",
    "meanwise._experiments.text",
    "meanwise._shrinkage.estimator",
]

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from meanwise._data.factorize import to_python_labels
from meanwise._errors import InputError, Option
from meanwise._experiments.control import select_label
from meanwise._experiments.findings import Findings
from meanwise._experiments.plot import plot_comparison
from meanwise._experiments.text import build_comparison_report
from meanwise._math.intervals import compute_alpha
from meanwise._report.report import Interval, Report, Result
from meanwise._shrinkage.estimator import shrink
from meanwise._typing import IndexArray, LabelArray

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from meanwise._experiments.notes import RowFormatter
    from meanwise._shrinkage.result import Shrinkage

# A scalar, array, tensor, series or frame, according to the input's container.
type Values = Any


@dataclass(frozen=True, slots=True, kw_only=True, eq=False, repr=False)
class Comparison(Result):
    """Treatment less control. Intervals and p-values are estimated from the data.

    Arrays have one value per metric. From `compare_arms` they have a row for each of `arms`.

    Attributes
    ----------
    estimate, stderr
        The difference, without any outliers and adjusted for any covariates; its standard error.
    relative
        The lift: `estimate` over the magnitude of `control_mean`, or NaN where that is 0.
    pvalue, adjusted_pvalue
        For each comparison alone, and allowing for their number.
    pvalue_with_outliers
        The same test with no row excluded.
    treatment_mean, control_mean
        The two terms of `estimate`.
    sample_difference
        The difference over all rows, without caps or covariates.
    estimand
        "mean", "ratio", "capped mean" or "capped ratio".
    n_outliers, n_clipped, threshold
        The excluded rows and units; those and the capped values; the smallest distance of an
        excluded value from its arm's center, or infinity.
    outlier_rows : ndarray
        The rows that are outliers in any metric or covariate; for a whole unit, its first row.
        `compare` numbers the control's rows after the treatment's.
    variance_reduction
        The fraction of the squared standard error that the covariates removed.
    srm_pvalue : float
        The test of the arms' sizes against `allocation`, or NaN without it.
    heterogeneity_pvalue
        The test that all segments have the same difference, or NaN without segments.
    segment_comparison : Comparison or None
        One row per segment and arm, whose labels are its `segments` and `arms`.
    n_treatment, n_control, n_omitted
        The units before exclusions, and the rows omitted under ``nan_policy="omit"``.
    arms, control
        The labels of the other arms (None from `compare`), and of the control.
    alternative, null_value, confidence_level, correction
    """

    estimate: Values
    stderr: Values
    relative: Values
    pvalue: Values
    adjusted_pvalue: Values
    pvalue_with_outliers: Values
    treatment_mean: Values
    control_mean: Values
    sample_difference: Values
    estimand: Values
    n_outliers: Values
    n_clipped: Values
    threshold: Values
    outlier_rows: IndexArray
    variance_reduction: Values
    srm_pvalue: float
    heterogeneity_pvalue: Values
    segment_comparison: "Comparison | None"
    segments: LabelArray | None
    n_treatment: Values
    n_control: Values
    n_omitted: int
    arms: LabelArray | None
    control: Hashable
    alternative: str
    null_value: Values
    confidence_level: float
    correction: str
    _findings: Findings

    def interval(
        self, confidence_level: float | None = None, *, simultaneous: bool = False
    ) -> Interval:
        """Return the interval of the difference. It holds the null values that are not rejected.

        With `simultaneous`, the level holds for all arms and metrics at once, by Bonferroni.
        """
        return self._compute_interval(confidence_level, simultaneous, relative=False)

    def relative_interval(
        self, confidence_level: float | None = None, *, simultaneous: bool = False
    ) -> Interval:
        """Return Fieller's interval of the lift. It is infinite if the control could be 0."""
        return self._compute_interval(confidence_level, simultaneous, relative=True)

    def shrink(self, metric: Hashable = None, arm: Hashable = None, **options: Any) -> "Shrinkage":
        """Shrink the segments' differences for one metric and arm. No p-value changes.

        `metric` and `arm` may be omitted where there is only one. `options` are those of `shrink`.
        """
        findings = self._findings.by_segment or self._findings
        if findings.segments is None:
            raise InputError(
                "shrink needs a comparison with segments. Pass ", Option("segments"), "."
            )
        rows = np.arange(findings.pair_count)
        if findings.arms is not None:
            arms = to_python_labels(findings.arms)
            distinct = list(dict.fromkeys(arms))
            selected = distinct[select_label("arm", distinct, arm)]
            rows = np.flatnonzero([label == selected for label in arms])
        indices = rows * findings.metrics.count + select_label(
            "metric", findings.metrics.names, metric
        )
        estimate, stderr = findings.results.contrast.estimate, findings.results.contrast.stderr
        # An undefined ratio has an infinite standard error, so its value has no influence.
        estimates, names = np.nan_to_num(estimate[indices]), findings.segments[rows]
        return shrink(estimates, se=stderr[indices], names=names.tolist(), **options)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the lifts with their intervals, or the differences if a lift has no interval."""
        return plot_comparison(self._findings, ax)

    def build_report(self, format_rows: "RowFormatter | None" = None) -> Report:
        """Return the report. `format_rows` gives the locations of rows, in place of indices."""
        return build_comparison_report(self._findings, format_rows)

    def _compute_interval(
        self, confidence_level: float | None, simultaneous: bool, *, relative: bool
    ) -> Interval:
        findings = self._findings
        count = len(findings.pvalues) if simultaneous else 1
        alpha = compute_alpha(confidence_level, findings.confidence_level, count)
        bounds = findings.hypothesis.compute_interval(
            findings.results.contrast, alpha, relative=relative
        )
        return Interval(
            *map(findings.layout.wrap_values, bounds.reshape(2, findings.pair_count, -1))
        )


def build_comparison(findings: Findings) -> Comparison:
    (contrast, exclusions, sample_difference, pvalues), layout = findings.results, findings.layout
    tables = {
        "estimate": contrast.estimate,
        "stderr": contrast.stderr,
        "relative": contrast.relative,
        "pvalue": pvalues,
        "adjusted_pvalue": findings.adjusted_pvalues,
        "pvalue_with_outliers": exclusions.pvalues,
        "treatment_mean": contrast.means[0],
        "control_mean": contrast.means[1],
        "sample_difference": sample_difference,
        "n_outliers": exclusions.outlier_counts,
        "n_clipped": exclusions.outlier_counts + findings.capped_counts,
        "threshold": exclusions.threshold,
        "variance_reduction": contrast.variance_reduction,
        "heterogeneity_pvalue": findings.heterogeneity_pvalues,
        "null_value": findings.hypothesis.null_values,
    }
    treatment_counts, control_counts = findings.unit_counts[0], findings.unit_counts[1]
    labels, has_segments = layout.metrics, findings.segments is not None
    if layout.groups is None and labels.shape == () and labels.array_prototype is None:
        fields = {name: table[0] for name, table in tables.items()}
        fields["estimand"] = findings.metrics.list_estimands()[0]
    else:
        shape = findings.pair_count, -1
        fields = {name: layout.wrap_values(table.reshape(shape)) for name, table in tables.items()}
        fields["estimand"] = _wrap_estimands(findings)
    return Comparison(
        **fields,
        outlier_rows=findings.outlier_rows.copy(),
        srm_pvalue=findings.srm_pvalue,
        segment_comparison=build_comparison(findings.by_segment) if findings.by_segment else None,
        segments=None if findings.segments is None else findings.segments.copy(),
        n_treatment=layout.wrap_group_values(treatment_counts),
        n_control=layout.wrap_group_values(control_counts)
        if has_segments
        else int(control_counts[0]),
        n_omitted=findings.omitted_count,
        arms=None if findings.arms is None else findings.arms.copy(),
        control=findings.control,
        alternative=findings.hypothesis.alternative,
        confidence_level=findings.confidence_level,
        correction=findings.correction,
        _findings=findings,
    )


def _wrap_estimands(findings: Findings) -> Values:
    layout, estimands = findings.layout, findings.metrics.list_estimands()
    table = estimands[None].repeat(findings.pair_count, 0)
    if findings.metrics.labels.library != "pandas" or len(estimands) == 1:
        return layout.wrap_values(table)
    # pandas would convert each column to its string type separately, which is slow for many.
    template = layout.wrap_values(np.zeros(table.shape))
    return type(template)(table.reshape(template.shape), *template.axes, dtype=object)
