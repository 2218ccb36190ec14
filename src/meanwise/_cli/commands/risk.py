"""`meanwise risk`."""

__lazy_modules__ = [
    "meanwise._cli.output",
    "meanwise._report.report",
    "meanwise._report.sections",
    "numpy",
]

from typing import Any

import click
import numpy as np

import meanwise as mw
from meanwise._cli import options
from meanwise._cli.base import Command
from meanwise._cli.output import CommandResult
from meanwise._report.report import Report
from meanwise._report.sections import LabelColumn, Section, ValueColumn

DEFAULT_DISTANCES = (0, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4)  # In units of the noise's norm.


@click.command(cls=Command)
@click.option("--dim", type=int, required=True, help="The number of quantities.")
@click.option(
    "--distance", type=options.NumberList(), help="The distance of the truth from the target."
)
@click.option(
    "--prior",
    type=click.Choice(options.PRIORS, case_sensitive=False),
    multiple=True,
    default=["harmonic"],
    show_default=True,
    help="Repeat it to compare priors.",
)
@options.add_prior_parameters
@click.option("--variance", default=1.0, show_default=True, help="The variance of the noise.")
@click.option(
    "--future-variance", type=float, help="The variance of the next observation.  [default: 1.0]"
)
@click.option(
    "--loss",
    type=click.Choice(["quadratic", "kl"], case_sensitive=False),
    help="By default the table has both, and the plot has the first.",
)
def risk(
    dim: int,
    distance: list[float] | None,
    prior: tuple[str, ...],
    a: float | None,
    prior_variance: float | None,
    variance: float,
    future_variance: float | None,
    loss: str | None,
) -> "CommandResult":
    """The exact risk of shrinking, compared with that of not shrinking.

    \b
    meanwise risk --dim 10 --prior harmonic --prior strawderman --plot risk.png
    """
    if loss == "quadratic" and future_variance is not None:
        raise click.UsageError("--future-variance does not apply to --loss quadratic.")
    future_variance = 1.0 if future_variance is None else future_variance
    priors = options.build_priors(prior, a, prior_variance)
    noise_norm = mw.risk.quadratic(mw.Uniform(), dim=dim, distance=0.0, variance=variance) ** 0.5
    distances = np.array(distance or [noise_norm * step for step in DEFAULT_DISTANCES])
    noise: dict[str, Any] = {"dim": dim, "variance": variance}
    future: dict[str, Any] = {"quadratic": {}, "kl": {"future_variance": future_variance}}

    table, facts = {"distance": np.tile(distances, len(priors))}, {**noise, **future["kl"]}
    for name in [loss] if loss else future:
        curve, settings = getattr(mw.risk, name), noise | future[name]
        table[name] = np.concatenate([curve(p, distance=distances, **settings) for p in priors])
        facts[f"minimax_{name}"] = minimax = float(curve(mw.Uniform(), distance=0.0, **settings))
        table[f"{name}_ratio"] = table[name] / minimax
    prior_names = [name for name in prior for _ in distances]
    columns = [ValueColumn(name, values, digits=4) for name, values in table.items()]
    report = Report(
        title=f"Risk of the Bayes rule in {dim:,} dimensions",
        keys={"prior": prior_names},
        table=table,
        facts=facts,
        sections=(Section([LabelColumn("prior", prior_names), *columns]),),
        method=("The risks are integrals over the data and the prior's scale, by quadrature.",),
        assumptions=("The noise is normal, with the same known variance in every dimension.",),
        notes=("Exact, for normal noise. The ratios are to the minimax risk of not shrinking.",),
    )
    grid = np.linspace(0, distances.max(), 61) if distance and distances.max() > 0 else None
    return CommandResult(
        report=report,
        draw=lambda: mw.risk.plot(
            priors, loss=loss or "quadratic", distance=grid, **noise, **future["kl"]
        ),
    )
