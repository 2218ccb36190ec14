"""The distribution of the standardized noise: a two-piece t, recalibrated at its quantiles."""

import math
from typing import NamedTuple

import numpy as np

from meanwise._regression.residuals import compress_values, compute_quantiles
from meanwise._regression.two_piece import TwoPieceT, fit_two_piece
from meanwise._typing import BoolArray, FloatArray

# The variance is finite at each. The recalibration accounts for heavier tails.
SHAPE_DFS = np.array([2.5, 3.2, 4.5, 7.0, 12.0, 30.0, 100.0])
FITTED_VALUE_COUNT = 256
OBSERVATIONS_PER_BIN, MIN_BIN_COUNT, MAX_BIN_COUNT = 25, 4, 40
MIN_TAIL_OBSERVATIONS = 6
# A tail is stretched if its mean excess is this many times the other's, by at least this factor.
MIN_TAIL_ASYMMETRY, MIN_STRETCH = 2.0, 0.5
# The maximum-likelihood t alone gives 50% intervals that are too narrow for skewed noise.
MIN_EMPIRICAL_WEIGHT, MAX_EMPIRICAL_WEIGHT = 0.7, 0.95


class TailStretch(NamedTuple):
    """Multiplies distances beyond `knot` by `factor`: above it if `side` is 1, below it if -1."""

    knot: float = 0.0
    side: float = 1.0
    factor: float = 1.0

    def is_in_tail(self, x: FloatArray) -> BoolArray:
        return self.side * (x - self.knot) > 0

    def stretch_values(self, x: FloatArray, power: int = 1) -> FloatArray:
        """Apply the map, or with `power` -1 its inverse."""
        return np.where(self.is_in_tail(x), self.knot + (x - self.knot) * self.factor**power, x)


class NoiseShape(NamedTuple):
    """A distribution of mean 0.

    Its distribution function is that of `base`, mapped linearly from `base_levels` to `levels`.
    Its outermost bin on one side is then scaled by `stretch`.
    """

    base: TwoPieceT
    base_levels: FloatArray
    levels: FloatArray
    stretch: TailStretch
    variance: float

    def cdf(self, x: FloatArray, *, upper: bool = False) -> FloatArray:
        x = self.stretch.stretch_values(x, -1)
        if upper:
            tail = self.base.reflect().cdf(-x)
            return np.interp(tail, 1 - self.base_levels[::-1], 1 - self.levels[::-1])
        return np.interp(self.base.cdf(x), self.base_levels, self.levels)

    def ppf(self, q: FloatArray) -> FloatArray:
        return self.stretch.stretch_values(
            self.base.ppf(np.interp(q, self.levels, self.base_levels))
        )

    def logpdf(self, x: FloatArray) -> FloatArray:
        log_jacobians = self.stretch.is_in_tail(x) * math.log(self.stretch.factor)
        x = self.stretch.stretch_values(x, -1)
        log_ratios = np.log(np.diff(self.levels) / np.diff(self.base_levels))
        bins = np.searchsorted(self.base.ppf(self.base_levels[1:-1]), x)
        return self.base.logpdf(x) + log_ratios[bins] - log_jacobians


def fit_base_shape(values: FloatArray, counts: FloatArray, max_df: float = math.inf) -> TwoPieceT:
    """Fit a two-piece t. Few observations cannot show that the tails are light."""
    limit = max(min(max_df, counts.sum() / 2), SHAPE_DFS[0])
    compressed = compress_values(values, counts, FITTED_VALUE_COUNT)
    return fit_two_piece(compressed, SHAPE_DFS[limit >= SHAPE_DFS]).select_best()


