"""The result of `mean`."""

__lazy_modules__ = ["meanwise._mean.plot", "meanwise._mean.text"]

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from meanwise._data.host import to_host
from meanwise._data.labels import Labels
from meanwise._data.missing import RowCounts
from meanwise._errors import InputError, Note, Option
from meanwise._mean.intervals import ErrorBars, compute_error_bars
from meanwise._mean.plot import plot_mean
from meanwise._mean.solver import Solution
from meanwise._mean.text import MeanView, build_mean_report
from meanwise._reduce.engines.base import NO_ROWS
from meanwise._report.report import Interval, Report, Result
from meanwise._typing import FloatArray, IndexArray
from meanwise._validation import validate_choice, validate_probability

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from meanwise._mean.proved import Proof

# A rounding error below this fraction of a proved radius is within the radius' own precision.
NEGLIGIBLE_ROUNDING = 1e-9


@dataclass(frozen=True, slots=True, eq=False)
class MeanFit:
    """The solution for the inliers, and what was excluded from it.

    Attributes
    ----------
    counts : RowCounts
        The outliers count as used.
    sample_mean : ndarray of shape (d,), optional
        The mean with the outliers, if there are any.
    bias_sd_ratio, bias_radius : float
        The allowance for corrupt rows that remain: in each column's standard deviations, and in
        Euclidean distance.
    """

    solution: Solution
    counts: RowCounts
    outlier_count: int = 0
    outlier_rows: IndexArray | None = None
    sample_mean: FloatArray | None = None
    contamination: float = 0.0
    bias_sd_ratio: float = 0.0
    bias_radius: float = 0.0
    notes: tuple[Note, ...] = ()


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RobustMean(Result):
    """A mean that is robust to heavy tails and outliers, with its error bars.

    Per-column values have the form of the input: a scalar for one-dimensional data, a Series for a
    pandas frame, a tensor for a tensor, and otherwise an ndarray of shape (d,).

    Attributes
    ----------
    estimate, sample_mean
        The robust mean, and the ordinary mean of all `n` rows.
    stderr
        Estimated standard error. It is infinite for a constant column of under 1,000 rows.
    n, n_omitted : int
        Rows used, including the outliers; and rows omitted for a missing or infinite value.
    n_outliers : int
    outlier_rows : ndarray
        The number and the indices of the suspect rows, which have weight 0.
    n_clipped : int
    clipped_rows : ndarray
        The number and the indices of all rows whose weight was reduced, including the outliers.
        Clipping lowers the variance, and is no sign that a row is wrong.
    threshold : float
        The distance from `center` past which a row is clipped, in the units of x. Column j is
        first divided by ``scale[j] / sqrt(mean(scale**2))``, and a row's distance is multiplied
        by its weight over the mean weight. Bounded columns do not count in the distance. It is
        infinite if no row could be clipped.
    guaranteed : bool
        Whether `radius` and `interval` are proved, under the moments given. Else estimated.
    """

    estimate: Any
    n: int
    n_omitted: int
    n_outliers: int
    outlier_rows: IndexArray
    clipped_rows: IndexArray
    confidence_level: float
    _fit: MeanFit
    _labels: Labels
    _proof: "Proof | None" = None

    @cached_property
    def stderr(self) -> Any:
        return self._wrap_read_only(self._error_bars.stderr)

    @cached_property
    def sample_mean(self) -> Any:
        return self._wrap_read_only(self._get_sample_mean())

    @property
    def n_clipped(self) -> int:
        return len(self.clipped_rows) + self.n_outliers - len(self.outlier_rows)

    @property
    def guaranteed(self) -> bool:
        return self._proof is not None

    @property
    def center(self) -> Any:
        """The point toward which rows were clipped."""
        center = self._get_estimate() if self._proof else self._fit.solution.scaling.center
        return self._labels.wrap_values(center)

    @property
    def scale(self) -> Any:
        """Each column's standard deviation, with extreme values clamped. If proved, all ones."""
        scale = self._fit.solution.scaling.scale
        return self._labels.wrap_values(np.ones_like(scale) if self._proof else scale)

    @property
    def threshold(self) -> float:
        if self._proof:
            return self._proof.threshold
        return self._fit.solution.threshold * self._fit.solution.compute_threshold_unit()

    @property
    def radius(self) -> float:
        """Bound on the Euclidean distance to the true mean at `confidence_level`, in units of x."""
        if self._proof:
            return self._proof.radius
        return self._error_bars.compute_radius(self.confidence_level) + self._fit.bias_radius

    def interval(
        self, confidence_level: float | None = None, *, simultaneous: bool = False
    ) -> Interval:
        """Return intervals for the columns' true means: each alone, or all at once.

        They are estimated, and longer on the side to which the data are skewed. A constant column
        has an infinite interval. If `guaranteed`, they are the estimate plus and minus `radius`,
        and hold all at once.
        """
        low, high = self._compute_bounds(confidence_level, simultaneous)
        if (prototype := self._labels.array_prototype) is not None:
            from array_api_compat import array_namespace

            # The conversion to a narrower type rounds to nearest, which must not be inward.
            limits = array_namespace(prototype).finfo(prototype.dtype)
            if limits.bits < 64:
                epsilon, smallest = float(limits.eps), float(limits.smallest_normal)
                low = low - np.maximum(abs(low) * epsilon, smallest)
                high = high + np.maximum(abs(high) * epsilon, smallest)
        return Interval(self._labels.wrap_values(low), self._labels.wrap_values(high))

    def build_report(self) -> Report:
        return build_mean_report(self._build_view())

    def plot(self, *, kind: str | None = None, ax: "Axes | None" = None) -> "Axes":
        """Draw on Matplotlib axes, and return them.

        `kind` is "intervals", for the estimates and the sample means, or "path", for the estimates
        at every threshold that was considered. By default a new figure has both, and `ax` gets the
        intervals.
        """
        validate_choice("kind", kind or "intervals", ("intervals", "path"))
        return plot_mean(self._build_view(), self._fit.solution, kind, ax)

    @cached_property
    def _error_bars(self) -> ErrorBars:
        return compute_error_bars(self._fit.solution)

    def _get_estimate(self) -> FloatArray:
        return (
            self._proof.origin + self._proof.shift if self._proof else self._fit.solution.estimate
        )

    def _get_sample_mean(self) -> FloatArray:
        sample_mean = self._fit.sample_mean
        return self._error_bars.sample_mean if sample_mean is None else sample_mean

    def _wrap_read_only(self, values: FloatArray) -> Any:
        wrapped = self._labels.wrap_values(values)
        if isinstance(wrapped, np.ndarray):
            wrapped.flags.writeable = False
        return wrapped

    def _compute_bounds(
        self, confidence_level: float | None, simultaneous: bool
    ) -> tuple[FloatArray, FloatArray]:
        level = self.confidence_level if confidence_level is None else confidence_level
        level = validate_probability("confidence_level", level)
        if self._proof is None:
            bars, ratio = self._error_bars, self._fit.bias_sd_ratio
            low, high = bars.compute_interval(level, simultaneous=simultaneous)
            if not ratio:
                return low, high
            allowance = bars.stderr * (ratio * math.sqrt(bars.effective_count))
            return low - allowance, high + allowance
        if level != self.confidence_level:
            raise InputError(
                "The radius was proved for ",
                Option("confidence_level", self.confidence_level),
                f", not {level}. Compute the mean again at the new level.",
            )
        estimate, radius = self._get_estimate(), self._proof.radius
        return np.nextafter(estimate - radius, -np.inf), np.nextafter(estimate + radius, np.inf)

    def _build_view(self) -> MeanView:
        estimate, is_bounded = np.asarray(self._get_estimate()), self._fit.solution.is_bounded
        low, high = self._compute_bounds(None, False)
        return MeanView(
            names=self._labels.get_names_or_indices(len(estimate)),
            estimate=estimate.copy(),
            stderr=np.array(self._error_bars.stderr),
            low=np.asarray(low),
            high=np.asarray(high),
            sample_mean=np.array(self._get_sample_mean()),
            row_count=self.n,
            omitted_count=self.n_omitted,
            clipped_count=self.n_clipped,
            outlier_count=self.n_outliers,
            outlier_rows=self.outlier_rows,
            has_bounded_columns=is_bounded is not None and self._proof is None,
            threshold=self.threshold,
            confidence_level=self.confidence_level,
            radius=self.radius,
            is_proved=self.guaranteed,
            is_anytime=bool(self._proof and self._proof.is_anytime),
            contamination=self._fit.contamination,
            notes=self._fit.notes,
            library=self._labels.library,
        )


