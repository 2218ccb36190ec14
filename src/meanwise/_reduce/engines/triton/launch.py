"""Launching kernels on the device of their arguments."""

from functools import cache

import torch
import triton.language as tl
from triton.runtime import KernelInterface


def launch_kernel(
    kernel: KernelInterface, grid: tuple[int, ...], *arguments: object, **options: object
) -> None:
    """The first of `arguments` is a tensor, or a tuple that starts with one."""
    tensor = arguments[0][0] if isinstance(arguments[0], tuple) else arguments[0]
    with torch.cuda.device_of(tensor):
        kernel[grid](*arguments, enable_fp_fusion=True, **options)


@cache
def count_processors(device: torch.device) -> int:
    """Return the number of multiprocessors, or 1 for a CPU tensor in Triton's interpreter."""
    is_cuda = device.type == "cuda"
    return torch.cuda.get_device_properties(device).multi_processor_count if is_cuda else 1


def select_comparison_dtype(tensor: torch.Tensor) -> tl.dtype:
    """Return the narrower float type that holds the values of `tensor` exactly."""
    return tl.float32 if tensor.is_floating_point() and tensor.element_size() <= 4 else tl.float64


def round_up_to_power(size: int) -> int:
    """Return the smallest power of 2 that is at least `size`."""
    return 1 << (size - 1).bit_length()
