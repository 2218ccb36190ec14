"""League table plots: ranked intervals, the moves from raw to shrunk, and the fitted prior."""

from typing import TYPE_CHECKING

import numpy as np

from meanwise._report.numbers import format_level
from meanwise._report.plotting.axes import (
    BASELINE_COLOR,
    ESTIMATE_COLOR,
    FIGURE_WIDTH,
    REFERENCE_COLOR,
    format_label,
    label_axes,
    plot_reference_line,
    resolve_axes,
)
from meanwise._report.plotting.forest import MAX_LABELED_ROWS, plot_forest
from meanwise._report.sections import Labels
from meanwise._shrinkage.distribution import ScaledDistribution
from meanwise._typing import FloatArray

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_ARROWS = 1500
LARGEST_MOVE_COUNT = 50  # These are always drawn.
MIN_SE_RATIO = 1.2  # From this ratio of the largest to the smallest, se is the y axis.
PRIOR_BIN_COUNT = 60
REFERENCE_LABEL = "median estimate"


def plot_league_table(
    names: Labels,
    raw: FloatArray,
    estimate: FloatArray,
    bounds: FloatArray,
    confidence_level: float,
    *,
    title: str,
    value_name: str,
    key_name: str,
    ax: "Axes | None",
) -> "Axes":
    """Draw the units in rank order with their intervals, and return the axes."""
    return plot_forest(
        names,
        estimate,
        (bounds[0], bounds[1]),
        raw,
        legend=(f"shrunk, with {format_level(confidence_level)} interval", "raw"),
        ranked=True,
        title=title,
        xlabel=value_name,
        ylabel=key_name,
        reference=_compute_median(estimate),
        reference_label=REFERENCE_LABEL,
        ax=ax,
    )


def plot_arrows(
    names: Labels,
    raw: FloatArray,
    estimate: FloatArray,
    se: FloatArray,
    *,
    title: str,
    value_name: str,
    key_name: str,
    ax: "Axes | None",
) -> "Axes":
    """Draw an arrow from each raw value to its estimate, and return the axes.

    Up to `MAX_LABELED_ROWS` units get a labeled line each. More are placed by their `se` if these
    differ, and otherwise by rank. Beyond `MAX_ARROWS`, the largest moves and a sample are drawn.
    """
    size = len(raw)
    is_labeled = size <= MAX_LABELED_ROWS
    ax = resolve_axes(ax, (FIGURE_WIDTH, max(2.6, 1.7 + 0.24 * size) if is_labeled else 5.5))
    y = np.argsort(np.argsort(-raw, kind="stable")) + 1.0
    finite_se = se[(se > 0) & (se < np.inf)]
    if is_labeled:
        ax.set_yticks(y, [format_label(name) for name in names])
        ax.set_ylim(size + 0.6, 0.4)
        ylabel = key_name
    elif finite_se.size and finite_se.max() > MIN_SE_RATIO * finite_se.min():
        y, ylabel = se.clip(finite_se.min(), finite_se.max()), "standard error"
        ax.set_yscale("log")
    else:
        ylabel = "rank of the raw value"
        ax.set_ylim(1.02 * size, -0.02 * size)
    rows = np.flatnonzero(np.isfinite(raw))
    if len(rows) > MAX_ARROWS:
        rows = rows[np.argsort(np.abs(raw - estimate)[rows])]
        rows = np.union1d(rows[-LARGEST_MOVE_COUNT:], rows[:: len(rows) // MAX_ARROWS + 1])
    start, end, y = raw[rows], estimate[rows], y[rows]
    line_width, marker_size = (1.2, 6.0) if is_labeled else (0.4, 2.5)
    ax.hlines(y, start, end, REFERENCE_COLOR, lw=line_width, alpha=0.7 if is_labeled else 0.35)
    ax.plot(start, y, "x", color=BASELINE_COLOR, ms=marker_size, mew=line_width, label="raw")
    for marker, mask, label in ((">", end >= start, "shrunk"), ("<", end < start, None)):
        ax.plot(end[mask], y[mask], marker, color=ESTIMATE_COLOR, ms=marker_size, label=label)
    plot_reference_line(ax, _compute_median(estimate), REFERENCE_LABEL)
    label_axes(ax, title=title, xlabel=value_name, ylabel=ylabel)
    ax.legend(loc="lower right", fontsize=9, edgecolor="none", markerscale=6 / marker_size)
    return ax


def plot_prior(
    raw: FloatArray, prior: ScaledDistribution, *, value_name: str, ax: "Axes | None"
) -> "Axes":
    """Draw the fraction of `raw` per bin, and the probability of each bin under `prior`."""
    ax, raw = resolve_axes(ax), raw[np.isfinite(raw)]
    bin_count = int(np.clip(4 * np.sqrt(len(raw)), 10, PRIOR_BIN_COUNT))
    low, high = prior.compute_interval_bounds(0.9)[:, 0]
    edges = np.linspace(raw.min(initial=low), raw.max(initial=high), bin_count + 1)
    fractions = np.histogram(raw, edges)[0] / len(raw)
    ax.stairs(fractions, edges, fill=True, color=BASELINE_COLOR, alpha=0.35, label="raw")
    probabilities = np.diff(prior.compute_cdf(edges[:, None])[:, 0])
    ax.stairs(probabilities, edges, color=ESTIMATE_COLOR, lw=1.8, label="true values, as fitted")
    title = "Raw values and the fitted distribution of true values"
    label_axes(ax, title=title, xlabel=value_name, ylabel="fraction of units")
    ax.legend(fontsize=9, edgecolor="none")
    return ax


def _compute_median(values: FloatArray) -> float:
    finite = values[np.isfinite(values)]
    return float(np.median(finite)) if finite.size else 0.0
