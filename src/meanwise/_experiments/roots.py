"""Vectorized bisection on a logarithmic scale."""

from collections.abc import Callable

import numpy as np

from meanwise._typing import FloatArray

# Roots are found within exp(-50) to exp(50), to a relative error of 1e-13.
MAX_LOGARITHM = 50.0
BISECTION_COUNT = 50


def find_positive_root(
    function: Callable[[FloatArray], FloatArray], shape: tuple[int, ...] = ()
) -> FloatArray:
    """Return the roots of an elementwise `function` that is negative below them and not above."""
    logarithm, step = np.zeros(shape), MAX_LOGARITHM
    for _ in range(BISECTION_COUNT):
        step /= 2
        logarithm += np.where(function(np.exp(logarithm)) < 0, step, -step)
    return np.exp(logarithm)
