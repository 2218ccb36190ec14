"""`shrink_proportions` and `shrink_rates`."""

import pickle

import mpmath
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import meanwise as mw
from meanwise._shrinkage.likelihoods.binomial import Binomial
from meanwise._shrinkage.likelihoods.count_family import compute_log_rising_factorial
from meanwise._shrinkage.likelihoods.poisson import Poisson

each_estimator = pytest.mark.parametrize("estimator", [mw.shrink_proportions, mw.shrink_rates])


def simulate_counts(estimator, truth, rng, max_size=500):
    sizes = np.geomspace(5, max_size, len(truth)).astype(int)
    is_binomial = estimator is mw.shrink_proportions
    return rng.binomial(sizes, truth) if is_binomial else rng.poisson(sizes * truth), sizes


@pytest.mark.parametrize("a", [1e-3, 7.5, 30.0, 1e6, 1e15])
def test_log_rising_factorial_matches_mpmath(a):
    counts = [0, 1, 17, 10**6]
    with mpmath.workdps(50):
        expected = [float(mpmath.loggamma(mpmath.mpf(a) + k) - mpmath.loggamma(a)) for k in counts]

    actual = compute_log_rising_factorial(np.array([a]), np.array(counts, float))

    assert_allclose(actual, expected, rtol=1e-13, atol=1e-10)


@pytest.mark.parametrize(
    ("size", "a", "b", "tolerance"),
    [
        (12, 0.3, 0.4, 1e-10),
        (2000, 40, 900, 1e-9),
        (50_000, 0.6, 30, 3e-4),
        (400_000, 3e6, 5e6, 3e-4),
    ],
)
def test_count_cdfs_match_scipy(size, a, b, tolerance):
    cumulative = stats.betabinom.pmf(np.arange(size), size, a, b).cumsum()
    events = np.minimum(np.searchsorted(cumulative, [0, 1e-4, 0.1, 0.5, 0.7, 0.99]), size - 1)
    arguments = np.broadcast_arrays(events.astype(float), float(size), float(a), float(b))

    assert_allclose(Binomial().compute_count_cdf(*arguments), cumulative[events], atol=tolerance)
    assert_allclose(
        Poisson().compute_count_cdf(*arguments),
        stats.nbinom.cdf(events, a, b / (b + size)),
        atol=1e-9,
    )


@each_estimator
def test_estimates_approach_the_bayes_rule_of_the_true_prior(estimator, rng):
    is_binomial = estimator is mw.shrink_proportions
    truth = rng.beta(4, 36, 3000) if is_binomial else rng.gamma(4, 1 / 40, 3000)
    events, sizes = simulate_counts(estimator, truth, rng)

    result = estimator(events, sizes)

    assert np.mean(np.abs(result.estimate - (events + 4) / (sizes + 40)) / result.sd) < 0.06


@each_estimator
@pytest.mark.parametrize("mean", [0.1, 0.003])
def test_intervals_of_ten_units_cover(estimator, mean, rng):
    truth = mean * rng.gamma(4, 0.25, (25, 10))

    levels = [estimator(*simulate_counts(estimator, row, rng)).prob_above(row) for row in truth]

    assert np.mean(np.abs(np.array(levels) - 0.5) < 0.475) > 0.9


@each_estimator
def test_rare_high_rates_are_kept_by_a_mixture(estimator, rng):
    truth = np.where(np.arange(200) % 20 == 19, 0.5, 0.1)
    events, sizes = simulate_counts(estimator, truth, rng)

    result = estimator(events, sizes)

    assert result.mixture_weight == 1
    assert np.square(result.estimate - truth).sum() < 0.4 * np.square(result.raw - truth).sum()


@each_estimator
def test_rates_that_rise_with_size_are_shrunk_toward_the_trend(estimator, rng):
    events, sizes = simulate_counts(estimator, np.geomspace(0.1, 0.3, 300), rng)

    result = estimator(events, sizes)

    assert result.estimate[:30].mean() == pytest.approx(0.11, abs=0.03)
    assert result.predict_new_unit(counts=400).mean == pytest.approx(0.28, abs=0.03)


@settings(max_examples=8)
@given(
    st.lists(
        st.tuples(st.sampled_from([1, 3, 50, 10**4, 10**9]), st.sampled_from([0, 0, 1e-3, 0.4, 1])),
        min_size=1,
        max_size=14,
    )
)
def test_intervals_are_in_range_with_positive_width(units):
    sizes, fractions = np.transpose(units)
    events = np.floor(sizes * fractions)

    for estimator, maximum in ((mw.shrink_proportions, 1), (mw.shrink_rates, np.inf)):
        result = estimator(events, sizes)
        low, high = result.interval()
        assert np.all((low >= 0) & (low < high) & (high <= maximum) & (result.sd > 0))
        assert_allclose(result.prob_above(low), 0.975, atol=1e-4)


def test_no_events_in_ten_trials_do_not_imply_a_rate_of_zero():
    # The one-sided 95% Jeffreys limit is 0.171.
    assert mw.shrink_proportions([0], [10]).interval().high[0] > 0.16


def test_proportions_are_symmetric_in_successes_and_failures(rng):
    events, sizes = simulate_counts(mw.shrink_proportions, rng.choice([0.1, 0.6], 60), rng)

    result, mirrored = (mw.shrink_proportions(k, sizes) for k in (events, sizes - events))

    assert_allclose(1 - mirrored.estimate, result.estimate, atol=1e-7)
    assert_allclose(1 - mirrored.interval().high, result.interval().low, atol=1e-6)


