"""The fit under noise that is not normal: outliers, the conditional mean, and the noise model."""

import math
from dataclasses import dataclass, replace

import numpy as np

from meanwise._regression.correction import MeanFit, build_least_squares_fit, correct_student_fit
from meanwise._regression.hurdle import HurdleNoise
from meanwise._regression.linear_fit import LinearFit, VarianceFunction
from meanwise._regression.models import ModelOptions
from meanwise._regression.noise_model import ContinuousNoise, NewRows
from meanwise._regression.normality import MIN_TESTED_COUNT, has_normal_residuals
from meanwise._regression.outliers import exclude_rows, find_residual_outliers, find_tied_outliers
from meanwise._regression.residuals import (
    MAX_LEVERAGE,
    ResidualSample,
    find_modal_value,
    sample_residuals,
)
from meanwise._regression.student import StudentFit, fit_student
from meanwise._regression.summary import round_to_power_of_two, summarize_design, to_working_units
from meanwise._regression.tiles import TrainingRows
from meanwise._typing import FloatArray

# With this share of equal responses, a Student fit collapses onto their value.
MIN_TIED_SHARE = 0.4
# With this share, a continuous model would give many rows an interval without the tied value.
MIN_POINT_MASS_SHARE = 0.85
MAX_PERFECT_FIT_SIGMA = 1e-9  # In working units.
MIN_RESIDUAL_DF = 4.0
# Outliers in training make the tails of the predictive distribution at least this heavy.
MAX_DF_AFTER_OUTLIERS = 12.0


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class RobustFit:
    """A fit to `rows`, which exclude the outliers, in the working units of `least_squares`.

    `sample` holds the residuals of `mean_fit`. The working units of `noise` have the origin
    `noise_origin` and the same unit.
    """

    rows: TrainingRows
    least_squares: LinearFit
    mean_fit: MeanFit
    sample: ResidualSample
    noise: ContinuousNoise | HurdleNoise
    noise_origin: float


def sample_testable_residuals(rows: TrainingRows, fit: LinearFit) -> ResidualSample | None:
    """Return the residuals of `fit`, or None if they are too few or only rounding error."""
    sigma, summary = math.sqrt(fit.noise_variance), fit.summary
    rounding = MAX_PERFECT_FIT_SIGMA + 4 * np.finfo(float).eps * abs(summary.origin / summary.unit)
    if summary.count < MIN_TESTED_COUNT or sigma < rounding:
        return None
    has_few_rows = summary.count - len(fit.parameters) < MIN_RESIDUAL_DF
    if has_few_rows and summary.count - fit.retained_fractions.sum() < MIN_RESIDUAL_DF:
        return None
    return sample_residuals(rows, fit.build_mean_function(), VarianceFunction(0.0), sigma)


def is_noise_normal(sample: ResidualSample) -> bool:
    response = sample.response
    is_two_valued = ((response == response.min()) | (response == response.max())).all()
    return not is_two_valued and has_normal_residuals(sample)


