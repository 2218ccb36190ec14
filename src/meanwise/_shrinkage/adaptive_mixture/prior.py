"""The prior "auto": mixture priors where they fit better than a normal one, else the harmonic."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from meanwise._math.ramp import compute_ramp
from meanwise._shrinkage.adaptive_mixture.frames import Frame, fit_frames
from meanwise._shrinkage.adaptive_mixture.grids import bin_units
from meanwise._shrinkage.adaptive_mixture.posterior import AdaptivePosterior, MixturePosterior
from meanwise._shrinkage.adaptive_mixture.weights import (
    SCALED_PRIOR_PENALTY,
    TREND_PENALTY,
    compute_model_weights,
)
from meanwise._shrinkage.interfaces import FittedPosterior, Metric, Target
from meanwise._shrinkage.likelihoods.normal import NormalLikelihood
from meanwise._shrinkage.metrics import compute_heteroscedasticity
from meanwise._shrinkage.priors import Harmonic
from meanwise._shrinkage.trend import compute_error_coupling
from meanwise._typing import FloatArray

# As the events per unit fall between these, the noise of a rate becomes too skewed for a mixture.
SKEWED_EVENT_COUNTS = (4.0, 1.0)
SCALE_LIMIT_RATIO = 2.0  # A further margin, for units of nearly equal se.


class AdaptiveMixture:
    """Implements `Prior` for the default targets: the common mean, and optionally the trend."""

    def fit_posterior(
        self, likelihood: NormalLikelihood, targets: Sequence[Target], metrics: Sequence[Metric]
    ) -> FittedPosterior:
        informative = likelihood.informative
        x, se = likelihood.x[informative], likelihood.noise.se[informative]
        has_trend = len(targets) > 1
        covariate = likelihood.trend_covariate if has_trend else np.zeros(likelihood.size)
        center = float(np.median(x))
        frames = _build_frames(targets, math.log(se.max() / se.min()))
        is_function_of_se = likelihood.counts is None or not has_trend
        cells = bin_units(
            x - center, se, covariate[informative], splits_covariate=not is_function_of_se
        )
        scale_limits = _compute_scale_limits(se)
        fits = fit_frames(frames, *cells, scale_limits)
        weight, fractions = compute_model_weights(fits.mixture_scores, fits.normal_scores)
        if weight:
            # In means of skewed amounts, a mixture would take the largest errors for real effects.
            # With counts, the sd of a row shows the coupling without the variation in size.
            counts = 1.0 if likelihood.counts is None else likelihood.counts[informative]
            coupling = compute_error_coupling(x, se * np.sqrt(counts))
            skew = compute_ramp(likelihood.rate_event_count, *SKEWED_EVENT_COUNTS)
            score = likelihood.rate_model_score
            weight *= max(1 - (1 - score) * coupling - score * skew, 0)
        if not weight:
            return Harmonic().fit_posterior(likelihood, targets, metrics)
        priors = [
            replace(prior, coefficients=np.add(prior.coefficients, (center, 0)))
            for prior, fraction in zip(fits.priors, fractions, strict=True)
            if fraction
        ]
        mixture = MixturePosterior(
            x=likelihood.x,
            se=likelihood.noise.se,
            scales=likelihood.noise.se.clip(*scale_limits),
            covariate=covariate,
            priors=priors,
            prior_weights=fractions[fractions > 0],
        )
        target_indices = [int(prior.frame.has_trend) for prior in priors]
        target_weights = weight * np.bincount(target_indices, mixture.prior_weights, len(targets))
        base = Harmonic().fit_posterior(likelihood, targets, metrics) if weight < 1 else None
        if base is not None:
            target_weights += (1 - weight) * base.target_weights
        return AdaptivePosterior(
            mixture=mixture, base=base, mixture_weight=weight, target_weights=target_weights
        )


def _compute_scale_limits(se: FloatArray) -> tuple[float, float]:
    """Return the range of `se` without its outliers, for priors whose width follows `se`.

    The other units cannot show that a far noisier one has a proportionally wider prior. Each limit
    is beyond the outer decile by twice that decile's distance from the median, in log se.
    """
    decile = max(len(se) // 10, 1)
    ordered = np.sort(se)
    low, high = ordered[decile], ordered[-1 - decile]
    median = math.sqrt(ordered[(len(se) - 1) // 2] * ordered[len(se) // 2])
    return (
        max(se.min(), low * (low / median) ** 2 / SCALE_LIMIT_RATIO),
        min(se.max(), high * (high / median) ** 2 * SCALE_LIMIT_RATIO),
    )


def _build_frames(targets: Sequence[Target], log_se_range: float) -> list[Frame]:
    frames = [Frame(False, False, 0.0)]
    frames += [
        Frame(True, False, math.log(t.weight_multiplier) - TREND_PENALTY) for t in targets[1:]
    ]
    if (heteroscedasticity := compute_heteroscedasticity(log_se_range)) > 1e-6:
        offset = math.log(heteroscedasticity) - SCALED_PRIOR_PENALTY
        frames += [Frame(frame.has_trend, True, frame.log_weight + offset) for frame in frames]
    return frames
