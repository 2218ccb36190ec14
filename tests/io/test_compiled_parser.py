"""The compiled parser either declines a block or agrees exactly with the row parser."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import meanwise as mw
from meanwise._errors import FileError
from meanwise._io import parts
from meanwise._io.delimited.arrow_parser import parse_with_arrow
from meanwise._io.delimited.chunks import Block
from meanwise._io.delimited.compiled_parser import parse_with_kernel
from meanwise._io.delimited.reader import DelimitedReader
from meanwise._io.delimited.row_parser import parse_rows
from meanwise._io.delimited.row_selection import RowSelector
from meanwise._io.options import ReadOptions
from meanwise._io.storage import StoredFile

DECIMALS = st.from_regex(r"-?[0-9]{1,8}(\.[0-9]{0,7})?([eE][-+]?[0-9])?", fullmatch=True)


@pytest.fixture(scope="module")
def projection():
    file = StoredFile.from_writer(lambda output: output.write(b"k,x,z,y\na,1.5,b,2\n"), "sample")
    return DelimitedReader(file, ReadOptions()).build_projection(["y", "x"], ["k"])


@given(st.lists(st.tuples(DECIMALS, DECIMALS), min_size=1, max_size=5))
def test_kernel_rounds_like_float(projection, pairs):
    data = "".join(f'é,{x},"a,b","{y}"\r\n' for x, y in pairs).encode()

    actual = parse_with_kernel(data, projection, len(pairs)).to_pylist()

    assert actual == [{"y": float(y), "x": float(x), "k": "é"} for x, y in pairs]


@pytest.mark.parametrize("template", ["{!r}", "{:.18e}", "{:.16e}", "{:.2e}"])
def test_kernel_rounds_long_numbers_like_float(projection, rng, template):
    # Large integers are left out, since some of them are ties, which the kernel declines.
    exponents = rng.choice([*range(-230, 8), *range(40, 230), *range(-4, 0)], 5000)
    cells = [template.format(x) for x in (rng.normal(size=5000) * 10.0**exponents).tolist()]
    cells += ["0.000001234567890123456789", "0.00000000000000000000", "9999999999999999999e-1"]
    data = "".join(f"a,{cell},b,2\n" for cell in cells).encode()

    actual = parse_with_kernel(data, projection, len(cells))["x"].to_pylist()

    assert actual == [*map(float, cells)]


@pytest.mark.parametrize("use_kernel", [False, True])
@pytest.mark.parametrize("terminator", ["\n", "\r\n"])
def test_blank_rows_are_dropped_and_null_rows_are_kept(projection, terminator, use_kernel):
    lines = [",,,", "a,1.5,b,2", ",NA,,", '"",,,""', ",,b,", ",,,", "c,3.5,d,4", ""]
    data = terminator.join(lines).encode()

    parsed = parse_with_arrow(data, projection, None, use_kernel=use_kernel)

    assert parsed.batch["x"].to_pylist() == [1.5, None, None, 3.5]
    assert parsed.source_row_count == 7


@pytest.mark.parametrize("cell", ["", '""', "NA", "nan", "-", ".", "\\N", "NULL"])
def test_kernel_reads_missing_values_as_null(projection, cell):
    batch = parse_with_kernel(f",{cell},,2\n".encode(), projection, 1)
    assert batch.to_pylist() == [{"y": 2, "x": None, "k": None}]


@pytest.mark.parametrize(
    "line",
    [
        *(
            b"a,%s,b,2" % cell
            for cell in (b"9007199254740993", b"1e23", b"1e-300", b"1e", b"1.2.3")
        ),
        *(
            b"a,%s,b,2" % cell
            for cell in (b"1" * 20, b"0.0" + b"1" * 20, b"1e18446744073709551617", b"NA\0", b'"1"2')
        ),
        *(b"", b"a,1,b", b"a,1,b,2,3", b'"a,1,b,2', b'"a""b",1,b,2', b"a\r,1,b,2", b"\xff,1,b,2"),
    ],
)
def test_kernel_declines_inexact_or_irregular_lines(projection, line):
    assert parse_with_kernel(line + b"\n", projection, 1) is None


@settings(max_examples=150)
@given(
    st.lists(st.tuples(st.integers(0, 33), st.text('09/:.,-+eE"\r\n é', max_size=2)), max_size=3)
)
def test_kernel_matches_row_parser_on_corrupted_text(projection, edits):
    text = 'a,-12.25,b,7\n"c",1e3,d,123456789.5'
    for index, replacement in edits:
        text = text[:index] + replacement + text[index + 1 :]
    data = text.encode() + b"\n"

    actual = parse_with_kernel(data, projection, data.count(b"\n"))

    if actual is not None:
        selector = RowSelector(projection.schema, "keep", 4)
        assert actual == parse_rows(Block(1, data, False, 0), projection, selector).batch


def test_large_table_has_the_same_rows_and_errors_with_the_kernel(write_file, monkeypatch):
    monkeypatch.setattr(parts, "MIN_KERNEL_BYTES", 0)
    values = np.arange(30_000) / 8
    lines = [f"k{i % 3};{value}".replace(".", ",") for i, value in enumerate(values)]
    lines[20_000:20_000] = [";"]

    table = mw.scan(write_file("\n".join(["k;x", *lines]))).to_arrow(text=["k"])

    np.testing.assert_array_equal(table["x"], values)
    assert table["k"].to_pylist() == ["k0", "k1", "k2"] * 10_000
    with pytest.raises(FileError, match=r"Row 30003 .*sum of the rows"):
        mw.scan(write_file("\n".join(["k;x", *lines, f"all;{values.sum():.0f}"]))).to_arrow()
