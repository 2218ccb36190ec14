"""Operations on one value per comparison: a vector, or a scalar if there is one comparison.

Arithmetic on NumPy's scalars is ten times faster than on its arrays of one element, but its
functions are not, so these replace them.
"""

import numpy as np

from meanwise._typing import BoolArray, FloatArray

# A vector or a NumPy scalar. The annotations treat the scalar as an array without axes.
type Values = FloatArray
type Flags = BoolArray

# BLAS starts threads for longer dot products.
MAX_DOT_LENGTH = 8192


def select_max(left: Values, right: Values | float) -> Values:
    """`np.maximum`. `right` is a vector only if `left` is."""
    if type(left) is np.ndarray:
        return np.maximum(left, right)
    return left if left >= right or left != left else np.float64(right)  # type: ignore[return-value]


def select_min(left: Values, right: Values | float) -> Values:
    """`np.minimum`. `right` is a vector only if `left` is."""
    if type(left) is np.ndarray:
        return np.minimum(left, right)
    return left if left <= right or left != left else np.float64(right)  # type: ignore[return-value]


def select_where(condition: Flags, if_true: Values | float, if_false: Values | float) -> Values:
    """`np.where` for floats. The choices are vectors only if `condition` is."""
    if type(condition) is np.ndarray:
        return np.where(condition, if_true, if_false)
    return np.float64(if_true if condition else if_false)  # type: ignore[return-value]


def has_any(flags: Flags) -> bool:
    return bool(np.count_nonzero(flags) if type(flags) is np.ndarray else flags)


def sum_powers(values: FloatArray) -> tuple[Values, Values, Values]:
    """Return the sums of `values`, of their squares and of their cubes, along the first axis."""
    squares = values * values
    if values.ndim == 1 and len(values) <= MAX_DOT_LENGTH:
        return np.add.reduce(values), values.dot(values), squares.dot(values)
    first, second = np.einsum("t...->...", values), np.einsum("t...->...", squares)
    return first, second, np.einsum("t...,t...->...", squares, values)
