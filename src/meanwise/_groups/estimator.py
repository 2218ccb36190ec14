"""Robust means of many groups."""

from typing import Any, Literal

from meanwise._data.missing import validate_nan_policy
from meanwise._data.sources.base import RowValues
from meanwise._data.sources.registry import RowData
from meanwise._groups.aggregation import scan_groups
from meanwise._groups.contamination import FilteredRows, filter_groups
from meanwise._groups.fit import fit_groups
from meanwise._groups.grouping import open_grouped_source
from meanwise._groups.labels import GroupLayout
from meanwise._groups.result import GroupMeans, build_group_means
from meanwise._groups.text import describe_rows
from meanwise._validation import validate_contamination, validate_probability


def group_means(
    x: RowData,
    *,
    by: Any,
    weights: RowValues = None,
    contamination: float | Literal["auto"] = "auto",
    confidence_level: float = 0.95,
    nan_policy: str = "raise",
) -> GroupMeans:
    """Compute the mean of each metric in each group, robustly to heavy tails and outliers.

    Parameters
    ----------
    x : array, data frame, sparse matrix, file or Dask collection, of shape (n,) or (n, d)
        One observation per row and one metric per column.
    by : column name, sequence of length n, or a list of either
        The group of each row. Labels may be of any hashable type. With several columns, each label
        is a tuple.
    weights : column name or sequence of length n, optional
        Non-negative. For `GroupMeans.shrink` they are exposures, and `x` is per unit of exposure.
    contamination : "auto" or float in [0, 0.5)
        "auto" omits values that lie past a wide gap from all others, and 0 takes every row as
        genuine. A fraction means that so many of each group's rows may be arbitrary.
    confidence_level : float
    nan_policy : {"raise", "omit"}
        "omit" excludes, and counts, the rows with no label or weight, or NaN or infinity in any
        metric.

    Returns
    -------
    GroupMeans

    Notes
    -----
    Each metric is clipped on its own, about each group's center. The groups share one threshold,
    so small groups are biased no more than large ones. With 8 or more metrics, rows that are far
    from their group in most of them are tested as a whole. See docs/methods/groups.md.

    Examples
    --------
    >>> g = group_means([1.0, 3.0, 10.0, 14.0, 12.0], by=["a", "a", "b", "b", "b"])
    >>> g.groups.tolist(), g.estimate, g.n
    (['a', 'b'], array([ 2., 12.]), array([2, 3]))
    """
    confidence_level = validate_probability("confidence_level", confidence_level)
    policy, fraction = validate_nan_policy(nan_policy), validate_contamination(contamination)
    source, names = open_grouped_source(x, by, weights=weights)
    if fraction:
        statistics, rows, counts, filtered = filter_groups(
            source, len(names) or 1, policy, fraction
        )
    else:
        (statistics, rows, counts), filtered = (
            scan_groups(source, len(names) or 1, policy),
            FilteredRows(),
        )
    fit = fit_groups(statistics, rows, filtered, finds_outliers=fraction != 0)
    layout = GroupLayout(source.labels, source.column_count, statistics.labels, names or ("group",))
    unused_count = counts.row_count - counts.omitted_count - int(fit.counts.sum())
    notes = (*describe_rows(counts.omitted_count, unused_count), *filtered.notes)
    return build_group_means(fit, layout, counts.omitted_count, confidence_level, notes)
