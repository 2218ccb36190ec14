"""The guarantee of a result of `shrink` under each kind of prior."""

import math

from meanwise._errors import MessagePart, Note, Option
from meanwise._shrinkage.guarantees.geometry import compute_geometry
from meanwise._shrinkage.guarantees.rules import (
    KL_LOSS,
    TOTAL_LOSS,
    Guarantee,
    assess_estimated_prior,
    assess_guarantee,
)
from meanwise._shrinkage.likelihoods.noise import Noise
from meanwise._shrinkage.priors import Harmonic
from meanwise._shrinkage.problem import Problem
from meanwise._shrinkage.scale_mixture.posterior import ScaleMixturePosterior

STANDARDIZED_LOSS = "total squared error in units of the noise"


def assess_shrinkage(
    problem: Problem, posterior: ScaleMixturePosterior, future: Noise | None
) -> Guarantee:
    """Return the guarantee for predicting with `future` noise, or else for estimating."""
    likelihood, noise = problem.likelihood, problem.likelihood.noise
    components = (posterior if future is None else posterior.build_predictive(future)).components
    violated_assumption, remedy = (
        _find_violated_assumption(problem),
        format_remedy(problem, future, has_harmonic_prior=problem.prior == Harmonic()),
    )
    if violated_assumption is not None:
        components = components[:2]

    def assess_loss(loss: str) -> Guarantee:
        is_unweighted = loss == TOTAL_LOSS and not is_spherical
        return assess_guarantee(
            problem.prior,
            [
                compute_geometry(c.model, future=future, is_unweighted=is_unweighted)
                for c in components
            ],
            loss=loss,
            df=likelihood.df,
            is_prediction=future is not None,
            remedy=remedy,
            violated_assumption=violated_assumption,
        )

    se = noise.se[likelihood.informative]
    is_spherical = not problem.usable_targets or (
        noise.cholesky_factor is None and se.min() == se.max()
    )
    if future is not None:
        return assess_loss(KL_LOSS)
    if is_spherical:
        return assess_loss(TOTAL_LOSS)
    standardized = assess_loss(STANDARDIZED_LOSS)
    if standardized or violated_assumption is not None:
        return standardized
    total = assess_loss(TOTAL_LOSS)
    if total or standardized.status == "not minimax" or total.status != "not minimax":
        return total if total else standardized
    remedy = remedy and "For a proof, use metric=se**4."
    return assess_loss(TOTAL_LOSS)


def assess_adaptive_mixture(problem: Problem, future: Noise | None) -> Guarantee:
    """Return the guarantee of the prior "auto". Selecting the harmonic rule from the data is not
    the harmonic rule, so nothing is proved even where the mixtures get no weight."""
    remedy = format_remedy(problem, future, has_harmonic_prior=False) or Note(
        "proof_options", "A proof needs ", Option("prior", Harmonic()), " and known, finite noise."
    )
    return assess_estimated_prior(
        Note("guarantee", "the prior was fitted to the data. ", remedy), future
    )


def _find_violated_assumption(problem: Problem) -> str | None:
    if problem.likelihood.has_dependent_se:
        return "the standard errors depend on the estimates, and every proof needs known noise."
    if len(problem.metrics) > 1 and problem.usable_targets:
        return "the data select how far units of unequal precision are shrunk."
    if problem.likelihood.noise.se.max() == math.inf:
        return "a unit with infinite se has no finite risk to compare with."
    return None


def format_remedy(
    problem: Problem, future: Noise | None, *, has_harmonic_prior: bool
) -> MessagePart:
    """Return a sentence with the options under which a proof applies, or "" if there are none."""
    likelihood, noise = problem.likelihood, problem.likelihood.noise
    if likelihood.df is not None or likelihood.has_dependent_se or noise.se.max() == math.inf:
        return ""
    noises = [noise] if future is None else [noise, future]
    if not has_harmonic_prior and all(
        n.cholesky_factor is None and n.se.min() == n.se.max() for n in noises
    ):
        return Note("proof_options", "For a proof, use ", Option("prior", Harmonic()), ".")
    metric: MessagePart
    if future is None or future is noise:
        metric = Option("metric", "noise")
    elif noise.cholesky_factor is None and future.cholesky_factor is None:
        metric = "metric=se**4 / (se**2 + future_se**2)"
    else:
        metric = "metric=cov @ inv(cov + future_cov) @ cov"
    prior = () if has_harmonic_prior else (Option("prior", Harmonic()), " with ")
    return Note("proof_options", "For a proof, use ", *prior, metric, ".")
