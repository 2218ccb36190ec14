"""The result of `plan_experiment`."""

from dataclasses import dataclass, fields

from meanwise._experiments.planning.baseline import Baseline
from meanwise._experiments.planning.text import build_plan_report
from meanwise._report.report import Report, Result


@dataclass(frozen=True, slots=True, kw_only=True, eq=False, repr=False)
class ExperimentPlan(Result):
    """The size, the effect and the power of a comparison of one treatment with the control.

    Attributes
    ----------
    n_units, n_treatment, n_control : int
        The units in both arms together, and in each.
    effect, relative_effect : float
        The difference that is detected with probability `power`, and that over the magnitude of
        `mean`. The second is NaN if the mean is 0 or unknown.
    power : float
    mean, sd : float
        The control's mean, and its standard deviation per unit after any covariates.
    confidence_level, alternative, n_comparisons, sequential
    """

    n_units: int
    n_treatment: int
    n_control: int
    effect: float
    relative_effect: float
    power: float
    mean: float
    sd: float
    confidence_level: float
    alternative: str
    n_comparisons: int
    sequential: str | None
    _baseline: Baseline

    def build_report(self) -> Report:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return build_plan_report(values.pop("_baseline"), values)