def fit_noise_shape(
    values: FloatArray, counts: FloatArray, effective_count: float, max_df: float = math.inf
) -> NoiseShape:
    """Fit the shape of `values`, a sample as informative as `effective_count` observations.

    The empirical probabilities of the bins replace those of the two-piece t as far as a
    likelihood-ratio statistic exceeds its null expectation.
    """
    base = fit_base_shape(values, counts, max_df)
    base_cdf = base.cdf(values)
    knots = compute_quantiles(base_cdf, counts, _select_levels(effective_count))
    knots = np.unique(knots.round(9))
    base_levels = np.concatenate([[0], knots[(knots > 0) & (knots < 1)], [1]])
    # A value at a knot counts half in each of the adjacent bins.
    observed = sum(
        np.bincount(
            np.searchsorted(base_levels[1:-1], base_cdf + offset), counts, len(base_levels) - 1
        )
        for offset in (-1e-9, 1e-9)
    ) / (2 * counts.sum())
    expected = np.diff(base_levels)
    statistic = 2 * effective_count * observed @ np.log(np.maximum(observed, 1e-300) / expected)
    weight = min(
        max(1 - len(expected) / max(float(statistic), 1e-9), MIN_EMPIRICAL_WEIGHT),
        MAX_EMPIRICAL_WEIGHT,
    )
    probabilities = weight * observed + (1 - weight) * expected

    return _build_centered_shape(base, base_levels, probabilities)


def _build_centered_shape(
    base: TwoPieceT, base_levels: FloatArray, probabilities: FloatArray
) -> NoiseShape:
    """Return the shape of mean 0. A shift would move every quantile, so it is the last resort.

    Under skew, the mean of a sample depends on its few largest values, so the longer tail is
    stretched to match it. Exponential tilting does the rest. Moments are about the mode.
    """
    edges = base.ppf(base_levels)
    first, second = np.diff(base.compute_partial_moments(edges)) / np.diff(base_levels)
    knots = edges[[1, -2]] - base.mode
    excesses = probabilities[[0, -1]] * (first[[0, -1]] - knots)
    stretch, index = TailStretch(), -int(np.abs(excesses).argmax())
    if len(edges) > 3 and np.abs(excesses).max() > MIN_TAIL_ASYMMETRY * np.abs(excesses).min():
        factor = max(1 - (base.mode + probabilities @ first) / excesses[index], MIN_STRETCH)
        stretch = TailStretch(knots[index], np.sign(excesses[index]), float(factor))
        offset = knots[index] * (1 - factor)
        second[index] = offset**2 + 2 * offset * factor * first[index] + factor**2 * second[index]
        first[index] = offset + factor * first[index]
    probabilities = _tilt_to_zero_mean(probabilities, base.mode + first)
    mode = -float(probabilities @ first)
    return NoiseShape(
        base._replace(mode=mode),
        base_levels,
        np.concatenate([[0], np.cumsum(probabilities)[:-1], [1]]),
        stretch._replace(knot=stretch.knot + mode),
        float(probabilities @ second - mode**2),
    )


def _select_levels(count: float) -> FloatArray:
    """Return evenly spaced levels, with bins that halve toward each tail."""
    bin_count = int(min(max(count / OBSERVATIONS_PER_BIN, MIN_BIN_COUNT), MAX_BIN_COUNT))
    tails = 0.5 ** np.arange(1, 12) / bin_count
    tails = tails[tails * count >= MIN_TAIL_OBSERVATIONS]
    return np.concatenate([tails[::-1], np.arange(1, bin_count) / bin_count, 1 - tails])


def _tilt_to_zero_mean(probabilities: FloatArray, bin_means: FloatArray) -> FloatArray:
    """Return the probabilities of mean 0 that are nearest in Kullback-Leibler divergence."""
    if not bin_means[0] < 0 < bin_means[-1]:
        return probabilities
    scaled = bin_means / np.abs(bin_means).max()
    for _ in range(8):
        mean = probabilities @ scaled
        step = np.clip(mean / (probabilities @ (scaled - mean) ** 2), -0.5, 0.5)
        probabilities = probabilities * np.exp(-step * scaled)
        probabilities /= probabilities.sum()
    return probabilities
