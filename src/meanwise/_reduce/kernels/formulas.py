"""Per-column formulas that take whole vectors in NumPy, and one column's numbers in a kernel.

This module does not import Numba. A formula may branch only on its scalar parameters.
"""

import numpy as np

from meanwise._typing import FloatArray

type Values = FloatArray | float

# The scale of a constant column. Any value that differs from the constant is then an outlier.
MIN_SCALE = 1e-300
# At a column's own threshold, its clipped squares sum to this many squared thresholds.
COLUMN_SHARE = 2.5
# A variance below this fraction of the mean square is rounding error.
MIN_VARIANCE_RATIO = 1e-14
# Tails are subtracted from a column's sum of squares only if this fraction of it remains.
MIN_INTERIOR_SHARE = 1e-6
# In scales. Larger deviations are reduced to this, so that their powers stay finite.
_MAX_DEVIATION = 1e90


def rescale_sums(
    s1: Values, s2: Values, s3: Values,
    center: Values, scale: Values, new_center: Values, new_scale: Values,
    w1: float, w2: float, w3: float,
) -> tuple[Values, Values, Values]:  # fmt: skip
    """Convert the sums of ``(weight * z)**k`` to the new scaling; `wk` sums ``weight**k``."""
    ratio, shift = scale / new_scale, (center - new_center) / new_scale
    squared_ratio = ratio * ratio
    s1, s2 = s1 * ratio, s2 * squared_ratio
    cross_terms = s2 * (3 * w3 / w2) + shift * (s1 * (3 * w3 / w1) + shift * w3)
    third = s3 * (squared_ratio * ratio) + shift * cross_terms
    return s1 + shift * w1, s2 + shift * (s1 * (2 * w2 / w1) + shift * w2), third


def remove_clipped_share(
    s1: Values, s2: Values, s3: Values, row: Values, center: Values, scale: Values,
    weight: float, factor: float,
) -> tuple[Values, Values, Values]:  # fmt: skip
    """Return the sums of ``(weight * z)**k`` once the weight of `row` is multiplied by `factor`."""
    y = (row - center) / scale * weight
    square, squared_factor = y * y, factor * factor
    third = s3 - (1 - squared_factor * factor) * square * y
    return s1 - (1 - factor) * y, s2 - (1 - squared_factor) * square, third


def guess_scaling(
    high: Values, inner_high: Values, inner_low: Values, low: Values
) -> tuple[Values, Values, Values]:
    """Return the midpoint of the inner values, half the range, and its reciprocal."""
    scale = select_larger(high * 0.5 - low * 0.5, MIN_SCALE)
    return inner_high * 0.5 + inner_low * 0.5, scale, 1 / scale


def update_scaling(
    center: Values, scale: Values, mean: Values, square: Values, min_variance_ratio: float
) -> tuple[Values, Values]:
    """Apply the `mean` and mean `square` of z, with a variance of at least that ratio of it."""
    variance = select_larger(square - mean * mean, min_variance_ratio * np.abs(square))
    return center + mean * scale, select_larger(np.sqrt(variance) * scale, MIN_SCALE)


def fit_unclamped(
    s1: Values, s2: Values, center: Values, scale: Values, high: Values, low: Values,
    w1: float, w2: float,
) -> tuple[Values, Values, Values]:  # fmt: skip
    """Return the mean, the standard deviation, and the largest deviation in units of it."""
    center, scale = update_scaling(center, scale, s1 / w1, s2 / w2, MIN_VARIANCE_RATIO)
    return center, scale, select_larger(high - center, center - low) / scale


