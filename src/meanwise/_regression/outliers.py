"""The rules that separate outliers in the response from the tail of the noise."""

from collections.abc import Callable
from dataclasses import replace
from operator import add

import numpy as np

from meanwise._math.gap_rule import compute_distances, find_gap_cutoff
from meanwise._regression.linear_fit import LinearFit
from meanwise._regression.noise_scale import ScaleFunction
from meanwise._regression.normality import compute_normal_limit, compute_shape_scores
from meanwise._regression.residuals import ResidualSample, compute_median, compute_quantiles
from meanwise._regression.student import StudentFit
from meanwise._regression.tiles import Tile, TrainingRows, split_weights
from meanwise._typing import BoolArray, FloatArray, IndexArray

MIN_DISTANCE = 1e-11  # In working units. Smaller residuals are rounding error.
MIN_TESTED_COUNT = 20
MAX_CONTAMINATION = 0.125
# The tail rule: the smallest ratio across a gap, the number of spacings that estimate the tail
# index, its floor, and the probability of so large a spacing in a Pareto tail.
MIN_SPACING_RATIO, SPACING_COUNT, MIN_TAIL_EXPONENT, SPACING_PVALUE = 2.5, 30, 0.2, 1e-4
# Without a gap, the outliers must look like a Pareto tail that has no mean: an exponent above 1.
MIN_BLOCK_EXPONENT, MIN_BLOCK_LOG_LIKELIHOOD_GAIN, MIN_BLOCK_RATIO = 1.4, 8.0, 1.4
# The normal-core rule: the median distance of the outliers in standard deviations of the core,
# and the critical z-score of the core's skewness and kurtosis.
MIN_MEDIAN_DISTANCE, CRITICAL_CORE_SCORE = 7.5, 2.5
MAX_CORE_TEST_COUNT = 80
# The critical z-score is twice as large for at least this many outliers at this median distance.
MIN_REMOTE_COUNT, MIN_REMOTE_DISTANCE = 3, 20.0
# Amounts: the first decile and the median absolute residual, as fractions of the median response.
MAX_AMOUNT_DECILE, MIN_AMOUNT_DEVIATION = 0.28, 0.12
# Or, where many amounts are nearly equal, these quantiles of response over fitted value are lower.
AMOUNT_LEVELS, MAX_AMOUNT_RATIOS = np.array([0.05, 0.15]), np.array([0.35, 0.8])
MIN_AMOUNT_LOG_RATIO = 2.3  # Their outliers must be about 10 times as far as the other rows.
# Rows are a subpopulation, not errors, if the columns predict them with this chi-square z-score.
CRITICAL_ASSOCIATION = 3.5
# In a response that otherwise has one of these pairs of values, a value beyond this distance is a
# code such as 77 or 99, not a rare count.
BINARY_VALUES = ([0, 1], [1, 2], [-1, 1])
MIN_CODE_DISTANCE = 50.0
MAX_CODE_FRACTION = 1 / 6  # Of the non-zero responses. More are amounts, such as a full price.


def find_tied_outliers(rows: TrainingRows, sample: ResidualSample, start: LinearFit) -> IndexArray:
    """Return the sorted indices of the outliers in a response of which many values are equal.

    The gap rule of `mean` always applies. Codes in a binary response are outliers too, unless the
    columns, whose least squares fit is `start`, predict their rows.
    """
    # The lower median is one of the values, so that ties have distance 0.
    center = compute_quantiles(sample.response, sample.counts, np.array([0.5 - 1e-9]))[0]

    def list_rows_beyond(cutoff: float) -> IndexArray:
        if cutoff == np.inf:
            return np.empty(0, np.intp)
        return _list_rows(rows, lambda tile: compute_distances(tile.response, center) > cutoff)

    distances = compute_distances(sample.response, center)
    gap_cutoff = _find_sample_cutoff(distances, sample.counts)
    is_code = distances > MIN_CODE_DISTANCE
    code_count = sample.counts @ (is_code & (distances <= gap_cutoff))
    is_rare = 0 < code_count <= MAX_CODE_FRACTION * (sample.counts @ (sample.response != 0))
    if is_rare and np.unique(sample.response[~is_code]).tolist() in BINARY_VALUES:
        suspects = list_rows_beyond(MIN_CODE_DISTANCE)
        if not _is_predictable(rows, suspects, start):
            return suspects
    return list_rows_beyond(gap_cutoff)


