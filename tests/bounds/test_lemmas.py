"""The pointwise inequalities of docs/methods/proved-radius.md, with the constants in use."""

import math

import mpmath as mp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from meanwise._bounds.concentration import (
    compute_directional_constants,
    compute_kappa,
    compute_norm_constant,
)
from meanwise._bounds.moments import UnitMoments

MU = st.floats(-2.5, 3).map(math.exp)
KAPPA_RATIO = st.floats(-12, -0.01).map(math.exp)


def clip_rows(rows, threshold):
    return rows * (threshold / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), threshold))


def evaluate_grid(mu, kappa):
    """Return u, w and ``F - 1 - u`` on a grid of ``|u| <= w``."""
    w = mu * np.r_[np.geomspace(1e-2, 1e4, 150), np.linspace(0.02, 3, 150)][:, None]
    cosines = np.r_[np.linspace(0, 1, 51), np.geomspace(1e-5, 1, 50)]
    u, alpha = w * np.r_[cosines, -cosines], np.minimum(1, mu / w)
    return u, w, np.expm1(alpha * u + kappa * (alpha * w / mu) ** 2) - u


@given(MU, KAPPA_RATIO | st.floats(1, 3))
def test_lemma_1_holds_on_grid(mu, kappa_ratio):
    u, w, excess = evaluate_grid(mu, mu * kappa_ratio)
    a, b = compute_directional_constants(mu, mu * kappa_ratio)

    assert a < math.inf
    assert (excess / (a * u**2 + b * w**2)).max() <= 1 + 1e-9


@given(MU, KAPPA_RATIO, st.floats(1.01, 2))
def test_lemma_2_holds_and_is_nearly_attained(mu, kappa_ratio, order):
    _, w, excess = evaluate_grid(mu, mu * kappa_ratio)
    c = compute_norm_constant(mu, mu * kappa_ratio, order)

    assert 0.5 < (excess / (c * w**order)).max() <= 1 + 1e-9


@pytest.mark.parametrize("column_count", [1, 2, 20])
@pytest.mark.parametrize("center_radius", [0.01, 0.3, 0.99])
def test_lemma_3_bounds_effect_of_center_error(rng, column_count, center_radius):
    rows, errors = rng.standard_normal((2, 4000, column_count))
    rows *= rng.lognormal(size=(4000, 1)) / math.sqrt(column_count)
    errors *= center_radius / np.linalg.norm(errors, axis=1, keepdims=True)

    actual = np.linalg.norm(clip_rows(rows + errors, 1) - errors - clip_rows(rows, 1), axis=1)

    bound = center_radius * (np.linalg.norm(rows, axis=1) > 1 - center_radius)
    assert (actual <= bound + 1e-12).all()
    assert actual.max() > 0.9 * center_radius


@given(MU, st.floats(0.001, 0.25), st.floats(1, 100), st.booleans())
def test_lemma_4_exponent_is_bounded_by_lemmas_1_and_2(mu, eta_ratio, beta_ratio, is_single_column):
    eta, beta = mu * eta_ratio, mu * beta_ratio
    w = np.r_[mu * np.geomspace(0.01, 100, 200), (mu - eta) * (1 + 1e-12), mu][:, None]
    u = w * np.linspace(-1, 1, 101)
    clipped_norm = np.minimum(w, mu)
    smoothing_term = 0.0 if is_single_column else clipped_norm**2 / (2 * beta)
    exponent = u * clipped_norm / w + smoothing_term + eta * (w > mu - eta)

    kappa = compute_kappa(UnitMoments(2.0, 1.0, is_single_column), mu, beta, eta)

    # The choice of kappa is exact just above w = mu - eta.
    slack = u * clipped_norm / w + kappa * (clipped_norm / mu) ** 2 - exponent
    assert slack[-2].min() == pytest.approx(0, abs=1e-9)
    assert slack.min() >= -1e-12
    a, b = compute_directional_constants(mu, kappa)
    c = compute_norm_constant(mu, kappa, 1.5)
    assert (
        np.expm1(exponent) - u <= np.minimum(a * u**2 + b * w**2, c * w**1.5) * (1 + 1e-9)
    ).all()


@pytest.mark.parametrize("mu", [0.004, 0.3, 2.0, 25.0])
@pytest.mark.parametrize("kappa", [1e-14, 1e-3, 0.2, 6.0])
def test_constants_match_high_precision_values(mu, kappa):
    def compute_g2(t):
        return mp.hyp1f1(1, 3, t)

    with mp.workdps(60):
        m, k, low, high = mp.mpf(mu), mp.mpf(kappa), mp.mpf(0), mp.mpf(2)
        for _ in range(130):
            h = (low + high) / 2
            low, high = (h, high) if mp.exp(k + h) * (1 - compute_g2(m - h) * h) > 1 else (low, h)
        g, factor = compute_g2(m - h), mp.exp(k + h)
        a = max(compute_g2(m), g * factor) / 2
        b = max(factor * (1 - h + g * h * h / 2) - 1, 1 / (44 * a - 14)) / m**2
        c = mp.inf
        if k < m:
            tangent = mp.sqrt(0.5 / (1 - mp.exp(k - m))) / mp.mpf(1.5) ** 1.5
            c = max((mp.exp(m + k) - 1 - m) / m**1.5, tangent)

    assert compute_directional_constants(mu, kappa) == pytest.approx((float(a), float(b)), rel=1e-5)
    assert compute_norm_constant(mu, kappa, 1.5) == pytest.approx(float(c), rel=1e-12)
