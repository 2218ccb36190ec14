"""The priors. Each but the uniform one is a normal scale mixture, ``mu | s ~ N(target, s Q)``."""

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from meanwise._errors import InputError, InputTypeError, Option, Parameter
from meanwise._shrinkage.interfaces import Metric, Target
from meanwise._shrinkage.likelihoods.normal import NormalLikelihood
from meanwise._shrinkage.scale_mixture.fit import fit_scale_mixture
from meanwise._shrinkage.scale_mixture.posterior import ScaleMixturePosterior
from meanwise._typing import FloatArray
from meanwise._validation import validate_non_negative, validate_number, validate_positive

MAX_EXPONENT = 1e8


class ScalePrior:
    """Base of the priors of George, Liang and Xu. Implements `Prior` and `ScaleDensity`."""

    __slots__ = ()
    is_flat: ClassVar[bool] = False
    # Whether multiplying the metric by a constant leaves the posterior unchanged.
    is_scale_invariant: ClassVar[bool] = False

    if TYPE_CHECKING:  # A property in the base class would become the default of a field.

        @property
        def variance(self) -> float | None: ...

        @property
        def support(self) -> tuple[float, float]: ...

    @property
    def label(self) -> str:
        """The name of the prior in a title or a legend."""
        return type(self).__name__.lower()

    @property
    def exponent(self) -> float | None:
        return None

    @property
    def noise_power(self) -> float:
        # With this power, the rule tends to that of the uniform prior far from the target. With
        # the prior 1 / sigma it does not, and is not minimax.
        return 0.0 if self.exponent is None else 2 * (self.exponent - 1)

    def compute_log_density(self, log_scale: FloatArray) -> FloatArray:
        if self.exponent is None or self.exponent == 2:
            return log_scale
        return log_scale + (self.exponent - 2) * np.logaddexp(0, log_scale)

    def has_finite_marginal(self, dimension: int) -> bool:
        """For a user's density this is True, and the quadrature detects an infinite marginal."""
        return self.exponent is None or self.exponent < dimension / 2 + 1

    def validate_finite_marginal(self, dimension: int) -> None:
        if not self.has_finite_marginal(dimension):
            raise InputError(
                f"{self} has no finite marginal in {dimension} shrunk dimensions: that needs "
                f"a < {dimension / 2 + 1:g}. Use a lower a, a smaller target or ",
                Option("prior", Uniform()),
                ".",
            )

    def fit_posterior(
        self, likelihood: NormalLikelihood, targets: Sequence[Target], metrics: Sequence[Metric]
    ) -> ScaleMixturePosterior:
        return fit_scale_mixture(self, likelihood, () if self.is_flat else targets, metrics)


@dataclass(frozen=True, slots=True)
class Uniform(ScalePrior):
    """The flat prior: no shrinkage. Its rules are minimax, and inadmissible from 3 dimensions.

    Examples
    --------
    >>> import meanwise as mw
    >>> mw.shrink([1.0, 5.0, 3.0, 8.0], se=2.0, prior=mw.Uniform()).estimate
    array([1., 5., 3., 8.])
    """

    is_flat: ClassVar[bool] = True
    is_scale_invariant: ClassVar[bool] = True
    variance: ClassVar[None] = None
    support: ClassVar[tuple[float, float]] = (0.0, math.inf)


@dataclass(frozen=True, slots=True)
class Harmonic(ScalePrior):
    """Stein's prior ``|mu| ** (2 - q)`` in q >= 3 dimensions: the mixture that is flat in s.

    It has nothing to tune, and does not depend on the units of the data.

    Examples
    --------
    >>> import meanwise as mw
    >>> mw.shrink([1.0, 5.0, 3.0, 8.0], se=2.0, prior=mw.Harmonic()).estimate.round(2)
    array([1.45, 4.9 , 3.17, 7.48])
    """

    a: ClassVar[float] = 2.0
    exponent: ClassVar[float] = 2.0
    is_scale_invariant: ClassVar[bool] = True
    variance: ClassVar[None] = None
    support: ClassVar[tuple[float, float]] = (0.0, math.inf)


