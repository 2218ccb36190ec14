"""The passes after the first, for weights, sketches and columns with outliers."""

from collections.abc import Sequence
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from meanwise._groups.aggregation import GroupedRows
from meanwise._groups.outliers import OutlierLimits
from meanwise._groups.sketch import Sketch, merge_sketches
from meanwise._groups.statistics import (
    GroupedBlock,
    GroupStatistics,
    PendingParts,
    append_parts,
    build_sketches,
    compute_weighted_sums,
    merge_parts,
    summarize_residuals,
)
from meanwise._groups.weighting import Centering
from meanwise._reduce.engines.base import NO_ROWS
from meanwise._reduce.engines.group_kernels import read_column
from meanwise._reduce.engines.numpy import NumPyEngine
from meanwise._typing import FloatArray


class Request(NamedTuple):
    """What a pass computes for all columns, or for one `column` without the outliers of `limits`.

    Attributes
    ----------
    sketched_columns : sequence of int
        Indices among the requested columns.
    mean_weights : ndarray, optional
        Each group's mean weight, which `limits` compares the weights with.
    centering : Centering, optional
        If given, the summary is of weighted residuals, and the sketches are of weighted values.
    """

    sketched_columns: Sequence[int] = ()
    column: int | None = None
    limits: OutlierLimits | None = None
    mean_weights: FloatArray | None = None
    centering: Centering | None = None


def collect_statistics(rows: GroupedRows, requests: Sequence[Request]) -> list[GroupStatistics]:
    """Return the statistics of every group for each request, from one pass."""
    if not requests:
        return []
    states = rows.map_reduce(partial(_compute_requests, requests), _append_states)
    return [part.select_groups(np.argsort(part.labels)) for part in map(merge_parts, states)]


def collect_sketches(rows: GroupedRows, columns: Sequence[int]) -> dict[int, Sketch]:
    if not columns:
        return {}
    group_count = len(rows.resolver.labels)
    parts = rows.map_reduce(partial(_sketch_block, columns), add)
    return parts[0] if len(parts) == 1 else merge_sketches(parts, group_count)


def collect_means(rows: GroupedRows, exposure: FloatArray) -> FloatArray:
    """Return each group's weighted means. `exposure` bounds its weights' sum, against overflow."""
    sums = rows.map_reduce(partial(_sum_block, exposure), add)
    return sums[:, 1:] / sums[:, :1]


def _sum_block(exposure: FloatArray, block: GroupedBlock) -> FloatArray:
    weights = (1.0 if block.weights is None else block.weights) / exposure[block.labels][
        block.codes
    ]
    sums = np.zeros((len(exposure), 1 + block.engine.column_count))
    sums[block.labels] = compute_weighted_sums(block._replace(weights=weights))
    return sums


def _compute_requests(requests: Sequence[Request], block: GroupedBlock) -> list[PendingParts]:
    return [(_compute_request(request, block),) for request in requests]


def _append_states(earlier: list[PendingParts], later: list[PendingParts]) -> list[PendingParts]:
    return list(map(append_parts, earlier, later))


def _compute_request(request: Request, block: GroupedBlock) -> GroupStatistics:
    labels, outliers = block.labels, NO_ROWS
    if request.column is not None and request.limits is not None:
        values, groups = read_column(block.engine.values, request.column), labels[block.codes]
        weights = block.weights
        if weights is not None and request.mean_weights is not None:
            weights = weights / request.mean_weights[groups]
        with np.errstate(invalid="ignore"):
            is_outlier = request.limits.find_outliers(values, groups, weights)
        outliers = np.flatnonzero(is_outlier & (block.codes >= 0))
        block = block._replace(engine=NumPyEngine(values[:, None])).skip_rows(outliers)
    if (centering := request.centering) is None:
        summary = block.engine.summarize_groups(block.codes, len(labels))
        statistics = GroupStatistics(labels, summary, compute_weighted_sums(block), {})
    else:
        centering = centering._replace(
            centers=centering.centers[labels], mean_weights=centering.mean_weights[labels]
        )
        statistics = summarize_residuals(block, centering)
    sketches = build_sketches(block, request.sketched_columns, centering)
    return statistics._replace(sketches=sketches, outlier_rows=block.offset + outliers)


def _sketch_block(columns: Sequence[int], block: GroupedBlock) -> list[dict[int, Sketch]]:
    sketches = build_sketches(block, columns)
    return [{j: sketch.map_groups(block.labels) for j, sketch in sketches.items()}]
