"""Large results of the kernels, which stay on the device behind NumPy's protocols.

With millions of columns or cells, a summary takes longer to download than the whole block takes to
read. The statistics are written in NumPy, which dispatches to `TensorArray`. An operation that is
not in `tensor_functions` downloads its operands, so it is slow but correct.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partialmethod
from inspect import isbuiltin, signature
from typing import Any, cast

import numpy as np
import torch
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from meanwise._reduce.engines.triton.tensor_functions import (
    FUNCTIONS,
    SCALAR_UFUNCS,
    UFUNCS,
    to_torch_dtype,
)
from meanwise._reduce.engines.triton.transfers import download_tensor, upload_array
from meanwise._typing import FloatArray, RealArray

type Operand = "TensorArray | RealArray | np.generic | float"

# NumPy computes with fewer values in less time than it takes to launch a kernel.
MIN_DEVICE_VALUES = 2**15


class TensorArray(NDArrayOperatorsMixin):
    """A tensor that behaves as an ndarray. A small result is an ndarray, unless it is a view."""

    __slots__ = ("tensor",)

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape)

    @property
    def ndim(self) -> int:
        return self.tensor.ndim

    @property
    def size(self) -> int:
        return self.tensor.numel()

    @property
    def dtype(self) -> np.dtype:
        return _to_numpy_dtype(self.tensor.dtype)

    @property
    def T(self) -> "TensorArray":
        return TensorArray(self.tensor.permute(*reversed(range(self.ndim))))

    def __len__(self) -> int:
        return len(self.tensor)

    def __bool__(self) -> bool:
        return bool(self.tensor)

    def __iter__(self) -> Iterator[Operand]:
        return iter(np.asarray(self)) if self.ndim == 1 else map(TensorArray, self.tensor.unbind())

    def __getitem__(self, index: object) -> Operand:
        if isinstance(index, slice) and (index.step or 1) < 0:  # PyTorch has no negative strides.
            return TensorArray(self.tensor[self._to_tensors(np.arange(len(self))[index])])
        indices = self._to_tensors(index if isinstance(index, tuple) else (index,))
        tensor, is_copy = (
            self.tensor[indices],
            any(isinstance(k, torch.Tensor | list) for k in indices),
        )
        return wrap_tensor(tensor) if is_copy or not tensor.ndim else TensorArray(tensor)

    def __setitem__(self, index: object, value: Operand) -> None:
        if not isinstance(value, int | float):
            value = to_device_tensor(value, self.tensor.device).to(self.tensor.dtype)
        self.tensor[self._to_tensors(index)] = value

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> RealArray:
        return np.asarray(download_tensor(self.tensor), dtype)

    def __reduce__(self) -> tuple[Callable, tuple[RealArray]]:
        return np.asarray, (np.asarray(self),)  # A pickled result opens without a device.

    def __dlpack__(self, **options: object) -> object:
        return self.tensor.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.tensor.__dlpack_device__()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("tensor", "fill", "sort", "flags"):
            raise AttributeError(name)  # A download could not be modified in place.
        return getattr(np.asarray(self), name)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *operands: Operand, **options: Any
    ) -> Operand:
        (out,) = options.pop("out", (None,))
        is_supported = method == "__call__" and not options and ufunc in UFUNCS
        if is_supported and isinstance(out, TensorArray) and isbuiltin(UFUNCS[ufunc]):
            UFUNCS[ufunc](*self._cast_operands(ufunc, operands), out=out.tensor)
            return out
        if is_supported:
            result = wrap_tensor(UFUNCS[ufunc](*self._cast_operands(ufunc, operands)))
        else:
            if out is not None:
                options["out"] = np.asarray(out)
            result = getattr(ufunc, method)(*_download_all(operands), **_download_all(options))
        if out is None:
            return result
        out[...] = result
        return out

    def __array_function__(
        self, function: Callable, types: object, arguments: Sequence, options: Mapping[str, Any]
    ) -> Any:
        if _is_supported_call(function, len(arguments), tuple(options)):
            return wrap_tensor(FUNCTIONS[function](*self._to_tensors(arguments), **options))
        if function is np.clip and len(arguments) == 3 and not options:
            return TensorArray.clip(*arguments)
        return function(*_download_all(arguments), **_download_all(options))

    def astype(self, dtype: DTypeLike) -> "TensorArray":
        return TensorArray(self.tensor.to(to_torch_dtype(dtype), copy=True))

    def clip(self, low: Operand, high: Operand) -> Operand:
        return np.minimum(np.maximum(self, low), high)

    def copy(self) -> "TensorArray":
        return TensorArray(self.tensor.clone())

    def reshape(self, *shape: int | tuple[int, ...]) -> "TensorArray":
        return TensorArray(self.tensor.reshape(*shape))

    def _call_function(self, function: Callable, *arguments: object, **options: object) -> Any:
        return self.__array_function__(function, (), (self, *arguments), options)

    all = partialmethod(_call_function, np.all)
    any = partialmethod(_call_function, np.any)
    max = partialmethod(_call_function, np.max)
    mean = partialmethod(_call_function, np.mean)
    min = partialmethod(_call_function, np.min)
    sum = partialmethod(_call_function, np.sum)

    def _cast_operands(self, ufunc: np.ufunc, operands: Sequence[Any]) -> list[torch.Tensor]:
        """Return `operands` in the dtypes of NumPy's loop, since PyTorch promotes to float32."""
        kinds: Any = tuple(type(x) if type(x) in (int, float) else _get_dtype(x) for x in operands)
        device = self.tensor.device
        tensors: list[torch.Tensor] = []
        for operand, dtype in zip(operands, _resolve_dtypes(ufunc, kinds), strict=False):
            if isinstance(operand, int | float | np.generic):
                is_host_scalar = ufunc in SCALAR_UFUNCS and bool(tensors)
                location = "cpu" if is_host_scalar else device
                tensors.append(torch.scalar_tensor(operand, dtype=dtype, device=location))
            else:
                tensor = to_device_tensor(operand, device)
                tensors.append(tensor if tensor.dtype == dtype else tensor.to(dtype))
        return tensors

    def _to_tensors(self, value: Any) -> Any:
        """Return `value` with a tensor in place of each array, within tuples and lists too."""
        if isinstance(value, tuple | list):
            return (tuple if isinstance(value, tuple) else list)(map(self._to_tensors, value))
        if isinstance(value, TensorArray | np.ndarray):
            return to_device_tensor(value, self.tensor.device)
        return value.item() if isinstance(value, np.generic) else value


