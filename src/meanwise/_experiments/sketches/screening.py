"""The influence values of two sketches, and the metrics whose outlier rules need the summaries.

Each test here is conservative: no rule of `outliers.py` excludes a row of a metric that passes.
"""

import numpy as np

from meanwise._experiments.elementwise import Flags, Values, has_any, select_max, select_min
from meanwise._experiments.estimands import ArmInfluence, Influence
from meanwise._experiments.moments import shift_power_sums
from meanwise._experiments.outliers import (
    MAX_OUTLIERS_PER_ARM,
    MIN_SUPPORT,
    MULTIPLE_OUTLIER_GAP,
    SINGLE_OUTLIER_GAP,
    UNITS_PER_OUTLIER,
    flag_isolating_gaps,
)
from meanwise._experiments.sketches.sketch import Sketch, SketchedArm
from meanwise._math.gap_rule import GAP_RATIO
from meanwise._typing import FloatArray

# Sketches are not scaled. Between this magnitude and its inverse, their powers are normal floats.
MAX_MAGNITUDE = 1e50


def linearize_sketches(
    treatment: SketchedArm, control: SketchedArm, exclude_outliers: bool
) -> tuple[Influence, Flags]:
    """Return the `Influence` of all rows, and whether each metric needs its summaries instead."""
    first, second = treatment.sketch, control.sketch
    first_arm, first_offset = _linearize_arm(treatment)
    second_arm, second_offset = _linearize_arm(control)
    support = first.untied_count + second.untied_count
    influence = Influence(
        arms=(first_arm, second_arm),
        difference=first.center - second.center + (first_offset - second_offset),
        scale=0 * support + 1,
        is_supported=support >= MIN_SUPPORT,
        is_constant=support == 0,
        is_binary=_has_only_zeros_and_ones(first) & _has_only_zeros_and_ones(second),
    )
    radii = [select_max(-sketch.tails[0], sketch.tails[-1]) for sketch in (first, second)]
    larger, smaller = select_max(*radii), select_min(*radii)
    needs_summary = first.needs_summary | second.needs_summary | (larger > MAX_MAGNITUDE)
    for radius in radii:
        needs_summary |= (radius < 1 / MAX_MAGNITUDE) & (radius > 0)
    if exclude_outliers:
        # If neither arm has a gap of its own, the only other lies between the two. A radius about
        # a sample's median is at most twice that about the arm's.
        needs_summary |= (larger > GAP_RATIO / 2 * smaller) & (smaller > 0)
        needs_summary |= _detect_isolated_values(treatment, control, support)
    return influence, needs_summary


def _linearize_arm(arm: SketchedArm) -> tuple[ArmInfluence, Values]:
    """Also return the mean less the center."""
    center, tails, first, second, third, _, lowest_row, highest_row, _ = arm.sketch
    size, offset_row = len(tails) // 2, float(arm.index_offset)
    offset = (first + np.add.reduce(tails)) / arm.row_count
    tails = tails - offset
    influence = ArmInfluence(
        unit_count=0 * offset + arm.row_count,
        mean=center + offset,
        body_sums=shift_power_sums(arm.row_count - 2 * size, first, second, third, offset),
        tails=tails,
        body_low=tails[size - 1],
        body_high=tails[size],
        lowest_row=lowest_row + offset_row,
        highest_row=highest_row + offset_row,
    )
    return influence, offset


def _has_only_zeros_and_ones(sketch: Sketch) -> Flags:
    center, tails = sketch.center, sketch.tails
    # The deviations are all 0 or 1 from the center 0, and all -1 or 0 from the center 1.
    is_binary = (tails[0] >= -center) & (tails[-1] <= 1 - center) & (center * center == center)
    if not has_any(is_binary):
        return is_binary
    return is_binary & (abs(sketch.first) == sketch.second) & (tails == np.rint(tails)).all(0)


def _detect_isolated_values(treatment: SketchedArm, control: SketchedArm, support: Values) -> Flags:
    """Apply step 1 of docs/methods/experiments.md, without the limit on each arm's loss."""
    first, first_floor, first_largest, first_next = _measure_extremes(treatment)
    second, second_floor, second_largest, second_next = _measure_extremes(control)
    floor, largest = (
        select_max(first_floor, second_floor),
        select_max(first_largest, second_largest),
    )
    next_largest = select_max(
        select_min(first_largest, second_largest), select_max(first_next, second_next)
    )
    is_candidate = (largest > SINGLE_OUTLIER_GAP * next_largest) | (
        next_largest > MULTIPLE_OUTLIER_GAP * floor
    )
    is_candidate &= support > MIN_SUPPORT
    if not has_any(is_candidate):
        return is_candidate
    distances = np.concatenate([first.T[is_candidate], second.T[is_candidate]], axis=-1)
    distances = np.maximum(distances, floor[is_candidate][:, None])
    distances.sort()
    ranked = distances[:, : -2 * MAX_OUTLIERS_PER_ARM - 2 : -1]
    is_isolated = np.array(is_candidate)
    is_isolated[is_candidate] = flag_isolating_gaps(ranked, support[is_candidate]).any(-1)
    return is_isolated[()]


def _measure_extremes(arm: SketchedArm) -> tuple[FloatArray, Values, Values, Values]:
    """Return the tails' distances from the trimmed mean, and three of them.

    Those are one that is too small for an outlier, the largest, and the second largest.
    """
    tails, limit = arm.sketch.tails, min(arm.row_count // UNITS_PER_OUTLIER, MAX_OUTLIERS_PER_ARM)
    total = arm.sketch.first + np.add.reduce(tails[limit : len(tails) - limit])
    distances = np.abs(tails - total / (arm.row_count - 2 * limit))
    lowest, highest = distances[0], distances[-1]
    next_largest = select_max(select_min(lowest, highest), select_max(distances[1], distances[-2]))
    floor = select_max(distances[limit], distances[-1 - limit])
    return distances, floor, select_max(lowest, highest), next_largest
