"""Errors, warnings and notes, built from text and references to options.

A reference renders as an argument in Python and as a flag in the command. Code branches on the
exception type or on `Note.code`, never on the text.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Self

MAX_QUOTED_LENGTH = 60
RANGE_MESSAGE = (
    "The values lie further apart than the largest float, about 1.8e308. "
    "Divide them by a constant, or omit any that stand for missing values."
)


class Parameter(NamedTuple):
    """The name of a parameter, as in "`confidence_level` must be a number"."""

    name: str


class Option(NamedTuple):
    """A parameter with a value, as in "pass `nan_policy='omit'`". `...` stands for any value."""

    name: str
    value: object = ...


type Reference = Parameter | Option
type MessagePart = str | Reference
type ReferenceFormatter = Callable[[Reference], str]


def format_argument(reference: Reference) -> str:
    """Return `reference` as it is written in a Python call."""
    if isinstance(reference, Parameter):
        return reference.name
    return f"{reference.name}={'...' if reference.value is ... else repr(reference.value)}"


def format_message(parts: Iterable[MessagePart], format_reference: ReferenceFormatter) -> str:
    """Concatenate `parts`, rendering each reference, also inside a `Note`."""

    def format_part(part: MessagePart) -> str:
        if isinstance(part, Note):
            return format_message(part.parts, format_reference)
        return part if isinstance(part, str) else format_reference(part)

    return "".join(map(format_part, parts))


class Note(str):
    """A sentence about a result or an input. As a `str`, it has the Python form of `parts`.

    Attributes
    ----------
    code : str
        A stable identifier of the kind of note, such as ``"rows_omitted"``.
    parts : tuple of str, Parameter and Option
    """

    __slots__ = ("code", "parts")
    code: str
    parts: tuple[MessagePart, ...]

    def __new__(cls, code: str, *parts: MessagePart) -> Self:
        note = super().__new__(cls, format_message(parts, format_argument))
        note.code, note.parts = code, parts
        return note

    def __getnewargs__(self) -> tuple[MessagePart, ...]:  # type: ignore[override]
        return (self.code, *self.parts)


class StructuredError(Exception):
    """An exception whose arguments are `MessagePart`s."""

    def __str__(self) -> str:
        return format_message(self.args, format_argument)


class InputError(StructuredError, ValueError):
    """An argument has an invalid value."""


class InputTypeError(StructuredError, TypeError):
    """An argument has an unsupported type."""


class MissingValueError(InputError):
    """The data contain NaN, infinity, a null, a masked value or a missing label."""


class FileError(InputError):
    """A file cannot be read as a table. Its `Option`s are arguments of `scan`."""

    def __str__(self) -> str:
        return format_message(self.args, lambda option: f"{format_argument(option)} to scan")


class InputWarning(StructuredError, UserWarning):
    """Part of the input was excluded, or was interpreted in a way that the caller should check."""


def format_quoted(text: str) -> str:
    """Return the `repr` of `text`, truncated to `MAX_QUOTED_LENGTH` characters."""
    return repr(text if len(text) <= MAX_QUOTED_LENGTH else text[:MAX_QUOTED_LENGTH] + "...")


def format_list(items: Sequence[str], limit: int = 12, total: int | None = None) -> str:
    """Join the first `limit` of `items`, which may themselves be the first of `total`."""
    total = total or len(items)
    suffix = f" and {total - limit:,} more" if total > limit else ""
    return ", ".join(items[:limit]) + suffix


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, in the plural unless `count` is 1."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
