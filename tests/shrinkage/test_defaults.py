"""The default for unequal standard errors: its invariants, and the cases that shaped it."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import meanwise as mw


@st.composite
def draw_tables(draw):
    rng, size = np.random.default_rng(draw(st.integers(0, 2**32))), draw(st.integers(1, 70))
    se = np.exp(draw(st.sampled_from([0, 0.3, 2, 8])) * rng.uniform(-1, 1, size))
    x = rng.normal(size=size) * np.hypot(se, draw(st.sampled_from([0, 1, 1e4])))
    return x - x.mean(), se


@settings(max_examples=15)
@given(draw_tables(), st.sampled_from([-1.0, 3.0, 1e-150, -1e150]))
def test_shrink_is_equivariant_to_scale_sign_and_order(table, factor):
    x, se = table

    s, other = mw.shrink(x, se=se), mw.shrink(factor * x[::-1], se=abs(factor) * se[::-1])

    assert_allclose((other.estimate[::-1] / factor - s.estimate) / se, 0, atol=1e-5)
    assert_allclose(other.sd[::-1] / abs(factor), s.sd, rtol=1e-5)


@settings(max_examples=15)
@given(draw_tables())
def test_shrink_is_equivariant_to_a_large_offset(table):
    x, se = table
    offset = 1e3 * np.abs(x).max()

    moved = mw.shrink(x + offset, se=se).estimate - offset

    assert_allclose((moved - mw.shrink(x, se=se).estimate) / se, 0, atol=1e-3)


@settings(max_examples=15)
@given(draw_tables(), st.floats(1e-9, 1 - 1e-9), st.sampled_from([None, 3]))
def test_quantiles_invert_the_cdf(table, level, df):
    x, se = table
    p = mw.shrink(x, se=se, df=df).predictive()

    assert_allclose(p.cdf(p.ppf(level)), level, rtol=1e-5)
    assert np.isfinite(p.logpdf(-x))


def simulate_linked_table(link, seed, size=60):
    """Positive estimates whose level follows se, with a strength that `link` sets."""
    rng = np.random.default_rng(seed)
    se = np.exp(rng.uniform(-1, 1, size))
    return 30 + link * se + se * rng.normal(size=size), se


@pytest.mark.parametrize("link", [-4.0, -2.0, 0.7, 1.5, 2.0, 4.0])
@pytest.mark.parametrize(("shift", "factor"), [(-30, 1), (1e4, 1), (100, -1), (0, -0.01)])
def test_shrink_is_equivariant_when_se_depends_on_the_level(link, shift, factor):
    x, se = simulate_linked_table(link, 0)

    moved = mw.shrink(shift + factor * x, se=abs(factor) * se).estimate

    assert_allclose((moved - shift) / factor, mw.shrink(x, se=se).estimate, atol=1e-8)


def simulate_rates(power):
    rng = np.random.default_rng(0)
    trials = rng.integers(50, 200, 100)
    rate = rng.binomial(trials, rng.beta(20, 80, 100)) / trials
    return rate, np.sqrt((rate * (1 - rate) / 0.16) ** power * 0.16 / trials)


def simulate_unequal_se(width):
    x, se = simulate_linked_table(0.5, 1, size=20)
    return x, se**width


@pytest.mark.parametrize(
    ("table", "start", "end"),
    [
        (lambda link: simulate_linked_table(link, 0), 1.0, 4.0),
        (simulate_rates, 0.0, 2.0),
        (simulate_unequal_se, 0.0, 1.0),
    ],
    ids=["se tied to the error", "rates", "se from equal to unequal"],
)
def test_estimates_are_continuous_between_rules(table, start, end):
    @cache
    def compute_shifts(position):
        x, se = table(position)
        return (mw.shrink(x, se=se).estimate - x) / se

    path = np.linspace(start, end, 13)
    steepest = (
        np.abs(np.diff([compute_shifts(position) for position in path], axis=0))
        .max(axis=1)
        .argmax()
    )
    low, high = path[steepest : steepest + 2]
    for _ in range(20):  # Bisection would close in on a jump.
        middle = (low + high) / 2
        left, right = np.abs(
            np.diff([compute_shifts(low), compute_shifts(middle), compute_shifts(high)], axis=0)
        ).max(axis=1)
        low, high = (low, middle) if left > right else (middle, high)

    assert_allclose(compute_shifts(low), compute_shifts(high), atol=1e-4)


def test_rates_are_detected_as_proportions_percentages_and_complements():
    rate, se = simulate_rates(1.0)
    expected = mw.shrink(rate, se=se).estimate

    for shift, factor in (0, -1), (0, 100), (1, -1), (100, -100):
        moved = mw.shrink(shift + factor * rate, se=abs(factor) * se).estimate
        assert_allclose((moved - shift) / factor, expected, atol=0.05 * se.min())


def test_percentages_below_one_are_not_taken_for_proportions(rng):
    trials = rng.integers(1000, 3000, 100)
    rate = np.minimum(rng.binomial(trials, 0.004) / trials, 0.0099)
    se = np.sqrt(rate * (1 - rate) / trials)

    percent = mw.shrink(100 * rate, se=100 * se)

    assert_allclose(percent.estimate / 100, mw.shrink(rate, se=se).estimate, rtol=2e-3)


def compute_squared_error(actual, truth):
    return np.square(actual.estimate - truth).sum()


def test_trend_in_precision_lowers_the_error(rng):
    se = np.exp(rng.uniform(-1, 1, 300))
    truth = 10 - 2 * np.log(se) + 0.3 * rng.normal(size=300)
    x = truth + se * rng.normal(size=300)

    assert compute_squared_error(mw.shrink(x, se=se), truth) < 0.5 * compute_squared_error(
        mw.james_stein(x, se=se), truth
    )


def test_noisy_unit_two_stderrs_high_is_not_ranked_first(rng):
    se = np.r_[10.0, np.exp(rng.uniform(-1, 0, 100))]
    x = np.r_[20.0, rng.normal(size=100) * np.hypot(1, se[1:])]

    actual = mw.shrink(x, se=se).estimate

    assert actual[0] < actual[1:].max()


def test_noisy_unit_ten_stderrs_high_is_not_overshrunk(rng):
    se = np.r_[30.0, np.ones(9)]
    x = np.r_[10 * 30.0, 2 * rng.normal(size=9)]

    assert mw.shrink(x, se=se).estimate[0] > 250


def test_skewed_amounts_are_not_shrunk_toward_their_own_noise(rng):
    rows = rng.lognormal(0, 1.2, (200, 20))
    x, se, truth = rows.mean(axis=1), rows.std(axis=1, ddof=1) / 20**0.5, np.exp(0.72)

    actual = mw.shrink(x, se=se)

    assert compute_squared_error(actual, truth) < compute_squared_error(
        mw.james_stein(x, se=se), truth
    )
    assert "skewed amounts" in repr(actual)


@pytest.mark.parametrize("with_counts", [False, True])
@pytest.mark.parametrize(("min_trials", "max_trials"), [(100, 101), (10, 100)])
def test_rates_with_their_own_se_keep_the_gain_of_a_pooled_se(
    min_trials, max_trials, with_counts, rng
):
    trials, truth = rng.integers(min_trials, max_trials, 400), rng.beta(10, 90, 400)
    rate = rng.binomial(trials, truth) / trials
    raw = np.square(rate - truth).sum()

    own = mw.shrink(
        rate, se=np.sqrt(rate * (1 - rate) / trials), counts=trials if with_counts else None
    )
    pooled = mw.shrink(rate, se=np.sqrt(0.1 * 0.9 / trials))

    assert raw - compute_squared_error(own, truth) > 0.9 * (
        raw - compute_squared_error(pooled, truth)
    )
    assert "recomputed" in repr(own)
