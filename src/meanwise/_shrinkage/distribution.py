"""A distribution in working units, with the conversion to the user's units and labels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from meanwise._data.labels import Labels
from meanwise._report.report import Interval
from meanwise._shrinkage.interfaces import Distribution
from meanwise._typing import FloatArray, Seed
from meanwise._validation import validate_count, validate_probability, validate_rng

type SampleShape = int | Sequence[int] | None


@dataclass(frozen=True, eq=False)
class ScaledDistribution[D: Distribution]:
    """The distribution of ``origin + scale_factor * Z``, where Z has the distribution `working`."""

    working: D
    labels: Labels
    scale_factor: float = 1.0
    origin: float = 0.0

    @property
    def size(self) -> int:
        return self.working.size

    def scale_values(self, values: FloatArray) -> FloatArray:
        return (values - self.origin) / self.scale_factor

    def unscale_values(self, values: FloatArray) -> FloatArray:
        return (
            values * self.scale_factor + self.origin if self.origin else values * self.scale_factor
        )

    @cached_property
    def working_moments(self) -> tuple[FloatArray, FloatArray]:
        return self.working.compute_moments()

    def compute_mean(self) -> FloatArray:
        return self.unscale_values(self.working_moments[0])

    def compute_sd(self) -> FloatArray:
        return np.sqrt(self.working_moments[1]) * self.scale_factor

    def compute_cdf(self, points: FloatArray, *, upper: bool = False) -> FloatArray:
        return self.working.compute_cdf(self.scale_values(points), upper=upper)

    def compute_interval_bounds(self, confidence_level: float) -> FloatArray:
        """Return equal-tailed intervals, of shape (2, size)."""
        tail = (1 - validate_probability("confidence_level", confidence_level)) / 2
        levels = np.broadcast_to([[tail], [1 - tail]], (2, self.size))
        return self.unscale_values(self.working.compute_quantiles(levels))

    def compute_interval(self, confidence_level: float) -> Interval:
        return Interval(
            *map(self.labels.wrap_values, self.compute_interval_bounds(confidence_level))
        )

    def draw_samples(self, size: SampleShape, rng: Seed) -> FloatArray:
        lengths = () if size is None else size if isinstance(size, tuple | list) else (size,)
        shape = tuple(validate_count("size", length, minimum=0) for length in lengths)
        draws = self.working.draw_samples(math.prod(shape), validate_rng(rng))
        event_shape = () if self.labels.shape == () else (self.size,)
        return self.unscale_values(draws).reshape((*shape, *event_shape))
