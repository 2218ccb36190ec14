"""The names and the container of an input, which its result reproduces."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from meanwise._typing import IndexArray, RealArray


@dataclass(frozen=True, slots=True, eq=False)
class Labels:
    """The names and the container of one axis of quantities.

    Attributes
    ----------
    names : sequence, optional
        One name per quantity. For pandas this is the Index itself.
    library : {"pandas", "polars", "pyarrow"}, optional
        The data frame library of the input.
    shape : tuple of int, optional
        The shape of the quantities, unless it is (d,). `()` gives scalars.
    array_prototype : array, optional
        An empty torch, CuPy, JAX or other Array API array, whose dtype and device results take.
    """

    names: Sequence[Any] | None = None
    library: str | None = None
    shape: tuple[int, ...] | None = None
    array_prototype: Any = None

    def wrap_values(self, values: RealArray) -> Any:
        """Return a copy of `values`, one per quantity, in the container of the input.

        Writing to the copy cannot change the state from which a result derives other values.
        """
        if self.shape is not None:
            values = values.reshape(self.shape)
        if self.array_prototype is not None:
            from meanwise._data.devices import upload_result

            return upload_result(values, self.array_prototype, self.array_prototype.dtype)
        if self.shape == ():
            return values[()]
        if self.library == "pandas" and self.names is not None:
            import pandas as pd

            series = pd.Series(values, index=self.names, copy=True)
            series.index = series.index.view()  # Setting its name must not rename `self.names`.
            return series
        return values.copy()

    def wrap_estimate(self, values: RealArray) -> Any:
        """Like `wrap_values`, for a container whose estimate has other dtypes than its errors."""
        return self.wrap_values(values)

    def get_names_or_indices(self, size: int) -> Sequence[Hashable] | IndexArray:
        return np.arange(size) if self.names is None else self.names
