"""Linear regression with shrunk slopes and calibrated predictive distributions."""

from collections.abc import Hashable, Iterable

from meanwise._data.sources.base import RowValues
from meanwise._data.sources.registry import RowData
from meanwise._regression.pipeline import Settings, fit_regression
from meanwise._regression.result import Regression
from meanwise._shrinkage.priors import Harmonic, ScalePrior


def regress(
    X: RowData,
    y: RowValues,
    *,
    noise: str = "auto",
    unshrunk: Hashable | Iterable[Hashable] = (),
    weights: RowValues = None,
    intercept: bool = True,
    prior: ScalePrior = Harmonic(),  # noqa: B008
    metric: object = "auto",
    sigma: float | None = None,
    contamination: str | float = "auto",
    nan_policy: str = "raise",
) -> Regression:
    """Fit a linear model of the mean, whose slopes are shrunk by as much as the data support.

    Parameters
    ----------
    X : array, data frame, sparse matrix, file or Dask collection of shape (n, d)
        A column of text or categories gets one effect per level, up to 2,000 levels in all.
    y : array or series of shape (n,), or the name of a column of `X`
    noise : {"auto", "normal", "student"}
        "normal" is the model of the paper. "student" allows heavy tails, skew, a scale that depends
        on the mean, and outliers. "auto" uses it unless the residuals look normal; with `sigma`,
        the uniform prior or `MatchedTo`, it is "normal".
    unshrunk : sequence, optional
        Names or indices of the columns whose coefficients are effects to report. They are those of
        least squares, with HC3 intervals. With ``noise="normal"``, `sigma` or a metric other than
        "auto" and "equal", they only get a flat prior, and a shrunk confounder can bias them.
    weights : array of shape (n,), or a column name, optional
        Relative precisions: only their ratios matter. `sigma` and new rows refer to a row of
        average weight. Rows of weight 0 are excluded.
    intercept : bool
        Add an intercept, with a flat prior.
    prior : Harmonic, Strawderman, ScaleMixture or Uniform
        Uniform gives least squares and its Student t intervals.
    metric : "auto", "noise", "equal", array of shape (d,) or (d, d), or MatchedTo
        The shape of the slopes' prior covariance. "noise" is the g-prior, "equal" is the identity
        on standardized columns, and "auto" lets the data weigh these two and one between them.
        An array refers to the coefficients.
    sigma : float, optional
        The standard deviation of normal noise, if it is known.
    contamination : "auto" or 0
        With 0, every value is genuine, and no row is excluded as an outlier.
    nan_policy : {"raise", "omit"}
        Whether a row with a missing or infinite value is an error, or is excluded.

    Returns
    -------
    Regression

    Notes
    -----
    The normal model is ``y ~ N(X beta, sigma^2 I)`` and ``beta | s ~ N(0, s sigma^2 Q)`` (George,
    Liang and Xu, sections 10 to 12). An unknown sigma is integrated out. With fewer than 3 slopes
    nothing is shrunk, and with no residual degrees of freedom the prior is proper; the notes of the
    result say so. docs/methods/regression.md describes the fit under other noise.

    Examples
    --------
    >>> fit = regress([1.0, 2.0, 3.0, 4.0, 5.0, 6.0], [2.0, 3.0, 7.0, 8.0, 9.0, 13.0])
    >>> low, high = fit.predictive([8.0]).interval(0.95)
    >>> fit.predict([8.0]).round(3), low.round(3), high.round(3)
    (array([16.514]), array([12.405]), array([20.624]))
    """
    settings = Settings(
        noise=noise,
        unshrunk=unshrunk,
        intercept=intercept,
        prior=prior,
        metric=metric,
        sigma=sigma,
        contamination=contamination,
        nan_policy=nan_policy,
    )
    return fit_regression(X, y, weights, settings)
