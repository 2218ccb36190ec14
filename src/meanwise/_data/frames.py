"""pandas, polars and Arrow frames as columns of numbers, without a copy."""

__lazy_modules__ = ["pyarrow", "pyarrow.compute"]

import sys
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from meanwise._data.arrays import to_real_array
from meanwise._data.blocks import Column, FrameColumns, Matrix, convert_column
from meanwise._data.labels import Labels
from meanwise._errors import InputError, InputTypeError, format_list
from meanwise._typing import RealArray

# A frame or series of pandas, polars or Arrow. These libraries share no base class.
type Frame = Any

# Up to this many values, converting a frame costs less than viewing each column.
MAX_COPIED_VALUES = 2**18
MAX_LISTED_NAMES = 20

# Any mixture of these converts to a NumPy type that is as exact as float64.
_POLARS_NUMBERS = {"Float64", "Float32", "Int64", "Int32", "Int16", "Int8", "UInt32", "UInt8"}
_FRAME_TYPES = {
    "pandas": ("DataFrame", "Series"),
    "polars": ("DataFrame", "Series", "LazyFrame"),
    "pyarrow": ("Table", "RecordBatch", "Array", "ChunkedArray"),
}


def detect_frame_library(x: object) -> str | None:
    """Return the library of a frame or series, or None for any other `x`."""
    for library, type_names in _FRAME_TYPES.items():
        module = sys.modules.get(library)
        if module and isinstance(x, tuple(getattr(module, name, ()) for name in type_names)):
            return library
    return None


def collect_lazy_frame(x: Any) -> Any:
    """Return the result of a polars lazy frame, and any other `x` unchanged."""
    is_lazy = hasattr(type(x), "collect") and detect_frame_library(x) == "polars"
    return x.collect() if is_lazy else x


def get_column_names(x: Any) -> list[Hashable] | None:
    """Return the names of a frame's columns, or None for any other `x`."""
    if (library := detect_frame_library(x)) is None:
        return None
    if hasattr(type(x), "collect"):
        return list(x.collect_schema())
    attribute = "column_names" if library == "pyarrow" else "columns"
    return list(getattr(x, attribute)) if hasattr(type(x), attribute) else None


def split_columns(
    name: str, frame: Frame, column_names: Sequence[Hashable]
) -> tuple[Frame, dict[Hashable, Frame]]:
    """Return `frame` without `column_names`, and those columns or levels of its pandas index."""
    library, all_names = detect_frame_library(frame), get_column_names(frame)
    columns = {}
    for column in column_names:
        if library == "pandas" and column not in (all_names or ()) and column in frame.index.names:
            columns[column] = frame.index.get_level_values(column)
        else:
            _validate_column_name(name, all_names, column)
            columns[column] = frame[column]
    removed = [column for column in columns if column in (all_names or ())]
    if not (all_names and removed):
        return frame, columns
    if library == "pandas":
        return frame.drop(columns=removed), columns
    if library == "polars":
        return frame[[column for column in all_names if column not in removed]], columns
    return frame.drop_columns(removed), columns


def extract_frame_values(name: str, x: Frame, library: str) -> tuple[Matrix, Labels]:
    """Return the numbers of a frame or series, as an ndarray or `FrameColumns`, and its labels."""
    if library == "pandas":
        return _extract_pandas_values(name, x)
    if (names := get_column_names(x)) is None:
        series_name, column = getattr(x, "name", None), _to_arrow(x)
        if _is_list_type(column.type):
            return _stack_lists(column, series_name or name), Labels(None, library)
        column = _validate_arrow_numbers(column, series_name or name)
        return FrameColumns([column]), Labels([series_name] if series_name else None, library, ())
    if not names:
        return np.empty((len(x), 0)), Labels(names, library)
    is_small = library == "polars" and len(x) * len(names) <= MAX_COPIED_VALUES
    if is_small and _POLARS_NUMBERS.issuperset(map(str, set(x.dtypes))):
        return np.asarray(x.to_numpy(), np.float64), Labels(names, library)
    columns = map(_to_arrow, x.get_columns()) if library == "polars" else x.columns
    return FrameColumns([*map(_validate_arrow_numbers, columns, names)]), Labels(names, library)


def _validate_column_name(name: str, all_names: list[Hashable] | None, column: Hashable) -> None:
    if all_names is None:
        raise InputError(f"{name} has no named columns, so not {column!r}. Pass one value per row.")
    if column not in all_names:
        available = format_list([*map(repr, all_names)], MAX_LISTED_NAMES)
        raise InputError(f"{name} has no column {column!r}. Pass one of its columns: {available}.")
    if (count := all_names.count(column)) > 1:
        raise InputError(f"{name} has {count} columns named {column!r}. Rename all but one.")


