"""The rows of one block, by cell and by metric. A cell is one arm within one segment."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from meanwise._data.blocks import Block, Factorized, FrameColumns, Matrix, convert_column, is_sparse
from meanwise._data.factorize import combine_columns, to_python_labels
from meanwise._data.host import to_host
from meanwise._errors import InputError, Parameter
from meanwise._experiments.metrics import MetricGroup, MetricSet
from meanwise._typing import BoolArray, FloatArray, IndexArray, LabelArray, RealArray, RowSelector

# The labels of an arm and of a segment. The segment is None if there are no segments.
type CellKey = tuple[Hashable, Hashable]

MAX_ARMS = 2000
MAX_SEGMENTS = 2000
# Up to this many cells, one comparison per cell is faster than sorting the rows.
MAX_SCANNED_CELLS = 6
VALUES_PER_TILE = 2**18


class Cells(NamedTuple):
    """Row i is in the cell ``keys[codes[i]]``, or is not used if its code is -1.

    `codes` is None if all rows are in the only cell. `arms` and `segments` are the distinct labels.
    """

    codes: RealArray | None
    keys: list[CellKey]
    arms: LabelArray
    segments: LabelArray

    def get_codes(self, row_count: int) -> IndexArray:
        return np.zeros(row_count, np.intp) if self.codes is None else self.codes

    def exclude_rows(self, is_excluded: BoolArray) -> "Cells":
        return self._replace(codes=np.where(is_excluded, -1, self.get_codes(len(is_excluded))))

    def list_rows(self, row_count: int) -> dict[CellKey, IndexArray | range]:
        """Return the ascending row indices of each cell that has rows."""
        if self.codes is None:
            return {self.keys[0]: range(row_count)}
        if len(self.keys) <= MAX_SCANNED_CELLS:
            parts = [np.flatnonzero(self.codes == code) for code in range(len(self.keys))]
        else:
            # NumPy uses radix sort for 16-bit keys.
            codes = self.codes.astype(np.int16) if len(self.keys) < 2**15 else self.codes
            edges = np.bincount(self.codes + 1, minlength=len(self.keys) + 1).cumsum()
            parts = np.split(np.argsort(codes, kind="stable"), edges[:-1])[1:]
        return {key: rows for key, rows in zip(self.keys, parts, strict=True) if len(rows)}


def split_labels(block: Block, label_counts: Sequence[int]) -> list[Factorized | None]:
    """Return one column of labels per role, which has `label_counts` of the block's columns."""
    columns, start = [], 0
    for count in label_counts:
        columns.append(
            combine_columns(block.group_labels[start : start + count]) if count else None
        )
        start += count
    return columns


def encode_cells(arms: Factorized | None, segments: Factorized | None, only_arm: str) -> Cells:
    """Return the cells of the rows. Without `arms`, every row is in the arm `only_arm`."""
    arm_labels = np.array([only_arm], object) if arms is None else arms.labels
    segment_labels = np.array([None], object) if segments is None else segments.labels
    validate_label_counts(arm_labels, segment_labels)
    arm_keys, segment_keys = to_python_labels(arm_labels), to_python_labels(segment_labels)
    if arms is not None and segments is not None:
        codes, pairs = combine_columns([arms, segments])
        return Cells(codes, pairs.tolist(), arm_labels, segment_labels)
    keys = [(arm, segment) for arm in arm_keys for segment in segment_keys]
    column = segments if arms is None else arms
    if column is None:
        return Cells(None, keys, arm_labels, segment_labels)
    # Narrow codes make each of the later passes over them cheaper.
    codes = column.codes.astype(np.int8) if len(keys) <= MAX_SCANNED_CELLS else column.codes
    return Cells(codes, keys, arm_labels, segment_labels)


def validate_label_counts(arms: LabelArray, segments: LabelArray) -> None:
    for parameter, noun, labels, limit in (
        ("by", "arm", arms, MAX_ARMS),
        ("segments", "segment", segments, MAX_SEGMENTS),
    ):
        if len(labels) > limit:
            raise InputError(
                Parameter(parameter),
                f" has {len(labels):,} or more distinct labels, too many to be {noun}s: the limit "
                f"is {limit:,}. Pass the column that names each row's {noun}.",
            )


