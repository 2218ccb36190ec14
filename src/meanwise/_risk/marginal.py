"""The marginal density m, its derivatives, and the conditions for minimaxity that they give."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from meanwise._data.alignment import to_float_array, validate_finite
from meanwise._report.report import Report, Result
from meanwise._risk.curves import validate_setting
from meanwise._risk.isotropic import compute_factor_moments
from meanwise._shrinkage.priors import ScalePrior
from meanwise._typing import FloatArray
from meanwise._validation import validate_positive

ROUNDING = 1e-9


@dataclass(frozen=True, slots=True, kw_only=True, eq=False, repr=False)
class Marginal(Result):
    """The marginal density at some points. Derivatives are divided by m, which underflows.

    Attributes
    ----------
    log_value : float or ndarray of shape (...)
    gradient : ndarray of shape (..., p)
        ``grad m / m``, the gradient of ``log m``.
    laplacian : float or ndarray of shape (...)
        ``Laplacian(m) / m``.
    sqrt_laplacian : float or ndarray of shape (...)
        ``Laplacian(sqrt m) / sqrt m``.
    """

    log_value: Any
    gradient: FloatArray
    laplacian: Any
    sqrt_laplacian: Any

    def build_report(self) -> Report:
        columns = {
            "log_value": self.log_value,
            "gradient_norm": np.linalg.norm(self.gradient, axis=-1),
            "laplacian": self.laplacian,
            "sqrt_laplacian": self.sqrt_laplacian,
        }
        return Report(
            title="The marginal density m; derivatives are relative to m",
            keys={"point": np.arange(np.size(self.log_value))},
            table={name: np.ravel(values) for name, values in columns.items()},
        )


def _compute_radial_terms(
    prior: ScalePrior, dim: int, ratio: float, squares: FloatArray
) -> tuple[FloatArray, ...]:
    """Return, at v = 1: log m, E[B], and the relative Laplacians of m and of sqrt(m)."""
    if prior.is_flat:
        return tuple(np.zeros((4, len(squares))))
    shrinkage, _, variance, log_marginal = compute_factor_moments(prior, dim, ratio, squares)
    laplacian = squares * (shrinkage**2 + variance) - dim * shrinkage
    return log_marginal, shrinkage, laplacian, laplacian / 2 - squares * shrinkage**2 / 4


def marginal(prior: ScalePrior, z: ArrayLike, *, variance: float = 1.0) -> Marginal:
    """Return the density ``m(z; v)`` of ``z ~ N(mu, v I)`` when mu is drawn from the prior.

    Parameters
    ----------
    prior : Harmonic, Strawderman, ScaleMixture or Uniform
        Its `variance` v0 is 1 unless set, so that m at different v belongs to one prior.
    z : array of shape (p,) or (..., p)
    variance : float
        The noise variance v.

    Notes
    -----
    ``m`` is the integral of ``N(z; 0, (v + s v0) I)`` against the density of s, which is not
    normalized. The posterior mean is ``z + v * gradient`` (George, Liang and Xu, section 1).

    Examples
    --------
    >>> import meanwise as mw
    >>> bool(marginal(mw.Harmonic(), [1.0, 2.0, 2.0]).laplacian < 0)
    True
    """
    points = validate_finite("z", np.atleast_1d(to_float_array("z", z)))
    dim, variance, _ = validate_setting(prior, points.shape[-1], variance)
    squares = np.square(points).sum(axis=-1) / variance
    parts = _compute_radial_terms(prior, dim, (prior.variance or 1.0) / variance, np.ravel(squares))
    log_value, shrinkage, laplacian, sqrt_laplacian = (
        part.reshape(np.shape(squares)) for part in parts
    )
    volume = 0.0 if prior.is_flat else dim / 2 * math.log(variance)
    return Marginal(
        log_value=log_value - volume,
        gradient=-shrinkage[..., None] * points / variance,
        laplacian=laplacian / variance,
        sqrt_laplacian=sqrt_laplacian / variance,
    )


@dataclass(frozen=True, slots=True, kw_only=True, eq=False, repr=False)
class Conditions(Result):
    """Whether the sufficient conditions for minimaxity held on a grid. This is no proof.

    Attributes
    ----------
    superharmonic, sqrt_superharmonic : bool
        Whether the Laplacian of m, and that of its square root, was nowhere above 0.
    """

    superharmonic: bool
    sqrt_superharmonic: bool
    _subject: str

    def build_report(self) -> Report:
        holds = (self.superharmonic, self.sqrt_superharmonic)
        return Report(
            title=f"Conditions for minimaxity: {self._subject}",
            keys={"condition": ["m is superharmonic", "sqrt(m) is superharmonic"]},
            table={"on the grid": ["holds" if value else "fails" for value in holds]},
            notes=(
                "Either condition is sufficient, and neither is necessary. This is a numerical "
                "check on a grid, and no proof.",
            ),
        )


def check_conditions(
    prior: ScalePrior, *, dim: int, variance: float = 1.0, future_variance: float | None = None
) -> Conditions:
    """Test the conditions of George, Liang and Xu, section 6, numerically. This is no proof.

    The grid runs from the target to 10,000 times the norm of the noise. With `future_variance`
    it also covers the variances from vw to vx, as prediction needs.

    Examples
    --------
    >>> import meanwise as mw
    >>> conditions = check_conditions(mw.Strawderman(a=0.5), dim=5)
    >>> conditions.superharmonic, conditions.sqrt_superharmonic
    (False, True)
    """
    dim, variance, prior_variance = validate_setting(prior, dim, variance)
    variances = np.array([variance])
    if future_variance is not None:
        minimum = 1 / (1 / variance + 1 / validate_positive("future_variance", future_variance))
        variances = np.geomspace(minimum, variance, 9)
    squares = dim * np.concatenate([[0], np.geomspace(1e-2, 1e8, 511)])
    holds = np.ones(2, dtype=bool)
    for noise in variances:
        _, shrinkage, *laplacians = _compute_radial_terms(
            prior, dim, prior_variance / noise, squares
        )
        holds &= (np.array(laplacians) <= ROUNDING * dim * shrinkage).all(axis=1)
    return Conditions(
        superharmonic=bool(holds[0]),
        sqrt_superharmonic=bool(holds[1]),
        _subject=f"{prior.label}, in {dim:,} dimensions",
    )