@pytest.mark.parametrize("factor", [365.25, 1e-200, 1e200])
def test_rates_are_equivariant_to_the_unit_of_exposure(factor, rng):
    events, sizes = simulate_counts(mw.shrink_rates, rng.choice([0.1, 0.6], 30), rng)

    expected, actual = (mw.shrink_rates(events, sizes * scale) for scale in (1, factor))

    assert_allclose(np.multiply(actual.interval(), factor), expected.interval(), rtol=1e-5)
    assert_allclose(
        actual.predict_counts(9 * factor).mean, expected.predict_counts(9).mean, rtol=1e-5
    )


@each_estimator
def test_count_predictive_methods_agree_with_its_probabilities(estimator, rng):
    result = estimator(*simulate_counts(estimator, rng.choice([0.05, 0.4], 12), rng))
    predictive, counts = result.predict_counts(np.arange(12) * 3), np.arange(-1, 150)[:, None]
    masses = np.exp(predictive.logpmf(counts))
    cumulative = masses.cumsum(axis=0)

    assert_allclose(cumulative[-1], 1, atol=1e-7)
    assert_allclose(predictive.mean, (masses * counts).sum(axis=0), atol=1e-4)
    assert_allclose(
        predictive.sd**2, (masses * (counts - predictive.mean) ** 2).sum(axis=0), rtol=1e-3
    )
    assert_allclose(predictive.cdf(counts[:12]), cumulative[:12], atol=1e-9)
    assert_allclose(
        predictive.interval(0.9), [(cumulative < q).sum(axis=0) - 1 for q in (0.05, 0.95)]
    )
    assert_allclose(predictive.rvs(4000, rng=0).mean(axis=0), predictive.mean, atol=0.3)


@each_estimator
def test_unit_without_data_gets_the_prior_and_labels_are_aligned(estimator):
    events = pd.Series([3, 9, 4, 12, 0], index=list("abcde"))
    sizes = pd.Series([30, 30, 30, 30, 0], index=events.index)
    expected = estimator(events[:4], 30)

    result = pickle.loads(pickle.dumps(estimator(events, sizes[::-1])))

    assert_allclose(result.estimate[:4], expected.estimate)
    assert result.estimate["e"] == pytest.approx(expected.predict_new_unit().mean)
    assert np.isnan(result.raw["e"])
    assert result.guarantee.status == "not guaranteed"


@pytest.mark.parametrize(
    ("estimator", "events", "sizes", "message"),
    [
        (mw.shrink_proportions, {"a": 1, "b": 7}, 5, r"at most trials.* 7 at index 1 \('b'\)"),
        (mw.shrink_proportions, [1, -1], 5, "successes must be a whole.*-1 at index 1"),
        (mw.shrink_proportions, [0.2, 0.4], 5, "whole number.*0.2 at index 0"),
        (mw.shrink_proportions, [1, 1], [5, np.nan], "trials.*nan at index 1"),
        (mw.shrink_proportions, [0, 0], 0, "trials is 0 for every unit"),
        (mw.shrink_rates, [1, 1], [5, -2], "exposure must be finite.*-2 at index 1"),
        (mw.shrink_rates, [1, 1], [5, 0], "0 where exposure is 0.*index 1"),
        (mw.shrink_rates, [1, 1], [1e-40, 1], "times the largest.*index 0"),
        (mw.shrink_rates, [], 1, "one value per unit"),
    ],
)
def test_count_error_names_the_row(estimator, events, sizes, message):
    with pytest.raises(ValueError, match=message):
        estimator(events, sizes)


@pytest.mark.parametrize("estimator", [mw.shrink_proportions, mw.shrink_rates])
@pytest.mark.parametrize("size", [10**12, 9 * 10**15])
def test_huge_counts_keep_their_raw_value_and_standard_error(estimator, size):
    rates = np.r_[np.linspace(0.01, 0.02, 20), np.linspace(0.4, 0.5, 20)]
    is_binomial = estimator is mw.shrink_proportions
    se = np.sqrt(rates * (1 - is_binomial * rates) / size)

    actual = estimator(np.round(rates * size), size)

    assert np.abs((actual.estimate - actual.raw) / se).max() < 0.01
    assert_allclose(actual.sd, se, rtol=0.01)


@pytest.mark.parametrize("estimator", [mw.shrink_proportions, mw.shrink_rates])
def test_mixture_intervals_cover_rates_near_zero(estimator, rng):
    is_rare, sizes = np.arange(100) % 5 < 2, np.geomspace(5, 200, 100).round()
    rates = np.where(is_rare, 1e-4, rng.beta(20, 60, 100))

    actual = estimator(rng.binomial(sizes.astype(int), rates), sizes)

    low, high = actual.interval()
    assert actual.mixture_weight == 1
    assert ((low < rates) & (rates < high))[is_rare].mean() > 0.9


@pytest.mark.parametrize("shrink", [mw.shrink_proportions, mw.shrink_rates])
def test_quantiles_of_equal_units_follow_their_own_future_sizes(shrink, rng):
    events, future = rng.integers(4, size=30), rng.choice([1, 40, 10**5], 30)
    predictive = shrink(events, 12).predict_counts(future)

    for level in (1e-6, 0.3, 0.975):
        actual = predictive.ppf(level)

        assert (predictive.cdf(actual - 1) < level).all()
        assert (predictive.cdf(actual) >= level).all()
