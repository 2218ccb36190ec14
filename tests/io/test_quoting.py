"""Cells that continue after a closing quote, in the first, an inner and the last block."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meanwise._io.delimited.quoting import has_irregular_quotes, split_irregular_row

FILLER = '"a long label of an ordinary row",1\n' * 2500
POSITIONS = pytest.mark.parametrize(
    ("before", "after"),
    [("", FILLER), (FILLER, FILLER), (FILLER, "")],
    ids=["first", "inner", "last"],
)


@POSITIONS
def test_labels_with_irregular_quotes_are_read_exactly(read_columns, before, after):
    expected = {
        r'"5\" pipe"': '5" pipe',
        r'"say \"hi\""': 'say "hi"',
        r'"a \"b\", c"': 'a "b", c',
        r'"C:\dir\"': "C:\\dir\\",
        '"Big" Joe': '"Big" Joe',
        '"a ""b""" ': 'a "b"',
        '6" nail': '6" nail',
    }
    rows = "".join(f"{cell},2\n" for cell in expected)

    actual = read_columns(f"name,x\n{before}{rows}{after}", text=["name"])

    labels = [name for name, x in zip(actual["name"], actual["x"], strict=True) if x == 2]
    assert labels == list(expected.values())


@POSITIONS
@pytest.mark.parametrize(
    ("row", "message"), [('b,"1"2', "has .*1.*2.* in column"), (r'"5\"",2', "opens a quotation")]
)
def test_invalid_quoted_cell_is_an_error_that_names_the_row(
    read_columns, before, after, row, message
):
    row_number = before.count("\n") + 2

    with pytest.raises(ValueError, match=f"Row {row_number} .* {message}"):
        read_columns(f"name,x\n{before}{row}\n{after}")


def test_space_delimited_file_accepts_backslash_escapes(read_columns):
    content = '"name" "x"\n"a \\"b\\" c" 1.5\n"b c" 2.5\n"d" 7.5\n'

    assert read_columns(content, text=["name"])["name"] == ['a "b" c', "b c", "d"]


@given(st.lists(st.text('a", ;\\\n', max_size=5), min_size=1, max_size=4), st.sampled_from(", ;"))
def test_standard_quoting_is_regular_and_round_trips(cells, delimiter):
    output = io.StringIO()
    csv.writer(output, delimiter=delimiter, quoting=csv.QUOTE_ALL).writerow(cells)

    assert not has_irregular_quotes(output.getvalue().encode(), delimiter)
    assert split_irregular_row(output.getvalue(), delimiter) == cells
