"""Edge cases and invalid input."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import meanwise as mw

X = [3.0, -1.0, 0.5, 2.0, -2.0, 1.0]


def test_shrink_keeps_zero_se_and_gives_infinite_se_the_prior():
    def fit_with_last(last):
        return mw.shrink([3, -1, 0.5, 2, -2, last], se=[0, 1, 1, 1, 1, np.inf])

    s, others = fit_with_last(40), mw.shrink([-1, 0.5, 2, -2], se=1.0)

    assert (s.estimate[0], s.sd[0], s.interval().low[0], s.prob_positive[0]) == (3, 0, 3, 1)
    assert_allclose(s.estimate[1:5], others.estimate)
    assert s.estimate[5] == pytest.approx(np.mean([-1, 0.5, 2, -2]))
    assert s.sd[5] > s.sd[1:5].max()
    assert_array_equal(fit_with_last(np.nan).estimate, s.estimate)
    assert "se = 0" in repr(s)


def test_shrink_has_positive_sd_for_large_constant_input():
    s = mw.shrink(np.full(6, 1e9), se=1.0)

    # On the target, E[B] = k / (k + 1) with k = 3 / 2, and the mean adds B / 6 of the variance.
    assert_allclose(s.estimate, 1e9, rtol=1e-15)
    assert_allclose(s.sd**2, 0.4 + 0.6 / 6)


def test_james_stein_uses_the_noise_level():
    actual = mw.james_stein([1, 3, 5, 7, 9], se=2)

    assert_allclose(actual.estimate, [1.8, 3.4, 5, 6.6, 8.2])
    assert actual.kept == pytest.approx(0.8)


@pytest.mark.parametrize("rule", [mw.shrink, mw.james_stein])
def test_estimates_stay_ordered_and_within_the_input_range(rule):
    actual = rule(np.linspace(0, 0.05, 6), se=0.4).estimate

    assert 0 <= actual[0] <= actual[-1] <= 0.05
    assert np.all(np.diff(actual) >= 0)


def test_eight_schools_are_partly_pooled():
    # Rubin (1981), rounded. Maximum likelihood puts the spread between schools at 0.
    x, se = np.array([28, 8, -3, 7, -1, 1, 18, 12]), np.array([15, 10, 16, 11, 9, 11, 10, 18])

    s = mw.shrink(x, se=se)
    low, high = s.interval()

    assert 0.1 * np.ptp(x) < np.ptp(s.estimate) < 0.6 * np.ptp(x)
    assert np.all((high - low > 1.5 * se) & (high - low < 2 * 1.96 * se))


@pytest.mark.parametrize("size", [1, 2, 3])
@pytest.mark.parametrize("se", [[1.0, 1.0, 1.0], [1.0, 2.0, 3.0]])
def test_shrink_returns_too_few_units_unchanged_with_a_note(size, se):
    s = mw.shrink(X[:size], se=se[:size])

    assert_allclose([s.estimate, s.sd], [X[:size], se[:size]])
    assert_allclose(s.predictive().sd, np.sqrt(2) * np.array(se[:size]))
    assert "too few dimensions" in repr(s)


@pytest.mark.parametrize("toward", ["auto", "trend", 0])
def test_shrink_returns_the_input_if_every_se_is_zero(toward):
    assert_array_equal(mw.shrink(X, se=0, toward=toward).estimate, X)


def test_rank_deficient_basis_equals_its_span():
    line = np.column_stack([np.ones(6), np.arange(6)])
    repeated = np.column_stack([line, line @ [2, 3], np.zeros(6)])

    actual, expected = (
        mw.shrink(X, se=1.0, toward=mw.Subspace(basis)) for basis in (repeated, line)
    )

    assert_allclose([actual.estimate, actual.sd], [expected.estimate, expected.sd])


def test_labels_are_matched_and_returned():
    x = pd.Series(X, index=list("abcdef"))
    se = pd.Series([1.0, 2, 3, 1, 2, 3], index=x.index)
    baseline = mw.shrink(X, se=se.to_numpy())

    s = mw.shrink(x, se=se[::-1])

    assert_array_equal(s.estimate, baseline.estimate)
    assert s.predictive().logpdf(x[::-1]) == baseline.predictive().logpdf(X)
    for labeled in (s.estimate, s.interval().low, s.predictive().mean, s.to_frame()):
        assert list(labeled.index) == list("abcdef")
    assert_array_equal(mw.shrink(dict(x), se=dict(se[::-1])).estimate, baseline.estimate)
    assert isinstance(mw.shrink(pl.Series(X), se=1.0).to_frame(), pl.DataFrame)


def test_shrink_neither_modifies_nor_references_its_inputs():
    x, se = np.array(X), np.array([1.0, 2, 3, 1, 2, 3])
    expected = repr(mw.shrink(X, se=se.tolist()).predictive())

    s = mw.shrink(x, se=se)
    assert (x.tolist(), se.tolist()) == (X, [1, 2, 3, 1, 2, 3])
    x[:], se[:] = 0, 9

    assert repr(s.predictive()) == expected


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (X, {}, "exactly one of se"),
        (X, {"se": 1, "cov": np.eye(6)}, "exactly one of se"),
        (X, {"se": [1, 1, -2, 1, 1, 1]}, "0 or above.*-2.0 at index 2"),
        (X, {"se": np.nan}, "0 or above"),
        (X, {"se": [1, 2]}, r"shape \(6,\)"),
        (X, {"cov": np.ones((6, 6))}, "positive definite"),
        (X, {"cov": np.eye(6) + np.eye(6, k=1) / 2}, "symmetric"),
        (X, {"se": 1, "df": 0}, "df must be"),
        (X, {"se": 1, "prior": "harmonic"}, "prior must be"),
        (X, {"se": 1, "prior": mw.Strawderman(a=3.5)}, "needs a < 3.5"),
        (X, {"se": 1, "prior": mw.ScaleMixture(lambda s: 3 * np.log(s))}, "falls too slowly"),
        (X, {"se": 1, "toward": "median"}, "toward must be one of"),
        (X, {"se": 1, "toward": mw.Subspace(np.ones((2, 6)))}, "a row per estimate"),
        (X, {"se": 1, "metric": [1, 1, 0, 1, 1, 1]}, "metric must be finite and above 0"),
        (X, {"se": 1, "names": "abc"}, "3 labels for 6"),
        (X, {"se": 1, "counts": -1}, "counts must be"),
        ([], {"se": 1}, "one value per unit"),
        ([[1, 2], [3, 4]], {"se": 1}, "group_means"),
        ([1, np.nan, 3, 4], {"se": 1}, "finite.*index 1"),
        (["a", "b"], {"se": 1}, "real number"),
        (pd.Series(X), {"se": pd.Series(1.0, index=range(1, 7))}, "labels of se do not match"),
    ],
)
def test_shrink_error_names_the_invalid_input(x, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mw.shrink(x, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mw.Strawderman(a=np.nan), "a must be finite"),
        (lambda: mw.Strawderman(variance=0), "variance must be"),
        (lambda: mw.Mixture([]), "at least one target"),
        (lambda: mw.Mixture([0, 1], [1, -1]), "weights must be"),
        (lambda: mw.shrink(X, se=1).interval(95), "pass 0.95"),
        (lambda: mw.shrink(X, se=1).predictive().logpdf([1, 2]), r"shape \(6,\)"),
        (lambda: mw.shrink(X, se=1).predictive().ppf(1.5), "from 0 to 1"),
        (lambda: mw.shrink(X, se=1).predictive(se=0).logpdf(X), "joint density"),
        (lambda: mw.risk.quadratic(mw.Harmonic(), dim=2, distance=1), "no finite marginal"),
        (lambda: mw.risk.kl(mw.Harmonic(), dim=5, distance=-1), "distance must be"),
    ],
)
def test_method_error_names_the_invalid_argument(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_large_df_converges_to_known_noise():
    x, se = np.arange(10.0), np.linspace(1, 3, 10)

    for df in (1e8, 1e13, 1e17):
        actual, expected = (
            mw.shrink(x, se=se, df=value, prior=mw.Harmonic()) for value in (df, None)
        )
        assert_allclose(actual.estimate, expected.estimate, 1e-5)


def test_forecast_draws_of_units_without_data_are_never_nan():
    draws = mw.shrink([1.0, 2.0, 3.0], se=[1, np.inf, np.inf]).predictive().rvs(20, rng=0)

    assert np.isfinite(draws[:, 0]).all()
    assert np.isinf(draws[:, 1:]).all()


def test_joint_density_rejects_points_that_would_overflow():
    with pytest.raises(ValueError, match="same units"):
        mw.shrink(np.arange(5.0), se=1.0).predictive().logpdf(np.arange(5.0) * 1e200)


@pytest.mark.parametrize("options", [{}, {"prior": mw.Harmonic(), "toward": "mean"}])
def test_three_successes_in_three_trials_get_a_wide_interval(options):
    trials = np.array([3, 50, 60, 40, 80])
    rates = np.array([3, 15, 24, 20, 36]) / trials

    result = mw.shrink(rates, se=np.sqrt(rates * (1 - rates) / trials), counts=trials, **options)

    assert result.interval().low[0] < 0.6
    assert not result.guarantee


@pytest.mark.parametrize("zero", [0.0, 1e-17])
def test_zero_se_with_counts_is_replaced_by_the_pooled_se(zero):
    counts = np.array([4, 100, 100, 200, 400])
    se = np.sqrt(np.array([0, 10, 30, 20, 45]) / counts) + zero

    result = mw.shrink([-1.0, 3, 4, 2, 5], se=se, counts=counts)

    pooled_variance = (100 * 10 + 100 * 30 + 200 * 20 + 400 * 45) / 800
    assert result.se[0] == pytest.approx(np.sqrt(pooled_variance / 4))
    assert "zero_se_pooled" in [note.code for note in result.build_report().notes]


def test_counts_with_only_zero_se_are_rejected():
    with pytest.raises(ValueError, match="shrink_proportions"):
        mw.shrink(np.zeros(5), se=0, counts=10)


def test_subspace_of_indicators_matches_the_dense_model(rng):
    categories, se = np.arange(90) % 21, rng.uniform(0.5, 2, 90)
    x, toward = rng.normal(categories, 2), mw.Subspace(np.eye(21)[categories])
    # The tiny off-diagonal entries select the dense model, which shares no factorization code.
    expected = mw.shrink(x, se=se, toward=toward, metric=np.eye(90) + 1e-13)

    actual = mw.shrink(x, se=se, toward=toward, metric="equal")

    assert_allclose([actual.estimate, actual.sd], [expected.estimate, expected.sd], rtol=1e-8)


@pytest.mark.parametrize("estimator", [mw.shrink, mw.james_stein])
def test_writing_to_fields_changes_no_derived_value(estimator):
    result = estimator(pd.Series(X), se=1.0)
    expected = result.to_frame()

    for name in ("estimate", "raw", "sd", "se", "prob_positive", "lfsr"):
        if (field := getattr(result, name, None)) is not None:
            field.iloc[:] = 0
    for values in result.build_report().table.values():
        values[:] = 0

    pd.testing.assert_frame_equal(result.to_frame(), expected)


def test_targets_copy_their_arguments():
    basis, point, weights = np.ones((6, 1)), np.zeros(6), [1.0, 2.0]
    toward = mw.Mixture([mw.Subspace(basis), point], weights)
    expected = mw.shrink(X, se=1.0, toward=toward).estimate

    basis[0], point[0], weights[0] = 5, 5, 100

    assert_array_equal(mw.shrink(X, se=1.0, toward=toward).estimate, expected)
