"""Each per-column formula as one kernel, with no temporary vectors."""

from collections.abc import Callable

import numpy as np
import torch

from meanwise._reduce.engines.triton.kernels.elementwise import evaluate_steps
from meanwise._reduce.engines.triton.launch import launch_kernel
from meanwise._reduce.engines.triton.tensor_array import TensorArray, to_device_tensor, wrap_tensor
from meanwise._reduce.engines.triton.tracing import trace_formula
from meanwise._typing import FloatArray

TILE_COLUMNS = 256


def evaluate_on_device(
    formula: Callable[..., tuple], first: FloatArray, *others: FloatArray | float
) -> FloatArray:
    """Return the stacked results of `formula`, whose vectors have the length of `first`."""
    assert isinstance(first, TensorArray)
    (trace, results), device = trace_formula(formula, (first, *others)), first.tensor.device
    vectors = tuple(to_device_tensor(x, device).double().contiguous() for x in trace.vectors)
    scalars = to_device_tensor(np.array([*trace.scalars, 0.0]), device)
    out = torch.empty((len(results), len(first)), dtype=torch.float64, device=device)
    launch_kernel(
        evaluate_steps, (-(-len(first) // TILE_COLUMNS),), out, vectors, scalars, len(first),
        *zip(*trace.steps, strict=True), results, TILE_COLUMNS,
    )  # fmt: skip
    return wrap_tensor(out)
