"""Penalized maximum likelihood weights of finite mixtures, and the weights of the mixtures."""

from typing import NamedTuple

import numpy as np

from meanwise._math.mixtures import compute_log_sum_exp
from meanwise._math.ramp import compute_ramp
from meanwise._typing import FloatArray

MIN_MIXTURE_UNITS = 10
PSEUDO_COUNT = 0.5  # The total weight of the log barrier, in units.
MIN_LOG_DENSITY_RATIO = -100.0
MAX_ITERATIONS = 100
MAX_STEP_FRACTION = 0.9  # Of the distance to the boundary.
NEWTON_TOLERANCE = 1e-4  # Nats, before the last step.
LOG_ODDS_RANGE = (0.5, 1.5)  # Nats over the base model, between which the mixtures replace it.
MIN_RELATIVE_MODEL_WEIGHT = 0.1  # Of the best model. Each model that remains costs a pass.
LOCATION_PENALTY = 1.1  # Nats, for each of the location mixtures of a frame.
TREND_PENALTY = 3.0  # Nats, for a target that is a trend in precision.
SCALED_PRIOR_PENALTY = 1.0  # Nats, for a prior whose width follows the noise.


class MixtureFit(NamedTuple):
    """Weights of shape (M, K), and for each of the M models its log likelihood less its df."""

    weights: FloatArray
    scores: FloatArray


def fit_mixture_weights(log_density: FloatArray, multiplicity: FloatArray) -> MixtureFit:
    """Maximize ``multiplicity @ log(w @ L) + PSEUDO_COUNT * mean(log(w))`` on the simplex.

    `log_density` is log L, of shape (M, K, n): M models of K components at n units. The objective
    is strictly concave, and primal-dual Newton steps solve all models together. With J the
    information and H the Hessian including the barrier, df is ``trace(H^-1 J) - 1``.
    """
    model_count, component_count, _ = log_density.shape
    offsets = log_density.max(axis=1, keepdims=True)
    density = np.exp(np.maximum(log_density - offsets, MIN_LOG_DENSITY_RATIO))
    root_multiplicity = np.sqrt(multiplicity)
    barrier, total = PSEUDO_COUNT / component_count, multiplicity.sum() + PSEUDO_COUNT
    weights = np.full((model_count, component_count), 1 / component_count)
    duals, gradients = np.full(weights.shape, total), np.empty(density.shape)
    for _ in range(MAX_ITERATIONS):
        np.multiply(density, root_multiplicity / (weights[:, None] @ density), out=gradients)
        hessian, curvature = gradients @ gradients.mT, duals / weights
        hessian.reshape(model_count, -1)[:, :: component_count + 1] += curvature
        gaps = np.maximum(np.vecdot(weights, duals) * (0.1 / component_count), barrier)
        central_duals = gaps[:, None] / weights
        gradient = gradients @ root_multiplicity + (central_duals - total)
        step = np.linalg.solve(hessian, gradient[..., None])[..., 0]
        weights = _take_interior_step(weights, step)
        if gaps.max() == barrier and np.vecdot(gradient, step).max() < NEWTON_TOLERANCE:
            break
        duals = _take_interior_step(duals, central_duals - duals - curvature * step)
    weights /= weights.sum(axis=1, keepdims=True)
    df = component_count - 1 - np.vecdot(np.linalg.inv(hessian).diagonal(0, 1, 2), curvature)
    log_likelihood = (np.log(weights[:, None] @ density) + offsets)[:, 0] @ multiplicity
    return MixtureFit(weights, log_likelihood - df)


def _take_interior_step(values: FloatArray, step: FloatArray) -> FloatArray:
    """Return `values` plus the largest multiple, up to 1, of `step` that keeps them positive."""
    largest_decrease = (step / values).min(axis=1, keepdims=True, initial=-MAX_STEP_FRACTION)
    return values - step * (MAX_STEP_FRACTION / largest_decrease)


def compute_model_weights(
    mixture_scores: FloatArray, base_scores: FloatArray
) -> tuple[float, FloatArray]:
    """Return the total weight of the mixture models, and the fraction of it that each gets."""
    total_score = compute_log_sum_exp(mixture_scores)
    fractions = np.maximum(
        np.exp(mixture_scores - mixture_scores.max()) - MIN_RELATIVE_MODEL_WEIGHT, 0
    )
    log_odds = float(total_score - compute_log_sum_exp(base_scores))
    return compute_ramp(log_odds, *LOG_ODDS_RANGE), fractions / fractions.sum()
