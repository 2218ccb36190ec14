"""Fit normal, scale mixture and location mixture priors in several frames at once.

A frame is a target (a constant or a trend) and a scale q (1 or se, within limits). Its priors are
for the residuals ``(mu - target) / q``. Arrays have F frames on axis 0 and n units on the last.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from meanwise._math.slices import iter_row_slices
from meanwise._shrinkage.adaptive_mixture.grids import (
    BANDWIDTHS,
    build_location_grid,
)
from meanwise._shrinkage.adaptive_mixture.weights import (
    LOCATION_PENALTY,
    MixtureFit,
    fit_mixture_weights,
)
from meanwise._typing import FloatArray

SCALE_COMPONENT_COUNT = 16
MIN_SCALE_VARIANCE_STDERRS = 0.1  # The smallest variance, in standard errors of its estimate.
TARGET_STEP_COUNT = 7
PROFILE_POINT_COUNT = 9
SIGNIFICANT_RESIDUAL_RANGE = (2.5, 3.5)  # In units of the excess of se over its upper limit.
MAX_FRAME_DEFICIT = 10.0  # Nats. A frame further below the best one gets no location mixtures.


class Frame(NamedTuple):
    has_trend: bool
    is_scaled: bool  # Whether q is se.
    log_weight: float


@dataclass(frozen=True, slots=True, eq=False)
class MixturePrior:
    """``(mu - coefficients @ (1, covariate)) / q ~ sum(weights * N(knots, variances))``.

    The sampling variance of a center is that of the target, from `covariance`, plus
    `knot_variances` times q squared.
    """

    frame: Frame
    coefficients: FloatArray
    covariance: FloatArray
    knots: FloatArray
    variances: FloatArray
    knot_variances: FloatArray
    weights: FloatArray


class FrameFits(NamedTuple):
    """Scores are log likelihoods less df, plus the log prior weight."""

    normal_scores: FloatArray
    mixture_scores: FloatArray
    priors: list[MixturePrior]


def fit_frames(
    frames: list[Frame],
    x: FloatArray,
    se: FloatArray,
    covariate: FloatArray,
    multiplicity: FloatArray,
    scale_limits: tuple[float, float],
) -> FrameFits:
    data = _FrameData(frames, x, se, covariate, multiplicity, scale_limits)
    variances = data.build_variance_grid()
    normal_scores, normal_variances = data.fit_normal_priors(variances)
    coefficients, covariances, scale_fit = data.fit_scale_mixtures(variances)
    normal_scores, scale_scores = (
        normal_scores + data.log_weights,
        scale_fit.scores + data.log_weights,
    )
    zeros = np.zeros(variances.shape[1])
    priors = [
        MixturePrior(
            frame,
            coefficients[i, 0],
            covariances[i],
            zeros,
            variances[i],
            zeros,
            scale_fit.weights[i],
        )
        for i, frame in enumerate(frames)
    ]
    frame_scores = np.maximum(normal_scores, scale_scores)
    selected = np.flatnonzero(frame_scores > frame_scores.max() - MAX_FRAME_DEFICIT)
    residuals = data.compute_residuals(coefficients)
    significant = data.discount_noisy_units(residuals)[selected]
    residuals, noise = residuals[selected], data.noise[selected]
    limits = np.array([significant.min(axis=(1, 2)), significant.max(axis=(1, 2))])
    grid = build_location_grid(
        residuals[:, 0], noise[:, 0], multiplicity, limits, normal_variances[selected]
    )
    knots, variances, knot_variances = (array.reshape(-1, array.shape[2]) for array in grid)
    residuals, noise = (array.repeat(len(BANDWIDTHS), axis=0) for array in (residuals, noise))
    frame_indices = selected.repeat(len(BANDWIDTHS))
    fits = [
        fit_mixture_weights(
            compute_log_normal(
                residuals[block] - knots[block, :, None], noise[block] + variances[block, :, None]
            ),
            multiplicity,
        )
        for block in iter_row_slices(len(knots), 2 * knots.shape[1] * len(x))
    ]
    weights, scores = map(np.concatenate, zip(*fits, strict=True))
    priors += [
        MixturePrior(frames[i], coefficients[i, 0], np.zeros((2, 2)), *fields)
        for i, *fields in zip(frame_indices, knots, variances, knot_variances, weights, strict=True)
    ]
    scores += data.log_weights[frame_indices] - LOCATION_PENALTY
    return FrameFits(normal_scores, np.concatenate([scale_scores, scores]), priors)


def compute_log_normal(residuals: FloatArray, variances: FloatArray) -> FloatArray:
    """Return the normal log density, without its constant."""
    return -0.5 * (residuals * residuals / variances + np.log(variances))


class _FrameData:
    """The units divided by each frame's q. `x` and `noise` have shape (F, 1, n)."""

    def __init__(
        self,
        frames: list[Frame],
        x: FloatArray,
        se: FloatArray,
        covariate: FloatArray,
        multiplicity: FloatArray,
        scale_limits: tuple[float, float],
    ) -> None:
        has_trend, is_scaled, log_weights = np.array(frames, dtype=np.float64).T
        scales = np.where(is_scaled[:, None, None], se.clip(*scale_limits), 1.0)
        self.multiplicity = multiplicity
        self._excess_se = np.maximum(se - scale_limits[1], 0) / scales
        self.x, self.noise = x / scales, np.square(se / scales)
        self.log_weights = log_weights - np.log(scales[:, 0]) @ multiplicity
        self._initial_precision = 1 / (self.noise + self.noise.mean(axis=2, keepdims=True))
        slopes = covariate * has_trend[:, None, None]
        self.design = np.concatenate([np.ones(slopes.shape), slopes], axis=1) / scales
        constant, slope = self.design[:, :1], self.design[:, 1:]
        pairs = [constant**2, constant * slope, slope**2, constant * self.x, slope * self.x]
        self._products = (np.concatenate(pairs, axis=1) * multiplicity).mT

    def solve_targets(self, precision: FloatArray) -> FloatArray:
        """Return least squares coefficients of shape (F, m, 2), for `precision` (F, m, n)."""
        sums = (precision @ self._products).T
        mean_covariate, mean_x, slope_precision = self._reduce_sums(sums)
        slope = (sums[4] - sums[1] * mean_x) / slope_precision
        return np.array([mean_x - slope * mean_covariate, slope]).T

    def compute_covariances(self, precision: FloatArray) -> FloatArray:
        """Return the covariances of the coefficients, (F, 2, 2), for `precision` (F, 1, n)."""
        sums = (precision @ self._products)[:, 0].T
        mean_covariate, _, slope_precision = self._reduce_sums(sums)
        direction = np.array([-mean_covariate, np.ones(len(precision))]).T
        covariances = direction[:, None] * (direction / slope_precision[:, None])[..., None]
        covariances[:, 0, 0] += 1 / sums[0]
        return covariances

    @staticmethod
    def _reduce_sums(sums: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the weighted means of the covariate and x, and the precision of the slope.

        The precision is infinite, which fixes the slope at 0, where the slope is unidentified.
        """
        total, covariate, squares, x, _ = sums
        mean_covariate = covariate / total
        precision = squares - covariate * mean_covariate
        return mean_covariate, x / total, np.where(precision > 1e-12 * squares, precision, np.inf)

    def compute_residuals(self, coefficients: FloatArray) -> FloatArray:
        return self.x - coefficients @ self.design

    def discount_noisy_units(self, residuals: FloatArray) -> FloatArray:
        """Return `residuals`, with 0 for those that an outlying se explains.

        They would extend a grid far beyond the other units, where only that unit would use it.
        """
        if not self._excess_se.any():
            return residuals
        start, stop = SIGNIFICANT_RESIDUAL_RANGE
        ratios = np.abs(residuals) / np.maximum(self._excess_se, 1e-100)
        return residuals * np.clip((ratios - start) / (stop - start), 0, 1)

    def build_variance_grid(self) -> FloatArray:
        """Return geometric grids, of shape (F, K), from an undetectable variance to the range."""
        low = MIN_SCALE_VARIANCE_STDERRS * np.sqrt(2 / (self.noise**-2.0 @ self.multiplicity))
        residuals = self.compute_residuals(self.solve_targets(self._initial_precision))
        high = 4 * np.maximum(np.square(self.discount_noisy_units(residuals)).max(axis=2), low)
        return low * (high / low) ** (
            np.arange(SCALE_COMPONENT_COUNT) / (SCALE_COMPONENT_COUNT - 1)
        )

    def _compute_profile(self, variances: FloatArray) -> FloatArray:
        total = self.noise + variances[..., None]
        residuals = self.compute_residuals(self.solve_targets(1 / total))
        return compute_log_normal(residuals, total) @ self.multiplicity

    def fit_normal_priors(self, variances: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the score and the maximum likelihood variance of each frame's normal prior."""
        frames = np.arange(len(variances))
        candidates = np.hstack([np.zeros((len(frames), 1)), variances])
        profile = self._compute_profile(candidates)
        # Each refinement divides the error in the log likelihood, at first up to n / 8, by 16.
        for _ in range(1 + int(np.log(self.multiplicity.sum()) / np.log(16))):
            best = profile.argmax(axis=1)
            low = candidates[frames, np.maximum(best - 1, 0), None]
            high = candidates[frames, np.minimum(best + 1, profile.shape[1] - 1), None]
            candidates = low + (high - low) * (
                np.arange(PROFILE_POINT_COUNT) / (PROFILE_POINT_COUNT - 1)
            )
            profile = self._compute_profile(candidates)
        return profile.max(axis=1) - 1, candidates[frames, profile.argmax(axis=1)]

    def fit_scale_mixtures(
        self, variances: FloatArray
    ) -> tuple[FloatArray, FloatArray, MixtureFit]:
        """Return the targets' coefficients (F, 1, 2), their covariances, and the mixtures' fit.

        Reweighted least squares under equal mixture weights moves each target to the mode.
        """
        total = self.noise + variances[..., None]
        precisions, log_normalizers = 1 / total, -0.5 * np.log(total)
        precision, ones = self._initial_precision, np.ones((1, SCALE_COMPONENT_COUNT))
        for _ in range(TARGET_STEP_COUNT):
            coefficients = self.solve_targets(precision)
            log_density = -0.5 * self.compute_residuals(coefficients) ** 2 * precisions
            log_density += log_normalizers
            density = np.exp(log_density - log_density.max(axis=1, keepdims=True))
            precision = ones @ (density * precisions) / (ones @ density)
        fit = fit_mixture_weights(log_density, self.multiplicity)
        return coefficients, self.compute_covariances(precision), fit
