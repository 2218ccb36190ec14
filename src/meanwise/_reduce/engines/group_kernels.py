"""Calls of the group kernels on one range of rows, which is sorted by group once for all."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from meanwise._data.blocks import FrameColumns, Matrix, convert_column
from meanwise._data.host import to_host
from meanwise._reduce.kernel_policy import to_kernel_input
from meanwise._threads import run_tasks, split_range
from meanwise._typing import FloatArray, IndexArray, IntArray, RealArray

VALUES_PER_COPY = 2**21
VALUES_PER_TASK = 2**19
MAX_TASKS = 16
FIELD_COUNT = 9
MIN_SIMD_COLUMNS, MIN_SIMD_COLUMNS_FOR_SMALL_GROUPS, MIN_SIMD_ROWS_PER_GROUP = 3, 8, 64
# Shorter chunks of an Arrow column cost less to concatenate than to read one at a time.
MIN_CHUNK_ROWS = 2**14
ENTRIES_PER_CALL = 20_000

# Non-empty arrays of shape (6, entries), sorted by cell and value: the cell, and the fields of
# `kernels.groups_bins`. The k-th binned column has the cells ``k * group_count + group``.
type Bins = list[FloatArray]

_FIRST_COLUMN, _NO_WEIGHTS, _NO_ENTRIES = np.zeros(1, np.intp), np.empty(0), np.empty((6, 0))


class Chunk(NamedTuple):
    """Rows with valid `codes`. With `centers`, they stand for ``(x - center) * factor``."""

    values: Matrix
    codes: IndexArray
    group_count: int
    centers: FloatArray | None = None
    factors: FloatArray = _NO_WEIGHTS
    inverse_weights: FloatArray = _NO_WEIGHTS

    def slice_rows(self, rows: slice) -> "Chunk":
        return self._replace(
            values=self.values[rows, :],
            codes=self.codes[rows],
            factors=self.factors[rows],
            inverse_weights=self.inverse_weights[rows],
        )

    def read_columns(self, columns: slice) -> RealArray:
        tile = to_host(
            self.values if columns == slice(0, self.values.shape[1]) else self.values[:, columns]
        )
        if self.centers is None:
            return tile
        with np.errstate(over="ignore", invalid="ignore"):
            return (tile - self.centers[self.codes, columns]) * self.factors[:, None]


class _RankedRows(NamedTuple):
    """Rows with their `ranks` in the order of the groups, which lie between `edges`."""

    values: Matrix
    ranks: IndexArray
    edges: IndexArray

    def sort_columns(self, columns: IndexArray) -> FloatArray:
        """Return the concatenation of `columns`, each sorted by group."""
        from meanwise._reduce.kernels.groups import scatter_rows

        values, out = self.values, np.empty((len(columns), self.edges[-1]))
        if _is_kernel_input(values):
            scatter_rows(to_row_major(values), columns, self.ranks, out)
            return out.ravel()
        for j, column in enumerate(columns.tolist()):
            stop = 0
            for chunk in _iter_column_chunks(values, column):
                ranks, stop = self.ranks[stop : stop + len(chunk)], stop + len(chunk)
                scatter_rows(to_row_major(chunk[:, None]), _FIRST_COLUMN, ranks, out[j : j + 1])
        return out.ravel()


def read_column(values: Matrix, column: int) -> FloatArray:
    """Return one column of `values` in float64. It may be a view."""
    if isinstance(values, FrameColumns):
        return np.asarray(convert_column(values.columns[column]), np.float64)
    return np.asarray(to_host(values[:, column : column + 1])[:, 0], np.float64)


def is_row_major(values: Matrix) -> bool:
    return isinstance(values, np.ndarray) and abs(values.strides[0]) > abs(values.strides[1])


def to_row_major(values: RealArray) -> RealArray:
    is_single = values.dtype.itemsize <= 2 or values.dtype == np.float32
    return to_kernel_input(values, np.float32 if is_single else np.float64)


def run_kernels(
    chunk: Chunk, binned_columns: Sequence[int], summarizes: bool, previous: Bins
) -> tuple[IntArray, FloatArray, Bins]:
    """Return each group's row count, the summary's fields in shape (9, groups, columns), and bins.

    Unless it `summarizes`, the fields have no columns. The bins include the `previous` ones.
    """
    values, codes, group_count = chunk[:3]
    is_by_column = len(binned_columns) > 0 or _is_column_kernel_faster(values, group_count)
    indices, edges = _sort_rows(codes, group_count, is_by_column)
    counts = edges[1:] - edges[:-1]
    if not is_by_column:
        return counts, _run_by_row(chunk, indices, edges), []
    rows = _RankedRows(values, indices, edges)
    return counts, *_run_by_column(chunk, rows, binned_columns, summarizes, previous)


def compute_medians(values: FloatArray, codes: IndexArray, group_count: int) -> FloatArray:
    """Return each group's lower and upper median, or 0 if it is empty. `codes` must be valid."""
    from meanwise._reduce.kernels.groups_distances import select_medians

    ranks, edges = _sort_rows(codes, group_count, True)
    runs = _RankedRows(values[:, None], ranks, edges).sort_columns(_FIRST_COLUMN)
    medians = np.zeros((2, group_count))
    select_medians(runs, edges, np.empty(np.diff(edges).max()), medians)
    return medians


