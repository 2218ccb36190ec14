"""Comparisons of pairs of arms, with and without outliers. The last axis indexes K of them."""

from collections.abc import Iterable
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from meanwise._experiments.contrast import Contrast, build_contrast
from meanwise._experiments.elementwise import Flags
from meanwise._experiments.estimands import (
    ArmInfluence,
    Influence,
    compute_influence,
    compute_sample_means,
)
from meanwise._experiments.hypothesis import Hypothesis
from meanwise._experiments.outliers import find_outliers
from meanwise._experiments.score import ScoreTest
from meanwise._experiments.sketches.screening import linearize_sketches
from meanwise._experiments.sketches.sketch import SketchedArm
from meanwise._experiments.summary import ArmSummary
from meanwise._typing import BoolArray, FloatArray, IndexArray, IntArray, RowSelector


class Exclusions(NamedTuple):
    """What the outlier rules changed.

    Attributes
    ----------
    outlier_counts, imputed_counts : ndarray of shape (K,)
        The numbers of excluded units and of replaced covariate values.
    threshold : ndarray of shape (K,)
        The smallest distance of an excluded value from its arm's center, or inf.
    estimate, relative, pvalues : ndarray of shape (K,)
        Those of all units, the outliers included.
    """

    outlier_counts: IntArray
    imputed_counts: IntArray
    threshold: FloatArray
    estimate: FloatArray
    relative: FloatArray
    pvalues: FloatArray


class PairResults(NamedTuple):
    """`sample_difference` uses all units, before capping and covariate adjustment."""

    contrast: Contrast
    exclusions: Exclusions
    sample_difference: FloatArray
    pvalues: FloatArray


class PairSettings(NamedTuple):
    """What K comparisons need besides their rows.

    `cap_excess` has shape (2, K), and is the sum that capping removed from each arm's numerator.
    `is_boolean` and `origins` are those of `MetricSet`.
    """

    hypothesis: Hypothesis
    is_boolean: BoolArray
    cap_excess: FloatArray | None
    origins: FloatArray | None
    exclude_outliers: bool

    def select_comparisons(self, indices: RowSelector | int) -> "PairSettings":
        alternative, null_values, boundary = self.hypothesis
        return PairSettings(
            Hypothesis(alternative, null_values[indices], boundary),
            self.is_boolean[indices],
            None if self.cap_excess is None else self.cap_excess[:, indices],
            None if self.origins is None else self.origins[indices],
            self.exclude_outliers,
        )


def compare_sketches(
    treatment: SketchedArm, control: SketchedArm, settings: PairSettings
) -> tuple[PairResults, IndexArray]:
    """Also return the indices of the comparisons that `compare_summaries` must replace."""
    influence, needs_summary = linearize_sketches(treatment, control, settings.exclude_outliers)
    (contrast, pvalues), is_limited_by_body = _test_influence(influence, settings)
    zeros, cap_excess = np.zeros(len(pvalues), np.int64), settings.cap_excess
    difference, threshold = contrast.estimate, np.array([np.inf]).repeat(len(zeros))
    exclusions = Exclusions(zeros, zeros, threshold, difference, contrast.relative, pvalues)
    if cap_excess is not None:
        difference = difference + np.subtract(*cap_excess / contrast.counts)
    replaced = np.array(needs_summary | is_limited_by_body, ndmin=1).nonzero()[0]
    return PairResults(contrast, exclusions, difference, pvalues), replaced


