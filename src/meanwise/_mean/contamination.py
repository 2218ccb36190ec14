"""Selection of the rows to average when a stated fraction of them may be arbitrary."""

import math
from typing import NamedTuple

import numpy as np

from meanwise._data.blocks import NestedRows
from meanwise._errors import InputError, Note, Option, Parameter
from meanwise._math.gap_rule import GAP_RATIO
from meanwise._mean.row_spaces import CovarianceSpace, GramSpace
from meanwise._mean.spectral_filter import filter_rows
from meanwise._reduce.engines.base import Engine
from meanwise._reduce.engines.registry import select_engine
from meanwise._typing import FloatArray, IndexArray

# The filter holds a square matrix whose side is the smaller of the row and column counts.
MAX_MATRIX_SIDE = 4096
# The largest share of the total weight that the stated fraction of rows may hold in the estimate.
MAX_CORRUPT_WEIGHT_SHARE = 0.45


class Selection(NamedTuple):
    """The outcome of the filter.

    Attributes
    ----------
    weights : ndarray of shape (n,)
        The capped weights, with 0 for each outlier and each non-finite row.
    outlier_rows : ndarray
        The sorted indices of the removed rows.
    missing_rows : ndarray
        The sorted indices of non-finite rows that are subject to the missing-value policy instead.
    bias_sd_ratio, bias_radius : float
        Bounds on how far the corrupt rows that remain can move the mean of the remaining rows: in
        each column's standard deviations, and in Euclidean distance.
    """

    weights: FloatArray
    outlier_rows: IndexArray
    missing_rows: IndexArray
    bias_sd_ratio: float
    bias_radius: float
    notes: tuple[Note, ...]


def select_inliers(
    engine: Engine, weights: FloatArray | None, fraction: float, *, omits_missing: bool = False
) -> Selection:
    """Remove the rows of `engine` that look corrupt, given that up to `fraction` of them are.

    Non-finite rows count as corrupt, unless `omits_missing` or they alone exceed `fraction`.
    A weight must be finite and non-negative.
    """
    if isinstance(engine.values, NestedRows):  # Step counters would dominate the covariance.
        engine = select_engine(engine.values.drop_integer_leaves())
    if min(engine.row_count, engine.column_count) > MAX_MATRIX_SIDE:
        raise InputError(
            Option("contamination", fraction),
            f" needs at most {MAX_MATRIX_SIDE:,} rows or at most {MAX_MATRIX_SIDE:,} columns, but "
            f"the data have shape {(engine.row_count, engine.column_count)}. Reduce one, or pass ",
            Option("contamination", "auto"),
            ".",
        )
    weights = np.ones(engine.row_count) if weights is None else weights.copy()
    is_active = weights > 0
    is_wide = engine.column_count > engine.row_count
    # Wide rows are scanned for NaN only if their Gram matrix shows that some may hold it.
    space = GramSpace(engine, weights) if is_wide and is_active.any() else None
    is_non_finite = np.zeros(engine.row_count, bool)
    if space is None or not np.isfinite(space.squared_distances[is_active]).all():
        is_non_finite = engine.find_non_finite_rows() & is_active
    corrupt_count = count_corrupt_rows(fraction, int(is_active.sum()))
    is_missing = is_non_finite & (omits_missing or is_non_finite.sum() > corrupt_count)
    if is_missing.any():
        is_active &= ~is_missing
        corrupt_count, space = count_corrupt_rows(fraction, int(is_active.sum())), None
    weights[is_missing] = 0
    filter_share = 0.25 + fraction / 2  # Halfway between `fraction` and 1/2.
    capped = cap_weights(weights, corrupt_count, max(MAX_CORRUPT_WEIGHT_SHARE, filter_share))
    notes = _describe_cap(weights, capped, corrupt_count)
    capped[is_non_finite] = 0
    bias_sd_ratio = bias_radius = 0.0
    if corrupt_count:
        rows = space or (GramSpace if is_wide else CovarianceSpace)(engine, capped)
        corrupt_count -= int((is_non_finite & is_active).sum())
        corrupt_count -= _remove_distant_rows(rows.squared_distances, capped, corrupt_count)
        if isinstance(rows, GramSpace) and (rows.is_copy & (capped > 0)).sum() <= corrupt_count:
            capped[rows.is_copy] = 0  # Copies may be genuine, so `corrupt_count` stays as it is.
        # The filter needs a clear majority of genuine weight, so it caps more than the estimate.
        filter_weights = cap_weights(capped, corrupt_count, filter_share)
        filter_weights, eigenvalue = filter_rows(rows, filter_weights / capped.max(), corrupt_count)
        capped[filter_weights == 0] = 0
        share = min(np.sort(capped)[len(capped) - corrupt_count :].sum() / capped.sum(), 0.5)
        bias_sd_ratio = math.sqrt(share / (1 - share))
        bias_radius = bias_sd_ratio * math.sqrt(eigenvalue) * rows.scale
    outlier_rows, missing_rows = (
        np.flatnonzero(is_active & (capped == 0)),
        np.flatnonzero(is_missing),
    )
    return Selection(capped, outlier_rows, missing_rows, bias_sd_ratio, bias_radius, notes)


