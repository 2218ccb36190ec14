"""The NumPy functions that `TensorArray` runs on the device, in terms of PyTorch.

Each takes tensors in place of arrays, and has NumPy's names for the parameters that it supports.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

type Axes = int | tuple[int, ...] | None


def to_torch_dtype(dtype: DTypeLike) -> torch.dtype:
    return getattr(torch, np.dtype(dtype).name)


def _reduce_axes(reduction: Callable[..., Tensor], a: Tensor, axis: Axes = None) -> Tensor:
    return reduction(a, tuple(range(a.ndim)) if axis is None else axis)


def _sum_axes(a: Tensor, axis: Axes = None, dtype: DTypeLike | None = None) -> Tensor:
    return a.sum(axis, dtype=None if dtype is None else to_torch_dtype(dtype))


def _find_minimum(a: Tensor, axis: Axes = None, *, initial: float | None = None) -> Tensor:
    minimum = _reduce_axes(torch.amin, a, axis)
    return minimum if initial is None else minimum.clamp(max=initial)


def _allocate_like(
    allocate: Callable[..., Tensor], a: Tensor, dtype: DTypeLike | None = None
) -> Tensor:
    return allocate(a, dtype=a.dtype if dtype is None else to_torch_dtype(dtype))


def _select_values(condition: Tensor, x: Tensor | float, y: Tensor | float) -> Tensor:
    if isinstance(x, float) and not _is_float_tensor(y):  # PyTorch would return float32.
        x = torch.full((), x, dtype=torch.float64, device=condition.device)
    if isinstance(y, float) and not _is_float_tensor(x):
        y = torch.full((), y, dtype=torch.float64, device=condition.device)
    return torch.where(condition, x, y)


def _is_float_tensor(value: Tensor | float) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def _contract_operands(subscripts: str, *operands: Tensor) -> Tensor:
    """Multiply, then sum. `torch.einsum` would launch a matrix product per column."""
    inputs, output = subscripts.split("->")
    summed = "".join(sorted(set(filter(str.isalpha, inputs)) - set(output)))
    products = torch.einsum(f"{inputs}->{summed}{output}", *(x.double() for x in operands))
    return products.sum(tuple(range(len(summed)))) if summed else products


def _join_arrays(join: Callable[..., Tensor], arrays: Sequence[Tensor], axis: int = 0) -> Tensor:
    return join(list(arrays), axis)


UFUNCS: dict[np.ufunc, Callable[..., Tensor]] = {
    np.absolute: torch.abs,
    np.add: torch.add,
    np.bitwise_and: torch.bitwise_and,
    np.bitwise_or: torch.bitwise_or,
    np.cbrt: lambda x: x.abs().pow(1 / 3).copysign(x),
    np.divide: torch.div,
    np.equal: torch.eq,
    np.fmax: torch.fmax,
    np.fmin: torch.fmin,
    np.greater: torch.gt,
    np.greater_equal: torch.ge,
    np.hypot: torch.hypot,
    np.invert: torch.bitwise_not,
    np.isfinite: torch.isfinite,
    np.isnan: torch.isnan,
    np.less: torch.lt,
    np.less_equal: torch.le,
    np.matmul: torch.matmul,
    np.maximum: torch.maximum,
    np.minimum: torch.minimum,
    np.multiply: torch.mul,
    np.negative: torch.neg,
    np.nextafter: torch.nextafter,
    np.not_equal: torch.ne,
    np.power: torch.pow,
    np.rint: torch.round,
    np.sign: lambda x: x.where(x.isnan(), x.sign()),
    np.sqrt: torch.sqrt,
    np.square: torch.square,
    np.subtract: torch.sub,
}
# The second operand of these may be a scalar in main memory, which saves the launch that would put
# it on the device. A division would multiply by its reciprocal, which can overflow.
SCALAR_UFUNCS = frozenset([
    np.add, np.equal, np.greater, np.greater_equal, np.less, np.less_equal, np.maximum, np.minimum,
    np.multiply, np.not_equal, np.subtract,
])  # fmt: skip
FUNCTIONS: dict[Callable, Callable[..., Tensor]] = {
    np.all: partial(_reduce_axes, torch.all),
    np.any: partial(_reduce_axes, torch.any),
    np.column_stack: lambda tup: torch.column_stack(list(tup)),
    np.concatenate: partial(_join_arrays, torch.concatenate),
    np.copy: lambda a: a.clone(),
    np.count_nonzero: lambda a, axis=None: a.count_nonzero(axis),
    np.einsum: _contract_operands,
    np.empty_like: partial(_allocate_like, torch.empty_like),
    np.flatnonzero: lambda a: a.reshape(-1).nonzero().view(-1),
    np.full_like: lambda a, fill_value: torch.full_like(a, fill_value),
    np.max: partial(_reduce_axes, torch.amax),
    np.mean: lambda a, axis=None: a.double().mean(axis),
    np.min: _find_minimum,
    np.ones_like: partial(_allocate_like, torch.ones_like),
    np.stack: partial(_join_arrays, torch.stack),
    np.sum: _sum_axes,
    np.where: _select_values,
    np.zeros_like: partial(_allocate_like, torch.zeros_like),
}
