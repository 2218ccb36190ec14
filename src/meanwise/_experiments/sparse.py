"""Summaries of sparse columns, at a cost that follows the number of stored values."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from meanwise._data.blocks import Matrix
from meanwise._experiments.bounds import MIN_SCALE, TAIL_SIZE
from meanwise._experiments.compilation import should_compile
from meanwise._experiments.moments import allocate_moments
from meanwise._experiments.summary import (
    EMPTY_SLOT,
    ArmSummary,
    compact_summary,
    concatenate_metrics,
    summarize_rows,
)
from meanwise._reduce.kernel_policy import to_kernel_input
from meanwise._threads import map_in_order
from meanwise._typing import IndexArray

VALUES_PER_BATCH = 2**17


def select_columns(matrix: Matrix, columns: IndexArray) -> Matrix:
    """Return the distinct `columns` of a CSR or CSC `matrix`, with sorted indices."""
    if np.array_equal(columns, np.arange(matrix.shape[1])):
        return matrix
    if matrix.format == "csc" or not should_compile():
        selected = matrix[:, columns]
    else:
        from meanwise._experiments.kernels import find_selected_values

        targets = np.full(matrix.shape[1], -1)
        targets[columns] = np.arange(len(columns))
        indices = to_kernel_input(matrix.indices[: matrix.nnz], matrix.indices.dtype)
        found = find_selected_values(indices, targets >= 0)
        fields = matrix.data[found], targets[indices[found]], found.searchsorted(matrix.indptr)
        selected = type(matrix)(fields, (matrix.shape[0], len(columns)))
    selected.sort_indices()
    return selected


def summarize_sparse_columns(
    matrix: Matrix, row_indices: IndexArray | range, selected_columns: IndexArray
) -> ArmSummary:
    """Summarize `selected_columns` of a CSR or CSC `matrix`, at the rows `row_indices`."""
    if isinstance(row_indices, range):
        matrix = select_columns(matrix, selected_columns)
    elif matrix.format == "csr":
        matrix = select_columns(matrix[row_indices], selected_columns)
    else:
        matrix = select_columns(matrix, selected_columns)[row_indices]
    matrix, row_count = matrix.tocsc(), len(row_indices)
    stored_counts = np.diff(matrix.indptr)
    # Where the implicit zeros are a majority and fill a tail, they are the median and the body.
    is_mostly_zero = row_count - stored_counts > max(row_count // 2, 2 * TAIL_SIZE)
    size_classes = np.where(is_mostly_zero, np.ceil(2 * np.log2(stored_counts + TAIL_SIZE)), 0)
    order = np.argsort(size_classes.astype(np.uint8), kind="stable")
    batches = []
    for columns in np.split(order, np.flatnonzero(np.diff(size_classes[order])) + 1):
        length = stored_counts[columns].max() if is_mostly_zero[columns[0]] else row_count
        step = max(VALUES_PER_BATCH // (length + TAIL_SIZE), 1)
        batches += [columns[start : start + step] for start in range(0, len(columns), step)]

    def summarize_batch(columns: IndexArray) -> ArmSummary:
        with np.errstate(all="ignore"):
            if is_mostly_zero[columns[0]]:
                return _summarize_stored_values(matrix, columns, row_indices)
            values = matrix[:, columns].toarray().T.astype(np.float64, copy=False)
            return summarize_rows(lambda rows: values[:, None, rows], row_indices)

    summary = concatenate_metrics(list(map_in_order(summarize_batch, batches)))
    inverse_order = np.argsort(order)
    return summary.map_arrays(lambda field: field[inverse_order])


def _summarize_stored_values(
    matrix: Matrix, columns: IndexArray, row_indices: IndexArray | range
) -> ArmSummary:
    starts = matrix.indptr[columns]
    counts = matrix.indptr[columns + 1] - starts
    slots = np.arange(counts.max())
    # A window that would pass the end of the matrix starts earlier, with its padding first.
    window_starts = np.minimum(starts, matrix.nnz - len(slots))
    is_empty = slots >= (starts - window_starts + counts)[:, None]
    if (window_starts < starts).any():
        is_empty |= slots < (starts - window_starts)[:, None]
    values, indices = (
        sliding_window_view(field, len(slots))[window_starts].astype(dtype, copy=False)
        for field, dtype in ((matrix.data, np.float64), (matrix.indices, np.intp))
    )
    indices = indices if isinstance(row_indices, range) else row_indices[indices]
    np.putmask(values, is_empty, 0)
    np.putmask(indices, is_empty, EMPTY_SLOT)
    zeros, zero_counts = np.zeros((len(columns), 1)), matrix.shape[0] - counts.astype(np.float64)
    summary = ArmSummary(
        center=zeros,
        low=zeros,
        high=zeros,
        scale=zeros + MIN_SCALE,
        tied_count=zero_counts[:, None],
        body=allocate_moments(len(columns), 1)._replace(row_count=zero_counts),
        rows=values[:, None],
        row_indices=indices,
    )
    return compact_summary(summary)
