"""Proposition 2.1 of Catoni and Giulini (2017), as printed."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from meanwise._bounds.deviation import compute_clipping_constant, g1, g2
from meanwise._bounds.moments import MomentBound, Moments, validate_moments
from meanwise._bounds.radius import validate_row_count
from meanwise._bounds.result import CatoniGiulini
from meanwise._errors import InputError, InputTypeError, Option, Parameter
from meanwise._validation import (
    validate_non_negative,
    validate_number,
    validate_positive,
    validate_probability,
)


def catoni_giulini(
    n: int,
    moments: MomentBound,
    *,
    delta: float = 0.05,
    mu: float = 0.25,
    mean_norm: float = 0.0,
    norm_moments: Mapping[float, float] | None = None,
    mixed_moments: Mapping[float, float] | None = None,
) -> CatoniGiulini:
    """Compute a threshold for `clipped_mean` and its radius by Catoni and Giulini's (2017) bound.

    This is Proposition 2.1. X is a row minus the clipping center, and m is the mean of X.

    Parameters
    ----------
    n : int
        Number of independent rows.
    moments : Moments, or NormMoment of order 2
        The bounds T and v. As in the paper, T is raised to v if it is smaller.
    delta : float
        Probability with which the error may exceed the radius.
    mu : float
        A small mu brings a and b near 1, and enlarges the last two terms.
    mean_norm : float
        Bound on ``|m|``. The default, 0, asserts that the center is the true mean. Without
        a bound on the mean, use `radius` and ``mean(x, moments=...)``.
    norm_moments : mapping of p to float, optional
        Bounds on ``E |X|^p``, for any real p >= 2. They bound C'_p, C_(p/2) and C_(p-1).
    mixed_moments : mapping of p to float, optional
        Bounds on ``E |X|^p max(0, -<u, X - m>)`` over unit vectors u, for p >= 1. They give C_p.

    Returns
    -------
    CatoniGiulini
        Each infimum runs over the moments given and the second-moment form of the paper's remark.

    Examples
    --------
    >>> moments = Moments(total_variance=10.0, max_variance=1.0)
    >>> bound = catoni_giulini(10_000, moments)
    >>> round(bound.threshold, 2), round(bound.radius, 4)
    (11.14, 0.1384)
    >>> round(catoni_giulini(10_000, moments, norm_moments={4: 120.0}).radius, 4)
    0.0766
    """
    return _evaluate_proposition(
        validate_row_count(n),
        _validate_variance_bounds(moments),
        validate_probability("delta", delta),
        validate_positive("mu", mu),
        validate_non_negative("mean_norm", mean_norm),
        _validate_higher_moments("norm_moments", norm_moments, min_order=2),
        _validate_higher_moments("mixed_moments", mixed_moments, min_order=1),
    )


def _evaluate_proposition(
    n: int,
    moments: Moments,
    delta: float,
    mu: float,
    mean_norm: float,
    norm_moments: Mapping[float, float],
    mixed_moments: Mapping[float, float],
) -> CatoniGiulini:
    """Return the bound for validated arguments. Moments are held as logarithms against overflow."""
    v = moments.max_variance
    total_variance = max(moments.total_variance, v)
    log_inverse_delta = -math.log(delta)
    with np.errstate(over="ignore", divide="ignore"):
        a = float(g2(2 * mu))
        g1_argument = mu * mu * math.sqrt(2 * a * (v / total_variance) / log_inverse_delta)
        b = float(np.exp(2 * mu) * g1(g1_argument))
        if not b < math.inf:
            raise InputError(
                Option("mu", mu),
                " makes the bound overflow. The paper uses ",
                Option("mu", 0.25),
                ".",
            )
        threshold = mu * math.sqrt(a * n / (2 * log_inverse_delta)) * math.sqrt(v)

        log_norms = [(2.0, 2 * math.log(math.hypot(math.sqrt(total_variance), mean_norm)))]
        log_norms += [(p, np.log(value)) for p, value in norm_moments.items()]
        log_mixed = [(p, np.log(value)) for p, value in mixed_moments.items()]
        for p, log_norm in log_norms:
            # By Cauchy-Schwarz; and by |X - m| <= |X| + |m| with Jensen's inequality.
            log_mixed.append((p / 2, (log_norm + math.log(v)) / 2))
            if p > 2:
                log_cross_term = np.log(mean_norm) + log_norm * (p - 1) / p
                log_mixed.append((p - 1, np.logaddexp(log_norm, log_cross_term)))

        relative_offset = math.sqrt(a * log_inverse_delta / (2 * n)) * mean_norm / math.sqrt(v)
        log_offset_factor = np.log(mean_norm) + math.log1p(relative_offset)
        terms = {
            "direction_term": math.sqrt(2 * a * log_inverse_delta / n) * math.sqrt(v),
            "trace_term": math.sqrt(b / n) * math.sqrt(total_variance),
            "clipping_term": _minimize_bias_term(log_mixed, threshold, 0.0),
            "offset_term": _minimize_bias_term(log_norms, threshold, log_offset_factor),
        }
    return CatoniGiulini(
        radius=sum(terms.values()),
        threshold=threshold,
        a=a,
        b=b,
        n=n,
        delta=delta,
        mean_norm=mean_norm,
        **terms,
    )


def _minimize_bias_term(
    log_moments: Iterable[tuple[float, float]], threshold: float, log_factor: float
) -> float:
    """Return the minimum of ``c_p factor moment / threshold^p`` over (p, log moment) pairs."""
    return min(
        compute_clipping_constant(p)
        * float(np.exp(log_moment + log_factor - p * math.log(threshold)))
        for p, log_moment in log_moments
    )


def _validate_variance_bounds(moments: object) -> Moments:
    moments = validate_moments(moments)
    if isinstance(moments, Moments):
        return moments
    if moments.order < 2:
        raise InputError(
            "Proposition 2.1 requires a finite variance, but ",
            Parameter("moments"),
            f" has order {moments.order}. Use bounds.radius and mean(x, moments=...) for it.",
        )
    return Moments(moments.bound)


def _validate_higher_moments(name: str, bounds: object, *, min_order: int) -> dict[float, float]:
    if bounds is None:
        return {}
    if not isinstance(bounds, Mapping):
        raise InputTypeError(
            Parameter(name), f" must map each order p to a bound, as {{4: 9.0}}, not {bounds!r}."
        )
    for p in bounds:
        if not min_order <= validate_number(f"Each order in {name}", p) < math.inf:
            raise InputError(
                "Each order in ",
                Parameter(name),
                f" must be finite and {min_order} or above, not {p}.",
            )
    return {float(p): validate_non_negative(f"{name}[{p}]", value) for p, value in bounds.items()}
