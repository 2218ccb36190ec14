"""Theorem 1 of docs/methods/proved-radius.md: the threshold and radius for a fixed row count."""

import math
from functools import lru_cache, partial
from typing import NamedTuple

from meanwise._bounds.concentration import (
    CoefficientRule,
    compute_coefficient,
    compute_complexity,
    compute_kappa,
    estimate_parameters,
    minimize_radius,
)
from meanwise._bounds.moments import MomentBound, UnitMoments, normalize_moments

# The theorem's epsilon: the stopping tolerance as a fraction of the radius.
RELATIVE_TOLERANCE = 1e-3


class FixedPlan(NamedTuple):
    """An estimator and its radius, in the units of the data.

    Except with probability delta, every z for which the mean of the rows ``x - z``, clipped to the
    norm `threshold`, has a norm of at most `tolerance` is within `radius` of the true mean.
    """

    radius: float
    threshold: float

    @property
    def uses_sample_mean(self) -> bool:
        """Whether `radius` is Markov's bound, which holds for the unclipped sample mean only."""
        return self.threshold == math.inf

    @property
    def tolerance(self) -> float:
        return 0.0 if self.uses_sample_mean else RELATIVE_TOLERANCE * self.radius


def plan_fixed_sample(
    row_count: int,
    moments: MomentBound,
    delta: float,
    column_count: int | None = None,
    *,
    delta_fraction: float = 1.0,
) -> FixedPlan:
    """Return the plan of smallest radius with failure probability ``delta_fraction * delta``.

    Arguments are not validated.

    >>> from meanwise import Moments
    >>> plan_fixed_sample(100, Moments(total_variance=4.0), 0.25)
    FixedPlan(radius=0.4, threshold=inf)
    """
    scale, unit_moments = normalize_moments(moments, column_count)
    sample_mean_radius = compute_sample_mean_radius(row_count, moments, delta, column_count)
    sample_mean_radius /= delta_fraction ** (1 / unit_moments.order)
    log_inverse_delta = -math.log(delta) - math.log(delta_fraction)
    radius, threshold = _plan_clipping(row_count, unit_moments, log_inverse_delta)
    if scale * radius < sample_mean_radius and scale * threshold < math.inf:
        return FixedPlan(scale * radius, scale * threshold)
    return FixedPlan(sample_mean_radius, math.inf)


def compute_sample_mean_radius(
    row_count: int, moments: MomentBound, delta: float, column_count: int | None = None
) -> float:
    """Return Markov's bound on the error of the sample mean, which is Chebyshev's at order 2."""
    scale, (order, *_) = normalize_moments(moments, column_count)
    # E |mean - m|^p is at most T / n at p = 2, and min(T, 2 T / n^(p-1)) otherwise.
    reduction = row_count ** (1 - 1 / order) / (1.0 if order == 2 else 2 ** (1 / order))
    return scale / max(reduction, 1.0) / delta ** (1 / order)


@lru_cache(maxsize=1024)
def _plan_clipping(row_count: int, moments: UnitMoments, log_inverse_delta: float) -> FixedPlan:
    """Return r and R of Theorem 1 for ``T = 1``, both infinite if no feasible point is found."""
    evaluate = partial(evaluate_theorem, row_count, moments, log_inverse_delta)
    starts = [
        (mu, beta, excess)
        for mu, beta in estimate_parameters(moments, row_count, log_inverse_delta)
        for excess in (0.05, 1 / (moments.order - 1))
    ]
    parameters = minimize_radius(lambda *arguments: evaluate(*arguments)[0], moments, starts)
    if parameters is None:
        return FixedPlan(math.inf, math.inf)
    return FixedPlan(*evaluate(compute_coefficient, *parameters))


def evaluate_theorem(
    row_count: int,
    moments: UnitMoments,
    log_inverse_delta: float,
    rule: CoefficientRule,
    mu: float,
    beta: float,
    excess: float,
) -> tuple[float, float]:
    """Return r and R of Theorem 1 at the eta for which ``(1 - eps) eta = (1 + excess) K / n``."""
    complexity_per_row = compute_complexity(moments, beta, log_inverse_delta) / row_count
    eta = complexity_per_row * (1 + excess) / (1 - RELATIVE_TOLERANCE)
    coefficient = rule(moments, mu, compute_kappa(moments, mu, beta, eta))
    inverse_s = (coefficient / complexity_per_row / excess) ** (1 / moments.order)
    return eta * inverse_s, mu * inverse_s
