"""Independent quantities, each a finite mixture of normal or Student t distributions."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from meanwise._errors import InputError, Parameter
from meanwise._math.mixtures import Mixtures, average_components
from meanwise._math.slices import iter_row_slices
from meanwise._shrinkage.likelihoods.noise import Noise
from meanwise._typing import FloatArray

TIGHT_TOLERANCE, LOOSE_TOLERANCE = 1e-10, 1e-6  # Of quantiles, in probability.
MAX_TIGHT_TOLERANCE_SIZE = 5000


class IndependentMixtures:
    """Implements `Distribution` from `build_mixtures`, a block of quantities at a time.

    Every component of a quantity may have scale 0, or every one an infinite scale.
    """

    @property
    def size(self) -> int:
        raise NotImplementedError

    @property
    def component_count(self) -> int:
        raise NotImplementedError

    def build_mixtures(self, rows: slice) -> Mixtures:
        """Return the mixtures of the quantities `rows`."""
        raise NotImplementedError

    def compute_moments(self) -> tuple[FloatArray, FloatArray]:
        mean, variance = np.empty((2, self.size))
        for rows in iter_row_slices(self.size, 2 * self.component_count):
            mean[rows], variance[rows] = self.build_mixtures(rows).compute_moments()
        return mean, variance

    def compute_cdf(self, points: FloatArray, *, upper: bool = False) -> FloatArray:
        def evaluate_degenerate(center: FloatArray, scale: FloatArray, y: FloatArray) -> FloatArray:
            return np.where(scale == 0, (y < center) if upper else (y >= center), 0.5)

        return self._evaluate_mixtures(
            points, lambda m, y: m.cdf(y, upper=upper), evaluate_degenerate
        )

    def compute_log_density(self, points: FloatArray) -> FloatArray:
        def evaluate_degenerate(center: FloatArray, scale: FloatArray, y: FloatArray) -> FloatArray:
            return np.where((scale == 0) & (y == center), math.inf, -math.inf)

        return self._evaluate_mixtures(points, Mixtures.logpdf, evaluate_degenerate)

    def compute_joint_log_density(self, points: FloatArray) -> FloatArray:
        return self.compute_log_density(points).sum(axis=1)

    def compute_quantiles(self, levels: FloatArray) -> FloatArray:
        def evaluate_degenerate(center: FloatArray, scale: FloatArray, q: FloatArray) -> FloatArray:
            return np.where((scale == 0) | (q == 0.5), center, np.copysign(math.inf, q - 0.5))

        tolerance = TIGHT_TOLERANCE if self.size <= MAX_TIGHT_TOLERANCE_SIZE else LOOSE_TOLERANCE
        return self._evaluate_mixtures(
            levels, lambda m, q: m.ppf(q, tolerance), evaluate_degenerate
        )

    def draw_samples(self, sample_count: int, rng: np.random.Generator) -> FloatArray:
        draws = np.empty((sample_count, self.size))
        for rows in iter_row_slices(self.size, 2 * self.component_count):
            draws[:, rows] = self.build_mixtures(rows).rvs(sample_count, rng)
        return draws

    def _evaluate_mixtures(
        self,
        points: FloatArray,
        function: Callable[[Mixtures, FloatArray], FloatArray],
        evaluate_degenerate: Callable[[FloatArray, FloatArray, FloatArray], FloatArray],
    ) -> FloatArray:
        results = np.empty(points.shape)
        for rows in iter_row_slices(self.size, 2 * self.component_count):
            mixtures = self.build_mixtures(rows)
            scale = mixtures.scale[0]
            is_degenerate = (scale == 0) | (scale == math.inf)
            if is_degenerate.any():
                mixtures = replace(mixtures, scale=np.where(is_degenerate, 1.0, mixtures.scale))
            for batch in iter_row_slices(len(points), 2 * mixtures.center.size):
                values = points[batch, rows]
                regular = function(mixtures.tile(len(values)), values.ravel()).reshape(values.shape)
                if is_degenerate.any():
                    degenerate = evaluate_degenerate(mixtures.center[0], scale, values)
                    regular = np.where(is_degenerate, degenerate, regular)
                results[batch, rows] = regular
        return results


@dataclass(frozen=True, eq=False)
class StudentMixture(IndependentMixtures):
    """Mixtures given by arrays.

    Attributes
    ----------
    weights : ndarray of shape (K,) or (K, p)
    centers, squared_scales : ndarray of shape (K, p)
    df : float or ndarray of shape (K,)
        Infinite for normal components.
    has_finite_variance : bool
        False if the components discretize a mixture whose variance is infinite.
    """

    weights: FloatArray
    centers: FloatArray
    squared_scales: FloatArray
    df: FloatArray | float = math.inf
    has_finite_variance: bool = True

    @property
    def size(self) -> int:
        return int(self.centers.shape[1])

    @property
    def component_count(self) -> int:
        return len(self.weights)

    def build_mixtures(self, rows: slice) -> Mixtures:
        df = np.broadcast_to(self.df, len(self.weights))
        edges = [0, *(np.flatnonzero(df[1:] != df[:-1]) + 1), len(df)]
        runs = [(slice(start, stop), float(df[start])) for start, stop in pairwise(edges)]
        weights = self.weights if self.weights.ndim == 1 else self.weights[:, rows]
        return Mixtures(self.centers[:, rows], np.sqrt(self.squared_scales[:, rows]), weights, runs)

    def compute_moments(self) -> tuple[FloatArray, FloatArray]:
        if self.has_finite_variance:
            return super().compute_moments()
        return average_components(self.weights, self.centers), np.full(self.size, math.inf)

    def build_predictive(self, future: Noise) -> "StudentMixture":
        """Return the distribution with `future` noise added. It is exact for normal components."""
        return replace(self, squared_scales=self.squared_scales + validate_independent(future) ** 2)


def validate_independent(future: Noise) -> FloatArray:
    """Return the standard errors of `future`, which must have no correlations."""
    if future.cholesky_factor is not None:
        raise InputError(
            Parameter("cov"),
            " has correlations, but this posterior takes only independent future noise. Pass ",
            Parameter("se"),
            ", or shrink with prior=mw.Harmonic().",
        )
    return future.se
