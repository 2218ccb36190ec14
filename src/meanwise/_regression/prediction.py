"""Point predictions and predictive distributions of new rows."""

import math
import warnings
from collections.abc import Callable
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from meanwise._data import alignment
from meanwise._data.blocks import Block
from meanwise._data.labels import Labels
from meanwise._data.sources.registry import RowData
from meanwise._errors import (
    InputWarning,
    MissingValueError,
    Note,
    Option,
    Parameter,
    format_count,
    format_list,
)
from meanwise._regression.aggregation import find_missing_column
from meanwise._regression.copula import CopulaDistribution
from meanwise._regression.design import Design
from meanwise._regression.fit import RegressionFit
from meanwise._regression.hurdle import HurdleNoise
from meanwise._regression.inputs import open_new_rows
from meanwise._regression.noise_model import NewRows
from meanwise._regression.summary import CONSTANT_TOLERANCE
from meanwise._regression.tiles import UNSEEN_CODE, Tile, iter_tiles
from meanwise._shrinkage.distribution import ScaledDistribution
from meanwise._shrinkage.interfaces import Distribution
from meanwise._shrinkage.likelihoods.noise import Noise
from meanwise._shrinkage.predictive import Predictive
from meanwise._typing import BoolArray, FloatArray


class BlockOutput[T](NamedTuple):
    """The mapped tiles of a block, and its first incomplete row with that row's column."""

    outputs: list[T]
    row_count: int
    changed_columns: BoolArray
    replaced_count: int
    missing: tuple[int, object] | None


def map_new_rows[T](
    design: Design, X_new: RowData, mapper: Callable[[Tile], T]
) -> tuple[list[T], Labels]:
    """Return `mapper` of each tile of `X_new`, and the labels of its rows."""
    source, labels = open_new_rows(X_new, design.schema)
    blocks = source.map_reduce(partial(_map_block, design, mapper), add)
    start = 0
    for block in blocks:
        if block.missing is not None:
            raise MissingValueError(
                f"{block.missing[1]} of ",
                Parameter("X_new"),
                " has a missing (NaN) or infinite value at "
                f"{source.format_row_location(start + block.missing[0])}. Exclude the incomplete "
                "rows, or fill them.",
            )
        start += block.row_count
    if len(changed := np.flatnonzero(sum(block.changed_columns for block in blocks))):
        names = format_list([repr(design.schema.numeric[j]) for j in changed])
        message = InputWarning(
            "In ",
            Parameter("X_new"),
            f", columns that were constant in training have other values: {names}. Their effect "
            "is unknown, and the predictions and intervals ignore it. Refit where they vary.",
        )
        warnings.warn(message, stacklevel=4)
    if replaced_count := sum(block.replaced_count for block in blocks):
        message = InputWarning(
            Parameter("X_new"),
            f" has {format_count(replaced_count, 'value')} as extreme as those excluded from "
            "training as errors. The predictions use the column's median instead. If the values "
            "are genuine, refit with ",
            Option("contamination", 0),
            ".",
        )
        warnings.warn(message, stacklevel=4)
    return [output for block in blocks for output in block.outputs], labels


def read_design_rows(design: Design, X_new: RowData) -> FloatArray:
    """Return the dense rows that map the parameters to the mean responses of `X_new`."""
    return np.concatenate(map_new_rows(design, X_new, design.build_rows)[0])


def compute_predictions(fit: RegressionFit, X_new: RowData) -> tuple[FloatArray, Labels]:
    linear_map, origin, unit = fit.linear.build_mean_function(fit.parameters)
    parts, labels = map_new_rows(fit.design, X_new, linear_map.apply_rows)
    return origin + unit * np.concatenate(parts), labels


