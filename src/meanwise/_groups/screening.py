"""Tests on the moments of groups, which decide where the rows need a closer look."""

import numpy as np

from meanwise._reduce.group_summary import MIN_SCALE, GroupSummary, Moments
from meanwise._typing import BoolArray, FloatArray, IntArray, RealArray

MAX_SKETCHED_COLUMNS = 64
# Outliers past a gap are at most a quarter of a group, or one row of three. On one side they give
# it a skewness above the first limit, and on both a kurtosis above the second.
MIN_OUTLIER_SKEWNESS, MIN_OUTLIER_KURTOSIS = 0.7, 3.9
# The share of layered credibility in `GroupMeans.shrink` rises from 0 to 1 between these.
CREDIBILITY_SKEWNESS = (0.5, 1.0)
# In wide data, a column is tested only for a value this many interior standard deviations out,
# or for an interior that has two clusters.
MIN_WIDE_DEVIATION = 100.0
MIN_CLUSTERED_ROWS = 8
MAX_CLUSTERED_EXCESS = 1.05


def select_sketched_columns(summary: GroupSummary, moments: Moments) -> list[int]:
    """Return the columns whose sketch the gap rule or credibility will need."""
    columns = select_suspect_columns(summary, moments) + select_skewed_columns(summary, moments)
    return sorted(set(columns))


def select_heavy_columns(sample: RealArray) -> list[int]:
    """Return the columns that look skewed or heavy-tailed in a `sample` of rows from any groups."""
    with np.errstate(all="ignore"):
        t = np.array(sample.T, np.float64, order="C")
        t = t[:, np.isfinite(t.sum(axis=0))]
        t -= t.sum(axis=1, keepdims=True) / t.shape[1]
        square = t * t
        sums = t.sum(axis=1), square.sum(axis=1), np.vecdot(square, t), np.vecdot(square, square)
        moments = Moments.from_power_sums(np.array(t.shape[1]), np.zeros(()), sums)
    return np.flatnonzero(find_heavy_cells(moments)).tolist()


def select_suspect_columns(summary: GroupSummary, moments: Moments) -> list[int]:
    """Return the columns that may hold outliers."""
    if moments.mean.shape[1] > MAX_SKETCHED_COLUMNS:
        return _select_suspect_wide_columns(summary)
    # Two values have no shape, so one of them may be an outlier whatever the moments are.
    has_pairs = (summary.counts == 2).any()
    return np.flatnonzero(find_heavy_cells(moments).any(axis=0) | has_pairs).tolist()


def select_skewed_columns(summary: GroupSummary, moments: Moments) -> list[int]:
    """Return the columns to which layered credibility applies."""
    columns = select_non_negative_columns(summary)
    if columns:
        skewness = compute_pooled_skewness(summary.counts, moments)
        return [j for j in columns if skewness[j] > CREDIBILITY_SKEWNESS[0]]
    return columns


def select_non_negative_columns(summary: GroupSummary) -> list[int]:
    if summary.extremes.shape[2] > MAX_SKETCHED_COLUMNS:
        return []
    return np.flatnonzero(~(summary.extremes < 0).any(axis=0).any(axis=0)).tolist()


def find_heavy_cells(moments: Moments) -> BoolArray:
    is_skewed = abs(moments.skewness) > MIN_OUTLIER_SKEWNESS
    return is_skewed | (moments.kurtosis > MIN_OUTLIER_KURTOSIS)


def compute_pooled_skewness(counts: IntArray, moments: Moments) -> FloatArray:
    """Return the skewness of all residuals from the groups' means, for each column."""
    sd = moments.sd / np.maximum(moments.sd.max(axis=0), MIN_SCALE)
    shares, variance = counts / counts.sum(), sd * sd
    # A matrix product would leave BLAS threads spinning while the thread pool needs the cores.
    sd *= variance
    third = np.einsum("i,i...,i...->...", shares, moments.skewness, sd)
    return third / np.maximum(np.einsum("i,i...->...", shares, variance), 1e-30) ** 1.5


def compute_pooled_kurtosis(counts: IntArray, moments: Moments) -> FloatArray:
    """Return each column's mean kurtosis within groups, weighted by their fourth moments' scale."""
    squares = (moments.sd / np.maximum(moments.sd.max(axis=0), MIN_SCALE)) ** 4 + 1e-30
    return counts @ (squares * moments.kurtosis) / (counts @ squares)


def _select_suspect_wide_columns(summary: GroupSummary) -> list[int]:
    (low, high), interior = summary.compute_range(), summary.interior
    counts = summary.interior_counts
    # Pearson's inequality, kurtosis >= skewness**2 + 1, is tight only for two clusters.
    square = interior.skewness * interior.skewness
    is_clustered = (square > 1) & (interior.kurtosis < square + MAX_CLUSTERED_EXCESS)
    cluster_counts = is_clustered[counts >= MIN_CLUSTERED_ROWS].sum(axis=0)
    with np.errstate(over="ignore", invalid="ignore"):
        ranges = high - low
        scale = counts / max(int(counts.sum()), 1) @ interior.sd
        if counts.sum() < 2 * len(counts):
            scale = np.median(ranges, axis=0)
        ratios = np.where(scale > 0, ranges.max(axis=0) / np.maximum(scale, MIN_SCALE), 0)
    limit = MAX_SKETCHED_COLUMNS // 2
    distant, clustered = np.argsort(-ratios)[:limit], np.argsort(-cluster_counts)[:limit]
    distant = distant[ratios[distant] > MIN_WIDE_DEVIATION]
    return np.union1d(distant, clustered[cluster_counts[clustered] > 0]).tolist()
