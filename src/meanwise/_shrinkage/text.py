"""The reports of shrinkage results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from meanwise._errors import Note, format_count
from meanwise._report.numbers import format_level
from meanwise._report.report import Report, build_label_columns
from meanwise._report.sections import (
    Column,
    CountColumn,
    IntervalColumn,
    Labels,
    RankColumn,
    Section,
    ValueColumn,
)
from meanwise._shrinkage.distribution import ScaledDistribution
from meanwise._shrinkage.guarantees.rules import Guarantee
from meanwise._shrinkage.interfaces import Target
from meanwise._typing import FloatArray, IndexArray, IntArray, RealArray

MAX_LISTED_TARGETS = 2
MIN_LISTED_WEIGHT = 0.05
MIN_DISPLAYED_LFSR = 0.001  # If every sign is this certain and the same, P(> 0) is not displayed.
SIZE_COLUMNS = ("successes", "trials", "events", "exposure")

SCALE_MIXTURE_METHOD = (
    "Each estimate is the posterior mean of the unit's true value. The true values have a normal "
    "prior around the target, whose variance is integrated out (George, Liang and Xu)."
)
ADAPTIVE_METHOD = (
    "Finite mixture priors are also fitted, by penalized maximum likelihood. They replace the "
    "single prior to the extent that they fit better, after a penalty for their degrees of freedom."
)
INTERVAL_ASSUMPTION = (
    "The intervals cover on average over the units. They cover less often for a unit that is both "
    "exceptional and poorly measured."
)
NORMAL_ASSUMPTIONS = (
    "Each raw estimate is unbiased, with normal noise of the stated size.",
    "The targets were chosen without looking at the estimates.",
)


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Description:
    """The text of a league table.

    Attributes
    ----------
    value_name, key_name : str
        The names of the estimated quantity and of the units' labels, for axis labels.
    """

    title: str
    value_name: str = "estimate"
    key_name: str = "unit"
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    method: Sequence[str] = ()
    assumptions: Sequence[str] = ()
    outlier_rows: IndexArray | Sequence[int] = ()


def get_value_name(values: object, default: str = "estimate") -> str:
    """Return the name of a series, or `default`."""
    name = getattr(values, "name", None)
    return name if name and isinstance(name, str) else default


def get_key_name(values: object, names: object) -> str:
    """Return the name of the series or index `names`, or else that of the index of `values`."""
    source = getattr(values, "index", None) if names is None else names
    levels = getattr(source, "names", None) or [getattr(source, "name", None)]
    return ", ".join(levels) if all(name and isinstance(name, str) for name in levels) else "unit"


def format_target_description(
    targets: Sequence[Target], weights: FloatArray, mixture_weight: float
) -> str:
    if not weights.any():
        return "not shrunk"
    if mixture_weight > 0.5:
        return "shrunk under a fitted mixture prior"
    listed = [(t.name, w) for t, w in zip(targets, weights, strict=True) if w >= MIN_LISTED_WEIGHT]
    if len(listed) == 1:
        return f"shrunk toward {listed[0][0]}"
    if not 0 < len(listed) <= MAX_LISTED_TARGETS:
        return f"shrunk toward {len(targets):,} targets"
    return "shrunk toward " + " and ".join(f"{name} ({weight:.0%})" for name, weight in listed)


def build_mixture_notes(mixture_weight: float) -> list[Note]:
    text = (
        "The true values do not appear to come from one bell-shaped distribution, so a mixture "
        f"prior was fitted, with weight {mixture_weight:.2f}."
    )
    return [Note("mixture_prior", text)] if mixture_weight > 0.5 else []


def compute_ranks(estimate: FloatArray) -> IntArray:
    """Return 1 for the largest estimate. Ties share the lowest rank, and NaN is last."""
    order = np.argsort(-estimate)
    descending, ranks = -estimate[order], np.empty(len(estimate), dtype=np.int64)
    ranks[order] = np.searchsorted(descending, descending) + 1
    return ranks


def build_league_section(
    keys: Mapping[str, Labels], table: Mapping[str, RealArray], confidence_level: float
) -> Section:
    """Return the displayed columns of `table`, in rank order."""
    level, sd = format_level(confidence_level), table["sd"]
    columns: list[Column] = [
        RankColumn("rank", table["rank"]),
        *build_label_columns(keys),
        ValueColumn("estimate", table["estimate"], sd),
        IntervalColumn(f"{level} interval", table["low"], table["high"], sd),
        ValueColumn("raw", table["raw"], sd),
    ]
    columns += [ValueColumn("se", table["se"], sd)] if "se" in table else []
    columns += [CountColumn(name, table[name]) for name in SIZE_COLUMNS if name in table]
    if (positive := table.get("prob_positive")) is not None and not (
        positive.min() > 1 - MIN_DISPLAYED_LFSR or positive.max() < MIN_DISPLAYED_LFSR
    ):
        columns.append(ValueColumn("P(> 0)", positive, np.full(len(sd), 0.01)))
    if "prob_top" in table:
        columns.append(ValueColumn("P(top)", table["prob_top"], np.full(len(sd), 0.1)))
    if "rank_low" in table:
        columns.append(RankColumn(f"{level} ranks", table["rank_low"], table["rank_high"]))
    if "next_low" in table:
        low, high = table["next_low"], table["next_high"]
        is_count = "se" not in table  # The forecasts of proportions and rates are counts.
        stderr = np.full(len(sd), 10.0) if is_count else None
        columns.append(IntervalColumn(f"next {level} interval", low, high, stderr))
    return Section(columns, sort_by=(table["rank"],))


def build_league_report(
    distribution: ScaledDistribution,
    description: Description,
    *,
    leading_columns: Mapping[str, FloatArray],
    trailing_columns: Mapping[str, FloatArray],
    confidence_level: float,
    facts: Mapping[str, object],
    guarantee: Guarantee,
) -> Report:
    labels = distribution.labels
    low, high = distribution.compute_interval_bounds(confidence_level)
    posterior_columns = {"sd": distribution.compute_sd(), "low": low, "high": high}
    columns = {**leading_columns, **posterior_columns, **trailing_columns}
    table: dict[str, RealArray] = {name: values.copy() for name, values in columns.items()}
    table["rank"] = compute_ranks(table["estimate"])
    keys = {"unit": labels.get_names_or_indices(distribution.size)}
    return Report(
        title=description.title,
        keys=keys,
        table=table,
        facts={**facts, "confidence_level": confidence_level, "guarantee": guarantee.status},
        sections=(build_league_section(keys, table, confidence_level),),
        warnings=tuple(description.warnings),
        outlier_rows=description.outlier_rows,
        notes=(*description.notes, guarantee.to_note()),
        method=tuple(description.method),
        assumptions=(*description.assumptions, INTERVAL_ASSUMPTION),
        library=labels.library,
    )


def build_predictive_report(
    distribution: ScaledDistribution,
    *,
    title: str,
    key_name: str,
    confidence_level: float,
    notes: Sequence[str],
    guarantee: Guarantee,
    is_count: bool = False,
) -> Report:
    low, high = distribution.compute_interval_bounds(confidence_level)
    mean, sd = distribution.compute_mean(), distribution.compute_sd()
    keys = {key_name: distribution.labels.get_names_or_indices(distribution.size)}
    interval_stderr = np.full(len(sd), 10.0) if is_count else sd
    columns: list[Column] = [
        *build_label_columns(keys),
        ValueColumn("mean", mean, sd),
        IntervalColumn(f"{format_level(confidence_level)} interval", low, high, interval_stderr),
        ValueColumn("sd", sd, sd),
    ]
    return Report(
        title=title,
        keys=keys,
        table={"mean": mean, "sd": sd, "low": low, "high": high},
        facts={"confidence_level": confidence_level, "guarantee": guarantee.status},
        sections=(Section(columns),),
        notes=(*notes, guarantee.to_note()),
        method=("Each interval is equal-tailed, under the distribution of that value alone.",),
        assumptions=("The true values do not change before the next observation.",),
        library=distribution.labels.library,
    )


def build_james_stein_report(
    keys: Mapping[str, Labels],
    raw: FloatArray,
    se: FloatArray,
    estimate: FloatArray,
    kept: float,
    notes: tuple[str, ...],
    library: str | None,
) -> Report:
    ranks = compute_ranks(estimate)
    columns: list[Column] = [RankColumn("rank", ranks), *build_label_columns(keys)]
    columns += [ValueColumn("estimate", estimate, se), ValueColumn("raw", raw, se)]
    return Report(
        title=f"James-Stein estimates of {format_count(len(raw), 'unit')}, which keep "
        f"{kept:.1%} of each distance from the target",
        keys=keys,
        table={"raw": raw.copy(), "estimate": estimate.copy()},
        facts={"kept": kept},
        sections=(Section(columns, sort_by=(ranks,)),),
        notes=notes,
        method=("The positive-part James-Stein rule shrinks every unit by one common factor.",),
        assumptions=NORMAL_ASSUMPTIONS,
        library=library,
    )
