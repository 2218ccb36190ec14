"""The report of a plan."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from meanwise._errors import Note, Parameter, format_count
from meanwise._experiments.planning.baseline import Baseline
from meanwise._report.numbers import format_level, format_rounded
from meanwise._report.report import Report
from meanwise._report.sections import CountColumn, Section, ValueColumn

SETTINGS = ("confidence_level", "alternative", "n_comparisons", "sequential")


def build_plan_report(baseline: Baseline, plan: Mapping[str, Any]) -> Report:
    """`plan` holds the public fields of an `ExperimentPlan`."""
    table = {name: np.array([value]) for name, value in plan.items() if name not in SETTINGS}
    effect = f"a difference of {plan['effect']:+.3g}"
    if not math.isnan(lift := plan["relative_effect"]):
        effect = f"a lift of {format_rounded(lift, None, percent=True, signed=True)}"
    power = format_rounded(plan["power"], None, percent=True)
    section = Section(
        [
            CountColumn("treatment units", table["n_treatment"]),
            CountColumn("control units", table["n_control"]),
            ValueColumn("mean", table["mean"], digits=4),
            ValueColumn("sd", table["sd"], digits=4),
            ValueColumn("effect", table["effect"], digits=3, signed=True),
            ValueColumn("lift", table["relative_effect"], percent=True, signed=True),
            ValueColumn("power", table["power"], percent=True),
        ]
    )
    return Report(
        title="Experiment plan",
        keys={},
        table=table,
        facts={name: plan[name] for name in SETTINGS},
        summary=(f"{plan['n_units']:,} units detect {effect} with a power of {power}.",),
        sections=(section,),
        warnings=baseline.warnings,
        notes=tuple(_list_notes(baseline, plan)),
        method=(
            "The power comes from a normal approximation to the test, including its allowance for "
            "skewness in arms of unequal size.",
        ),
        assumptions=(
            "Units are independent, and are assigned to the arms at random.",
            "The control's units will have the stated mean and standard deviation.",
        ),
    )


def _list_notes(baseline: Baseline, plan: Mapping[str, Any]) -> list[Note]:
    sides = "two-sided" if plan["alternative"] == "two-sided" else "one-sided"
    count, level = plan["n_comparisons"], format_level(plan["confidence_level"])
    family = f", allowing for {count:,} comparisons" if count > 1 else ""
    notes = [Note("estimated", f"The power is estimated, for a {sides} test at {level}{family}.")]
    if plan["sequential"]:
        parts = "To look at any time, set ", Parameter(plan["sequential"]), f" to {plan['n_units']}"
        notes.append(Note("sequential", *parts, " in the comparison."))
    if baseline.unit_count:
        outliers = format_count(baseline.outlier_count, "outlier")
        excluded = f", less {outliers}" if baseline.outlier_count else ""
        text = f"The mean and sd come from {baseline.unit_count:,} historical units{excluded}."
        notes.append(Note("baseline", text))
    return notes
