"""The first pass over the training rows: counts, missing values, levels, centers and ranges."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from meanwise._data.blocks import Block
from meanwise._data.host import to_host
from meanwise._data.missing import InvalidRows, MissingPolicy, RowCounts, validate_used_rows
from meanwise._data.sources.base import RowSource
from meanwise._errors import (
    InputError,
    MessagePart,
    MissingValueError,
    Option,
    Parameter,
    format_count,
)
from meanwise._reduce.aggregation import aggregate_rows
from meanwise._reduce.engines.base import Engine
from meanwise._regression.inputs import Schema
from meanwise._regression.spool import BlockSpool
from meanwise._regression.tiles import Tile, TrainingRows, format_levels, iter_tiles
from meanwise._typing import BoolArray, FloatArray, RealArray

# The fit decomposes a dense matrix with one column per level.
MAX_LEVEL_COUNT = 2000
SAMPLED_ROWS_PER_TILE = 64
# A file with at most this many values stays in memory between passes.
MAX_CACHED_VALUES = 2**22


class Moments(NamedTuple):
    """Summaries of the numeric columns and the response of some rows.

    Attributes
    ----------
    means : ndarray of shape (d,)
        Unweighted.
    sample : ndarray of shape (k, d + 1)
        Evenly spaced rows of one tile, with the response last.
    magnitudes : ndarray of shape (d,)
        The largest absolute values in a sample of the rows.
    heaviest_row : ndarray of shape (d,)
        The row of weight `max_weight`.
    """

    row_count: int
    means: FloatArray
    sample: FloatArray
    magnitudes: FloatArray
    total_weight: float
    min_weight: float
    max_weight: float
    heaviest_row: RealArray
    response_mean: float
    response_min: float
    response_max: float

    def merge_moments(self, later: "Moments") -> "Moments":
        row_count, total = self.row_count + later.row_count, self.total_weight + later.total_weight
        row_share, weight_share = later.row_count / row_count, later.total_weight / total
        heavier = later if later.max_weight > self.max_weight else self
        return Moments(
            row_count,
            self.means + (later.means * row_share - self.means * row_share),
            max(self.sample, later.sample, key=len),
            np.maximum(self.magnitudes, later.magnitudes),
            total,
            min(self.min_weight, later.min_weight),
            heavier.max_weight,
            heavier.heaviest_row,
            self.response_mean + (later.response_mean - self.response_mean) * weight_share,
            min(self.response_min, later.response_min),
            max(self.response_max, later.response_max),
        )


class RowProfile(NamedTuple):
    """The state of `ProfileAggregation`. `missing_column` is that of the first incomplete row."""

    moments: Moments | None
    levels: list[set[str]]
    block_sizes: list[tuple[tuple[int, ...], int]]
    missing_column: MessagePart | None
    cached_blocks: list[Block] | None


@dataclass(frozen=True, slots=True)
class ProfileAggregation:
    schema: Schema
    caches_blocks: bool
    spool: BlockSpool | None

    def aggregate_block(self, engine: Engine, block: Block) -> tuple[RowProfile, RowCounts]:
        is_active = np.ones(engine.row_count, bool) if block.weights is None else block.weights > 0
        is_used, moments, missing_column = is_active.copy(), None, None
        if self.spool is not None:
            block = block._replace(values=to_host(block.values))
            self.spool.write_block(block)
        for codes, _ in block.group_labels:
            is_used &= codes >= 0
        for tile in iter_tiles(block, ()):
            rows = slice(tile.indices[0], tile.indices[-1] + 1)
            is_used[rows] &= np.isfinite(tile.response)
            part = _compute_moments(tile, is_used[rows])
            if part is not None and not np.isfinite(part.means).all():
                is_used[rows] &= np.isfinite(tile.values).all(axis=1)
                part = _compute_moments(tile, is_used[rows])
            moments = _merge_optional(moments, part)
        missing = InvalidRows.from_indices(np.flatnonzero(is_active & ~is_used))
        if missing.row_count:
            missing_column = find_missing_column(block, missing.first_index, self.schema)
        levels = [
            set(format_levels(labels[np.flatnonzero(np.bincount(codes[is_used]))]))
            for codes, labels in block.group_labels
        ]
        self._validate_level_counts(levels)
        profile = RowProfile(
            moments,
            levels,
            [(block.key, engine.row_count)],
            missing_column,
            [block] if self.caches_blocks else None,
        )
        return profile, RowCounts(engine.row_count, int(np.count_nonzero(is_used)), missing)

    def merge_states(self, earlier: RowProfile, later: RowProfile) -> RowProfile:
        levels = [a | b for a, b in zip(earlier.levels, later.levels, strict=True)]
        self._validate_level_counts(levels)
        sizes, blocks = earlier.block_sizes + later.block_sizes, None
        value_count = sum(size for _, size in sizes) * (len(self.schema.columns) + 2)
        if earlier.cached_blocks and later.cached_blocks and value_count <= MAX_CACHED_VALUES:
            blocks = earlier.cached_blocks + later.cached_blocks
        moments = _merge_optional(earlier.moments, later.moments)
        missing_column = earlier.missing_column or later.missing_column
        return RowProfile(moments, levels, sizes, missing_column, blocks)

    def _validate_level_counts(self, levels: Sequence[set[str]]) -> None:
        counts = list(map(len, levels))
        if sum(counts) > MAX_LEVEL_COUNT:
            raise InputError(
                f"Column {self.schema.factors[int(np.argmax(counts))]!r} has at least "
                f"{max(counts):,} categories, and the limit for all columns together is "
                f"{MAX_LEVEL_COUNT:,}. Exclude it if it is an identifier, or encode it with "
                "meanwise.sklearn.ShrinkageTargetEncoder."
            )


def profile_rows(
    source: RowSource, schema: Schema, policy: MissingPolicy, *, has_frequency_weights: bool
) -> tuple[TrainingRows, Moments, RowCounts]:
    is_text = hasattr(source, "table") and source.table.is_text
    is_large_text = is_text and (source.estimate_value_count() or 0) > MAX_CACHED_VALUES / 2
    spool = BlockSpool() if is_large_text else None
    # The partitions of a Dask collection stay on its workers.
    aggregation = ProfileAggregation(schema, not hasattr(source, "partitions"), spool)
    profile, counts = aggregate_rows(source, aggregation, MissingPolicy.OMIT, use_kernels=False)
    if profile.missing_column is not None and policy is MissingPolicy.RAISE:
        raise MissingValueError(
            profile.missing_column,
            " has a missing (NaN) or infinite value at "
            f"{source.format_row_location(counts.non_finite.first_index)}. To exclude the "
            f"{format_count(counts.non_finite.row_count, 'incomplete row')}, pass ",
            Option("nan_policy", "omit"),
            ".",
        )
    policy.validate_counts(counts, source)
    if not counts.used_count and not counts.omitted_count:
        raise InputError(Parameter("weights"), " are all zero. At least one must be above zero.")
    validate_used_rows(counts, "X")
    moments = profile.moments
    assert moments is not None
    # Weights that sum to less than the number of rows cannot be counts of copies.
    has_frequency_weights = has_frequency_weights and moments.total_weight >= moments.row_count
    count = moments.total_weight if has_frequency_weights else float(moments.row_count)
    keys, sizes = zip(*profile.block_sizes, strict=True)
    rows = TrainingRows(
        source=source if spool is None or spool.is_incomplete else spool,
        blocks=profile.cached_blocks,
        block_starts=dict(zip(keys, accumulate(sizes, initial=0), strict=False)),
        level_codes=[{name: k for k, name in enumerate(sorted(s))} for s in profile.levels],
        row_count=moments.row_count,
        count=count,
        mean_weight=moments.total_weight / count,
        has_frequency_weights=has_frequency_weights,
        has_missing_values=bool(counts.non_finite.row_count),
    )
    return rows, moments, counts


def compute_moments(rows: TrainingRows) -> Moments:
    """Return the moments of `rows` in another pass. Their weights are relative to the mean."""
    moments = rows.reduce_tiles(
        lambda tile: _compute_moments(tile, np.ones(len(tile.indices), bool)), _merge_optional
    )
    assert moments is not None
    return moments


def find_missing_column(block: Block, row_index: int, schema: Schema) -> MessagePart:
    """Return the first column of `block` that has no finite value or label at `row_index`."""
    values = to_host(block.values[row_index : row_index + 1, :])[0]
    names: list[Hashable] = [schema.numeric[j] for j in np.flatnonzero(~np.isfinite(values))]
    pairs = zip(schema.factors, block.group_labels, strict=True)
    names += [name for name, column in pairs if column.codes[row_index] < 0]
    return f"Column {names[0]!r}" if names else Parameter("y")


def _merge_optional(earlier: Moments | None, later: Moments | None) -> Moments | None:
    return earlier.merge_moments(later) if earlier and later else earlier or later


def _compute_moments(tile: Tile, is_used: BoolArray) -> Moments | None:
    if not is_used.all():
        tile = tile.select_rows(is_used)
    values, _, response, weights, _ = tile
    if not (row_count := len(response)):
        return None
    with np.errstate(all="ignore"):
        means = np.full(row_count, 1 / row_count) @ values
    step = row_count // SAMPLED_ROWS_PER_TILE + 1
    sample = np.concatenate([values[::step], response[::step, None]], axis=1, dtype=np.float64)
    weights = np.ones(row_count) if weights is None else weights
    total_weight, heaviest = float(weights.sum()), weights.argmax()
    return Moments(
        row_count,
        means,
        sample,
        np.abs(sample[:, :-1]).max(axis=0),
        total_weight,
        float(weights.min()),
        float(weights[heaviest]),
        values[heaviest].astype(np.float64),
        float(response @ (weights / total_weight)),
        float(response.min()),
        float(response.max()),
    )
