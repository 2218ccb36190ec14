"""The interfaces between priors, posteriors and results.

Every value is in working units: the user's values divided by a scale factor, so that squares stay
in range. `ScaledDistribution` converts back.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from meanwise._shrinkage.likelihoods.noise import Noise
from meanwise._shrinkage.likelihoods.normal import NormalLikelihood
from meanwise._typing import FloatArray, IndexArray


class Distribution(Protocol):
    """The joint distribution of `size` quantities. `points` and `levels` have shape (b, size)."""

    @property
    def size(self) -> int: ...

    def compute_moments(self) -> tuple[FloatArray, FloatArray]:
        """Return the mean and the variance of each quantity."""

    def compute_cdf(self, points: FloatArray, *, upper: bool = False) -> FloatArray:
        """Return ``P(quantity <= point)``, or with `upper` ``P(quantity > point)``."""

    def compute_quantiles(self, levels: FloatArray) -> FloatArray:
        """Return the marginal quantiles, for `levels` in [0, 1]."""

    def compute_log_density(self, points: FloatArray) -> FloatArray:
        """Return the marginal log densities."""

    def compute_joint_log_density(self, points: FloatArray) -> FloatArray:
        """Return the joint log density of each row of `points`, of shape (b,)."""

    def draw_samples(self, sample_count: int, rng: np.random.Generator) -> FloatArray:
        """Return joint draws, of shape (sample_count, size)."""


class Posterior[Future](Distribution, Protocol):
    """The distribution of the true values given the data. Results call nothing else."""

    def build_predictive(self, future: Future) -> Distribution:
        """Return the distribution of a `future` observation: its `Noise`, or its sizes."""

    def build_new_unit(self, reference_indices: IndexArray, future_se: float) -> Distribution:
        """Return the distribution, of size 1, of a unit without data, plus noise of `future_se`.

        The unit has the prior of one of `reference_indices`, each with equal probability.
        """


class FittedPosterior(Posterior[Noise], Protocol):
    """A posterior with the weights that the data gave to the parts of its prior."""

    @property
    def target_weights(self) -> FloatArray: ...

    @property
    def mixture_weight(self) -> float: ...


class ScaleDensity(Protocol):
    """The prior density of s in the normal scale mixture ``mu | s ~ N(target, s Q)``."""

    @property
    def exponent(self) -> float | None:
        """The a of ``(1 + s) ** (a - 2)``, or None for a density outside that family."""

    @property
    def support(self) -> tuple[float, float]: ...

    @property
    def noise_power(self) -> float:
        """The c of the prior ``sigma ** (c - 1)`` on an estimated noise level."""

    def compute_log_density(self, log_scale: FloatArray) -> FloatArray:
        """Return the log density of ``log s``."""


@dataclass(frozen=True, slots=True, eq=False)
class Target:
    """The set ``offset + span(basis)``, toward which estimates are shrunk.

    Attributes
    ----------
    basis : ndarray of shape (j, p)
        Linearly independent on the informative units.
    prior_weight : float
    exchangeability : float
        Falls from 1 to 0 as the level of the units appears to depend on their precision.
    weight_multiplier : float
        From 0 to 1. Multiplies the posterior weight of the target.
    """

    name: str
    basis: FloatArray
    offset: FloatArray | float = 0.0
    prior_weight: float = 1.0
    exchangeability: float = 1.0
    weight_multiplier: float = 1.0


@dataclass(frozen=True, slots=True, eq=False)
class Metric:
    """The shape Q of the prior's covariance.

    Attributes
    ----------
    factor : ndarray of shape (p,) or (p, p)
        A square root of Q; a vector if Q is diagonal.
    log_weight, log_weight_offset : float
        The log prior weight, and a term that is added to it for an exchangeable target.
    density : ScaleDensity, optional
        Replaces the prior's own density of s.
    coefficients : (float, float), optional
        In a mixture of metrics, the a and b of ``Q = a V + b I``. The first metric is V.
    """

    factor: FloatArray
    log_weight: float = 0.0
    log_weight_offset: float = 0.0
    density: ScaleDensity | None = None
    coefficients: tuple[float, float] | None = None


class Prior(Protocol):
    def fit_posterior(
        self, likelihood: NormalLikelihood, targets: Sequence[Target], metrics: Sequence[Metric]
    ) -> FittedPosterior:
        """Return the posterior, averaged over every pair of a target and a metric."""
