"""The correction of a Student fit toward least squares, which estimates the conditional mean.

Under skewed noise a Student fit estimates something near the mode. Least squares is consistent but
noisy. Their difference is split into three parts: the intercept, the direction of the fitted
values, and the rest. Each is added to the Student fit with a positive-part James-Stein weight, as
in Hansen's efficient shrinkage. Where the noise is skewed, the intercept is known to be biased, and
is corrected whole. If its scale depends on the mean, a few large residuals hide the bias of
the slopes from any test, so the result moves most of the way to least squares.
"""

import math
from typing import NamedTuple

import numpy as np

from meanwise._regression.linear_fit import LinearFit
from meanwise._regression.residuals import compress_values
from meanwise._regression.student import StudentFit, StudentNoise
from meanwise._regression.two_piece import fit_two_piece
from meanwise._typing import FloatArray

# Least squares is used unless the Student fit has at most this fraction of its variance.
MAX_VARIANCE_RATIO = 0.8
MIN_SKEW_LOG_LIKELIHOOD_GAIN = 3.0
STUDENT_SHARE_WITH_TREND = 0.25


class Influence(NamedTuple):
    """The effective residual with which a row moves the slopes. By default, the residual itself.

    It is ``fraction * r + (1 - fraction) * gain * psi(r + offset)``, for the score psi of `noise`.
    """

    noise: StudentNoise | None = None
    gain: float = 1.0
    offset: float = 0.0
    fraction: float = 1.0

    def transform_residuals(self, residuals: FloatArray) -> FloatArray:
        if self.noise is None:
            return residuals
        shifted = residuals + self.offset
        scores = self.gain * shifted * self.noise.compute_weights(shifted)
        return self.fraction * residuals + (1 - self.fraction) * scores


class MeanFit(NamedTuple):
    """Parameters in the working units of the least squares fit.

    The columns of `extra_root` are a square root of the covariance that the corrections of the
    intercept and of the fitted values add to that of `influence`.
    """

    parameters: FloatArray
    influence: Influence
    extra_root: FloatArray


def build_least_squares_fit(fit: LinearFit) -> MeanFit:
    return MeanFit(fit.parameters, Influence(), np.empty((len(fit.parameters), 0)))


def correct_student_fit(student: StudentFit, least_squares: LinearFit) -> MeanFit:
    """Return the corrected fit. Both arguments have the same rows, design and working units."""
    noise, sample, summary = student.noise, student.sample, least_squares.summary
    residuals, counts = sample.residuals, sample.counts
    z = noise.standardize_residuals(residuals, sample.variances)
    gain = noise.estimate_gain(z, counts)
    scores = gain * noise.compute_weights(z) * residuals
    roots = np.sqrt(sample.precisions)
    offset = sample.compute_average(residuals * roots) / sample.compute_average(sample.precisions)
    centered = residuals - offset * roots
    if counts @ scores**2 > MAX_VARIANCE_RATIO * (counts @ centered**2):
        return build_least_squares_fit(least_squares)

    parameters = student.fit.parameters
    difference = summary.compute_score(parameters)
    difference -= gain * student.fit.summary.compute_score(parameters)
    squares = counts * np.square(centered - scores)  # Each row's part in its variance.

    is_skewed = _is_skewed(z, counts)
    has_trend = student.scale_function.power > 0
    total_precision = counts @ sample.precisions
    mean_fitted = (counts * sample.precisions) @ sample.fitted / total_precision
    directions = [(np.eye(1, len(parameters))[0], roots, is_skewed)]
    signal = parameters - directions[0][0] * mean_fitted
    if np.linalg.norm(summary.matrix @ signal) > 1e-9 * noise.scale:
        directions.append((signal, roots * (sample.fitted - mean_fitted), False))

    corrected, extra, variances = parameters.copy(), [], sample.variances
    for direction, column, is_biased in directions:
        image = summary.matrix @ direction
        norm = np.linalg.norm(image)
        coordinate, leverages = direction @ difference / norm, np.square(column / norm)
        variance = squares @ leverages
        weight = 1.0 if is_biased else _compute_weight(coordinate**2, variance)
        corrected += weight * coordinate * direction / norm
        extra.append(direction / norm * math.sqrt(weight * variance))
        difference = difference - coordinate * (image @ summary.matrix) / norm
        variances = variances - leverages

    root = least_squares.covariance_root
    coordinates = difference @ root
    variances = np.maximum(variances, 0)
    rest_df = max(least_squares.retained_fractions.sum() - len(directions), 0.0)
    variance = rest_df * (squares @ variances) / max(float(counts @ variances), 1e-300)
    weight = _compute_weight(float(coordinates @ coordinates), float(variance)) if rest_df else 0.0
    corrected += weight * (root @ coordinates)
    if has_trend:
        corrected += (1 - STUDENT_SHARE_WITH_TREND) * (least_squares.parameters - corrected)
        weight = 1 - STUDENT_SHARE_WITH_TREND * (1 - weight)
    influence = Influence(noise, gain, offset, math.sqrt(weight))
    return MeanFit(corrected, influence, np.transpose(extra) * math.sqrt(1 - weight))


def _compute_weight(statistic: float, expectation: float) -> float:
    return 1 - expectation / statistic if statistic > expectation else 0.0


def _is_skewed(z: FloatArray, counts: FloatArray) -> bool:
    """Return whether a two-piece t fits the residuals `z` better than a symmetric one."""
    values, dfs = compress_values(z, counts, 256), np.array([2.0, 4.0, 10.0])
    skewed, symmetric = (
        fit_two_piece(values, dfs, symmetric=flag).log_likelihoods.max() for flag in (False, True)
    )
    return bool((skewed - symmetric) * min(counts.sum(), 5000) > MIN_SKEW_LOG_LIKELIHOOD_GAIN)
