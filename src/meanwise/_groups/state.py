"""What a `GroupMeans` holds: the estimates, and the fits from which shrinkage starts."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from meanwise._groups.clipping import ClippedMeans
from meanwise._groups.sketch import Sketch
from meanwise._math.intervals import compute_half_widths
from meanwise._reduce.group_summary import Moments
from meanwise._typing import BoolArray, FloatArray, IndexArray, IntArray


class ColumnFit(NamedTuple):
    """The fit of k columns that use the same rows. Arrays have shape (groups,) or (groups, k).

    Attributes
    ----------
    exposure : ndarray
        The sum of the weights.
    effective_counts : ndarray
        Kish's ``exposure**2 / sum(weight**2)``.
    mean, low, high : ndarray
        The weighted mean without clipping, and the range of the values.
    residuals, clipped_residuals
        Of ``sqrt(weight / mean weight) * (value - mean)``, with the mean weight of all groups.
        Tiny weights are raised as `weighting` describes.
    sketches : dict
        By column index, of ``value * weight / mean weight``.
    codes : ndarray
        The repeated outlier values.
    outlier_rows : ndarray
        The indices of the rows that the fit omits as outliers.
    weighted_rms : ndarray, optional
        With weights, the root mean square of those residuals where no weight is raised.
    """

    counts: IntArray
    exposure: FloatArray
    effective_counts: FloatArray
    mean: FloatArray
    low: FloatArray
    high: FloatArray
    clipped: ClippedMeans
    residuals: Moments
    clipped_residuals: ClippedMeans
    sketches: dict[int, Sketch]
    codes: FloatArray
    outlier_rows: IndexArray
    weighted_rms: FloatArray | None

    def compute_stderr(self) -> FloatArray:
        """Return Huber's standard error. It is infinite where the values are constant."""
        counts, effective = self.counts[:, None], self.effective_counts
        correction = np.sqrt(effective / np.maximum(effective - 1, 1e-9) * self.counts)[:, None]
        with np.errstate(over="ignore"):
            stderr = self.clipped.sd * (correction / (counts - self.clipped.clipped_counts))
        return np.where(self.low < self.high, stderr, np.inf)

    def select_column(self, index: int) -> "ColumnFit":
        """Return the fit of one column, with one-dimensional arrays."""
        return self._replace(
            mean=self.mean[:, index],
            low=self.low[:, index],
            high=self.high[:, index],
            clipped=ClippedMeans._make(field[:, index] for field in self.clipped),
            residuals=Moments._make(field[:, index] for field in self.residuals),
            clipped_residuals=ClippedMeans._make(f[:, index] for f in self.clipped_residuals),
            sketches={0: self.sketches[index]} if index in self.sketches else {},
            weighted_rms=None if self.weighted_rms is None else self.weighted_rms[:, index],
        )

    def select_groups(self, is_selected: BoolArray) -> "ColumnFit":
        new_indices = np.where(is_selected, is_selected.cumsum() - 1, -1)
        return self._replace(
            counts=self.counts[is_selected],
            exposure=self.exposure[is_selected],
            effective_counts=self.effective_counts[is_selected],
            mean=self.mean[is_selected],
            low=self.low[is_selected],
            high=self.high[is_selected],
            clipped=ClippedMeans._make(field[is_selected] for field in self.clipped),
            residuals=Moments._make(field[is_selected] for field in self.residuals),
            clipped_residuals=ClippedMeans._make(f[is_selected] for f in self.clipped_residuals),
            sketches={j: sketch.map_groups(new_indices) for j, sketch in self.sketches.items()},
            weighted_rms=None if self.weighted_rms is None else self.weighted_rms[is_selected],
        )

    def compute_interval_widths(
        self, alpha: float, bias_sd_ratios: FloatArray | None
    ) -> FloatArray:
        """Return how far the intervals extend below and above the estimates, in standard errors."""
        counts = self.effective_counts[:, None]
        df = np.maximum(np.round(counts - 1, 1), 1)
        skewness = self.clipped.skewness / np.sqrt(self.counts)[:, None]
        widths = np.stack(compute_half_widths(alpha, df, skewness))
        return (
            widths if bias_sd_ratios is None else widths + bias_sd_ratios[:, None] * np.sqrt(counts)
        )


@dataclass(frozen=True, slots=True, eq=False)
class GroupFit:
    """The state of a `GroupMeans`. Arrays have shape (groups,) or (groups, metrics).

    `counts`, `exposure` and `sample_mean` include the outliers. `whole` is the fit of all columns,
    and `cleaned` replaces it for the columns that have outliers of their own.
    """

    counts: IntArray
    exposure: FloatArray
    sample_mean: FloatArray
    estimate: FloatArray
    stderr: FloatArray
    threshold: FloatArray
    clipped_counts: IntArray
    outlier_counts: IntArray
    outlier_rows: IndexArray
    whole: ColumnFit
    cleaned: dict[int, ColumnFit]
    bias_sd_ratios: FloatArray | None
    first_rows: IndexArray | None
    finds_outliers: bool

    def compute_interval_bounds(self, alpha: float) -> tuple[FloatArray, FloatArray]:
        widths = self.whole.compute_interval_widths(alpha, self.bias_sd_ratios)
        for column, fit in self.cleaned.items():
            widths[..., column] = fit.compute_interval_widths(alpha, self.bias_sd_ratios)[..., 0]
        with np.errstate(over="ignore"):
            return self.estimate - widths[0] * self.stderr, self.estimate + widths[1] * self.stderr

    def get_column(self, index: int) -> ColumnFit:
        if index in self.cleaned:
            return self.cleaned[index].select_column(0)
        return self.whole.select_column(index)