def wrap_tensor(tensor: torch.Tensor) -> FloatArray:
    """Return `tensor` as a `TensorArray` if it is large, and else as an ndarray or a scalar."""
    if tensor.numel() >= MIN_DEVICE_VALUES:
        return cast(FloatArray, TensorArray(tensor))
    return download_tensor(tensor)[()]


def to_device_tensor(values: Operand, device: torch.device) -> torch.Tensor:
    """Return the tensor of a `TensorArray`, or a copy of other `values` on `device`."""
    if isinstance(values, TensorArray):
        return values.tensor
    if isinstance(values, tuple | list) and any(isinstance(x, TensorArray) for x in values):
        return torch.stack([to_device_tensor(x, device) for x in values])
    return upload_array(np.asarray(values), device)


@cache
def _to_numpy_dtype(dtype: torch.dtype) -> np.dtype:
    return np.dtype(str(dtype).removeprefix("torch."))


def _get_dtype(operand: Operand) -> np.dtype:
    return operand.dtype if isinstance(operand, TensorArray) else np.asarray(operand).dtype


@cache
def _resolve_dtypes(ufunc: np.ufunc, kinds: tuple[np.dtype | type, ...]) -> list[torch.dtype]:
    return [*map(to_torch_dtype, ufunc.resolve_dtypes((*kinds, None)))]


@cache
def _is_supported_call(function: Callable, argument_count: int, names: tuple[str, ...]) -> bool:
    try:
        signature(FUNCTIONS[function]).bind(*range(argument_count), **dict.fromkeys(names))
    except (KeyError, TypeError):
        return False
    return True


def _download_all(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _download_all(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return tuple(map(_download_all, value))
    return np.asarray(value) if isinstance(value, TensorArray) else value
