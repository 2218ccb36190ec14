"""The score test of Miettinen and Nurminen (1985) for two rates, and its intervals.

`rates` and `counts` have shape (2, K): the treatment and the control, for K comparisons.
"""

import numpy as np
from scipy import special

from meanwise._experiments.elementwise import Values, has_any, select_max, select_where
from meanwise._experiments.roots import MAX_LOGARITHM, find_positive_root
from meanwise._experiments.score import SIGNS, VARIANCE_FLOOR
from meanwise._typing import FloatArray


def compute_binary_variance(rate: Values, count: Values) -> Values:
    """Return one arm's term of Welch's. A constant arm gets half a success and half a failure."""
    is_constant = (rate == 0) | (rate == 1)
    rate = select_where(is_constant, (rate * count + 0.5) / (count + 1), rate)
    return rate * (1 - rate) / select_where(is_constant, count, count - 1)


def compute_binary_pvalues(
    rates: FloatArray, counts: FloatArray, null_value: Values, alternative: str
) -> Values:
    """Return one-sided p-values. For "two-sided", that is the smaller one."""
    excess = rates[0] - rates[1] - null_value
    if has_any(null_value != 0):
        sign = np.sign(excess)

        def compute_gap(multiplier: FloatArray) -> FloatArray:
            treatment, control = _fit_rates(rates, counts, sign * multiplier)
            return sign * (null_value - treatment + control)

        fitted = _fit_rates(rates, counts, sign * find_positive_root(compute_gap, excess.shape))
    else:
        pooled = (rates[0] * counts[0] + rates[1] * counts[1]) / (counts[0] + counts[1])
        fitted = pooled, pooled
    score = _compute_score(rates, counts, fitted, excess, 1.0)
    return special.ndtr({"greater": -score, "less": score}.get(alternative, -abs(score)))


def compute_binary_bounds(
    rates: FloatArray, counts: FloatArray, tail_probability: float
) -> FloatArray:
    """Return the differences whose one-sided p-values are `tail_probability`: low, then high."""
    quantile = -special.ndtri(tail_probability)

    def compute_gap(multiplier: FloatArray) -> FloatArray:
        fitted = _fit_rates(rates, counts, SIGNS * multiplier)
        excess = rates[0] - fitted[0] - (rates[1] - fitted[1])
        return SIGNS * _compute_score(rates, counts, fitted, excess, 1.0) - quantile

    return np.subtract(
        *_fit_rates(rates, counts, SIGNS * find_positive_root(compute_gap, rates.shape))
    )


def compute_binary_lift_bounds(
    rates: FloatArray, counts: FloatArray, tail_probability: float
) -> FloatArray:
    """Return the bounds of the ratio of the rates, less 1."""
    quantile, successes = -special.ndtri(tail_probability), rates * counts
    total = successes.sum(0)

    def compute_gap(ratio: FloatArray) -> FloatArray:
        linear = ratio * (counts[0] + successes[1]) + successes[0] + counts[1]
        root = np.sqrt(np.maximum(linear**2 - 4 * counts.sum(0) * ratio * total, 0))
        control = np.minimum(2 * total / (linear + root), 1)
        fitted, excess = (np.minimum(ratio * control, 1), control), rates[0] - ratio * rates[1]
        return SIGNS * quantile - _compute_score(rates, counts, fitted, excess, ratio)

    ratio = find_positive_root(compute_gap, rates.shape)
    return np.where(ratio > np.exp(MAX_LOGARITHM - 1), np.inf, ratio - 1)


def _fit_rates(
    rates: FloatArray, counts: FloatArray, multiplier: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the most likely rates under the constraint whose Lagrange multiplier is given.

    Their difference decreases with `multiplier`. Unlike the usual cubic, this form keeps its
    precision for rates near 0.
    """

    def solve_rate(rate: FloatArray, a: FloatArray) -> FloatArray:
        root = np.sqrt(np.maximum((1 + a) ** 2 - 4 * a * rate, 0))
        return np.where(a > -1, 2 * rate / (1 + a + root), (1 + a - root) / (2 * a)).clip(0, 1)

    return solve_rate(rates[0], multiplier / counts[0]), solve_rate(
        rates[1], -multiplier / counts[1]
    )


def _compute_score(
    rates: FloatArray,
    counts: FloatArray,
    fitted: tuple[FloatArray, FloatArray],
    excess: FloatArray,
    ratio: FloatArray | float,
) -> FloatArray:
    def compute_variance(treatment: FloatArray, control: FloatArray) -> FloatArray:
        return (
            treatment * (1 - treatment) / counts[0] + ratio**2 * control * (1 - control) / counts[1]
        )

    variance = compute_variance(*fitted) / (1 - 1 / (counts[0] + counts[1]))
    variance = select_max(variance, VARIANCE_FLOOR * compute_variance(rates[0], rates[1]))
    # Where both rates are 0 or 1, rounding must not turn 0 / 0 into a large score.
    return excess / np.sqrt(select_max(variance, 1e-28 * np.minimum(ratio, 1) ** 2))
