"""Noise that is not normal: the conditional mean, calibration and outliers."""

import math

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

import meanwise as mw
from meanwise._math.gap_rule import find_outlier_rows
from meanwise._regression import linear_fit

SLOPES = np.array([1.0, -0.5, 0.25, 0.0, 0.0, 0.5])
NOISES = {
    "normal": lambda rng, mean: rng.normal(size=len(mean)),
    "t": lambda rng, mean: rng.standard_t(2.5, len(mean)),
    "uniform": lambda rng, mean: rng.uniform(-2, 2, len(mean)),
    "lognormal": lambda rng, mean: rng.lognormal(size=len(mean)) - math.exp(0.5),
    "multiplicative": lambda rng, mean: mean * (rng.gamma(0.7, 1 / 0.7, len(mean)) - 1),
    "zero-inflated": lambda rng, mean: mean * (rng.poisson(0.7, len(mean)) / 0.7 - 1),
}


def draw_rows(rng, row_count, noise):
    X = rng.uniform(-1.7, 1.7, (row_count, len(SLOPES)))
    mean = 4 + X @ SLOPES
    return X, mean + NOISES[noise](rng, mean), mean


def compute_coverage(predictive, y, level):
    low, high = predictive.interval(level)
    return (low <= y) & (y <= high)


def test_normal_noise_gets_model_of_paper(rng):
    X, y, _ = draw_rows(rng, 200, "normal")

    actual, expected = mw.regress(X, y), mw.regress(X, y, noise="normal")

    assert (actual.noise, actual.noise_df, actual.n_outliers) == ("normal", math.inf, 0)
    assert_array_equal(actual.predictive(X).interval(), expected.predictive(X).interval())
    assert mw.regress(X, y, noise="student").noise == "student"


@pytest.mark.parametrize(
    "options", [{"noise": "normal"}, {"sigma": 1.0}, {"prior": mw.Uniform()}], ids=str
)
def test_options_of_paper_keep_normal_noise(options, rng):
    X, y, _ = draw_rows(rng, 200, "lognormal")
    y[0] = 1e4

    fit = mw.regress(X, y, **options)

    assert (fit.noise, fit.n_outliers) == ("normal", 0)
    assert fit.predict(X).mean() == pytest.approx(y.mean())


@pytest.mark.parametrize("noise", sorted(set(NOISES) - {"normal", "zero-inflated"}))
def test_predictive_is_calibrated_and_mean_is_unbiased(noise, rng):
    (X, y, _), (X_new, y_new, mean) = (draw_rows(rng, count, noise) for count in (4000, 8000))

    fit = mw.regress(X, y)
    predictive = fit.predictive(X_new)

    assert not fit.guarantee
    assert not predictive.guarantee
    assert math.isfinite(fit.noise_df)
    assert_allclose(predictive.mean, fit.predict(X_new))
    for is_half in (mean < 4, mean >= 4):
        assert abs(np.mean((predictive.mean - mean)[is_half])) < 0.05 * y.std()
        for level in (0.5, 0.9):
            coverage = compute_coverage(predictive, y_new, level)[is_half].mean()
            assert coverage == pytest.approx(level, abs=0.05)


def test_predictive_is_calibrated_with_half_zeros(rng):
    (X, y, _), (X_new, y_new, _) = (draw_rows(rng, n, "zero-inflated") for n in (4000, 8000))

    predictive = mw.regress(X, y).predictive(X_new)

    for level in (0.5, 0.9):
        assert compute_coverage(predictive, y_new, level).mean() == pytest.approx(level, abs=0.05)


@pytest.mark.parametrize("noise", ["t", "lognormal"])
def test_student_slopes_are_more_precise_than_normal_ones(noise, rng):
    samples = [draw_rows(rng, 200, noise)[:2] for _ in range(12)]

    robust, normal = (
        np.mean([(mw.regress(*rows, noise=name).coef - SLOPES) ** 2 for rows in samples])
        for name in ("auto", "normal")
    )

    assert robust < 0.6 * normal


def test_slope_estimates_mean_where_only_tail_depends_on_column(rng):
    X = np.c_[rng.integers(0, 2, 8000), rng.normal(size=(8000, 3))]
    tail = rng.exponential(5, 8000) * (rng.random(8000) < 0.25)

    fit = mw.regress(X, 3 * X[:, 1] + rng.normal(size=8000) + X[:, 0] * tail)

    assert fit.coef[0] == pytest.approx(5 * 0.25, abs=0.2)
    assert fit.interval().low[0] < 5 * 0.25 < fit.interval().high[0]


def test_fit_is_equivariant_to_sign_of_response(rng):
    X, y, _ = draw_rows(rng, 300, "multiplicative")

    low, high = mw.regress(X, -y).predictive(X).interval(0.9)

    assert_allclose([-high, -low], mw.regress(X, y).predictive(X).interval(0.9), atol=1e-5)


