"""The robust mean of rows that can be read only once."""

__lazy_modules__ = ["meanwise._bounds.sequential", "meanwise._mean.anytime"]

import threading
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from meanwise._bounds.moments import MomentBound, validate_moments
from meanwise._bounds.sequential import SequentialPlan
from meanwise._data.blocks import Block, is_sparse
from meanwise._data.host import to_host
from meanwise._data.labels import Labels
from meanwise._data.missing import (
    MissingPolicy,
    RowCounts,
    validate_nan_policy,
    validate_used_rows,
)
from meanwise._data.sources.base import RowSource, RowValues
from meanwise._data.sources.memory import MemorySource
from meanwise._data.sources.registry import RowData, open_source
from meanwise._errors import InputError, InputTypeError, Option, Parameter
from meanwise._mean.aggregation import SummaryAggregation, get_min_block_rows
from meanwise._mean.anytime import AnytimeState
from meanwise._mean.batch_layout import BatchLayout, get_series_labels, reshape_to_row
from meanwise._mean.buffer import MAX_BUFFER_VALUES, RowBuffer, get_max_buffer_rows
from meanwise._mean.clusters import ClusterAggregation, Clusters
from meanwise._mean.estimator import fit_mean, fit_summary
from meanwise._mean.result import RobustMean, build_result
from meanwise._reduce.aggregation import aggregate_rows
from meanwise._validation import validate_contamination, validate_probability

DEFAULT_CONFIDENCE_LEVEL = 0.95
# A pickle holds the summary of a buffer with more values, instead of its rows.
MAX_PICKLED_VALUES = 2**17


class _Rows(NamedTuple):
    """Rows on their way into an accumulator: whole, or as clusters."""

    layout: BatchLayout
    counts: RowCounts
    content: Block | Clusters


