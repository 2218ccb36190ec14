"""Means, ratios and covariate adjustment, each reduced to one influence value per unit.

Arrays have the leading axes (2, K): the treatment and the control, and K comparisons.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from meanwise._experiments.bounds import compute_scale
from meanwise._experiments.elementwise import Flags, Values
from meanwise._experiments.moments import project_moments
from meanwise._experiments.outliers import MIN_SUPPORT, compute_body_range, count_support
from meanwise._experiments.summary import ArmSummary
from meanwise._typing import BoolArray, FloatArray

MAX_LEVERAGE = 0.9
# A sum of squares below this fraction of its terms is rounding error.
CANCELLATION_TOLERANCE = 1e-13
COLLINEARITY_TOLERANCE = 1e-10
# A residual below this fraction of its terms is the rounding error of the input.
RESIDUAL_TOLERANCE = 1e-13


class ArmInfluence(NamedTuple):
    """One arm's estimate `mean`, and the influence values u of its units.

    Attributes
    ----------
    body_sums : three ndarrays of shape (K,)
        The sums of u, u**2 and u**3 over the units that are not in `tails`.
    tails : ndarray of shape (T, K)
        The extreme values of u in ascending order, and any number of zeros. T is at least 2.
    body_low, body_high : ndarray of shape (K,)
        Bounds on u in the body, or 0 if a metric has several columns.
    lowest_row, highest_row : ndarray of shape (K,)
        The row indices of the ends of `tails`.
    """

    unit_count: Values
    mean: Values
    body_sums: Sequence[Values] | FloatArray
    tails: FloatArray
    body_low: Values
    body_high: Values
    lowest_row: Values
    highest_row: Values


class Influence(NamedTuple):
    """The treatment and the control, whose influence values are divided by `scale`.

    Attributes
    ----------
    difference, scale : ndarray of shape (K,)
        `difference` keeps the digits that a large offset removes from the arms' means.
    is_supported, is_constant, is_binary : ndarray of shape (K,)
        Whether values may be clipped, whether all u are 0, and whether all values are 0 or 1.
    inflation : ndarray of shape (K,) or float
        The factor on the variance for the covariates' estimated coefficients.
    covariate_variance : ndarray of shape (K,) or float
        The variance of the adjustment that both arms share.
    unadjusted_variance : ndarray of shape (K,), optional
        The variance of the difference without the covariates.
    cancellation : ndarray of shape (K,) or float
        For a ratio, the terms of the sum of u**2 over that sum. It is 0 if all u are 0.
    """

    arms: Sequence[ArmInfluence]
    difference: Values
    scale: Values
    is_supported: Flags
    is_constant: Flags
    is_binary: Flags
    inflation: FloatArray | float = 1.0
    covariate_variance: FloatArray | float = 0.0
    unadjusted_variance: FloatArray | None = None
    cancellation: FloatArray | float = 0.0


class CenteredArms(NamedTuple):
    """The included units' columns, as deviations from each arm's center divided by `scale`.

    `offsets` are their means, and `factors` convert the body's moments to this scale.
    """

    counts: FloatArray
    scale: FloatArray
    factors: FloatArray
    offsets: FloatArray
    rows: FloatArray
    is_included: BoolArray


def compute_influence(
    arms: ArmSummary, is_outlier: BoolArray | None, *, is_ratio: bool
) -> Influence:
    """Exclude units whose metric has an outlier, impute outlying covariates, and linearize."""
    centered = _center_arms(arms, is_outlier, 1 + is_ratio)
    support = count_support(arms, centered.rows != 0)
    is_supported = support[:, : 1 + is_ratio].max(-1) >= MIN_SUPPORT
    if arms.center.shape[-1] == 1:
        return _linearize_mean(arms, centered, is_supported, support[:, 0] == 0)
    return _linearize_columns(arms, centered, is_supported, is_ratio)


def compute_sample_means(arms: ArmSummary) -> tuple[FloatArray, FloatArray]:
    """Return the number of units, and each column's mean less its center, without exclusions."""
    counts = arms.body.row_count + (arms.row_indices >= 0).sum(-1)
    shares = 1 / counts[..., None]
    retained = ((arms.rows - arms.center[..., None]) * shares[..., None]).sum(-1)
    return counts, arms.body.first * shares * arms.scale + retained


