"""Fit beta or gamma priors, and mixtures of them, to counts."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from meanwise._math.mixtures import compute_softmax
from meanwise._shrinkage.adaptive_mixture.grids import (
    LOG_SE_STEP,
    MAX_UNBINNED_UNITS,
    average_cells,
    build_location_grid,
    compute_value_coordinate,
)
from meanwise._shrinkage.adaptive_mixture.weights import (
    LOCATION_PENALTY,
    MIN_MIXTURE_UNITS,
    SCALED_PRIOR_PENALTY,
    TREND_PENALTY,
    compute_model_weights,
    fit_mixture_weights,
)
from meanwise._shrinkage.likelihoods.count_family import CountFamily
from meanwise._shrinkage.trend import MIN_TREND_UNITS
from meanwise._typing import FloatArray, IndexArray

NODE_COUNT = 24
# A wider prior has shapes near 0, and would make a count of 0 evidence for a rate of exactly 0.
MAX_LINK_VARIANCE = 5.0
RETAINED_NATS = 8.0  # A refined grid covers the nodes within this distance of the best one.
MIN_RESOLVED_NODES, MAX_GRID_COUNT = 8, 5
MAX_TARGET_STEPS, TARGET_TOLERANCE = 30, 1e-6
SLOPE_PRIOR_PRECISION = 1.0  # Keeps the slope finite when only the largest units have events.
MIN_NODE_WEIGHT = 1e-4
# A posterior of the variance within this ratio is nearly normal, and needs few nodes.
MAX_NARROW_RATIO, NARROW_NODE_COUNT = 4.0, 6
KNOT_MARGIN = 0.5  # On the link scale.
MAX_SEPARATE_COUNT = 4  # A cell never mixes different counts below this.


class CountData(NamedTuple):
    """Units, or cells of `multiplicity` units. `covariate` is the trend's, centered at 0."""

    events: FloatArray
    size: FloatArray
    covariate: FloatArray
    multiplicity: FloatArray


