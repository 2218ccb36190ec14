"""A block of rows, and the types that its values can have."""

import sys
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from meanwise._typing import FloatArray, IndexArray, LabelArray, RealArray

# An ndarray, `BFloat16Array`, `FrameColumns`, `NestedRows`, SciPy sparse matrix or Array API array,
# of shape (n, d). These libraries share no base class.
type Matrix = Any
# A 1-D ndarray, or an Arrow array of numbers.
type Column = Any


class Factorized(NamedTuple):
    """Row i has the label ``labels[codes[i]]``, or no label if its code is -1.

    The labels are distinct, and sorted or in the order of their categories.
    """

    codes: IndexArray
    labels: LabelArray

    def slice_rows(self, rows: slice) -> "Factorized":
        return Factorized(self.codes[rows], self.labels)


class Block(NamedTuple):
    """Consecutive rows, at least one.

    Attributes
    ----------
    values : Matrix of shape (n, d)
    weights : ndarray of shape (n,), optional
        Finite and non-negative. In a source, NaN marks a missing weight; an `Aggregation`
        receives 0 in its place.
    group_labels : tuple of Factorized
        One per grouping column. The blocks of one source may have different labels.
    response : ndarray of shape (n,), optional
        The dependent variable of a regression. It may hold NaN or infinity.
    key : tuple of int
        Distinct for each block, and the same in every pass with the same `min_rows`.
    """

    values: Matrix
    weights: FloatArray | None = None
    group_labels: tuple[Factorized, ...] = ()
    response: FloatArray | None = None
    key: tuple[int, ...] = (0,)

    def slice_rows(self, rows: slice, key: tuple[int, ...] = (0,)) -> "Block":
        """Return a view of `rows`."""
        return Block(
            self.values[rows, :],
            None if self.weights is None else self.weights[rows],
            tuple(column.slice_rows(rows) for column in self.group_labels),
            None if self.response is None else self.response[rows],
            key,
        )


@dataclass(frozen=True, slots=True)
class BFloat16Array:
    """A matrix of bfloat16, which NumPy lacks, held as its uint16 bit patterns."""

    bits: NDArray[np.uint16]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.bits.shape

    def __getitem__(self, index: Any) -> "BFloat16Array":
        return BFloat16Array(self.bits[index])


class ChunkTable(NamedTuple):
    """The memory of a frame, in k ranges of rows that each lie within one chunk of every column.

    Attributes
    ----------
    edges : ndarray of shape (k + 1,)
    entries : ndarray of shape (k, d, 4)
        The address, the type code, the null bitmap or 0, and the bit offset in it.
    row_strides : ndarray of shape (d, 4)
        The increase of an entry per row.
    owners : list of Column
        They keep that memory alive.
    """

    edges: IndexArray
    entries: IndexArray
    row_strides: IndexArray
    owners: list[Column]

    def slice_table(self, start: int, stop: int, columns: slice) -> "ChunkTable":
        first, last = self.edges.searchsorted([start + 1, stop])
        entries = self.entries[first - 1 : last, columns].copy()
        row_strides = self.row_strides[columns]
        entries[0] += (start - self.edges[first - 1]) * row_strides
        edges = np.clip(self.edges[first - 1 : last + 1], start, stop) - start
        return ChunkTable(edges, entries, row_strides, self.owners)


@dataclass(slots=True)
class FrameColumns:
    """The columns of a data frame. Slicing copies no values.

    The first engine that needs `chunk_table` sets it, and slices inherit it.
    """

    columns: list[Column]
    chunk_table: ChunkTable | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.columns[0]), len(self.columns)

    def __getitem__(self, index: slice | tuple[slice, slice]) -> "FrameColumns":
        rows, columns = index if isinstance(index, tuple) else (index, slice(None))
        row_count, selected, table = self.shape[0], self.columns[columns], None
        start, stop, step = rows.indices(row_count)
        if self.chunk_table is not None and start < stop and step == 1:
            table = self.chunk_table.slice_table(start, stop, columns)
        if (start, stop, step) != (0, row_count, 1):
            selected = [column[rows] for column in selected]
        return FrameColumns(selected, table)

    def __reduce__(self) -> tuple[type, tuple[list[Column]]]:
        """The addresses in `chunk_table` are not those of a copy."""
        return FrameColumns, (self.columns,)


@dataclass(frozen=True, slots=True)
class NestedRows:
    """Rows that are each stored as several vectors. Slicing copies no values.

    ``leaves[k][i]`` holds the columns from ``edges[k]`` to ``edges[k + 1]`` of row i.
    """

    leaves: list[list[Matrix]]
    edges: list[int]

    @staticmethod
    def from_leaves(leaves: list[list[Matrix]]) -> "NestedRows":
        return NestedRows(
            leaves, list(accumulate((leaf[0].shape[0] for leaf in leaves), initial=0))
        )

    def drop_integer_leaves(self) -> "NestedRows":
        """Return the leaves in which any row has floats, or all leaves if there is none."""
        leaves = [
            leaf
            for leaf in self.leaves
            if any("float" in str(getattr(vector, "dtype", "bfloat16")) for vector in leaf)
        ]
        return self.from_leaves(leaves) if leaves else self

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.leaves[0]), self.edges[-1]

    def __getitem__(self, index: tuple[slice, slice]) -> "NestedRows":
        rows, (start, stop, _) = index[0], index[1].indices(self.edges[-1])
        leaves, edges = [], [0]
        for k in range(bisect_right(self.edges, start) - 1, bisect_left(self.edges, stop)):
            first, last = max(start, self.edges[k]), min(stop, self.edges[k + 1])
            columns = slice(first - self.edges[k], last - self.edges[k])
            vectors, is_whole = (
                self.leaves[k][rows],
                last - first == self.edges[k + 1] - self.edges[k],
            )
            leaves.append(vectors if is_whole else [vector[columns] for vector in vectors])
            edges.append(last - start)
        return NestedRows(leaves, edges)

    def select_rows(self, row_indices: IndexArray, column_step: int = 1) -> "NestedRows":
        """Return a view of some rows, and of every `column_step`-th column."""
        indices, leaves = row_indices.tolist(), []
        for leaf, (start, stop) in zip(self.leaves, pairwise(self.edges), strict=True):
            if (first := -start % column_step) < stop - start:
                vectors = [leaf[i] for i in indices]
                leaves.append(
                    [v[first::column_step] for v in vectors] if column_step > 1 else vectors
                )
        return self.from_leaves(leaves)


def is_sparse(values: object) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and sparse.issparse(values)


def convert_column(column: Column) -> RealArray:
    """Return `column` as an ndarray, with NaN for null."""
    if isinstance(column, np.ndarray):
        return column
    if column.null_count:
        column = column.cast("float64", safe=False)
    return np.asarray(column)
