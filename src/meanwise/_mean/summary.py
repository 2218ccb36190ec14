"""All that the robust mean needs of any number of rows: the top rows, and sums of the others."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from meanwise._data.blocks import Matrix
from meanwise._data.missing import RowCounts
from meanwise._mean.sampling import RowSample, merge_samples
from meanwise._mean.scaling import fit_scaling
from meanwise._reduce.engines.base import UNIT_WEIGHTS, sum_weight_powers
from meanwise._reduce.engines.registry import concatenate_rows, select_engine
from meanwise._reduce.kernels.formulas import MIN_SCALE
from meanwise._reduce.power_sums import PowerSums, Scaling, compute_power_sums
from meanwise._typing import BoolArray, FloatArray, IndexArray

# Blocks rank rows by their own scaling, so they retain this many rows per row that may be clipped.
RETENTION_MARGIN = 3
# A merged summary is truncated to its capacity once it retains this many times as many rows.
MAX_CAPACITY_RATIO = 4
# Rows whose norm exceeds this multiple of the expected norm are excluded from the power sums,
# because subtracting them later would cause catastrophic cancellation.
EXTREME_NORM_RATIO = 1e3


class AggregatedRows(NamedTuple):
    """Rows that can no longer be clipped.

    Attributes
    ----------
    value_bounds : ndarray of shape (2, d)
        Lower and upper bounds on their values.
    """

    sums: PowerSums
    value_bounds: FloatArray
    sample: RowSample


class RowSummary(NamedTuple):
    """Rows retained whole, and the others aggregated.

    Attributes
    ----------
    retained_rows : Matrix of shape (k, d)
    weights, row_indices : ndarray of shape (k,)
        Their weights, or `UNIT_WEIGHTS`, and their indices in the input.
    reference_distances : ndarray of shape (k,), optional
        The result of `measure_from_reference_row`, if it was computed.
    """

    counts: RowCounts
    retained_rows: Matrix
    weights: FloatArray
    row_indices: IndexArray
    aggregated: AggregatedRows | None = None
    reference_distances: FloatArray | None = None

    @property
    def is_active(self) -> BoolArray:
        """Whether each retained row has a positive weight."""
        return self.weights > 0 if len(self.weights) else np.ones(len(self.row_indices), np.bool_)

    def get_explicit_weights(self) -> FloatArray:
        return self.weights if len(self.weights) else np.ones(len(self.row_indices))

    def exclude_rows(self, is_excluded: BoolArray) -> "RowSummary":
        """Return the summary with weight 0 on the active retained rows in `is_excluded`."""
        used_count = self.counts.used_count - int(np.count_nonzero(is_excluded))
        return self._replace(
            counts=self.counts._replace(used_count=used_count),
            weights=np.where(is_excluded, 0.0, self.weights if len(self.weights) else 1.0),
        )

    def iter_samples(self) -> Iterator[RowSample]:
        """Yield the retained rows, and then the sample of the aggregated rows."""
        yield RowSample(self.retained_rows, self.is_active.astype(np.float64))
        if self.aggregated:
            yield self.aggregated.sample

    def sample_all_rows(self) -> RowSample:
        """Return `iter_samples` as one sample."""
        rows, counts = zip(*self.iter_samples(), strict=True)
        return RowSample(
            concatenate_rows([*rows]) if self.aggregated else rows[0], np.concatenate(counts)
        )

    def compute_extremes(self) -> FloatArray:
        """Return rows that hold each column's extreme values, among the retained and sampled."""
        extremes = select_engine(self.retained_rows).compute_extremes(self.weights)
        return stack_extremes(
            extremes, self.aggregated and self.aggregated.sample.compute_extremes()
        )

    @property
    def total_weight(self) -> float:
        retained = sum_weight_powers(self.weights, len(self.row_indices))[0]
        return float(retained + (self.aggregated.sums.weight[0] if self.aggregated else 0))

    @np.errstate(over="ignore", invalid="ignore")
    def compute_mean_offset(self, origin: FloatArray) -> FloatArray:
        """Return the sample mean minus `origin`, without rounding the mean itself."""
        total_weight = self.total_weight
        weights = self.get_explicit_weights()
        engine = select_engine(self.retained_rows)
        offset = engine.compute_power_sums(origin, None, weights / total_weight)[0]
        if self.aggregated is None:
            return offset
        (center, scale), sums, weight_sums = self.aggregated.sums
        fraction = weight_sums[0] / total_weight
        return offset + (center - origin) * fraction + sums[0] / total_weight * scale


def stack_extremes(retained: FloatArray, sampled: FloatArray | None) -> FloatArray:
    """Stack results of `Engine.compute_extremes`, without the infinite rows of a small block."""
    if sampled is None and math.isfinite(retained[2, 0]):
        return retained
    extremes = np.asarray(retained if sampled is None else np.concatenate([retained, sampled]))
    return extremes[np.isfinite(extremes[:, 0])]


