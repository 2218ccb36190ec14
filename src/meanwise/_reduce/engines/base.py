"""The operations on one block of rows. The statistics read rows in no other way."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from meanwise._data.blocks import Matrix
from meanwise._data.host import to_host
from meanwise._reduce.engines.group_blocks import (
    measure_block,
    sum_block,
    summarize_block,
    summarize_residuals,
)
from meanwise._reduce.group_summary import GroupSummary
from meanwise._threads import map_in_order
from meanwise._typing import BoolArray, FloatArray, IndexArray

ALL_COLUMNS = slice(None)
# An empty array of weights stands for the weight 1 on every row.
UNIT_WEIGHTS = EMPTY_FLOATS = np.empty(0)
NO_ROWS = np.empty(0, np.intp)


@dataclass(slots=True, eq=False)
class ClippedSums:
    """Sums over the rows of a block, each weighted according to its norm.

    Attributes
    ----------
    sums : ndarray of shape (1, d) or (3, d)
        As `Engine.compute_power_sums` returns them, over the rows of finite squared norm.
    active_count, finite_count, infinite_count, clipped_count : int
        Rows of positive weight; and among them, those whose squared norm is finite, is infinite,
        and is finite but above the limit. The other active rows hold NaN.
    weight_sums : list of float
        Sums of the weights, of their squares and of their cubes.
    top_indices, top_squared_norms : ndarray
        The rows of largest norm, in no order.
    """

    sums: FloatArray
    active_count: int
    finite_count: int
    infinite_count: int
    clipped_count: int
    weight_sums: list[float]
    top_indices: IndexArray
    top_squared_norms: FloatArray


class Engine:
    """A block of shape (n, d). Every argument and result is a float64 ndarray in main memory.

    The exception is a very wide block on a GPU, whose per-column results are `TensorArray`s.

    Rows are standardized as ``z = (x - center) * inverse_scale``. `weights` holds one number per
    row, or is `UNIT_WEIGHTS`. A row of weight 0 may hold any values.
    """

    def __init__(self, values: Matrix) -> None:
        self.values = values
        self.row_count, self.column_count = values.shape

    def compute_squared_norms(self, center: FloatArray, inverse_scale: FloatArray) -> FloatArray:
        """Return the squared norm of z for each row."""
        raise NotImplementedError

    def compute_power_sums(
        self,
        center: FloatArray,
        inverse_scale: FloatArray | None,
        weights: FloatArray,
        clamp: FloatArray | None = None,
    ) -> FloatArray:
        """Return each column's sums of ``(weight * z)**k`` for k = 1, 2, 3, in shape (3, d).

        Without `inverse_scale`, return only its sum of ``weight * (x - center)``, in shape (1, d).
        Values are first limited to the range from ``clamp[0]`` to ``clamp[1]``.
        """
        raise NotImplementedError

    def compute_extremes(self, weights: FloatArray) -> FloatArray:
        """Return each column's three largest values, descending, then its three smallest."""
        raise NotImplementedError

    def take_rows(self, row_indices: IndexArray, column_step: int = 1) -> Matrix:
        """Return a copy in main memory of some rows and columns. Sparse rows stay sparse."""
        raise NotImplementedError

    def take_row(self, row_index: int) -> FloatArray:
        """Return one row as a dense vector, located where the per-column results are."""
        return to_host(self.take_rows(np.array([row_index])))[0]

    def to_column_vector(self, values: FloatArray) -> FloatArray:
        """Return one value per column, located where the per-column results are."""
        return values

    def select_rows(self, row_indices: IndexArray) -> "Engine":
        """Return an engine for a copy of some rows. On a device, the copy stays there."""
        return type(self)(self.take_rows(row_indices))

    def get_column_slices(self) -> list[slice]:
        """Return ranges of columns, if the block is best processed one range at a time."""
        return [ALL_COLUMNS]

    def slice_columns(self, columns: slice) -> Self:
        return self if columns is ALL_COLUMNS else type(self)(self.values[:, columns])

    def find_non_finite_rows(self) -> BoolArray:
        """Return whether each row holds NaN or infinity."""
        zeros = np.zeros(self.column_count)
        return np.isnan(self.compute_squared_norms(zeros, zeros))

    def compute_clipped_sums(
        self,
        center: FloatArray,
        inverse_scale: FloatArray,
        weights: FloatArray,
        *,
        limit: float,
        clip: bool,
        top_row_count: int = 0,
    ) -> ClippedSums:
        """Sum the rows clipped at `limit` if `clip`; else sum the powers of the rows within it."""
        squared_norms = self.compute_squared_norms(center, inverse_scale)
        weights, result = apply_norm_limit(squared_norms, weights, limit, clip, top_row_count)
        result.sums = self.compute_power_sums(center, None if clip else inverse_scale, weights)
        return result

    def compute_gram(
        self, center: FloatArray, inverse_scale: FloatArray, weights: FloatArray
    ) -> FloatArray:
        """Return the sum over the rows of ``weight * outer(z, z)``, in shape (d, d)."""
        raise NotImplementedError

    def compute_row_gram(self, reference_row: int | None, inverse_scale: float) -> FloatArray:
        """Return the inner products of all pairs of ``(x - x[reference_row]) * inverse_scale``.

        Without `reference_row`, rows are not centered. Products of narrow floats may be rounded
        to float32. A non-finite or overflowing row affects only its own row and column.
        """
        raise NotImplementedError

    def sum_projections(
        self, center: FloatArray, directions: FloatArray, origin: FloatArray, *, is_squared: bool
    ) -> FloatArray:
        """Return each row's sum of ``(x - center) @ directions - origin``, or of its squares."""
        raise NotImplementedError

    def summarize_groups(self, codes: IndexArray, group_count: int) -> GroupSummary:
        """Summarize the rows by group. A row of code -1 is skipped, and may hold any values."""
        return summarize_block(self.values, codes, group_count)

    def compute_group_sums(
        self, codes: IndexArray, group_count: int, weights: FloatArray
    ) -> FloatArray:
        """Return each group's sum of its rows times their `weights`, in shape (groups, d)."""
        return sum_block(self.values, codes, group_count, weights)

    def summarize_group_residuals(
        self, codes: IndexArray, centers: FloatArray, factors: FloatArray
    ) -> GroupSummary:
        """Summarize ``(x - centers[codes]) * factors[:, None]``, as `summarize_groups` does x."""
        return summarize_residuals(self.values, codes, centers, factors)

    def compute_group_distances(
        self, codes: IndexArray, centers: FloatArray, inverse_scale: FloatArray
    ) -> FloatArray:
        """Return each row's means of ``|z|`` and ``z**2`` about its center, in shape (2, n)."""
        return measure_block(self.values, codes, centers, inverse_scale)

    def _sum_column_slices(
        self,
        center: FloatArray,
        inverse_scale: FloatArray | None,
        weights: FloatArray,
        clamp: FloatArray | None,
    ) -> FloatArray:
        """Run `compute_power_sums` on each of `get_column_slices`, in parallel."""
        out = np.empty((1 if inverse_scale is None else 3, self.column_count))

        def sum_slice(columns: slice) -> None:
            out[:, columns] = self.slice_columns(columns).compute_power_sums(
                center[columns],
                None if inverse_scale is None else inverse_scale[columns],
                weights,
                None if clamp is None else clamp[:, columns],
            )

        list(map_in_order(sum_slice, self.get_column_slices()))
        return out


