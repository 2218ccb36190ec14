"""The default test: two one-sided score tests, whose variance follows the hypothesized mean.

The first axis of most arrays is the side: the alternative "greater", then "less". The last axis
indexes K comparisons, and one comparison may lack it.
docs/methods/experiments.md has the formulas.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from meanwise._experiments.elementwise import (
    Flags,
    Values,
    has_any,
    select_max,
    select_min,
    select_where,
    sum_powers,
)
from meanwise._experiments.estimands import ArmInfluence, Influence
from meanwise._experiments.outliers import MIN_SUPPORT
from meanwise._typing import BoolArray, FloatArray

MIN_CLIPPED_ARM_SIZE = 20
# The lower bound of the score variance, relative to Welch's.
VARIANCE_FLOOR = 0.75
SIGNS = np.array([[1.0], [-1.0]])


class ScoreTest(NamedTuple):
    """The statistics of both sides. Means are divided by `scale`, and variances by its square.

    Attributes
    ----------
    difference, control, slope, df : ndarray of shape (2, K)
        The clipped difference and control mean, the variance's slope, and Satterthwaite's df.
    treatment_variance, control_variance : ndarray of shape (2, K)
        The variances of the clipped means.
    covariate_variance, scale, stderr : ndarray of shape (K,)
        `stderr` is Welch's, without clipping and in the metric's unit.
    is_degenerate : ndarray of shape (K,)
        True where the data do not estimate a variance.
    """

    difference: FloatArray
    control: FloatArray
    slope: FloatArray
    df: FloatArray
    treatment_variance: FloatArray
    control_variance: FloatArray
    covariate_variance: FloatArray
    scale: FloatArray
    stderr: FloatArray
    is_degenerate: BoolArray


class _Interior(NamedTuple):
    """An arm's sums of u, u**2 and u**3 without the two ends of its tails."""

    arm: ArmInfluence
    first: Values
    second: Values
    third: Values

    def compute_squares(self, lowest: Values, highest: Values) -> Values:
        """Return the central sum of squares with these two values added."""
        total = self.first + lowest + highest
        squares = self.second + lowest * lowest + highest * highest
        return select_max(squares - total * total / self.arm.unit_count, 0.0)

    def compute_cubes(self, lowest: Values, highest: Values, squares: Values) -> Values:
        """Return the central sum of cubes, given the result of `compute_squares`."""
        mean = (self.first + lowest + highest) / self.arm.unit_count
        cubes = self.third + lowest * lowest * lowest + highest * highest * highest
        return cubes - mean * (3 * squares + self.arm.unit_count * mean * mean)


def build_score_test(influence: Influence) -> tuple[ScoreTest, Flags]:
    """Also return where the bounds of the bodies set the limit in step 2 of the test."""
    (treatment, control), scale = influence.arms, influence.scale
    interiors = [_sum_interior(arm, arm.tails) for arm in influence.arms]
    to_variance = [
        influence.inflation / (arm.unit_count * (arm.unit_count - 1)) for arm in influence.arms
    ]
    squares = [each.compute_squares(each.arm.tails[0], each.arm.tails[-1]) for each in interiors]
    stderr = np.sqrt(squares[0] * to_variance[0] + squares[1] * to_variance[1])
    slope, is_limited_by_body = _compute_slopes(influence, interiors, squares, stderr)

    # The second smallest and second largest values of both arms, or 0.
    low = select_min(select_max(treatment.tails[0], control.tails[0]), 0.0)
    high = select_max(select_min(treatment.tails[-1], control.tails[-1]), 0.0)
    for arm in influence.arms:
        low = select_min(low, select_min(arm.tails[1], arm.body_low))
        high = select_max(high, select_max(arm.tails[-2], arm.body_high))
    shifts, variances = [], []
    for interior, factor in zip(interiors, to_variance, strict=True):
        count, tails = interior.arm.unit_count, interior.arm.tails
        lowest, highest = tails[0], tails[-1]
        is_clipped = influence.is_supported & (count >= MIN_CLIPPED_ARM_SIZE)
        raised = select_where(is_clipped, select_max(lowest, low), lowest)
        lowered = select_where(is_clipped, select_min(highest, high), highest)
        shifts += [(lowered - highest) / count, (raised - lowest) / count]
        variances += [
            interior.compute_squares(lowest, lowered) * factor,
            interior.compute_squares(raised, highest) * factor,
        ]

    # "greater" lowers the treatment's top and raises the control's bottom; "less" mirrors it.
    sides, has_variance = [], stderr < np.inf
    difference, control_mean = influence.difference / scale, control.mean / scale
    for t, c in ((0, 3), (1, 2)):
        variance = variances[t] + variances[c]
        share_t, share_c = variances[t] / variance, variances[c] / variance
        df = 1 / (
            share_t * share_t / (treatment.unit_count - 1)
            + share_c * share_c / (control.unit_count - 1)
        )
        means = difference + shifts[t] - shifts[c], control_mean + shifts[c]
        sides.append((*means, slope[t], df, variances[t], variances[c]))
        has_variance &= variance > 0
    is_degenerate = influence.is_constant | ~has_variance
    shared = influence.covariate_variance + 0 * scale
    stderr = select_where(is_degenerate, np.inf, stderr * scale)
    test = ScoreTest._make([*np.array(sides).swapaxes(0, 1), shared, scale, stderr, is_degenerate])
    return test, is_limited_by_body


