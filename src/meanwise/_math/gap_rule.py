"""The gap rule, which separates outliers from a heavy tail. See docs/methods/robust-mean.md.

Sort the positive distances from the median. The k largest are outliers if all of them exceed
`GAP_RATIO` times the next one, and k is at most a quarter of the distances. A heavy tail has no
such gap. Every gap lies between two binary exponents, so a histogram by exponent decides exactly.
"""

from typing import NamedTuple

import numpy as np

from meanwise._typing import BoolArray, FloatArray, IndexArray, IntArray, RealArray

GAP_RATIO = 30.0
# Fewer than `MIN_INLIER_COUNT` distances, or equal ones as in 0/1 data, show little of the tail.
STRICT_GAP_RATIO = 200.0
MIN_INLIER_COUNT = 6
MAX_OUTLIER_FRACTION = 0.25
# Distances within this ratio are one repeated value.
TIE_RATIO = 1 + 1e-5
# One column of several decides alone if this many rows lie past its gap: the first count if they
# repeat their values, as codes do, and the second otherwise.
MIN_COLUMN_CODE_COUNT, MIN_COLUMN_OUTLIER_COUNT = 3, 8
MAX_TESTED_COLUMNS = 1024
# Wider rows, such as gradients, share one unit, and a nearly constant column must not be magnified.
MAX_STANDARDIZED_COLUMNS = 32
# A distance below this fraction of the center counts as 0.
ROUNDING_ERROR = 8 * np.finfo(np.float64).eps

_BINS_PER_GROUP = 4096
_EXPONENT_OFFSET = 1100
_LARGEST = np.finfo(np.float64).max
# The lower edge of each bin, and NaN, which sorts last.
_BIN_EDGES = np.concatenate([[0.0], np.ldexp(1.0, np.arange(-1074, 1024)), [np.nan]])
# From this many rows, sorting the distances is faster than computing the bin of each.
_MIN_SORTED_ROWS = 8192


class Gaps(NamedTuple):
    """The outcome per group. The outliers are the distances above `cutoffs`, inf if none.

    `is_repeated` is true where the outliers have one value per binary exponent.
    """

    cutoffs: FloatArray
    outlier_counts: IntArray
    is_repeated: BoolArray