def test_density_distribution_function_and_moments_agree(rng):
    X, y, _ = draw_rows(rng, 400, "multiplicative")
    predictive = mw.regress(X, y).predictive(X[:1])
    levels = stats.norm.cdf(np.linspace(-7, 7, 20_001))
    points = predictive.ppf(levels[:, None])
    density = np.exp(predictive.marginal_logpdf(points))[:, 0]

    assert_allclose(predictive.cdf(points)[:, 0], levels, atol=1e-9)
    assert_allclose(integrate.cumulative_trapezoid(density, points[:, 0]), levels[1:], atol=2e-3)
    assert_allclose(predictive.logpdf(points[9000:9003]), np.log(density[9000:9003]))
    assert np.trapezoid(points[:, 0], levels) == pytest.approx(predictive.mean[0], rel=1e-4)
    variance = np.trapezoid((points[:, 0] - predictive.mean) ** 2, levels)
    assert variance == pytest.approx(predictive.sd[0] ** 2, rel=0.02)


def test_joint_distribution_shares_error_of_coefficients(rng):
    X, y, _ = draw_rows(rng, 60, "t")
    predictive = mw.regress(X, y, noise="student").predictive(np.full((2, 6), 4.0))
    draws = predictive.rvs(20_000, rng=0)

    ratios = np.exp(predictive.marginal_logpdf(draws).sum(axis=1) - predictive.logpdf(draws))

    assert stats.spearmanr(draws).statistic > 0.3
    assert stats.kstest(predictive.cdf(draws)[:, 0], "uniform").pvalue > 0.001
    # Under the joint density, the mean ratio on a set is the set's probability under independence.
    is_central = (np.abs(predictive.cdf(draws) - 0.5) < 0.25).all(axis=1)
    assert np.mean(ratios * is_central) == pytest.approx(0.25, abs=0.02)


@pytest.mark.parametrize(
    ("noise", "errors"),
    [
        ("normal", [1e200]),
        ("normal", [25.0]),
        ("normal", np.full(10, 12.0)),
        ("normal", np.geomspace(7, 30, 10) * (-1) ** np.arange(10)),
        ("lognormal", np.full(10, 200.0)),
        ("lognormal", np.geomspace(60, 5000, 10)),
        ("zero-inflated", [999_999.0] * 3),
    ],
    ids=["1e200", "single", "cluster", "no gap", "tail gap", "tail block", "ties"],
)
def test_outlying_responses_are_reported_and_excluded(noise, errors, rng):
    X, y, _ = draw_rows(rng, 200, noise)
    count = len(errors)
    y[:count] += errors

    fit = mw.regress(X, y)

    assert fit.outlier_rows[:count].tolist() == list(range(count))
    assert fit.n_outliers <= count + (noise == "lognormal")
    inliers = np.setdiff1d(np.arange(200), fit.outlier_rows)
    assert_allclose(fit.predict(X), mw.regress(X[inliers], y[inliers]).predict(X), atol=0.02)
    assert "contamination=0" in repr(fit)
    assert mw.regress(X, y, contamination=0).n_outliers == 0


def test_outliers_include_those_of_gap_rule(rng):
    y = np.r_[rng.lognormal(size=80), np.full(20, 999_999.0)]

    fit = mw.regress(rng.normal(size=(100, 3)), y)

    assert fit.outlier_rows.tolist() == np.flatnonzero(find_outlier_rows(y)).tolist() != []


@pytest.mark.parametrize(
    ("frequencies", "codes"),
    [
        ({0: 140, 1: 60}, {99: 1}),
        ({0: 100, 1: 100}, {-99: 3, 999: 3}),
        ({1: 30, 2: 170}, {77: 2, 99: 8}),
        ({1: 20, 2: 20, 3: 30, 4: 40, 5: 90}, {99: 4}),
        ({0: 58_000, 1: 1000}, {999: 1000}),
        ({0: 60, 1: 135, 40: 5}, {}),
        ({0: 150, 0.99: 45, 99.99: 5}, {}),
        ({0: 170, 1: 24, 99: 6}, {}),
    ],
    ids=["single", "two codes", "1 or 2", "ratings", "sampled", "counts", "prices", "frequent"],
)
def test_codes_in_tied_response_are_outliers(frequencies, codes, rng):
    y = rng.permutation(np.repeat(list(frequencies | codes), list((frequencies | codes).values())))
    X, is_code = rng.normal(size=(len(y), 3)), np.isin(y, list(codes))

    fit = mw.regress(X, y)

    assert fit.outlier_rows.tolist() == np.flatnonzero(is_code).tolist()
    assert fit.predict(X).mean() == pytest.approx(y[~is_code].mean(), abs=0.01)


def test_large_values_in_binary_response_are_retained_if_columns_predict_them(rng):
    X, y = rng.normal(size=(200, 3)), rng.integers(2, size=200)
    y[X[:, 0] > 1.5] = 99

    assert mw.regress(X, y).n_outliers == 0


def test_heavy_tail_has_no_outliers(rng):
    counts = [mw.regress(*draw_rows(rng, 500, "lognormal")[:2]).n_outliers for _ in range(10)]

    assert counts == [0] * 10


def test_noisy_subgroup_is_not_outliers(rng):
    X, y, _ = draw_rows(rng, 500, "normal")
    is_noisy = np.arange(500) < 40

    fit = mw.regress(np.c_[X, is_noisy], y + is_noisy * rng.normal(0, 20, 500))

    assert fit.n_outliers == 0


