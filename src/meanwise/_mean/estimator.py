"""The robust mean, with nothing to tune."""

__lazy_modules__ = [
    "meanwise._data.sources.loading",
    "meanwise._mean.contamination",
    "meanwise._mean.proved",
]

from dataclasses import replace
from functools import partial

import numpy as np

from meanwise._bounds.moments import MomentBound, validate_moments
from meanwise._data.missing import (
    InvalidRows,
    MissingPolicy,
    RowCounts,
    validate_nan_policy,
    validate_used_rows,
)
from meanwise._data.sources.base import RowSource, RowValues
from meanwise._data.sources.loading import load_source
from meanwise._data.sources.memory import MemorySource
from meanwise._data.sources.registry import RowData, open_source
from meanwise._errors import InputError, Option, Parameter
from meanwise._math.gap_rule import MAX_TESTED_COLUMNS
from meanwise._mean.aggregation import summarize_rows
from meanwise._mean.contamination import select_inliers
from meanwise._mean.counters import find_outliers_without_counters
from meanwise._mean.outliers import Exclusion
from meanwise._mean.proved import prove_mean
from meanwise._mean.result import MeanFit, RobustMean, build_result
from meanwise._mean.solver import Solution, solve_mean
from meanwise._mean.standardized import StandardizedRows
from meanwise._mean.summary import RowSummary, weight_squared_norms
from meanwise._reduce.engines.registry import select_engine
from meanwise._reduce.row_filter import get_block_weights
from meanwise._threads import map_in_order
from meanwise._typing import FloatArray, Seed
from meanwise._validation import validate_contamination, validate_probability, validate_rng

# The rows are read again if an aggregated value could lie this many thresholds from the center,
MAX_DISTANCE_RATIO = 3.5
# or so far past the threshold that it moves the estimate by this many standard errors.
MAX_INFLUENCE_STDERRS = 0.1
# Weighted squares are exact only about the center that they were summed about. A large array is
# read again only if that center is over this many scales from the final one.
MAX_WEIGHTED_SHIFT = 0.15
MIN_LARGE_VALUES = 2**22
# Reading one column of an array to check its bound costs less than a pass over this many columns.
COLUMNS_PER_CHECK = 32


def mean(
    x: RowData,
    *,
    confidence_level: float = 0.95,
    weights: RowValues = None,
    axis: int | None = 0,
    nan_policy: str = "raise",
    contamination: float | str = "auto",
    moments: MomentBound | None = None,
    rng: Seed = None,
) -> RobustMean:
    """Estimate the mean of heavy-tailed or corrupt rows, with error bars.

    Parameters
    ----------
    x : list, array, tensor, data frame, sparse matrix, Dask collection or path, of shape (n, d)
        One observation per row.
    confidence_level : float
        For the intervals and the radius. Without `moments` it does not change the estimate.
    weights : sequence of length n, or the name of a column, optional
        Relative importance, such as survey weights or exposure: the target is the weighted mean,
        and multiplying all weights by one number changes nothing. They are not counts of rows.
    axis : int or None
        The axis along which observations lie. None takes every element as one.
    nan_policy : {"raise", "omit"}
        Whether a row with NaN, infinity, a null or a masked value is an error or is omitted.
    contamination : "auto" or float in [0, 0.5)
        With "auto", rows that are over 30 times further from the median than all other rows are
        outliers, and get weight 0. With 0, every row is genuine. A positive value is the largest
        fraction of rows that may be arbitrary, even adversarial; it needs the rows in memory.
    moments : Moments or NormMoment, optional
        Upper bounds on the variance, or on a lower moment. With them the radius is proved, not
        estimated, and no row is treated as an outlier.
    rng : seed or numpy.random.Generator, optional
        Draws the sample on which `moments` is tested. It does not change the estimate.

    Returns
    -------
    RobustMean

    Notes
    -----
    The estimate is ``sum(w_i x_i) / sum(w_i)`` with ``w_i = min(1, R / r_i)``, where ``r_i`` is
    the distance of row i from the center in standardized columns. This is the clipped mean of
    Catoni and Giulini (2017), with the threshold R chosen to minimize estimated risk. The columns
    share the weights, so linear relations between them hold in the estimate too. The exception is
    a bounded column, such as one of 0 and 1, which is never clipped.

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(10.0, size=10_000)
    >>> x[[7, 8, 9]] = 999_999
    >>> result = mean(x)
    >>> round(float(result.estimate), 1), round(result.sample_mean), result.outlier_rows.tolist()
    (10.0, 310, [7, 8, 9])
    """
    confidence_level = validate_probability("confidence_level", confidence_level)
    policy, fraction = validate_nan_policy(nan_policy), validate_contamination(contamination)
    if moments is None:
        source = open_source(x, axis=axis, weights=weights)
        return compute_mean(source, policy, confidence_level, fraction)
    moments, generator = validate_moments(moments), validate_rng(rng)
    if weights is not None or fraction:
        raise InputError(
            "The radius is proved for unweighted rows from one distribution. Drop ",
            Parameter("contamination" if fraction else "weights"),
            ", or the moment bound.",
        )
    source = open_source(x, axis=axis)
    summary = _summarize_source(source, policy)
    fit = fit_summary(summary, None)
    origin = np.asarray(fit.solution.estimate)
    proof = prove_mean(source, summary, origin, moments, 1 - confidence_level, generator)
    return build_result(fit, source.labels, confidence_level, proof)


