"""The noise of a vector of observations: standard errors, or a full covariance."""

__lazy_modules__ = ["scipy.linalg"]

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from meanwise._data.alignment import (
    align_to_labels,
    broadcast_per_unit,
    validate_elements,
    validate_finite,
)
from meanwise._data.labels import Labels
from meanwise._errors import InputError, Parameter
from meanwise._typing import FloatArray, RowSelector

MAX_DENSE_SIZE = 5000
MAX_SE_RATIO = 1e30  # A standard error this far from the median counts as zero or infinite.


@dataclass(frozen=True, slots=True, eq=False)
class Noise:
    """Standard errors of shape (p,) and, if the errors are correlated, a Cholesky factor."""

    se: FloatArray
    cholesky_factor: FloatArray | None = None

    def validate_has_density(self) -> None:
        is_valid = (self.se > 0) & (self.se < math.inf)
        remedy = "Pass predictive(se=...) the noise that those units will have."
        validate_elements(
            "For a joint density, se", is_valid, self.se, "finite and above 0", remedy
        )

    def whiten(self, columns: FloatArray) -> FloatArray:
        if self.cholesky_factor is None:
            return columns / self.se[:, None]
        return solve_triangular(self.cholesky_factor, columns, lower=True, check_finite=False)

    def compute_half_log_det(self) -> float:
        """Return half the log determinant of the covariance."""
        return float(
            np.log(
                self.se if self.cholesky_factor is None else self.cholesky_factor.diagonal()
            ).sum()
        )

    def get_factor(self) -> FloatArray:
        """Return a square root of the covariance: a vector if it is diagonal."""
        return self.se if self.cholesky_factor is None else self.cholesky_factor

    def draw_samples(self, size: int, rng: np.random.Generator) -> FloatArray:
        normal = rng.standard_normal((size, len(self.se)))
        return normal * self.se if self.cholesky_factor is None else normal @ self.cholesky_factor.T


def find_informative_units(se: FloatArray) -> RowSelector:
    """Return an index of the units that inform the prior: those with a finite, positive `se`."""
    if se.min() > 0 and se.max() < math.inf:
        return slice(None)
    return np.flatnonzero((se > 0) & (se < math.inf))


def multiply_by_factor(matrix: FloatArray, factor: FloatArray) -> FloatArray:
    """Return ``matrix @ factor``, where a vector stands for a diagonal matrix."""
    return matrix * factor if factor.ndim == 1 else matrix @ factor


def to_dense(factor: FloatArray) -> FloatArray:
    return np.diag(factor) if factor.ndim == 1 else factor


def validate_dense_size(name: str, size: int) -> None:
    if size > MAX_DENSE_SIZE:
        raise InputError(
            Parameter(name),
            f" would need a dense {size:,} x {size:,} matrix, and the limit is "
            f"{MAX_DENSE_SIZE:,}. Use standard errors and a diagonal metric, or split the problem.",
        )


def compute_cholesky_factor(name: str, value: object, labels: Labels, size: int) -> FloatArray:
    """Return the Cholesky factor of the positive definite `value`: a vector if it is diagonal."""
    validate_dense_size(name, size)
    matrix = validate_finite(name, align_to_labels(name, value, labels, (0, 1)))
    if matrix.shape != (size, size):
        raise InputError(Parameter(name), f" must have shape ({size}, {size}), not {matrix.shape}.")
    diagonal = matrix.diagonal()
    validate_elements(
        f"The diagonal of {name}", diagonal > 0, diagonal, "above 0 (positive definite)"
    )
    sds = np.sqrt(diagonal)
    if np.count_nonzero(matrix) == size:
        return sds
    correlation = matrix / sds / sds[:, None]
    if np.abs(correlation - correlation.T).max() > 1e-6:
        raise InputError(Parameter(name), " must be symmetric, but it differs from its transpose.")
    try:
        cholesky_factor = np.linalg.cholesky((correlation + correlation.T) / 2)
        if cholesky_factor.diagonal().min() > 1e-7:
            return sds[:, None] * cholesky_factor
    except np.linalg.LinAlgError:
        pass
    raise InputError(
        Parameter(name),
        " must be positive definite, but it is singular or has a negative eigenvalue. "
        "Exclude quantities that the others determine, or check how it was computed.",
    )


def build_noise(se: object, cov: object, labels: Labels, size: int) -> Noise:
    if (se is None) == (cov is None):
        raise InputError(
            "Pass exactly one of ",
            Parameter("se"),
            " (standard errors: one number, or one for each estimate) and ",
            Parameter("cov"),
            " (their covariance matrix).",
        )
    if cov is not None:
        cholesky_factor = compute_cholesky_factor("cov", cov, labels, size)
        return (
            Noise(cholesky_factor)
            if cholesky_factor.ndim == 1
            else Noise(np.linalg.norm(cholesky_factor, axis=1), cholesky_factor)
        )
    values = broadcast_per_unit("se", se, labels, size)
    validate_elements(
        "se", values >= 0, values, "0 or above", "Use infinity for a unit with no data."
    )
    return Noise(np.abs(values))


def compute_scale_factor(se: FloatArray) -> float:
    """Return a power of two near the median of `se`. Dividing by it keeps squares in range."""
    median = se[0]
    if not (0 < median < math.inf and (se == median).all()):
        usable = se[(se > 0) & (se < math.inf)]
        median = np.partition(usable, len(usable) // 2)[len(usable) // 2] if len(usable) else 1.0
    return math.ldexp(0.5, math.frexp(median)[1])


def scale_noise(noise: Noise, scale_factor: float) -> Noise:
    with np.errstate(over="ignore"):
        se = noise.se / scale_factor
    if noise.cholesky_factor is not None:
        return Noise(se, noise.cholesky_factor / scale_factor)
    if se.min() < 1 / MAX_SE_RATIO or se.max() > MAX_SE_RATIO:
        se = np.where(se < 1 / MAX_SE_RATIO, 0, np.where(se > MAX_SE_RATIO, math.inf, se))
    return Noise(se)