class MeanAccumulator:
    """`mean` for a stream of batches, in memory that does not grow with the rows.

    It can be updated from several threads, and pickled. Without `moments`, the error bars are for
    one look at a time fixed in advance: stopping when an interval excludes a value voids its level.

    Parameters
    ----------
    nan_policy : {"raise", "omit"}
        As for `mean`. A batch that raises leaves the accumulator unchanged.
    contamination : "auto" or 0
        As for `mean`. A positive fraction needs all the rows at once, and is an error.
    moments : Moments or NormMoment, optional
        With them the radius is proved, and holds at every look at once. The order of the rows must
        not depend on their values. Weights and `merge` are then errors.
    confidence_level : float
        The default for `result`, and with `moments` the only level.

    Examples
    --------
    >>> left, right = MeanAccumulator(), MeanAccumulator()
    >>> _ = left.update([1.0, 2.0]), right.update([3.0]).update([4.0, 5.0])
    >>> result = left.merge(right).result()
    >>> result.n, float(result.sample_mean)
    (5, 3.0)
    """

    def __init__(
        self,
        *,
        nan_policy: str = "raise",
        contamination: float | str = "auto",
        moments: MomentBound | None = None,
        confidence_level: float = DEFAULT_CONFIDENCE_LEVEL,
    ) -> None:
        self._policy = validate_nan_policy(nan_policy)
        self._confidence_level = validate_probability("confidence_level", confidence_level)
        self._moments = None if moments is None else validate_moments(moments)
        if fraction := validate_contamination(contamination):
            raise InputError(
                Option("contamination", fraction),
                " needs all the rows at once, which MeanAccumulator does not keep. Pass the rows "
                "to mean, or pass ",
                Option("contamination", "auto"),
                ".",
            )
        self._clusters = Clusters(is_separating=fraction is None and moments is None)
        self._counts = RowCounts(0, 0)
        self._layout: BatchLayout | None = None
        self._buffer: RowBuffer | None = None
        self._anytime: AnytimeState | None = None
        self._lock = threading.Lock()

    def __repr__(self) -> str:
        return f"<MeanAccumulator of {self._counts.used_count:,} rows>"

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            rows = self._copy_rows(MAX_PICKLED_VALUES)
            state = self.__dict__ | {"_layout": None, "_buffer": None, "_lock": None}
        if rows and isinstance(rows.content, Clusters):
            rows = rows._replace(content=rows.content.truncate_summaries())
        clusters = Clusters(is_separating=self._clusters.is_separating)
        return state | {"_clusters": clusters, "_counts": RowCounts(0, 0), "rows": rows}

    def __setstate__(self, state: dict[str, Any]) -> None:
        rows = state.pop("rows")
        self.__dict__ = state | {"_lock": threading.Lock()}
        if rows:
            self._add_rows(rows, rows.layout)

    def update(self, batch: RowData, *, weights: RowValues = None) -> Self:
        """Add rows, in any form that `mean` takes, and return this accumulator.

        A 1-D batch is one column, unless earlier rows had as many columns as it has values. So
        pass the first row of d values in shape (1, d). `weights` are as for `mean`, on one scale
        for all batches, and default to 1. For an array, one number weights all its rows.
        """
        if weights is None and self._moments is None and self._try_buffering(batch):
            return self
        if weights is not None and self._moments is not None:
            raise InputError(
                "The radius is proved for unweighted rows. Drop ",
                Parameter("weights"),
                " or ",
                Parameter("moments"),
                ".",
            )
        shape = list(getattr(batch, "shape", ()))
        if isinstance(batch, list | tuple):
            shape = [len(batch)] if not batch or np.isscalar(batch[0]) else [len(batch), -1]
        if shape and isinstance(shape[0], int) and not shape[0]:
            return self
        column_count = self._layout.column_count if self._layout else 1
        if column_count > 1 and len(shape) == 1 and shape[0] == column_count:
            batch = reshape_to_row(batch)
        if shape and isinstance(weights, int | float | np.number) and not hasattr(batch, "columns"):
            weights = np.full(1 if len(shape) == 1 < column_count else shape[0], float(weights))
        source = open_source(batch, weights=weights, name="batch")
        rows = self._read_batch(source)
        if source.labels.shape == ():
            layout = BatchLayout(
                source.labels, 1, 1, rows.counts.row_count, get_series_labels(batch)
            )
            rows = rows._replace(layout=layout)
        with self._lock:
            layout = self._merge_layout(rows)
            anytime = self._advance_anytime(source) if self._moments else None
            self._add_rows(rows, layout)
            self._anytime = anytime
        return self

    def merge(self, other: "MeanAccumulator") -> Self:
        """Add the rows of `other`, which is not changed, and return this accumulator."""
        if not isinstance(other, MeanAccumulator):
            raise InputTypeError(f"merge takes another accumulator, not {other!r:.40}. Use update.")
        if self._moments or other._moments:
            raise InputError(
                "The radius is proved for one stream, so an accumulator with ",
                Parameter("moments"),
                " cannot be merged. Pass all batches to one accumulator.",
            )
        if self._clusters.is_separating != other._clusters.is_separating:
            raise InputError(
                "The accumulators differ in ", Parameter("contamination"), ". Pass both the same."
            )
        with other._lock:
            rows = other._copy_rows(MAX_BUFFER_VALUES)
        if rows:
            with self._lock:
                self._add_rows(rows, self._merge_layout(rows))
        return self

    def result(self, *, confidence_level: float | None = None) -> RobustMean:
        """Return the robust mean of the rows so far. Indices count from the first row added.

        `n_outliers` is exact. `outlier_rows` may be limited to the first 10,000 of each code.
        """
        level = self._confidence_level if confidence_level is None else confidence_level
        level = validate_probability("confidence_level", level)
        if self._moments and level != self._confidence_level:
            raise InputError(
                "The radius is proved for ",
                Option("confidence_level", self._confidence_level),
                f", not {level}. Pass the level to MeanAccumulator before the first batch.",
            )
        with self._lock:
            if self._layout is None or self._buffer is None:
                raise InputError("The accumulator has no rows. Call update first.")
            validate_used_rows(self._counts, "the stream")
            proof = self._anytime.build_proof() if self._anytime else None
            if self._clusters.row_count:
                clusters = self._summarize_buffer()
                fit = fit_summary(clusters.merge_all_rows(), clusters.find_outliers())
            else:
                source = MemorySource(self._buffer.get_block(), Labels())
                fit = fit_mean(source, MissingPolicy.OMIT, self._clusters.is_separating)
            fit = replace(fit, counts=self._counts, notes=self._layout.describe_vectors())
            return build_result(fit, self._layout.labels, level, proof)

    def _try_buffering(self, batch: RowData) -> bool:
        """Append `batch` if it is a finite NumPy matrix that leaves the layout unchanged."""
        if type(batch) is not np.ndarray or batch.dtype.kind not in "fiub":
            return False
        with self._lock:
            layout, buffer, counts = self._layout, self._buffer, self._counts
            if not (layout and buffer and buffer.has_capacity_for(batch)) or layout.vector_length:
                return False
            if layout.series_labels or np.count_nonzero(np.isfinite(batch)) < batch.size:
                return False
            buffer.append_rows(batch, None)
            length = len(batch)
            self._counts = RowCounts(
                counts.row_count + length, counts.used_count + length, *counts[2:]
            )
        return True

    def _read_batch(self, source: RowSource) -> _Rows:
        """Validate `source`, and summarize it unless it fits in the buffer."""
        layout = BatchLayout(source.labels, source.column_count)
        if not isinstance(source, MemorySource):
            if self._moments:
                raise InputError(
                    "With ",
                    Parameter("moments"),
                    ", batch must be in memory, not a file or a Dask collection. Pass its rows "
                    "in batches, or pass it to mean.",
                )
        elif not is_sparse(source.block.values) and (
            4 * source.row_count <= get_max_buffer_rows(source.column_count)
        ):
            values, weights = to_host(source.block.values), source.block.weights
            block, counts = Block(values, weights), RowCounts(len(values), len(values))
            if not (np.isfinite(values).all() and (weights is None or weights.min() > 0)):
                aggregation = SummaryAggregation(self._policy, retains_all_rows=True)
                counts = aggregate_rows(source.to_single_block(), aggregation, self._policy)[1]
            return _Rows(layout, counts, block)
        clusters, counts = self._summarize_source(source, self._policy)
        return _Rows(layout, counts, clusters)

    def _merge_layout(self, rows: _Rows) -> BatchLayout:
        return self._layout.merge_layouts(rows.layout) if self._layout else rows.layout

    def _add_rows(self, rows: _Rows, layout: BatchLayout) -> None:
        buffer = self._buffer = self._buffer or RowBuffer(layout.column_count)
        content = rows.content
        is_full = buffer.row_count + rows.counts.row_count > buffer.max_row_count
        if is_full or isinstance(content, Clusters):
            self._clusters = self._summarize_buffer()
            buffer.clear_rows()
        if isinstance(content, Clusters):
            self._clusters = self._clusters.append_clusters(content)
        else:
            buffer.append_rows(content.values, content.weights)
        self._layout, self._counts = layout, self._counts.merge_counts(rows.counts)

    def _copy_rows(self, max_value_count: int) -> _Rows | None:
        """Return all rows so far: whole if none is summarized yet and they are few enough."""
        if self._layout is None or self._buffer is None:
            return None
        block = self._buffer.get_block()
        if self._clusters.row_count or block.values.size > max_value_count:
            return _Rows(self._layout, self._counts, self._summarize_buffer())
        weights = None if block.weights is None else block.weights.copy()
        return _Rows(self._layout, self._counts, Block(block.values.copy(), weights))

    def _summarize_buffer(self) -> Clusters:
        """Return the clusters of all rows so far, and leave the buffer unchanged."""
        if self._buffer is None or not self._buffer.row_count:
            return self._clusters
        source = MemorySource(self._buffer.get_block(), Labels(), is_divisible=False)
        return self._clusters.append_clusters(self._summarize_source(source, MissingPolicy.OMIT)[0])

    def _summarize_source(
        self, source: RowSource, policy: MissingPolicy
    ) -> tuple[Clusters, RowCounts]:
        aggregation = ClusterAggregation(policy, self._clusters.is_separating)
        min_rows = get_min_block_rows(source.column_count)
        return aggregate_rows(source, aggregation, policy, min_rows=min_rows)

    def _advance_anytime(self, source: RowSource) -> "AnytimeState":
        assert isinstance(source, MemorySource)
        assert self._moments is not None
        column_count = source.column_count
        state = self._anytime or AnytimeState.from_plan(
            SequentialPlan(self._moments, 1 - self._confidence_level, column_count), column_count
        )
        step = max(MAX_PICKLED_VALUES // column_count, 1)
        for start in range(0, source.row_count, step):
            stop = min(start + step, source.row_count)
            rows = np.asarray(to_host(source.block.values[start:stop, :]), np.float64)
            indices = np.arange(start, stop) + self._counts.row_count
            if not (is_finite := np.isfinite(rows)).all():
                rows, indices = rows[is_finite.all(axis=1)], indices[is_finite.all(axis=1)]
            state = state.add_rows(rows, indices)
        return state
