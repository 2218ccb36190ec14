import math

import numpy as np
import pytest

import meanwise as mw
from meanwise._bounds.moment_test import find_dispersion_violation, find_moment_violation


def test_true_variance_bounds_are_not_refuted(rng):
    for _ in range(50):
        pareto = np.sort(rng.pareto(2.01, (200, 1)), axis=0) + 1e9
        atoms = 100.0 * (rng.random((500, 2)) < 1e-4)

        assert find_moment_violation(pareto, mw.Moments(201 / 1.01**2)) is None
        assert find_moment_violation(atoms, mw.Moments(2, 1)) is None
        assert find_moment_violation(rng.normal(size=(200, 5)), mw.Moments(5, 1)) is None


@pytest.mark.parametrize("order", [1.05, 1.5, 2.0])
def test_exact_norm_moment_is_not_refuted(rng, order):
    # Rare symmetric spikes nearly attain E |X - X'|^p = 2 E |X|^p.
    spikes = rng.choice([-1.0, 0.0, 1.0], (40_000, 1), p=[0.025, 0.95, 0.025])

    assert find_moment_violation(spikes, mw.NormMoment(order, 0.05)) is None
    assert "bound=0.03" in find_moment_violation(spikes, mw.NormMoment(order, 0.03))


def test_norm_moment_accepts_outlier_that_refutes_variance_bound():
    # One value of 1e7 in 1e6 rows has probability 0.04 under E |X|^1.05 = 1.
    assert find_dispersion_violation(1e14, 10**6, mw.NormMoment(1.05, 1.0)) is None
    assert "total_variance" in find_dispersion_violation(1e14, 10**6, mw.Moments(1.0))
    assert "bound" in find_dispersion_violation(math.inf, 10**6, mw.NormMoment(1.05, 1.0))


@pytest.mark.parametrize("scale", [1.0, 1e150, 1e-150])
def test_false_variance_bound_is_refuted_by_name(rng, scale):
    def find_violation(rows, *bounds):
        return find_moment_violation(rows * scale, mw.Moments(*(b * scale**2 for b in bounds)))

    noise = rng.normal(size=(2000, 20))

    assert "total_variance" in find_violation(noise, 10)
    assert "total_variance" in find_violation(noise[:6] * 1e100, 20)
    assert "total_variance" in find_violation(noise * (rng.random((2000, 1)) < 0.02), 0.01)
    assert "max_variance" in find_violation(noise + noise[:, :1], 50, 5)
    assert "max_variance" in find_violation(noise[:, :1], 50, 0.3)
