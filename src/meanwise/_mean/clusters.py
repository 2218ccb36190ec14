"""Summaries of rows that are read only once, in which outliers stay separable.

Which rows are outliers is known only at the end: a stream may start with nothing but codes. So
rows on different sides of a gap are never summed together. Each cluster has its own summary, and
the gap rule decides between the clusters when a result is requested.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from meanwise._data.blocks import Block
from meanwise._data.missing import MissingPolicy, RowCounts
from meanwise._math.gap_rule import MAX_TESTED_COLUMNS, compute_distances
from meanwise._mean.aggregation import summarize_block
from meanwise._mean.outliers import (
    Exclusion,
    fit_distance_tests,
    flag_sampled_outliers,
    screen_summary,
)
from meanwise._mean.sampling import RowSample
from meanwise._mean.screening import PROBE_ROW_COUNT, SCREEN_RATIO, is_one_cluster, screen_columns
from meanwise._mean.summary import (
    RowSummary,
    get_capacity,
    join_summaries,
    merge_summaries,
    truncate_summary,
)
from meanwise._reduce.engines.base import NO_ROWS, Engine
from meanwise._reduce.engines.registry import concatenate_rows, select_engine
from meanwise._reduce.row_filter import exclude_non_finite_rows, get_block_weights
from meanwise._typing import BoolArray, FloatArray, IndexArray

MAX_CLUSTER_COUNT = 8
MAX_SPLIT_DEPTH = 4
# The inliers can be a minority of one block, so a gap with only this fraction below it counts.
MIN_INNER_FRACTION = 0.1
# A cluster records the indices of this many of its rows.
MAX_LISTED_ROWS = 10_000
# Two clusters stay apart if the typical row of one is this many times past the range of the other.
MIN_SEPARATION = 3.0
_PROFILE_ROW_COUNT = 15


class Cluster(NamedTuple):
    """Rows with no gap between them. Indices refer to the stream, and `counts.row_count` is 0.

    Attributes
    ----------
    probe : ndarray of shape (k, d)
        Typical rows.
    value_range : ndarray of shape (2, d)
        The smallest and largest values of the retained and the sampled rows.
    """

    summary: RowSummary
    first_indices: IndexArray
    probe: FloatArray
    value_range: FloatArray

    def offset_indices(self, offset: int) -> "Cluster":
        summary = self.summary._replace(row_indices=self.summary.row_indices + offset)
        return self._replace(summary=summary, first_indices=self.first_indices + offset)

    def merge_clusters(self, other: "Cluster") -> "Cluster":
        indices = np.sort(np.append(self.first_indices, other.first_indices), kind="stable")
        (low, high), (other_low, other_high) = self.value_range, other.value_range
        return Cluster(
            merge_summaries(self.summary, other.summary),
            indices[:MAX_LISTED_ROWS].copy(),
            max(self, other, key=lambda cluster: cluster.summary.counts.used_count).probe,
            np.stack([np.minimum(low, other_low), np.maximum(high, other_high)]),
        )


class Clusters(NamedTuple):
    """The clusters of `row_count` consecutive rows. Without `is_separating`, there is one."""

    items: tuple[Cluster, ...] = ()
    row_count: int = 0
    is_separating: bool = True

    def append_clusters(self, later: "Clusters") -> "Clusters":
        items = list(self.items)
        for cluster in later.items:
            items = _add_cluster(items, cluster.offset_indices(self.row_count), self.is_separating)
        return Clusters(tuple(items), self.row_count + later.row_count, self.is_separating)

    def truncate_summaries(self) -> "Clusters":
        items = (item._replace(summary=truncate_summary(item.summary)) for item in self.items)
        return self._replace(items=tuple(items))

    def merge_all_rows(self) -> RowSummary:
        return join_summaries([cluster.summary for cluster in self.items])

    def find_outliers(self) -> Exclusion | None:
        """Apply the gap rule. The outliers' indices are complete up to `MAX_LISTED_ROWS`."""
        if not self.is_separating:
            return None
        if len(self.items) == 1 and screen_summary(self.items[0].summary) is None:
            return None
        samples = [cluster.summary.sample_all_rows() for cluster in self.items]
        sample = RowSample(
            concatenate_rows([rows for rows, _ in samples]),
            np.concatenate([counts for _, counts in samples]),
        )
        columns = NO_ROWS
        if sample.rows.shape[1] <= MAX_TESTED_COLUMNS:
            extremes = np.concatenate([item.summary.compute_extremes() for item in self.items])
            probe = np.concatenate([sample.draw_rows(PROBE_ROW_COUNT), extremes])
            columns = screen_columns(probe, [sample])
        edges = np.cumsum([len(counts) for _, counts in samples])
        flags = np.split(flag_sampled_outliers(sample, columns), edges[:-1])
        inliers, outlier_rows = zip(*map(_exclude_rows, self.items, flags), strict=True)
        if not any(map(len, outlier_rows)):
            return None
        summaries = [summary for summary in inliers if summary.counts.used_count]
        return Exclusion(join_summaries(summaries), np.sort(np.concatenate(outlier_rows)))


