"""The result of `group_means`."""

__lazy_modules__ = [
    "meanwise._groups.credibility.estimator",
    "meanwise._groups.credibility.hierarchy",
    "meanwise._groups.plot",
]

from collections.abc import Hashable
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from meanwise._errors import InputError, Note, Option, Parameter
from meanwise._groups.credibility.estimator import METHODS, Metric, shrink_estimates, shrink_groups
from meanwise._groups.credibility.hierarchy import find_parents
from meanwise._groups.labels import GroupLayout
from meanwise._groups.plot import plot_group_means
from meanwise._groups.state import GroupFit
from meanwise._groups.text import build_group_report
from meanwise._math.intervals import compute_alpha
from meanwise._report.report import Interval, Report, Result
from meanwise._typing import IndexArray, LabelArray
from meanwise._validation import validate_choice

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, slots=True, kw_only=True, eq=False, repr=False)
class GroupMeans(Result):
    """The mean of each metric in each group. Error bars are estimated from the data.

    Arrays have shape (groups,) for one-dimensional data and (groups, metrics) otherwise.
    For pandas input they are indexed by group.

    Attributes
    ----------
    groups : ndarray of shape (groups,)
        The labels, sorted or in the order of their categories.
    estimate, stderr
        The standard error is from the group's own rows, and is infinite where they are constant.
    n : array of shape (groups,)
        The rows with a weight above 0, outliers included.
    sample_mean
        The weighted means of those rows.
    n_clipped, threshold
        The number of values that were clipped or are outliers, and how far from the group's
        estimate a value may lie.
    n_outliers : int
    outlier_rows : ndarray of shape (n_outliers,)
        The indices in `x` of the rows that are outliers in at least one metric. A row counts in
        the other metrics, unless it is an outlier as a whole.
    n_omitted : int
        Rows excluded under ``nan_policy="omit"``.
    confidence_level : float
    """

    groups: LabelArray
    estimate: Any
    stderr: Any
    n: Any
    sample_mean: Any
    n_clipped: Any
    threshold: Any
    n_outliers: int
    outlier_rows: IndexArray
    n_omitted: int
    confidence_level: float
    _fit: GroupFit
    _layout: GroupLayout
    _notes: tuple[Note, ...]

    def interval(
        self, confidence_level: float | None = None, *, simultaneous: bool = False
    ) -> Interval:
        """Return Student's interval from each group's own rows, longer on the side of the skew.

        With `simultaneous`, the level holds for all groups and metrics at once, by Bonferroni.
        """
        count = self._fit.estimate.size if simultaneous else 1
        alpha = compute_alpha(confidence_level, self.confidence_level, count)
        return Interval(*map(self._layout.wrap_values, self._fit.compute_interval_bounds(alpha)))

    def shrink(
        self, column: Hashable = None, *, method: str = "auto", nested: bool = False, **options: Any
    ) -> Any:
        """Shrink the groups' means together, so that small groups do not lead by chance.

        The estimates, each times its `exposure`, sum to the total of the rows that are not
        outliers. If no value is negative, no estimate or limit is.

        Parameters
        ----------
        column : name or index, optional
            The metric to shrink. By default each is shrunk on its own.
        method : {"auto", "buhlmann-straub"}
            "auto" shrinks large values more than ordinary ones where the rows are skewed.
            "buhlmann-straub" gives the classical credibility premiums.
        nested : bool
            With ``by=[parent, child]``, shrink each child toward its parent, and the parents
            toward each other.
        **options
            Any of `meanwise.shrink`'s, such as `prior` or `se`. The clipped means then go to that
            function, with moderated standard errors by default, and are not balanced.

        Returns
        -------
        Shrinkage, or a dict from each metric's name to its Shrinkage if there are several.
        """
        method, layout = validate_choice("method", method, METHODS), self._layout
        options = {name: value for name, value in options.items() if not _is_default(name, value)}
        _validate_combination(method, nested, list(options))
        if options:
            shrink_metric = partial(shrink_estimates, options=options)
        else:
            parents = find_parents(layout, self._fit.first_rows) if nested else None
            shrink_metric = partial(shrink_groups, method=method, parents=parents)
        fit = self._download_fit()
        if column is not None or layout.column_count == 1:
            index = 0 if column is None else layout.get_metric_index(column)
            return shrink_metric(_get_metric(fit, layout, index))
        results = {}
        for index, name in enumerate(layout.get_metric_names()):
            results[name] = shrink_metric(_get_metric(fit, layout, index))
        return results

    def build_report(self) -> Report:
        return build_group_report(
            self._download_fit(), self._layout, self.confidence_level, self.n_omitted, self._notes
        )

    def plot(self, ax: "Axes | None" = None, *, column: Hashable = None) -> "Axes":
        """Draw the estimates and their intervals, for one metric or all, and return the axes.

        Up to 12 metrics get a panel each, unless `ax` is given. The last panel is returned.
        """
        index = None if column is None else self._layout.get_metric_index(column)
        return plot_group_means(
            self._download_fit(), self._layout, self.confidence_level, index, ax
        )

    def _download_fit(self) -> GroupFit:
        """Return the fit in main memory. The deep copy of an array on a device is an ndarray."""
        return self._fit if self._layout.metrics.array_prototype is None else deepcopy(self._fit)


def _get_metric(fit: GroupFit, layout: GroupLayout, index: int) -> "Metric":
    name = layout.format_metric_name(index)
    return Metric(fit.get_column(index), layout, fit.finds_outliers, name)


def build_group_means(
    fit: GroupFit,
    layout: GroupLayout,
    omitted_count: int,
    confidence_level: float,
    notes: tuple[Note, ...],
) -> GroupMeans:
    return GroupMeans(
        groups=np.array(layout.groups),
        estimate=layout.wrap_values(fit.estimate),
        stderr=layout.wrap_values(fit.stderr),
        n=layout.wrap_group_values(fit.counts),
        sample_mean=layout.wrap_values(fit.sample_mean),
        n_clipped=layout.wrap_values(fit.clipped_counts),
        threshold=layout.wrap_values(fit.threshold),
        n_outliers=len(fit.outlier_rows),
        outlier_rows=fit.outlier_rows.copy(),
        n_omitted=omitted_count,
        confidence_level=confidence_level,
        _fit=fit,
        _layout=layout,
        _notes=notes,
    )


def _is_default(name: str, value: object) -> bool:
    if name in ("toward", "metric"):
        return isinstance(value, str) and value == "auto"
    return value is None and name in ("se", "cov", "df", "names", "counts")


def _validate_combination(method: str, nested: bool, option_names: list[str]) -> None:
    rules = [Option("method", method)] * (method != "auto") + [Option("nested", True)] * bool(
        nested
    )
    given = [*rules, *map(Parameter, option_names[:1])]
    if len(given) > 1:
        raise InputError(given[0], " cannot be combined with ", given[1], ". Pass one of them.")