def build_result(
    fit: MeanFit, labels: Labels, confidence_level: float, proof: "Proof | None" = None
) -> RobustMean:
    outlier_rows = NO_ROWS if fit.outlier_rows is None else fit.outlier_rows
    if proof is None:
        estimate, clipped_rows = (
            labels.wrap_estimate(fit.solution.estimate),
            fit.solution.clipped_rows,
        )
    else:
        estimate, clipped_rows = labels.wrap_values(proof.origin + proof.shift), proof.clipped_rows
        proof = _add_rounding_error(proof, None if labels.array_prototype is None else estimate)
    clipped_rows = np.concatenate([clipped_rows, outlier_rows])
    clipped_rows.sort()
    return RobustMean(
        estimate=estimate,
        n=fit.counts.used_count,
        n_omitted=fit.counts.omitted_count,
        n_outliers=fit.outlier_count,
        outlier_rows=outlier_rows,
        clipped_rows=clipped_rows,
        confidence_level=confidence_level,
        _fit=fit,
        _labels=labels,
        _proof=proof,
    )


def _add_rounding_error(proof: "Proof", tensor: Any) -> "Proof":
    """Widen the radius by the error of the estimate in float64, or in the type of `tensor`."""
    rounded = proof.origin + proof.shift if tensor is None else to_host(tensor).ravel()
    relative_error = float(np.linalg.norm((rounded - proof.origin - proof.shift) / proof.radius))
    is_negligible = relative_error < NEGLIGIBLE_ROUNDING
    return proof if is_negligible else proof._replace(radius=proof.radius * (1 + relative_error))
