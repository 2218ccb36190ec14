"""Sketches of the columns of a large sparse or dense matrix, from the kernels."""

from itertools import pairwise

import numpy as np

from meanwise._data.blocks import Matrix
from meanwise._experiments.sketches.sketch import Sketch
from meanwise._experiments.summary import to_index_array
from meanwise._reduce.kernel_policy import to_kernel_input
from meanwise._threads import get_thread_count, map_in_order
from meanwise._typing import FloatArray, IndexArray, RealArray

# The sparse kernel stores counts and row indices in 32 bits.
MAX_ROWS = 2**32 - 1
# Each further type would be compiled separately.
DENSE_TYPES = (np.float64, np.float32, np.int64)
# With fewer rows, the exact median could decide whether the support suffices.
MIN_DENSE_ROWS = 64
MIN_DENSE_COLUMNS = 32
COLUMNS_PER_TASK = 2048
SAMPLE_SIZE = 47


def sketch_sparse_matrix(matrix: Matrix, row_indices: IndexArray | range) -> Sketch:
    """Sketch `row_indices` of a CSR matrix, or all rows of a CSC matrix."""
    from meanwise._experiments.sketches import kernels

    row_count, column_count, field_count = len(row_indices), matrix.shape[1], kernels.FIELD_COUNT
    buffer = np.zeros((column_count + 1) * field_count)
    start = -buffer.ctypes.data // buffer.itemsize % field_count  # Align to cache lines.
    table = buffer[start : start - field_count].reshape(column_count, field_count)
    rows = _to_kernel_rows(row_indices) if matrix.format == "csr" else None
    arrays = (
        to_kernel_input(matrix.indptr, matrix.indptr.dtype),
        to_kernel_input(matrix.indices, matrix.indptr.dtype),
        to_kernel_input(matrix.data, np.float32 if matrix.dtype == np.float32 else np.float64),
    )
    spans = _split_columns(column_count, get_thread_count())
    list(map_in_order(lambda span: kernels.sketch_stored_values(arrays, rows, *span, table), spans))
    sketch = _to_sketch(np.zeros(column_count), table.T)
    # The zeros must be the median, and fill both tails.
    max_count = row_count - max(row_count // 2 + 1, len(sketch.tails))
    return sketch._replace(needs_summary=sketch.needs_summary | (sketch.untied_count > max_count))


def sketch_dense_matrix(values: RealArray, row_indices: IndexArray | range) -> Sketch:
    """Sketch `row_indices` of aligned `values`, about the median of a sample of them."""
    from meanwise._experiments.sketches import kernels

    rows, column_count = _to_kernel_rows(row_indices), values.shape[1]
    sampled_rows = rows[np.linspace(0, len(rows) - 1, SAMPLE_SIZE).astype(np.intp)]
    table, centers = np.empty((kernels.FIELD_COUNT, column_count)), np.empty(column_count)
    strides = values.strides[0] // values.itemsize, values.strides[1] // values.itemsize

    @np.errstate(all="ignore")
    def sketch_columns(span: tuple[int, int]) -> None:
        columns, middle, step = slice(*span), SAMPLE_SIZE // 2, SAMPLE_SIZE // 8
        sample = values[sampled_rows, columns].T.astype(np.float64, order="C")
        sample.sort()
        centers[columns] = sample[:, middle]
        floors = (sample[:, middle + step] - sample[:, middle - step]) / 4
        address, prototype = values[:, columns].ctypes.data, np.empty(0, values.dtype)
        kernels.sketch_dense_columns(
            address, prototype, strides, rows, centers[columns], floors, table, span[0]
        )

    task_count = min(get_thread_count(), column_count // MIN_DENSE_COLUMNS)
    task_count = max(task_count, -(-column_count // COLUMNS_PER_TASK))
    list(map_in_order(sketch_columns, _split_columns(column_count, task_count)))
    return _to_sketch(centers, table)


def _to_kernel_rows(rows: IndexArray | range) -> IndexArray:
    return to_kernel_input(to_index_array(rows), np.intp)


def _split_columns(column_count: int, part_count: int) -> list[tuple[int, int]]:
    return [*pairwise(column_count * part // part_count for part in range(part_count + 1))]


def _to_sketch(centers: FloatArray, fields: FloatArray) -> Sketch:
    """`fields` are the kernels' output, in shape (16, M)."""
    return Sketch._make([centers, fields[:8], *fields[8:14], fields[15] > 0])