@dataclass(frozen=True, slots=True, eq=False)
class CountPrior:
    """K conjugate components, whose links have the means ``coefficients @ (1, covariate)``.

    Attributes
    ----------
    weights, variances : ndarray of shape (K,)
    coefficients, covariances : ndarray of shape (K, 2) and (K, 2, 2)
    is_scaled : bool
        Whether the variances are proportional to 1 / size.
    is_mixture : bool
        Whether each unit has its own component, so that its counts update `weights`. Otherwise
        the components are quadrature nodes, and `weights` are already posterior.
    model_weight : float
    """

    weights: FloatArray
    variances: FloatArray
    coefficients: FloatArray
    covariances: FloatArray
    is_scaled: bool = False
    is_mixture: bool = False
    model_weight: float = 1.0

    def compute_links(self, covariate: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the means and the variances of the links, broadcastable to (K, n)."""
        links, slopes = self.coefficients.T[:, :, None]
        variances = self.variances[:, None] * (np.exp(2 * covariate) if self.is_scaled else 1.0)
        return links + slopes * covariate if slopes.any() else links, variances

    def compute_center_variances(self, covariate: FloatArray) -> FloatArray:
        (constant, cross), (_, slope) = self.covariances.transpose(1, 2, 0)[..., None]
        return np.maximum(constant + covariate * (2 * cross + covariate * slope), 0)

    def select_components(self, indices: IndexArray) -> "CountPrior":
        weights = self.weights[indices]
        return replace(
            self,
            weights=weights / weights.sum(),
            variances=self.variances[indices],
            coefficients=self.coefficients[indices],
            covariances=self.covariances[indices],
        )


def fit_count_priors(family: CountFamily, data: CountData) -> tuple[list[CountPrior], float]:
    """Return priors whose `model_weight`s sum to 1, and the total weight of the mixtures."""
    unit_count, data = len(data.events), _bin_counts(family, data)
    has_sizes = unit_count >= MIN_TREND_UNITS and np.ptp(data.covariate) > 1e-6
    options = (False, True) if has_sizes else (False,)
    bases, base_scores, mixtures, mixture_scores = [], [], list[CountPrior](), list[float]()
    for has_trend in options:
        for is_scaled in options:
            prior, score = _fit_single_prior(family, data, has_trend, is_scaled)
            penalty = TREND_PENALTY * has_trend + SCALED_PRIOR_PENALTY * is_scaled
            bases.append(prior)
            base_scores.append(score - penalty)
            if unit_count >= MIN_MIXTURE_UNITS and not is_scaled:
                priors, scores = _fit_location_mixtures(family, data, prior)
                mixtures += priors
                mixture_scores += list(scores - penalty)
    scores, weight, fractions = np.array(base_scores), 0.0, np.empty(0)
    if mixtures:
        weight, fractions = compute_model_weights(np.array(mixture_scores), scores)
    base_weights = (1 - weight) * compute_model_weights(scores, scores)[1]
    pairs = zip(bases + mixtures, np.concatenate([base_weights, weight * fractions]), strict=True)
    return [replace(prior, model_weight=float(w)) for prior, w in pairs if w], weight


def _compute_empirical_links(family: CountFamily, data: CountData) -> tuple[FloatArray, FloatArray]:
    """Return each unit's link and its sampling variance, with half an event added."""
    events, size, bound = data.events, data.size, family.inverse_max_rate
    noise = 1 / (events + 0.5) + bound / (np.abs(size - events) + 0.5)
    return family.apply_link((events + 0.5) / (size + bound)), noise


def _bin_counts(family: CountFamily, data: CountData) -> CountData:
    if len(data.events) <= MAX_UNBINNED_UNITS:
        return data
    links, noise = _compute_empirical_links(family, data)
    coordinates = [
        compute_value_coordinate(links - np.median(links), noise),
        np.log(data.size) / LOG_SE_STEP,
        np.minimum(data.events, MAX_SEPARATE_COUNT),
        np.minimum(np.abs(data.size - data.events), MAX_SEPARATE_COUNT) * family.inverse_max_rate,
    ]
    return CountData(*average_cells(coordinates, data[:3]))


def _fit_single_prior(
    family: CountFamily, data: CountData, has_trend: bool, is_scaled: bool
) -> tuple[CountPrior, float]:
    """Return nodes for the link's variance, under a half-Cauchy prior on its sd, and the score."""
    noise = _compute_empirical_links(family, data)[1]
    low, high = 0.01 / (data.multiplicity @ (1 / noise)), MAX_LINK_VARIANCE
    for grid_index in range(MAX_GRID_COUNT):
        variances = np.geomspace(low, high, NODE_COUNT)
        prior, log_determinants = _fit_targets(family, data, variances, has_trend, is_scaled)
        shapes = family.build_shapes(*prior.compute_links(data.covariate))
        log_likelihood = (
            family.compute_log_marginal(data.events, data.size, *shapes) @ data.multiplicity
        )
        log_weights = (
            log_likelihood + 0.5 * (log_determinants + np.log(variances)) - np.log1p(variances)
        )
        retained = np.flatnonzero(log_weights - log_weights.max() > -RETAINED_NATS)
        if len(retained) >= (MIN_RESOLVED_NODES if grid_index else NODE_COUNT // 2):
            break
        low, high = variances[np.clip([retained[0] - 1, retained[-1] + 1], 0, NODE_COUNT - 1)]
    prior = replace(prior, weights=compute_softmax(log_weights))
    nodes = np.flatnonzero(prior.weights > MIN_NODE_WEIGHT)
    if variances[nodes[-1]] < MAX_NARROW_RATIO * variances[nodes[0]]:
        nodes = nodes[:: max(len(nodes) // NARROW_NODE_COUNT, 1)]
    return prior.select_components(nodes), log_likelihood.max() - 1


def _fit_targets(
    family: CountFamily, data: CountData, variances: FloatArray, has_trend: bool, is_scaled: bool
) -> tuple[CountPrior, FloatArray]:
    """Return the quasi-likelihood target at each variance, and the log det of its covariance."""
    bound, total_size = family.inverse_max_rate, data.multiplicity @ data.size
    # Half an event, divided in proportion to size, keeps the target finite if every count is 0.
    events, size = data.events + 0.5 * data.size / total_size, data.size * (1 + bound / total_size)
    design = np.column_stack([np.ones(len(size)), data.covariate * has_trend])
    products = (design[:, :, None] * design[:, None]).reshape(-1, 4)
    ridge, count = np.diag([0.0, SLOPE_PRIOR_PRECISION]), len(variances)
    prior = CountPrior(
        np.ones(count), variances, np.zeros((count, 2)), np.zeros((count, 2, 2)), is_scaled
    )
    prior.coefficients[:, 0] = family.apply_link(
        data.multiplicity @ events / (data.multiplicity @ size)
    )
    for _ in range(MAX_TARGET_STEPS):
        links, link_variances = prior.compute_links(data.covariate)
        rate = family.invert_link(links)
        slope = rate * (1 - bound * rate)
        dispersion = link_variances * slope
        weights = data.multiplicity * (1 + bound * dispersion) / (1 + data.size * dispersion)
        information = ((weights * size * slope) @ products).reshape(-1, 2, 2) + ridge
        gradient = (weights * (events - size * rate)) @ design - prior.coefficients @ ridge
        step = np.linalg.solve(information, gradient[..., None])[..., 0]
        prior.coefficients[:] += step.clip(-1, 1)
        if np.abs(step).max() < TARGET_TOLERANCE:
            break
    covariances = np.linalg.inv(information) * [[1, has_trend], [has_trend, has_trend]]
    return replace(prior, covariances=covariances), -np.linalg.slogdet(information)[1]


def _fit_location_mixtures(
    family: CountFamily, data: CountData, base: CountPrior
) -> tuple[list[CountPrior], FloatArray]:
    """Return a mixture around the target of `base` for each bandwidth, and their scores."""
    base = base.select_components(base.weights.argmax(keepdims=True))
    links, noise = _compute_empirical_links(family, data)
    residuals = links - base.compute_links(data.covariate)[0][0]
    # A count at a boundary gives no evidence for a knot on the other side of the target.
    has_failures = family.inverse_max_rate * data.events < data.size
    low = (
        np.min(residuals + family.inverse_max_rate * np.sqrt(noise), where=has_failures, initial=0)
        - KNOT_MARGIN
    )
    high = np.max(residuals - np.sqrt(noise), where=data.events > 0, initial=0) + KNOT_MARGIN
    limits = np.array([[low], [high]])
    grid = build_location_grid(
        residuals[None], noise[None], data.multiplicity, limits, base.variances
    )
    # A count at a boundary cannot exclude rates arbitrarily near it, so that component is wide.
    for index, is_at_boundary in ((0, data.events == 0), (-1, ~has_failures)):
        if is_at_boundary.any():
            grid.variances[..., index] = grid.variances[..., index].clip(min=MAX_LINK_VARIANCE)
    priors = [
        CountPrior(
            np.empty(0),
            variances,
            base.coefficients + np.outer(knots, [1, 0]),
            np.minimum(knot_variances, variances)[:, None, None] * np.diag([1.0, 0.0]),
            is_mixture=True,
        )
        for knots, variances, knot_variances in zip(*(field[0] for field in grid), strict=True)
    ]
    log_masses = [
        family.compute_log_marginal(
            data.events, data.size, *family.build_shapes(*prior.compute_links(data.covariate))
        )
        for prior in priors
    ]
    fit = fit_mixture_weights(np.array(log_masses), data.multiplicity)
    priors = [replace(prior, weights=w) for prior, w in zip(priors, fit.weights, strict=True)]
    return priors, fit.scores - LOCATION_PENALTY
