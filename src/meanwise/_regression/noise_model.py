"""Models of a new response given its fitted value, for noise that is not normal."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from meanwise._regression.noise_scale import ScaleFunction, fit_scale_function
from meanwise._regression.noise_shape import NoiseShape, fit_noise_shape
from meanwise._typing import FloatArray

CRITICAL_OFFSET_SCORE = 2.0


class NewRows(NamedTuple):
    """Rows to predict, or training rows as if each were left out. All are in working units.

    `variances` are those of the fitted values, over that of the noise at precision 1.
    `level_variances` are those of the effects of unseen levels, in the same unit.
    """

    fitted: FloatArray
    variances: FloatArray
    level_variances: FloatArray
    precisions: FloatArray

    def compute_spreads(self) -> FloatArray:
        """Return the sd of the prediction error over that of the noise."""
        return np.sqrt(1 / self.precisions + self.variances + self.level_variances)


class Marginals(Protocol):
    """The distribution of each of p responses. Arguments have shape (b, p)."""

    def compute_moments(self) -> tuple[FloatArray, FloatArray]: ...
    def cdf(self, points: FloatArray, *, upper: bool = False) -> FloatArray: ...
    def ppf(self, levels: FloatArray) -> FloatArray: ...
    def logpdf(self, points: FloatArray) -> FloatArray: ...


@dataclass(frozen=True, slots=True, eq=False)
class LocationScaleMarginals:
    """``means + scales * noise``."""

    shape: NoiseShape
    means: FloatArray
    scales: FloatArray

    def compute_moments(self) -> tuple[FloatArray, FloatArray]:
        return self.means, self.scales**2 * self.shape.variance

    def cdf(self, points: FloatArray, *, upper: bool = False) -> FloatArray:
        return self.shape.cdf((points - self.means) / self.scales, upper=upper)

    def ppf(self, levels: FloatArray) -> FloatArray:
        if levels.size and (levels == levels[:, :1]).all():  # An interval has one level per batch.
            levels = levels[:, :1]
        return self.means + self.scales * self.shape.ppf(levels)

    def logpdf(self, points: FloatArray) -> FloatArray:
        return self.shape.logpdf((points - self.means) / self.scales) - np.log(self.scales)


@dataclass(frozen=True, slots=True, eq=False)
class ContinuousNoise:
    """Noise of one `shape`, whose `scale` depends on the fitted value."""

    shape: NoiseShape
    scale: ScaleFunction

    @classmethod
    def from_rows(
        cls,
        rows: NewRows,
        response: FloatArray,
        counts: FloatArray,
        effective_count: float,
        *,
        max_df: float,
        has_intercept: bool,
    ) -> "ContinuousNoise":
        residuals = (response - rows.fitted) / rows.compute_spreads()
        scale = fit_scale_function(rows.fitted, residuals, counts)
        residuals /= scale.compute_scales(rows.fitted)
        mean, square = (np.average(residuals**k, weights=counts) for k in (1, 2))
        if not has_intercept and effective_count * mean**2 > CRITICAL_OFFSET_SCORE**2 * square:
            # Noise of mean 0 can cover residuals that lie to one side only if it is symmetric.
            residuals, counts = np.append(residuals, -residuals), np.tile(counts / 2, 2)
        return cls(fit_noise_shape(residuals, counts, effective_count, max_df), scale)

    @property
    def df(self) -> float:
        return self.shape.base.df

    def build_marginals(self, rows: NewRows) -> LocationScaleMarginals:
        scales = self.scale.compute_scales(rows.fitted) * rows.compute_spreads()
        return LocationScaleMarginals(self.shape, rows.fitted, scales)
