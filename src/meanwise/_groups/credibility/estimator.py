"""`GroupMeans.shrink` for one metric: the choice of the rule, and the result."""

import warnings
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from meanwise._data.labels import Labels
from meanwise._errors import InputError, InputWarning, Note, Option, Parameter, format_count
from meanwise._groups.credibility import rules
from meanwise._groups.credibility.posterior import (
    GammaPosterior,
    MomentPosterior,
    NormalPosterior,
    estimate_prior,
)
from meanwise._groups.labels import GroupLayout
from meanwise._groups.moderation import estimate_row_sd
from meanwise._groups.state import ColumnFit
from meanwise._shrinkage.distribution import ScaledDistribution
from meanwise._shrinkage.estimator import shrink
from meanwise._shrinkage.guarantees.rules import assess_estimated_prior
from meanwise._shrinkage.interfaces import Posterior
from meanwise._shrinkage.likelihoods.noise import Noise
from meanwise._shrinkage.nested.posterior import Tree, fit_nested_posterior
from meanwise._shrinkage.priors import Harmonic
from meanwise._shrinkage.result import Shrinkage, build_shrinkage
from meanwise._shrinkage.summary import rename_axes
from meanwise._shrinkage.text import INTERVAL_ASSUMPTION
from meanwise._typing import BoolArray, FloatArray, IndexArray

METHODS = ("auto", "buhlmann-straub")
# Nested means of non-negative rows become gamma distributions if any is this few sds above 0.
MIN_NORMAL_SDS = 4.0
# Beyond this ratio of scales, the variance of the smallest group underflows.
MAX_SCALE_RATIO = 1e150

_REASON = "the variances within and between the groups were estimated from these rows."
_DESCRIPTIONS = {
    "credibility": "shrunk by credibility",
    "buhlmann-straub": "shrunk by Buhlmann-Straub credibility",
    "nested": "shrunk toward their parents' means",
}
_METHODS = {
    "credibility": "Each group's mean moves toward the common mean, or a trend in its exposure, by "
    "as much as its noise warrants. If the rows are skewed and non-negative, large amounts are "
    "clipped first, and their excess is shared among the groups.",
    "buhlmann-straub": "Each estimate is the credibility premium of Buhlmann and Straub (1970), "
    "with the unbiased estimators of the variances within and between the groups.",
    "nested": "Each group's mean is the sum of a common mean, its parent's effect and its own. "
    "Both effects are normal, and their standard deviations are integrated out.",
}
_ASSUMPTIONS = (
    "The rows are independent, and a row's variance is inversely proportional to its weight.",
    INTERVAL_ASSUMPTION,
)


class Metric(NamedTuple):
    """One column's `fit`, and whether the gap rule applies to it."""

    fit: ColumnFit
    layout: GroupLayout
    finds_outliers: bool
    name: str


def shrink_estimates(metric: Metric, options: Mapping[str, object]) -> Shrinkage:
    """Pass the groups' clipped means to `shrink` with `options`. The result is not balanced."""
    fit, layout = metric.fit, metric.layout
    arguments: dict[str, object] = {"counts": fit.exposure, "prior": Harmonic()}
    if layout.metrics.library != "pandas":
        arguments["names"] = layout.groups
    estimate = fit.clipped.estimate
    if "se" not in options and "cov" not in options:
        _validate_replication(fit)
        estimate, arguments["se"], is_discounted, _ = rules.moderate_means(fit)
        _warn_of_groups(layout, is_discounted, "were moved toward the median before shrinking")
    result = shrink(layout.wrap_group_values(estimate), **{**arguments, **options})  # type: ignore[arg-type]
    return rename_axes(result, key_name=", ".join(layout.by), value_name=metric.name)


def shrink_groups(metric: Metric, method: str, parents: IndexArray | None) -> Shrinkage:
    """Return the balanced result of `method`, or with `parents` that of the nested model."""
    whole, layout = metric.fit, metric.layout
    _validate_replication(whole)
    is_isolated = rules.find_isolated_groups(whole) & metric.finds_outliers
    fit = whole.select_groups(~is_isolated) if is_isolated.any() else whole
    if (fit.low == fit.high).all():  # No group shows how noisy a row is.
        return shrink_estimates(metric, {})
    _warn_of_groups(
        layout, is_isolated, "were shrunk as if they had no rows, and are not in the total"
    )
    is_non_negative = fit.low.min() >= 0
    origin = 0.0 if is_non_negative else float(np.median(fit.mean))
    unit = float(max(abs(fit.mean - origin).max(), fit.residuals.sd.max()))
    _validate_scale_range(fit, unit)
    noisy, covariate = rules.moderate_means(fit), rules.compute_covariate(whole)
    name = "nested" if parents is not None else "credibility" if method == "auto" else method
    se = np.full(len(is_isolated), noisy.se.max())
    se[~is_isolated] = noisy.se
    posterior: Posterior[Noise] | None = None
    if parents is not None:
        posterior, estimates = _fit_nested(fit, parents[~is_isolated], origin, unit)
    elif method == "auto":
        estimates = rules.estimate_balanced(fit, noisy, origin, unit)
    else:
        estimates = rules.estimate_classical(fit, origin, unit)
    if posterior is None or is_isolated.any():
        moments = _fill_groups(estimates, covariate, is_isolated)
        if is_non_negative:
            exponents = _compute_zero_exponents(whole, moments[0], se / unit)
            posterior = GammaPosterior(*moments, exponents)
        else:
            posterior = NormalPosterior.from_moments(MomentPosterior(*moments))
    return build_shrinkage(
        ScaledDistribution(posterior, _build_labels(layout), unit, origin),
        raw=whole.mean.copy(),
        se=se,
        description=_DESCRIPTIONS[name],
        assess=partial(assess_estimated_prior, _REASON),
        prior=name,
        notes=(
            Note("balanced", "The estimates, each times its exposure, sum to the rows' total."),
        ),
        warnings=_describe_outliers(len(whole.outlier_rows) + int(whole.counts[is_isolated].sum())),
        method=(_METHODS[name],),
        assumptions=_ASSUMPTIONS,
        outlier_rows=whole.outlier_rows,
        value_name=metric.name,
        key_name=", ".join(layout.by),
        exposure=np.where(is_isolated, 0, whole.exposure),
        counts=whole.exposure,
        balance_factor=estimates.balance_factor,
        mixture_weight=estimates.mixture_weight,
    )