def _sort_rows(
    codes: IndexArray, group_count: int, returns_ranks: bool
) -> tuple[IndexArray, IndexArray]:
    """Return the rows in the order of their groups, or their ranks in it, and the groups' edges."""
    from meanwise._reduce.kernels.groups import sort_rows

    offsets, indices = np.zeros(group_count + 3, np.intp), np.empty(len(codes), np.intp)
    sort_rows(to_kernel_input(codes, np.intp), offsets, indices, returns_ranks)
    return indices, offsets[1:-1] - offsets[1] * returns_ranks


def _is_column_kernel_faster(values: Matrix, group_count: int) -> bool:
    row_count, column_count = values.shape
    strides = getattr(values, "strides", (1, 0))
    if isinstance(values, FrameColumns) or abs(strides[0]) < abs(strides[1]):
        return True
    has_small_groups = row_count < MIN_SIMD_ROWS_PER_GROUP * group_count
    return column_count < (
        MIN_SIMD_COLUMNS_FOR_SMALL_GROUPS if has_small_groups else MIN_SIMD_COLUMNS
    )


def _split_groups(edges: IndexArray, value_count: int) -> list[tuple[int, IndexArray]]:
    """Return ranges of groups with similar row counts, each as its first group and its edges."""
    if (task_count := min(2 * value_count // VALUES_PER_TASK, MAX_TASKS)) < 2:
        return [(0, edges)]
    splits = np.searchsorted(edges, np.linspace(edges[0], edges[-1], task_count + 1)[1:-1])
    spans = pairwise([0, *splits.tolist(), len(edges) - 1])
    return [(start, edges[start : stop + 1]) for start, stop in spans]


def _is_kernel_input(values: Matrix) -> bool:
    is_contiguous = isinstance(values, np.ndarray) and values.flags.c_contiguous
    return is_contiguous and values.dtype in (np.float32, np.float64)


def _iter_column_chunks(values: Matrix, column: int) -> Iterable[RealArray]:
    if not isinstance(values, FrameColumns):
        return [to_host(values[:, column : column + 1])[:, 0]]
    array = values.columns[column]
    is_chunked = 1 < getattr(array, "num_chunks", 1) <= 2 + len(array) // MIN_CHUNK_ROWS
    return map(convert_column, array.chunks if is_chunked else [array])


def _run_by_column(
    chunk: Chunk, rows: _RankedRows, binned_columns: Sequence[int], summarizes: bool, previous: Bins
) -> tuple[FloatArray, Bins]:
    """Sort a few columns at a time into one array, in which each cell is a run."""
    from meanwise._reduce.kernels.groups import summarize_column

    (row_count, column_count), group_count = rows.values.shape, len(rows.edges) - 1
    others = sorted(set(range(column_count * summarizes)).difference(binned_columns))
    columns, binned_count = np.array([*binned_columns, *others], np.intp), len(binned_columns)
    fields = np.empty((FIELD_COUNT, column_count * summarizes * group_count))
    factors, inverses = (
        rows._replace(values=vector[:, None]).sort_columns(_FIRST_COLUMN)
        if len(vector)
        else _NO_WEIGHTS
        for vector in (chunk.factors, chunk.inverse_weights)
    )
    batch_count = -(-len(columns) // max(VALUES_PER_TASK // row_count, 1))

    def run_batch(batch: slice) -> Bins:
        values, size = rows.sort_columns(columns[batch]), batch.stop - batch.start
        edges = rows.edges
        if chunk.centers is not None:
            matrix = values.reshape(size, len(factors))
            with np.errstate(over="ignore", invalid="ignore"):
                matrix -= chunk.centers.T[columns[batch]].repeat(np.diff(edges), axis=1)
                matrix *= factors
        if size > 1:
            edges = np.append(0, edges[1:] + edges[-1] * np.arange(size)[:, None])
        weights = np.tile(inverses, size) if size > 1 else inverses

        def run_span(span: tuple[int, IndexArray]) -> Bins:
            first, edges = batch.start * group_count + span[0], span[1]
            if summarizes:
                summarize_column(values, edges, fields, first)
            edge_count = max(binned_count * group_count - first, 0) + 1
            return _bin_runs(values, weights, edges[:edge_count], first, previous)

        spans = _split_groups(edges, len(values) if batch_count == 1 else 0)
        return list(chain(*run_tasks(run_span, spans)))

    batches = split_range(len(columns), -(-len(columns) // batch_count))
    bins = list(chain(*run_tasks(run_batch, batches)))
    fields = fields.reshape(FIELD_COUNT, -1, group_count)
    if summarizes and 0 < binned_count < column_count:
        fields = fields[:, np.argsort(columns)]
    return fields.transpose(0, 2, 1), bins


def _bin_runs(
    values: FloatArray, inverse_weights: FloatArray, edges: IndexArray, first: int, previous: Bins
) -> Bins:
    from meanwise._reduce.kernels import groups_bins as kernel

    bins, stop = [], first + len(edges) - 1
    while first < stop:
        # A call ends where the part of `previous` that it starts from does.
        index = bisect_left(previous, first, key=lambda part: part[0, -1])
        seeds = previous[index] if index < len(previous) else _NO_ENTRIES
        call_edges = edges[: int(seeds[0, -1]) - first + 2] if seeds.size else edges
        scratch = np.empty(kernel.SCRATCH_SIZE)
        entries = np.empty((1 + kernel.FIELD_COUNT, kernel.BIN_COUNT + ENTRIES_PER_CALL))
        run_count, size = kernel.bin_runs(
            values, inverse_weights, call_edges, first, seeds, scratch, entries
        )
        bins += [entries[:, :size].copy()] if size else []
        first, edges = first + run_count, edges[run_count:]
    return bins


def _run_by_row(chunk: Chunk, order: IndexArray, edges: IndexArray) -> FloatArray:
    from meanwise._reduce.kernels.groups_simd import summarize_row_major

    values, factors = chunk.values, to_kernel_input(chunk.factors, np.float64)

    def summarize(columns: slice) -> FloatArray:
        x = to_row_major(to_host(values[:, columns]))
        fields = np.empty((FIELD_COUNT, len(edges) - 1, x.shape[1]))
        spans = _split_groups(edges, x.size)
        centers = _NO_WEIGHTS if chunk.centers is None else chunk.centers[:, columns].ravel()
        terms = to_kernel_input(centers, np.float64), factors
        run_tasks(
            lambda span: summarize_row_major(x, order, span[1], fields, span[0], *terms), spans
        )
        return fields

    if _is_kernel_input(values):
        return summarize(slice(None))
    step = max(VALUES_PER_COPY // len(order) // 16 * 16, 16)
    return np.concatenate(list(map(summarize, split_range(values.shape[1], step))), axis=2)
