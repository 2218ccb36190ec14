"""The rows of a summary in one center and scale, for repeated sums under different weights."""

from typing import NamedTuple

import numpy as np

from meanwise._math.gap_rule import MAX_TESTED_COLUMNS
from meanwise._mean.scaling import find_bounded_columns, fit_scaling_with_sums
from meanwise._mean.summary import RowSummary, stack_extremes, weight_squared_norms
from meanwise._reduce.engines.base import sum_weight_powers
from meanwise._reduce.engines.registry import select_engine
from meanwise._reduce.kernels.formulas import remove_clipped_share
from meanwise._reduce.power_sums import Scaling, evaluate_formula
from meanwise._threads import map_in_order, run_tasks
from meanwise._typing import BoolArray, FloatArray

# Clipping a row by a smaller factor would cancel too much of the sums that it is subtracted from.
MIN_SUBTRACTED_FACTOR = 0.01


class _ColumnFit(NamedTuple):
    center: FloatArray
    scale: FloatArray
    is_bounded: BoolArray | None
    extremes: FloatArray | None
    squares: FloatArray
    sums: FloatArray | None


class StandardizedRows:
    """The rows as ``z = (x - center) / scale``. Only the retained rows can be reweighted.

    Attributes
    ----------
    is_bounded : ndarray of shape (d,), or None if no column is
        These columns are not clipped, and do not count in the norms.
    extremes : ndarray of shape (k, d), optional
        The result of `RowSummary.compute_extremes`, if the gap rule tests each column.
    squares : ndarray of shape (k,)
        The squared norms of the retained rows, as `weight_squared_norms` returns them.
    aggregated_sums : ndarray of shape (3, d), optional
        The other rows' sums of the powers of z.
    aggregated_weight_sums, weight_sums : ndarray of shape (3,)
        The sums of the powers of the other rows' weights, and of all weights.
    """

    def __init__(self, summary: RowSummary) -> None:
        self.summary, self.weights = summary, summary.weights
        self.engine = select_engine(summary.retained_rows)
        self._aggregated, self._sample_extremes = None, None
        self.aggregated_weight_sums = np.zeros(3)
        if aggregated := summary.aggregated:
            self._aggregated, self.aggregated_weight_sums = aggregated.sums, aggregated.sums.weight
            self._sample_extremes = aggregated.sample.compute_extremes()
        retained_weight_sums = sum_weight_powers(self.weights, self.engine.row_count)
        self.weight_sums = retained_weight_sums + self.aggregated_weight_sums
        # Wide rows are fitted one range of columns at a time, while that range is in the cache.
        self._slices = slices = self.engine.get_column_slices()
        fit = self._fit_columns(slices[0]) if len(slices) == 1 else self._fit_slices(slices)
        self.scale, self.is_bounded, self._unclipped_sums = fit.scale, fit.is_bounded, fit.sums
        self.extremes = fit.extremes
        self._set_center(fit.center, fit.squares)

    def recenter(self, center: FloatArray) -> None:
        inverse_scale, self._unclipped_sums = _mask_bounded(1 / self.scale, self.is_bounded), None
        self._set_center(center, self.engine.compute_squared_norms(center, inverse_scale))

    def compute_unclipped_sums(self) -> FloatArray:
        sums = self._unclipped_sums
        return self.compute_power_sums(self.weights) if sums is None else sums

    def subtract_clipped_rows(
        self, indices: list[int], factors: list[float]
    ) -> tuple[FloatArray, FloatArray] | None:
        """Return the sums with some rows' weights multiplied by `factors`, and the sample mean.

        It reads only those rows, and overwrites the unclipped sums. The result is None if they
        are unknown or too imprecise.
        """
        sums = self._unclipped_sums
        if sums is None or self.is_bounded is not None or min(factors) < MIN_SUBTRACTED_FACTOR:
            return None
        self._unclipped_sums, sample_mean = None, sums[0] / self.weight_sums[0]
        weights = self.weights[indices].tolist() if len(self.weights) else [1.0] * len(indices)

        def update_slice(columns: slice) -> None:
            engine, part = self.engine.slice_columns(columns), sums[:, columns]
            center, scale = self.center[columns], self.scale[columns]
            for index, weight, factor in zip(indices, weights, factors, strict=True):
                arguments = engine.take_row(index), center, scale, weight, factor
                part = evaluate_formula(
                    remove_clipped_share, 3, part[0], part[1], part[2], *arguments
                )
            sums[:, columns], sample_mean[columns] = part, sample_mean[columns] * scale + center

        run_tasks(update_slice, self._slices)
        return sums, sample_mean

    def compute_power_sums(self, weights: FloatArray) -> FloatArray:
        """Return all rows' sums of ``(weight * z)**k``, given the retained rows' weights."""
        sums = self.engine.compute_power_sums(self.center, 1 / self.scale, weights)
        return sums if self.aggregated_sums is None else sums + self.aggregated_sums

    def compute_mean(self, weights: FloatArray) -> FloatArray:
        """Return the mean of all rows, given the retained rows' weights."""
        total_weight = weights.sum() + self.aggregated_weight_sums[0]
        mean = self.engine.compute_power_sums(self.center, None, weights / total_weight)[0]
        if self.aggregated_sums is not None:
            mean += self.aggregated_sums[0] / total_weight * self.scale
        mean += self.center
        return mean

    def subtract_from_mean(
        self, sums: FloatArray, removed: FloatArray, weight: float
    ) -> FloatArray:
        """Return the mean once `removed` weights leave the `sums` of z, and `weight` remains."""
        mean = self.engine.compute_power_sums(self.center, None, removed / weight)[0]

        def update_slice(columns: slice) -> None:
            offset = sums[columns] / weight * self.scale[columns] - mean[columns]
            mean[columns] = offset + self.center[columns]

        run_tasks(update_slice, self._slices)
        return mean

    def _set_center(self, center: FloatArray, squares: FloatArray) -> None:
        self.center, self.squares = center, weight_squared_norms(squares, self.weights)
        self.aggregated_sums = (
            self._aggregated.rescale_sums(Scaling(center, self.scale)) if self._aggregated else None
        )

    def _fit_slices(self, slices: list[slice]) -> _ColumnFit:
        column_count = self.engine.column_count
        center, scale, sums = (
            np.empty(column_count),
            np.empty(column_count),
            np.empty((3, column_count)),
        )
        is_bounded = np.zeros(column_count, np.bool_)

        def store_fit(columns: slice) -> tuple[FloatArray, bool]:
            fit = self._fit_columns(columns)
            center[columns], scale[columns] = fit.center, fit.scale
            if fit.is_bounded is not None:
                is_bounded[columns] = fit.is_bounded
            if fit.sums is not None:
                sums[:, columns] = fit.sums
            return fit.squares, fit.sums is not None

        squares, has_sums = np.zeros(self.engine.row_count), True
        for slice_squares, slice_has_sums in map_in_order(store_fit, slices):
            with np.errstate(over="ignore"):
                squares += slice_squares
            has_sums &= slice_has_sums
        return _ColumnFit(
            center,
            scale,
            is_bounded if is_bounded.any() else None,
            None,
            squares,
            sums if has_sums else None,
        )

    def _fit_columns(self, columns: slice) -> _ColumnFit:
        engine = self.engine.slice_columns(columns)
        aggregated = self._aggregated.slice_columns(columns) if self._aggregated else None
        sampled = self._sample_extremes
        sample_range = None if sampled is None else sampled[3::-3, columns]
        extremes = engine.compute_extremes(self.weights)
        scaling, sums = fit_scaling_with_sums(engine, self.weights, aggregated, extremes)
        center, scale = scaling
        is_bounded = find_bounded_columns(extremes, scaling, sample_range)
        squares = engine.compute_squared_norms(center, _mask_bounded(1 / scale, is_bounded))
        is_tested = self.engine.column_count <= MAX_TESTED_COLUMNS
        stacked = stack_extremes(extremes, sampled) if is_tested else None
        return _ColumnFit(center, scale, is_bounded, stacked, squares, sums)


def _mask_bounded(inverse_scale: FloatArray, is_bounded: BoolArray | None) -> FloatArray:
    return inverse_scale if is_bounded is None else np.where(is_bounded, 0.0, inverse_scale)
