"""The steps of `regress`, from its arguments to its result."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from operator import or_

import numpy as np

from meanwise._data.missing import RowCounts, validate_nan_policy
from meanwise._data.sources.base import RowValues, is_name
from meanwise._data.sources.registry import RowData
from meanwise._errors import (
    InputError,
    InputTypeError,
    Note,
    Option,
    Parameter,
    format_count,
    format_list,
)
from meanwise._math.qr import compress_rows
from meanwise._regression.aggregation import Moments, compute_moments, profile_rows
from meanwise._regression.fit import RegressionFit
from meanwise._regression.inputs import Predictors, Schema, open_training_rows
from meanwise._regression.linear_fit import LinearFit, refine_least_squares
from meanwise._regression.models import ModelOptions
from meanwise._regression.outliers import exclude_rows
from meanwise._regression.prediction import read_design_rows
from meanwise._regression.result import Regression
from meanwise._regression.robust import fit_robust, is_noise_normal, sample_testable_residuals
from meanwise._regression.sandwich import estimate_effect_errors, estimate_term_errors
from meanwise._regression.screening import describe_screening, screen_rows
from meanwise._regression.summary import Summary, summarize_rows
from meanwise._regression.terms import Terms
from meanwise._regression.tiles import Tile, TrainingRows
from meanwise._shrinkage.metrics import METRIC_NAMES, MatchedTo, compute_metric_factor
from meanwise._shrinkage.priors import ScalePrior, validate_prior
from meanwise._validation import validate_choice, validate_contamination, validate_positive

NOISE_NAMES = ("auto", "normal", "student")


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Settings:
    """The options of `regress`, and two that only its wrappers set.

    Attributes
    ----------
    predictors : Predictors, optional
        By default, the factors are the columns of text or categories.
    has_frequency_weights : bool
        Whether a weight counts copies of its row.
    """

    noise: str
    unshrunk: Hashable | Iterable[Hashable]
    intercept: bool
    prior: ScalePrior
    metric: object
    sigma: float | None
    contamination: str | float
    nan_policy: str = "raise"
    predictors: Predictors | None = None
    has_frequency_weights: bool = False

    def __post_init__(self) -> None:
        validate_prior(self.prior)
        if isinstance(self.unshrunk, Iterator):  # It is read twice.
            object.__setattr__(self, "unshrunk", list(self.unshrunk))
        validate_choice("noise", self.noise, NOISE_NAMES)
        if isinstance(self.metric, str):
            validate_choice("metric", self.metric, METRIC_NAMES)
        if not isinstance(self.intercept, bool | np.bool_):
            raise InputTypeError(
                Parameter("intercept"), f" must be True or False, not {self.intercept!r}."
            )
        if validate_contamination(self.contamination):
            raise InputError(
                Parameter("contamination"),
                f" is {self.contamination}, but regression takes only 'auto' or 0.",
            )
        if self.sigma is not None:
            object.__setattr__(self, "sigma", validate_positive("sigma", self.sigma))
            if self.noise == "student":
                raise InputError(
                    Parameter("sigma"),
                    " describes normal noise. Omit it, or omit ",
                    Option("noise", "student"),
                    ".",
                )

    @property
    def may_be_robust(self) -> bool:
        requests_paper = self.prior.is_flat or isinstance(self.metric, MatchedTo)
        is_auto = self.noise == "auto" and self.sigma is None and not requests_paper
        return is_auto or self.noise == "student"

    @property
    def has_isotropic_metric(self) -> bool:
        return isinstance(self.metric, str) and self.metric != "noise"

    @property
    def debiases_effects(self) -> bool:
        return self.noise != "normal" and self.sigma is None and self.has_isotropic_metric


def fit_regression(X: RowData, y: RowValues, weights: RowValues, settings: Settings) -> Regression:
    policy = validate_nan_policy(settings.nan_policy)
    source, schema = open_training_rows(X, y, weights, settings.predictors)
    if not (settings.intercept or schema.columns):
        raise InputError("X has no columns and there is no intercept, so there is nothing to fit.")
    rows, moments, counts = profile_rows(
        source, schema, policy, has_frequency_weights=settings.has_frequency_weights
    )
    count = rows.count
    rows, summary, screening_notes = _summarize_inliers(rows, moments, schema, settings)
    if not summary.design.parameter_count:
        raise InputError("Every column of X is 0 and there is no intercept. Pass other columns.")
    unshrunk = summary.design.resolve_columns(settings.unshrunk)
    options = _build_model_options(Terms(summary, unshrunk), rows, settings)
    linear, robust = LinearFit.from_summary(summary, options), None
    sample = sample_testable_residuals(rows, linear) if settings.may_be_robust else None
    if sample is not None and (settings.noise == "student" or not is_noise_normal(sample)):
        robust = fit_robust(
            rows,
            options,
            linear,
            sample,
            removes_outliers=settings.contamination == "auto",
            # A Student fit cannot estimate a mean without bias in these cases.
            uses_student_slopes=summary.design.has_intercept and not unshrunk,
        )
        rows, linear = robust.rows, robust.least_squares

    terms, term_errors, term_values = Terms(linear.summary, unshrunk), [], None
    parameters, noise_variance = linear.parameters, linear.noise_variance
    if robust is not None:
        parameters = robust.mean_fit.parameters
        term_errors.append(
            estimate_term_errors(rows, linear, robust.mean_fit, robust.sample, terms)
        )
    elif linear.model.prior.is_flat:
        term_values = refine_least_squares(linear, rows)
    if linear.model.is_debiased:
        term_errors.append(estimate_effect_errors(rows, linear, terms))
    notes = [*linear.model.notes, *_describe_rows(counts, terms)]
    if settings.noise == "student" and robust is None:
        text = "The residuals are too few or too small to have a shape, so the noise is normal."
        notes.append(Note("noise_replaced", text))
    fit = RegressionFit(
        linear=linear,
        parameters=parameters,
        terms=terms,
        term_values=terms.compute_values(parameters) if term_values is None else term_values,
        term_errors=term_errors,
        noise=None if robust is None else robust.noise,
        noise_origin=linear.summary.origin if robust is None else robust.noise_origin,
        noise_variance=noise_variance,
        count=count,
        outlier_rows=rows.excluded_rows,
        mean_weight=rows.mean_weight,
        is_weighted=moments.min_weight < moments.max_weight,
        is_sigma_known=options.is_sigma_known,
        has_estimated_metric=bool(schema.factors) and settings.has_isotropic_metric,
        response_name=_get_response_name(y),
        notes=tuple(notes),
        warnings=(*_describe_risks(rows, linear, options), *screening_notes),
    )
    return Regression(
        coef=fit.design.term_labels.wrap_values(fit.term_values[1:]),
        intercept=float(fit.term_values[0]),
        n=round(count),
        n_omitted=counts.omitted_count,
        prior=linear.model.prior,
        noise=fit.noise_name,
        noise_df=fit.noise_df,
        outlier_rows=fit.outlier_rows.copy(),
        _fit=fit,
    )


def _summarize_inliers(
    rows: TrainingRows, moments: Moments, schema: Schema, settings: Settings
) -> tuple[TrainingRows, Summary, list[Note]]:
    """Return `rows` without the outliers of high leverage, their summary, and the warnings."""
    summarize = partial(
        summarize_rows, schema=schema, intercept=settings.intercept, sigma=settings.sigma
    )
    summary = summarize(rows, moments)
    if not (settings.may_be_robust and settings.contamination == "auto"):
        return rows, summary, []
    # The effect of an unshrunk category of one row is that row's response, however large.
    has_effects = bool(summary.design.resolve_columns(settings.unshrunk))
    tests_response = not (has_effects and schema.factors)
    screening = screen_rows(rows, moments, summary, tests_response=tests_response)
    if len(screening.outliers):
        rows = exclude_rows(rows, screening.outliers)
        summary = summarize(rows, compute_moments(rows))
        summary = replace(summary, design=replace(summary.design, valid_ranges=screening.ranges))
    return rows, summary, list(describe_screening(screening, summary))


def _build_model_options(terms: Terms, rows: TrainingRows, settings: Settings) -> ModelOptions:
    design, metric = terms.design, settings.metric
    effects, metric_factor, matched_rows = design.find_parameters(terms.unshrunk), None, None
    if isinstance(metric, MatchedTo):
        matched_rows = compress_rows(read_design_rows(design, metric.X_new))
    elif not isinstance(metric, str):
        metric_factor = terms.convert_metric(
            compute_metric_factor(metric, design.term_labels, len(design.term_names))
        )
    return ModelOptions(
        prior=settings.prior,
        metric=metric if isinstance(metric, str) else None,
        metric_factor=metric_factor,
        matched_rows=matched_rows,
        flat=[*range(design.has_intercept), *effects],
        is_sigma_known=settings.sigma is not None,
        is_debiased=bool(effects) and settings.debiases_effects,
        count_distinct_rows=cache(lambda: len(rows.reduce_tiles(_collect_distinct_rows, or_))),
    )


def _get_response_name(y: RowValues) -> Hashable:
    if is_name(y):
        return y
    return (getattr(y, "name", None) if hasattr(type(y), "to_frame") else None) or "y"


def _collect_distinct_rows(tile: Tile) -> set[bytes]:
    return {row.tobytes() for row in np.column_stack([tile.values, *tile.codes, tile.response])}


def _describe_rows(counts: RowCounts, terms: Terms) -> Iterator[Note]:
    if counts.omitted_count:
        omitted = format_count(counts.omitted_count, "row")
        yield Note("rows_omitted", f"Excluded {omitted} with a missing or infinite value.")
    if unweighted_count := counts.row_count - counts.used_count - counts.omitted_count:
        yield Note("zero_weights", f"Excluded {format_count(unweighted_count, 'row')} of weight 0.")
    for column, codes in zip(terms.design.schema.factors, terms.design.level_codes, strict=True):
        if column in terms.unshrunk:
            text = f"The coefficients of {column} are differences from {next(iter(codes))!r}."
            yield Note("reference_level", text)
    if len(terms.design.varying) < len(terms.design.shift):
        names = [str(terms.design.term_names[j - 1]) for j in np.flatnonzero(terms.is_constant)]
        text = (
            "Constant columns get coefficient 0, and predictions assume that they stay constant: "
            f"{format_list(names)}."
        )
        yield Note("constant_columns", text)


def _describe_risks(rows: TrainingRows, linear: LinearFit, options: ModelOptions) -> Iterator[Note]:
    if len(rows.excluded_rows):
        yield Note(
            "outliers",
            f"Excluded {format_count(len(rows.excluded_rows), 'row')} far beyond the tail of the "
            "other rows. Check for errors; if the values are genuine, pass ",
            Option("contamination", 0),
            ".",
        )
    has_effects = len(options.flat) > linear.summary.design.has_intercept
    if has_effects and not (linear.model.is_debiased or linear.model.prior.is_flat):
        cause = (
            "the other columns determine them, or no residual degrees of freedom are left"
            if options.is_debiased
            else "this noise model or metric gives them only a flat prior"
        )
        yield Note(
            "confounded_effects",
            f"A shrunk confounder can bias the unshrunk coefficients, because {cause}.",
        )
