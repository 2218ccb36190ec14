"""The two forms in which the spectral filter holds rows: for wide data and for tall data."""

import zlib

import numpy as np

from meanwise._data.host import to_host
from meanwise._mean.spectral_filter import Spectrum
from meanwise._reduce.engines.base import Engine
from meanwise._typing import FloatArray

DIRECTION_COUNT = 16
# Larger matrices get their top eigenvectors from subspace iteration.
MAX_FULL_EIGH_SIZE = 256
COLD_ITERATIONS, WARM_ITERATIONS = 24, 6
# A Gram matrix may have single precision. It is recomputed about a central row if the squared
# norms exceed the squared distances by this ratio, and rescaled if they leave this range.
MAX_NORM_TO_DISTANCE_RATIO = 300.0
SAFE_SQUARED_NORMS = (1e-16, 1e24)
MAX_RECENTERINGS = 8
# Two wide rows are copies if their squared distance is below this share of the median one.
MAX_COPY_DISTANCE_SHARE = 0.01
PILOT_ROW_COUNT = 2048
# In tall data, a column is rescaled to at least this share of the largest column scale, so that
# corruption in a column with small units is visible.
MIN_SCALE_SHARE = 1 / 3


class GramSpace:
    """Wide rows, as their n x n inner products. A mean is a vector of row weights.

    Attributes
    ----------
    squared_distances : ndarray of shape (n,)
        From a central row. NaN or infinity marks a non-finite or overflowing row.
    is_copy : ndarray of shape (n,)
        Whether a row nearly coincides with another, as independent wide rows do not.
    scale : float
        One unit of the space, in the units of the rows.
    """

    def __init__(self, engine: Engine, weights: FloatArray) -> None:
        self.scale, active = 1.0, np.flatnonzero(weights)
        gram = engine.compute_row_gram(None, 1.0)
        if (
            not SAFE_SQUARED_NORMS[0]
            < _compute_median(gram.diagonal()[active])
            < SAFE_SQUARED_NORMS[1]
        ):
            magnitudes = [
                abs(engine.take_rows(active[k : k + 1])).max() for k in range(len(active))
            ]
            magnitude = float(_compute_median(np.array(magnitudes)))
            self.scale = magnitude if 0 < magnitude < np.inf else 1.0
            gram = engine.compute_row_gram(None, 1 / self.scale)
        for attempt in range(MAX_RECENTERINGS + 1):
            with np.errstate(over="ignore", invalid="ignore"):
                distances = gram.diagonal() + gram.diagonal()[:, None] - 2 * gram
            medians = _compute_median(distances[np.ix_(active, active)])
            medoid, median_distance = int(active[medians.argmin()]), max(medians.min(), 0)
            is_imprecise = gram[medoid, medoid] > MAX_NORM_TO_DISTANCE_RATIO * median_distance
            if not is_imprecise or attempt == MAX_RECENTERINGS:
                break
            gram = engine.compute_row_gram(medoid, 1 / self.scale)
        self.squared_distances = np.maximum(distances[medoid], 0)
        is_near = distances[:, active] < MAX_COPY_DISTANCE_SHARE * median_distance
        # The distance between two rows far from the medoid is lost to rounding.
        is_precise = self.squared_distances < MAX_NORM_TO_DISTANCE_RATIO * median_distance
        self.is_copy = (is_near.sum(axis=1) > 1) & is_precise
        self._gram = gram
        self._directions: FloatArray | None = None

    def compute_spectrum(self, weights: FloatArray) -> Spectrum:
        shares = weights / weights.sum()
        if self._directions is None:
            self._gram[weights == 0] = self._gram[:, weights == 0] = 0
        products, roots = self._gram @ shares, np.sqrt(shares)
        centered = self._gram - products - (products - shares @ products)[:, None]
        centered *= roots
        centered *= roots[:, None]
        eigenvalues, self._directions = _compute_top_eigenpairs(centered, self._directions)
        # Each direction is a combination of the rows, with coefficients that sum to 0.
        coefficients = self._directions * roots[:, None]
        coefficients -= np.outer(shares, coefficients.sum(axis=0))
        coefficients /= np.sqrt(np.where(eigenvalues > 0, eigenvalues, np.inf))
        return Spectrum(shares, eigenvalues, coefficients, float(centered.trace()))

    def sum_projections(
        self, mean: FloatArray, directions: FloatArray, *, is_squared: bool
    ) -> FloatArray:
        coordinates = self._gram @ directions
        coordinates -= mean @ coordinates
        return np.vecdot(coordinates, coordinates) if is_squared else coordinates.sum(axis=1)

    def compute_squared_distance(self, mean: FloatArray, other_mean: FloatArray) -> float:
        return float((mean - other_mean) @ self._gram @ (mean - other_mean))


