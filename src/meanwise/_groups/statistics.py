"""The mergeable statistics of groups, and their computation for one block of rows."""

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

import numpy as np

from meanwise._data.factorize import merge_label_sets
from meanwise._data.host import to_host
from meanwise._errors import InputError, Parameter
from meanwise._groups.sketch import Sketch, bin_sketches, merge_sketches, should_bin, to_sketches
from meanwise._groups.weighting import Centering
from meanwise._reduce.engines.base import NO_ROWS, Engine
from meanwise._reduce.engines.group_blocks import (
    bin_block,
    merge_summaries,
    should_use_group_kernels,
    summarize_block,
)
from meanwise._reduce.engines.group_kernels import (
    VALUES_PER_COPY,
    VALUES_PER_TASK,
    Chunk,
    is_row_major,
    read_column,
)
from meanwise._reduce.group_summary import GroupSummary, concatenate_columns
from meanwise._threads import run_tasks, split_range
from meanwise._typing import FloatArray, IndexArray, LabelArray, RealArray

# A result needs about 250 bytes per group and column while it is computed.
MAX_CELL_COUNT = 50_000_000
MAX_PENDING_PARTS = 64
NO_FIRST_ROW = 2**62
VALUES_PER_TILE = 2**16


class GroupedBlock(NamedTuple):
    """A block whose row i is in the group ``labels[codes[i]]``, or is skipped if its code is -1.

    `offset` is the index of its first row in the source.
    """

    engine: Engine
    codes: IndexArray
    labels: LabelArray
    weights: FloatArray | None
    offset: int = 0

    def skip_rows(self, rows: IndexArray) -> "GroupedBlock":
        if not len(rows):
            return self
        codes = self.codes.copy()
        codes[rows] = -1
        return self._replace(codes=codes)

    def sum_by_group(self, values: FloatArray) -> FloatArray:
        return np.bincount(self.codes + 1, values, len(self.labels) + 1)[1:]

    def find_first_rows(self) -> IndexArray:
        first_rows = np.full(len(self.labels) + 1, NO_FIRST_ROW)
        np.minimum.at(first_rows, self.codes, np.arange(len(self.codes)))
        return first_rows[:-1]


class GroupStatistics(NamedTuple):
    """What a pass collects about the groups `labels`.

    Attributes
    ----------
    sums : ndarray of shape (groups, k)
        Sums that involve the weights; k is 0 without weights.
    sketches : dict
        By column. A merge retains the columns that every part has.
    outlier_rows : ndarray
        The indices of the rows that the pass found to be outliers.
    first_rows : ndarray, optional
        The index of each group's first row. It is collected for groups of two columns.
    tiny_peaks : ndarray or float
        Each column's largest standardized residual among the rows of tiny weight.
    """

    labels: LabelArray
    summary: GroupSummary
    sums: FloatArray
    sketches: dict[int, Sketch]
    outlier_rows: IndexArray = NO_ROWS
    first_rows: IndexArray | None = None
    tiny_peaks: FloatArray | float = 0.0

    def select_groups(self, groups: IndexArray) -> "GroupStatistics":
        if np.array_equal(groups, np.arange(len(self.labels))):
            return self
        new_indices = np.full(len(self.labels), -1)
        new_indices[groups] = np.arange(len(groups))
        return self._replace(
            labels=self.labels[groups],
            summary=self.summary.select_groups(groups),
            sums=self.sums[groups],
            first_rows=None if self.first_rows is None else self.first_rows[groups],
            sketches={j: sketch.map_groups(new_indices) for j, sketch in self.sketches.items()},
        )


# Statistics of consecutive rows. Merging waits until it would halve their size.
type PendingParts = tuple[GroupStatistics, ...]


def validate_cell_count(group_count: int, column_count: int) -> None:
    if group_count * column_count > MAX_CELL_COUNT:
        raise InputError(
            Parameter("by"),
            f" gives {group_count:,} groups, and there are {column_count:,} columns. The limit is "
            f"{MAX_CELL_COUNT:,} means. Pass fewer columns at a time, or coarser groups.",
        )


def append_parts(earlier: PendingParts, later: PendingParts) -> PendingParts:
    parts = earlier + later
    lengths = [len(part.labels) for part in parts]
    is_large = sum(lengths) > max(2 * max(lengths), 2**12)
    return (merge_parts(parts),) if is_large or len(parts) > MAX_PENDING_PARTS else parts


def merge_parts(parts: PendingParts) -> GroupStatistics:
    parts = tuple(part for part in parts if len(part.labels)) or parts[:1]
    if len(parts) == 1:
        return parts[0]
    labels, indices = merge_label_sets([part.labels for part in parts])
    validate_cell_count(len(labels), parts[0].summary.extremes.shape[2])
    pairs = list(zip(parts, indices, strict=True))
    sums = np.zeros((len(labels), parts[0].sums.shape[1]))
    first_rows = None if parts[0].first_rows is None else np.full(len(labels), NO_FIRST_ROW)
    for part, groups in pairs:
        sums[groups] += part.sums
        if first_rows is not None and part.first_rows is not None:
            first_rows[groups] = np.minimum(first_rows[groups], part.first_rows)
    sketches = [
        {j: s.map_groups(groups) for j, s in part.sketches.items()} for part, groups in pairs
    ]
    return GroupStatistics(
        labels,
        merge_summaries([part.summary for part in parts], indices, len(labels)),
        sums,
        merge_sketches(sketches, len(labels)),
        np.concatenate([part.outlier_rows for part in parts]),
        first_rows,
        reduce(np.maximum, [part.tiny_peaks for part in parts]),
    )


