"""The result of `regress`."""

__lazy_modules__ = ["meanwise._regression.plot", "meanwise._regression.text"]

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from meanwise._data.sources.registry import RowData
from meanwise._regression.fit import RegressionFit
from meanwise._regression.plot import plot_coefficients
from meanwise._regression.prediction import build_predictive, compute_predictions
from meanwise._regression.text import build_regression_report
from meanwise._report.report import Interval, Report, Result
from meanwise._shrinkage.guarantees.rules import Guarantee
from meanwise._shrinkage.predictive import Predictive
from meanwise._shrinkage.priors import ScalePrior
from meanwise._typing import IndexArray

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Regression(Result):
    """A fitted regression.

    Attributes
    ----------
    coef : array or series of shape (d,)
        The slope of each raw column, and the effect of each level.
    intercept : float
        0 if none was fitted.
    n : int
        Rows used, outliers included.
    n_omitted : int
        Rows with a missing value that ``nan_policy="omit"`` excluded.
    prior : Harmonic, Strawderman, ScaleMixture or Uniform
        The prior that was used. The notes say why, if it is not the requested one.
    noise : {"normal", "student", "hurdle"}
        The noise model. "hurdle" is that of a response with two values, or mostly one.
    noise_df : float
        Degrees of freedom of the noise's tails. Infinite for normal noise and for two values.
    outlier_rows : ndarray of int
        Indices of the input rows whose response was treated as an outlier.
    """

    coef: Any
    intercept: float
    n: int
    n_omitted: int
    prior: ScalePrior
    noise: str
    noise_df: float
    outlier_rows: IndexArray
    _fit: RegressionFit

    @property
    def names(self) -> list[Hashable]:
        """The name of each coefficient: a column, ``column=level``, or an array's column index."""
        return list(self._fit.design.term_names)

    @property
    def sd(self) -> Any:
        """The posterior standard deviation, or the sandwich standard error, of each of `coef`."""
        return self._fit.design.term_labels.wrap_values(self._fit.term_sds[1:])

    @property
    def sigma(self) -> float:
        """The standard deviation of the noise, as given or as estimated without the outliers."""
        return self._fit.sigma

    @property
    def n_outliers(self) -> int:
        return len(self._fit.outlier_rows)

    @cached_property
    def guarantee(self) -> Guarantee:
        """What is proved about the fitted values. `predictive` has its own."""
        return self._fit.assess_guarantee(self._fit.posterior, None)

    def interval(self, confidence_level: float = 0.95) -> Interval:
        """Return an equal-tailed interval for each of `coef`."""
        bounds = self._fit.compute_term_bounds(confidence_level)[:, 1:]
        return Interval(*map(self._fit.design.term_labels.wrap_values, bounds))

    def predict(self, X_new: RowData) -> Any:
        """Return the mean response of each new row. Named columns are matched by name."""
        predictions, labels = compute_predictions(self._fit, X_new)
        return labels.wrap_values(predictions)

    def predictive(self, X_new: RowData, *, weights: object = None) -> Predictive:
        """Return the distribution of the responses of new rows, jointly and row by row.

        `weights` are on the scale of the training weights; by default each row has their mean.
        """
        return build_predictive(self._fit, X_new, weights)

    def build_report(self, confidence_level: float = 0.95) -> Report:
        return build_regression_report(self._fit, self.guarantee, confidence_level)

    def plot(self, *, confidence_level: float = 0.95, ax: "Axes | None" = None) -> "Axes":
        """Draw each coefficient with its interval, beside least squares, and return the axes."""
        return plot_coefficients(self._fit, confidence_level, ax)


def get_regression_fit(regression: Regression) -> RegressionFit:
    return regression._fit
