"""The clipping threshold, chosen by estimated risk. See docs/methods/robust-mean.md.

`norms` are those of the top rows, in descending order. The last is the floor: neither it nor any
shorter row is clipped.
"""

import math
from typing import NamedTuple

import numpy as np

from meanwise._typing import FloatArray

# At the top threshold, the clipped squared norms sum to this many squared thresholds.
TOP_SHARE = 2.5
THRESHOLD_COUNT = 32
# Norms within this ratio differ by rounding only.
TIE_RATIO = 1 + 1e-7
# The risk is the variance plus this many squared biases, for symmetric and for skewed tails.
SYMMETRIC_PENALTY, SKEWED_PENALTY = 2.0, 5.0
# From this row count, a shift must exceed its noise by the full margin to count as bias.
ROWS_TO_SHOW_SKEW = 340
# A lower threshold is ignored if it saves the first fraction of the risk, and used at the second.
MIN_SAVING, CLEAR_SAVING = 0.02, 0.1
# Thresholds whose risk is within about this fraction of the minimum are averaged.
AVERAGING_WIDTH = 0.02
# The lowest threshold leaves this share of the weight unclipped. Below it, rows of negligible
# weight would decide the mean, and the expanded squares of the risk would cancel.
MIN_UNCLIPPED_WEIGHT_SHARE = 1e-3

_MAX_SERIAL_PRODUCT = 2**18
_GRID_EXPONENTS = np.linspace(0, 1, THRESHOLD_COUNT)


class RiskPath(NamedTuple):
    """For descending thresholds: the variance, the squared shift from the first, and its noise."""

    thresholds: FloatArray
    variances: FloatArray
    squared_shifts: FloatArray
    noise: FloatArray


class Tail(NamedTuple):
    """The top rows and the sums of all rows, in every `column_step`-th column.

    Attributes
    ----------
    z, norms, weights
        The top rows, standardized and times their weights; their norms over all columns; and
        those weights.
    top_threshold, top_sums
        The top threshold, and the sums of z and z**2 over all rows when clipped there.
    other_weight, other_squares
        The total weight and the total squared norm of the other rows.
    """

    z: FloatArray
    norms: FloatArray
    weights: FloatArray
    top_threshold: float
    top_sums: FloatArray
    other_weight: float
    other_squares: float
    column_step: int

    def select_threshold(self, row_count: int, column_count: int, dimension: float) -> float:
        """Return the threshold of least risk. `dimension` counts the columns in the norms."""
        if self.top_threshold == np.inf or len(self.norms) < 2:
            return self.top_threshold
        if self._bound_saving() <= _get_min_saving(dimension):
            return self.top_threshold
        path, column_ratio = self._compute_risk_path(dimension), column_count / self.z.shape[1]
        return min(self.top_threshold, _minimize_risk(path, row_count, column_ratio, dimension))

    def is_off_center(self, mean: FloatArray, threshold: float) -> bool:
        """Return whether extreme rows have moved the center over `threshold` / 2 from the `mean`.

        It is false if rows tie at the floor, since recentering would converge to those rows.
        """
        distance = math.sqrt(self.column_step * mean.dot(mean))
        return distance > threshold / 2 and self.norms[-1] != self.norms[-2]

    @np.errstate(divide="ignore", over="ignore")
    def compute_means(self, thresholds: FloatArray | float) -> FloatArray:
        """Return the mean of z at one threshold, or at each of a column of them."""
        factors = np.minimum(thresholds / self.norms, 1.0)
        top_factors = np.minimum(self.top_threshold / self.norms, 1.0)
        sums = self.top_sums[0] + (factors - top_factors).dot(self.z)
        return (sums.T / (self.other_weight + factors.dot(self.weights))).T

    def _bound_saving(self) -> float:
        """Return an upper bound on the fraction of the variance that any threshold can save."""
        if self.norms[0] > self.top_threshold:
            return 1.0
        floor_squares = self.other_squares + len(self.norms) * self.norms[-1] ** 2
        return 1 - floor_squares / (self.other_squares + self.norms.dot(self.norms))

    def _find_lowest_threshold(self) -> float:
        """Return the floor, or a larger norm if the rows up to the floor have too little weight."""
        if self.other_weight >= MIN_UNCLIPPED_WEIGHT_SHARE * self.weights.sum():
            return self.norms[-1]
        top_weights = self.weights * np.minimum(self.top_threshold / self.norms, 1.0)
        totals = self.other_weight + top_weights[::-1].cumsum()
        return self.norms[::-1][totals.searchsorted(MIN_UNCLIPPED_WEIGHT_SHARE * totals[-1])]

    def _compute_risk_path(self, dimension: float) -> RiskPath:
        """Return the path. A row's influence is ``(factor + via_center * top_factor) / total``.

        The variance sums the squared influences times the squared norms. The noise does the same
        with their differences from the influences at the top. Both squares are expanded.
        """
        norms, highest = self.norms, min(self.top_threshold, self.norms[0])
        lowest = min(self._find_lowest_threshold(), highest) or 1e-3 * highest
        thresholds = highest * (lowest / highest) ** _GRID_EXPONENTS
        factors = thresholds[:, None] / norms
        np.minimum(factors, 1.0, out=factors)
        top_factors = factors[0]
        changes = factors - top_factors
        inverse_totals = 1 / (self.other_weight + factors.dot(self.weights))
        # A row acts through its own weight, and through the center that others are clipped toward.
        clipped_sums = np.zeros(len(norms) + 1)
        np.add.accumulate(self.weights / norms, out=clipped_sums[1:])
        center_weights = clipped_sums[(-norms).searchsorted(thresholds * -TIE_RATIO)]
        center_weights *= thresholds / dimension
        top_influence = 1 / (1 / inverse_totals[0] - center_weights[0])
        via_center = center_weights * top_influence

        squared_norms = norms * norms
        top_squares = top_factors * squared_norms
        variances = (factors * factors).dot(squared_norms)
        variances += via_center * (2 * factors.dot(top_squares) + via_center * variances[0])
        variances += np.square(1 + via_center) * self.other_squares
        variances *= inverse_totals * inverse_totals

        squares = np.vecdot(self.z, self.z) if self.z.shape[1] > 1 else np.square(self.z[:, 0])
        top_squares = top_factors * squares
        total_squares = max(self.top_sums[1].sum(), top_squares.dot(top_factors))
        differences = (1 + via_center) * inverse_totals - top_influence
        noise = (changes * changes).dot(squares) * inverse_totals
        noise += 2 * differences * changes.dot(top_squares)
        noise *= inverse_totals
        noise += differences * differences * total_squares
        shifts = _multiply_serially(changes, self.z)
        shifts += self.top_sums[0]
        shifts *= inverse_totals[:, None]
        shifts -= shifts[0].copy()
        return RiskPath(thresholds, variances, np.vecdot(shifts, shifts), noise)


