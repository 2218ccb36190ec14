"""The standard normal and Student t distributions. Infinite `df` selects the normal one."""

import math
from functools import lru_cache

import numpy as np
from scipy import special

from meanwise._typing import FloatArray

TABLE_HALF_WIDTH, CELLS_PER_UNIT = 8, 1024
MIN_TABLE_VALUES = 512


def logpdf(z: FloatArray, df: float) -> FloatArray:
    with np.errstate(over="ignore"):
        if df == math.inf:
            return -0.5 * z * z - 0.5 * math.log(2 * math.pi)
        constant = -special.betaln(df / 2, 0.5) - 0.5 * math.log(df)
        return constant - (df + 1) / 2 * np.log1p(z * z / df)


def ppf(q: FloatArray, df: float) -> FloatArray:
    return special.ndtri(q) if df == math.inf else special.stdtrit(df, q)


def cdf(z: FloatArray, df: float) -> FloatArray:
    if df == math.inf or z.size < MIN_TABLE_VALUES:
        return _compute_exact_cdf(z, df)
    # The incomplete beta function takes ten times as long as a table, accurate to 1e-11.
    cell, offset = _locate_cells(z)
    constant, linear, square, cube = (column.take(cell) for column in _build_cubic_pieces(df))
    values = constant + offset * (linear + offset * (square + offset * cube))
    outside = np.abs(z) > TABLE_HALF_WIDTH
    values[outside] = _compute_exact_cdf(z[outside], df)
    return values


def compute_cdf_and_pdf(z: FloatArray, df: float) -> tuple[FloatArray, FloatArray]:
    return cdf(z, df), np.exp(np.maximum(logpdf(z, df), -700))


def approximate_cdf_and_pdf(z: FloatArray, df: float) -> tuple[FloatArray, FloatArray]:
    """Interpolate the table linearly: four times as fast, and accurate to 1e-7 and 1e-3."""
    cell, offset = _locate_cells(z)
    values, increment = _build_cubic_pieces(df)[0].take(cell), _build_increments(df).take(cell)
    offset *= increment
    values += offset
    increment *= CELLS_PER_UNIT
    if df < math.inf:
        outside = np.abs(z) > TABLE_HALF_WIDTH
        values[outside], increment[outside] = compute_cdf_and_pdf(z[outside], df)
    return values, increment


def _compute_exact_cdf(z: FloatArray, df: float) -> FloatArray:
    return special.ndtr(z) if df == math.inf else special.stdtr(df, z)


def _locate_cells(z: FloatArray) -> tuple[np.ndarray, FloatArray]:
    coordinate = z.clip(-TABLE_HALF_WIDTH, TABLE_HALF_WIDTH)
    coordinate += TABLE_HALF_WIDTH
    coordinate *= CELLS_PER_UNIT
    cell = coordinate.astype(np.intp)
    coordinate -= cell
    return cell, coordinate


@lru_cache(maxsize=8)
def _build_cubic_pieces(df: float) -> tuple[FloatArray, ...]:
    """Return the cubic Hermite pieces of the distribution function."""
    grid = np.arange(2 * TABLE_HALF_WIDTH * CELLS_PER_UNIT + 2) / CELLS_PER_UNIT - TABLE_HALF_WIDTH
    slopes, midpoints = (
        np.exp(logpdf(z, df)) / CELLS_PER_UNIT for z in (grid, grid[1:] - 0.5 / CELLS_PER_UNIT)
    )
    # Simpson's rule is accurate to rounding, and much faster than the incomplete beta function.
    start, end = slopes[:-1], slopes[1:]
    increment = (start + 4 * midpoints + end) / 6
    values = np.append(_compute_exact_cdf(grid[:1], df), increment).cumsum()
    return values[:-1], start, 3 * increment - 2 * start - end, start + end - 2 * increment


@lru_cache(maxsize=8)
def _build_increments(df: float) -> FloatArray:
    return np.sum(_build_cubic_pieces(df)[1:], axis=0)
