from decimal import Decimal

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import meanwise as mw


def test_missing_values_do_not_hide_an_outlier():
    x = np.array([*range(1, 10), 500, np.nan, np.nan])
    before = x.copy()

    result, complete = mw.mean(x, nan_policy="omit"), mw.mean(x[:10])

    assert result.estimate == pytest.approx(complete.estimate)
    assert (result.n, result.n_omitted, result.sample_mean) == (10, 2, pytest.approx(54.5))
    assert 9 in result.clipped_rows
    assert_array_equal(x, before)


def test_report_notes_that_few_rows_give_little_protection():
    few, one = mw.mean([*range(1, 9), 1000]), mw.mean([5])

    assert (few.estimate, few.outlier_rows.tolist()) == (4.5, [8])
    assert "little protection" in repr(few)
    assert (one.estimate, one.stderr, *one.interval()) == (5, np.inf, -np.inf, np.inf)


@pytest.mark.parametrize("rare", [[20, 40, 60, 80, 300], [20, 40], [500]])
def test_mean_keeps_rare_nonzero_values(rare):
    result, sample_mean = mw.mean(rare + [0] * (1000 - len(rare))), sum(rare) / 1000

    assert sample_mean / 3 < result.estimate <= sample_mean * (1 + 1e-12)
    assert result.interval().low < sample_mean < result.interval().high


@pytest.mark.parametrize("n", [200, 100_000])
def test_mean_preserves_linear_relations_between_columns(rng, n):
    a, b = rng.pareto(1.5, (2, n))

    result = mw.mean(np.column_stack([a, b, 15 * a, a + b]))

    a, b, revenue, total = result.estimate
    assert result.n_clipped > 0
    assert_allclose([revenue, total], [15 * a, a + b], rtol=1e-10)


def test_tied_rows_give_nonzero_interval():
    same, tied = mw.mean([(2, 7)] * 6), mw.mean([(2, 7)] * 7 + [(3, 9), (1, 4), (12, 8)])

    assert_array_equal(same.estimate, [2, 7])
    assert np.isinf([*same.interval().high, same.radius]).all()
    low, high = tied.interval()
    assert (low < [3, 7]).all() & (high > [3, 7]).all() & np.isfinite(high - low).all()


def test_long_constant_column_has_exact_estimate(rng):
    result = mw.mean(np.column_stack([np.full(50_000, 0.1), rng.pareto(2, 50_000)]))

    assert (result.estimate[0], result.stderr[0]) == (0.1, 0)


def test_estimate_of_five_rows_is_between_median_and_mean():
    assert 11.1 <= mw.mean([10, 11, 11.1, 13, 90]).estimate <= 27.02


def test_float32_sums_do_not_drift():
    x = np.full((2_000_000, 2), 0.7, np.float32)

    assert_allclose(mw.mean(x).estimate, 0.699999988079071, rtol=1e-12)
    assert_allclose(mw.clipped_mean(x, threshold=9).estimate, 0.699999988079071, rtol=1e-11)


@pytest.mark.parametrize("n", [300, 40_000])
@pytest.mark.parametrize("unit", [1e200, 1e-200, 1e300])
def test_norms_do_not_overflow_or_underflow(rng, unit, n):
    x = rng.standard_t(2.5, (n, 3))

    scaled, result = mw.mean(x * unit), mw.mean(x)

    for name in ("estimate", "stderr", "sample_mean", "radius", "threshold"):
        assert_allclose(getattr(scaled, name) / unit, getattr(result, name), rtol=1e-8)


