"""The models of the mixture, each with the posterior of its scale and its quadrature rule."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from meanwise._shrinkage.interfaces import ScaleDensity
from meanwise._shrinkage.scale_mixture.diagonal import DiagonalModel
from meanwise._shrinkage.scale_mixture.evidence import ScaleFit, concatenate_fits
from meanwise._shrinkage.scale_mixture.scale_quadrature import (
    Integrand,
    ScalePosterior,
    integrate_scales,
)
from meanwise._shrinkage.scale_mixture.spectral import SpectralModel
from meanwise._typing import FloatArray, RowSelector

type Model = DiagonalModel | SpectralModel

NEGLIGIBLE_WEIGHT = 1e-17


class Rule(NamedTuple):
    """Nodes of the scale of `model`. The weights sum to the posterior weight of the model."""

    model: Model
    scale: FloatArray
    weights: FloatArray
    fit: ScaleFit

    def select_nodes(self, nodes: RowSelector) -> "Rule":
        return Rule(
            self.model, self.scale[nodes], self.weights[nodes], self.fit.select_nodes(nodes)
        )

    def compute_variance_factors(self) -> FloatArray | float:
        """Return E[sigma^2 | s] at each node, or its scale if that is infinite."""
        evidence = self.model.evidence
        inflation = 1 + 2 / (evidence.df - 2) if evidence.df > 2 else 1.0
        return evidence.compute_noise_variance(self.fit) * inflation


@dataclass(frozen=True, slots=True, eq=False)
class Component[M: (DiagonalModel, SpectralModel)]:
    """One target, metric and density of the scale, with its log posterior weight."""

    model: M
    prior: ScaleDensity
    scales: ScalePosterior
    log_weight: float

    @property
    def weight(self) -> float:
        return math.exp(self.log_weight)

    @property
    def is_active(self) -> bool:
        return self.weight > NEGLIGIBLE_WEIGHT

    @property
    def rule(self) -> Rule:
        scales = self.scales
        return Rule(self.model, scales.scale, scales.weights[0] * self.weight, scales.fit)

    def draw_scales(self, size: int, rng: np.random.Generator) -> FloatArray:
        if not len(self.model.evidence.ratios):
            return np.ones(size)
        return Integrand(self.model.evidence, self.prior).draw_samples(size, rng)

    @property
    def has_infinite_mean_scale(self) -> bool:
        evidence, a = self.model.evidence, self.prior.exponent
        return a is not None and evidence.dimension / 2 <= a and not evidence.is_saturated

    def mark_infinite_variances(self, variance: FloatArray) -> None:
        """Update `variance` in place. A quadrature is finite even where the integral diverges."""
        if self.model.evidence.df <= 2:
            variance[variance > 0] = math.inf
        if self.has_infinite_mean_scale:
            variance[self.model.find_unidentified()] = math.inf


def build_components(
    batches: Iterable[Sequence[Model]], priors: Sequence[ScaleDensity], log_weights: Sequence[float]
) -> list[Component]:
    """Return components whose weights are `log_weights`, updated by the marginal likelihood.

    The models of one of `batches` differ only in the `ratios` of their evidence.
    """
    models, scales = list[Model](), list[ScalePosterior]()
    for batch in batches:
        batch_priors = priors[len(models) : len(models) + len(batch)]
        scales += integrate_scales([model.evidence for model in batch], batch_priors)
        models += batch
    logs = np.add(log_weights, [posterior.log_marginal[0] for posterior in scales])
    logs -= logs.max()
    logs -= math.log(np.exp(logs).sum())
    return [Component(*each) for each in zip(models, priors, scales, logs.tolist(), strict=True)]


def merge_rules(rules: Iterable[Rule]) -> list[Rule]:
    """Return `rules`, with those that have the same joint model as one rule of that model."""
    merged = list[Rule]()
    for joint, group in groupby(rules, lambda rule: rule.model.joint):
        if joint is None:
            merged += group
            continue
        models, scales, weights, fits = zip(*group, strict=True)
        coefficients = np.repeat([model.coefficients for model in models], [*map(len, scales)], 0)
        scale = np.concatenate(scales)[:, None] * coefficients
        merged.append(Rule(joint, scale, np.concatenate(weights), concatenate_fits(fits)))
    return merged
