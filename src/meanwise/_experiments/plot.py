"""Plots of a comparison, and of a sequential test over time."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from meanwise._experiments.findings import Findings
from meanwise._report.numbers import format_level
from meanwise._report.plotting.axes import (
    ESTIMATE_COLOR,
    MAX_PANELS,
    build_stacked_axes,
    format_label,
    label_axes,
    plot_reference_line,
)
from meanwise._report.plotting.forest import INTERVAL_COLOR, plot_forest
from meanwise._typing import FloatArray

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The first intervals of a sequential test are so wide that they would flatten the later ones.
VISIBLE_FINAL_WIDTHS = 2.0


def plot_comparison(findings: Findings, ax: "Axes | None") -> "Axes":
    contrast, exclusions = findings.results[:2]
    estimate, bounds, is_relative = _select_scale(findings)
    baseline = None
    if exclusions.outlier_counts.any():
        baseline = 100 * exclusions.relative if is_relative else exclusions.estimate
        # A corrupt row can put this estimate so far away that all intervals would vanish.
        is_near = np.abs(baseline - estimate) < 3 * (bounds[1] - bounds[0])
        is_shown = is_near & (exclusions.outlier_counts > 0)
        baseline = np.where(is_shown, baseline, np.nan) if is_shown.any() else None
    names = [*map(findings.format_comparison_name, range(len(contrast.estimate)))]
    null_values = findings.hypothesis.null_values
    return plot_forest(
        names,
        estimate,
        (bounds[0], bounds[1]),
        baseline,
        legend=(f"estimate, {format_level(findings.confidence_level)} interval", "with outliers"),
        title=_format_title(findings),
        xlabel=_format_axis_label(findings, is_relative),
        ylabel=_format_row_label(findings),
        reference=float(null_values[0]) if (null_values == null_values[0]).all() else 0.0,
        ax=ax,
    )


def plot_looks(looks: Sequence[Findings], indices: Sequence[int], ax: "Axes | None") -> "Axes":
    """Draw the comparisons `indices` of each of `looks` against its units, one panel for each.

    `ax` can hold only the first. Return the first panel.
    """
    final = looks[-1]
    unit_counts = [look.unit_counts[0].sum() + look.unit_counts[1, 0] for look in looks]
    estimates = np.array([look.results.contrast.estimate for look in looks])
    bounds = np.array([look.compute_interval() for look in looks])
    indices = indices[: MAX_PANELS if ax is None else 1]
    panels = [ax] if ax else build_stacked_axes(len(indices), 3.8 if len(indices) == 1 else 2.8)
    interval_name = f"{format_level(final.confidence_level)} sequential interval"
    for panel, index in zip(panels, indices, strict=True):
        null_value = float(final.hypothesis.null_values[index])
        limits = _compute_limits(estimates[-1, index], bounds[-1, :, index], null_value)
        low, high = bounds[:, :, index].clip(*limits).T
        panel.fill_between(
            unit_counts, low, high, color=INTERVAL_COLOR, zorder=0, label=interval_name
        )
        panel.plot(
            unit_counts, estimates[:, index], ".-", color=ESTIMATE_COLOR, ms=4, label="estimate"
        )
        plot_reference_line(panel, null_value, "null value", vertical=False)
        panel.set_ylim(limits)
        panel.xaxis.set_major_formatter("{x:,.0f}")
        label_axes(
            panel,
            title=f"Sequential test of {final.format_comparison_name(index)}",
            xlabel="units in all arms",
            ylabel=f"difference from {format_label(final.control)}",
        )
    panels[0].legend(fontsize=8, loc="upper right", ncols=3, framealpha=0.9)
    return panels[0]


def _select_scale(findings: Findings) -> tuple[FloatArray, FloatArray, bool]:
    """Return the estimates and bounds in percent if every lift has a bound, or else absolute."""
    contrast, lift_bounds = findings.results.contrast, findings.compute_interval(relative=True)
    is_bounded = np.isfinite(lift_bounds).any(0) | np.isinf(contrast.stderr)
    if (
        is_bounded.all()
        and np.isfinite(contrast.relative).any()
        and not findings.hypothesis.null_values.any()
    ):
        return 100 * contrast.relative, 100 * lift_bounds, True
    return contrast.estimate, findings.compute_interval(), False


def _format_title(findings: Findings) -> str:
    arms = findings.arms
    is_single = not findings.has_several_arms
    treatment = "Treatment" if arms is None else format_label(arms[0]) if is_single else "Each arm"
    suffix = "" if findings.segments is None else f", by {format_label(findings.layout.by[0])}"
    return f"{treatment} against {format_label(findings.control)}{suffix}"


def _format_row_label(findings: Findings) -> str:
    """Name the parts of `Findings.format_comparison_name`."""
    names, parts = list(map(str, findings.layout.by)), []
    if findings.segments is not None:
        parts.append(names.pop(0))
    if findings.has_several_arms:
        parts.append(", ".join(names))
    return ": ".join([*parts, "metric"] if findings.metrics.count > 1 or not parts else parts)


def _format_axis_label(findings: Findings, is_relative: bool) -> str:
    names, control = findings.metrics.labels.names, format_label(findings.control)
    subject = f"{format_label(names[0])}: " if names is not None and len(names) == 1 else ""
    return subject + (f"lift over {control} (%)" if is_relative else f"difference from {control}")


def _compute_limits(estimate: float, bounds: FloatArray, null_value: float) -> tuple[float, float]:
    points = np.array([estimate, *bounds, null_value])
    points = points[np.isfinite(points)]
    margin = VISIBLE_FINAL_WIDTHS / 2 * (np.ptp(points) or abs(null_value) or 1.0)
    return points.min() - margin, points.max() + margin
