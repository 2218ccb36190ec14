"""The posterior under fitted mixture priors, averaged with a scale mixture posterior."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from meanwise._math.mixtures import Mixtures
from meanwise._math.slices import iter_row_slices
from meanwise._shrinkage.adaptive_mixture.frames import MixturePrior
from meanwise._shrinkage.finite_mixture import IndependentMixtures, StudentMixture
from meanwise._shrinkage.likelihoods.noise import Noise
from meanwise._shrinkage.scale_mixture.posterior import ScaleMixturePosterior
from meanwise._typing import FloatArray, IndexArray, RowSelector

MAX_NOISE_SD = 1e75  # Replaces an infinite se. In working units it exceeds every finite value.


@dataclass(frozen=True, kw_only=True, eq=False)
class MixturePosterior(IndependentMixtures):
    """Units that are independent given `priors`, which are averaged with `prior_weights`.

    `scales` is se, within the limits that were used to fit `priors`.
    """

    x: FloatArray
    se: FloatArray
    scales: FloatArray
    covariate: FloatArray
    priors: Sequence[MixturePrior]
    prior_weights: FloatArray
    future: Noise | None = None

    @property
    def size(self) -> int:
        return len(self.x)

    @property
    def component_count(self) -> int:
        return sum(len(prior.weights) for prior in self.priors)

    def _compute_prior_components(
        self, prior: MixturePrior, rows: RowSelector
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the centers, the variances and the centers' variances: (K, n) or (K, 1)."""
        scales = self.scales[rows] if prior.frame.is_scaled else np.ones(1)
        covariate = self.covariate[rows] if prior.frame.has_trend else np.zeros(1)
        (constant, cross), (_, slope) = prior.covariance
        target = prior.coefficients[0] + prior.coefficients[1] * covariate
        target_variance = np.maximum(constant + covariate * (2 * cross + covariate * slope), 0)
        return (
            target + prior.knots[:, None] * scales,
            prior.variances[:, None] * scales**2,
            target_variance + prior.knot_variances[:, None] * scales**2,
        )

    def _compute_components(
        self, prior: MixturePrior, rows: slice
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the posterior weights, means and variances of the components: each (K, n)."""
        x, se = self.x[rows], self.se[rows]
        # With equal se, most of the arithmetic has shape (K, 1).
        noise = np.square(np.minimum(se[:1] if se.min() == se.max() else se, MAX_NOISE_SD))
        centers, variances, center_variances = self._compute_prior_components(prior, rows)
        total = noise + variances
        precision = 1 / total
        weights = np.square(x - centers)
        weights *= -0.5 * precision
        weights -= weights.max(axis=0)
        np.exp(weights, out=weights)
        weights *= np.sqrt(precision) * prior.weights[:, None]
        weights *= 1 / weights.sum(axis=0)
        shrinkage = noise * precision
        means = variances * precision * x
        means += shrinkage * centers
        within = np.minimum(center_variances, total, out=total)
        within *= shrinkage
        within += variances
        within *= shrinkage
        return weights, means, np.broadcast_to(within, means.shape)

    def build_mixtures(self, rows: slice) -> Mixtures:
        components = [self._compute_components(prior, rows) for prior in self.priors]
        for (weights, _, _), prior_weight in zip(components, self.prior_weights, strict=True):
            weights *= prior_weight
        weights, means, variances = map(np.concatenate, zip(*components, strict=True))
        if (is_exact := self.se[rows] == 0).any():
            means[:, is_exact] = self.x[rows][is_exact]
        if self.future is not None:
            variances += self.future.se[rows] ** 2
        return Mixtures(means, np.sqrt(variances), weights, [(slice(0, len(means)), math.inf)])

    @cached_property
    def _moments(self) -> tuple[FloatArray, FloatArray]:
        means, variances = np.empty((2, len(self.priors), self.size))
        for index, prior in enumerate(self.priors):
            for rows in iter_row_slices(self.size, 16 * len(prior.weights)):
                weights, centers, within = self._compute_components(prior, rows)
                means[index, rows] = mean = np.einsum("kn,kn->n", weights, centers)
                centers -= mean
                np.square(centers, out=centers)
                centers += within
                variances[index, rows] = np.einsum("kn,kn->n", weights, centers)
        mean, variance = average_moments(self.prior_weights, means, variances)
        return np.where(self.se == 0, self.x, mean), np.where(self.se == 0, 0.0, variance)

    def compute_moments(self) -> tuple[FloatArray, FloatArray]:
        mean, variance = self._moments
        return mean, variance if self.future is None else variance + self.future.se**2

    def compute_joint_log_density(self, points: FloatArray) -> FloatArray:
        assert self.future is not None
        self.future.validate_has_density()
        log_density = super().compute_joint_log_density(points)
        if self.future.cholesky_factor is None:
            return log_density
        # The exact density has a term for each combination of the units' components. A Gaussian
        # copula is normalized, keeps the marginals, and is exact if they are normal.
        scores = self._evaluate_mixtures(
            points, Mixtures.compute_normal_scores, lambda _c, _s, y: y
        ).T
        squares = np.square(self._copula.whiten(scores)) - np.square(scores)
        return log_density - 0.5 * squares.sum(axis=0) - self._copula.compute_half_log_det()

    @cached_property
    def _copula(self) -> Noise:
        """Unit noise with the correlations of the next observations."""
        assert self.future is not None
        total_variance = self.compute_moments()[1]
        factor = self.future.get_factor() / np.sqrt(total_variance)[:, None]
        correlation = factor @ factor.T
        np.fill_diagonal(correlation, 1.0)
        return Noise(np.ones(self.size), np.linalg.cholesky(correlation))

    def draw_samples(self, sample_count: int, rng: np.random.Generator) -> FloatArray:
        if self.future is None:
            return super().draw_samples(sample_count, rng)
        draws = replace(self, future=None).draw_samples(sample_count, rng)
        return draws + self.future.draw_samples(sample_count, rng)

    def build_new_unit(self, reference_indices: IndexArray, future_se: float) -> StudentMixture:
        tables = []
        for prior, prior_weight in zip(self.priors, self.prior_weights, strict=True):
            centers, variances, center_variances = self._compute_prior_components(
                prior, reference_indices
            )
            variances = variances + np.minimum(
                center_variances, variances + self.scales[reference_indices] ** 2
            )
            weights = prior.weights[:, None] * prior_weight / len(reference_indices)
            tables.append(np.reshape(np.broadcast_arrays(weights, centers, variances), (3, -1)))
        weights, centers, variances = np.hstack(tables)
        return StudentMixture(weights, centers[:, None], variances[:, None] + future_se**2)


@dataclass(frozen=True, kw_only=True, eq=False)
class AdaptivePosterior(IndependentMixtures):
    """`mixture` with probability `mixture_weight`, and otherwise `base`, which is None at 1."""

    mixture: MixturePosterior
    base: ScaleMixturePosterior | None
    mixture_weight: float
    target_weights: FloatArray

    @property
    def size(self) -> int:
        return self.mixture.size

    @property
    def component_count(self) -> int:
        return self.mixture.component_count + (self.base.marginals.node_count if self.base else 0)

    def build_mixtures(self, rows: slice) -> Mixtures:
        first = self.mixture.build_mixtures(rows)
        if self.base is None:
            return first
        second = self.base.marginals.build_mixtures(rows)
        base_weights = np.broadcast_to(second.weights[:, None], second.center.shape)
        return Mixtures(
            np.concatenate([first.center, second.center]),
            np.concatenate([first.scale, second.scale]),
            np.concatenate(
                [self.mixture_weight * first.weights, (1 - self.mixture_weight) * base_weights]
            ),
            [(slice(0, self.component_count), math.inf)],
        )

    def compute_moments(self) -> tuple[FloatArray, FloatArray]:
        if self.base is None:
            return self.mixture.compute_moments()
        moments = np.array([self.mixture.compute_moments(), self.base.compute_moments()])
        weights = np.array([self.mixture_weight, 1 - self.mixture_weight])
        return average_moments(weights, moments[:, 0], moments[:, 1])

    def compute_joint_log_density(self, points: FloatArray) -> FloatArray:
        log_density = self.mixture.compute_joint_log_density(points)
        if self.base is None:
            return log_density
        assert self.base.future is not None
        base = self.base.build_predictive(self.base.future)
        return np.logaddexp(
            log_density + math.log(self.mixture_weight),
            base.compute_joint_log_density(points) + math.log1p(-self.mixture_weight),
        )

    def draw_samples(self, sample_count: int, rng: np.random.Generator) -> FloatArray:
        draws = self.mixture.draw_samples(sample_count, rng)
        if self.base is not None:
            is_base = rng.random(sample_count) >= self.mixture_weight
            draws[is_base] = self.base.draw_samples(int(is_base.sum()), rng)
        return draws

    def build_predictive(self, future: Noise) -> "AdaptivePosterior":
        # Only the joint density needs a dense base model, so that is fitted on demand.
        base = self.base and replace(self.base, future=future)
        return replace(self, mixture=replace(self.mixture, future=future), base=base)

    def build_new_unit(self, reference_indices: IndexArray, future_se: float) -> StudentMixture:
        first = self.mixture.build_new_unit(reference_indices, future_se)
        if self.base is None:
            return first
        second = self.base.build_new_unit(reference_indices, future_se)
        weight = self.mixture_weight
        return StudentMixture(
            np.concatenate([weight * first.weights, (1 - weight) * second.weights]),
            np.concatenate([first.centers, second.centers]),
            np.concatenate([first.squared_scales, second.squared_scales]),
        )


def average_moments(
    weights: FloatArray, means: FloatArray, variances: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the moments of a mixture. Where the `means` agree, the mean is exactly theirs."""
    mean = means[0] + weights @ (means - means[0])
    return mean, weights @ (variances + np.square(means - mean))
