"""What to shrink toward: a point, the common mean, a trend, a subspace, or a mixture of them."""

import math
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np

from meanwise._data.alignment import (
    align_to_labels,
    broadcast_per_unit,
    to_float_array,
    validate_elements,
    validate_finite,
)
from meanwise._errors import InputError, InputTypeError, Parameter
from meanwise._math.qr import compute_r_factor
from meanwise._shrinkage.interfaces import Target
from meanwise._shrinkage.likelihoods.normal import NormalLikelihood
from meanwise._shrinkage.scale_mixture.spectral import RANK_TOLERANCE, compute_numerical_rank
from meanwise._typing import FloatArray
from meanwise._validation import validate_choice


@dataclass(frozen=True, slots=True, eq=False)
class Subspace:
    """The target ``offset + basis @ coefficients``, with a flat prior on the coefficients.

    Parameters
    ----------
    basis : array or frame of shape (p, k)
        One covariate per column. No constant is added. The columns may be dependent.
    offset : float or array of shape (p,)

    Examples
    --------
    >>> import meanwise as mw
    >>> line = mw.Subspace(np.column_stack([np.ones(6), np.arange(6)]))
    >>> mw.shrink([0.0, 2.0, 1.0, 4.0, 3.0, 5.0], se=1.0, toward=line).estimate.round(1)
    array([0.1, 1.7, 1.4, 3.6, 3.3, 4.9])
    """

    basis: Any
    offset: Any = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "basis", deepcopy(self.basis))
        object.__setattr__(self, "offset", deepcopy(self.offset))


@dataclass(frozen=True, slots=True, eq=False)
class Mixture:
    """Several targets at once. The data weigh them, so the best one does most of the shrinking.

    Parameters
    ----------
    targets : sequence
        Anything that `toward` accepts. They must not be chosen by looking at x.
    weights : sequence of float, optional
        Equal by default. The data leave them as they are when each target fits as well as it
        would if it were true.

    Examples
    --------
    >>> import meanwise as mw
    >>> s = mw.shrink([9.0, 11.0, 10.5, 9.5, 10.0], se=1.0, toward=mw.Mixture([0.0, 10.0]))
    >>> s.target_weights.round(2)
    array([0., 1.])
    """

    targets: Sequence[Any]
    weights: Any = None

    def __post_init__(self) -> None:
        if isinstance(self.targets, str) or not hasattr(self.targets, "__len__"):
            raise InputTypeError(
                Parameter("targets"), f" must be a list of targets, not {self.targets!r}."
            )
        if not len(self.targets):
            raise InputError(Parameter("targets"), " is empty. Give a Mixture at least one target.")
        object.__setattr__(self, "targets", tuple(map(deepcopy, self.targets)))
        self.normalize_weights()
        if self.weights is not None:
            object.__setattr__(
                self, "weights", tuple(to_float_array("weights", self.weights).tolist())
            )

    def normalize_weights(self) -> FloatArray:
        """Return the weights, scaled to sum to 1."""
        size = len(self.targets)
        weights = np.ones(size) if self.weights is None else to_float_array("weights", self.weights)
        if weights.shape != (size,):
            raise InputError(
                Parameter("weights"), f" must have one value per target, shape ({size},)."
            )
        validate_elements(
            "weights", (weights >= 0) & (weights < math.inf), weights, "finite, 0 or above"
        )
        if not weights.any():
            raise InputError(Parameter("weights"), " are all 0. At least one must be above 0.")
        return weights / weights.sum()


def build_targets(
    toward: object, likelihood: NormalLikelihood, prior_weight: float = 1.0
) -> list[Target]:
    """Return the targets that the argument `toward` describes, in working units."""
    size = likelihood.size
    if isinstance(toward, Mixture):
        return [
            target
            for member, weight in zip(toward.targets, toward.normalize_weights(), strict=True)
            for target in build_targets(member, likelihood, prior_weight * weight)
        ]
    if isinstance(toward, str):
        if validate_choice("toward", toward, ("auto", "mean", "trend")) != "trend":
            return [Target("the common mean", np.ones((1, size)), 0.0, prior_weight)]
        covariate = likelihood.trend_covariate
        basis = np.stack(
            [np.ones(size), covariate / covariate.max()] if covariate.any() else [np.ones(size)]
        )
        return [Target("a trend in precision", basis, 0.0, prior_weight, exchangeability=0.0)]
    if isinstance(toward, Subspace):
        basis = _reduce_basis(_validate_basis(toward.basis, likelihood).T, likelihood)
        offset = _validate_point("offset", toward.offset, likelihood)
        return [Target(f"a subspace of dimension {len(basis)}", basis, offset, prior_weight)]
    point = _validate_point("toward", toward, likelihood)
    name = f"{point[0] * likelihood.scale_factor:g}" if np.isscalar(toward) else "the given point"
    return [Target(name, np.empty((0, size)), point, prior_weight)]


def _validate_point(name: str, value: object, likelihood: NormalLikelihood) -> FloatArray:
    point = broadcast_per_unit(name, value, likelihood.input_labels, likelihood.size)
    return validate_finite(name, point) / likelihood.scale_factor


def _validate_basis(basis: object, likelihood: NormalLikelihood) -> FloatArray:
    size = likelihood.size
    columns = validate_finite("basis", align_to_labels("basis", basis, likelihood.input_labels))
    if not columns.size:
        return np.empty((size, 0))
    if columns.ndim not in (1, 2) or len(columns) != size:
        raise InputError(
            Parameter("basis"),
            f" must have a row per estimate, shape ({size}, k), not {columns.shape}.",
        )
    return columns.reshape(size, -1)


def _reduce_basis(basis: FloatArray, likelihood: NormalLikelihood) -> FloatArray:
    """Return rows with the span of `basis` that are orthonormal on the informative units."""
    magnitudes = np.abs(basis).max(axis=1, initial=0)
    basis = basis[magnitudes > 0] / magnitudes[magnitudes > 0, None]
    r_factor = compute_r_factor(basis[:, likelihood.informative].T)
    if not r_factor.size:
        return basis[:0]
    _, singular, right = np.linalg.svd(r_factor, full_matrices=False)
    rank = compute_numerical_rank(singular)
    reduced = right[:rank] @ basis
    if np.abs(basis - right[:rank].T @ reduced).max() > 1e3 * RANK_TOLERANCE * singular[0]:
        raise InputError(
            Parameter("basis"),
            " has a direction that is non-zero only for units with zero or infinite se, so the "
            "target is unidentified. Exclude those units or that column.",
        )
    return reduced / singular[:rank, None]
