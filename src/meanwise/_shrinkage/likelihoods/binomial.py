"""Binomial counts, with beta priors of shapes a and b."""

import numpy as np
from scipy import special

from meanwise._shrinkage.likelihoods.count_family import compute_log_rising_factorial
from meanwise._typing import FloatArray

# Beyond this sd and this distance from 0 and `size`, a beta distribution with the same mean and
# variance replaces the sum of probabilities. Its error is below 3e-4.
MAX_SUMMED_SD, MAX_SUMMED_DISTANCE = 300.0, 3000.0
SUM_TOLERANCE = 1e-13
MAX_SUMMED_VALUES = 2**14  # Per step, so that its temporaries stay in cache.
MAX_DIRECT_LINK = 14.0


class Binomial:
    """Implements `CountFamily`. The marginal distribution is beta-binomial."""

    inverse_max_rate = 1.0

    def apply_link(self, rate: FloatArray) -> FloatArray:
        return special.logit(rate)

    def invert_link(self, link: FloatArray) -> FloatArray:
        return special.expit(link)

    def build_shapes(self, link: FloatArray, variance: FloatArray) -> tuple[FloatArray, FloatArray]:
        odds = np.exp(link)
        return (1 + odds) / variance, (1 + 1 / odds) / variance

    def compute_log_marginal(
        self, events: FloatArray, size: FloatArray, a: FloatArray, b: FloatArray
    ) -> FloatArray:
        return (
            compute_log_rising_factorial(a, events)
            + compute_log_rising_factorial(b, size - events)
            - compute_log_rising_factorial(a + b, size)
        )

    def compute_log_coefficient(self, events: FloatArray, size: FloatArray) -> FloatArray:
        return compute_log_rising_factorial(size - events + 1, events) - special.gammaln(events + 1)

    def compute_moments(self, a: FloatArray, b: FloatArray) -> tuple[FloatArray, FloatArray]:
        total = a + b
        return a / total, (a / total) * (b / total) / (total + 1)

    def compute_tail(
        self, link: FloatArray, a: FloatArray, b: FloatArray, upper: bool
    ) -> FloatArray:
        if upper:
            link, a, b = -link, b, a
        tails = special.betainc(a, b, special.expit(link))
        # Near 1, a proportion has fewer digits than its complement. betaincc is much slower.
        near_one = np.flatnonzero(link > MAX_DIRECT_LINK)
        tails[near_one] = special.betaincc(b[near_one], a[near_one], special.expit(-link[near_one]))
        return tails

    def compute_log_density(self, rate: FloatArray, a: FloatArray, b: FloatArray) -> FloatArray:
        return special.xlogy(a - 1, rate) + special.xlog1py(b - 1, -rate) - special.betaln(a, b)

    def compute_count_cdf(
        self, events: FloatArray, size: FloatArray, a: FloatArray, b: FloatArray
    ) -> FloatArray:
        mean, rate_variance = self.compute_moments(a, b)
        variance = size * (a + b + size) * rate_variance
        is_wide = variance > MAX_SUMMED_SD**2
        # Sum the tail that has fewer terms. The upper tail is the lower tail of the failures.
        is_upper = np.where(is_wide, 2 * events > size, events > size * mean)
        count = np.where(is_upper, size - events - 1, events)
        a, b = np.where(is_upper, b, a), np.where(is_upper, a, b)
        is_summed, tail = ~is_wide | (count < MAX_SUMMED_DISTANCE), np.empty(len(events))
        tail[is_summed] = self._sum_lower_tail(*(v[is_summed] for v in (count, size, a, b)))
        tail[~is_summed] = _approximate_cdf(
            *(v[~is_summed] for v in (count, size, a / (a + b), variance))
        )
        return np.where(is_upper, 1 - tail, tail)

    def _sum_lower_tail(
        self, events: FloatArray, size: FloatArray, a: FloatArray, b: FloatArray
    ) -> FloatArray:
        """Sum the probabilities from `events` down, by the ratio of consecutive terms."""
        log_terms = self.compute_log_marginal(events, size, a, b)
        log_terms += self.compute_log_coefficient(events, size)
        term, counts = np.exp(log_terms), events
        active: np.ndarray = np.arange(len(events))
        totals = term.copy()
        while counts.any():
            step_count = int(min(max(MAX_SUMMED_VALUES // len(active), 8), 128, counts.max()))
            k = np.maximum(counts - np.arange(step_count)[:, None], 0)
            ratios = k * (size + b - k) / ((np.maximum(k - 1, 0) + a) * (size + 1 - k))
            terms = ratios.cumprod(axis=0)
            totals[active] += term * terms.sum(axis=0)
            term, counts = term * terms[-1], counts - step_count
            is_negligible = (term * counts <= SUM_TOLERANCE * totals[active]) & (ratios[-1] < 1)
            pending = np.flatnonzero((counts > 0) & ~is_negligible)
            active, term, counts, size, a, b = (
                vector[pending] for vector in (active, term, counts, size, a, b)
            )
        return np.minimum(totals, 1)

    def draw_rates(self, a: FloatArray, b: FloatArray, rng: np.random.Generator) -> FloatArray:
        return rng.beta(a, b)

    def draw_counts(
        self, rate: FloatArray, size: FloatArray, rng: np.random.Generator
    ) -> FloatArray:
        return rng.binomial(size.astype(np.int64), rate).astype(np.float64)


def _approximate_cdf(
    events: FloatArray, size: FloatArray, rate: FloatArray, variance: FloatArray
) -> FloatArray:
    """Return the cdf at `events` + 0.5 of a beta distribution on [-0.5, `size` + 0.5]."""
    mean = (size * rate + 0.5) / (size + 1)
    total = mean * (1 - mean) * (size + 1) ** 2 / variance - 1
    return special.betainc(mean * total, (1 - mean) * total, (events + 1) / (size + 1))
