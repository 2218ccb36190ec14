"""Heteroscedasticity-consistent (HC3) variances of the terms, with Satterthwaite's df."""

import math
from operator import add
from typing import NamedTuple

import numpy as np

from meanwise._regression.correction import Influence, MeanFit
from meanwise._regression.linear_fit import LinearFit, MeanFunction, VarianceFunction
from meanwise._regression.residuals import MAX_LEVERAGE, ResidualSample, sample_rows
from meanwise._regression.terms import Terms
from meanwise._regression.tiles import Tile, TrainingRows, split_weights
from meanwise._typing import BoolArray, FloatArray

# A term that fewer rows determine, such as a rare level, also gets the pooled variance as a floor.
MIN_SANDWICH_DF = 10.0
# For all terms of a tall fit, the sums run over a weighted sample of at least this many rows.
MIN_SAMPLED_ROWS = 8192


class TermErrors(NamedTuple):
    """The standard errors, in working units, and the df of the terms where `is_selected`."""

    is_selected: BoolArray
    stderrs: FloatArray
    dfs: FloatArray


def estimate_effect_errors(rows: TrainingRows, fit: LinearFit, terms: Terms) -> TermErrors:
    """Return the HC3 errors of the unshrunk terms, which are those of least squares."""
    is_selected = terms.is_unshrunk & ~terms.is_constant
    evidence = fit.spectral_model.evidence
    variances, dfs = _sum_squared_influences(
        rows,
        fit,
        fit.basis @ terms.multiply_rows(fit.basis)[is_selected].T,
        fit.build_mean_function(fit.least_squares_parameters),
        fit.build_variance_function(fit.basis),
        Influence(),
        float(evidence.residual_squares[0] / evidence.residual_df),
    )
    return TermErrors(is_selected, np.sqrt(variances), np.minimum(dfs, evidence.residual_df))


def estimate_term_errors(
    rows: TrainingRows, fit: LinearFit, mean_fit: MeanFit, sample: ResidualSample, terms: Terms
) -> TermErrors:
    """Return the errors of all terms: a sandwich for the noise, plus the bias of shrinkage.

    `sample` holds the residuals of `mean_fit`, and `fit` is the least squares fit of `rows`.
    """
    influences = mean_fit.influence.transform_residuals(sample.residuals)
    residual_df = max(rows.count - fit.retained_fractions.sum(), 1.0)
    noise_variance = float(sample.counts @ influences**2) / residual_df
    retained = fit.retained_fractions
    if mean_fit.influence.noise is not None:
        retained = np.maximum(
            retained, _estimate_retained(fit, mean_fit.parameters, noise_variance)
        )
    loadings = terms.multiply_rows(fit.basis)
    variances, dfs = _sum_squared_influences(
        rows,
        fit,
        (fit.basis * retained) @ loadings.T,
        fit.build_mean_function(mean_fit.parameters),
        fit.build_leverage_function(),
        mean_fit.influence,
        noise_variance,
        min(MIN_SAMPLED_ROWS / rows.row_count, 1.0) if fit.is_tall and noise_variance else 1.0,
    )
    squares = np.square(loadings)
    pooled = noise_variance * (squares @ retained**2)
    variances = np.where(dfs < MIN_SANDWICH_DF, np.maximum(variances, pooled), variances)
    other = noise_variance * (squares @ (retained * (1 - retained)))
    other += np.square(terms.multiply_rows(mean_fit.extra_root)).sum(axis=1)
    null_space, null_scale = fit.get_null_space()
    if null_space is not None:
        other += noise_variance * null_scale * terms.compute_null_variances(null_space)
    # With the pooled floor, the variance of a rare level has more df than its own rows give.
    dfs = np.minimum(np.maximum(dfs, MIN_SANDWICH_DF), residual_df)
    return TermErrors(np.ones(len(dfs), bool), np.sqrt(variances + other), dfs)


def _estimate_retained(fit: LinearFit, parameters: FloatArray, noise_variance: float) -> FloatArray:
    """Return the fractions that shrinkage retains of `parameters`, given a lower noise variance."""
    model, matrix = fit.spectral_model, fit.summary.matrix
    coordinates = (matrix @ parameters) @ matrix @ model.shrunk
    ratios = model.evidence.ratios
    signal = coordinates @ coordinates / max(noise_variance, 1e-200) + len(ratios)
    ratios = ratios * signal / (ratios.sum() or 1.0)
    return np.append(np.ones(model.flat.shape[1]), ratios / (1 + ratios))


def _sum_squared_influences(
    rows: TrainingRows,
    fit: LinearFit,
    directions: FloatArray,
    mean: MeanFunction,
    leverage: VarianceFunction,
    influence: Influence,
    noise_variance: float,
    fraction: float = 1.0,
) -> tuple[FloatArray, FloatArray]:
    """Return the variance and df of ``sum(x @ direction * residual)`` for each of `directions`.

    A row of leverage 1 has no residual, so it gets `noise_variance`. With a `fraction` below 1,
    the rows are sampled, and the df count only those in the sample.
    """
    norms = np.abs(directions).max(axis=0, initial=0)
    norms = np.where(norms > 0, norms, 1.0)
    loadings = fit.summary.design.build_map(directions / norms)
    has_frequency_weights = rows.has_frequency_weights

    def sum_tile(tile: Tile) -> FloatArray:
        precisions, counts = split_weights(tile, has_frequency_weights)
        residuals = mean.compute_residuals(tile)[1] * np.sqrt(precisions)
        leverages = leverage.compute_variances(tile) * precisions
        loo = influence.transform_residuals(residuals) / (1 - np.minimum(leverages, MAX_LEVERAGE))
        squares = np.where(leverages < MAX_LEVERAGE, loo * loo, noise_variance)
        expansions = np.ones(len(counts))
        if fraction < 1:
            selected, probabilities = sample_rows(tile.indices, loo, noise_variance**0.5, fraction)
            tile, expansions = tile.select_rows(selected), 1 / probabilities[selected]
            precisions, counts, squares = precisions[selected], counts[selected], squares[selected]
        products, weights = np.square(loadings.apply_rows(tile)), counts * precisions * expansions
        sums = np.array([weights * squares, weights]) @ products
        products *= products
        return np.vstack([sums, (weights * precisions * expansions) @ products])

    variances, second, fourth = rows.reduce_tiles(sum_tile, add)
    dfs = np.divide(second**2, fourth, out=np.full(len(norms), math.inf), where=fourth > 0)
    return variances * norms**2, dfs
