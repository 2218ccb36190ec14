"""The posterior under a normal scale mixture: weighted models, each with a posterior of s."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from meanwise._errors import InputError, Parameter
from meanwise._math.mixtures import compute_log_sum_exp
from meanwise._math.qr import compress_rows
from meanwise._math.slices import iter_row_slices
from meanwise._shrinkage.finite_mixture import StudentMixture
from meanwise._shrinkage.likelihoods.noise import Noise
from meanwise._shrinkage.scale_mixture.component import (
    NEGLIGIBLE_WEIGHT,
    Component,
    Rule,
    merge_rules,
)
from meanwise._shrinkage.scale_mixture.evidence import Evidence
from meanwise._shrinkage.scale_mixture.marginals import Marginals
from meanwise._shrinkage.scale_mixture.projection import Projection
from meanwise._shrinkage.scale_mixture.scale_quadrature import compute_log_marginal
from meanwise._shrinkage.scale_mixture.spectral import transform_models
from meanwise._typing import FloatArray, IndexArray


@dataclass(frozen=True, eq=False)
class ScaleMixturePosterior:
    """The distribution of the quantities given the data, plus `future` noise if that is set.

    Components are ordered by target, with the same number for each of `target_count` targets.
    """

    components: Sequence[Component]
    future: Noise | None = field(default=None, kw_only=True)
    target_count: int = field(default=1, kw_only=True)
    mixture_weight: ClassVar[float] = 0.0

    @property
    def size(self) -> int:
        return int(self.components[0].model.size)

    @property
    def target_weights(self) -> FloatArray:
        weights = np.array([component.weight for component in self.components])
        return weights.reshape(self.target_count or 1, -1).sum(axis=1)[: self.target_count]

    def get_active_components(self) -> list[Component]:
        return [component for component in self.components if component.is_active]

    @cached_property
    def _rules(self) -> list[Rule]:
        return merge_rules(component.rule for component in self.get_active_components())

    @cached_property
    def marginals(self) -> Marginals:
        return Marginals(self.components, self._rules, self.future)

    def compute_cdf(self, points: FloatArray, *, upper: bool = False) -> FloatArray:
        return self.marginals.cdf(points, upper=upper)

    def compute_quantiles(self, levels: FloatArray) -> FloatArray:
        return self.marginals.ppf(levels)

    def compute_log_density(self, points: FloatArray) -> FloatArray:
        return self.marginals.logpdf(points)

    def compute_moments(self) -> tuple[FloatArray, FloatArray]:
        total, mean, variance = 0.0, np.empty(0), np.empty(0)
        for rule in self._rules:
            rule_weight = rule.weights.sum()
            weights = rule.weights / rule_weight
            variance_weights = weights * rule.compute_variance_factors()
            new_mean, new_variance = rule.model.compute_moments(
                rule.scale, rule.fit, weights, variance_weights
            )
            if self.future is not None:
                new_variance += self.future.se**2 * variance_weights.sum()
            total += rule_weight
            if not len(mean):
                mean, variance = new_mean, new_variance
                continue
            weight, difference = rule_weight / total, new_mean - mean
            rest = max(1 - weight, NEGLIGIBLE_WEIGHT)
            mean = new_mean - rest * difference if weight > 0.5 else mean + weight * difference
            variance = rest * variance + weight * new_variance + weight * rest * difference**2
        for component in self.get_active_components():
            component.mark_infinite_variances(variance)
        return mean, variance

    def draw_samples(self, sample_count: int, rng: np.random.Generator) -> FloatArray:
        """Return exact draws: the component, then s, then sigma, then the quantities."""
        components = self.get_active_components()
        weights = np.array([component.weight for component in components])
        selected = rng.choice(len(components), sample_count, p=weights / weights.sum())
        draws = np.empty((sample_count, self.size))
        for index in np.unique(selected):
            rows, model = np.flatnonzero(selected == index), components[index].model
            scales, evidence = components[index].draw_scales(len(rows), rng), model.evidence
            for block in iter_row_slices(len(rows), max(self.size, len(evidence.ratios))):
                scale = scales[block]
                fit, sigma = evidence.evaluate_scales(scale), np.ones(len(scale))
                if evidence.noise_power is not None:
                    chi_square = rng.chisquare(evidence.df, len(scale)) / evidence.df
                    sigma = np.sqrt(evidence.compute_noise_variance(fit) / chi_square)
                values = model.draw_samples(scale, fit, sigma, rng)
                if self.future is not None:
                    noise = sigma[:, None] * self.future.draw_samples(len(scale), rng)
                    values = noise + np.where(np.isinf(noise), 0, values)
                draws[rows[block]] = values
        return draws

    def compute_joint_log_density(self, points: FloatArray) -> FloatArray:
        """Return the marginal likelihood of the data and `points`, over that of the data.

        The numerator has its own quadrature, because `points` can move the posterior of s far.
        """
        assert self.future is not None
        self.future.validate_has_density()
        constant, extended = self._extend_evidence(self.future, points)
        terms = [
            compute_log_marginal(evidence, component.prior)
            - component.scales.log_marginal
            + component.log_weight
            for component, evidence in zip(self.components, extended, strict=True)
        ]
        return constant + compute_log_sum_exp(np.array(terms))

    def _extend_evidence(self, future: Noise, y: FloatArray) -> tuple[float, Iterator[Evidence]]:
        """Return a shared log constant, and each component's evidence with each row of `y`."""
        raise NotImplementedError

    def build_predictive(self, future: Noise) -> "ScaleMixturePosterior":
        return replace(self, future=future)

    def build_new_unit(self, reference_indices: IndexArray, future_se: float) -> StudentMixture:
        raise InputError(
            "A new unit has no distribution under a dense covariance or metric. Pass ",
            Parameter("se"),
            " and a diagonal metric.",
        )


