"""The sufficient statistics of a regression: a square root of the Gram matrix of its rows."""

__lazy_modules__ = ["scipy.sparse"]

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import accumulate
from operator import add

import numpy as np
from scipy.sparse import csr_array

from meanwise._math.qr import compute_streamed_r_factor
from meanwise._regression.aggregation import Moments
from meanwise._regression.design import Design, project_on_contrasts
from meanwise._regression.inputs import Schema
from meanwise._regression.tiles import Tile, TrainingRows
from meanwise._typing import FloatArray

# A column is constant if its standard deviation is within this fraction of its magnitude.
CONSTANT_TOLERANCE = 4 * np.finfo(float).eps
# Below this ratio of weights, the unweighted mean can be far from the rows that matter.
MIN_WEIGHT_RATIO = 1e-3
LEVEL_RANK_TOLERANCE = 1e-11
MAX_UNSCALED_EXPONENT = 40
MIN_ROW_MAJOR_WIDTH = 12  # NumPy is slow along shorter rows.
MAX_WORKING_RESPONSE = 1e150  # Its square is finite.

# Returns a multiplier for the weight of each row of a tile.
type Reweighting = Callable[[Tile], FloatArray]


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Summary:
    """``data ~ N(matrix @ parameters, sigma^2 I)`` has the likelihood of all `count` observations.

    The response is in working units, ``(y - origin) / unit``.
    """

    matrix: FloatArray
    data: FloatArray
    count: float
    origin: float
    unit: float
    design: Design

    def compute_score(self, parameters: FloatArray) -> FloatArray:
        """Return the weighted sum over the rows of ``x * residual``."""
        return (self.data - self.matrix @ parameters) @ self.matrix


def summarize_rows(
    rows: TrainingRows, moments: Moments, schema: Schema, *, intercept: bool, sigma: float | None
) -> Summary:
    """Return the summary of `rows` in standardized columns. The rows are not copied."""
    has_intercept, column_count = intercept or bool(schema.factors), len(moments.means)
    has_uneven_weights = moments.min_weight < MIN_WEIGHT_RATIO * moments.max_weight
    means = moments.heaviest_row if has_uneven_weights else moments.means
    # Powers of two keep the squares in range, and cause no rounding.
    magnitudes = np.ldexp(0.5, np.frexp(np.maximum(moments.magnitudes, np.abs(means)))[1])
    design = Design(
        schema=schema,
        level_codes=rows.level_codes,
        has_intercept=has_intercept,
        reports_intercept=intercept,
        varying=np.arange(column_count),
        shift=means if has_intercept else np.zeros(column_count),
        scale=magnitudes,
    )
    origin = moments.response_mean if has_intercept else 0.0
    origin = moments.response_max if has_intercept and _is_constant(moments) else origin
    deviation = max(moments.response_max - origin, origin - moments.response_min)
    unit = round_to_power_of_two(deviation or abs(origin) or 1.0)
    summary = summarize_design(rows, design, origin, unit)

    slopes, matrix = design.groups[0], summary.matrix
    columns, offsets = matrix[:, slopes], np.abs(design.shift / magnitudes)
    if has_intercept:
        column_means = matrix[:, 0] @ columns / (matrix[:, 0] @ matrix[:, 0])
        columns, offsets = columns - matrix[:, :1] * column_means, offsets + np.abs(column_means)
    sds = np.sqrt(np.square(columns).sum(axis=0) / rows.count)
    varying = np.flatnonzero(sds > CONSTANT_TOLERANCE * offsets)
    standardized = matrix[:, slopes.start + varying] / sds[varying]
    shift = design.shift
    if has_intercept and len(varying) < column_count:  # New rows are compared with this value.
        shift = moments.heaviest_row.copy()
        shift[varying] = design.shift[varying]
    return replace(
        summary,
        matrix=np.hstack([matrix[:, : slopes.start], standardized, matrix[:, slopes.stop :]]),
        data=summary.data * (unit / (sigma or unit)),
        unit=sigma or unit,
        design=replace(design, varying=varying, shift=shift, scale=sds * magnitudes),
    )


