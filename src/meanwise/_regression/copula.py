"""The joint distribution of new responses whose noise is not normal."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from meanwise._math import distributions
from meanwise._regression.noise_model import Marginals
from meanwise._typing import FloatArray

MIN_LEVEL = 1e-15


@dataclass(frozen=True, eq=False)
class CopulaDistribution:
    """Implements `Distribution`: `marginals`, joined by a normal copula.

    The rows share the error of the coefficients. `compute_loadings` returns L, of shape (size, k),
    such that the correlations are the off-diagonal of ``L L'``. With point masses the copula has
    no density, and the joint density is that of independent rows.
    """

    marginals: Marginals
    size: int
    compute_loadings: Callable[[], FloatArray]
    has_point_masses: bool

    def compute_moments(self) -> tuple[FloatArray, FloatArray]:
        return self.marginals.compute_moments()

    def compute_cdf(self, points: FloatArray, *, upper: bool = False) -> FloatArray:
        return self.marginals.cdf(points, upper=upper)

    def compute_quantiles(self, levels: FloatArray) -> FloatArray:
        return self.marginals.ppf(levels)

    def compute_log_density(self, points: FloatArray) -> FloatArray:
        return self.marginals.logpdf(points)

    @cached_property
    def _factors(self) -> tuple[FloatArray, FloatArray]:
        """The loadings, and the variance of each row that they leave."""
        loadings = self.compute_loadings()
        return loadings, np.maximum(1 - np.vecdot(loadings, loadings), 1e-12)

    def compute_joint_log_density(self, points: FloatArray) -> FloatArray:
        independent = self.marginals.logpdf(points).sum(axis=1)
        if self.has_point_masses:
            return independent
        loadings, variances = self._factors
        z = distributions.ppf(self.marginals.cdf(points).clip(MIN_LEVEL, 1 - MIN_LEVEL), np.inf)
        scaled = loadings / variances[:, None]
        factor = np.linalg.cholesky(np.eye(loadings.shape[1]) + loadings.T @ scaled)
        explained = np.square(np.linalg.solve(factor, (z @ scaled).T)).sum(axis=0)
        log_determinant = np.log(variances).sum() + 2 * np.log(factor.diagonal()).sum()
        return independent - (log_determinant + (z * z) @ (1 / variances - 1) - explained) / 2

    def draw_samples(self, sample_count: int, rng: np.random.Generator) -> FloatArray:
        loadings, variances = self._factors
        z = rng.standard_normal((sample_count, self.size)) * np.sqrt(variances)
        z += rng.standard_normal((sample_count, loadings.shape[1])) @ loadings.T
        return self.marginals.ppf(distributions.cdf(z, np.inf).clip(MIN_LEVEL, 1 - MIN_LEVEL))
