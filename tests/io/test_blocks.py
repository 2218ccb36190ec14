"""Long files are split into blocks that Arrow parses, which must not change the result."""

import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import meanwise as mw
from meanwise._errors import FileError
from meanwise._io import storage
from meanwise._io.delimited import chunks, reader, schema

ROW_COUNT = 600


@pytest.fixture(autouse=True, scope="module")
def small_blocks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(schema, "SAMPLE_BYTES", 64)
        patch.setattr(chunks, "TAIL_BYTES", 32)
        patch.setattr(storage, "FIRST_CHUNK_BYTES", 512)
        patch.setattr(reader, "MAX_BLOCK_BYTES", 256)
        yield


def build_long_csv(changes=(), header="name,x,y"):
    rows = [f"n{i},{i}.5,{i % 7}" for i in range(ROW_COUNT)]
    for index, row in dict(changes).items():
        rows[index] = row
    return "\n".join([header, *rows]) + "\n"


@settings(max_examples=300)
@given(st.text('a,""\n\r ', max_size=25).filter(lambda text: "  " not in text))
def test_find_row_ends_matches_csv_module(content):
    content = "a" + content + 'a"\n'
    lines = io.StringIO(content, newline="")
    expected = [lines.tell() for _ in csv.reader(lines, skipinitialspace=True)]

    assert chunks.find_row_ends(content.encode(), ",", validate=False).tolist() == expected


@settings(max_examples=40)
@given(
    st.lists(st.text('ab,;"\n é', max_size=6), min_size=1, max_size=9),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["utf-8", "utf-16", "cp1252"]),
)
def test_scan_round_trips_csv_module_output(
    tmp_path_factory, labels, delimiter, end, quoting, encoding
):
    rows = [(f"<{labels[i % len(labels)]}>", i / 4) for i in range(150)]
    path = tmp_path_factory.mktemp("fuzz") / "table.csv"
    with path.open("w", encoding=encoding, newline="") as out:
        writer = csv.writer(out, delimiter=delimiter, lineterminator=end, quoting=quoting)
        writer.writerows([("name", "x"), *rows])

    table = mw.scan(path, delimiter=delimiter).to_arrow(text=["name"]).to_pydict()

    assert list(zip(table["name"], table["x"], strict=True)) == rows


@pytest.mark.parametrize(
    ("row", "name", "x"),
    [
        ("a,NA,1", "a", None),
        ("a, N.a. ,1", "a", None),
        ('a,"1,234.5",1', "a", 1234.5),
        (' "a, b", 2,1', "a, b", 2),
        (' "a",2,1', "a", 2),
        ('5" pipe,2,1', '5" pipe', 2),
        ("a,2,1,,", "a", 2),
        (",,\n  \n\na,2,1", "a", 2),
        (",,\na,2,1", "a", 2),
        ('"","",""\r\n"a\n",2,1', "a", 2),
        ("Hotel total,2,1", "Hotel total", 2),
    ],
)
def test_scan_reads_irregular_row_in_middle_block(read_columns, row, name, x):
    table = read_columns(build_long_csv({300: row}), ["name"])
    assert table["x"] == [x if i == 300 else i + 0.5 for i in range(ROW_COUNT)]
    assert table["name"][299:302] == ["n299", name, "n301"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a,1..5,1", "'1..5' in column 'x'"),
        ("a,1", "2 cells"),
        ("a,1,2,3", "4 cells"),
        ("Subtotal,1,2", "'Subtotal'"),
        ('"Île de Ré Total" ,1,2', "'Île de Ré Total'"),
        ('"a,1,2', "not closed"),
        ('"a,1,2\n"b,1,2', "not closed"),
    ],
)
def test_error_in_middle_block_has_spreadsheet_row_number(read_columns, row, message):
    with pytest.raises(FileError, match=f"Row 304 .*{message}"):
        read_columns("Title\n" + build_long_csv({100: '"two\nlines",1,2\n', 300: row}))


def test_place_counts_titles_and_empty_rows(write_file):
    table = mw.scan(write_file("Title\n\n" + build_long_csv({100: "a,1,2\n,,\n"})))
    assert [table.place(i).split()[1] for i in (0, 100, 101, ROW_COUNT - 1)] == [
        "4",
        "104",
        "107",
        "605",
    ]


def test_scan_detects_unlabeled_total_across_blocks(read_columns):
    content = (
        build_long_csv()
        + f"all,{ROW_COUNT * ROW_COUNT / 2},{sum(i % 7 for i in range(ROW_COUNT))}\n"
        + ",,\n" * 200
    )
    with pytest.raises(FileError, match=f"Row {ROW_COUNT + 2} .* sum of the rows"):
        read_columns(content)
    assert len(read_columns(content, totals="drop")["x"]) == ROW_COUNT


@pytest.mark.parametrize(("late", "value"), [("1.6", 1.6), ("1,6", 1.6), ("1.234,5", 1234.5)])
def test_integer_sample_does_not_determine_decimal_separator(read_columns, late, value):
    assert read_columns("a;x\n" + "b;1\n" * 300 + f"b;{late}\n" + "b;2\n" * 300)["x"][300] == value


def test_initially_empty_column_is_profiled_from_later_cells(read_columns):
    table = read_columns("x,late,note,never\n" + "1,,,\n" * ROW_COUNT + "2,$2.5,hello,\n")
    assert table == {"x": [1] * ROW_COUNT + [2], "late": [None] * ROW_COUNT + [2.5]}


def test_scan_detects_cp1252_after_ascii_chunks(read_columns):
    assert (
        read_columns(build_long_csv({400: "Café,1,2"}).encode("cp1252"), ["name"])["name"][400]
        == "Café"
    )


def test_progress_increases_to_file_size(write_file):
    path, calls = write_file(build_long_csv()), []
    table = mw.scan(path)
    table.on_progress = lambda offset, total: calls.append((offset, total))
    table.to_arrow()
    assert len(calls) > 10
    assert calls == sorted(calls)
    assert calls[-1] == (path.stat().st_size,) * 2


@pytest.mark.parametrize("prefix", ["", "\ufeff"])
def test_repeated_header_in_middle_block_is_excluded_from_every_pass(write_file, prefix):
    header = "région,2024,2025"
    table = mw.scan(write_file(build_long_csv({300: prefix + header}, header)))

    assert table.to_arrow([], ["région"]).num_rows == ROW_COUNT - 1
    assert table.to_arrow()["2024"].to_pylist() == [i + 0.5 for i in range(ROW_COUNT) if i != 300]


def test_short_row_in_middle_block_permits_unterminated_short_row(read_columns):
    content = "x,note\n" + "1,a\n" * 300 + "2\n" + "1,a\n" * 300 + "7"
    assert read_columns(content)["x"][-1] == 7


@pytest.mark.parametrize(("terminator", "step"), [("\n", 1), ("\r\n", 1), ("\r\r\n", 2)])
def test_format_row_locations_accepts_any_order(write_file, terminator, step):
    content = build_long_csv({100: '"a\nb",1,2', 300: "a,1,2\n"}).replace("\n", terminator)
    table = mw.scan(write_file(content))

    locations = table.format_row_locations([599, 0, 301, 300, 101, 0])

    expected = [step * line + 1 for line in (601, 1, 303, 301, 102, 1)]
    assert [int(location.split()[1]) for location in locations] == expected
