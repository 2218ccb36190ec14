"""The plots of a robust mean: its intervals, and the estimate at each clipping threshold."""

from typing import TYPE_CHECKING

import numpy as np

from meanwise._errors import InputError, Option
from meanwise._mean.solver import Solution
from meanwise._mean.text import MeanView
from meanwise._report.numbers import format_level
from meanwise._report.plotting.axes import (
    BASELINE_COLOR,
    ESTIMATE_COLOR,
    build_stacked_axes,
    format_label,
    label_axes,
    plot_reference_line,
    resolve_axes,
    set_log_xscale,
)
from meanwise._report.plotting.forest import MAX_LABELED_ROWS, plot_forest

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_PATH_LINES = 8
PATH_POINT_COUNT = 200


def plot_mean(view: MeanView, solution: Solution, kind: str | None, ax: "Axes | None") -> "Axes":
    has_path = not view.is_proved and solution.tail.norms.any()
    if kind == "path":
        if not has_path:
            cause = "the moments fix the threshold" if view.is_proved else "no row can be clipped"
            raise InputError(
                f"There is no clipping path, as {cause}. Pass ", Option("kind", "intervals"), "."
            )
        return _plot_path(view, solution, resolve_axes(ax))
    if kind is None and ax is None and has_path:
        height = 3.0 + 0.12 * min(len(view.names), MAX_LABELED_ROWS)
        ax, path_ax = build_stacked_axes(2, height)
        _plot_path(view, solution, path_ax)
    basis = "proved" if view.is_proved else "estimated"
    legend = (f"robust mean, {basis} {format_level(view.confidence_level)} interval", "sample mean")
    # Outliers can move the sample mean so far that the intervals would shrink to points.
    baseline = None if view.outlier_count else view.sample_mean
    return plot_forest(
        view.names,
        view.estimate,
        (view.low, view.high),
        baseline,
        legend=legend,
        title=view.title + (f", {view.outlier_count:,} excluded" if view.outlier_count else ""),
        xlabel="mean",
        ylabel="column",
        ax=ax,
    )


def _plot_path(view: MeanView, solution: Solution, ax: "Axes") -> "Axes":
    """Draw one column in its own units; or, in standard errors, those that clipping moves most."""
    tail, unit = solution.tail, solution.compute_threshold_unit()
    norms, step = tail.norms[tail.norms > 0], tail.column_step
    chosen = min(solution.threshold, 1.5 * norms[0])
    thresholds = np.geomspace(min(norms[-1], chosen), 1.5 * norms[0], PATH_POINT_COUNT)
    center, scale = (np.asarray(values[::step]) for values in solution.scaling)
    means = center + scale * tail.compute_means(thresholds[:, None])
    if len(view.estimate) == 1:
        ax.plot(thresholds * unit, means[:, 0], color=ESTIMATE_COLOR, label="estimate")
        ax.axhline(means[-1, 0], color=BASELINE_COLOR, ls=":", label="without clipping")
        ylabel = f"mean of {view.names[0]}" if isinstance(view.names[0], str) else "mean"
    else:
        stderr = view.stderr[::step]
        changes = (means - view.estimate[::step]) / np.where(stderr > 0, stderr, np.inf)
        if solution.is_bounded is not None:
            changes[:, np.asarray(solution.is_bounded[::step])] = 0
        for j in np.argsort(-np.ptp(changes, axis=0), kind="stable")[:MAX_PATH_LINES]:
            # A legend skips a label that starts with an underscore.
            label = f" {format_label(view.names[int(j) * step])}"
            ax.plot(thresholds * unit, changes[:, j], label=label)
        ylabel = "change, in standard errors"
    plot_reference_line(ax, chosen * unit, "chosen threshold")
    set_log_xscale(ax, labels_minor_ticks=bool(thresholds[-1] < 10 * thresholds[0]))
    xlabel = "clipping threshold (no row is clipped at the right)"
    label_axes(ax, title="Estimate by clipping threshold", xlabel=xlabel, ylabel=ylabel)
    ax.legend(frameon=False, fontsize=8)
    return ax
