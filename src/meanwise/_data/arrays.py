"""Lists and NumPy arrays as real matrices, or an error that locates the invalid element."""

import math
import sys
from collections.abc import Iterator, Mapping, Sequence, Set
from decimal import Decimal
from numbers import Integral, Real
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from meanwise._data.blocks import Matrix
from meanwise._data.host import from_device, is_device_type
from meanwise._errors import InputError, InputTypeError, Option, Parameter
from meanwise._typing import FloatArray, RealArray


def to_real_array(name: str, x: Any) -> RealArray:
    """Return `x` as an ndarray of real numbers, with NaN for None and for masked elements."""
    if type(x) is np.ndarray and x.dtype.kind in "fiub":
        return x
    if isinstance(x, np.ma.MaskedArray):
        data = to_real_array(name, x.data)
        return np.where(x.mask, np.nan, data) if np.ma.is_masked(x) else data
    _validate_container(name, x)
    if isinstance(x, list | tuple) and _has_rows_to_convert(x):
        x = [_convert_row(name, row) for row in x]
    try:
        array = np.asarray(x)
    except ValueError as error:
        raise InputError(
            Parameter(name), f" is ragged: {_describe_ragged_rows(x)}. Give all rows one shape."
        ) from error
    if array.dtype.kind in "fiub" or array.dtype.name == "bfloat16":
        return array
    if array.dtype.name.startswith("float8"):
        return array.astype(np.float32)
    if array.dtype.kind == "c":
        raise InputTypeError(
            Parameter(name), " is complex. Pass its real and imaginary parts as columns."
        )
    if array.dtype.kind not in "OUST":
        raise InputTypeError(
            Parameter(name),
            f" has dtype {array.dtype}, which is not a real number. Convert it to numbers in a "
            "unit of your choice, one column per quantity.",
        )
    return _convert_objects(name, np.asarray(x, dtype=object))


def to_float_vector(name: str, x: object) -> FloatArray:
    """Return a sequence, series or array of any library as a vector that kernels can read."""
    vector = np.require(to_real_array(name, from_device(x)), np.float64, ["C", "A", "W", "E"])
    if vector.ndim != 1:
        raise InputError(
            Parameter(name), f" has shape {vector.shape}. Pass a flat sequence of numbers."
        )
    return vector


def is_null(value: object) -> bool:
    """Return whether `value` is None, pandas' NA or NumPy's masked constant."""
    pandas_na = getattr(sys.modules.get("pandas"), "NA", None)
    return value is None or value is pandas_na or value is np.ma.masked


def reshape_to_matrix(
    name: str, x: Matrix, axis: int | None, xp: ModuleType = np
) -> tuple[Matrix, tuple[int, ...] | None]:
    """Return `x` with `axis` as its rows, and the shape of one row unless that is (d,)."""
    if x.ndim == 0:
        raise InputError(
            Parameter(name), " is a single value. Pass a sequence, with one entry per observation."
        )
    if axis is None:
        return xp.reshape(x, (-1, 1)), ()
    if not isinstance(axis, (int, Integral)):
        raise InputTypeError(
            Parameter("axis"),
            f" is {axis!r}. Pass one whole number, or ",
            Option("axis", None),
            " to pool all values.",
        )
    if axis != 0:
        if not -x.ndim <= axis < x.ndim:
            raise InputError(
                Parameter("axis"),
                f" is {axis}, but {name} has only {x.ndim} axes. Pass one of them.",
            )
        x = xp.moveaxis(x, axis, 0)
    if x.ndim == 2:
        return x, None
    if x.ndim == 1:
        return x[:, None], ()
    row_shape = tuple(x.shape[1:])
    return xp.reshape(x, (x.shape[0], math.prod(row_shape))), row_shape


def _validate_container(name: str, x: object) -> None:
    if isinstance(x, Mapping):
        problem = " is a mapping. Pass a data frame, or an array with one row per observation."
    elif isinstance(x, Set):
        problem = " is a set, which has lost any repeated values. Pass a list."
    elif isinstance(x, Iterator):
        problem = (
            " can be read only once. Pass a list of its rows, or pass its batches to "
            "meanwise.MeanAccumulator."
        )
    else:
        return
    raise InputTypeError(Parameter(name), problem)


def _should_convert_type(row_type: type) -> bool:
    """Return whether `np.asarray` would drop the mask of such a row, or could not read it."""
    return issubclass(row_type, np.ma.MaskedArray) or is_device_type(row_type)


def _has_rows_to_convert(rows: Sequence[object]) -> bool:
    return any(map(_should_convert_type, set(map(type, rows))))


def _convert_row(name: str, row: object) -> object:
    return to_real_array(name, from_device(row)) if _should_convert_type(type(row)) else row


def _convert_objects(name: str, objects: NDArray[np.object_]) -> RealArray:
    if objects.ndim == 1 and all(isinstance(row, list | tuple | np.ndarray) for row in objects):
        return to_real_array(name, objects.tolist())

    def format_element(flat_index: int) -> str:
        index = [int(i) for i in np.unravel_index(flat_index, objects.shape)]
        return f"{name}{index}" if index else name

    numbers = np.full(objects.size, np.nan)
    for flat_index, value in enumerate(objects.flat):
        if isinstance(value, Real | Decimal | np.bool_):
            try:
                numbers[flat_index] = value
            except OverflowError:
                raise InputError(
                    f"{format_element(flat_index)} exceeds the largest float, about 1.8e308. "
                    "Divide the values by a constant."
                ) from None
        elif not is_null(value):
            raise InputTypeError(
                f"{format_element(flat_index)} is {value!r:.60}, which is not a real number. "
                "Convert it, or exclude its column."
            )
    return numbers.reshape(objects.shape)


def _describe_ragged_rows(rows: Sequence[Any]) -> str:
    lengths = [len(row) if hasattr(row, "__len__") else None for row in rows]
    for index, length in enumerate(lengths):
        if length != lengths[0]:
            first, other = (
                "a scalar" if size is None else f"length {size}" for size in (lengths[0], length)
            )
            return f"row 0 has {first}, but row {index} has {other}"
    return "its rows hold sequences of different lengths"