def compare_summaries(
    arms: ArmSummary, settings: PairSettings, is_ratio: bool
) -> tuple[PairResults, IndexArray]:
    """Compare `arms`, with leading axes (2, K). Also return the indices of the outlying rows."""
    contrast, pvalues = with_outliers = _test_summaries(arms, None, settings, is_ratio)
    count, outlier_rows = len(pvalues), np.empty(0, np.intp)
    outlier_counts = imputed_counts = np.zeros(count, np.int64)
    threshold, sample_difference = np.full(count, np.inf), contrast.estimate
    if arms.center.shape[-1] > 1 or settings.cap_excess is not None:
        sample_difference = _compute_sample_difference(arms, settings.cap_excess, is_ratio)
    totals = contrast.estimate, contrast.relative, pvalues
    if settings.exclude_outliers and (outliers := find_outliers(arms)) is not None:
        flags, first_covariate = outliers.is_outlier, 1 + is_ratio
        if 2 * len(affected := np.flatnonzero(flags.any((0, 2, 3)))) > count:
            contrast, pvalues = _test_summaries(arms, flags, settings, is_ratio)
        else:
            selected = arms.map_arrays(lambda field: field.take(affected, axis=1))
            replacement = _test_summaries(
                selected, flags[:, affected], settings.select_comparisons(affected), is_ratio
            )
            parts = (with_outliers, slice(None)), (replacement, affected)
            contrast, pvalues = scatter_comparisons(parts, count)
        is_excluded = flags[:, :, :first_covariate].any(2)
        outlier_counts = is_excluded.sum((0, 2))
        imputed_counts = (flags[:, :, first_covariate:] & ~is_excluded[:, :, None]).sum((0, 2, 3))
        distances = np.where(flags, outliers.distances, np.inf)[:, :, :first_covariate]
        threshold, outlier_rows = distances.min((0, 2, 3)), arms.row_indices[flags.any(2)]
    exclusions = Exclusions(outlier_counts, imputed_counts, threshold, *totals)
    return PairResults(contrast, exclusions, sample_difference, pvalues), outlier_rows


def scatter_comparisons[R: tuple](parts: Iterable[tuple[R, RowSelector]], count: int) -> R:
    """Write nested named tuples of arrays, in order, to their indices among `count` comparisons."""

    def allocate_fields(part: Any) -> Any:
        if isinstance(part, tuple):
            return type(part)(*map(allocate_fields, part))
        return np.empty((*part.shape[:-1], count), part.dtype)

    def assign_fields(target: Any, part: Any, indices: RowSelector) -> None:
        for target_field, field in zip(target, part, strict=True):
            if isinstance(field, tuple):
                assign_fields(target_field, field, indices)
            else:
                target_field[..., indices] = field

    remaining = iter(parts)
    first = next(remaining)
    if (second := next(remaining, None)) is None:
        return first[0]
    output = allocate_fields(first[0])
    for part, indices in chain([first, second], remaining):
        assign_fields(output, part, indices)
    return output


class _Outcome(NamedTuple):
    contrast: Contrast
    pvalues: FloatArray


def _test_summaries(
    arms: ArmSummary, is_outlier: BoolArray | None, settings: PairSettings, is_ratio: bool
) -> _Outcome:
    influence = compute_influence(arms, is_outlier, is_ratio=is_ratio)
    if settings.origins is not None:
        moved = [arm._replace(mean=arm.mean + settings.origins) for arm in influence.arms]
        influence = influence._replace(arms=moved)
    if len(settings.is_boolean) == 1:
        influence = _drop_comparison_axis(influence)
    return _test_influence(influence, settings)[0]


def _test_influence(influence: Influence, settings: PairSettings) -> tuple[_Outcome, Flags]:
    """Also return the flags of `build_score_test`. The outcome always has vectors."""
    is_scalar = influence.scale.ndim == 0
    hypothesis, is_boolean = (settings.select_comparisons(0) if is_scalar else settings)[:2]
    contrast, is_limited_by_body = build_contrast(influence, is_boolean)
    pvalues = hypothesis.compute_pvalues(contrast)
    if is_scalar:
        contrast, pvalues = _add_comparison_axis(contrast), pvalues[None]
    return _Outcome(contrast, pvalues), is_limited_by_body


def _drop_comparison_axis(influence: Influence) -> Influence:
    arms = [ArmInfluence._make(np.asarray(field).T[0] for field in arm) for arm in influence.arms]
    fields = (field[0] if type(field) is np.ndarray else field for field in influence[1:])
    return Influence._make([arms, *fields])


def _add_comparison_axis(contrast: Contrast) -> Contrast:
    test = ScoreTest._make([field[..., None] for field in contrast.test])
    return Contrast._make([*[field[..., None] for field in contrast[:-1]], test])


def _compute_sample_difference(
    arms: ArmSummary, cap_excess: FloatArray | None, is_ratio: bool
) -> FloatArray:
    counts, offsets = compute_sample_means(arms)
    if cap_excess is not None:
        offsets[..., 0] += cap_excess / counts
    if not is_ratio:
        return np.subtract(*arms.center[..., 0]) + np.subtract(*offsets[..., 0])
    means = arms.center + offsets
    return np.subtract(*(means[..., 0] / np.where(means[..., 1] == 0, np.nan, means[..., 1])))
