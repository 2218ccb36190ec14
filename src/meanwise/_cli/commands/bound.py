"""`meanwise bound`."""

__lazy_modules__ = [
    "meanwise._bounds.fixed",
    "meanwise._cli.output",
    "meanwise._report.report",
    "meanwise._report.sections",
]

from dataclasses import asdict
from typing import Any

import click

import meanwise as mw
from meanwise._bounds.fixed import compute_sample_mean_radius
from meanwise._cli import options
from meanwise._cli.base import Command
from meanwise._cli.output import CommandResult
from meanwise._report.report import Report
from meanwise._report.sections import Column, CountColumn, LabelColumn, Section, ValueColumn
from meanwise._validation import validate_count

METHOD = (
    "The radius is a proved bound on the Euclidean error of a clipped mean. It depends only on "
    "the number of rows, the stated moments and the failure probability, not on any data."
)
ASSUMPTIONS = (
    "The rows are independent and have the same distribution.",
    "The stated moment bounds are true, and were known before the data were seen.",
)


@click.command(cls=Command, plots=False, aliases=options.MOMENT_ALIASES)
@options.add_moments
@click.option("--n", "-n", type=options.NumberList(), help="Find the radius for this many rows.")
@click.option("--radius", type=options.NumberList(), help="Find the row count for this radius.")
@click.option(
    "--delta", default=0.05, show_default=True, help="The probability that the radius may fail."
)
@click.option("--n-columns", type=int, help="The number of columns. With 1, the radius is smaller.")
@click.option(
    "--anytime", is_flag=True, help="Give the radius that holds at all row counts at once."
)
def bound(
    n: list[float] | None,
    radius: list[float] | None,
    delta: float,
    n_columns: int | None,
    anytime: bool,
    **moment_arguments: float | None,
) -> "CommandResult":
    """The proved radius for n rows, or the row count that a radius requires.

    \b
    meanwise bound --total-variance 100 --max-variance 1 --n 100000 --radius 0.05
    """
    if (moments := options.build_moments(**moment_arguments)) is None:
        raise click.UsageError("Give --total-variance, or --moment-order and --moment-bound.")
    if not (n or radius):
        raise click.UsageError("Give --n, --radius or both.")
    settings: dict[str, Any] = {"delta": delta, "n_columns": n_columns, "anytime": anytime}
    row_counts = [validate_count("n", count) for count in n or ()]
    given = ["n"] * len(row_counts) + ["radius"] * len(radius or ())
    row_counts += [mw.bounds.sample_size(target, moments, **settings) for target in radius or ()]
    radii = [mw.bounds.radius(count, moments, **settings) for count in row_counts]
    baseline_radii = [
        compute_sample_mean_radius(count, moments, delta, n_columns) for count in row_counts
    ]
    scope = " at any row count" * anytime
    notes = [
        "The radius bounds the Euclidean error of meanwise's mean with these moments, on "
        "independent rows. The sample mean's is Chebyshev's or Markov's bound, at one fixed n."
    ]
    if float("inf") in radii:
        notes.append("An infinite radius means that no bound is proved for so few rows.")
    columns: list[Column] = [
        LabelColumn("given", given),
        CountColumn("n", row_counts),
        ValueColumn("radius", radii, digits=4),
        ValueColumn("sample mean's radius", baseline_radii, digits=4),
    ]
    report = Report(
        title=f"Proved radius of the mean, which fails{scope} with probability at most {delta:g}",
        keys={"given": given},
        table={"n": row_counts, "radius": radii, "chebyshev_radius": baseline_radii},
        facts=asdict(moments) | settings,
        sections=(Section(columns),),
        notes=tuple(notes),
        method=(METHOD,),
        assumptions=ASSUMPTIONS,
    )
    return CommandResult(report=report)
