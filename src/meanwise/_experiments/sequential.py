"""Conversion between the p-values of one look and those that allow any number of looks."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from meanwise._typing import FloatArray

# The mixture's prior precision that minimizes the 95% interval's width at `planned_units`.
MIXTURE_RATIO = 8.2
MIN_PVALUE = 1e-300


class Boundary(NamedTuple):
    """A stopping boundary after the `fraction` of its horizon.

    Attributes
    ----------
    kind : {"max_units", "planned_units"}
        A constant bound on the cumulative sum up to the horizon, or Robbins' normal mixture.
    """

    kind: str
    fraction: float

    def convert_pvalues(self, pvalues: FloatArray) -> FloatArray:
        """Return the sequential p-values that correspond to two-sided `pvalues`."""
        z = -special.ndtri(np.maximum(pvalues, MIN_PVALUE) / 2)
        if self.kind == "max_units":
            return np.minimum(4 * special.ndtr(-z * math.sqrt(min(self.fraction, 1))), 1)
        rho = MIXTURE_RATIO * self.fraction
        return np.minimum(math.sqrt(1 + rho) * np.exp(-z * z * rho / (2 + 2 * rho)), 1)

    def compute_critical_value(self, alpha: float) -> float:
        """Return the normal score at which the two-sided sequential p-value is `alpha`."""
        if self.kind == "max_units":
            return -float(special.ndtri(alpha / 4)) / math.sqrt(min(self.fraction, 1))
        rho = MIXTURE_RATIO * self.fraction
        return math.sqrt((1 + 1 / rho) * (math.log1p(rho) - 2 * math.log(alpha)))
