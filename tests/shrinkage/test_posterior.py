"""Every summary of the posterior and the predictive, against dense conditioning."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import meanwise as mw
from shrinkage.dense_reference import DenseReference


def draw_covariance(size, rng):
    root = rng.normal(size=(size, 2 * size))
    return root @ root.T / (2 * size)


@pytest.mark.parametrize("df", [None, 7.0])
@pytest.mark.parametrize("a", [2.0, 0.5])
@pytest.mark.parametrize("form", ["equal", "unequal", "dense"])
@pytest.mark.parametrize("flat_count", [0, 2])
def test_posterior_matches_dense_conditioning(form, flat_count, a, df, rng):
    size = 9
    cov, future, metric = (draw_covariance(size, rng) for _ in range(3))
    if form != "dense":
        cov, future, metric = (np.diag(m.diagonal() ** 3) for m in (cov, future, metric))
    if form == "equal":
        cov, metric = 0.6 * np.eye(size), np.eye(size)
    (x, y), flat = 1.5 * rng.normal(size=(2, size)), rng.normal(size=(size, flat_count))
    direct, noise = (
        DenseReference(x, cov, metric, flat, a=a, df=df),
        {"variances": future.diagonal()},
    )

    prior = mw.Harmonic() if a == 2 else mw.Strawderman(a, variance=1.0)
    s = mw.shrink(x, cov=cov, df=df, prior=prior, toward=mw.Subspace(flat), metric=metric)
    p = s.predictive(cov=future)

    assert_allclose([s.estimate, s.sd], direct.compute_moments(), atol=1e-9)
    assert_allclose(s.prob_positive, 1 - direct.cdf(0.0), atol=1e-9)
    assert_allclose(direct.cdf(s.interval(0.9).low), 0.05, atol=1e-9)
    assert_allclose([p.mean, p.sd], direct.compute_moments(**noise), atol=1e-9)
    assert_allclose(p.cdf(y), direct.cdf(y, **noise), atol=1e-9)
    assert_allclose(np.exp(p.marginal_logpdf(y)), direct.pdf(y, **noise), atol=1e-9)
    assert_allclose(direct.cdf(p.ppf(0.99), **noise), 0.99, atol=1e-9)
    assert p.logpdf(y) == pytest.approx(direct.logpdf(y, future), abs=1e-8)


def test_quadrature_finds_both_modes():
    x, variances = np.r_[np.ones(7), 750], np.r_[np.ones(7), 1e4]
    direct = DenseReference(x, np.diag(variances), np.eye(8), np.empty((8, 0)))

    s = mw.shrink(x, se=np.sqrt(variances), toward=0, metric="equal")

    assert_allclose([s.estimate, s.sd], direct.compute_moments(), rtol=1e-8)
    assert_allclose(direct.cdf(s.interval(0.5).high), 0.75, rtol=1e-8)


def test_user_density_reproduces_strawderman(rng):
    x, own = 2 * rng.normal(size=7), mw.ScaleMixture(lambda s: -1.5 * np.log1p(s), variance=2.0)
    direct = DenseReference(x, np.eye(7), 2 * np.eye(7), np.empty((7, 0)), a=0.5)

    s = mw.shrink(x, se=1.0, prior=own, toward=0)

    assert_allclose([s.estimate, s.sd], direct.compute_moments(), rtol=1e-9)


@pytest.mark.parametrize("df", [None, 1.0, 5.0])
@pytest.mark.parametrize(("size", "spread"), [(300, 1.0), (6000, 0.0)])
def test_many_units_agree_with_a_plain_grid(size, spread, df, rng):
    """Many units are pooled, the rule is shortened, and from 5,000 on tables replace the cdf."""
    se = np.exp(rng.uniform(-2, 2, size))
    x = rng.normal(size=size) * np.hypot(se, spread)
    scale = np.exp(np.arange(-3, 2, 0.02) if spread else np.arange(-36, -2, 0.1))[:, None]
    total = se**2 + scale
    squares, df_posterior = (x * x / total).sum(axis=1), np.inf if df is None else size + df - 2
    deviance = squares if df is None else df_posterior * np.log(df + squares)
    logs = np.log(scale[:, 0]) - (np.log(total).sum(axis=1) + deviance) / 2
    weights, keep = np.exp(logs - logs.max()), (scale / total)[:, :40]
    noise = 1.0 if df is None else (df + squares[:, None]) / df_posterior
    distribution = stats.t(df_posterior, keep * x[:40], np.sqrt(keep * noise) * se[:40])

    s = mw.shrink(x, se=se, df=df, toward=mw.Mixture([0, 0]), metric="equal")

    assert_allclose(s.estimate[:40], np.average(keep * x[:40], 0, weights), rtol=1e-8)
    for end, level in zip(s.interval(), (0.025, 0.975), strict=True):
        actual = np.average(distribution.cdf(end[:40]), 0, weights)
        assert_allclose(actual, level, atol=5e-6 if size > 5000 else 1e-9)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"df": 6, "metric": "equal"},
        {"toward": mw.Mixture([0.0, "mean"]), "metric": np.eye(9) + 0.5},
    ],
)
def test_draws_follow_the_quadrature(options, rng):
    s = mw.shrink(2 * rng.normal(size=9), se=rng.uniform(0.5, 2, 9), **options)
    p = s.predictive(se=0.3)

    truths, futures = s.rvs(20_000, rng=1), p.rvs(20_000, rng=2)

    assert np.all(np.abs(truths.mean(axis=0) - s.estimate) < 4 * s.sd / 20_000**0.5)
    assert_allclose(truths.std(axis=0), s.sd, rtol=0.03)
    levels = np.array([[0.05], [0.5], [0.9]])
    below = (futures[:, None] < p.ppf(levels)).mean(axis=0)
    assert np.abs(below - levels).max() < 0.014


def test_draws_follow_the_joint_density(rng):
    # For any density q, the mean of q(y) / p(y) over draws from p is 1.
    p = mw.shrink(rng.normal(size=5), se=1.0).predictive(se=0.5)
    y = p.rvs(20_000, rng=0)

    ratios = np.exp(stats.norm.logpdf(y, p.mean, 0.8 * p.sd).sum(axis=1) - p.logpdf(y))

    assert ratios.mean() == pytest.approx(1, abs=4 * ratios.std() / 20_000**0.5)


def test_batches_equal_their_members(rng):
    p = mw.shrink(rng.normal(size=9), se=rng.uniform(0.5, 2, 9)).predictive()
    y = rng.normal(size=(2, 3, 9)) * [[1], [3], [100]]

    for method in (p.logpdf, p.marginal_logpdf, p.cdf):
        assert_allclose(method(y), [[method(row) for row in rows] for rows in y], rtol=1e-10)
    assert p.rvs((2, 3), rng=0).shape == y.shape


def test_uniform_prior_with_df_is_student_t():
    p = mw.shrink([1.0, 4.0], se=[3.0, 0.6], df=4, prior=mw.Uniform()).predictive(se=[4.0, 0.8])

    assert_allclose(p.interval(0.9), stats.t.interval(0.9, 4, [1, 4], [5, 1]))
    assert p.logpdf([0, 0]) == pytest.approx(
        stats.multivariate_t([1, 4], np.diag([25, 1]), 4).logpdf([0, 0])
    )


def test_rank_intervals_separate_only_what_the_data_separate():
    s = mw.shrink([100.0, 0.0, 0.1, -0.1, -100.0], se=1.0)

    assert_allclose(s.rank_interval(), [[1, 2, 2, 2, 5], [1, 4, 4, 4, 5]])


def test_wide_subspace_matches_the_dense_model(rng):
    """With 17 columns and pooled units, the diagonal model uses matrix products and LAPACK."""
    basis, se = np.eye(17)[np.arange(90) % 17], rng.uniform(0.5, 2, 90)
    x, options = rng.normal(0, np.hypot(1, se)), {"toward": mw.Subspace(basis), "metric": "equal"}
    nearly_diagonal = np.diag(se**2) + 1e-13
    expected = mw.shrink(x, cov=nearly_diagonal, **options)

    actual = mw.shrink(x, se=se, **options)

    assert_allclose([actual.estimate, actual.sd], [expected.estimate, expected.sd], atol=1e-8)
    assert_allclose(actual.predictive().logpdf([x, -x]), expected.predictive().logpdf([x, -x]))


@pytest.mark.parametrize("level", [0.5 - 1e-4, 0.5 + 1e-4])
def test_quantile_inverts_cdf_between_distant_modes(level):
    # The two targets have equal weights, and the unit without data follows either one.
    offsets = np.array([1.0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 500])
    toward = mw.Mixture([offsets, -offsets])
    predictive = mw.shrink(np.zeros(13), se=[1.0] * 12 + [np.inf], toward=toward).predictive(se=1.0)

    assert_allclose(predictive.cdf(predictive.ppf(level)), level, atol=1e-9)
