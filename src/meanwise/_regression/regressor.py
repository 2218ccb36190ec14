"""`regress` as a scikit-learn estimator. Only `meanwise.sklearn` imports this module."""

from collections.abc import Hashable, Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from meanwise._data.arrays import to_real_array
from meanwise._data.frames import detect_frame_library
from meanwise._data.sources.registry import RowData
from meanwise._regression.inputs import find_categorical_columns
from meanwise._regression.pipeline import Settings, fit_regression
from meanwise._report.report import Interval
from meanwise._shrinkage.predictive import Predictive
from meanwise._shrinkage.priors import Harmonic, ScalePrior


class ShrinkageRegressor(RegressorMixin, BaseEstimator):
    """Linear regression with shrunk slopes and calibrated predictive distributions.

    Parameters
    ----------
    prior : Harmonic, Strawderman, ScaleMixture or Uniform, optional
        Harmonic by default.
    noise, metric, sigma, contamination
        As for `mw.regress`.
    fit_intercept : bool
    unshrunk : sequence
        Names or indices of the columns whose coefficients are effects to report.

    Attributes
    ----------
    coef_ : ndarray of shape (n_terms,)
        A frame's categorical column has one entry per level; see ``result_.names``.
    intercept_ : float
    result_ : Regression
        The full result, with intervals for the coefficients, the outliers and the notes.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(30, 5))
    >>> model = ShrinkageRegressor().fit(X, X[:, 0] + X[:, 1] ** 2)
    >>> mean, sd = model.predict(X[:2], return_std=True)
    >>> low, high = model.predict_interval(X[:2], confidence_level=0.9)
    >>> bool(np.all((low < mean) & (mean < high)))
    True
    """

    def __init__(
        self,
        *,
        noise: str = "auto",
        prior: ScalePrior | None = None,
        metric: object = "auto",
        fit_intercept: bool = True,
        sigma: float | None = None,
        unshrunk: Hashable | Iterable[Hashable] = (),
        contamination: str | float = "auto",
    ) -> None:
        self.noise = noise
        self.prior = prior
        self.metric = metric
        self.fit_intercept = fit_intercept
        self.sigma = sigma
        self.unshrunk = unshrunk
        self.contamination = contamination

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def fit(self, X: RowData, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model. As is usual in scikit-learn, a weight of k stands for k copies."""
        X, y = _fill_masked("X", X), _fill_masked("y", y)
        is_float_matrix = _is_float_array(X, 2)
        is_frame = not is_float_matrix and detect_frame_library(X) is not None
        self._has_factors = is_frame and bool(find_categorical_columns(X))
        if self._has_factors:
            validate_data(self, X, y, skip_check_array=True)
            y = column_or_1d(y, warn=True)
        elif is_float_matrix and _is_float_array(y, 1):
            X, y = map(np.asarray, validate_data(self, X, y, skip_check_array=True))
        else:
            X, y = validate_data(self, X, y, y_numeric=True, accept_sparse="csr")
        if sample_weight is not None:  # Rows match by position, even in pandas.
            weights = np.asarray(_fill_masked("sample_weight", sample_weight))
            sample_weight = weights if weights.ndim else np.full(np.shape(y), weights)
        settings = Settings(
            noise=self.noise,
            unshrunk=self._resolve_unshrunk(),
            intercept=self.fit_intercept,
            prior=Harmonic() if self.prior is None else self.prior,
            metric=self.metric,
            sigma=self.sigma,
            contamination=self.contamination,
            has_frequency_weights=True,
        )
        self.result_ = fit_regression(X, y, sample_weight, settings)
        self.coef_, self.intercept_ = np.array(self.result_.coef), self.result_.intercept
        return self

    def predict(self, X: RowData, return_std: bool = False) -> Any:
        """Return the mean, and with `return_std` the standard deviation, of each new response."""
        X = self._validate_rows(X)
        mean = np.array(self.result_.predict(X))
        return (mean, np.array(self.result_.predictive(X).sd)) if return_std else mean

    def predictive(self, X: RowData) -> Predictive:
        """Return the whole predictive distribution."""
        X = self._validate_rows(X)
        return self.result_.predictive(X)

    def predict_interval(self, X: RowData, confidence_level: float = 0.95) -> Interval:
        """Return an equal-tailed interval for each new response."""
        return Interval(*map(np.array, self.predictive(X).interval(confidence_level)))

    def _resolve_unshrunk(self) -> list[Hashable]:
        """Return `unshrunk` as names if the fit gets a frame, and as indices otherwise."""
        columns: Any = [self.unshrunk] if np.isscalar(self.unshrunk) else self.unshrunk
        pairs = enumerate(getattr(self, "feature_names_in_", ()))
        known: dict[Any, Any] = dict(pairs) if self._has_factors else {name: i for i, name in pairs}
        return [known.get(column, column) for column in columns]

    def _validate_rows(self, X: RowData) -> RowData:
        check_is_fitted(self)
        X = _fill_masked("X", X)
        if self._has_factors:
            return validate_data(self, X, reset=False, skip_check_array=True)
        if _is_float_array(X, 2):
            return np.asarray(validate_data(self, X, reset=False, skip_check_array=True))
        return validate_data(self, X, reset=False, accept_sparse="csr")


def _fill_masked(name: str, values: Any) -> Any:
    """Return `values` with NaN for masked elements, since scikit-learn discards masks."""
    parts = values if isinstance(values, list | tuple) else [values]
    return to_real_array(name, values) if any(map(np.ma.is_masked, parts)) else values


def _is_float_array(values: object, ndim: int) -> bool:
    """Return whether `values` need no conversion. The fit checks that they are finite."""
    array = np.asarray(values) if detect_frame_library(values) == "pandas" else values
    is_float = type(array) is np.ndarray and array.dtype.kind == "f"
    return is_float and np.ndim(array) == ndim and np.size(array) > 0  # type: ignore[arg-type]
