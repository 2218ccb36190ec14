"""Bounds on the central moments of a row, which the caller states."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from meanwise._errors import InputError, InputTypeError, Parameter
from meanwise._validation import validate_number, validate_positive

# A smaller scale is raised to this one, which keeps the bound true and the radius from underflow.
MIN_SCALE = 1e-290


@dataclass(frozen=True, slots=True, init=False)
class Moments:
    """Upper bounds on the covariance of one row, under which a radius can be proved.

    They must be known before the data are seen. Nothing is assumed about the mean or
    about higher moments.

    Attributes
    ----------
    total_variance : float
        Bound on the sum of the columns' variances, ``E |X - m|^2``. The paper's T.
    max_variance : float
        Bound on the variance along any one direction, the largest eigenvalue of the
        covariance. The paper's v. It defaults to `total_variance`, which always bounds it.

    Examples
    --------
    >>> Moments(total_variance=100.0)
    Moments(total_variance=100.0, max_variance=100.0)
    """

    total_variance: float
    max_variance: float

    def __init__(self, total_variance: float, max_variance: float | None = None) -> None:
        total_variance = validate_positive("total_variance", total_variance)
        if max_variance is None:
            max_variance = total_variance
        object.__setattr__(self, "total_variance", total_variance)
        object.__setattr__(self, "max_variance", validate_positive("max_variance", max_variance))


@dataclass(frozen=True, slots=True)
class NormMoment:
    """The assumption ``E |X - m|^order <= bound``, for rows whose variance may be infinite.

    It must be known before the data are seen. The proved radius decreases as
    ``n^(1/order - 1)``. ``NormMoment(2, T)`` is equivalent to ``Moments(T)``.

    Attributes
    ----------
    order : float
        The power of the Euclidean norm, above 1 and at most 2.
    bound : float
        In the units of the data, raised to `order`.

    Examples
    --------
    >>> NormMoment(order=1.5, bound=4)
    NormMoment(order=1.5, bound=4.0)
    """

    order: float
    bound: float

    def __post_init__(self) -> None:
        order = validate_number("order", self.order)
        if not 1 < order <= 2:
            hint = " A higher moment bounds the total variance by bound ** (2 / order)."
            raise InputError(
                Parameter("order"),
                f" must be above 1 and at most 2, not {self.order}.{hint if order > 2 else ''}",
            )
        object.__setattr__(self, "order", order)
        object.__setattr__(self, "bound", validate_positive("bound", self.bound))


type MomentBound = Moments | NormMoment


class UnitMoments(NamedTuple):
    """Moments in the units where ``T = 1``. `max_variance` applies only if `order` is 2."""

    order: float
    max_variance: float
    is_single_column: bool


def validate_moments(moments: object) -> MomentBound:
    if not isinstance(moments, Moments | NormMoment):
        raise InputTypeError(
            Parameter("moments"),
            f" must be a meanwise.Moments or NormMoment, not {moments!r}. "
            "Pass Moments(total_variance=..., max_variance=...).",
        )
    return moments


def normalize_moments(
    moments: MomentBound, column_count: int | None = None
) -> tuple[float, UnitMoments]:
    """Return the scale ``T^(1/p)``, in the units of the data, and `moments` in that unit."""
    is_single_column = column_count == 1
    if isinstance(moments, NormMoment):
        scale = max(moments.bound ** (1 / moments.order), MIN_SCALE)
        return scale, UnitMoments(moments.order, 1.0, is_single_column)
    max_variance = min(moments.max_variance, moments.total_variance)
    total_variance = max_variance if is_single_column else moments.total_variance
    unit_moments = UnitMoments(2.0, max_variance / total_variance, is_single_column)
    return math.sqrt(total_variance), unit_moments