def get_max_clipped_count(column_count: int) -> int:
    return min(max(2**17 // column_count, 64), 256)


def get_capacity(column_count: int) -> int:
    """Return the number of rows that the summary of a large block retains."""
    return RETENTION_MARGIN * get_max_clipped_count(column_count)


def join_summaries(summaries: Sequence[RowSummary], *, copy: bool = True) -> RowSummary:
    """Return the summary of consecutive rows, with indices offset by the earlier `row_count`s."""
    if len(summaries) == 1:
        return summaries[0]
    counts = list(accumulate((summary.counts for summary in summaries), RowCounts.merge_counts))
    offsets = [0, *(earlier.row_count for earlier in counts[:-1])]
    indices = [part.row_indices + offset for part, offset in zip(summaries, offsets, strict=True)]
    weights = UNIT_WEIGHTS
    if any(len(summary.weights) for summary in summaries):
        weights = np.concatenate([summary.get_explicit_weights() for summary in summaries])
    return RowSummary(
        counts[-1],
        concatenate_rows([summary.retained_rows for summary in summaries], copy=copy),
        weights,
        np.concatenate(indices),
        _merge_aggregated_rows([summary.aggregated for summary in summaries]),
    )


def merge_summaries(*summaries: RowSummary) -> RowSummary:
    """Join `summaries`, and truncate the result if it retains too many rows."""
    joined = join_summaries(summaries)
    row_count, column_count = joined.retained_rows.shape
    is_full = row_count > MAX_CAPACITY_RATIO * get_capacity(column_count)
    return truncate_summary(joined) if is_full else joined


def _merge_aggregated_rows(candidates: list[AggregatedRows | None]) -> AggregatedRows | None:
    parts = [part for part in candidates if part]
    if len(parts) < 2:
        return parts[0] if parts else None
    bounds = np.stack([part.value_bounds for part in parts])
    return AggregatedRows(
        reduce(PowerSums.merge_sums, (part.sums for part in parts)),
        np.stack([bounds[:, 0].min(axis=0), bounds[:, 1].max(axis=0)]),
        merge_samples([part.sample for part in parts]),
    )


def truncate_summary(summary: RowSummary) -> RowSummary:
    """Aggregate all retained rows but those of largest norm, and copy the latter."""
    engine, weights = select_engine(summary.retained_rows), summary.weights
    aggregated, is_aggregated = summary.aggregated, summary.is_active
    retained, capacity = np.flatnonzero(is_aggregated), get_capacity(engine.column_count)
    if len(retained) > capacity:
        center, scale = fit_scaling(engine, weights, aggregated and aggregated.sums)
        squares = weight_squared_norms(engine.compute_squared_norms(center, 1 / scale), weights)
        limit = compute_extreme_norm(engine.column_count, compute_mean_weight(weights))
        count = max(capacity, int(np.count_nonzero(squares > limit * limit)))
        retained = np.sort(np.argpartition(squares, -count)[-count:])
    is_aggregated[retained] = False
    if is_aggregated.any():
        other_weights = np.where(is_aggregated, summary.get_explicit_weights(), 0.0)
        high, low = engine.compute_extremes(other_weights)[::3]
        # These rows get their own scaling, as a retained row may have inflated the other.
        scaling = Scaling(center.clip(low, high), np.maximum(high / 2 - low / 2, MIN_SCALE))
        added = AggregatedRows(
            compute_power_sums(engine, scaling, other_weights),
            np.stack([low, high]),
            RowSample(engine.values, is_aggregated.astype(np.float64)).reduce_size(),
        )
        aggregated = _merge_aggregated_rows([aggregated, added])
    return RowSummary(
        summary.counts,
        engine.select_rows(retained).values,
        take_weights(weights, retained),
        summary.row_indices[retained],
        aggregated,
    )


def weight_squared_norms(squares: FloatArray, weights: FloatArray) -> FloatArray:
    """Return `squares` times the squared weights, and -1 for a row of weight 0."""
    if not len(weights):
        return squares
    with np.errstate(over="ignore", invalid="ignore"):
        return np.where(weights > 0, squares * weights * weights, -1.0)


def compute_extreme_norm(column_count: int, mean_weight: float) -> float:
    return EXTREME_NORM_RATIO * math.sqrt(column_count) * mean_weight


def compute_mean_weight(weights: FloatArray) -> float:
    """Return the mean of the positive weights, or 1 if there are none."""
    return float(weights.sum() / max(int(np.count_nonzero(weights != 0)), 1)) or 1.0


def take_weights(weights: FloatArray, row_indices: IndexArray) -> FloatArray:
    return weights[row_indices] if len(weights) else weights
