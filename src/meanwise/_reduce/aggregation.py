"""One pass over a source: an aggregation of each block, and a merge of the states."""

from functools import partial
from typing import Protocol

import numpy as np

from meanwise._data.blocks import Block
from meanwise._data.missing import InvalidRows, MissingPolicy, RowCounts
from meanwise._data.sources.base import RowSource
from meanwise._data.sources.memory import MemorySource
from meanwise._reduce.engines.base import Engine
from meanwise._reduce.engines.registry import select_engine
from meanwise._reduce.kernel_policy import should_use_kernels


class Aggregation[S](Protocol):
    """A statistic as a mergeable state. Instances are pickled to Dask workers."""

    def aggregate_block(self, engine: Engine, block: Block) -> tuple[S, RowCounts]:
        """Return the state of the complete rows of `block`, whose values `engine` reads."""
        ...

    def merge_states(self, earlier: S, later: S) -> S:
        """Return the state of both. It must be associative, and must not modify its arguments."""
        ...


def aggregate_rows[S](
    source: RowSource,
    aggregation: Aggregation[S],
    policy: MissingPolicy,
    *,
    min_rows: int = 1,
    use_kernels: bool | None = None,
) -> tuple[S, RowCounts]:
    """Return the state of all rows of `source`, merged in row order, and their counts.

    Rows in memory are split into blocks of about `min_rows` rows or more. `use_kernels`
    overrides the choice between NumPy and Numba.
    """
    # One choice serves all blocks, so that rounding does not depend on the order of the threads.
    if use_kernels is None and (value_count := source.estimate_value_count()) is not None:
        is_streamed = not isinstance(source, MemorySource)
        use_kernels = should_use_kernels(value_count, is_streamed=is_streamed)
    mapper = partial(_aggregate_block, aggregation, use_kernels)
    state, counts = source.map_reduce(mapper, partial(_merge_results, aggregation), min_rows)
    policy.validate_counts(counts, source)
    return state, counts


def _aggregate_block[S](
    aggregation: Aggregation[S], use_kernels: bool | None, block: Block
) -> tuple[S, RowCounts]:
    engine = select_engine(block.values, use_kernels)
    if block.weights is None or not np.isnan(block.weights.max()):
        return aggregation.aggregate_block(engine, block)
    is_missing = np.isnan(block.weights)
    block = block._replace(weights=np.where(is_missing, 0.0, block.weights))
    state, counts = aggregation.aggregate_block(engine, block)
    return state, counts._replace(unweighted=InvalidRows.from_indices(np.flatnonzero(is_missing)))


def _merge_results[S](
    aggregation: Aggregation[S], earlier: tuple[S, RowCounts], later: tuple[S, RowCounts]
) -> tuple[S, RowCounts]:
    return aggregation.merge_states(earlier[0], later[0]), earlier[1].merge_counts(later[1])
