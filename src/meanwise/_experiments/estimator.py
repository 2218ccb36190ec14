"""Differences of means between the arms of an experiment."""

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, Unpack

from meanwise._data.missing import validate_used_rows
from meanwise._data.sources.base import is_name
from meanwise._data.sources.registry import RowData
from meanwise._errors import InputError, InputTypeError, InputWarning, Note, Option, Parameter
from meanwise._experiments.analysis import analyze_experiment, analyze_two_samples
from meanwise._experiments.collection import ExperimentData, read_tables
from meanwise._experiments.findings import Findings
from meanwise._experiments.options import ComparisonOptions, Options, validate_options
from meanwise._experiments.origins import apply_origins, find_origins
from meanwise._experiments.result import Comparison, build_comparison
from meanwise._experiments.table import Table, align_metrics, open_table


def compare(
    treatment: RowData, control: RowData, **options: Unpack[ComparisonOptions]
) -> Comparison:
    """Estimate and test the mean of `treatment` less the mean of `control`, for each metric.

    Parameters
    ----------
    treatment, control : array, data frame, sparse matrix or file, of shape (n,) or (n, d)
        One row per unit, unless `unit` is given. Columns are matched by name if both have names.
        The options name columns, or give their indices in an array.
    metrics : column or list of columns, optional
        The columns whose means are compared. By default, every numeric column that is not an
        identifier, a covariate or part of a ratio.
    ratios : mapping of name to (numerator, denominator), optional
        Further metrics, each a ratio of two columns' sums.
    covariates : columns, or mapping of metric to columns, optional
        Columns measured before the treatment, which reduce the variance (CUPED).
    unit : column, optional
        What was randomized, if it can have several rows. A mean is still a mean per row.
    weights : column, optional
        Sampling weights. Their scale is irrelevant.
    segments : column or list of columns, optional
        Also compare the arms within each segment, as `segment_comparison`.
    cap, cap_quantile : number, or mapping of metric to number, optional
        Limit each row's value to `cap`, or to that quantile of the pooled non-zero values. The
        result is then a capped mean.
    contamination : "auto" or 0
        "auto" excludes and reports rows far beyond all others. 0 keeps every row.
    alternative : {"two-sided", "greater", "less"}
    null_value : number, or mapping of metric to number
        The absolute difference under the null hypothesis. By default 0.
    max_units, planned_units : int, optional
        Make the p-values and intervals valid for any number of looks: until all arms together have
        `max_units` units, or without limit and most precisely near `planned_units`.
    allocation : (treatment share, control share), optional
        The planned split, for the test of a sample ratio mismatch.
    confidence_level : float
        By default 0.95.
    correction : {"holm", "bh"}
        How `adjusted_pvalue` allows for the number of comparisons. Holm's method bounds the chance
        of any false positive, and Benjamini and Hochberg's their expected share.
    nan_policy : {"raise", "omit"}
        "omit" excludes, and counts, the rows with a missing value in any column that is used.

    Returns
    -------
    Comparison

    Notes
    -----
    The test is Welch's, with a variance that follows the hypothesized mean where the arms differ
    in size, and with at most one value per arm clipped against the alternative. Metrics of zeros
    and ones get the score test of Miettinen and Nurminen. Intervals and p-values are estimated,
    not proved. See docs/methods/experiments.md.

    Examples
    --------
    >>> import numpy as np
    >>> control = np.tile([0.0, 1.0, 2.0, 5.0], 100)
    >>> c = compare(control + 0.5, np.append(control, 1e6))
    >>> float(c.estimate), int(c.n_outliers), round(c.sample_difference), bool(c.pvalue < 0.01)
    (0.5, 1, -2493, True)
    """
    validated = validate_options(options)
    validate_named_roles(validated, "both arms")
    first = open_table("treatment", treatment, None, validated)
    metrics = first.design.metrics
    second = align_metrics(open_table("control", control, None, validated), metrics, "treatment")
    labels = second.design.metrics.labels
    if (
        metrics.labels.names is None
        and labels.names is not None
        and labels.shape == metrics.labels.shape
    ):
        first = first.replace_metrics(replace(metrics, labels=labels))
    tables = first, second
    return build_comparison_with_warnings(
        analyze_two_samples(tables, validated) or _analyze_tables(tables, "control", validated)
    )


