"""Training rows and new rows as a `RowSource`, with the categorical columns as group labels."""

__lazy_modules__ = ["meanwise._io.table"]

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from meanwise._data.alignment import to_float_array
from meanwise._data.arrays import to_real_array
from meanwise._data.blocks import is_sparse
from meanwise._data.frames import Frame, collect_lazy_frame, detect_frame_library, get_column_names
from meanwise._data.labels import Labels
from meanwise._data.sources.base import RowSource, RowValues, is_name
from meanwise._data.sources.memory import MemorySource
from meanwise._data.sources.registry import RowData, is_dask, is_file, open_source
from meanwise._errors import InputError, InputTypeError, Parameter, format_list
from meanwise._io.table import TableFile, scan

MAX_DENSE_VALUES = 10**8


class Predictors(NamedTuple):
    """The order of a file's predictor columns, and those among them that are factors."""

    names: Sequence[Hashable]
    categorical: Sequence[Hashable]


class Schema(NamedTuple):
    """The predictor columns in input order. The columns of an array are named by index."""

    columns: list[Hashable]
    factors: list[Hashable]
    has_names: bool
    library: str | None

    @property
    def numeric(self) -> list[Hashable]:
        return [c for c in self.columns if c not in self.factors] if self.factors else self.columns


def open_training_rows(
    X: RowData, y: RowValues, weights: RowValues, predictors: Predictors | None
) -> tuple[RowSource, Schema]:
    """Open `X`. Without `predictors`, the columns of text or categories are the factors."""
    if y is None:
        raise InputTypeError(Parameter("y"), " is None. Pass one value per row, or a column name.")
    X, names = _to_table(X)
    if (
        is_sparse(X)
        and X.ndim == 2
        and min(X.shape[0], 4 * X.shape[1]) * X.shape[1] > MAX_DENSE_VALUES
    ):
        raise InputError(
            f"Sparse X has shape {X.shape}, and its fit needs a dense matrix of more than "
            f"{MAX_DENSE_VALUES:,} values. Pass at most 5,000 columns."
        )
    reserved = [column for column in (y, weights) if is_name(column)]
    if is_file(X):
        reserved = [X.resolve_column(str(column)) for column in reserved]
    elif isinstance(weights, int | float | np.number) and weights not in (names or ()):
        weights = np.full(np.shape(X)[0], weights)
    if predictors is None:
        categorical = find_categorical_columns(X) if names else []
    else:
        names, categorical = map(list, predictors)
    factors = [column for column in categorical if column not in reserved]
    source = _open_rows("X", X, response=_flatten_response(y), weights=weights, by=factors)
    numeric = source.labels.names
    if names is None:
        return source, Schema(list(range(source.column_count)), [], False, None)
    used = {*factors, *(() if numeric is None else numeric)}
    columns = [column for column in names if column in used]
    if not factors and numeric is not None:
        columns = list(numeric)
    elif is_file(X):  # The numeric columns of a file come in the order of its `columns` option.
        ordered = iter(() if numeric is None else numeric)
        columns = [column if column in factors else next(ordered) for column in columns]
    library = detect_frame_library(X._meta if is_dask(X) else X)
    return source, Schema(columns, [c for c in columns if c in factors], True, library)


def open_new_rows(X: RowData, schema: Schema) -> tuple[RowSource, Labels]:
    """Open the columns of `schema` in `X`, by name if both have names, and return row labels."""
    library, numeric = detect_frame_library(X), schema.numeric
    if library == "pandas" and X.ndim == 1 and _is_labeled_row(X, schema):
        X = X.to_frame().T.infer_objects()
    labels = Labels(X.index if library == "pandas" else None, library)
    X, names = _to_table(X, promotes_series=False)
    if names is not None and schema.has_names:
        X = _select_columns(X, names, schema)
        response = None if numeric else np.zeros(len(X))  # A source needs one numeric column.
        return _open_rows("X_new", X, response=response, by=schema.factors), labels
    if schema.factors:
        raise InputTypeError(
            Parameter("X_new"), " must be a frame or a file, as the model has categorical columns."
        )
    if names is None and len(numeric) > 1 and not is_dask(X) and np.ndim(X) == 1:
        X, labels = to_float_array("X_new", X)[None], Labels()
    source = _open_rows("X_new", X, response=None if numeric else np.zeros(np.shape(X)[0]))
    if source.column_count != len(numeric):
        raise InputError(
            Parameter("X_new"),
            f" has {source.column_count:,} columns, but the model has {len(numeric):,}. Pass the "
            "training columns, in the same order.",
        )
    return source, labels


