"""The spectral filter, applied to each group of rows in memory."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from meanwise._data.factorize import combine_columns
from meanwise._data.missing import InvalidRows, MissingPolicy, RowCounts
from meanwise._data.sources.base import RowSource
from meanwise._data.sources.loading import load_source
from meanwise._data.sources.memory import MemorySource
from meanwise._errors import Note, Option
from meanwise._groups.aggregation import GroupedRows, scan_groups
from meanwise._groups.statistics import GroupStatistics
from meanwise._mean.contamination import select_inliers
from meanwise._reduce.engines.base import NO_ROWS
from meanwise._reduce.engines.registry import select_engine
from meanwise._reduce.group_summary import sort_codes
from meanwise._typing import FloatArray, IndexArray


class FilteredRows(NamedTuple):
    """The rows that the filter removed, with their groups, and `Selection.bias_sd_ratio` by group.

    The first `non_finite_count` of the rows hold NaN or infinity, and count as corrupt.
    """

    rows: IndexArray = NO_ROWS
    groups: IndexArray = NO_ROWS
    bias_sd_ratios: FloatArray | None = None
    non_finite_count: int = 0
    notes: tuple[Note, ...] = ()


def filter_groups(
    source: RowSource, grouping_column_count: int, policy: MissingPolicy, fraction: float
) -> tuple[GroupStatistics, GroupedRows, RowCounts, FilteredRows]:
    """Return what `scan_groups` does, and the outcome of the filter in each group."""
    memory = load_source(source, Option("contamination", fraction))
    codes, labels = column = combine_columns(memory.block.group_labels)
    block = memory.block._replace(group_labels=(column,))
    weights = np.ones(len(codes)) if block.weights is None else np.nan_to_num(block.weights)
    engine = select_engine(block.values)
    order, sizes = sort_codes(np.where(weights > 0, codes, -1), len(labels))
    is_outlier, is_missing = np.zeros((2, len(codes)), bool)
    ratios, capped = np.zeros(len(labels)), weights.copy()
    for group, rows in enumerate(np.split(order, sizes.cumsum()[:-1])):
        if len(rows):
            selection = select_inliers(
                engine.select_rows(rows),
                weights[rows],
                fraction,
                omits_missing=policy is MissingPolicy.OMIT,
            )
            capped[rows], ratios[group] = selection.weights, selection.bias_sd_ratio
            is_outlier[rows[selection.outlier_rows]] = is_missing[rows[selection.missing_rows]] = (
                True
            )
    memory = replace(memory, block=block)
    statistics, grouped, counts = scan_groups(memory, grouping_column_count, MissingPolicy.OMIT)
    is_non_finite = engine.find_non_finite_rows()
    counts = counts._replace(non_finite=InvalidRows.from_indices(np.flatnonzero(is_missing)))
    policy.validate_counts(counts, memory)
    notes: tuple[Note, ...] = ()
    if block.weights is not None and isinstance(grouped.source, MemorySource):
        if capped_count := int(((capped < weights) & (capped > 0)).sum()):
            text = f"Capped {capped_count:,} weights, so that corrupt rows cannot dominate a group."
            notes = (Note("weights_capped", text),)
        capped_source = replace(grouped.source, block=block._replace(weights=capped))
        grouped = replace(grouped, source=capped_source)
    is_present = np.bincount(codes[order], capped[order] > 0, len(labels)) > 0
    corrupt = np.flatnonzero(is_outlier & is_non_finite)
    outliers = np.append(corrupt, np.flatnonzero(is_outlier & ~is_non_finite))
    groups = (is_present.cumsum() - 1)[codes[outliers]]
    filtered = FilteredRows(outliers, groups, ratios[is_present], len(corrupt), notes)
    return statistics, grouped, counts, filtered
