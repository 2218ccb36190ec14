"""The gap rule for trees with counters, such as a batch norm's `num_batches_tracked`.

A counter differs between honest clients by far more than their parameters do. In a distance, it
would hide corrupt parameters, and make an outlier of a client that ran one more step.
"""

from dataclasses import replace

import numpy as np

from meanwise._data.blocks import Matrix, NestedRows
from meanwise._data.missing import MissingPolicy
from meanwise._data.sources.base import RowSource
from meanwise._data.sources.memory import MemorySource
from meanwise._mean.aggregation import summarize_rows
from meanwise._mean.outliers import Exclusion, find_outliers
from meanwise._mean.summary import RowSummary
from meanwise._typing import FloatArray


def find_outliers_without_counters(
    source: RowSource, summary: RowSummary, extremes: FloatArray | None
) -> Exclusion | None:
    """`find_outliers`, ignoring the leaves that are one integer if the trees have other leaves."""
    if not (isinstance(source, MemorySource) and isinstance(source.block.values, NestedRows)):
        return find_outliers(source, summary, extremes)
    block, all_leaves = source.block, source.block.values.leaves
    leaves = [leaf for leaf in all_leaves if not _is_varying_counter(leaf)]
    if len(leaves) in (0, len(all_leaves)):
        return find_outliers(source, summary, extremes)
    parameters = replace(source, block=block._replace(values=NestedRows.from_leaves(leaves)))
    exclusion = find_outliers(parameters, summarize_rows(parameters, MissingPolicy.OMIT), None)
    if exclusion is None:
        return None
    weights = np.ones(source.row_count) if block.weights is None else block.weights.copy()
    weights[exclusion.outlier_rows] = 0
    inliers = source.replace_weights(weights)
    return exclusion._replace(inliers=summarize_rows(inliers, MissingPolicy.OMIT))


def _is_varying_counter(leaf: list[Matrix]) -> bool:
    """A majority decides, so that one corrupt tree cannot make a counter count as a parameter."""
    if leaf[0].shape[0] != 1:
        return False
    integers = [vector for vector in leaf if "int" in str(getattr(vector, "dtype", ""))]
    if 2 * len(integers) <= len(leaf):
        return False
    return len(integers) < len(leaf) or len({int(vector[0]) for vector in integers}) > 1