def count_corrupt_rows(fraction: float, row_count: int) -> int:
    """Return `fraction` of `row_count`, rounded up but kept below half.

    >>> count_corrupt_rows(0.1, 30), count_corrupt_rows(0.1, 5), count_corrupt_rows(0.4, 2)
    (3, 1, 0)
    """
    return max(min(math.ceil(fraction * row_count * (1 - 1e-12)), (row_count - 1) // 2), 0)


def cap_weights(weights: FloatArray, corrupt_count: int, max_share: float) -> FloatArray:
    """Apply the largest cap under which no `corrupt_count` rows hold over `max_share` of the total.

    >>> cap_weights(np.array([1.0, 2.0, 3.0, 1e9]), 1, 0.4)
    array([1., 2., 3., 4.])
    """
    descending = -np.sort(-weights[weights > 0])
    if not corrupt_count or descending[0] == descending[-1]:
        return weights.copy()
    # Under a cap of c, the excess of the top rows over their allowed share is piecewise linear
    # in c, with a knot at each weight.
    with np.errstate(over="ignore", invalid="ignore"):
        ranks, top = np.arange(len(descending)), descending[:corrupt_count]
        totals = ranks * descending + np.cumsum(descending[::-1])[::-1]
        top_totals = np.minimum(ranks, corrupt_count) * descending
        top_totals[:corrupt_count] += np.cumsum(top[::-1])[::-1]
        excess = top_totals - max_share * totals
    allowed = np.flatnonzero(excess <= 0)
    if not len(allowed) or not allowed[0]:
        return np.minimum(weights, descending[0 if len(allowed) else -1])
    capped_count = allowed[0]
    slope = min(capped_count, corrupt_count) - max_share * capped_count
    return np.minimum(weights, descending[capped_count] - excess[capped_count] / slope)


def _remove_distant_rows(squared_distances: FloatArray, weights: FloatArray, limit: int) -> int:
    """Set to 0 the weights of up to `limit` rows far beyond all others; return their number.

    Such rows would otherwise cost the covariance its precision. Since at most `limit` rows are
    corrupt, the next distance is no larger than that of some genuine row.
    """
    distances = np.where(weights > 0, np.fmin(squared_distances, np.inf), -1.0)
    reference = np.partition(distances, -limit - 1)[-limit - 1]
    if reference == np.inf:
        raise InputError(
            "More rows than ",
            Parameter("contamination"),
            " allows are so far from the others that their squared distances overflow. Raise it.",
        )
    is_distant = distances / GAP_RATIO**2 > reference
    weights[is_distant] = 0
    return int(is_distant.sum())


def _describe_cap(weights: FloatArray, capped: FloatArray, corrupt_count: int) -> tuple[Note, ...]:
    if not (capped_count := int((capped < weights).sum())):
        return ()
    text = (
        f"Capped the {capped_count:,} largest weights, so that no {corrupt_count:,} rows hold half "
        "of the total."
    )
    return (Note("weights_capped", text),)
