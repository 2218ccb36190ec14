"""Predictive bands around a mean."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from meanwise._report.numbers import format_level
from meanwise._report.plotting.axes import (
    BASELINE_COLOR,
    ESTIMATE_COLOR,
    FIGURE_WIDTH,
    format_label,
    label_axes,
    resolve_axes,
)
from meanwise._report.plotting.forest import MAX_LABELED_ROWS
from meanwise._report.sections import Labels
from meanwise._typing import FloatArray

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_PLOTTED_ROWS = 5000
MAX_HORIZONTAL_LABEL_LENGTH = 50  # Characters in all tick labels together.


def plot_bands(
    mean: FloatArray,
    intervals: Mapping[float, FloatArray],
    *,
    names: Labels,
    title: str,
    xlabel: str,
    ylabel: str,
    observed: FloatArray | None,
    along: FloatArray | None,
    ax: "Axes | None",
) -> "Axes":
    """Draw one band of shape (2, p) per level, the widest first, and return the axes."""
    size = len(mean)
    order = np.argsort(mean if along is None else along, kind="stable")
    ranks = np.unique(np.linspace(0, size - 1, min(size, MAX_PLOTTED_ROWS)).round().astype(int))
    rows = order[ranks]
    x = ranks + 1 if along is None else along[rows]
    is_labeled = along is None and size <= MAX_LABELED_ROWS
    labels = [format_label(names[row]) for row in rows] if is_labeled else []
    is_rotated = sum(map(len, labels)) > MAX_HORIZONTAL_LABEL_LENGTH
    ax = resolve_axes(ax, (FIGURE_WIDTH, 4.4 + (0.08 * max(map(len, labels)) if is_rotated else 0)))
    for index, (level, bounds) in enumerate(intervals.items()):
        low, high = np.where(np.isfinite(bounds[:, rows]), bounds[:, rows], np.nan)
        if is_labeled:
            band = ax.vlines(x, low, high, lw=min(240 / size, 12))
            band.set(color=ESTIMATE_COLOR, alpha=0.2 + 0.15 * index, label=format_level(level))
        else:
            area = ax.fill_between(x, low, high, lw=0, step=None if along is not None else "mid")
            area.set(color=ESTIMATE_COLOR, alpha=0.2 + 0.15 * index, label=format_level(level))
    ax.plot(x, mean[rows], "o" if is_labeled else "-", color=ESTIMATE_COLOR, ms=4, label="mean")
    if observed is not None:
        marker_size = 6 if size <= MAX_LABELED_ROWS else 2.5
        ax.plot(x, observed[rows], "x", color=BASELINE_COLOR, ms=marker_size, label="observed")
    if is_labeled:
        ax.set_xticks(x, labels, rotation=90 if is_rotated else 0)
    label_axes(ax, title=title, xlabel=xlabel, ylabel=ylabel)
    ax.legend(loc="upper left", ncols=2, fontsize=9, framealpha=0.8, edgecolor="none")
    return ax
