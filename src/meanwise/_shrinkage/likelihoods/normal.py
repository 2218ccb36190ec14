"""Estimates with normal noise, validated and converted to working units."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from meanwise._data import alignment
from meanwise._data.labels import Labels
from meanwise._errors import InputError, Parameter
from meanwise._shrinkage.likelihoods.noise import (
    Noise,
    build_noise,
    compute_scale_factor,
    find_informative_units,
    scale_noise,
)
from meanwise._shrinkage.likelihoods.rates import stabilize_rate_stderr
from meanwise._shrinkage.trend import compute_trend_covariate
from meanwise._typing import FloatArray, RowSelector
from meanwise._validation import validate_positive

MAX_STANDARDIZED_VALUE = 1e60
ROUNDING_SD_RATIO = 1e-12  # A row sd this far below that of other units is a rounded 0.
# From here up, rounding in the Student t distribution exceeds its difference from the normal one.
MIN_KNOWN_NOISE_DF = 1e10


@dataclass(frozen=True, kw_only=True, eq=False)
class NormalLikelihood:
    """``x ~ N(mu, noise)``.

    Attributes
    ----------
    raw, se : ndarray of shape (p,)
        In the user's units. `x` and `noise` are in multiples of `scale_factor`.
    df : float, optional
        Degrees of freedom of the common noise level, if it was estimated.
    labels, input_labels : Labels
        The labels of results, and those of x itself, to which other arguments are aligned.
    rate_model_score : float
        From 0 to 1, the weight in `se` of the standard errors recomputed for rates.
    rate_event_count : float
        For rates, the lower quartile of the expected number of events per unit.
    pooled_se_count : int
        The number of units whose se of 0 was replaced by a pooled one.
    """

    raw: FloatArray
    se: FloatArray
    x: FloatArray
    noise: Noise
    scale_factor: float
    df: float | None
    labels: Labels
    input_labels: Labels
    counts: FloatArray | None
    has_df_or_cov: bool
    rate_model_score: float = 0.0
    rate_event_count: float = math.inf
    pooled_se_count: int = 0

    @property
    def size(self) -> int:
        return len(self.x)

    @cached_property
    def informative(self) -> RowSelector:
        return find_informative_units(self.noise.se)

    @cached_property
    def informative_count(self) -> int:
        return len(self.x[self.informative])

    @cached_property
    def trend_covariate(self) -> FloatArray:
        """Counts replace se where they are known, because they cannot depend on the noise."""
        with np.errstate(divide="ignore"):
            log_se = np.log(self.noise.se) if self.counts is None else -0.5 * np.log(self.counts)
        return compute_trend_covariate(log_se, self.informative)

    @cached_property
    def has_dependent_se(self) -> bool:
        """Whether `se` was computed from the estimates, by the caller or here."""
        is_recomputed = self.rate_model_score or self.pooled_se_count
        return bool(is_recomputed or self.stabilize_rates().rate_model_score)

    @classmethod
    def from_arguments(
        cls,
        x: object,
        *,
        se: object = None,
        cov: object = None,
        df: float | None = None,
        names: object = None,
        counts: object = None,
    ) -> "NormalLikelihood":
        raw, labels, input_labels = validate_unit_values("x", x, names)
        given = build_noise(se, cov, input_labels, len(raw))
        scale_factor = compute_scale_factor(given.se)
        noise = scale_noise(given, scale_factor)
        values = raw if noise.se.max() < math.inf else np.where(noise.se == math.inf, 0.0, raw)
        largest = float(np.abs(values).max())
        if not largest < MAX_STANDARDIZED_VALUE * scale_factor:
            alignment.validate_finite("x", values)
            raise InputError(
                f"The estimates reach {largest:g}, over {MAX_STANDARDIZED_VALUE:g} times the "
                "median standard error. Check that they and ",
                Parameter("se"),
                " are in the same units.",
            )
        return cls(
            raw=raw,
            se=given.se,
            x=values / scale_factor,
            noise=noise,
            scale_factor=scale_factor,
            df=_validate_df(df),
            has_df_or_cov=df is not None or cov is not None,
            labels=labels,
            input_labels=input_labels,
            counts=None if counts is None else _validate_counts(counts, input_labels, given.se),
        )

    def stabilize_rates(self) -> "NormalLikelihood":
        """Return the likelihood with variance-stabilized se, if se follows a formula for rates."""
        if self.noise.cholesky_factor is not None or self.se.min() == self.se.max():
            return self
        se, score, event_count = stabilize_rate_stderr(self.raw, self.se, self.counts)
        return (
            replace(self.replace_se(se), rate_model_score=score, rate_event_count=event_count)
            if score
            else self
        )

    def pool_zero_se(self) -> "NormalLikelihood":
        """Return the likelihood with each se of 0 estimated from the other units, given `counts`.

        A sample of equal values, such as 3 successes in 3 trials, does not determine the mean.
        """
        if self.counts is None or self.noise.cholesky_factor is not None:
            return self
        has_data = self.noise.se < math.inf
        row_sds = np.where(has_data, self.noise.se, 0) * np.sqrt(self.counts)
        is_zero = has_data & (
            row_sds <= ROUNDING_SD_RATIO * np.quantile(row_sds, 0.9, method="higher")
        )
        if not is_zero.any():
            return self
        if not (is_source := has_data & ~is_zero).any():
            raise InputError(
                "Every finite ",
                Parameter("se"),
                " is 0, so the noise cannot be estimated. For counts of events, use "
                "shrink_proportions or shrink_rates. For exact values, omit ",
                Parameter("counts"),
                ".",
            )
        variance = np.average(row_sds[is_source] ** 2, weights=self.counts[is_source])
        se = self.se.copy()
        se[is_zero] = np.sqrt(variance / self.counts[is_zero]) * self.scale_factor
        return replace(self.replace_se(se), pooled_se_count=int(is_zero.sum()))

    def replace_se(self, se: FloatArray) -> "NormalLikelihood":
        return replace(self, se=se, noise=scale_noise(Noise(se), self.scale_factor))


def validate_unit_values(
    name: str, values: object, names: object
) -> tuple[FloatArray, Labels, Labels]:
    """Return a copy of the vector `values`, the labels of results, and its own labels."""
    values, own_names = alignment.split_mapping(values)
    input_labels = alignment.extract_labels(values, own_names)
    array = alignment.to_float_array(name, values).copy()
    if array.ndim != 1 or not array.size:
        raise InputError(
            Parameter(name),
            f" must be a vector with one value per unit, not of shape {array.shape}. "
            "For raw rows, use mw.group_means(...).shrink().",
        )
    labels = input_labels if names is None else alignment.extract_labels(values, names)
    if labels.names is not None and len(labels.names) != len(array):
        raise InputError(
            Parameter("names"), f" has {len(labels.names)} labels for {len(array)} units."
        )
    return array, labels, input_labels


def _validate_df(df: float | None) -> float | None:
    if df is None:
        return None
    df = validate_positive("df", df, allow_inf=True)
    if df < 1:
        raise InputError(Parameter("df"), f" must be 1 or above, not {df}.")
    return df if df < MIN_KNOWN_NOISE_DF else None


def _validate_counts(counts: object, labels: Labels, se: FloatArray) -> FloatArray:
    values = alignment.broadcast_per_unit("counts", counts, labels, len(se)).copy()
    is_valid = ((values > 0) | ((values == 0) & (se == math.inf))) & (values < math.inf)
    alignment.validate_elements("counts", is_valid, values, "finite and above 0")
    return values