def compute_mean(
    source: RowSource, policy: MissingPolicy, confidence_level: float, contamination: float | None
) -> RobustMean:
    """Return `mean` of `source`. `contamination` is None for ``"auto"``."""
    if contamination:
        source = load_source(source, Option("contamination", contamination))
        fit = _fit_contaminated_mean(source, policy, contamination)
    else:
        fit = fit_mean(source, policy, contamination is None)
    return build_result(fit, source.labels, confidence_level)


def fit_mean(source: RowSource, policy: MissingPolicy, applies_gap_rule: bool) -> MeanFit:
    if isinstance(source, MemorySource) and (weights := source.block.weights) is not None:
        largest = np.fmax.reduce(weights, initial=0.0) or 1.0
        if not 1e-20 < largest < 1e20:
            source = source.replace_weights(weights / largest)
    summary = _summarize_source(source, policy)
    # The gap rule needs the extremes of the fit only if it tests each column.
    rows = StandardizedRows(summary) if source.column_count <= MAX_TESTED_COLUMNS else None
    extremes = rows.extremes if rows else None
    exclusion = applies_gap_rule and find_outliers_without_counters(source, summary, extremes)
    if not exclusion:
        solution = solve_mean(rows or StandardizedRows(summary))
        if _should_read_again(source, summary, solution):
            del rows, summary  # Their copies of wide rows are as large as those of the next pass.
            summary = summarize_rows(source, policy, solution.scaling)
            solution = solve_mean(StandardizedRows(summary))
        return MeanFit(solution, summary.counts)
    return fit_summary(summary, exclusion)


def fit_summary(summary: RowSummary, exclusion: Exclusion | None) -> MeanFit:
    """Return the fit to the rows of `summary`, less the outliers of `exclusion`."""
    if exclusion is None:
        return MeanFit(solve_mean(StandardizedRows(summary)), summary.counts)
    solution = solve_mean(StandardizedRows(exclusion.inliers))
    return MeanFit(
        solution,
        summary.counts,
        outlier_count=summary.counts.used_count - exclusion.inliers.counts.used_count,
        outlier_rows=exclusion.outlier_rows,
        sample_mean=solution.estimate + summary.compute_mean_offset(solution.estimate),
    )


def _summarize_source(source: RowSource, policy: MissingPolicy) -> RowSummary:
    summary = summarize_rows(source, policy)
    validate_used_rows(summary.counts, source.name)
    return summary


