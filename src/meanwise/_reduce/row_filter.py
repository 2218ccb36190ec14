"""Exclusion of the rows of a block that hold NaN or infinity."""

import numpy as np

from meanwise._data.blocks import Block
from meanwise._data.missing import InvalidRows, MissingPolicy, RowCounts
from meanwise._reduce.engines.base import UNIT_WEIGHTS, ClippedSums, Engine
from meanwise._reduce.engines.registry import select_engine
from meanwise._typing import FloatArray


def get_block_weights(block: Block) -> FloatArray:
    """Return the weights of `block` in the form that engines take."""
    return UNIT_WEIGHTS if block.weights is None else block.weights


def exclude_non_finite_rows(engine: Engine, weights: FloatArray) -> tuple[FloatArray, RowCounts]:
    """Return `weights` with 0 for each row that holds NaN or infinity. It takes a pass."""
    is_invalid, active_count = engine.find_non_finite_rows(), engine.row_count
    if len(weights):
        is_invalid &= weights != 0
        active_count = int(np.count_nonzero(weights))
    if not (invalid_count := int(np.count_nonzero(is_invalid))):
        return weights, RowCounts(engine.row_count, active_count)
    invalid_rows = InvalidRows(invalid_count, int(is_invalid.argmax()))
    counts = RowCounts(engine.row_count, active_count - invalid_count, invalid_rows)
    return np.where(is_invalid, 0.0, weights if len(weights) else 1.0), counts


def sum_finite_rows(
    engine: Engine,
    center: FloatArray,
    inverse_scale: FloatArray,
    weights: FloatArray,
    policy: MissingPolicy,
    *,
    limit: float,
    clip: bool,
    top_row_count: int = 0,
) -> tuple[ClippedSums, FloatArray, RowCounts]:
    """Run `Engine.compute_clipped_sums` on the finite rows; also return their weights and counts.

    In the result, an infinite norm means a finite row whose squared norm overflows. If
    `top_row_count` is positive, only the rows of largest norm are checked for that.
    """

    def compute_sums() -> ClippedSums:
        return engine.compute_clipped_sums(
            center, inverse_scale, weights, limit=limit, clip=clip, top_row_count=top_row_count
        )

    sums = compute_sums()
    used_count = sums.finite_count + sums.infinite_count
    may_hold_infinity = sums.infinite_count and (
        not len(sums.top_indices)
        or select_engine(engine.take_rows(sums.top_indices)).find_non_finite_rows().any()
    )
    nan_count = sums.active_count - used_count
    if not may_hold_infinity and (not nan_count or policy is MissingPolicy.OMIT):
        return sums, weights, RowCounts(engine.row_count, used_count, InvalidRows(nan_count))
    weights, counts = exclude_non_finite_rows(engine, weights)
    if sums.infinite_count and counts.omitted_count:
        sums = compute_sums()
    return sums, weights, counts
