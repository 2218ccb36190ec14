"""Copies between ndarrays and tensors on a device."""

import numpy as np
import torch

from meanwise._typing import RealArray

# A transfer to pinned memory is several times faster, but PyTorch keeps that memory allocated.
MIN_PINNED_BYTES, MAX_PINNED_BYTES = 2**18, 2**27


def download_tensor(tensor: torch.Tensor) -> RealArray:
    """Return a copy of `tensor` in main memory."""
    if not (tensor.is_cuda and MIN_PINNED_BYTES <= tensor.nbytes <= MAX_PINNED_BYTES):
        return tensor.to("cpu", copy=True).numpy()
    pinned = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu", pin_memory=True)
    return pinned.copy_(tensor).numpy()


def upload_array(values: RealArray, device: torch.device) -> torch.Tensor:
    """Return a copy of `values` on `device`, with the same dtype."""
    if values.size and not any(values.strides):  # One number, which may be broadcast.
        dtype = getattr(torch, values.dtype.name)
        return torch.full(values.shape, values.item(0), dtype=dtype, device=device)
    if values.nbytes < MIN_PINNED_BYTES:
        # A new array is pageable, so CUDA stages it at once and the host need not wait.
        return torch.from_numpy(np.array(values, order="C")).to(device, non_blocking=True)
    return torch.from_numpy(np.require(values, requirements=["C", "W"])).to(device, copy=True)
