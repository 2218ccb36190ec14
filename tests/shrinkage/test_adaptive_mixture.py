"""The prior "auto": its accuracy, its interface, and the identities of its posterior."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

import meanwise as mw
from meanwise._shrinkage.adaptive_mixture import grids
from meanwise._shrinkage.adaptive_mixture.weights import PSEUDO_COUNT, fit_mixture_weights


def simulate_sparse(size=100, value=5.0, seed=0, se=1.0):
    truth = np.where(np.arange(size) < size // 20, value, 0.0)
    return truth, truth + se * np.random.default_rng(seed).normal(size=size)


def compute_squared_error(result, truth):
    return np.square(result.estimate - truth).sum()


@pytest.fixture(scope="module", params=["mixture", "blend"])
def result(request):
    """A fit with unequal se, whose mixture weight is 1 or strictly between 0 and 1."""
    se = np.linspace(0.7, 1.5, 40)
    fits = (
        mw.shrink(simulate_sparse(40, value, se=se)[1], se=se) for value in np.arange(6, 0, -0.05)
    )
    is_blend = request.param == "blend"
    return next(fit for fit in fits if (0.2 < fit.mixture_weight < 0.8) == is_blend)


def test_sparse_effects_are_kept_and_covered():
    errors, coverage = [], []
    for seed in range(8):
        truth, x = simulate_sparse(1000, seed=seed)
        fit = mw.shrink(x, se=1.0)
        low, high = fit.interval()
        errors.append(compute_squared_error(fit, truth))
        coverage.append(np.mean((low < truth)[:50] & (truth < high)[:50]))

    assert np.mean(errors) < 70  # The Bayes risk under the true prior is about 47.
    assert np.mean(coverage) > 0.9


def test_normal_effects_get_the_harmonic_rule_but_no_guarantee():
    x = 2 * stats.norm.ppf((np.arange(200) + 0.5) / 200)

    actual, expected = mw.shrink(x, se=1.0), mw.shrink(x, se=1.0, prior=mw.Harmonic())

    assert (actual.mixture_weight, actual.prior, actual.sure) == (0, "auto", expected.sure)
    assert_array_equal(actual.estimate, expected.estimate)
    for guarantee in (actual.guarantee, actual.predictive().guarantee):
        assert (guarantee.status, guarantee.dominates) == ("not guaranteed", None)
        assert "prior=Harmonic()" in guarantee.reason


@pytest.mark.parametrize(
    ("size", "options"),
    [
        (9, {}),
        (40, {"df": 30}),
        (40, {"toward": "mean"}),
        (40, {"metric": "equal"}),
        (40, {"se": None, "cov": np.eye(40)}),
    ],
)
def test_auto_is_harmonic_for_few_units_or_explicit_options(size, options):
    x, options = simulate_sparse(40, 9.0)[1][:size], {"se": 1.0} | options

    actual = mw.shrink(x, **options)

    assert (actual.prior, actual.guarantee.status) == (mw.Harmonic(), "guaranteed")
    assert_array_equal(actual.estimate, mw.shrink(x, prior=mw.Harmonic(), **options).estimate)


def test_mixture_weights_match_a_general_optimizer(rng):
    log_density, multiplicity = rng.normal(size=(2, 4, 30)), rng.integers(1, 5, 30).astype(float)

    def compute_loss(logits, density):
        weights = special.softmax(logits)
        return -multiplicity @ np.log(weights @ density) - PSEUDO_COUNT * np.log(weights).mean()

    expected = [
        special.softmax(optimize.minimize(compute_loss, np.zeros(4), (np.exp(model),)).x)
        for model in log_density
    ]

    assert_allclose(fit_mixture_weights(log_density, multiplicity).weights, expected, atol=1e-4)


def test_marginal_methods_agree_with_numerical_integration(result):
    predictive, grid = result.predictive(se=0.5), np.linspace(-10, 16, 261)[:, None]
    masses = 0.1 * np.exp(predictive.marginal_logpdf(grid))
    levels = np.array([[1e-6], [0.3], [0.975]])

    assert np.isnan(result.sure)
    assert_allclose(masses.sum(axis=0), 1, atol=1e-6)
    assert_allclose((masses * grid).sum(axis=0), result.estimate, atol=1e-5)
    assert_allclose((masses * (grid - result.estimate) ** 2).sum(axis=0), result.sd**2 + 0.25, 1e-4)
    assert_allclose(predictive.cdf(predictive.ppf(levels)) / levels, 1, rtol=1e-6)


def test_draws_follow_the_marginal_distributions(result):
    draws = result.rvs(10_000, rng=0)

    assert np.abs((draws > 0).mean(axis=0) - result.prob_positive).max() < 0.02
    assert_allclose(
        result.lfsr, np.minimum(result.prob_positive, 1 - result.prob_positive), atol=1e-12
    )


def test_joint_density_integrates_to_one(result):
    predictive = result.predictive(se=3.0)
    proposal = stats.norm(predictive.mean, predictive.sd)
    y = proposal.rvs((400, 40), random_state=0)

    ratios = np.exp(predictive.logpdf(y) - proposal.logpdf(y).sum(axis=1))

    assert ratios.mean() == pytest.approx(1, abs=0.03)


def test_correlated_future_noise_keeps_marginals_and_correlates_draws(result):
    predictive = result.predictive(cov=50 * (np.eye(40) + 1))

    assert_allclose(predictive.interval(), result.predictive(se=10.0).interval())
    assert np.corrcoef(predictive.rvs(2000, rng=0).T)[0, 1] == pytest.approx(0.5, abs=0.06)


def test_joint_density_with_correlated_noise_matches_monte_carlo(result):
    cov = 4 * (np.eye(40) + 1)
    predictive, means = result.predictive(cov=cov), result.rvs(20_000, rng=0)
    y = predictive.rvs(4, rng=1)
    terms = stats.multivariate_normal(cov=cov).logpdf(y[:, None] - means)
    expected = special.logsumexp(terms, axis=1) - np.log(len(means))

    assert_allclose(predictive.logpdf(y), expected, atol=0.3)  # Independence is off by 10 nats.
    assert np.isfinite(predictive.logpdf(np.linspace(-1e4, 1e4, 40)))


def test_result_survives_pickling(result):
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)


def test_zero_and_infinite_se_do_not_affect_other_units():
    x = simulate_sparse()[1]
    expected = mw.shrink(x, se=1.0)

    actual = mw.shrink(np.r_[x, 0.3, np.nan], se=np.r_[np.ones(100), 0, np.inf])

    low, high = actual.interval()
    assert_allclose(actual.estimate[:100], expected.estimate)
    assert (actual.estimate[100], actual.sd[100], low[100], high[100]) == (0.3, 0, 0.3, 0.3)
    assert actual.estimate[101] == pytest.approx(expected.predict_new_unit().mean)
    assert actual.predictive().interval().high[101] == np.inf


@pytest.mark.parametrize("outlier", [1e3, 1e9, 1e40])
def test_extreme_unit_keeps_its_value_and_the_others_are_still_shrunk(outlier):
    truth, x = simulate_sparse(200)

    fit = mw.shrink(np.r_[x, outlier], se=1.0)

    assert fit.estimate[-1] == pytest.approx(outlier, rel=1e-3)
    assert np.square(fit.estimate[:-1] - truth).sum() < 0.3 * 200


def test_identical_estimates_have_intervals_of_positive_width():
    low, high = mw.shrink(np.full(100, 7.0), se=1.0).interval()

    assert np.all(high - low > 2 * 1.96 / np.sqrt(100))  # At least that of the pooled mean.


def test_two_clusters_have_intervals_that_cover(rng):
    truth = rng.choice([-2.0, 2.0], (20, 100)) + rng.normal(0, 0.5, (20, 100))
    se = np.exp(np.linspace(-1.1, 1.1, 100))

    levels = [mw.shrink(rng.normal(row, se), se=se).prob_above(row) for row in truth]

    assert np.mean(np.abs(np.array(levels) - 0.5) < 0.475) > 0.925


def test_effects_proportional_to_se_select_the_scaled_prior(rng):
    se = np.exp(rng.uniform(-2, 2, 400))
    z_truth, z = simulate_sparse(400)

    estimate = mw.shrink(z * se, se=se).estimate

    assert np.square(estimate / se - z_truth).sum() < 0.12 * 400


def test_sparse_effects_around_a_trend_select_the_trend(rng):
    se = np.exp(rng.uniform(-1, 0, 400))
    truth, x = simulate_sparse(400, se=se)

    fit = mw.shrink(x - 2 * np.log(se), se=se)

    assert (fit.mixture_weight, fit.target_weights[1]) == pytest.approx((1, 1))
    assert compute_squared_error(fit, truth - 2 * np.log(se)) < 0.1 * se @ se


def test_binning_changes_the_error_little(monkeypatch, rng):
    se = np.exp(rng.uniform(-0.5, 0.5, 1500))
    truth, x = simulate_sparse(1500, 4.0, se=se)
    binned = mw.shrink(x, se=se)

    monkeypatch.setattr(grids, "MAX_UNBINNED_UNITS", 1500)
    exact = mw.shrink(x, se=se)

    assert not np.array_equal(binned.estimate, exact.estimate)
    assert compute_squared_error(binned, truth) == pytest.approx(
        compute_squared_error(exact, truth), rel=0.03
    )


@pytest.mark.parametrize("has_counts", [False, True])
def test_errors_of_skewed_means_are_not_kept_as_effects(has_counts, rng):
    counts = np.geomspace(20, 60, 200).astype(int)
    rows = [rng.lognormal(0, 1.5, count) for count in counts]
    x, se = [row.mean() for row in rows], [stats.sem(row) for row in rows]

    assert mw.shrink(x, se=se, counts=counts if has_counts else None).mixture_weight == 0


def test_mixture_does_not_fit_the_gaps_between_cells(rng):
    truth = rng.uniform(0, 100, 20_000)

    assert compute_squared_error(mw.shrink(rng.normal(truth), se=1.0), truth) < 1.04 * 20_000


@pytest.mark.parametrize(("rate", "expected"), [(0.002, 0), (0.998, 0), (0.1, 1)])
def test_rates_get_a_mixture_only_with_enough_events(rate, expected, rng):
    trials = np.geomspace(100, 2000, 200).astype(int)
    truth = np.where((np.arange(200) % 20 == 0) & (rate == 0.1), 0.3, rate)
    rates = rng.binomial(trials, truth) / trials

    fit = mw.shrink(rates, se=np.sqrt(rates * (1 - rates) / trials), counts=trials)

    assert fit.mixture_weight == pytest.approx(expected, abs=1e-6)


def test_one_very_noisy_unit_is_shrunk_into_the_range_of_the_others():
    se, truth = np.r_[np.ones(19), 1000], np.r_[20, 20, np.zeros(18)]
    samples = np.random.default_rng(0).normal(truth, se, (8, 20))

    errors = [mw.shrink(x, se=se).estimate[-1] for x in samples]

    assert np.abs(errors).max() < 20
    assert mw.shrink(np.r_[samples[0, :-1], 1e4], se=se).estimate[-1] > 9000
