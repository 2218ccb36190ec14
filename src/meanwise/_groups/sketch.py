"""The values of one column by group, held exactly or in narrow logarithmic bins.

The gap rule and credibility need the shape of a group's values, which moments do not give.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from meanwise._data.blocks import FrameColumns
from meanwise._reduce.engines.group_blocks import bin_block, should_use_group_kernels
from meanwise._reduce.engines.group_kernels import Bins, Chunk
from meanwise._typing import BoolArray, FloatArray, IndexArray, RealArray

# Rows are binned only beyond both limits. With fewer per group, bins would save no memory.
MAX_EXACT_ROWS = 2**17
MAX_EXACT_ROWS_PER_GROUP = 256
# A bin is the sign, the exponent and three bits of the mantissa: an eighth of an octave.
BIN_SHIFT = 49


class Sketch(NamedTuple):
    """Entries that are each one row, or with `counts` the mean of that many rows.

    Rows are in their original order. The bins of a group are in ascending order.

    Attributes
    ----------
    inverse_weights : ndarray, optional
        The mean of ``1 / weight`` over the entry's rows.
    minima, maxima : ndarray, optional
        The range of the entry's values. They are given together with `counts`.
    """

    groups: IndexArray
    values: FloatArray
    inverse_weights: FloatArray | None = None
    counts: FloatArray | None = None
    minima: FloatArray | None = None
    maxima: FloatArray | None = None

    @property
    def row_count(self) -> int:
        return len(self.values) if self.counts is None else int(self.counts.sum())

    def select_entries(self, is_selected: BoolArray) -> "Sketch":
        if is_selected.all():
            return self
        indices = np.flatnonzero(is_selected)
        return Sketch._make(None if field is None else field.take(indices) for field in self)

    def list_ends(self, counts: RealArray) -> tuple[IndexArray, FloatArray, RealArray]:
        """Return groups, values and `counts`, with half of a bin's rows at each of its ends."""
        if self.minima is None or self.maxima is None:
            return self.groups, self.values, counts
        values, halves = np.concatenate([self.minima, self.maxima]), np.floor(counts / 2)
        return np.tile(self.groups, 2), values, np.concatenate([counts - halves, halves])

    def get_counts(self) -> FloatArray:
        return np.ones(len(self.values)) if self.counts is None else self.counts

    def map_groups(self, new_indices: IndexArray) -> "Sketch":
        """Renumber the groups, and drop those whose new index is -1."""
        if np.array_equal(new_indices, np.arange(len(new_indices))):
            return self
        groups = new_indices.take(self.groups)
        return self._replace(groups=groups).select_entries(groups >= 0)


def to_sketches(
    bins: Bins, columns: Sequence[int], group_count: int, is_weighted: bool = False
) -> dict[int, Sketch]:
    """Convert the kernels' `bins` of `columns`."""
    if not columns:
        return {}
    cells, counts, means, inverse_sums, minima, maxima = np.hstack([np.empty((6, 0)), *bins])
    inverses = inverse_sums / counts if is_weighted else None
    means /= counts
    means.clip(minima, maxima, means)
    sketch = Sketch(cells.astype(np.intp), means, inverses, counts, minima, maxima)
    if any(earlier[0, -1] >= later[0, 0] for earlier, later in pairwise(bins)):
        sketch = _combine_bins(sketch)
    edges = np.searchsorted(sketch.groups, group_count * np.arange(len(columns) + 1)).tolist()
    sketches = {}
    for index, column in enumerate(columns):
        entries = slice(edges[index], edges[index + 1])
        part = Sketch._make(None if field is None else field[entries] for field in sketch)
        part.groups[:] -= index * group_count
        sketches[column] = part
    return sketches


def merge_sketches(parts: Sequence[dict[int, Sketch]], group_count: int) -> dict[int, Sketch]:
    """Merge the sketches of consecutive rows, for the columns that all `parts` have."""
    columns = [j for j in parts[0] if all(j in part for part in parts)]
    if not columns:
        return {}
    is_long = should_bin(sum(part[columns[0]].row_count for part in parts), group_count)
    binned = [j for j in columns if is_long or any(part[j].counts is not None for part in parts)]
    bins = [bin_sketches({j: part[j] for j in binned}, group_count) for part in parts]
    return {
        j: _combine_bins(concatenate_sketches([part[j] for part in bins]))
        if j in binned
        else concatenate_sketches([part[j] for part in parts])
        for j in columns
    }


def bin_sketches(sketches: dict[int, Sketch], group_count: int) -> dict[int, Sketch]:
    """Return `sketches`, which are of the same rows, with one entry per group and bin."""
    if not (exact := {j: sketch for j, sketch in sketches.items() if sketch.counts is None}):
        return sketches
    if len(exact) > 1 and any(sketch.inverse_weights is not None for sketch in exact.values()):
        return {j: bin_sketches({j: sketch}, group_count)[j] for j, sketch in sketches.items()}
    (groups, _, inverses, *_), columns = next(iter(exact.values())), range(len(exact))
    values = [sketch.values for sketch in exact.values()]
    if len(groups) and should_use_group_kernels(len(groups) * len(exact)):
        block = Chunk(FrameColumns(values), groups, group_count)
        bins = bin_block(
            block if inverses is None else block._replace(inverse_weights=inverses), columns
        )
        binned = [*to_sketches(bins, columns, group_count, inverses is not None).values()]
    else:
        ones = np.ones(len(groups))
        binned = [_combine_bins(Sketch(groups, x, inverses, ones, x, x)) for x in values]
    return sketches | dict(zip(exact, binned, strict=True))


def should_bin(row_count: int, group_count: int, source_row_count: int = 0) -> bool:
    """Return whether to bin `row_count` rows, which may be one block of a longer source."""
    is_long = max(row_count, source_row_count) > MAX_EXACT_ROWS
    return is_long and row_count > MAX_EXACT_ROWS_PER_GROUP * group_count


def concatenate_sketches(sketches: Sequence[Sketch]) -> Sketch:
    if len(sketches) == 1:
        return sketches[0]
    fields = zip(*sketches, strict=True)
    return Sketch._make(None if field[0] is None else np.concatenate(field) for field in fields)


def _combine_bins(sketch: Sketch) -> Sketch:
    groups, values, inverse_weights, counts, minima, maxima = sketch
    assert counts is not None
    assert minima is not None
    assert maxima is not None
    if not len(groups):
        return sketch
    bins = np.ascontiguousarray(minima).view(np.int64) >> BIN_SHIFT
    bins ^= bins >> 63 & (1 << 63 - BIN_SHIFT) - 1  # The bits of negative values descend.
    keys = (groups << (64 - BIN_SHIFT)) + bins
    # A stable sort merges the sorted runs of binned parts.
    order = np.argsort(keys, kind="quicksort" if values is minima else "stable")
    keys = keys[order]
    starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
    counts = counts[order]
    totals = np.add.reduceat(counts, starts)
    minima = np.minimum.reduceat(minima[order], starts)
    maxima = np.maximum.reduceat(maxima[order], starts)
    with np.errstate(over="ignore"):
        means = (np.add.reduceat(values[order] * counts, starts) / totals).clip(minima, maxima)
    if inverse_weights is not None:
        inverse_weights = np.add.reduceat(inverse_weights[order] * counts, starts) / totals
    return Sketch(groups[order[starts]], means, inverse_weights, totals, minima, maxima)
