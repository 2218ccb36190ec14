import csv
import pickle
from dataclasses import dataclass
from html.parser import HTMLParser

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from matplotlib import pyplot

from meanwise._report.formats.records import render_csv
from meanwise._report.plotting.axes import build_stacked_axes
from meanwise._report.plotting.forest import plot_forest
from meanwise._report.report import Interval, Report, Result

MARKUP = "</svg></title><script>alert(1)</script>\"'&amp; $x^2$"
MARKDOWN_TOKENS = [*"\\`*_[]()<>!#|~&-+=.: 1aé", "&lt;", "http://a.b", "[a](b)", "    "]


@dataclass(frozen=True, slots=True, repr=False)
class LabeledResult(Result):
    label: str
    estimate: np.ndarray
    bounds: Interval | None = None

    def build_report(self):
        names = ("summary", "warnings", "notes", "method", "assumptions", "inputs")
        sentences = dict.fromkeys(names, (self.label,))
        return Report(
            title=self.label,
            keys={self.label: [self.label]},
            table={"estimate": self.estimate},
            command=self.label,
            **sentences,
        )

    def plot(self):
        bounds = self.estimate - 1, self.estimate + 1
        return plot_forest(["<b>$5 to $9"], self.estimate, bounds, legend=["a"], title=self.label)


class PageParser(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.attributes, self.texts = [], [], []
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.texts += [data] * (data.strip("\n") != "")


def test_html_is_self_contained_and_keeps_labels_as_text():
    open_figures = pyplot.get_fignums()

    page = PageParser(LabeledResult(MARKUP, np.ones(1)).to_html())

    assert {"table", "svg"} <= set(page.tags)
    assert not {"script", "b", "link", "img"} & set(page.tags)
    references = [value for name, value in page.attributes if name.endswith(("href", "src"))]
    assert all(reference.startswith("#") for reference in references)
    assert page.texts.count(MARKUP) >= 9
    assert "<b>$5 to $9" in page.texts
    assert pyplot.get_fignums() == open_figures


def test_html_without_matplotlib_names_extra(monkeypatch):
    monkeypatch.setattr("meanwise._report.plotting.rendering.find_spec", lambda _: None)

    page = PageParser(LabeledResult("a", np.ones(1)).to_html())

    assert "svg" not in page.tags
    assert {"plot", "estimate"} <= set(page.texts)


def test_notebook_view_keeps_labels_as_text():
    page = PageParser(LabeledResult(MARKUP, np.ones(1))._repr_html_())

    assert "script" not in page.tags
    assert MARKUP in page.texts


@settings(max_examples=150)
@given(st.lists(st.sampled_from(MARKDOWN_TOKENS), min_size=1, max_size=6).map("".join))
@example("1. a")
@example("---")
@example("_a_ a_b")
@example("a\\|b")
def test_markdown_renders_labels_literally(text):
    label = text.strip() or "a"
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])

    def parse_page(label):
        return PageParser(parser.render(LabeledResult(label, np.ones(1)).to_markdown()))

    actual, expected = parse_page(label), parse_page("LABEL")

    assert actual.tags == expected.tags
    assert actual.texts == [text.replace("LABEL", label) for text in expected.texts]


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
@pytest.mark.parametrize("label", ["=1", " @a", "a;=1+1;", "a\t+A1", "a,b\n-A1", 'a;"=1"', "-1;=2"])
def test_csv_has_no_formula_under_any_delimiter(label, delimiter):
    text = render_csv(Report(title="", keys={"k": ["a"], label: [label]}, table={"x": [1.5]}))

    cells = [cell for row in csv.reader(text.splitlines(), delimiter=delimiter) for cell in row]

    assert [cell for cell in cells if cell.lstrip(' "').startswith(("=", "@", "+A", "-A"))] == []


def test_result_arrays_are_read_only_also_after_pickling():
    values = np.ones(1)
    result = LabeledResult("a", values, Interval(values - 1, values + 1))

    for copy in (result, pickle.loads(pickle.dumps(result))):
        for array in (copy.estimate, *copy.bounds):
            with pytest.raises(ValueError, match="read-only"):
                array[0] = 5
    assert values.flags.writeable


@pytest.mark.parametrize("row_count", [3, 1000])
def test_forest_texts_stay_inside_figure(row_count):
    names = [f"{'Municipality of ' * 9}{index}" for index in range(row_count)]
    estimate = np.linspace(1, 2, row_count)
    ax = plot_forest(
        names,
        estimate,
        (estimate - 1, estimate + 1),
        estimate,
        legend=("shrunk estimate, with 95% interval", "sample mean"),
        title="Revenue per user " * 9,
        xlabel="revenue per user " * 9,
        ylabel="store",
        reference=0,
        reference_label="overall mean",
        ax=build_stacked_axes(1, 4)[0],
    )
    ax.figure.draw_without_rendering()
    pyplot.close(ax.figure)

    artists = [ax.title, ax.xaxis.label, ax.yaxis.label, ax.get_legend(), *ax.texts]
    corners = np.concatenate([artist.get_window_extent().get_points() for artist in artists])
    assert (corners >= 0).all()
    assert (corners <= ax.figure.bbox.max).all()
    assert ax.get_xlim()[0] < 0
