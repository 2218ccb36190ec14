import math

import mpmath as mp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import meanwise as mw
from meanwise._bounds.deviation import compute_clipping_constant
from meanwise.bounds import catoni_giulini, g1, g2

MOMENTS = mw.Moments(total_variance=12.0, max_variance=3.0)


@pytest.fixture(autouse=True)
def _high_precision():
    with mp.workdps(50):
        yield


def compute_reference_terms(n, total, v, delta, mu, mean_norm):
    """Return a, b, lambda, the leading terms, and functions for C_p and C'_p over n^(p/2)."""
    n, total, v, delta, mu, mean_norm = map(mp.mpf, (n, total, v, delta, mu, mean_norm))
    log = mp.log(1 / delta)
    a = 2 * (mp.exp(2 * mu) - 1 - 2 * mu) / (2 * mu) ** 2
    t = mu**2 * mp.sqrt(2 * a * v / (total * log))
    b = mp.exp(2 * mu) * (mp.exp(t) - 1) / t

    def compute_c(p, moment):
        p = mp.mpf(p)
        return (p / ((p + 1) * mu)) ** p * (2 * log / (a * v * n)) ** (p / 2) * moment / (p + 1)

    def compute_c_prime(p, moment):
        return compute_c(p, moment) * mean_norm * (1 + mp.sqrt(a * log / (2 * v * n)) * mean_norm)

    leading = mp.sqrt(2 * a * v * log / n) + mp.sqrt(b * total / n)
    return a, b, mp.sqrt(2 * log / (a * v * n)) / mu, leading, compute_c, compute_c_prime


@pytest.mark.parametrize("t", [1e-300, 1e-12, -1e-8, 1e-4, 0.2499, 0.2501, -0.3, 2.0, -40.0, 300.0])
def test_g1_and_g2_match_hypergeometric_functions(t):
    assert g1(t) == pytest.approx(float(mp.hyp1f1(1, 2, t)), rel=1e-14)
    assert g2(t) == pytest.approx(float(mp.hyp1f1(1, 3, t)), rel=1e-14)


@given(st.floats(1e-3, 1e3), st.floats(1, 30))
def test_inequality_1_holds_and_is_attained(t, p):
    assert 1 - min(t, 1) / t <= compute_clipping_constant(p) * t**p * (1 + 1e-12)
    tangent_point = (p + 1) / p
    assert 1 - 1 / tangent_point == pytest.approx(compute_clipping_constant(p) * tangent_point**p)


@given(st.floats(1e-300, math.exp(-1)), st.floats(1e-6, 1))
def test_constants_a_and_b_are_within_published_limits(delta, ratio):
    bound = catoni_giulini(100, mw.Moments(1.0, ratio), delta=delta, mu=0.25)
    assert 1 <= bound.a <= 1.2
    assert 1 <= bound.b <= 4


@pytest.mark.parametrize(("delta", "mu", "norm"), [(0.05, 0.25, 0), (1e-6, 1e-7, 2), (0.5, 2, 30)])
def test_radius_matches_second_moment_formula(delta, mu, norm):
    a, b, lam, leading, _, _ = compute_reference_terms(500, 12, 3, delta, mu, norm)
    log, second = mp.log(1 / mp.mpf(delta)), 12 + norm**2
    remark = mp.sqrt(log * second / (2 * a * 500)) / (2 * mu) + (
        8 * log / (27 * mp.mpf(mu) ** 2 * a * 3 * 500) * second * norm
    ) * (1 + mp.sqrt(a * log / (2 * 3 * 500)) * norm)

    bound = catoni_giulini(500, MOMENTS, delta=delta, mu=mu, mean_norm=norm)

    expected = [float(value) for value in (a, b, 1 / lam, leading + remark)]
    assert [bound.a, bound.b, bound.threshold, bound.radius] == pytest.approx(expected, rel=1e-12)


def test_radius_minimizes_over_given_moments():
    *_, leading, c, c_prime = compute_reference_terms(10**6, 12, 3, 0.01, 0.25, 1)

    bound = catoni_giulini(
        10**6,
        MOMENTS,
        delta=0.01,
        mean_norm=1,
        norm_moments={3.5: 900.0, 9: 1e40},
        mixed_moments={2.5: 100.0, 6: 1e40},
    )

    assert bound.radius == pytest.approx(
        float(leading + c(2.5, 100) + c_prime(3.5, 900)), rel=1e-12
    )


