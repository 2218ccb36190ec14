"""Sections 10 to 12 of George, Liang and Xu."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import meanwise as mw
from shrinkage.dense_reference import DenseReference


def test_section_11_against_integration_over_the_coefficients(rng):
    # In polar coordinates the harmonic prior 1 / |beta| times the volume is smooth.
    A, B, x, y = (rng.normal(size=shape) for shape in ((12, 3), (2, 3), 12, 2))
    (r, r_weights), (z, z_weights) = special.roots_legendre(80), special.roots_legendre(50)
    radius, angle = 2.5 * (r + 1), np.arange(80)[:, None] * 2 * np.pi / 80
    ring = np.sqrt(1 - z * z)
    sphere = np.stack(np.broadcast_arrays(ring * np.cos(angle), ring * np.sin(angle), z), axis=-1)
    beta = radius[:, None, None, None] * sphere
    weights = (radius * r_weights)[:, None, None] * z_weights
    weights = weights * np.exp(-np.square(x - beta @ A.T).sum(axis=-1) / 2)
    density = np.exp(-np.square(y - beta @ B.T).sum(axis=-1) / 2) / (2 * np.pi)

    fit = mw.regress(A, x, intercept=False, sigma=1.0, metric=np.eye(3))

    assert fit.predictive(B).pdf(y) == pytest.approx(np.average(density, weights=weights), 1e-7)
    assert_allclose(fit.coef, np.tensordot(weights, beta, 3) / weights.sum(), atol=1e-7)


@pytest.mark.parametrize(("row_count", "sigma"), [(14, 1.0), (14, None), (5, 1.0)])
def test_marginal_distributions_match_dense_conditioning(row_count, sigma, rng):
    """With 5 rows, the design has a null space."""
    (X, X_new), (y, y_new) = rng.normal(size=(2, row_count, 6)), 2 * rng.normal(size=(2, row_count))
    design, new = (np.c_[np.ones(row_count), part] for part in (X, X_new))
    metric, df = rng.uniform(0.5, 2, 6), None if sigma else 0
    reference = DenseReference(
        y, np.eye(row_count), np.diag(np.r_[1, metric]), np.eye(7, 1), design=design, a=0.5, df=df
    )

    fit = mw.regress(X, y, prior=mw.Strawderman(0.5, 1.0), metric=metric, sigma=sigma)
    predictive = fit.predictive(X_new)

    mean, sd = reference.compute_moments()
    assert_allclose(np.r_[fit.intercept, fit.coef, fit.sd], np.r_[mean, sd[1:]], atol=1e-8)
    assert_allclose(reference.cdf(np.r_[0, fit.interval().high])[1:], 0.975)
    assert_allclose(
        [fit.predict(X_new), predictive.sd], reference.compute_moments(new, 1.0), atol=1e-8
    )
    assert_allclose(predictive.cdf(y_new), reference.cdf(y_new, new, 1.0), atol=1e-8)
    assert predictive.logpdf(y_new) == pytest.approx(
        reference.logpdf(y_new, np.eye(row_count), new)
    )


@pytest.mark.parametrize("row_count", [4, 20])
def test_joint_and_marginal_distributions_agree_for_single_row(row_count, rng):
    X, y, row = rng.normal(size=(row_count, 6)), rng.normal(size=row_count), rng.normal(size=6)
    predictive = mw.regress(X, y).predictive(row)
    points = predictive.ppf([0.01, 0.4, 0.9])

    assert_allclose(predictive.logpdf(points), predictive.marginal_logpdf(points)[:, 0], rtol=1e-7)
    assert (
        stats.kstest(predictive.rvs(4000, rng=0)[:, 0], lambda at: predictive.cdf(at)[:, 0]).pvalue
        > 0.001
    )


def test_section_12_gain_reduces_to_the_spherical_one(rng):
    A, coef = rng.normal(size=(9, 5)), 0.3 * rng.normal(size=5)
    expected_risk = mw.risk.kl(
        mw.Harmonic(), dim=5, distance=np.linalg.norm(A @ coef), future_variance=0.25
    )

    actual = mw.risk.regression_gain(A, 2 * A, coef, metric="noise", intercept=False, draws=6000)

    assert actual.uniform_risk == pytest.approx(2.5 * math.log(5))
    assert actual.gain == pytest.approx(actual.uniform_risk - expected_risk, abs=4 * actual.stderr)
    assert actual.stderr < 0.05 * actual.gain
    assert actual.guarantee


def test_section_12_mismatched_metric_loses_and_is_not_minimax():
    A, B, coef = np.eye(6), np.diag(np.sqrt([10] + [0.01] * 5)), 3 * np.eye(6)[0]

    mismatched, matched = (
        mw.risk.regression_gain(A, B, coef, metric=metric, intercept=False, draws=6000)
        for metric in ("noise", mw.MatchedTo(B))
    )

    assert mismatched.gain < -5 * mismatched.stderr
    assert mismatched.guarantee.status == "not minimax"
    assert matched.gain > -3 * matched.stderr
    assert matched.guarantee


@pytest.mark.parametrize("sigma", [1.0, None])
@pytest.mark.parametrize("metric", ["auto", "noise", "equal", "matched"])
def test_nothing_is_guaranteed_for_a_single_row(metric, sigma, rng):
    X, X_new = rng.normal(size=(2, 12, 5))
    metric = mw.MatchedTo(X_new) if metric == "matched" else metric

    fit = mw.regress(X, rng.normal(size=12), metric=metric, sigma=sigma)

    assert not fit.predictive(X_new[:1]).guarantee
    assert "one or two new rows" in fit.predictive(X_new[:1]).guarantee.reason


def test_guarantee_follows_the_metric_and_the_new_rows(rng):
    (X, X_new), y = rng.normal(size=(2, 12, 5)), rng.normal(size=12)

    g_prior = mw.regress(X, y, metric="noise", sigma=1.0)
    matched = mw.regress(X, y, metric=mw.MatchedTo(X_new), sigma=1.0)

    assert g_prior.guarantee
    assert g_prior.predictive(X).guarantee
    assert matched.predictive(X_new).guarantee
    assert not g_prior.predictive(X_new).guarantee
    assert not matched.predictive(X).guarantee
    assert mw.regress(X, y).guarantee.status == "not guaranteed"


def test_weighted_guarantee_names_weighted_loss(rng):
    options = {"sigma": 1.0, "metric": "noise", "intercept": False}
    weights = np.r_[1e-4, np.ones(19)]

    fit = mw.regress(np.eye(20), rng.normal(size=20), weights=weights, **options)

    assert fit.guarantee
    assert fit.guarantee.loss == "weighted squared error of the fitted values"


def test_prediction_at_column_means_is_minimax_without_dominating(rng):
    X, y = rng.normal(size=(20, 6)) + 3, rng.normal(size=20)

    fit = mw.regress(X, y, sigma=1.0, metric="noise")
    guarantee = fit.predictive(X.mean(axis=0)).guarantee

    assert (guarantee.minimax, guarantee.dominates, fit.guarantee.dominates) == (True, False, True)


def test_estimated_noise_with_intercept_is_guaranteed_only_for_estimation(rng):
    X, y = rng.normal(size=(20, 6)), rng.normal(size=20)

    fit = mw.regress(X, y, metric="noise")

    assert fit.guarantee
    assert not fit.predictive(X).guarantee
