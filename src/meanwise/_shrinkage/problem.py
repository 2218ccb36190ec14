"""Resolve the options of `shrink` to a prior, targets and metrics."""

import math
from dataclasses import dataclass, replace

import numpy as np

from meanwise._errors import Note, Option, Parameter
from meanwise._shrinkage.adaptive_mixture.weights import MIN_MIXTURE_UNITS
from meanwise._shrinkage.interfaces import Metric, Target
from meanwise._shrinkage.likelihoods.normal import NormalLikelihood
from meanwise._shrinkage.metrics import build_metrics, compute_heteroscedasticity
from meanwise._shrinkage.priors import Harmonic, ScalePrior, Uniform, validate_prior
from meanwise._shrinkage.targets import build_targets
from meanwise._shrinkage.trend import MIN_TREND_UNITS, compute_error_coupling

TREND_PRIOR_WEIGHT = 0.05  # A real trend soon outweighs this prior, and a chance trend does not.

COUPLED_ERROR_NOTE = Note(
    "coupled_errors",
    "The standard errors are strongly correlated with the estimates, as for means of skewed "
    "amounts, so a trend in precision gets little or no weight. If the trend is real, pass ",
    Parameter("counts"),
    " or ",
    Option("toward", "trend"),
    ".",
)
RATE_NOTE = Note(
    "rate_stderr_recomputed",
    "The standard errors follow the formula for rates, so each was recomputed at a shrunk rate. "
    "If you have the counts, shrink_proportions and shrink_rates are exact. To use the standard "
    "errors as given, pass ",
    Option("toward", "mean"),
    ".",
)


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Problem:
    """A likelihood and its prior. `usable_targets` are those that leave enough dimensions.

    If `is_adaptive`, estimated mixture priors compete with `prior`, which is the harmonic one.
    """

    likelihood: NormalLikelihood
    prior: ScalePrior
    targets: list[Target]
    usable_targets: list[Target]
    metrics: list[Metric]
    notes: tuple[Note, ...]
    is_adaptive: bool


def build_problem(
    likelihood: NormalLikelihood, prior: object, toward: object, metric: object
) -> Problem:
    is_prior_auto = is_auto(prior)
    prior = Harmonic() if is_prior_auto else validate_prior(prior, allows_auto=True)
    is_default = prior == Harmonic() and is_auto(toward) and is_auto(metric)
    if is_default:
        likelihood = likelihood.stabilize_rates()
    likelihood = likelihood.pool_zero_se()
    metrics = build_metrics(metric, prior, likelihood) if likelihood.informative_count else []
    usable_targets, notes = [], []
    if is_default and len(metrics) > 1:
        targets = _build_default_targets(likelihood)
        notes += [COUPLED_ERROR_NOTE] if targets[0].exchangeability < 0.5 else []
    else:
        targets = build_targets(toward, likelihood)
    for target in [] if prior.is_flat else targets:
        dimension = max(likelihood.informative_count - len(target.basis), 0)
        if not prior.is_scale_invariant:
            prior.validate_finite_marginal(dimension)
        if not (dimension and prior.has_finite_marginal(dimension)):
            notes.append(format_dimension_note(target.name, dimension))
        elif target.prior_weight > 0:
            usable_targets.append(target)
    return Problem(
        likelihood=likelihood,
        prior=prior if usable_targets else Uniform(),
        targets=targets,
        usable_targets=usable_targets,
        metrics=metrics,
        notes=(*notes, *_build_noise_notes(likelihood)),
        is_adaptive=is_prior_auto
        and is_default
        and not likelihood.has_df_or_cov
        and likelihood.informative_count >= MIN_MIXTURE_UNITS,
    )


def is_auto(option: object) -> bool:
    return isinstance(option, str) and option == "auto"


def format_dimension_note(target_name: str, dimension: int) -> Note:
    return Note(
        "too_few_dimensions",
        f"Not shrunk toward {target_name}: too few dimensions are left ({dimension}), and "
        "shrinkage needs at least 3.",
    )


def _build_default_targets(likelihood: NormalLikelihood) -> list[Target]:
    """Return the common mean, and the trend to the extent that noise cannot produce it."""
    if likelihood.informative_count < MIN_TREND_UNITS:
        return build_targets("mean", likelihood)
    [mean] = build_targets("mean", likelihood, 1 - TREND_PRIOR_WEIGHT)
    [trend] = build_targets("trend", likelihood, TREND_PRIOR_WEIGHT)
    se, rate_score = likelihood.noise.se[likelihood.informative], likelihood.rate_model_score
    covariate_range = likelihood.trend_covariate.max()
    multiplier = compute_heteroscedasticity(min(covariate_range, math.log(se.max() / se.min())))
    if likelihood.counts is None:
        coupling = compute_error_coupling(likelihood.x[likelihood.informative], se)
        coupling *= 1 - rate_score
        mean = replace(mean, exchangeability=1 - coupling)
        multiplier *= 1 - coupling - rate_score
    return [mean, replace(trend, weight_multiplier=multiplier)] if multiplier > 1e-9 else [mean]


def _build_noise_notes(likelihood: NormalLikelihood) -> list[Note]:
    se, notes = likelihood.noise.se, [RATE_NOTE] if likelihood.rate_model_score else []
    if likelihood.pooled_se_count:
        text = (
            f"Units with se = 0 ({likelihood.pooled_se_count:,}) were given the pooled variance "
            "per count of the others."
        )
        notes.append(Note("zero_se_pooled", text))
    if count := np.count_nonzero(se == 0):
        text = f"Units with se = 0 ({count:,}) keep their values and move no others. If they are "
        notes.append(
            Note("exact_units", text, "rates with no events, pass ", Parameter("counts"), ".")
        )
    if count := np.count_nonzero(se == math.inf):
        text = f"Units with infinite se ({count:,}) get the prior and move no others."
        notes.append(Note("units_without_data", text))
    return notes
