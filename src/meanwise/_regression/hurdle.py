"""The predictive model of a response that is mostly one value, such as 0, or has only two."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from meanwise._math import distributions
from meanwise._regression.noise_model import LocationScaleMarginals, Marginals, NewRows
from meanwise._regression.noise_shape import NoiseShape, fit_noise_shape
from meanwise._regression.residuals import compute_quantiles
from meanwise._typing import FloatArray

FEATURE_RANGE_LEVELS = np.array([0.005, 0.995])
NEWTON_STEP_COUNT = 25
LOGISTIC_PENALTY = 0.1  # On the slopes of standardized features. It keeps a separated fit finite.
# A point mass has no density. `logpdf` spreads it over this fraction of the mean distance between
# the tied value and the others, so that log scores change with the units as densities do.
POINT_MASS_WIDTH = 0.01
# The log density of a third value, where training had two, is that of a Cauchy tail of this mass.
UNSEEN_VALUE_PROBABILITY = 1e-6


class PointMarginals(NamedTuple):
    """Each of `size` responses equals `value`."""

    value: float
    size: int
    width: float

    def compute_moments(self) -> tuple[FloatArray, FloatArray]:
        return np.full(self.size, self.value), np.zeros(self.size)

    def cdf(self, points: FloatArray, *, upper: bool = False) -> FloatArray:
        return ((points < self.value) if upper else (points >= self.value)).astype(np.float64)

    def ppf(self, levels: FloatArray) -> FloatArray:
        return np.full(levels.shape, self.value)

    def logpdf(self, points: FloatArray) -> FloatArray:
        scale = self.width / POINT_MASS_WIDTH
        tail = distributions.logpdf((points - self.value) / scale, 1.0)
        tail += math.log(UNSEEN_VALUE_PROBABILITY / scale)
        return np.where(points == self.value, -math.log(self.width), tail)


@dataclass(frozen=True, slots=True, eq=False)
class HurdleMarginals:
    """With `probabilities` a response follows `other`, and otherwise it is 0."""

    probabilities: FloatArray
    other: Marginals
    width: float

    def compute_moments(self) -> tuple[FloatArray, FloatArray]:
        p, (mean, variance) = self.probabilities, self.other.compute_moments()
        return p * mean, p * (variance + (1 - p) * mean * mean)

    def cdf(self, points: FloatArray, *, upper: bool = False) -> FloatArray:
        p, includes_zero = self.probabilities, (points < 0) if upper else (points >= 0)
        return (1 - p) * includes_zero + p * self.other.cdf(points, upper=upper)

    def ppf(self, levels: FloatArray) -> FloatArray:
        p = self.probabilities
        below = p * self.other.cdf(np.zeros((1, len(p))))
        is_below, is_above = (levels <= below) & (below > 0), levels > below + (1 - p)
        conditional = np.where(is_below, levels / p, 1 - (1 - levels) / p).clip(0, 1)
        return np.where(is_below | is_above, self.other.ppf(conditional), 0.0)

    def logpdf(self, points: FloatArray) -> FloatArray:
        p = self.probabilities
        at_zero = np.log1p(-p) - math.log(self.width)
        return np.where(points == 0, at_zero, np.log(p) + self.other.logpdf(points))


class Features(NamedTuple):
    """1, and the fitted value and the log precision, each clipped and then standardized."""

    bounds: FloatArray
    centers: FloatArray
    scales: FloatArray

    @classmethod
    def from_rows(cls, rows: NewRows, counts: FloatArray) -> "Features":
        columns = np.array([rows.fitted, np.log(rows.precisions)])
        bounds = np.array([compute_quantiles(c, counts, FEATURE_RANGE_LEVELS) for c in columns]).T
        clipped = columns.T.clip(*bounds)
        centers = np.average(clipped, axis=0, weights=counts)
        scales = np.sqrt(np.average((clipped - centers) ** 2, axis=0, weights=counts))
        return cls(bounds, centers, np.where(scales > 1e-9, scales, math.inf))

    def build_matrix(self, rows: NewRows) -> FloatArray:
        columns = np.column_stack([rows.fitted, np.log(rows.precisions)]).clip(*self.bounds)
        return np.column_stack([np.ones(len(columns)), (columns - self.centers) / self.scales])


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class HurdleNoise:
    """A logistic model of whether the response is 0, and a linear model of its other values.

    The origin of the working units is the tied value.

    Attributes
    ----------
    shape : NoiseShape, optional
        The noise of the other values. None if they all equal ``mean_coefficients[0]``.
    noise_variance : float
        The unit of the variances of `NewRows`.
    """

    features: Features
    logit_coefficients: FloatArray
    mean_coefficients: FloatArray
    shape: NoiseShape | None
    width: float
    noise_variance: float

    @classmethod
    def from_rows(
        cls, rows: NewRows, response: FloatArray, counts: FloatArray, sampled_fraction: float
    ) -> "HurdleNoise":
        features, is_other = Features.from_rows(rows, counts), response != 0
        matrix = features.build_matrix(rows)
        values, other_counts = response[is_other], counts[is_other]
        mean_coefficients, shape = np.array([values[0], 0.0, 0.0]), None
        if values.min() < values.max():
            mean_coefficients = _fit_linear(matrix[is_other], values, other_counts)
            residuals = (values - matrix[is_other] @ mean_coefficients) * (
                1 + 1 / other_counts.sum()
            )
            count = max(other_counts.sum() * sampled_fraction, min(len(values), other_counts.sum()))
            shape = fit_noise_shape(residuals, other_counts, count)
        return cls(
            features=features,
            logit_coefficients=_fit_logistic(matrix, is_other.astype(np.float64), counts),
            mean_coefficients=mean_coefficients,
            shape=shape,
            width=POINT_MASS_WIDTH * float(np.average(np.abs(values), weights=other_counts)),
            noise_variance=float(np.average((response - rows.fitted) ** 2, weights=counts)),
        )

    @property
    def df(self) -> float:
        return math.inf if self.shape is None else self.shape.base.df

    def build_marginals(self, rows: NewRows) -> HurdleMarginals:
        matrix, size = self.features.build_matrix(rows), len(rows.fitted)
        slope = self.logit_coefficients[1] / self.features.scales[0]
        # An uncertain logit gives a probability nearer 1/2, by MacKay's probit approximation.
        logit_variances = slope**2 * self.noise_variance * rows.level_variances
        logits = matrix @ self.logit_coefficients / np.sqrt(1 + math.pi / 8 * logit_variances)
        other: Marginals = PointMarginals(float(self.mean_coefficients[0]), size, self.width)
        if self.shape is not None:
            means = matrix @ self.mean_coefficients
            other = LocationScaleMarginals(self.shape, means, np.sqrt(1 + rows.level_variances))
        return HurdleMarginals(_compute_probabilities(logits), other, self.width)


def _compute_probabilities(logits: FloatArray) -> FloatArray:
    return 1 / (1 + np.exp(-logits.clip(-30, 30)))


def _fit_logistic(matrix: FloatArray, outcomes: FloatArray, counts: FloatArray) -> FloatArray:
    rate, penalties = np.average(outcomes, weights=counts), np.array([0, 1, 1]) * LOGISTIC_PENALTY
    coefficients = np.array([math.log(rate / (1 - rate)), 0, 0])
    for _ in range(NEWTON_STEP_COUNT):
        p = _compute_probabilities(matrix @ coefficients)
        hessian = (matrix.T * (counts * p * (1 - p))) @ matrix + np.diag(penalties)
        step = np.linalg.solve(
            hessian, (counts * (outcomes - p)) @ matrix - penalties * coefficients
        )
        coefficients += step / max(np.abs(step).max(), 1)
        if np.abs(step).max() < 1e-10:
            break
    return coefficients


def _fit_linear(matrix: FloatArray, values: FloatArray, counts: FloatArray) -> FloatArray:
    """Return a least squares fit whose slopes are 0 unless they are significant together."""
    mean, centers = np.average(values, weights=counts), np.average(matrix, axis=0, weights=counts)
    centered = matrix - centers
    gram, cross = (centered.T * counts) @ centered, (counts * (values - mean)) @ centered
    inverse = np.linalg.pinv(gram, 1e-10, hermitian=True)
    leverages = np.vecdot(centered @ inverse, centered)
    statistic, expectation = (
        cross @ inverse @ cross,
        2 * (counts * leverages) @ (values - mean) ** 2,
    )
    slopes = inverse @ cross * (1 - expectation / statistic if statistic > expectation else 0.0)
    return np.append(mean - centers @ slopes, slopes[1:])
