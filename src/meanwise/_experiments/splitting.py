"""The division of rows into those that are summed and those that are retained."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from meanwise._experiments.bounds import Bounds
from meanwise._experiments.compilation import should_compile
from meanwise._experiments.moments import Moments, add_moments, allocate_moments, compute_moments
from meanwise._reduce.kernel_policy import to_kernel_input
from meanwise._typing import FloatArray, IndexArray, RowSelector

# BLAS starts threads for the dot products of longer rows.
ROWS_PER_TILE = 8192
VALUES_PER_KERNEL_CALL = 2**17

# Returns the given rows of an arm in shape (metrics, p, rows).
type RowReader = Callable[[RowSelector], FloatArray]


class RetainedRows(NamedTuple):
    """Rows of shape (R, p), sorted by `metric_indices`, each with its index."""

    metric_indices: IndexArray
    row_indices: IndexArray
    rows: FloatArray


# The moments and the ties at the center of the rows within the bounds, and the other rows.
type Split = tuple[Moments, FloatArray, RetainedRows]


def split_rows(values: FloatArray, row_count: int | IndexArray, bounds: Bounds) -> Split:
    """Split `values` of shape (M, p, slots), of which all but `row_count` slots are empty."""
    metric_count, width, slot_count = values.shape
    if should_compile():
        from meanwise._experiments.kernels import split_rows as split_compiled

        moments, untied_counts = allocate_moments(metric_count, width), np.zeros(values.shape[:2])
        values = to_kernel_input(values, np.float64)
        indices = split_compiled(values, np.array(bounds), *moments[1:], untied_counts)
        metric_indices, slots = np.divmod(indices, slot_count)
    else:
        center, low, high, scale = (field[..., None] for field in bounds)
        is_outside = values < low
        is_outside |= values > high
        is_retained = is_outside.any(axis=1) if width > 1 else is_outside
        metric_indices, slots = np.divmod(is_retained.ravel().nonzero()[0], slot_count)
        deviations = values - center
        deviations *= 1 / scale
        deviations[metric_indices, :, slots] = 0
        moments, untied_counts = compute_moments(deviations), np.add.reduce(deviations != 0, -1)
    body_count = moments.row_count
    body_count += row_count - np.bincount(metric_indices, minlength=metric_count)
    retained = RetainedRows(metric_indices, slots, values[metric_indices, :, slots])
    return moments, body_count[:, None] - untied_counts, retained


def split_tiles(read_rows: RowReader, row_count: int, bounds: Bounds) -> Split:
    """Split `row_count` rows, of which only one tile at a time is in memory."""
    body, parts = allocate_moments(*bounds.center.shape), []
    tied_count, step = np.zeros_like(bounds.center), ROWS_PER_TILE
    if should_compile():
        step = max(VALUES_PER_KERNEL_CALL // bounds.center.size, step)
    for start in range(0, row_count, step):
        values = read_rows(slice(start, start + step))
        moments, ties, part = split_rows(values, values.shape[-1], bounds)
        body, tied_count = add_moments(body, moments), tied_count + ties
        parts.append(part._replace(row_indices=part.row_indices + start))
    fields = [*map(np.concatenate, zip(*parts, strict=True))]
    order = np.argsort(fields[0], kind="stable")
    return body, tied_count, RetainedRows(*(field[order] for field in fields))
