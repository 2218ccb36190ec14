"""The engine for large CSR and CSC matrices, whose passes over the stored values are compiled."""

from collections.abc import Callable, Iterator
from functools import cached_property, reduce
from itertools import pairwise
from operator import iadd
from threading import Lock
from typing import Self

import numpy as np
from scipy import sparse

from meanwise._data.blocks import Matrix
from meanwise._reduce.engines.base import ALL_COLUMNS, to_kernel_array
from meanwise._reduce.engines.sparse import SparseEngine
from meanwise._reduce.kernels import sparse as kernels
from meanwise._threads import map_in_order, split_range
from meanwise._typing import FloatArray, RealArray

VALUES_PER_TASK = 2**19
MAX_TASK_COUNT = 4
# A task of a CSR matrix has records of its own, which pay off with this many values per column.
MIN_TASK_VALUES_PER_COLUMN = 32
MIN_SLICE_COLUMNS, MAX_SLICE_COLUMNS = 2**14, 2**16
TILE_COUNT_BITS = 8
CACHE_LINE_BYTES = 64

_NO_BOUNDS = np.empty((0, 2))


class CompiledSparseEngine(SparseEngine):
    """The first pass by column slices replaces CSR `values` with the same matrix in CSC."""

    def __init__(self, values: Matrix) -> None:
        super().__init__(values)
        self._conversion_lock = Lock()

    def get_column_slices(self) -> list[slice]:
        """Divide a matrix whose per-column work outweighs its stored values and its rows."""
        length = max(MIN_SLICE_COLUMNS, self.row_count // 2)
        if self.column_count < max(4 * length, self.values.nnz // MIN_TASK_VALUES_PER_COLUMN):
            return super().get_column_slices()
        length = max(length, min(self.column_count // 8, MAX_SLICE_COLUMNS))
        return split_range(self.column_count, length)

    def slice_columns(self, columns: slice) -> Self:
        if columns is ALL_COLUMNS:
            return self
        self._convert_to_csc()
        pointers, indices, data = self._compressed
        pointers = pointers[columns.start : columns.stop + 1]
        stored = slice(pointers[0], pointers[-1])
        part = sparse.csc_array((self.row_count, len(pointers) - 1))
        # The constructor would copy these views.
        part.indptr, part.indices, part.data = pointers - pointers[0], indices[stored], data[stored]
        return type(self)(part)

    def compute_squared_norms(self, center: FloatArray, inverse_scale: FloatArray) -> FloatArray:
        def compute_slice(columns: slice) -> FloatArray:
            engine = self.slice_columns(columns)
            return engine.compute_squared_norms(center[columns], inverse_scale[columns])

        if len(column_slices := self.get_column_slices()) == 1:
            return super().compute_squared_norms(center, inverse_scale)
        self._convert_to_csc()
        with np.errstate(over="ignore"):
            return reduce(iadd, map_in_order(compute_slice, column_slices))

    @np.errstate(all="ignore")
    def compute_power_sums(
        self,
        center: FloatArray,
        inverse_scale: FloatArray | None,
        weights: FloatArray,
        clamp: FloatArray | None = None,
    ) -> FloatArray:
        d, power_count = self.column_count, 1 if inverse_scale is None else 3
        factors = center if inverse_scale is None else inverse_scale
        bounds = _NO_BOUNDS if clamp is None else np.stack([*clamp], axis=1)
        vectors = (
            to_kernel_array(center),
            to_kernel_array(factors),
            bounds,
            to_kernel_array(weights),
        )

        def sum_rows(start: int, stop: int) -> FloatArray:
            records, sums = _allocate_records(d, 2 + 2 * power_count), np.empty((power_count, d))
            kernels.sum_csr_powers(self._compressed, start, stop, *vectors, records, sums)
            return sums

        def sum_columns(start: int, stop: int) -> None:
            kernels.sum_csc_powers(self._compressed, start, stop, *vectors, self.row_count, out)

        if self.values.format == "csr":
            return reduce(iadd, self._map_spans(sum_rows, d))
        out = np.empty((power_count, d))
        list(self._map_spans(sum_columns))
        return out

    def compute_extremes(self, weights: FloatArray) -> FloatArray:
        d, weights = self.column_count, to_kernel_array(weights)

        def search_rows(start: int, stop: int) -> FloatArray:
            records, extremes = _allocate_records(d, kernels.RECORD_SIZE), np.empty((6, d))
            kernels.find_csr_extremes(self._compressed, start, stop, weights, records, extremes)
            return extremes

        def search_columns(start: int, stop: int) -> None:
            kernels.find_csc_extremes(self._compressed, start, stop, weights, active_count, out)

        if self.values.format == "csr":
            return reduce(kernels.merge_extremes, self._map_spans(search_rows, d))
        out, active_count = np.empty((6, d)), self._count_active_rows(weights)
        list(self._map_spans(search_columns))
        return out

    @cached_property
    def _compressed(self) -> kernels.Compressed:
        return _to_compressed(self.values)

    def _convert_to_csc(self) -> None:
        with self._conversion_lock:
            if self.values.format == "csr":
                self.values = convert_to_csc(self.values)
                self._compressed = _to_compressed(self.values)

    def _are_values_finite(self) -> bool:
        parts = np.array_split(self.values.data, 1 + len(self.values.data) // VALUES_PER_TASK)
        return all(map_in_order(lambda part: np.isfinite(part).all(), parts))

    def _sum_stored_squares(
        self, center: FloatArray, inverse_scale: FloatArray, offsets: FloatArray
    ) -> FloatArray:
        records, is_csr = _allocate_records(self.column_count, 4), self.values.format == "csr"
        records[:, 0], records[:, 1], records[:, 2] = center, inverse_scale, offsets
        kernel = kernels.add_csr_squares if is_csr else kernels.add_csc_squares

        def sum_span(start: int, stop: int) -> FloatArray:
            out = np.zeros(self.row_count)
            kernel(self._compressed, start, stop, records, out)
            return out

        return reduce(iadd, self._map_spans(sum_span, self.row_count // kernels.RECORD_SIZE))

    def _map_spans[T](
        self, function: Callable[[int, int], T], record_count: int = 0
    ) -> Iterator[T]:
        """Apply `function` to ranges of the compressed axis, each with `record_count` records."""
        pointers, stored_count = self.values.indptr, self.values.nnz
        task_count = stored_count // max(VALUES_PER_TASK, MIN_TASK_VALUES_PER_COLUMN * record_count)
        if not task_count:
            return iter([function(0, len(pointers) - 1)])
        spans = _split_spans(pointers, min(task_count + task_count % 2, MAX_TASK_COUNT))
        return map_in_order(lambda span: function(*span), spans)


def convert_to_csc(x: Matrix) -> Matrix:
    """Return ``x.tocsc()`` for a CSR matrix, in floats.

    The values are partitioned into tiles of columns and then sorted within the cache, where SciPy
    has two cache misses per value.
    """
    (n, d), matrix = x.shape, _to_compressed(x)
    pointers, indices, data = matrix
    if n > np.iinfo(indices.dtype).max:
        return x.tocsc()
    shift = max(d.bit_length() - TILE_COUNT_BITS, 0)
    spans, tile_count = _split_spans(pointers, MAX_TASK_COUNT), (d >> shift) + 1
    counts = np.zeros((len(spans), tile_count), np.intp)
    entries = np.empty_like(indices), np.empty_like(indices), np.empty_like(data)
    column_pointers = np.empty(d + 1, pointers.dtype)

    def count_span(task: int) -> None:
        start, stop = pointers[[*spans[task]]]
        kernels.count_tile_values(indices[start:stop], shift, counts[task])

    def partition_span(task: int) -> None:
        kernels.partition_by_tile(matrix, *spans[task], shift, offsets[task], entries)

    def sort_span(tiles: slice) -> None:
        span_edges = edges[tiles.start : tiles.stop + 1]
        kernels.sort_tiles(entries, span_edges, tiles.start, shift, column_pointers)

    list(map_in_order(count_span, range(len(spans))))
    edges = np.append(0, counts.sum(axis=0).cumsum())
    offsets = edges[:-1] + counts.cumsum(axis=0) - counts
    list(map_in_order(partition_span, range(len(spans))))
    list(map_in_order(sort_span, split_range(tile_count, -(-tile_count // MAX_TASK_COUNT))))
    return sparse.csc_array((entries[2], entries[1], column_pointers), shape=x.shape)


def _split_spans(pointers: RealArray, count: int) -> list[tuple[int, int]]:
    """Return `count` ranges of the compressed axis that hold equally many values."""
    targets = (np.arange(count) * int(pointers[-1]) // count).astype(pointers.dtype)
    return list(pairwise([*pointers.searchsorted(targets).tolist(), len(pointers) - 1]))


def _to_compressed(x: Matrix) -> kernels.Compressed:
    data = x.data if x.dtype in (np.float32, np.float64) else x.data.astype(np.float64)
    pointers, indices, data = map(np.ascontiguousarray, (x.indptr, x.indices, data))
    return pointers, indices, data


def _allocate_records(count: int, size: int) -> FloatArray:
    """Return an uninitialized matrix none of whose rows crosses a cache line."""
    memory = np.empty(count * size + CACHE_LINE_BYTES // 8)
    start = -memory.ctypes.data % CACHE_LINE_BYTES // 8
    return memory[start : start + count * size].reshape(count, size)