@dataclass(frozen=True, slots=True)
class Strawderman(ScalePrior):
    """The mixture ``mu | s ~ N(target, s * variance * I)`` with ``s ~ (1 + s) ** (a - 2)``.

    Parameters
    ----------
    a : float
        The prior is proper for ``a < 1`` and harmonic at ``a = 2``. In q dimensions the marginal
        is finite for ``a < q / 2 + 1``.
    variance : float, optional
        The factor v0 on the metric. By default the prior's scale is that of the noise.

    Examples
    --------
    >>> import meanwise as mw
    >>> x = [1.0, -2.0, 0.5, 3.0, -1.0]
    >>> mw.shrink(x, se=1.0, prior=mw.Strawderman(a=0.5), toward=0).guarantee.status
    'guaranteed'
    """

    a: float = 0.5
    variance: float | None = None
    support: ClassVar[tuple[float, float]] = (0.0, math.inf)

    def __post_init__(self) -> None:
        object.__setattr__(self, "a", validate_number("a", self.a))
        if not abs(self.a) <= MAX_EXPONENT:
            raise InputError(
                Parameter("a"), f" must be finite and within ±{MAX_EXPONENT:g}, not {self.a}."
            )
        if self.variance is not None:
            object.__setattr__(self, "variance", validate_positive("variance", self.variance))

    @property
    def exponent(self) -> float:
        return self.a

    @property
    def label(self) -> str:
        suffix = "" if self.variance is None else f", variance {self.variance:g}"
        return f"Strawderman, a = {self.a:g}{suffix}"


@dataclass(frozen=True, slots=True)
class ScaleMixture(ScalePrior):
    """The mixture ``mu | s ~ N(target, s * variance * I)`` with your own density for s.

    Parameters
    ----------
    log_density : callable
        Maps an array of s to the log of its density, up to a constant. It may be improper, and
        must be smooth and finite inside `support`.
    variance : float, optional
        As for `Strawderman`.
    support : (float, float)
        The range of s.

    Notes
    -----
    Where the noise level is estimated, its prior is ``1 / sigma``.

    Examples
    --------
    >>> import meanwise as mw
    >>> half_cauchy = mw.ScaleMixture(lambda s: -0.5 * np.log(s) - np.log1p(s))
    >>> mw.shrink([1.0, 5.0, 3.0, 8.0], se=2.0, prior=half_cauchy).estimate.round(1)
    array([2.9, 4.6, 3.7, 5.8])
    """

    log_density: Callable[[FloatArray], ArrayLike]
    _: KW_ONLY
    variance: float | None = None
    support: tuple[float, float] = (0.0, math.inf)
    label: ClassVar[str] = "user-defined density"

    def __post_init__(self) -> None:
        if not callable(self.log_density):
            raise InputTypeError(
                Parameter("log_density"), f" must be a function of s, not {self.log_density!r}."
            )
        if self.variance is not None:
            object.__setattr__(self, "variance", validate_positive("variance", self.variance))
        low, high = self.support
        if not validate_non_negative("support[0]", low) < validate_number("support[1]", high):
            raise InputError(
                Parameter("support"), f" must be (low, high) with low < high, not {self.support}."
            )
        object.__setattr__(self, "support", (float(low), float(high)))

    def compute_log_density(self, log_scale: FloatArray) -> FloatArray:
        with np.errstate(all="ignore"):
            values = np.asarray(self.log_density(np.exp(log_scale)), dtype=float)
        if not np.all(values < np.inf):
            raise InputError(
                Parameter("log_density"),
                " returned NaN or +infinity. It must be finite for s inside support; pass "
                "support=(low, high) if the density is 0 outside an interval.",
            )
        return log_scale + np.maximum(values, -1e300)


def validate_prior(prior: object, *, allows_auto: bool = False) -> ScalePrior:
    if not isinstance(prior, ScalePrior):
        raise InputTypeError(
            Parameter("prior"),
            f" must be {"'auto', " * allows_auto}mw.Harmonic(), mw.Strawderman(...), "
            f"mw.ScaleMixture(...) or mw.Uniform(), not {prior!r}.",
        )
    return prior
