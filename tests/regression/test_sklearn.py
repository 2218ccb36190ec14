import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import meanwise as mw
from meanwise.sklearn import ShrinkageRegressor


@pytest.fixture
def data(rng):
    X = rng.normal(size=(30, 15))
    return X, 0.2 * X.sum(axis=1) + rng.normal(size=30)


@parametrize_with_checks([ShrinkageRegressor()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_pipeline_matches_regress(data):
    X, y = data
    expected = mw.regress(X, y).predictive(X[:4])

    pipeline = make_pipeline(StandardScaler(), ShrinkageRegressor()).fit(X, y)

    assert_allclose(pipeline.predict(X[:4], return_std=True), [expected.mean, expected.sd])
    assert_allclose(pipeline[1].predict_interval(pipeline[0].transform(X[:4])), expected.interval())


def test_cross_validated_error_is_below_least_squares_with_few_rows(data):
    shrunk, least_squares = (
        cross_val_score(model, *data, scoring="neg_mean_squared_error").mean()
        for model in (ShrinkageRegressor(), LinearRegression())
    )

    assert shrunk > least_squares


@pytest.mark.parametrize("noise", ["normal", "student"])
def test_sample_weight_counts_copies_of_row(noise, rng):
    X, y = rng.normal(size=(80, 4)), rng.lognormal(size=80)
    copies = rng.integers(1, 4, len(y))

    weighted = ShrinkageRegressor(noise=noise).fit(X, y, sample_weight=copies)
    repeated = ShrinkageRegressor(noise=noise).fit(
        np.repeat(X, copies, axis=0), np.repeat(y, copies)
    )

    assert_allclose(weighted.predict(X, return_std=True), repeated.predict(X, return_std=True))


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("unshrunk", [["batch"], [4]])
def test_text_columns_are_encoded_as_in_regress(data, library, unshrunk):
    X, y = data
    frame = library.DataFrame(dict(zip("abcd", X.T, strict=False), batch=list("uvw") * 10))
    expected = mw.regress(frame, y, unshrunk=["batch"]).predictive(frame[:4])

    model = ShrinkageRegressor(unshrunk=unshrunk).fit(frame, y)

    assert_allclose(model.predict(frame[:4], return_std=True), [expected.mean, expected.sd])
    assert type(model.predict_interval(frame[:4]).low) is np.ndarray
    assert (model.n_features_in_, len(model.coef_)) == (5, 7)
    assert np.isfinite(cross_val_score(model, frame, y, cv=3)).all()


def test_unshrunk_takes_names_of_numeric_frame(data):
    X, y = data

    model = ShrinkageRegressor(unshrunk=["x2"]).fit(pd.DataFrame(X).add_prefix("x"), y)

    assert_allclose(model.coef_, mw.regress(X, y, unshrunk=np.int64(2)).coef)


def test_sample_weights_that_sum_to_one_are_relative(data, rng):
    X, y = data
    weights = rng.dirichlet(np.full(len(y), 5))

    model = ShrinkageRegressor().fit(X, y, sample_weight=weights)

    assert_allclose(model.coef_, mw.regress(X, y, weights=weights).coef)


def test_cross_validation_accepts_unseen_categories(data):
    X, y = data
    frame = pd.DataFrame(X[:, :3], columns=list("abc")).assign(batch=np.repeat(list("uvw"), 10))

    assert np.isfinite(cross_val_score(ShrinkageRegressor(), frame, y, cv=3)).all()
