"""Figures from high-precision quadrature, through the public API.

Each table of reference.json has a row per case: the inputs, and then the figures. These were
computed in mpmath by integrating over the prior's scale s, with density ``(1 + s) ** (a - 2)``,
and are rounded to doubles. The spherical cases give x and y by their inner products xx, xy and yy;
v0 is the prior's variance, and v, vx and vy are those of the noise.
"""

import json
import math
from pathlib import Path

import numpy as np
import pytest

import meanwise as mw
from meanwise._risk.isotropic import compute_factor_moments

TABLES = json.loads((Path(__file__).parent / "reference.json").read_text())


def parametrize_cases(name):
    given, figures, rows = TABLES[name].values()
    values = [
        (
            dict(zip(given, row, strict=False)),
            dict(zip(figures, map(np.array, row[len(given) :]), strict=True)),
        )
        for row in rows
    ]
    return pytest.mark.parametrize(("given", "expected"), values, ids=range(len(rows)))


def assert_close(actual, expected, extra=0.0):
    assert np.all(np.abs(actual - expected) <= 1e-10 * np.maximum(1, np.abs(expected)) + extra)


def build_prior(given):
    return mw.Harmonic() if given["a"] == 2 else mw.Strawderman(given["a"], given.get("v0", 1.0))


def pad_with_zeros(size, *leading):
    vector = np.zeros(size)
    vector[: len(leading)] = leading
    return vector


def build_subspace(target):
    return mw.Subspace(np.transpose(target["basis"]), offset=target["offset"])


@parametrize_cases("spherical estimate")
def test_spherical_estimate_matches_reference(given, expected):
    length, variance = math.sqrt(given["xx"]), given["v"]

    s = mw.shrink(
        pad_with_zeros(given["p"], length), se=variance**0.5, prior=build_prior(given), toward=0
    )
    ratio, squares = given["v0"] / variance, np.array([given["xx"] / variance])
    inside = compute_factor_moments(build_prior(given), given["p"], ratio, squares)

    assert s.estimate[0] == pytest.approx(expected["keep"] * length, rel=1e-10, abs=0)
    assert s.sd[1] ** 2 == pytest.approx(expected["keep"] * variance, rel=1e-10, abs=0)
    spread = expected["keep"] * variance + expected["var_shrink"] * given["xx"]
    assert s.sd[0] ** 2 == pytest.approx(spread, rel=1e-10, abs=0)
    assert_close(s.sure, expected["sure"])
    assert inside.shrinkage[0] == pytest.approx(expected["shrink"], rel=1e-10, abs=0)
    assert inside.variance[0] == pytest.approx(expected["var_shrink"], rel=1e-10, abs=0)


@parametrize_cases("spherical density")
def test_spherical_density_matches_reference(given, expected):
    size, length = given["p"], math.sqrt(given["xx"])
    along = given["xy"] / length if length else 0.0
    across = math.sqrt(given["yy"] - along**2)
    total = given["vx"] + given["vy"]
    gap = (along - length) ** 2 + across**2
    uniform = -size / 2 * math.log(2 * math.pi * total) - gap / (2 * total)

    s = mw.shrink(
        pad_with_zeros(size, length), se=given["vx"] ** 0.5, prior=build_prior(given), toward=0
    )
    actual = s.predictive(se=given["vy"] ** 0.5).logpdf(pad_with_zeros(size, along, across))

    assert_close(actual, expected["logpdf"])
    assert_close(actual - uniform, expected["log_ratio"], extra=1e-14 * size)


@parametrize_cases("spherical quantile")
def test_spherical_quantile_matches_reference(given, expected):
    x = pad_with_zeros(given["p"], given["xi"], math.sqrt(given["xx"] - given["xi"] ** 2))

    s = mw.shrink(x, se=given["vx"] ** 0.5, prior=build_prior(given), toward=0)

    assert_close(s.predictive(se=given["vy"] ** 0.5).ppf(given["prob"])[0], expected["quantile"])


@parametrize_cases("subspace")
def test_subspace_matches_reference(given, expected):
    toward = build_subspace(given["target"])

    s = mw.shrink(given["x"], se=given["vx"] ** 0.5, prior=build_prior(given), toward=toward)

    assert_close(s.estimate, expected["mean"])
    assert_close(s.sure, expected["sure"])
    assert_close(s.predictive(se=given["vy"] ** 0.5).logpdf(given["y"]), expected["logpdf"])


