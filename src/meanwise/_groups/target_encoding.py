"""Shrunk group means as a scikit-learn transformer. Only `meanwise.sklearn` imports this module."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.model_selection import BaseCrossValidator, check_cv
from sklearn.utils import Tags
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from meanwise._data.blocks import Factorized
from meanwise._data.factorize import factorize_labels, to_object_array, to_python_labels
from meanwise._data.frames import detect_frame_library, get_column_names
from meanwise._data.sources.base import convert_row_values
from meanwise._errors import InputError, InputTypeError, MissingValueError, Option, Parameter
from meanwise._groups.estimator import group_means
from meanwise._math.gap_rule import find_outlier_rows
from meanwise._threads import map_in_order
from meanwise._typing import FloatArray, IndexArray
from meanwise._validation import validate_choice

# Whole-number weights are expanded to copies of their rows up to this many rows in all.
MAX_REPEATED_ROWS = 2**24
TIE_PVALUE = 0.01
# Fits of fewer rows hold the interpreter's lock for most of their time.
MIN_THREADED_ROWS = 2**18


class ShrinkageTargetEncoder(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Replace each category by its mean target, shrunk as by ``group_means(...).shrink()``.

    `fit_transform` encodes each row from the other folds, so that its own target does not leak
    into its features. A missing value is a category, and an unseen one gets `target_mean_`.

    Parameters
    ----------
    cv : int, cross-validation generator or iterable
        The folds of `fit_transform`. An int gives shuffled folds, stratified for a binary target.
    random_state : int, RandomState or None
        Seeds that shuffle.
    weight_type : {"frequency", "exposure"}
        With "frequency", a whole-number `sample_weight` of k stands for k copies of its row, as
        is usual in scikit-learn. With "exposure", and for any other weights, the target is a mean
        per unit of weight.
    contamination : "auto" or float
        As for `mw.group_means`.

    Attributes
    ----------
    categories_, encodings_ : list of ndarray
        For each column, its categories, with None last for a missing value, and their encodings.
    target_mean_ : float
        The mean target, without outliers.
    target_type_ : {"continuous", "binary"}
        A numeric target is encoded as it is. One with two other labels is 1 for ``classes_[1]``.
    classes_ : ndarray or None

    Examples
    --------
    >>> X, y = [["a"], ["a"], ["b"], ["b"]] * 10, [1.0, 3.0, 10.0, 14.0] * 10
    >>> ShrinkageTargetEncoder().fit(X, y).transform([["a"], ["b"], ["new"]]).round().ravel()
    array([ 2., 12.,  7.])
    """

    def __init__(
        self,
        *,
        cv: int | BaseCrossValidator | Iterable[tuple[IndexArray, IndexArray]] = 5,
        random_state: int | np.random.RandomState | None = 0,
        weight_type: str = "frequency",
        contamination: float | Literal["auto"] = "auto",
    ) -> None:
        self.cv = cv
        self.random_state = random_state
        self.weight_type = weight_type
        self.contamination = contamination

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.input_tags.categorical = tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the encodings on all rows. To encode the training rows, use `fit_transform`."""
        self._fit_columns(X, y, sample_weight)
        return self

    def fit_transform(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> FloatArray:
        """Fit the encodings, and return those of each row's category in the other folds."""
        columns, target, weights = self._fit_columns(X, y, sample_weight)
        is_binary = self.target_type_ == "binary"
        strata = target == target.max() if is_binary else target
        options = {"classifier": is_binary, "shuffle": True, "random_state": self.random_state}
        encoded, fold_counts = np.empty((len(target), len(columns))), np.zeros(len(target), np.intp)

        def encode_fold(fold: tuple[IndexArray, IndexArray]) -> IndexArray:
            train, test = map(np.asarray, fold)
            train = np.flatnonzero(train) if train.dtype == bool else train
            rows, fold_weights = self._select_rows(train, weights)
            fold_target, mean = target[rows], None
            for (codes, labels), out in zip(columns, encoded.T, strict=True):
                column = Factorized(codes[rows], labels)
                values = self._encode_column(column, fold_target, fold_weights)[codes[test]]
                if (is_unknown := np.isnan(values)).any():
                    mean = self._estimate_mean(fold_target, fold_weights) if mean is None else mean
                    values[is_unknown] = mean
                out[test] = values
            return test

        folds = check_cv(self.cv, strata, **options).split(encoded, strata)
        for test in _map_tasks(encode_fold, folds, len(target)):
            fold_counts[test] += 1
        if (fold_counts != 1).any():
            raise InputError(Parameter("cv"), " must put every row in exactly one test fold.")
        return encoded

    def transform(self, X: ArrayLike) -> FloatArray:
        """Return the encoding of each category of `X`."""
        check_is_fitted(self)
        encoded = []
        columns = self._factorize_columns(X, reset=False)
        for (codes, labels), categories, encodings in zip(
            columns, self.categories_, self.encodings_, strict=True
        ):
            known = dict(zip(to_python_labels(categories), encodings.tolist(), strict=True))
            values = [known.get(label, self.target_mean_) for label in to_python_labels(labels)]
            encoded.append(np.array(values)[codes])
        return np.column_stack(encoded)

    def _fit_columns(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None
    ) -> tuple[list[Factorized], FloatArray, FloatArray | None]:
        validate_choice("weight_type", self.weight_type, ("frequency", "exposure"))
        if y is None:
            raise InputError("This encoder requires y to be passed, but the target y is None.")
        columns, target = self._factorize_columns(X, reset=True), self._validate_target(y)
        weights = None if sample_weight is None else _validate_weights(sample_weight)
        check_consistent_length(columns[0].codes, target, weights)
        rows, used_weights = self._select_rows(np.arange(len(target)), weights)
        used_target = target if weights is None else target[rows]
        self.target_mean_ = self._estimate_mean(used_target, used_weights)
        self.categories_ = [labels for _, labels in columns]

        def encode_column(column: Factorized) -> FloatArray:
            used = column if weights is None else column._replace(codes=column.codes[rows])
            encodings = self._encode_column(used, used_target, used_weights)
            return np.where(np.isnan(encodings), self.target_mean_, encodings)

        self.encodings_ = list(_map_tasks(encode_column, columns, len(target) * (len(columns) > 1)))
        return columns, target, weights

    def _factorize_columns(self, X: Any, *, reset: bool) -> list[Factorized]:
        if names := get_column_names(X):
            validate_data(self, X, reset=reset, skip_check_array=True)
            is_pandas = detect_frame_library(X) == "pandas"
            columns = [X.iloc[:, j] if is_pandas else X[name] for j, name in enumerate(names)]
        else:
            dtype = object if isinstance(X, list | tuple) else None  # Numbers must not become text.
            mask = np.ma.getmask(X)
            array = validate_data(self, X, reset=reset, dtype=dtype, ensure_all_finite="allow-nan")
            columns = list((np.ma.array(array, mask=mask) if mask.any() else array).T)
        try:
            return [_add_missing_category(factorize_labels(column)) for column in columns]
        except InputTypeError:
            raise InputTypeError(
                "X has an unhashable value. Each element of that argument must be a string, a "
                "number or another hashable label."
            ) from None

    def _validate_target(self, y: ArrayLike) -> FloatArray:
        values = column_or_1d(y, warn=True)
        # Three distinct numbers show that the target is continuous, and factorizing it is slow.
        is_continuous = values.dtype.kind in "fiu" and len(np.unique(values[:100])) > 2
        codes, labels = factorize_labels(values[:100] if is_continuous else values)
        if np.ma.is_masked(y) or (codes < 0).any():
            raise MissingValueError(
                Parameter("y"), " has missing (NaN) values. Exclude those rows."
            )
        self.target_type_ = "binary" if len(labels) == 2 else "continuous"
        self.classes_ = labels if len(labels) == 2 else None
        if not any(isinstance(label, str) for label in labels[:3].tolist()):
            return check_array(values, ensure_2d=False, dtype=np.float64, input_name="y")
        if len(labels) != 2:
            raise InputError(
                Parameter("y"),
                f" has {len(labels):,} classes. Pass numbers or two classes; for more, encode an "
                "indicator of each.",
            )
        return codes.astype(np.float64)

    def _select_rows(
        self, rows: IndexArray, weights: FloatArray | None
    ) -> tuple[IndexArray, FloatArray | None]:
        """Return the `rows` of positive weight and their weights, or the rows' copies and None."""
        if weights is None:
            return rows, None
        rows = rows[weights[rows] > 0]
        if not len(rows):
            raise InputError(Parameter("sample_weight"), " is zero on all rows that a fit uses.")
        if self.weight_type == "exposure" or (weights % 1).any():
            return rows, weights[rows]
        if weights.sum() > max(MAX_REPEATED_ROWS, len(weights)):
            raise InputError(
                Parameter("sample_weight"),
                f" counts {weights.sum():,.0f} rows; the limit is {MAX_REPEATED_ROWS:,}. Pass ",
                Option("weight_type", "exposure"),
                ".",
            )
        return np.repeat(rows, weights[rows].astype(np.intp)), None

    def _estimate_mean(self, target: FloatArray, weights: FloatArray | None) -> float:
        is_inlier = slice(None) if self.contamination == 0 else ~find_outlier_rows(target)
        weights = None if weights is None else weights[is_inlier]
        return float(np.average(target[is_inlier], weights=weights))

    def _encode_column(
        self, column: Factorized, target: FloatArray, weights: FloatArray | None
    ) -> FloatArray:
        """Return the encoding of each label of `column`. It is NaN where the mean applies."""
        encodings, counts = np.full(len(column.labels), np.nan), np.bincount(column.codes)
        # Without replicates, or with one category, the data show no difference between categories.
        if 1 < counts.max() < len(target) and target.min() < target.max():
            options: dict[str, Any] = {"weights": weights, "contamination": self.contamination}
            groups = group_means(target, by=column.codes, **options)
            shrunk = groups.shrink()
            # Without variation in any category, nothing is shrunk. A few ties may be chance.
            if np.isfinite(shrunk.se).all() or not _are_ties_plausible(target, len(groups.groups)):
                encodings[groups.groups] = shrunk.estimate
        return encodings


def _map_tasks[T, R](function: Callable[[T], R], items: Iterable[T], row_count: int) -> Iterable[R]:
    return map(function, items) if row_count < MIN_THREADED_ROWS else map_in_order(function, items)


def _are_ties_plausible(target: FloatArray, category_count: int) -> bool:
    """Return whether the rows of each category could all be equal by chance."""
    shares = np.unique_counts(target).counts / len(target)
    return bool((shares @ shares) ** (len(target) - category_count) > TIE_PVALUE)


def _add_missing_category(column: Factorized) -> Factorized:
    codes, labels = column
    if not (codes < 0).any():
        return column
    labels = to_object_array([*to_python_labels(labels), None])
    return Factorized(np.where(codes < 0, len(labels) - 1, codes), labels)


def _validate_weights(sample_weight: ArrayLike) -> FloatArray:
    weights = np.asarray(convert_row_values("weights", sample_weight), np.float64)
    if np.isnan(weights).any():
        raise MissingValueError(
            Parameter("sample_weight"), " has NaN. Give those rows the weight 0."
        )
    return weights
