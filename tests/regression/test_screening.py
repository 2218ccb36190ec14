"""Outliers of high leverage: wrong values in X, and wrong responses that a fit interpolates."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import meanwise as mw
from meanwise._errors import InputWarning


@pytest.fixture
def data(rng):
    X = rng.normal(70, 10, (100, 4))
    return X, X @ [0.3, -0.1, 0.1, 0] + rng.normal(size=100)


@pytest.mark.parametrize("errors", [[700], [1e200], [999_999] * 3], ids=["typo", "1e200", "codes"])
def test_wrong_predictors_are_reported_and_excluded(errors, data):
    (X, y), count = data, len(errors)
    X[:count, 0] = errors
    expected = mw.regress(X[count:], y[count:])

    fit = mw.regress(X, y)

    assert fit.outlier_rows.tolist() == list(range(count))
    assert_allclose([fit.coef, fit.sd], [expected.coef, expected.sd], rtol=1e-6)
    assert "taken as errors in 0" in repr(fit)
    assert fit.n == 100


@pytest.mark.parametrize("options", [{"contamination": 0}, {"noise": "normal"}])
def test_wrong_predictor_is_retained_on_request(options, data):
    X, y = data
    X[0, 0] = 999_999

    assert mw.regress(X, y, **options).n_outliers == 0


def test_code_in_new_row_is_replaced_by_median(data):
    X, y = data
    X[0, 0] = 999_999
    fit = mw.regress(X, y)

    with pytest.warns(InputWarning, match="1 value as extreme"):
        actual = fit.predict(X[:2])

    assert_allclose(actual, fit.predict([[np.median(X[:, 0]), *X[0, 1:]], X[1]]), atol=0.2)
    assert X[0, 0] == 999_999


def test_code_in_column_and_response_is_outlier(data):
    X, y = data
    X[5, 0] = y[5] = 999_999

    assert mw.regress(X, y).outlier_rows.tolist() == [5]


def test_large_row_on_the_line_is_retained(data):
    X, y = data
    X[0, 0], y[0] = X[0, 0] + 1e5, y[0] + 3e4

    assert mw.regress(X, y).n_outliers == 0


def test_small_gap_in_heavy_tailed_column_is_retained(data):
    X, y = data
    X[:, 3] = np.r_[1000, np.geomspace(0.01, 100, 99)]

    assert mw.regress(X, y).n_outliers == 0


def test_frequent_distant_value_is_only_reported(data):
    X, y = data
    X[:15, 0] = 9999

    fit = mw.regress(X, y)

    assert fit.n_outliers == 0
    assert "decide the slope" in repr(fit)


@pytest.mark.parametrize(("level_size", "expected"), [(1, [0]), (2, [0, 1]), (5, [])])
def test_distant_responses_are_outliers_only_in_tiny_category(level_size, expected, data):
    X, y = data
    levels = np.where(np.arange(100) < level_size, "rare", ["a", "b"] * 50)
    y[:level_size] += 999_999

    fit = mw.regress(pd.DataFrame(X).add_prefix("x").assign(level=levels), y)

    assert fit.outlier_rows.tolist() == expected


@pytest.mark.parametrize(("row_count", "column_count"), [(7, 1), (8, 4)])
def test_code_in_response_is_found_among_few_rows(row_count, column_count, data):
    X, y = data
    y[2] = 999_999

    assert mw.regress(X[:row_count, :column_count], y[:row_count]).outlier_rows.tolist() == [2]


@pytest.mark.parametrize(("row_count", "column_count"), [(9, 1), (12, 4), (16, 4)])
def test_two_codes_in_response_are_found_among_few_rows(row_count, column_count, rng):
    for _ in range(4):
        X = rng.normal(size=(row_count, column_count))
        y = np.r_[9999, 9999, (X[:, 0] + rng.normal(size=row_count))[2:]]

        assert mw.regress(X, y).outlier_rows.tolist() == [0, 1]


def test_distant_category_is_retained_among_few_rows(rng):
    frame = pd.DataFrame({"x": rng.normal(size=16), "level": ["a"] * 4 + ["b", "c"] * 6})
    y = rng.normal(size=16) + 1000 * (frame.level == "a")

    assert mw.regress(frame, y).n_outliers == 0


def test_large_claims_beyond_standard_settlement_are_retained(rng):
    small, large = np.linspace(50, 900, 12), [6000, 9000, 12_000, 15_000]
    claims = np.r_[small, rng.normal(1200, 150, 50), np.linspace(1400, 2200, 12), large]

    assert mw.regress(rng.normal(size=(len(claims), 2)), claims).n_outliers == 0
