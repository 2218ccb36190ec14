"""The likelihood of the prior's scale s. Every model is reduced to this one form."""

__lazy_modules__ = ["scipy.linalg.lapack"]

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from meanwise._typing import FloatArray, RowSelector

TINY = 1e-300
MIN_PIVOT_RATIO = 1e-16
MIN_LAPACK_SIZE = 16


class ScaleFit(NamedTuple):
    """The model at each of K scales, for G groups, j flat directions and a batch of b."""

    shrinkage_factors: FloatArray  # (G, K): B = 1 / (1 + s * ratio)
    squares: FloatArray  # (b, K): T, the weighted residual sum of squares
    half_log_det: FloatArray | float  # (K,): log det(Gram matrix of the flat directions) / 2
    whitener: FloatArray | None  # (K, j, j): the inverse of its Cholesky factor
    scores: FloatArray | None  # (K, j, b): the flat coefficients are whitener' scores

    def select_nodes(self, nodes: RowSelector) -> "ScaleFit":
        factors, squares = self.shrinkage_factors[:, nodes], self.squares[:, nodes]
        if self.whitener is None or self.scores is None:
            return ScaleFit(factors, squares, 0.0, None, None)
        half_log_det = np.asarray(self.half_log_det)[nodes]
        return ScaleFit(factors, squares, half_log_det, self.whitener[nodes], self.scores[nodes])


def concatenate_fits(fits: Sequence[ScaleFit]) -> ScaleFit:
    factors, squares, *flat = zip(*fits, strict=True)
    rest = (0.0, None, None) if fits[0].whitener is None else map(np.concatenate, flat)
    return ScaleFit(np.concatenate(factors, axis=1), np.concatenate(squares, axis=1), *rest)


def multiply_scales(scale: FloatArray, variances: FloatArray) -> FloatArray:
    """Return `variances` (n,) at each `scale` (K,), or the sums for shapes (m, n) and (K, m)."""
    return scale[:, None] * variances if scale.ndim == 1 else scale @ variances


@dataclass(slots=True, kw_only=True, eq=False)
class Evidence:
    """Independent coordinates ``r ~ N(flat part, sigma^2 (1 + s * ratio))``, summed in groups.

    With B and T as in `ScaleFit`, and S the residual, the likelihood of s and sigma is::

        exp(log_constant) (2 pi sigma^2)^(-size/2) prod(B)^(1/2) det(Gram)^(-1/2)
            * exp(-(S + T) / (2 sigma^2))

    Attributes
    ----------
    ratios, counts : ndarray of shape (G,)
        Prior variance over noise variance at s = 1, and the number of coordinates with it. For a
        prior variance of m terms, `ratios` has shape (m, G) and each s is a vector.
    squares : ndarray of shape (G, b)
        Sum of the squared coordinates, for each member of a batch of data sets.
    gram, cross : ndarray of shape (j, j, G) and (j, b, G), optional
        Products of the flat directions, with themselves and with the data.
    dimension : int
        Coordinates less flat directions.
    residual_df : float
        Further degrees of freedom that hold only noise; `size` is ``dimension + residual_df``.
    residual_squares : ndarray of shape (b,)
        Their sum of squares, S.
    noise_power : float, optional
        The c of the prior ``sigma ** (c - 1)``. None if sigma is known to be 1.
    is_expected : bool
        Replace T by its expectation on the target.
    """

    ratios: FloatArray
    counts: FloatArray
    squares: FloatArray
    dimension: int
    residual_df: float
    residual_squares: FloatArray
    noise_power: float | None
    gram: FloatArray | None = None
    cross: FloatArray | None = None
    log_constant: float = 0.0
    is_expected: bool = False

    @property
    def df(self) -> float:
        """Degrees of freedom of the Student t distributions given s; infinite if sigma is known."""
        if self.noise_power is None:
            return math.inf
        return self.dimension + self.residual_df - self.noise_power

    @property
    def is_saturated(self) -> bool:
        """Whether only the prior distinguishes the noise from the signal."""
        return self.noise_power is not None and self.residual_df == 0

    def select_members(self, member_slice: slice) -> "Evidence":
        cross = None if self.cross is None else self.cross[:, member_slice]
        return replace(
            self,
            squares=self.squares[:, member_slice],
            residual_squares=self.residual_squares[member_slice],
            cross=cross,
        )

    def build_expected_evidence(self) -> "Evidence":
        """Return the evidence of data that fit the target as well as expected if it is true."""
        if (self.ratios == self.ratios[0]).all():
            counts = np.array([float(self.dimension)])
            self = replace(self, ratios=self.ratios[:1], counts=counts, gram=None, cross=None)
        return replace(
            self,
            squares=self.counts[:, None],
            residual_df=0,
            residual_squares=np.zeros(1),
            noise_power=None,
            is_expected=True,
        )

    def evaluate_scales(self, scale: FloatArray) -> ScaleFit:
        return self.evaluate_ratios(multiply_scales(scale, self.ratios))

    def evaluate_ratios(self, scaled_ratios: FloatArray) -> ScaleFit:
        """Return the fit at K values of ``s * ratios``, of shape (K, G)."""
        factors = (1 / (1 + scaled_ratios)).T
        squares = self.squares.T @ factors
        if self.gram is None or self.cross is None:
            return ScaleFit(factors, squares, 0.0, None, None)
        gram = _contract_groups(self.gram, factors)
        whitener = _invert_cholesky_factors(gram, MIN_PIVOT_RATIO * gram.diagonal(0, 1, 2))
        half_log_det = -np.einsum("ki->k", np.log(whitener.diagonal(0, 1, 2)))
        scores = whitener @ _contract_groups(self.cross, factors)
        if self.is_expected:
            squared_gram = _contract_groups(self.gram, factors * factors)
            squares -= np.einsum("kij,kij->k", whitener @ squared_gram, whitener)
        else:
            squares -= np.einsum("kib,kib->bk", scores, scores)
        return ScaleFit(factors, np.maximum(squares, 0), half_log_det, whitener, scores)

    def compute_log_likelihood(self, fit: ScaleFit) -> FloatArray:
        """Return the terms that depend on s, with an unknown sigma integrated out: (b, K)."""
        log_volume = 0.5 * (self.counts @ np.log(fit.shrinkage_factors)) - fit.half_log_det
        if self.noise_power is None:
            return log_volume - 0.5 * fit.squares
        return log_volume - 0.5 * self.df * np.log(
            fit.squares + (self.residual_squares[:, None] + TINY)
        )

    def compute_log_factor(self) -> FloatArray | float:
        """Return the terms of the log likelihood that do not depend on s."""
        constant = self.log_constant - 0.5 * (self.dimension + self.residual_df) * math.log(
            2 * math.pi
        )
        if self.noise_power is None:
            return constant - 0.5 * self.residual_squares
        return constant + math.lgamma(self.df / 2) + (self.df / 2 - 1) * math.log(2)

    def compute_noise_variance(self, fit: ScaleFit) -> FloatArray | float:
        """Return the factor that converts variances given s to squared Student t scales."""
        if self.noise_power is None:
            return 1.0
        return (self.residual_squares[0] + fit.squares[0]) / self.df

    def compute_log_likelihood_change(self, log_scale: FloatArray, anchor: float) -> FloatArray:
        """Return the log likelihood less its value at `anchor`, without cancellation.

        It requires known sigma and no flat directions.
        """
        factors = 1 / (1 + self.ratios[:, None] * np.exp(log_scale))
        anchored = self.ratios[:, None] * math.exp(anchor)
        relative = -anchored * factors * np.expm1(log_scale - anchor)
        logs = np.where(
            relative > -0.5, np.log1p(np.maximum(relative, -0.5)), np.log(factors * (1 + anchored))
        )
        return 0.5 * (self.counts @ logs - self.squares[:, 0] @ (relative / (1 + anchored)))


