"""Exact risks when the noise and the prior are both spherical.

Then a rule depends on the data only through ``t = |x|^2 / v``, which is noncentral chi-square.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from meanwise._shrinkage.priors import ScalePrior
from meanwise._shrinkage.scale_mixture.evidence import Evidence
from meanwise._shrinkage.scale_mixture.scale_quadrature import (
    MAX_BATCH_SIZE,
    NODES,
    WEIGHTS,
    integrate_scale,
)
from meanwise._typing import FloatArray

PANEL_COUNT, MAX_DEVIATION = 8, 9.0
MIN_DEBYE_ARGUMENT = 300.0


class FactorMoments(NamedTuple):
    """For each t: the posterior means of the shrinkage factor B and 1 - B, and its variance."""

    shrinkage: FloatArray
    retained: FloatArray
    variance: FloatArray
    log_marginal: FloatArray  # At v = 1.


def compute_factor_moments(
    prior: ScalePrior, dim: int, ratio: float, squares: FloatArray
) -> FactorMoments:
    """Return the moments at `ratio` = v0 / v, for the values of t in `squares`."""
    result = np.empty((4, len(squares)))
    for start in range(0, len(squares), MAX_BATCH_SIZE // 2):
        part = squares[start : start + MAX_BATCH_SIZE // 2]
        evidence = Evidence(
            ratios=np.array([ratio]),
            counts=np.array([float(dim)]),
            squares=part[None],
            dimension=dim,
            residual_df=0,
            residual_squares=np.zeros(len(part)),
            noise_power=None,
        )
        scales = integrate_scale(evidence, prior)
        nodes = scales.fit.shrinkage_factors[0]
        retained_nodes = ratio * scales.scale * nodes
        shrinkage, retained = scales.weights @ nodes, scales.weights @ retained_nodes
        varying = np.where(
            shrinkage[:, None] > 0.5, retained_nodes - retained[:, None], nodes - shrinkage[:, None]
        )
        variance = (scales.weights * varying * varying).sum(axis=1)
        result[:, start : start + len(part)] = shrinkage, retained, variance, scales.log_marginal
    return FactorMoments(*result)


def build_squared_norm_rule(dim: int, distance: float) -> tuple[FloatArray, FloatArray]:
    """Return nodes and weights for ``|Z + mu|^2``, with Z ~ N(0, I) and ``|mu| = distance``."""
    center = math.hypot(math.sqrt(dim), distance)
    start = -min(MAX_DEVIATION, center)
    steps = (
        start
        + (MAX_DEVIATION - start) / PANEL_COUNT * (np.arange(PANEL_COUNT)[:, None] + NODES).ravel()
    )
    norm = center + steps
    beyond = steps + dim / (center + distance)  # norm - distance, without cancellation
    logs = (dim - 1) * np.log1p(steps / center) - beyond**2 / 2
    logs += _compute_log_bessel_ratio(dim / 2 - 1, norm * distance)
    weights = np.exp(logs - logs.max()) * np.tile(WEIGHTS, PANEL_COUNT)
    return norm**2, weights / weights.sum()


def _compute_log_bessel_ratio(order: float, x: FloatArray) -> FloatArray:
    """Return ``log(I(order, x) exp(-x) / x**order)`` + const.

    `special.ive` underflows for a large `order`.
    """
    size = np.hypot(order, x)
    if size.max() < 2 * MIN_DEBYE_ARGUMENT and size.min() < MIN_DEBYE_ARGUMENT:
        return np.log(special.hyp0f1(order + 1, x * x / 4)) - x
    if size.min() < MIN_DEBYE_ARGUMENT:
        return np.log(np.maximum(special.ive(order, x), 1e-300)) - order * np.log(x)
    t = (order / size) ** 2
    first, second = (3 - 5 * t) / 24, (81 - 462 * t + 385 * t**2) / 1152
    third = (30375 - 369603 * t + 765765 * t**2 - 425425 * t**3) / 414720
    series = np.log1p((first + (second + third / size) / size) / size)
    # Each large term is measured from the first node.
    rise = (x - x[0]) * ((x + x[0]) / (size + size[0]))
    excess = rise - (x - x[0]) if x[0] < order else order**2 / (size + x)
    return excess - order * np.log1p(rise / (order + size[0])) - np.log(size) / 2 + series


def compute_quadratic_risk(prior: ScalePrior, dim: int, ratio: float, distance: float) -> float:
    """Return the expectation of Stein's unbiased estimate, at v = 1."""
    squares, weights = build_squared_norm_rule(dim, distance)
    shrinkage, retained, variance, _ = compute_factor_moments(prior, dim, ratio, squares)
    return float(
        weights @ (dim * retained**2 + (squares - dim) * shrinkage**2 + 2 * squares * variance)
    )


def compute_expected_log_marginal(
    prior: ScalePrior, dim: int, ratio: float, distance: float
) -> float:
    """Return ``E log m(Z; 1)`` for ``Z ~ N(mu, I)``."""
    squares, weights = build_squared_norm_rule(dim, distance)
    return float(weights @ compute_factor_moments(prior, dim, ratio, squares).log_marginal)
