"""The figure for `--plot` when a command has several results."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from meanwise._errors import InputError, format_list
from meanwise._report.numbers import format_level
from meanwise._report.plotting.axes import MAX_PANELS, build_stacked_axes, label_axes
from meanwise._report.plotting.forest import plot_forest
from meanwise._report.report import Report

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PANEL_HEIGHT = 3.8


def plot_panels(panels: Sequence[tuple[Sequence[str], Callable[..., "Axes"]]]) -> "Axes":
    """Draw one panel per pair of column names and `plot(ax=...)`, and return the last axes."""
    if len(panels) == 1:
        return panels[0][1]()
    if len(panels) > MAX_PANELS:
        raise InputError(
            f"--plot draws at most {MAX_PANELS} panels, not {len(panels)}. Select fewer --columns."
        )
    for ax, (names, plot) in zip(
        build_stacked_axes(len(panels), PANEL_HEIGHT), panels, strict=True
    ):
        plot(ax=ax)
        label_axes(ax, ylabel=format_list(names, 2))
    return ax


def plot_merged_means(report: Report) -> "Axes":
    """Draw the rows of a merged report on means, all on one axes."""
    names = [": ".join(map(str, row)) for row in zip(*report.keys.values(), strict=True)]
    table, level = report.table, format_level(report.facts["confidence_level"])
    return plot_forest(
        names,
        table["estimate"],
        (table["low"], table["high"]),
        table["sample_mean"],
        legend=(f"robust mean, estimated {level} interval", "sample mean"),
        title=report.title,
        xlabel="mean",
        ylabel=": ".join(report.keys),
    )
