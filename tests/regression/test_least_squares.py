"""Under the uniform prior: NIST's certified values, and statsmodels' intervals."""

import mpmath
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import meanwise as mw


def fit_least_squares(X, y, **options):
    return mw.regress(X, y, prior=mw.Uniform(), **options)


def get_coefficients(fit):
    return np.r_[fit.intercept, fit.coef]


def build_powers(x, degree):
    return x[:, None] ** np.arange(1, degree + 1)


def test_nist_longley():
    data = sm.datasets.longley.load_pandas()
    certified = [-3482258.63459582, 15.0618722713733, -0.358191792925910e-1, -2.02022980381683]
    certified += [-1.03322686717359, -0.511041056535807e-1, 1829.15146461355]

    fit = fit_least_squares(data.exog, data.endog)

    assert_allclose(get_coefficients(fit), certified, rtol=1e-12)
    assert fit.sigma == pytest.approx(304.854073561965, rel=1e-11)


@pytest.mark.parametrize("ratio", [1.0, 0.1])
def test_nist_wampler_1_and_2(ratio):
    X, certified = build_powers(np.arange(21.0), 5), ratio ** np.arange(6)

    fit = fit_least_squares(X, (1 + X @ certified[1:]).round(5))

    assert_allclose(get_coefficients(fit), certified, rtol=1e-10)


def test_nist_no_intercept():
    fit = fit_least_squares(np.arange(60, 71), np.arange(130, 141), intercept=False)

    assert_allclose([fit.coef[0], fit.sigma], [2.07438016528926, 3.56753034006338], rtol=1e-13)


@pytest.mark.parametrize("copies", [1, 1000])
def test_polynomial_as_ill_conditioned_as_filip_matches_mpmath(copies, rng):
    """With copies of the rows the solution is the same, but comes from Gram matrices."""
    x = rng.uniform(-9, -3, 60)
    X, y = build_powers(x, 10), np.tanh(x + 6) + 0.01 * rng.normal(size=60)
    with mpmath.workdps(60):
        design = mpmath.matrix(np.c_[np.ones(60), X].tolist())
        expected = mpmath.lu_solve(design.T * design, design.T * mpmath.matrix(y.tolist()))

    fit = fit_least_squares(np.tile(X, (copies, 1)), np.tile(y, copies))

    assert_allclose(get_coefficients(fit), list(map(float, expected)), rtol=1e-7)


@pytest.mark.parametrize("weighted", [False, True])
def test_intervals_match_statsmodels(weighted, rng):
    X, X_new = rng.normal(size=(2, 15, 4)) + 3
    y = X @ [1, 0, -2, 0.5] + rng.normal(size=15)
    weights, new_weights = rng.uniform(1, 9, (2, 15)) if weighted else np.ones((2, 15))
    peer = sm.WLS(y, sm.add_constant(X), weights).fit()
    prediction = peer.get_prediction(sm.add_constant(X_new), weights=new_weights)

    fit = fit_least_squares(X, y, weights=weights if weighted else None)
    interval = fit.predictive(X_new, weights=new_weights).interval(0.9)

    assert_allclose(fit.to_frame()[["low", "high"]], peer.conf_int(0.05))
    assert_allclose(np.transpose(interval), prediction.conf_int(obs=True, alpha=0.1))


@pytest.mark.parametrize("condition", [1.0, 100.0, 1e6])
def test_exact_fit_of_many_columns_keeps_its_digits(condition, rng):
    rotation = np.linalg.qr(rng.normal(size=(40, 40)))[0]
    X = rng.normal(size=(120, 40)) * np.geomspace(1, 1 / condition, 40) @ rotation
    expected = rng.normal(size=40)

    assert_allclose(mw.regress(X, X @ expected).coef, expected, atol=3e-14 * condition)
