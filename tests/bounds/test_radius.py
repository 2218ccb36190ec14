"""Theorems 1 and 2 of docs/methods/proved-radius.md, and `radius` and `sample_size`."""

import math
import pickle

import mpmath as mp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.stats import binom

import meanwise as mw
from meanwise._bounds import sequential
from meanwise._bounds.concentration import compute_coefficient, compute_directional_constants
from meanwise._bounds.fixed import evaluate_theorem, plan_fixed_sample
from meanwise._bounds.moments import UnitMoments
from meanwise.bounds import radius, sample_size

MOMENTS = [mw.Moments(1.0), mw.Moments(100.0, 1.0), mw.Moments(1e6, 1.0), mw.NormMoment(1.5, 2.0)]
DELTAS = st.integers(1, 60).map(lambda k: 10 ** (-k / 4))


def compute_reference_coefficient(order, v, is_single_column, mu, beta, eta):
    """Return C(eta) for T = 1. test_lemmas.py checks a and b."""
    mu, eta, p = mp.mpf(mu), mp.mpf(eta), mp.mpf(order)
    kappa = eta * mu**2 / (mu - eta) ** 2 + (0 if is_single_column else mu**2 / (2 * beta))
    c = mp.inf
    if kappa < mu:
        tangent = (p - 1) ** (p - 1) / (p**p * (1 - mp.exp(kappa - mu)) ** (p - 1))
        c = max((mp.exp(mu + kappa) - 1 - mu) / mu**p, tangent)
    if order < 2 or is_single_column:
        return c
    a, b = compute_directional_constants(float(mu), float(kappa))
    return min(c, a * v + b)


@pytest.mark.parametrize(
    "moments", [(2, 1, True), (2, 1, False), (2, 0.01, False), (1.5, 1, False)]
)
def test_theorem_1_matches_formula(moments):
    n, delta, mu, beta, excess = 5000, 0.01, 0.7, 9.0, 1.2
    complexity = (mp.log(2) if moments[2] else beta / 2) + mp.log(1 / delta)
    eta = (1 + excess) * complexity / n / 0.999
    coefficient = compute_reference_coefficient(*moments, mu, beta, eta)
    s = ((0.999 * eta - complexity / n) / coefficient) ** (1 / moments[0])

    actual = evaluate_theorem(
        n, UnitMoments(*moments), -math.log(delta), compute_coefficient, mu, beta, excess
    )

    assert actual == pytest.approx((float(eta / s), float(mu / s)), rel=1e-10)


@pytest.mark.parametrize("v", [1.0, 0.01])
def test_fixed_radius_matches_independent_minimization(v):
    def compute_radius(point):
        moments = UnitMoments(2.0, v, False)
        return evaluate_theorem(1000, moments, math.log(1e3), compute_coefficient, *np.exp(point))[
            0
        ]

    expected = min(
        minimize(compute_radius, start, method="Nelder-Mead", options={"fatol": 1e-10}).fun
        for start in ([-0.5, 1, 0], [0.5, 3, 0])
    )

    assert radius(1000, mw.Moments(1.0, v), delta=1e-3) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("total_variance", "delta", "n_columns"),
    [(1, 0.05, 1), (1, 0.05, None), (100, 1e-3, None), (10_000, 1e-6, None)],
)
@pytest.mark.parametrize(
    ("n", "anytime", "max_ratio"), [(10**5, False, 1.15), (1000, False, 1.55), (10**5, True, 1.55)]
)
def test_radius_is_near_gaussian_radius(total_variance, delta, n_columns, n, anytime, max_ratio):
    gaussian = math.sqrt(total_variance / n) + math.sqrt(-2 * math.log(delta) / n)
    moments = mw.Moments(total_variance, 1)

    actual = radius(n, moments, delta=delta, n_columns=n_columns, anytime=anytime)

    assert 0.8 < actual / gaussian <= max_ratio