class BlockReader:
    """Reads the columns of `metrics` from a block of any container, as float64."""

    def __init__(self, block: Block, metrics: MetricSet) -> None:
        values = block.values
        self.metrics, self.weights, self.row_count = metrics, block.weights, values.shape[0]
        self.is_sparse = is_sparse(values)
        self.values: Matrix | list[RealArray]
        if isinstance(values, FrameColumns):
            self.values = [*map(convert_column, values.columns)]
        else:
            self.values = values if self.is_sparse else to_host(values)

    @cached_property
    def _sparse_columns(self) -> Matrix:
        return self.values.tocsc()  # type: ignore[union-attr]

    def read_columns(self, columns: IndexArray, rows: RowSelector) -> FloatArray:
        """Return an array of shape (columns, rows), which may be a view of the block."""
        if self.is_sparse:
            return self._sparse_columns[:, columns][rows].toarray().T.astype(np.float64, order="C")
        if isinstance(self.values, list):
            return _gather_columns([self.values[column] for column in columns.tolist()], rows)
        first, count = int(columns[0]), len(columns)
        if count == 1:
            return _gather_columns([self.values[:, first]], rows)
        if (np.diff(columns) == 1).all():
            selected = self.values[rows, first : first + count]
        else:
            selected = self.values[rows if isinstance(rows, slice) else rows[:, None], columns]
        return np.ascontiguousarray(selected.T, np.float64)

    def read_metrics(self, group: MetricGroup, rows: RowSelector) -> FloatArray:
        """Return the capped and weighted columns of `group`, in shape (metrics, width, rows)."""
        values = self.read_columns(group.columns.ravel(), rows).reshape(*group.columns.shape, -1)
        caps, origins = self.metrics.caps, self.metrics.origins
        is_unmodified = self.weights is None and not self.metrics.modifies_values
        if is_unmodified and group.is_ratio == group.has_denominator:
            return values
        is_completed = group.is_ratio and not group.has_denominator
        values = np.insert(values, 1, 1.0, axis=1) if is_completed else values.copy()
        if caps is not None:
            np.minimum(values[:, 0], caps[group.indices, None], out=values[:, 0])
        if origins is not None and group.is_ratio:
            values[:, 0] -= origins[group.indices, None] * values[:, 1]
        if self.weights is not None:
            values[:, :2] *= self.weights[rows]
        return values

    def find_column_views(self, group: MetricGroup) -> list[list[FloatArray]] | None:
        """Return the columns of each metric, if all of them can be read without a copy."""
        is_modified = self.metrics.modifies_values or self.weights is not None
        if self.is_sparse or is_modified or group.is_ratio != group.has_denominator:
            return None
        columns = self.values if isinstance(self.values, list) else self.values.T
        views = [[columns[index] for index in metric] for metric in group.columns.tolist()]
        are_usable = (c.dtype == np.float64 and c.flags.c_contiguous for m in views for c in m)
        return views if all(are_usable) else None

    def find_non_finite_rows(self) -> BoolArray:
        """Return whether each row has NaN or infinity in a column of any metric."""
        columns = np.unique(np.concatenate([g.columns.ravel() for g in self.metrics.groups]))
        is_non_finite = np.zeros(self.row_count, np.bool_)
        if self.is_sparse:
            matrix = self._sparse_columns[:, columns]
            is_non_finite[matrix.indices[~np.isfinite(matrix.data)]] = True
            return is_non_finite
        step = max(VALUES_PER_TILE // len(columns), 1)
        for start in range(0, self.row_count, step):
            rows = slice(start, start + step)
            is_non_finite[rows] = ~np.isfinite(self.read_columns(columns, rows)).all(0)
        return is_non_finite


def _gather_columns(columns: Sequence[RealArray], rows: RowSelector) -> FloatArray:
    if isinstance(rows, slice):
        return np.array([column[rows] for column in columns], np.float64)
    values = np.empty((len(columns), len(rows)))
    for column, target in zip(columns, values, strict=True):
        if column.dtype == np.float64 and column.flags.c_contiguous:
            column.take(rows, out=target, mode="clip")  # The default mode copies `target`.
        else:
            target[:] = column[rows]
    return values
