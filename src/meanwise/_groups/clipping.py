"""Clipped means of summarized groups, each about its own center, at a threshold that they share."""

from collections.abc import Callable
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from meanwise._errors import RANGE_MESSAGE, InputError
from meanwise._reduce.engines.group_blocks import CELLS_PER_TASK
from meanwise._reduce.group_summary import MIN_SCALE, GroupSummary, Moments
from meanwise._threads import run_tasks, split_range
from meanwise._typing import BoolArray, FloatArray, IndexArray, IntArray, RealArray, RowSelector

# At a group's own threshold, its squared residuals sum to this many squared thresholds. Fewer than
# three values can then be clipped, so the summary's two extremes per side suffice.
MASS = 3.0
# With fewer degrees of freedom the scale is so uncertain that ordinary values would be clipped.
MIN_DF = 20
# A column whose range is at most this many times its smallest step is a bounded scale.
MAX_SCALE_STEPS = 10.5
MAX_ITERATIONS = 100
# A column with many distinct values shows that in this many groups.
PROBED_GROUP_COUNT = 64


class ClippedMeans(NamedTuple):
    """Arrays of shape (groups, metrics). The last three describe the clipped residuals."""

    estimate: FloatArray
    threshold: FloatArray
    clipped_counts: IntArray
    sd: FloatArray
    skewness: FloatArray
    kurtosis: FloatArray


class Residuals(NamedTuple):
    """Distances from a pilot center: the extremes' (4, ...), and the interior's Euclidean norm."""

    extremes: FloatArray
    interior: FloatArray

    def compute_norms(self) -> tuple[FloatArray, FloatArray]:
        """Return the Euclidean norm of all the distances, and the largest extreme's."""
        largest = np.maximum(self.extremes.max(axis=0), MIN_SCALE)
        scale = np.maximum(largest, self.interior)
        ratios = self.extremes / scale
        squares = np.einsum("i...,i...->...", ratios, ratios) + (self.interior / scale) ** 2
        return scale * np.sqrt(squares), largest


def compute_moments(summary: GroupSummary) -> Moments:
    """Return the moments of all values of each group and column."""
    fields = np.empty_like(summary.extremes)

    def compute_slice(groups: slice) -> None:
        part = summary.select_groups(groups)
        with np.errstate(over="ignore", invalid="ignore"):
            center = _compute_pilot_centers(part)
            residuals = _replace_nan(part.extremes - center)
            moments = _pool_values(part.counts[:, None], part.interior, center, residuals)
        for index, values in enumerate(moments):
            fields[index, groups] = values

    run_tasks(compute_slice, _split_groups(summary.interior.mean))
    if not np.isfinite(fields[:2]).all():
        raise InputError(RANGE_MESSAGE)
    return Moments(*fields)


def clip_groups(
    summary: GroupSummary, moments: Moments, may_clip: BoolArray | None = None
) -> ClippedMeans:
    """Return Huber's estimate for each group and column, whose `moments` are given.

    Where `may_clip` is false, the threshold is raised to include every value.
    """
    centers = _compute_pilot_centers(summary)
    thresholds = _compute_thresholds(summary, centers)
    deviations = np.empty_like(thresholds)

    def measure_slice(groups: slice) -> None:
        (low, high), mean = summary.select_groups(groups).compute_range(), moments.mean[groups]
        deviations[groups] = np.maximum(high - mean, mean - low)

    run_tasks(measure_slice, _split_groups(deviations))
    if may_clip is not None:
        thresholds = np.where(may_clip, thresholds, np.maximum(thresholds, deviations))
    fit = ClippedMeans(
        np.copy(moments.mean),
        thresholds,
        np.zeros_like(centers, np.int64),
        *map(np.copy, moments[1:]),
    )
    groups, columns = cells = _find_cells(deviations > thresholds)
    if len(groups):
        clipped = _solve_huber(
            summary.counts[groups],
            summary.extremes[:, groups, columns],
            Moments(*(field[cells] for field in summary.interior)),
            centers[cells],
            thresholds[cells],
        )
        for field, values in zip(fit, clipped, strict=True):
            field[cells] = values
    return fit


def _split_groups(cells: FloatArray) -> list[slice]:
    """Return ranges of groups whose `cells` fit the CPU cache, or one range on a device."""
    step = CELLS_PER_TASK // cells.shape[1] if isinstance(cells, np.ndarray) else len(cells)
    return split_range(len(cells), step)


