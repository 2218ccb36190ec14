"""From the summaries of an experiment's cells to its `Findings`."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from meanwise._data.factorize import to_object_array, to_python_labels
from meanwise._errors import RANGE_MESSAGE, InputError, Note, Parameter, format_list
from meanwise._experiments.batches import ArmSummaries, compare_pairs
from meanwise._experiments.collection import ExperimentData
from meanwise._experiments.control import select_control
from meanwise._experiments.elementwise import has_any
from meanwise._experiments.findings import Findings, format_segment
from meanwise._experiments.hypothesis import Hypothesis
from meanwise._experiments.metrics import MetricGroup
from meanwise._experiments.multiple_testing import adjust_pvalues, compute_heterogeneity_pvalues
from meanwise._experiments.options import Options
from meanwise._experiments.pairs import PairResults, PairSettings
from meanwise._experiments.sample_ratio import SRM_ALPHA, compute_srm_pvalue, match_allocation
from meanwise._experiments.sequential import Boundary
from meanwise._experiments.sketches.sketching import sketch_short_column
from meanwise._experiments.state import ExperimentState, finalize_state
from meanwise._experiments.summary import flush_buffer, merge_summaries
from meanwise._experiments.table import Design, Table
from meanwise._experiments.unit_outliers import CleanedArm
from meanwise._groups.labels import GroupLayout
from meanwise._report.numbers import format_pvalue
from meanwise._typing import FloatArray, IndexArray, IntArray


class Arm(NamedTuple):
    """One arm, or one of its segments. `ExperimentState` describes `capping` and `cleaned`."""

    summaries: ArmSummaries
    capping: FloatArray | None = None
    cleaned: CleanedArm | None = None

    @property
    def unit_count(self) -> int:
        return self.summaries[0].row_count


class _Context(NamedTuple):
    """What all pairs of arms share. `unit_count` covers all arms; see `Findings` for the rest."""

    control: Hashable
    unit_count: int
    first_control_row: int | None
    omitted_count: int = 0
    srm_pvalue: float = np.nan


@np.errstate(all="ignore")
def analyze_experiment(
    data: ExperimentData,
    control: Hashable,
    options: Options,
    first_control_row: int | None = None,
) -> Findings:
    """Compare each arm with `control`, overall and within each segment."""
    design, metrics = data.design, data.design.metrics
    state = finalize_state(data.state, metrics.groups)
    arm_names, segment_names, _ = design.label_names
    cells = _list_cells(state)
    arm_indices = [index for index, arm in enumerate(to_python_labels(state.arms)) if arm in cells]
    labels = to_python_labels(state.arms[arm_indices])
    control_index, guess = select_control(labels, control)
    control = labels.pop(control_index)
    empty = _describe_empty_arms([arm for arm in to_python_labels(state.arms) if arm not in cells])
    treatments = state.arms[np.delete(arm_indices, control_index)] if arm_names else None
    arms = [
        _merge_arms(list(cells[label].values()))._replace(
            cleaned=(state.cleaned or {}).get((label,))
        )
        for label in (*labels, control)
    ]
    counts = [arm.unit_count for arm in arms]
    srm_pvalue, mismatch = _test_sample_ratio(options, [*labels, control], counts)
    warnings = *filter(None, (mismatch, empty, guess)), *design.warnings
    context = _Context(
        control, sum(counts), first_control_row, data.counts.omitted_count, srm_pvalue
    )
    build_findings = partial(_build_findings, design._replace(warnings=warnings), options, context)
    layout = GroupLayout(metrics.labels, metrics.count, treatments, arm_names or ("arm",))
    overall = build_findings([(arm, arms[-1]) for arm in arms[:-1]], layout)
    if not segment_names:
        return overall
    keys = [(s, index) for s in to_python_labels(state.segments) for index in range(len(labels))]
    presence = {(s, i): (s in cells[labels[i]]) + (s in cells[control]) for s, i in keys}
    keys = [key for key in keys if presence[key] == 2]
    if not keys:
        raise InputError(
            Parameter("segments"),
            " has no segment with rows of both the control and another arm. Pass a column that "
            "does not depend on the arm.",
        )
    segments = to_object_array([segment for segment, _ in keys])
    indices = np.array([index for _, index in keys])
    by: tuple[str, ...] = (", ".join(segment_names),)
    groups = segments
    if treatments is not None:
        by, groups = (*by, ", ".join(arm_names)), to_object_array([(s, labels[i]) for s, i in keys])
    pairs = [(cells[labels[index]][segment], cells[control][segment]) for segment, index in keys]
    by_segment = replace(
        build_findings(pairs, GroupLayout(metrics.labels, metrics.count, groups, by)),
        arms=None if treatments is None else treatments[indices],
        segments=segments,
        notes=_describe_incomplete_segments([s for (s, _), n in presence.items() if n == 1]),
    )
    families = (indices[:, None] * metrics.count + np.arange(metrics.count)).ravel()
    heterogeneity = compute_heterogeneity_pvalues(
        by_segment.results.contrast, families, len(overall.pvalues)
    )
    by_segment = replace(by_segment, heterogeneity_pvalues=heterogeneity[families])
    return replace(overall, heterogeneity_pvalues=heterogeneity, by_segment=by_segment)


@np.errstate(all="ignore")
def analyze_two_samples(tables: Sequence[Table], options: Options) -> Findings | None:
    """Analyze two short columns without an aggregation, which would take longer than the test.

    Return None if the tables or `options` need `analyze_experiment`.
    """
    if options.cap_quantile is not None or options.allocation is not None:
        return None
    arms = []
    for source, design in tables:
        if (arm := sketch_short_column(source, design.metrics)) is None:
            return None
        arms.append(arm)
    (treatment, control), design = arms, tables[0].design.merge_notes(tables[1].design)
    offset = treatment.row_count
    return _build_findings(
        design,
        options,
        _Context("control", offset + control.row_count, offset),
        [(Arm([treatment]), Arm([control.shift_indices(offset)]))],
        GroupLayout(design.metrics.labels, 1, None, ("arm",)),
    )


def _build_findings(
    design: Design,
    options: Options,
    context: _Context,
    pairs: Sequence[tuple[Arm, Arm]],
    layout: GroupLayout,
) -> Findings:
    metrics, horizon = design.metrics, options.horizon
    null_values, is_boolean, origins = metrics.null_values, metrics.is_boolean, metrics.origins
    if len(pairs) > 1:
        null_values, is_boolean = np.tile(null_values, len(pairs)), np.tile(is_boolean, len(pairs))
        origins = None if origins is None else np.tile(origins, len(pairs))
    capped_counts, excess = np.zeros(len(null_values), np.int64), None
    if metrics.caps is not None:
        totals = np.concatenate([[t.capping, c.capping] for t, c in pairs], axis=-1)
        capped_counts[:], excess = totals[:, 0].sum(0), totals[:, 1]
    boundary = horizon and Boundary(horizon[0], context.unit_count / horizon[1])
    hypothesis = Hypothesis(options.alternative, null_values, boundary)
    settings = PairSettings(hypothesis, is_boolean, excess, origins, options.exclude_outliers)
    row_counts = None
    if any(t.cleaned or c.cleaned for t, c in pairs):
        results, outlier_rows, row_counts = _compare_cleaned(pairs, metrics.groups, settings)
    else:
        summaries = [(t.summaries, c.summaries) for t, c in pairs]
        results, outlier_rows = compare_pairs(summaries, metrics.groups, settings)
    if has_any(np.isinf(results.contrast.estimate)):
        raise InputError(RANGE_MESSAGE)
    return Findings(
        results=results,
        hypothesis=hypothesis,
        metrics=metrics,
        layout=layout,
        arms=layout.groups,
        segments=None,
        control=context.control,
        unit_counts=np.array([(t.unit_count, c.unit_count) for t, c in pairs]).T,
        capped_counts=capped_counts,
        adjusted_pvalues=adjust_pvalues(results.pvalues, options.correction),
        heterogeneity_pvalues=np.array([np.nan]).repeat(len(null_values)),
        outlier_rows=outlier_rows,
        excluded_row_counts=row_counts,
        first_control_row=context.first_control_row,
        omitted_count=context.omitted_count,
        srm_pvalue=context.srm_pvalue,
        confidence_level=options.confidence_level,
        correction=options.correction,
        horizon=horizon,
        has_units=options.unit is not None,
        is_weighted=options.weights is not None,
        notes=design.notes,
        warnings=design.warnings,
    )


def _compare_cleaned(
    pairs: Sequence[tuple[Arm, Arm]], groups: Sequence[MetricGroup], settings: PairSettings
) -> tuple[PairResults, IndexArray, IntArray]:
    """`compare_pairs` without the outlying rows of units. Also return the numbers of those."""
    original = [(t.summaries, c.summaries) for t, c in pairs]
    cleaned = [((t.cleaned or t).summaries, (c.cleaned or c).summaries) for t, c in pairs]
    complete, _ = compare_pairs(original, groups, settings._replace(exclude_outliers=False))
    results, outlier_rows = compare_pairs(cleaned, groups, settings)
    thresholds = results.exclusions.threshold.reshape(len(pairs), -1).copy()
    row_counts, row_parts = np.zeros(thresholds.shape, np.int64), [outlier_rows]
    for index, pair in enumerate(pairs):
        for arm in filter(None, (pair[0].cleaned, pair[1].cleaned)):
            row_counts[index] += arm.row_counts
            thresholds[index] = np.minimum(thresholds[index], arm.thresholds)
            row_parts.append(arm.row_indices)
    exclusions = complete.exclusions._replace(
        outlier_counts=results.exclusions.outlier_counts + row_counts.ravel(),
        imputed_counts=results.exclusions.imputed_counts,
        threshold=thresholds.ravel(),
    )
    results = results._replace(exclusions=exclusions, sample_difference=complete.sample_difference)
    return results, np.unique(np.concatenate(row_parts)), row_counts.ravel()


def _list_cells(state: ExperimentState) -> dict[Hashable, dict[Hashable, Arm]]:
    """Return the cells that have rows, by arm and then by segment."""
    cells: dict[Hashable, dict[Hashable, Arm]] = {}
    for key, summaries in state.summaries.items():
        cells.setdefault(key[0], {})[key[1]] = Arm(
            summaries, state.capping.get(key), (state.cleaned or {}).get(key)
        )
    return cells


def _merge_arms(parts: Sequence[Arm]) -> Arm:
    if len(parts) == 1:
        return parts[0]
    groups = zip(*(part.summaries for part in parts), strict=True)
    summaries = [flush_buffer(merge_summaries(group)) for group in groups]
    totals = [part.capping for part in parts if part.capping is not None]
    return Arm(summaries, np.sum(totals, axis=0) if totals else None)


def _test_sample_ratio(
    options: Options, arms: list[Hashable], counts: list[int]
) -> tuple[float, Note | None]:
    if options.allocation is None:
        return np.nan, None
    observed, shares = match_allocation(options.allocation, arms, counts)
    pvalue = compute_srm_pvalue(observed, shares, is_sequential=options.horizon is not None)
    if pvalue >= SRM_ALPHA:
        return pvalue, None
    actual, expected = (
        format_list([f"{count:,.0f}" for count in sizes])
        for sizes in (observed, shares * sum(counts))
    )
    return pvalue, Note(
        "sample_ratio_mismatch",
        f"Sample ratio mismatch (p-value {format_pvalue(pvalue)}): the arms have {actual} "
        "units, but ",
        Parameter("allocation"),
        f" implies {expected}. Check the assignment and the logging before using this result.",
    )


def _describe_empty_arms(arms: list[Hashable]) -> Note | None:
    if not arms:
        return None
    listed = format_list([*map(repr, arms)])
    text = f"Every row has a missing value or weight 0 in the arms {listed}, which are left out."
    return Note("arms_empty", text)


def _describe_incomplete_segments(segments: list[Hashable]) -> tuple[Note, ...]:
    text = (
        "Segments that lack an arm, and count for it only in the overall result: "
        f"{format_list([*map(format_segment, dict.fromkeys(segments))])}."
    )
    return (Note("segments_incomplete", text),) if segments else ()
