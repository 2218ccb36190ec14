"""The division of an experiment's comparisons into batches that fit the CPU cache."""

from collections.abc import Iterator, Sequence
from itertools import chain, product
from operator import methodcaller

import numpy as np

from meanwise._experiments.metrics import MetricGroup
from meanwise._experiments.pairs import (
    PairResults,
    PairSettings,
    compare_sketches,
    compare_summaries,
    scatter_comparisons,
)
from meanwise._experiments.sketches.sketch import SketchedArm
from meanwise._experiments.summary import ArmSummary, concatenate_metrics
from meanwise._threads import map_in_order
from meanwise._typing import IndexArray, RowSelector

# The retained values of the summaries, and the sketches, that are tested together.
VALUES_PER_BATCH = 2**16
SKETCHES_PER_BATCH = 2**14

# One summary per `MetricGroup`, or one sketch of all metrics.
type ArmSummaries = Sequence[ArmSummary | SketchedArm]
type Pair = tuple[ArmSummaries, ArmSummaries]
# Some comparisons, and their indices among all.
type _Part = tuple[PairResults, RowSelector]


def compare_pairs(
    pairs: Sequence[Pair], groups: Sequence[MetricGroup], settings: PairSettings
) -> tuple[PairResults, IndexArray]:
    """Return the comparisons of each pair's metrics, and the sorted indices of outlying rows."""
    count = len(settings.is_boolean)
    metric_count = count // len(pairs)
    row_parts: list[IndexArray] = []
    sketches = [
        (t, c) for (t, *_), (c, *_) in pairs if type(t) is SketchedArm and type(c) is SketchedArm
    ]
    if len(sketches) == len(pairs):
        parts = [
            _iter_sketched_parts(*pair, index * metric_count, metric_count, settings, row_parts)
            for index, pair in enumerate(sketches)
        ]
    else:
        parts = [
            _iter_summarized_parts(
                [[_to_summary(arm[index], group) for arm in pair] for pair in pairs],
                np.add.outer(np.arange(0, count, metric_count), group.indices),
                group.is_ratio,
                settings,
                row_parts,
            )
            for index, group in enumerate(groups)
        ]
    results = scatter_comparisons(chain(*parts), count)
    return results, np.unique(np.concatenate(row_parts)) if row_parts else np.empty(0, np.intp)


def _iter_sketched_parts(
    treatment: SketchedArm,
    control: SketchedArm,
    offset: int,
    metric_count: int,
    settings: PairSettings,
    row_parts: list[IndexArray],
) -> Iterator[_Part]:
    """Yield a pair's comparisons, which start at `offset`, then those that need summaries again."""
    if len(settings.is_boolean) == 1:
        results, metrics = compare_sketches(treatment, control, settings)
        if not len(metrics):
            yield results, slice(None)
    else:

        @np.errstate(all="ignore")
        def compare_metrics(start: int) -> tuple[_Part, IndexArray]:
            stop = min(start + SKETCHES_PER_BATCH, metric_count)
            arms = treatment.select_metrics(start, stop), control.select_metrics(start, stop)
            indices = slice(offset + start, offset + stop)
            results, replaced = compare_sketches(*arms, settings.select_comparisons(indices))
            return (results, indices), start + replaced

        starts, metric_parts = range(0, metric_count, SKETCHES_PER_BATCH), []
        for part, replaced in map_in_order(compare_metrics, starts):
            metric_parts.append(replaced)
            yield part
        metrics = np.concatenate(metric_parts)
    if len(metrics):
        run = map_in_order if metric_count > SKETCHES_PER_BATCH else map
        pair = [*run(methodcaller("summarize_metrics", metrics), (treatment, control))]
        yield from _iter_summarized_parts(
            [pair], offset + metrics[None], False, settings, row_parts
        )


def _iter_summarized_parts(
    pairs: Sequence[Sequence[ArmSummary]],
    indices: IndexArray,
    is_ratio: bool,
    settings: PairSettings,
    row_parts: list[IndexArray],
) -> Iterator[_Part]:
    """Yield the comparisons `indices`, of shape (pairs, metrics), and add to `row_parts`."""
    metric_count, width = pairs[0][0].center.shape
    slot_count = max(summary.rows.shape[-1] for pair in pairs for summary in pair)
    size = max(VALUES_PER_BATCH // (width * max(slot_count, 16)), 1)
    pair_step = max(size // metric_count, 1)

    @np.errstate(all="ignore")
    def compare_batch(starts: tuple[int, int]) -> tuple[_Part, IndexArray]:
        selected = slice(starts[0], starts[0] + pair_step)
        metrics = slice(starts[1], starts[1] + size)
        summaries = [pair[side] for side in (0, 1) for pair in pairs[selected]]
        if size < metric_count:
            summaries = [summary.map_arrays(lambda field: field[metrics]) for summary in summaries]
        targets = indices[selected, metrics].ravel()
        stacked = concatenate_metrics(summaries).map_arrays(
            lambda field: field.reshape(2, len(targets), *field.shape[1:])
        )
        results, rows = compare_summaries(stacked, settings.select_comparisons(targets), is_ratio)
        return (results, targets), rows

    batches = [*product(range(0, len(pairs), pair_step), range(0, metric_count, size))]
    for part, rows in map_in_order(compare_batch, batches):
        row_parts += [rows] if len(rows) else []
        yield part


def _to_summary(arm: ArmSummary | SketchedArm, group: MetricGroup) -> ArmSummary:
    return arm.summarize_metrics(group.indices) if isinstance(arm, SketchedArm) else arm
