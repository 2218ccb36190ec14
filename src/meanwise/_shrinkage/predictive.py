"""The predictive distribution, for `shrink` and for `regress`."""

__lazy_modules__ = ["meanwise._shrinkage.predictive_plot"]

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from meanwise._data.alignment import align_to_labels, validate_elements, validate_finite
from meanwise._errors import InputError, Parameter
from meanwise._math.slices import iter_row_slices
from meanwise._report.report import Interval, Report, Result
from meanwise._shrinkage.distribution import SampleShape, ScaledDistribution
from meanwise._shrinkage.guarantees.rules import Guarantee
from meanwise._shrinkage.predictive_plot import plot_bands
from meanwise._shrinkage.text import build_predictive_report, get_value_name
from meanwise._typing import FloatArray, Seed

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_STANDARDIZED_POINT = 1e120  # Squares overflow beyond it.


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PredictiveSummary(Result):
    """Base of `Predictive` and `CountPredictive`."""

    _distribution: ScaledDistribution
    _title: str
    _key_name: str
    _assess: Callable[[], Guarantee]
    _notes: tuple[str, ...] = ()
    _value_name: str = "predicted value"
    _is_count: bool = False

    @property
    def mean(self) -> Any:
        return self._distribution.labels.wrap_values(self._distribution.compute_mean())

    @property
    def sd(self) -> Any:
        return self._distribution.labels.wrap_values(self._distribution.compute_sd())

    @cached_property
    def guarantee(self) -> Guarantee:
        """What is proved about the joint density, for Kullback-Leibler loss."""
        return self._assess()

    def _compute_marginal_log_density(self, y: object) -> Any:
        distribution = self._distribution
        points, shape = validate_points("y", y, distribution)
        result = distribution.working.compute_log_density(distribution.scale_values(points))
        return wrap_batch(result - math.log(distribution.scale_factor), shape, distribution)

    def cdf(self, y: object) -> Any:
        """Return the probability that each coordinate is at most `y`."""
        points, shape = validate_points("y", y, self._distribution)
        return wrap_batch(self._distribution.compute_cdf(points), shape, self._distribution)

    def ppf(self, q: object) -> Any:
        """Return the quantiles of each coordinate. For k levels at once, pass shape (k, 1)."""
        distribution = self._distribution
        levels, shape = validate_points("q", q, distribution)
        validate_elements("q", (levels >= 0) & (levels <= 1), levels, "from 0 to 1")
        quantiles = distribution.unscale_values(distribution.working.compute_quantiles(levels))
        return wrap_batch(quantiles, shape, distribution)

    def interval(self, confidence_level: float = 0.95) -> Interval:
        """Return an equal-tailed interval for each coordinate."""
        return self._distribution.compute_interval(confidence_level)

    def rvs(self, size: SampleShape = None, rng: Seed = None) -> FloatArray:
        """Return joint draws, of shape (size, p)."""
        return self._distribution.draw_samples(size, rng)

    def build_report(self, confidence_level: float = 0.95) -> Report:
        return build_predictive_report(
            self._distribution,
            title=self._title,
            key_name=self._key_name,
            confidence_level=confidence_level,
            notes=self._notes,
            guarantee=self.guarantee,
            is_count=self._is_count,
        )

    def plot(
        self, *, observed: object = None, along: object = None, ax: "Axes | None" = None
    ) -> "Axes":
        """Draw 50% and 95% bands, in order of the mean or `along` a covariate; return the axes."""
        distribution = self._distribution
        vectors = {
            name: validate_points(name, value, distribution, broadcast=False)[0][0]
            for name, value in {"observed": observed, "along": along}.items()
            if value is not None
        }
        return plot_bands(
            distribution.compute_mean(),
            {level: distribution.compute_interval_bounds(level) for level in (0.95, 0.5)},
            names=distribution.labels.get_names_or_indices(distribution.size),
            observed=vectors.get("observed"),
            along=vectors.get("along"),
            title=self._title,
            xlabel=f"{self._key_name}s in order of their predicted mean"
            if along is None
            else get_value_name(along, "covariate"),
            ylabel=get_value_name(observed, self._value_name),
            ax=ax,
        )


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Predictive(PredictiveSummary):
    """The distribution of the next observation of p units, or of the responses of p new rows.

    `logpdf` and `pdf` are joint. The other methods take each coordinate on its own. Arguments have
    shape (p,), or (..., p) for a batch.

    Notes
    -----
    Under a scale mixture prior, the joint density is
    ``m(w; Vw) / m(x; Vx)`` times that of the uniform prior, where m is the marginal and w the
    precision-weighted mean of x and y (George, Liang and Xu, sections 4 and 11). Everything
    is computed by quadrature, without sampling. Under a fitted mixture prior with correlated future
    noise, the joint density is a Gaussian copula of the exact marginals.

    Examples
    --------
    >>> import meanwise as mw
    >>> p = mw.shrink([1.0, 5.0, 3.0, 8.0], se=2.0, prior=mw.Uniform()).predictive(se=1.5)
    >>> p.sd, p.cdf([1.0, 5.0, 3.0, 8.0])
    (array([2.5, 2.5, 2.5, 2.5]), array([0.5, 0.5, 0.5, 0.5]))
    """

    def logpdf(self, y: object) -> Any:
        """Return the joint log density: a number, or one for each member of a batch."""
        distribution = self._distribution
        values, shape = validate_points("y", y, distribution, broadcast=False)
        points, size = distribution.scale_values(validate_finite("y", values)), distribution.size
        validate_elements(
            "y",
            np.abs(points) < MAX_STANDARDIZED_POINT,
            values,
            f"within {MAX_STANDARDIZED_POINT:g} standard errors",
            "Check that it is in the same units as the data.",
        )
        result = np.empty(len(points))
        for block in iter_row_slices(len(points), size // 8):
            result[block] = distribution.working.compute_joint_log_density(points[block])
        return (result - size * math.log(distribution.scale_factor)).reshape(shape[:-1])[()]

    def pdf(self, y: object) -> Any:
        """Return the joint density. In many dimensions it underflows, so prefer `logpdf`."""
        return np.exp(self.logpdf(y))

    def marginal_logpdf(self, y: object) -> Any:
        """Return the log density of each coordinate."""
        return self._compute_marginal_log_density(y)


def validate_points(
    name: str, value: object, distribution: ScaledDistribution, *, broadcast: bool = True
) -> tuple[FloatArray, tuple[int, ...]]:
    """Return `value` with shape (batch, size), and its shape before the batch was flattened."""
    size = distribution.size
    array = align_to_labels(name, value, distribution.labels, (-1,))
    given_shape = array.shape
    if distribution.labels.shape == () or (array.ndim == 0 and (broadcast or size == 1)):
        array = array[..., None]
    elif array.ndim == 1 and len(array) != size and (size == 1 or name == "q"):
        array = array[:, None]
    if array.shape[-1:] != (size,):
        if not (broadcast and array.shape[-1] == 1):
            raise InputError(
                Parameter(name),
                f" must have shape ({size},), or (..., {size}) for a batch, not {given_shape}.",
            )
        array = np.broadcast_to(array, (*array.shape[:-1], size))
    validate_elements(name, array == array, array, "free of missing values (NaN)")
    return array.reshape(-1, size), array.shape


def wrap_batch(values: FloatArray, shape: tuple[int, ...], distribution: ScaledDistribution) -> Any:
    """Return `values`, of shape (batch, size), with the `shape` from `validate_points`."""
    if len(shape) == 1:
        return distribution.labels.wrap_values(values[0])
    return values.reshape(shape[:-1] if distribution.labels.shape == () else shape)