class SpectralPosterior(ScaleMixturePosterior):
    """A posterior of `SpectralModel`s: correlated noise, a dense metric or a regression."""

    def transform_linearly(self, rows: FloatArray) -> "SpectralPosterior":
        """Return the distribution of ``rows @ parameters``."""
        models = transform_models([component.model for component in self.components], rows)
        components = [replace(c, model=m) for c, m in zip(self.components, models, strict=True)]
        return replace(self, components=components)

    def compute_mean(self) -> FloatArray:
        """Return the mean alone, which costs much less than the variance."""
        mean = np.zeros(self.size)
        for component in self.get_active_components():
            scales, model = component.scales, component.model
            mean += component.weight * model.compute_mean(
                scales.scale, scales.fit, scales.weights[0]
            )
        return mean

    def _extend_evidence(self, future: Noise, y: FloatArray) -> tuple[float, Iterator[Evidence]]:
        models = [component.model for component in self.components]
        rows = np.eye(self.size) if models[0].rows is None else models[0].rows
        augmented = compress_rows(future.whiten(np.hstack([rows, y.T])), tall_only=True)
        design, data = augmented[:, : rows.shape[1]], augmented[:, rows.shape[1] :]
        extended = (model.extend_evidence(design, data, self.size) for model in models)
        return -future.compute_half_log_det(), extended


@dataclass(frozen=True, eq=False)
class DiagonalPosterior(ScaleMixturePosterior):
    """A posterior of `DiagonalModel`s. `fit_spectral` refits it for correlated future noise."""

    fit_spectral: Callable[[], ScaleMixturePosterior] = field(kw_only=True)

    @cached_property
    def _spectral(self) -> ScaleMixturePosterior:
        return self.fit_spectral()

    def build_predictive(self, future: Noise) -> ScaleMixturePosterior:
        return replace(self if future.cholesky_factor is None else self._spectral, future=future)

    def build_new_unit(self, reference_indices: IndexArray, future_se: float) -> StudentMixture:
        if not self.target_count:
            raise InputError(
                "Nothing was shrunk, so there is no fitted prior for a new unit. That needs at "
                "least 4 units and a prior other than the uniform one."
            )
        parts, components = [], self.get_active_components()
        for component in components:
            model, scales = component.model, component.scales
            centers, variances = model.compute_prior_moments(
                scales.scale, scales.fit, reference_indices
            )
            noise_variance = np.reshape(model.evidence.compute_noise_variance(scales.fit), (-1, 1))
            weights = component.weight * scales.weights[0, :, None]
            variances = (variances + future_se**2) * noise_variance
            fields = np.broadcast_arrays(weights, centers, variances, model.evidence.df)
            parts.append(np.reshape(fields, (4, -1)))
        table = np.hstack(parts)
        weights, centers, variances, df = table[:, table[0] > NEGLIGIBLE_WEIGHT]
        return StudentMixture(
            weights / weights.sum(),
            centers[:, None],
            variances[:, None],
            df,
            has_finite_variance=not any(c.has_infinite_mean_scale for c in components),
        )

    def _extend_evidence(self, future: Noise, y: FloatArray) -> tuple[float, Iterator[Evidence]]:
        models = [component.model for component in self.components]
        projections = dict[Projection, None].fromkeys(model.projection for model in models)
        merged = {projection: projection.merge_future(future, y) for projection in projections}
        return 0.0, (model.extend_evidence(future, y, merged[model.projection]) for model in models)
