"""Outliers that residuals cannot show, because least squares passes through them.

A code such as 999999 in a column decides that column's slope, and its row then fits well. So does a
wrong response in a category of one row. Both lie past a gap in the distances from the median.
"""

from collections.abc import Iterator
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from meanwise._errors import Note, format_count, format_list
from meanwise._math.gap_rule import GAP_RATIO, DistanceHistogram, compute_distances
from meanwise._regression.aggregation import Moments
from meanwise._regression.design import ValidRanges
from meanwise._regression.normality import MIN_TESTED_COUNT
from meanwise._regression.summary import Summary
from meanwise._regression.tiles import Tile, TrainingRows, split_weights
from meanwise._typing import BoolArray, FloatArray, IndexArray

# A column is tested if its standard deviation is this many median distances. A normal one has 1.5.
MIN_SD_RATIO = 3.0
MAX_SAMPLED_ROWS = 2048
# A column of so many rows, all within so many median distances, has a light tail. The square root
# of the usual ratio is then a gap, which finds a misplaced decimal point.
MIN_LIGHT_TAIL_ROWS, MAX_LIGHT_TAIL_DISTANCE = 20, 8.0
# More rows than both of these are a part of the design, such as a high dose, and are only reported.
MAX_EXCLUDED_COUNT, MAX_EXCLUDED_FRACTION = 1, 0.05
# A row is large in a column if it is this many times as far from the median as all ordinary rows.
MIN_LARGE_RATIO = 2.0
# Least squares nearly interpolates a row of this leverage, as in a category of one or two rows.
MIN_LEVERAGE = 0.45


class Screening(NamedTuple):
    """The sorted `outliers`, the `ranges` that found them, and columns that were only reported."""

    outliers: IndexArray
    ranges: ValidRanges | None = None
    reported_columns: tuple[int, ...] = ()


NO_OUTLIERS = Screening(np.empty(0, np.intp))


def screen_rows(
    rows: TrainingRows, moments: Moments, summary: Summary, *, tests_response: bool
) -> Screening:
    """Find the rows past a gap in a column or in the response, but not large in both."""
    columns = _select_columns(moments, summary)
    if not len(columns):
        return NO_OUTLIERS
    center, cutoffs = _find_cutoffs(rows, columns, response_column=len(moments.means))
    is_response = columns == len(moments.means)
    response_cutoff = cutoffs[is_response].min(initial=np.inf) if tests_response else np.inf
    has_gap = (cutoffs < np.inf) & ~is_response
    screening = NO_OUTLIERS
    if has_gap.any():
        ranges = ValidRanges(columns[has_gap], center[has_gap], cutoffs[has_gap])
        screening = _screen_columns(rows, ranges)
    if response_cutoff < np.inf:
        outliers = _screen_response(rows, summary, center[-1], response_cutoff)
        screening = screening._replace(outliers=np.union1d(screening.outliers, outliers))
    return screening


def describe_screening(screening: Screening, summary: Summary) -> Iterator[Note]:
    names = summary.design.schema.numeric
    if screening.ranges is not None:
        yield Note(
            "column_outliers",
            "Values far beyond all others were taken as errors in "
            f"{format_list([repr(names[j]) for j in screening.ranges.columns])}, and their rows "
            "are among the outliers.",
        )
    if columns := screening.reported_columns:
        yield Note(
            "column_gaps",
            f"In {format_count(len(columns), 'column')}, values far beyond all others decide the "
            f"slope: {format_list([repr(names[j]) for j in columns])}. If they are codes for "
            "missing values, replace them.",
        )


