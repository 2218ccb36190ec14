"""Estimated intervals and radius for the robust mean. See docs/methods/robust-mean.md."""

__lazy_modules__ = ["scipy.special"]

import math
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from meanwise._math.intervals import compute_skewed_quantile
from meanwise._mean.solver import Solution
from meanwise._reduce.kernels.formulas import MIN_SCALE
from meanwise._typing import FloatArray

# With fewer rows, a constant column has an infinite standard error. With more, it has 0.
MIN_ROWS_FOR_ZERO_STDERR = 1000
# A half-width is at most this multiple of Student's.
MAX_WIDENING_FACTOR = 4.0
# A half-width grows by this multiple of what the top threshold removed on its side.
CLIPPING_ALLOWANCE = 2.0
# From this level up, no correlation of Gaussian errors makes their norm exceed its radius more
# often than one error exceeds its quantile (Szekely and Bakirov, 2003).
MIN_RADIUS_LEVEL = 0.785


class ErrorBars(NamedTuple):
    """The estimate, the sample mean, and the moments of the mean at the top threshold."""

    estimate: FloatArray
    sample_mean: FloatArray
    top_mean: FloatArray
    stderr: FloatArray
    skewness: FloatArray
    effective_count: float

    def compute_interval(
        self, confidence_level: float, *, simultaneous: bool
    ) -> tuple[FloatArray, FloatArray]:
        """Return Student's interval about the estimate, widened to hold Hall's.

        It is infinite for a constant column, which does not show how large other values can be.
        """
        count = max(int(np.count_nonzero(self.stderr)), 1) if simultaneous else 1
        quantile = -stdtrit(max(self.effective_count - 1, 1), (1 - confidence_level) / 2 / count)
        return self._compute_bound(-1, quantile), self._compute_bound(1, quantile)

    def compute_radius(self, confidence_level: float) -> float:
        """Return the norm of the larger half-widths, or the largest simultaneous one if greater.

        Columns with infinite intervals are excluded.
        """
        level = max(confidence_level, MIN_RADIUS_LEVEL)
        separate = self._compute_half_widths(level, simultaneous=False)
        if not separate.size:
            return math.inf
        unit = separate.max()
        joint = self._compute_half_widths(confidence_level, simultaneous=True)
        return float(joint.max(initial=unit * np.linalg.norm(separate / unit)))

    def _compute_half_widths(self, confidence_level: float, *, simultaneous: bool) -> FloatArray:
        low, high = self.compute_interval(confidence_level, simultaneous=simultaneous)
        half_widths = np.asarray(np.maximum(high - self.estimate, self.estimate - low))
        return half_widths[np.isfinite(half_widths)]

    @np.errstate(over="ignore", invalid="ignore")
    def _compute_bound(self, sign: int, quantile: float) -> FloatArray:
        stderr = np.where(self.stderr > 0, self.stderr, np.inf)
        student = quantile * stderr
        removed = np.maximum(sign * (self.sample_mean - self.top_mean), 0)
        skewed = compute_skewed_quantile(quantile, sign * self.skewness) * stderr
        skewed = np.fmin(skewed + CLIPPING_ALLOWANCE * removed, MAX_WIDENING_FACTOR * student)
        bound = np.fmax(sign * self.estimate + student, sign * self.top_mean + skewed)
        return sign * np.fmax(bound, np.nextafter(sign * self.estimate, np.inf))


@np.errstate(all="ignore")
def compute_error_bars(solution: Solution) -> ErrorBars:
    (_, scale), sums, (w1, w2, w3), center_weight, sample_mean = solution.top_sums
    effective_count, mean = solution.effective_count, sums[0] / w1
    second = np.maximum(sums[1] - mean * mean * w2, 0.0)
    third = sums[2] - mean * (sums[1] * (3 * w3 / w2) - mean * mean * (2 * w3))
    root = np.sqrt(second)
    correction = 1 / math.sqrt(max(1 - 1 / effective_count, 1e-300)) / (w1 - center_weight)
    stderr = root * correction * scale
    constant_stderr = np.inf if effective_count < MIN_ROWS_FOR_ZERO_STDERR else 0.0
    stderr = np.where((scale > MIN_SCALE) & (stderr > 0), stderr, constant_stderr)
    skewness = np.where(second > 0, np.clip(third / (second * root), -1.0, 1.0), 0.0)
    top_mean = solution.top_sums.compute_mean()
    sample_mean = top_mean if sample_mean is None else sample_mean
    return ErrorBars(solution.estimate, sample_mean, top_mean, stderr, skewness, effective_count)
