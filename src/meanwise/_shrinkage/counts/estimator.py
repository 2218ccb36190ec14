"""Shrink many proportions or rates together, from their counts."""

from functools import partial

import numpy as np

from meanwise._data.alignment import broadcast_per_unit
from meanwise._data.labels import Labels
from meanwise._errors import InputError, Note, Parameter, format_count
from meanwise._shrinkage.counts.fit import CountData, fit_count_priors
from meanwise._shrinkage.counts.posterior import build_count_posterior
from meanwise._shrinkage.counts.result import ESTIMATED_PRIOR_REASON, CountShrinkage
from meanwise._shrinkage.counts.validation import validate_counts, validate_rows
from meanwise._shrinkage.distribution import ScaledDistribution
from meanwise._shrinkage.guarantees.rules import assess_estimated_prior
from meanwise._shrinkage.likelihoods.binomial import Binomial
from meanwise._shrinkage.likelihoods.count_family import CountFamily
from meanwise._shrinkage.likelihoods.noise import MAX_SE_RATIO, compute_scale_factor
from meanwise._shrinkage.likelihoods.normal import validate_unit_values
from meanwise._shrinkage.likelihoods.poisson import Poisson
from meanwise._shrinkage.text import ADAPTIVE_METHOD, Description, build_mixture_notes, get_key_name
from meanwise._shrinkage.trend import compute_trend_covariate
from meanwise._typing import FloatArray


def shrink_proportions(
    successes: object, trials: object, *, names: object = None
) -> CountShrinkage:
    """Shrink the proportions ``successes / trials`` together, with a binomial likelihood.

    Parameters
    ----------
    successes : array, series or dict of shape (p,)
    trials : int or array of shape (p,)
        A unit with 0 trials gets the prior.
    names : sequence, optional
        Labels for the units.

    Returns
    -------
    CountShrinkage

    Notes
    -----
    The prior is a beta distribution whose variance is integrated out. From 8 units up its mean and
    variance may depend on `trials`, and from 10 up mixtures of beta distributions compete with it.
    Intervals lie in [0, 1] and have positive width, also for 0 successes. The trials of a unit are
    assumed independent. The prior is estimated, so no minimax guarantee applies.

    Examples
    --------
    >>> s = shrink_proportions([3, 15, 24, 20, 36, 0], [3, 50, 60, 40, 80, 4])
    >>> s.raw.round(2), s.estimate.round(2)
    (array([1.  , 0.3 , 0.4 , 0.5 , 0.45, 0.  ]), array([0.5 , 0.35, 0.41, 0.46, 0.44, 0.34]))
    """
    events, labels, input_labels = validate_unit_values("successes", successes, names)
    sizes = broadcast_per_unit("trials", trials, input_labels, len(events)).copy()
    validate_counts("successes", events, labels, is_integer=True)
    validate_counts("trials", sizes, labels, is_integer=True)
    requirement = Parameter("successes"), " must be at most ", Parameter("trials")
    validate_rows(events <= sizes, events, labels, *requirement)
    key_name = get_key_name(successes, names)
    return _shrink_counts(Binomial(), events, sizes, labels, input_labels, key_name)


