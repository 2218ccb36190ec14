"""Categorical columns."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import meanwise as mw


def draw_table(rng, row_count=200, level_count=12):
    """The effects of `town` have sd 3, and those of `agent` are 0."""
    towns, agents = rng.integers(0, level_count, (2, row_count))
    table = pd.DataFrame({"town": towns.astype(str), "size": rng.normal(size=row_count)})
    y = rng.normal(0, 3, level_count)[towns] + table["size"] + rng.normal(size=row_count)
    return table.assign(agent=pd.Categorical(agents), y=y)


@settings(max_examples=4)
@given(st.integers(0, 2**32), st.booleans())
def test_predictions_are_invariant_to_level_names_and_column_order(seed, is_skewed):
    rng = np.random.default_rng(seed)
    table = draw_table(rng)
    table["y"] += is_skewed * rng.lognormal(size=len(table))
    names = {str(old): f"t{new}" for old, new in enumerate(rng.permutation(12))}
    renamed = table.assign(town=table.town.map(names)).iloc[:, ::-1]

    actual = mw.regress(renamed, "y").predictive(renamed).interval()

    assert_allclose(actual, mw.regress(table, "y").predictive(table).interval(), atol=1e-6)


@pytest.mark.parametrize("intercept", [True, False])
def test_uniform_prior_matches_statsmodels(intercept, rng):
    table = draw_table(rng)
    expected = smf.ols("y ~ town + size + agent", table).fit().get_prediction(table)

    fit = mw.regress(table, "y", prior=mw.Uniform(), intercept=intercept)

    assert_allclose(np.transpose(fit.predictive(table).interval()), expected.conf_int(obs=True))
    indicators = pd.get_dummies(table, prefix_sep="=", dtype=float)[fit.names]
    assert_allclose(fit.intercept + indicators @ fit.coef, expected.predicted_mean)
    assert intercept or fit.intercept == 0


def test_each_factor_has_its_own_scale(rng):
    table = draw_table(rng, 600, 60)

    fit, least_squares = (mw.regress(table, "y", prior=p) for p in (mw.Harmonic(), mw.Uniform()))

    def compute_retained_fraction(prefix):
        return fit.coef.filter(like=prefix).std() / least_squares.coef.filter(like=prefix).std()

    assert compute_retained_fraction("town") > 0.95
    assert compute_retained_fraction("agent") < 0.4
    assert fit.coef.filter(like="town").sum() == pytest.approx(0, abs=1e-9)
    assert not fit.guarantee


@pytest.mark.parametrize("noise", ["normal", "student"])
def test_unseen_level_has_zero_effect_and_variance_of_factor(noise, rng):
    table = draw_table(rng, 1000, 60).drop(columns="agent")
    fit = mw.regress(table, "y", noise=noise)

    predictive = fit.predictive(pd.DataFrame({"size": [0.0, 0.0], "town": ["0", "new"]}))

    assert predictive.mean.iloc[1] == pytest.approx(fit.intercept)
    expected = np.hypot(predictive.sd.iloc[0], table.groupby("town").y.mean().std())
    assert predictive.sd.iloc[1] == pytest.approx(expected, rel=0.1)
    assert "not in training" in repr(predictive)


def test_nested_factors_and_level_constant_column_are_collinear(rng):
    table = draw_table(rng).drop(columns="agent")
    codes = table.town.astype(int)
    nested = table.assign(region=(codes // 4).astype(str), altitude=np.sqrt(codes))

    fit = mw.regress(nested, "y")

    assert "collinear" in repr(fit)
    assert_allclose(fit.predict(nested), mw.regress(table, "y").predict(table), atol=0.2)


def test_model_of_factors_alone_predicts_level_means():
    table = pd.DataFrame({"arm": list("aabb"), "y": [1.0, 3.0, 6.0, 8.0]})

    assert_allclose(mw.regress(table, "y").predict(table[["arm"]]), [2, 2, 7, 7])


def test_metric_array_refers_to_coefficients(rng):
    table = draw_table(rng).drop(columns="agent")
    indicators = pd.get_dummies(table, prefix_sep="=", dtype=float).drop(columns="y")
    metric = pd.Series(rng.uniform(0.5, 2, 13), indicators.columns)

    actual = mw.regress(table, "y", metric=metric).predict(table)

    assert_allclose(actual, mw.regress(indicators, table.y, metric=metric).predict(indicators))


def test_too_many_levels_are_refused():
    table = pd.DataFrame({"user": np.arange(2001).astype(str), "y": 0.0})

    with pytest.raises(ValueError, match=r"'user' has at least 2,001.*ShrinkageTargetEncoder"):
        mw.regress(table, "y")
