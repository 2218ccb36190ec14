"""`meanwise plan`."""

__lazy_modules__ = ["meanwise._cli.column_sets", "meanwise._cli.columns", "meanwise._cli.output"]

from typing import Any

import click

import meanwise as mw
from meanwise._cli import metric_options, options
from meanwise._cli.base import FileCommand, InputFile
from meanwise._cli.column_sets import analyze_columns
from meanwise._cli.columns import open_table
from meanwise._cli.output import CommandResult

# A sequential plan names the option of `compare` that goes with it.
ALIASES = {**metric_options.ALIASES, "max_units": "--max-units", "planned_units": "--planned-units"}
FILE_FLAGS = (
    *("columns", "ratios", "covariates", "unit", "weights"),
    *("cap", "cap_quantile", "contamination"),
)


@click.command(cls=FileCommand, plots=False, aliases=ALIASES)
@click.argument("file", required=False)
@click.option("--mean", type=float, help="The metric's mean, in place of FILE.")
@click.option(
    "--sd", type=float, help="The metric's standard deviation per unit, in place of FILE."
)
@click.option(
    "--rate", type=float, help="The rate of a metric of zeros and ones, in place of FILE."
)
@click.option("--effect", type=float, help="The difference to detect.")
@click.option("--relative-effect", type=float, help="The lift to detect: 0.05 is 5%.")
@click.option("--n-units", type=int, metavar="N", help="The units in both arms together.")
@click.option("--power", type=float, help="The chance to detect the effect.  [default: 0.8]")
@options.add_confidence_level
@metric_options.add_alternative
@click.option(
    "--allocation",
    default="1,1",
    show_default=True,
    metavar="TREATMENT,CONTROL",
    help="The shares of the arms.",
)
@click.option(
    "--n-comparisons",
    default=1,
    show_default=True,
    metavar="N",
    help="The number of arms times metrics.",
)
@click.option(
    "--sequential",
    type=click.Choice(["max-units", "planned-units"]),
    callback=lambda _context, _option, value: value and value.replace("-", "_"),
    help="Plan for the sequential test of this option of compare.",
)
@metric_options.add_metric_options
@options.add_missing("drop-rows", "error")
def plan(file: InputFile | None, allocation: str, missing: str, **flags: Any) -> "CommandResult":
    """The units, the detectable effect or the power of an experiment, whichever is omitted.

    FILE holds historical rows of the metric.

    \b
    meanwise plan --rate 0.05 --relative-effect 0.1
    meanwise plan last_month.csv --columns revenue --n-units 50000
    """
    settings = {name: value for name, value in flags.items() if name not in FILE_FLAGS}
    settings["allocation"] = metric_options.parse_allocation(allocation)
    if file is None:
        if given := [name for name in FILE_FLAGS if flags[name]]:
            flag = f"--{given[0].replace('_', '-')}"
            raise click.UsageError(f"{flag} describes FILE, but no FILE is given.")
        return CommandResult(report=mw.plan_experiment(**settings).build_report())
    with open_table(file) as table:
        arguments = metric_options.resolve_metric_arguments(table, flags, {})
        results = analyze_columns(
            table,
            arguments.requested_columns,
            arguments.roles,
            lambda data: mw.plan_experiment(
                data, **arguments.build_options(data.numeric), **settings
            ),
            missing=missing,
            non_negative=arguments.roles.get_names("weights"),
        )
        return CommandResult(report=results.sets[0].result.build_report(), inputs=results.inputs)
