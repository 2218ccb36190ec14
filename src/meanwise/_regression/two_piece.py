"""The two-piece Student t distribution: one scale below its mode and another above it."""

import math
from typing import NamedTuple

import numpy as np

from meanwise._math import distributions
from meanwise._typing import FloatArray

EM_ITERATION_COUNT = 12
# Ties would let a scale collapse. This fraction of the initial scale limits it.
MIN_RELATIVE_SCALE = 0.01
MIN_SCALE = 1e-14  # In working units.


class TwoPieceT(NamedTuple):
    mode: float
    left_scale: float
    right_scale: float
    df: float

    @property
    def left_probability(self) -> float:
        return self.left_scale / (self.left_scale + self.right_scale)

    def reflect(self) -> "TwoPieceT":
        """Return the distribution of the negated variable."""
        return TwoPieceT(-self.mode, self.right_scale, self.left_scale, self.df)

    def cdf(self, x: FloatArray) -> FloatArray:
        left, z = self.left_probability, self._standardize_values(x)
        tail = 2 * distributions.cdf(-np.minimum(np.abs(z), 1e150), self.df)
        return np.where(z < 0, left * tail, 1 - (1 - left) * tail)

    def ppf(self, q: FloatArray) -> FloatArray:
        left = self.left_probability
        tail = np.where(q < left, q / left, (1 - q) / (1 - left)) / 2
        distance = np.where(tail > 0, np.abs(distributions.ppf(tail, self.df)), math.inf)
        return self.mode + distance * np.where(q < left, -self.left_scale, self.right_scale)

    def logpdf(self, x: FloatArray) -> FloatArray:
        constant = math.log(2 / (self.left_scale + self.right_scale))
        return constant + distributions.logpdf(self._standardize_values(x), self.df)

    def compute_partial_moments(self, x: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the integrals of ``(t - mode)**k`` times the density up to `x`, for k = 1, 2."""
        df, z = self.df, self._standardize_values(x).clip(-1e100, 1e100)

        def integrate_standard(z: FloatArray) -> FloatArray:
            boundary = np.exp(np.log(df + z * z) + distributions.logpdf(z, df))
            second = (df * distributions.cdf(z, df) - z * boundary) / (df - 2)
            return np.array([-boundary / (df - 1), second])

        powers = np.array([[2], [3]])
        left = self.left_scale**powers * integrate_standard(np.minimum(z, 0))
        right = integrate_standard(np.maximum(z, 0)) - integrate_standard(np.zeros(1))
        total = 2 * (left + self.right_scale**powers * right) / (self.left_scale + self.right_scale)
        return total[0], total[1]

    def _standardize_values(self, x: FloatArray) -> FloatArray:
        return (x - self.mode) / np.where(x < self.mode, self.left_scale, self.right_scale)


class TwoPieceFits(NamedTuple):
    """A batch of fits, each with its mean log likelihood."""

    modes: FloatArray
    left_scales: FloatArray
    right_scales: FloatArray
    dfs: FloatArray
    log_likelihoods: FloatArray

    def select_best(self) -> TwoPieceT:
        index = self.log_likelihoods.argmax()
        return TwoPieceT(*(float(field[index]) for field in self[:-1]))


def fit_two_piece(
    values: FloatArray,
    dfs: FloatArray,
    counts: FloatArray | None = None,
    *,
    symmetric: bool = False,
) -> TwoPieceFits:
    """Maximize the likelihood by EM, for `values` of shape (m,) or (b, m) and `dfs` of shape (b,).

    With `symmetric`, the mode is 0 and the scales are equal.
    """
    values, df = np.broadcast_to(values, (len(dfs), values.shape[-1])), dfs[:, None]
    counts = np.ones(values.shape[1]) if counts is None else counts
    shares = counts / counts.sum()
    mode = np.zeros((len(dfs), 1))
    with np.errstate(over="ignore"):
        if symmetric:
            left = right = _fit_symmetric_scales(values, df, shares)
        else:
            mode, left, right = _fit_mode_and_scales(values, df, shares, 0.25 / counts.sum())
        z = (values - mode) / np.where(values < mode, left, right)
        log_kernels = np.log1p(np.minimum(z * z, 1e200) / df) @ shares
    constants = [math.lgamma((v + 1) / 2) - math.lgamma(v / 2) - math.log(v) / 2 for v in dfs]
    log_likelihoods = constants - (dfs + 1) / 2 * log_kernels - np.log(left + right)[:, 0]
    return TwoPieceFits(mode[:, 0], left[:, 0], right[:, 0], dfs, log_likelihoods)


def _fit_symmetric_scales(values: FloatArray, df: FloatArray, shares: FloatArray) -> FloatArray:
    ordered, size = np.sort(np.abs(values)), values.shape[1]
    scale = np.maximum((ordered[:, (size - 1) // 2] + ordered[:, size // 2]) / 2, MIN_SCALE)
    squares, variance = np.minimum(np.square(values / scale[:, None]), 1e200), np.ones(df.shape)
    factors = (df + 1) * shares * squares
    for _ in range(EM_ITERATION_COUNT):
        variance = np.vecdot(factors, 1 / (df + squares / variance))[:, None]
        variance = np.maximum(variance, MIN_RELATIVE_SCALE**2)
    return scale[:, None] * np.sqrt(variance)


def _fit_mode_and_scales(
    values: FloatArray, df: FloatArray, shares: FloatArray, regularization: float
) -> tuple[FloatArray, FloatArray, FloatArray]:
    # Logarithms keep the initial scale near the bulk, even with values at 1e150.
    log_distances = np.log(np.maximum(np.abs(values), MIN_SCALE))
    left = right = 1.5 * np.exp(log_distances @ shares)[:, None]
    floor, mode = np.maximum(MIN_RELATIVE_SCALE * left, MIN_SCALE), np.zeros(df.shape)
    factors, sums = (df + 1) * shares, np.empty((2, *df.shape))
    for _ in range(EM_ITERATION_COUNT):
        deviations = values - mode
        is_left = deviations < 0
        variances = np.where(is_left, left * left, right * right)
        squares = np.minimum(deviations * deviations / variances, 1e200)
        precisions = factors / (df + squares)
        terms = precisions * squares * variances
        total = terms.sum(axis=1, keepdims=True)
        precisions /= variances
        mode += (np.vecdot(precisions, deviations) / precisions.sum(axis=1))[:, None]
        sums[0, :, 0] = np.vecdot(terms, is_left)
        sums[1] = total - sums[0]
        roots = np.cbrt(sums + regularization * total)
        left, right = np.maximum(roots * np.sqrt(roots[0] + roots[1]), floor)
    return mode, left, right
