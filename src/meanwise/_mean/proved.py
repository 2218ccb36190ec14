"""The estimator of Theorem 1 in docs/methods/proved-radius.md."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from meanwise._bounds.fixed import FixedPlan, plan_fixed_sample
from meanwise._bounds.moment_test import find_dispersion_violation, find_moment_violation
from meanwise._bounds.moments import MomentBound, normalize_moments
from meanwise._data.blocks import Block
from meanwise._data.host import to_host
from meanwise._data.missing import MissingPolicy, RowCounts
from meanwise._data.sources.base import RowSource
from meanwise._errors import InputError, Parameter
from meanwise._mean.summary import RowSummary
from meanwise._reduce.aggregation import aggregate_rows
from meanwise._reduce.engines.base import NO_ROWS, UNIT_WEIGHTS, Engine
from meanwise._reduce.row_filter import exclude_non_finite_rows
from meanwise._typing import FloatArray, IndexArray

MAX_SAMPLE_ROWS = 4096
MAX_SAMPLE_VALUES = 2**20
MAX_PASS_COUNT = 20
MAX_ITERATION_COUNT = 10_000


class Proof(NamedTuple):
    """The estimate ``origin + shift``, which float64 may be unable to hold, and its radius."""

    origin: FloatArray
    shift: FloatArray
    radius: float
    threshold: float = math.inf
    clipped_rows: IndexArray = NO_ROWS
    is_anytime: bool = False


class _DistantRows(NamedTuple):
    """The rows that may be clipped, minus the origin; and what the test of the moments needs."""

    deviations: FloatArray
    row_indices: IndexArray
    sample: FloatArray
    sum_of_squares: float
    row_count: int


@dataclass(frozen=True, slots=True, eq=False)
class _DistantRowAggregation:
    """Collects the rows further than `limit` from `origin`. Squares are in units of `scale`."""

    origin: FloatArray
    scale: float
    limit: float
    sample_fraction: float
    seed: int

    @np.errstate(over="ignore")
    def aggregate_block(self, engine: Engine, block: Block) -> tuple[_DistantRows, RowCounts]:
        inverse_scale = np.full(engine.column_count, 1 / self.scale)
        squares = engine.compute_squared_norms(self.origin, inverse_scale)
        counts, finite_indices = RowCounts(engine.row_count, engine.row_count), None
        if not np.isfinite(total := squares.sum()):
            weights, counts = exclude_non_finite_rows(engine, UNIT_WEIGHTS)
            if len(weights):
                squares, finite_indices = np.where(weights > 0, squares, 0), np.flatnonzero(weights)
                total = squares.sum()
        rng = np.random.default_rng([self.seed, *block.key])
        size = rng.binomial(counts.used_count, self.sample_fraction)
        sampled = np.sort(rng.choice(counts.used_count, size, replace=False))
        sample = engine.take_rows(sampled if finite_indices is None else finite_indices[sampled])
        # An infinite square refutes the moments, so its row is not needed.
        limit = np.square(self.limit / self.scale) if total < np.inf else np.inf
        indices = np.flatnonzero(squares > limit)
        deviations = to_host(engine.take_rows(indices)) - self.origin
        return _DistantRows(deviations, indices, to_host(sample), total, engine.row_count), counts

    def merge_states(self, earlier: _DistantRows, later: _DistantRows) -> _DistantRows:
        return _DistantRows(
            np.concatenate([earlier.deviations, later.deviations]),
            np.concatenate([earlier.row_indices, later.row_indices + earlier.row_count]),
            np.concatenate([earlier.sample, later.sample]),
            earlier.sum_of_squares + later.sum_of_squares,
            earlier.row_count + later.row_count,
        )


def prove_mean(
    source: RowSource,
    summary: RowSummary,
    origin: FloatArray,
    moments: MomentBound,
    delta: float,
    rng: np.random.Generator,
) -> Proof:
    """Return the estimate with a proved radius, or raise if the rows refute `moments`.

    While the estimate stays within half the threshold of `origin`, only rows further than that
    from `origin` can be clipped. So one pass collects them, and the iteration needs no other row.
    """
    row_count, column_count = summary.counts.used_count, source.column_count
    plan = plan_fixed_sample(row_count, moments, delta, column_count)
    scale, limit = normalize_moments(moments)[0], plan.threshold / 2
    sample_size = min(MAX_SAMPLE_ROWS, max(MAX_SAMPLE_VALUES // column_count, 64))
    sample_fraction, seed = min(sample_size / row_count, 1.0), int(rng.integers(2**63))
    for pass_index in range(MAX_PASS_COUNT):
        aggregation = _DistantRowAggregation(origin, scale, limit, sample_fraction, seed)
        distant, _ = aggregate_rows(source, aggregation, MissingPolicy.OMIT)
        mean_offset = summary.compute_mean_offset(origin)
        if not pass_index:
            dispersion = compute_dispersion(distant.sum_of_squares, mean_offset, scale, row_count)
            if violation := (
                find_dispersion_violation(dispersion, row_count, moments)
                or find_moment_violation(distant.sample, moments)
            ):
                raise InputError(violation)
        if plan.uses_sample_mean:
            return Proof(origin, mean_offset, plan.radius)
        shift, factors = solve_fixed_point(distant.deviations, mean_offset, row_count, plan)
        if np.linalg.norm(shift / limit) <= 1:
            clipped_rows = distant.row_indices[factors < 1]
            return Proof(origin, shift, plan.radius, plan.threshold, clipped_rows)
        origin, sample_fraction = origin + shift, 0.0
    raise _build_convergence_error()


def solve_fixed_point(
    deviations: FloatArray, mean_offset: FloatArray, row_count: int, plan: FixedPlan
) -> tuple[FloatArray, FloatArray]:
    """Return a shift that passes the theorem's stopping test, and the clipping factors there.

    `deviations` are the rows that may be clipped, and `mean_offset` is the mean of all `row_count`
    rows, both relative to one origin.
    """
    distant, mean = deviations / plan.threshold, mean_offset / plan.threshold
    other_sum, other_count = row_count * mean - distant.sum(axis=0), row_count - len(distant)
    # Half of the tolerance is left for the rounding of these sums.
    max_residual, shift = row_count * (plan.tolerance / plan.threshold) / 2, np.zeros_like(mean)
    for iteration in range(MAX_ITERATION_COUNT):
        centered = distant - shift
        factors = 1 / np.maximum(np.linalg.norm(centered, axis=1), 1)
        residual = other_sum - other_count * shift + factors @ centered
        # After one step, the estimate is exactly the sample mean if no row is clipped.
        if iteration and np.linalg.norm(residual) <= max_residual:
            return shift * plan.threshold, factors
        shift = shift + residual / (other_count + factors.sum())
    raise _build_convergence_error()


@np.errstate(over="ignore", invalid="ignore")
def compute_dispersion(
    sum_of_squares: float, mean_offset: FloatArray, scale: float, row_count: int
) -> float:
    """Move a `sum_of_squares`, in units of `scale`, from an origin to the sample mean."""
    dispersion = sum_of_squares - row_count * np.square(mean_offset / scale).sum()
    return max(float(dispersion), 0.0) if np.isfinite(dispersion) else math.inf


def _build_convergence_error() -> InputError:
    return InputError(
        "The clipped mean did not converge, so no radius is proved. The rows are much further "
        "apart than ",
        Parameter("moments"),
        " allows. Raise the bound, or omit it for an estimated radius.",
    )
