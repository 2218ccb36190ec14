"""The plot of a regression's coefficients."""

from typing import TYPE_CHECKING

import numpy as np

from meanwise._regression.fit import RegressionFit
from meanwise._report.numbers import format_level
from meanwise._report.plotting.forest import plot_forest

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_coefficients(fit: RegressionFit, confidence_level: float, ax: "Axes | None") -> "Axes":
    """Draw slopes per standard deviation of their column, and effects of levels as they are."""
    terms, design = fit.terms, fit.design
    scales = np.ones(len(terms.is_numeric))
    scales[terms.is_numeric] = design.scale
    bounds = np.where(terms.is_constant, 0, fit.compute_term_bounds(confidence_level))
    least_squares = terms.compute_values(fit.linear.least_squares_parameters)
    estimate, low, high, baseline = (np.vstack([fit.term_values, bounds, least_squares]) * scales)[
        :, 1:
    ]
    causes = ["per standard deviation of the column"] * bool(len(design.shift))
    causes += ["for the category"] * bool(design.level_codes)
    return plot_forest(
        design.term_names,
        estimate,
        (low, high),
        baseline,
        legend=(f"estimate, with {format_level(confidence_level)} interval", "least squares"),
        title=f"Regression of {fit.response_name}",
        xlabel=f"change in {fit.response_name} {', or '.join(causes)}",
        ylabel="term",
        reference=0.0,
        ax=ax,
    )