@pytest.mark.parametrize(("n", "order", "mixed"), [(40, 2, math.sqrt(3 * 400)), (10**6, 3, 400)])
def test_norm_moment_bounds_mixed_moments(n, order, mixed):
    *_, c, _ = compute_reference_terms(n, 12, 3, 0.05, 1, 0)
    bound = catoni_giulini(n, MOMENTS, mu=1, norm_moments={4: 400.0})
    assert bound.clipping_term == pytest.approx(float(c(order, mixed)), rel=1e-12)


def test_total_variance_is_raised_to_max_variance():
    assert catoni_giulini(9, mw.Moments(1, 4)).radius == catoni_giulini(9, mw.Moments(4)).radius


@pytest.mark.parametrize("scale", [1e-150, 1e150])
def test_radius_is_scale_equivariant(scale):
    scaled = catoni_giulini(50, mw.Moments(12 * scale**2, 3 * scale**2), mean_norm=5 * scale)
    assert scaled.radius / scale == pytest.approx(catoni_giulini(50, MOMENTS, mean_norm=5).radius)


@pytest.mark.parametrize("offset", [0.0, 2.0])
def test_radius_covers_rare_atom_that_sample_mean_misses(rng, offset):
    # An atom of probability 1e-4 holds all the variance, and 1% of samples contain it.
    n, probability, delta = 100, 1e-4, 0.005
    atom = 1 / math.sqrt(probability * (1 - probability))
    bound = catoni_giulini(n, mw.Moments(1.0), delta=delta, mean_norm=offset)
    atom_counts, frequencies = np.unique(rng.binomial(n, probability, 100_000), return_counts=True)
    samples = [offset + atom * ((np.arange(n) < k) - probability) for k in atom_counts]

    errors = [mw.clipped_mean(x, threshold=bound.threshold).estimate - offset for x in samples]

    assert np.average(np.abs(errors) > bound.radius, weights=frequencies) <= delta
    if not offset:
        sample_mean_errors = np.abs([x.mean() for x in samples])
        assert np.average(sample_mean_errors > bound.radius, weights=frequencies) > delta


def test_radius_covers_heavy_tailed_vectors(rng):
    bound = catoni_giulini(200, mw.Moments(5 * 3.0, 3.0), delta=0.1)
    samples = rng.standard_normal((300, 200, 5)) / np.sqrt(rng.chisquare(3, (300, 200, 1)) / 3)
    errors = [mw.clipped_mean(x, threshold=bound.threshold).estimate for x in samples]
    assert np.mean(np.linalg.norm(errors, axis=1) > bound.radius) <= 0.1


def test_report_states_mean_norm_condition_that_radius_requires(rng):
    x = rng.normal(100, 1, 10_000)
    for mean_norm, is_covered in [(0.0, False), (100.0, True)]:
        bound = catoni_giulini(len(x), mw.Moments(1.0), mean_norm=mean_norm)
        error = abs(mw.clipped_mean(x, threshold=bound.threshold).estimate - 100)

        assert (error <= bound.radius) == is_covered
        assert bound.mean_norm == bound.build_report().facts["mean_norm"] == mean_norm
        assert f"within mean_norm={mean_norm} of the clipping center" in repr(bound)


def test_norm_moment_of_order_two_equals_variance_bound():
    assert catoni_giulini(9, mw.NormMoment(2, 4)).radius == catoni_giulini(9, mw.Moments(4)).radius


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: mw.Moments(-1.0), ValueError, "total_variance"),
        (lambda: mw.Moments(1.0, math.nan), ValueError, "max_variance"),
        (lambda: mw.Moments("1"), TypeError, "total_variance"),
        (lambda: catoni_giulini(0, MOMENTS), ValueError, "n must"),
        (lambda: catoni_giulini(9, mw.NormMoment(1.5, 1)), ValueError, "finite variance"),
        (lambda: catoni_giulini(9, 4.0), TypeError, "Moments"),
        (lambda: catoni_giulini(9, MOMENTS, delta=5), ValueError, "pass 0.05"),
        (lambda: catoni_giulini(9, MOMENTS, mu=1e3), ValueError, "overflow"),
        (lambda: catoni_giulini(9, MOMENTS, mean_norm=-1), ValueError, "mean_norm"),
        (lambda: catoni_giulini(9, MOMENTS, norm_moments={1: 2}), ValueError, "2 or above"),
        (lambda: catoni_giulini(9, MOMENTS, mixed_moments=[1]), TypeError, "must map"),
    ],
)
def test_invalid_argument_is_named_in_error(call, error, message):
    with pytest.raises(error, match=message):
        call()