def compare_arms(
    x: RowData, *, by: Any, control: Hashable = None, **options: Unpack[ComparisonOptions]
) -> Comparison:
    """`compare` each arm of one table with the control. Results have one row per other arm.

    Parameters
    ----------
    x : array, data frame, sparse matrix or file, of shape (n,) or (n, d)
    by : column name, or sequence of length n
        The arm of each row. There may be up to 2,000 arms.
    control : label, optional
        By default the arm whose label says so, such as "control", "old", "A" or 0. If none does,
        it is the first in sorted order, with a warning.
    **options
        As for `compare`. `unit`, `weights` and `segments` may also be sequences of length n, and
        `allocation` a mapping from each arm to its share. `correction` covers all arms and metrics.

    Examples
    --------
    >>> c = compare_arms([1, 3, 2, 6, 7, 9], by=["control", "control", "a", "a", "b", "b"])
    >>> c.control, c.arms.tolist(), c.estimate
    ('control', ['a', 'b'], array([2., 6.]))
    """
    validated = validate_options(options)
    table = open_arms("x", x, by, control, validated)
    return build_comparison_with_warnings(_analyze_tables([table], control, validated))


def _analyze_tables(tables: Sequence[Table], control: Hashable, options: Options) -> Findings:
    """Analyze one table with all arms, or the treatment's and the control's."""
    parts = read_tables(tables, options, is_final=True)
    for table, part in zip(tables, parts, strict=True):
        validate_used_rows(part.counts, table.source.name)
    first_control_row = parts[0].counts.row_count if len(parts) == 2 else None
    data = reduce(ExperimentData.merge_data, parts)
    findings = analyze_experiment(data, control, options, first_control_row)
    contrast, metrics = findings.results.contrast, findings.metrics
    cancellation = contrast.cancellation.reshape(-1, metrics.count).max(0)
    origins = find_origins(cancellation, contrast.means[1, : metrics.count])
    if origins is None or metrics.origins is not None:
        return findings
    tables = apply_origins(tables, metrics.caps, origins)
    return _analyze_tables(tables, control, replace(options, cap_quantile=None))


def open_arms(name: str, x: RowData, by: Any, control: Hashable, options: Options) -> Table:
    """Open a table with a column of arms. Several columns need an explicit `control`."""
    if by is None:
        raise InputTypeError(Parameter("by"), " is None. Pass the column that holds the arms.")
    table = open_table(name, x, by, options)
    if len(names := table.design.label_names[0]) == 1:
        return table
    problem = (
        Parameter("by"),
        f" has the columns {list(names)}, so each combination of their labels is an arm, and all "
        "are compared with one of them. To compare the arms within segments, pass only the arm's "
        "column, and the others as ",
        Parameter("segments"),
    )
    if control is None:
        raise InputError(
            *problem, ". If all columns were randomized, pass ", Option("control"), "."
        )
    notes = (*table.design.warnings, Note("several_arm_columns", *problem, "."))
    return table._replace(design=table.design._replace(warnings=notes))


def validate_named_roles(options: Options, scope: str, by: Any = None) -> None:
    """Raise an error if a role is given by value, although it must apply to several tables."""
    roles = {
        "by": by,
        "unit": options.unit,
        "weights": options.weights,
        "segments": options.segments,
    }
    for role, value in roles.items():
        if value is not None:
            names = value if isinstance(value, list | tuple) and role != "weights" else [value]
            if not is_name(value) and not all(isinstance(name, str) for name in names):
                raise InputTypeError(
                    Parameter(role),
                    f" must name a column of {scope}, not hold values. Add the values as a column.",
                )


def build_comparison_with_warnings(findings: Findings) -> Comparison:
    """Issue the warnings of `findings` at the public function's caller, and return a result."""
    for note in findings.warnings:
        warnings.warn(InputWarning(*note.parts), stacklevel=3)
    return build_comparison(findings)