def find_residual_outliers(rows: TrainingRows, student: StudentFit, start: LinearFit) -> IndexArray:
    """Return the sorted indices of the outliers among the residuals of `student`.

    The gap rule of `mean` always applies. The two more sensitive rules apply only if the rows that
    they flag are unrelated to the columns, whose least squares fit is `start`.
    """
    fit, noise, sample, scale = student
    mean, leverage = fit.build_mean_function(), fit.build_leverage_function()
    has_frequency_weights = rows.has_frequency_weights

    def list_rows_beyond(cutoff: float, scale: ScaleFunction) -> IndexArray:
        def flag_rows(tile: Tile) -> BoolArray:
            precisions = split_weights(tile, has_frequency_weights)[0]
            fitted, residuals = mean.compute_residuals(tile)
            variances = leverage.compute_variances(tile) * precisions
            z = noise.standardize_residuals(residuals * np.sqrt(precisions), variances)
            return np.abs(z) > cutoff * scale.compute_scales(fitted)

        return _list_rows(rows, flag_rows) if cutoff < np.inf else np.empty(0, np.intp)

    z = noise.standardize_residuals(sample.residuals, sample.variances)
    gap_cutoff = _find_sample_cutoff(np.maximum(np.abs(z), MIN_DISTANCE), sample.counts)
    outliers = list_rows_beyond(gap_cutoff, ScaleFunction())
    sample, z = sample.select_rows(np.abs(z) <= gap_cutoff), z[np.abs(z) <= gap_cutoff]
    if sample.counts.sum() < MIN_TESTED_COUNT or noise.scale < MIN_DISTANCE:
        return outliers
    has_amounts = _has_amounts(sample, fit.summary.unit)
    # Outliers can imitate a trend in the scale, so a constant scale is tried too.
    for function in dict.fromkeys([scale, ScaleFunction()]):
        scaled = z / function.compute_scales(sample.fitted)
        cutoff = np.inf if has_amounts else _find_core_cutoff(scaled, sample)
        if cutoff == np.inf:
            cutoff = _find_tail_cutoff(np.abs(scaled), sample.counts, has_amounts)
        suspects = np.setdiff1d(list_rows_beyond(cutoff, function), outliers)
        if len(suspects) and not _is_predictable(rows, suspects, start):
            return np.union1d(outliers, suspects)
    return outliers


def exclude_rows(rows: TrainingRows, indices: IndexArray) -> TrainingRows:
    """Return `rows` without the sorted `indices`. The other rows keep their weights."""
    excluded = np.union1d(rows.excluded_rows, indices)
    rows = replace(rows, excluded_rows=excluded, row_count=rows.row_count - len(indices))
    if not rows.has_frequency_weights:
        return replace(rows, count=float(rows.row_count))
    total = rows.reduce_tiles(lambda tile: float(split_weights(tile, True)[1].sum()), add)
    return replace(rows, count=total)


def _list_rows(rows: TrainingRows, flag_rows: Callable[[Tile], BoolArray]) -> IndexArray:
    return np.concatenate(rows.reduce_tiles(lambda tile: [tile.indices[flag_rows(tile)]], add))


def _find_sample_cutoff(distances: FloatArray, counts: FloatArray) -> float:
    return find_gap_cutoff(distances, counts.round().astype(np.int64).clip(1))


def _find_tail_cutoff(distances: FloatArray, counts: FloatArray, has_amounts: bool) -> float:
    """Return the distance above which the rows are too far out for the tail below them, or inf.

    In a Pareto tail, the rank times the log ratio of consecutive distances is exponential. Its
    mean, Hill's estimate, comes from the next `SPACING_COUNT` ranks or more. Either one spacing
    is too large for it, or the mean of all spacings above the cutoff is.
    """
    order = np.argsort(-distances)
    distances, all_ranks = np.maximum(distances[order], MIN_DISTANCE), np.cumsum(counts[order])
    log_ratios, total = np.log(distances[:-1] / distances[1:]), all_ranks[-1]
    sums = np.cumsum(all_ranks[:-1] * log_ratios)
    ranks = all_ranks[all_ranks <= MAX_CONTAMINATION * total]
    if not len(ranks):
        return np.inf
    log_ratios, top_sums = log_ratios[: len(ranks)], sums[: len(ranks)]
    sizes = np.minimum(np.maximum(SPACING_COUNT, ranks), (total - ranks) / 3)
    next_sums = sums[np.searchsorted(all_ranks[:-1], ranks + sizes, "right") - 1] - top_sums
    exponents = np.maximum(next_sums / sizes, MIN_TAIL_EXPONENT)

    min_log_ratio, min_exponent = np.log(MIN_SPACING_RATIO), MIN_BLOCK_EXPONENT
    if has_amounts:
        min_log_ratio = min_exponent = MIN_AMOUNT_LOG_RATIO
    log_pvalues = -sizes * np.log1p(ranks * log_ratios / (exponents * sizes))
    is_gap = (log_ratios > min_log_ratio) & (log_pvalues < np.log(SPACING_PVALUE))
    top_exponents = np.maximum(top_sums / ranks, exponents)
    pooled = (ranks * top_exponents + sizes * exponents) / (ranks + sizes)
    gains = ranks * np.log(pooled / top_exponents) + sizes * np.log(pooled / exponents)
    # Under an exponent of 1 the mean is already infinite, whatever the next spacings say.
    gains = np.maximum(gains, ranks * (top_exponents - 1 - np.log(top_exponents)))
    gains[top_sums / ranks <= min_exponent] = 0
    candidates = np.flatnonzero(is_gap)[-1:].tolist()
    if gains.max() > MIN_BLOCK_LOG_LIKELIHOOD_GAIN:
        # The likeliest block includes the tail of the noise, so it is cut at its lowest clear gap.
        block = log_ratios[: gains.argmax() + 1]
        candidates.append(np.flatnonzero(block >= min(block.max(), np.log(MIN_BLOCK_RATIO)))[-1])
    if not candidates:
        return np.inf
    return float(np.sqrt(distances[max(candidates)] * distances[max(candidates) + 1]))


