"""The components of location mixtures, and the cells that replace many units in a fit."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from meanwise._typing import FloatArray

MIN_COMPONENT_COUNT, MAX_COMPONENT_COUNT = 20, 50
# The minimum variance of a component, relative to the variance of the best normal prior.
BANDWIDTHS = np.array([0.0, 0.05])
# The minimum variance of a component, in standard errors of a local estimate of that variance.
# Without it, maximum likelihood gives atoms, and posteriors of zero width.
MIN_VARIANCE_STDERRS = 0.5
EMPTY_KNOT_UNITS = (
    0.01  # Added at every knot, so that one far from all units has a finite variance.
)
MAX_UNBINNED_UNITS = 1000
MAX_CELLS_PER_UNIT = 4  # Beyond it, the cells are renumbered to bound the memory.
MAX_VALUE_STEP, LOG_SE_STEP = 0.05, 0.3  # The size of a cell, in asinh of the value and in log se.
# Cells must be narrower than the knots' spacing, or a mixture would fit the gaps between them.
MIN_VALUE_CELL_COUNT = 150


class LocationGrid(NamedTuple):
    """Components ``N(knots, variances)``, of shape (F, B, K): F frames by B `BANDWIDTHS`.

    `knot_variances` are the sampling variances of the centers.
    """

    knots: FloatArray
    variances: FloatArray
    knot_variances: FloatArray


def get_component_count(unit_count: float) -> int:
    return int(min(max(unit_count, MIN_COMPONENT_COUNT), MAX_COMPONENT_COUNT))


def build_location_grid(
    residuals: FloatArray,
    noise: FloatArray,
    multiplicity: FloatArray,
    limits: FloatArray,
    normal_variances: FloatArray,
) -> LocationGrid:
    """Return knots between `limits`, of shape (2, F), that are uniform in asinh of the residual.

    `residuals` and their `noise` variances have shape (F, n), and `normal_variances` shape (F,).
    """
    total, count = multiplicity.sum(), get_component_count(multiplicity.sum())
    typical_noise = np.exp(np.log(noise) @ multiplicity / total)[:, None]
    median_distance = _compute_medians(np.abs(residuals), multiplicity)[:, None]
    scale = 2 * np.maximum(np.sqrt(typical_noise), median_distance)
    low, high = np.arcsinh(limits[:, :, None] / scale)
    step = (high - low) / (count - 1)
    angles = low + step * np.arange(count)
    knots, squared_spacing = scale * np.sinh(angles), np.square(scale * np.cosh(angles) * step)
    noise = noise[:, None]
    distances = np.square(residuals[:, None] - knots[..., None])
    kernel = multiplicity * np.exp(-0.5 * distances / (noise + squared_spacing[..., None]))
    information = np.vecdot(kernel, noise**-2.0) + EMPTY_KNOT_UNITS / typical_noise**2
    floors = np.maximum(MIN_VARIANCE_STDERRS * np.sqrt(2 / information), squared_spacing / 4)
    variances = np.maximum(floors[:, None], np.outer(normal_variances, BANDWIDTHS)[..., None])
    precision = np.vecdot(kernel[:, None], 1 / (noise[:, None] + variances[..., None]))
    precision += EMPTY_KNOT_UNITS / (typical_noise[:, None] + variances)
    return LocationGrid(np.broadcast_to(knots[:, None], variances.shape), variances, 1 / precision)


def _compute_medians(values: FloatArray, multiplicity: FloatArray) -> FloatArray:
    """Return the weighted median of each row of `values`."""
    order, rows = np.argsort(values, axis=1), np.arange(len(values))
    middle = (multiplicity[order].cumsum(axis=1) < multiplicity.sum() / 2).sum(axis=1)
    return values[rows, order[rows, middle]]


def bin_units(
    residuals: FloatArray, se: FloatArray, covariate: FloatArray, *, splits_covariate: bool
) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
    """Return the means of the arguments in each occupied cell, and the units per cell.

    `residuals` are centered at their median. Up to `MAX_UNBINNED_UNITS`, each unit is a cell.
    `splits_covariate` is needed unless `covariate` is a function of `se`.
    """
    if len(se) <= MAX_UNBINNED_UNITS:
        return residuals, se, covariate, np.ones(len(se))
    noise = se * se
    coordinates = [
        compute_value_coordinate(residuals, noise),
        np.log(se / se.min()) / LOG_SE_STEP,
        *([covariate / LOG_SE_STEP] if splits_covariate else []),
    ]
    residuals, noise, covariate, multiplicity = average_cells(
        coordinates, (residuals, noise, covariate)
    )
    return residuals, np.sqrt(noise), covariate, multiplicity


def compute_value_coordinate(residuals: FloatArray, noise: FloatArray) -> FloatArray:
    """Return asinh of the standardized `residuals`, in units of the width of a cell."""
    robust_sd = 1.48 * float(np.median(np.abs(residuals)))
    angles = np.arcsinh(residuals / (3 * np.sqrt(noise + robust_sd**2)))
    return angles / np.clip(np.ptp(angles) / MIN_VALUE_CELL_COUNT, 1e-9, MAX_VALUE_STEP)


def average_cells(
    coordinates: Sequence[FloatArray], columns: Sequence[FloatArray]
) -> list[FloatArray]:
    """Return the means of `columns` in each occupied cell of the integer grid, then the counts."""
    cells = np.zeros(len(coordinates[0]), dtype=np.intp)
    for coordinate in coordinates:
        indices = np.rint(coordinate).astype(np.intp)
        indices -= indices.min()
        cells = cells * (indices.max() + 1) + indices
        if cells.max() > MAX_CELLS_PER_UNIT * len(cells):
            cells = np.unique(cells, return_inverse=True)[1]
    counts = np.bincount(cells)
    occupied = np.flatnonzero(counts)
    multiplicity = counts[occupied].astype(np.float64)
    return [
        *(np.bincount(cells, column)[occupied] / multiplicity for column in columns),
        multiplicity,
    ]
