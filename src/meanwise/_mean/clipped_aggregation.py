"""The sum of rows clipped at a given threshold."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from meanwise._data.blocks import Block
from meanwise._data.host import to_host
from meanwise._data.missing import MissingPolicy, RowCounts
from meanwise._reduce.engines.base import UNIT_WEIGHTS, Engine
from meanwise._reduce.row_filter import sum_finite_rows
from meanwise._typing import FloatArray

VALUES_PER_OVERFLOW_CHUNK = 2**20


class ClippedSum(NamedTuple):
    """The sum of ``min(1, threshold / |x - center|) * (x - center)`` over the finite rows."""

    total: FloatArray
    clipped_count: int


@dataclass(frozen=True, slots=True, eq=False)
class ClippedSumAggregation:
    center: FloatArray
    threshold: float
    policy: MissingPolicy

    def aggregate_block(self, engine: Engine, block: Block) -> tuple[ClippedSum, RowCounts]:
        center, threshold = engine.to_column_vector(self.center), self.threshold
        # In this unit, squared norms near the threshold neither overflow nor underflow.
        unit = 1.0 if 1e-15 < threshold < 1e15 or threshold == np.inf else threshold
        inverse_scale = np.broadcast_to(1 / unit, center.shape)
        sums, weights, counts = sum_finite_rows(
            engine, center, inverse_scale, UNIT_WEIGHTS, self.policy,
            limit=threshold / unit, clip=True,
        )  # fmt: skip
        state = ClippedSum(sums.sums[0], sums.clipped_count)
        if sums.infinite_count:
            is_overflow = np.isinf(engine.compute_squared_norms(center, inverse_scale))
            indices = np.flatnonzero(is_overflow & (weights != 0) if len(weights) else is_overflow)
            step = max(VALUES_PER_OVERFLOW_CHUNK // engine.column_count, 1)
            for start in range(0, len(indices), step):
                rows = to_host(engine.take_rows(indices[start : start + step]))
                state = self.merge_states(state, self._clip_overflowing_rows(rows))
        return state, counts

    def merge_states(self, earlier: ClippedSum, later: ClippedSum) -> ClippedSum:
        return ClippedSum(earlier.total + later.total, earlier.clipped_count + later.clipped_count)

    def _clip_overflowing_rows(self, rows: FloatArray) -> ClippedSum:
        half_deviations = rows / 2 - self.center / 2
        sizes = abs(half_deviations).max(axis=1, keepdims=True)
        directions = half_deviations / sizes
        max_sizes = self.threshold / 2 / np.linalg.norm(directions, axis=1, keepdims=True)
        total = 2 * (directions * np.minimum(sizes, max_sizes)).sum(axis=0)
        return ClippedSum(total, int((sizes > max_sizes).sum()))
