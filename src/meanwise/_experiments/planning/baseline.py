"""The distribution of a metric without the treatment, from parameters or from historical rows."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from meanwise._data.missing import validate_used_rows
from meanwise._data.sources.registry import RowData
from meanwise._errors import InputError, Note, Option, Parameter, format_list
from meanwise._experiments.collection import read_tables
from meanwise._experiments.estimands import compute_influence
from meanwise._experiments.options import Options, validate_finite, validate_options
from meanwise._experiments.origins import apply_origins, find_origins
from meanwise._experiments.outliers import find_outliers
from meanwise._experiments.state import finalize_state
from meanwise._experiments.table import Table, open_table
from meanwise._validation import validate_positive, validate_probability


class Baseline(NamedTuple):
    """The moments of one unit's contribution. `mean` is NaN if it is unknown.

    `unit_count` and `outlier_count` describe any historical rows.
    """

    mean: float
    sd: float
    skewness: float = 0.0
    is_rate: bool = False
    unit_count: int = 0
    outlier_count: int = 0
    warnings: tuple[Note, ...] = ()


def build_baseline(
    x: RowData, mean: float | None, sd: float | None, rate: float | None, options: dict[str, Any]
) -> Baseline:
    """Return the baseline from exactly one of `x`, `sd` (with an optional `mean`) and `rate`."""
    has_moments = sd is not None or mean is not None
    if (x is not None) + has_moments + (rate is not None) != 1 or (has_moments and sd is None):
        raise InputError(
            "Describe the metric in exactly one way: by historical rows ", Parameter("x"), ", by ",
            Parameter("sd"), " with an optional ", Parameter("mean"), ", or by ",
            Parameter("rate"), ".",
        )  # fmt: skip
    if x is not None:
        return _estimate_baseline(x, options)
    if options:
        name = next(iter(options))
        raise InputError(
            Parameter(name), " applies to historical rows. Pass them as ", Parameter("x"), "."
        )
    if rate is not None:
        return _build_rate_baseline(validate_probability("rate", rate))
    mean = math.nan if mean is None else validate_finite("mean", mean)
    return Baseline(mean, validate_positive("sd", sd))


def _build_rate_baseline(rate: float) -> Baseline:
    sd = math.sqrt(rate * (1 - rate))
    return Baseline(rate, sd, (1 - 2 * rate) / sd, is_rate=True)


@np.errstate(all="ignore")
def _estimate_baseline(x: RowData, raw_options: dict[str, Any]) -> Baseline:
    options = validate_options(raw_options)
    if options.metrics is None and options.ratios:
        options = replace(options, metrics=())
    table = open_table("x", x, None, options)
    if (metrics := table.design.metrics).count > 1:
        raise InputError(
            f"A plan is for one metric, but there are {metrics.count:,}: "
            f"{format_list([*map(str, metrics.names)])}. Select one with ",
            Option("metrics"),
            ".",
        )
    return _summarize_history(table, options)


def _summarize_history(table: Table, options: Options) -> Baseline:
    (data,) = read_tables([table], options)
    validate_used_rows(data.counts)
    metrics = data.design.metrics
    state = finalize_state(data.state, metrics.groups)
    ((complete,),) = state.summaries.values()
    cleaned = next(iter((state.cleaned or {}).values()), None)
    summary = cleaned.summaries[0] if cleaned else complete
    outliers = None
    if options.exclude_outliers:
        outliers = find_outliers(summary.map_arrays(lambda field: field[None]))
    # The rows take the place of both arms.
    influence = compute_influence(
        summary.map_arrays(lambda field: np.stack([field, field])),
        None if outliers is None else outliers.is_outlier.repeat(2, axis=0),
        is_ratio=metrics.groups[0].is_ratio,
    )
    arm = influence.arms[0]
    count, mean = float(arm.unit_count[0]), float(arm.mean[0])
    if metrics.origins is not None:
        mean += float(metrics.origins[0])
    elif (origins := find_origins(np.atleast_1d(influence.cancellation)[:1], arm.mean)) is not None:
        (table,) = apply_origins([table], metrics.caps, origins)
        return _summarize_history(table, replace(options, cap_quantile=None))
    squares, cubes = (
        float(arm.body_sums[power - 1][0] + (arm.tails**power).sum()) for power in (2, 3)
    )
    if influence.is_constant[0] or not squares > 0:
        raise InputError(
            f"The {count:,.0f} historical units do not vary, so they give no standard deviation. "
            "Pass more rows, or ",
            Parameter("sd"),
            ".",
        )
    sd = math.sqrt(squares / (count - 1))
    baseline = Baseline(mean, sd * float(influence.scale[0]), cubes / count / sd**3)
    return (_build_rate_baseline(mean) if influence.is_binary[0] else baseline)._replace(
        unit_count=complete.row_count,
        outlier_count=summary.row_count - int(count) + (len(cleaned.row_indices) if cleaned else 0),
        warnings=table.design.warnings,
    )
