"""The scale of the noise as a function of the fitted value."""

from itertools import product
from typing import NamedTuple

import numpy as np

from meanwise._regression.residuals import compute_quantiles
from meanwise._regression.two_piece import fit_two_piece
from meanwise._typing import FloatArray

RANGE_LEVELS = np.array([0.02, 0.98])
# Pairs of an offset and a power: a variance or a standard deviation that is linear in the mean.
CANDIDATES = [
    *product((0.01, 0.06, 0.4), [0.5]),
    *product((0.02, 0.06, 0.15, 0.4, 1.0, 3.0), [1.0]),
]
MAX_FITTED_ROWS = 1000
MIN_LOG_LIKELIHOOD_GAIN = 3.0


class ScaleFunction(NamedTuple):
    """``(offset + max((fitted - start) / span, 0)) ** power``. A negative `span` decreases."""

    start: float = 0.0
    span: float = 1.0
    offset: float = 1.0
    power: float = 0.0

    def compute_scales(self, fitted: FloatArray) -> FloatArray:
        return (self.offset + np.maximum((fitted - self.start) / self.span, 0)) ** self.power


def fit_scale_function(
    fitted: FloatArray, residuals: FloatArray, counts: FloatArray
) -> ScaleFunction:
    """Return the likeliest candidate under two-piece t noise, or a constant if it is as good."""
    low, high = compute_quantiles(fitted, counts, RANGE_LEVELS).tolist()
    if not high - low > 1e-9 * max(abs(low), abs(high), np.abs(residuals).max()):
        return ScaleFunction()
    if len(fitted) > MAX_FITTED_ROWS:
        order = np.argsort(fitted, kind="stable")
        cumulative = np.cumsum(counts[order])
        targets = (np.arange(MAX_FITTED_ROWS) + 0.5) / MAX_FITTED_ROWS * cumulative[-1]
        rows = order[np.searchsorted(cumulative, targets)]
        fitted, residuals, counts = fitted[rows], residuals[rows], np.ones(MAX_FITTED_ROWS)
    # The square root limits the influence of the tail on the direction of the trend.
    clipped = fitted.clip(low, high)
    deviations = clipped - np.average(clipped, weights=counts)
    start, stop = (
        (low, high) if (counts * deviations) @ np.abs(residuals) ** 0.5 > 0 else (high, low)
    )
    functions = [ScaleFunction(), *(ScaleFunction(start, stop - start, *c) for c in CANDIDATES)]
    scales = np.array([function.compute_scales(fitted) for function in functions])
    # Heavy tails here would absorb a varying scale, and light ones would follow single rows.
    dfs = np.full(len(functions), 4.0)
    log_likelihoods = fit_two_piece(residuals / scales, dfs, counts).log_likelihoods * counts.sum()
    log_likelihoods -= np.log(scales) @ counts
    log_likelihoods[0] += MIN_LOG_LIKELIHOOD_GAIN
    return functions[int(log_likelihoods.argmax())]
