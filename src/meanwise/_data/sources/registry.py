"""Selection of the `RowSource` for an input. Nothing after `open_source` inspects the input."""

__lazy_modules__ = ["meanwise._data.sources.file", "meanwise._io.table"]

import sys
from collections.abc import Hashable, Sequence
from os import PathLike
from typing import Any

import numpy as np

from meanwise._data.frames import detect_frame_library, get_column_names
from meanwise._data.sources.base import RowColumns, RowSource, RowValues
from meanwise._data.sources.file import open_file_source
from meanwise._data.sources.memory import open_memory_source
from meanwise._io.table import TableFile, scan

# Anything that holds rows: a list, array, tensor, frame, sparse matrix, path or Dask collection.
type RowData = Any


def open_source(
    x: RowData,
    *,
    axis: int | None = 0,
    weights: RowValues = None,
    response: RowValues = None,
    by: Sequence[RowValues] = (),
    name: str = "x",
) -> RowSource:
    """Return the rows of `x`, without copying or reading them.

    Parameters
    ----------
    weights, response : one number per row, or a column name, optional
    by : sequence of columns, each one label per row or a column name
        A column that is passed by name is not among the values. A pandas series is aligned with
        a pandas `x` by label.
    name : str
        The parameter that `x` was passed as, for error messages.
    """
    columns = RowColumns(weights, response, tuple(by))
    if type(x) is np.ndarray and columns.is_empty:
        return open_memory_source(name, x, axis, columns)
    x = _unwrap_collection(x)
    columns = columns.map_columns(lambda _, column: _unwrap_collection(column))
    if is_dask(x):
        from meanwise._data.sources.dask import open_dask_source

        return open_dask_source(name, x, axis, columns)
    columns = columns.map_columns(lambda _, column: column.compute() if is_dask(column) else column)
    return (open_file_source if is_file(x) else open_memory_source)(name, x, axis, columns)


def list_column_names(x: RowData) -> list[Hashable]:
    """Return the names that `open_source` accepts for the columns of `x`."""
    if is_file(x):
        return list((x if isinstance(x, TableFile) else scan(x)).names)
    x = x._meta if is_dask(x) else x
    index_names = x.index.names if detect_frame_library(x) == "pandas" else ()
    return [*(get_column_names(x) or ()), *(name for name in index_names if name is not None)]


def is_file(x: object) -> bool:
    if isinstance(x, str | PathLike):
        return True
    return "meanwise._io.table" in sys.modules and isinstance(x, TableFile)


def is_dask(x: object) -> bool:
    return hasattr(type(x), "__dask_graph__") and hasattr(type(x), "to_delayed")


def _unwrap_collection(x: Any) -> Any:
    """Return the NumPy or Dask array inside a wrapper such as `xarray.DataArray`."""
    if hasattr(type(x), "__dask_graph__") and not is_dask(x):
        return x.data if is_dask(getattr(x, "data", None)) else np.asarray(x)
    return x
