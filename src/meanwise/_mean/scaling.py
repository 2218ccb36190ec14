"""Each column's center and scale, which two extreme values per tail cannot move far.

Per-column work uses whole-array operations only, so that it can stay on a device.
"""

import math

import numpy as np

from meanwise._reduce.engines.base import Engine, sum_weight_powers
from meanwise._reduce.kernels.formulas import (
    COLUMN_SHARE,
    MIN_SCALE,
    MIN_VARIANCE_RATIO,
    fit_clamped,
    fit_unclamped,
    guess_scaling,
    update_scaling,
)
from meanwise._reduce.power_sums import PowerSums, Scaling, evaluate_formula
from meanwise._typing import BoolArray, FloatArray

# A value counts as at most this many column thresholds from the mean of the interior values.
CLAMP_RATIO = 1.5
# No value is clamped unless one holds over 0.45 of its column's sum of squared deviations.
MAX_UNCLAMPED_SHARE = 0.44
# In sums that rows were subtracted from, a deviation below this many scales is rounding error.
RESOLUTION = 1e-5
# A bounded column has at least this fraction of the largest variance that its range allows.
MIN_BOUNDED_VARIANCE_RATIO = 0.25

_MIN_SQUARED_WEIGHT_SUM = 1e-280
# A smaller weight would underflow a scale that only its row contributes to, and overflow its z.
_MIN_WEIGHT_RATIO = 1e-30


@np.errstate(all="ignore")
def fit_scaling(
    engine: Engine,
    weights: FloatArray,
    aggregated: PowerSums | None = None,
    *,
    extremes: FloatArray | None = None,
    clamp_ratio: float = CLAMP_RATIO,
) -> Scaling:
    """Return each column's mean and standard deviation over `engine` and `aggregated`.

    Up to two values per tail are clamped first, unless all other values of the column are equal.
    `extremes` is ``engine.compute_extremes(weights)``, if the caller already has it.
    """
    depth = _get_clamp_depth(engine, weights, aggregated)
    extremes = engine.compute_extremes(weights) if extremes is None else extremes
    w1, w2, w3 = _sum_all_weights(engine, weights, aggregated)
    if w2 < _MIN_SQUARED_WEIGHT_SUM and weights.any():
        # The squares have underflowed, in `aggregated` too. Only the ratios of the weights matter.
        rescaled = weights / weights.max()
        return fit_scaling(engine, rescaled, extremes=extremes, clamp_ratio=clamp_ratio)

    def compute_sums(scaling: Scaling, clamp: FloatArray) -> FloatArray:
        sums = engine.compute_power_sums(scaling.center, 1 / scaling.scale, weights, clamp)
        return sums + aggregated.rescale_sums(scaling) if aggregated else sums

    def apply_sums(scaling: Scaling, sums: FloatArray, min_variance_ratio: float) -> Scaling:
        moments = sums[0] / w1, sums[1] / w2
        updated = evaluate_formula(update_scaling, 2, *scaling, *moments, min_variance_ratio)
        return Scaling(updated[0], updated[1])

    scaling, clamp, is_clamped = _guess_clamp(extremes, depth, aggregated)
    if not _are_weights_equal(weights, w1, w2, w3):
        # Under unequal weights the squares are exact only about the mean, and the extremes cannot
        # be restored, as their weights are unknown.
        if len(weights):
            weights = np.maximum(weights, (weights > 0) * (_MIN_WEIGHT_RATIO * weights.max()))
        for _ in range(2):
            scaling = apply_sums(scaling, compute_sums(scaling, clamp), 0.5)
        limit = scaling.scale * (clamp_ratio * w1 / math.sqrt(w2 * (COLUMN_SHARE - 1)))
        low, high = scaling.center - limit, scaling.center + limit
        clamp = np.stack([np.minimum(clamp[0], low), np.maximum(clamp[1], high)])
        scaling = apply_sums(scaling, compute_sums(scaling, clamp), 0.5)
    elif depth:
        sums = compute_sums(scaling, clamp)
        arguments = sums[1], *scaling, *extremes, w1, w2, depth, clamp_ratio, False
        fit = evaluate_formula(fit_clamped, 3, sums[0], *arguments)[:2]
        if is_clamped is not None:
            fit = np.where(is_clamped, fit, np.stack(apply_sums(scaling, sums, MIN_VARIANCE_RATIO)))
        scaling = Scaling(fit[0], fit[1])
    else:
        scaling = apply_sums(scaling, compute_sums(scaling, clamp), MIN_VARIANCE_RATIO)
    return _apply_resolution(scaling, aggregated)


