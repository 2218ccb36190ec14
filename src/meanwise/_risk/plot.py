"""Risk curves against the minimax line, and predictive densities side by side."""

from collections.abc import Sequence
from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from meanwise._report.plotting.axes import (
    BASELINE_COLOR,
    ESTIMATE_COLOR,
    label_axes,
    plot_reference_line,
    resolve_axes,
)
from meanwise._typing import FloatArray
from meanwise._validation import import_extra

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLORS = (ESTIMATE_COLOR, BASELINE_COLOR, "#2e8b57", "#7b4fa3", "#b8860b")


def plot_risk_curves(
    distance: FloatArray,
    curves: Sequence[tuple[str, FloatArray]],
    *,
    minimax: float,
    title: str,
    ylabel: str,
    ax: "Axes | None",
) -> "Axes":
    """Draw each named curve, and return the axes."""
    ax = resolve_axes(ax)
    plot_reference_line(ax, minimax, "minimax (no shrinkage)", vertical=False)
    for (name, risk), color in zip(curves, cycle(COLORS)):
        ax.plot(distance, risk, "-" if len(risk) > 1 else "o", color=color, label=name)
    ax.set_ylim(0, 1.08 * max([minimax, *(risk.max() for _, risk in curves)]))
    label_axes(ax, title=title, xlabel="distance of the true mean from the target", ylabel=ylabel)
    ax.legend(loc="lower right", frameon=False)
    return ax


def plot_density_panels(
    grid: FloatArray, observations: FloatArray, densities: FloatArray, legend: tuple[str, str]
) -> NDArray[np.object_]:
    """Draw `densities`, of shape (observations, 2, grid), and return the array of axes."""
    count = len(observations)
    figure, (panels,) = import_extra("matplotlib.pyplot", "plot").subplots(
        1, count, figsize=(2.2 + 2.4 * count, 3.8), sharey=True, squeeze=False, layout="constrained"
    )
    for ax, x, (shrunk, uniform) in zip(panels, observations, densities, strict=True):
        ax.plot(grid, shrunk, color=ESTIMATE_COLOR, label=legend[0])
        ax.fill_between(grid, shrunk, color=ESTIMATE_COLOR, alpha=0.12, lw=0)
        ax.plot(grid, uniform, "--", color=BASELINE_COLOR, label=legend[1])
        plot_reference_line(ax, 0, "target")
        label_axes(ax, title=f"x = ({x:g}, 0, …, 0)", xlabel="t, where y = (t, 0, …, 0)")
        ax.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylim(0, None)
    label_axes(panels[0], ylabel="density, relative to the uniform prior's peak")
    figure.suptitle("Predictive density of y after observing x", fontsize=11)
    figure.legend(handles=panels[0].lines[:], loc="outside lower center", ncols=3, frameon=False)
    return panels
