"""The engine operations in Array API calls, on tiles small enough that temporaries cost little."""

from collections.abc import Callable, Iterable
from functools import reduce
from operator import iadd
from types import ModuleType

import numpy as np

from meanwise._data.blocks import Matrix
from meanwise._reduce.engines.base import ALL_COLUMNS, Engine, allocate_extremes
from meanwise._threads import split_range
from meanwise._typing import FloatArray

ALL_ROWS = slice(None)
# A matrix product is inefficient if its inner dimension is smaller.
MIN_PRODUCT_LENGTH = 256
# A tile of nested rows is stacked from one slice per row, so it must be long to repay them.
MIN_ROW_GRAM_VALUES = 2**19

_ignore_float_errors = np.errstate(all="ignore")


class TiledEngine(Engine):
    """A subclass supplies the array namespace `xp`, and the transfers to and from it.

    Attributes
    ----------
    is_float32 : bool
        Whether the arithmetic is in float32, on a device that has no float64.
    """

    xp: ModuleType
    values_per_tile: int
    is_float32 = False

    @_ignore_float_errors
    def compute_squared_norms(self, center: FloatArray, inverse_scale: FloatArray) -> FloatArray:
        total = np.zeros(self.row_count)
        for columns in self._split_columns():
            z = self._standardize(
                self._read_tile(ALL_ROWS, columns), center, inverse_scale, columns
            )
            total += self._download(self.xp.sum(z * z, axis=1))
        return total

    @_ignore_float_errors
    def compute_power_sums(
        self,
        center: FloatArray,
        inverse_scale: FloatArray | None,
        weights: FloatArray,
        clamp: FloatArray | None = None,
    ) -> FloatArray:
        xp, sums = self.xp, np.empty((1 if inverse_scale is None else 3, self.column_count))
        for columns in self._split_columns():
            tile = self._read_tile(ALL_ROWS, columns)
            if clamp is not None:
                low, high = self._upload(clamp[0, columns]), self._upload(clamp[1, columns])
                tile = xp.minimum(xp.maximum(tile, low), high)
            y = self._weight_rows(self._standardize(tile, center, inverse_scale, columns), weights)
            powers = [y] if inverse_scale is None else [y, square := y * y, square * y]
            for k, power in enumerate(powers):
                sums[k, columns] = self._download(xp.sum(power, axis=0))
        return sums

    def compute_extremes(self, weights: FloatArray) -> FloatArray:
        xp, extremes = self.xp, allocate_extremes(self.column_count)
        active_count = int(np.count_nonzero(weights)) if len(weights) else self.row_count
        count = min(active_count, 3)
        for columns in self._split_columns():
            tile = self._read_tile(ALL_ROWS, columns)
            if active_count < self.row_count:
                tile = xp.where(self._upload(np.sign(weights))[:, None] != 0, tile, np.inf)
            ordered = xp.sort(tile, axis=0)
            largest = self._download(ordered[active_count - count : active_count, :])
            extremes[:count, columns] = largest[::-1]
            extremes[3 : 3 + count, columns] = self._download(ordered[:count, :])
        return extremes

    def compute_gram(
        self, center: FloatArray, inverse_scale: FloatArray, weights: FloatArray
    ) -> FloatArray:
        @_ignore_float_errors
        def multiply_tile(rows: slice) -> FloatArray:
            z = self._standardize(self._read_tile(rows, ALL_COLUMNS), center, inverse_scale)
            z = self._weight_rows(z, np.sqrt(weights[rows]))
            if self.is_float32:  # Normal equations square the condition number.
                z = self._download(z)
                return z.T @ z
            return self._download(z.T @ z)

        return reduce(iadd, self._map_tiles(multiply_tile, self._split_rows(MIN_PRODUCT_LENGTH)))

    def compute_row_gram(self, reference_row: int | None, inverse_scale: float) -> FloatArray:
        is_narrow_scale = 1e-30 < inverse_scale < 1e30

        @_ignore_float_errors
        def multiply_tile(columns: slice) -> FloatArray:
            z = self._read_tile(ALL_ROWS, columns, allow_float32=is_narrow_scale)
            if reference_row is not None:
                z = z - z[reference_row, :]
            if inverse_scale != 1:
                z = z * float(inverse_scale)
            return self._download(z @ z.T)

        min_length = max(MIN_PRODUCT_LENGTH, MIN_ROW_GRAM_VALUES // self.row_count)
        grams = self._map_tiles(multiply_tile, self._split_columns(min_length))
        with np.errstate(all="ignore"):
            return reduce(iadd, grams)

    def sum_projections(
        self, center: FloatArray, directions: FloatArray, origin: FloatArray, *, is_squared: bool
    ) -> FloatArray:
        transposed, shift = self._upload(directions.T.copy()), self._upload(origin)[:, None]

        @_ignore_float_errors
        def project_tile(rows: slice) -> FloatArray:
            z = self._standardize(self._read_tile(rows, ALL_COLUMNS), center, None)
            projections = transposed @ z.T
            projections -= shift
            if is_squared:
                projections *= projections
            return self._download(self.xp.sum(projections, axis=0))

        return np.concatenate(list(self._map_tiles(project_tile, self._split_rows())))

    def _read_tile(self, rows: slice, columns: slice, *, allow_float32: bool = False) -> Matrix:
        """Return part of the block in the working dtype. It must not be modified."""
        raise NotImplementedError

    def _upload(self, values: FloatArray) -> Matrix:
        raise NotImplementedError

    def _download(self, values: Matrix) -> FloatArray:
        raise NotImplementedError

    def _map_tiles[T](self, function: Callable[[slice], T], tiles: list[slice]) -> Iterable[T]:
        return map(function, tiles)

    def _split_columns(self, min_length: int = 1) -> list[slice]:
        length = max(self.values_per_tile // self.row_count, min_length)
        return split_range(self.column_count, length)

    def _split_rows(self, min_length: int = 1) -> list[slice]:
        length = max(self.values_per_tile // max(self.column_count, 1), min_length)
        return split_range(self.row_count, length)

    def _standardize(
        self,
        tile: Matrix,
        center: FloatArray,
        inverse_scale: FloatArray | None,
        columns: slice = ALL_COLUMNS,
    ) -> Matrix:
        center = center[columns]
        z = tile - self._upload(center)
        if self.is_float32:  # The center needs more digits than float32 has.
            z -= self._upload(center - center.astype(np.float32))
        if inverse_scale is not None:
            factor = inverse_scale[columns]
            z *= self._upload(np.minimum(factor, 1e37) if self.is_float32 else factor)
        return z

    def _weight_rows(self, z: Matrix, weights: FloatArray) -> Matrix:
        if not len(weights):
            return z
        column = self._upload(weights)[:, None]
        return z * column if weights.all() else self.xp.where(column != 0, z * column, 0.0)
