import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meanwise._report.numbers import format_estimate, format_interval, format_level, format_pvalue
from meanwise._report.sections import CountColumn, IntervalColumn, RankColumn, ValueColumn


@pytest.mark.parametrize(
    ("value", "stderr", "expected"),
    [
        (12.3456, 0.21, "12.35"),
        (12.3456, 0.0021, "12.3456"),
        (1234.56, 210.0, "1235"),
        (1e9 + 0.125, 0.011, "1000000000.125"),
        (1.23456e200, 2e198, "1.235e+200"),
        (-1.23456e-200, 2e-202, "-1.235e-200"),
        (0.0, 2e-202, "0"),
        (-0.0, 0.21, "0.00"),
        (-0.001, 0.21, "-0.00"),
        (1 / 3, 0.0, "0.333333"),
        (12345678.9, math.inf, "12345679"),
        (-math.inf, 1.0, "-inf"),
        (math.nan, 1.0, "n/a"),
    ],
)
def test_estimate_is_rounded_to_second_digit_of_stderr(value, stderr, expected):
    assert format_estimate(value, stderr) == expected


@given(st.floats(-1e300, 1e300), st.floats(1e-300, 1e300))
def test_rounding_error_is_small_relative_to_stderr(value, stderr):
    text = format_estimate(value, stderr)

    assert len(text) <= 24
    assert abs(float(text) - value) <= 0.0501 * stderr + 2 * math.ulp(value)


def test_percent_has_sign_and_digits_of_stderr():
    assert format_estimate(0.03126, 0.0021, percent=True, signed=True) == "+3.13%"
    assert format_interval(-0.012, 0.094, percent=True, signed=True) == "[-1.2%, +9.4%]"
    assert format_estimate(0.123456, percent=True) == "12.3%"


def test_pvalue_and_level_do_not_round_across_thresholds():
    assert [format_pvalue(p) for p in (0.0499, 3e-9, math.nan)] == ["0.0499", "<0.0001", "n/a"]
    assert format_level(0.9999999) == "99.99999%"


def test_column_shares_digits_only_among_similar_stderrs():
    column = ValueColumn("x", [1.23456] * 4, [0.2, 0.3, 1.1, 0.0002])

    assert column.format_cells([0, 1, 2, 3]) == ["1.23", "1.23", "1.23", "1.23456"]


def test_interval_uses_its_width_where_stderr_is_zero():
    column = IntervalColumn("x", [0, -math.inf, math.nan], [0.0036789, math.inf, math.nan], [0] * 3)

    assert column.format_cells([0, 1, 2]) == ["[0.00000, 0.00368]", "[-inf, inf]", "n/a"]


def test_counts_and_ranks_print_as_integers():
    assert CountColumn("n", [1234567, 2.5]).format_cells([0, 1]) == ["1,234,567", "2.5"]
    assert RankColumn("rank", [1.0, 558.0], [1.0, 600.0]).format_cells([0, 1]) == ["1", "558-600"]