def _validate_replication(fit: ColumnFit) -> None:
    if fit.counts.max() < 2:
        raise InputError(
            "Every group has one row, so the data do not show how noisy a row is. Pass coarser "
            "groups in ",
            Parameter("by"),
            ", or use shrink with known standard errors.",
        )


def _validate_scale_range(fit: ColumnFit, unit: float) -> None:
    smallest = float(np.min(fit.residuals.sd, where=fit.residuals.sd > 0, initial=unit))
    if smallest < unit / MAX_SCALE_RATIO:
        raise InputError(
            f"The groups' scales range from {smallest:.3g} to {unit:.3g}, a ratio above the limit "
            f"of {MAX_SCALE_RATIO:g}. Correct the extreme values, or shrink those groups apart."
        )


def _fit_nested(
    fit: ColumnFit, parents: IndexArray, origin: float, unit: float
) -> tuple[Posterior[Noise] | None, rules.Estimates]:
    """Return the balanced posterior, or None in its place if it has mass below 0 wrongly."""
    row_sd = estimate_row_sd(fit.residuals, fit.counts) / unit
    noise = np.maximum(row_sd * row_sd / rules.compute_relative_exposure(fit), 1e-100)
    noise = np.maximum(noise, np.square(rules.compute_min_stderr(fit) / unit))
    parents = np.unique(parents, return_inverse=True)[1]
    posterior = fit_nested_posterior(Tree((fit.mean - origin) / unit, noise, parents))
    mean, variance = posterior.compute_moments()
    estimates = rules.balance_estimates(fit, rules.Estimates(mean, variance), origin, unit, 0.0)
    if fit.low.min() >= 0 and (estimates.mean < MIN_NORMAL_SDS * np.sqrt(variance)).any():
        return None, estimates
    return posterior.shift_means(estimates.mean - mean), estimates


def _fill_groups(
    estimates: rules.Estimates, covariate: FloatArray, is_isolated: BoolArray
) -> tuple[FloatArray, FloatArray, FloatArray, float]:
    """Return the fields of `MomentPosterior`, in which an isolated group has the prior."""
    mean, variance = estimates[:2]
    prior_mean, prior_variance = estimate_prior(mean, variance, covariate[~is_isolated])
    fields = np.tile([[mean.mean()], [prior_variance], [mean.mean()]], len(is_isolated))
    fields[:, ~is_isolated] = mean, variance, prior_mean
    return fields[0], fields[1], fields[2], prior_variance


def _compute_zero_exponents(fit: ColumnFit, mean: FloatArray, se: FloatArray) -> FloatArray | None:
    """Return `GammaPosterior.zero_exponents`, from the share of zeros among the rows."""
    if fit.low.min() > 0:
        return None
    if (sketch := fit.sketches.get(0)) is None:
        return np.zeros(len(mean))
    is_zero, row_count = sketch.values == 0, fit.counts.sum()
    zero_count = np.count_nonzero(is_zero) if sketch.counts is None else sketch.counts @ is_zero
    totals = fit.exposure / fit.exposure.sum() * mean
    rates = -np.log(max(float(zero_count), 1) / row_count) * row_count * totals / totals.sum()
    return rates * se * se


def _build_labels(layout: GroupLayout) -> Labels:
    if layout.metrics.library == "pandas":
        return Labels(layout.index, "pandas")
    return Labels(layout.groups)  # type: ignore[arg-type]


def _describe_outliers(count: int) -> tuple[Note, ...]:
    text = f"The estimates and the total exclude {format_count(count, 'outlier')}. If every row is "
    parts = (text + "genuine, pass ", Option("contamination", 0), ".")
    return (Note("outliers", *parts),) if count else ()


def _warn_of_groups(layout: GroupLayout, is_selected: BoolArray, action: str) -> None:
    if is_selected.any() and layout.groups is not None:
        labels = layout.groups[is_selected].tolist()
        warnings.warn(
            InputWarning(
                f"Groups of one or two rows that lie far from all others ({len(labels):,}, first "
                f"{labels[0]!r}) {action}. If their values are genuine, use them unshrunk."
            ),
            stacklevel=5,
        )