@pytest.mark.parametrize(
    "x",
    [
        [1, 2.0, Decimal(3), None],
        (1, 2, 3, np.inf),
        np.ma.masked_equal([1, 2, 3, 99], 99),
        np.array([1, 2, 3], ">i2"),
        np.array([1, 2, 3], np.longdouble),
        np.arange(7, dtype=np.uint64)[3:0:-1],
        pd.Series([1, 2, 3, None], dtype="Int8"),
        pl.Series([1, None, 2, 3]),
    ],
    ids=repr,
)
def test_mean_accepts_other_numeric_types(x):
    result = mw.mean(x, nan_policy="omit")

    assert (result.estimate, result.n) == (pytest.approx(2), 3)
    assert np.ndim(result.estimate) == 0


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        ([], {}, "no rows"),
        (np.empty((3, 0)), {}, "no columns"),
        (3.0, {}, "single value"),
        ([[1, 2], [3]], {}, "row 0 has length 2, but row 1 has length 1"),
        ([[1, 2], [3, "x"]], {}, r"x\[1, 1\] is 'x'"),
        ([1j, 2], {}, "complex"),
        (np.array(["2020-01-01"], "M8[D]"), {}, "not a real number"),
        (iter([1, 2]), {}, "MeanAccumulator"),
        (pd.DataFrame({"a": [1], "b": ["x"]}), {}, "Column 'b'"),
        ([1, 2, np.nan, np.inf], {}, "in 2 of its rows, first at index 2. .* nan_policy"),
        (np.ma.masked_equal([1, 2], 2), {}, "first at index 1"),
        ([np.nan], {"nan_policy": "omit"}, "No rows of x are left"),
        ([1, 2], {"nan_policy": "skip"}, "one of 'raise', 'omit'"),
        ([1, 2], {"confidence_level": 95}, "pass 0.95"),
        ([1, 2], {"axis": 1}, "only 1 axes"),
        ([1, 2], {"weights": [1]}, "weights has length 1, but x has 2 rows"),
        ([1, 2], {"weights": [1, -1]}, "one is -1"),
        ([1, 2], {"weights": [0, 0]}, "weight 0"),
        (
            pd.Series([1, 2]),
            {"weights": pd.Series([1, 2], index=[5, 0])},
            "labels of .* do not match",
        ),
        ([1, 2], {"weights": [1, 1], "moments": mw.Moments(1)}, "unweighted"),
    ],
)
def test_mean_rejects_invalid_input(x, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mw.mean(x, **options)


def test_mean_warns_about_excluded_file_columns(tmp_path, recwarn):
    path = tmp_path / "sales.csv"
    path.write_text("shop,sales\na,1\nb,3\n")

    assert mw.mean(mw.scan(path)).estimate == [2]
    assert not recwarn
    with pytest.warns(UserWarning, match=r"not numbers: \['shop'\]"):
        mw.mean(path)


@pytest.mark.parametrize("row_count", [1000, 40_000])
@pytest.mark.parametrize("events", [[1], [1, 1, 1], [5, 5, 5, 5]])
def test_bounded_column_is_not_clipped(rng, row_count, events):
    bounded = np.append(events, np.zeros(row_count - len(events)))
    heavy = rng.standard_t(1.5, row_count)
    heavy[0] = 5 * abs(heavy).max()

    alone, mixed = mw.mean(bounded), mw.mean(np.column_stack([bounded, heavy]))

    assert alone.n_clipped == 0 < mixed.n_clipped
    assert [alone.estimate, mixed.estimate[0]] == pytest.approx([sum(events) / row_count] * 2)
    assert mixed.stderr[0] == pytest.approx(bounded.std(ddof=1) / np.sqrt(row_count))
    assert mixed.estimate[1] == pytest.approx(mw.mean(heavy).estimate)


def test_rare_ratings_are_not_clipped():
    assert mw.mean([5, 5, 5, 4, 3] + [0] * 995).estimate == pytest.approx(0.022)


def test_repeated_extremes_do_not_make_heavy_tail_bounded(rng):
    x = np.append(rng.standard_t(2, 996), [-60, -60, 60, 60])

    assert mw.mean(x).n_clipped >= 4


@pytest.mark.parametrize("contamination", ["auto", 0])
def test_estimate_is_finite_with_two_huge_values_per_tail(rng, contamination):
    x = np.append(rng.normal(size=100), [1e300, 1e300, -1e299, -1e299])

    assert np.isfinite(mw.mean(x, contamination=contamination).interval()).all()


@pytest.mark.parametrize("weights", [None, [3, 2, 1]])
def test_mean_rejects_deviations_past_the_largest_float(weights):
    with pytest.raises(ValueError, match="further apart than the largest float"):
        mw.mean([1.7e308, 1.7e308, -1.7e308], weights=weights)


@pytest.mark.parametrize("tiny_weight", [1e-8, 1e-12, 1e-30, 1e-200])
@pytest.mark.parametrize("seed", [2, 3])
def test_rows_of_tiny_weight_do_not_move_the_estimate(seed, tiny_weight):
    rng = np.random.default_rng(seed)
    x, is_tiny = rng.lognormal(0, 2, (200, 2)), rng.random(200) < 0.3

    actual = mw.mean(x, weights=np.where(is_tiny, tiny_weight, 1.0))

    expected = mw.mean(x[~is_tiny])
    assert_allclose((actual.estimate - expected.estimate) / expected.stderr, 0, atol=0.1)


def test_row_of_tiny_weight_does_not_count_toward_the_clamped_tails():
    result = mw.mean([1.0, 50.0, 2.0, 3.0, 4.0], weights=[1, 1, 1e-200, 1e-200, 1e-200])

    assert (result.estimate, result.sample_mean) == pytest.approx((25.5, 25.5))


def test_blocks_whose_squared_weights_underflow_do_not_move_the_estimate(rng):
    x, weights = rng.normal(size=(40_000, 2)), np.repeat([1e-200, 1.0], 20_000)
    x[:20_000] += 5

    actual = mw.mean(da.from_array(x, (20_000, 2)), weights=da.from_array(weights, 20_000))

    assert_allclose(actual.estimate, x[20_000:].mean(axis=0), atol=1e-3)


def test_column_that_varies_only_in_rows_of_tiny_weight_is_constant():
    x = np.column_stack([[0.0] * 10 + [1e9, 2e9, 3e9], np.arange(13.0)])

    result = mw.mean(x, weights=[1.0] * 10 + [1e-200] * 3)

    assert_allclose(result.estimate, [0, 4.5], atol=1e-9)
    assert_allclose(result.stderr, mw.mean(x[:10]).stderr)
