"""Independent rates that are finite mixtures of beta or gamma distributions."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from meanwise._math.mixtures import (
    average_components,
    compute_halley_step,
    compute_log_sum_exp,
    draw_components,
)
from meanwise._math.slices import iter_row_slices
from meanwise._shrinkage.likelihoods.count_family import CountFamily
from meanwise._typing import FloatArray, IndexArray

NEGLIGIBLE_WEIGHT = 1e-14
MAX_LINK = 700.0
MAX_ITERATIONS = 100
QUANTILE_TOLERANCE = 1e-2  # In log probability, before the last step of cubic convergence.


class Components(NamedTuple):
    """The weights and shapes of K components for n units, each of shape (K, n)."""

    weights: FloatArray
    a: FloatArray
    b: FloatArray

    def select_units(self, units: IndexArray) -> "Components":
        return Components(*(field.take(units, axis=1) for field in self))

    def flatten_components(self) -> tuple[IndexArray, FloatArray, FloatArray, FloatArray]:
        """Return the unit, weight and shapes of each component that is not negligible."""
        indices = np.flatnonzero(self.weights > NEGLIGIBLE_WEIGHT)
        weights, a, b = (field.take(indices) for field in self)
        return indices % self.weights.shape[1], weights, a, b

    def average(self, function: Callable[..., FloatArray], *unit_values: FloatArray) -> FloatArray:
        """Return the mean of ``function(*unit_values, a, b)``, without negligible components."""
        units, weights, a, b = self.flatten_components()
        values = function(*(vector[units] for vector in unit_values), a, b)
        return np.bincount(units, weights * values, self.weights.shape[1])

    def average_logs(self, log_values: FloatArray) -> FloatArray:
        with np.errstate(divide="ignore", invalid="ignore"):
            return compute_log_sum_exp(np.log(self.weights) + log_values)


# Maps the components of some units, a point for each, and their indices to a value for each.
type BlockFunction = Callable[[Components, FloatArray, IndexArray], FloatArray]


@dataclass(frozen=True, eq=False)
class RateMixtures:
    """Implements `Distribution`, from the components that `build_components` gives for some units.

    Units with the same one of `codes` have the same distribution, which is evaluated once.
    """

    family: CountFamily
    codes: IndexArray
    component_count: int
    build_components: Callable[[IndexArray], Components]

    @property
    def size(self) -> int:
        return len(self.codes)

    def _iter_blocks(self, codes: IndexArray) -> Iterator[tuple[slice, IndexArray, Components]]:
        """Yield a slice of the distinct `codes`, a unit for each, and its components."""
        units = np.empty(codes.max() + 1, np.intp)
        units[codes] = np.arange(len(codes))
        for block in iter_row_slices(len(units), 4 * self.component_count):
            yield block, units[block], self.build_components(units[block])

    def evaluate_points(
        self, function: BlockFunction, points: FloatArray, *unit_values: FloatArray
    ) -> FloatArray:
        """Apply `function`, which also reads `unit_values`, to each row of `points`."""
        is_constant = (points == points[:, :1]).all()
        codes = refine_codes(self.codes, *unit_values) if is_constant else np.arange(self.size)
        results = np.empty((len(points), codes.max() + 1))
        for block, units, components in self._iter_blocks(codes):
            for index, values in enumerate(points):
                results[index, block] = function(components, values[units], units)
        return results.take(codes, axis=1)

    def compute_block_moments(self, components: Components) -> tuple[FloatArray, FloatArray]:
        means, variances = self.family.compute_moments(components.a, components.b)
        mean = average_components(components.weights, means)
        return mean, average_components(components.weights, variances + np.square(means - mean))

    def compute_moments(self) -> tuple[FloatArray, FloatArray]:
        blocks = self._iter_blocks(self.codes)
        mean, variance = np.hstack([self.compute_block_moments(block[2]) for block in blocks])
        return mean[self.codes], variance[self.codes]

    @property
    def max_rate(self) -> float:
        return 1.0 if self.family.inverse_max_rate else math.inf

    def _compute_tail(self, components: Components, links: FloatArray, upper: bool) -> FloatArray:
        tails = components.average(lambda t, a, b: self.family.compute_tail(t, a, b, upper), links)
        return np.minimum(tails, 1)

    def compute_cdf(self, points: FloatArray, *, upper: bool = False) -> FloatArray:
        with np.errstate(divide="ignore", over="ignore"):
            links = self.family.apply_link(points.clip(0, self.max_rate))
            return self.evaluate_points(lambda c, t, _: self._compute_tail(c, t, upper), links)

    def compute_log_density(self, points: FloatArray) -> FloatArray:
        def compute_block(components: Components, rates: FloatArray, _: IndexArray) -> FloatArray:
            return components.average_logs(self.family.compute_log_density(rates, *components[1:]))

        is_inside = (points > 0) & (points < self.max_rate)
        log_density = self.evaluate_points(compute_block, np.where(is_inside, points, 0.5))
        return np.where(is_inside, log_density, -math.inf)

    def compute_joint_log_density(self, points: FloatArray) -> FloatArray:
        return self.compute_log_density(points).sum(axis=1)

    def compute_quantiles(self, levels: FloatArray) -> FloatArray:
        def compute_block(components: Components, levels: FloatArray, _: IndexArray) -> FloatArray:
            quantiles = np.where(levels == 1, self.max_rate, 0.0)
            for upper, tails in ((False, levels), (True, 1 - levels)):
                units = np.flatnonzero((tails > 0) & ((levels > 0.5) == upper))
                if len(units):
                    selected = components.select_units(units)
                    quantiles[units] = self._solve_tail(selected, tails[units], upper)
            return quantiles

        return self.evaluate_points(compute_block, levels)

    def _solve_tail(self, components: Components, tails: FloatArray, upper: bool) -> FloatArray:
        """Solve ``log tail(link) = log tails`` by Halley's method, safeguarded by bisection."""
        family, sign, bound = self.family, -1.0 if upper else 1.0, self.family.inverse_max_rate
        mean, variance = self.compute_block_moments(components)
        with np.errstate(all="ignore"):
            link_sd = np.minimum(np.sqrt(variance) / (mean * (1 - bound * mean)), 1)
            # The Cornish-Fisher expansion of a log-gamma or logit-beta distribution.
            z, skew = sign * special.ndtri(tails), link_sd * (1 - 2 * bound * mean)
            z += skew * (skew * z * (z * z + 5) / 36 - (z * z + 2) / 6)
            links = (family.apply_link(mean) + z * link_sd).clip(-MAX_LINK, MAX_LINK)
            low, high = np.full((2, len(tails)), [[-MAX_LINK], [MAX_LINK]])
            result, active = links.copy(), np.flatnonzero(tails)
            for iteration in range(MAX_ITERATIONS):
                if not len(active):
                    break
                error, step = self._compute_step(components, links, tails, upper)
                low, high = np.where(error < 0, links, low), np.where(error < 0, high, links)
                max_step = link_sd * 2.0**iteration
                step = np.where(np.isfinite(step), step, -np.sign(error) * max_step).clip(
                    -max_step, max_step
                )
                is_inside = (links + step >= low) & (links + step <= high)
                result[active] = links = np.where(is_inside, links + step, (low + high) / 2)
                is_converged = is_inside & (np.abs(error) < QUANTILE_TOLERANCE)
                pending = np.flatnonzero(~is_converged & (high - low > 1e-9 * link_sd))
                components = components.select_units(pending)
                active = active[pending]
                links, tails, low, high, link_sd = (
                    v[pending] for v in (links, tails, low, high, link_sd)
                )
        return family.invert_link(result)

    def _compute_step(
        self, components: Components, links: FloatArray, tails: FloatArray, upper: bool
    ) -> tuple[FloatArray, FloatArray]:
        """Return the error in log probability at `links`, signed like theirs, and Halley's step."""
        family, sign, bound = self.family, -1.0 if upper else 1.0, self.family.inverse_max_rate
        units, weights, a, b = components.flatten_components()
        rates = family.invert_link(links)[units]
        densities = np.exp(family.compute_log_density(rates, a, b)) * rates * (1 - bound * rates)
        terms = (
            family.compute_tail(links[units], a, b, upper),
            densities,
            densities * (a - (bound * a + b) * rates),
        )
        mass, density, slope = (np.bincount(units, weights * each, len(links)) for each in terms)
        error, step = compute_halley_step(np.minimum(mass, 1), density, sign * slope, tails)
        return sign * error, sign * step

    def draw_samples(self, sample_count: int, rng: np.random.Generator) -> FloatArray:
        draws = np.empty((sample_count, self.size))
        for rows, _, (weights, a, b) in self._iter_blocks(np.arange(self.size)):
            selected = draw_components(weights.T, sample_count, rng), np.arange(a.shape[1])
            draws[:, rows] = self.family.draw_rates(a[selected], b[selected], rng)
        return draws


def refine_codes(codes: IndexArray, *vectors: FloatArray) -> IndexArray:
    """Return consecutive codes that are equal where `codes` and all `vectors` are."""
    for vector in vectors:
        keys = codes * len(codes) + np.unique(vector, return_inverse=True)[1]
        codes = np.unique(keys, return_inverse=True)[1]
    return codes
