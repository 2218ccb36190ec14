"""The numbers of a comparison, from which its result, text and plots are derived."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import numpy as np

from meanwise._errors import Note
from meanwise._experiments.hypothesis import Hypothesis
from meanwise._experiments.metrics import MetricSet
from meanwise._experiments.pairs import PairResults
from meanwise._groups.labels import GroupLayout
from meanwise._typing import FloatArray, IndexArray, IntArray, LabelArray


def format_segment(label: Hashable) -> str:
    """Return a segment's label, which is a tuple if there are several columns."""
    return ", ".join(map(str, label)) if isinstance(label, tuple) else str(label)


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Findings:
    """R pairs of arms by M metrics. Arrays of comparisons are flat, with the metric varying first.

    Attributes
    ----------
    arms, segments : ndarray of shape (R,), optional
        The labels of each pair. `arms` is None for two samples, and `segments` for the overall
        result.
    unit_counts : ndarray of shape (2, R)
        The sizes of the treatment and the control, before exclusions.
    excluded_row_counts : ndarray, optional
        With units, the part of `Exclusions.outlier_counts` that is single rows.
    first_control_row : int, optional
        For two samples, the index at which the control's rows follow the treatment's.
    horizon : tuple, optional
        The name and the value of the sequential option.
    has_units, is_weighted : bool
        Whether `unit` and `weights` were given.
    """

    results: PairResults
    hypothesis: Hypothesis
    metrics: MetricSet
    layout: GroupLayout
    arms: LabelArray | None
    segments: LabelArray | None
    control: Hashable
    unit_counts: IntArray
    capped_counts: IntArray
    adjusted_pvalues: FloatArray
    heterogeneity_pvalues: FloatArray
    outlier_rows: IndexArray
    excluded_row_counts: IntArray | None
    first_control_row: int | None
    omitted_count: int
    srm_pvalue: float
    confidence_level: float
    correction: str
    horizon: tuple[str, int] | None
    has_units: bool
    is_weighted: bool
    notes: tuple[Note, ...] = ()
    warnings: tuple[Note, ...] = ()
    by_segment: "Findings | None" = None

    @property
    def pvalues(self) -> FloatArray:
        return self.results.pvalues

    @property
    def pair_count(self) -> int:
        return self.unit_counts.shape[1]

    @property
    def has_several_arms(self) -> bool:
        return self.arms is not None and bool((self.arms != self.arms[:1]).any())

    def compute_interval(self, *, relative: bool = False) -> FloatArray:
        alpha = 1 - self.confidence_level
        return self.hypothesis.compute_interval(self.results.contrast, alpha, relative=relative)

    def find_disagreements(self) -> IndexArray:
        """Return the comparisons whose conclusion changes if the outliers are included."""
        alpha, results = 1 - self.confidence_level, self.results

        def compute_conclusion(pvalues: FloatArray, estimates: FloatArray) -> FloatArray:
            return np.where(pvalues < alpha, np.sign(estimates - self.hypothesis.null_values), 0)

        return np.flatnonzero(
            compute_conclusion(self.pvalues, results.contrast.estimate)
            != compute_conclusion(results.exclusions.pvalues, results.exclusions.estimate)
        )

    def format_row_locations(self, row_indices: Iterable[int]) -> list[str]:
        if (offset := self.first_control_row) is None:
            return [f"index {row}" for row in row_indices]
        return [
            f"index {row} in treatment" if row < offset else f"index {row - offset} in control"
            for row in row_indices
        ]

    def format_comparison_name(self, index: int) -> str:
        """Return the labels that distinguish comparison `index` from the others."""
        pair, metric = divmod(index, self.metrics.count)
        parts = [] if self.segments is None else [format_segment(self.segments[pair])]
        if self.arms is not None and self.has_several_arms:
            parts.append(self.arms[pair])
        if self.metrics.count > 1 or (not parts and self.metrics.labels.names is not None):
            names = self.metrics.labels.names
            parts.append(f"column {metric}" if names is None else names[metric])
        treatment = "treatment" if self.arms is None else self.arms[pair]
        return ": ".join(map(str, parts or [treatment]))
