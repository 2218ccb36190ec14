"""A short summary of an arm's means, from which most comparisons follow at a fraction of the cost.

A sketch cannot be merged and cannot exclude outliers. `screening.py` finds the metrics for which
that matters, and those are summarized from the rows, which must still be in memory.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from meanwise._experiments.elementwise import Flags, Values, has_any, select_max, sum_powers
from meanwise._experiments.summary import ArmSummary
from meanwise._math.gap_rule import GAP_RATIO, MAX_OUTLIER_FRACTION
from meanwise._typing import FloatArray, IndexArray

SKETCH_TAIL_SIZE = 8


class Sketch(NamedTuple):
    """M metrics of one column each. The last axis indexes them, and is absent if M is 1.

    Attributes
    ----------
    center : ndarray of shape (M,)
        The lower median, or a value near it. The other fields hold unscaled deviations from it.
    tails : ndarray of shape (2 T, M)
        The T smallest and the T largest deviations, in ascending order. The others form the body.
    first, second, third : ndarray of shape (M,)
        The body's sums of powers.
    untied_count : ndarray of shape (M,)
        The number of deviations that are not 0.
    lowest_row, highest_row : ndarray of shape (M,)
        The indices of the smallest and the largest value, among the rows of the arm's table.
    needs_summary : ndarray of shape (M,)
        True if the arm's own distances may have a gap, or if the sketch is not accurate.
    """

    center: Values
    tails: FloatArray
    first: Values
    second: Values
    third: Values
    untied_count: Values
    lowest_row: Values
    highest_row: Values
    needs_summary: Flags


class SketchedArm(NamedTuple):
    """Takes the place of an `ArmSummary`. `read_summary` returns that of the given metrics."""

    sketch: Sketch
    row_count: int
    read_summary: Callable[[IndexArray], ArmSummary]
    index_offset: int = 0

    def is_finite(self) -> bool:
        tails = self.sketch.tails
        return not has_any((tails[0] - tails[0]) + (tails[-1] - tails[-1]) != 0)

    def shift_indices(self, offset: int) -> "SketchedArm":
        return SketchedArm(*self[:3], self.index_offset + offset)

    def summarize_metrics(self, metrics: IndexArray) -> ArmSummary:
        return self.read_summary(metrics).shift_indices(self.index_offset)

    def select_metrics(self, start: int, stop: int) -> "SketchedArm":
        if self.sketch.tails.ndim == 1:
            return self
        fields = (np.asarray(field)[..., start:stop].copy() for field in self.sketch)
        return self._replace(sketch=Sketch._make(fields))


def sketch_values(values: FloatArray, row_indices: IndexArray | range) -> Sketch:
    """Sketch `values` of shape (M, n) or (n,), whose indices in the table are `row_indices`."""
    row_count, deviations = len(row_indices), values.copy()
    deviations.sort()
    ordered, size = deviations.T, min(SKETCH_TAIL_SIZE, row_count // 2)
    center = 1 * ordered[(row_count - 1) // 2]
    ordered -= center
    lowest_row, highest_row = values.argmin(-1), values.argmax(-1)
    if type(row_indices) is not range:
        lowest_row, highest_row = row_indices[lowest_row], row_indices[highest_row]

    # No more than `depth` values can be outliers. Three distances rule out most gaps among them.
    depth = int(MAX_OUTLIER_FRACTION * row_count)
    untied_count = np.count_nonzero(ordered, None if values.ndim == 1 else 0)
    if values.ndim == 1:
        depth = min(depth, max(int(untied_count) - 1, 0))
    outer, middle, inner = [
        select_max(-ordered[rank], ordered[-1 - rank]) for rank in (0, min(size, depth), depth)
    ]
    has_gap = (outer > GAP_RATIO * middle) | (middle > GAP_RATIO * inner)
    if has_any(has_gap):
        has_gap = _detect_gaps(deviations, depth, has_gap)
    tails, sums = np.concatenate([ordered[:size], ordered[-size:]]), sum_powers(ordered[size:-size])
    integers = untied_count, lowest_row, highest_row
    return Sketch._make([center, tails, *sums, *map(np.float64, integers), has_gap])


def _detect_gaps(deviations: FloatArray, depth: int, is_candidate: Flags) -> Flags:
    """Return whether the `depth` + 1 largest positive distances of a candidate have a gap."""
    distances = np.abs(deviations[is_candidate])
    distances.sort()
    lower, upper = distances[:, -depth - 1 : -1], distances[:, -depth:]
    has_gap = np.array(is_candidate)
    has_gap[is_candidate] = ((upper > GAP_RATIO * lower) & (lower > 0)).any(-1)
    return has_gap[()]
