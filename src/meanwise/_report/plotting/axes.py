"""Axes, colors, titles and labels that every plot shares."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from meanwise._report.escaping import escape_control_characters
from meanwise._report.formats.wrapping import measure_width, shorten_text, wrap_text
from meanwise._validation import import_extra

if TYPE_CHECKING:
    from matplotlib.axes import Axes

ESTIMATE_COLOR = "#1f5fa8"
BASELINE_COLOR = "#c8552b"
REFERENCE_COLOR = "#8a8a8a"
FIGURE_WIDTH = 7.0
MAX_PANELS = 12
# In terminal columns, of which a CJK character occupies two.
MAX_LABEL_WIDTH = 32
MAX_HEADING_WIDTH = 70
MAX_Y_LABEL_WIDTH = 28

_uses_pyplot = ContextVar("uses_pyplot", default=True)


@contextmanager
def draw_without_pyplot() -> Iterator[None]:
    """Create new figures outside pyplot, so that no window opens and any thread may draw."""
    token = _uses_pyplot.set(False)
    try:
        yield
    finally:
        _uses_pyplot.reset(token)


def resolve_axes(ax: "Axes | None", size: tuple[float, float] = (FIGURE_WIDTH, 4.2)) -> "Axes":
    """Return `ax`, or the axes of a new figure of `size` inches if it is None."""
    return _build_figure_axes(1, size)[0] if ax is None else ax


def build_stacked_axes(count: int, height: float) -> list["Axes"]:
    """Return the axes of a new figure with `count` panels, each `height` inches high."""
    return _build_figure_axes(count, (FIGURE_WIDTH, height * count))


def format_label(label: object) -> str:
    """Return a label from the data, shortened, and escaped so that it is not parsed as math."""
    if isinstance(label, tuple):  # One label per grouping column.
        label = ", ".join(map(str, label))
    text = shorten_text(escape_control_characters(label), MAX_LABEL_WIDTH, "…")
    return text.replace("$", r"\$")


def label_axes(
    ax: "Axes", *, title: str | None = None, xlabel: str | None = None, ylabel: str | None = None
) -> None:
    """Set the given texts, wrapped to at most two lines. They may contain text from the data.

    Call it after setting the y tick labels, whose width reduces that of the title and `xlabel`.
    """
    width = compute_heading_width(ax)
    if title is not None:
        ax.set_title(_format_heading(title, width), fontsize=11)
    if xlabel is not None:
        ax.set_xlabel(_format_heading(xlabel, width))
    if ylabel is not None:
        ax.set_ylabel(_format_heading(ylabel, MAX_Y_LABEL_WIDTH))


def compute_heading_width(ax: "Axes") -> int:
    """Return the characters that fit on a line centered on `ax`, beside its y tick labels."""
    labels = (label.get_text() for label in ax.get_yticklabels())
    return MAX_HEADING_WIDTH - min(max(map(measure_width, labels), default=0), MAX_LABEL_WIDTH)


def plot_reference_line(
    ax: "Axes", value: float, label: str | None = None, *, vertical: bool = True
) -> None:
    """Draw a dashed line at `value`, behind the data. `label` is its legend entry."""
    plot_line = ax.axvline if vertical else ax.axhline
    plot_line(value, color=REFERENCE_COLOR, lw=0.9, ls="--", zorder=0.5, label=label)


def set_log_xscale(ax: "Axes", *, labels_minor_ticks: bool) -> None:
    """Label the ticks in plain text, as loading the parser for math takes over 0.1 seconds."""
    from matplotlib.ticker import LogFormatter

    class PlainFormatter(LogFormatter):
        def __call__(self, x: float, pos: int | None = None) -> str:
            return super().__call__(x, pos) and f"{x:g}"

    ax.set_xscale("log")
    ax.xaxis.set(major_formatter=PlainFormatter(), minor_formatter=PlainFormatter())
    ax.tick_params("x", which="minor", labelbottom=labels_minor_ticks)


def _format_heading(text: str, width: int) -> str:
    # Text that has passed through format_label must not be escaped twice.
    text = escape_control_characters(text).replace(r"\$", "$")
    first, *others = wrap_text(text, width)
    lines = [first, shorten_text(" ".join(others), width, "…")] if others else [first]
    return "\n".join(lines).replace("$", r"\$")


def _build_figure_axes(count: int, size: tuple[float, float]) -> list["Axes"]:
    if _uses_pyplot.get():
        build_figure = import_extra("matplotlib.pyplot", "plot").figure
    else:
        build_figure = import_extra("matplotlib.figure", "plot").Figure
    panels = list(
        build_figure(figsize=size, layout="constrained").subplots(count, squeeze=False).flat
    )
    for ax in panels:
        ax.spines[["top", "right"]].set_visible(False)
    return panels
