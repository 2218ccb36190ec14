"""Interpretation of `by`: one or several columns, each a name or one label per row."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from meanwise._data.factorize import (
    combine_columns,
    factorize_labels,
    to_object_array,
    to_python_labels,
)
from meanwise._data.frames import (
    collect_lazy_frame,
    detect_frame_library,
    get_column_names,
    split_columns,
)
from meanwise._data.sources.base import RowSource, RowValues, is_name
from meanwise._data.sources.memory import MemorySource
from meanwise._data.sources.registry import RowData, is_dask, list_column_names, open_source
from meanwise._errors import InputError, InputTypeError, Parameter
from meanwise._typing import IndexArray, LabelArray

# A longer list is read as one label per row.
MAX_GROUPING_COLUMNS = 32


def open_grouped_source(
    x: RowData, by: Any, *, weights: RowValues = None
) -> tuple[RowSource, tuple[str, ...]]:
    """Return the rows of `x` with their groups, and the names of the grouping columns.

    One grouping column without a name gives no names.
    """
    x, columns, names = resolve_grouping_columns(x, by)
    source = open_source(x, by=columns, weights=weights)
    if isinstance(source, MemorySource) and len(columns) > 1:  # Once, rather than per block.
        combined = combine_columns(source.block.group_labels)
        source = replace(source, block=source.block._replace(group_labels=(combined,)))
    return source, names


def resolve_grouping_columns(
    x: RowData, by: Any
) -> tuple[RowData, Sequence[RowValues], tuple[str, ...]]:
    """Return `x`, the columns of `by` in the form that `open_source` takes, and their names."""
    is_indexable = hasattr(by, "__getitem__") or hasattr(by, "shape")
    if isinstance(by, Mapping) or not (is_name(by) or is_indexable):
        raise InputTypeError(
            Parameter("by"), f" is {by!r:.60}. Pass a column's name, or one label per row."
        )
    x = collect_lazy_frame(x)
    if isinstance(by, tuple) and _is_multilevel_name(x, by):
        x, named_columns = split_columns("x", x, [by])
        return x, [named_columns[by]], ()
    columns = _find_listed_columns(x, by) or [by]
    if len(columns) == 1:
        return x, columns, () if (name := _find_name(columns[0])) is None else (name,)
    names = tuple(_find_name(column) or f"group_{k}" for k, column in enumerate(columns))
    if len(set(names)) < len(names):
        raise InputError(
            Parameter("by"), f" lists the columns {list(names)}. Pass each name only once."
        )
    return x, columns, names


def sort_groups(
    source: RowSource, labels: LabelArray, column_count: int
) -> tuple[LabelArray, IndexArray]:
    """Return the merged `labels` of `column_count` columns in their final type, and their order."""
    if column_count <= 1 or isinstance(source, MemorySource):
        return source.sort_group_labels(0, labels)
    levels, ranks = [], []
    for column, level in enumerate(zip(*labels, strict=True)):
        codes, distinct = factorize_labels(list(level))
        distinct, order = source.sort_group_labels(column, distinct)
        levels.append(to_python_labels(distinct[codes]))
        ranks.append(np.argsort(order)[codes])
    return to_object_array(list(zip(*levels, strict=True))), np.lexsort(ranks[::-1])


def _find_listed_columns(x: RowData, by: Any) -> Sequence[RowValues] | None:
    """Return the columns or names that `by` lists, or None if it is one column or one name."""
    if (column_names := get_column_names(by)) is not None:
        return [by[name] for name in column_names]
    shape: Any = (len(by),) if isinstance(by, list | tuple) else getattr(by, "shape", ())
    if detect_frame_library(by) or is_dask(by):
        return None
    if len(shape) != 1 or not 0 < shape[0] <= MAX_GROUPING_COLUMNS:
        return None
    items = list(by)
    if any(detect_frame_library(item) or getattr(item, "ndim", 0) == 1 for item in items):
        return items
    names = list_column_names(x)
    matches = [isinstance(item, str | Integral) and item in names for item in items]
    if all(matches) and all(isinstance(item, str) for item in items) and len(items) <= len(names):
        return items
    if detect_frame_library(x) and len(items) != len(x):
        return items if any(matches) else None
    is_streamed = bool(names) and not detect_frame_library(x)
    are_distinct_strings = len({item for item in items if isinstance(item, str)}) == len(items)
    return items if is_streamed and are_distinct_strings else None


def _is_multilevel_name(x: RowData, by: tuple[Hashable, ...]) -> bool:
    """Return whether `by` names one column of a pandas frame with several column levels."""
    return all(map(np.isscalar, by[:MAX_GROUPING_COLUMNS])) and by in (get_column_names(x) or ())


def _find_name(column: RowValues) -> str | None:
    if is_name(column):
        return str(column)
    name = None if hasattr(column, "chunks") else getattr(column, "name", None)
    return name if isinstance(name, str) and name else None
