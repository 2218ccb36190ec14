"""The spectral filter, which removes the rows that inflate the top covariance eigenvalues.

It sees rows only through a `RowSpace`. docs/methods/contamination.md has the method.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from meanwise._typing import FloatArray, IndexArray

STEP_COUNT = 20
# A row's score weights each direction by this power of its eigenvalue, so that the top direction
# dominates but outliers in several directions are removed together.
SCORE_EXPONENT = 8
# An iterate is accepted if its top eigenvalue is within this ratio of the smallest one.
EIGENVALUE_RATIO = 1.5
# Until the stated number of rows is removed, the ratio is lower for a flat spectrum, which trimming
# hardly changes: this base, plus a multiple of the top eigenvalue's share of the trace.
FLAT_EIGENVALUE_RATIO, SHARE_ALLOWANCE = 1.1, 3.0
# A ratio that trimming explains is also accepted, if the later means differ only by noise.
# That noise, in squared distance: multiples of the trace and of the top eigenvalue for the rows
# removed in between, and a multiple of the variance of the mean along the top direction.
TRACE_ALLOWANCE, EIGENVALUE_ALLOWANCE, STDERR_ALLOWANCE = 1.2, 15.0, 2.5
# A remaining row joins the removed ones if it is nearer to them and this many deviations out.
MIN_CLUSTER_DEVIATIONS = 3.0


class Spectrum(NamedTuple):
    """The mean and covariance of the rows under some weights.

    Attributes
    ----------
    mean : ndarray
        In the coordinates of the `RowSpace`.
    eigenvalues : ndarray of shape (k,)
        The largest ones, ascending.
    directions : ndarray of shape (m, k)
        Their eigenvectors, in the coordinates of the `RowSpace`.
    """

    mean: FloatArray
    eigenvalues: FloatArray
    directions: FloatArray
    trace: float


class RowSpace(Protocol):
    """Rows as points, held as their Gram matrix or read through their covariance matrix."""

    def compute_spectrum(self, weights: FloatArray) -> Spectrum:
        """Successive calls may only set more of `weights` to 0."""
        ...

    def sum_projections(
        self, mean: FloatArray, directions: FloatArray, *, is_squared: bool
    ) -> FloatArray:
        """Return each row's sum of its coordinates from `mean`, or of their squares."""
        ...

    def compute_squared_distance(self, mean: FloatArray, other_mean: FloatArray) -> float: ...


class _Iterate(NamedTuple):
    removed_count: int
    mean: FloatArray
    top_eigenvalue: float
    trace: float
    inverse_size: float


def filter_rows(
    space: RowSpace, weights: FloatArray, corrupt_count: int
) -> tuple[FloatArray, float]:
    """Return `weights` with 0 for the removed rows, and the top eigenvalue of the other rows."""
    removal_ranks = np.full(len(weights), len(weights))
    iterates = list(_iter_filter_steps(space, weights, corrupt_count, removal_ranks))
    selected = _select_iterate(space, iterates, corrupt_count, int(np.count_nonzero(weights)))
    remaining = np.where(removal_ranks <= selected.removed_count, 0.0, weights)
    if selected.removed_count:
        shift = (iterates[0].mean - selected.mean)[:, None]
        with np.errstate(over="ignore", invalid="ignore"):
            coordinates = space.sum_projections(selected.mean, shift, is_squared=False)
        remaining[_find_cluster_rows(coordinates, weights, remaining, corrupt_count)] = 0
    return remaining, selected.top_eigenvalue


def _select_iterate(
    space: RowSpace, iterates: Sequence[_Iterate], corrupt_count: int, row_count: int
) -> _Iterate:
    """Return the first iterate that the later ones give no reason to reject."""
    core = min(iterates, key=lambda iterate: iterate.top_eigenvalue)
    share = core.top_eigenvalue / (core.trace or 1.0)
    early_ratio = min(FLAT_EIGENVALUE_RATIO + SHARE_ALLOWANCE * share, EIGENVALUE_RATIO)
    # Trimming a fraction q of a normal sample divides its variance by about (1 - q)**-3.
    trimming_ratio = (1 - iterates[-1].removed_count / row_count) ** -3
    stable_ratio = EIGENVALUE_RATIO * (1 + share * (trimming_ratio - 1))
    for index, iterate in enumerate(iterates):
        ratio = EIGENVALUE_RATIO if iterate.removed_count >= corrupt_count else early_ratio
        if iterate.top_eigenvalue <= ratio * core.top_eigenvalue or (
            iterate.top_eigenvalue <= stable_ratio * core.top_eigenvalue
            and _is_mean_stable(space, iterate, iterates[index + 1 :])
        ):
            return iterate
    return core


def _iter_filter_steps(
    space: RowSpace, weights: FloatArray, corrupt_count: int, removal_ranks: IndexArray
) -> Iterator[_Iterate]:
    """Remove rows in steps, and write to `removal_ranks` the count at which each was removed."""
    weights, row_count = weights.copy(), int(np.count_nonzero(weights))
    budget = min(2 * corrupt_count, (row_count - 1) // 2)
    counts = sorted({round(budget * step / STEP_COUNT) for step in range(STEP_COUNT + 1)})
    for count, next_count in zip(counts, [*counts[1:], None], strict=True):
        spectrum = space.compute_spectrum(weights)
        top_eigenvalue = float(spectrum.eigenvalues[-1])
        inverse_size = float(np.einsum("i,i", weights, weights) / weights.sum() ** 2)
        yield _Iterate(count, spectrum.mean, top_eigenvalue, spectrum.trace, inverse_size)
        if next_count is None or not top_eigenvalue > 0:
            return
        factors = (spectrum.eigenvalues / top_eigenvalue) ** (SCORE_EXPONENT / 2)
        with np.errstate(over="ignore", invalid="ignore"):  # Rows of weight 0 may hold anything.
            scores = space.sum_projections(
                spectrum.mean, spectrum.directions * factors, is_squared=True
            )
        scores[weights == 0] = -1
        removed = np.argpartition(scores, count - next_count)[count - next_count :]
        weights[removed], removal_ranks[removed] = 0, next_count


def _is_mean_stable(space: RowSpace, iterate: _Iterate, later: Sequence[_Iterate]) -> bool:
    """Return whether removing more rows moves the mean no further than sampling noise would."""
    return all(
        space.compute_squared_distance(iterate.mean, other.mean)
        <= max(other.inverse_size - iterate.inverse_size, 0)
        * (TRACE_ALLOWANCE * other.trace + EIGENVALUE_ALLOWANCE * iterate.top_eigenvalue)
        + STDERR_ALLOWANCE * iterate.top_eigenvalue * iterate.inverse_size
        for other in later
    )


def _find_cluster_rows(
    coordinates: FloatArray, weights: FloatArray, remaining: FloatArray, max_size: int
) -> IndexArray:
    """Return the rows that lie with the removed ones in `coordinates`, if at most `max_size` do.

    The last few rows of a cluster no longer raise an eigenvalue.
    """
    coordinates = np.where(weights > 0, coordinates, 0.0)
    midpoint = np.average(coordinates, weights=weights - remaining) / 2
    is_inner = (remaining > 0) & (coordinates <= midpoint)
    deviation = coordinates[is_inner].std() if is_inner.any() else np.inf
    cutoff = max(midpoint, MIN_CLUSTER_DEVIATIONS * deviation)
    cluster = np.flatnonzero(coordinates > cutoff)
    return cluster if len(cluster) <= max_size else cluster[:0]
