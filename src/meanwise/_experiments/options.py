"""The options that `compare`, `compare_arms` and `ComparisonAccumulator` share."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

from meanwise._data.missing import MissingPolicy, validate_nan_policy
from meanwise._data.sources.base import RowValues
from meanwise._errors import InputError, InputTypeError, Parameter, format_list
from meanwise._experiments.hypothesis import ALTERNATIVES
from meanwise._experiments.multiple_testing import CORRECTIONS
from meanwise._validation import (
    validate_choice,
    validate_contamination,
    validate_count,
    validate_number,
    validate_positive,
    validate_probability,
)

type ColumnNames = Hashable | Sequence[Hashable]
# One value for every metric, or values by metric name.
type PerMetric[T] = T | Mapping[Hashable, T]
# Shares by arm, or the shares of the treatment and the control.
type Allocation = Mapping[Hashable, float] | tuple[float, float]

HORIZON_OPTIONS = ("max_units", "planned_units")


class ComparisonOptions(TypedDict, total=False):
    """The keyword arguments, as the docstring of `compare` describes them."""

    metrics: ColumnNames | None
    ratios: Mapping[Any, tuple[Hashable, Hashable]] | None
    covariates: PerMetric[ColumnNames] | None
    unit: RowValues
    weights: RowValues
    segments: RowValues
    cap: PerMetric[float] | None
    cap_quantile: PerMetric[float] | None
    contamination: str | float
    alternative: str
    null_value: PerMetric[float]
    max_units: int | None
    planned_units: int | None
    allocation: Allocation | None
    confidence_level: float
    correction: str
    nan_policy: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    """Validated `ComparisonOptions`. `horizon` is the name and value of the sequential option."""

    metrics: tuple[Hashable, ...] | None = None
    ratios: Mapping[Hashable, tuple[Hashable, ...]] | None = None
    covariates: PerMetric[tuple[Hashable, ...]] | None = None
    unit: RowValues = None
    weights: RowValues = None
    segments: RowValues = None
    cap: PerMetric[float] | None = None
    cap_quantile: PerMetric[float] | None = None
    exclude_outliers: bool = True
    alternative: str = "two-sided"
    null_value: PerMetric[float] = 0.0
    horizon: tuple[str, int] | None = None
    allocation: Allocation | None = None
    confidence_level: float = 0.95
    correction: str = "holm"
    policy: MissingPolicy = MissingPolicy.RAISE

    @property
    def per_metric_options(self) -> dict[str, Mapping[Hashable, Any]]:
        """The options that were given by metric name."""
        names = ("covariates", "cap", "cap_quantile", "null_value")
        return {name: value for name in names if type(value := getattr(self, name)) is dict}


def validate_options(options: Mapping[str, Any]) -> Options:
    fields: dict[str, Any] = {}
    for name, value in options.items():
        if name not in ComparisonOptions.__annotations__:
            known = format_list(list(ComparisonOptions.__annotations__), 20)
            raise InputTypeError(
                f"{name} is not an option of a comparison. The options are {known}."
            )
        if name == "nan_policy":
            fields["policy"] = validate_nan_policy(value)
        elif name == "contamination":
            fields["exclude_outliers"] = _should_exclude_outliers(value)
        elif name in ("alternative", "correction"):
            choices = ALTERNATIVES if name == "alternative" else tuple(CORRECTIONS)
            fields[name] = validate_choice(name, value, choices)
        elif name == "confidence_level":
            fields[name] = validate_probability(name, value)
        elif value is not None and name in HORIZON_OPTIONS:
            if "horizon" in fields:
                raise InputError(
                    Parameter("max_units"), " and ", Parameter("planned_units"),
                    " select different sequential tests. Pass one of them.",
                )  # fmt: skip
            fields["horizon"] = name, validate_count(name, value, minimum=2)
        elif value is not None:
            fields[name] = _VALIDATORS[name](name, value) if name in _VALIDATORS else value
    return Options(**fields)


def validate_allocation(name: str, allocation: Any) -> Allocation:
    if hasattr(allocation, "items") and len(allocation) > 1:
        return {arm: validate_positive(name, share) for arm, share in allocation.items()}
    if hasattr(allocation, "items") or len(shares := _to_tuple(allocation)) != 2:
        raise InputError(
            Parameter(name),
            f" is {allocation!r:.60}. Pass the shares of the treatment and the control, such as "
            "(1, 9), or a mapping from each arm to its share.",
        )
    return validate_positive(name, shares[0]), validate_positive(name, shares[1])


def validate_finite(name: str, value: object) -> float:
    if not math.isfinite(number := validate_number(name, value)):
        raise InputError(Parameter(name), f" must be a finite number, not {value}.")
    return number


def _should_exclude_outliers(contamination: object) -> bool:
    if fraction := validate_contamination(contamination):
        raise InputError(
            Parameter("contamination"),
            f" is {fraction:g}, but a comparison takes only 'auto', or 0 to exclude no rows.",
        )
    return fraction is None


def _to_tuple(names: Any) -> tuple[Any, ...]:
    return tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)


def _validate_names(name: str, value: Any) -> tuple[Hashable, ...]:
    names = _to_tuple(value)
    if not all(isinstance(item, Hashable) and not isinstance(item, float) for item in names):
        raise InputTypeError(
            Parameter(name),
            f" takes the names of columns, or their indices in an array, not {value!r:.60}.",
        )
    return tuple(dict.fromkeys(names))


def _validate_ratios(name: str, ratios: Any) -> dict[Hashable, tuple[Hashable, ...]]:
    if isinstance(ratios, Mapping):
        pairs = {metric: _validate_names(name, parts) for metric, parts in ratios.items()}
        if all(len(parts) == 2 for parts in pairs.values()):
            return pairs
    raise InputError(
        Parameter(name),
        f" is {ratios!r:.60}. Pass a mapping from each ratio's name to two columns, such as "
        "{'ctr': ('clicks', 'views')}.",
    )


def _validate_cap(name: str, value: object) -> float:
    return math.inf if validate_number(name, value) == math.inf else validate_finite(name, value)


def _build_per_metric_validator[T](
    validate: Callable[[str, Any], T],
) -> Callable[[str, Any], PerMetric[T]]:
    def validate_each(name: str, value: Any) -> PerMetric[T]:
        if hasattr(value, "items"):
            return {metric: validate(name, item) for metric, item in value.items()}
        return validate(name, value)

    return validate_each


_VALIDATORS: dict[str, Callable[[str, Any], object]] = {
    "metrics": _validate_names,
    "ratios": _validate_ratios,
    "covariates": _build_per_metric_validator(_validate_names),
    "cap": _build_per_metric_validator(_validate_cap),
    "cap_quantile": _build_per_metric_validator(validate_probability),
    "null_value": _build_per_metric_validator(validate_finite),
    "allocation": validate_allocation,
}
