"""Caps at a quantile of each metric's pooled non-zero values, found exactly in two passes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from meanwise._data.blocks import Block
from meanwise._data.missing import RowCounts
from meanwise._errors import InputError, Parameter
from meanwise._experiments.aggregation import ExperimentAggregation, exclude_non_finite_rows
from meanwise._experiments.metrics import MetricSet
from meanwise._experiments.options import PerMetric
from meanwise._experiments.reader import BlockReader
from meanwise._typing import FloatArray

if TYPE_CHECKING:
    from meanwise._reduce.engines.base import Engine


class Tail(NamedTuple):
    """The number of non-zero values of a metric, and the largest of them."""

    value_count: int
    largest: FloatArray


type Tails = dict[int, Tail]


@dataclass(frozen=True, slots=True, eq=False)
class TailAggregation:
    """An `Aggregation` that keeps ``sizes[i]`` values of metric i, from the rows that are used."""

    experiment: ExperimentAggregation
    sizes: dict[int, int]

    def aggregate_block(self, engine: "Engine", block: Block) -> tuple[Tails, RowCounts]:
        reader, tails = BlockReader(block, self.experiment.metrics), {}
        cells, _, counts = self.experiment.assign_rows(block)
        cells, counts = exclude_non_finite_rows(reader, cells, counts)
        is_used = cells.get_codes(reader.row_count) >= 0
        for group in reader.metrics.groups:
            for index, columns in zip(group.indices.tolist(), group.columns, strict=True):
                if index in self.sizes:
                    values = reader.read_columns(columns[:1], slice(None))[0]
                    values = values[is_used & (values != 0)]
                    tails[index] = Tail(len(values), self._select_largest(index, values))
        return tails, counts

    def merge_states(self, earlier: Tails, later: Tails) -> Tails:
        return {
            index: Tail(
                tail.value_count + later[index].value_count,
                self._select_largest(index, np.append(tail.largest, later[index].largest)),
            )
            for index, tail in earlier.items()
        }

    def _select_largest(self, index: int, values: FloatArray) -> FloatArray:
        start = len(values) - self.sizes[index]
        if start <= 0 or start == len(values):
            return values[max(start, 0) :].copy()
        return np.partition(values, start)[start:].copy()


def resolve_quantile_caps(
    metrics: MetricSet,
    cap_quantile: PerMetric[float],
    experiments: Sequence[ExperimentAggregation],
    run_pass: Callable[[int, TailAggregation], Tails],
) -> FloatArray:
    """Return the caps of `metrics`. ``run_pass(i, aggregation)`` reads the rows of source i."""
    levels = metrics.expand_option(cap_quantile, np.nan)
    caps = np.full(metrics.count, np.inf) if metrics.caps is None else metrics.caps.copy()
    indices = np.flatnonzero(levels > 0).tolist()
    if conflicts := [metrics.names[index] for index in indices if caps[index] < np.inf]:
        raise InputError(
            Parameter("cap"), " and ", Parameter("cap_quantile"),
            f" both apply to {conflicts[0]!r}. Give each metric one of them.",
        )  # fmt: skip

    def collect_tails(sizes: dict[int, int]) -> Tails:
        first = TailAggregation(experiments[0], sizes)
        states = (run_pass(i, replace(first, experiment=e)) for i, e in enumerate(experiments))
        return reduce(first.merge_states, states)

    counts = {i: tail.value_count for i, tail in collect_tails(dict.fromkeys(indices, 0)).items()}
    ranks = {index: levels[index] * (count - 1) for index, count in counts.items() if count}
    sizes = {index: counts[index] - math.floor(rank) for index, rank in ranks.items()}
    for index, tail in collect_tails(sizes).items():
        caps[index] = np.quantile(np.sort(tail.largest)[:2], ranks[index] % 1)
    return caps
