"""The engine for large arrays and frames in main memory. Its kernels read them in place."""

from bisect import bisect_right
from collections.abc import Callable, Iterable
from functools import reduce
from itertools import pairwise
from operator import iadd
from typing import Self, cast

import numpy as np

from meanwise._data.blocks import FrameColumns, Matrix, NestedRows
from meanwise._data.sources.memory import WIDE_COLUMN_COUNT
from meanwise._reduce.engines.base import (
    EMPTY_FLOATS,
    NO_ROWS,
    UNIT_WEIGHTS,
    ClippedSums,
    allocate_extremes,
    to_kernel_array,
)
from meanwise._reduce.engines.buffers import (
    VALUES_PER_COPY,
    RowBuffer,
    StridedBuffer,
    find_buffers,
    iter_copied_buffers,
    resolve_chunk_table,
)
from meanwise._reduce.engines.numpy import NumPyEngine
from meanwise._reduce.kernels.columns import gather_rows, reduce_column_major
from meanwise._reduce.kernels.extremes import (
    update_column_major_extremes,
    update_row_major_extremes,
)
from meanwise._reduce.kernels.rows import reduce_row_major
from meanwise._reduce.kernels.simd import WIDTH
from meanwise._reduce.kernels.tiles import INDIRECT
from meanwise._reduce.kernels.weights import CLIP, COUNTER_COUNT, EXCLUDE, NORMS, SUM
from meanwise._threads import map_in_order, split_range
from meanwise._typing import FloatArray, IndexArray

MIN_SLICE_COLUMNS = 1024
# At a power of two, the rows of a slice's results would compete for the same cache sets.
MAX_SLICE_COLUMNS = WIDE_COLUMN_COUNT // 2 - 96
# With fewer slices, the temporaries of longer ones would be a large part of the input.
MIN_DOUBLED_SLICES = 48

_NO_CLAMP = np.empty((0, 0))
_KERNELS: dict[bool, Callable[..., None]] = {True: reduce_row_major, False: reduce_column_major}


