"""Sums of products of up to three columns, for several metrics at once."""

from typing import NamedTuple

import numpy as np

from meanwise._experiments.elementwise import Values
from meanwise._typing import FloatArray


class Moments(NamedTuple):
    """Sums over rows u of p columns. Any leading axes index metrics and arms.

    Attributes
    ----------
    row_count : ndarray of shape (...)
    first, second, third : ndarray of shape (..., p), (..., p, p) and (..., p, p, p)
        The sums of ``u[i]``, ``u[i] * u[j]`` and ``u[i] * u[j] * u[k]``.
    """

    row_count: FloatArray
    first: FloatArray
    second: FloatArray
    third: FloatArray


def allocate_moments(metric_count: int, width: int) -> Moments:
    return Moments(*(np.zeros((metric_count, *[width] * order)) for order in range(4)))


def compute_moments(rows: FloatArray) -> Moments:
    """Sum `rows` of shape (metrics, p, n). `row_count` is left at 0, as rows may be padding."""
    metric_count, width = rows.shape[:2]
    row_count = np.zeros(metric_count)
    if width == 1:
        squares = rows * rows
        second, third = np.vecdot(rows, rows), np.vecdot(squares, rows)
        return Moments(row_count, rows.sum(-1), second[..., None], third[..., None, None])
    second = np.empty((metric_count, width, width))
    third = np.empty((metric_count, width, width, width))
    for i in range(width):
        second[:, i, i:] = second[:, i:, i] = np.vecdot(rows[:, i, None], rows[:, i:])
        for j in range(i, width):
            sums = np.vecdot((rows[:, i] * rows[:, j])[:, None], rows[:, j:])
            for a, b in {(i, j), (j, i)}:
                third[:, a, b, j:] = third[:, a, j:, b] = third[:, j:, a, b] = sums
    return Moments(row_count, rows.sum(-1), second, third)


def add_moments(left: Moments, right: Moments) -> Moments:
    return Moments(*map(np.add, left, right))


def transform_moments(moments: Moments, factor: FloatArray, shift: FloatArray) -> Moments:
    """Return the moments of ``factor * u + shift``. Both have shape (metrics, p)."""
    count = moments.row_count[:, None]
    factors = factor[:, :, None] * factor[:, None]
    first, second = moments.first * factor, moments.second * factors
    third = moments.third * factors[..., None] * factor[:, None, None]
    # Each term of the expansion occurs in two or three index orders, hence the divisors.
    half = shift[:, :, None] * (first + count * shift / 2)[:, None]
    pairs = shift[:, :, None] * (first / 2 + count * shift / 6)[:, None]
    terms = shift[:, :, None, None] * (second + pairs + pairs.mT)[:, None]
    third += terms + terms.transpose(0, 2, 1, 3) + terms.transpose(0, 3, 2, 1)
    return Moments(moments.row_count, first + count * shift, second + half + half.mT, third)


def project_moments(moments: Moments, weights: FloatArray, origin: FloatArray) -> FloatArray:
    """Return the sums of the first three powers of ``weights . u - origin``, along a new axis 0."""
    first = np.vecdot(moments.first, weights)
    second = np.vecdot(np.matvec(moments.second, weights), weights)
    third = np.vecdot(np.matvec(np.matvec(moments.third, weights[..., None, :]), weights), weights)
    return np.array(shift_power_sums(moments.row_count, first, second, third, origin))


def shift_power_sums(
    count: Values | int, first: Values, second: Values, third: Values, origin: Values
) -> tuple[Values, Values, Values]:
    """Convert the sums of u, u**2 and u**3 over `count` values to those of ``u - origin``."""
    shifted = first - count * origin
    cross = origin * (first + shifted)
    return shifted, second - cross, third - origin * (3 * second - cross - origin * first)
