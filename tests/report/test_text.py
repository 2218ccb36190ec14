import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from meanwise._report.formats.text import render_findings, render_text
from meanwise._report.plotting.axes import format_label
from meanwise._report.report import Report
from meanwise._report.sections import IntervalColumn, LabelColumn, RankColumn, Section, ValueColumn

TEXT = st.builds(str.__mul__, st.text("ab 東😀\n\x1b", max_size=12), st.integers(1, 30))


def build_report(*columns, sort_by=(), **fields):
    section = Section(columns, sort_by=sort_by)
    return Report(**{"title": "T"} | fields, keys={}, table={}, sections=(section,))


@settings(max_examples=60)
@given(
    keys=st.lists(TEXT, max_size=14),
    rows=st.lists(st.tuples(TEXT, st.floats(), st.floats()), min_size=1, max_size=5),
    sentence=TEXT,
    has_rank=st.booleans(),
)
def test_text_fits_100_columns(keys, rows, sentence, has_rank):
    columns = [RankColumn("rank", [10**6])] * has_rank + [LabelColumn(key, [key]) for key in keys]
    for header, value, stderr in rows:
        columns += [
            ValueColumn(header, [value], [stderr], percent=True),
            IntervalColumn(header, [-value], [value], [stderr]),
        ]
    columns += [LabelColumn("verdict", [sentence])]
    sentences = dict.fromkeys(["summary", "notes", "warnings"], (sentence,))

    text = render_text(build_report(*columns, title=sentence, **sentences).to_document(None))

    assert max(map(cell_len, text.split("\n"))) <= 100
    assert "\x1b" not in text


def test_wide_table_is_split_into_blocks_that_repeat_keys():
    report = Report(title="T", keys={"k": ["a"]}, table={"one": [1], "two": [2], "three": [3]})

    actual = render_findings(report.to_document(None), 11)

    assert actual == ["T", "k  one  two", "a    1    2", "", "k  three", "a      3"]


def test_long_labels_wrap_and_remain_distinguishable():
    labels = [f"{'word ' * 100}{suffix}" for suffix in ("first", "second")]
    report = build_report(LabelColumn("k", labels), ValueColumn("x", [1.5, 2.5]))

    lines = render_findings(report.to_document(None))

    assert [line.split()[-1] for line in lines[2:]] == [
        "1.5",
        "word",
        "first",
        "2.5",
        "word",
        "second",
    ]


def test_columns_are_aligned_with_wide_characters():
    report = build_report(LabelColumn("k", ["東京", "abc"]), ValueColumn("x", [1.0, 22.0]))

    assert render_findings(report.to_document(None))[1:] == ["k      x", "東京   1", "abc   22"]


def test_rows_are_sorted_with_nan_last():
    values = np.array([1.0, np.nan, 3.0, 2.0])
    report = build_report(LabelColumn("k", "abcd"), sort_by=(-values,))

    assert render_findings(report.to_document(None))[2:] == ["c", "d", "a", "b"]


def test_elided_table_formats_only_displayed_rows():
    class CountingLabel:
        call_count = 0

        def __str__(self):
            self.call_count += 1
            return "label"

    label, row_count = CountingLabel(), 100_000
    report = build_report(LabelColumn("k", [label] * row_count), RankColumn("i", range(row_count)))

    lines = render_findings(report.to_document(4))

    assert [line.split()[-1] for line in lines[2:7]] == ["0", "1", "...", "99998", "99999"]
    assert lines[7].startswith("4 of 100,000 rows are shown.")
    assert label.call_count == 4


@pytest.mark.parametrize(
    ("format_locations", "expected"),
    [
        (None, "Indices of outlier rows: 3, 5."),
        (lambda indices: [f"row {index + 2}" for index in indices], "Outliers: row 5, row 7."),
    ],
)
def test_outlier_rows_are_listed(format_locations, expected):
    report = build_report(
        LabelColumn("k", "a"), outlier_rows=np.array([3, 5]), format_row_locations=format_locations
    )

    assert render_text(report.to_document(None)).endswith(expected)


def test_plot_label_of_tuple_has_no_brackets():
    assert format_label(("site 1", 2024)) == "site 1, 2024"
