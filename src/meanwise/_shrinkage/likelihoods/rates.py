"""Rates whose standard errors were computed from the rates themselves.

A rate that is low by chance then also appears precise, so it is shrunk too little and biases the
target downward. Evaluating the same formula at a shrunk estimate of each rate removes the bias.
"""

import math
from typing import NamedTuple

import numpy as np

from meanwise._math.ramp import compute_ramp
from meanwise._typing import FloatArray

MIN_UNITS = 8
MIN_EXACT_FIT_UNITS = 3
EXACT_FIT_TOLERANCE = 1e-6
# Proportions, percentages and events per exposure, with the prior weight of each.
CEILINGS = {1.0: 1.0, 100.0: 1e-2, math.inf: 1e-4}
SLOPE_Z_RANGE = (
    3.0,
    4.0,
)  # Standard errors of the slope, between which the correction gains its full weight.
SLOPE_TOLERANCE = 0.25
ROUNDING = 1e-12


class RateFit(NamedTuple):
    """Corrected standard errors.

    Attributes
    ----------
    score : float
        From 0 to 1, how clearly the given ones follow ``sqrt(x (1 - x))``.
    event_count : float
        The lower quartile, over the units, of the expected count of the rarer outcome.
    """

    se: FloatArray
    score: float = 0.0
    event_count: float = math.inf


def stabilize_rate_stderr(x: FloatArray, se: FloatArray, counts: FloatArray | None) -> RateFit:
    has_data = se < math.inf
    rates = np.where(has_data, x, 0.0)
    rates *= 1 if rates.max() > -rates.min() else -1
    maximum = rates.max()
    if not (rates.min() >= -ROUNDING * maximum and 1e-100 < maximum < 1e100):
        return RateFit(se)
    rates[rates <= ROUNDING * maximum] = 0
    models = [_RateModel(rates, se, counts, c) for c in CEILINGS if maximum * (1 - ROUNDING) <= c]
    models = [model for model in models if model.has_enough_units()]
    if not models:
        return RateFit(se)
    scores, residual_variance = np.transpose([model.compute_fit() for model in models])
    likelihood = (residual_variance.min() / residual_variance) ** (np.count_nonzero(has_data) / 2)
    likelihood *= [CEILINGS[model.ceiling] for model in models]
    weights = scores * likelihood / likelihood.sum()
    if (total := min(float(weights.sum()), 1.0)) < ROUNDING:
        return RateFit(se)
    pairs = zip(models, weights / total, strict=True)
    stabilized = np.sum([weight * model.stabilize_stderr() for model, weight in pairs if weight], 0)
    # An se of 0 is replaced in full, since a small one would outweigh every other unit.
    given = np.where(has_data, np.where(se > 0, se, stabilized), 0)
    event_count = models[weights.argmax()].estimate_event_count(stabilized)
    return RateFit(total * stabilized + (1 - total) * given, total, event_count)


class _RateModel:
    """``se = sqrt(rate (1 - rate / ceiling)) * factor``, with a factor of ``1 / sqrt(trials)``."""

    def __init__(
        self, rates: FloatArray, se: FloatArray, counts: FloatArray | None, ceiling: float
    ) -> None:
        self.rates = np.where(rates >= ceiling * (1 - ROUNDING), ceiling, rates)
        self.se, self.counts, self.ceiling = se, counts, ceiling
        self.unit_sd = self._compute_unit_sd(self.rates)
        self.is_usable = (self.unit_sd > 0) & (se > 0)
        self.factors = np.divide(se, self.unit_sd, out=np.zeros(len(se)), where=self.is_usable)
        self.implied_factors = (self.factors * (1 if counts is None else np.sqrt(counts)))[
            self.is_usable
        ]

    def _compute_unit_sd(self, rate: FloatArray) -> FloatArray:
        return np.sqrt(rate * (1 - rate / self.ceiling))

    def has_enough_units(self) -> bool:
        """Fewer than `MIN_UNITS` are enough if they follow the formula exactly."""
        factors = self.implied_factors
        if not MIN_EXACT_FIT_UNITS <= len(factors) < MIN_UNITS:
            return len(factors) >= MIN_UNITS
        return bool(np.ptp(factors) < EXACT_FIT_TOLERANCE * factors.max())

    def compute_fit(self) -> tuple[float, float]:
        """Return a score from 0 to 1 that log se has slope 1, not 0, on the log of the formula,
        and the residual variance of log se."""
        log_sd, log_factors = np.log(self.unit_sd[self.is_usable]), np.log(self.implied_factors)
        log_sd, log_factors = log_sd - log_sd.mean(), log_factors - log_factors.mean()
        sum_squares, residual_variance = (
            log_sd @ log_sd,
            log_factors @ log_factors / len(log_factors) + ROUNDING**2,
        )
        if sum_squares < 1e-20:
            return 0.0, residual_variance
        excess = log_sd @ log_factors / sum_squares
        slope_stderr = math.sqrt(
            np.square(log_factors - excess * log_sd).sum() / (len(log_factors) - 2) / sum_squares
        )
        above_zero = compute_ramp((1 + excess) / (slope_stderr + ROUNDING), *SLOPE_Z_RANGE)
        allowed = SLOPE_TOLERANCE + 2 * min(slope_stderr, SLOPE_TOLERANCE)
        return above_zero * compute_ramp(
            abs(excess), 1.2 * allowed, 0.8 * allowed
        ), residual_variance

    def stabilize_stderr(self) -> FloatArray:
        """Return the formula at each rate's linear shrinkage estimate."""
        factors = self.factors.copy()
        is_boundary = (self.se < math.inf) & (self.unit_sd == 0)  # No events, or nothing else.
        if self.counts is not None:
            factors[is_boundary] = np.median(self.implied_factors) / np.sqrt(
                self.counts[is_boundary]
            )
        elif is_boundary.any():
            factors[is_boundary] = self._estimate_boundary_factor()
        is_selected = self.is_usable | is_boundary
        rates, factors = self.rates[is_selected], factors[is_selected]
        trials = (factors.min() / factors) ** 2
        pooled = np.average(rates, weights=trials)
        noise = (self._compute_unit_sd(pooled) * factors) ** 2
        signal = max(np.average((rates - pooled) ** 2 - noise, weights=trials), 0)
        stabilized = self.se.copy()
        stabilized[is_selected] = (
            self._compute_unit_sd(pooled + signal / (signal + noise) * (rates - pooled)) * factors
        )
        return stabilized

    def estimate_event_count(self, stabilized_se: FloatArray) -> float:
        is_finite = (stabilized_se > 0) & (stabilized_se < math.inf)
        se = stabilized_se[is_finite]
        pooled = np.average(self.rates[is_finite], weights=(se.min() / se) ** 2)
        return float(min(pooled, self.ceiling - pooled) / np.quantile(se, 0.75)) ** 2

    def _estimate_boundary_factor(self) -> float:
        """Return the mean factor of the other units, weighted by their chance of no events."""
        rates, factors = self.rates[self.is_usable], self.factors[self.is_usable]
        trials = (factors.min() / factors) ** 2
        pooled = np.average(rates, weights=trials)
        events = min(pooled, self.ceiling - pooled) * trials / factors.min() ** 2
        return float(np.average(factors, weights=np.exp(events.min() - events)))
