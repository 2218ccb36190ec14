"""Each shortcut that saves a pass agrees with the definition, or with the full computation."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import meanwise as mw
from meanwise._math import gap_rule
from meanwise._mean import aggregation, estimator
from meanwise._mean.sampling import select_spread_rows
from meanwise._mean.threshold import Tail


@pytest.fixture(autouse=True)
def _use_numpy(monkeypatch):
    monkeypatch.setenv("MEANWISE_KERNELS", "never")


@pytest.mark.parametrize("shape", [(9, 2), (200, 1), (40_000, 3), (30, 2100)])
@pytest.mark.parametrize(("outlier_count", "factor"), [(0, 1), (1, 50), (2, 1e9), (3, 1e13)])
def test_estimate_is_the_clipped_mean_at_its_threshold(rng, shape, outlier_count, factor):
    x = rng.standard_normal(shape) / np.sqrt(rng.gamma(1.1, size=(shape[0], 1)))
    x[:outlier_count] *= factor

    result = mw.mean(x, contamination=0)

    units = result.scale / np.sqrt(np.mean(result.scale**2))
    norms = np.linalg.norm((x - result.center) / units, axis=1)
    expected = np.average(x, axis=0, weights=np.minimum(1, result.threshold / norms))
    assert_allclose(result.estimate, expected, rtol=1e-7, atol=1e-9 * abs(expected).max())
    assert_allclose(result.sample_mean, x.mean(axis=0), rtol=1e-9, atol=1e-13 * abs(x).max())


@pytest.mark.parametrize("shape", [(50, 1), (50, 4), (40_000, 1)])
@pytest.mark.parametrize("size", [1e8, 1e11, 1e30])
def test_scale_and_stderr_are_invariant_to_the_size_of_a_clipped_row(rng, shape, size):
    x = rng.standard_normal(shape)
    x[0] = 1e15
    expected = mw.mean(x, contamination=0)
    x[0] = size

    actual = mw.mean(x, contamination=0)

    assert_allclose(actual.scale, expected.scale, rtol=1e-9)
    assert_allclose(actual.stderr, expected.stderr, rtol=1e-5)
    assert (actual.stderr < 5 * np.sqrt(1 / shape[0])).all()


@pytest.mark.parametrize("df", [3, 6, 100])
@pytest.mark.parametrize("shape", [(3000, 1), (20_000, 1), (500, 200)])
def test_bound_on_the_saving_does_not_change_the_threshold(rng, df, shape):
    x = rng.standard_t(df, shape)
    with mock.patch.object(Tail, "_bound_saving", return_value=1.0):
        expected = mw.mean(x).threshold

    assert mw.mean(x).threshold == expected


@pytest.mark.parametrize(("value", "expected_pass_count"), [(1.0, 1), (600.0, 2)])
def test_second_pass_depends_on_the_values_of_a_misscaled_column(rng, value, expected_pass_count):
    x = rng.standard_normal((20_000, 40))
    pilot_rows = np.isin(np.arange(len(x)), select_spread_rows(len(x), aggregation.MAX_PILOT_ROWS))
    x[pilot_rows, 0] *= 100  # The pilot overestimates this scale, so its bound is loose.
    x[np.flatnonzero(~pilot_rows)[5], 0] = value
    x[:, 1:] /= np.sqrt(rng.gamma(1.1, size=(len(x), 1)))

    with mock.patch.object(estimator, "summarize_rows", wraps=estimator.summarize_rows) as spy:
        actual = mw.mean(x, contamination=0)

    assert spy.call_count == expected_pass_count
    with mock.patch.object(estimator, "_should_read_again", return_value=True):
        expected = mw.mean(x, contamination=0)
    assert (abs(actual.estimate - expected.estimate) < 0.1 * expected.stderr).all()


@pytest.mark.parametrize("capacity_ratio", [8, 40], ids=["joined as views", "retained in place"])
def test_uncopied_rows_give_the_same_estimate(rng, monkeypatch, capacity_ratio):
    x = rng.standard_normal((7000, 150), np.float32)
    x[::50] *= 8
    expected = mw.mean(x)
    monkeypatch.setattr(aggregation, "MIN_UNCOPIED_COLUMNS", 1)
    monkeypatch.setattr(aggregation, "MAX_UNCOPIED_CAPACITY_RATIO", capacity_ratio)

    actual = mw.mean(x)

    assert_array_equal(actual.clipped_rows, expected.clipped_rows)
    assert_allclose(actual.estimate, expected.estimate, atol=1e-12)


@given(st.integers(0, 10_000), st.sampled_from([0.0, 0.3, 0.9]), st.sampled_from([0.01, 0.2, 0.3]))
def test_histogram_of_the_tails_gives_the_gaps_of_the_full_one(seed, zero_fraction, code_fraction):
    rng = np.random.default_rng(seed)
    columns = rng.lognormal(0, 3, 400), rng.random(400), rng.integers(1, 4, 400), np.ones(400)
    distances = np.column_stack(columns) * (rng.random((400, 4)) > zero_fraction)
    is_code = rng.random(distances.shape) < code_fraction
    distances[is_code] = rng.choice([100.0, 999.0, 1e9], 4)[is_code.nonzero()[1]]
    sample = distances[:101]
    ranges = gap_rule.find_gapless_ranges(sample, np.median(sample, axis=0))

    actual = gap_rule.summarize_tails(distances, ranges)[0].find_gaps(4)

    assert_array_equal(actual, gap_rule.summarize_distances(distances).find_gaps(4))