def _select_columns(moments: Moments, summary: Summary) -> IndexArray:
    """Return the columns whose variance may be due to a few rows. The response is the last."""
    sample = moments.sample
    distances = np.abs(sample / 2 - np.sort(sample, axis=0)[(len(sample) - 1) // 2] / 2)
    distances.sort(axis=0)
    middle = len(sample) - 1 - np.count_nonzero(distances, axis=0) // 2
    scales = distances[middle, np.arange(sample.shape[1])]
    response_sd = summary.unit * np.sqrt(summary.data @ summary.data / summary.count)
    sds = np.append(summary.design.scale, response_sd)
    return np.flatnonzero(sds / (2 * MIN_SD_RATIO) > scales)


def _read_columns(columns: IndexArray, tile: Tile) -> FloatArray:
    if columns[-1] < tile.values.shape[1]:
        return tile.values.take(columns, axis=1).astype(np.float64, copy=False)
    return np.column_stack([tile.values.take(columns[:-1], axis=1), tile.response])


def _find_cutoffs(
    rows: TrainingRows, columns: IndexArray, response_column: int
) -> tuple[FloatArray, FloatArray]:
    """Return the median of each of `columns`, and the distance from it of a gap, or inf."""
    # The stride is odd, so that alternating rows are both sampled.
    stride = 2 * (rows.row_count // (2 * MAX_SAMPLED_ROWS)) + 1

    def sample_tile(tile: Tile) -> list[tuple[FloatArray, FloatArray]]:
        values = _read_columns(columns, tile)
        extremes = [values.min(axis=0), values.max(axis=0)] if len(values) else values
        return [(values[tile.indices % stride == 0], np.asarray(extremes))]

    sample, extremes = map(np.vstack, zip(*rows.reduce_tiles(sample_tile, add), strict=True))
    cutoffs = np.full(len(columns), np.inf)
    if not len(sample):
        return extremes[0], cutoffs
    center = np.sort(sample, axis=0)[(len(sample) - 1) // 2]
    distances = np.sort(compute_distances(np.vstack([sample, extremes]), center), axis=0)
    # A subset of the rows has all their gaps, so the other columns need no exact histogram.
    is_gap = distances[1:] / GAP_RATIO**0.5 > distances[:-1]
    is_gap[: len(sample) // 2] = False
    for j in np.flatnonzero((is_gap & (distances[:-1] > 0)).any(axis=0)):
        histogram = rows.reduce_tiles(
            partial(_build_histogram, columns[j : j + 1], center[j]),
            DistanceHistogram.merge_histograms,
        )
        cutoffs[j] = histogram.find_gaps().cutoffs[0]
        if columns[j] != response_column and rows.count >= MIN_LIGHT_TAIL_ROWS:
            scale = float(np.median(compute_distances(sample[:, j], center[j])))
            cutoffs[j] = min(cutoffs[j], _find_light_tail_cutoff(histogram, scale))
    return center, cutoffs


def _build_histogram(columns: IndexArray, center: float, tile: Tile) -> DistanceHistogram:
    distances = compute_distances(_read_columns(columns, tile)[:, 0], center)
    return DistanceHistogram.from_distances(distances)


def _find_light_tail_cutoff(histogram: DistanceHistogram, scale: float) -> float:
    is_inlier = histogram.maxima <= MAX_LIGHT_TAIL_DISTANCE * scale
    largest = float(histogram.maxima[is_inlier].max(initial=0))
    smallest = float(histogram.minima[~is_inlier].min(initial=np.inf))
    return largest**0.5 * smallest**0.5 if 0 < largest < smallest / GAP_RATIO**0.5 else np.inf


def _screen_columns(rows: TrainingRows, ranges: ValidRanges) -> Screening:
    """Keep each column in which a row past the gap has a large response, which it may explain."""

    def split_tile(tile: Tile) -> list[tuple[FloatArray, BoolArray, Tile]]:
        is_far = ranges.flag_values(tile.values)
        is_suspect = is_far.any(axis=1)
        ordinary = tile.response[~is_suspect]
        limits = np.array([ordinary.min(), ordinary.max()]) if len(ordinary) else ordinary
        suspects = tile.select_rows(is_suspect)
        return [(limits, is_far[is_suspect], suspects._replace(values=suspects.values[:, columns]))]

    columns = ranges.columns
    limits, flags, tiles = zip(*rows.reduce_tiles(split_tile, add), strict=True)
    ordinary, is_far = np.concatenate(limits), np.concatenate(flags)
    if not len(ordinary):
        return NO_OUTLIERS
    values, response, indices = (
        np.concatenate([getattr(tile, name) for tile in tiles])
        for name in ("values", "response", "indices")
    )
    low, high = ordinary.min() / 2, ordinary.max() / 2
    is_large = compute_distances(response, high + low) / MIN_LARGE_RATIO > high - low
    # The same value in the column and in the response is a code in both.
    is_suspect = ~(is_far & is_large[:, None] & (values != response[:, None])).any(axis=0)
    is_rare = is_far.sum(axis=0) <= max(MAX_EXCLUDED_COUNT, MAX_EXCLUDED_FRACTION * rows.row_count)
    is_tested = is_suspect & is_rare
    return Screening(
        indices[is_far[:, is_tested].any(axis=1)],
        ValidRanges(*(field[is_tested] for field in ranges)) if is_tested.any() else None,
        tuple(columns[is_suspect & ~is_rare].tolist()),
    )


def _screen_response(
    rows: TrainingRows, summary: Summary, center: float, cutoff: float
) -> IndexArray:
    """Return the rows past the response's gap that no residual shows, and no column explains."""

    def split_tile(tile: Tile) -> list[tuple[FloatArray, Tile, Tile]]:
        is_far = compute_distances(tile.response, center) > cutoff
        ordinary = tile.values[~is_far]
        limits = [ordinary.min(axis=0), ordinary.max(axis=0)] if len(ordinary) else ordinary
        inliers = tile.select_rows(~is_far & has_few_rows)
        return [(np.asarray(limits, np.float64), tile.select_rows(is_far), inliers)]

    has_few_rows = rows.row_count < MIN_LIGHT_TAIL_ROWS
    limits, tiles, inliers = zip(*rows.reduce_tiles(split_tile, add), strict=True)
    low, high = np.vstack(limits).min(axis=0) / 2, np.vstack(limits).max(axis=0) / 2
    root, outliers = np.linalg.pinv(summary.matrix, rtol=1e-10), []
    for tile in tiles:
        loadings = summary.design.build_rows(tile) @ root
        leverages = (
            np.vecdot(loadings, loadings) * split_weights(tile, rows.has_frequency_weights)[0]
        )
        is_large = compute_distances(tile.values, high + low) / MIN_LARGE_RATIO > high - low
        is_hidden = (leverages > MIN_LEVERAGE) | (rows.count < MIN_TESTED_COUNT)
        if has_few_rows:
            # Some column is large by chance, but none by the root of the gap's ratio.
            is_large &= compute_distances(tile.values, high + low) / GAP_RATIO**0.5 > high - low
            # Residuals have no power, so only a category without inliers is left to them.
            is_shared = np.ones(len(is_hidden), bool)
            for j, codes in enumerate(tile.codes):
                is_shared &= np.isin(codes, np.concatenate([each.codes[j] for each in inliers]))
            is_hidden |= is_shared
        outliers.append(tile.indices[is_hidden & ~is_large.any(axis=1)])
    return np.concatenate(outliers)