@parametrize_cases("unequal noise")
def test_unequal_noise_matches_reference(given, expected):
    toward = mw.Subspace(np.transpose(given["basis"]))

    s = mw.shrink(
        given["x"],
        se=np.sqrt(given["vx"]),
        prior=build_prior(given),
        toward=toward,
        metric=given["q"],
    )

    assert_close(s.estimate, expected["mean"])
    assert_close(s.sd**2, expected["var"])
    assert_close(s.sure, expected["sure"])
    assert_close(s.predictive(se=np.sqrt(given["vy"])).logpdf(given["y"]), expected["logpdf"])


@parametrize_cases("unequal noise")
def test_dense_covariances_are_rotated_diagonal_ones(given, expected, rng):
    size = len(given["x"])
    rotation = np.linalg.qr(rng.normal(size=(size, size)))[0]
    vx, vy, q = ((rotation * given[name]) @ rotation.T for name in ("vx", "vy", "q"))
    toward = mw.Subspace(rotation @ np.reshape(given["basis"], (-1, size)).T)

    s = mw.shrink(rotation @ given["x"], cov=vx, prior=build_prior(given), toward=toward, metric=q)

    assert_close(s.estimate @ rotation, expected["mean"], extra=1e-8)
    assert s.sure == pytest.approx(expected["sure"], rel=1e-8)
    assert_close(s.predictive(cov=vy).logpdf(rotation @ given["y"]), expected["logpdf"], extra=1e-8)


@parametrize_cases("mixture of targets")
def test_mixture_of_targets_matches_reference(given, expected):
    toward = mw.Mixture([build_subspace(target) for target in given["targets"]], given["weights"])

    s = mw.shrink(given["x"], se=given["vx"] ** 0.5, prior=build_prior(given), toward=toward)

    assert_close(s.target_weights, expected["post_weights"])
    assert_close(s.estimate, expected["mean"])
    assert_close(s.sure, expected["sure"])
    assert_close(s.predictive(se=given["vy"] ** 0.5).logpdf(given["y"]), expected["logpdf"])


@parametrize_cases("quadratic risk")
def test_quadratic_risk_matches_reference(given, expected):
    distance = math.sqrt(given["mm"])

    risk = mw.risk.quadratic(
        build_prior(given), dim=given["p"], distance=distance, variance=given["v"]
    )

    assert risk == pytest.approx(expected["risk"], rel=1e-10)
    assert_close(given["p"] * given["v"] - risk, expected["gain"])


@parametrize_cases("kl risk")
def test_kl_risk_matches_reference(given, expected):
    options = {"dim": given["p"], "variance": given["vx"], "future_variance": given["vy"]}

    risk = mw.risk.kl(build_prior(given), distance=math.sqrt(given["mm"]), **options)

    assert risk == pytest.approx(expected["risk"], rel=1e-10)
    assert_close(mw.risk.kl(mw.Uniform(), distance=0, **options) - risk, expected["gain"])


@parametrize_cases("regression")
def test_regression_matches_reference(given, expected):
    old, new, flat = np.array(given["A"]), np.array(given["B"]), given["n_flat"]
    metrics = {"identity": np.eye(old.shape[1]), "g": "noise", "matched": mw.MatchedTo(new)}
    options = {"intercept": False, "unshrunk": range(flat)}
    options["sigma"] = given["sigma2"] and given["sigma2"] ** 0.5
    prior = build_prior(given)
    if given["c"] == 0:  # A user's own density gets the prior 1 / sigma.
        prior = mw.ScaleMixture(lambda s: (given["a"] - 2) * np.log1p(s), variance=given["v0"])

    fit = mw.regress(old, given["x"], prior=prior, metric=metrics[given["metric"]], **options)
    baseline = mw.regress(old, given["x"], prior=mw.Uniform(), **options)

    assert_close(fit.coef, expected["coef"])
    assert_close(fit.predictive(new).logpdf(given["y"]), expected["logpdf"])
    assert_close(baseline.predictive(new).logpdf(given["y"]), expected["logpdf_uniform"])