@np.errstate(all="ignore")
def apply_norm_limit(
    squared_norms: FloatArray, weights: FloatArray, limit: float, clip: bool, top_row_count: int
) -> tuple[FloatArray, ClippedSums]:
    """Return the rows' weights under `limit`, and all of `ClippedSums` except the `sums`.

    A weight multiplies its row's norm too. A row whose squared norm is not finite gets weight 0.
    """
    active_count = row_count = len(squared_norms)
    if len(weights):
        active_count = int(np.count_nonzero(weights))
        squared_norms = np.where(weights > 0, squared_norms * weights * weights, np.nan)
    is_finite, is_infinite = squared_norms < np.inf, squared_norms == np.inf
    clipped_rows = np.flatnonzero(is_finite & (squared_norms > limit * limit))
    finite_count = int(np.count_nonzero(is_finite))
    if finite_count < row_count or len(clipped_rows):
        weights = np.where(is_finite, weights if len(weights) else 1.0, 0.0)
        weights[clipped_rows] *= limit / np.sqrt(squared_norms[clipped_rows]) if clip else 0.0
    top_indices, floor = NO_ROWS, 0.0
    if top_row_count:
        # The top rows of a subset bound those of all rows from below, and few rows pass that bound.
        subset = np.fmax(squared_norms[:: max(math.isqrt(row_count // top_row_count), 1)], 0)
        if len(subset) > top_row_count:
            floor = np.partition(subset, -top_row_count)[-top_row_count]
        top_indices = np.flatnonzero(squared_norms >= floor)
    if len(top_indices) > top_row_count:
        order = np.argpartition(squared_norms[top_indices], -top_row_count)
        top_indices = top_indices[order[-top_row_count:]]
    counts = active_count, finite_count, int(np.count_nonzero(is_infinite)), len(clipped_rows)
    weight_sums = sum_weight_powers(weights, row_count).tolist()
    top_rows = top_indices, squared_norms[top_indices]
    return weights, ClippedSums(EMPTY_FLOATS, *counts, weight_sums, *top_rows)


def sum_weight_powers(weights: FloatArray, row_count: int) -> FloatArray:
    """Return the sums of the weights, of their squares and of their cubes."""
    if not len(weights):
        return np.array([float(row_count)] * 3)
    with np.errstate(over="ignore", under="ignore"):
        squares = weights * weights
        return np.array([weights.sum(), squares.sum(), (squares * weights).sum()])


def allocate_extremes(column_count: int) -> FloatArray:
    """Return the extremes of no rows, to be updated."""
    extremes = np.empty((6, column_count))
    extremes[:3], extremes[3:] = -np.inf, np.inf
    return extremes


def to_kernel_array(values: FloatArray) -> FloatArray:
    """Kernels read contiguous float64, and a read-only array would compile them a second time."""
    flags = values.flags
    is_usable = flags.c_contiguous and flags.writeable and values.dtype == np.float64
    return values if is_usable else np.array(values, np.float64, order="C")
