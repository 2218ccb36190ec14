"""What is proved about a rule, from its prior and the geometry of its inputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from meanwise._errors import MessagePart, Note
from meanwise._report.report import Report, Result
from meanwise._shrinkage.likelihoods.noise import Noise
from meanwise._shrinkage.priors import ScalePrior

Status = Literal["guaranteed", "not guaranteed", "not minimax"]
Assessment = tuple[Status, str]

RELATIVE_TOLERANCE = 1e-8
MIN_DF = 6
KL_LOSS = "Kullback-Leibler loss of the joint density"
TOTAL_LOSS = "total squared error"


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class Guarantee(Result):
    """Whether a rule is minimax: never worse than no shrinkage, whatever the true values are.

    Every claim assumes normal noise of the stated size, and is about the total loss over all
    units, never about a single one.

    Attributes
    ----------
    status : {"guaranteed", "not guaranteed", "not minimax"}
    loss : str
        The loss that `status` refers to.
    reason : str
    dominates : bool or None
        Whether the risk is also strictly below that of no shrinkage. None where it is not known.
    admissible : bool or None
        None where it is not known.
    proper : bool or None
        Whether the prior integrates to 1. None for a user's own density.

    Examples
    --------
    >>> import meanwise as mw
    >>> g = mw.shrink([1.0, 5.0, 3.0], se=1.0, toward=0).guarantee
    >>> g.status, g.minimax, g.dominates, g.admissible, g.proper
    ('guaranteed', True, True, True, False)
    """

    status: Status
    loss: str
    reason: str
    dominates: bool | None = None
    admissible: bool | None = None
    proper: bool | None = False

    @property
    def minimax(self) -> bool | None:
        """True if proved, False if disproved, and None otherwise."""
        return {"guaranteed": True, "not minimax": False}.get(self.status)

    def __bool__(self) -> bool:
        return self.status == "guaranteed"

    def __str__(self) -> str:
        return str.__str__(self.to_note())

    def to_note(self) -> Note:
        """Return the sentence that ends a printed result."""
        claim = {
            "guaranteed": f"Proved {'better' if self.dominates else 'no worse'} than no shrinkage "
            f"(minimax) for {self.loss}",
            "not guaranteed": "Estimated, not proved",
            "not minimax": f"Not minimax for {self.loss}",
        }
        return Note("guarantee", f"{claim[self.status]}: ", self.reason)

    def build_report(self) -> Report:
        words = {True: "yes", False: "no", None: "unknown"}
        names = ("minimax", "dominates", "admissible", "proper")
        properties = {name: getattr(self, name) for name in names}
        return Report(
            title=self.to_note(),
            keys={"property": list(properties)},
            table={"holds": [words[value] for value in properties.values()]},
            facts={"status": self.status, "loss": self.loss},
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Geometry:
    """The relation between one component's metric Q and the weight matrix M of the loss.

    Attributes
    ----------
    dimension, flat : int
        Shrunk and flat directions.
    effective_dimension : float
        Trace over largest eigenvalue of ``Q^-1 M`` on the shrunk directions, or a bound above it.
    is_matched : bool
        Q is proportional to M.
    noise_ratio : float, optional
        Noise variance over v0, if Q and M are both proportional to the noise.
    is_loss_zero : bool
        M is 0 on the shrunk directions, so the prior does not affect the loss.
    """

    dimension: int
    flat: int
    effective_dimension: float
    is_matched: bool
    noise_ratio: float | None
    is_loss_zero: bool = False


def assess_guarantee(
    prior: ScalePrior,
    geometries: Sequence[Geometry],
    *,
    loss: str,
    df: float | None,
    is_prediction: bool,
    remedy: MessagePart,
    violated_assumption: str | None = None,
) -> Guarantee:
    """Return the guarantee of a rule. A `violated_assumption` excludes every proof."""
    first, a = geometries[0], prior.exponent
    if prior.is_flat:
        reason = "nothing is shrunk, so the risk is the constant that other rules must beat."
        admissible = None if df is not None else first.flat <= 2
        return Guarantee(
            status="guaranteed", loss=loss, reason=reason, dominates=False, admissible=admissible
        )
    flat = any(geometry.flat for geometry in geometries)
    proper = False if flat else None if a is None else a < 1
    status: Status = "not guaranteed"
    is_unaffected = df is None and all(geometry.is_loss_zero for geometry in geometries)
    if is_unaffected and violated_assumption is None:
        status, reason = (
            "guaranteed",
            "the prior has no effect here, so the risk equals that of no shrinkage.",
        )
    elif a is None:
        reason = (
            "nothing is proved for your own density. mw.risk.check_conditions tests it "
            "numerically, which is no proof."
        )
    elif violated_assumption is not None:
        reason = violated_assumption
    elif df is not None:
        status, reason = _assess_estimated_noise(a, geometries, df, is_prediction)
    elif len(geometries) > 1:
        status, reason = _assess_mixture(a, geometries)
    else:
        status, reason = _assess_single_component(a, first)
    # With known noise the gain is the mean of -4 Laplacian(sqrt m) / sqrt m >= 0. It is 0 only if
    # sqrt(m) is positive and harmonic, and thus constant.
    dominates = False if status == "not minimax" else None
    if status == "guaranteed" and df is None:
        dominates = not is_unaffected
    is_spherical = len(geometries) == 1 and not flat and first.noise_ratio is not None
    is_admissible = (
        df is None
        and violated_assumption is None
        and a is not None
        and (proper or (is_spherical and a <= 2))
    )
    return Guarantee(
        status=status,
        loss=loss,
        reason=Note("guarantee", reason, " ", remedy)
        if remedy and status != "guaranteed"
        else reason,
        dominates=dominates,
        admissible=True if is_admissible else None,
        proper=proper,
    )


def assess_estimated_prior(reason: str, future: Noise | None) -> Guarantee:
    """Return the guarantee of a rule whose prior was estimated from the data."""
    loss = TOTAL_LOSS if future is None else KL_LOSS
    return Guarantee(status="not guaranteed", loss=loss, reason=reason, proper=None)


def assess_plug_in(is_raw: bool) -> Guarantee:
    if is_raw:
        reason = "the predictive density of the uniform prior has lower risk everywhere."
        return Guarantee(
            status="not minimax", loss=KL_LOSS, reason=reason, dominates=False, admissible=False
        )
    reason = "it ignores the uncertainty of the estimate."
    return Guarantee(status="not guaranteed", loss=KL_LOSS, reason=reason)


def _is_superharmonic(a: float, geometry: Geometry) -> bool:
    return (geometry.is_matched and a == 2) or (geometry.noise_ratio is not None and a >= 2)


def _assess_single_component(a: float, geometry: Geometry) -> Assessment:
    if _is_superharmonic(a, geometry):
        return "guaranteed", "the marginal is superharmonic in the metric of this loss."
    required_dimension = geometry.dimension / 2 + 3 - a
    if geometry.effective_dimension < required_dimension * (1 - RELATIVE_TOLERANCE):
        return "not minimax", (
            f"the loss has at most {geometry.effective_dimension:.3g} effective dimensions where "
            f"this prior needs {required_dimension:g}, so far from the target it does worse than "
            "no shrinkage."
        )
    if geometry.noise_ratio is None:
        return "not guaranteed", "no proof covers this prior and metric with this loss."
    if geometry.noise_ratio <= 1 + RELATIVE_TOLERANCE:
        return "guaranteed", "the square root of the marginal is superharmonic."
    return "not guaranteed", "the proof needs the prior's variance to be at least the noise's."


def _assess_mixture(a: float, geometries: Sequence[Geometry]) -> Assessment:
    if all(_is_superharmonic(a, geometry) for geometry in geometries):
        return "guaranteed", "each component's marginal is superharmonic, and so is their sum."
    return "not guaranteed", "no proof covers this mixture."


def _assess_estimated_noise(
    a: float, geometries: Sequence[Geometry], df: float, is_prediction: bool
) -> Assessment:
    geometry = geometries[0]
    if a == 2 and len(geometries) == 1 and geometry.noise_ratio is not None:
        if not is_prediction and df < MIN_DF:
            return "not minimax", f"the noise has {df:g} degrees of freedom, and needs {MIN_DF}."
        # In estimation, the flat directions are returned as observed and say nothing about sigma.
        if not (geometry.flat and is_prediction):
            return "guaranteed", "the harmonic prior is minimax with an estimated noise level too."
    return "not guaranteed", (
        "with an estimated noise level, the proof covers only the harmonic prior with a metric "
        "and a loss that follow the noise, and for prediction only a point target."
    )
