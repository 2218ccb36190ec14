"""The functions in the deviation bound of Catoni and Giulini (2017)."""

import math

import numpy as np
from numpy.typing import ArrayLike

from meanwise._typing import FloatArray

# For |t| below this limit, exp(t) - 1 - t cancels, and 14 series terms are exact to rounding.
_MAX_SERIES_ARGUMENT = 0.25
_G2_COEFFICIENTS = [2 / math.factorial(k + 2) for k in reversed(range(14))]


def g1(t: ArrayLike) -> FloatArray | np.float64:
    """Compute ``(exp(t) - 1) / t`` elementwise, with the value 1 at 0.

    >>> float(g1(0.0)), float(g1(1e-20))
    (1.0, 1.0)
    """
    t = np.asarray(t, dtype=float)
    with np.errstate(over="ignore", invalid="ignore"):
        return np.where(t == 0, 1.0, np.expm1(t) / t)[()]


def g2(t: ArrayLike) -> FloatArray | np.float64:
    """Compute ``2 (exp(t) - 1 - t) / t^2`` elementwise, with the value 1 at 0.

    >>> float(g2(0.0)), round(float(g2(0.5)), 4)
    (1.0, 1.1898)
    """
    t = np.asarray(t, dtype=float)
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        direct = 2 * (np.expm1(t) - t) / t**2
        series = np.polyval(_G2_COEFFICIENTS, t)
        return np.where(abs(t) < _MAX_SERIES_ARGUMENT, series, direct)[()]


def compute_clipping_constant(p: float) -> float:
    """Return c of inequality (1): clipping removes a fraction <= ``c (|x| / threshold)^p`` of x."""
    return (p / (p + 1)) ** p / (p + 1)