@np.errstate(all="ignore")
def fit_scaling_with_sums(
    engine: Engine, weights: FloatArray, aggregated: PowerSums | None, extremes: FloatArray
) -> tuple[Scaling, FloatArray | None]:
    """Return `fit_scaling`, and the unclamped power sums in it if the weights are equal.

    Under equal weights, the clamped moments follow from those sums and the `extremes`, unless the
    extremes are so large that subtracting them cancels.
    """
    w1, w2, w3 = weight_sums = _sum_all_weights(engine, weights, aggregated)
    if not _are_weights_equal(weights, w1, w2, w3):
        return fit_scaling(engine, weights, aggregated, extremes=extremes), None
    depth, high, low = _get_clamp_depth(engine, weights, aggregated), extremes[0], extremes[3]
    if aggregated:
        guess, inverse_scale = aggregated.scaling, 1 / aggregated.scaling.scale
    else:
        vectors = evaluate_formula(guess_scaling, 3, high, *extremes[depth::3], low)
        guess, inverse_scale = Scaling(vectors[0], vectors[1]), vectors[2]
    sums = engine.compute_power_sums(guess.center, inverse_scale, weights)
    if aggregated:
        sums = sums + aggregated.sums
    moments = sums[0], sums[1], *guess
    fit = evaluate_formula(fit_unclamped, 3, *moments, high, low, w1, w2)
    largest, limit = fit[2].max(), math.sqrt(MAX_UNCLAMPED_SHARE * w1 * w1 / w2)
    if not largest < math.inf or (aggregated and not np.isfinite(sums[2]).all()):
        return fit_scaling(engine, weights, aggregated, extremes=extremes), None
    is_precise = True
    if depth and largest > limit:
        # Ties among the retained extremes say nothing about the aggregated values.
        is_precise = not aggregated or ((extremes[2] > extremes[5]) | (fit[2] <= limit)).all()
        arguments = *extremes, w1, w2, depth, CLAMP_RATIO, True
        fit = evaluate_formula(fit_clamped, 3, *moments, *arguments)
        is_precise = is_precise and fit[2].min() >= 0
    if is_precise:
        scaling = _apply_resolution(Scaling(fit[0], fit[1]), aggregated)
    else:
        scaling = fit_scaling(engine, weights, aggregated, extremes=extremes)
    return scaling, PowerSums(guess, sums, weight_sums).rescale_sums(scaling)


def find_bounded_columns(
    extremes: FloatArray, scaling: Scaling, sample_range: FloatArray | None
) -> BoolArray | None:
    """Return whether each column is exempt from clipping, or None if none is.

    A column of two values always is, as is one whose range is 0 to 1 with both ends repeated.
    Other columns that fill a range with repeated ends, as ratings do, are exempt if all columns
    are. `extremes` are those of the retained rows, and `sample_range` holds the minima and maxima
    of a sample of the other rows.
    """
    high, low = extremes[0], extremes[3]
    is_high_closed = high == extremes[1]
    if sample_range is not None:  # An end that no retained row reaches is no long tail.
        is_high_closed = is_high_closed | (sample_range[1] >= high)
    if not np.count_nonzero(is_high_closed | (high == 1)):
        return None
    is_low_closed = low == extremes[4]
    if sample_range is not None:
        is_low_closed = is_low_closed | (sample_range[0] <= low)
        low, high = np.minimum(low, sample_range[0]), np.maximum(high, sample_range[1])
    is_closed = is_low_closed & is_high_closed
    is_single_event = (extremes[1] == 0) | (extremes[4] == 1)
    is_indicator = (low == 0) & (high == 1) & (is_closed | is_single_event)
    center, scale = scaling
    # The variance over the largest that the range allows (Bhatia and Davis) is 1 / ratio.
    with np.errstate(all="ignore"):
        ratio = (high - center) / scale * ((center - low) / scale)
    is_bounded = is_indicator | (is_closed & (ratio <= 1 / MIN_BOUNDED_VARIANCE_RATIO))
    if not is_bounded.all():
        is_bounded = is_indicator | (is_closed & (ratio <= 1 + 1e-6))
    return is_bounded if is_bounded.any() else None


