"""Sums over many units of smooth functions of their ratios, at a cost independent of the nodes.

The quadrature needs ``sum(value * f(ratio))`` for hundreds of functions f, all analytic in
``log(ratio)`` on a strip of half-width pi. Interpolating f at 12 Chebyshev points per unit of
``log(ratio)`` is exact to about 1e-13, and replaces any number of units by a few dozen groups
with signed weights. The transpose carries results from the groups back to the units.
"""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander

from meanwise._math.slices import iter_row_slices
from meanwise._typing import FloatArray, RowSelector

ORDER = 12
MAX_BLOCKING_WIDTH = 2048  # For wider values, blocks that fit in cache would have too few rows.
MAX_UNTHREADED_MULTIPLICATIONS = (
    2**18
)  # Multiplications. OpenBLAS shares a larger product among threads.

_POINTS = chebpts1(ORDER)
_TO_LAGRANGE = np.linalg.inv(chebvander(_POINTS, ORDER - 1)).T


class Pooling:
    """Groups that replace the units: one if all ratios agree, and the units themselves if few."""

    def __init__(self, ratios: FloatArray) -> None:
        self.size = len(ratios)
        self._panels: list[tuple[np.ndarray, np.ndarray]] = []
        minimum, maximum = ratios.min(), ratios.max()
        self.is_single_group = bool(maximum - minimum <= 1e-14 * maximum)
        self.ratios = ratios[:1] if self.is_single_group else ratios
        if self.is_single_group or self.size <= 4 * ORDER:
            return
        coordinate = np.log(ratios / minimum)
        panel = coordinate.astype(np.int16)
        counts = np.bincount(panel)
        used = np.flatnonzero(counts)
        if ORDER * len(used) < self.size:
            members = np.split(np.argsort(panel, kind="stable"), np.cumsum(counts[used])[:-1])
            self._panels = [
                (rows, 2 * (coordinate[rows] - start) - 1)
                for start, rows in zip(used, members, strict=True)
            ]
            self.ratios = minimum * np.exp(used[:, None] + (_POINTS + 1) / 2).ravel()

    def _iter_blocks(self, width: int) -> Iterator[tuple[RowSelector, slice, np.ndarray]]:
        for panel_index, (rows, coordinate) in enumerate(self._panels):
            groups = slice(panel_index * ORDER, (panel_index + 1) * ORDER)
            for block in iter_row_slices(len(rows), min(max(width, ORDER), MAX_BLOCKING_WIDTH)):
                yield rows[block], groups, chebvander(coordinate[block], ORDER - 1).T

    def sum_by_group(self, values: Callable[[RowSelector], FloatArray], width: int) -> FloatArray:
        """Sum ``values(rows)``, of shape (width, rows), into shape (width, groups).

        The caller handles a single group itself.
        """
        if not self._panels:
            return values(slice(None))
        sums = np.zeros((width, len(self.ratios)))
        for rows, groups, polynomials in self._iter_blocks(width):
            sums[:, groups] += values(rows) @ (_TO_LAGRANGE @ polynomials).T
        return sums

    def should_factor_products(self, vector_size: int) -> bool:
        """Return whether the next two methods cost less than an outer product for each unit."""
        return bool(self._panels) and vector_size > ORDER

    def sum_outer_products(self, left: FloatArray, right: FloatArray) -> FloatArray:
        """Sum the products of `left` (i, units) and `right` (j, units) into (i, j, groups)."""
        sums = np.zeros((len(self.ratios), len(left), len(right)))
        for rows, groups, polynomials in self._iter_blocks(len(left)):
            sums[groups] += (left[:, rows] * (_TO_LAGRANGE @ polynomials)[:, None]) @ right[
                :, rows
            ].T
        return sums.transpose(1, 2, 0)

    def evaluate_quadratic_forms(self, forms: FloatArray, vectors: FloatArray) -> FloatArray:
        """Return each unit's form, from `forms` (groups, j, j), at its column of `vectors`."""
        result = np.empty(self.size)
        for rows, groups, polynomials in self._iter_blocks(len(vectors)):
            values = np.einsum("gjr,jr->gr", forms[groups] @ vectors[:, rows], vectors[:, rows])
            result[rows] = np.einsum("gr,gr->r", values, _TO_LAGRANGE @ polynomials)
        return result

    def interpolate_units(self, table: FloatArray) -> Iterator[tuple[RowSelector, FloatArray]]:
        """Evaluate a table of shape (width, groups) at the units, a block of rows at a time."""
        if self._panels:
            for rows, groups, polynomials in self._iter_blocks(len(table)):
                yield rows, _multiply_in_blocks(table[:, groups] @ _TO_LAGRANGE, polynomials)
        elif self.is_single_group:
            yield from ((rows, table) for rows in iter_row_slices(self.size, 8))
        else:
            yield slice(None), table


def _multiply_in_blocks(small: FloatArray, wide: FloatArray) -> FloatArray:
    """Return ``small @ wide``, in single-threaded blocks. Threads stall on a busy machine."""
    result, step = (
        np.empty((len(small), wide.shape[1])),
        max(MAX_UNTHREADED_MULTIPLICATIONS // small.size, 512),
    )
    for start in range(0, wide.shape[1], step):
        np.matmul(small, wide[:, start : start + step], out=result[:, start : start + step])
    return result
