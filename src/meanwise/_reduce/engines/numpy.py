"""The engine for small blocks in main memory. It needs no compilation."""

from collections.abc import Callable, Iterable

import numpy as np

from meanwise._data.blocks import FrameColumns, Matrix, NestedRows
from meanwise._data.host import to_host
from meanwise._reduce.engines.base import ALL_COLUMNS, Engine, allocate_extremes
from meanwise._reduce.engines.tiled import ALL_ROWS, TiledEngine
from meanwise._threads import limit_blas_threads, map_in_order, split_range
from meanwise._typing import BoolArray, FloatArray, IndexArray, RealArray

# NumPy is slow along a shorter contiguous axis.
MIN_CONTIGUOUS_LENGTH = 32
# In a smaller tile, sorting finds the extremes faster than repeated selection does.
MIN_SELECTION_ROWS, MIN_SELECTION_VALUES = 128, 4096

_ignore_float_errors = np.errstate(all="ignore")


class NumPyEngine(TiledEngine):
    xp = np
    values_per_tile = 2**17
    _whole_tile: list[tuple[slice, slice, FloatArray]] | None = None

    @_ignore_float_errors
    def compute_squared_norms(self, center: FloatArray, inverse_scale: FloatArray) -> FloatArray:
        total = np.zeros(self.row_count)
        for rows, columns, tile in self._iter_tiles():
            z = tile - center[columns]
            z *= inverse_scale[columns]
            z *= z
            total[rows] += np.add.reduce(z, 1)
        return total

    @_ignore_float_errors
    def compute_power_sums(
        self,
        center: FloatArray,
        inverse_scale: FloatArray | None,
        weights: FloatArray,
        clamp: FloatArray | None = None,
    ) -> FloatArray:
        sums = np.zeros((1 if inverse_scale is None else 3, self.column_count))
        for rows, columns, tile in self._iter_tiles():
            tile, tile_weights = _drop_inactive_rows(tile, weights[rows])
            if clamp is not None:
                tile = np.minimum(np.maximum(tile, clamp[0, columns]), clamp[1, columns])
            y = tile - center[columns]
            if inverse_scale is not None:
                y *= inverse_scale[columns]
            if len(tile_weights):
                y *= tile_weights[:, None]
            if inverse_scale is None:
                sums[0, columns] += np.add.reduce(y, 0)
            else:
                first, squares = np.add.reduce(y), y * y
                y *= squares
                sums[:, columns] += first, np.add.reduce(squares), np.add.reduce(y)
        return sums

    def compute_extremes(self, weights: FloatArray) -> FloatArray:
        extremes = allocate_extremes(self.column_count)
        for rows, columns, tile in self._iter_tiles():
            tile = _drop_inactive_rows(tile, weights[rows])[0]
            if len(tile) >= MIN_SELECTION_ROWS and tile.size >= MIN_SELECTION_VALUES:
                tile = _select_extremes(tile)
            if rows.start:
                known = extremes[:, columns].T
                high, low = (np.sort(np.hstack([part, tile.T])).T for part in np.hsplit(known, 2))
            else:
                high = low = tile.copy("F")
                high.sort(0)
            count = min(len(high), 3)
            extremes[:count, columns], extremes[3 : 3 + count, columns] = high[:-4:-1], low[:3]
        return extremes

    def take_rows(self, row_indices: IndexArray, column_step: int = 1) -> FloatArray:
        if not len(row_indices):
            return np.empty((0, -(-self.column_count // column_step)))
        if isinstance(self.values, NestedRows):
            rows = to_host(self.values.select_rows(row_indices, column_step))
        elif isinstance(self.values, FrameColumns):
            rows = to_host(self.values[:, ::column_step])[row_indices]
        elif column_step == 1 and self._is_contiguous:
            rows = self.values.take(row_indices, axis=0)
        else:
            rows = to_host(self.values[:, ::column_step][row_indices])
        return np.ascontiguousarray(rows, np.float64)

    def select_rows(self, row_indices: IndexArray) -> Engine:
        values = self.values
        if not (isinstance(values, np.ndarray) and values.dtype.char in "fd"):
            return super().select_rows(row_indices)
        if self._is_contiguous:
            return type(self)(values.take(row_indices, axis=0))
        return type(self)(np.ascontiguousarray(values[row_indices]))

    def find_non_finite_rows(self) -> BoolArray:
        values = self.values
        is_small = isinstance(values, np.ndarray) and values.size <= self.values_per_tile
        if is_small and values.itemsize <= 8 and np.isfinite(values).all():
            return np.zeros(self.row_count, np.bool_)
        return super().find_non_finite_rows()

    @property
    def _is_contiguous(self) -> bool:
        """Whether `ndarray.take` reads the rows in place. It would copy any other layout first."""
        values = self.values
        return isinstance(values, np.ndarray) and values.flags.c_contiguous and values.flags.aligned

    def _iter_tiles(self) -> Iterable[tuple[slice, slice, FloatArray]]:
        """Return ranges of rows and columns, and their float64 values, which must not change."""
        n, d = self.row_count, self.column_count
        # The temporaries of larger tiles leave the cache, and return to the system when freed.
        if n * d > (size := self.values_per_tile // 4):
            if n > d and (d <= 256 or self._is_contiguous):
                spans = [(rows, ALL_COLUMNS) for rows in split_range(n, -(-size // d))]
            else:
                length = max(size // n, MIN_CONTIGUOUS_LENGTH)
                spans = [(ALL_ROWS, columns) for columns in split_range(d, length)]
            return ((*span, _convert_tile(self.values[span])) for span in spans)
        if self._whole_tile is None:
            self._whole_tile = [(ALL_ROWS, ALL_COLUMNS, _convert_tile(self.values))]
        return self._whole_tile

    def _read_tile(self, rows: slice, columns: slice, *, allow_float32: bool = False) -> RealArray:
        return _convert_tile(self.values[rows, columns], allow_float32=allow_float32)

    def _upload(self, values: FloatArray) -> FloatArray:
        return values

    def _download(self, values: RealArray) -> FloatArray:
        return values.astype(np.float64, copy=False)

    def _map_tiles[T](self, function: Callable[[slice], T], tiles: list[slice]) -> Iterable[T]:
        if len(tiles) <= 2:
            yield from map(function, tiles)
            return
        with limit_blas_threads():
            yield from map_in_order(function, tiles)


def _convert_tile(values: Matrix, *, allow_float32: bool = False) -> RealArray:
    """Return `values` as floats, with the longer axis contiguous if the other is short."""
    tile = to_host(values)
    is_narrow = allow_float32 and tile.dtype.kind == "f" and tile.itemsize <= 4
    (row_count, column_count), dtype = tile.shape, np.float32 if is_narrow else np.float64
    if min(row_count, column_count) >= MIN_CONTIGUOUS_LENGTH:
        return np.asarray(tile, dtype)
    return np.asarray(tile, dtype, order="F" if row_count > column_count else "C")


def _drop_inactive_rows(tile: FloatArray, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the rows of `tile` whose weight is not 0, in the same layout, and their weights."""
    if not len(weights) or len(active := (weights != 0).nonzero()[0]) == len(weights):
        return tile, weights
    rows = tile.T.take(active, 1).T if tile.flags.f_contiguous else tile[active]
    return rows, weights[active]


def _select_extremes(tile: FloatArray) -> FloatArray:
    """Return six rows that hold each column's three largest and three smallest values."""
    columns, extremes = tile.T.copy(), np.empty((6, tile.shape[1]))
    values, starts = columns.reshape(-1), np.arange(0, tile.size, len(tile))
    removed = np.empty(extremes.shape, np.intp)
    for k in range(6):
        if k == 3:
            values[removed[:3]] = np.inf
        indices = removed[k] = (columns.argmax(1) if k < 3 else columns.argmin(1)) + starts
        extremes[k] = values[indices]
        values[indices] = -np.inf if k < 3 else np.inf
    return extremes
