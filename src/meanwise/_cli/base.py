"""The classes of all subcommands: argument checks, output options and one-line errors."""

__lazy_modules__ = ["meanwise._cli.output"]

import shlex
import warnings
from collections import Counter
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import click

from meanwise._cli.flags import format_flag
from meanwise._cli.options import FORMATS, build_read_options
from meanwise._cli.output import OutputWriter
from meanwise._errors import Note, ReferenceFormatter, StructuredError, format_message
from meanwise._report.escaping import escape_control_characters

REPORTED_ERRORS = (ValueError, TypeError, ArithmeticError, ModuleNotFoundError, OSError)
INTERRUPTED_STATUS = 130


class InputFile(NamedTuple):
    """The FILE argument, and the options of `scan` that describe it."""

    path: str
    read_options: Mapping[str, Any]


class Command(click.Command):
    """A command whose function returns a `CommandResult`.

    Parameters
    ----------
    plots : bool
        Whether the command has `--plot`.
    aliases : mapping of str to str
        For messages, the flag or word of each library parameter that has another name in this
        command, such as ``{"x": "--estimate"}``.
    """

    def __init__(
        self,
        *args: Any,
        plots: bool = True,
        aliases: Mapping[str, str] | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(*args, **settings)
        self.format_reference: ReferenceFormatter = partial(format_flag, self, aliases or {})
        path_type = click.Path(dir_okay=False, readable=False, path_type=Path)
        self.params += [
            click.Option(
                ["--format"],
                type=click.Choice(FORMATS, case_sensitive=False),
                help="By default, the format of the suffix of --output, or a table.",
            ),
            click.Option(["--output", "-o"], type=path_type, help="Write the result to this file."),
        ]
        if plots:
            help = "Draw the result in this .png, .svg or .pdf file."
            self.params.append(click.Option(["--plot"], type=path_type, help=help))

    def parse_args(self, context: click.Context, args: list[str]) -> list[str]:
        context.meta["command_line"] = shlex.join(["meanwise", str(self.name), *args])
        if not context.resilient_parsing:
            self._reject_repeated_options(context, args)
        return super().parse_args(context, args)

    def invoke(self, context: click.Context) -> None:
        try:
            options = (context.params.pop(name, None) for name in ("format", "output", "plot"))
            context.obj = writer = OutputWriter(*options)
            with warnings.catch_warnings(record=True) as caught:
                result = super().invoke(context)
                writer.write_result(
                    result,
                    warnings=[_to_note(warning.message) for warning in caught],
                    command_line=context.meta["command_line"],
                    format_reference=self.format_reference,
                )
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            raise click.exceptions.Exit(INTERRUPTED_STATUS) from None
        except BrokenPipeError:
            raise
        except MemoryError as error:
            message = "There is not enough memory for this input. Select fewer columns."
            raise click.ClickException(message) from error
        except REPORTED_ERRORS as error:
            message = format_message([_to_note(error)], self.format_reference)
            raise click.ClickException(escape_control_characters(message)) from error

    def _reject_repeated_options(self, context: click.Context, args: list[str]) -> None:
        """click keeps only the last value of a repeated option, unless it has `multiple`."""
        _, _, occurrences = self.make_parser(context).parse_args(list(args))
        counts = Counter(option.name for option in occurrences)
        for option in occurrences:
            if (count := counts[option.name]) > 1 and not option.multiple and not option.is_eager:
                flags = " or ".join([option.opts[0], *option.secondary_opts])
                context.fail(f"{flags} is given {count} times, but takes one value. Give it once.")


class FileCommand(Command):
    """A command with the options that describe a file.

    Its function declares the argument `file`, and receives an `InputFile`, or None if the argument
    is optional and absent. Words that follow the value of `--columns` are further columns.
    """

    allow_extra_args = True

    def __init__(self, *args: Any, params: list[click.Parameter], **settings: Any) -> None:
        self._read_options = build_read_options()
        super().__init__(*args, params=[*params, *self._read_options], **settings)

    def parse_args(self, context: click.Context, args: list[str]) -> list[str]:
        column_words = _find_words_after_columns(args)
        extra_words, params = super().parse_args(context, args), context.params
        if extra_words:
            words = [params["file"], *extra_words]
            is_file_last = words[0] in column_words and not _is_input_path(words[0])
            params["file"] = words.pop(-1 if is_file_last else 0)
            if unexpected := list(Counter(words) - Counter(column_words)):
                context.fail(
                    f"Unexpected {unexpected[0]!r}. Give one FILE, or put several in a directory. "
                    "Separate the names of a list with commas."
                )
            params["columns"] += tuple(words)
        values = {str(option.name): params.pop(str(option.name)) for option in self._read_options}
        if params["file"] is not None:
            params["file"] = InputFile(params["file"], values)
        elif given := [opt for opt in self._read_options if values[str(opt.name)] is not None]:
            context.fail(f"{given[0].opts[0]} describes FILE, but no FILE is given.")
        context.args = []
        return []


def _find_words_after_columns(args: list[str]) -> list[str]:
    """Return the words between the value of `--columns` and the next option."""
    words, is_in_list = [], False
    for previous, word in zip(["", *args], args, strict=False):
        if previous == "--columns" or word.startswith("--columns="):
            is_in_list = True
        elif word.startswith("-") and word != "-":
            is_in_list = False
        elif is_in_list:
            words.append(word)
    return words


def _is_input_path(word: str) -> bool:
    return word == "-" or Path(word).exists()


def _to_note(exception: Exception | str) -> Note:
    parts = exception.args if isinstance(exception, StructuredError) else [str(exception)]
    return Note(type(exception).__name__, *parts)