def find_categorical_columns(X: RowData) -> list[Hashable]:
    """Return the columns of a frame or file that hold text or categories."""
    if is_file(X):
        return [name for name in X.names if X.has_labels(name)]
    native = X._meta if is_dask(X) else X
    if get_column_names(native) is None:
        return []
    if detect_frame_library(native) == "pandas" and all(
        dtype.kind in "fiub" for dtype in set(native.dtypes.to_numpy())
    ):
        return []
    import narwhals.stable.v2 as nw

    frame = nw.from_native(native)

    def is_categorical(name: str, dtype: object) -> bool:
        if dtype == nw.Object:
            return not len(frame) or any(isinstance(v, str) for v in frame[name].to_list())
        return dtype in (nw.String, nw.Categorical, nw.Enum)

    return [name for name, dtype in frame.schema.items() if is_categorical(name, dtype)]


def _to_table(X: RowData, *, promotes_series: bool = True) -> tuple[RowData, list[Hashable] | None]:
    """Return `X` in a form whose rows can be sliced, and its column names if it has any."""
    if type(X) is np.ndarray:
        return (X if X.ndim else X[None]), None
    if is_file(X):
        table = X if isinstance(X, TableFile) else scan(X)
        return (table, list(table.names)) if table.array is None else (table.array, None)
    if is_sparse(X):
        return X.tocsr(), None
    if isinstance(X, list | tuple | int | float | np.number):
        return np.atleast_1d(to_real_array("X" if promotes_series else "X_new", X)), None
    X = collect_lazy_frame(X)
    if promotes_series and hasattr(type(X), "to_frame") and getattr(X, "name", None):
        X = X.to_frame()
    names = get_column_names(X._meta if is_dask(X) else X)
    if names is not None and len(set(names)) < len(names):
        raise InputError("The frame has repeated column names. Make them unique.")
    return X, names


def _open_rows(name: str, X: RowData, **columns: Any) -> RowSource:
    source = open_source(X, name=name, **columns)
    if len(source.labels.shape or ()) > 1:
        raise InputError(Parameter(name), f" has shape {np.shape(X)}. Pass a 2-D array.")
    # BLAS already uses every core within one block.
    return replace(source, is_divisible=False) if isinstance(source, MemorySource) else source


def _flatten_response(y: RowValues) -> RowValues:
    """Return a `y` of shape (n, 1) as a vector."""
    if isinstance(y, list | tuple):
        y = to_float_array("y", y)
    if getattr(y, "shape", ())[1:] != (1,):
        return y
    if hasattr(type(y), "iloc"):
        return y.iloc[:, 0]
    return y[:, 0] if is_dask(y) else to_float_array("y", y)[:, 0]


def _is_labeled_row(series: Frame, schema: Schema) -> bool:
    """Return whether a pandas series is indexed by column name, as ``X.iloc[0]`` is."""
    has_several = schema.has_names and len(schema.columns) > 1
    return has_several and not set(schema.columns).isdisjoint(series.index)


def _select_columns(X: RowData, names: list[Hashable], schema: Schema) -> RowData:
    present, numeric = set(names), schema.numeric
    if missing := [repr(column) for column in schema.columns if column not in present]:
        raise InputError(
            Parameter("X_new"),
            f" is missing the columns {format_list(missing)}, which the model was fitted on.",
        )
    if is_file(X):
        return X.select(numeric) if numeric else X.to_arrow([], schema.factors)
    if names != schema.columns:
        is_arrow = detect_frame_library(X) == "pyarrow"
        X = X.select(schema.columns) if is_arrow else X[schema.columns]
    return X.compute() if is_dask(X) and not numeric else X
