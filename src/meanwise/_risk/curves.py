"""Exact risk of the spherical rules, as a function of the distance from the target."""

__lazy_modules__ = ["meanwise._risk.plot"]

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from meanwise._data.alignment import to_float_array, validate_elements
from meanwise._risk import isotropic
from meanwise._risk.plot import plot_risk_curves
from meanwise._shrinkage.priors import (
    Harmonic,
    ScalePrior,
    Uniform,
    validate_prior,
)
from meanwise._validation import validate_choice, validate_count, validate_positive

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_DISTANCE = 1e30  # In standard errors. The risk has long reached its limit there.


def validate_setting(prior: ScalePrior, dim: int, variance: float) -> tuple[int, float, float]:
    """Return the dimension, the noise variance and the prior's v0."""
    validate_prior(prior)
    dim, variance = validate_count("dim", dim), validate_positive("variance", variance)
    prior.validate_finite_marginal(dim)
    return dim, variance, prior.variance or variance


def _evaluate_distances(
    risk: Callable[[float], float], distance: ArrayLike, variance: float
) -> Any:
    values = to_float_array("distance", distance)
    validate_elements("distance", values >= 0, values, "0 or above")
    risks = [
        risk(min(value / math.sqrt(variance), MAX_DISTANCE)) for value in values.ravel().tolist()
    ]
    return np.array(risks).reshape(values.shape)[()]


def quadratic(prior: ScalePrior, *, dim: int, distance: ArrayLike, variance: float = 1.0) -> Any:
    """Return ``E |estimate - mu|^2`` for the posterior mean, where ``x ~ N(mu, variance * I)``.

    Parameters
    ----------
    prior : Harmonic, Strawderman, ScaleMixture or Uniform
    dim : int
    distance : float or array
        The distance of mu from the target.
    variance : float

    Notes
    -----
    It is the expectation of Stein's unbiased estimate (George, Liang and Xu, section 1), by
    quadrature. The minimax risk is ``dim * variance``.

    Examples
    --------
    >>> quadratic(Harmonic(), dim=10, distance=[0.0, 3.0, 1e6]).round(3)
    array([ 2.   ,  5.612, 10.   ])
    """
    dim, variance, prior_variance = validate_setting(prior, dim, variance)

    def compute_risk(length: float) -> float:
        if prior.is_flat:
            return dim * variance
        return variance * isotropic.compute_quadratic_risk(
            prior, dim, prior_variance / variance, length
        )

    return _evaluate_distances(compute_risk, distance, variance)


def kl(
    prior: ScalePrior,
    *,
    dim: int,
    distance: ArrayLike,
    variance: float = 1.0,
    future_variance: float = 1.0,
) -> Any:
    """Return the Kullback-Leibler risk of predicting ``y ~ N(mu, future_variance * I)``.

    The other parameters are those of `quadratic`.

    Notes
    -----
    The minimax risk is ``dim / 2 * log(1 + variance / future_variance)``, and the gain on it is
    ``E log m(W; vw) - E log m(X; vx)`` (George, Liang and Xu, section 4), by quadrature.

    Examples
    --------
    >>> float(kl(Harmonic(), dim=10, distance=0.0).round(6))  # log 2
    0.693147
    """
    dim, variance, prior_variance = validate_setting(prior, dim, variance)
    gain = 1 + variance / validate_positive("future_variance", future_variance)

    def compute_risk(length: float) -> float:
        if prior.is_flat:
            return dim / 2 * math.log1p(variance / future_variance)
        # The factors v ** (-dim / 2) of the two marginals cancel the minimax risk.
        before = isotropic.compute_expected_log_marginal(
            prior, dim, prior_variance / variance, length
        )
        ratio, length = prior_variance / variance * gain, length * math.sqrt(gain)
        return before - isotropic.compute_expected_log_marginal(prior, dim, ratio, length)

    return _evaluate_distances(compute_risk, distance, variance)


def kl_plug_in(*, dim: int, variance: float = 1.0, future_variance: float = 1.0) -> float:
    """Return the constant Kullback-Leibler risk of the plug-in ``N(x, future_variance * I)``.

    It is always above that of the uniform prior (George, Liang and Xu, section 3).

    Examples
    --------
    >>> kl_plug_in(dim=10)
    5.0
    """
    dim, variance, _ = validate_setting(Uniform(), dim, variance)
    return dim * variance / (2 * validate_positive("future_variance", future_variance))


def plot(
    priors: ScalePrior | Sequence[ScalePrior] = Harmonic(),  # noqa: B008
    *,
    dim: int,
    loss: str = "quadratic",
    distance: ArrayLike | None = None,
    variance: float = 1.0,
    future_variance: float = 1.0,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the risk of one or more priors against the minimax line, and return the axes.

    `loss` is "quadratic" or "kl". The other parameters are those of `quadratic` and `kl`.
    """
    validate_choice("loss", loss, ("quadratic", "kl"))
    dim, variance, _ = validate_setting(Uniform(), dim, variance)
    if distance is None:
        distance = np.linspace(0, 4 * math.sqrt(dim * variance), 61)
    distances = np.sort(to_float_array("distance", distance).ravel())
    options: dict[str, Any] = {"dim": dim, "distance": distances, "variance": variance}
    if loss == "kl":
        options["future_variance"] = future_variance
    risk = kl if loss == "kl" else quadratic
    selected = priors if isinstance(priors, Sequence) else [priors]
    return plot_risk_curves(
        distances,
        [(prior.label, risk(prior, **options)) for prior in selected],
        minimax=float(risk(Uniform(), **options)[0]),
        title=f"Exact risk of the Bayes rule in {dim:,} dimensions",
        ylabel="Kullback-Leibler risk, in nats" if loss == "kl" else "expected total squared error",
        ax=ax,
    )