def _center_arms(
    arms: ArmSummary, is_outlier: BoolArray | None, first_covariate: int
) -> CenteredArms:
    deviations, is_included = arms.rows - arms.center[..., None], arms.row_indices >= 0
    if is_outlier is not None:
        is_included &= ~is_outlier[:, :, :first_covariate].any(2)
        deviations[is_outlier] = 0
        if deviations.shape[2] > first_covariate:
            counts = arms.body.row_count[..., None] + (is_included[:, :, None] & ~is_outlier).sum(
                -1
            )
            totals = arms.body.first * arms.scale + (deviations * is_included[:, :, None]).sum(-1)
            pooled = ((arms.center + totals / counts) * (counts / counts.sum(0))).sum(0)
            deviations = np.where(is_outlier, (pooled - arms.center)[..., None], deviations)
        deviations *= is_included[:, :, None]
    counts = arms.body.row_count + is_included.sum(-1)
    scale = compute_scale(np.maximum(np.abs(deviations).max(-1, initial=0), arms.scale).max(0))
    rows, factors = deviations / scale[..., None], arms.scale / scale
    offsets = (arms.body.first * factors + rows.sum(-1)) / counts[..., None]
    return CenteredArms(counts, scale, factors, offsets, rows, is_included)


def _linearize_mean(
    arms: ArmSummary, centered: CenteredArms, is_supported: BoolArray, is_constant: BoolArray
) -> Influence:
    center, offset, scale = arms.center[..., 0], centered.offsets[..., 0], centered.scale[:, 0]
    body_range = np.array(compute_body_range(arms))[..., 0] / scale - offset
    influences = _split_arms(
        arms,
        centered.counts,
        center + offset * scale,
        project_moments(arms.body, centered.factors, offset),
        (centered.rows[:, :, 0] - offset[..., None]) * centered.is_included,
        body_range * (arms.body.row_count > 0),
    )
    difference = center[0] - center[1] + (offset[0] - offset[1]) * scale
    is_binary = _has_only_zeros_and_ones(arms, centered)
    return Influence(influences, difference, scale, is_supported, is_constant, is_binary)


def _split_arms(
    arms: ArmSummary,
    counts: FloatArray,
    means: FloatArray,
    body_sums: FloatArray,
    retained: FloatArray,
    body_range: FloatArray,
) -> list[ArmInfluence]:
    """`retained` holds u in the slots of `arms`, and `body_range` has shape (2, 2, K)."""
    padding = np.zeros((*counts.shape, 2), np.intp)
    tails, rows = (np.concatenate([each, padding], -1) for each in (retained, arms.row_indices))
    ends = np.take_along_axis(rows, np.stack([tails.argmin(-1), tails.argmax(-1)], -1), -1)
    tails.sort()
    return [
        ArmInfluence(
            counts[i], means[i], body_sums[:, i], tails[i].T, *body_range[:, i], *ends[i].T
        )
        for i in range(2)
    ]


def _has_only_zeros_and_ones(arms: ArmSummary, centered: CenteredArms) -> BoolArray:
    center = arms.center[..., 0]
    is_binary = ((center == 0) | (center == 1)).all(0)
    if not is_binary.any():
        return is_binary
    rows, scale = arms.rows[:, :, 0], arms.scale[..., 0]
    is_binary &= ((rows == 0) | (rows == 1) | ~centered.is_included).all((0, 2))
    # Within [0, 1], only 0 and 1 have a distance from the center that equals its square.
    are_equal = np.abs(arms.body.first[..., 0]) == arms.body.second[..., 0, 0] * scale
    return is_binary & (are_equal & (arms.low[..., 0] >= 0) & (arms.high[..., 0] <= 1)).all(0)


