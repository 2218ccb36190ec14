"""The proved radius as a function of the row count, and its inverse."""

import math
from collections.abc import Callable

import numpy as np

from meanwise._bounds.fixed import plan_fixed_sample
from meanwise._bounds.moments import MomentBound, normalize_moments, validate_moments
from meanwise._bounds.sequential import SequentialPlan
from meanwise._errors import InputError, InputTypeError, Option, Parameter
from meanwise._validation import validate_count, validate_positive, validate_probability

MAX_ROW_COUNT = 10**30
_MAX_EXTRAPOLATION_COUNT = 12


def radius(
    n: int,
    moments: MomentBound,
    *,
    delta: float = 0.05,
    n_columns: int | None = None,
    anytime: bool = False,
) -> float:
    """Compute the proved radius of ``mean(x, moments=moments, confidence_level=1 - delta)``.

    For independent rows that satisfy `moments`, the Euclidean error exceeds the radius with
    probability at most `delta`, for any true mean. docs/methods/proved-radius.md has the proof.

    Parameters
    ----------
    n : int
        Number of rows, at most 1e30.
    moments : Moments or NormMoment
    delta : float
        Failure probability.
    n_columns : int, optional
        Number of columns. The default gives a radius that is valid for any number. Only 1 changes
        it: `mean` has a smaller radius on a single column.
    anytime : bool
        If true, the radius of ``MeanAccumulator(moments=...)``, where `delta` bounds the
        probability of a failure at any row count. It is infinite for `n` below 128.

    Examples
    --------
    >>> from meanwise import Moments, NormMoment
    >>> moments = Moments(total_variance=100.0, max_variance=1.0)
    >>> round(radius(100_000, moments, delta=1e-3), 3)
    0.048
    >>> round(radius(100_000, moments, delta=1e-3, anytime=True), 3)
    0.053
    >>> round(radius(100_000, NormMoment(order=1.5, bound=1.0)), 3)
    0.049
    """
    return _build_radius_function(moments, delta, n_columns, anytime)(validate_row_count(n))


def sample_size(
    radius: float,
    moments: MomentBound,
    *,
    delta: float = 0.05,
    n_columns: int | None = None,
    anytime: bool = False,
) -> int:
    """Compute the number of rows at which the proved radius decreases to `radius`.

    This is the inverse of `bounds.radius`, and has the same options.

    Examples
    --------
    >>> from meanwise import Moments
    >>> sample_size(0.125, Moments(total_variance=4.0), delta=0.25)
    1024
    """
    target = validate_positive("radius", radius)
    compute_radius = _build_radius_function(moments, delta, n_columns, anytime)
    order = normalize_moments(moments)[1].order
    # The radius exceeds `target` at `lower` rows, and does not at `upper` rows.
    lower, upper = 0, MAX_ROW_COUNT + 1
    row_count, step_count = 1000, 0
    # Above 2^45 rows, the effect of one row on the radius is below the rounding error.
    while upper - lower > (1 if upper > MAX_ROW_COUNT else max(1, upper >> 45)):
        actual = compute_radius(row_count)
        lower, upper = (lower, row_count) if actual <= target else (row_count, upper)
        # Extrapolate by the asymptotic rate n^(1/order - 1), and bisect if that is slow.
        step_count += 1
        log_factor = (math.log(actual) - math.log(target)) * order / (order - 1)
        guess = row_count * math.exp(min(log_factor, math.log(1000)))
        if upper > MAX_ROW_COUNT:
            guess = max(guess, 2 * row_count)
        elif step_count > _MAX_EXTRAPOLATION_COUNT or not lower <= guess <= upper:
            guess = math.isqrt(max(lower, 1) * upper)
        row_count = min(max(math.ceil(guess), lower + 1), upper - 1)
    if upper > MAX_ROW_COUNT:
        raise InputError(
            Option("radius", target),
            f" requires more than {MAX_ROW_COUNT:.0e} rows. Check that it is in the units of the "
            f"data, and that the moments are in those units to the power {order:g}.",
        )
    return upper


def validate_row_count(n: object) -> int:
    if (row_count := validate_count("n", n)) > float(MAX_ROW_COUNT):
        raise InputError(Parameter("n"), f" must be at most {MAX_ROW_COUNT:.0e}. Lower it.")
    return row_count


def _build_radius_function(
    moments: object, delta: object, n_columns: object, anytime: object
) -> Callable[[int], float]:
    """Validate the options of `radius`, and return the radius as a function of the row count."""
    moments, delta = validate_moments(moments), validate_probability("delta", delta)
    column_count = None if n_columns is None else validate_count("n_columns", n_columns)
    if not isinstance(anytime, bool | np.bool_):
        raise InputTypeError(Parameter("anytime"), f" must be True or False, not {anytime!r}.")
    if anytime:
        return SequentialPlan(moments, delta, column_count).compute_radius
    return lambda row_count: plan_fixed_sample(row_count, moments, delta, column_count).radius
