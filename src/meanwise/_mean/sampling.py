"""Deterministic samples of rows, spread through data that may be sorted or periodic."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from meanwise._data.blocks import Matrix
from meanwise._data.host import to_host
from meanwise._reduce.engines.registry import concatenate_rows, select_engine
from meanwise._typing import FloatArray, IndexArray

_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


class RowSample(NamedTuple):
    """Rows, each of which stands for `counts` rows of the data. A count may be 0."""

    rows: Matrix
    counts: FloatArray

    def select_indices(self, size: int) -> IndexArray:
        """Return up to `size` sorted indices, drawn in proportion to the counts."""
        cumulative = self.counts.cumsum()
        if cumulative[-1] <= size and self.counts.max() <= 1:
            return np.flatnonzero(self.counts)
        return cumulative.searchsorted(get_spread_fractions(size) * cumulative[-1], "right")

    def draw_rows(self, size: int) -> FloatArray:
        """Return the rows of `select_indices` as a dense array."""
        return to_host(select_engine(self.rows).take_rows(self.select_indices(size)))

    def compute_extremes(self) -> FloatArray:
        return select_engine(self.rows).compute_extremes(self.counts)

    def reduce_size(self) -> "RowSample":
        """Return a copy with at most `get_sample_size` rows and the same total count."""
        size = get_sample_size(self.rows.shape[1])
        indices, repeats = np.unique(self.select_indices(size), return_counts=True)
        rows = select_engine(self.rows).select_rows(indices).values
        return RowSample(rows, repeats * (self.counts.sum() / repeats.sum()))


def merge_samples(samples: list[RowSample]) -> RowSample:
    rows = concatenate_rows([sample.rows for sample in samples])
    merged = RowSample(rows, np.concatenate([sample.counts for sample in samples]))
    return merged.reduce_size() if rows.shape[0] > 2 * get_sample_size(rows.shape[1]) else merged


def get_sample_size(column_count: int) -> int:
    return min(max(2**17 // column_count, 64), 2048)


@lru_cache(maxsize=64)
def get_spread_fractions(size: int) -> FloatArray:
    """Return `size` sorted fractions that are evenly spread in [0, 1), but have no period."""
    return np.sort(np.arange(size) * _GOLDEN_RATIO % 1)


def select_spread_rows(row_count: int, size: int) -> IndexArray:
    if row_count <= size:
        return np.arange(row_count)
    return (get_spread_fractions(size) * row_count).astype(np.intp)
