"""Shrink many noisy estimates together."""

import math
from functools import partial
from typing import Literal, cast

import numpy as np

from meanwise._shrinkage import text
from meanwise._shrinkage.adaptive_mixture.prior import AdaptiveMixture
from meanwise._shrinkage.distribution import ScaledDistribution
from meanwise._shrinkage.guarantees.shrink import assess_adaptive_mixture, assess_shrinkage
from meanwise._shrinkage.interfaces import Prior
from meanwise._shrinkage.likelihoods.normal import NormalLikelihood
from meanwise._shrinkage.priors import ScalePrior
from meanwise._shrinkage.problem import build_problem
from meanwise._shrinkage.result import Shrinkage, build_shrinkage
from meanwise._shrinkage.scale_mixture.posterior import ScaleMixturePosterior


def shrink(
    x: object,
    *,
    se: object = None,
    cov: object = None,
    df: float | None = None,
    prior: ScalePrior | Literal["auto"] = "auto",
    toward: object = "auto",
    metric: object = "auto",
    names: object = None,
    counts: object = None,
) -> Shrinkage:
    """Shrink noisy estimates toward a target, by as much as the data support.

    Parameters
    ----------
    x : array, series or dict of shape (p,)
        One estimate per unit.
    se : float or array of shape (p,)
        Standard errors. A unit with 0 keeps its value, and a unit with infinity gets the prior.
        Neither moves the others.
    cov : array of shape (p, p)
        The covariance of x, in place of `se`; p may be up to 5,000.
    df : float, optional
        The common level of the noise was estimated, with this many degrees of freedom. From
        1e10 up it counts as known.
    prior : "auto", Harmonic, Strawderman, ScaleMixture or Uniform
        "auto" estimates the distribution of the true values, so that a few large effects among
        many small ones are kept. It is `Harmonic()` below 10 units, or with `cov`, `df`, `toward`
        or `metric`. Only the explicit priors can have a minimax guarantee.
    toward : "auto", "mean", "trend", number, array, Subspace or Mixture
        "trend" is a line in the log of the precision. "auto" is the common mean, mixed with the
        trend when the standard errors differ and `metric` is "auto" too.
    metric : "auto", "equal", "noise", array of shape (p,) or (p, p)
        The shape Q of the prior's covariance: "equal" is I and "noise" is the covariance of x.
        With unequal standard errors, "auto" averages over a range from one to the other.
    names : sequence, optional
        Labels for the units.
    counts : array of shape (p,), optional
        Rows or trials behind each estimate. The trend uses them in place of `se`, which may
        depend on the noise. With them, an `se` of 0 is replaced by a pooled one.

    Returns
    -------
    Shrinkage

    Notes
    -----
    The model is ``x ~ N(mu, V)``, and the estimate is the posterior mean. The explicit priors are
    ``mu | s ~ N(target, s Q)`` (George, Liang and Xu, section 1). "auto" also fits finite normal
    mixtures, and gives them `mixture_weight` where they fit better than a normal prior. The
    harmonic prior needs 3 dimensions beyond the target; with fewer, x is returned with a note.
    Under the defaults, an se that follows the formula for rates is recomputed, with a note.
    Otherwise a change of the origin, unit or sign of x changes the estimate in the same way.
    `Shrinkage.guarantee` says what is proved for the given inputs.

    Examples
    --------
    >>> s = shrink([1.0, 3.0, 5.0, 7.0, 9.0], se=2.0)
    >>> s.estimate.round(2)
    array([1.77, 3.39, 5.  , 6.61, 8.23])
    >>> s.guarantee.status
    'guaranteed'
    """
    likelihood = NormalLikelihood.from_arguments(
        x, se=se, cov=cov, df=df, names=names, counts=counts
    )
    problem = build_problem(likelihood, prior, toward, metric)
    likelihood, scale_factor = problem.likelihood, likelihood.scale_factor
    selected_prior: Prior = AdaptiveMixture() if problem.is_adaptive else problem.prior
    posterior = selected_prior.fit_posterior(likelihood, problem.usable_targets, problem.metrics)
    distribution = ScaledDistribution(posterior, likelihood.labels, scale_factor)
    mean, variance = distribution.working_moments
    informative = likelihood.informative
    shifts, noise_se = (mean - likelihood.x)[informative], likelihood.noise.se[informative]
    sure = float(shifts @ shifts + (2 * variance[informative] - noise_se * noise_se).sum())
    estimate = mean * scale_factor
    if not problem.usable_targets and likelihood.informative_count < likelihood.size:
        estimate = np.where(likelihood.noise.se == math.inf, likelihood.raw, estimate)
    weight_by_target = dict(zip(problem.usable_targets, posterior.target_weights, strict=True))
    target_weights = np.array([weight_by_target.get(target, 0.0) for target in problem.targets])
    if problem.is_adaptive:
        assess = partial(assess_adaptive_mixture, problem)
    else:
        assess = partial(assess_shrinkage, problem, cast(ScaleMixturePosterior, posterior))
    return build_shrinkage(
        distribution,
        raw=likelihood.raw,
        se=likelihood.se,
        description=text.format_target_description(
            problem.targets, target_weights, posterior.mixture_weight
        ),
        assess=assess,
        notes=(*problem.notes, *text.build_mixture_notes(posterior.mixture_weight)),
        method=(text.SCALE_MIXTURE_METHOD, *[text.ADAPTIVE_METHOD] * problem.is_adaptive),
        assumptions=text.NORMAL_ASSUMPTIONS,
        value_name=text.get_value_name(x),
        key_name=text.get_key_name(x, names),
        counts=likelihood.counts,
        prior="auto" if problem.is_adaptive else problem.prior,
        mixture_weight=posterior.mixture_weight,
        estimate=estimate,
        noise=likelihood.noise,
        input_labels=likelihood.input_labels,
        sure=math.nan if posterior.mixture_weight else sure * scale_factor * scale_factor,
        target_weights=target_weights,
    )
