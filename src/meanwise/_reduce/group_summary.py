"""A summary of each column in each group, from which clipped means follow exactly.

It holds the two largest and the two smallest values, and the moments of the interior values
between them. Neither depends on the order of the rows or on how they were split.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from meanwise._typing import FloatArray, IndexArray, IntArray, RealArray, RowSelector

EXTREME_COUNT = 4
# The reciprocal of a smaller scale would overflow.
MIN_SCALE = 1e-300
# The square of a smaller variance would underflow.
MIN_VARIANCE = 1e-150


class Moments(NamedTuple):
    """Arrays of one shape. `sd` has the divisor n. Constant values have kurtosis 1."""

    mean: FloatArray
    sd: FloatArray
    skewness: FloatArray
    kurtosis: FloatArray

    @classmethod
    def from_power_sums(
        cls, counts: RealArray, origin: FloatArray, sums: Sequence[FloatArray] | FloatArray
    ) -> Self:
        """Convert the sums of the first four powers of ``value - origin``."""
        inverse_count = 1 / np.maximum(counts, 1)
        m1, m2, m3, m4 = (power_sum * inverse_count for power_sum in sums)
        square = m1 * m1
        variance = np.maximum(m2 - square, 0)
        sd = np.sqrt(variance)
        inverse = (variance > MIN_VARIANCE) / np.maximum(variance, MIN_VARIANCE)
        third = m3 - m1 * (3 * m2 - 2 * square)
        fourth = m4 - m1 * (4 * m3 - m1 * (6 * m2 - 3 * square))
        skewness = third * inverse * (sd * inverse)
        return cls(origin + m1, sd, skewness, np.maximum(fourth * inverse * inverse, 1))

    def compute_power_sums(
        self, counts: RealArray, origin: FloatArray, scale: FloatArray
    ) -> list[FloatArray]:
        """Return the sums of the first four powers of ``(value - origin) / scale``."""
        t, s = (self.mean - origin) * (counts > 0) / scale, self.sd / scale
        t2, s2 = t * t, s * s
        third = self.skewness * s2 * s
        return [
            counts * t,
            counts * (t2 + s2),
            counts * (t * (t2 + 3 * s2) + third),
            counts * (t2 * (t2 + 6 * s2) + 4 * t * third + self.kurtosis * s2 * s2),
        ]

    def add_zeros(self, counts: IntArray, zero_counts: IntArray) -> "Moments":
        """Return the moments of `counts` of these values together with `zero_counts` zeros."""
        totals = counts + zero_counts
        with np.errstate(over="ignore", invalid="ignore"):
            origin = self.mean * (counts / np.maximum(totals, 1))
            scale = np.maximum(abs(self.mean) * (zero_counts > 0), np.maximum(self.sd, MIN_SCALE))
            sums, t = (
                self.compute_power_sums(counts, origin, scale),
                -origin * (zero_counts > 0) / scale,
            )
            for power, total in zip((t, t * t, t * t * t, np.square(t * t)), sums, strict=True):
                total += zero_counts * power
            return self.from_power_sums(totals, np.zeros(()), sums).unscale_values(origin, scale)

    def unscale_values(self, origin: FloatArray, scale: FloatArray) -> "Moments":
        """Return the moments of ``origin + scale * value``."""
        return self._replace(mean=origin + scale * self.mean, sd=scale * self.sd)


class GroupSummary(NamedTuple):
    """The summary of G groups and d columns.

    Attributes
    ----------
    counts : ndarray of shape (G,)
    extremes : ndarray of shape (4, G, d)
        The largest, second largest, smallest and second smallest value, from distinct rows. A
        group of fewer than four rows fills them in that order, and has NaN in the others.
    interior : Moments of shape (G, d)
        Of the other values. The mean is NaN if any value of the group and column is not finite.
    """

    counts: IntArray
    extremes: FloatArray
    interior: Moments

    @classmethod
    def from_power_sums(
        cls, counts: IntArray, extremes: FloatArray, origin: FloatArray, sums: FloatArray
    ) -> Self:
        """Convert the interior's sums of the first four powers of ``value - origin``."""
        interior_counts = np.maximum(counts - EXTREME_COUNT, 0)[:, None]
        return cls(counts, extremes, Moments.from_power_sums(interior_counts, origin, sums))

    @property
    def interior_counts(self) -> IntArray:
        return np.maximum(self.counts - EXTREME_COUNT, 0)

    def is_finite(self) -> bool:
        return not np.isnan(self.interior.mean.min(initial=0))

    def select_groups(self, groups: RowSelector) -> "GroupSummary":
        interior = Moments(*(field[groups] for field in self.interior))
        return GroupSummary(self.counts[groups], self.extremes[:, groups], interior)

    def select_columns(self, columns: RowSelector) -> "GroupSummary":
        interior = Moments(*(field[:, columns] for field in self.interior))
        return GroupSummary(self.counts, self.extremes[:, :, columns], interior)

    def compute_range(self) -> tuple[FloatArray, FloatArray]:
        """Return the smallest and the largest value of each group and column."""
        largest, second, smallest, _ = self.extremes
        return np.fmin(np.fmin(largest, second), smallest), largest


