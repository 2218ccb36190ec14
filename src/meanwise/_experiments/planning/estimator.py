"""The sample size, the detectable effect or the power of an experiment."""

import math
import warnings
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np
from scipy import special

from meanwise._data.sources.base import RowValues
from meanwise._data.sources.registry import RowData
from meanwise._errors import InputError, InputWarning, Option, Parameter
from meanwise._experiments.hypothesis import ALTERNATIVES, compute_tail_probability
from meanwise._experiments.options import (
    HORIZON_OPTIONS,
    ColumnNames,
    validate_allocation,
    validate_finite,
)
from meanwise._experiments.planning.baseline import Baseline, build_baseline
from meanwise._experiments.planning.result import ExperimentPlan
from meanwise._experiments.roots import MAX_LOGARITHM, find_positive_root
from meanwise._experiments.sequential import Boundary
from meanwise._typing import FloatArray
from meanwise._validation import validate_choice, validate_count, validate_probability

DEFAULT_POWER = 0.8
MIN_ARM_SIZE = 2

type Number = FloatArray | float


class PowerModel(NamedTuple):
    """The normal approximation to the test. Effects are in units of the baseline's `sd`.

    With `is_scaled`, the treatment multiplies the values, and so their standard deviation.
    """

    baseline: Baseline
    critical_value: float
    is_scaled: bool

    def compute_power_score(self, effect: Number, treatment: Number, control: Number) -> Number:
        """Return the normal score of the power with arms of `treatment` and `control` units."""
        mean, sd, skewness, is_rate = self.baseline[:4]
        variance_ratio: Number = 1.0
        if is_rate:
            rate = np.clip(mean + effect * sd, 0, 1)
            variance_ratio = rate * (1 - rate) / sd**2
        elif self.is_scaled:
            variance_ratio = (1 + effect * sd / mean) ** 2
        stderr = np.sqrt(variance_ratio / treatment + 1 / control)
        slope = np.clip(-np.sign(effect) * skewness * (1 / treatment - 1 / control), 0, stderr)
        half = self.critical_value * slope / 2
        return (np.abs(effect) - self.critical_value * (half + np.hypot(half, stderr))) / stderr


def plan_experiment(
    x: RowData = None,
    *,
    mean: float | None = None,
    sd: float | None = None,
    rate: float | None = None,
    effect: float | None = None,
    relative_effect: float | None = None,
    n_units: int | None = None,
    power: float | None = None,
    confidence_level: float = 0.95,
    alternative: str = "two-sided",
    allocation: tuple[float, float] = (1, 1),
    n_comparisons: int = 1,
    sequential: str | None = None,
    metrics: ColumnNames | None = None,
    ratios: Mapping[Hashable, tuple[Hashable, Hashable]] | None = None,
    covariates: ColumnNames | None = None,
    unit: RowValues = None,
    weights: RowValues = None,
    cap: float | None = None,
    cap_quantile: float | None = None,
    contamination: str | float | None = None,
    nan_policy: str | None = None,
) -> ExperimentPlan:
    """Solve for whichever of the effect, `n_units` and `power` is omitted.

    Parameters
    ----------
    x : array, data frame or file, optional
        Historical rows of one metric. Pass this, `sd` or `rate`.
    mean, sd : float, optional
        The metric's mean and standard deviation per unit. Only `relative_effect` needs `mean`.
    rate : float, optional
        The control's rate, for a metric of zeros and ones.
    effect, relative_effect : float, optional
        The difference to detect, or the lift: 0.05 multiplies the values by 1.05.
    n_units : int, optional
        The units in the treatment and the control together.
    power : float, optional
        By default 0.8, unless both the effect and `n_units` are given.
    confidence_level, alternative
        As for `compare`.
    allocation : (treatment share, control share)
    n_comparisons : int
        The number of arms times metrics. The significance level is divided by it.
    sequential : {"max_units", "planned_units"}, optional
        Plan for that sequential test, whose option then takes the value `n_units`.
    metrics, ratios, covariates, unit, weights, cap, cap_quantile, contamination, nan_policy
        As for `compare`. They define the metric in `x`.

    Returns
    -------
    ExperimentPlan

    Notes
    -----
    The plan uses a normal approximation to the test of `compare`, including its allowance for
    skewness in unequal arms. See docs/methods/experiments.md.

    Examples
    --------
    >>> plan_experiment(sd=1, effect=0.1).n_units
    3140
    >>> round(plan_experiment(rate=0.05, relative_effect=0.1, n_units=50_000).power, 2)
    0.71
    """
    level = validate_probability("confidence_level", confidence_level)
    alternative = validate_choice("alternative", alternative, ALTERNATIVES)
    comparison_count = validate_count("n_comparisons", n_comparisons)
    boundary = None
    if sequential is not None:
        boundary = Boundary(validate_choice("sequential", sequential, HORIZON_OPTIONS), 1.0)
    tail_probability = compute_tail_probability(
        (1 - level) / comparison_count, alternative, boundary
    )
    shares = _validate_shares(allocation)
    has_effect = effect is not None or relative_effect is not None
    if (has_effect and None not in (n_units, power)) or not (has_effect or n_units is not None):
        raise InputError(
            "Pass ", Parameter("effect"), " or ", Parameter("relative_effect"),
            " to find the units, ", Parameter("n_units"), " to find the effect, or both without ",
            Parameter("power"), " to find the power.",
        )  # fmt: skip
    target = _validate_power(DEFAULT_POWER if power is None else power, tail_probability)
    metric_options = {
        "metrics": metrics, "ratios": ratios, "covariates": covariates, "unit": unit,
        "weights": weights, "cap": cap, "cap_quantile": cap_quantile,
        "contamination": contamination, "nan_policy": nan_policy,
    }  # fmt: skip
    given = {name: value for name, value in metric_options.items() if value is not None}
    baseline = build_baseline(x, mean, sd, rate, given)
    for note in baseline.warnings:
        warnings.warn(InputWarning(*note.parts), stacklevel=2)
    model = PowerModel(
        baseline, -float(special.ndtri(tail_probability)), relative_effect is not None
    )

    if has_effect:
        effect = _resolve_effect(effect, relative_effect, baseline, alternative)
    if n_units is None:
        assert effect is not None
        sizes, power = _solve_arm_sizes(model, effect / baseline.sd, shares, target), target
    else:
        total = validate_count("n_units", n_units, minimum=2 * MIN_ARM_SIZE)
        treatment_count = min(max(round(total * shares[0]), MIN_ARM_SIZE), total - MIN_ARM_SIZE)
        sizes = treatment_count, total - treatment_count
        if effect is None:
            effect, power = _solve_effect(model, sizes, alternative, target), target
        else:
            power = float(special.ndtr(model.compute_power_score(effect / baseline.sd, *sizes)))
    return ExperimentPlan(
        n_units=sum(sizes),
        n_treatment=sizes[0],
        n_control=sizes[1],
        effect=effect,
        relative_effect=effect / abs(baseline.mean) if baseline.mean else math.nan,
        power=power,
        mean=baseline.mean,
        sd=baseline.sd,
        confidence_level=level,
        alternative=alternative,
        n_comparisons=comparison_count,
        sequential=sequential,
        _baseline=baseline,
    )