def _contract_groups(table: FloatArray, factors: FloatArray) -> FloatArray:
    """Return the sums of `table`, of shape (i, j, G), weighted by `factors`: shape (K, i, j)."""
    return (factors.T @ table.reshape(-1, len(factors)).T).reshape(-1, *table.shape[:2])


def _invert_cholesky_factors(gram: FloatArray, min_pivots: FloatArray) -> FloatArray:
    """Return the inverse Cholesky factors of `gram`, of shape (K, j, j)."""
    if gram.shape[1] < MIN_LAPACK_SIZE:
        return _invert_factors_recursively(gram, min_pivots)
    inverse, is_valid = np.empty(gram.shape), np.zeros(len(gram), dtype=bool)
    for k, matrix in enumerate(gram):
        factor, status = dpotrf(matrix.T)
        if not status and (factor.diagonal() ** 2 >= min_pivots[k]).all():
            inverse[k], is_valid[k] = dtrtri(factor, overwrite_c=True)[0].T, True
    if not is_valid.all():
        inverse[~is_valid] = _invert_factors_recursively(gram[~is_valid], min_pivots[~is_valid])
    return inverse


def _invert_factors_recursively(gram: FloatArray, min_pivots: FloatArray) -> FloatArray:
    """Unlike LAPACK, this is vectorized over K and replaces a pivot below `min_pivots`."""
    size, half = gram.shape[1], gram.shape[1] // 2
    if size == 1:
        return 1 / np.sqrt(np.maximum(gram, min_pivots[:, :, None]))
    inverse = np.zeros(gram.shape)
    leading = _invert_factors_recursively(gram[:, :half, :half], min_pivots[:, :half])
    coupling = gram[:, half:, :half] @ leading.mT
    schur_complement = gram[:, half:, half:] - coupling @ coupling.mT
    trailing = _invert_factors_recursively(schur_complement, min_pivots[:, half:])
    inverse[:, :half, :half], inverse[:, half:, half:] = leading, trailing
    inverse[:, half:, :half] = -trailing @ (coupling @ leading)
    return inverse
