"""The projection of independent units onto a target, which all diagonal metrics share."""

import numpy as np

from meanwise._math.qr import compute_r_factor
from meanwise._shrinkage.likelihoods.noise import Noise, find_informative_units
from meanwise._typing import FloatArray, RowSelector


class Projection:
    """The precision-weighted fit of a batch of vectors on ``offset + span(basis)``.

    Parameters
    ----------
    x : ndarray of shape (p,) or (b, p)
    se : ndarray of shape (p,)
    basis : ndarray of shape (j, p)
        Independent on the informative units.

    Attributes
    ----------
    basis : ndarray of shape (j, p)
        The same span, orthonormal once divided by `se`. `half_log_det` is the change in volume.
    fitted : ndarray of shape (p,)
        The fit, for a single vector.
    directions, errors : ndarray of shape (j, n) and (b, n)
        The basis and the residuals over `se`, on the n informative units.
    """

    def __init__(
        self, x: FloatArray, se: FloatArray, basis: FloatArray, offset: FloatArray | float
    ) -> None:
        self.x, self.se, self.informative = x, se, find_informative_units(se)
        informative_se = se[self.informative]
        self.informative_count, self.half_log_det = len(informative_se), 0.0
        # Two passes, because one very precise unit causes cancellation in the first.
        for _ in range(min(len(basis), 2)):
            r_factor = _compute_row_r_factor(basis[:, self.informative] / informative_se)
            basis = basis / r_factor if len(basis) == 1 else np.linalg.inv(r_factor.T) @ basis
            self.half_log_det += float(np.log(np.abs(r_factor.diagonal())).sum())
        self.basis, self.directions = basis, basis[:, self.informative] / informative_se
        self.errors = np.atleast_2d(x - offset)[:, self.informative] / informative_se
        coefficients = np.zeros(len(basis))
        for _ in range(2 if len(basis) else 0):
            step = self.errors @ self.directions.T
            self.errors -= np.dot(step, self.directions)
            coefficients += step[0]
        self.fitted = offset + np.dot(coefficients, basis)

    def compute_squares(self) -> FloatArray:
        return np.square(self.errors).sum(axis=1)

    def compute_products(self, rows: RowSelector) -> FloatArray:
        """Return per unit: 1, the squared errors, and directions times directions and errors."""
        directions, errors = self.directions[:, rows], self.errors[:, rows]
        pairs = directions[:, None] * np.concatenate([directions, errors])
        size = errors.shape[1]
        return np.concatenate([np.ones((1, size)), errors * errors, pairs.reshape(-1, size)])

    def merge_future(self, future: Noise, y: FloatArray) -> "Projection":
        """Return the projection of the precision-weighted mean of x and each row of y."""
        with np.errstate(divide="ignore"):
            future_weight = 1 / (1 + (future.se / self.se) ** 2)
        residuals = (self.x - self.fitted) + future_weight * (y - self.x)
        return Projection(residuals, future.se * np.sqrt(future_weight), self.basis, 0.0)


def _compute_row_r_factor(rows: FloatArray) -> FloatArray:
    return np.sqrt(rows @ rows.T) if len(rows) == 1 else compute_r_factor(rows.T)