def compute_weighted_sums(block: GroupedBlock) -> FloatArray:
    """Return each group's sum of weights, then its weighted sum of each column."""
    if block.weights is None:
        return np.empty((len(block.labels), 0))
    sums = block.engine.compute_group_sums(block.codes, len(block.labels), block.weights)
    return np.column_stack([block.sum_by_group(block.weights), sums])


def summarize_residuals(block: GroupedBlock, centering: Centering) -> GroupStatistics:
    """Summarize the weighted residuals r from the centers, in 2 d columns.

    ``r * weight / mean_weights`` is a row's influence on the mean of its group.
    ``r * sqrt(weight / weight_unit)`` has a common variance if weights are exposures.
    The sums are of the squared relative weights.
    """
    assert block.weights is not None
    engine, codes, centers = block.engine, block.codes, centering.centers
    with np.errstate(over="ignore", invalid="ignore"):
        relative_weights = block.weights / centering.mean_weights.take(codes)
        sums = block.sum_by_group(relative_weights * relative_weights)[:, None]
        weights = block.weights / centering.weight_unit
    influence = engine.summarize_group_residuals(codes, centers, relative_weights)
    tiny = np.flatnonzero(weights < centering.tiny_weight)
    tiny, peaks = tiny[codes[tiny] >= 0], np.zeros(engine.column_count)
    parts: list[GroupSummary] = []
    for batch in split_range(len(tiny), VALUES_PER_COPY // engine.column_count):
        rows = tiny[batch]
        groups, tiny_weights = codes[rows], weights[rows, None]
        with np.errstate(over="ignore", invalid="ignore"):
            residuals = to_host(engine.take_rows(rows)) - centers[groups]
            peaks = np.maximum(peaks, abs(residuals * np.sqrt(tiny_weights)).max(axis=0))
            if centering.limits is not None:
                raised = centering.raise_weights(tiny_weights, residuals, centering.limits)
                residuals *= np.where(raised > 0, tiny_weights / np.sqrt(raised), 0)
                parts = [
                    _merge_same_groups([*parts, summarize_block(residuals, groups, len(centers))])
                ]
    codes = block.skip_rows(tiny).codes if parts else codes
    parts.append(engine.summarize_group_residuals(codes, centers, np.sqrt(weights)))
    summary = concatenate_columns([influence, _merge_same_groups(parts)])
    return GroupStatistics(block.labels, summary, sums, {}, tiny_peaks=peaks)


def _merge_same_groups(parts: list[GroupSummary]) -> GroupSummary:
    groups = np.arange(len(parts[0].counts))
    return (
        parts[0] if len(parts) == 1 else merge_summaries(parts, [groups] * len(parts), len(groups))
    )


def build_sketches(
    block: GroupedBlock,
    columns: Iterable[int],
    centering: Centering | None = None,
    source_row_count: int = 0,
) -> dict[int, Sketch]:
    """Sketch the values of `columns`; with `centering`, their products with the weights."""
    if not (columns := list(columns)):
        return {}
    values, group_count = block.engine.values, len(block.labels)
    row_count = int(np.count_nonzero(block.codes >= 0))
    is_binned = should_bin(row_count, group_count, source_row_count)
    if is_binned and centering is None and should_use_group_kernels(row_count * len(columns)):
        bins = bin_block(Chunk(values, block.codes, group_count), columns)
        return to_sketches(bins, columns, group_count)
    rows = np.flatnonzero(block.codes >= 0) if row_count < len(block.codes) else slice(None)
    groups = block.codes[rows].copy()  # The codes may be the caller's own array.
    if centering is not None and block.weights is not None:
        weights = np.maximum(block.weights[rows] / centering.weight_unit, np.finfo(float).tiny)
        inverses = 1 / weights

    copies = {}
    if is_row_major(values) and len(columns) > 1 and not is_binned:
        copies = dict(zip(columns, _transpose_columns(values, columns), strict=True))

    def build_sketch(j: int) -> Sketch:
        column = (copies[j] if copies else read_column(values, j))[rows]
        if centering is None:
            sketch = Sketch(
                groups, column if copies or row_count < len(block.codes) else column.copy()
            )
        else:
            with np.errstate(over="ignore"):
                sketch = Sketch(groups, column * weights, inverses)
            if centering.limits is not None:
                residuals = column - centering.centers[:, j].take(groups)
                raised = centering.raise_weights(weights, residuals, centering.limits[j])
                sketch = sketch._replace(inverse_weights=1 / raised)
        return bin_sketches({j: sketch}, group_count)[j] if is_binned else sketch

    is_large = len(groups) > VALUES_PER_TASK
    sketches = run_tasks(build_sketch, columns) if is_large else map(build_sketch, columns)
    return dict(zip(columns, sketches, strict=True))


def _transpose_columns(values: RealArray, columns: list[int]) -> FloatArray:
    """Return `columns` of row-major `values` as rows, reading each cache line once."""
    out = np.empty((len(columns), len(values)))

    def copy_tile(rows: slice) -> None:
        out[:, rows] = values[rows, columns].T

    run_tasks(copy_tile, split_range(len(values), VALUES_PER_TILE // len(columns)))
    return out
