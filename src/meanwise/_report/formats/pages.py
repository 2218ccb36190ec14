"""A document as an HTML page, a notebook fragment or Markdown, rendered from templates."""

__lazy_modules__ = ["jinja2", "markupsafe"]

import re
from collections.abc import Sequence
from functools import cache

import jinja2
import markupsafe

from meanwise._report.document import Document
from meanwise._report.plotting.rendering import Figure, is_matplotlib_installed, render_inline_svg

MAX_PAGE_ROWS = 5000
# Matches the index before each character that needs a backslash in CommonMark or its extensions.
_MARKDOWN_SYNTAX = re.compile(
    r"""
      (?=[\\`*\#|~$@{])
    | (?<![^\W_])(?=_) | (?=_(?![^\W_]))    # An underscore inside a word is literal.
    | (?=\][(:\[]) | ^(?=\[[ x]\])          # Links, images and check boxes.
    | (?=:(?://|\w+:)) | (?<=www)(?=\.)     # URLs and emoji.
    | ^(?=[-+](?:[- ]|$)) | ^\d+(?=[.)](?:[ ]|$))  # List markers and rules.
    """,
    re.IGNORECASE | re.VERBOSE,
)
_HTML_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def render_html(document: Document, figures: Sequence[Figure]) -> str:
    """Return a page that loads no other resource. Without Matplotlib, a note replaces `figures`."""
    charts = [
        # Matplotlib escapes the text in its SVG.
        (figure.caption, markupsafe.Markup(render_inline_svg(figure.draw, f"figure-{index}")))
        for index, figure in enumerate(figures if is_matplotlib_installed() else ())
    ]
    template = _build_html_environment().get_template("page.html")
    return template.render(
        document=document, charts=charts, needs_matplotlib=bool(figures and not charts)
    )


def render_notebook(document: Document) -> str:
    return _build_html_environment().get_template("notebook.html").render(document=document)


def render_markdown(document: Document) -> str:
    return _build_markdown_environment().get_template("page.md").render(document=document)


def escape_markdown(text: str) -> str:
    r"""Return `text` in a form that Markdown renders literally.

    >>> print(escape_markdown("*a* | [b](c) <i> sample_mean"))
    \*a\* \| [b\](c) &lt;i&gt; sample_mean
    """
    return _MARKDOWN_SYNTAX.sub(r"\g<0>\\", text.strip(" ")).translate(_HTML_ENTITIES)


@cache
def _build_html_environment() -> "jinja2.Environment":
    return jinja2.Environment(
        loader=jinja2.PackageLoader("meanwise._report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )


@cache
def _build_markdown_environment() -> "jinja2.Environment":
    def escape_expression(value: str) -> str:
        return value if isinstance(value, markupsafe.Markup) else escape_markdown(value)

    return _build_html_environment().overlay(
        autoescape=False, finalize=escape_expression, cache_size=1
    )
