"""`guarantee` claims what is proved, and no more."""

import numpy as np
import pytest
from scipy.linalg import helmert

import meanwise as mw

SE = np.linspace(1, 1.5, 8)
SKEWED = np.r_[10.0, np.ones(7)]


def fit_cosines(size=8, **options):
    return mw.shrink(np.cos(np.arange(size)), **({"se": 1.0} | options))


@pytest.mark.parametrize(
    ("size", "prior", "minimax", "admissible", "proper"),
    [
        (2, mw.Uniform(), True, True, False),
        (3, mw.Uniform(), True, False, False),
        (3, mw.Harmonic(), True, True, False),
        (5, mw.Strawderman(0.5), True, True, True),
        (6, mw.Strawderman(0.0), True, True, True),
        (4, mw.Strawderman(0.5), False, True, True),
        (5, mw.Strawderman(0.4), False, True, True),
        (5, mw.Strawderman(0.5, variance=0.1), None, True, True),
        (8, mw.Strawderman(3.0, variance=0.1), True, None, False),
        (8, mw.ScaleMixture(np.zeros_like), None, None, None),
    ],
)
def test_spherical_priors_have_the_published_properties(size, prior, minimax, admissible, proper):
    s = fit_cosines(size, prior=prior, toward=0)

    for actual in (s.guarantee, s.predictive().guarantee):
        assert (actual.minimax, actual.admissible, actual.proper) == (minimax, admissible, proper)


@pytest.mark.parametrize("dim", [3, 5, 8])
@pytest.mark.parametrize("a", [-1.5, 0.0, 0.5, 1.0, 2.0])
def test_status_agrees_with_the_exact_risk(dim, a):
    distance = np.geomspace(1, 100, 12)

    worst = mw.risk.quadratic(mw.Strawderman(a), dim=dim, distance=distance).max()

    assert fit_cosines(dim, prior=mw.Strawderman(a), toward=0).guarantee.minimax == (
        worst < dim + 1e-9
    )


@pytest.mark.parametrize(
    ("options", "status", "loss"),
    [
        ({}, "guaranteed", "total squared error"),
        ({"se": SE}, "not guaranteed", "total squared error in units of the noise"),
        ({"se": SE, "metric": "noise"}, "guaranteed", "total squared error in units of the noise"),
        ({"se": SE, "metric": SE**4}, "guaranteed", "total squared error"),
        ({"se": SKEWED, "metric": "equal"}, "not minimax", None),
        ({"toward": mw.Mixture([0, "mean"])}, "guaranteed", None),
        ({"toward": mw.Mixture([0, 1]), "prior": mw.Strawderman()}, "not guaranteed", None),
        ({"toward": 0, "df": 6}, "guaranteed", None),
        ({"toward": 0, "df": 3}, "not minimax", None),
        ({"df": 20}, "guaranteed", None),
        ({"df": 5}, "not minimax", None),
        ({"toward": 0, "df": 20, "prior": mw.Strawderman()}, "not guaranteed", None),
    ],
)
def test_estimation_status_and_loss_follow_the_options(options, status, loss):
    actual = fit_cosines(**options).guarantee

    assert (actual.status, actual.loss) == (status, loss or actual.loss)


def test_the_necessary_condition_is_not_taken_for_sufficient():
    se = np.sqrt(np.r_[np.ones(7), np.full(3, 1e-3)])

    assert fit_cosines(10, se=se, toward=0, metric="equal").guarantee.status == "not guaranteed"


def test_the_default_names_the_setting_that_has_a_proof():
    assert "metric='noise'" in fit_cosines(se=SE).guarantee.reason


def test_prediction_needs_the_metric_that_matches_the_future_noise():
    assert fit_cosines(se=SE, metric="noise").predictive(se=3 * SE).guarantee
    assert not fit_cosines(se=SE, metric="noise").predictive(se=1.0).guarantee
    assert fit_cosines(se=SE, metric=SE**4 / (SE**2 + 1)).predictive(se=1.0).guarantee
    assert fit_cosines().plug_in().guarantee.minimax is False


def test_only_uncertain_directions_make_the_uniform_prior_inadmissible(rng):
    X = rng.normal(size=(12, 4))
    baseline = mw.regress(X, rng.normal(size=12), prior=mw.Uniform(), sigma=1.0)

    assert fit_cosines(4, se=[0, 0, 1, 1], prior=mw.Uniform()).guarantee.admissible
    assert baseline.predictive(X[[0, 0, 1, 1]]).guarantee.admissible
    assert baseline.predictive(X[:3]).guarantee.admissible is False


@pytest.mark.parametrize("options", [{"metric": "noise"}, {"prior": mw.Harmonic(), "toward": 0}])
@pytest.mark.parametrize("size", [6, 50])
def test_stderrs_computed_from_rates_are_never_guaranteed(options, size, rng):
    rates = rng.binomial(100, np.linspace(0.05, 0.3, size)) / 100

    guarantee = mw.shrink(rates, se=np.sqrt(rates * (1 - rates) / 100), **options).guarantee

    assert (guarantee.status, guarantee.dominates) == ("not guaranteed", None)
    assert "depend on the estimates" in guarantee.reason


def test_prediction_at_the_column_means_is_minimax_without_dominating(rng):
    X, y = rng.normal(size=(30, 5)), rng.normal(size=30)
    shrunk, uniform = (
        mw.regress(X, y, sigma=1.0, metric="noise", prior=prior).predictive(X.mean(axis=0)[None])
        for prior in (mw.Harmonic(), mw.Uniform())
    )

    assert shrunk.logpdf([2.0]) == pytest.approx(uniform.logpdf([2.0]), abs=1e-12)
    assert (shrunk.guarantee.minimax, shrunk.guarantee.dominates) == (True, False)


def test_flat_directions_keep_the_guarantee_for_estimation_with_estimated_noise(rng):
    x, contrasts = rng.normal(size=8), helmert(8)
    toward_mean = mw.shrink(x, se=1.0, df=10, toward="mean")
    toward_point = mw.shrink(contrasts @ x, se=1.0, df=10, toward=0)

    assert contrasts @ toward_mean.estimate == pytest.approx(toward_point.estimate)
    assert toward_mean.guarantee.status == toward_point.guarantee.status == "guaranteed"
    assert toward_mean.predictive().guarantee.status == "not guaranteed"
    assert mw.regress(rng.normal(size=(30, 5)), rng.normal(size=30), metric="noise").guarantee


@pytest.mark.parametrize("prior", [mw.Uniform(), mw.Harmonic(), mw.Strawderman(0.5)])
def test_dominates_agrees_with_the_exact_risk_at_the_target(prior):
    expected = bool(mw.risk.quadratic(prior, dim=8, distance=0.0) < 8 - 1e-9)

    result = fit_cosines(prior=prior, toward=0)

    assert result.guarantee.dominates is result.predictive().guarantee.dominates is expected
