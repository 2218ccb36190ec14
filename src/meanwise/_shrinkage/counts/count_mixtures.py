"""The distribution of future counts, given that of their rates."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from meanwise._shrinkage.counts.rate_mixtures import BlockFunction, Components, RateMixtures
from meanwise._typing import FloatArray, IndexArray


@dataclass(frozen=True, eq=False)
class CountMixtures:
    """Implements `Distribution` for the counts in `sizes`. Its densities are probabilities."""

    rates: RateMixtures
    sizes: FloatArray

    @property
    def size(self) -> int:
        return self.rates.size

    @property
    def max_counts(self) -> FloatArray:
        return (
            self.sizes
            if self.rates.family.inverse_max_rate
            else np.where(self.sizes > 0, math.inf, 0)
        )

    def _convert_moments(
        self, mean: FloatArray, variance: FloatArray, sizes: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        within = mean - self.rates.family.inverse_max_rate * (mean * mean + variance)
        return sizes * mean, sizes * (np.maximum(within, 0) + sizes * variance)

    def compute_moments(self) -> tuple[FloatArray, FloatArray]:
        return self._convert_moments(*self.rates.compute_moments(), self.sizes)

    def _evaluate_points(self, function: BlockFunction, points: FloatArray) -> FloatArray:
        return self.rates.evaluate_points(function, points, self.sizes)

    def compute_log_density(self, points: FloatArray) -> FloatArray:
        family = self.rates.family

        def compute_block(
            components: Components, events: FloatArray, rows: IndexArray
        ) -> FloatArray:
            log_masses = family.compute_log_marginal(events, self.sizes[rows], *components[1:])
            return components.average_logs(log_masses) + family.compute_log_coefficient(
                events, self.sizes[rows]
            )

        is_possible = (
            (points >= 0)
            & (points <= self.max_counts)
            & (points == np.floor(points))
            & (points < math.inf)
        )
        log_mass = self._evaluate_points(compute_block, np.where(is_possible, points, 0.0))
        return np.where(is_possible, log_mass, -math.inf)

    def compute_joint_log_density(self, points: FloatArray) -> FloatArray:
        return self.compute_log_density(points).sum(axis=1)

    def _compute_block_cdf(
        self, components: Components, events: FloatArray, sizes: FloatArray, max_counts: FloatArray
    ) -> FloatArray:
        cdf, units = (
            np.where(events < 0, 0.0, 1.0),
            np.flatnonzero((events >= 0) & (events < max_counts)),
        )
        cdf[units] = components.select_units(units).average(
            self.rates.family.compute_count_cdf, events[units], sizes[units]
        )
        return np.minimum(cdf, 1)

    def compute_cdf(self, points: FloatArray, *, upper: bool = False) -> FloatArray:
        max_counts = self.max_counts
        cdf = self._evaluate_points(
            lambda c, events, rows: self._compute_block_cdf(
                c, events, self.sizes[rows], max_counts[rows]
            ),
            np.floor(points),
        )
        return 1 - cdf if upper else cdf

    def compute_quantiles(self, levels: FloatArray) -> FloatArray:
        """Return the smallest counts whose cdf reaches `levels`, by exponential search."""
        all_max_counts = self.max_counts

        def compute_block(
            components: Components, levels: FloatArray, rows: IndexArray
        ) -> FloatArray:
            sizes, max_counts = self.sizes[rows], all_max_counts[rows]
            mean, variance = self._convert_moments(
                *self.rates.compute_block_moments(components), sizes
            )
            is_interior = (levels > 0) & (levels < 1)
            odds = np.divide(levels, 1 - levels, out=np.ones(len(levels)), where=is_interior)
            # Cantelli's inequality gives cdf(low) < level <= cdf(high).
            low = np.maximum(np.floor(mean - np.sqrt(variance / odds)) - 1, -1)
            high = np.minimum(np.ceil(mean + np.sqrt(variance * odds)), max_counts)
            guess, step = self._estimate_quantiles(mean, variance, sizes, odds), 1.0
            while len(units := np.flatnonzero(is_interior & (high - low > 1 + 1e-15 * high))):
                is_inside = (low < guess) & (guess < high)
                middle = np.where(is_inside, guess, np.floor((low + high) / 2))[units]
                cdf = self._compute_block_cdf(
                    components.select_units(units), middle, sizes[units], max_counts[units]
                )
                is_below = cdf < levels[units]
                low[units[is_below]], high[units[~is_below]] = middle[is_below], middle[~is_below]
                guess[units] = middle + np.where(is_below, step, -step)
                step = np.maximum(2 * step, np.floor(np.sqrt(variance[units].min()) / 64))
            return np.where(is_interior, high, np.where(levels == 0, 0, max_counts))

        return self._evaluate_points(compute_block, levels)

    def _estimate_quantiles(
        self, mean: FloatArray, variance: FloatArray, sizes: FloatArray, odds: FloatArray
    ) -> FloatArray:
        """Return Cornish-Fisher quantiles, with the skewness of a single conjugate component."""
        z = special.ndtri(odds / (1 + odds))
        with np.errstate(all="ignore"):  # The search ignores a guess that is not finite.
            proportion = self.rates.family.inverse_max_rate * mean / sizes
            asymmetry = (1 - 2 * proportion) * (2 * variance / (mean * (1 - proportion)) - 1)
            return np.ceil(mean + z * np.sqrt(variance) + (z * z - 1) / 6 * asymmetry - 0.5)

    def draw_samples(self, sample_count: int, rng: np.random.Generator) -> FloatArray:
        return self.rates.family.draw_counts(
            self.rates.draw_samples(sample_count, rng), self.sizes, rng
        )