class DenseEngine(NumPyEngine):
    def __init__(self, values: Matrix) -> None:
        super().__init__(values)
        self._buffers: dict[bool, list[RowBuffer]] = {}
        self._leaf_buffers: dict[int, list[RowBuffer] | None] = {}

    def compute_squared_norms(self, center: FloatArray, inverse_scale: FloatArray) -> FloatArray:
        def compute_slice(columns: slice) -> FloatArray:
            engine = self.slice_columns(columns)
            return engine.compute_squared_norms(center[columns], inverse_scale[columns])

        if len(column_slices := self.get_column_slices()) > 1:
            with np.errstate(over="ignore"):
                return reduce(iadd, map_in_order(compute_slice, column_slices))
        out = np.empty((1, self.row_count))
        self._run_pass(NORMS, center, inverse_scale, UNIT_WEIGHTS, out)
        return out[0]

    def compute_power_sums(
        self,
        center: FloatArray,
        inverse_scale: FloatArray | None,
        weights: FloatArray,
        clamp: FloatArray | None = None,
    ) -> FloatArray:
        if len(self.get_column_slices()) > 1:
            return self._sum_column_slices(center, inverse_scale, weights, clamp)
        out = np.zeros((1 if inverse_scale is None else 3, self.column_count))
        factors = center if inverse_scale is None else inverse_scale  # Unused without a scale.
        self._run_pass(SUM, center, factors, weights, out, clamp=clamp)
        return out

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
        if self.column_count > WIDE_COLUMN_COUNT:  # Such rows leave the cache before their sums.
            return super().compute_clipped_sums(
                center, inverse_scale, weights, limit=limit, clip=clip, top_row_count=top_row_count
            )
        sums, top_norms, top_indices = (
            np.zeros((1 if clip else 3, self.column_count)),
            EMPTY_FLOATS,
            NO_ROWS,
        )
        if top_row_count:
            top_norms, top_indices = np.full(top_row_count, -1.0), np.zeros(top_row_count, np.intp)
        counters = self._run_pass(
            CLIP if clip else EXCLUDE, center, inverse_scale, weights, sums,
            limit=limit, heap=(top_norms, top_indices),
        )  # fmt: skip
        active, nan, infinite, clipped, *weight_sums = np.add.reduce(counters, 1).tolist()
        if top_row_count:
            top_norms, top_indices = top_norms[top_norms >= 0], top_indices[top_norms >= 0]
        counts = int(active), int(active - nan - infinite), int(infinite), int(clipped)
        return ClippedSums(sums, *counts, weight_sums, top_indices, top_norms)

    def compute_extremes(self, weights: FloatArray) -> FloatArray:
        out = allocate_extremes(self.column_count)
        is_native = isinstance(self.values, np.ndarray) and self.values.dtype.char in "fd"
        for rows, buffer in self.iter_buffers(row_major=not is_native or self.column_count == 1):
            kernel = (
                update_row_major_extremes if buffer.is_row_major else update_column_major_extremes
            )
            kernel(
                buffer.layout, buffer.tile_rows, buffer.scratch, to_kernel_array(weights[rows]), out
            )
        return out

    def take_rows(self, row_indices: IndexArray, column_step: int = 1) -> FloatArray:
        if not isinstance(self.values, FrameColumns):
            return super().take_rows(row_indices, column_step)
        out = np.empty((len(row_indices), -(-self.column_count // column_step)))
        table = resolve_chunk_table(self.values)
        ranges = table.edges.searchsorted(row_indices, side="right") - 1
        if len(ranges) and not 0 <= ranges.min() <= ranges.max() < len(table.entries):
            raise IndexError(f"row_indices must be from 0 to {self.row_count - 1}.")
        gather_rows(table.entries, ranges, row_indices - table.edges[ranges], column_step, out)
        return out

    def get_column_slices(self) -> list[slice]:
        length = max(VALUES_PER_COPY // self.row_count // 32 * 32, MIN_SLICE_COLUMNS)
        length = min(length, MAX_SLICE_COLUMNS)
        if self.column_count <= 2 * length:
            return super().get_column_slices()
        edges = {0, self.column_count}
        if isinstance(self.values, NestedRows):  # A slice within one leaf is read in place.
            spans = pairwise(self.values.edges)
            edges.update(*(span for span in spans if span[1] - span[0] >= length // 2))
        if self.column_count >= MIN_DOUBLED_SLICES * length:  # Threads then wait less for the GIL.
            length *= 2
        return [
            slice(start + part.start, start + part.stop)
            for start, stop in pairwise(sorted(edges))
            for part in split_range(stop - start, length)
        ]

    def slice_columns(self, columns: slice) -> Self:
        part = super().slice_columns(columns)
        if part is self or not isinstance(self.values, NestedRows) or len(part.values.leaves) > 1:
            return part
        # Finding the addresses of a leaf's rows takes longer than a pass over one slice of it.
        edges = self.values.edges
        start = edges[k := bisect_right(edges, columns.start) - 1]
        if k not in self._leaf_buffers:
            leaf = NestedRows.from_leaves([self.values.leaves[k]])
            self._leaf_buffers[k] = find_buffers(leaf, row_major=True)
        if found := self._leaf_buffers[k]:
            [(rows, buffer)] = found
            addresses = cast(tuple[object, IndexArray], buffer.owner)[1]
            addresses = addresses + (columns.start - start) * buffer.scratch.itemsize
            layout = (addresses.ctypes.data, 0, INDIRECT, part.row_count, part.column_count)
            sliced = StridedBuffer((buffer, addresses), layout, True)
            sliced.scratch = buffer.scratch
            part._buffers = {row_major: [(rows, sliced)] for row_major in (True, False)}
        return part

    def iter_buffers(self, *, row_major: bool) -> Iterable[RowBuffer]:
        """Return the block's own memory if the kernels can read it, and otherwise copies."""
        if row_major not in self._buffers:
            buffers = find_buffers(self.values, row_major=row_major)
            if buffers is None:
                copies = iter_copied_buffers(self.values, row_major=row_major)
                if self.row_count * self.column_count > 2 * VALUES_PER_COPY:
                    return copies
                buffers = list(copies)
            self._buffers[row_major] = buffers
        return self._buffers[row_major]

    def _run_pass(
        self,
        mode: int,
        center: FloatArray,
        inverse_scale: FloatArray,
        weights: FloatArray,
        out: FloatArray,
        *,
        clamp: FloatArray | None = None,
        limit: float = 0.0,
        heap: tuple[FloatArray, IndexArray] = (EMPTY_FLOATS, NO_ROWS),
    ) -> FloatArray:
        """Add the results of a pass in `mode` to `out`, update `heap`, and return the counters."""
        counters, top_indices = np.zeros((COUNTER_COUNT, WIDTH)), heap[1]
        center, inverse_scale, weights = map(to_kernel_array, (center, inverse_scale, weights))
        bounds = _NO_CLAMP if clamp is None else to_kernel_array(clamp)
        for rows, buffer in self.iter_buffers(row_major=clamp is not None):
            kernel = _KERNELS[buffer.is_row_major]
            if rows.start:
                top_indices -= rows.start  # The kernel numbers the rows of its own buffer.
            kernel(
                buffer.layout, buffer.tile_rows, buffer.scratch, center, inverse_scale,
                bounds if buffer.is_row_major else buffer.column_table, weights[rows], mode,
                float(limit), out[:, rows] if mode == NORMS else out, counters, *heap,
            )  # fmt: skip
            if rows.start:
                top_indices += rows.start
        return counters
