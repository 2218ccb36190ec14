"""Tests of stated moments against the data, with a false positive rate valid for any tails."""

import math

import numpy as np

from meanwise._bounds.moments import MomentBound, Moments, NormMoment, normalize_moments
from meanwise._errors import Note, Option, Parameter
from meanwise._typing import FloatArray

FALSE_POSITIVE_RATE = 1e-6
# The rate is split equally between the dispersion of all rows, the norm and two directions.
_MAX_E_VALUE = 4 / FALSE_POSITIVE_RATE
_BETTING_FRACTIONS = 0.9 * 3.0 ** -np.arange(8)
_POWER_ITERATION_COUNT = 4
_MAX_SCALED_DIFFERENCE = 1e50


def find_moment_violation(sample: FloatArray, moments: MomentBound) -> Note | None:
    """Return a message that names the bound which `sample` refutes, or None.

    For independent rows from one distribution that satisfies `moments`, this function and
    `find_dispersion_violation` together return a message with probability at most 1e-6.

    Parameters
    ----------
    sample : ndarray of shape (k, d)
        All rows, or a subset selected independently of their values. A few thousand suffice.

    Examples
    --------
    >>> rows = np.random.default_rng(0).normal(scale=3.0, size=(1000, 2))
    >>> find_moment_violation(rows, Moments(total_variance=18.0, max_variance=9.0)) is None
    True
    >>> find_moment_violation(rows, Moments(total_variance=2.0))[:38]
    'The data contradict total_variance=2.0'
    """
    scale, (order, relative_max_variance, _) = normalize_moments(moments)
    pair_count = len(sample) // 2
    if not pair_count:
        return None

    # For two independent rows, E |X - X'|^order <= 2 T. Halving prevents overflow.
    indices = np.random.default_rng(0).permutation(len(sample))
    differences = np.multiply(sample[indices[:pair_count]], 0.5, dtype=float)
    differences -= np.multiply(sample[indices[-pair_count:]], 0.5, dtype=float)
    with np.errstate(over="ignore"):
        differences /= scale * 2 ** (1 / order - 1)
    np.clip(differences, -_MAX_SCALED_DIFFERENCE, _MAX_SCALED_DIFFERENCE, out=differences)
    ratios = np.einsum("ij,ij->i", differences, differences) ** (order / 2)
    if _has_mean_above_one(ratios):
        return _format_violation(_get_total_bound(moments), ratios.mean())
    if isinstance(moments, Moments) and relative_max_variance < 1 and pair_count > 1:
        # The directions are estimated on one half of the pairs and tested on the other.
        training, held_out = np.split(differences, [pair_count // 2])
        for direction in _estimate_high_variance_directions(training):
            ratios = (held_out @ direction) ** 2 / max(relative_max_variance, 1e-100)
            if _has_mean_above_one(ratios):
                return _format_violation(
                    Option("max_variance", moments.max_variance), ratios.mean()
                )
    return None


def find_dispersion_violation(
    scaled_sum_of_squares: float, row_count: int, moments: MomentBound
) -> Note | None:
    """Return a message if all rows refute `moments`, which detects an outlier outside the sample.

    `scaled_sum_of_squares` is the sum of ``|(x - sample mean) / scale|^2`` over the rows, for the
    scale of ``normalize_moments(moments)``. It may have overflowed to infinity.
    """
    order = normalize_moments(moments)[1].order
    # Its power order / 2 is at most the sum of |(x - m) / scale|^order, so Markov's bound applies.
    ratio = scaled_sum_of_squares ** (order / 2) / row_count
    return _format_violation(_get_total_bound(moments), ratio) if ratio > _MAX_E_VALUE else None


def _has_mean_above_one(ratios: FloatArray) -> bool:
    """Test ``E ratio <= 1``, under which a product of ``1 + f (ratio - 1)`` has mean at most 1."""
    log_products = np.log1p(_BETTING_FRACTIONS[:, None] * (ratios - 1)).sum(axis=1)
    return bool(log_products.max() > math.log(len(_BETTING_FRACTIONS) * _MAX_E_VALUE))


def _estimate_high_variance_directions(differences: FloatArray) -> list[FloatArray]:
    """Return unit vectors along the column of largest variance and the first principal axis."""
    column_count = differences.shape[1]
    column = np.zeros(column_count)
    column[np.einsum("ij,ij->j", differences, differences).argmax()] = 1.0
    axis = column + np.random.default_rng(0).normal(size=column_count) / math.sqrt(column_count)
    for _ in range(_POWER_ITERATION_COUNT):
        axis = differences.T @ (differences @ axis)
        # The norm of a vector with a largest entry of 1 cannot underflow.
        axis /= abs(axis).max() or 1.0
    return [column, axis / (np.linalg.norm(axis) or 1.0)]


def _get_total_bound(moments: MomentBound) -> Option:
    if isinstance(moments, NormMoment):
        return Option("bound", moments.bound)
    return Option("total_variance", moments.total_variance)


def _format_violation(bound: Option, ratio: float) -> Note:
    # Above 1e40 the ratio may be reduced by _MAX_SCALED_DIFFERENCE.
    factor = f"about {ratio:.3g}" if ratio < 1e40 else "over 1e40"
    return Note(
        "moment_violation",
        "The data contradict ",
        bound,
        f": their moment is {factor} times as large, which has probability below "
        f"{FALSE_POSITIVE_RATE:g} under that bound. The radius is proved only under true bounds. "
        "Raise ",
        Parameter(bound.name),
        ", or omit the moments for an estimated radius.",
    )
