"""Degenerate designs, invalid input and invariants of `mw.regress`."""

import pickle
import tracemalloc
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import meanwise as mw
from meanwise._errors import InputWarning, MissingValueError
from meanwise.sklearn import ShrinkageRegressor

LINE_X, LINE_Y = np.arange(1.0, 7), np.array([2.0, 3, 7, 8, 9, 13])
TABLE = pd.DataFrame(
    {
        "size": [1.0, 4, 2, 8, 5, 7, 3, 6, 9, 2],
        "age": [3, 1, 4, 1, 5, 9, 2, 6, 5, 3],
        "town": list("abcabcabca"),
    }
)
PRICE = np.array([2.0, 7, 1, 8, 2, 8, 1, 8, 9, 4])


@pytest.mark.parametrize(
    "options", [{}, {"prior": mw.Uniform()}, {"weights": np.full(6, 25)}, {"weights": 25}]
)
@pytest.mark.parametrize("offset", [0, 1.7e9])
def test_prediction_includes_uncertainty_of_intercept(offset, options):
    fit = mw.regress(LINE_X + offset, LINE_Y, **options)

    actual = [fit.predict([8 + offset]), *fit.predictive([8 + offset]).interval()]

    assert_allclose(np.ravel(actual), [16.514286, 12.404565, 20.624006], atol=1e-6)


def test_report_states_that_few_slopes_are_not_shrunk():
    assert "too few slopes" in repr(mw.regress(LINE_X, LINE_Y))


@pytest.mark.parametrize("column_count", [1, 5])
def test_perfect_fit_is_exact(column_count, rng):
    X, slopes = rng.integers(-9, 9, (12, column_count)), 2.0 + np.arange(column_count)

    fit = mw.regress(X, 3 + X @ slopes)

    assert_allclose(np.r_[fit.intercept, fit.coef], np.r_[3, slopes], rtol=1e-12)
    assert_allclose(fit.predictive(X[:1] + 1).interval(), 3 + (X[0] + 1) @ slopes, rtol=1e-11)


@pytest.mark.parametrize("noise", ["auto", "student"])
def test_constant_response_is_predicted(noise, rng):
    fit = mw.regress(rng.normal(size=(12, 5)), np.full(12, 7.0), noise=noise)

    assert_allclose(fit.predictive(np.ones(5)).interval(), 7)


def test_null_space_widens_interval_with_more_columns_than_rows():
    X = np.array([[1.0, 2, 3], [2, 1, 5]])
    fit = mw.regress(X, [1.0, 2.0])

    low, high = fit.predictive([X[0], X[0] + [100, 100, 0]]).interval()

    assert high[1] - low[1] > 10 * (high[0] - low[0]) > 10
    assert "proper" in repr(fit)


def test_constant_and_duplicate_columns_leave_predictions_unchanged(rng):
    X, y = rng.normal(size=(20, 4)), rng.normal(size=20)
    padded = np.c_[X, X[:, 0], np.full(20, 0.1)]

    fit = mw.regress(padded, y, metric=np.ones(6))
    merged = mw.regress(X, y, metric=[2, 1, 1, 1])

    assert_allclose(fit.predictive(padded).interval(), merged.predictive(X).interval())
    assert_allclose(fit.coef[[0, 4, 5]], np.array([0.5, 0.5, 0]) * merged.coef[0])
    assert "Constant columns" in repr(fit)
    assert "collinear" in repr(fit)


@pytest.mark.parametrize("method", ["predict", "predictive"])
@pytest.mark.parametrize(("constant", "intercept"), [(0.0, True), (0.1, True), (0.0, False)])
def test_prediction_warns_if_constant_column_changes(method, constant, intercept, rng):
    X = pd.DataFrame({"price": rng.normal(size=30), "discount": constant})
    predict = getattr(mw.regress(X, rng.normal(size=30), intercept=intercept), method)

    predict(X)
    with pytest.warns(InputWarning, match="constant in training.*'discount'"):
        predict(X.assign(discount=50.0))


def test_zero_column_without_intercept_gets_zero():
    fit = mw.regress([[0, 0], [0, 2], [0, 0]], [1.0, 6.0, -1.0], intercept=False)

    assert_allclose([*fit.coef, fit.sigma], [0, 3, 1])


def test_zero_weight_rows_are_excluded_with_note():
    fit = mw.regress(np.r_[LINE_X, np.nan], np.r_[LINE_Y, 1e6], weights=[1] * 6 + [0])

    assert_allclose(fit.predict([8]), 16.514286)
    assert "weight 0" in repr(fit)


@pytest.mark.parametrize("column", ["size", "town", "price", "weight"])
def test_omit_policy_excludes_incomplete_rows(column):
    table = TABLE.assign(price=PRICE, weight=np.linspace(1, 2, 10))
    incomplete = table.assign(**{column: table[column].where(table.index != 4)})
    expected = mw.regress(table.drop(index=4), "price", weights="weight")

    actual = mw.regress(incomplete, "price", weights="weight", nan_policy="omit")

    assert (actual.n, actual.n_omitted) == (9, 1)
    assert_allclose(actual.coef, expected.coef)
    with pytest.raises(MissingValueError, match=r"index 4.*nan_policy='omit'"):
        mw.regress(incomplete, "price", weights="weight")


