"""Rows of a Dask array or frame. A pass is a tree of tasks; only summaries leave the workers."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from dask import delayed
from dask.delayed import Delayed

from meanwise._data.arrays import reshape_to_matrix
from meanwise._data.blocks import Block, Factorized
from meanwise._data.factorize import to_python_labels
from meanwise._data.frames import split_columns
from meanwise._data.labels import Labels
from meanwise._data.sources.base import (
    RowColumns,
    RowValues,
    convert_row_values,
    count_row_values,
    format_index,
    is_name,
    slice_row_values,
    validate_row_count,
)
from meanwise._data.sources.memory import extract_values, open_memory_source
from meanwise._errors import InputError, Parameter
from meanwise._typing import IndexArray, LabelArray

# A Dask array, frame or series.
type Collection = Any

MERGE_FAN_IN = 8


@dataclass(frozen=True, slots=True, eq=False)
class DaskSource:
    """A `RowSource` over `partitions`.

    Attributes
    ----------
    columns : RowColumns
        Each column is a list with one entry per partition: its name, its values or a `Delayed`.
    categories : tuple
        Per grouping column, the labels in their declared order. They only order the groups,
        because a partition may have other categories than the metadata state.
    """

    partitions: list[Delayed]
    columns: RowColumns
    labels: Labels
    column_count: int
    categories: tuple[Sequence[object], ...]
    name: str

    def map_reduce[S](
        self, mapper: Callable[[Block], S], merge: Callable[[S, S], S], min_rows: int = 1
    ) -> S:
        schema = self.name, self.labels, self.column_count
        # pure=False overrides the `delayed_pure` setting, under which keys would omit `mapper`.
        reduce_task = delayed(
            partial(_reduce_partition, mapper, merge, min_rows, schema), name="step", pure=False
        )
        merge_task = delayed(partial(_merge_results, merge), name="merge", pure=False)
        tasks = []
        for index, partition in enumerate(self.partitions):
            weights, response, by = self.columns.map_columns(lambda _, parts, k=index: parts[k])  # type: ignore[misc]
            tasks.append(reduce_task(index, partition, weights, response, *by))
        while len(tasks) > 1:
            starts = range(0, len(tasks), MERGE_FAN_IN)
            tasks = [merge_task(tasks[start : start + MERGE_FAN_IN]) for start in starts]
        if (result := tasks[0].compute()) is None:
            raise InputError(f"{self.name} has no rows. Pass at least one.")
        return result

    def estimate_value_count(self) -> None:
        return None

    def format_row_location(self, row_index: int) -> str:
        return format_index(row_index)

    def sort_group_labels(self, column: int, labels: LabelArray) -> tuple[LabelArray, IndexArray]:
        ranks = {label: rank for rank, label in enumerate(self.categories[column])}
        if not ranks:
            return labels, np.arange(len(labels))
        keys = [ranks.get(label, len(ranks)) for label in to_python_labels(labels)]
        return labels, np.argsort(keys, kind="stable")


def open_dask_source(name: str, x: Collection, axis: int | None, columns: RowColumns) -> DaskSource:
    if hasattr(x, "chunks"):
        return _open_array(name, x, axis, columns)
    if axis != 0:
        raise InputError(
            Parameter("axis"), f" is {axis}, but a Dask frame is split by rows. Leave it at 0."
        )
    metadata, named_columns = split_columns(name, x._meta, columns.names)
    values, labels = extract_values(name, metadata)
    # Optimizing each collection separately could fuse its partitions differently.
    is_aligned = any(map(_is_collection, (columns.weights, columns.response, *columns.by)))
    partitions = x.to_delayed(optimize_graph=not is_aligned)

    def split_column(parameter: str, column: RowValues) -> list[RowValues]:
        if is_name(column):
            return [column] * len(partitions)
        if _is_collection(column) and column.npartitions == len(partitions):
            return list(column.to_delayed(optimize_graph=False))
        raise InputError(
            Parameter(parameter),
            " must be split into the same partitions as the Dask frame. Pass the name of the "
            "column that holds it.",
        )

    categories = tuple(
        _get_categories(named_columns[column] if is_name(column) else column)
        for column in columns.by
    )
    split = columns.map_columns(split_column)
    return DaskSource(partitions, split, labels, values.shape[1], categories, name)


def _open_array(name: str, x: Collection, axis: int | None, columns: RowColumns) -> DaskSource:
    import dask.array as da

    split_columns(name, None, columns.names)  # Raises if any column is passed by name.
    if not columns.is_empty or axis != 0 or x.ndim > 2 or math.isnan(sum(x.shape[1:])):
        x = _compute_chunk_sizes(x)
    x, row_shape = reshape_to_matrix(name, x, axis, da)
    x = x.rechunk({1: -1}) if x.numblocks[1] > 1 else x

    def split_column(parameter: str, column: RowValues) -> list[RowValues]:
        if _is_collection(column):
            is_array = hasattr(column, "chunks")
            column = _compute_chunk_sizes(column if is_array else column.to_dask_array())
            validate_row_count(parameter, column.shape[0], name, x.shape[0])
            return list(column.rechunk(x.chunks[:1]).to_delayed().ravel())
        column = convert_row_values(parameter, column)
        validate_row_count(parameter, count_row_values(column), name, x.shape[0])
        spans = pairwise(accumulate(x.chunks[0], initial=0))
        parts = (slice_row_values(column, slice(*span)) for span in spans)
        return [_Literal(part) if isinstance(part, Factorized) else part for part in parts]

    partitions, split = list(x.to_delayed().ravel()), columns.map_columns(split_column)
    categories = tuple(map(_get_categories, columns.by))
    return DaskSource(partitions, split, Labels(shape=row_shape), x.shape[1], categories, name)


class _Literal:
    """A task argument that Dask must not traverse, as it does tuples."""

    def __init__(self, value: Factorized) -> None:
        self.value = value


def _is_collection(column: RowValues) -> bool:
    return hasattr(column, "to_delayed")


def _compute_chunk_sizes(x: Collection) -> Collection:
    """Return `x` with known chunk sizes. If they were unknown, this takes a pass."""
    return x.copy().compute_chunk_sizes() if math.isnan(sum(x.shape)) else x


def _get_categories(column: RowValues) -> Sequence[object]:
    return list(getattr(getattr(column, "dtype", None), "categories", ()))


def _reduce_partition[S](
    mapper: Callable[[Block], S],
    merge: Callable[[S, S], S],
    min_rows: int,
    schema: tuple[str, Labels, int],
    index: int,
    partition: Any,
    weights: RowValues,
    response: RowValues,
    *by: RowValues,
) -> S | None:
    if partition.shape[0] == 0:
        return None
    name, labels, column_count = schema
    by = tuple(column.value if isinstance(column, _Literal) else column for column in by)
    columns = RowColumns(weights, response, by)
    source = open_memory_source(
        name, partition, 0, columns, lambda row: f"index {row} of partition {index}"
    )
    actual, expected = (list(each.get_names_or_indices(0)) for each in (source.labels, labels))
    if source.column_count != column_count or (labels.shape is None and actual != expected):
        raise InputError(
            f"Partition {index} has columns {actual or source.column_count}, but {name} should "
            f"have {expected or column_count}. Give every partition the same columns, in the same "
            "order."
        )
    blocks = (block._replace(key=(index, *block.key)) for block in source.iter_blocks(min_rows))
    return reduce(merge, map(mapper, blocks))


def _merge_results[S](merge: Callable[[S, S], S], results: Iterable[S | None]) -> S | None:
    present = [result for result in results if result is not None]
    return reduce(merge, present) if present else None
