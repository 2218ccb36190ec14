"""Cheap necessary conditions for a gap, which spare clean data the cost of the gap rule.

A subset of the rows has every gap that the whole has, if it includes a row on each side. Distances
from an inlier are at most twice those from the median, so a gap shrinks to no less than 14.5.
"""

import math
from collections.abc import Iterable

import numpy as np

from meanwise._data.blocks import FrameColumns, Matrix, is_sparse
from meanwise._data.host import to_host
from meanwise._math.gap_rule import MAX_STANDARDIZED_COLUMNS, MIN_COLUMN_CODE_COUNT
from meanwise._mean.sampling import RowSample
from meanwise._reduce.engines.base import ALL_COLUMNS, NO_ROWS, Engine
from meanwise._typing import BoolArray, FloatArray, IndexArray, RealArray

# A gap in the norms of narrow rows leaves at least this ratio in some column.
SCREEN_RATIO = 10.0
# In wider rows the norms have their own screen, so only the error of the median is allowed for.
COLUMN_SCREEN_RATIO = 24.0
PROBE_ROW_COUNT = 48
# A probe with fewer positive distances may hold nothing but outliers and zeros.
MIN_POSITIVE_DISTANCES = 16


@np.errstate(over="ignore")
def screen_columns(
    probe: FloatArray, samples: Iterable[RowSample], min_fraction: float = 0.5
) -> IndexArray:
    """Return the columns that may have a gap with at least `min_fraction` of the rows below it.

    `probe` holds a few typical rows and each column's extremes. The columns in which it has a gap
    are then checked on all rows of `samples`.
    """
    row_count, column_count = probe.shape
    middle, is_narrow = (row_count - 1) // 2, column_count <= MAX_STANDARDIZED_COLUMNS
    values = probe.T.astype(np.float64, order="C")
    values.sort()
    centers = values[:, middle, None]
    # In wider rows, a single extreme value is left to the test of the norm.
    first = int((row_count - 1) * min_fraction)
    distances = _sort_distances(values - centers)[:, first : None if is_narrow else -1]
    ratio = SCREEN_RATIO if is_narrow else COLUMN_SCREEN_RATIO
    is_gap = distances[:, 1:] / ratio > distances[:, :-1]
    if not np.count_nonzero(is_gap):
        return NO_ROWS
    largest, is_positive = distances[:, -1], distances > 0
    # If most values are equal, the others may be codes whose inliers the probe has missed.
    is_large = (largest != 1) & (largest > 0) if is_narrow else largest > SCREEN_RATIO
    is_mostly_tied = is_large & ~is_positive[:, 0]
    may_be_code = (largest == distances[:, -2]) | is_one_cluster(distances.T)
    if is_narrow:
        may_be_code |= is_positive.sum(axis=1) < MIN_POSITIVE_DISTANCES
    is_suspect = (is_gap & is_positive[:, :-1]).any(axis=1) | (is_mostly_tied & may_be_code)
    if not len(columns := np.flatnonzero(is_suspect)):
        return columns
    floors = distances[columns, :1]
    values = np.concatenate([take_columns(rows, columns)[counts > 0] for rows, counts in samples])
    distances = _sort_distances(np.subtract(values.T, centers[columns], order="C"))
    distances = distances[:, : None if is_narrow else 1 - MIN_COLUMN_CODE_COUNT]
    lower = distances[:, :-1]
    is_gap = (distances[:, 1:] / ratio > lower) & (lower >= floors) & (lower > 0)
    return columns[is_gap.any(axis=1) | (is_mostly_tied[columns] & is_one_cluster(distances.T))]


def take_columns(values: Matrix, columns: IndexArray) -> RealArray:
    """Return some columns of `values` as a dense array in main memory."""
    if isinstance(values, FrameColumns):
        return to_host(FrameColumns([values.columns[j] for j in columns]))
    return to_host(values[:, columns]) if is_sparse(values) else to_host(values)[:, columns]


def _sort_distances(deviations: FloatArray) -> FloatArray:
    np.abs(deviations, out=deviations).sort()
    return deviations


def is_one_cluster(distances: FloatArray) -> BoolArray:
    """Return, for each column, whether its positive `distances` are within a factor of 2."""
    return np.where(distances > 0, distances, np.inf).min(axis=0) > distances.max(axis=0) / 2


def screen_norms(
    engine: Engine,
    is_active: BoolArray,
    distances: FloatArray,
    top_distances: FloatArray,
    min_fraction: float,
) -> bool:
    """Return whether the Euclidean distances of the rows may have a gap, as in `screen_columns`.

    `distances` are those of the rows of `engine` from one of them, and `top_distances` are those of
    further rows, which were selected for their size.
    """
    active = np.flatnonzero(is_active)
    if len(active) < 4:
        return False
    middle = len(active) // 2
    central = active[np.argpartition(distances[active], [middle - 1, middle])[middle - 1 :][:2]]
    median = distances[central[1]]
    ordered = np.sort(np.append(distances[active], top_distances))
    floor = np.sort(distances[active])[max(int(len(active) * min_fraction), 2)]
    ordered = ordered[ordered >= floor]
    if (ordered[1:] / SCREEN_RATIO > ordered[:-1]).any():
        return True
    # If the reference row is an outlier itself, the inliers are much closer to each other.
    pair_distance = 0.0
    for columns in [ALL_COLUMNS] if is_sparse(engine.values) else engine.get_column_slices():
        pair = engine.slice_columns(columns).select_rows(central)
        pair_distance = math.hypot(pair_distance, compute_row_distances(pair, pair.take_row(0))[1])
        if not pair_distance < median / SCREEN_RATIO:
            return False
    return True


def get_reference_row(engine: Engine, weights: FloatArray) -> FloatArray:
    """Return one row of positive weight, if there is one."""
    return engine.take_row(int(np.argmax(weights > 0)) if len(weights) else 0)


def measure_from_reference_row(engine: Engine, weights: FloatArray) -> FloatArray:
    """Return each row's distance from `get_reference_row`, and 0 for a row of weight 0."""
    distances = compute_row_distances(engine, get_reference_row(engine, weights))
    return np.where(weights > 0, distances, 0.0) if len(weights) else distances


@np.errstate(over="ignore")
def compute_row_distances(engine: Engine, center: FloatArray) -> FloatArray:
    """Return the Euclidean distances from `center`, with a second pass at an extreme scale."""
    squares = engine.compute_squared_norms(center, np.broadcast_to(1.0, center.shape))
    if (largest := np.fmax.reduce(squares)) < 1e-250:
        unit = 1e-200
    elif largest == np.inf:
        unit = 1e160
    else:
        return np.sqrt(squares)
    rescaled = np.sqrt(engine.compute_squared_norms(center, np.full_like(center, 1 / unit))) * unit
    return rescaled if unit < 1 else np.where(squares == np.inf, rescaled, np.sqrt(squares))
