"""Outliers of a pair of arms: the gap rule, then up to three rows per arm beyond a smaller gap.

Arrays have the leading axes (2, K, p): the treatment and the control, K comparisons, p columns.
"""

from typing import NamedTuple

import numpy as np

from meanwise._experiments.summary import ArmSummary
from meanwise._math.gap_rule import GAP_RATIO, MAX_OUTLIER_FRACTION, DistanceHistogram
from meanwise._math.gap_rule import compute_distances as compute_gap_distances
from meanwise._typing import BoolArray, FloatArray

MAX_OUTLIERS_PER_ARM = 3
UNITS_PER_OUTLIER = 5
# The required ratio of an outlier's distance to the next largest.
SINGLE_OUTLIER_GAP = 10.0
MULTIPLE_OUTLIER_GAP = 4.0
# With fewer values that differ from their arm's median, none is excluded or clipped.
MIN_SUPPORT = 8

_RANKS = np.arange(1.0, 2 * MAX_OUTLIERS_PER_ARM + 1)
_GAPS_BY_RANK = np.where(_RANKS == 1, SINGLE_OUTLIER_GAP, MULTIPLE_OUTLIER_GAP)
_MIN_SUPPORT_BY_RANK = MIN_SUPPORT + _RANKS


class Outliers(NamedTuple):
    """Flags of shape (2, K, p, T) for the retained values, and their distances from the center."""

    is_outlier: BoolArray
    distances: FloatArray


def compute_body_range(arms: ArmSummary) -> tuple[FloatArray, FloatArray]:
    """Return the bounds of the body as deviations from the center, or zeros without a body."""
    return np.minimum(arms.low - arms.center, 0), np.maximum(arms.high - arms.center, 0)


def count_support(arms: ArmSummary, is_untied: BoolArray) -> FloatArray:
    """Return the number of values of both arms that differ from their median, in shape (K, p)."""
    return (arms.body.row_count[..., None] - arms.tied_count + is_untied.sum(-1)).sum(0)


def find_outliers(arms: ArmSummary) -> Outliers | None:
    """Return the outliers of each column, or None if there are none."""
    deviations = arms.rows - arms.center[..., None]
    low, high = compute_body_range(arms)
    distances = np.abs(deviations)
    largest = distances.max((0, -1), initial=0)
    # Some value is half the body's range from any center, and no center lies outside the rows.
    if (4 * largest <= MULTIPLE_OUTLIER_GAP * (high - low).max(0)).all():
        return None
    is_beyond_gap = np.zeros(deviations.shape, np.bool_)
    if (largest > GAP_RATIO * np.maximum(high, -low).max(0)).any():
        is_beyond_gap = _apply_gap_rule(arms)
        deviations[is_beyond_gap] = 0
    is_outlier, trimmed_distances = _find_isolated_values(arms, deviations, is_beyond_gap)
    is_outlier |= is_beyond_gap
    if not is_outlier.any():
        return None
    return Outliers(is_outlier, np.where(is_beyond_gap, distances, trimmed_distances))


def flag_isolating_gaps(ranked: FloatArray, support: FloatArray) -> BoolArray:
    """Return whether a gap follows each of the six largest distances, given seven descending."""
    has_gap = ranked[..., :-1] > _GAPS_BY_RANK * ranked[..., 1:]
    return has_gap & (support[..., None] >= _MIN_SUPPORT_BY_RANK)


