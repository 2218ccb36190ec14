"""The normal distribution that takes an estimate for the true value."""

import math
from dataclasses import dataclass

import numpy as np

from meanwise._math.mixtures import Mixtures
from meanwise._shrinkage.finite_mixture import IndependentMixtures
from meanwise._shrinkage.likelihoods.noise import Noise
from meanwise._typing import FloatArray


@dataclass(frozen=True, eq=False)
class PlugInNormal(IndependentMixtures):
    """``N(center, noise)``. The joint methods account for correlations in `noise`."""

    center: FloatArray
    noise: Noise

    @property
    def size(self) -> int:
        return len(self.center)

    @property
    def component_count(self) -> int:
        return 1

    def build_mixtures(self, rows: slice) -> Mixtures:
        runs = [(slice(0, 1), math.inf)]
        return Mixtures(self.center[None, rows], self.noise.se[None, rows], np.ones(1), runs)

    def compute_joint_log_density(self, points: FloatArray) -> FloatArray:
        self.noise.validate_has_density()
        squares = np.square(self.noise.whiten((points - self.center).T)).sum(axis=0)
        return (
            -0.5 * (squares + self.size * math.log(2 * math.pi)) - self.noise.compute_half_log_det()
        )

    def draw_samples(self, sample_count: int, rng: np.random.Generator) -> FloatArray:
        return self.center + self.noise.draw_samples(sample_count, rng)