@np.errstate(over="ignore")
def _should_read_again(source: RowSource, summary: RowSummary, solution: Solution) -> bool:
    """Return whether the scalings of the first pass were too far from the final one."""
    if summary.aggregated is None:
        return False
    (center, scale), (pilot, _, (w1, w2, w3)) = solution.scaling, summary.aggregated.sums
    if w1 * w3 > w2 * w2 * (1 + 1e-6):  # The weights are unequal.
        is_large = isinstance(source, MemorySource) and (
            source.row_count * source.column_count >= MIN_LARGE_VALUES
        )
        if not (is_large and (abs(pilot.center - center) <= MAX_WEIGHTED_SHIFT * scale).all()):
            return True
    distances = (abs(summary.aggregated.value_bounds - center) / scale).max(axis=0)
    if solution.is_bounded is not None:
        distances = np.where(solution.is_bounded, 0.0, distances)
    threshold, allowance = solution.threshold, MAX_INFLUENCE_STDERRS * solution.effective_count**0.5
    distances = distances * solution.mean_weight
    if not distances.max() > min(MAX_DISTANCE_RATIO * threshold, threshold + allowance):
        return False
    columns = np.flatnonzero(distances > threshold)
    if not isinstance(source, MemorySource) or len(columns) * COLUMNS_PER_CHECK > len(center):
        return True
    return any(map_in_order(partial(_exceeds_threshold, source, summary, solution), columns))


def _exceeds_threshold(
    source: MemorySource, summary: RowSummary, solution: Solution, column: int
) -> bool:
    """Return whether an aggregated row would be clipped for its value in `column` alone."""
    columns, (center, scale) = slice(column, column + 1), solution.scaling
    values = source.block.values[:, columns]
    # A copy overlaps the cache misses of a strided column better than the kernels do.
    engine = select_engine(values.copy() if isinstance(values, np.ndarray) else values)
    squares = engine.compute_squared_norms(
        np.asarray(center[columns]), 1 / np.asarray(scale[columns])
    )
    squares = weight_squared_norms(squares, get_block_weights(source.block))
    squares[summary.row_indices] = 0
    return bool(np.fmax.reduce(squares) > solution.threshold * solution.threshold)


def _fit_contaminated_mean(source: MemorySource, policy: MissingPolicy, fraction: float) -> MeanFit:
    """Return the fit to the rows that pass the spectral filter."""
    engine, weights = select_engine(source.block.values), source.block.weights
    unweighted_rows = np.flatnonzero(np.isnan(weights) if weights is not None else [])
    weights = np.ones(source.row_count) if weights is None else np.fmax(weights, 0)
    selection = select_inliers(
        engine, weights, fraction, omits_missing=policy is MissingPolicy.OMIT
    )
    weights[selection.missing_rows] = 0
    counts = RowCounts(
        source.row_count,
        int(np.count_nonzero(weights)),
        non_finite=InvalidRows.from_indices(selection.missing_rows),
        unweighted=InvalidRows.from_indices(unweighted_rows),
    )
    policy.validate_counts(counts, source)
    validate_used_rows(counts, source.name)
    fit = fit_mean(source.replace_weights(selection.weights), policy, applies_gap_rule=True)
    outlier_rows = selection.outlier_rows
    if fit.outlier_rows is not None:
        outlier_rows = np.union1d(outlier_rows, fit.outlier_rows)
    return replace(
        fit,
        counts=counts,
        outlier_count=len(outlier_rows),
        outlier_rows=outlier_rows,
        sample_mean=_compute_finite_mean(source, weights, selection.weights, fit),
        contamination=fraction,
        bias_sd_ratio=selection.bias_sd_ratio,
        bias_radius=selection.bias_radius,
        notes=selection.notes,
    )


def _compute_finite_mean(
    source: MemorySource, weights: FloatArray, fit_weights: FloatArray, fit: MeanFit
) -> FloatArray:
    """Return the mean of the finite rows under `weights`, given `fit` under `fit_weights`.

    Deviations from the sample mean of `fit` sum to 0 under its weights, so only the rows whose
    weights differ are read.
    """
    engine, largest = select_engine(source.block.values), weights.max()
    origin = fit.sample_mean
    origin = fit.solution.top_sums.compute_sample_mean() if origin is None else origin
    total_weight, removed = (fit_weights / largest).sum(), (weights - fit_weights) / largest

    def compute_offset() -> FloatArray:
        return engine.compute_power_sums(origin, None, removed / (total_weight + removed.sum()))[0]

    if not np.isfinite(offset := compute_offset()).all():
        removed[engine.find_non_finite_rows()] = 0
        offset = compute_offset()
    offset += origin
    return offset
