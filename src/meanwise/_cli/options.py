"""Options that several commands share."""

__lazy_modules__ = [
    "meanwise._bounds.moments",
    "meanwise._shrinkage.priors",
]

from collections.abc import Callable, Sequence
from typing import Any

import click

from meanwise._bounds.moments import MomentBound, Moments, NormMoment
from meanwise._shrinkage.priors import Harmonic, ScalePrior, Strawderman, Uniform
from meanwise._validation import validate_positive, validate_probability

FORMATS = ("table", "csv", "json", "html", "markdown")
PRIORS = ("harmonic", "strawderman", "uniform")
DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
MOMENT_ALIASES = {
    "moments": "--total-variance",
    "order": "--moment-order",
    "bound": "--moment-bound",
}
MISSING_POLICY_HELP = {
    "skip": "'skip' uses each column's other rows",
    "drop-rows": "'drop-rows' excludes the whole row",
    "error": "'error' stops",
}

type Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class NumberList(click.ParamType):
    """One number, or several separated by commas."""

    name = "number,..."

    def convert(
        self, value: str, param: click.Parameter | None, context: click.Context | None
    ) -> list[float]:
        try:
            return [float(item) for item in value.split(",")]
        except ValueError:
            self.fail(f"{value!r} is not a list of numbers separated by commas.", param, context)


def combine_decorators(*decorators: Decorator) -> Decorator:
    def decorate_function(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate_function


def build_callback(validate: Callable[[str, object], float]) -> Callable[..., float | None]:
    """Return a callback that applies a function of `_validation`, under the name of the flag."""

    def validate_option(_: click.Context, option: click.Parameter, value: object) -> float | None:
        try:
            return None if value is None else validate(option.opts[0], value)
        except ValueError as error:
            raise click.UsageError(str(error)) from None

    return validate_option


def build_read_options() -> list[click.Option]:
    """Return the options of `scan`, which every `FileCommand` has."""
    return [
        click.Option(
            ["--delimiter"],
            metavar="CHARACTER",
            callback=lambda _context, _option, value: DELIMITER_NAMES.get(value, value),
            help="The field delimiter, or 'tab'. By default, this and the next six are detected.",
        ),
        click.Option(["--decimal"], type=click.Choice([".", ","]), help="The decimal separator."),
        click.Option(["--encoding"], metavar="NAME", help="The text encoding, such as cp1251."),
        click.Option(["--header/--no-header"], default=None, help="Whether there is a header row."),
        click.Option(
            ["--skip-rows"], type=int, metavar="N", help="The number of rows above the table."
        ),
        click.Option(
            ["--totals"], type=click.Choice(["drop", "keep"]), help="What to do with totals rows."
        ),
        click.Option(["--sheet"], metavar="NAME", help="The sheet of a workbook."),
    ]


add_confidence_level = click.option(
    "--confidence-level",
    default=0.95,
    show_default=True,
    callback=build_callback(validate_probability),
    help="The level of the intervals.",
)

add_similar_labels = click.option(
    "--similar-labels",
    type=click.Choice(["merge", "keep"]),
    help="Whether labels such as North and NORTH are the same label.",
)

add_weights = click.option("--weights", metavar="COLUMN", help="The weight of each row.")

add_categorical = click.option(
    "--categorical", multiple=True, metavar="NAME,...", help="Treat these numbers as labels."
)

add_prior_parameters = combine_decorators(
    click.option("--a", type=float, help="The exponent of Strawderman's prior.  [default: 0.5]"),
    click.option(
        "--prior-variance",
        type=float,
        callback=build_callback(validate_positive),
        help="The base variance of Strawderman's prior.",
    ),
)

add_prior = combine_decorators(
    click.option(
        "--prior",
        type=click.Choice(PRIORS, case_sensitive=False),
        default="harmonic",
        show_default=True,
        help="The uniform prior does not shrink.",
    ),
    add_prior_parameters,
)


def add_metric(*extra_choices: str) -> Decorator:
    return click.option(
        "--metric",
        type=click.Choice(["auto", "equal", "noise", *extra_choices], case_sensitive=False),
        default="auto",
        show_default=True,
        help="The shape of the prior's covariance.",
    )


def add_columns(help: str = "The columns to average. By default, every numeric one.") -> Decorator:
    return click.option("--columns", multiple=True, metavar="NAME,...", help=help)


def add_missing(*choices: str) -> Decorator:
    """Return the decorator for `--missing`. The first of `choices` is the default."""
    return click.option(
        "--missing",
        type=click.Choice(choices),
        default=choices[0],
        show_default=True,
        help=f"At a missing value, {', '.join(MISSING_POLICY_HELP[name] for name in choices)}.",
    )


add_moments = combine_decorators(
    click.option(
        "--total-variance",
        type=float,
        metavar="T",
        help="A bound, known in advance, on the sum of the columns' variances.",
    ),
    click.option(
        "--max-variance",
        type=float,
        metavar="V",
        help="A bound on the variance in any one direction.  [default: T]",
    ),
    click.option(
        "--moment-order",
        type=float,
        metavar="P",
        help="For an infinite variance: the order, in (1, 2], of --moment-bound.",
    ),
    click.option(
        "--moment-bound",
        type=float,
        metavar="T",
        help="A bound, known in advance, on the mean of |row - mean|^P.",
    ),
)


def build_moments(
    total_variance: float | None,
    max_variance: float | None,
    moment_order: float | None,
    moment_bound: float | None,
) -> "MomentBound | None":
    """Return the bound that the options of `add_moments` state, or None if none is given."""
    if total_variance is None and max_variance is not None:
        raise click.UsageError("--max-variance requires --total-variance.")
    if moment_order is None and moment_bound is None:
        return None if total_variance is None else Moments(total_variance, max_variance)
    if moment_order is None or moment_bound is None:
        raise click.UsageError("--moment-order and --moment-bound must be given together.")
    if total_variance is not None:
        raise click.UsageError("Give --total-variance or --moment-bound, not both.")
    return NormMoment(moment_order, moment_bound)


def build_priors(
    names: Sequence[str], a: float | None, variance: float | None
) -> list["ScalePrior"]:
    """Return the priors that `--prior`, `--a` and `--prior-variance` describe."""
    given = {"a": a, "variance": variance}
    parameters: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if parameters and "strawderman" not in names:
        raise click.UsageError("--a and --prior-variance require --prior strawderman.")
    classes: dict[str, Callable[[], ScalePrior]] = {"harmonic": Harmonic, "uniform": Uniform}
    return [Strawderman(**parameters) if n == "strawderman" else classes[n]() for n in names]
