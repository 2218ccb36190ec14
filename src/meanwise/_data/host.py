"""Conversion of any block's values to a dense ndarray in main memory."""

from typing import Any

import numpy as np

from meanwise._data.blocks import (
    BFloat16Array,
    FrameColumns,
    Matrix,
    NestedRows,
    convert_column,
    is_sparse,
)
from meanwise._typing import RealArray


def to_host(values: Matrix) -> RealArray:
    """Return `values` as a dense ndarray, with NaN for null. It may be a view."""
    if isinstance(values, np.ndarray):
        return values
    if isinstance(values, BFloat16Array):
        return (values.bits.astype(np.uint32) << 16).view(np.float32)
    if isinstance(values, FrameColumns):
        return np.array([convert_column(column) for column in values.columns], np.float64).T
    if isinstance(values, NestedRows):
        vectors = [vector for row in zip(*values.leaves, strict=True) for vector in row]
        arrays = [x if type(x) is np.ndarray else to_host(x) for x in vectors]
        return np.concatenate(arrays).reshape(values.shape)
    if is_sparse(values):
        return values.toarray()
    from meanwise._data.devices import download_array

    return download_array(values)


def is_device_type(array_type: type) -> bool:
    """Return whether `array_type` is a torch, CuPy, JAX or other Array API array type."""
    has_device = hasattr(array_type, "__dlpack__") and hasattr(array_type, "device")
    return has_device and not issubclass(array_type, np.ndarray | np.generic)


def is_host_dense(values: Matrix) -> bool:
    """Return whether `values` is dense and in main memory. The largest leaf decides for a tree."""
    if isinstance(values, NestedRows):
        values = values.leaves[np.diff(values.edges).argmax()][0]
    return isinstance(values, np.ndarray | FrameColumns | BFloat16Array)


def from_device(x: Any) -> Any:
    """Return a device array as an ndarray, and any other `x` unchanged."""
    return to_host(x) if is_device_type(type(x)) else x
