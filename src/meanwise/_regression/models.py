"""The prior of a regression: its flat directions, its metric, and what the rank allows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from meanwise._errors import InputError, Note, Option, Parameter
from meanwise._math.qr import compute_r_factor
from meanwise._regression.factor_scales import estimate_prior_scales
from meanwise._regression.summary import Summary
from meanwise._shrinkage.priors import Harmonic, ScaleMixture, ScalePrior, Strawderman, Uniform
from meanwise._shrinkage.scale_mixture.component import build_components
from meanwise._shrinkage.scale_mixture.posterior import SpectralPosterior
from meanwise._shrinkage.scale_mixture.spectral import (
    SpectralModel,
    build_spectral_model,
    build_unshrunk_model,
    compute_numerical_rank,
)
from meanwise._typing import FloatArray

PROPER_PRIOR = Strawderman(a=0.5)
MIN_NOISE_VARIANCE = 1e-34  # In working units. The rounding error of a perfect fit.
# The metrics of "auto": the power of X'X in the prior-to-noise ratios, and the log prior weight.
METRIC_MIXTURE = ((1.0, 0.0), (0.5, -1.0), (0.0, -2.0))
# An unshrunk column is identified if this fraction of its norm is orthogonal to the others.
MIN_ORTHOGONAL_FRACTION = 1e-6


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class ModelOptions:
    """The options of `regress`, in terms of the parameters.

    Attributes
    ----------
    metric : str, optional
        Its name, unless `metric_factor` or `matched_rows` is given.
    metric_factor : ndarray of shape (p,) or (p, k), optional
        A square root of the user's metric.
    matched_rows : ndarray of shape (k, p), optional
        A square root of the Gram matrix of the rows of `MatchedTo`.
    flat : list of int
        The parameters that are not shrunk.
    is_debiased : bool
        Whether the unshrunk columns are orthogonalized against the others.
    count_distinct_rows : callable
    """

    prior: ScalePrior
    metric: str | None
    metric_factor: FloatArray | None = None
    matched_rows: FloatArray | None = None
    flat: list[int]
    is_sigma_known: bool
    is_debiased: bool
    count_distinct_rows: Callable[[], int]


@dataclass(frozen=True, slots=True, eq=False)
class FittedModel:
    """The posterior, the prior that was used, and notes on any change of prior."""

    posterior: SpectralPosterior
    prior: ScalePrior
    notes: tuple[str, ...]
    is_debiased: bool


def fit_model(summary: Summary, options: ModelOptions) -> FittedModel:
    prior, metric, flat = options.prior, options.metric, options.flat
    basis = _build_flat_basis(summary, flat)
    root = np.full(len(basis), 1 / math.sqrt(summary.count))
    root[flat] = 0
    if summary.design.level_codes and metric in ("auto", "equal") and not prior.is_flat:
        root = estimate_prior_scales(summary, flat, is_sigma_known=options.is_sigma_known)
    orthogonalized = _orthogonalize_flat_basis(summary, flat) if options.is_debiased else None
    equal = _decompose_model(
        summary, options, basis if orthogonalized is None else orthogonalized, root
    )
    if orthogonalized is not None and not equal.evidence.residual_df:
        return fit_model(summary, replace(options, is_debiased=False))
    rank, residual_df = equal.evidence.dimension, equal.evidence.residual_df
    if 0 < residual_df < rank and not options.is_sigma_known and not prior.is_flat:
        # Duplicate rows fit without error. With few residual degrees of freedom, they would imply
        # that there is no noise.
        distinct_df = max(options.count_distinct_rows() - rank - len(flat), 0)
        if distinct_df < residual_df and (not distinct_df or metric == "auto"):
            fitted = fit_model(replace(summary, count=rank + len(flat) + distinct_df), options)
            note = Note("duplicate_rows", "Exact copies of a row do not count as further rows.")
            return replace(fitted, notes=(*fitted.notes, note))
    is_saturated = not options.is_sigma_known and residual_df == 0
    if is_saturated and not rank:
        raise InputError(
            f"There are too few rows to estimate the noise: {summary.count:g} sample(s) for "
            f"{len(flat)} unshrunk coefficients. Add rows, or pass ",
            Parameter("sigma"),
            ".",
        )
    prior, notes = _select_prior(prior, rank, is_saturated, equal.null_space is not None)
    models, log_weights = [equal], [0.0]
    if options.matched_rows is not None:
        models = [_build_matched_model(summary, options, equal, prior)]
    if prior.is_flat:
        models = [_build_least_squares_model(summary, equal, options.is_sigma_known)]
    elif options.metric_factor is not None:
        root = options.metric_factor
        root = root / np.abs(root).max() if prior.is_scale_invariant else root.copy()
        root[flat] = 0
        root *= math.sqrt(prior.variance or 1.0)
        models = [_decompose_model(summary, options, basis, root, rank)]
    elif metric is not None:
        models, log_weights = _build_named_models(metric, equal, prior, summary.count)
    if not (prior.is_flat or options.is_sigma_known):
        for model in models:
            model.evidence.noise_power = 0.0 if is_saturated else prior.noise_power
    posterior = SpectralPosterior(build_components([models], [prior] * len(models), log_weights))
    return FittedModel(posterior, prior, notes, orthogonalized is not None)


def _build_flat_basis(summary: Summary, flat: list[int]) -> FloatArray:
    basis = np.zeros((summary.matrix.shape[1], len(flat)))
    basis[flat, range(len(flat))] = 1
    if len(flat) > 1:
        singular = np.linalg.svd(summary.matrix[:, flat], compute_uv=False)
        if compute_numerical_rank(singular) < len(flat):
            raise InputError(
                "The unshrunk columns are collinear, or outnumber the rows, so they have no unique "
                "fit. Name fewer in ",
                Parameter("unshrunk"),
                ".",
            )
    return basis


def _orthogonalize_flat_basis(summary: Summary, flat: list[int]) -> FloatArray | None:
    """Return flat directions whose columns are the unshrunk ones less their fit on all others.

    This is the reparametrization of Hahn, Carvalho, Puelz and He (2018), with a least squares
    first stage. Return None if the other columns span an unshrunk one.
    """
    matrix, first = summary.matrix, int(summary.design.has_intercept)
    targets = matrix[:, flat[first:]]
    others = np.setdiff1d(np.arange(matrix.shape[1]), flat[first:])
    basis = _build_flat_basis(summary, flat)
    basis[others, first:] = -np.linalg.lstsq(matrix[:, others], targets, rcond=1e-12)[0]
    residuals = matrix @ basis[:, first:] / np.linalg.norm(targets, axis=0)
    return basis if np.linalg.svd(residuals)[1].min() > MIN_ORTHOGONAL_FRACTION else None


def _decompose_model(
    summary: Summary,
    options: ModelOptions,
    flat_basis: FloatArray,
    root: FloatArray,
    rank: int | None = None,
) -> SpectralModel:
    model = build_spectral_model(
        summary.matrix,
        summary.data,
        flat_basis,
        root,
        size=summary.count,
        residual_squares=MIN_NOISE_VARIANCE * summary.count,
        noise_power=None,
        rank=rank,
    )
    if options.is_sigma_known:  # The residual does not affect the posterior, and may be huge.
        model.evidence.residual_squares = np.zeros(1)
    return model


def _build_least_squares_model(
    summary: Summary, equal: SpectralModel, is_sigma_known: bool
) -> SpectralModel:
    """Return the model under the uniform prior, for a design of full rank."""
    evidence, r_factor = equal.evidence, summary.matrix[: len(equal.center)]
    if np.tril(summary.matrix, -1).any():  # There is a factor, or a constant column was removed.
        r_factor = compute_r_factor(summary.matrix)
    return build_unshrunk_model(
        equal.center + equal.shrunk @ equal.scores,
        np.linalg.inv(r_factor),
        evidence.residual_df,
        evidence.residual_squares[0],
        is_sigma_known,
    )


def _build_matched_model(
    summary: Summary, options: ModelOptions, equal: SpectralModel, prior: ScalePrior
) -> SpectralModel:
    """Take as Q the variance that the new rows would remove. Their null space stays flat."""
    assert options.matched_rows is not None
    if equal.null_space is not None:
        raise InputError(
            "MatchedTo needs columns that are not collinear, and no more of them than rows. "
            "Exclude some, or pass ",
            Option("metric", "auto"),
            ".",
        )
    covariance_root = np.hstack([equal.flat, equal.shrunk])
    _, singular, right = np.linalg.svd(options.matched_rows @ covariance_root)
    new_rank = compute_numerical_rank(singular)
    gains = singular[:new_rank] / np.hypot(1, singular[:new_rank])
    root = covariance_root @ right[:new_rank].T * gains * math.sqrt(prior.variance or 1.0)
    directions = np.vstack([np.eye(len(options.flat), len(right)), right[new_rank:]])
    _, singular, span = np.linalg.svd(directions, full_matrices=False)
    span = span[: compute_numerical_rank(singular)]
    rank = len(right) - len(span)
    if not (rank and prior.has_finite_marginal(rank)):
        raise InputError(
            f"The rows of MatchedTo leave {rank} dimensions to shrink, too few for {prior}: the "
            "harmonic prior needs 3, and no prior beats least squares everywhere with fewer. "
            "Pass more rows, or ",
            Option("metric", "auto"),
            ".",
        )
    return _decompose_model(summary, options, covariance_root @ span.T, root, rank)


def _build_named_models(
    metric: str, equal: SpectralModel, prior: ScalePrior, count: float
) -> tuple[list[SpectralModel], list[float]]:
    """Return the models of a named `metric`, and their log prior weights."""
    ratios, variance = equal.evidence.ratios, prior.variance or 1.0
    if metric == "noise":
        return [_rescale_model(equal, np.full(len(ratios), variance), variance / ratios.mean())], [
            0
        ]
    if metric == "equal" or prior.variance is not None:
        factor = 1 / ratios.mean() if prior.variance is None else variance * count
        return [_rescale_model(equal, ratios * factor, factor)], [0]
    mixture, models = METRIC_MIXTURE if equal.null_space is None else METRIC_MIXTURE[:-1], []
    for power, _ in mixture:
        # With a mean ratio of 1, s is the ratio of signal to noise in every model.
        powers = ratios**power
        powers *= len(powers) / powers.sum()
        # The null space gets the average prior variance of the other directions.
        models.append(_rescale_model(equal, powers, float(powers @ (1 / ratios)) / len(ratios)))
    return models, [log_weight for _, log_weight in mixture]


def _rescale_model(model: SpectralModel, ratios: FloatArray, factor: float) -> SpectralModel:
    """Return `model` with other prior-to-noise `ratios`, and its null space times `factor`."""
    null_space, root = model.null_space, math.sqrt(factor)
    if null_space is not None:
        null_space = replace(
            null_space,
            metric_factor=null_space.metric_factor * root,
            coupling=null_space.coupling * root,
        )
    return replace(model, evidence=replace(model.evidence, ratios=ratios), null_space=null_space)


def _select_prior(
    prior: ScalePrior, rank: int, is_saturated: bool, is_collinear: bool
) -> tuple[ScalePrior, tuple[str, ...]]:
    """Return `prior`, or the substitute that the design requires, and notes on the choice."""
    a = prior.exponent
    if is_saturated and not (isinstance(prior, ScaleMixture) or (a is not None and a < 1)):
        text = (
            "There are no residual degrees of freedom, so improper priors do not apply. The proper "
            "Strawderman prior with a = 0.5 is used, and the noise level depends on it."
        )
        return PROPER_PRIOR, (Note("prior_replaced", text),)
    if prior.is_flat and is_collinear:
        raise InputError(
            "The columns are collinear, so least squares has no unique fit. Exclude the redundant "
            "columns, or use the default prior."
        )
    if isinstance(prior, Harmonic) and 0 < rank < 3 and is_collinear:
        text = (
            f"The columns are collinear and span {rank} dimensions, too few for the harmonic "
            "prior. The proper Strawderman prior with a = 0.5 is used."
        )
        return PROPER_PRIOR, (Note("prior_replaced", text),)
    if not prior.is_flat and rank < (3 if isinstance(prior, Harmonic) else 1):
        if is_collinear:
            raise InputError("Every shrunk column is collinear with the unshrunk ones. Exclude it.")
        text = f"Not shrunk: there are too few slopes ({rank}), and shrinkage needs at least 3."
        return Uniform(), (Note("prior_replaced", text),)
    prior.validate_finite_marginal(rank)
    text = "The columns are collinear, so the prior alone determines some directions."
    return prior, (Note("collinear_columns", text),) if is_collinear else ()
