"""A comparison of arms that grows batch by batch."""

__lazy_modules__ = ["meanwise._experiments.plot"]

import threading
from collections.abc import Hashable, Sized
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self, Unpack

from meanwise._data.factorize import to_python_labels
from meanwise._data.missing import validate_used_rows
from meanwise._data.sources.registry import RowData, is_dask, is_file
from meanwise._errors import InputError, InputTypeError, Option, Parameter
from meanwise._experiments.analysis import analyze_experiment
from meanwise._experiments.collection import ExperimentData, read_tables
from meanwise._experiments.control import select_label
from meanwise._experiments.estimator import (
    build_comparison_with_warnings,
    open_arms,
    validate_named_roles,
)
from meanwise._experiments.findings import Findings
from meanwise._experiments.metrics import MetricSet
from meanwise._experiments.options import ComparisonOptions, validate_options
from meanwise._experiments.origins import validate_cancellation
from meanwise._experiments.plot import plot_looks
from meanwise._experiments.result import Comparison
from meanwise._experiments.state import finalize_state
from meanwise._experiments.table import align_metrics

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# A sequential test keeps from half this many to this many evenly spaced looks, for its plot.
MAX_LOOKS = 64


class ComparisonAccumulator:
    """`compare_arms` for rows that arrive in batches, or on several machines.

    The result is that of one table with all the batches. Memory does not grow with the rows, except
    that `unit` needs one record per unit, whose rows may be in any batches. An accumulator can be
    pickled, and updated from several threads.

    Parameters
    ----------
    by : column name
        The arm of each row.
    control : label, optional
    **options
        As for `compare_arms`, with roles given by name, and without `cap_quantile`. To act on
        intermediate results, pass `max_units` or `planned_units`.

    Examples
    --------
    >>> import pandas as pd
    >>> test = ComparisonAccumulator(by="arm", max_units=1000)
    >>> for day in range(5):
    ...     batch = pd.DataFrame({"arm": ["old", "new"] * 2, "y": [1, 2, 3 + day, 6 + day]})
    ...     test = test.update(batch)
    >>> float(test.result().estimate.loc["new", "y"])
    2.0
    """

    def __init__(
        self, by: Any = "arm", control: Hashable = None, **options: Unpack[ComparisonOptions]
    ) -> None:
        self._by, self._control, self._options = by, control, validate_options(options)
        validate_named_roles(self._options, "each batch", by=by)
        if self._options.cap_quantile is not None:
            raise InputError(
                Parameter("cap_quantile"),
                " needs all rows at once. Compute the quantile from earlier data, and pass it as ",
                Option("cap"),
                ".",
            )
        self._metrics: MetricSet | None = None
        self._data: ExperimentData | None = None
        self._looks: list[ExperimentData] = []
        self._update_count, self._look_interval = 0, 1
        self._lock = threading.Lock()

    def update(self, batch: RowData) -> Self:
        """Add a frame, file or Dask frame of rows, and return this accumulator."""
        if isinstance(batch, Sized) and not (is_file(batch) or is_dask(batch) or len(batch)):
            return self
        table = open_arms("batch", batch, self._by, self._control, self._options)
        with self._lock:
            metrics = self._metrics = self._metrics or table.design.metrics
        table = align_metrics(table, metrics, "The first batch")
        (data,) = read_tables([table], self._options, is_batch=True)
        return self._add_data(data)

    def merge(self, other: "ComparisonAccumulator") -> Self:
        """Add the rows of `other`, which is not changed, and return this accumulator."""
        if not isinstance(other, ComparisonAccumulator):
            raise InputTypeError(
                f"merge takes another ComparisonAccumulator, not {type(other).__name__}. To add "
                "rows, call update."
            )
        if (other._by, other._control, other._options) != (self._by, self._control, self._options):
            raise InputError("The accumulators have different options. Create both with the same.")
        if (data := other._data) is None:
            return self
        with self._lock:
            metrics = self._metrics = self._metrics or data.design.metrics
        if metrics.names != data.design.metrics.names:
            raise InputError(
                f"This accumulator has the metrics {metrics.names[:20]}, but the other has "
                f"{data.design.metrics.names[:20]}. To fix their order, create both with ",
                Option("metrics"),
                ".",
            )
        return self._add_data(data)

    def result(self) -> Comparison:
        """Compare the rows so far. `outlier_rows` counts from the first row that was added."""
        return build_comparison_with_warnings(self._analyze_data(self._data, self._control))

    def plot(
        self, ax: "Axes | None" = None, *, metric: Hashable = None, arm: Hashable = None
    ) -> "Axes":
        """Draw a sequential test's interval after each update, and return the first axes.

        Without `metric` and `arm`, each of the first 12 comparisons gets a panel. With `ax`, only
        the first is drawn.
        """
        if self._options.horizon is None:
            raise InputError(
                "The intervals of a test for one look do not hold over time. Create the "
                "accumulator with ", Option("max_units"), " or ", Option("planned_units"), ".",
            )  # fmt: skip
        with self._lock:
            data, earlier = self._data, list(self._looks)
        final, looks = self._analyze_data(data, self._control), []
        arms, names = to_python_labels(final.arms), final.metrics.names  # type: ignore[arg-type]
        for look in earlier:
            with suppress(InputError):  # An early look may lack an arm.
                findings = self._analyze_data(look, final.control)
                if to_python_labels(findings.arms) == arms and look.counts != data.counts:  # type: ignore[arg-type, union-attr]
                    looks.append(findings)
        rows = range(len(arms)) if arm is None else [select_label("arm", arms, arm)]
        columns = range(len(names)) if metric is None else [select_label("metric", names, metric)]
        indices = [row * len(names) + column for row in rows for column in columns]
        return plot_looks([*looks, final], indices, ax)

    def __repr__(self) -> str:
        row_count = self._data.counts.used_count if self._data else 0
        return f"<ComparisonAccumulator by {self._by!r} with {row_count:,} rows>"

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            return {**self.__dict__, "_looks": list(self._looks), "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _lock=threading.Lock())

    def _add_data(self, data: ExperimentData) -> Self:
        with self._lock:
            data = self._data.merge_data(data) if self._data else data
            if self._options.horizon and (self._update_count + 1) % self._look_interval == 0:
                state = finalize_state(data.state, data.design.metrics.groups)
                self._looks.append(data._replace(state=state))
                if len(self._looks) == MAX_LOOKS:
                    self._looks, self._look_interval = self._looks[1::2], 2 * self._look_interval
            self._data, self._update_count = data, self._update_count + 1
        return self

    def _analyze_data(self, data: ExperimentData | None, control: Hashable) -> Findings:
        if data is None:
            raise InputError("The accumulator has no rows. Call update first.")
        validate_used_rows(data.counts, "the batches")
        findings = analyze_experiment(data, control, self._options)
        validate_cancellation(findings.results.contrast.cancellation, findings.metrics)
        return findings