def _has_amounts(sample: ResidualSample, unit: float) -> bool:
    """Return whether the responses have one sign, come near 0, and have noise of their own size.

    Such data, as claims, have a long tail even where the bulk looks normal.
    """
    if sample.response.min() < 0 < sample.response.max():
        return False
    decile, median = compute_quantiles(np.abs(sample.response), sample.counts, np.array([0.1, 0.5]))
    deviation = compute_median(np.abs(sample.residuals), sample.counts) * unit
    if decile < MAX_AMOUNT_DECILE * median and deviation > MIN_AMOUNT_DEVIATION * median:
        return True
    fitted = np.abs(sample.response - sample.residuals * unit / np.sqrt(sample.precisions))
    ratios = np.divide(np.abs(sample.response), fitted, out=np.ones(len(fitted)), where=fitted > 0)
    return bool((compute_quantiles(ratios, sample.counts, AMOUNT_LEVELS) < MAX_AMOUNT_RATIOS).all())


def _find_core_cutoff(z: FloatArray, sample: ResidualSample) -> float:
    """Return the edge of a normal core, if the few rows beyond it are mostly far away; else inf."""
    counts, distances = sample.counts, np.abs(z)
    limit, sd = compute_normal_limit(counts.sum()), 1.4826 * compute_median(distances, counts)
    for _ in range(2):
        is_core = distances <= limit * sd
        sd = np.sqrt(np.average(np.square(z[is_core]), weights=counts[is_core]))
    if not (0 < sample.compute_average(~is_core) <= MAX_CONTAMINATION and sd > 0):
        return np.inf
    median_distance = compute_median(distances[~is_core], counts[~is_core]) / sd
    if median_distance < MIN_MEDIAN_DISTANCE:
        return np.inf
    is_remote = median_distance > MIN_REMOTE_DISTANCE and counts[~is_core].sum() >= MIN_REMOTE_COUNT
    critical_score = CRITICAL_CORE_SCORE * (1 + is_remote)
    # The core need only be roughly normal, so the test has the power of a small sample.
    count = min(sample.effective_count, MAX_CORE_TEST_COUNT)
    skewness, kurtosis = compute_shape_scores(z[is_core], counts[is_core], count)
    is_normal = abs(skewness) < critical_score and kurtosis < critical_score + 1
    return float(distances[is_core].max() * (1 + 1e-9)) if is_normal else np.inf


def _is_predictable(rows: TrainingRows, indices: IndexArray, start: LinearFit) -> bool:
    """Return whether the columns predict which rows are among `indices`, by a score test."""
    design, dimension = start.summary.design, start.basis.shape[1] - 1
    if len(indices) < 3 or dimension < 1:
        return False

    leverage, has_frequency_weights = (
        start.build_variance_function(start.basis),
        rows.has_frequency_weights,
    )

    def compute_sums(tile: Tile) -> FloatArray:
        tile = tile.select_rows(np.isin(tile.indices, indices))
        precisions, counts = split_weights(tile, has_frequency_weights)
        weights = precisions * counts
        diagonal = (weights * precisions) @ leverage.compute_variances(tile)
        return np.append(design.sum_rows(tile, weights), [weights.sum(), diagonal])

    sums = rows.reduce_tiles(compute_sums, add)
    scores, (flagged_weight, diagonal) = sums[:-2] @ start.basis, sums[-2:]
    statistic = scores @ scores - flagged_weight**2 / rows.count * design.has_intercept
    # Each row's own term is replaced by its expectation, or one row of high leverage would decide.
    statistic += (dimension + 1) * flagged_weight / rows.count - diagonal
    ratio = max(statistic, 0) / (dimension * flagged_weight / rows.count)
    variance = 2 / (9 * dimension)  # The Wilson-Hilferty transformation.
    return bool((np.cbrt(ratio) - 1 + variance) / np.sqrt(variance) > CRITICAL_ASSOCIATION)
