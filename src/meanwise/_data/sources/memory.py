"""Rows in main memory or on a device: arrays, frames, sparse matrices and tensors."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from meanwise._data.alignment import find_label_order
from meanwise._data.arrays import reshape_to_matrix, to_real_array
from meanwise._data.blocks import BFloat16Array, Block, FrameColumns, Matrix, is_sparse
from meanwise._data.frames import (
    collect_lazy_frame,
    detect_frame_library,
    extract_frame_values,
    split_columns,
)
from meanwise._data.host import is_host_dense, to_host
from meanwise._data.labels import Labels
from meanwise._data.sources.base import RowColumns, RowValues, format_index, is_name
from meanwise._errors import InputError
from meanwise._threads import map_in_order
from meanwise._typing import FloatArray, IndexArray, LabelArray

VALUES_PER_BLOCK = 2**23
MIN_PARALLEL_VALUES = 2**20
# Rows with more columns exceed the CPU cache, so engines divide such a block by columns.
WIDE_COLUMN_COUNT = 2**15
MIN_WIDE_BLOCK_ROWS = 256
# Column-major memory is slow to read in shorter runs.
MIN_COLUMN_RUN = 2048


@dataclass(frozen=True, slots=True, eq=False)
class MemorySource:
    """A `RowSource` whose rows are all in `block`.

    Attributes
    ----------
    is_divisible : bool
        If false, every pass reads `block` whole.
    locate_row : callable
        Formats a row's location: its index, or its line in the file that it came from.
    """

    block: Block
    labels: Labels
    name: str = "x"
    is_divisible: bool = True
    locate_row: Callable[[int], str] = format_index

    @property
    def row_count(self) -> int:
        return self.block.values.shape[0]

    @property
    def column_count(self) -> int:
        return self.block.values.shape[1]

    def map_reduce[S](
        self, mapper: Callable[[Block], S], merge: Callable[[S, S], S], min_rows: int = 1
    ) -> S:
        if self.count_blocks(min_rows) == 1:
            return mapper(self.block)
        return reduce(merge, map_in_order(mapper, self.iter_blocks(min_rows)))

    def estimate_value_count(self) -> int | None:
        return self.row_count * self.column_count if is_host_dense(self.block.values) else None

    def format_row_location(self, row_index: int) -> str:
        return self.locate_row(row_index)

    def sort_group_labels(self, column: int, labels: LabelArray) -> tuple[LabelArray, IndexArray]:
        return labels, np.arange(len(labels))

    def replace_weights(self, weights: FloatArray) -> "MemorySource":
        return replace(self, block=self.block._replace(weights=weights))

    def to_single_block(self) -> "MemorySource":
        return replace(self, is_divisible=False)

    def iter_blocks(self, min_rows: int = 1) -> Iterator[Block]:
        if (block_count := self.count_blocks(min_rows)) == 1:
            return iter([self.block])
        edges = [self.row_count * k // block_count for k in range(block_count + 1)]
        spans = enumerate(pairwise(edges))
        return (self.block.slice_rows(slice(*span), (key,)) for key, span in spans)

    def count_blocks(self, min_rows: int = 1) -> int:
        """Return the number of blocks. It does not depend on the number of threads."""
        values = self.block.values
        row_count, column_count = values.shape
        size = row_count * column_count
        if size < MIN_PARALLEL_VALUES or not self.is_divisible:
            return 1
        if not is_host_dense(values):  # The engines for sparse and device arrays divide the work.
            return 1
        if column_count > WIDE_COLUMN_COUNT:
            return max(row_count // max(min_rows, MIN_WIDE_BLOCK_ROWS), 1)
        strides = getattr(values, "strides", (1, 0))
        if isinstance(values, FrameColumns) or strides[0] < strides[1]:
            min_rows = max(min_rows, MIN_COLUMN_RUN)
        count = min(-(-size // VALUES_PER_BLOCK), max(row_count // min_rows, 1))
        return min(count + count % 2, row_count)


def open_memory_source(
    name: str,
    x: Any,
    axis: int | None,
    columns: RowColumns,
    locate_row: Callable[[int], str] = format_index,
) -> MemorySource:
    if not columns.is_empty:
        x, columns = _resolve_columns(name, collect_lazy_frame(x), axis, columns)
    values, labels = extract_values(name, x, axis)
    if 0 in values.shape:
        empty_axis = "columns" if values.shape[1] == 0 else "rows"
        if values.shape[0] == 0 or columns.response is None:  # A regression may have no slopes.
            raise InputError(f"{name} has no {empty_axis}. Pass at least one.")
    return MemorySource(
        columns.build_block(values, name, (0,), locate_row), labels, name, locate_row=locate_row
    )


def extract_values(name: str, x: Any, axis: int | None = 0) -> tuple[Matrix, Labels]:
    """Return the numbers in `x` as a matrix with `axis` as its rows, and the labels of a row."""
    if not isinstance(x, (np.ndarray, list, tuple)):
        if library := detect_frame_library(x):
            return _extract_frame(name, collect_lazy_frame(x), library, axis)
        if is_sparse(x):
            return _extract_sparse(name, x, axis)
        from meanwise._data import devices

        if devices.is_device_array(x):
            x = devices.validate_real_tensor(name, x)
            matrix, row_shape = reshape_to_matrix(name, x, axis, devices.compat.array_namespace(x))
            labels = Labels(shape=row_shape, array_prototype=devices.build_result_prototype(x))
            view = devices.find_host_view(matrix)
            return matrix if view is None else view, labels
    values, row_shape = reshape_to_matrix(name, to_real_array(name, x), axis)
    if values.dtype.kind == "V":
        values = BFloat16Array(values.view(np.uint16))
    return values, Labels(shape=row_shape)


def _resolve_columns(
    name: str, x: Any, axis: int | None, columns: RowColumns
) -> tuple[Any, RowColumns]:
    """Split the named `columns` from `x`, and align pandas series with the rows of `x`."""
    x, named_columns = split_columns(name, x, columns.names) if columns.names else (x, {})

    def resolve_column(parameter: str, column: RowValues) -> RowValues:
        if is_name(column):
            return named_columns[column]
        if axis is None or not detect_frame_library(x) == detect_frame_library(column) == "pandas":
            return column
        row_labels = x.columns if x.ndim == 2 and axis in (1, -1) else x.index
        order = find_label_order(parameter, column.index, row_labels)
        return column if order is None else column.iloc[order]

    return x, columns.map_columns(resolve_column)


def _extract_frame(name: str, x: Any, library: str, axis: int | None) -> tuple[Matrix, Labels]:
    values, labels = extract_frame_values(name, x, library)
    if axis == 0 or (labels.shape == () and axis in (None, -1)):
        return values, labels
    values, row_shape = reshape_to_matrix(name, to_host(values), axis)
    names = x.index if library == "pandas" and axis in (1, -1) else None
    return values, Labels(labels.names if axis == -2 else names, library, row_shape)


def _extract_sparse(name: str, x: Matrix, axis: int | None) -> tuple[Matrix, Labels]:
    is_flat = axis is None or x.ndim == 1
    if not is_flat and (x.ndim != 2 or axis not in (0, 1, -1, -2)):
        raise InputError(
            f"Sparse {name} has shape {x.shape} and axis is {axis}. Pass a 2-D matrix."
        )
    x = x.reshape((-1, 1)) if is_flat else x.T if axis in (1, -1) else x
    x = x if x.format in ("csr", "csc") else x.tocsr()
    to_real_array(name, x.data)
    _validate_sparse_indices(name, x)
    if not x.has_canonical_format:
        x = x.copy()
        x.sum_duplicates()
    return x, Labels(shape=() if is_flat else None)


def _validate_sparse_indices(name: str, x: Matrix) -> None:
    """SciPy's constructors do not check the range of the indices, and kernels do not either."""
    minor_size = x.shape[1 if x.format == "csr" else 0]
    pointers, indices = x.indptr, x.indices
    is_valid = pointers[0] == 0 and pointers[-1] <= min(len(indices), len(x.data))
    if is_valid and (pointers[1:] >= pointers[:-1]).all():
        unsigned = indices[: pointers[-1]].view(f"u{indices.itemsize}")  # Negatives become large.
        if not len(unsigned) or unsigned.max() < minor_size:
            return
    raise InputError(
        f"Sparse {name} has indices or indptr outside its shape, {x.shape}. Rebuild the matrix; "
        f"{name}.check_format() gives the details."
    )
