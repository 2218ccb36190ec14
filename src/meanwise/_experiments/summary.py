"""The mergeable summary of one arm: its extreme rows, and the moments of all other rows.

The tests modify only extreme rows, so a corrupt value never has to be subtracted from a sum.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from meanwise._experiments.bounds import (
    MIN_SCALE,
    TAIL_SIZE,
    Bounds,
    build_bounds,
    find_bounds,
    select_extremes,
)
from meanwise._experiments.moments import (
    Moments,
    add_moments,
    allocate_moments,
    transform_moments,
)
from meanwise._experiments.splitting import (
    ROWS_PER_TILE,
    RetainedRows,
    RowReader,
    Split,
    split_rows,
    split_tiles,
)
from meanwise._typing import FloatArray, IndexArray

# An arm of more than `ROWS_PER_TILE` rows is filtered through the bounds of a sample, not sorted.
# The sample has runs of consecutive rows, since each isolated row would be a cache miss.
MIN_SAMPLE_RUN_COUNT, SAMPLE_RUN_LENGTH = 256, 32
ROWS_PER_SAMPLED_ROW = 8
EMPTY_SLOT = -1
# Up to this many values, buffered rows stay buffered when they merge. A short run of corrupt rows
# is then a minority by the time that the bounds are chosen.
MAX_BUFFERED_VALUES = 2**16
# A longer buffer is split at the bounds of the other rows before it is sorted, as those only widen.
MAX_SORTED_BUFFER_ROWS = 1024


class ArmSummary(NamedTuple):
    """M metrics of p columns each: a numerator, then any denominator and covariates.

    A row is retained if any of its values lies outside [`low`, `high`]. The others form the body.

    Attributes
    ----------
    center : ndarray of shape (M, p)
        The lower median of the rows, or of a sample of them. NaN if the rows are only buffered.
    low, high : ndarray of shape (M, p)
        The 17th smallest and largest values, not counting those beyond a gap. They are inf and
        -inf in an arm so small that all rows are retained.
    scale : ndarray of shape (M, p)
        A power of two. `body` holds the moments of ``(row - center) / scale``.
    tied_count : ndarray of shape (M, p)
        The number of values in the body that equal `center`.
    rows, row_indices : ndarray of shape (M, p, T) and (M, T)
        The retained rows. A slot whose index is `EMPTY_SLOT` holds `center`.
    """

    center: FloatArray
    low: FloatArray
    high: FloatArray
    scale: FloatArray
    tied_count: FloatArray
    body: Moments
    rows: FloatArray
    row_indices: IndexArray

    @property
    def row_count(self) -> int:
        return int(self.body.row_count[0]) + int(np.count_nonzero(self.row_indices[0] >= 0))

    @property
    def has_body(self) -> bool:
        return bool(self.low[0, 0] <= self.high[0, 0])

    def is_finite(self) -> bool:
        return bool(np.isfinite(self.body.second).all() and np.isfinite(self.rows).all())

    def map_arrays(self, function: Callable[[np.ndarray], np.ndarray]) -> "ArmSummary":
        body = Moments(*map(function, self.body))
        return ArmSummary(*(body if field is self.body else function(field) for field in self))  # type: ignore[arg-type]

    def shift_indices(self, offset: int) -> "ArmSummary":
        indices = self.row_indices
        if not self.has_body:
            return self._replace(row_indices=np.broadcast_to(indices[0] + offset, indices.shape))
        return self._replace(row_indices=np.where(indices >= 0, indices + offset, EMPTY_SLOT))


def summarize_rows(read_rows: RowReader, row_indices: IndexArray | range) -> ArmSummary:
    """Summarize the rows that `read_rows` returns, whose source indices are `row_indices`."""
    row_count = len(row_indices)
    if row_count <= ROWS_PER_TILE:
        values = read_rows(slice(None))
        return _summarize_values(values, to_index_array(row_indices))
    # The sample's 17th largest value is at most the arm's, so no extreme row is missed.
    bounds = find_bounds(np.sort(read_rows(select_sample(row_count))))
    body, tied_count, retained = split_tiles(read_rows, row_count, bounds)
    retained = retained._replace(row_indices=_take_indices(row_indices, retained.row_indices))
    return build_summary(bounds, (body, tied_count, retained))


def buffer_rows(values: FloatArray, row_indices: IndexArray | range) -> ArmSummary:
    """Retain all rows, of shape (M, p, n), until a merge shows which of them are extreme."""
    indices = np.broadcast_to(to_index_array(row_indices), (len(values), len(row_indices)))
    zeros = np.zeros(values.shape[:2])
    bounds = Bounds(zeros + np.nan, zeros + np.inf, zeros - np.inf, zeros + MIN_SCALE)
    return ArmSummary(*bounds, zeros, allocate_moments(*zeros.shape), values.copy(), indices)


def flush_buffer(summary: ArmSummary) -> ArmSummary:
    """Return `summary` with a center, as the tests need it."""
    if math.isnan(summary.center[0, 0]):
        return _summarize_values(summary.rows, summary.row_indices[0])
    return summary


def build_summary(bounds: Bounds, split: Split) -> ArmSummary:
    """Return the summary of rows that were split at the `bounds` of a sample of them."""
    body, tied_count, retained = split
    return compact_summary(ArmSummary(*bounds, tied_count, body, *_pad_rows(retained, bounds)))


def merge_summaries(summaries: Sequence[ArmSummary]) -> ArmSummary:
    """Return the summary of all rows of `summaries`, which have the same metrics."""
    if len(summaries) == 1:
        return summaries[0]
    if not (parts := [summary for summary in summaries if summary.has_body]):
        rows = np.concatenate([summary.rows for summary in summaries], axis=-1)
        buffered = buffer_rows(rows, np.concatenate([each.row_indices[0] for each in summaries]))
        return buffered if rows.size <= MAX_BUFFERED_VALUES else flush_buffer(buffered)
    center = max(parts, key=lambda part: part.row_count).center
    lows, highs = np.array([(part.low, part.high) for part in parts]).swapaxes(0, 1)
    bounds = build_bounds(center, lows.min(0), highs.max(0))
    body = reduce(add_moments, (_rebase_moments(part, bounds) for part in parts))
    tied_count = np.sum([part.tied_count * (part.center == center) for part in parts], axis=0)
    slots = []
    for summary in summaries:
        rows, indices = summary.rows, summary.row_indices
        if not summary.has_body and rows.shape[-1] > MAX_SORTED_BUFFER_ROWS:
            moments, ties, retained = split_rows(rows, rows.shape[-1], bounds)
            body, tied_count = add_moments(body, moments), tied_count + ties
            retained = retained._replace(row_indices=indices[0, retained.row_indices])
            rows, indices = _pad_rows(retained, bounds)
        slots.append((rows, indices))
    rows, indices = (np.concatenate(field, axis=-1) for field in zip(*slots, strict=True))
    rows = np.where(indices[:, None] >= 0, rows, center[..., None])
    return compact_summary(ArmSummary(*bounds, tied_count, body, rows, indices))


def compact_summary(summary: ArmSummary) -> ArmSummary:
    """Move the retained rows that are not among the extremes into the body, which must exist."""
    center, low, high = (field[..., None] for field in summary[:3])
    ordered = np.sort(np.concatenate([summary.rows, low, high], axis=-1))
    body_radius = np.maximum(high - center, center - low)
    new_low, new_high = select_extremes(ordered, center, body_radius, summary.row_count)
    bounds = build_bounds(
        summary.center, np.minimum(summary.low, new_low), np.maximum(summary.high, new_high)
    )
    slot_count = np.count_nonzero(summary.row_indices >= 0, axis=-1)
    moments, ties, retained = split_rows(summary.rows, slot_count, bounds)
    body = add_moments(_rebase_moments(summary, bounds), moments)
    indices = summary.row_indices[retained.metric_indices, retained.row_indices]
    padded = _pad_rows(retained._replace(row_indices=indices), bounds)
    return ArmSummary(*bounds, summary.tied_count + ties, body, *padded)


def concatenate_metrics(summaries: Sequence[ArmSummary]) -> ArmSummary:
    """Return one summary with the metrics of all `summaries`, in order."""
    if len(summaries) == 1:
        return summaries[0]
    fields = [
        np.concatenate(field) for field in zip(*(part[:5] for part in summaries), strict=True)
    ]
    body = Moments(*map(np.concatenate, zip(*(part.body for part in summaries), strict=True)))
    center, slot_count = fields[0], max(part.rows.shape[-1] for part in summaries)
    rows = center[..., None].repeat(slot_count, axis=-1)
    indices, start = np.full((len(center), slot_count), EMPTY_SLOT), 0
    for part in summaries:
        stop, used = start + len(part.rows), part.rows.shape[-1]
        rows[start:stop, :, :used], indices[start:stop, :used] = part.rows, part.row_indices
        start = stop
    return ArmSummary(*fields, body, rows, indices)  # type: ignore[call-arg, arg-type]


def _summarize_values(values: FloatArray, row_indices: IndexArray) -> ArmSummary:
    """Summarize `values` of shape (M, p, n), whose `row_indices` have shape (n,)."""
    _, width, row_count = values.shape
    ordered = np.sort(values)
    if row_count <= 2 * TAIL_SIZE * width:
        return buffer_rows(values, row_indices)._replace(center=ordered[..., (row_count - 1) // 2])
    bounds = find_bounds(ordered)
    body, tied_count, retained = split_rows(values, row_count, bounds)
    padded = _pad_rows(retained._replace(row_indices=row_indices[retained.row_indices]), bounds)
    return ArmSummary(*bounds, tied_count, body, *padded)


def _pad_rows(retained: RetainedRows, bounds: Bounds) -> tuple[FloatArray, IndexArray]:
    """Return the fields `rows` and `row_indices`. `retained` must be sorted by metric."""
    metric_indices, metric_count = retained.metric_indices, len(bounds.center)
    if metric_count == 1:
        return retained.rows.T[None], retained.row_indices[None]
    counts = np.bincount(metric_indices, minlength=metric_count)
    slots = np.arange(len(metric_indices)) - (counts.cumsum() - counts)[metric_indices]
    rows = bounds.center[..., None].repeat(counts.max(), axis=-1)
    indices = np.full((metric_count, rows.shape[-1]), EMPTY_SLOT)
    rows[metric_indices, :, slots] = retained.rows
    indices[metric_indices, slots] = retained.row_indices
    return rows, indices


def _rebase_moments(summary: ArmSummary, bounds: Bounds) -> Moments:
    shift = (summary.center - bounds.center) / bounds.scale
    return transform_moments(summary.body, summary.scale / bounds.scale, shift)


def select_sample(row_count: int) -> IndexArray:
    """Return distinct row indices, spread evenly over more than `ROWS_PER_TILE` rows."""
    # The square root balances sorting the sample against sorting the rows beyond its bounds.
    run_count = max(math.isqrt(row_count) // 2, MIN_SAMPLE_RUN_COUNT)
    run_count = min(run_count, row_count // (ROWS_PER_SAMPLED_ROW * SAMPLE_RUN_LENGTH))
    starts = np.arange(run_count) * (row_count // run_count)
    return np.add.outer(starts, np.arange(SAMPLE_RUN_LENGTH)).ravel()


def to_index_array(rows: IndexArray | range) -> IndexArray:
    return np.arange(len(rows)) if isinstance(rows, range) else rows


def _take_indices(row_indices: IndexArray | range, indices: IndexArray) -> IndexArray:
    return indices if isinstance(row_indices, range) else row_indices[indices]
