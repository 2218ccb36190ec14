"""The forest plot of group means."""

from typing import TYPE_CHECKING

import numpy as np

from meanwise._groups.labels import GroupLayout
from meanwise._groups.state import GroupFit
from meanwise._report.numbers import format_level
from meanwise._report.plotting.axes import MAX_PANELS, build_stacked_axes
from meanwise._report.plotting.forest import plot_forest

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_PANEL_HEIGHT = 6.0


def plot_group_means(
    fit: GroupFit,
    layout: GroupLayout,
    confidence_level: float,
    column: int | None,
    ax: "Axes | None",
) -> "Axes":
    """Draw the metric at index `column`, or all: in panels if they are few and `ax` is None."""
    # A sample mean with outliers in it would set the limits of the axis.
    baseline = fit.whole.mean.copy()
    for index, cleaned in fit.cleaned.items():
        baseline[:, index] = cleaned.mean[:, 0]
    baseline_name = "sample mean" + (" without outliers" if len(fit.outlier_rows) else "")
    tables = (fit.estimate, *fit.compute_interval_bounds(1 - confidence_level), baseline)
    legend = (f"estimate, {format_level(confidence_level)} interval", baseline_name)
    by, groups = " and ".join(layout.by), layout.format_group_names()
    metrics = layout.get_metric_names()

    def plot_metric(index: int, ax: "Axes | None") -> "Axes":
        estimate, low, high, sample_mean = (table[:, index] for table in tables)
        return plot_forest(
            groups,
            estimate,
            (low, high),
            sample_mean,
            legend=legend,
            title=f"Robust means by {by}",
            xlabel=layout.format_metric_name(index),
            ylabel=by,
            reference=float(fit.exposure / fit.exposure.sum() @ estimate),
            reference_label="all groups",
            ax=ax,
        )

    if column is not None or layout.column_count == 1:
        return plot_metric(column or 0, ax)
    if ax is None and layout.column_count <= MAX_PANELS:
        height = min(1.9 + 0.24 * len(groups), MAX_PANEL_HEIGHT)
        panels = build_stacked_axes(layout.column_count, height)
        return [plot_metric(index, panel) for index, panel in enumerate(panels)][-1]
    estimate, low, high, sample_mean = map(np.ravel, tables)
    return plot_forest(
        [f"{group}: {metric}" for group in groups for metric in metrics],
        estimate,
        (low, high),
        sample_mean,
        legend=legend,
        title=f"Robust means by {by}",
        xlabel="mean",
        ylabel=f"{by}: column",
        ax=ax,
    )
