"""Arguments that accompany the data, as validated float arrays in the order of its labels."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from meanwise._data.arrays import to_real_array
from meanwise._data.blocks import is_sparse
from meanwise._data.frames import collect_lazy_frame, detect_frame_library, extract_frame_values
from meanwise._data.host import from_device, to_host
from meanwise._data.labels import Labels
from meanwise._errors import InputError, InputTypeError, MissingValueError, Parameter
from meanwise._typing import BoolArray, FloatArray, IndexArray


def to_float_array(name: str, value: Any) -> FloatArray:
    """Return `value` as float64 of any shape, with NaN for missing values. It may be a view."""
    if type(value) is np.ndarray and value.dtype == np.float64:
        return value
    if isinstance(value, float):
        return np.array(value)
    if is_sparse(value):
        raise InputTypeError(Parameter(name), f" is sparse. Pass {name}.toarray().")
    if library := detect_frame_library(value):
        matrix, labels = extract_frame_values(name, collect_lazy_frame(value), library)
        value = to_host(matrix)[:, 0] if labels.shape == () else to_host(matrix)
    return np.asarray(to_real_array(name, from_device(value)), np.float64)


def validate_elements(
    name: str,
    is_valid: BoolArray | np.bool_,
    values: FloatArray,
    requirement: str,
    remedy: str = "",
    *,
    error_type: type[InputError] = InputError,
) -> None:
    """Raise an error that locates the first of `values` where `is_valid` is false."""
    if is_valid.all():
        return
    invalid = np.argwhere(np.atleast_1d(~is_valid))
    first_value, first_index = np.atleast_1d(values)[tuple(invalid[0])], invalid[0]
    raise error_type(
        Parameter(name),
        f" must be {requirement}, but {len(invalid):,} of its values are not; the first is "
        f"{first_value} at index {', '.join(map(str, first_index))}. {remedy}".rstrip(),
    )


def validate_finite(name: str, values: FloatArray) -> FloatArray:
    remedy = "Remove or fill the missing (NaN) and infinite values."
    is_finite = np.isfinite(values)
    validate_elements(name, is_finite, values, "finite", remedy, error_type=MissingValueError)
    return values


def extract_labels(value: Any, names: Any = None) -> Labels:
    """Return the labels of the vector `value`: `names` if given, or else its pandas index."""
    library = detect_frame_library(value)
    if names is None:
        return Labels(value.index if library == "pandas" else None, library)
    is_pandas = type(names).__module__.partition(".")[0] == "pandas"  # Includes an Index.
    library = "pandas" if is_pandas else detect_frame_library(names) or library
    if library == "pandas":
        import pandas as pd

        return Labels(pd.Index(names, tupleize_cols=False), library)
    return Labels(names.to_pylist() if hasattr(names, "to_pylist") else list(names), library)


def split_mapping(value: Any) -> tuple[Any, list[Hashable] | None]:
    """Return the values and the keys of a mapping, or any other `value` and None."""
    return (list(value.values()), list(value)) if isinstance(value, Mapping) else (value, None)


def find_label_order(name: str, index: Any, expected: Sequence[Hashable]) -> IndexArray | None:
    """Return the indices that put the pandas `index` in the order of `expected`, unless it is."""
    if list(index) == expected if isinstance(expected, list) else index.equals(expected):
        return None
    if index.is_unique and len(index) == len(expected):
        order = index.get_indexer(expected)
        if order.min() >= 0 and np.bincount(order).max() == 1:
            return order
    raise _build_mismatch_error(name, index, expected)


def align_to_labels(
    name: str, value: Any, labels: Labels, axes: tuple[int, ...] = (0,)
) -> FloatArray:
    """Return `value` as floats. If it is labeled and so is the data, reorder `axes` to match."""
    if isinstance(value, Mapping) and labels.names is not None:
        if set(value) != set(labels.names):
            raise _build_mismatch_error(name, value, labels.names)
        value = [value[label] for label in labels.names]
    array = to_float_array(name, value)
    if labels.names is None or detect_frame_library(value) != "pandas":
        return array
    for axis in axes[: value.ndim]:
        if (order := find_label_order(name, value.axes[axis], labels.names)) is not None:
            array = array.take(order, axis=axis)
    return array


def broadcast_per_unit(name: str, value: object, labels: Labels, size: int) -> FloatArray:
    """Return one number, or one number per unit, as a vector of length `size`."""
    array = align_to_labels(name, value, labels)
    if array.ndim == 0:
        return np.full(size, array)
    if array.shape != (size,):
        raise InputError(
            Parameter(name), f" must be one number or have shape ({size},), not {array.shape}."
        )
    return array


def _build_mismatch_error(
    name: str, actual: Iterable[Hashable], expected: Iterable[Hashable]
) -> InputError:
    unmatched = sorted(map(repr, set(actual) ^ set(expected)))
    cause = f"only one of them has {', '.join(unmatched[:3])}" if unmatched else "some are repeated"
    return InputError(
        "The labels of ",
        Parameter(name),
        f" do not match those of the data: {cause}. Give both the same labels, or pass "
        f"numpy.asarray({name}) to match by position.",
    )