def shrink_rates(events: object, exposure: object, *, names: object = None) -> CountShrinkage:
    """Shrink the rates ``events / exposure`` together, with a Poisson likelihood.

    Parameters
    ----------
    events : array, series or dict of shape (p,)
    exposure : float or array of shape (p,)
        In any unit, such as policy years or expected events. A unit with 0 gets the prior.
    names : sequence, optional
        Labels for the units.

    Returns
    -------
    CountShrinkage

    Notes
    -----
    The method is that of `shrink_proportions`, with gamma distributions. The events of a unit are
    assumed independent: if they come in clusters, the intervals are too narrow.

    Examples
    --------
    >>> s = shrink_rates([0, 12, 30, 2], [0.5, 10.0, 20.0, 0.4])
    >>> s.raw, s.estimate.round(1)
    (array([0. , 1.2, 1.5, 5. ]), array([1.3, 1.3, 1.5, 2. ]))
    """
    counts, labels, input_labels = validate_unit_values("events", events, names)
    sizes = broadcast_per_unit("exposure", exposure, input_labels, len(counts)).copy()
    validate_counts("events", counts, labels, is_integer=True)
    validate_counts("exposure", sizes, labels, is_integer=False)
    requirement = Parameter("events"), " must be 0 where ", Parameter("exposure"), " is 0"
    validate_rows((counts == 0) | (sizes > 0), counts, labels, *requirement)
    is_in_range = (sizes == 0) | (sizes >= sizes.max() / MAX_SE_RATIO)
    limit = f" must be 0, or at least {1 / MAX_SE_RATIO:g} times the largest"
    validate_rows(is_in_range, sizes, labels, Parameter("exposure"), limit)
    return _shrink_counts(
        Poisson(), counts, sizes, labels, input_labels, get_key_name(events, names)
    )


def _shrink_counts(
    family: CountFamily,
    events: FloatArray,
    sizes: FloatArray,
    labels: Labels,
    input_labels: Labels,
    key_name: str,
) -> CountShrinkage:
    is_binomial, informative = bool(family.inverse_max_rate), np.flatnonzero(sizes)
    if not len(informative):
        name = "trials" if is_binomial else "exposure"
        raise InputError(Parameter(name), " is 0 for every unit. At least one must be above 0.")
    size_factor = 1.0 if is_binomial else compute_scale_factor(sizes)
    with np.errstate(divide="ignore", invalid="ignore"):
        covariate = compute_trend_covariate(-0.5 * np.log(sizes), informative)
        raw = events / sizes
    covariate -= covariate[informative].mean()
    data = CountData(events, sizes / size_factor, covariate, np.ones(len(events)))
    priors, mixture_weight = fit_count_priors(family, CountData(*(f[informative] for f in data)))
    posterior = build_count_posterior(family, priors, data)
    distribution: ScaledDistribution = ScaledDistribution(posterior, labels, 1 / size_factor)
    estimate = distribution.compute_mean()
    with np.errstate(divide="ignore"):
        se = np.sqrt(estimate * (1 - family.inverse_max_rate * estimate)) / np.sqrt(sizes)
    return CountShrinkage(
        estimate=labels.wrap_values(estimate),
        sd=labels.wrap_values(distribution.compute_sd()),
        raw=labels.wrap_values(raw),
        mixture_weight=mixture_weight,
        _distribution=distribution,
        _input_labels=labels if input_labels.names is None else input_labels,
        _estimate=estimate,
        _raw=raw,
        _se=se,
        _assess=partial(assess_estimated_prior, ESTIMATED_PRIOR_REASON),
        _description=_build_description(sizes, is_binomial, mixture_weight, key_name),
        _events=events,
        _sizes=sizes,
        _is_binomial=is_binomial,
    )


def _build_description(
    sizes: FloatArray, is_binomial: bool, mixture_weight: float, key_name: str
) -> Description:
    noun, likelihood, prior = (
        ("proportion", "binomial", "beta") if is_binomial else ("rate", "Poisson", "gamma")
    )
    notes = build_mixture_notes(mixture_weight)
    if count := np.count_nonzero(sizes == 0):
        notes.append(Note("units_without_data", f"Units without data ({count:,}) get the prior."))
    return Description(
        title=f"{format_count(len(sizes), noun)}, shrunk with a {likelihood} likelihood",
        value_name=noun,
        key_name=key_name,
        notes=notes,
        method=(
            f"Each estimate is the posterior mean of the unit's true {noun}. The prior is a "
            f"{prior} distribution whose variance is integrated out, and which may depend on the "
            "unit's size.",
            ADAPTIVE_METHOD,
        ),
        assumptions=(f"Each count is {likelihood}: there is no clustering within a unit.",),
    )
