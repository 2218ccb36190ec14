"""Whether the Triton engine can read an array. This module imports neither PyTorch nor Triton."""

import os
import shutil
from functools import cache
from importlib.util import find_spec

import array_api_compat as compat

from meanwise._data.devices import DeviceArray

DTYPE_NAMES = frozenset(
    [
        "bfloat16",
        "float16",
        "float32",
        "float64",
        "bool",
        "uint8",
        "int8",
        "int16",
        "int32",
        "int64",
    ]
)
MIN_COMPUTE_CAPABILITY = (8, 0)


def is_supported_array(x: DeviceArray) -> bool:
    """Return whether `x` is on one CUDA device, and PyTorch can view it."""
    if compat.is_torch_array(x):
        is_viewable = x.is_cuda
    elif compat.is_cupy_array(x):
        is_viewable = min(x.strides) >= 0
    elif compat.is_jax_array(x):
        is_viewable = [device.platform for device in x.devices()] == ["gpu"]
    else:
        return False
    return is_viewable and str(x.dtype).removeprefix("torch.") in DTYPE_NAMES and is_triton_usable()


@cache
def is_triton_usable() -> bool:
    """Triton also needs a C compiler, with which it builds its launcher."""
    has_compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    if not (has_compiler and find_spec("triton") and find_spec("torch")):
        return False
    import torch

    if not (torch.version.cuda and torch.cuda.is_available()):
        return False
    capabilities = map(torch.cuda.get_device_capability, range(torch.cuda.device_count()))
    return min(capabilities) >= MIN_COMPUTE_CAPABILITY
