"""Rendering the parameters that a message refers to as the flags of a command."""

from collections.abc import Mapping

import click

from meanwise._errors import Parameter, Reference, format_argument

DEFAULT_ALIASES = {"nan_policy": "--missing", "rng": "--seed"}
MISSING_BY_NAN_POLICY = {"omit": "drop-rows", "raise": "error"}


def format_flag(command: click.Command, aliases: Mapping[str, str], reference: Reference) -> str:
    """Return `reference` as it is written on the command line of `command`.

    A parameter is the option of the same name, unless `aliases` maps it to another flag or to a
    word such as ``FILE``. One that the command lacks keeps its Python form.
    """
    name = reference.name
    flag = {**DEFAULT_ALIASES, **aliases}.get(name, f"--{name.replace('_', '-')}")
    option = next((param for param in command.params if flag in param.opts), None)
    if option is None:
        return aliases.get(name) or format_argument(reference)
    if isinstance(reference, Parameter) or reference.value is ... or reference.value is True:
        return flag
    if reference.value is False:
        return option.secondary_opts[0] if option.secondary_opts else f"no {flag}"
    if reference.value is None:
        return f"no {flag}"
    value = MISSING_BY_NAN_POLICY[str(reference.value)] if name == "nan_policy" else reference.value
    return f"{flag} {_format_value(option, value)}"


def _format_value(option: click.Parameter, value: object) -> str:
    if isinstance(value, list | tuple):
        value = ",".join(map(str, value))
    if isinstance(value, str):
        is_word = value[:1].isalnum() and all(c.isalnum() or c in "-_.," for c in value)
        return value if is_word else repr(value)
    # An object, such as a prior, is the choice that starts its class name.
    choices = option.type.choices if isinstance(option.type, click.Choice) else ()
    class_name = type(value).__name__.lower()
    matches = [choice for choice in choices if class_name.startswith(choice.replace("-", ""))]
    return max(matches, key=len, default=str(value))