@pytest.mark.parametrize("order", [2.0, 1.3])
@pytest.mark.parametrize(("n", "delta"), [(2, 0.05), (60, 0.05), (400, 1e-3), (400, 1e-9)])
def test_fixed_plan_limits_exact_failure_probability_of_two_point_distributions(order, n, delta):
    plan = plan_fixed_sample(n, mw.NormMoment(order, 1.0), delta, 1)
    mass, counts = np.geomspace(1e-3 * delta / n, 0.5, 300)[:, None], np.arange(n + 1)
    distance = (mass * (1 - mass) ** order + (1 - mass) * mass**order) ** (-1 / order)
    values = distance * np.array([1 - mass, -mass])

    # The residual is monotone, so its value at each end of the interval decides the failure.
    is_failure = False
    for sign in (1, -1):
        rare, common = (sign * values - plan.radius).clip(-plan.threshold, plan.threshold)
        is_failure |= common + (rare - common) * counts / n > -plan.tolerance

    assert 0 < (binom.pmf(counts, n, mass) * is_failure).sum(axis=1).max() <= delta


@pytest.mark.parametrize(
    ("n", "moments", "n_columns", "expected"),
    [
        (100, mw.Moments(4.0), None, 0.4),
        (100, mw.Moments(9.0, 4.0), 1, 0.4),
        (100, mw.NormMoment(2, 4.0), None, 0.4),
        (1, mw.NormMoment(1.5, 2.0), None, 4.0),
        (16, mw.NormMoment(1.5, 4.0), None, 4.0),
    ],
)
def test_fixed_plan_uses_sample_mean_where_markov_bound_is_smaller(n, moments, n_columns, expected):
    plan = plan_fixed_sample(n, moments, 0.25, n_columns)

    assert plan.uses_sample_mean
    assert plan.radius == pytest.approx(expected)


@given(st.sampled_from(MOMENTS), st.floats(0, 29), DELTAS, st.sampled_from([1, None]))
def test_fixed_radius_is_monotone(moments, log_row_count, delta, n_columns):
    n = round(10**log_row_count)

    actual = radius(n, moments, delta=delta, n_columns=n_columns)

    assert 0 < radius(2 * n, moments, delta=delta, n_columns=n_columns) <= actual
    assert actual < radius(n, moments, delta=delta / 2, n_columns=n_columns) < math.inf


@pytest.mark.parametrize("moments", [mw.Moments(5.0, 1.0), mw.NormMoment(1.1, 1.0)])
def test_fixed_radius_is_monotone_at_small_row_counts(moments):
    actual = [radius(n, moments, delta=1e-3) for n in range(1, 50)]
    assert (np.diff(actual) <= 0).all()


@pytest.mark.parametrize("moments", MOMENTS)
def test_anytime_radius_decreases_and_exceeds_fixed_radius(moments):
    actual = np.array([radius(n, moments, delta=0.01, anytime=True) for n in range(127, 2100)])

    assert actual[0] == math.inf
    assert actual[1] == pytest.approx(radius(128, moments, delta=0.01 / 9), rel=1e-5)
    assert (np.diff(actual) <= 0).all()
    assert 1 < actual[-1] / radius(2099, moments, delta=0.01) < 2