class CovarianceSpace:
    """Tall rows, as one d x d matrix of second moments from which removed rows are subtracted.

    Attributes
    ----------
    squared_distances, scale
        As in `GramSpace`. Distances are from the median of each column.
    """

    def __init__(self, engine: Engine, weights: FloatArray) -> None:
        pilot = to_host(engine.take_rows(_select_pilot_rows(engine, weights)))
        self._center = _compute_median(pilot.T)
        with np.errstate(over="ignore", invalid="ignore"):
            deviations = abs(pilot - self._center)
        scales = _compute_median(deviations.T)
        positive = deviations[deviations > 0]
        self.scale = float(scales.max() or (_compute_median(positive) if len(positive) else 1.0))
        scales = np.where(scales > 0, np.minimum(scales / MIN_SCALE_SHARE, self.scale), self.scale)
        self._engine, self._inverse_scale = engine, 1 / np.maximum(scales, 1e-300)
        self.squared_distances = engine.compute_squared_norms(self._center, self._inverse_scale)
        self._weights = self._sums = self._gram = np.empty(0)
        self._directions: FloatArray | None = None

    def compute_spectrum(self, weights: FloatArray) -> Spectrum:
        if self._directions is None:
            self._sums, self._gram = self._sum_moments(self._engine, weights)
            self._weights = weights.copy()
        else:
            removed = np.flatnonzero(weights != self._weights)
            removed_rows = self._engine.select_rows(removed)
            sums, gram = self._sum_moments(removed_rows, self._weights[removed])
            self._sums, self._gram = self._sums - sums, self._gram - gram
            self._weights[removed] = 0
        total_weight = weights.sum()
        mean = self._sums / total_weight
        covariance = self._gram / total_weight - np.outer(mean, mean)
        eigenvalues, self._directions = _compute_top_eigenpairs(covariance, self._directions)
        return Spectrum(mean, eigenvalues, self._directions, float(covariance.trace()))

    def sum_projections(
        self, mean: FloatArray, directions: FloatArray, *, is_squared: bool
    ) -> FloatArray:
        scaled, origin = directions * self._inverse_scale[:, None], mean @ directions
        return self._engine.sum_projections(self._center, scaled, origin, is_squared=is_squared)

    def compute_squared_distance(self, mean: FloatArray, other_mean: FloatArray) -> float:
        return float((mean - other_mean) @ (mean - other_mean))

    def _sum_moments(self, engine: Engine, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
        sums = engine.compute_power_sums(self._center, self._inverse_scale, weights)[0]
        return sums, engine.compute_gram(self._center, self._inverse_scale, weights)


def _compute_median(values: FloatArray) -> FloatArray:
    """Return the upper median along the last axis. NaN counts as infinity."""
    middle = values.shape[-1] // 2
    return np.fmin(np.partition(values, middle, axis=-1)[..., middle], np.inf)


def _select_pilot_rows(engine: Engine, weights: FloatArray) -> np.ndarray:
    """Sample rows with a seed taken from the data, so that corrupt rows cannot fill the sample."""
    active = np.flatnonzero(weights)
    if len(active) <= PILOT_ROW_COUNT:
        return active
    ones = np.ones(engine.column_count)
    mantissas = np.frexp(engine.compute_squared_norms(0 * ones, ones)[active])[0]
    rng = np.random.default_rng(zlib.crc32(mantissas.astype(np.float16).tobytes()))
    return np.sort(rng.choice(active, PILOT_ROW_COUNT, replace=False))


def _compute_top_eigenpairs(
    matrix: FloatArray, previous: FloatArray | None
) -> tuple[FloatArray, FloatArray]:
    """Return the `DIRECTION_COUNT` largest eigenvalues, ascending, and their eigenvectors."""
    if len(matrix) <= MAX_FULL_EIGH_SIZE:
        eigenvalues, vectors = np.linalg.eigh(matrix)
    else:
        basis = np.random.default_rng(0).standard_normal((len(matrix), 2 * DIRECTION_COUNT))
        if previous is not None:
            basis[:, :DIRECTION_COUNT] = previous
        for _ in range(COLD_ITERATIONS if previous is None else WARM_ITERATIONS):
            basis = np.linalg.qr(matrix @ basis)[0]
        eigenvalues, rotation = np.linalg.eigh(basis.T @ matrix @ basis)
        vectors = basis @ rotation
    return np.maximum(eigenvalues[-DIRECTION_COUNT:], 0), vectors[:, -DIRECTION_COUNT:]
