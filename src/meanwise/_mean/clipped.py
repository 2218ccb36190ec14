"""The estimator of Catoni and Giulini, at a given threshold."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from meanwise._data.arrays import to_float_vector
from meanwise._data.frames import detect_frame_library
from meanwise._data.host import to_host
from meanwise._data.labels import Labels
from meanwise._data.missing import validate_nan_policy, validate_used_rows
from meanwise._data.sources.base import RowSource
from meanwise._data.sources.registry import RowData, open_source
from meanwise._errors import InputError, Note, Parameter, format_count
from meanwise._mean.clipped_aggregation import ClippedSumAggregation
from meanwise._reduce.aggregation import aggregate_rows
from meanwise._report.report import Report, Result
from meanwise._typing import FloatArray
from meanwise._validation import validate_positive


@dataclass(frozen=True, slots=True, kw_only=True, eq=False, repr=False)
class ClippedMean(Result):
    """The result of `clipped_mean`.

    Attributes
    ----------
    estimate
        Mean of the clipped rows, in the form that `RobustMean.estimate` has.
    n, n_clipped, n_omitted : int
        Rows used, those whose norm exceeds the threshold, and rows omitted for NaN or infinity.
    """

    estimate: Any
    threshold: float
    n: int
    n_clipped: int
    n_omitted: int
    _values: FloatArray
    _labels: Labels

    def build_report(self) -> Report:
        notes = [Note("rows_clipped", f"Clipped {self.n_clipped:,} of the rows.")]
        if self.n_omitted:
            rows = format_count(self.n_omitted, "row")
            notes.append(Note("rows_omitted", f"Omitted {rows} with a missing or infinite value."))
        return Report(
            title=f"Mean of {self.n:,} rows clipped at {self.threshold:g}",
            keys={"column": self._labels.get_names_or_indices(len(self._values))},
            table={"estimate": self._values},
            facts={"n": self.n, "n_clipped": self.n_clipped, "threshold": self.threshold},
            notes=tuple(notes),
            library=self._labels.library,
        )


def clipped_mean(
    x: RowData,
    *,
    threshold: float,
    center: Any = 0.0,
    axis: int | None = 0,
    nan_policy: str = "raise",
) -> ClippedMean:
    """Compute the mean of the rows of `x`, with each row's norm clipped to `threshold`.

    Parameters
    ----------
    x, axis, nan_policy
        As for `mean`.
    threshold : float
        Largest Euclidean distance from `center` that a row may keep, in the units of `x`.
    center : float or sequence of length d
        The point toward which rows are clipped. A pandas Series is matched to the columns by name.

    Returns
    -------
    ClippedMean

    Notes
    -----
    The estimate is ``c + sum(min(1, threshold / |x_i - c|) * (x_i - c)) / n``, from Catoni and
    Giulini (2017), section 2, with ``threshold = 1 / lambda``. The bias grows as the true mean
    moves away from `center`. `bounds.catoni_giulini` gives a threshold and its proved radius.

    Examples
    --------
    >>> clipped_mean([[3.0, 4.0], [0.0, 1.0]], threshold=2.5).estimate
    array([0.75, 1.5 ])
    """
    threshold = validate_positive("threshold", threshold, allow_inf=True)
    policy = validate_nan_policy(nan_policy)
    source = open_source(x, axis=axis)
    center = _validate_center(center, source)
    aggregation = ClippedSumAggregation(center, threshold, policy)
    (total, clipped_count), counts = aggregate_rows(source, aggregation, policy)
    validate_used_rows(counts)
    estimate = total / counts.used_count
    estimate += center
    return ClippedMean(
        estimate=source.labels.wrap_values(estimate),
        threshold=threshold,
        n=counts.used_count,
        n_clipped=clipped_count,
        n_omitted=counts.omitted_count,
        _values=estimate,
        _labels=source.labels,
    )


def _validate_center(center: Any, source: RowSource) -> FloatArray:
    """Return `center` with one value per column of `source`."""
    column_count, labels = source.column_count, source.labels
    if isinstance(center, float | int) and math.isfinite(center):
        return np.broadcast_to(float(center), column_count)
    if (
        detect_frame_library(center) == "pandas"
        and labels.names is not None
        and labels.shape is None
    ):
        if set(center.index) != set(labels.names):
            raise InputError(
                Parameter("center"), " has other labels than the columns of x. Pass the same ones."
            )
        center = center[list(labels.names)]
    values = to_float_vector(
        "center", np.ravel(to_host(center) if hasattr(center, "device") else center)
    )
    if len(values) not in (1, column_count) or not np.isfinite(values).all():
        raise InputError(
            Parameter("center"),
            f" is {np.array2string(values, threshold=6)}. Pass one finite number, or one for each "
            f"of the {column_count:,} columns.",
        )
    return np.full(column_count, values)