@dataclass(frozen=True, slots=True)
class ClusterAggregation:
    policy: MissingPolicy
    is_separating: bool

    def aggregate_block(self, engine: Engine, block: Block) -> tuple[Clusters, RowCounts]:
        weights = get_block_weights(block)
        summary = summarize_block(engine, weights, self.policy)
        if summary.counts.omitted_count:
            weights = exclude_non_finite_rows(engine, weights)[0]
        depth = MAX_SPLIT_DEPTH if self.is_separating else 0
        items = _split_rows(engine, weights, summary, depth) if summary.counts.used_count else []
        return Clusters(tuple(items), engine.row_count, self.is_separating), summary.counts

    def merge_states(self, earlier: Clusters, later: Clusters) -> Clusters:
        return earlier.append_clusters(later)


def _split_rows(
    engine: Engine, weights: FloatArray, summary: RowSummary, depth: int
) -> list[Cluster]:
    """Return the clusters of the rows of positive weight, whose summary is `summary`."""
    extremes = summary.compute_extremes()
    if depth and (columns := screen_summary(summary, extremes, MIN_INNER_FRACTION)) is not None:
        sample = summary.sample_all_rows()
        tests = fit_distance_tests(sample, columns)
        sampled_distances = tests.measure_rows(select_engine(sample.rows))
        floors = np.quantile(
            sampled_distances[sample.select_indices(255)],
            MIN_INNER_FRACTION,
            axis=0,
            method="lower",
        )
        if _flag_distant_rows(sampled_distances, floors).any():
            weights = weights if len(weights) else np.ones(engine.row_count)
            distances = tests.measure_rows(engine)
            distances[weights == 0] = 0
            if (is_distant := _flag_distant_rows(distances, floors)).any():
                return [
                    cluster
                    for part in (weights * ~is_distant, weights * is_distant)
                    if part.any()
                    for cluster in _split_rows(
                        engine, part, summarize_block(engine, part, MissingPolicy.OMIT), depth - 1
                    )
                ]
    sample = summary.aggregated.sample if summary.aggregated else summary.sample_all_rows()
    indices = (
        np.flatnonzero(weights)
        if len(weights)
        else np.arange(min(engine.row_count, MAX_LISTED_ROWS))
    )
    return [
        Cluster(
            summary._replace(counts=RowCounts(0, summary.counts.used_count)),
            indices[:MAX_LISTED_ROWS].copy(),
            np.asarray(sample.draw_rows(_PROFILE_ROW_COUNT), np.float64),
            np.stack([extremes.min(axis=0), extremes.max(axis=0)]),
        )
    ]