def _to_arrow(column: Frame) -> "pa.ChunkedArray":
    if isinstance(column, pa.ChunkedArray | pa.Array):
        return column
    if column.dtype.is_integer() and str(column.dtype).endswith("128"):  # Arrow has no such type.
        column = column.cast(float)
    # `to_arrow` takes four times as long per chunk, and exporting a whole frame rechunks it.
    return pa.chunked_array(column)


def _is_list_type(arrow_type: "pa.DataType") -> bool:
    return hasattr(arrow_type, "value_field")


def _stack_lists(column: "pa.ChunkedArray", name: Hashable) -> RealArray:
    """Return a column with one list per row, such as embeddings, as a matrix. Null rows are NaN."""
    lengths = pc.min_max(pc.list_value_length(column)).as_py()
    if lengths["min"] != lengths["max"]:
        raise InputError(
            f"Column {name!r} is ragged: its rows have lengths from {lengths['min']} to "
            f"{lengths['max']}. Give all rows one length."
        )
    flattened = convert_column(_validate_arrow_numbers(pc.list_flatten(column), name))
    valid_rows = flattened.reshape(len(column) - column.null_count, lengths["max"] or 0)
    if not column.null_count:
        return valid_rows
    matrix = np.full((len(column), valid_rows.shape[1]), np.nan)
    matrix[np.asarray(column.is_valid())] = valid_rows
    return matrix


def _extract_pandas_values(name: str, x: Frame) -> tuple[Matrix, Labels]:
    if x.ndim == 1:
        names, column_name = (None, name) if x.name is None else ([x.name], x.name)
        first = None if _is_numpy_real(x.dtype) else next(iter(x.dropna()), None)
        if isinstance(first, list | tuple | np.ndarray):
            lists = _convert_pandas_to_arrow(x, column_name)
            return _stack_lists(lists, column_name), Labels(None, "pandas")
        return FrameColumns([_convert_series(x, column_name)]), Labels(names, "pandas", shape=())
    labels, dtypes = Labels(x.columns, "pandas"), set(x.dtypes.to_numpy())
    if all(map(_is_numpy_real, dtypes)):
        if x.size <= MAX_COPIED_VALUES:
            return x.to_numpy(np.float64), labels
        # A frame backed by one array returns views; any other returns a new copy each time.
        if len(dtypes) == 1 and np.may_share_memory((head := x.iloc[:1]).values, head.values):
            return x.to_numpy(), labels
    return FrameColumns([_convert_series(series, column) for column, series in x.items()]), labels


def _is_numpy_real(dtype: object) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "fiub"


def _convert_series(series: Frame, name: Hashable) -> Column:
    if _is_numpy_real(series.dtype):
        return series.to_numpy()
    return _validate_arrow_numbers(_convert_pandas_to_arrow(series, name), name)


def _convert_pandas_to_arrow(series: Frame, name: Hashable) -> "pa.Array":
    import pandas as pd

    if isinstance(series.dtype, pd.SparseDtype):
        raise InputTypeError(f"Column {name!r} is sparse. Pass frame.sparse.to_coo() instead.")
    try:
        return pa.array(series)
    except (pa.ArrowInvalid, pa.ArrowTypeError, NotImplementedError, OverflowError) as error:
        invalid = series[series.notna() & ~series.map(pd.api.types.is_number)]
        if not len(invalid) and series.dtype == object:  # Mixed numeric types, or over 64 bits.
            return pa.array(to_real_array(str(name), series.to_numpy()))
        actual = series.dtype
        if len(invalid):
            actual = f"{invalid.iloc[0]!r:.60} at index {invalid.index[0]}"
        raise _build_non_numeric_error(name, actual) from error


def _validate_arrow_numbers(column: "pa.ChunkedArray", name: Hashable) -> Column:
    dtype = column.type
    if pa.types.is_floating(dtype) or pa.types.is_integer(dtype) or pa.types.is_boolean(dtype):
        return column
    if pa.types.is_decimal(dtype) or pa.types.is_null(dtype):
        return column.cast("float64")
    if _is_list_type(dtype):
        raise InputTypeError(f"Column {name!r} holds a list in each row. Pass that column alone.")
    if pa.types.is_dictionary(dtype):
        raise _build_non_numeric_error(name, "categories")
    raise _build_non_numeric_error(name, "text" if "string" in str(dtype) else dtype)


def _build_non_numeric_error(name: Hashable, actual: object) -> InputTypeError:
    return InputTypeError(
        f"Column {name!r} holds {actual}, where real numbers are needed. Convert it, or select "
        "the other columns."
    )
