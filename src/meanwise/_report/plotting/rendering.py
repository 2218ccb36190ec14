"""Figures of a report, and their rendering to PNG, PDF and SVG."""

import io
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple

from meanwise._report.plotting.axes import draw_without_pyplot
from meanwise._validation import import_extra

if TYPE_CHECKING:
    import matplotlib.figure
    from matplotlib.axes import Axes

DOTS_PER_INCH = 150
FALLBACK_FONTS = (
    *("Noto Sans CJK JP", "Noto Sans CJK SC", "WenQuanYi Zen Hei", "Arial Unicode MS"),
    *("Microsoft YaHei", "Yu Gothic", "Malgun Gothic", "Nirmala UI", "Leelawadee UI"),
    *("Noto Sans Devanagari", "Noto Sans Thai"),
)
# Matplotlib's settings are global.
_SETTINGS_LOCK = threading.RLock()

type DrawFunction = Callable[[], "Axes"]


class Figure(NamedTuple):
    """A chart. `draw` takes no arguments, draws a new figure and returns one of its axes."""

    caption: str
    draw: DrawFunction


class Image(NamedTuple):
    content: bytes
    has_missing_glyphs: bool


def is_matplotlib_installed() -> bool:
    return find_spec("matplotlib") is not None


def render_image(draw: DrawFunction, image_format: str) -> Image:
    """Return the figure as a file. An SVG keeps its text as text if no font has all the glyphs."""
    matplotlib = import_extra("matplotlib", "plot")
    content = io.BytesIO()
    with _open_figure(draw) as figure:
        has_missing_glyphs = _has_missing_glyphs(figure)
        keeps_text = has_missing_glyphs and image_format == "svg"
        with matplotlib.rc_context({"svg.fonttype": "none"} if keeps_text else {}):
            figure.savefig(content, format=image_format, dpi=DOTS_PER_INCH)
    return Image(content.getvalue(), has_missing_glyphs and not keeps_text)


def render_inline_svg(draw: DrawFunction, identifier: str) -> str:
    """Return an `svg` element whose text stays text. `identifier` must be unique in the page."""
    matplotlib = import_extra("matplotlib", "plot")
    content = io.StringIO()
    settings = {"svg.fonttype": "none", "svg.hashsalt": identifier, "svg.id": identifier}
    with _open_figure(draw) as figure, matplotlib.rc_context(settings):
        metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(content, format="svg", metadata=metadata)
    svg = content.getvalue()
    return svg[svg.index("<svg") :]


@contextmanager
def _open_figure(draw: DrawFunction) -> Iterator["matplotlib.figure.Figure"]:
    import matplotlib
    from matplotlib import font_manager

    installed_fonts = font_manager.get_font_names()
    fonts = ["sans-serif", *(name for name in FALLBACK_FONTS if name in installed_fonts)]
    with _SETTINGS_LOCK, matplotlib.rc_context({"font.family": fonts}), warnings.catch_warnings():
        # Matplotlib warns once per missing glyph, with no category of its own.
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        with draw_without_pyplot():
            figure: Any = draw().get_figure(root=True)
        try:
            yield figure
        finally:
            if figure.canvas.manager is not None:
                import_extra("matplotlib.pyplot", "plot").close(figure)


def _has_missing_glyphs(figure: "matplotlib.figure.Figure") -> bool:
    from matplotlib import font_manager, rcParams
    from matplotlib.text import Text

    characters = {ord(c) for text in figure.findobj(Text) for c in text.get_text() if c > "~"}
    for family in rcParams["font.family"] if characters else ():
        path = font_manager.findfont(font_manager.FontProperties(family=[family]))
        characters -= font_manager.get_font(path).get_charmap().keys()
    return bool(characters)
