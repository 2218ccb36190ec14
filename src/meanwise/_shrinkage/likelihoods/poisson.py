"""Poisson counts, with gamma priors of shape a and rate b."""

import numpy as np
from scipy import special

from meanwise._shrinkage.likelihoods.count_family import compute_log_rising_factorial
from meanwise._typing import FloatArray

MIN_DIRECT_ODDS = 1e-4


class Poisson:
    """Implements `CountFamily`. The marginal distribution is negative binomial."""

    inverse_max_rate = 0.0

    def apply_link(self, rate: FloatArray) -> FloatArray:
        return np.log(rate)

    def invert_link(self, link: FloatArray) -> FloatArray:
        return np.exp(link)

    def build_shapes(self, link: FloatArray, variance: FloatArray) -> tuple[FloatArray, FloatArray]:
        return 1 / variance, np.exp(-link) / variance

    def compute_log_marginal(
        self, events: FloatArray, size: FloatArray, a: FloatArray, b: FloatArray
    ) -> FloatArray:
        return (
            compute_log_rising_factorial(a, events)
            - a * np.log1p(size / b)
            - events * np.log(b + size)
        )

    def compute_log_coefficient(self, events: FloatArray, size: FloatArray) -> FloatArray:
        return special.xlogy(events, size) - special.gammaln(events + 1)

    def compute_moments(self, a: FloatArray, b: FloatArray) -> tuple[FloatArray, FloatArray]:
        return a / b, a / b / b

    def compute_tail(
        self, link: FloatArray, a: FloatArray, b: FloatArray, upper: bool
    ) -> FloatArray:
        return (special.gammaincc if upper else special.gammainc)(a, b * np.exp(link))

    def compute_log_density(self, rate: FloatArray, a: FloatArray, b: FloatArray) -> FloatArray:
        return special.xlogy(a - 1, b * rate) - b * rate + np.log(b) - special.gammaln(a)

    def compute_count_cdf(
        self, events: FloatArray, size: FloatArray, a: FloatArray, b: FloatArray
    ) -> FloatArray:
        cdf = special.betainc(a, events + 1, b / (b + size))
        # Near 1, that argument has fewer digits than its complement. betaincc is much slower.
        near_one = np.flatnonzero(size < MIN_DIRECT_ODDS * b)
        events, size, a, b = (vector[near_one] for vector in (events, size, a, b))
        cdf[near_one] = special.betaincc(events + 1, a, size / (b + size))
        return cdf

    def draw_rates(self, a: FloatArray, b: FloatArray, rng: np.random.Generator) -> FloatArray:
        return rng.standard_gamma(a) / b

    def draw_counts(
        self, rate: FloatArray, size: FloatArray, rng: np.random.Generator
    ) -> FloatArray:
        return rng.poisson(rate * size).astype(np.float64)
