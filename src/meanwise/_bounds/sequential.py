"""Theorem 2 of docs/methods/proved-radius.md: a radius that holds at every row count at once.

Epoch 0 is the first `BUFFER_ROW_COUNT` rows, and each later epoch doubles the row count. Level k
sums the clipped rows of epochs ``k - WINDOW_EPOCH_COUNT`` to k and gives the estimate during
epoch k. Everything here is a function of the moments, delta and the column count only.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from meanwise._bounds.concentration import (
    CoefficientRule,
    compute_coefficient,
    compute_complexity,
    compute_kappa,
    estimate_parameters,
    minimize_radius,
)
from meanwise._bounds.fixed import FixedPlan, plan_fixed_sample
from meanwise._bounds.moments import MomentBound, UnitMoments, normalize_moments

BUFFER_ROW_COUNT = 128
WINDOW_EPOCH_COUNT = 5


def get_epoch(row_count: int) -> int:
    """Return the epoch of the last of ``row_count >= 1`` rows."""
    return ((row_count - 1) // BUFFER_ROW_COUNT).bit_length()


def get_epoch_start(epoch: int) -> int:
    """Return the number of rows before `epoch`."""
    return BUFFER_ROW_COUNT << (epoch - 1) if epoch > 0 else 0


def get_open_levels(epoch: int) -> range:
    """Return the indices of the levels that sum the rows of `epoch`."""
    return range(max(epoch, 1), epoch + WINDOW_EPOCH_COUNT + 1)


def compute_delta_fraction(epoch: int) -> float:
    """Return the fraction of delta allocated to `epoch`. The fractions sum to 1."""
    return 8 / ((epoch + 8) * (epoch + 9))


class Level(NamedTuple):
    """One clipped sum of Theorem 2, in the units of the data.

    Attributes
    ----------
    threshold : float
        Maximum norm of a row minus its epoch's center. If infinite, the level is never reported.
    skipped_row_count : int
        Number of leading rows of the stream that the level does not sum.
    start_row_count : int
        Number of rows before the level's own epoch.
    start_radius : float
        The level's error bound at `start_row_count` rows.
    limit_radius : float
        The bound's contribution per row of the level's own epoch, ``s^(p-1) C(s r_k)``.
    center_radius : float
        Error bound of the center of the level's own epoch.
    """

    threshold: float
    skipped_row_count: int
    start_row_count: int
    start_radius: float
    limit_radius: float
    center_radius: float

    def compute_radius(self, row_count: int) -> float:
        """Return the error bound of the level's mean, for a `row_count` in its own epoch."""
        summed_count = row_count - self.skipped_row_count
        earlier_fraction = (self.start_row_count - self.skipped_row_count) / summed_count
        own_fraction = (row_count - self.start_row_count) / summed_count
        return earlier_fraction * self.start_radius + own_fraction * self.limit_radius


@dataclass(frozen=True, slots=True)
class SequentialPlan:
    """The thresholds and radii of Theorem 2. Arguments are not validated."""

    moments: MomentBound
    delta: float
    column_count: int | None = None

    def plan_buffer(self) -> FixedPlan:
        """Return the plan for the rows of epoch 0, whose estimate centers epochs 0 and 1."""
        return plan_fixed_sample(
            BUFFER_ROW_COUNT,
            self.moments,
            self.delta,
            self.column_count,
            delta_fraction=compute_delta_fraction(0),
        )

    def plan_level(self, index: int) -> Level:
        """Return level ``index >= 1``."""
        return _plan_level(self, index)

    def compute_radius(self, row_count: int) -> float:
        """Return the radius after `row_count` rows, which is infinite until the buffer is full."""
        if row_count <= BUFFER_ROW_COUNT:
            return self.plan_buffer().radius if row_count == BUFFER_ROW_COUNT else math.inf
        level = self.plan_level(get_epoch(row_count))
        return min(level.compute_radius(row_count), level.center_radius)

    def should_report_level(self, row_count: int) -> bool:
        """Return whether the radius is that of the epoch's level, and not that of its center."""
        if row_count <= BUFFER_ROW_COUNT:
            return False
        level = self.plan_level(get_epoch(row_count))
        return level.compute_radius(row_count) < level.center_radius


class Window(NamedTuple):
    """The arguments of Lemma 4 for one level, for ``T = 1``. Its own epoch is the last."""

    moments: UnitMoments
    log_inverse_delta: float
    row_counts: tuple[int, ...]
    center_radii: tuple[float, ...]

    def evaluate_lemma(
        self, rule: CoefficientRule, mu: float, beta: float, s: float
    ) -> tuple[float, list[float]]:
        """Return ``K / s``, and ``s^(p-1) C(s r_j)`` for each epoch j."""
        moments, factor = self.moments, s ** (self.moments.order - 1)
        terms = [
            factor * rule(moments, mu, compute_kappa(moments, mu, beta, s * center_radius))
            for center_radius in self.center_radii
        ]
        return compute_complexity(moments, beta, self.log_inverse_delta) / s, terms

    def compute_radius(self, rule: CoefficientRule, mu: float, beta: float, s: float) -> float:
        complexity_term, terms = self.evaluate_lemma(rule, mu, beta, s)
        return (complexity_term + math.sumprod(terms, self.row_counts)) / sum(self.row_counts)


@lru_cache(maxsize=1024)
def optimize_window(window: Window) -> tuple[float, float, float] | None:
    """Return the (mu, beta, s) that minimize the radius of `window`, or None if infeasible."""
    moments, row_count = window.moments, sum(window.row_counts)
    if max(window.center_radii) == math.inf:
        return None
    starts = []
    for mu, beta in estimate_parameters(moments, row_count, window.log_inverse_delta):
        # The optimal s for exact centers, reduced where needed to keep eta below mu / 8.
        complexity = compute_complexity(moments, beta, window.log_inverse_delta)
        coefficient = compute_coefficient(moments, mu, compute_kappa(moments, mu, beta, 0.0))
        s = (complexity / ((moments.order - 1) * row_count * coefficient)) ** (1 / moments.order)
        if s := min(s, mu / 8 / max(window.center_radii)):
            starts.append((mu, beta, s))
    return minimize_radius(window.compute_radius, moments, starts) if starts else None


@lru_cache(maxsize=4096)
def _plan_level(plan: SequentialPlan, index: int) -> Level:
    """Return level `index`, with the parameters that are optimal halfway through its epoch."""
    scale, moments = normalize_moments(plan.moments, plan.column_count)
    epochs = range(max(index - WINDOW_EPOCH_COUNT, 0), index + 1)
    skipped_count, start = get_epoch_start(epochs[0]), get_epoch_start(index)
    center_radii = [plan.compute_radius(get_epoch_start(max(epoch, 1))) for epoch in epochs]
    earlier_counts = [get_epoch_start(epoch + 1) - get_epoch_start(epoch) for epoch in epochs[:-1]]
    window = Window(
        moments,
        -math.log(plan.delta) - math.log(compute_delta_fraction(index)),
        (*earlier_counts, start // 2),
        tuple(center_radius / scale for center_radius in center_radii),
    )
    if parameters := optimize_window(window):
        mu, beta, s = parameters
        complexity_term, terms = window.evaluate_lemma(compute_coefficient, mu, beta, s)
        total = complexity_term + math.sumprod(terms[:-1], earlier_counts)
        radii = scale * (total / sum(earlier_counts)), scale * terms[-1]
        if (threshold := scale * (mu / s)) < math.inf:
            return Level(threshold, skipped_count, start, *radii, center_radii[-1])
    return Level(math.inf, skipped_count, start, math.inf, math.inf, center_radii[-1])