def _validate_shares(allocation: object) -> tuple[float, float]:
    shares = validate_allocation("allocation", allocation)
    if isinstance(shares, Mapping):
        raise InputError(
            Parameter("allocation"),
            " takes the shares of one treatment and the control, such as (1, 9), in a plan.",
        )
    return shares[0] / sum(shares), shares[1] / sum(shares)


def _validate_power(power: float, tail_probability: float) -> float:
    if (power := validate_probability("power", power)) <= tail_probability:
        raise InputError(
            Parameter("power"),
            f" is {power:g}, which the test has without any effect. Pass more than "
            f"{tail_probability:.3g}.",
        )
    return power


def _resolve_effect(
    effect: float | None, relative_effect: float | None, baseline: Baseline, alternative: str
) -> float:
    name = "effect" if relative_effect is None else "relative_effect"
    if relative_effect is None:
        effect = value = validate_finite(name, effect)
    elif effect is not None:
        raise InputError("Pass only one of ", Parameter("effect"), " and ", Parameter(name), ".")
    elif not abs(baseline.mean) > 0:
        raise InputError(
            Parameter(name), " needs a ", Parameter("mean"), " other than 0. Pass one, or ",
            Option("effect"), ".",
        )  # fmt: skip
    else:
        value = validate_finite(name, relative_effect)
        effect = value * abs(baseline.mean)
    if effect == 0 or alternative == ("greater" if effect < 0 else "less"):
        expected = {"greater": "above", "less": "below"}.get(alternative, "other than")
        raise InputError(
            Parameter(name), f" is {value:g}, but ", Option("alternative", alternative),
            f" detects only effects {expected} 0.",
        )  # fmt: skip
    if baseline.is_rate and not 0 <= baseline.mean + effect <= 1:
        raise InputError(
            Parameter(name),
            f" is {value:g}, which gives the rate {baseline.mean + effect:g}. Keep that in [0, 1].",
        )
    return effect


def _solve_arm_sizes(
    model: PowerModel, effect: float, shares: tuple[float, float], power: float
) -> tuple[int, int]:
    def compute_gap(total: FloatArray) -> FloatArray:
        return model.compute_power_score(
            effect, total * shares[0], total * shares[1]
        ) - special.ndtri(power)

    if math.log(total := float(find_positive_root(compute_gap))) > MAX_LOGARITHM - 7:
        raise InputError(
            f"An effect of {effect:.3g} standard deviations needs over 1e18 units. Increase ",
            Parameter("effect"),
            ".",
        )
    total = max(total, MIN_ARM_SIZE / min(shares))
    return math.ceil(total * shares[0]), math.ceil(total * shares[1])


def _solve_effect(
    model: PowerModel, sizes: tuple[int, int], alternative: str, power: float
) -> float:
    sign, baseline = -1.0 if alternative == "less" else 1.0, model.baseline

    def compute_gap(magnitude: FloatArray) -> FloatArray:
        return model.compute_power_score(sign * magnitude, *sizes) - special.ndtri(power)

    effect = sign * float(find_positive_root(compute_gap)) * baseline.sd
    if baseline.is_rate and not 0 <= baseline.mean + effect <= 1:
        raise InputError(
            f"No {'lower' if sign < 0 else 'higher'} rate than {baseline.mean:g} is detected with "
            f"a power of {power:g} in {sum(sizes):,} units. Increase ",
            Parameter("n_units"),
            ".",
        )
    return effect
