"""Forest plots: one line per estimate, with its interval and a baseline estimate."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from meanwise._report.plotting.axes import (
    BASELINE_COLOR,
    ESTIMATE_COLOR,
    FIGURE_WIDTH,
    compute_heading_width,
    format_label,
    label_axes,
    plot_reference_line,
    resolve_axes,
)
from meanwise._report.sections import Labels
from meanwise._typing import FloatArray, IndexArray

if TYPE_CHECKING:
    from matplotlib.axes import Axes

INTERVAL_COLOR = "#b4cbe6"  # Opaque, since thousands of translucent lines add up to a dark band.
MAX_LABELED_ROWS = 60
MAX_PLOTTED_ROWS = 2000
LISTED_EXTREME_COUNT = 5


def plot_forest(
    names: Labels,
    estimate: FloatArray,
    interval: tuple[FloatArray, FloatArray],
    baseline: FloatArray | None = None,
    *,
    legend: Sequence[str],
    ranked: bool = False,
    title: str | None = None,
    xlabel: str | None = None,
    ylabel: str | None = None,
    reference: float | None = None,
    reference_label: str | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw one line per estimate, and return the axes.

    `legend` names `estimate` and `baseline`. `reference` is the x of a vertical line. With more
    than `MAX_LABELED_ROWS` estimates the lines are ranked, and only the extremes are named.
    """
    row_count = len(estimate)
    is_labeled = row_count <= MAX_LABELED_ROWS
    ax = resolve_axes(ax, (FIGURE_WIDTH, max(2.6, 1.7 + 0.24 * row_count) if is_labeled else 6.0))
    is_ranked = ranked or not is_labeled
    order = np.argsort(-estimate, kind="stable") if is_ranked else np.arange(row_count)
    ranks = np.linspace(1, row_count, min(row_count, MAX_PLOTTED_ROWS)).round().astype(np.intp)
    rows = order[ranks - 1]
    low, high = interval[0][rows], interval[1][rows]
    left, right = _compute_limits(
        np.append(estimate[rows], [] if reference is None else [reference]),
        [low, high] if baseline is None else [low, high, baseline[rows]],
        trim=not is_labeled,
    )

    line_width = 1.8 if is_labeled else float(np.clip(250 / len(ranks), 0.3, 1.5))
    size = 6.0 if is_labeled else 1.5
    ax.hlines(ranks, low.clip(left), high.clip(max=right), INTERVAL_COLOR, lw=line_width, zorder=1)
    ax.plot(estimate[rows], ranks, "o", color=ESTIMATE_COLOR, ms=size, label=legend[0], zorder=3)
    if baseline is not None:
        (markers,) = ax.plot(baseline[rows], ranks, "x", color=BASELINE_COLOR, label=legend[1])
        markers.set(ms=size, mew=1.0 if is_labeled else 0.5, zorder=3 if is_labeled else 2)
    if reference is not None and np.isfinite(reference):
        plot_reference_line(ax, reference, reference_label)
    if is_labeled:
        ax.set_yticks(ranks, [format_label(names[row]) for row in rows])
    else:
        ylabel = "rank" if ylabel is None else f"rank of {ylabel}"
        _list_extremes(ax, names, order)
    padding = 0.6 if is_labeled else 0.02 * row_count
    ax.set(xlim=(left, right), ylim=(row_count + padding, 1 - padding))
    ax.locator_params(axis="x", nbins=6)
    label_axes(ax, title=title, xlabel=xlabel, ylabel=ylabel)
    _add_legend(ax, markerscale=6 / size)
    return ax


def _compute_limits(
    required: FloatArray, optional: Sequence[FloatArray], *, trim: bool
) -> tuple[float, float]:
    """Return x limits around the finite values. `trim` excludes the extremes of `optional`."""
    parts = [values[np.isfinite(values)] for values in optional]
    if trim:
        parts = [np.quantile(values, [0.02, 0.98]) for values in parts if values.size]
    values = np.concatenate([required[np.isfinite(required)], *parts])
    low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 0.0)
    margin = 0.05 * (high - low or abs(low) or 1.0)
    return low - margin, high + margin


def _list_extremes(ax: "Axes", names: Labels, order: IndexArray) -> None:
    """List the first ranks in the upper left corner and the last in the lower right."""
    first_ranks = range(1, LISTED_EXTREME_COUNT + 1)
    last_ranks = range(len(order) - LISTED_EXTREME_COUNT + 1, len(order) + 1)
    box = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8}
    for ranks, x, y, horizontal, vertical in (
        (first_ranks, 0.01, 0.99, "left", "top"),
        (last_ranks, 0.99, 0.01, "right", "bottom"),
    ):
        text = "\n".join(f"rank {rank}: {format_label(names[order[rank - 1]])}" for rank in ranks)
        label = ax.text(x, y, text, ha=horizontal, va=vertical, transform=ax.transAxes, bbox=box)
        label.set(fontsize=8, multialignment="left")


def _add_legend(ax: "Axes", markerscale: float) -> None:
    """Add the legend below the x label, at a fixed distance in points from the axes."""
    from matplotlib.transforms import offset_copy

    # An entry's marker and spacing take the width of about 6 characters.
    widths = [len(label) + 6 for label in ax.get_legend_handles_labels()[1]]
    available_width = 1.25 * compute_heading_width(ax)  # The legend's font is smaller.
    counts = (count for count in (3, 2) if sum(sorted(widths)[-count:]) <= available_width)
    distance = 36 + 12 * ax.get_xlabel().count("\n")
    anchor = offset_copy(ax.transAxes, ax.get_figure(root=True), y=-distance, units="points")
    ax.legend(
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=anchor,
        borderaxespad=0,
        ncols=next(counts, 1),
        fontsize=9,
        frameon=False,
        markerscale=markerscale,
    )
