"""The estimator of Theorem 2 in docs/methods/proved-radius.md, valid at every row count at once."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from meanwise._bounds.moment_test import find_dispersion_violation, find_moment_violation
from meanwise._bounds.moments import normalize_moments
from meanwise._bounds.sequential import (
    BUFFER_ROW_COUNT,
    SequentialPlan,
    get_epoch,
    get_epoch_start,
    get_open_levels,
)
from meanwise._errors import InputError, Note
from meanwise._mean.proved import (
    MAX_SAMPLE_ROWS,
    MAX_SAMPLE_VALUES,
    Proof,
    compute_dispersion,
    solve_fixed_point,
)
from meanwise._reduce.engines.base import NO_ROWS
from meanwise._typing import FloatArray, IndexArray


class _LevelSum(NamedTuple):
    """A level's sum of clipped deviations from the present center, and the rows it clipped."""

    total: FloatArray | float = 0.0
    clipped_rows: IndexArray = NO_ROWS


@dataclass(frozen=True, slots=True, eq=False)
class AnytimeState:
    """The state after `row_count` finite rows. Every method leaves it unchanged.

    Attributes
    ----------
    first_rows, first_indices : ndarray
        The leading rows, which center the first epochs and test the moments.
    origin : ndarray of shape (d,)
        Every other vector is relative to it, which keeps precision under a large offset.
    center : Proof
        The estimate at the start of the present epoch.
    total, sum_of_squares
        Unclipped sums over all rows. The squares are in units of the moment bound.
    """

    plan: SequentialPlan
    first_rows: FloatArray
    first_indices: IndexArray
    origin: FloatArray
    center: Proof
    levels: dict[int, _LevelSum]
    row_count: int = 0
    total: FloatArray | float = 0.0
    sum_of_squares: float = 0.0
    violation: Note | None = None

    @classmethod
    def from_plan(cls, plan: SequentialPlan, column_count: int) -> "AnytimeState":
        origin = np.zeros(column_count)
        center = Proof(origin, origin, math.inf)
        return cls(plan, np.empty((0, column_count)), NO_ROWS, origin, center, {})

    @np.errstate(over="ignore", invalid="ignore")
    def add_rows(self, rows: FloatArray, row_indices: IndexArray) -> "AnytimeState":
        """Return the state after the finite `rows`, whose indices in the stream are given."""
        state = self
        while len(rows):
            epoch = get_epoch(state.row_count + 1)
            count = get_epoch_start(epoch + 1) - state.row_count
            state = state._record_first_rows(rows[:count], row_indices[:count])
            if epoch:
                state = state._add_epoch_rows(rows[:count], row_indices[:count], epoch)
            else:
                state = replace(state, row_count=len(state.first_rows))
            if len(rows) >= count:
                state = state._close_epoch(epoch) if epoch else state._close_buffer()
            rows, row_indices = rows[count:], row_indices[count:]
        return state

    def build_proof(self) -> Proof:
        """Return the present estimate and radius, or raise if the rows refute the moments."""
        if self.row_count < BUFFER_ROW_COUNT:
            origin = self.first_rows[0]
            shift = (self.first_rows - origin).mean(axis=0)
            return Proof(origin, shift, math.inf, is_anytime=True)
        moments, mean_offset = self.plan.moments, np.asarray(self.total) / self.row_count
        scale = normalize_moments(moments)[0]
        dispersion = compute_dispersion(self.sum_of_squares, mean_offset, scale, self.row_count)
        if violation := (
            self.violation or find_dispersion_violation(dispersion, self.row_count, moments)
        ):
            raise InputError(violation)
        return self._compute_estimate()._replace(is_anytime=True)

    def _compute_estimate(self) -> Proof:
        epoch, radius = get_epoch(self.row_count), self.plan.compute_radius(self.row_count)
        if epoch not in self.levels or not self.plan.should_report_level(self.row_count):
            return self.center._replace(radius=radius)
        level, (total, clipped_rows) = self.plan.plan_level(epoch), self.levels[epoch]
        shift = self.center.shift + total / (self.row_count - level.skipped_row_count)
        return Proof(self.origin, shift, radius, level.threshold, clipped_rows)

    def _record_first_rows(self, rows: FloatArray, row_indices: IndexArray) -> "AnytimeState":
        max_count = min(MAX_SAMPLE_ROWS, max(MAX_SAMPLE_VALUES // rows.shape[1], BUFFER_ROW_COUNT))
        if not (count := max_count - len(self.first_rows)) or len(self.first_rows) < self.row_count:
            return self
        return replace(
            self,
            first_rows=np.concatenate([self.first_rows, rows[:count]]),
            first_indices=np.concatenate([self.first_indices, row_indices[:count]]),
        )

    def _add_epoch_rows(self, rows: FloatArray, indices: IndexArray, epoch: int) -> "AnytimeState":
        scale = normalize_moments(self.plan.moments)[0]
        deviations = rows - self.origin
        scaled = deviations / scale
        sum_of_squares = self.sum_of_squares + float(np.vecdot(scaled, scaled).sum())
        total = self.total + deviations.sum(axis=0)
        scaled -= self.center.shift / scale
        norms = np.sqrt(np.vecdot(scaled, scaled)) * scale
        max_norm, unclipped_sum, levels = norms.max(), scaled.sum(axis=0) * scale, {}
        for index in get_open_levels(epoch):
            level_total, clipped_rows = self.levels.get(index, _LevelSum())
            if max_norm <= (threshold := self.plan.plan_level(index).threshold):
                levels[index] = _LevelSum(level_total + unclipped_sum, clipped_rows)
            else:
                clipped_sum = (threshold / np.maximum(norms, threshold)) @ scaled * scale
                clipped_rows = np.append(clipped_rows, indices[norms > threshold])
                levels[index] = _LevelSum(level_total + clipped_sum, clipped_rows)
        return replace(
            self,
            row_count=self.row_count + len(rows),
            total=total,
            sum_of_squares=sum_of_squares,
            levels=levels,
        )

    def _close_buffer(self) -> "AnytimeState":
        rows, plan = self.first_rows, self.plan.plan_buffer()
        origin = np.sort(rows, axis=0)[BUFFER_ROW_COUNT // 2].copy()
        deviations = rows - origin
        shift, clipped_rows = deviations.mean(axis=0), NO_ROWS
        violation = find_moment_violation(rows, self.plan.moments)
        # An infinite sum of squares refutes the moments in `build_proof`.
        squares = np.square(deviations / normalize_moments(self.plan.moments)[0]).sum()
        if not (plan.uses_sample_mean or violation) and np.isfinite(squares):
            shift, factors = solve_fixed_point(deviations, shift, BUFFER_ROW_COUNT, plan)
            clipped_rows = self.first_indices[factors < 1]
        center = Proof(origin, shift, plan.radius, plan.threshold, clipped_rows)
        state = replace(self, origin=origin, center=center, row_count=0, violation=violation)
        return state._add_epoch_rows(rows, self.first_indices, 0)

    def _close_epoch(self, epoch: int) -> "AnytimeState":
        center, levels, violation = self._compute_estimate(), {}, self.violation
        for index, (total, clipped_rows) in self.levels.items():
            summed_count = self.row_count - self.plan.plan_level(index).skipped_row_count
            if index > epoch:
                total = total - summed_count * (center.shift - self.center.shift)
                levels[index] = _LevelSum(total, clipped_rows)
        if len(self.first_rows) == self.row_count:
            violation = violation or find_moment_violation(self.first_rows, self.plan.moments)
        return replace(self, center=center, levels=levels, violation=violation)