@pytest.mark.parametrize(("order", "v", "n_columns"), [(2, 1, 1), (2, 0.01, None), (1.5, 1, None)])
@pytest.mark.parametrize(("index", "t"), [(1, 256), (3, 900), (8, 30_000)])
def test_theorem_2_matches_formula(order, v, n_columns, index, t):
    moments = mw.Moments(1.0, v) if order == 2 else mw.NormMoment(order, 1.0)
    plan, is_single_column = sequential.SequentialPlan(moments, 0.01, n_columns), n_columns == 1
    boundaries = [0, *(128 * 2**k for k in range(index))][-6:]
    center_radii = tuple(plan.compute_radius(max(boundary, 128)) for boundary in boundaries)
    log_inverse_delta = -math.log(0.01) - math.log(8 / ((index + 8) * (index + 9)))
    # Any parameters are valid, so only they are taken from the implementation.
    tuning_counts = tuple(np.diff([*boundaries, boundaries[-1] * 3 // 2]).tolist())
    unit_moments = UnitMoments(order, v, is_single_column)
    mu, beta, s = sequential.optimize_window(
        sequential.Window(unit_moments, log_inverse_delta, tuning_counts, center_radii)
    )
    total = ((mp.log(2) if is_single_column else beta / 2) + log_inverse_delta) / s
    for row_count, r in zip(np.diff([*boundaries, t]).tolist(), center_radii, strict=True):
        coefficient = compute_reference_coefficient(*unit_moments, mu, beta, s * r)
        total += row_count * s ** (order - 1) * coefficient

    level = plan.plan_level(index)

    assert plan.should_report_level(t)
    assert plan.compute_radius(t) == pytest.approx(float(total / (t - boundaries[0])), rel=1e-10)
    assert level.threshold == pytest.approx(mu / s)
    assert level.threshold > max(center_radii)
    assert level.skipped_row_count == boundaries[0]


def test_schedule_assigns_each_epoch_to_levels_that_sum_it():
    plan = sequential.SequentialPlan(mw.Moments(1.0), 0.05, 1)

    assert [sequential.get_epoch(t) for t in (1, 128, 129, 256, 257, 513)] == [0, 0, 1, 1, 2, 3]
    assert not plan.should_report_level(128)
    for epoch in range(8):
        start = sequential.get_epoch_start(epoch)
        expected = [
            k for k in range(max(epoch, 1), 15) if plan.plan_level(k).skipped_row_count <= start
        ]
        assert list(sequential.get_open_levels(epoch)) == expected
    assert 0.999 < sum(map(sequential.compute_delta_fraction, range(10_000))) < 1
    assert pickle.loads(pickle.dumps(plan)) == plan


@pytest.mark.parametrize("anytime", [False, True])
@pytest.mark.parametrize("scale", [1e-150, 1e150])
def test_radius_is_scale_equivariant(scale, anytime):
    for scaled, unit in [
        (mw.Moments(8 * scale**2, 2 * scale**2), mw.Moments(8, 2)),
        (mw.NormMoment(1.25, 3 * scale**1.25), mw.NormMoment(1.25, 3)),
    ]:
        actual = radius(1000, scaled, anytime=anytime) / scale
        assert actual == pytest.approx(radius(1000, unit, anytime=anytime), rel=1e-5)


@pytest.mark.parametrize(
    "moments",
    [mw.Moments(1e308, 5e-324), mw.NormMoment(1 + 1e-12, 1e308), mw.NormMoment(1.01, 5e-324)],
)
@pytest.mark.parametrize("delta", [5e-324, 1 - 1e-16])
def test_radius_is_positive_for_extreme_arguments(moments, delta):
    for n in (1, 5, 100, 1e30):
        assert radius(n, moments, delta=delta) > 0
    assert radius(1000, moments, delta=delta, anytime=True) > 0


@pytest.mark.parametrize("order", [2.0, 1.5])
def test_radius_decreases_at_optimal_rate(order):
    moments = mw.NormMoment(order, 1.0)
    actual = radius(10**30, moments, delta=1e-3) / radius(10**18, moments, delta=1e-3)
    assert actual == pytest.approx(1e12 ** (1 / order - 1), rel=1e-4, abs=0)


@pytest.mark.parametrize("moments", MOMENTS[1::2])
@pytest.mark.parametrize("target", [1e3, 2.0, 0.05])
@pytest.mark.parametrize("options", [{}, {"n_columns": 1}, {"anytime": True}])
def test_sample_size_inverts_radius(moments, target, options):
    options = {"delta": 0.01, **options}

    n = sample_size(target, moments, **options)

    assert radius(n, moments, **options) <= target
    assert n == 1 or radius(n - 1, moments, **options) > target


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: sample_size(1e-20, MOMENTS[0]), ValueError, "units of the data"),
        (lambda: sample_size(1e-300, MOMENTS[3]), ValueError, "to the power 1.5"),
        (lambda: radius(10**31, MOMENTS[0]), ValueError, "n must be at most"),
        (lambda: radius(9, MOMENTS[0], n_columns=0), ValueError, "n_columns"),
        (lambda: radius(9, MOMENTS[0], anytime="no"), TypeError, "anytime"),
        (lambda: sample_size(1.0, 4.0), TypeError, "NormMoment"),
        (lambda: mw.NormMoment(1, 1.0), ValueError, "order must be above 1"),
        (lambda: mw.NormMoment(math.nan, 1.0), ValueError, "order"),
        (lambda: mw.NormMoment(4, 1.0), ValueError, "bounds the total variance"),
        (lambda: mw.NormMoment(1.5, math.inf), ValueError, "bound"),
    ],
)
def test_invalid_argument_is_named_in_error(call, error, message):
    with pytest.raises(error, match=message):
        call()