@pytest.mark.parametrize("convert", [lambda values: values, list], ids=["array", "list"])
@pytest.mark.parametrize("masked_index", [0, 1], ids=["X", "y"])
@pytest.mark.parametrize("fit", [mw.regress, ShrinkageRegressor().fit], ids=["regress", "sklearn"])
def test_masked_values_are_missing(fit, masked_index, convert):
    arguments = [np.c_[LINE_X, LINE_X**2], LINE_Y]
    arguments[masked_index] = convert(np.ma.masked_equal(arguments[masked_index], 3.0))

    with pytest.raises(ValueError, match="NaN"):
        fit(*arguments)


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame])
def test_writes_to_fields_and_inputs_do_not_change_result(container, rng):
    X = rng.normal(size=(80, 4))
    model = ShrinkageRegressor().fit(X, y := X[:, 0] + rng.lognormal(size=80))
    fit, X_new = mw.regress(container(X), y), X.copy()
    predictive = fit.predictive(X_new)

    def derive_values():
        return np.r_[fit.predict(X), model.predict(X), *fit.interval(), predictive.logpdf(y)]

    expected = pickle.loads(pickle.dumps(predictive)).logpdf(y)
    X_new *= 100
    before = derive_values()
    for field in (fit.coef, fit.sd, model.coef_):
        with suppress(ValueError):
            field[:] *= 100

    assert before[-1] == expected
    assert_array_equal(derive_values(), before)


@pytest.mark.parametrize(
    ("modify", "message"),
    [
        (lambda table: table.drop(columns="age"), "missing the columns 'age'"),
        (lambda table: table.assign(age=table.age.where(table.index != 4)), "'age'.*index 4"),
        (lambda table: table.assign(town=table.town.where(table.index != 4)), "'town'.*index 4"),
        (lambda table: table.assign(age="old"), "'age'.*holds text"),
        (lambda table: table.to_numpy(), "must be a frame"),
        (lambda table: table[:0], "no rows"),
    ],
)
def test_invalid_new_rows_error_names_cause(modify, message):
    fit = mw.regress(TABLE, PRICE)

    with pytest.raises((TypeError, ValueError), match=message):
        fit.predict(modify(TABLE))


@pytest.mark.parametrize(
    ("X", "y", "options", "message"),
    [
        (LINE_X, LINE_Y[:5], {}, "one value per row"),
        (LINE_X, [1, 2, np.nan, 4, 5, 6], {}, "y has a missing.*index 2"),
        ([1, np.inf, 3, 4, 5, 6], LINE_Y, {}, "missing .* or infinite"),
        (np.empty((0, 2)), [], {}, "no rows"),
        (np.ones((6, 2, 2)), LINE_Y, {}, "2-D"),
        ([[1.0]], [1.0], {}, "too few rows"),
        (LINE_X, LINE_Y, {"weights": -LINE_X}, "weights must be"),
        (LINE_X, LINE_Y, {"weights": 0 * LINE_X}, "all zero"),
        (LINE_X, LINE_Y, {"sigma": 0}, "sigma must be"),
        (LINE_X, LINE_Y, {"sigma": 1, "noise": "student"}, "describes normal noise"),
        (LINE_X, LINE_Y, {"noise": "t"}, "noise must be one of"),
        (LINE_X, LINE_Y, {"contamination": 0.1}, "only 'auto' or 0"),
        (LINE_X, LINE_Y, {"metric": "ridge"}, "metric must be one of"),
        (LINE_X, LINE_Y, {"unshrunk": ["age"]}, "unshrunk names 'age'"),
        (np.c_[LINE_X, 2 * LINE_X], LINE_Y, {"prior": mw.Uniform()}, "no unique fit"),
        (np.eye(6, 4), LINE_Y, {"metric": mw.MatchedTo(np.ones((1, 4)))}, "Pass more rows"),
    ],
)
def test_invalid_input_error_names_cause(X, y, options, message):
    with pytest.raises(ValueError, match=message):
        mw.regress(X, y, **options)


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.integers(3, 60), st.integers(1, 12), st.sampled_from([3, 100]))
def test_fit_is_equivariant_to_units_and_offsets(seed, row_count, column_count, max_exponent):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(row_count + 3, column_count)), rng.normal(size=row_count)
    y = np.exp(y) - 1 if seed % 2 else y
    *scales, response_scale = 10 ** rng.uniform(-max_exponent, max_exponent, column_count + 1)
    transformed = (X + 1e3 * rng.normal(size=column_count)) * scales
    original = transformed.copy()

    expected = mw.regress(X[:row_count], y).predictive(X[row_count:]).interval()
    fit = mw.regress(transformed[:row_count], (y + 50) * response_scale)
    actual = np.divide(fit.predictive(transformed[row_count:]).interval(), response_scale) - 50

    assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)
    assert_array_equal(transformed, original)


def test_predictive_memory_is_linear_in_new_rows(rng):
    fit = mw.regress(rng.normal(size=(30, 5)), rng.normal(size=30))
    X_new = rng.normal(size=(50_000, 5))

    tracemalloc.start()
    predictive = fit.predictive(X_new)
    high, _ = predictive.interval().high, predictive.logpdf(X_new[:, 0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert peak < 20 * X_new.nbytes
    assert_allclose(fit.predictive(X_new[:50]).cdf(high[:50]), 0.975, atol=5e-6)


@pytest.mark.parametrize("extra_columns", [{}, {"batch": list("uv") * 10}])
def test_row_passed_as_series_is_matched_by_name(extra_columns, rng):
    X = pd.DataFrame(rng.normal(size=(20, 4)), columns=list("abcd")).assign(**extra_columns)
    fit = mw.regress(X, X.a + rng.normal(size=20))

    assert_allclose(fit.predict(X.iloc[3][::-1]), fit.predict(X[3:4]))
    with pytest.raises(ValueError, match="missing the columns"):
        fit.predict(X.iloc[3].rename({"a": "z"}))
