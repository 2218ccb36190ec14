"""torch, CuPy, JAX and other Array API arrays: views of those in main memory, and downloads."""

from typing import Any

import array_api_compat as compat
import numpy as np

from meanwise._data.blocks import BFloat16Array
from meanwise._errors import InputTypeError, Parameter
from meanwise._typing import RealArray

# An array of any Array API library, and its dtype. These libraries share no base class.
type DeviceArray = Any
type DeviceDtype = Any


def is_device_array(x: object) -> bool:
    return compat.is_array_api_obj(x) and not compat.is_numpy_array(x)


def validate_real_tensor(name: str, x: DeviceArray) -> DeviceArray:
    """Return `x` as dense real numbers, detached from any gradient tape."""
    if compat.is_torch_array(x):
        if "sparse" in str(x.layout):
            raise InputTypeError(
                Parameter(name), " is a sparse tensor. Pass it as a scipy.sparse matrix."
            )
        if x.requires_grad or x.is_neg():
            x = x.detach().resolve_neg()
        if x.is_floating_point() and x.element_size() == 1:  # No reduction supports float8.
            x = x.bfloat16()
    if "complex" in str(x.dtype):
        raise InputTypeError(
            Parameter(name), " is complex. Pass its real and imaginary parts as columns."
        )
    return x


def select_working_dtype(x: DeviceArray) -> DeviceDtype:
    """Return float64, or float32 if the device of `x` does not support float64."""
    info = compat.array_namespace(x).__array_namespace_info__()
    float_dtypes = info.dtypes(device=compat.device(x), kind="real floating")
    return float_dtypes.get("float64", float_dtypes["float32"])


def build_result_prototype(x: DeviceArray) -> DeviceArray:
    """Return an empty array on the device of `x`: float32 if `x` has narrow floats."""
    xp = compat.array_namespace(x)
    is_narrow = xp.isdtype(x.dtype, "real floating") and x.dtype != xp.float64
    dtype = xp.float32 if is_narrow else select_working_dtype(x)
    return xp.empty(0, dtype=dtype, device=compat.device(x))


def upload_result(values: RealArray, prototype: DeviceArray, dtype: DeviceDtype) -> DeviceArray:
    """Return a copy of `values` with `dtype`, in the library and on the device of `prototype`.

    `values` is an ndarray, or a `TensorArray` that is on a GPU already.
    """
    xp, device = compat.array_namespace(prototype), compat.device(prototype)
    if isinstance(values, np.ndarray | np.generic):
        with np.errstate(over="ignore"):
            return xp.asarray(np.array(values), dtype=dtype, device=device)
    copy = values.astype(np.float32 if "float" in str(dtype) and "64" not in str(dtype) else float)
    return compat.to_device(xp.astype(xp.from_dlpack(copy), dtype, copy=False), device)


def find_host_view(x: DeviceArray) -> RealArray | BFloat16Array | None:
    """Return a view of a torch or JAX array that is in main memory, or None."""
    if compat.is_torch_array(x) and x.is_cpu:
        import torch

        is_bfloat16 = x.dtype == torch.bfloat16
        return BFloat16Array(x.view(torch.uint16).numpy()) if is_bfloat16 else x.numpy()
    if compat.is_jax_array(x) and all(device.platform == "cpu" for device in x.devices()):
        view = np.asarray(x)
        return BFloat16Array(view.view(np.uint16)) if view.dtype.name == "bfloat16" else view
    return None


def download_array(x: DeviceArray) -> RealArray:
    """Return the values of `x` in main memory. 16-bit floats become float32."""
    xp = compat.array_namespace(x)
    if xp.isdtype(x.dtype, "real floating") and x.dtype != xp.float64:
        x = xp.astype(x, xp.float32, copy=False)
    if compat.is_torch_array(x):
        return x.numpy(force=True)
    if compat.is_cupy_array(x):
        return x.get()
    return np.asarray(x) if compat.is_jax_array(x) else np.from_dlpack(x, device="cpu")
