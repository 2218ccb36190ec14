"""A fast, conservative test of whether the gap rule can find an outlier among grouped distances.

It counts distances by binary exponent in dense tables, for several columns at once, and sorts none.
"""

from functools import partial

import numpy as np

from meanwise._groups.cutoffs import (
    MIN_GROUP_OUTLIER_COUNT,
    compute_divisors,
    count_median_rows,
    limit_scales,
)
from meanwise._groups.sketch import Sketch
from meanwise._math.gap_rule import (
    GAP_RATIO,
    MAX_OUTLIER_FRACTION,
    MIN_INLIER_COUNT,
    ROUNDING_ERROR,
    compute_distances,
)
from meanwise._reduce.engines.group_blocks import should_use_group_kernels
from meanwise._reduce.kernel_policy import to_kernel_input
from meanwise._typing import BoolArray, FloatArray

# The exponents on the two sides of a gap differ by at least this. Pooled distances are divided by
# scales that are known only within a factor of 2, which can hide one more step.
GAP_STEPS = int(np.log2(GAP_RATIO))
# A wider range of exponents than this allows is left to the rule itself.
MAX_BINS_PER_ENTRY, MIN_BIN_LIMIT = 16, 2**16
MIN_KERNEL_ENTRIES = 2**13

_EMPTY = np.empty(0)


def find_gapped_columns(
    sketch: Sketch, centers: FloatArray, floors: FloatArray
) -> tuple[BoolArray, FloatArray]:
    """Return where `find_group_cutoffs` may be finite, and each column's count of zero distances.

    `centers`, and the `floors` of `limit_scales`, have shape (columns, groups). The groups of
    `sketch` are flat indices into them.
    """
    column_count, group_count = floors.shape
    table, first_exponent = tabulate_exponents(sketch, centers.ravel())
    if table is None:
        return np.ones(column_count, bool), np.zeros(column_count)
    zero_counts, below = table[:, 0].reshape(floors.shape), table[:, 1:].cumsum(axis=1)
    has_gap = find_gapped_rows(table, GAP_STEPS, MIN_GROUP_OUTLIER_COUNT, below=below)
    positive_counts = below[:, -1].reshape(floors.shape)
    exponents = first_exponent + (below >= below[:, -1:] / 2).argmax(axis=1)
    medians = np.ldexp(1.0, np.minimum(exponents, 1023))
    medians = medians.reshape(floors.shape) * (positive_counts > 0)
    scales = limit_scales(medians, positive_counts, positive_counts + zero_counts, floors)
    scales = np.ldexp(0.5 * (scales > 0), np.frexp(scales)[1])
    shifts = np.frexp(compute_divisors(scales, positive_counts))[1]
    if shifts.max() == 1:
        pooled = table.reshape(column_count, group_count, -1).sum(axis=1)
    else:
        width = table.shape[1] + shifts.max()
        offsets = shifts.max() - shifts + width * np.arange(column_count)[:, None]
        keys = offsets.reshape(-1, 1) + np.arange(1, table.shape[1])
        pooled = np.bincount(keys.ravel(), table[:, 1:].ravel(), width * column_count)
        pooled = pooled.reshape(column_count, width)
        pooled[:, 0] = zero_counts.sum(axis=1)
    lowest = 1 + (pooled[:, 1:] > 0).argmax(axis=1)
    pooled[np.arange(column_count), lowest] += count_median_rows(zero_counts, positive_counts)
    has_gap = has_gap.reshape(floors.shape).any(axis=1) | find_gapped_rows(pooled, GAP_STEPS - 1, 1)
    return has_gap, pooled[:, 0]


def tabulate_exponents(sketch: Sketch, centers: FloatArray) -> tuple[FloatArray | None, int]:
    """Return each group's count of zero distances and then of each exponent, and the first one.

    The table is None if it would be large, or if a distance is subnormal.
    """
    size = len(sketch.values)
    if uses_kernel := size >= MIN_KERNEL_ENTRIES and should_use_group_kernels(size):
        from meanwise._reduce.kernels.groups_distances import count_exponents

        if sketch.groups.view(np.uintp).max() >= len(centers):  # The kernel indexes with them.
            raise IndexError(f"The sketch's groups must be in [0, {len(centers)}).")
        ends = sketch.minima, sketch.maxima, sketch.counts
        fields = (sketch.values, _EMPTY, _EMPTY) if sketch.counts is None else ends
        minima, maxima, sizes, origins = (
            to_kernel_input(np.asarray(field), np.float64) for field in (*fields, centers)
        )
        cells = to_kernel_input(sketch.groups, np.intp)
        run_kernel = partial(count_exponents, cells, minima, maxima, sizes, origins)
        low, high = run_kernel(ROUNDING_ERROR, 0, np.empty((0, 0)))
    else:
        cells, values, counts = sketch.list_ends(sketch.get_counts())
        bits = compute_distances(values, centers.take(cells)).view(np.int64)
        # Zeros wrap around to the largest unsigned integer.
        low, high = int((bits - 1).view(np.uint64).min()) + 1 >> 52, int(bits.max()) >> 52
    low = min(low, high or 1)
    width = max(high - low + 2, GAP_STEPS + 1)
    if not low or len(centers) * width > max(MAX_BINS_PER_ENTRY * size, MIN_BIN_LIMIT):
        return None, 0
    if uses_kernel:
        run_kernel(ROUNDING_ERROR, low, table := np.zeros((len(centers), width)))
        return table, low - 1023
    keys = np.maximum(bits >> 52, low - 1) + (cells * width + (1 - low))
    return np.bincount(keys, counts, len(centers) * width).reshape(-1, width), low - 1023


def find_gapped_rows(
    table: FloatArray, steps: int, min_count: int, below: FloatArray | None = None
) -> BoolArray:
    """Return which rows of `table` may have `min_count` outliers, `steps` exponents past the rest.

    `below` is the cumulative sum of the positive distances' counts.
    """
    below = table[:, 1:].cumsum(axis=1) if below is None else below
    totals, inner = below[:, -1], below[:, :-steps]
    is_gap = (inner == below[:, steps - 1 : -1]) & (inner > 0) & (inner < totals[:, None])
    rows, columns = np.divmod(np.flatnonzero(is_gap), max(inner.shape[1], 1))
    inlier_counts, totals = inner[rows, columns], totals[rows]
    outlier_counts = totals - inlier_counts
    is_accepted = (
        (outlier_counts >= min_count)
        & (outlier_counts <= MAX_OUTLIER_FRACTION * (totals + table[rows, 0]))
        & ((outlier_counts <= MAX_OUTLIER_FRACTION * totals) | (inlier_counts >= MIN_INLIER_COUNT))
    )
    return np.bincount(rows[is_accepted], minlength=len(table)) > 0
