"""The engine for CSR and CSC matrices. Its cost is linear in the stored values, n and d."""

from functools import cached_property
from itertools import accumulate

import numpy as np
from scipy import sparse

from meanwise._data.blocks import Matrix
from meanwise._reduce.engines.base import NO_ROWS, Engine
from meanwise._typing import BoolArray, FloatArray, IndexArray, RealArray

# A column in which a zero has a larger squared z is summed separately, to avoid cancellation.
MAX_ZERO_SQUARE = 1e6
# Up to this many rows of a CSC matrix are found faster by one comparison each than by SciPy.
MAX_SEARCHED_ROWS = 4


class SparseEngine(Engine):
    """Each result combines a pass over the stored values with a formula for the zeros."""

    # The latest selection of `_sum_at_zeros`, which takes a pass over a CSR matrix.
    _distant_columns, _distant_entries = NO_ROWS, sparse.coo_array((1, 1))

    @np.errstate(all="ignore")
    def compute_squared_norms(self, center: FloatArray, inverse_scale: FloatArray) -> FloatArray:
        zero_squares = np.minimum(np.square(center * inverse_scale), 1e300)
        distant_squares: FloatArray | float = 0.0
        if len(distant := np.flatnonzero(zero_squares > MAX_ZERO_SQUARE)):
            distant_squares = self._sum_at_zeros(distant, zero_squares[distant])
            zero_squares[distant] = 0
        stored = self._sum_stored_squares(center, inverse_scale, zero_squares)
        return np.maximum(stored + zero_squares.sum(), 0) + distant_squares

    @np.errstate(all="ignore")
    def compute_power_sums(
        self,
        center: FloatArray,
        inverse_scale: FloatArray | None,
        weights: FloatArray,
        clamp: FloatArray | None = None,
    ) -> FloatArray:
        d, factor = self.column_count, 1.0 if inverse_scale is None else inverse_scale
        w, columns, values = self._select_active_entries(weights)
        zero = 0.0
        if clamp is not None:
            values = np.minimum(np.maximum(values, clamp[0, columns]), clamp[1, columns])
            zero = np.minimum(np.maximum(clamp[0], 0.0), clamp[1])
        y = (values - center[columns]) * np.broadcast_to(factor, d)[columns] * w
        sums = np.empty((1 if inverse_scale is None else 3, d))
        bases = y, w, (zero - center) * factor, weights if len(weights) else np.ones(self.row_count)
        powers = (accumulate([base] * len(sums), np.multiply) for base in bases)
        for total, terms, stored_weights, zero_term, all_weights in zip(sums, *powers, strict=True):
            total[:] = np.bincount(columns, terms, d)
            # Both sums run in row order, so that a column with no zeros gets exactly 0.
            zero_weights = all_weights.cumsum()[-1] - np.bincount(columns, stored_weights, d)
            np.add(total, zero_weights * zero_term, out=total, where=zero_weights > 0)
        return sums

    def compute_extremes(self, weights: FloatArray) -> FloatArray:
        _, columns, values = self._select_active_entries(weights)
        d = self.column_count
        zero_counts = self._count_active_rows(weights) - np.bincount(columns, minlength=d)
        high, low = (_find_largest(signed, columns, zero_counts) for signed in (+values, -values))
        return np.concatenate([high, 0.0 - low])

    def take_rows(self, row_indices: IndexArray, column_step: int = 1) -> Matrix:
        x = self.values
        if column_step > 1 and x.format == "csc":  # The compressed axis is the cheap one to index.
            x, column_step = x[:, ::column_step], 1
        if x.format == "csc" and 0 < len(row_indices) <= MAX_SEARCHED_ROWS:
            matches = [np.flatnonzero(x.indices[: x.nnz] == row) for row in row_indices.tolist()]
            stored, pointers = np.concatenate(matches), np.cumsum([0, *map(len, matches)])
            columns = x.indptr.searchsorted(stored.astype(x.indptr.dtype), side="right") - 1
            rows = sparse.csr_array((x.data[stored], columns, pointers), (len(matches), x.shape[1]))
        else:
            rows = x[row_indices].tocsr()
        return (rows if column_step == 1 else rows[:, ::column_step]).astype(float, copy=False)

    def find_non_finite_rows(self) -> BoolArray:
        is_non_finite = np.zeros(self.row_count, bool)
        if not self._are_values_finite():
            rows, _, values = self._entries
            is_non_finite[rows[~np.isfinite(values)]] = True
        return is_non_finite

    @np.errstate(all="ignore")
    def compute_gram(
        self, center: FloatArray, inverse_scale: FloatArray, weights: FloatArray
    ) -> FloatArray:
        x = self.values[np.flatnonzero(weights)] if len(weights) else self.values
        weights = weights[weights > 0] if len(weights) else np.ones(self.row_count)
        z, offset = _split_standardized(x, center, inverse_scale, weights)
        weighted = sparse.diags_array(weights) @ z
        correction = np.outer(offset, weighted.sum(axis=0) - weights.sum() / 2 * offset)
        return (z.T @ weighted).toarray() - correction - correction.T

    @np.errstate(all="ignore")
    def compute_row_gram(self, reference_row: int | None, inverse_scale: float) -> FloatArray:
        center = np.zeros(self.column_count)
        if reference_row is not None:
            center = self.take_row(reference_row)
        factors = np.full(self.column_count, inverse_scale)
        z, offset = _split_standardized(self.values, center, factors, np.ones(self.row_count))
        correction = z @ offset - offset @ offset / 2
        return (z @ z.T).toarray() - correction - correction[:, None]

    @np.errstate(all="ignore")
    def sum_projections(
        self, center: FloatArray, directions: FloatArray, origin: FloatArray, *, is_squared: bool
    ) -> FloatArray:
        unit_scale, unit_weights = np.ones(self.column_count), np.ones(self.row_count)
        z, offset = _split_standardized(self.values, center, unit_scale, unit_weights)
        projections = z @ directions
        projections -= offset @ directions + origin
        return np.vecdot(projections, projections) if is_squared else projections.sum(axis=1)

    def _are_values_finite(self) -> bool:
        return bool(np.isfinite(self.values.data).all())

    def _sum_stored_squares(
        self, center: FloatArray, inverse_scale: FloatArray, offsets: FloatArray
    ) -> FloatArray:
        """Return each row's sum of ``z**2 - offsets`` over its stored values."""
        rows, columns, values = self._entries
        z = (values - center[columns]) * inverse_scale[columns]
        return np.bincount(rows, z * z - offsets[columns], self.row_count)

    @cached_property
    def _entries(self) -> tuple[RealArray, RealArray, FloatArray]:
        """The row, column and value of each stored value."""
        entries = self.values.tocoo(copy=False)
        return entries.row, entries.col.astype(np.intp), entries.data.astype(np.float64, copy=False)

    def _select_active_entries(
        self, weights: FloatArray
    ) -> tuple[FloatArray, RealArray, FloatArray]:
        """Return the weight, column and value of each stored value of positive weight."""
        rows, columns, values = self._entries
        if not len(weights):
            return np.ones(len(values)), columns, values
        active = np.flatnonzero(weights[rows])
        return weights[rows[active]], columns[active], values[active]

    def _count_active_rows(self, weights: FloatArray) -> int:
        return int(np.count_nonzero(weights)) if len(weights) else self.row_count

    def _sum_at_zeros(self, columns: IndexArray, terms: FloatArray) -> FloatArray:
        """Return each row's sum of `terms` over those of `columns` in which it stores no value."""
        if not np.array_equal(columns, self._distant_columns):
            self._distant_columns, self._distant_entries = columns, self.values[:, columns].tocoo()
        entries = self._distant_entries
        # A full column adds to no row, and its term could round the others away.
        is_full = np.bincount(entries.col, minlength=len(columns)) == self.row_count
        terms = np.where(is_full, 0.0, terms)
        has_zeros = np.bincount(entries.row, minlength=self.row_count) < len(columns)
        stored_terms = np.bincount(entries.row, terms[entries.col], self.row_count)
        return np.where(has_zeros, terms.sum() - stored_terms, 0.0)


