"""The interface of a count likelihood with its conjugate prior, and their shared arithmetic."""

from typing import Protocol

import numpy as np
from scipy import special

from meanwise._typing import FloatArray

MIN_STIRLING_ARGUMENT = 30.0  # From here up, two terms of the series are accurate to 3e-11.


class CountFamily(Protocol):
    """`events` out of `size` trials or exposure, whose rate has a prior with shapes `a` and `b`.

    A *link* value is the logit or the log of a rate.
    """

    @property
    def inverse_max_rate(self) -> float:
        """1 for proportions and 0 for rates."""

    def apply_link(self, rate: FloatArray) -> FloatArray: ...

    def invert_link(self, link: FloatArray) -> FloatArray: ...

    def build_shapes(self, link: FloatArray, variance: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the prior whose mean has this `link`, and whose link has about this `variance`."""

    def compute_log_marginal(
        self, events: FloatArray, size: FloatArray, a: FloatArray, b: FloatArray
    ) -> FloatArray:
        """Return the log probability of `events`, less `compute_log_coefficient`."""

    def compute_log_coefficient(self, events: FloatArray, size: FloatArray) -> FloatArray: ...

    def compute_moments(self, a: FloatArray, b: FloatArray) -> tuple[FloatArray, FloatArray]: ...

    def compute_tail(
        self, link: FloatArray, a: FloatArray, b: FloatArray, upper: bool
    ) -> FloatArray:
        """Return the probability of a link below `link`, or with `upper` above it, for vectors."""

    def compute_log_density(self, rate: FloatArray, a: FloatArray, b: FloatArray) -> FloatArray: ...

    def compute_count_cdf(
        self, events: FloatArray, size: FloatArray, a: FloatArray, b: FloatArray
    ) -> FloatArray:
        """Return the probability of at most `events`, for vectors with 0 <= events < maximum."""

    def draw_rates(self, a: FloatArray, b: FloatArray, rng: np.random.Generator) -> FloatArray: ...

    def draw_counts(
        self, rate: FloatArray, size: FloatArray, rng: np.random.Generator
    ) -> FloatArray: ...


def compute_log_rising_factorial(a: FloatArray, k: FloatArray) -> FloatArray:
    """Return ``log(Gamma(a + k) / Gamma(a))``, without the cancellation of a large `a`."""
    is_small = a < MIN_STIRLING_ARGUMENT
    if is_small.all():
        return special.gammaln(a + k) - special.gammaln(a)
    if is_small.any():
        a, k, is_small = np.broadcast_arrays(a, k, is_small)
        result = np.empty(a.shape)
        for mask in (is_small, ~is_small):
            result[mask] = compute_log_rising_factorial(a[mask], k[mask])
        return result
    end = a + k
    result = (a - 0.5) * np.log1p(k / a) + k * (np.log(end) - 1)
    return result + (_compute_stirling_remainder(end) - _compute_stirling_remainder(a))


def _compute_stirling_remainder(x: FloatArray) -> FloatArray:
    inverse = 1 / x
    return inverse * (1 / 12 - inverse * inverse / 360)
