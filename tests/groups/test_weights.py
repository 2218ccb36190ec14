import numpy as np
import pytest
from numpy.testing import assert_allclose

import meanwise as mw


@pytest.mark.parametrize("weight", [1.0, 1e-150, 7e150])
def test_equal_weights_give_unweighted_result(rng, weight):
    x, by = rng.pareto(1.3, (600, 2)), np.arange(600) % 12
    expected = mw.group_means(x, by=by)

    actual = mw.group_means(x, by=by, weights=np.full(600, weight))

    assert expected.n_clipped.any()
    assert_allclose(actual.interval(), expected.interval())
    assert_allclose(actual.shrink(0).interval(), expected.shrink(0).interval(), rtol=1e-6)


@pytest.mark.parametrize("offset", [0, 1e9])
def test_light_tails_give_weighted_mean_and_sandwich_stderr(rng, offset):
    x, weights = rng.uniform(size=(3, 200)), rng.lognormal(0, 1, (3, 200))

    result = mw.group_means(x.ravel() + offset, by=np.arange(600) // 200, weights=weights.ravel())

    shares = weights / weights.sum(axis=1, keepdims=True)
    mean = np.vecdot(shares, x)
    variance = np.square(shares * (x - mean[:, None])).sum(axis=1) / (1 - np.vecdot(shares, shares))
    assert_allclose([result.estimate - offset, result.stderr], [mean, np.sqrt(variance)], rtol=1e-5)
    assert_allclose(result.to_frame().exposure, weights.sum(axis=1))


def test_zero_weight_excludes_row_of_any_value():
    result = mw.group_means([1, 3, np.nan, 9], by=list("aaab"), weights=[1, 3, 0, 0])
    assert (result.groups.tolist(), result.estimate, result.n) == (["a"], 2.5, 2)
    assert "Excluded 2 rows of weight 0" in repr(result)


def test_extreme_value_is_clipped_by_its_influence(rng):
    x, weights = rng.normal(size=200), rng.uniform(0.5, 1, 200)
    x[0] = 50
    result = mw.group_means(x, by=np.zeros(200), weights=weights)
    assert (result.n_clipped, result.n_outliers) == (1, 0)
    assert result.estimate < result.sample_mean - 0.1


def test_intervals_cover_with_few_dominant_weights(rng):
    by = np.arange(20_000) // 20
    result = mw.group_means(rng.normal(size=20_000), by=by, weights=rng.lognormal(0, 1.5, 20_000))
    low, high = result.interval()
    assert np.mean((low < 0) & (high > 0)) > 0.93