def concatenate_columns(parts: Sequence[GroupSummary]) -> GroupSummary:
    if len(parts) == 1:
        return parts[0]
    extremes = np.concatenate([part.extremes for part in parts], axis=2)
    fields = zip(*(part.interior for part in parts), strict=True)
    interior = Moments._make(np.concatenate(field, axis=1) for field in fields)
    return GroupSummary(parts[0].counts, extremes, interior)


def sort_codes(codes: IndexArray, group_count: int) -> tuple[IndexArray, IntArray]:
    """Return the indices of the rows with a code of 0 or more, by group, and each group's count."""
    if group_count < 2**15:  # NumPy uses radix sort for 16-bit keys.
        order = np.argsort(codes.astype(np.int16), kind="stable")
    else:  # Its vectorized sort of packed keys is several times faster than a stable argsort.
        bit_count = len(codes).bit_length()
        order = np.sort(codes << bit_count | np.arange(len(codes))) & ((1 << bit_count) - 1)
    counts = np.bincount(codes + 1, minlength=group_count + 1)
    return order[counts[0] :], counts[1:]


def summarize_rows(values: RealArray, codes: IndexArray, group_count: int) -> GroupSummary:
    """Summarize `values` of shape (n, d) in NumPy, at any scale. The code -1 skips a row."""
    order, all_counts = sort_codes(codes, group_count)
    column_count = values.shape[1]
    extremes = np.full((EXTREME_COUNT, group_count, column_count), np.nan)
    interior = np.zeros((4, group_count, column_count))
    if not len(order):
        return GroupSummary(all_counts, extremes, Moments(*interior))
    groups = np.flatnonzero(all_counts)
    counts = all_counts[groups]
    # The values of each column and group form one run of a flat array.
    lengths = np.tile(counts, column_count)
    starts = lengths.cumsum() - lengths
    with np.errstate(over="ignore", invalid="ignore"):
        flat = np.asarray(values.take(order, axis=0).T, np.float64, order="C").ravel()
        checksum = np.add.reduceat(flat * 0, starts)
        for slot, select in enumerate((np.fmax, np.fmax, np.fmin, np.fmin)):
            extreme = select.reduceat(flat, starts)
            extremes[slot, groups] = extreme.reshape(column_count, -1).T
            matches = np.flatnonzero(flat == extreme.repeat(lengths))
            flat[matches[np.searchsorted(matches, starts[extreme == extreme])]] = np.nan
        moments = _compute_run_moments(flat, starts, lengths)
    fields = np.array([moments.mean + checksum, *moments[1:]])
    interior[:, groups] = fields.reshape(4, column_count, -1).swapaxes(1, 2)
    return GroupSummary(all_counts, extremes, Moments(*interior))


def _compute_run_moments(flat: FloatArray, starts: IntArray, lengths: IntArray) -> Moments:
    """Return the moments of each run of `flat`, in which NaN has replaced the extremes."""
    counts, is_interior = np.maximum(lengths - EXTREME_COUNT, 0), flat == flat
    origin = np.where(counts > 0, np.fmin.reduceat(flat, starts), 0)
    scale = np.fmax(np.fmax.reduceat(flat, starts) - origin, MIN_SCALE)
    t = np.where(is_interior, (flat - origin.repeat(lengths)) / scale.repeat(lengths), 0)
    mean = np.add.reduceat(t, starts) / np.maximum(counts, 1)
    t = (t - mean.repeat(lengths)) * is_interior
    square = t * t
    sums = [np.add.reduceat(power, starts) for power in (t, square, square * t, square * square)]
    return Moments.from_power_sums(counts, mean, sums).unscale_values(origin, scale)


def pool_moments(
    parts: Sequence[Moments], counts: IntArray, groups: IndexArray, group_count: int
) -> Moments:
    """Pool the concatenated rows of `parts`, of which row i has ``counts[i]`` of ``groups[i]``."""
    order, lengths = sort_codes(np.where(counts > 0, groups, -1), group_count)
    pooled = np.zeros((4, group_count, parts[0].mean.shape[1]))
    if not len(order):
        return Moments(*pooled)
    rows = Moments(*(np.concatenate(field)[order] for field in zip(*parts, strict=True)))
    present = np.flatnonzero(lengths)
    lengths, weights = lengths[present], counts[order, None]
    starts = lengths.cumsum() - lengths
    totals = np.add.reduceat(weights, starts)
    with np.errstate(over="ignore", invalid="ignore"):
        origin = rows.mean[starts]
        deviations = rows.mean - origin.repeat(lengths, axis=0)
        origin = origin + np.add.reduceat(weights / totals.repeat(lengths, 0) * deviations, starts)
        origins = origin.repeat(lengths, axis=0)
        scale = np.maximum.reduceat(np.maximum(abs(rows.mean - origins), rows.sd), starts)
        scale = np.maximum(scale, MIN_SCALE)
        powers = rows.compute_power_sums(weights, origins, scale.repeat(lengths, axis=0))
        sums = [np.add.reduceat(power, starts) for power in powers]
        moments = Moments.from_power_sums(totals, np.zeros(()), sums)
        pooled[:, present] = moments.unscale_values(origin, scale)
    return Moments(*pooled)