def compute_score_pvalues(test: ScoreTest, null_value: Values, alternative: str) -> Values:
    """Return one-sided p-values. For "two-sided", that is the smaller one if it is below 0.5."""
    null_value = null_value / test.scale
    # Each side clips against its alternative, so at most one has a positive excess.
    is_greater = test.difference[0] > null_value
    if alternative != "two-sided":
        is_greater = np.full_like(is_greater, alternative == "greater")[()]
    difference, slope, df, treatment_variance, control_variance = [
        select_where(is_greater, sides[0], sides[1]) for sides in (test.difference, *test[2:6])
    ]
    excess = select_where(is_greater, difference - null_value, null_value - difference)
    variance = treatment_variance + control_variance
    variance = select_max(variance + slope * select_max(excess, 0.0), VARIANCE_FLOOR * variance)
    return select_where(test.is_degenerate, 1.0, special.stdtr(df, -excess / np.sqrt(variance)))


def compute_score_bounds(test: ScoreTest, tail_probability: float) -> FloatArray:
    """Return the differences whose one-sided p-values are `tail_probability`: low, then high."""
    variance = test.treatment_variance + test.control_variance
    margin = _solve_margin(test, tail_probability, variance, 0.0, 0.0)
    return np.where(
        margin < np.inf, (test.difference - SIGNS * margin) * test.scale, -SIGNS * np.inf
    )


def compute_score_lift_bounds(test: ScoreTest, tail_probability: float) -> FloatArray:
    """Return Fieller's bounds for the difference over the control's magnitude."""
    lift, step, shared = (
        test.difference / test.control,
        -SIGNS / test.control,
        test.covariate_variance,
    )
    ratio = 1 + lift
    constant = test.treatment_variance + ratio**2 * test.control_variance + lift**2 * shared
    linear = 2 * step * (ratio * test.control_variance + lift * shared)
    quadratic = step**2 * (test.control_variance + shared)
    margin = _solve_margin(test, tail_probability, constant, linear, quadratic)
    bounds = (test.difference - SIGNS * margin) / np.abs(test.control)
    return np.where(np.isfinite(margin).all(0), bounds, -SIGNS * np.inf)


def _sum_interior(arm: ArmInfluence, tails: FloatArray) -> _Interior:
    (first, second, third), sums = arm.body_sums, sum_powers(tails[1:-1])
    return _Interior(arm, first + sums[0], second + sums[1], third + sums[2])


def _compute_slopes(
    influence: Influence, interiors: Sequence[_Interior], squares: Sequence[Values], stderr: Values
) -> tuple[tuple[Values, Values], Flags]:
    """Return k of both sides, and the flags of `build_score_test`."""
    treatment, control = arms = influence.arms
    tails = [arm.tails for arm in arms]
    limit = select_min(treatment.unit_count, control.unit_count) * stderr
    radius = select_max(*(select_max(-each[0], each[-1]) for each in tails))
    is_limited_by_body = influence.is_supported & (radius > limit)
    if has_any(is_limited_by_body):
        magnitudes = np.abs(np.concatenate([*tails, np.zeros((MIN_SUPPORT, *limit.shape))]))
        limit = select_max(limit, np.sort(magnitudes.T).T[-MIN_SUPPORT])
        body_radius = select_max(*(select_max(-arm.body_low, arm.body_high) for arm in arms))
        is_limited_by_body &= body_radius > limit
        limit = select_where(influence.is_supported, select_max(limit, body_radius), np.inf)
        tails = [np.minimum(np.maximum(each, -limit), limit) for each in tails]
        interiors = [*map(_sum_interior, arms, tails)]
        squares = [i.compute_squares(t[0], t[-1]) for i, t in zip(interiors, tails, strict=True)]
    cubes = [
        interior.compute_cubes(each[0], each[-1], total)
        for interior, each, total in zip(interiors, tails, squares, strict=True)
    ]
    a, b = 1 / treatment.unit_count, 1 / control.unit_count
    pooled = (cubes[0] + cubes[1]) / (squares[0] + squares[1]) * (a - b)
    per_arm = cubes[0] * (a * a * a) - cubes[1] * (b * b * b)
    per_arm /= squares[0] * (a * a) + squares[1] * (b * b)
    greater = select_max(-pooled, select_min(-per_arm, 0.0))
    less = select_max(pooled, select_min(per_arm, 0.0))
    return (greater, less), is_limited_by_body


def _solve_margin(
    test: ScoreTest,
    tail_probability: float,
    constant: FloatArray,
    linear: FloatArray | float,
    quadratic: FloatArray | float,
) -> FloatArray:
    """Return the excess E at the critical value, given Welch's variance as a polynomial in E."""
    squared_quantile, margin = special.stdtrit(test.df, tail_probability) ** 2, np.zeros(1)
    for factor, slope in ((1.0, test.slope), (VARIANCE_FLOOR, 0.0)):
        weight = factor * squared_quantile
        a, b = 1 - weight * quadratic, weight * (linear + slope) / 2
        root = (b + np.sqrt(b * b + a * weight * constant)) / a
        margin = np.maximum(margin, np.where((a > 0) & (root >= 0), root, np.inf))
    return np.where(test.is_degenerate, np.inf, margin)
