"""The kinds of the named columns of a frame or file, and the check for repeated identifiers."""

__lazy_modules__ = ["meanwise._io.columns", "pyarrow", "pyarrow.compute"]

import math
import re
from collections.abc import Hashable, Mapping
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from meanwise._data.blocks import Factorized
from meanwise._data.factorize import factorize_labels
from meanwise._data.frames import Frame, collect_lazy_frame, detect_frame_library, get_column_names
from meanwise._data.host import to_host
from meanwise._data.sources.memory import extract_values
from meanwise._data.sources.registry import RowData, is_dask, is_file
from meanwise._errors import Note, Option
from meanwise._io.columns import IDENTIFIER_NAME, ColumnKind

UNIT_NAME = re.compile(
    r"(?i)(device|session|member|student|[ug]u?)id"
    r"|(user|visitor|customer|client|account|patient|participant|subject|player|household)(id)?"
)
ROW_INDEX_NAME = "Unnamed: 0"
HEAD_SIZE = 100
# A random sample of this many times the square root of the row count shows repeats that involve
# a tenth of the rows with a probability above 0.999.
SAMPLE_SIZE_FACTOR = 16
# A column with fewer distinct values labels the experiment or its arms, not its units.
MIN_DISTINCT_IDENTIFIERS = 4
NESTING_FALSE_POSITIVE_RATE = 1e-3


class Kind(Enum):
    """What a column holds. The value describes a column that is no metric."""

    NUMBER = "numbers"
    BOOLEAN = "Booleans"
    IDENTIFIER = "identifiers"
    UNSELECTED = "not selected"
    OTHER = "not numeric"


def classify_columns(x: RowData) -> dict[Hashable, Kind] | None:
    """Return the kind of each column of a frame or `TableFile`, or None if `x` has no names."""
    if is_file(x):
        numeric = set(x.numeric)
        return {name: _classify_file_column(x, name, name in numeric) for name in x.names}
    x = x._meta if is_dask(x) else x
    if (names := get_column_names(x)) is None:
        return None
    library = detect_frame_library(x)
    if library == "pandas":
        codes = [_get_pandas_type_code(x, index, dtype) for index, dtype in enumerate(x.dtypes)]
    elif library == "polars":
        codes = [*map(_get_polars_type_code, x.collect_schema().values())]
    else:
        codes = [*map(_get_arrow_type_code, x.schema.types)]
    return {name: _classify_column(x, name, code) for name, code in zip(names, codes, strict=True)}


def select_columns(x: RowData, names: list[Hashable]) -> RowData:
    """Return the columns `names` of a frame or `TableFile`, without copying them."""
    return x[names] if is_dask(x) or detect_frame_library(x) == "pandas" else x.select(names)


def describe_repeated_identifier(
    x: RowData, kinds: Mapping[Hashable, Kind], arm_column: Hashable
) -> tuple[Note, ...]:
    """Return a warning if an identifier in `kinds` repeats in a sample or the first batch.

    A column of labels with any name is an identifier if its values determine `arm_column`.
    """
    names = [n for n, kind in kinds.items() if kind is Kind.IDENTIFIER and n != ROW_INDEX_NAME]
    others = [n for n, kind in kinds.items() if kind is Kind.OTHER and arm_column is not None]
    if not (names := names + others):
        return ()
    columns = _sample_label_columns(x, [*names, arm_column] if others else names)
    for name in names:
        if (column := columns.get(name)) is None:
            continue
        if kinds[name] is Kind.IDENTIFIER:
            row_count = np.count_nonzero(column.codes >= 0)
            is_repeated = MIN_DISTINCT_IDENTIFIERS <= len(column.labels) < row_count
        else:
            is_repeated = arm_column in columns and _is_nested(column, columns[arm_column])
        if is_repeated:
            text = (
                f"Column {name!r} has repeated values, so the rows may not be independent, and the "
                "p-values may be too small. If it identifies what was randomized, pass "
            )
            return (Note("repeated_identifier", text, Option("unit", name), "."),)
    return ()


