import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import meanwise as mw

SEEDS = st.integers(0, 10_000)


def test_light_tails_give_sample_means_and_standard_errors(rng):
    frame = pd.DataFrame(rng.uniform(size=(900, 2)), columns=["a", "b"])
    frame["shop"] = rng.choice(["x", "y", "z"], 900)

    result = mw.group_means(frame, by="shop")

    grouped = frame.groupby("shop")
    pd.testing.assert_frame_equal(result.estimate, grouped.mean())
    pd.testing.assert_frame_equal(result.stderr, grouped.sem())
    pd.testing.assert_series_equal(result.n, grouped.size())
    half_width = stats.t.ppf(0.975, grouped.count() - 1) * grouped.sem()
    assert_allclose(result.interval().high - result.estimate, half_width, rtol=0.05)
    assert (result.interval(simultaneous=True).low < result.interval().low).all(axis=None)
    assert result.to_frame().loc[("y", "b"), "estimate"] == result.estimate.loc["y", "b"]


@given(SEEDS, st.sampled_from([1e-200, -3.0, 1e200]))
def test_estimates_are_equivariant_and_ignore_row_order(seed, scale):
    rng = np.random.default_rng(seed)
    by = rng.permutation(np.repeat(np.arange(6), [1, 2, 3, 4, 9, 60]))
    x, shifts = rng.standard_t(1, len(by)), 1e3 * rng.normal(size=6)

    base = mw.group_means(x, by=by, contamination=0)
    moved = mw.group_means(((x + shifts[by]) * scale)[::-1], by=by[::-1], contamination=0)

    assert_allclose(moved.estimate / scale - shifts, base.estimate, atol=1e-8)
    assert_allclose(moved.stderr / abs(scale), base.stderr, rtol=1e-6)
    assert_allclose(base.sample_mean, np.bincount(by, x) / base.n, atol=1e-10)


@pytest.mark.parametrize("contamination", ["auto", 0])
@pytest.mark.parametrize("value", [1e6, 1e300, -1.7e308])
def test_one_extreme_value_has_bounded_influence(rng, value, contamination):
    x, by = rng.normal(size=(2000, 2)), np.arange(2000) % 10
    clean = mw.group_means(x, by=by)
    x[0, 0] = value

    result = mw.group_means(x, by=by, contamination=contamination)

    assert (abs(result.estimate - clean.estimate) < 3 * clean.stderr).all()
    assert_array_equal(result.estimate[:, 1], clean.estimate[:, 1])
    assert result.n_clipped.sum() == 1
    assert result.sample_mean[0, 0] == pytest.approx(value / 200, rel=1e-3)


def test_large_offset_loses_no_precision(rng):
    x, by = rng.integers(0, 9, 1000).astype(float), np.arange(1000) % 4
    assert_allclose(mw.group_means(x + 1e12, by=by).stderr, mw.group_means(x, by=by).stderr, 1e-6)


def test_small_groups_are_biased_no_more_than_large_ones(rng):
    by = np.repeat(np.arange(2004), [10] * 2000 + [5000] * 4)
    result = mw.group_means(rng.lognormal(0, 1.5, (len(by), 20)), by=by)
    ratios = result.estimate / result.sample_mean.mean()
    assert ratios[:2000].mean() == pytest.approx(ratios[2000:].mean(), abs=0.02)
    assert ratios.mean() > 0.97


def test_wide_group_gets_own_threshold(rng):
    by = np.arange(50_000) % 100
    x = rng.exponential(size=50_000) * np.where(by == 7, 1e4, 1)
    assert mw.group_means(x, by=by).estimate[7] == pytest.approx(x[by == 7].mean(), rel=1e-3)


