"""Inputs that break comparable tools."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import meanwise as mw


def fit_one_group(x, **options):
    return mw.group_means(x, by=np.zeros(len(x), int), **options)


def test_missing_values_do_not_hide_outlier():
    result = fit_one_group([np.nan, *range(1, 10), 500, np.nan], nan_policy="omit")
    assert (result.n, result.estimate, result.n_omitted) == (10, 5, 2)
    assert result.outlier_rows.tolist() == [10]


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("shape", [(500,), (500, 9)])
def test_inputs_are_not_modified(rng, shape, order):
    x = np.asarray(rng.pareto(1, shape), order=order)
    x[:9] = 1e12
    by, weights = rng.integers(0, 3, 500), rng.integers(0, 3, 500).astype(float)
    for array in (x, by, weights):
        array.flags.writeable = False
    assert mw.group_means(x, by=by).outlier_rows[:9].tolist() == list(range(9))
    assert mw.group_means(x, by=by, weights=weights).shrink(0).estimate.max() < 1e6


@pytest.mark.parametrize("container", [np.array, pd.Series, pd.DataFrame])
def test_result_is_independent_of_its_fields_and_inputs(rng, container):
    x, by = container(rng.lognormal(size=300)), np.arange(300) % 6
    result = mw.group_means(x, by=by)
    expected = repr(result), np.array(result.interval()), np.array(result.shrink().estimate)

    x[:], by[:] = 0, 0
    for field in (result.n, result.estimate, result.stderr, result.sample_mean, result.groups):
        if isinstance(field, np.ndarray):
            assert not field.flags.writeable
        else:
            field[:] = 1
    low = result.interval().low
    low[:] = 0

    for actual in (result, pickle.loads(pickle.dumps(result))):
        assert repr(actual) == expected[0]
        assert_array_equal(actual.interval(), expected[1])
        assert_array_equal(actual.shrink().estimate, expected[2])


def test_few_rows_give_estimate_between_median_and_mean():
    assert 11.1 < fit_one_group([10, 11, 11.1, 13, 90]).estimate[0] < 27.02


def test_mostly_zeros_stay_positive_and_are_covered():
    result = fit_one_group([0] * 995 + [20, 40, 60, 80, 300])
    assert 0 < result.estimate <= 0.5
    assert result.interval().low < 0.5 < result.interval().high


@pytest.mark.parametrize(
    "values",
    [
        *([0] * (1000 - count) + [1] * count for count in (1, 2, 3, 5, 997)),
        [5] * 990 + [4] * 9 + [1],
        [0] * 90 + [1] * 8 + [2, 10],
    ],
)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_bounded_values_are_not_clipped(rng, values, is_weighted):
    weights = rng.lognormal(0, 2, len(values)) if is_weighted else None
    result = fit_one_group(0.1 * np.array(values), weights=weights)
    assert_allclose(result.estimate, 0.1 * np.average(values, weights=weights), rtol=1e-12)
    assert result.n_clipped == 0


def test_multiple_of_metric_gives_multiple_of_estimate(rng):
    orders = rng.pareto(1.2, 200)
    result = mw.group_means(np.column_stack([orders, 15 * orders]), by=np.arange(200) % 2)
    assert result.n_clipped.any()
    assert_allclose(result.estimate[:, 1], 15 * result.estimate[:, 0])


def test_ties_do_not_give_zero_scale():
    assert fit_one_group([(2, 7)] * 6).estimate.tolist() == [[2, 7]]
    low, high = fit_one_group([(2, 7)] * 7 + [(3, 9), (1, 4), (12, 8)]).interval()
    assert ((-np.inf < low) & (low < [3, 7]) & (high > [3, 7]) & (high < np.inf)).all()


@pytest.mark.parametrize("value", [0.0, 0.1])
def test_constant_group_has_infinite_interval_with_weights(rng, value):
    result = fit_one_group(np.full(1000, value), weights=rng.random(1000))
    assert (result.estimate, *result.interval()) == (value, -np.inf, np.inf)


def test_float32_sums_do_not_drift():
    result = fit_one_group(np.full((1_000_000, 2), 0.7, np.float32))
    assert_allclose(result.estimate, 0.699999988, rtol=1e-9)


@pytest.mark.parametrize("row_count", [1000, 300_000])
def test_float16_does_not_overflow(rng, row_count):
    x = rng.uniform(3e4, 6e4, row_count).astype(np.float16)
    assert fit_one_group(x).estimate[0] == pytest.approx(x.mean(dtype=float), rel=1e-12)


def test_range_beyond_largest_float_is_rejected():
    with pytest.raises(ValueError, match="further apart"):
        fit_one_group(np.array([1.7, 1.0, 1.5, 1.6, 1.2, 1.1, -1.7]) * 1e308)


def test_too_many_groups_times_columns_are_rejected():
    rows = sparse.eye_array(40_000, 100_000, format="csr")
    with pytest.raises(ValueError, match="20,000 groups, and there are 100,000 columns"):
        mw.group_means(rows, by=np.arange(40_000) // 2)


@pytest.mark.parametrize("method", ["auto", "buhlmann-straub"])
def test_constant_groups_are_not_shrunk_to_certainty(method):
    result = mw.group_means(np.ones(40), by=np.arange(40) % 8).shrink(method=method)
    assert (result.estimate == 1).all()
    assert np.isinf(result.sd).all()
