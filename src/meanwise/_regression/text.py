"""The report of a regression."""

import numpy as np

from meanwise._errors import format_count
from meanwise._regression.fit import RegressionFit
from meanwise._regression.hurdle import HurdleNoise
from meanwise._report.numbers import format_estimate, format_interval, format_level
from meanwise._report.report import Report
from meanwise._report.sections import Column, IntervalColumn, LabelColumn, Section, ValueColumn
from meanwise._shrinkage.guarantees.rules import Guarantee
from meanwise._typing import FloatArray

MAX_SUMMARIZED_EFFECTS = 3

SHRINKAGE_METHOD = (
    "The slopes of the standardized columns have a normal prior whose scale is integrated out, so "
    "they are shrunk toward 0 by as much as the data support. The effects of each categorical "
    "column are shrunk toward their own mean, with a scale for that column."
)
NOISE_METHODS = {
    "normal": "The noise is modeled as normal, and the intervals are posterior intervals.",
    "student": (
        "The noise is not modeled as normal. Rows are reweighted for Student t noise where that is "
        "more precise, and the fit is corrected toward least squares, to estimate the mean. "
        "The intervals use sandwich standard errors. Predictive distributions are fitted to "
        "leave-one-out residuals."
    ),
    "hurdle": (
        "The coefficients are those of the linear fit, with sandwich standard errors. Predictive "
        "distributions give the most frequent response a probability of its own, from a logistic "
        "regression on the fitted value."
    ),
}
EFFECT_METHOD = (
    "An unshrunk column has its least squares coefficient, which shrinking the other columns does "
    "not bias, and an HC3 standard error."
)


def build_regression_report(
    fit: RegressionFit, guarantee: Guarantee, confidence_level: float
) -> Report:
    design, prior = fit.design, fit.linear.model.prior
    bounds, level = fit.compute_term_bounds(confidence_level), format_level(confidence_level)
    first = 0 if design.reports_intercept else 1
    names = ["(intercept)", *design.term_names][first:]
    coef, sd, low, high = np.vstack([fit.term_values, fit.term_sds, bounds])[:, first:]
    is_least_squares = prior.is_flat and fit.noise is None
    method = "Least squares" if is_least_squares else "Regression"
    columns: list[Column] = [
        LabelColumn("term", names),
        ValueColumn("coef", coef, sd),
        ValueColumn("sd", sd, sd),
        IntervalColumn(f"{level} interval", low, high, sd),
    ]
    return Report(
        title=f"{method} of {fit.response_name} on {format_count(round(fit.count), 'row')}",
        keys={"term": names if design.schema.library == "pandas" else list(map(str, names))},
        table={"coef": coef, "sd": sd, "low": low, "high": high},
        facts={
            "n": round(fit.count),
            "sigma": fit.sigma,
            "prior": type(prior).__name__,
            "noise": fit.noise_name,
            "noise_df": fit.noise_df,
            "n_outliers": len(fit.outlier_rows),
            "confidence_level": confidence_level,
            "guarantee": guarantee.status,
        },
        summary=(*_describe_effects(fit, bounds, level), _describe_noise(fit)),
        sections=(Section(columns),),
        warnings=fit.warnings,
        outlier_rows=fit.outlier_rows,
        notes=(*fit.notes, guarantee.to_note()),
        method=(
            *[SHRINKAGE_METHOD] * (not prior.is_flat),
            NOISE_METHODS[fit.noise_name],
            *[EFFECT_METHOD] * fit.linear.model.is_debiased,
        ),
        assumptions=(
            "The rows are independent, and the mean response is linear in the columns.",
            *["The noise is normal, with one variance per unit of weight."] * (fit.noise is None),
            "A coefficient is a causal effect only if the columns include every confounder.",
        ),
        library=design.schema.library,
    )


def _describe_effects(fit: RegressionFit, bounds: FloatArray, level: str) -> list[str]:
    is_effect = fit.terms.is_unshrunk & ~fit.terms.is_constant & (fit.term_sds > 0)
    return [
        f"The coefficient of {fit.design.term_names[j - 1]} is "
        f"{format_estimate(fit.term_values[j], fit.term_sds[j], signed=True)}, with {level} "
        f"interval {format_interval(bounds[0, j], bounds[1, j], fit.term_sds[j], signed=True)}."
        for j in np.flatnonzero(is_effect)[:MAX_SUMMARIZED_EFFECTS]
    ]


def _describe_noise(fit: RegressionFit) -> str:
    noise, sigma = fit.noise, f"standard deviation {fit.sigma:.3g}"
    if noise is None:
        return f"The noise is modeled as normal, with {sigma}."
    if isinstance(noise, HurdleNoise):
        kind = "has two values" if noise.shape is None else f"is mostly {fit.noise_origin:g}"
        return f"The response {kind}, and its residuals have {sigma}."
    base, traits = noise.shape.base, [f"Student t tails of {noise.df:g} degrees of freedom"]
    if not 0.4 < base.left_probability < 0.6:
        traits.append(f"a {'right' if base.left_probability < 0.5 else 'left'} skew")
    if noise.scale.power:
        trend = "grows" if noise.scale.span > 0 else "falls"
        traits.append(f"a scale that {trend} with the fitted value")
    *others, last = [sigma, *traits]
    return f"The noise has {', '.join(others)} and {last}."
