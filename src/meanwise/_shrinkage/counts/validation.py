"""Validation of counts. Each error names the first invalid row."""

import numpy as np

from meanwise._data.labels import Labels
from meanwise._errors import InputError, MessagePart, MissingValueError, Parameter, format_quoted
from meanwise._typing import BoolArray, FloatArray

MAX_COUNT = 2.0**53


class InvalidRowError(InputError):
    """A row has an invalid count. The command replaces `row_index` by a location in the file."""

    row_index: int
    details: tuple[MessagePart, ...]


def validate_rows(
    is_valid: BoolArray, values: FloatArray, labels: Labels, *requirement: MessagePart
) -> None:
    """Raise an error with `requirement` and the first of `values` that is not valid."""
    if is_valid.all():
        return
    index, count = int(is_valid.argmin()), np.count_nonzero(~is_valid)
    label = "" if labels.names is None else f" ({format_quoted(str(labels.names[index]))})"
    details = (*requirement, f", but it is {values[index]:.15g} at ")
    suffix = f", and invalid in {count - 1:,} more rows." if count > 1 else "."
    if np.isnan(values[index]):
        raise MissingValueError(*details, f"index {index}{label}{suffix}")
    error = InvalidRowError(*details, f"index {index}{label}{suffix}")
    error.row_index, error.details = index, details
    raise error


def validate_counts(name: str, values: FloatArray, labels: Labels, *, is_integer: bool) -> None:
    if is_integer:
        is_valid = (values >= 0) & (values <= MAX_COUNT) & (values == np.floor(values))
        requirement = " must be a whole number from 0 to 2^53"
    else:
        is_valid, requirement = (values >= 0) & (values < np.inf), " must be finite, 0 or above"
    validate_rows(is_valid, values, labels, Parameter(name), requirement)