def test_typo_on_exact_line_is_outlier():
    x = np.arange(30.0)

    fit = mw.regress(x, np.where(x == 7, 170, 3 + 2 * x))

    assert fit.outlier_rows.tolist() == [7]
    assert_allclose([fit.intercept, *fit.coef], [3, 2])
    assert_allclose(np.ravel(fit.predictive([40.0]).interval()), 83)


def test_binary_response_gets_bernoulli_predictive(rng):
    X = rng.normal(size=(6000, 3))
    probabilities = 1 / (1 + np.exp(1 - 2 * X[:, 0]))
    y = (rng.random(6000) < probabilities).astype(float)

    fit = mw.regress(X, y)
    predictive = fit.predictive(X)

    assert (fit.noise, fit.n_outliers) == ("hurdle", 0)
    assert fit.predict(X).mean() == pytest.approx(y.mean())
    assert_allclose(1 - predictive.cdf(0.0), probabilities, atol=0.08)
    assert_allclose(predictive.mean, 1 - predictive.cdf(0.0))
    assert set(np.r_[*predictive.interval(0.9), predictive.rvs(rng=0)]) == {0, 1}
    assert compute_coverage(predictive, y, 0.9).mean() >= 0.9


def test_mostly_zero_response_keeps_its_mean_and_tail(rng):
    X = rng.uniform(0, 1, (20_000, 3))
    y = (rng.random(20_000) < 0.02 + 0.06 * X[:, 0]) * rng.lognormal(4, 1, 20_000)

    fit = mw.regress(X, y)
    predictive = fit.predictive(X)

    assert (fit.noise, fit.n_outliers) == ("hurdle", 0)
    assert fit.predict(X).mean() == pytest.approx(y.mean())
    assert predictive.mean.mean() == pytest.approx(y.mean(), rel=0.02)
    assert_allclose(predictive.cdf(0.0), 0.98 - 0.06 * X[:, 0], atol=0.03)
    assert np.mean(y > predictive.ppf(0.99)) == pytest.approx(0.01, abs=0.002)


def test_weights_scale_predictive_of_heavy_tailed_noise(rng):
    X, y, mean = draw_rows(rng, 6000, "t")
    weights = rng.choice([1.0, 25.0], 6000)
    y = mean + (y - mean) / np.sqrt(weights)

    predictive = mw.regress(X, y, weights=weights).predictive(X, weights=weights)

    coverages = pd.Series(compute_coverage(predictive, y, 0.5)).groupby(weights).mean()
    assert_allclose(coverages, 0.5, atol=0.03)


def test_interval_is_calibrated_where_few_rows_dominate_mean(rng):
    y = rng.permutation(np.exp(2 * stats.norm.ppf(np.linspace(0.001, 0.999, 150))))
    X = rng.normal(size=(150, 3))

    predictive = mw.regress(X[:, :0], y).predictive(X[:, :0])

    for level in (0.5, 0.9):
        assert compute_coverage(predictive, y, level).mean() == pytest.approx(level, abs=0.06)


def test_large_claims_beyond_normal_bulk_are_not_outliers(rng):
    claims = np.r_[
        rng.uniform(50, 2000, 110), rng.uniform(0, 200, 10), 5200, 5700, 6500, 9700, 13_300
    ]
    X = rng.normal(size=(len(claims), 3))

    assert mw.regress(X, claims).n_outliers == 0
    assert mw.regress(X, claims + 10_000).n_outliers == 5


def test_interval_covers_response_with_offset_that_model_lacks(rng):
    X, y = rng.normal(size=(300, 3)), 2 + rng.lognormal(size=300)

    predictive = mw.regress(X, y, intercept=False).predictive(X)

    assert compute_coverage(predictive, y, 0.9).mean() == pytest.approx(0.9, abs=0.05)


def test_fit_is_near_least_squares_if_few_large_rows_depart_from_line():
    table = sm.datasets.grunfeld.load_pandas().data

    default, normal = (mw.regress(table, "invest", noise=name) for name in ("auto", "normal"))

    assert np.std(default.predict(table) - normal.predict(table)) < 0.2 * normal.sigma


@pytest.mark.parametrize("noise", ["t", "lognormal", "multiplicative"])
def test_approximations_for_tall_fit_match_exact_steps(noise, rng, monkeypatch):
    X, y, _ = draw_rows(rng, 12_000, noise)
    expected = mw.regress(X, y)
    monkeypatch.setattr(linear_fit, "MAX_LEVERAGE_COST", 0)

    actual = mw.regress(X, y)

    assert np.abs((actual.coef - expected.coef) / expected.sd).max() < 0.5
    assert_allclose(actual.sd, expected.sd, rtol=0.1)


def test_outliers_are_found_if_one_has_high_leverage(rng):
    X, y, _ = draw_rows(rng, 150, "normal")
    X[0, 3] = 25
    y[:5] += [200, 15, 20, 25, 30]
    y[5:7] += [60, 120]

    assert mw.regress(X, y).outlier_rows.tolist() == list(range(7))
