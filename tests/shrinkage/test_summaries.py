"""Ranks, top probabilities, sign error rates, new units and the printed league table."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import meanwise as mw


def test_lfsr_of_unshrunk_estimates_is_the_one_sided_pvalue():
    result = mw.shrink([-2.0, 1.0, 12.0, 0.0], se=[1, 1, 1, 0], prior=mw.Uniform())

    assert_allclose(result.lfsr, [*stats.norm.sf([2, 1, 12]), 1], rtol=1e-9)


def test_top_probability_matches_the_difference_of_two_normals():
    result = mw.shrink([1.0, 0.0, 50.0], se=1.0, prior=mw.Uniform())
    expected = stats.norm.cdf(1 / np.sqrt(2))

    actual = result.estimate_top_probability(2, draws=20_000)

    assert_allclose(actual, [expected, 1 - expected, 1], atol=0.01)


def test_top_probability_is_divided_among_exact_ties():
    assert_allclose(mw.shrink([2.0, 1, 1, 0], se=0).estimate_top_probability(2), [1, 0.5, 0.5, 0])


@pytest.mark.parametrize("df", [None, 8])
def test_new_unit_equals_a_unit_with_infinite_se(df, rng):
    x, options = rng.normal(0, 2, 12), {"prior": mw.Harmonic(), "df": df}
    expected = mw.shrink(np.r_[x, 0], se=np.r_[np.ones(12), np.inf], **options).predictive(se=0.7)

    actual = mw.shrink(x, se=1.0, **options).predict_new_unit(se=0.7)

    assert_allclose([actual.mean, actual.sd], [expected.mean[-1], expected.sd[-1]], rtol=1e-7)
    assert_allclose(actual.interval(), np.array(expected.interval())[:, -1], rtol=1e-7)
    assert actual.cdf([0.0, 1.0]).shape == actual.rvs(2).shape == (2,)


def test_new_unit_follows_the_trend_in_counts(rng):
    counts = np.geomspace(10, 1000, 200)
    x = rng.normal(np.log(counts), np.hypot(0.1, counts**-0.5))

    result = mw.shrink(x, se=counts**-0.5, counts=counts)

    assert result.predict_new_unit(counts=100).mean == pytest.approx(np.log(100), abs=0.1)
    assert result.predict_new_unit(se=0.05).mean == pytest.approx(np.log(400), abs=0.15)
    assert result.predict_new_unit().sd == pytest.approx(np.log(counts).std(), rel=0.1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mw.shrink(np.arange(5.0), se=1).estimate_top_probability(6), "at most the 5"),
        (lambda: mw.shrink(np.arange(5.0), se=1).predict_new_unit(counts=3), "counts was not"),
        (lambda: mw.shrink(np.arange(3.0), se=1).predict_new_unit(), "no fitted prior"),
        (lambda: mw.shrink(np.arange(5.0), cov=np.eye(5) + 1).predict_new_unit(), "dense"),
    ],
)
def test_summary_error_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_printed_table_is_in_rank_order_and_the_frame_in_input_order():
    result = mw.shrink({"a": 1.0, "b": 9.0, "c": 5.0, "d": 5.0, "e": -3.0}, se=1.0)

    rows = [line.split()[:2] for line in repr(result).splitlines()[2:7]]

    assert rows == [["1", "b"], ["2", "c"], ["2", "d"], ["4", "a"], ["5", "e"]]
    assert_array_equal(result.to_frame()["rank"], [4, 1, 2, 2, 5])