def _find_cells(mask: BoolArray) -> tuple[IndexArray, IndexArray]:
    """Return ``np.nonzero(mask)``, which is several times slower for two dimensions."""
    return np.divmod(np.flatnonzero(mask), mask.shape[1])


def _replace_nan(values: FloatArray) -> FloatArray:
    values[np.isnan(values)] = 0
    return values


def _compute_pilot_centers(summary: GroupSummary) -> FloatArray:
    """Return the mean of the interior, or the median of a group that has no interior."""
    centers = summary.interior.mean
    if len(small := np.flatnonzero(summary.counts <= len(summary.extremes))):
        largest, second, _, third = summary.extremes[:, small]
        counts = summary.counts[small, None]
        upper = np.where(counts <= 2, largest, second)
        lower = np.where(counts == 4, third, np.where(counts == 1, largest, second))
        centers = np.copy(centers)
        centers[small] = upper / 2 + lower / 2
    return centers


def _pool_values(
    counts: RealArray, interior: Moments, center: FloatArray, residuals: FloatArray
) -> Moments:
    """Return the moments of the interior together with the extremes at ``center + residuals``."""
    interior_counts = np.maximum(counts - float(len(residuals)), 0)
    offset = abs(interior.mean - center) * (interior_counts > 0)
    scale = np.maximum(abs(residuals).max(axis=0), np.maximum(interior.sd + offset, MIN_SCALE))
    sums = interior.compute_power_sums(interior_counts, center, scale)
    t = residuals / scale
    square = t * t
    for total, power in zip(sums, (t, square, square * t, square * square), strict=True):
        total += power.sum(axis=0)
    return Moments.from_power_sums(counts, np.zeros(()), sums).unscale_values(center, scale)


def _compute_thresholds(summary: GroupSummary, centers: FloatArray) -> FloatArray:
    """Return thresholds that clip only the most extreme values.

    The mass grows as the square root of the number of groups. The largest group's share of it stays
    under `MASS`, and a small group's bias falls as groups are added. A group too wide for the
    shared threshold gets its own. At most half of the values that carry the variance are clipped.
    """
    counts, interior = summary.counts, summary.interior
    interior_counts = summary.interior_counts.astype(float)
    roots, norms, breakpoints = (
        np.sqrt(interior_counts),
        np.empty_like(centers),
        np.empty_like(centers),
    )

    def read_residuals(groups: RowSelector, columns: RowSelector) -> Residuals:
        distances = abs(summary.extremes[:, groups, columns] - centers[groups, columns])
        factors = roots[groups, None] if isinstance(groups, slice) else roots[groups]
        return Residuals(np.fmax(distances, 0), interior.sd[groups, columns] * factors)

    def measure_slice(groups: slice) -> FloatArray:
        sd = interior.sd[groups]
        with np.errstate(all="ignore"):
            residuals = read_residuals(groups, slice(None))
            norms[groups], breakpoints[groups] = _find_breakpoints(residuals, MASS)
        effective_counts = (
            (sd > 0) * interior_counts[groups, None] / np.maximum(interior.kurtosis[groups], 1)
        )
        effective_counts += (residuals.extremes > sd).sum(axis=0, dtype=np.int8)
        return np.minimum(effective_counts, 2 * MASS).sum(axis=0)

    capacity = reduce(add, run_tasks(measure_slice, _split_groups(centers))) / 2
    mass_by_size = MASS * counts.sum() / np.sqrt(np.square(counts, dtype=float).sum())
    masses = np.minimum(np.minimum(capacity, np.sqrt(MASS * capacity)), mass_by_size)
    with np.errstate(all="ignore"):
        shared, wide_cells = _solve_thresholds(read_residuals, norms, breakpoints, masses, MASS)
        thresholds = norms
        thresholds[:] = shared
        if len(wide_cells[0]):
            wide = read_residuals(*wide_cells)
            norms, breakpoints = _find_breakpoints(wide, np.inf)
            thresholds[wide_cells] = _solve_thresholds(
                lambda _, cells: Residuals(wide.extremes[:, cells], wide.interior[cells]),
                norms[None],
                breakpoints[None],
                np.array(MASS),
                np.inf,
            )[0]
        thresholds[:, (masses <= 1) | _find_bounded_columns(summary)] = np.inf
        if (df := max(int(counts.sum()) - len(counts), 1)) < MIN_DF:
            thresholds *= MIN_DF / df
    return thresholds


