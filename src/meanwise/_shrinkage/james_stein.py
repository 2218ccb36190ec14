"""The positive-part James-Stein estimator, as the classical baseline."""

__lazy_modules__ = ["meanwise._shrinkage.plot"]

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from meanwise._data.labels import Labels
from meanwise._errors import InputError, Parameter
from meanwise._report.report import Report, Result
from meanwise._shrinkage.likelihoods.normal import NormalLikelihood
from meanwise._shrinkage.plot import plot_arrows
from meanwise._shrinkage.problem import format_dimension_note
from meanwise._shrinkage.scale_mixture.projection import Projection
from meanwise._shrinkage.targets import build_targets
from meanwise._shrinkage.text import build_james_stein_report, get_key_name, get_value_name
from meanwise._typing import FloatArray

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, slots=True, kw_only=True, eq=False, repr=False)
class JamesStein(Result):
    """James-Stein estimates.

    Attributes
    ----------
    estimate, raw : array of shape (p,)
    kept : float
        The fraction of each distance from the target that remains, from 0 to 1.
    """

    estimate: Any
    raw: Any
    kept: float
    _estimate: FloatArray
    _raw: FloatArray
    _se: FloatArray
    _labels: Labels
    _value_name: str
    _key_name: str
    _notes: tuple[str, ...]

    def build_report(self) -> Report:
        keys, library = (
            {"unit": self._labels.get_names_or_indices(len(self._raw))},
            self._labels.library,
        )
        return build_james_stein_report(
            keys, self._raw, self._se, self._estimate, self.kept, self._notes, library
        )

    def plot(self, *, ax: "Axes | None" = None) -> "Axes":
        """Draw an arrow from each raw value to its estimate, and return the axes."""
        names, title = self._labels.get_names_or_indices(len(self._raw)), "James-Stein estimates"
        return plot_arrows(
            names,
            self._raw,
            self._estimate,
            self._se,
            title=title,
            value_name=self._value_name,
            key_name=self._key_name,
            ax=ax,
        )


def james_stein(
    x: object, *, se: object, toward: object = "mean", names: object = None
) -> JamesStein:
    """Shrink every estimate toward the target by one common factor.

    Parameters
    ----------
    x, se, names
        As for `shrink`.
    toward : "mean", "trend", number, array or Subspace
        A target with free coefficients is fitted with weights ``1 / se**2``.

    Notes
    -----
    The factor kept is ``max(0, 1 - (q - 2) / sum((x - target)**2 / se**2))``, where q counts the
    dimensions beyond the target. For q >= 3 the rule is minimax for squared error in units of se.

    Examples
    --------
    >>> james_stein([1.0, 3.0, 5.0, 7.0, 9.0], se=2.0).estimate
    array([1.8, 3.4, 5. , 6.6, 8.2])
    """
    likelihood = NormalLikelihood.from_arguments(x, se=se, names=names)
    target, *others = build_targets(toward, likelihood)
    if others:
        raise InputError(
            Parameter("toward"), " must be one target in james_stein. For a Mixture, use mw.shrink."
        )
    raw, noise_se = likelihood.raw, likelihood.noise.se
    dimension, estimate, kept = likelihood.informative_count - len(target.basis), raw, 1.0
    notes: tuple[str, ...] = (format_dimension_note(target.name, max(dimension, 0)),)
    if dimension >= 3:
        projection = Projection(likelihood.x, noise_se, target.basis, target.offset)
        squares = float(projection.compute_squares()[0])
        kept, notes = 1 - (dimension - 2) / max(squares, dimension - 2), ()
        retained = np.where(noise_se == math.inf, 0.0, kept)
        shrunk = projection.fitted + retained * (likelihood.x - projection.fitted)
        estimate = np.where(noise_se == 0, raw, shrunk * likelihood.scale_factor)
    labels = likelihood.labels
    return JamesStein(
        estimate=labels.wrap_values(estimate),
        raw=labels.wrap_values(raw),
        kept=kept,
        _estimate=estimate,
        _raw=raw,
        _se=likelihood.se,
        _value_name=get_value_name(x),
        _key_name=get_key_name(x, names),
        _labels=labels,
        _notes=notes,
    )