def _sample_label_columns(x: RowData, names: list[Hashable]) -> dict[Hashable, Factorized]:
    """Return the same rows of each column in `names` whose values are labels."""
    if is_file(x):
        frame = next(x.batches([], names))
    elif is_dask(x):
        frame = x[names].partitions[0].compute()
    else:
        frame = collect_lazy_frame(select_columns(x, names))
    columns = {}
    for name in names:
        with suppress(TypeError, ValueError):
            columns[name] = Factorized(*factorize_labels(_sample_values(frame[name])))
    return columns


def _is_nested(column: Factorized, arms: Factorized) -> bool:
    """Return whether each label of `column` has one arm, with too many repeats for chance."""
    is_labeled = (column.codes >= 0) & (arms.codes >= 0)
    codes, arm_codes = column.codes[is_labeled], arms.codes[is_labeled]
    label_arms = np.full(len(column.labels), -1)
    label_arms[codes] = arm_codes
    label_count = np.count_nonzero(label_arms >= 0)
    if label_count < MIN_DISTINCT_IDENTIFIERS * max(len(arms.labels), 1):
        return False
    largest_share = np.bincount(arm_codes).max() / len(codes)
    is_significant = largest_share ** (len(codes) - label_count) < NESTING_FALSE_POSITIVE_RATE
    return bool(is_significant and (label_arms[codes] == arm_codes).all())


def _sample_values(column: Frame) -> Frame:
    row_count = len(column)
    sample_size = SAMPLE_SIZE_FACTOR * math.isqrt(row_count)
    if row_count <= 4 * sample_size:
        return column
    indices = np.unique(np.random.default_rng(0).integers(row_count, size=sample_size))
    if detect_frame_library(column) == "pyarrow":
        return pc.take(column, indices)
    return column.iloc[indices] if hasattr(column, "iloc") else column.gather(indices)


def _is_identifier_name(name: Hashable) -> bool:
    return isinstance(name, str) and bool(
        name == ROW_INDEX_NAME or UNIT_NAME.fullmatch(name) or IDENTIFIER_NAME.search(name)
    )


def _classify_column(frame: Frame, name: Hashable, type_code: str) -> Kind:
    """Classify by the name and NumPy's code of the type."""
    if type_code == "b":
        return Kind.BOOLEAN
    if _is_identifier_name(name) and (type_code != "f" or _has_whole_numbers(frame, name)):
        return Kind.IDENTIFIER
    return Kind.NUMBER if type_code in "iuf" else Kind.OTHER


def _has_whole_numbers(frame: Frame, name: Hashable) -> bool:
    """Test the first values, since a missing value turns a column of integers into floats."""
    head = frame.slice(0, HEAD_SIZE) if hasattr(type(frame), "slice") else frame.head(HEAD_SIZE)
    values = to_host(extract_values("x", collect_lazy_frame(head)[name])[0])
    return not (values[np.isfinite(values)] % 1).any()


def _classify_file_column(table: RowData, name: str, is_selected: bool) -> Kind:
    if is_selected:
        return Kind.IDENTIFIER if UNIT_NAME.fullmatch(name) else Kind.NUMBER
    if _is_identifier_name(name):
        return Kind.IDENTIFIER
    return Kind.UNSELECTED if table.get_column_kind(name) is ColumnKind.NUMERIC else Kind.OTHER


def _get_pandas_type_code(frame: Frame, index: int, dtype: Any) -> str:
    if hasattr(dtype, "pyarrow_dtype"):
        return _get_arrow_type_code(dtype.pyarrow_dtype)
    if dtype != np.dtype(object):
        return dtype.kind
    first = next(iter(frame.iloc[:, index].dropna()), None)
    if isinstance(first, bool | np.bool_):
        return "b"
    return "f" if isinstance(first, Real | Decimal) else "O"


def _get_polars_type_code(dtype: Any) -> str:
    return "b" if str(dtype) == "Boolean" else "f" if dtype.is_numeric() else "O"


def _get_arrow_type_code(dtype: "pa.DataType") -> str:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    return "b" if pa.types.is_boolean(dtype) else "f" if any(t(dtype) for t in tests) else "O"
