"""The figure of George, Liang and Xu, section 13."""

__lazy_modules__ = ["meanwise._risk.plot"]

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from meanwise._data.alignment import to_float_array, validate_finite
from meanwise._risk.curves import validate_setting
from meanwise._risk.plot import plot_density_panels
from meanwise._shrinkage.estimator import shrink
from meanwise._shrinkage.priors import Harmonic, ScalePrior, Uniform
from meanwise._typing import FloatArray
from meanwise._validation import validate_positive


def plot_predictive(
    prior: ScalePrior = Harmonic(),  # noqa: B008
    *,
    dim: int = 5,
    distance: ArrayLike = (2.0, 3.0, 4.0),
    variance: float = 1.0,
    future_variance: float = 0.2,
) -> NDArray[np.object_]:
    """Draw the predictive densities of `prior` and of the uniform prior, and return the axes.

    There is a panel for each ``x = (distance, 0, ..., 0)``. It shows both joint densities along
    the line through 0 and x.
    """
    dim, variance, _ = validate_setting(prior, dim, variance)
    future = validate_positive("future_variance", future_variance)
    lengths = validate_finite("distance", to_float_array("distance", distance).ravel())
    margin = 3.5 * math.sqrt(variance + future)
    grid = np.linspace(min(lengths.min(), 0) - margin / 2, max(lengths.max(), 0) + margin, 301)
    axis = np.eye(1, dim)[0]

    def compute_log_density(rule: ScalePrior, length: float) -> FloatArray:
        fit = shrink(length * axis, se=math.sqrt(variance), prior=rule, toward=0.0)
        return fit.predictive(se=math.sqrt(future)).logpdf(grid[:, None] * axis)

    logs = np.array(
        [[compute_log_density(rule, x) for rule in (prior, Uniform())] for x in lengths]
    )
    relative = np.exp(logs - logs[:, 1].max())
    return plot_density_panels(grid, lengths, relative, (prior.label, "uniform"))
