"""From standardized rows to the robust mean and the sums that its error bars need."""

import math
import sys
from typing import NamedTuple

import numpy as np

from meanwise._data.host import to_host
from meanwise._errors import RANGE_MESSAGE, InputError, Parameter
from meanwise._mean.standardized import MIN_SUBTRACTED_FACTOR, StandardizedRows
from meanwise._mean.summary import get_max_clipped_count
from meanwise._mean.threshold import TIE_RATIO, TOP_SHARE, Tail, solve_top_threshold
from meanwise._reduce.engines.base import sum_weight_powers
from meanwise._reduce.kernels.formulas import MIN_SCALE
from meanwise._reduce.power_sums import Scaling
from meanwise._typing import BoolArray, FloatArray, IndexArray

# In wider data, the bias along the path is measured on this many evenly spaced columns.
MAX_PATH_COLUMNS = 2048
MAX_RECENTERINGS = 10


class TopSums(NamedTuple):
    """The rows clipped at the top threshold, from which the error bars are derived.

    Attributes
    ----------
    sums, weight_sums : ndarray of shape (3, d) and (3,)
        The sums of ``(weight * z)**k`` and of ``weight**k``, with the clipped weights.
    center_weight : float or ndarray of shape (d,)
        The weight that acts through the center, which the clipped rows are moved toward.
    sample_mean : ndarray of shape (d,), or None if no row is clipped there
    """

    scaling: Scaling
    sums: FloatArray
    weight_sums: FloatArray
    center_weight: float | FloatArray
    sample_mean: FloatArray | None

    def compute_mean(self) -> FloatArray:
        mean = self.sums[0] / self.weight_sums[0]
        mean *= self.scaling.scale
        mean += self.scaling.center
        return mean

    def compute_sample_mean(self) -> FloatArray:
        return self.compute_mean() if self.sample_mean is None else self.sample_mean


class Solution(NamedTuple):
    """The estimate, and the clipping that gave it.

    Attributes
    ----------
    scaling, threshold
        A row is clipped if its weight times the norm of ``(row - center) / scale``, over the
        columns that are not bounded, exceeds `threshold`.
    mean_weight, effective_count : float
        The rows' mean weight, and the number of equally weighted rows that would be as precise.
    """

    estimate: FloatArray
    scaling: Scaling
    threshold: float
    clipped_rows: IndexArray
    is_bounded: BoolArray | None
    mean_weight: float
    effective_count: float
    top_sums: TopSums
    tail: Tail

    def compute_threshold_unit(self) -> float:
        """Return the factor that converts `threshold` to the units of the data."""
        scale = self.scaling.scale
        relative_rms = math.sqrt(((scale / scale.max()) ** 2).mean())
        return float(scale.max() * relative_rms / self.mean_weight)


@np.errstate(all="ignore")
def solve_mean(rows: StandardizedRows) -> Solution:
    """Select the threshold and apply it. It may move the center of `rows`."""
    total_weight, squared_weight, cubed_weight = rows.weight_sums.tolist()
    if not 1e-280 < cubed_weight < 1e280:
        raise InputError(
            Parameter("weights"), " are too large or too small. Divide them by the largest of them."
        )
    if not rows.squares.max() < math.inf:
        high, low = rows.engine.compute_extremes(rows.weights)[::3]
        if not np.maximum(high - rows.center, rows.center - low).max() < math.inf:
            raise InputError(RANGE_MESSAGE)
    row_count = rows.summary.counts.used_count
    mean_weight = total_weight / row_count
    for recentering_count in range(MAX_RECENTERINGS + 1):
        dimension = _count_free_columns(rows)
        top_sums, tail = _summarize_tail(rows, dimension)
        threshold = tail.select_threshold(row_count, rows.engine.column_count, dimension)
        if not threshold < tail.top_threshold:
            estimate = top_sums.compute_mean()
            break
        mean = tail.compute_means(threshold)
        estimate = _compute_estimate(rows, top_sums, tail, threshold, mean)
        is_last = recentering_count == MAX_RECENTERINGS
        if is_last or not tail.is_off_center(mean * mean_weight, threshold):
            break
        rows.recenter(estimate)
    return Solution(
        estimate,
        top_sums.scaling,
        threshold,
        rows.summary.row_indices[_is_clipped(rows.squares, threshold)],
        rows.is_bounded,
        mean_weight,
        total_weight**2 / squared_weight,
        top_sums,
        tail,
    )


def _compute_estimate(
    rows: StandardizedRows, top_sums: TopSums, tail: Tail, threshold: float, mean: FloatArray
) -> FloatArray:
    """Return the mean at `threshold`, given the `mean` of z there in the columns of `tail`."""
    if not threshold > MIN_SUBTRACTED_FACTOR**3 * tail.top_threshold:
        estimate = rows.compute_mean(_compute_clipped_weights(rows, threshold)[0])
    elif tail.column_step == 1:
        estimate = rows.center + mean * rows.scale
    else:
        weights = _compute_clipped_weights(rows, threshold)[0]
        removed = _compute_clipped_weights(rows, tail.top_threshold)[0] - weights
        total_weight = weights.sum() + rows.aggregated_weight_sums[0]
        estimate = rows.subtract_from_mean(top_sums.sums[0], removed, total_weight)
    if rows.is_bounded is None:
        return estimate
    return np.where(rows.is_bounded, top_sums.compute_mean(), estimate)