def test_mostly_zero_groups_keep_their_mean():
    x = np.zeros(2000)
    x[:2], x[1000:1005] = [20, 40], [20, 40, 60, 80, 300]
    result = mw.group_means(x, by=np.arange(2000) // 1000)
    assert result.estimate[0] == pytest.approx(0.06)
    assert 0.2 < result.estimate[1] <= 0.5 < result.interval().high[1]


@pytest.mark.parametrize("n", [1, 2, 6])
def test_constant_group_has_infinite_interval(n):
    result = mw.group_means([7.0] * n + [1, 2, 4], by=["a"] * n + ["b"] * 3)
    low, high = result.interval()
    assert (result.estimate[0], low[0], high[0]) == (7, -np.inf, np.inf)
    assert np.isfinite([low[1], high[1]]).all()
    assert "infinite" in repr(result)


def test_intervals_cover_skewed_means_more_often_than_students(rng):
    x = rng.lognormal(0, 1.5, (2000, 100))
    low, high = mw.group_means(x.ravel(), by=np.repeat(np.arange(2000), 100)).interval()
    truth = np.exp(1.125)
    student = abs(x.mean(1) - truth) < stats.t.ppf(0.975, 99) * stats.sem(x, axis=1)
    assert np.mean((low < truth) & (truth < high)) > student.mean() + 0.02


@pytest.mark.parametrize(
    ("x", "by", "message"),
    [
        ([1.0, np.nan, 3.0, 5.0], "aaab", "NaN or infinity in 1 of its rows, first at index 1"),
        ([1.0, np.inf, 3.0, 5.0], "aaab", "NaN or infinity"),
        (
            [1.0, 9.0, 3.0, 5.0],
            ["a", None, "a", "b"],
            "no label in 1 of its rows, first at index 1",
        ),
    ],
)
def test_missing_values_and_labels_raise_or_are_counted(x, by, message):
    with pytest.raises(ValueError, match=message):
        mw.group_means(x, by=list(by))
    result = mw.group_means(x, by=list(by), nan_policy="omit")
    assert (result.estimate.tolist(), result.n.tolist(), result.n_omitted) == ([2, 5], [2, 1], 1)
    assert "Excluded 1 row" in repr(result)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"by": [1, 2]}, ValueError, "one value per row"),
        ({"by": None}, TypeError, "by is None"),
        ({"by": {0: 1, 1: 1, 2: 2}}, TypeError, "one label per row"),
        ({"by": "shop"}, ValueError, "no named columns"),
        ({"by": np.zeros((3, 2))}, ValueError, "one label per row"),
        ({"by": [[1], [2], [3]]}, TypeError, "hashable"),
        ({"by": [None] * 3, "nan_policy": "omit"}, ValueError, "every row"),
        ({"by": [1, 1, 2], "nan_policy": "drop"}, ValueError, "nan_policy"),
        ({"by": [1, 1, 2], "contamination": 0.5}, ValueError, "not 0.5"),
        ({"by": [1, 1, 2], "weights": [1, -2, 1]}, ValueError, "-2"),
        ({"by": [1, 1, 2], "weights": [1, np.nan, 1]}, ValueError, "NaN in 1 of its rows"),
        ({"by": [1, 1, 2], "weights": [0, 0, 0]}, ValueError, "weight 0"),
        ({"by": [1, 1, 2], "confidence_level": 95}, ValueError, "pass 0.95"),
    ],
)
def test_invalid_argument_is_named(options, error, message):
    with pytest.raises(error, match=message):
        mw.group_means([1.0, 2.0, 3.0], **options)


def test_plot_has_one_line_per_group(rng):
    from matplotlib.figure import Figure

    result = mw.group_means(pd.DataFrame({"u": [1, 2, 5], "v": [0, 1, 0]}), by=["a", "a", "b"])
    ax = result.plot(Figure().subplots(), column="u")
    assert [label.get_text() for label in ax.get_yticklabels()] == ["a", "b"]
    assert_allclose(ax.lines[0].get_xdata(), [1.5, 5])
    assert len(result.plot(Figure().subplots()).get_yticklabels()) == 4
    figure = result.plot().figure
    assert [panel.get_xlabel() for panel in figure.axes] == ["u", "v"]
    assert all(panel.get_title() and panel.get_ylabel() == "group" for panel in figure.axes)


@pytest.mark.parametrize("n", [3, 4, 5, 8])
def test_tiny_gaussian_samples_are_covered(rng, n):
    low, high = mw.group_means(rng.normal(size=(n, 10_000)), by=np.zeros(n)).interval()
    assert np.mean((low < 0) & (high > 0)) > 0.94


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_several_columns_give_tuple_labels(library):
    table = {"x": [1, 3, 5, 9, 7], "shop": ["b", "b", "a", None, "b"], "n": [2, 2, 2, 1, 1]}

    result = mw.group_means(library(table), by=["shop", "n"], nan_policy="omit")

    assert result.groups.tolist() == [("a", 2), ("b", 1), ("b", 2)]
    assert (np.ravel(result.estimate).tolist(), result.n_omitted) == ([5, 7, 2], 1)
    assert list(result.build_report().keys) == ["shop", "n_label", "column"]
    assert len(result.to_frame()) == len(result.shrink().to_frame()) == 3


def test_several_columns_give_pandas_index(rng):
    frame = pd.DataFrame({"x": rng.uniform(size=600), "u": np.arange(600) % 3, "v": [*"ab"] * 300})
    for table, by in ((frame, ["v", "u"]), (frame[["x", "u"]], ["u"])):
        pd.testing.assert_frame_equal(
            mw.group_means(table, by=by).estimate, table.groupby(by).mean()
        )