def solve_top_threshold(
    norms: FloatArray, weights: FloatArray, other_squares: float, zero_distance: float
) -> float:
    """Return the root R of ``sum(min(r, R)**2) = TOP_SHARE * R**2`` over all rows.

    The share is at most half the number of rows that stand out, or else the few non-zeros of a
    column of zeros would be clipped to nothing. Rows that tie with the floor do not stand out if
    they are within `zero_distance` of the center, as such zeros are.
    """
    floor = norms[-1] / weights[-1]
    lower, upper = floor / TIE_RATIO, min(zero_distance, floor * TIE_RATIO)
    count = math.ceil(2 * TOP_SHARE)
    if len(norms) < count or not min((norms[:count] / weights[:count]).tolist()) > upper:
        distances = norms / weights
        count = int(np.count_nonzero((distances > upper) | (distances < lower)))
    if (share := min(TOP_SHARE, count / 2)) <= 1:
        return math.inf
    for clipped_count in range(math.ceil(share)):
        unclipped = norms[clipped_count:]
        threshold = math.sqrt((other_squares + unclipped.dot(unclipped)) / (share - clipped_count))
        if unclipped[0] <= threshold < math.inf:
            break
    return max(threshold, float(norms[-1]))


def _multiply_serially(left: FloatArray, right: FloatArray) -> FloatArray:
    """Return ``left @ right``, in products too small for BLAS to wake its threads for."""
    step = max(_MAX_SERIAL_PRODUCT // left.size, 1)
    if step >= right.shape[1]:
        return left.dot(right)
    starts = range(0, right.shape[1], step)
    return np.concatenate([left @ right[:, start : start + step] for start in starts], axis=1)


def _get_min_saving(dimension: float) -> float:
    return min(MIN_SAVING, 3 / dimension)


def _minimize_risk(path: RiskPath, row_count: int, column_ratio: float, dimension: float) -> float:
    """Return the threshold of least risk, smoothed so that it is continuous in the data."""
    thresholds, variances, squared_shifts, noise = path
    evidence = min(1.0, row_count / ROWS_TO_SHOW_SKEW) ** 2
    last_shift = squared_shifts[-1]
    skew = max(0.0, 1 - (1 + evidence / 2) * noise[-1] / last_shift) if last_shift > 0 else 0.0
    margin = 1 + 2 * evidence * (1 - skew) * (1 - 1 / dimension) / math.sqrt(dimension)
    penalty = (SYMMETRIC_PENALTY + (SKEWED_PENALTY - SYMMETRIC_PENALTY) * skew) * column_ratio
    risks = variances + penalty * np.maximum(0.0, squared_shifts - margin * noise)
    min_risk = risks[risks.argmin()]
    # Many columns measure the risk more precisely, so smaller savings count.
    precision = min(1.0, 60 / dimension)
    min_saving, clear_saving = _get_min_saving(dimension), CLEAR_SAVING * precision
    fraction = (1 - min_risk / risks[0] - min_saving) / (clear_saving - min_saving)
    if not fraction > 0:
        return math.inf
    fraction = min(fraction, 1.0)
    votes = np.exp((min_risk - risks) / (min_risk * AVERAGING_WIDTH * precision))
    average = math.exp(votes.dot(np.log(thresholds)) / votes.sum())
    return float(max(fraction * average + (1 - fraction) * thresholds[0], thresholds[-1]))