def _apply_gap_rule(arms: ArmSummary) -> BoolArray:
    """Apply the rule to the pooled distances from each arm's own median."""
    is_beyond_gap = np.zeros(arms.rows.shape, np.bool_)
    low, high = compute_body_range(arms)
    body_radius = np.maximum(high, -low).max(0)
    distances = compute_gap_distances(arms.rows, arms.center[..., None])
    ordered = np.sort(np.concatenate([*distances, body_radius[..., None]], axis=-1))
    inner = np.maximum(ordered[..., :-1], body_radius[..., None])
    selected = ((ordered[..., 1:] > GAP_RATIO * inner) & (inner > 0)).any(-1)
    if not selected.any():
        return is_beyond_gap

    # Two distances stand for the body's: the largest, and one that is equal only if all are.
    distances, radius = distances[:, selected], body_radius[selected]
    body_counts = np.broadcast_to(arms.body.row_count[..., None], low.shape)[:, selected]
    tied_count = arms.tied_count[:, selected].sum(0)
    untied_count = body_counts.sum(0) - tied_count
    squares = np.diagonal(arms.body.second, axis1=-2, axis2=-1)[:, selected]
    squares = (squares * (arms.scale[:, selected] / radius) ** 2).sum(0)
    typical = radius * np.fmin(np.fmax(np.sqrt(squares / untied_count), 0.5), 1)
    retained = np.where(distances > 0, np.maximum(distances, typical[:, None]), 0)
    is_used = np.broadcast_to(arms.row_indices[:, :, None] >= 0, is_beyond_gap.shape)[:, selected]
    entries = np.column_stack([*retained, 0 * radius, typical, radius])
    counts = np.column_stack([*is_used, tied_count, untied_count - 1, untied_count > 0])
    codes = np.arange(len(entries)).repeat(entries.shape[1])
    histogram = DistanceHistogram.from_distances(
        entries.ravel(), codes, counts.ravel().astype(np.int64)
    )
    is_beyond = distances > histogram.find_gaps(len(entries)).cutoffs[:, None]
    # A small arm that is more variable than the other is an effect, not a set of outliers.
    max_counts = MAX_OUTLIER_FRACTION * (body_counts + is_used.sum(-1))
    is_beyond_gap[:, selected] = is_beyond & (is_beyond.sum(-1) <= max_counts).all(0)[:, None]
    return is_beyond_gap


def _find_isolated_values(
    arms: ArmSummary, deviations: FloatArray, is_beyond_gap: BoolArray
) -> tuple[BoolArray, FloatArray]:
    """Return step 1 of docs/methods/experiments.md, and the distances from the trimmed mean."""
    is_used = (arms.row_indices[:, :, None] >= 0) & ~is_beyond_gap
    counts = arms.body.row_count[..., None] + is_used.sum(-1)
    limits = np.minimum(counts // UNITS_PER_OUTLIER, MAX_OUTLIERS_PER_ARM).astype(np.intp)
    low, high = compute_body_range(arms)
    padding = np.stack([low, high], axis=-1).repeat(MAX_OUTLIERS_PER_ARM + 1, axis=-1)
    ordered = np.sort(np.concatenate([deviations, padding], axis=-1))
    ranks = np.stack([limits, ordered.shape[-1] - 1 - limits], axis=-1)
    inner = np.take_along_axis(ordered, ranks, axis=-1)
    # Clipping first avoids subtracting an extreme value from a sum.
    total = deviations.clip(inner[..., :1], inner[..., 1:]).sum(-1) - limits * inner.sum(-1)
    mean = (total + arms.body.first * arms.scale) / (counts - 2 * limits)
    distances = np.abs(deviations - mean[..., None]) * is_used

    body_radius = np.where(arms.low <= arms.high, np.maximum(high - mean, mean - low), 0).max(0)
    rank_count = 2 * MAX_OUTLIERS_PER_ARM
    body = body_radius[..., None].repeat(rank_count + 1, axis=-1)
    ranked = np.sort(np.concatenate([*distances, body], axis=-1))[..., : -rank_count - 2 : -1]
    is_accepted = flag_isolating_gaps(ranked, count_support(arms, deviations != 0))
    if not is_accepted.any():
        return np.zeros_like(is_beyond_gap), distances
    candidates = ranked[..., :-1]
    losses = (distances[..., None, :] >= candidates[..., None]).sum(-1)
    is_accepted &= (losses <= limits[..., None]).all(0)
    cutoff = np.min(candidates, axis=-1, keepdims=True, initial=np.inf, where=is_accepted)
    return distances >= cutoff, distances