def _find_largest(values: FloatArray, columns: IndexArray, zero_counts: IndexArray) -> FloatArray:
    """Return the three largest of each column's `values` and zeros. It overwrites `values`."""
    largest = np.full((3, len(zero_counts)), -np.inf)
    for row in largest:
        np.maximum.at(row, columns, values)
        is_zero = (row < 0) & (zero_counts > 0)
        row[is_zero], zero_counts = 0.0, zero_counts - is_zero
        # Of the values that tie for a column's maximum, only one is removed.
        matches, removed = np.flatnonzero(values == row[columns]), np.full(len(row), -1)
        removed[columns[matches]] = matches
        values[removed[removed >= 0]] = -np.inf
    return largest


def _split_standardized(
    x: Matrix, center: FloatArray, inverse_scale: FloatArray, weights: FloatArray
) -> tuple[Matrix, FloatArray]:
    """Return a sparse matrix and a row vector whose difference is z.

    Columns that are stored for most of the weight are centered in the matrix, because their
    center can be so much larger than their scale that products of the two parts would cancel.
    """
    x = sparse.csr_array(x, dtype=np.float64)
    stored_weights = np.bincount(x.indices, np.repeat(weights, np.diff(x.indptr)), x.shape[1])
    is_centered = stored_weights > weights.sum() / 2
    if is_centered.any():
        center_row = sparse.csr_array(np.where(is_centered, center, 0.0)[None, :])
        x = x - sparse.csr_array(np.ones((x.shape[0], 1))) @ center_row
    z = sparse.csr_array((x.data * inverse_scale[x.indices], x.indices, x.indptr), x.shape)
    return z, np.where(is_centered, 0.0, center * inverse_scale)
