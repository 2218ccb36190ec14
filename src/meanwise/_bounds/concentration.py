"""The constants of Lemmas 1, 2 and 4 in docs/methods/proved-radius.md, whose symbols they use.

Each constant is infinite outside the domain of its lemma, so every finite bound is valid.
"""

import math
from collections.abc import Callable, Iterable

from meanwise._bounds.moments import UnitMoments
from meanwise._math.simplex import Point, minimize_simplex

# Limit on mu + kappa and on the logarithm of each search parameter, which prevents overflow.
MAX_EXPONENT = 200.0
_LOG_RADIUS_TOLERANCE = 1e-7
_MAX_ROOT_STEP_COUNT = 20
_SEARCH_COUNT = 3

# (moments, mu, kappa) -> a constant C for which E F <= 1 + s^p C.
type CoefficientRule = Callable[[UnitMoments, float, float], float]
# (mu, beta, a third positive parameter that determines s)
type Parameters = tuple[float, float, float]


def _compute_g2(t: float) -> float:
    """Return `deviation.g2` of a scalar, to 1e-13, without the overhead of NumPy."""
    if abs(t) < 5e-3:
        return 1 + t / 3 * (1 + t / 4 * (1 + t / 5 * (1 + t / 6)))
    return 2 * (math.expm1(t) - t) / (t * t)


def compute_directional_constants(mu: float, kappa: float) -> tuple[float, float]:
    """Return a and b of Lemma 1, at an h just above the root of ``g h = 1 - exp(-kappa - h)``."""
    if not mu + kappa < MAX_EXPONENT:
        return math.inf, math.inf
    g2_at_mu, deficit = _compute_g2(mu), -math.expm1(-kappa)
    slope = g2_at_mu - 1 + deficit
    # Newton's method, from the root of the equation's second-order expansion at h = 0.
    h = 2 * deficit / (slope + math.sqrt(slope * slope + deficit * 2 / 3))
    for _ in range(_MAX_ROOT_STEP_COUNT):
        t = mu - h
        g, inverse_minus_one = _compute_g2(t), math.expm1(-kappa - h)
        g_derivative = g + 2 * (1 - g) / t if abs(t) > 1e-4 else 1 / 3
        slope = g - h * g_derivative - 1 - inverse_minus_one
        if not slope > 0:
            break
        step = (g * h + inverse_minus_one) / slope
        h = min(max(h - step, h / 2), 2.0)
        if abs(step) < 1e-4 * h:
            break
    h *= 1 + 1e-6
    g = _compute_g2(mu - h)
    if g * h + math.expm1(-kappa - h) < 0:
        return math.inf, math.inf
    factor = math.exp(kappa + h)
    a = max(g2_at_mu, g * factor) / 2
    intercept = math.expm1(kappa + h) - factor * h * (1 - g * h / 2)
    return a, max(intercept, 1 / (44 * a - 14)) / mu**2


def compute_norm_constant(mu: float, kappa: float, order: float) -> float:
    """Return c of Lemma 2, for ``p = order``."""
    if not (kappa < mu and mu + kappa < MAX_EXPONENT):
        return math.inf
    # This is D, in a form without cancellation at small mu.
    boundary_excess = kappa + _compute_g2(mu + kappa) * (mu + kappa) ** 2 / 2
    tangent = ((order - 1) / -math.expm1(kappa - mu)) ** (order - 1) / order**order
    return max(boundary_excess / mu**order, tangent)


def compute_kappa(moments: UnitMoments, mu: float, beta: float, eta: float) -> float:
    if not eta < mu:
        return math.inf
    return eta * (mu / (mu - eta)) ** 2 + (0.0 if moments.is_single_column else mu * mu / beta / 2)


def compute_complexity(moments: UnitMoments, beta: float, log_inverse_delta: float) -> float:
    """Return K of Lemma 4."""
    return (math.log(2) if moments.is_single_column else beta / 2) + log_inverse_delta


def _compute_norm_coefficient(moments: UnitMoments, mu: float, kappa: float) -> float:
    return compute_norm_constant(mu, kappa, moments.order)


def _compute_directional_coefficient(moments: UnitMoments, mu: float, kappa: float) -> float:
    a, b = compute_directional_constants(mu, kappa)
    return a * moments.max_variance + b if a < math.inf else math.inf


def select_coefficient_rules(moments: UnitMoments) -> list[CoefficientRule]:
    """Return the forms of C that apply: ``c T`` of Lemma 2, and ``a v + b T`` of Lemma 1."""
    if moments.order < 2 or moments.is_single_column:
        return [_compute_norm_coefficient]
    return [_compute_norm_coefficient, _compute_directional_coefficient]


def compute_coefficient(moments: UnitMoments, mu: float, kappa: float) -> float:
    """Return C of Lemma 4: the minimum over the forms that apply."""
    return min(rule(moments, mu, kappa) for rule in select_coefficient_rules(moments))


def minimize_radius(
    compute_radius: Callable[[CoefficientRule, float, float, float], float],
    moments: UnitMoments,
    starts: Iterable[Parameters],
) -> Parameters | None:
    """Return the parameters that minimize `compute_radius`, or None if no start is feasible.

    Each form of C has its own local minimum, so each is searched from its best start.
    """

    def to_parameters(point: Point) -> Parameters:
        beta = 1.0 if moments.is_single_column else math.exp(point[2])
        return math.exp(point[0]), beta, math.exp(point[1])

    size = 2 if moments.is_single_column else 3
    points = [[math.log(x) for x in (mu, third, beta)[:size]] for mu, beta, third in starts]
    minima = []
    for rule in select_coefficient_rules(moments):

        def compute_log_radius(point: Point, rule: CoefficientRule = rule) -> float:
            if max(map(abs, point)) > MAX_EXPONENT:
                return math.inf
            return math.log(compute_radius(rule, *to_parameters(point)))

        point: Point = min(points, key=compute_log_radius)
        if compute_log_radius(point) < math.inf:
            # Below order 2 and at small n, the simplex can collapse on the kink of c. Restart it.
            for _ in range(1 if moments.order == 2 else _SEARCH_COUNT):
                point = minimize_simplex(compute_log_radius, point, _LOG_RADIUS_TOLERANCE)
            minima.append((compute_log_radius(point), to_parameters(point)))
    return min(minima)[1] if minima else None


def estimate_parameters(
    moments: UnitMoments, row_count: int, log_inverse_delta: float
) -> list[tuple[float, float]]:
    """Return starting values of (mu, beta): for large n under each form of C, and for small n."""
    dimension = 1 / max(moments.max_variance, 1 / row_count)
    beta = 1 + math.sqrt(2 * log_inverse_delta)
    # At eta = mu / 4 and beta = 1.25 mu, kappa < mu; this mu also gives eta > K / n.
    small_sample_mu = 0.5 + 5 * (log_inverse_delta + 1) / max(row_count - 4, 1)
    return [
        (0.5, beta),
        (0.6 + math.log(dimension) / 4, beta * math.sqrt(dimension)),
        (small_sample_mu, 1 + 1.25 * small_sample_mu),
    ]