def fit_robust(
    rows: TrainingRows,
    options: ModelOptions,
    start: LinearFit,
    sample: ResidualSample,
    *,
    removes_outliers: bool,
    uses_student_slopes: bool,
) -> RobustFit:
    """Refit the least squares fit `start` of `rows`, whose residuals are `sample`."""
    tied_value, tied_share, distinct_count = find_modal_value(sample.response, sample.counts)
    student, outliers = None, np.empty(0, np.intp)
    if tied_share >= MIN_TIED_SHARE or distinct_count <= 2:
        if removes_outliers:
            outliers = find_tied_outliers(rows, sample, start)
    elif removes_outliers or uses_student_slopes:
        student = fit_student(rows, options, start, sample)
        if removes_outliers:
            outliers = find_residual_outliers(rows, student, start)

    fit = start
    if len(outliers):
        rows = exclude_rows(rows, outliers)
        response = sample.response[~np.isin(sample.indices, outliers)]
        origin = tied_value if student is None else student.fit.summary.origin
        origin *= start.summary.design.has_intercept
        unit = round_to_power_of_two(float(np.abs(response - origin).max()) or 1.0)
        summary = summarize_design(rows, start.summary.design, origin, unit)
        fit = LinearFit.from_summary(summary, options)
        sample = _sample_fit(rows, fit, fit.parameters, VarianceFunction(0.0))
        tied_value, tied_share, distinct_count = find_modal_value(sample.response, sample.counts)
        uses_student_slopes = uses_student_slopes and not has_normal_residuals(sample)
        if student is not None and uses_student_slopes:
            student = fit_student(rows, options, fit, sample)
    mean_fit = build_least_squares_fit(fit)
    if student is not None and uses_student_slopes:
        mean_fit = correct_student_fit(_convert_units(student, fit), fit)

    sample = _sample_fit(rows, fit, mean_fit.parameters, fit.build_leverage_function())
    has_point_mass = distinct_count == 2 or (
        distinct_count > 2 and tied_share >= MIN_POINT_MASS_SHARE
    )
    origin, unit = tied_value if has_point_mass else fit.summary.origin, fit.summary.unit
    offset = (fit.summary.origin - origin) / unit
    left_out = _predict_leave_one_out(sample, mean_fit, offset, fit.summary.design.has_intercept)
    response = to_working_units(sample.response, origin, unit)
    noise: ContinuousNoise | HurdleNoise
    if has_point_mass:
        noise = HurdleNoise.from_rows(left_out, response, sample.counts, sample.sampled_fraction)
    else:
        noise = ContinuousNoise.from_rows(
            left_out,
            response,
            sample.counts,
            sample.effective_count,
            max_df=MAX_DF_AFTER_OUTLIERS if len(outliers) else math.inf,
            has_intercept=fit.summary.design.has_intercept,
        )
    return RobustFit(
        rows=rows,
        least_squares=fit,
        mean_fit=mean_fit,
        sample=sample,
        noise=noise,
        noise_origin=origin,
    )


def _sample_fit(
    rows: TrainingRows, fit: LinearFit, parameters: FloatArray, leverage: VarianceFunction
) -> ResidualSample:
    sigma = math.sqrt(fit.noise_variance)
    return sample_residuals(rows, fit.build_mean_function(parameters), leverage, sigma)


def _convert_units(student: StudentFit, target: LinearFit) -> StudentFit:
    """Return `student` in the working units of `target`. Its posterior is not converted."""
    fit, noise, sample, scale_function = student
    summary, origin, unit = fit.summary, target.summary.origin, target.summary.unit
    ratio, offset = summary.unit / unit, (summary.origin - origin) / unit
    parameters = fit.parameters * ratio
    parameters[0] += offset
    data = summary.data * ratio + summary.matrix[:, 0] * offset
    return StudentFit(
        LinearFit(replace(summary, data=data, origin=origin, unit=unit), fit.model, parameters),
        noise._replace(scale=noise.scale * ratio),
        sample._replace(fitted=sample.fitted * ratio + offset, residuals=sample.residuals * ratio),
        scale_function._replace(
            start=scale_function.start * ratio + offset, span=scale_function.span * ratio
        ),
    )


def _predict_leave_one_out(
    sample: ResidualSample, mean_fit: MeanFit, offset: float, has_intercept: bool
) -> NewRows:
    """Return each row of `sample` as the slopes without it would predict it, plus `offset`.

    The intercept stays. Without the row it would fall exactly as the row's response rises, and the
    noise model would learn that.
    """
    shares = has_intercept * sample.precisions / (sample.counts @ sample.precisions)
    leverages = np.minimum(sample.variances, MAX_LEVERAGE)
    ratios = np.maximum(leverages - shares, 0) / (1 - leverages)
    influences = mean_fit.influence.transform_residuals(sample.residuals)
    fitted = sample.fitted - ratios * influences / np.sqrt(sample.precisions) + offset
    variances = (ratios - np.minimum(shares, MAX_LEVERAGE)) / sample.precisions
    return NewRows(fitted, variances, np.zeros(len(fitted)), sample.precisions)
