"""Validation of scalar arguments. Each error names the parameter, its value and the valid range."""

__lazy_modules__ = ["numpy"]

import math
from collections.abc import Collection
from importlib import import_module
from numbers import Integral
from types import ModuleType
from typing import Any

import numpy as np

from meanwise._errors import InputError, InputTypeError, Parameter
from meanwise._typing import Seed


def validate_number(name: str, value: Any) -> float:
    if isinstance(value, float):
        return float(value)
    if not isinstance(value, str | bytes | bool):
        try:
            return float(value)
        except (TypeError, ValueError):
            pass
    raise InputTypeError(Parameter(name), f" must be one real number, not {value!r}.")


def validate_positive(name: str, value: object, *, allow_inf: bool = False) -> float:
    number = validate_number(name, value)
    if not (number > 0 and (allow_inf or number < math.inf)):
        expected = "a number" if allow_inf else "a finite number"
        raise InputError(Parameter(name), f" must be {expected} above 0, not {value}.")
    return number


def validate_non_negative(name: str, value: object) -> float:
    number = validate_number(name, value)
    if not 0 <= number < math.inf:
        raise InputError(Parameter(name), f" must be a finite number, 0 or above, not {value}.")
    return number


def validate_probability(name: str, value: object) -> float:
    number = validate_number(name, value)
    if not 0 < number < 1:
        hint = f" For {number:g}%, pass {number / 100:g}." if 1 < number < 100 else ""
        raise InputError(Parameter(name), f" must lie strictly between 0 and 1, not {value}.{hint}")
    return number


def validate_count(name: str, value: Any, *, minimum: int = 1) -> int:
    is_integer = isinstance(value, Integral) or validate_number(name, value).is_integer()
    if not is_integer or value < minimum:
        raise InputError(
            Parameter(name), f" must be a whole number, {minimum} or above, not {value}."
        )
    return int(value)


def validate_choice(name: str, value: object, choices: Collection[str]) -> str:
    if not (isinstance(value, str) and value in choices):
        expected = ", ".join(map(repr, choices))
        raise InputError(Parameter(name), f" must be one of {expected}, not {value!r}.")
    return value


def validate_rng(rng: Seed) -> "np.random.Generator":
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        error_type = InputTypeError if isinstance(error, TypeError) else InputError
        raise error_type(
            Parameter("rng"),
            f" is {rng!r:.60}. Pass a whole number, 0 or above, or a numpy.random.Generator.",
        ) from None


def validate_contamination(contamination: object) -> float | None:
    """Return the stated fraction of corrupt rows, or None for ``"auto"``."""
    if isinstance(contamination, str) and contamination == "auto":
        return None
    if not isinstance(contamination, str):
        fraction = validate_number("contamination", contamination)
        if 0 <= fraction < 0.5:
            return fraction
    raise InputError(
        Parameter("contamination"),
        f" must be 'auto' or a fraction in [0, 0.5), not {contamination!r}.",
    )


def import_extra(module: str, extra: str) -> ModuleType:
    """Import the optional dependency `module`, or raise an error that names `extra`."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {module.partition('.')[0]}, which is not installed. Install meanwise "
            f"with its '{extra}' extra: in a clone, run pip install '.[{extra}]'."
        ) from error