def build_predictive(fit: RegressionFit, X_new: RowData, weights: object) -> Predictive:
    design, summary = fit.design, fit.linear.summary

    def copy_tile(tile: Tile) -> Tile:
        """Return design rows for normal noise. A later write to `X_new` must not reach either."""
        values = design.build_rows(tile) if fit.noise is None else tile.values.copy()
        return tile._replace(values=values)

    tiles, labels = map_new_rows(design, X_new, copy_tile)
    row_count = sum(len(tile.indices) for tile in tiles)
    precisions, level_variances, notes = np.ones(row_count), np.zeros(row_count), list(fit.notes)
    if weights is not None:
        weights = alignment.broadcast_per_unit("weights", weights, labels, row_count)
        is_valid = (weights > 0) & (weights < math.inf)
        alignment.validate_elements("weights", is_valid, weights, "finite and above 0")
        precisions = weights / fit.mean_weight
    for index, column in enumerate(design.schema.factors):
        is_unseen = np.concatenate([tile.codes[index] for tile in tiles]) == UNSEEN_CODE
        if is_unseen.any():
            level_variances += is_unseen * fit.level_variances[index]
            text = (
                f"Column {column!r} has a category that was not in training in "
                f"{np.count_nonzero(is_unseen):,} of the new rows. They get the mean effect of its "
                "categories and a wider interval."
            )
            notes.append(Note("unseen_levels", text))
    future, posterior = Noise(np.sqrt(1 / precisions + level_variances)), fit.posterior
    distribution: ScaledDistribution[Distribution]
    if fit.noise is None:
        rows = np.concatenate([tile.values for tile in tiles])
        posterior = posterior.transform_linearly(rows)
        working = posterior.build_predictive(future)
        distribution = ScaledDistribution(working, labels, summary.unit, summary.origin)
    else:
        copula = _build_copula(fit, tiles, precisions, level_variances)
        distribution = ScaledDistribution(copula, labels, summary.unit, fit.noise_origin)
    return Predictive(
        _distribution=distribution,
        _title=f"Predictive distribution of {format_count(row_count, 'new row')}",
        _key_name="row",
        _assess=partial(fit.assess_guarantee, posterior, future, bool(level_variances.any())),
        _notes=tuple(notes),
    )


def _build_copula(
    fit: RegressionFit, tiles: list[Tile], precisions: FloatArray, level_variances: FloatArray
) -> CopulaDistribution:
    assert fit.noise is not None
    linear_map, origin, unit = fit.linear.build_mean_function(fit.parameters)
    variance_function = fit.linear.build_variance_function()
    fitted = np.concatenate([linear_map.apply_rows(tile) for tile in tiles])
    variances = np.concatenate([variance_function.compute_variances(tile) for tile in tiles])
    null_space, null_scale = fit.linear.get_null_space()
    if null_space is not None:
        loadings = (null_space.compute_loadings(fit.design.build_rows(tile)) for tile in tiles)
        variances += null_scale * np.concatenate([np.vecdot(each, each) for each in loadings])
    fitted += (origin - fit.noise_origin) / unit
    rows = NewRows(fitted, variances, level_variances, precisions)
    return CopulaDistribution(
        fit.noise.build_marginals(rows),
        len(fitted),
        partial(_compute_copula_loadings, fit, tiles, rows.compute_spreads()),
        isinstance(fit.noise, HurdleNoise),
    )


def _compute_copula_loadings(
    fit: RegressionFit, tiles: list[Tile], spreads: FloatArray
) -> FloatArray:
    linear_map = fit.design.build_map(fit.linear.covariance_root)
    return np.concatenate([linear_map.apply_rows(tile) for tile in tiles]) / spreads[:, None]


def _map_block[T](
    design: Design, mapper: Callable[[Tile], T], block: Block
) -> list[BlockOutput[T]]:
    row_count, column_count = block.values.shape
    outputs, is_changed = [], np.zeros(column_count, bool)
    constant, ranges, replaced_count = design.constant_columns, design.valid_ranges, 0
    expected, is_missing = design.shift[constant], np.zeros(row_count, bool)
    for codes, _ in block.group_labels:
        is_missing |= codes < 0
    for tile in iter_tiles(block, design.level_codes):
        with np.errstate(all="ignore"):
            if not np.isfinite(np.ones(len(tile.indices)) @ tile.values).all():
                is_missing[tile.indices] |= ~np.isfinite(tile.values).all(axis=1)
        if is_missing[tile.indices].any():
            row_index = int(is_missing.argmax())
            column = find_missing_column(block, row_index, design.schema)
            return [BlockOutput([], row_count, is_changed, 0, (row_index, column))]
        if ranges is not None and (is_error := ranges.flag_values(tile.values)).any():
            values = tile.values.astype(np.float64)
            values[:, ranges.columns] = np.where(
                is_error, ranges.medians, values[:, ranges.columns]
            )
            tile = tile._replace(values=values)
            replaced_count += int(is_error.sum())
        if len(constant):
            deviations = np.abs(tile.values[:, constant] - expected).max(axis=0)
            is_changed[constant] |= deviations > 16 * CONSTANT_TOLERANCE * np.abs(expected)
        outputs.append(mapper(tile))
    return [BlockOutput(outputs, row_count, is_changed, replaced_count, None)]
