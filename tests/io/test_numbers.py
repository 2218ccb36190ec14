"""The number parser, fuzzed against Python's own formatting and parsing."""

import math
import re
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meanwise._io.numbers.parser import (
    InvalidCellError,
    NumberFormat,
    classify_cell,
    is_missing,
    parse_numbers,
)

AMOUNTS = st.decimals(-(10**12), 10**12, places=2) | st.integers(-(10**7), 10**7).map(Decimal)
NEGATIVES = ["-{}", "\u2212{}", "({})", "{}-"]
RANDOM_TEXT = st.text("0123456789" * 2 + ".,.,-+eE ()'$%\u00a0\u2212tx", max_size=9)


def parse_cells(cells, decimal, unit=""):
    return parse_numbers(pa.array(cells, pa.string()), NumberFormat(decimal, unit)).to_pylist()


@settings(max_examples=200)
@given(
    st.lists(AMOUNTS, min_size=1, max_size=5),
    st.sampled_from([".", ".,", ". ", ".'", ",", ",.", ",\u00a0", ",\u202f"]),
    st.sampled_from(["{}", "${}", "{} €", "CHF {}"]),
    st.sampled_from(NEGATIVES),
)
def test_parse_numbers_round_trips_formatted_amounts(amounts, separators, currency, negative):
    table = str.maketrans({".": separators[0], ",": separators[1:]})
    cells = [currency.format(f"{abs(amount):,}".translate(table)) for amount in amounts]
    cells = [negative.format(c) if a < 0 else c for c, a in zip(cells, amounts, strict=True)]

    assert parse_cells(cells, separators[0], currency.format("").strip()) == [
        float(a) for a in amounts
    ]


@settings(max_examples=100)
@given(st.lists(st.floats(allow_nan=False), min_size=1, max_size=5), st.sampled_from(".,"))
def test_parse_numbers_round_trips_floats(values, decimal):
    assert parse_cells([repr(value).replace(".", decimal) for value in values], decimal) == values


@settings(max_examples=300)
@given(RANDOM_TEXT, st.sampled_from(".,"))
def test_parse_numbers_rejects_random_text_or_preserves_digits(cell, decimal):
    pattern = classify_cell(cell)
    if is_missing(cell):
        assert parse_cells([cell], decimal) == [None]
    elif decimal not in pattern.decimals:
        with pytest.raises(InvalidCellError):
            parse_cells([cell], decimal, pattern.unit)
    else:
        digits = re.sub(f"[^0-9eE{decimal}+-]", "", cell).strip("+-").replace(",", ".")
        expected = float(digits) / (100 if "%" in cell else 1)
        assert math.isclose(abs(parse_cells([cell], decimal, pattern.unit)[0]), expected)


@pytest.mark.parametrize(
    "cell",
    [
        "1,23",
        "12,34.5",
        "1.2.3",
        "0,123",
        "1 2",
        "1,234 567",
        "--1",
        "(1",
        "1e",
        "0x1F",
        "1_0",
        "10²",
    ],
)
def test_parse_numbers_rejects_malformed_numbers(cell):
    with pytest.raises(InvalidCellError) as caught:
        parse_cells(["1", cell], ".")
    assert caught.value.index == 1


def test_parse_numbers_accepts_indian_grouping():
    assert parse_cells(["12,34,567.5"], ".") == [1234567.5]