def summarize_design(
    rows: TrainingRows,
    design: Design,
    origin: float,
    unit: float,
    reweight: Reweighting | None = None,
) -> Summary:
    """Return the summary of `rows` for the parameters of `design`."""
    slopes, varying = design.groups[0], design.varying
    shift, inverse_scale = design.shift[varying], 1 / design.scale[varying]
    # Unless squares could leave the floating-point range, only the result is scaled.
    scales_rows = bool((np.abs(np.log2(inverse_scale)) > MAX_UNSCALED_EXPONENT).any())

    def build_matrix(tile: Tile) -> tuple[FloatArray, FloatArray | None]:
        """Return ``[1, centered columns, response]`` and the weights of its rows."""
        values = tile.values if len(varying) == len(design.shift) else tile.values[:, varying]
        is_column_major = values.strides[0] < values.strides[1] or slopes.stop < MIN_ROW_MAJOR_WIDTH
        matrix = np.empty((len(values), slopes.stop + 1), order="F" if is_column_major else "C")
        matrix[:, : slopes.start] = 1
        np.subtract(values, shift, out=matrix[:, slopes], order="F" if is_column_major else "C")
        if scales_rows:
            matrix[:, slopes] *= inverse_scale
        matrix[:, -1] = to_working_units(tile.response, origin, unit)
        if reweight is None:
            return matrix, tile.weights
        return matrix, reweight(tile) * (1.0 if tile.weights is None else tile.weights)

    level_rows, level_means = None, list[FloatArray]()
    if design.level_codes:
        level_rows, level_means = _regress_on_levels(rows, design, build_matrix)

    def build_weighted_matrix(tile: Tile) -> FloatArray:
        matrix, weights = build_matrix(tile)
        for means, codes in zip(level_means, tile.codes, strict=True):
            matrix -= means[codes]
        if weights is not None:
            matrix *= np.sqrt(weights)[:, None]
        return matrix

    def reduce_rows[S](mapper: Callable[[FloatArray], S], merge: Callable[[S, S], S]) -> S:
        return rows.reduce_tiles(lambda tile: mapper(build_weighted_matrix(tile)), merge)

    def read_sample(stride: int) -> FloatArray:
        return np.vstack(rows.reduce_tiles(lambda tile: [build_weighted_matrix(tile)], add, stride))

    root = compute_streamed_r_factor(
        reduce_rows, rows.row_count, slopes.stop + 1, read_sample if rows.can_sample else None
    )
    if level_rows is not None:
        padding = np.zeros((len(root), design.parameter_count - slopes.stop))
        root = np.vstack([level_rows, np.hstack([root[:, :-1], padding, root[:, -1:]])])
    if not scales_rows:
        root[:, slopes] *= inverse_scale
    return Summary(
        matrix=root[:, :-1],
        data=root[:, -1],
        count=rows.count,
        origin=origin,
        unit=unit,
        design=design,
    )


def to_working_units(response: FloatArray, origin: float, unit: float) -> FloatArray:
    with np.errstate(over="ignore"):
        working = (response - origin) / unit
    return np.maximum(np.minimum(working, MAX_WORKING_RESPONSE), -MAX_WORKING_RESPONSE)


def round_to_power_of_two(value: float) -> float:
    return math.ldexp(0.5, math.frexp(value)[1])


def _is_constant(moments: Moments) -> bool:
    return moments.response_min == moments.response_max


def _regress_on_levels(
    rows: TrainingRows,
    design: Design,
    build_matrix: Callable[[Tile], tuple[FloatArray, FloatArray | None]],
) -> tuple[FloatArray, list[FloatArray]]:
    """Regress the dense columns A on the level indicators D, without forming D.

    With ``S'S = D'D`` and ``A = D B + E``, the rows ``[S B, S]`` and the R factor of E together are
    a square root of the Gram matrix of ``[A, D]``. Return the former, with D as contrasts and the
    response last, and each factor's rows of B.
    """

    sizes = [len(codes) for codes in design.level_codes]
    starts = np.array(list(accumulate(sizes, initial=0)))

    def multiply_tile(tile: Tile) -> tuple["csr_array", FloatArray]:
        matrix, weights = build_matrix(tile)
        columns = (np.column_stack(tile.codes) + starts[:-1]).ravel()
        structure = columns, np.arange(0, len(columns) + 1, len(sizes))
        indicators = csr_array((np.ones(len(columns)), *structure), (len(matrix), starts[-1]))
        weighted = indicators if weights is None else indicators * weights[:, None]
        return weighted.T @ indicators, weighted.T @ matrix

    gram, cross = rows.reduce_tiles(multiply_tile, lambda a, b: (a[0] + b[0], a[1] + b[1]))
    norms = np.sqrt(gram.diagonal())
    inverse_norms = np.divide(1, norms, out=np.zeros(len(norms)), where=norms > 0)
    if len(sizes) == 1:
        values, vectors = np.ones(len(norms)), np.eye(len(norms))
    else:
        values, vectors = np.linalg.eigh(gram.toarray() * inverse_norms * inverse_norms[:, None])
        is_retained = values > LEVEL_RANK_TOLERANCE
        values, vectors = values[is_retained], vectors[:, is_retained]
    singular = np.sqrt(values)[:, None]
    projected = vectors.T @ (cross * inverse_norms[:, None]) / singular
    means = vectors @ (projected / singular) * inverse_norms[:, None]
    roots = np.split(singular * vectors.T * norms, starts[1:-1], axis=1)
    contrasts = map(project_on_contrasts, roots)
    level_rows = np.hstack([projected[:, :-1], *contrasts, projected[:, -1:]])
    return level_rows, np.split(means, starts[1:-1])
