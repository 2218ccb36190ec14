"""The engine for arrays on any device, through the Array API.

Rows stay on the device. One number per row, a few per column and the selected rows are downloaded.
"""

import numpy as np
from array_api_compat import array_namespace, device

from meanwise._data.devices import DeviceArray, download_array, select_working_dtype
from meanwise._reduce.engines.base import Engine
from meanwise._reduce.engines.numpy import NumPyEngine
from meanwise._reduce.engines.tiled import TiledEngine
from meanwise._typing import FloatArray, IndexArray


class ArrayApiEngine(TiledEngine):
    values_per_tile = 2**23

    def __init__(self, values: DeviceArray) -> None:
        super().__init__(values)
        self.xp, self._dtype = array_namespace(values), select_working_dtype(values)
        self.is_float32 = self.xp.finfo(self._dtype).bits == 32

    def take_rows(self, row_indices: IndexArray, column_step: int = 1) -> FloatArray:
        indices = self.xp.asarray(row_indices, device=device(self.values))
        rows = self.xp.take(self.values[:, ::column_step], indices, axis=0)
        return np.array(download_array(rows), np.float64, order="C")

    def select_rows(self, row_indices: IndexArray) -> Engine:
        """Download the rows, as unfused operations on a few rows are faster on the host."""
        return NumPyEngine(self.take_rows(row_indices))

    def _read_tile(
        self, rows: slice, columns: slice, *, allow_float32: bool = False
    ) -> DeviceArray:
        return self.xp.astype(self.values[rows, columns], self._dtype, copy=False)

    def _upload(self, values: FloatArray) -> DeviceArray:
        with np.errstate(over="ignore"):
            converted = values.astype(np.float32 if self.is_float32 else np.float64)
        return self.xp.asarray(converted, device=device(self.values))

    def _download(self, values: DeviceArray) -> FloatArray:
        return np.array(download_array(values), np.float64)