def _count_free_columns(rows: StandardizedRows) -> float:
    """Return the number of columns that count in the norms, and at least 1."""
    is_free = rows.scale > MIN_SCALE
    if rows.is_bounded is not None:
        is_free &= ~rows.is_bounded
    return float(np.count_nonzero(is_free)) or 1.0


def _summarize_tail(rows: StandardizedRows, dimension: float) -> tuple[TopSums, Tail]:
    squares, weights, is_bounded = rows.squares, rows.weights, rows.is_bounded
    row_count, column_count = rows.summary.counts.used_count, rows.engine.column_count
    active_count = np.count_nonzero(weights) if len(weights) else len(squares)
    count = min(3 * row_count // 4, get_max_clipped_count(column_count), active_count - 1) + 1
    order = squares.argpartition(-count)
    top_indices, other_indices = order[-count:], order[:-count]
    top_indices = top_indices[squares[top_indices].argsort()[::-1]]
    norms = np.sqrt(squares[top_indices])
    other_squares, other_weight = squares[other_indices], float(rows.aggregated_weight_sums[0])
    if len(weights):
        top_weights, other_squares = weights[top_indices], np.maximum(other_squares, 0)
        other_weight += weights[other_indices].sum()
    else:
        top_weights = np.ones(count)
        other_weight += len(other_indices)
    other_total = other_squares.sum()
    if (sums := rows.aggregated_sums) is not None:
        other_total += (sums[1] if is_bounded is None else np.where(is_bounded, 0.0, sums[1])).sum()
    zero_distance = math.sqrt(8 * dimension / row_count)
    top_threshold = solve_top_threshold(norms, top_weights, other_total, zero_distance)
    top_sums = _compute_top_sums(rows, top_threshold, top_indices, norms, dimension)

    if norms[0] == np.inf:
        finite = slice(np.count_nonzero(norms == np.inf), None)
        top_indices, norms, top_weights = top_indices[finite], norms[finite], top_weights[finite]
    step = -(-column_count // MAX_PATH_COLUMNS)
    z = to_host(rows.engine.take_rows(top_indices, step)) - np.asarray(rows.center[::step])
    z *= 1 / np.asarray(rows.scale[::step])
    if len(weights):
        z *= top_weights[:, None]
    path_sums = np.array(top_sums.sums[:2, ::step])
    if is_bounded is not None:
        z[:, np.asarray(is_bounded[::step])] = path_sums[:, np.asarray(is_bounded[::step])] = 0
    return top_sums, Tail(
        z, norms, top_weights, top_threshold, path_sums, other_weight, other_total, step
    )


def _compute_top_sums(
    rows: StandardizedRows,
    threshold: float,
    top_indices: IndexArray,
    norms: FloatArray,
    dimension: float,
) -> TopSums:
    """Clip at the top `threshold`. `top_indices` are in the descending order of their `norms`."""
    scaling, limit = Scaling(rows.center, rows.scale), threshold * TIE_RATIO
    if norms[0] <= limit and norms[0] < np.inf:
        return TopSums(scaling, rows.compute_unclipped_sums(), rows.weight_sums, 0.0, None)
    factors = [threshold / norm for norm in norms[: math.ceil(TOP_SHARE)].tolist() if norm > limit]
    indices = top_indices[: len(factors)].tolist()
    if 0 < len(factors) < TOP_SHARE and (result := rows.subtract_clipped_rows(indices, factors)):
        weight = float(rows.weights[indices[0]]) if len(rows.weights) else 1.0
        removed = [weight**k * sum(1 - factor**k for factor in factors) for k in (1, 2, 3)]
        center_weight = weight * sum(factors) / dimension
        return TopSums(scaling, result[0], rows.weight_sums - removed, center_weight, result[1])
    weights, is_clipped = _compute_clipped_weights(rows, threshold)
    sums = rows.compute_power_sums(weights)
    weight_sums = sum_weight_powers(weights, 0) + rows.aggregated_weight_sums
    center_weight = weights[is_clipped].sum() / dimension
    removed_weights = ((rows.weights if len(rows.weights) else 1.0) - weights) / rows.weight_sums[0]
    sample_mean = rows.engine.compute_power_sums(rows.center, None, removed_weights)[0]
    sample_mean += rows.center + sums[0] / rows.weight_sums[0] * rows.scale
    if (is_bounded := rows.is_bounded) is None:
        return TopSums(scaling, sums, weight_sums, center_weight, sample_mean)
    return TopSums(
        scaling,
        np.where(is_bounded, rows.compute_unclipped_sums(), sums),
        np.where(is_bounded, rows.weight_sums[:, None], weight_sums[:, None]),
        np.where(is_bounded, 0.0, center_weight),
        sample_mean,
    )


def _is_clipped(squares: FloatArray, threshold: float) -> BoolArray:
    limit = threshold * TIE_RATIO
    return squares > min(limit * limit, sys.float_info.max)


def _compute_clipped_weights(
    rows: StandardizedRows, threshold: float
) -> tuple[FloatArray, BoolArray]:
    """Return the retained rows' weights at `threshold`, and whether each is clipped."""
    is_clipped = _is_clipped(rows.squares, threshold)
    weights = rows.weights.copy() if len(rows.weights) else np.ones(len(is_clipped))
    clipped = is_clipped.nonzero()[0]
    weights[clipped] *= np.fmax(threshold / np.sqrt(rows.squares[clipped]), 0)
    return weights, is_clipped
