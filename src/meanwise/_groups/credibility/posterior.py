"""Independent normal or gamma distributions, each given by its mean and variance."""

__lazy_modules__ = ["scipy.special"]

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import gammainc, gammaincc, gammaincinv, gammaln, xlogy

from meanwise._shrinkage.finite_mixture import StudentMixture, validate_independent
from meanwise._shrinkage.likelihoods.noise import Noise
from meanwise._typing import FloatArray, IndexArray

# With a smaller shape, even the upper limit of a gamma interval would be nearly 0.
MIN_GAMMA_SHAPE = 1 / 16
MIN_POISSON_RATE = 1e-9


@dataclass(frozen=True, eq=False)
class MomentPosterior:
    """What both families share. `prior_mean` and `prior_variance` describe a group without rows."""

    mean: FloatArray
    variance: FloatArray
    prior_mean: FloatArray
    prior_variance: float

    def compute_new_unit_moments(
        self, reference_indices: IndexArray, future_se: float
    ) -> tuple[FloatArray, FloatArray]:
        means = self.prior_mean[reference_indices]
        return means.mean(keepdims=True), means.var(
            keepdims=True
        ) + self.prior_variance + future_se**2


@dataclass(frozen=True, eq=False)
class NormalPosterior(StudentMixture):
    """A `Posterior` of one normal component per unit."""

    moments: MomentPosterior | None = None

    @classmethod
    def from_moments(cls, moments: MomentPosterior) -> "NormalPosterior":
        return cls(np.ones(1), moments.mean[None], moments.variance[None], moments=moments)

    def build_new_unit(self, reference_indices: IndexArray, future_se: float) -> StudentMixture:
        assert self.moments is not None
        mean, variance = self.moments.compute_new_unit_moments(reference_indices, future_se)
        return StudentMixture(np.ones(1), mean[None], variance[None])


@dataclass(frozen=True, eq=False)
class GammaPosterior(MomentPosterior):
    """A `Posterior` for positive means. Its predictive distributions may have an atom at 0.

    Attributes
    ----------
    zero_exponents : ndarray, optional
        If rows can be 0, a future mean with the standard error s is 0 with probability at most
        ``exp(-zero_exponents / s**2)``.
    zero_probability : ndarray or float
        The atom, at which the density is with respect to counting measure.
    """

    zero_exponents: FloatArray | None = None
    zero_probability: FloatArray | float = 0.0

    @property
    def size(self) -> int:
        return len(self.mean)

    def compute_moments(self) -> tuple[FloatArray, FloatArray]:
        return self.mean.copy(), self.variance.copy()

    def compute_cdf(self, points: FloatArray, *, upper: bool = False) -> FloatArray:
        (shape, scale), atom = self._compute_parameters(), self.zero_probability
        tail = (1 - atom) * (gammaincc if upper else gammainc)(shape, np.maximum(points, 0) / scale)
        return tail + atom * ((points < 0) if upper else (points >= 0))

    def compute_quantiles(self, levels: FloatArray) -> FloatArray:
        (shape, scale), atom = self._compute_parameters(), self.zero_probability
        return scale * gammaincinv(shape, np.maximum(levels - atom, 0) / (1 - atom))

    def compute_log_density(self, points: FloatArray) -> FloatArray:
        (shape, scale), atom = self._compute_parameters(), self.zero_probability
        ratios = np.maximum(points, 0) / (shape * scale)
        # Stirling's series replaces terms that cancel for a large shape.
        constant = np.where(
            shape < 1e4,
            shape * np.log(shape) - shape - gammaln(shape),
            0.5 * np.log(shape / (2 * np.pi)) - 1 / (12 * shape),
        )
        with np.errstate(invalid="ignore", divide="ignore"):
            log_density = xlogy(shape - 1, ratios) - shape * (ratios - 1) + constant
            log_density += np.log((1 - atom) / (shape * scale))
            log_density = np.where((points == 0) & (atom > 0), np.log(atom), log_density)
        return np.where((points < 0) | (points == np.inf), -np.inf, log_density)

    def compute_joint_log_density(self, points: FloatArray) -> FloatArray:
        return self.compute_log_density(points).sum(axis=1)

    def draw_samples(self, sample_count: int, rng: np.random.Generator) -> FloatArray:
        draws = rng.gamma(*self._compute_parameters(), (sample_count, self.size))
        if np.any(self.zero_probability):
            draws *= rng.random(draws.shape) >= self.zero_probability
        return draws

    def build_predictive(self, future: Noise) -> "GammaPosterior":
        return self._add_noise(validate_independent(future))

    def build_new_unit(self, reference_indices: IndexArray, future_se: float) -> "GammaPosterior":
        mean, variance = self.compute_new_unit_moments(reference_indices, 0.0)
        exponents = self.zero_exponents
        exponents = None if exponents is None else exponents[reference_indices].mean(keepdims=True)
        unit = replace(self, mean=mean, variance=variance, zero_exponents=exponents)
        return unit._add_noise(np.array([future_se]))

    def _add_noise(self, se: FloatArray) -> "GammaPosterior":
        variance = self.variance + se * se
        if self.zero_exponents is None:
            return replace(self, variance=variance)
        # A Poisson sum of these moments has at least mean**2 / variance terms on average.
        with np.errstate(divide="ignore", invalid="ignore"):
            rates = np.where(se > 0, self.zero_exponents / (se * se), np.inf)
        rates = np.maximum(np.maximum(rates, self.mean**2 / variance), MIN_POISSON_RATE)
        return replace(self, variance=variance, zero_probability=np.exp(-rates))

    def _compute_parameters(self) -> tuple[FloatArray, FloatArray]:
        """Return the shape and scale of the positive part."""
        atom, relative_variance = self.zero_probability, self.variance / self.mean / self.mean
        shape = np.maximum(1 / (relative_variance * (1 - atom) - atom), MIN_GAMMA_SHAPE)
        return shape, self.mean / (1 - atom) / shape


def estimate_prior(
    mean: FloatArray, variance: FloatArray, covariate: FloatArray
) -> tuple[FloatArray, float]:
    """Return the prior means, as a line in `covariate`, and variance that a posterior implies."""
    centered, prior_mean = covariate - covariate.mean(), np.full(len(mean), mean.mean())
    if len(mean) > 2 and centered.any():
        slope = centered @ mean / (centered @ centered)
        total_variance = mean.var() + variance.mean()
        # The slope counts only if it is over twice its standard error.
        if slope * slope * (centered @ centered) > 4 * total_variance:
            prior_mean = (prior_mean + slope * centered).clip(mean.min(), mean.max())
    total_variance = np.mean((mean - prior_mean) ** 2 + variance)
    return prior_mean, float(total_variance * (len(mean) + 1) / max(len(mean) - 1, 1))