def _find_breakpoints(residuals: Residuals, cap: float) -> tuple[FloatArray, FloatArray]:
    """Return the norms, and the R above which a term of `_solve_thresholds` is (norm / R)**2."""
    norms, largest = residuals.compute_norms()
    return norms, np.maximum(largest, norms / np.sqrt(cap))


def _solve_thresholds(
    read_residuals: Callable[[IndexArray, IndexArray], Residuals],
    norms: FloatArray,
    breakpoints: FloatArray,
    masses: FloatArray,
    cap: float,
) -> tuple[FloatArray, tuple[IndexArray, IndexArray]]:
    """Solve ``sum over groups of min(cap, sum of min(1, (r / R)**2)) = mass`` for each column's R.

    Also return the cells that exceed `cap`. The sum is concave and piecewise linear in 1 / R**2,
    so Newton's steps from R = inf end on the root. Few groups ever fall below their breakpoints,
    and their `norms` are overwritten.
    """
    thresholds = np.full(norms.shape[1], np.inf)
    groups = columns = np.zeros(0, np.intp)
    is_capped, spent = np.zeros(0, bool), np.zeros(len(thresholds))
    for _ in range(MAX_ITERATIONS):
        unit = norms.max(axis=0)
        ratios = norms / unit
        steps = unit * np.sqrt(np.einsum("ij,ij->j", ratios, ratios) / (masses - spent))
        is_moving = steps < thresholds * (1 - 1e-12)
        if not is_moving.any():
            break
        thresholds = np.where(is_moving, steps, thresholds)
        groups, columns = cells = _find_cells(breakpoints > thresholds)
        if not len(groups):
            break
        residuals, limits = read_residuals(groups, columns), thresholds[columns]
        is_clipped = residuals.extremes > limits
        residuals.extremes[is_clipped] = 0
        free, clipped_counts = residuals.compute_norms()[0], is_clipped.sum(axis=0)
        is_capped = clipped_counts + np.square(free / limits) > cap
        norms[cells] = np.where(is_capped, 0, free)
        spent = np.bincount(columns, np.where(is_capped, cap, clipped_counts), len(thresholds))
    return thresholds, (groups[is_capped], columns[is_capped])


def _find_bounded_columns(summary: GroupSummary) -> BoolArray:
    """Return which columns look like 0/1 or ratings: few steps wide, with repeated values."""
    largest, second, smallest, second_smallest = summary.extremes
    is_bounded = ((largest == second) | (smallest == second_smallest)).any(axis=0)
    for group_count in sorted({min(PROBED_GROUP_COUNT, len(largest)), len(largest)}):
        if is_bounded.any():
            extremes = summary.extremes[:, :group_count][:, :, is_bounded]
            ordered = np.sort(extremes.reshape(-1, is_bounded.sum()), axis=0)
            steps = np.diff(ordered, axis=0)
            step = np.where(steps > 0, steps, np.inf).min(axis=0)
            is_bounded[is_bounded] = np.fmax.reduce(ordered) - ordered[0] <= MAX_SCALE_STEPS * step
    return is_bounded


def _solve_huber(
    counts: IntArray,
    extremes: FloatArray,
    interior: Moments,
    centers: FloatArray,
    limits: FloatArray,
) -> ClippedMeans:
    """Find the point about which the clipped residuals sum to 0. Only extremes are clipped."""
    interior_counts, thresholds = np.maximum(counts - len(extremes), 0), limits
    previous_signs = None
    with np.errstate(over="ignore", invalid="ignore"):
        for _ in range(MAX_ITERATIONS):
            residuals = _replace_nan(extremes - centers)
            # If most values are past the limit, they are the scale of the group and not its tail.
            limits = np.where(2 * (abs(residuals) > limits).sum(axis=0) > counts, np.inf, limits)
            signs = np.sign(residuals) * (abs(residuals) > limits)
            residuals, clipped_counts = residuals.clip(-limits, limits), abs(signs).sum(axis=0)
            if previous_signs is not None and (signs == previous_signs).all():
                break
            total = residuals.sum(axis=0) + interior_counts * (interior.mean - centers)
            centers, previous_signs = centers + total / (counts - clipped_counts), signs
        moments = _pool_values(counts, interior, centers, residuals)
    return ClippedMeans(centers, thresholds, clipped_counts.astype(np.int64), *moments[1:])
