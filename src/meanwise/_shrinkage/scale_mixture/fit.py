"""Build the scale mixture posterior of a normal likelihood, over its targets and metrics."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from meanwise._errors import InputError, Parameter
from meanwise._math.mixtures import compute_log_sum_exp
from meanwise._shrinkage.interfaces import Metric, ScaleDensity, Target
from meanwise._shrinkage.likelihoods.normal import NormalLikelihood
from meanwise._shrinkage.scale_mixture.component import (
    NEGLIGIBLE_WEIGHT,
    Component,
    Model,
    build_components,
)
from meanwise._shrinkage.scale_mixture.diagonal import DiagonalModel
from meanwise._shrinkage.scale_mixture.posterior import (
    DiagonalPosterior,
    ScaleMixturePosterior,
    SpectralPosterior,
)
from meanwise._shrinkage.scale_mixture.projection import Projection
from meanwise._shrinkage.scale_mixture.scale_quadrature import integrate_scale
from meanwise._shrinkage.scale_mixture.spectral import build_spectral_model, build_unshrunk_model
from meanwise._typing import FloatArray


def fit_scale_mixture(
    prior: ScaleDensity,
    likelihood: NormalLikelihood,
    targets: Sequence[Target],
    metrics: Sequence[Metric],
    *,
    is_dense: bool = False,
) -> ScaleMixturePosterior:
    """Return the posterior. Without `targets` it is that of the uniform prior."""
    is_dense = is_dense or likelihood.noise.cholesky_factor is not None
    if targets:
        is_dense = is_dense or metrics[0].factor.ndim == 2
        components = _build_components(prior, likelihood, targets, metrics, is_dense)
    else:
        model = _build_flat_model(likelihood, is_dense)
        components = build_components([[model]], [prior], [0.0])
    if is_dense:
        return SpectralPosterior(components, target_count=len(targets))
    fit_spectral = partial(fit_scale_mixture, prior, likelihood, targets, metrics, is_dense=True)
    return DiagonalPosterior(components, target_count=len(targets), fit_spectral=fit_spectral)


def _build_flat_model(likelihood: NormalLikelihood, is_dense: bool) -> Model:
    x, noise, df = likelihood.x, likelihood.noise, likelihood.df or 0.0
    if is_dense:
        return build_unshrunk_model(x, noise.get_factor(), df, df, likelihood.df is None)
    projection = Projection(x, noise.se, np.empty((0, len(x))), 0.0)
    return DiagonalModel(projection, None, df, None if likelihood.df is None else 0.0)


def _build_components(
    prior: ScaleDensity,
    likelihood: NormalLikelihood,
    targets: Sequence[Target],
    metrics: Sequence[Metric],
    is_dense: bool,
) -> list[Component]:
    if is_dense and likelihood.informative_count < likelihood.size:
        raise InputError(
            "A dense metric or future covariance needs every ",
            Parameter("se"),
            " to be finite and above 0. Exclude the other units, or pass diagonals.",
        )
    build_models = _build_spectral_models if is_dense else _build_diagonal_models
    noise_power = None if likelihood.df is None else prior.noise_power
    models, log_weights = build_models(likelihood, targets, metrics, noise_power), []
    for target, target_models in zip(targets, models, strict=True):
        constant = 0.0
        if len(targets) > 1:
            # An improper prior has no normalizing constant. This one leaves the prior weights
            # unchanged for data that fit each target as well as expected if it were true.
            expected = integrate_scale(target_models[0].evidence.build_expected_evidence(), prior)
            constant = math.log(target.prior_weight) - expected.log_marginal[0]
        log_weights += [
            constant + metric.log_weight + metric.log_weight_offset * target.exchangeability
            for metric in metrics
        ]
    densities = [metric.density or prior for metric in metrics] * len(targets)
    batches = [[model] for each in models for model in each] if is_dense else models
    components = build_components(batches, densities, log_weights)
    multipliers = np.array([target.weight_multiplier for target in targets for _ in metrics])
    return _apply_weight_multipliers(components, multipliers)


def _build_diagonal_models(
    likelihood: NormalLikelihood,
    targets: Sequence[Target],
    metrics: Sequence[Metric],
    noise_power: float | None,
) -> list[list[Model]]:
    """Return the models of each target. They share the pooling of the units."""
    prior_sd, pooling, models = metrics[0].factor, None, list[list[Model]]()
    if len(metrics) > 1:
        prior_sd = np.array([prior_sd, np.ones(likelihood.size)])
    for target in targets:
        projection = Projection(likelihood.x, likelihood.noise.se, target.basis, target.offset)
        model = DiagonalModel(projection, prior_sd, likelihood.df or 0.0, noise_power, pooling)
        models.append(list(map(model.select_metric, metrics)) if len(metrics) > 1 else [model])
        pooling = model.pooling
    return models


def _build_spectral_models(
    likelihood: NormalLikelihood,
    targets: Sequence[Target],
    metrics: Sequence[Metric],
    noise_power: float | None,
) -> list[list[Model]]:
    design, df = likelihood.noise.whiten(np.eye(likelihood.size)), likelihood.df or 0.0

    def build_model(target: Target, metric: Metric) -> Model:
        return build_spectral_model(
            design,
            design @ (likelihood.x - target.offset),
            target.basis.T,
            metric.factor,
            size=likelihood.size + df,
            residual_squares=df,
            noise_power=noise_power,
            rank=likelihood.size - len(target.basis),
            offset=target.offset,
        )

    return [[build_model(target, metric) for metric in metrics] for target in targets]


def _apply_weight_multipliers(
    components: list[Component], multipliers: FloatArray
) -> list[Component]:
    """Multiply each weight. The weight that this removes goes to those with multiplier 1."""
    is_full = multipliers == 1
    if is_full.all():
        return components
    logs = np.array([component.log_weight for component in components]) + np.log(multipliers)
    remainder = max(1 - np.exp(logs[~is_full]).sum(), NEGLIGIBLE_WEIGHT)
    logs[is_full] += math.log(remainder) - compute_log_sum_exp(logs[is_full])
    return [replace(c, log_weight=log) for c, log in zip(components, logs.tolist(), strict=True)]
