"""A buffer of rows, which spreads the fixed cost of a summary over many small batches."""

import numpy as np

from meanwise._data.blocks import Block
from meanwise._mean.summary import MAX_CAPACITY_RATIO, get_capacity
from meanwise._typing import FloatArray, RealArray

MAX_BUFFER_VALUES = 2**21


class RowBuffer:
    """Copies of up to `max_row_count` rows. The storage grows on demand, and is reused."""

    def __init__(self, column_count: int) -> None:
        self.row_count = 0
        self.max_row_count = get_max_buffer_rows(column_count)
        self._values = np.empty((0, column_count))
        self._weights: FloatArray | None = None

    def has_capacity_for(self, values: RealArray) -> bool:
        """Return whether `values` has rows of the right length that fit the present storage."""
        storage = self._values
        return values.shape[1:] == storage.shape[1:] and self.row_count + len(values) <= len(
            storage
        )

    def append_rows(self, values: RealArray, weights: FloatArray | None) -> None:
        start, stop = self.row_count, self.row_count + len(values)
        if stop > len(self._values):
            # Unwritten pages cost no memory, whereas the last steps would copy the most.
            size = self.max_row_count if 32 * stop > self.max_row_count else 4 * stop
            grown = np.empty((size, self._values.shape[1]))
            grown[:start] = self._values[:start]
            self._values = grown
        self._values[start:stop] = values
        if weights is not None and self._weights is None:
            self._weights = np.ones(self.max_row_count)
        if self._weights is not None:
            self._weights[start:stop] = 1.0 if weights is None else weights
        self.row_count = stop

    def get_block(self) -> Block:
        """Return a view of the rows, which is valid until the buffer is cleared."""
        weights = None if self._weights is None else self._weights[: self.row_count]
        return Block(self._values[: self.row_count], weights)

    def clear_rows(self) -> None:
        self.row_count, self._weights = 0, None


def get_max_buffer_rows(column_count: int) -> int:
    return max(MAX_BUFFER_VALUES // column_count, MAX_CAPACITY_RATIO * get_capacity(column_count))
