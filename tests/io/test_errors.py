"""An ambiguous or invalid file raises an error with the row and the option that resolves it."""

import gzip
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import meanwise as mw
from meanwise._errors import FileError

ROWS = "a,10,1\nb,20,2\nc,35,4\n"
CORRUPTIONS = [b"", *(bytes([byte]) for byte in b',;\t|"\r\n\0 .-e\x81\xe9')]


@pytest.mark.parametrize(
    ("content", "cause", "option", "expected"),
    [
        ("x\n1.340\n2.500\n", r"Row 2 .*'1\.340'.* decimal='\.'", {"decimal": "."}, [1.34, 2.5]),
        ("a;x\nb;1.340\nc;12\n", "decimals or thousands", {"decimal": ","}, [1340, 12]),
        ("x\n1,340\n2,500\n", "decimals or thousands", {"decimal": "."}, [1340, 2500]),
        (
            f"n,x,y\n{ROWS}Total,65,7\n",
            "Row 5 .*'Total'.*totals='drop'",
            {"totals": "drop"},
            [10, 20, 35],
        ),
        (f"n,x,y\n{ROWS}Total,65,7\n", "totals='keep'", {"totals": "keep"}, [10, 20, 35, 65]),
        (
            f"n,x,y\n{ROWS}Jumla,65,7\n",
            "Row 5 .* sum of the rows",
            {"totals": "drop"},
            [10, 20, 35],
        ),
        ("n,x\na,10\nb,25\n,35\n", "Row 4 .* sum of the rows", {"totals": "drop"}, [10, 25]),
        (f"n,x,y\nTOTAL,65,7\n{ROWS}", "Row 2 .*'TOTAL'", {"totals": "drop"}, [10, 20, 35]),
        (
            "n,x\na,1\na Total,1\nb,2\nb Total,2\nGrand Total,3\n",
            "Row 3",
            {"totals": "drop"},
            [1, 2],
        ),
        ("n,x\na,1\nb,5\nSum,6\nAverage,3\nMax,5\n", "Row 4 .*'Sum'", {"totals": "drop"}, [1, 5]),
        (f"n,x,y\nWorld,65,7\n{ROWS}", "Row 2 .* rows below", {"totals": "drop"}, [10, 20, 35]),
        (f"n,x,y\n{ROWS}Razem,65,7\nPromedio,22,2\n", "Row 5", {"totals": "drop"}, [10, 20, 35]),
        (f"n,x,y\n{ROWS}Closing balance,99,\n", "Row 5", {"totals": "drop"}, [10, 20, 35]),
        ("a,x\nb,297 €\nc,1.549 €\n", "decimals or thousands", {"decimal": ","}, [297, 1549]),
        ("x\n10\n25\n\n35\n", "Row 5 .* sum of the rows", {"totals": "drop"}, [10, 25]),
        ("400,410,420\n0.1,0.2,0.4\n", "header=True.*header=False", {"header": True}, [0.1]),
        ("Cost, net\n1,5\n2,25\n", "one number or two", {"delimiter": ";"}, [1.5, 2.25]),
        ("Of,us\nRows,1\n\nshop,x\na,7\nb,8\n", "Row 4 .*skip_rows=3", {"skip_rows": 3}, [7, 8]),
        ("dose,10,20\na,1,2\nb,3,5\n", "header=True.*header=False", {"header": True}, [1, 3]),
        ("0\n0\n1.5\n", "header=True.*header=False", {"header": False}, [0, 0, 1.5]),
        ("Title\nx\n1.5\n2\n4\n", "Row 2 .*skip_rows=", {"skip_rows": 1}, [1.5, 2, 4]),
        (
            "x~y\n1.5~2\n2.5~3\n",
            "no column of numbers.*delimiter=",
            {"delimiter": "~"},
            [1.5, 2.5],
        ),
    ],
)
def test_ambiguous_file_error_names_resolving_option(
    read_columns, content, cause, option, expected
):
    with pytest.raises(FileError) as caught:
        read_columns(content)
    assert re.search(cause, str(caught.value))
    assert next(iter(read_columns(content, **option).values())) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,x\nb,1\n\nc,1O\nd,3\n", r"Row 4 of .*sales\.csv has '1O' in column 'x'"),
        ("a,x\nb,oops\nc,2\n", "Row 2 .*'oops'"),
        (",x\n0,oops\n1,2\n2,3\n", "Row 2 .*'oops'"),
        ("net claim\n1O\n2\n3\n", "Row 2 .*'1O'"),
        ("a, x\nb, oops\nc, 2\nd, 3\n", "Row 2 .*'oops'"),
        ("x\n1\n2\n\noops\n", "Row 5 .*'oops'"),
        ('a,x\n"b\nb",1\nc,#DIV/0!\nd,#DIV/0!\n', "Row 3 .*'#DIV/0!'"),
        ('a,x\nb,1.340\nc,2.125\nd,"2,5"\n', "Row 4 .*'2,5'.*decimal separator is '.'"),
        ("a,x\nb,$1\nc,$2\nd,€4\n", "Row 4 .*other numbers are in \\$"),
        ("a,x\nb,1%\nc,2%\nd,4\n", "Row 4 .*other numbers are in %"),
        ("a,x\nb,1\nc,2\nd,4%\n", "Row 4 .*'4%'"),
        ("a,x,y\nb,1,2\nc,3,4\nd,5", "Row 4 .* 2 cells .* 3 columns.*truncated"),
        ("a,x,y\nb,1,2\nc,3,4\nd", "Row 4 .* 1 cell "),
        ("a,x,note\nb,1,p\nc,3,q\nd,5", "Row 4 .* 2 cells .*truncated"),
        ("a,x,y,note\nb,1,2,\nc,3,\nd,5,6,q\ne,7,8,q\n", "Row 3 .* 3 cells"),
        ("x,y\n1,5,2\n4,5,3\n7,5,3\n", "Row 2 "),
        ("a,x\nb,1\nc,2,5\nd,3\ne,7\n", "Row 3 .* 3 cells .*quotation marks"),
        ("x,y\n1,5,2,5\n3,5,4,5\n", "Row 2 "),
        ('x,a\n1,b\n2,"c\n3,d\n', "Row 3 .* not closed"),
        ('x,a\n1,"b\n2,c\n3,"d\n4,e\n', "Row 2 .* not closed"),
        ("", "is empty"),
        (" \n,,\n", "is empty"),
        ("a,x\n", "no rows of data"),
        ("a,b\nc,d\n", "no column of numbers"),
        (gzip.compress(b"x\n1\n2\n" * 100)[:-9], r"sales\.csv, which may be damaged or truncated"),
        (bytes(range(256)) * 4, r"sales\.csv"),
        (b"PAR1\x15\x04 and no more", "damaged or truncated"),
        (b"\x93NUMPY\x01\x00", "damaged or truncated"),
        (b"PK\x03\x04 and no more", "damaged or truncated"),
    ],
)
def test_invalid_file_error_has_row_and_cause(read_columns, content, message):
    with pytest.raises(FileError, match=message):
        read_columns(content)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"delimiter": ";;"}, "one ASCII character"),
        ({"encoding": "klingon"}, "not a known text encoding"),
        ({"encoding": "ascii"}, "not valid ascii"),
        ({"sheet": "one"}, "do not pass sheet="),
        ({"skip_rows": 9}, "after row 9"),
        ({"columns": []}, "No columns were chosen"),
    ],
)
def test_scan_rejects_inapplicable_options(read_columns, options, message):
    with pytest.raises(FileError, match=message):
        read_columns("é,x\na,1\n", **options)