def _get_clamp_depth(engine: Engine, weights: FloatArray, aggregated: PowerSums | None) -> int:
    """Return the number of values per tail that may be clamped."""
    row_count = np.count_nonzero(weights) if len(weights) else engine.row_count
    return 2 if aggregated or row_count >= 12 else 1 if row_count >= 5 else 0


def _sum_all_weights(
    engine: Engine, weights: FloatArray, aggregated: PowerSums | None
) -> FloatArray:
    weight_sums = sum_weight_powers(weights, engine.row_count)
    return weight_sums + aggregated.weight if aggregated else weight_sums


def _are_weights_equal(weights: FloatArray, w1: float, w2: float, w3: float) -> bool:
    """Return whether the positive weights are equal, given the sums of the powers of all weights.

    A row of tiny weight does not change those sums but may hold an extreme value, so the `weights`
    of the retained rows are compared too.
    """
    if not w1 * w3 <= w2 * w2 * (1 + 1e-9):
        return False
    return not len(weights) or not ((weights > 0) & (weights < weights.max() * (1 - 1e-9))).any()


def _guess_clamp(
    extremes: FloatArray, depth: int, aggregated: PowerSums | None
) -> tuple[Scaling, FloatArray, BoolArray | None]:
    """Return a rough scaling, and a clamp that moves `depth` values per tail onto the next one.

    The third result is whether each column is clamped, or None if all are.
    """
    low, high = extremes[3 + depth], extremes[depth]
    clamp = np.stack([low, high])
    min_scale: FloatArray | float = MIN_SCALE
    if aggregated:
        (center, scale), sums, weight_sums = aggregated
        mean = sums[0] / weight_sums[0]
        sd = np.sqrt(np.maximum(sums[1] / weight_sums[1] - mean * mean, 0.0))
        wide_low = np.minimum(low, center + (mean - sd) * scale)
        wide_high = np.maximum(high, center + (mean + sd) * scale)
        is_resolved = wide_high - wide_low > RESOLUTION * scale
        low, high = np.where(is_resolved, wide_low, low), np.where(is_resolved, wide_high, high)
        min_scale = np.maximum(MIN_SCALE, RESOLUTION**2 * scale)
        # With few retained rows the tails overlap, or are empty.
        clamp = np.where(clamp[0] <= clamp[1], clamp, np.stack([low, high]))
    is_clamped = high > low
    if not (is_all_clamped := is_clamped.all()):
        low, high = np.where(is_clamped, low, extremes[3]), np.where(is_clamped, high, extremes[0])
        clamp = np.where(is_clamped, clamp, np.array([[-np.inf], [np.inf]]))
    half_range = high * 0.5 - low * 0.5
    scaling = Scaling(low + half_range, np.maximum(half_range, min_scale))
    return scaling, clamp, None if is_all_clamped else is_clamped


def _apply_resolution(scaling: Scaling, aggregated: PowerSums | None) -> Scaling:
    if aggregated is None:
        return scaling
    min_scale = RESOLUTION**2 * aggregated.scaling.scale
    return Scaling(scaling.center, np.maximum(scaling.scale, min_scale))