def _linearize_columns(
    arms: ArmSummary, centered: CenteredArms, is_supported: BoolArray, is_ratio: bool
) -> Influence:
    counts, column_scale, factors, offsets, rows, is_included = centered
    column_means = arms.center + offsets * column_scale
    means, scale, gradient = column_means[..., 0], column_scale[:, 0], np.zeros_like(offsets)
    gradient[..., 0], row_weights = 1, is_included.astype(np.float64)
    if is_ratio:
        denominator = np.where(column_means[..., 1] == 0, np.nan, column_means[..., 1])
        means = means / denominator
        gradient[..., 0] = column_scale[:, 0] / denominator
        gradient[..., 1] = -means * (column_scale[:, 1] / denominator)
        scale = compute_scale(np.abs(gradient).max((0, 2)))
        gradient /= scale[:, None]
        leverage = arms.rows[:, :, 1] / denominator[..., None] / counts[..., None]
        row_weights /= 1 - leverage.clip(0, MAX_LEVERAGE)
        difference = means[0] - means[1]
    else:
        difference = np.subtract(*arms.center[..., 0]) + np.subtract(*offsets[..., 0]) * scale

    def project_rows(weights: FloatArray) -> tuple[FloatArray, FloatArray]:
        origin = np.vecdot(weights, offsets)
        retained = (np.vecmat(weights, rows) - origin[..., None]) * row_weights
        return project_moments(arms.body, weights * factors, origin), retained

    def sum_squares(weights: FloatArray) -> tuple[FloatArray, FloatArray]:
        terms = np.vecdot(np.abs(weights), magnitudes) ** 2
        return np.vecdot(np.matvec(scatter, weights), weights).sum(0), terms.sum(0)

    scatter = arms.body.second * factors[..., None] * factors[..., None, :] + rows @ rows.mT
    magnitudes = np.sqrt(np.diagonal(scatter, axis1=-2, axis2=-1))
    scatter = scatter - counts[..., None, None] * offsets[..., None] * offsets[..., None, :]
    body_sums, retained = project_rows(gradient)
    extras = {}
    squares, terms = sum_squares(gradient)
    if is_ratio:
        # The retained rows' residuals are not differences of sums, and so keep their digits.
        row_terms = np.vecmat(np.abs(gradient / column_scale), np.abs(arms.rows))
        row_terms += np.vecdot(np.abs(gradient / column_scale), np.abs(column_means))[..., None]
        has_variance = (np.abs(retained) > RESIDUAL_TOLERANCE * row_terms).any((0, 2))
        extras["cancellation"] = np.where(has_variance, terms / np.maximum(squares, 0), 0)
    if offsets.shape[-1] > 1 + is_ratio:
        theta, rank, cross = _fit_covariates(scatter, gradient, slice(1 + is_ratio, None))
        total, gradient = counts.sum(0), gradient - theta
        imbalance = np.subtract(*arms.center) / column_scale + np.subtract(*offsets)
        adjustment = np.vecdot(theta, np.where(theta == 0, 0, imbalance)) * scale
        squares = body_sums[1] + np.vecdot(retained, retained)
        squares -= (body_sums[0] + retained.sum(-1)) ** 2 / counts
        body_sums, retained = project_rows(gradient)
        residual_df = total - 2 - rank
        inflation = (total - 2) * (total - 3) / (residual_df * np.maximum(residual_df - 1, 0))
        means = means - adjustment * np.array([counts[1], -counts[0]]) / total
        difference = difference - adjustment
        extras["inflation"] = np.where(rank > 0, np.abs(inflation), 1.0)
        extras["covariate_variance"] = np.vecdot(theta, cross) / total**2
        extras["unadjusted_variance"] = (squares / (counts * (counts - 1))).sum(0)
        squares, terms = sum_squares(gradient)
    influences = _split_arms(arms, counts, means, body_sums, retained, np.zeros((2, *counts.shape)))
    is_constant, is_binary = squares <= CANCELLATION_TOLERANCE * terms, np.zeros_like(is_supported)
    return Influence(influences, difference, scale, is_supported, is_constant, is_binary, **extras)


def _fit_covariates(
    scatter: FloatArray, gradient: FloatArray, covariates: slice
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the pooled within-arm coefficients of u, their rank, and the cross products."""
    cross, gram = np.matvec(scatter, gradient).sum(0), scatter.sum(0)[:, covariates, covariates]
    diagonal = np.diagonal(gram, axis1=-2, axis2=-1)
    inverse_norms = np.where(diagonal > 0, diagonal**-0.5, 0)
    correlation = np.nan_to_num(gram * inverse_norms[..., None] * inverse_norms[:, None])
    eigenvalues, vectors = np.linalg.eigh(correlation)
    is_identified = eigenvalues > COLLINEARITY_TOLERANCE
    projections = np.vecmat(cross[:, covariates] * inverse_norms, vectors)
    theta = np.zeros_like(cross)
    solution = np.where(is_identified, projections / eigenvalues, 0)
    theta[:, covariates] = np.matvec(vectors, solution) * inverse_norms
    return theta, is_identified.sum(-1).astype(np.float64), cross