class DistanceHistogram(NamedTuple):
    """The count, minimum and maximum of distances, for each occupied group and binary exponent."""

    keys: IntArray
    counts: RealArray
    minima: FloatArray
    maxima: FloatArray

    @classmethod
    def from_distances(
        cls, distances: FloatArray, codes: IndexArray | None = None, counts: RealArray | None = None
    ) -> "DistanceHistogram":
        """Summarize 1-D `distances`, in the groups `codes`, each repeated `counts` times.

        Include the zeros. NaN is skipped.
        """
        is_valid = distances >= 0 if counts is None else (distances >= 0) & (counts > 0)
        distances = np.minimum(distances[is_valid], _LARGEST, dtype=np.float64)
        keys = _compute_bin_keys(distances)
        if codes is not None:
            keys = keys + _BINS_PER_GROUP * codes[is_valid].astype(np.int64)
        counts = np.ones(len(keys), np.int64) if counts is None else counts[is_valid]
        return cls(keys, counts, distances, distances)._combine_bins()

    def merge_histograms(self, other: "DistanceHistogram") -> "DistanceHistogram":
        return DistanceHistogram(
            *map(np.concatenate, zip(self, other, strict=True))
        )._combine_bins()

    def has_distances_between(self, cutoffs: FloatArray, other_cutoffs: FloatArray) -> bool:
        """Return whether the two sets of cutoffs, one per group, may split a group differently."""
        groups = self.keys // _BINS_PER_GROUP
        low, high = np.sort([cutoffs, other_cutoffs], axis=0)[:, groups]
        return bool(((self.maxima > low) & (self.minima <= high) & (low < high)).any())

    def find_gaps(self, group_count: int = 1, max_fraction: float = MAX_OUTLIER_FRACTION) -> Gaps:
        """Apply the rule to each group. Of several gaps, the lowest decides."""
        gaps = Gaps(
            np.full(group_count, np.inf),
            np.zeros(group_count, np.int64),
            np.zeros(group_count, np.bool_),
        )
        row_counts = np.bincount(self.keys // _BINS_PER_GROUP, self.counts, group_count)
        keys, counts, minima, maxima = (field[self.maxima > 0] for field in self)
        groups = keys.astype(np.intp) // _BINS_PER_GROUP
        is_gap = (minima[1:] / GAP_RATIO > maxima[:-1]) & (groups[1:] == groups[:-1])
        if not len(below := np.flatnonzero(is_gap)):
            return gaps
        above, group = below + 1, groups[below]
        first, stop = np.searchsorted(groups, group), np.searchsorted(groups, group, "right")
        total = np.append(0, counts.cumsum())
        inlier_count, outlier_count = total[above] - total[first], total[stop] - total[above]
        varied_bins = np.append(0, (maxima / TIE_RATIO > minima).cumsum())
        is_repeated = varied_bins[stop] == varied_bins[above]
        has_enough_inliers = inlier_count >= MIN_INLIER_COUNT
        shows_tail = has_enough_inliers & (maxima[below] / TIE_RATIO > minima[first])
        # In a column of mostly zeros, codes can outnumber the other positive distances. They must
        # then repeat, and the gap must be wider in proportion.
        excess = np.maximum(outlier_count * (1 / max_fraction - 1) / inlier_count, 1)
        ratio = np.where(shows_tail, GAP_RATIO, STRICT_GAP_RATIO) * excess
        is_accepted = (
            (minima[above] / ratio > maxima[below])
            & (outlier_count <= max_fraction * row_counts[group])
            & ((excess == 1) | (is_repeated & has_enough_inliers & (outlier_count > 1)))
        )
        accepted = np.flatnonzero(is_accepted)
        accepted = accepted[np.unique(group[accepted], return_index=True)[1]]
        indices = group[accepted]
        gaps.cutoffs[indices] = np.sqrt(maxima[below[accepted]]) * np.sqrt(minima[above[accepted]])
        gaps.outlier_counts[indices] = outlier_count[accepted]
        gaps.is_repeated[indices] = is_repeated[accepted]
        return gaps

    def _combine_bins(self) -> "DistanceHistogram":
        keys = self.keys
        if not len(keys):
            return self._replace(keys=keys.astype(np.int64))
        # NumPy uses radix sort for 16-bit keys.
        order = np.argsort(keys.astype(np.uint16) if keys.max() < 2**16 else keys, kind="stable")
        keys = keys[order]
        starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
        return DistanceHistogram(
            keys[starts].astype(np.int64),
            np.add.reduceat(self.counts[order], starts),
            np.minimum.reduceat(self.minima[order], starts),
            np.maximum.reduceat(self.maxima[order], starts),
        )


class DistanceMetric(NamedTuple):
    """The origin and the units in which the rule measures rows of shape (n, d).

    The rule sees the distances in each column, if d is from 2 to `MAX_TESTED_COLUMNS`, and last
    the Euclidean distance of the whole row.
    """

    center: FloatArray
    scale: FloatArray

    @classmethod
    def from_sample(cls, sample: RealArray) -> "DistanceMetric":
        """Fit the medians of finite rows. The scale is the median of the positive distances."""
        row_count, column_count = sample.shape
        # The lower median is one of the values, so that ties have distance 0.
        center = np.sort(sample, axis=0)[(row_count - 1) // 2].astype(np.float64)
        scale = np.ones(column_count)
        if 1 < column_count <= MAX_STANDARDIZED_COLUMNS:
            distances = np.sort(compute_distances(sample, center), axis=0)
            middle = row_count - 1 - np.count_nonzero(distances, axis=0) // 2
            scale = distances[middle, np.arange(column_count)]
            # A column that is constant in the sample has no unit, so only its own test applies.
            scale[scale == 0] = np.inf
        return cls(center, scale)

    @property
    def test_count(self) -> int:
        return len(self.center) + 1 if 1 < len(self.center) <= MAX_TESTED_COLUMNS else 1

    def measure_rows(self, values: RealArray) -> FloatArray:
        """Return the distances that the rule tests, in shape (n, `test_count`)."""
        distances = compute_distances(values, self.center)
        if len(self.center) == 1:
            return distances
        with np.errstate(over="ignore", invalid="ignore"):
            z = np.minimum(distances / self.scale, _LARGEST)
            largest = z.max(axis=1, keepdims=True)
            z /= np.where(largest > 0, largest, 1.0)
            norms = largest * np.sqrt(np.vecdot(z, z))[:, None]
        if len(self.center) <= MAX_STANDARDIZED_COLUMNS:
            norms = raise_small_norms(norms)
        return norms if self.test_count == 1 else np.hstack([distances, norms])

    def find_cutoffs(self, histogram: DistanceHistogram) -> FloatArray:
        """Return a cutoff per test. A row is an outlier if any distance exceeds its cutoff."""
        return find_test_cutoffs(histogram, self.test_count)


def find_test_cutoffs(
    histogram: DistanceHistogram, test_count: int, max_fraction: float = MAX_OUTLIER_FRACTION
) -> FloatArray:
    """Return the cutoffs for the tests of single columns, and last for the test of the norm."""
    cutoffs, outlier_counts, is_repeated = histogram.find_gaps(test_count, max_fraction)
    min_counts = np.where(is_repeated, MIN_COLUMN_CODE_COUNT, MIN_COLUMN_OUTLIER_COUNT)
    cutoffs[:-1][(outlier_counts < min_counts)[:-1]] = np.inf
    return cutoffs


def compute_distances(values: RealArray, center: FloatArray | float) -> FloatArray:
    """Return ``|values - center|`` without overflow, and 0 where it is rounding error."""
    with np.errstate(over="ignore"):
        distances = np.subtract(values, center, dtype=np.float64)
    np.abs(distances, out=distances)
    distances[distances == np.inf] = _LARGEST
    distances[distances <= ROUNDING_ERROR * np.abs(center)] = 0
    return distances


def raise_small_norms(norms: FloatArray) -> FloatArray:
    """Return the positive `norms` of standardized rows raised to at least 1, the typical distance.

    If codes set a column's scale, its other values are tiny, and would leave a gap below 1.
    """
    return np.maximum(norms, norms > 0)


def summarize_distances(
    distances: FloatArray, counts: RealArray | None = None
) -> DistanceHistogram:
    """Return the histogram with one group per column of `distances`; `counts` is per row."""
    row_count, column_count = distances.shape
    if counts is None and row_count >= _MIN_SORTED_ROWS:
        return _summarize_sorted_distances(np.sort(distances.T.astype(np.float64, "C", copy=False)))
    codes = np.tile(np.arange(column_count), row_count) if column_count > 1 else None
    counts = None if counts is None else np.repeat(counts, column_count)
    return DistanceHistogram.from_distances(distances.ravel(), codes, counts)


def find_gapless_ranges(distances: FloatArray, medians: FloatArray) -> FloatArray:
    """Return per column of a sample of `distances` a range that can hold no cutoff, or zeros.

    It runs from the smallest positive distance to the first gap above the median. More rows add
    no gap above the median, and one below it has too many rows past it.
    """
    ordered = np.sort(np.minimum(distances.T, _LARGEST, order="C"))
    is_last = np.ones(ordered.shape, np.bool_)
    is_last[:, :-1] = ~(ordered[:, 1:] / GAP_RATIO <= ordered[:, :-1])
    is_last &= ordered >= medians[:, None]
    columns = np.arange(len(ordered))
    low, high = ordered[columns, (ordered > 0).argmax(1)], ordered[columns, is_last.argmax(1)]
    # Whether the inliers are all equal changes the rule, and a sample cannot show that they are.
    return np.where((medians > 0) & (high / TIE_RATIO > low), [low, high], 0.0)


def summarize_tails(
    distances: FloatArray, ranges: FloatArray, counts: FloatArray | None = None
) -> tuple[DistanceHistogram, IndexArray, IndexArray]:
    """Return `summarize_distances` with one bin for each of `find_gapless_ranges`.

    The other results are the rows and the columns of the distances above those ranges.
    """
    by_column, (low, high) = distances.T, ranges
    columns, rows = np.divmod(np.flatnonzero(by_column > high[:, None]), len(distances))
    zero_counts, low_counts = (
        np.array([*map(np.count_nonzero, mask)]) if counts is None else mask @ counts
        for mask in (by_column == 0, (by_column > 0) & (by_column <= high[:, None]))
    )
    bin_counts = np.append(zero_counts, low_counts)
    occupied, zeros = np.flatnonzero(bin_counts), np.zeros(len(low))
    minima, maxima = np.append(zeros, low)[occupied], np.append(zeros, high)[occupied]
    keys = _compute_bin_keys(maxima) + _BINS_PER_GROUP * (occupied % len(low))
    bins = DistanceHistogram(keys, bin_counts[occupied], minima, maxima)
    tails = DistanceHistogram.from_distances(
        by_column[columns, rows], columns, None if counts is None else counts[rows]
    )
    return tails.merge_histograms(bins), rows, columns


def _summarize_sorted_distances(ordered: FloatArray) -> DistanceHistogram:
    """Return the histogram of each sorted row of `ordered`, from the two ends of each bin."""
    ends, counts = [], []
    for distances in ordered:
        edges = np.unique(distances.searchsorted(_BIN_EDGES))
        ends.append(distances[np.append(edges[:-1], edges[1:] - 1)])
        counts.append(np.diff(edges))
    minima, maxima = np.minimum(np.hstack([each.reshape(2, -1) for each in ends]), _LARGEST)
    codes = np.repeat(np.arange(len(ordered)), [*map(len, counts)])
    keys = _compute_bin_keys(minima) + _BINS_PER_GROUP * codes.astype(np.int64)
    return DistanceHistogram(keys, np.concatenate(counts), minima, maxima)


def _compute_bin_keys(distances: FloatArray) -> IntArray:
    return np.where(distances > 0, np.frexp(distances)[1] + _EXPONENT_OFFSET, 0)


def find_gap_cutoff(distances: FloatArray, counts: IntArray | None = None) -> float:
    """Return the distance above which 1-D `distances` are outliers, or inf if none is."""
    return float(DistanceHistogram.from_distances(distances, counts=counts).find_gaps().cutoffs[0])


def flag_outliers(
    distances: FloatArray, cutoffs: FloatArray, counts: RealArray | None = None
) -> BoolArray:
    """Return whether each row of `distances`, which must hold all the rows, is an outlier.

    If the tests of single columns flag over half of the rows, the gaps are a property of the
    data, as in saturated class probabilities, and only the last test applies.
    """
    is_past_cutoff = distances > cutoffs
    is_outlier = is_past_cutoff.any(axis=1)
    return is_outlier if np.average(is_outlier, weights=counts) <= 0.5 else is_past_cutoff[:, -1]


def find_outlier_rows(values: RealArray) -> BoolArray:
    """Return whether each row of finite `values`, of shape (n,) or (n, d), is an outlier."""
    values = values.reshape(len(values), -1)
    metric = DistanceMetric.from_sample(values)
    distances = metric.measure_rows(values)
    return flag_outliers(distances, metric.find_cutoffs(summarize_distances(distances)))
