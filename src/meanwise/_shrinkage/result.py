"""The result of `shrink`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from meanwise._data.labels import Labels
from meanwise._errors import InputError, Parameter, format_count
from meanwise._report.report import Report
from meanwise._shrinkage.distribution import ScaledDistribution
from meanwise._shrinkage.guarantees.rules import Guarantee, assess_plug_in
from meanwise._shrinkage.interfaces import Distribution
from meanwise._shrinkage.likelihoods.noise import Noise, build_noise, scale_noise
from meanwise._shrinkage.plug_in import PlugInNormal
from meanwise._shrinkage.predictive import Predictive
from meanwise._shrinkage.priors import ScalePrior
from meanwise._shrinkage.summary import PosteriorSummary, select_reference_units
from meanwise._shrinkage.text import Description, build_league_report
from meanwise._typing import FloatArray, IndexArray
from meanwise._validation import validate_choice, validate_non_negative, validate_positive

MIN_COMPLEMENT = 1e-6  # Below it, 1 - prob_positive has too few correct digits.


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Shrinkage(PosteriorSummary):
    """Shrunk estimates, and their posterior.

    Attributes
    ----------
    estimate, sd : array of shape (p,)
        Posterior mean and standard deviation.
    raw, se : array of shape (p,)
        The input estimates and standard errors. For rates, se may have been recomputed.
    sure : float
        Stein's unbiased estimate of the total squared error. It is noisy and can be negative;
        without shrinkage it is ``sum(se**2)``. With `df` it is approximate. It is NaN for a prior
        that was estimated from the data.
    prior : Harmonic, Strawderman, ScaleMixture, Uniform or str
        The prior that was used: Uniform if there were too few dimensions to shrink.
    mixture_weight : float
        The weight, from 0 to 1, of the estimated mixture priors.
    exposure : array of shape (p,) or None
        For group means, the sum of each group's weights.
    balance_factor : float or None
        For group means, the total over the exposure-weighted sum of the estimates before balancing.
    """

    se: Any
    sure: float
    prior: ScalePrior | str
    exposure: Any
    balance_factor: float | None
    _noise: Noise
    _counts: FloatArray | None
    _exposure: FloatArray | None
    _target_weights: tuple[float, ...]

    @cached_property
    def _prob_positive(self) -> FloatArray:
        return self._distribution.compute_cdf(np.zeros((1, len(self._raw))), upper=True)[0]

    @cached_property
    def _lfsr(self) -> FloatArray:
        lower = 1 - self._prob_positive
        if lower.min() < MIN_COMPLEMENT:
            lower = self._distribution.compute_cdf(np.zeros((1, len(self._raw))))[0]
        is_exact_zero = (self._distribution.working_moments[1] == 0) & (self._estimate == 0)
        return np.where(is_exact_zero, 1.0, np.minimum(lower, self._prob_positive))

    @property
    def prob_positive(self) -> Any:
        """The posterior probability that each true value is above 0."""
        return self._distribution.labels.wrap_values(self._prob_positive)

    @property
    def lfsr(self) -> Any:
        """The local false sign rate of each unit, ``min(P(mu <= 0), P(mu >= 0))``."""
        return self._distribution.labels.wrap_values(self._lfsr)

    @property
    def target_weights(self) -> FloatArray:
        """The posterior weight of each target, in the order given."""
        return np.array(self._target_weights)

    def predictive(self, *, se: object = None, cov: object = None) -> Predictive:
        """Return the distribution of each unit's next observation, by default as noisy as `raw`.

        With `df`, the future noise shares the estimated level.
        """
        future = self._build_future_noise(se, cov)
        predictive = self._distribution.working.build_predictive(future)
        return self._wrap_predictive("Predictive", predictive, partial(self._assess, future))

    def plug_in(self, *, se: object = None, cov: object = None, at: str = "raw") -> Predictive:
        """Return the normal distribution centered at `raw` or `estimate`, for comparison."""
        is_raw = validate_choice("at", at, ("raw", "estimate")) == "raw"
        future = self._build_future_noise(se, cov)
        center = self._distribution.scale_values(self._raw if is_raw else self._estimate)
        center = np.where(np.isfinite(center), center, 0.0)  # A unit without data may be NaN.
        predictive = PlugInNormal(center, future)
        return self._wrap_predictive("Plug-in", predictive, partial(assess_plug_in, is_raw))

    def predict_new_unit(self, *, se: float = 0.0, counts: float | None = None) -> Predictive:
        """Return the distribution of a unit that has no data yet. Its methods return scalars.

        Parameters
        ----------
        se : float
            The standard error of the unit's future estimate. With 0, the distribution is that of
            its true value.
        counts : float, optional
            Its rows, trials or exposure, if the fitted units had them.

        Notes
        -----
        The prior can depend on a unit's precision. The new unit gets the prior of the fitted unit
        that is nearest in `counts`, or else in `se`; with neither, that of a random fitted unit.
        """
        se = validate_non_negative("se", se)
        if counts is None:
            return self._predict_new_unit(select_reference_units(self._se, se or None), se)
        if self._counts is None:
            raise InputError(
                Parameter("counts"), " was not passed to shrink, so a new unit cannot have it."
            )
        indices = select_reference_units(self._counts, validate_positive("counts", counts))
        return self._predict_new_unit(indices, se)

    def _build_future_noise(self, se: object, cov: object) -> Noise:
        if se is None and cov is None:
            return self._noise
        noise = build_noise(se, cov, self._input_labels, len(self._raw))
        return scale_noise(noise, self._distribution.scale_factor)

    def _wrap_predictive(
        self, kind: str, predictive: Distribution, assess: Callable[[], Guarantee]
    ) -> Predictive:
        distribution: ScaledDistribution = self._distribution
        return Predictive(
            _distribution=replace(distribution, working=predictive),
            _title=f"{kind} distribution of the next observation of {predictive.size:,} units",
            _key_name="unit",
            _value_name=self._description.value_name,
            _assess=assess,
        )

    def build_report(self, confidence_level: float = 0.95) -> Report:
        columns = {"raw": self._raw, "se": self._se, "estimate": self._estimate}
        if self._exposure is not None:
            columns = {"exposure": self._exposure, **columns}
        prior_name = self.prior if isinstance(self.prior, str) else type(self.prior).__name__
        facts: dict[str, object] = {
            "prior": prior_name,
            "sure": self.sure,
            "mixture_weight": self.mixture_weight,
        }
        if self.balance_factor is not None:
            facts["balance_factor"] = self.balance_factor
        return build_league_report(
            self._distribution,
            self._description,
            leading_columns=columns,
            trailing_columns={"prob_positive": self._prob_positive, "lfsr": self._lfsr},
            confidence_level=confidence_level,
            facts=facts,
            guarantee=self.guarantee,
        )


def build_shrinkage(
    distribution: ScaledDistribution,
    *,
    raw: FloatArray,
    se: FloatArray,
    description: str,
    assess: Callable[[Noise | None], Guarantee],
    prior: ScalePrior | str,
    notes: Sequence[str] = (),
    warnings: Sequence[str] = (),
    method: Sequence[str] = (),
    assumptions: Sequence[str] = (),
    outlier_rows: IndexArray | Sequence[int] = (),
    value_name: str = "estimate",
    key_name: str = "unit",
    counts: FloatArray | None = None,
    exposure: FloatArray | None = None,
    balance_factor: float | None = None,
    mixture_weight: float = 0.0,
    estimate: FloatArray | None = None,
    noise: Noise | None = None,
    input_labels: Labels | None = None,
    sure: float = math.nan,
    target_weights: Sequence[float] | FloatArray = (1.0,),
) -> Shrinkage:
    """Return the result for a `distribution` whose `working` is a `Posterior`.

    Parameters
    ----------
    raw, se : ndarray of shape (p,)
        In the user's units. The result takes ownership of every array.
    description : str
        Follows "p estimates" in the title, as in "shrunk toward the common mean".
    assess : callable
        Returns the guarantee for predicting with the given noise, or for estimating if it is None.
        It must be picklable, such as ``partial(assess_estimated_prior, reason)``.
    notes, warnings, method, assumptions, outlier_rows
        As in `Report`.
    value_name, key_name : str
        The axis labels of plots.
    counts : ndarray of shape (p,), optional
        The sizes that `predict_new_unit` compares with; by default `exposure`.
    estimate : ndarray of shape (p,), optional
        By default the posterior mean.
    noise : Noise, optional
        The default future noise, in working units; by default `se`.
    input_labels : Labels, optional
        The labels to which the future noise is aligned, if they differ from those of the result.
    """
    labels = distribution.labels
    estimate = distribution.compute_mean() if estimate is None else estimate
    return Shrinkage(
        estimate=labels.wrap_values(estimate),
        sd=labels.wrap_values(distribution.compute_sd()),
        raw=labels.wrap_values(raw),
        se=labels.wrap_values(se),
        sure=sure,
        prior=prior,
        mixture_weight=mixture_weight,
        exposure=None if exposure is None else labels.wrap_values(exposure),
        balance_factor=balance_factor,
        _distribution=distribution,
        _estimate=estimate,
        _raw=raw,
        _se=se,
        _assess=assess,
        _noise=noise or scale_noise(Noise(se), distribution.scale_factor),
        _input_labels=labels
        if input_labels is None or input_labels.names is None
        else input_labels,
        _counts=exposure if counts is None else counts,
        _exposure=exposure,
        _target_weights=tuple(map(float, target_weights)),
        _description=Description(
            title=f"{format_count(len(raw), 'estimate')} {description}",
            value_name=value_name,
            key_name=key_name,
            notes=notes,
            warnings=warnings,
            method=method,
            assumptions=assumptions,
            outlier_rows=outlier_rows,
        ),
    )
