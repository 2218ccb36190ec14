"""The identities of George, Liang and Xu. One side of each comes from the closed form below."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import meanwise as mw

PRIORS = [mw.Harmonic(), mw.Strawderman(a=0.5, variance=1.0), mw.Strawderman(a=2.5, variance=3.0)]
DIM = 6


def compute_harmonic_log_marginal(squares, variance):
    """The integral of N(z; 0, (variance + s) I) over s, where ``|z|^2 = squares``."""
    k, half = DIM / 2 - 1, squares / variance / 2
    integral = special.gamma(k) * special.gammainc(k, half) / half**k
    return np.log(variance * integral) - DIM / 2 * math.log(2 * math.pi * variance)


def compute_expectation(function, distance, variance):
    """The mean of ``function(|Z|^2)`` for ``Z ~ N(mu, variance I)``."""
    nodes, weights = np.polynomial.legendre.leggauss(120)
    top = distance / math.sqrt(variance) + 12
    length = (nodes + 1) * top / 2
    density = 2 * length * stats.ncx2.pdf(length**2, DIM, distance**2 / variance)
    return top / 2 * weights @ (density * function(variance * length**2))


def build_axis_points(squares):
    return np.sqrt(squares)[:, None] * np.eye(1, DIM)


def compute_expected_log_marginal(distance, variance):
    return compute_expectation(
        lambda t: compute_harmonic_log_marginal(t, variance), distance, variance
    )


def compute_quadratic_gain(prior, distance, variance=1.0):
    return DIM * variance - mw.risk.quadratic(prior, dim=DIM, distance=distance, variance=variance)


def compute_kl_gain(prior, distance, vx, vy):
    risk = mw.risk.kl(prior, dim=DIM, distance=distance, variance=vx, future_variance=vy)
    return DIM / 2 * math.log(1 + vx / vy) - risk


def test_marginal_and_its_derivatives_match_the_closed_form(rng):
    z, step = rng.normal(size=DIM), 1e-3
    center = compute_harmonic_log_marginal(z @ z, 0.7)
    up, down = (
        compute_harmonic_log_marginal(np.square(z + sign * step * np.eye(DIM)).sum(axis=1), 0.7)
        - center
        for sign in (1, -1)
    )

    actual = mw.risk.marginal(mw.Harmonic(), z, variance=0.7)

    assert actual.log_value == pytest.approx(center, rel=1e-12)
    assert_allclose(actual.gradient, (up - down) / (2 * step), rtol=1e-5)
    for power, laplacian in ((1, actual.laplacian), (0.5, actual.sqrt_laplacian)):
        second = (np.expm1(power * up) + np.expm1(power * down)).sum() / step**2
        assert laplacian == pytest.approx(second, rel=1e-5)


def test_section_1_posterior_mean_is_x_plus_the_gradient_of_log_m(rng):
    x, steps = 2 * rng.normal(size=DIM), 1e-5 * np.eye(DIM)
    up, down = (
        compute_harmonic_log_marginal(np.square(x + s).sum(axis=1), 4.0) for s in (steps, -steps)
    )

    assert_allclose(mw.shrink(x, se=2.0, toward=0).estimate, x + 4 * (up - down) / 2e-5, rtol=1e-7)


@pytest.mark.parametrize("prior", PRIORS)
def test_section_1_both_unbiased_estimates_give_the_true_gain(prior):
    # The loss itself, integrated over x: its first coordinate, and the length of the others.
    distance = 2.0
    first, first_weights = special.roots_hermitenorm(40)
    rest, rest_weights = special.roots_genlaguerre(30, (DIM - 1) / 2 - 1)
    x = np.zeros((40, 30, DIM))
    x[..., 0], x[..., 1] = distance + first[:, None], np.sqrt(2 * rest)
    m = mw.risk.marginal(prior, x)

    def mean(values):
        return first_weights @ values @ rest_weights / (first_weights.sum() * rest_weights.sum())

    gain = DIM - mean(np.square(x + m.gradient - distance * np.eye(1, DIM)).sum(axis=-1))

    assert mean(np.square(m.gradient).sum(axis=-1) - 2 * m.laplacian) == pytest.approx(gain)
    assert mean(-4 * m.sqrt_laplacian) == pytest.approx(gain)
    assert compute_quadratic_gain(prior, distance) == pytest.approx(gain)


@pytest.mark.parametrize(("vx", "vy"), [(1.0, 1.0), (3.0, 0.2), (0.1, 5.0)])
def test_section_3_plug_in_loses_to_uniform_which_loses_to_shrinkage(vx, vy):
    options = {"dim": DIM, "variance": vx, "future_variance": vy}
    distance = math.sqrt(vx) * np.array([0.0, 1.0, 3.0, 10.0, 30.0])

    uniform = mw.risk.kl(mw.Uniform(), distance=distance, **options)

    assert np.all(mw.risk.kl_plug_in(**options) > uniform)
    for prior in (mw.Harmonic(), mw.Strawderman(a=0.5)):
        assert np.all(mw.risk.kl(prior, distance=distance, **options) < uniform)


def test_section_3_risks_are_the_expected_losses_of_the_densities():
    # Both log densities are quadratic in x and y, so the mean over four corners is exact.
    se, future_se, losses = 1.5, 0.5, np.zeros(2)
    for x in (-se, se):
        s = mw.shrink([x], se=se, prior=mw.Uniform())
        for i, density in enumerate((s.plug_in(se=future_se), s.predictive(se=future_se))):
            y = np.array([[-future_se], [future_se]])
            losses[i] += np.mean(stats.norm.logpdf(y[:, 0], 0, future_se) - density.logpdf(y)) / 2

    options = {"dim": 1, "variance": se**2, "future_variance": future_se**2}
    assert mw.risk.kl_plug_in(**options) == pytest.approx(losses[0])
    assert mw.risk.kl(mw.Uniform(), distance=0, **options) == pytest.approx(losses[1])


@pytest.mark.parametrize("far", [1.0, 30.0])
def test_section_4_predictive_is_a_ratio_of_marginals(far, rng):
    (x, y), vx, vy = rng.normal(size=(2, DIM)) * [[1], [far]], 2.0, 0.5
    w, vw = (vy * x + vx * y) / (vx + vy), vx * vy / (vx + vy)
    ratio = compute_harmonic_log_marginal(w @ w, vw) - compute_harmonic_log_marginal(x @ x, vx)

    actual = mw.shrink(x, se=vx**0.5, toward=0).predictive(se=vy**0.5).logpdf(y)

    assert actual == pytest.approx(ratio + stats.norm.logpdf(y, x, (vx + vy) ** 0.5).sum(), 1e-12)


@pytest.mark.parametrize("distance", [0.5, 4.0])
def test_section_4_gain_is_a_difference_of_expected_log_marginals(distance):
    difference = compute_expected_log_marginal(distance, 0.4) - compute_expected_log_marginal(
        distance, 2.0
    )

    assert compute_kl_gain(mw.Harmonic(), distance, 2.0, 0.5) == pytest.approx(difference, rel=1e-9)


@pytest.mark.parametrize("distance", [0.5, 4.0])
def test_sections_5_and_7_derivative_of_the_expected_log_marginal(distance):
    up, down = (compute_expected_log_marginal(distance, 1 + step) for step in (1e-4, -1e-4))
    derivative = (up - down) / 2e-4

    def compute_both_forms(squares):
        m = mw.risk.marginal(mw.Harmonic(), build_axis_points(squares))
        return np.stack([m.laplacian - np.square(m.gradient).sum(axis=1) / 2, 2 * m.sqrt_laplacian])

    for form in (0, 1):
        actual = compute_expectation(
            lambda t, form=form: compute_both_forms(t)[form], distance, 1.0
        )
        assert actual == pytest.approx(derivative, rel=1e-6)
    assert compute_quadratic_gain(mw.Harmonic(), distance) == pytest.approx(
        -2 * derivative, rel=1e-6
    )


def test_section_5_marginal_solves_the_heat_equation(rng):
    z, prior = rng.normal(size=DIM), mw.Strawderman(a=0.5)
    up, down = (mw.risk.marginal(prior, z, variance=2 + h).log_value for h in (1e-4, -1e-4))

    laplacian = mw.risk.marginal(prior, z, variance=2.0).laplacian

    assert laplacian / 2 == pytest.approx((up - down) / 2e-4, rel=1e-6)


def integrate_over_variances(function, vx, vy):
    """Half the integral of ``function(v) / v^2`` from vw to vx."""
    scaled = np.vectorize(lambda v: function(v) / v**2)
    return integrate.fixed_quad(scaled, vx * vy / (vx + vy), vx, n=12)[0] / 2


@pytest.mark.parametrize("prior", PRIORS)
def test_section_7_kl_gain_is_an_integral_of_quadratic_gains(prior):
    integral = integrate_over_variances(lambda v: compute_quadratic_gain(prior, 2.0, v), 1.0, 0.7)

    assert compute_kl_gain(prior, 2.0, 1.0, 0.7) == pytest.approx(integral, rel=1e-8)


def test_section_8_excess_average_risks_are_linked_in_the_same_way():
    # Under the prior N(0, tau I), the Bayes rules and their average risks have closed forms.
    tau, vx, vy = 1.5, 1.0, 2.0
    nodes, weights = special.roots_genlaguerre(14, DIM / 2 - 1)
    options = {"dim": DIM, "distance": np.sqrt(2 * tau * nodes)}

    def compute_excess_risk(v):
        risks = mw.risk.quadratic(mw.Harmonic(), variance=v, **options)
        return np.average(risks, weights=weights) - DIM * v * tau / (v + tau)

    risks = mw.risk.kl(mw.Harmonic(), variance=vx, future_variance=vy, **options)
    bayes = DIM / 2 * math.log(1 + vx * tau / (vx + tau) / vy)

    excess = np.average(risks, weights=weights) - bayes
    assert excess == pytest.approx(integrate_over_variances(compute_excess_risk, vx, vy), rel=1e-6)


@pytest.mark.parametrize("dim", [3, 50, 10**6])
def test_harmonic_risk_at_the_target_and_far_from_it(dim):
    near, far = mw.risk.quadratic(mw.Harmonic(), dim=dim, distance=[0, 300 * dim**0.5], variance=2)

    assert near == pytest.approx(4.0, rel=1e-6)
    assert 2 * dim - far == pytest.approx(4 * (dim - 2) ** 2 / (9e4 * dim), rel=1e-3)


def test_section_13_harmonic_density_leans_toward_zero():
    x = 3 * np.eye(1, 5)[0]
    ours, uniform = (
        mw.shrink(x, se=1.0, prior=prior, toward=0).predictive(se=0.2**0.5)
        for prior in (mw.Harmonic(), mw.Uniform())
    )
    y = np.linspace(0, 2, 21)[:, None] * x

    assert np.all(np.diff(ours.logpdf(y) - uniform.logpdf(y)) < 0)
