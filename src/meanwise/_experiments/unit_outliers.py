"""Outlying rows within units. In a unit's sum, a code such as 9999 may not stand out.

The rows are therefore also summarized as if there were no units. Those that such a summary retains
stay out of the units' sums until the outlier rules have run, so no outlier is ever subtracted.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from meanwise._experiments.cells import CellSummaries
from meanwise._experiments.metrics import MetricGroup
from meanwise._experiments.outliers import find_outliers
from meanwise._experiments.reader import CellKey
from meanwise._experiments.summary import (
    ArmSummary,
    concatenate_metrics,
    flush_buffer,
    merge_summaries,
    summarize_rows,
)
from meanwise._experiments.units import UnitTable, merge_unit_tables
from meanwise._typing import FloatArray, IndexArray, IntArray

# An arm within a segment, or only an arm for all of its segments.
type ScopeKey = tuple[Hashable, ...]


class CleanedArm(NamedTuple):
    """The summaries of an arm's units without its outlying rows, which have `row_indices`.

    `row_counts` and `thresholds` have the number and the smallest distance of those, by metric.
    """

    summaries: Sequence[ArmSummary]
    row_indices: IndexArray
    row_counts: IntArray
    thresholds: FloatArray


class _OutlyingRows(NamedTuple):
    """One arm's outliers in one metric."""

    row_indices: IndexArray
    threshold: float


def list_retained_rows(parts: Sequence[CellSummaries]) -> IndexArray:
    """Return the sorted indices of the rows that any summary retains."""
    indices = [each.row_indices for part in parts for cell in part.values() for each in cell]
    distinct = np.unique(np.concatenate([np.empty(0, np.intp), *indices], axis=None))
    return distinct[distinct >= 0]


def exclude_outlying_rows(
    row_summaries: CellSummaries, tables: Sequence[UnitTable], groups: Sequence[MetricGroup]
) -> dict[ScopeKey, CleanedArm]:
    """Return the arms that have outlying rows, overall and within each segment.

    `tables` hold all rows, and each row that `row_summaries` retain is an entry of its own.
    """
    cleaned = {}
    for scope in _iter_scopes(list(row_summaries)):
        arms = [[row_summaries[key] for key in keys] for keys in scope.values()]
        for (name, keys), outliers in zip(scope.items(), _find_rows(arms, groups), strict=True):
            if outliers:
                selected = [table.select_entries(table.flag_cells(keys)) for table in tables]
                cleaned[name] = _clean_arm(selected, groups, outliers)
    return cleaned


def _iter_scopes(keys: Sequence[CellKey]) -> Iterator[Mapping[ScopeKey, list[CellKey]]]:
    """Yield the arms whose rows are judged together, each with its cells."""
    overall: dict[ScopeKey, list[CellKey]] = {}
    by_segment: dict[Hashable, dict[ScopeKey, list[CellKey]]] = {}
    for key in keys:
        overall.setdefault(key[:1], []).append(key)
        by_segment.setdefault(key[1], {})[key] = [key]
    yield overall
    yield from (scope for segment, scope in by_segment.items() if segment is not None)


def _find_rows(
    arms: Sequence[Sequence[Sequence[ArmSummary]]], groups: Sequence[MetricGroup]
) -> list[dict[int, _OutlyingRows]]:
    """Return each arm's outliers by metric. `arms` has the summaries of each arm's cells."""
    found: list[dict[int, _OutlyingRows]] = [{} for _ in arms]
    for index, group in enumerate(groups):
        summaries = [flush_buffer(merge_summaries([cell[index] for cell in arm])) for arm in arms]
        shape = len(arms), len(group.indices)
        stacked = concatenate_metrics(summaries).map_arrays(
            lambda field, shape=shape: field.reshape(*shape, *field.shape[1:])  # type: ignore[misc]
        )
        if (outliers := find_outliers(stacked)) is not None:
            for arm, metric in np.argwhere(outliers.is_outlier.any((2, 3))).tolist():
                flags = outliers.is_outlier[arm, metric]
                found[arm][group.indices[metric]] = _OutlyingRows(
                    stacked.row_indices[arm, metric, flags.any(0)],
                    outliers.distances[arm, metric, flags].min(),
                )
    return found


def _clean_arm(
    tables: Sequence[UnitTable],
    groups: Sequence[MetricGroup],
    outliers: Mapping[int, _OutlyingRows],
) -> CleanedArm:
    """Summarize one arm's tables. A unit with only outliers in a metric is absent there."""
    metric_count = sum(len(group.indices) for group in groups)
    row_counts, thresholds = np.zeros(metric_count, np.int64), np.full(metric_count, np.inf)
    for metric, (rows, threshold) in outliers.items():
        row_counts[metric], thresholds[metric] = len(rows), threshold

    def clear_outliers(part: UnitTable) -> UnitTable:
        """Set the outlying entries to 0, and count them in one more array of sums."""
        flags = np.zeros((metric_count, 1, len(part.first_rows)), np.bool_)
        if part.label_codes is not None:
            for metric, (rows, _) in outliers.items():
                flags[metric] = np.isin(part.first_rows, rows)
        sums = (np.where(flags[g.indices], 0, s) for g, s in zip(groups, part.sums, strict=True))
        return part._replace(sums=[*sums, flags[list(outliers)]])

    table = merge_unit_tables([*map(clear_outliers, tables)])
    excluded_counts = dict(zip(outliers, table.sums[-1][:, 0], strict=True))

    def summarize_metric(metric: int, sums: FloatArray) -> ArmSummary:
        counts = table.row_counts - excluded_counts.get(metric, 0)
        units = np.flatnonzero(counts)
        values = sums[None].take(units, axis=-1)
        values[:, 2:] /= counts[units]
        return summarize_rows(lambda rows: values[..., rows], table.first_rows[units])

    summaries = [
        concatenate_metrics([*map(summarize_metric, group.indices, sums)])
        for group, sums in zip(groups, table.sums, strict=False)
    ]
    row_indices = np.concatenate([each.row_indices for each in outliers.values()])
    return CleanedArm(summaries, row_indices, row_counts, thresholds)
