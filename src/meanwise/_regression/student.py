"""Regression under symmetric Student t noise, by iteratively reweighted least squares."""

import math
from dataclasses import replace
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from meanwise._regression.linear_fit import LinearFit, MeanFunction, VarianceFunction
from meanwise._regression.models import ModelOptions
from meanwise._regression.noise_scale import ScaleFunction, fit_scale_function
from meanwise._regression.residuals import (
    ResidualSample,
    compress_values,
    compute_loo_residuals,
    compute_median,
    sample_residuals,
)
from meanwise._regression.summary import Summary, round_to_power_of_two, summarize_design
from meanwise._regression.tiles import Tile, TrainingRows, split_weights
from meanwise._regression.two_piece import fit_two_piece
from meanwise._typing import FloatArray

WEIGHT_DFS = np.array([1.5, 2.2, 3.2, 5.0, 10.0, 30.0])
MAX_ITERATION_COUNT = 20
# The iteration stops when the coefficients move by this many standard errors, in RMS.
STEP_TOLERANCE = 0.3
MIN_SCORE_DERIVATIVE = 0.2
# A tall fit first takes Newton steps, unless outliers inflate sigma over the noise's scale so much.
MAX_NEWTON_STEP_COUNT, MAX_NEWTON_SIGMA_RATIO = 6, 100.0
MAX_SCALED_RESIDUAL = 100.0  # Outliers must not set the floor of the fitted scales.


class StudentNoise(NamedTuple):
    df: float
    scale: float

    def compute_weights(self, residuals: FloatArray) -> FloatArray:
        ratios = np.minimum(np.abs(residuals), 1e150 * self.scale) / self.scale
        return (self.df + 1) / (self.df + ratios * ratios)

    def estimate_gain(self, residuals: FloatArray, counts: FloatArray) -> float:
        """Return 1 over the mean derivative of the score, ``weight * residual``."""
        weights = self.compute_weights(residuals)
        derivatives = weights * (2 * self.df / (self.df + 1) * weights - 1)
        return 1 / max(float(np.average(derivatives, weights=counts)), MIN_SCORE_DERIVATIVE)

    def standardize_residuals(self, residuals: FloatArray, variances: FloatArray) -> FloatArray:
        """Return the leave-one-out residuals of a fit that used these weights."""
        return compute_loo_residuals(residuals, variances, self.compute_weights(residuals))


class StudentFit(NamedTuple):
    """The last weighted `fit`, the `sample` of its residuals, and what is fitted to them."""

    fit: LinearFit
    noise: StudentNoise
    sample: ResidualSample
    scale_function: ScaleFunction


def fit_student_noise(residuals: FloatArray, counts: FloatArray) -> StudentNoise:
    values = compress_values(residuals, counts, 256)
    best = fit_two_piece(values, WEIGHT_DFS, symmetric=True).select_best()
    return StudentNoise(best.df, best.left_scale)


def fit_student(
    rows: TrainingRows, options: ModelOptions, start: LinearFit, start_sample: ResidualSample
) -> StudentFit:
    """Iterate from the least squares fit `start`, or from the median if that fits most rows better.

    The working units are those of the median and its absolute deviation, so that an outlier at
    1e200 does not round the other responses away.
    """
    design, response, counts = start.summary.design, start_sample.response, start_sample.counts
    origin = compute_median(response, counts) if design.has_intercept else 0.0
    deviations = np.abs(response / 2 - origin / 2)
    median_deviation = 2 * compute_median(deviations[deviations > 0], counts[deviations > 0])
    unit = round_to_power_of_two(median_deviation)
    residual_deviation = compute_median(np.abs(start_sample.residuals), counts) * start.summary.unit
    mean, leverage, sample = start.build_mean_function(), VarianceFunction(0.0), start_sample
    if median_deviation < residual_deviation:
        mean = MeanFunction(design.build_map(np.zeros(design.parameter_count)), origin, unit)
        sample = sample_residuals(rows, mean, leverage, 1.0)
    noise, previous = fit_student_noise(sample.residuals, sample.counts), None
    is_start_close = start.noise_variance**0.5 < MAX_NEWTON_SIGMA_RATIO * noise.scale
    uses_newton = (
        start.is_tall and not design.level_codes and sample is start_sample and is_start_close
    )
    fit = start
    for iteration in range(MAX_ITERATION_COUNT):
        if uses_newton and iteration < MAX_NEWTON_STEP_COUNT:
            summary = _linearize_score(rows, start, fit.parameters, noise, sample)
        else:
            reweight = partial(_compute_weights, mean, leverage, noise, rows.has_frequency_weights)
            summary = summarize_design(rows, design, origin, unit, reweight)
        fit = LinearFit.from_summary(summary, options)
        sigma = math.sqrt(fit.noise_variance)
        noise = noise._replace(scale=noise.scale * (mean.unit / summary.unit))
        mean, leverage = fit.build_mean_function(), fit.build_leverage_function()
        sample = sample_residuals(rows, mean, leverage, 3 * sigma)
        noise = fit_student_noise(
            noise.standardize_residuals(sample.residuals, sample.variances), sample.counts
        )
        if previous is not None:
            step = np.linalg.norm(fit.summary.matrix @ (fit.parameters - previous))
            if step <= STEP_TOLERANCE * sigma * math.sqrt(fit.retained_fractions.sum()):
                break
        previous = fit.parameters
    z = noise.standardize_residuals(sample.residuals, sample.variances)
    limit = MAX_SCALED_RESIDUAL * noise.scale
    scale_function = fit_scale_function(sample.fitted, z.clip(-limit, limit), sample.counts)
    return StudentFit(fit, noise, sample, scale_function)


def _linearize_score(
    rows: TrainingRows,
    start: LinearFit,
    parameters: FloatArray,
    noise: StudentNoise,
    sample: ResidualSample,
) -> Summary:
    """Return the summary whose fit is a Newton step from `parameters`, in the units of `start`.

    The Hessian is a multiple of the Gram matrix of `start`, so the pass is linear in the columns.
    """
    summary, mean = start.summary, start.build_mean_function(parameters)
    design, has_frequency_weights = summary.design, rows.has_frequency_weights

    def sum_scores(tile: Tile) -> FloatArray:
        precisions, counts = split_weights(tile, has_frequency_weights)
        roots = np.sqrt(precisions)
        residuals = mean.compute_residuals(tile)[1] * roots
        scores = noise.compute_weights(residuals) * residuals
        return np.append(design.sum_rows(tile, scores * roots * counts), counts @ scores**2)

    sums, gain = (
        rows.reduce_tiles(sum_scores, add),
        noise.estimate_gain(sample.residuals, sample.counts),
    )
    orthonormal, matrix = summary.matrix @ start.basis, summary.matrix / math.sqrt(gain)
    step = orthonormal @ (sums[:-1] @ start.basis) * math.sqrt(gain)
    # The part of the data outside the column space sets the noise variance.
    residual = summary.data - orthonormal @ (summary.data @ orthonormal)
    residual *= math.sqrt(gain * sums[-1] / (residual @ residual))
    return replace(summary, matrix=matrix, data=matrix @ parameters + step + residual)


def _compute_weights(
    mean: MeanFunction,
    leverage: VarianceFunction,
    noise: StudentNoise,
    has_frequency_weights: bool,
    tile: Tile,
) -> FloatArray:
    precisions = split_weights(tile, has_frequency_weights)[0]
    residuals = mean.compute_residuals(tile)[1] * np.sqrt(precisions)
    variances = leverage.compute_variances(tile) * precisions
    return noise.compute_weights(noise.standardize_residuals(residuals, variances))
