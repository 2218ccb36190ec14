"""Blocks that consist largely of outliers, as in a file that is sorted or records an outage.

Such a block cannot tell its outliers from its other rows, but the other blocks show them.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from meanwise._experiments.summary import ArmSummary
from meanwise._math.gap_rule import compute_distances, summarize_distances
from meanwise._typing import FloatArray


class BlockProfile(NamedTuple):
    """The summed rows of one block. `bounds` holds a center, minimum and maximum per column."""

    key: tuple[int, ...]
    row_count: int
    bounds: FloatArray


def build_profiles(
    key: tuple[int, ...], cells: Iterable[Sequence[ArmSummary]]
) -> tuple[BlockProfile, ...]:
    """Return the profile of the block `key`, or none if all its rows are retained."""
    if not (summed := [cell for cell in cells if any(summary.has_body for summary in cell)]):
        return ()
    counts = [cell[0].row_count for cell in summed]
    centers, lows, highs = (
        np.array([np.concatenate([summary[field] for summary in cell], None) for cell in summed])
        for field in range(3)
    )
    bounds = np.array([centers[np.argmax(counts)], lows.min(0), highs.max(0)])
    return (BlockProfile(key, sum(counts), bounds),)


def find_outlying_blocks(profiles: Sequence[BlockProfile]) -> frozenset[tuple[int, ...]]:
    """Apply the gap rule to the largest summed distance of each block."""
    if len(profiles) < 2:
        return frozenset()
    bounds = np.array([profile.bounds for profile in profiles])
    center = np.nan_to_num(np.sort(bounds[:, 0], axis=0)[(len(profiles) - 1) // 2])
    distances = compute_distances(np.where(np.isfinite(bounds), bounds, center), center).max(1)
    counts = np.array([profile.row_count for profile in profiles])
    cutoffs = summarize_distances(distances, counts).find_gaps(len(center)).cutoffs
    return frozenset(
        p.key for p, row in zip(profiles, distances, strict=True) if any(row > cutoffs)
    )
