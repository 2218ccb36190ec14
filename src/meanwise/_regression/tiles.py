"""Passes over the rows of a regression, in dense tiles that fit in cache."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from meanwise._data.blocks import Block
from meanwise._data.factorize import to_python_labels
from meanwise._data.host import to_host
from meanwise._data.sources.base import RowSource
from meanwise._data.sources.memory import MemorySource
from meanwise._math.qr import compute_tile_rows
from meanwise._regression.spool import BlockSpool
from meanwise._typing import BoolArray, FloatArray, IndexArray, LabelArray, RealArray

UNSEEN_CODE = -1

# For each factor, the code of each level.
type LevelCodes = Sequence[Mapping[str, int]]


class Tile(NamedTuple):
    """Some rows: their numeric `values`, one array of level `codes` per factor, and `indices`."""

    values: RealArray
    codes: tuple[IndexArray, ...]
    response: FloatArray
    weights: FloatArray | None
    indices: IndexArray

    def select_rows(self, rows: slice | BoolArray | IndexArray) -> "Tile":
        return Tile(
            self.values[rows],
            tuple(codes[rows] for codes in self.codes),
            self.response[rows],
            None if self.weights is None else self.weights[rows],
            self.indices[rows],
        )


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class TrainingRows:
    """The complete rows of positive weight, less `excluded_rows`.

    Attributes
    ----------
    blocks : sequence of Block, optional
        All blocks of `source`, if they are in memory.
    block_starts : mapping
        The index of the first row of each block, by key.
    row_count : int
        The number of rows that a pass visits.
    count : float
        The number of observations, which the weights of a pass sum to.
    mean_weight : float
        Divides the weights of `source`.
    has_frequency_weights : bool
        Whether a weight counts copies of its row. Otherwise it is a precision.
    """

    source: RowSource | BlockSpool
    blocks: Sequence[Block] | None
    block_starts: Mapping[tuple[int, ...], int]
    level_codes: LevelCodes
    row_count: int
    count: float
    mean_weight: float
    has_frequency_weights: bool
    has_missing_values: bool
    excluded_rows: IndexArray = field(default_factory=lambda: np.empty(0, np.intp))

    def reduce_tiles[S](
        self, mapper: Callable[[Tile], S], merge: Callable[[S, S], S], stride: int = 1
    ) -> S:
        """Apply `mapper` to the tiles of every `stride`-th row. A tile may be empty."""
        reader = _BlockReader(
            self.block_starts,
            self.level_codes,
            self.mean_weight,
            self.has_missing_values,
            self.excluded_rows,
            stride,
        )
        reduce_block = partial(reader.reduce_block, mapper, merge)
        if self.blocks is None:
            return self.source.map_reduce(reduce_block, merge)
        return reduce(merge, map(reduce_block, self.blocks))

    @property
    def can_sample(self) -> bool:
        """Whether a pass with a stride costs less than a full pass."""
        return isinstance(self.source, MemorySource)


class _BlockReader(NamedTuple):
    """The part of `TrainingRows` that Dask sends to its workers."""

    block_starts: Mapping[tuple[int, ...], int]
    level_codes: LevelCodes
    mean_weight: float
    has_missing_values: bool
    excluded_rows: IndexArray
    stride: int

    def reduce_block[S](
        self, mapper: Callable[[Tile], S], merge: Callable[[S, S], S], block: Block
    ) -> S:
        return reduce(merge, map(mapper, self._iter_used_tiles(block)))

    def _iter_used_tiles(self, block: Block) -> Iterator[Tile]:
        for tile in iter_tiles(block, self.level_codes, self.block_starts[block.key], self.stride):
            masks = []
            if tile.weights is not None:
                masks.append(tile.weights > 0)
                tile = tile._replace(weights=tile.weights / self.mean_weight)
            if self.has_missing_values:
                masks += [np.isfinite(tile.values).all(axis=1), np.isfinite(tile.response)]
                masks += [codes != UNSEEN_CODE for codes in tile.codes]
            if len(self.excluded_rows):
                nearest = np.searchsorted(self.excluded_rows[:-1], tile.indices)
                masks.append(self.excluded_rows[nearest] != tile.indices)
            is_complete = not masks or (is_used := reduce(np.logical_and, masks)).all()
            yield tile if is_complete else tile.select_rows(is_used)


def iter_tiles(
    block: Block, level_codes: LevelCodes, first_index: int = 0, stride: int = 1
) -> Iterator[Tile]:
    """Yield every `stride`-th row of `block`. A missing or unknown level gets `UNSEEN_CODE`."""
    row_count, column_count = block.values.shape
    level_count = sum(map(len, level_codes))
    byte_count = block.values.nbytes if isinstance(block.values, np.ndarray) else 0
    step = stride * compute_tile_rows(column_count + level_count + 2, byte_count)
    lookups = [
        np.array([*(codes.get(name, UNSEEN_CODE) for name in format_levels(labels)), UNSEEN_CODE])
        for codes, (_, labels) in zip(level_codes, block.group_labels, strict=False)
    ]
    for start in range(0, row_count, step):
        stop = min(start + step, row_count)
        rows = slice(start, stop, None if stride == 1 else stride)
        yield Tile(
            to_host(block.values[rows, :]),
            tuple(
                lookup[column.codes[rows]]
                for lookup, column in zip(lookups, block.group_labels, strict=False)
            ),
            np.zeros(stop - start)[::stride] if block.response is None else block.response[rows],
            None if block.weights is None else block.weights[rows],
            np.arange(first_index + start, first_index + stop, stride),
        )


def split_weights(tile: Tile, has_frequency_weights: bool) -> tuple[FloatArray, FloatArray]:
    """Return the precision of each row of `tile`, and the number of observations in it."""
    ones = np.ones(len(tile.indices))
    if tile.weights is None:
        return ones, ones
    return (ones, tile.weights) if has_frequency_weights else (tile.weights, ones)


def format_levels(labels: LabelArray) -> list[str]:
    """Return `labels` as text, so that a level has one name in every container."""
    return [_format_level(label) for label in to_python_labels(labels)]


def _format_level(label: Hashable) -> str:
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)
