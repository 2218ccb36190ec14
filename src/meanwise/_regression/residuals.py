"""A bounded, weighted sample of the residuals of a fit, and statistics of weighted samples."""

from operator import add
from typing import NamedTuple

import numpy as np

from meanwise._regression.linear_fit import MeanFunction, VarianceFunction
from meanwise._regression.tiles import Tile, TrainingRows, split_weights
from meanwise._typing import BoolArray, FloatArray, IndexArray

# With more rows, about this many to twice as many are sampled.
MAX_UNSAMPLED_ROWS = 2**15
MAX_LEVERAGE = 0.999
GOLDEN_RATIO = 0.6180339887498949


class ResidualSample(NamedTuple):
    """Rows of a fit. All values but `response` are in working units.

    Attributes
    ----------
    residuals : ndarray
        Multiplied by the square root of `precisions`.
    variances : ndarray
        The variance of each fitted value over that of its row's noise.
    counts : ndarray
        The number of observations that each row stands for.
    sampled_fraction : float
        The smallest probability of a row to be in the sample.
    """

    indices: IndexArray
    response: FloatArray
    fitted: FloatArray
    residuals: FloatArray
    variances: FloatArray
    precisions: FloatArray
    counts: FloatArray
    sampled_fraction: float

    @property
    def effective_count(self) -> float:
        return float(self.counts.sum()) * self.sampled_fraction

    def select_rows(self, is_selected: BoolArray) -> "ResidualSample":
        return ResidualSample(*(field[is_selected] for field in self[:-1]), self.sampled_fraction)  # type: ignore[arg-type, call-arg]

    def compute_average(self, values: FloatArray | BoolArray) -> float:
        return float(self.counts @ values / self.counts.sum())


def sample_residuals(
    rows: TrainingRows, mean: MeanFunction, leverage: VarianceFunction, residual_scale: float
) -> ResidualSample:
    """Return all rows, or if they are many a sample that is the same for every container.

    The probability of a row grows with its squared residual over `residual_scale`, so that the
    sample holds the whole far tail.
    """
    fraction = min(MAX_UNSAMPLED_ROWS / rows.row_count, 1.0)
    has_frequency_weights = rows.has_frequency_weights

    def sample_tile(tile: Tile) -> list[tuple[IndexArray | FloatArray, ...]]:
        precisions, counts = split_weights(tile, has_frequency_weights)
        fitted, residuals = mean.compute_residuals(tile)
        residuals *= np.sqrt(precisions)
        variances = leverage.compute_variances(tile) * precisions
        fields = tile.indices, tile.response, fitted, residuals, variances, precisions
        if fraction == 1:
            return [(*fields, counts)]
        selected, probabilities = sample_rows(tile.indices, residuals, residual_scale, fraction)
        return [tuple(field[selected] for field in (*fields, counts / probabilities))]

    parts = rows.reduce_tiles(sample_tile, add)
    fields = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
    return ResidualSample(*fields, fraction)  # type: ignore[call-arg]


def sample_rows(
    indices: IndexArray, residuals: FloatArray, scale: float, fraction: float
) -> tuple[IndexArray, FloatArray]:
    """Return which rows are selected, and the probability of each row, `fraction` or more."""
    ratios = np.minimum(np.abs(residuals), scale / fraction) / scale
    probabilities = np.minimum(fraction * np.maximum(ratios * ratios, 1), 1)
    uniforms = indices * GOLDEN_RATIO
    return np.flatnonzero(uniforms - np.floor(uniforms) < probabilities), probabilities


def compute_loo_residuals(
    residuals: FloatArray, variances: FloatArray, weights: FloatArray | float = 1.0
) -> FloatArray:
    """Return the leave-one-out residuals over their sd in units of the noise's.

    `weights` are the multipliers with which the rows entered the fit.
    """
    complements = 1 - np.minimum(weights * variances, MAX_LEVERAGE)
    return residuals / np.sqrt(complements * (complements + variances))


def compute_quantiles(values: FloatArray, counts: FloatArray, levels: FloatArray) -> FloatArray:
    """Return the quantiles of `values` repeated `counts` times; at a step, its midpoint."""
    order = np.argsort(values)
    cumulative = np.cumsum(counts[order])
    low, high = (
        values[order[np.searchsorted(cumulative[:-1], levels * cumulative[-1] * factor)]]
        for factor in (1 - 1e-11, 1 + 1e-11)
    )
    return low / 2 + high / 2


def compute_median(values: FloatArray, counts: FloatArray) -> float:
    return float(compute_quantiles(values, counts, np.array([0.5]))[0])


def compress_values(values: FloatArray, counts: FloatArray, size: int) -> FloatArray:
    """Return at most `size` equally likely values with the distribution of the weighted ones."""
    size = min(size, round(float(counts.sum())))
    return compute_quantiles(values, counts, (np.arange(size) + 0.5) / size)


def find_modal_value(values: FloatArray, counts: FloatArray) -> tuple[float, float, int]:
    """Return the most frequent of `values`, its share, and the number of distinct values."""
    distinct, codes = np.unique(values, return_inverse=True)
    totals = np.bincount(codes, counts)
    return float(distinct[totals.argmax()]), float(totals.max() / totals.sum()), len(distinct)
