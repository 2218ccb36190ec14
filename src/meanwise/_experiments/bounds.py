"""The range of each column within which rows enter an arm's moments, and are not retained."""

from typing import NamedTuple

import numpy as np

from meanwise._math.gap_rule import GAP_RATIO
from meanwise._typing import FloatArray

TAIL_SIZE = 16
# All rows beyond such a gap are retained too, since the gap rule may exclude them later. The
# ratio and the fraction leave a margin, because a block's median and size are not the arm's.
RETAINED_GAP_RATIO = GAP_RATIO / 1.5
MAX_RETAINED_FRACTION = 0.4
MIN_SCALE = 2.0**-1020


class Bounds(NamedTuple):
    """The fields of `ArmSummary` that decide which rows are retained."""

    center: FloatArray
    low: FloatArray
    high: FloatArray
    scale: FloatArray


def compute_scale(magnitude: FloatArray) -> FloatArray:
    """Return the largest power of two that is at most `magnitude`, or `MIN_SCALE`."""
    return np.ldexp(0.5, np.frexp(np.maximum(magnitude, MIN_SCALE))[1])


def find_bounds(ordered: FloatArray) -> Bounds:
    """Return the bounds of values that are sorted along the last axis."""
    row_count = ordered.shape[-1]
    center = ordered[..., (row_count - 1) // 2].copy()
    return build_bounds(center, *select_extremes(ordered, center[..., None], 0.0, row_count))


def build_bounds(center: FloatArray, low: FloatArray, high: FloatArray) -> Bounds:
    low, high = np.minimum(low, center), np.maximum(high, center)
    return Bounds(center, low, high, compute_scale(np.maximum(high - center, center - low)))


def select_extremes(
    ordered: FloatArray, center: FloatArray, body_radius: FloatArray | float, row_count: int
) -> tuple[FloatArray, FloatArray]:
    """Return `low` and `high` from sorted values. No gap is sought within `body_radius`."""
    last, depth = ordered.shape[-1] - 1, int(MAX_RETAINED_FRACTION * row_count) + 1
    below, above = center - ordered[..., :depth], ordered[..., : -depth - 1 : -1] - center
    radii = np.maximum(below, above)
    np.maximum(radii, body_radius, out=radii)
    inner = radii[..., 1:]
    if not inner[..., -1].all():  # Where one side ends in ties, the other side's values are inner.
        nearer = np.minimum(below[..., :1], above[..., :1])
        inner = np.where(inner > 0, inner, np.where(nearer <= 0, np.inf, nearer))
    is_gap = radii[..., :-1] > RETAINED_GAP_RATIO * inner
    if not is_gap.any():
        return ordered[..., min(TAIL_SIZE, last)], ordered[..., max(last - TAIL_SIZE, 0)]
    cutoff = np.min(radii[..., :-1], -1, keepdims=True, initial=np.inf, where=is_gap)
    low, high = (
        np.minimum(TAIL_SIZE + (side >= cutoff).sum(-1, keepdims=True), last)
        for side in (below, above)
    )
    extremes = np.take_along_axis(ordered, np.concatenate([low, last - high], -1), -1)
    return extremes[..., 0], extremes[..., 1]