def fit_clamped(
    s1: Values, s2: Values, center: Values, scale: Values,
    high1: Values, high2: Values, high3: Values, low1: Values, low2: Values, low3: Values,
    w1: float, w2: float, depth: int, clamp_ratio: float, has_tails: bool,
) -> tuple[Values, Values, Values]:  # fmt: skip
    """Return the mean and standard deviation with `depth` values per tail limited to a threshold.

    `depth` is 1 or 2. The sums include those values if `has_tails`, and otherwise hold the next
    extreme in their place. With `has_tails`, a column whose other values are equal is not limited,
    and the third result is negative where subtracting the tails has cancelled.
    """
    row_count = w1 * w1 / w2
    total, squares = s1 * (w1 / w2), s2 * (row_count / w2)
    high, low = (high3, low3) if depth == 2 else (high2, low2)
    is_tied, inverse_scale = high == low, 1 / scale
    a, c = (high1 - center) * inverse_scale, (low1 - center) * inverse_scale
    b, d = (high2 - center) * inverse_scale, (low2 - center) * inverse_scale
    if not has_tails:
        high, low = (high - center) * inverse_scale, (low - center) * inverse_scale
        tail_sum, tail_squares = depth * (low + high), depth * (low * low + high * high)
    elif depth == 2:
        tail_sum, tail_squares = a + b + c + d, a * a + b * b + c * c + d * d
    else:
        tail_sum, tail_squares = a + c, a * a + c * c
    interior_sum = total - tail_sum
    mean = interior_sum * (1 / (row_count - 2 * depth))
    interior = squares - tail_squares - interior_sum * mean
    a, b, c, d = a - mean, b - mean, c - mean, d - mean
    if depth == 1:
        b = d = 0.0
    if has_tails:
        margin, floor = interior - MIN_INTERIOR_SHARE * squares + is_tied * squares, 0.0 * total
    else:
        margin, floor = (
            interior,
            select_larger(0.1 * (squares - total * total * (1 / row_count)), 0.0),
        )
        a, b = clip_magnitude(a, _MAX_DEVIATION), clip_magnitude(b, _MAX_DEVIATION)
        c, d = clip_magnitude(c, _MAX_DEVIATION), clip_magnitude(d, _MAX_DEVIATION)
    limit = clamp_ratio * solve_column_threshold(
        select_larger(interior, floor), a * a, b * b, c * c, d * d
    )
    if has_tails:
        limit = limit + is_tied * _MAX_DEVIATION
    a, b = clip_magnitude(a, limit), clip_magnitude(b, limit)
    c, d = clip_magnitude(c, limit), clip_magnitude(d, limit)
    shift = (a + b + c + d) * (1 / row_count)
    squares = interior + (a * a + b * b + c * c + d * d)
    square = squares * (1 / row_count) + mean * (mean + 2 * shift)
    center, scale = update_scaling(center, scale, mean + shift, square, MIN_VARIANCE_RATIO)
    return center, scale, margin


def solve_column_threshold(
    interior: Values, outer_high: Values, inner_high: Values, outer_low: Values, inner_low: Values
) -> Values:
    """Return the root t of ``interior + sum(minimum(square, t**2)) = COLUMN_SHARE * t**2``.

    The sum is over the other four parameters, which are squared deviations.
    """
    inner_sum = inner_high + inner_low
    base = interior + inner_sum
    min_tail_sum = select_smaller(outer_high + inner_high, outer_low + inner_low)
    smallest = select_smaller(
        (base + outer_high + outer_low) * (1 / COLUMN_SHARE),
        (base + select_smaller(outer_high, outer_low)) * (1 / (COLUMN_SHARE - 1)),
    )
    without_two = interior + select_smaller(min_tail_sum, inner_sum)
    return np.sqrt(select_smaller(smallest, without_two * (1 / (COLUMN_SHARE - 2))))


def clip_magnitude(values: Values, limit: Values) -> Values:
    return select_smaller(select_larger(values, -limit), limit)


def select_larger(a: Values, b: Values) -> Values:
    """Return `np.maximum`, which is much slower on two numbers. Only a NaN in `a` propagates."""
    if isinstance(a, float) and isinstance(b, float):
        return b if b > a else a
    return np.maximum(a, b)


def select_smaller(a: Values, b: Values) -> Values:
    if isinstance(a, float) and isinstance(b, float):
        return b if b < a else a
    return np.minimum(a, b)