def test_missing_file_error_names_path(tmp_path):
    with pytest.raises(FileError, match=r"Cannot read .*gone\.csv: No such file"):
        mw.scan(tmp_path / "gone.csv")


@pytest.mark.parametrize("name", ["rows.JSON", "rows.jsonl.gz"])
def test_unsupported_format_error_has_remedy(write_file, name):
    with pytest.raises(FileError, match="Save it as CSV"):
        mw.scan(write_file("[1]", name))


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.integers(0, 30), st.sampled_from(CORRUPTIONS)), min_size=1, max_size=4)
)
def test_corrupt_text_is_read_or_raises_file_error(tmp_path_factory, edits):
    content = f"n,x,y\n{ROWS}".encode()
    for index, replacement in edits:
        content = content[:index] + replacement + content[index + 1 :]
    path = tmp_path_factory.getbasetemp() / "damaged.csv"
    path.write_bytes(content)
    try:
        outcome = f"{path.name} has {mw.scan(path).to_arrow().num_rows} rows"
    except FileError as error:
        outcome = str(error)
    assert path.name in outcome


def test_scan_rejects_file_modified_between_passes(write_file):
    table = mw.scan(write_file("x\n1\n"))
    write_file("x\n1\n2\n")
    with pytest.raises(FileError, match="changed while it was being read"):
        table.to_arrow()


def test_scan_rejects_input_above_limits(read_columns):
    with pytest.raises(FileError, match="100,001 columns"):
        read_columns("1," * 100_000 + "1\n", delimiter=",")
    with pytest.raises(FileError, match=r"Row 3 .* limit of 16 MB"):
        read_columns(b"a,x\nb,1\n" + b"c" * 22_000_000)