def _flag_distant_rows(distances: FloatArray, floors: FloatArray) -> BoolArray:
    """Return whether each row is past a gap in `distances` that lies above `floors`."""
    ordered = np.sort(distances, axis=0)
    lower = ordered[:-1]
    is_gap = (ordered[1:] / SCREEN_RATIO > lower) & (lower >= floors) & (lower > 0)
    if is_gap.any():
        return (distances > np.where(is_gap, lower, np.inf).min(axis=0)).any(axis=1)
    # If many values are equal, either they or one distant cluster may prove to be codes.
    is_split = (floors == 0) & is_one_cluster(distances) & (ordered[-1] != 1)
    largest = np.where(is_split, ordered[-1], 0)
    return (distances[:, largest.argmax()] > 0) & (largest.max() > 0)


def _add_cluster(items: list[Cluster], cluster: Cluster, is_separating: bool) -> list[Cluster]:
    if not items:
        return [cluster]
    index, separation = _find_nearest(items, cluster) if is_separating else (0, 0.0)
    if separation >= MIN_SEPARATION:
        items = [*items, cluster]
        if len(items) <= MAX_CLUSTER_COUNT:
            return items
        cluster = items.pop(int(np.argmin([item.summary.counts.used_count for item in items])))
        index = _find_nearest(items, cluster)[0]
    return [*items[:index], items[index].merge_clusters(cluster), *items[index + 1 :]]


def _find_nearest(items: list[Cluster], cluster: Cluster) -> tuple[int, float]:
    separations = [
        max(_measure_separation(item, cluster), _measure_separation(cluster, item))
        for item in items
    ]
    return int(np.argmin(separations)), min(separations)


@np.errstate(all="ignore")
def _measure_separation(cluster: Cluster, other: Cluster) -> float:
    """Return the typical distance of `other` from `cluster`, over the latter's largest distance."""
    center = np.sort(cluster.probe, axis=0)[len(cluster.probe) // 2]
    distances = compute_distances(other.probe, center)
    max_distances = compute_distances(cluster.value_range, center).max(axis=0)
    if len(center) > MAX_TESTED_COLUMNS:
        unit = max_distances.max() or distances.max() or 1.0
        distances = np.linalg.norm(distances / unit, axis=1, keepdims=True)
        max_distances = np.linalg.norm(max_distances / unit, keepdims=True)
    # A constant column gives no ratio. A step of 1 from it is an indicator, not a code.
    constant_ratios = np.where((distances == 0) | (distances == 1), 0.0, MIN_SEPARATION)
    ratios = np.where(max_distances > 0, distances / max_distances, constant_ratios).max(axis=1)
    return float(np.sort(ratios)[len(ratios) // 2])


def _exclude_rows(cluster: Cluster, is_outlier: BoolArray) -> tuple[RowSummary, IndexArray]:
    """Return the inliers and the outliers' indices, from the flags of `sample_all_rows`."""
    summary = cluster.summary
    is_retained_outlier, is_sampled_outlier = np.split(is_outlier, [len(summary.row_indices)])
    outlier_rows = summary.row_indices[is_retained_outlier]
    if summary.aggregated is None:
        return summary.exclude_rows(is_retained_outlier), outlier_rows
    if np.average(is_sampled_outlier, weights=summary.aggregated.sample.counts) > 0.5:
        retained_counts = RowCounts(0, int(np.count_nonzero(summary.is_active)))
        inliers = summary._replace(counts=retained_counts, aggregated=None)
        listed_rows = np.setdiff1d(cluster.first_indices, summary.row_indices[~is_retained_outlier])
        return inliers.exclude_rows(is_retained_outlier), listed_rows
    if 2 * len(outlier_rows) > get_capacity(summary.retained_rows.shape[1]):
        # In a very long stream, the rows between the sample and the retained rows fill this gap.
        return summary, NO_ROWS
    return summary.exclude_rows(is_retained_outlier), outlier_rows
