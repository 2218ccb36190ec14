import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold, ShuffleSplit
from sklearn.preprocessing import TargetEncoder
from sklearn.utils import estimator_checks

import meanwise as mw
from meanwise.sklearn import ShrinkageTargetEncoder


@pytest.fixture
def data(rng):
    codes, means = rng.integers(0, 40, 600), rng.lognormal(0, 0.3, 40)
    return pd.DataFrame({"shop": codes}), means[codes] * rng.lognormal(-1, 2**0.5, 600), means


@estimator_checks.parametrize_with_checks([ShrinkageTargetEncoder()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X .* feature names")
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_set_output_transform_polars,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_dataframe_column_names_consistency,
    ],
)
def test_frame_checks(check, monkeypatch):
    # These check only containers and names, in hundreds of fits, so the shrinkage is skipped.
    def encode_column(self, column, target, weights):
        return target.mean() + np.arange(len(column.labels))

    monkeypatch.setattr(ShrinkageTargetEncoder, "_encode_column", encode_column)
    check("ShrinkageTargetEncoder", ShrinkageTargetEncoder(cv=2))


@pytest.mark.parametrize("is_weighted", [False, True])
def test_encodings_are_shrunk_group_means(is_weighted, data, rng):
    X, y, _ = data
    weights = rng.integers(1, 12, len(y)) if is_weighted else None
    expected = mw.group_means(y, by=X.shop.to_numpy(), weights=weights).shrink().estimate

    encoder = ShrinkageTargetEncoder(weight_type="exposure").fit(X, y, sample_weight=weights)

    assert_allclose(encoder.transform(X)[:, 0], expected[X.shop])


def test_fit_transform_encodes_each_fold_from_others(data):
    X, y, _ = data

    actual = ShrinkageTargetEncoder(cv=KFold(3)).fit_transform(X, y)

    assert_allclose(actual[:200], ShrinkageTargetEncoder().fit(X[200:], y[200:]).transform(X[:200]))
    with pytest.raises(ValueError, match="exactly one test fold"):
        ShrinkageTargetEncoder(cv=ShuffleSplit(2)).fit_transform(X, y)


def test_error_is_below_target_encoder_on_heavy_tails(data):
    X, y, means = data

    shrunk, peer = (
        np.mean((encoder.fit(X, y).transform(X)[:, 0] - means[X.shop]) ** 2)
        for encoder in (ShrinkageTargetEncoder(), TargetEncoder())
    )

    assert shrunk < 0.75 * peer


@pytest.mark.parametrize("library", [pd, pl])
def test_missing_value_is_category_and_unseen_gets_mean(library):
    X = library.DataFrame({"plan": ["a", "a", None, None, None] * 40})
    y = ["no", "no", "yes", "yes", "no"] * 40

    encoder = ShrinkageTargetEncoder().fit(X, y)

    actual = encoder.transform(library.DataFrame({"plan": ["a", None, "new"]}))
    assert_allclose(actual[:, 0], [0, 2 / 3, 0.4], atol=0.02)
    assert encoder.classes_.tolist() == ["no", "yes"]


def test_identifier_and_outlier_do_not_affect_encoding(rng):
    y = np.r_[1e9, rng.normal(size=99)]

    encoded = ShrinkageTargetEncoder().fit(X := np.arange(100)[:, None], y).transform(X)

    assert_allclose(encoded, y[1:].mean())


@pytest.mark.parametrize(("category_count", "expected"), [(98, [0.5, 0.5]), (10, [0, 1])])
def test_constant_categories_are_unshrunk_only_if_ties_exceed_chance(category_count, expected):
    X = np.arange(100)[:, None] % category_count

    encoder = ShrinkageTargetEncoder().fit(X, np.arange(100) % 2)

    assert_allclose(encoder.transform([[0], [1]])[:, 0], expected)


def test_several_text_classes_are_refused():
    with pytest.raises(ValueError, match="3 classes"):
        ShrinkageTargetEncoder().fit([[0], [0], [1]], ["a", "b", "c"])
