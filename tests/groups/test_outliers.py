import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import meanwise as mw


def compute_group_means(x, by, is_used):
    return np.array([x[is_used & (by == group)].mean(axis=0) for group in np.unique(by[is_used])])


@pytest.mark.parametrize("code", [999, -999_999, 1e300])
@pytest.mark.parametrize("fraction", [0.003, 0.2])
@pytest.mark.parametrize("group_count", [1, 10, 100])
def test_codes_are_excluded_and_reported(rng, code, fraction, group_count):
    x, by = rng.uniform(5, 6, (2000, 2)), np.arange(2000) % group_count
    is_code = rng.random(2000) < fraction
    x[is_code, 0] = code

    result = mw.group_means(x, by=by)

    assert_array_equal(result.outlier_rows, np.flatnonzero(is_code))
    assert result.n_outliers == result.to_frame().n_outliers.sum() == is_code.sum()
    assert_allclose(result.estimate[:, 0], compute_group_means(x[:, 0], by, ~is_code))
    assert_allclose(result.estimate[:, 1], result.sample_mean[:, 1])
    assert_allclose(result.sample_mean, compute_group_means(x, by, by >= 0))
    assert "contamination=0" in repr(result)


def test_contamination_zero_retains_codes(rng):
    x = np.where(np.arange(1000) < 30, 999_999, rng.normal(size=1000))
    result = mw.group_means(x, by=np.arange(1000) % 2, contamination=0)
    assert result.n_outliers == 0
    assert_allclose(result.estimate, result.sample_mean)


@pytest.mark.parametrize(("row_count", "group_count"), [(20_000, 4), (20_000, 2000), (140_000, 4)])
@pytest.mark.parametrize("offset", [0, 1e9])
def test_codes_of_mixed_sizes_are_found_in_screened_and_binned_rows(
    rng, row_count, group_count, offset
):
    x, by = offset + rng.normal(size=row_count), np.arange(row_count) % group_count
    rows = [101, 5003, 5005, 19_001]
    x[rows] = [-999, 1e12, 1e15, -999]
    assert mw.group_means(x, by=by).outlier_rows.tolist() == rows


@pytest.mark.parametrize("size", [2, 3, 4, 10])
def test_codes_are_found_where_they_are_most_of_a_small_group(rng, size):
    by = np.arange(300).repeat(size)
    x, is_code = rng.normal(10, 1, len(by)), rng.random(len(by)) < 0.15
    is_code[::size] = False
    assert_array_equal(
        mw.group_means(np.where(is_code, 9999, x), by=by).outlier_rows, is_code.nonzero()[0]
    )


def test_codes_are_found_among_mostly_zeros(rng):
    x = rng.exponential(size=3000) * (rng.random(3000) < 0.1)
    is_code = rng.random(3000) < 0.2
    result = mw.group_means(np.where(is_code, 999_999, x), by=np.arange(3000) % 100)
    assert_array_equal(result.outlier_rows, np.flatnonzero(is_code))


@pytest.mark.parametrize("size", [1, 2, 3, 5, 50, 400])
@pytest.mark.parametrize("is_scaled", [False, True])
def test_group_at_far_higher_level_is_not_outlier(rng, size, is_scaled):
    by = np.append(np.arange(2000) % 20, np.full(size, 20))
    x = rng.uniform(1, 2, len(by))
    x[2000:] = x[2000:] * 1e6 if is_scaled else x[2000:] + 1e6
    result = mw.group_means(x, by=by)
    assert result.n_outliers == 0
    assert_allclose(result.estimate[20], x[2000:].mean(), rtol=0.1)


@pytest.mark.parametrize("code_count", [1, 40])
def test_wide_group_does_not_hide_codes_in_others(rng, code_count):
    by = np.arange(2000) % 10
    x = rng.normal(size=2000) * np.where(by == 9, 1e6, 1)
    x[: 10 * code_count : 10] = 9999
    assert mw.group_means(x, by=by).outlier_rows.tolist() == list(range(0, 10 * code_count, 10))


def test_codes_are_found_in_one_narrow_group_among_wide_ones(rng):
    by = np.arange(2000) % 10
    x = rng.normal(size=2000) * np.where(by == 0, 1, 1e4)
    x[:50:10] = 9999
    assert mw.group_means(x, by=by).outlier_rows.tolist() == [0, 10, 20, 30, 40]


@pytest.mark.parametrize("group_count", [10, 200, 2000])
def test_heavy_tails_are_not_outliers(rng, group_count):
    x = np.column_stack([rng.pareto(1.5, 8000), rng.lognormal(0, 2, 8000), rng.standard_t(2, 8000)])
    assert mw.group_means(x, by=np.arange(8000) % group_count).n_outliers == 0


def test_claim_with_tiny_exposure_is_not_outlier(rng):
    amounts, weights = rng.uniform(1, 2, 1000), np.where(np.arange(1000) < 20, 1e-4, 1)
    result = mw.group_means(amounts / weights, by=np.arange(1000) % 4, weights=weights)
    assert result.n_outliers == 0


@given(st.integers(0, 1000), st.sampled_from([1e-200, -3.0, 1e200]))
def test_outliers_do_not_depend_on_scale_or_row_order(seed, scale):
    rng = np.random.default_rng(seed)
    by, x = rng.integers(8, size=120), rng.standard_t(0.7, 120)
    expected = mw.group_means(x, by=by).outlier_rows
    actual = mw.group_means(x[::-1] * scale, by=by[::-1]).outlier_rows
    assert_array_equal(119 - actual[::-1], expected)


def test_codes_are_found_in_one_column_of_wide_table(rng):
    x = rng.normal(size=(600, 100))
    x[:60, 7], x[100, 50] = 9999, -1e6
    result = mw.group_means(x, by=np.arange(600) % 3)
    assert result.outlier_rows.tolist() == [*range(60), 100]
    assert abs(result.estimate).max() < 0.4


@pytest.mark.parametrize("noise_sd", [5, 30, 1e4, 1e200])
@pytest.mark.parametrize(("size", "column_count"), [(100, 16), (100, 200), (10, 200)])
def test_corrupt_vectors_do_not_move_centroids(rng, noise_sd, size, column_count):
    by, centroids = np.arange(10).repeat(size), rng.normal(size=(10, column_count))
    x, is_corrupt = (
        centroids[by] + rng.normal(size=(len(by), column_count)),
        np.arange(len(by)) % 10 == 0,
    )
    x[is_corrupt] = rng.normal(0, noise_sd, (size, column_count))

    result = mw.group_means(x, by=by)

    clean_error = np.linalg.norm(compute_group_means(x, by, ~is_corrupt) - centroids)
    assert np.linalg.norm(result.estimate - centroids) < 1.5 * clean_error
    assert result.n_outliers == (size if noise_sd > 1000 else 0) or noise_sd == 30


def test_one_shifted_vector_per_group_is_clipped_in_norm(rng):
    x, by = rng.normal(size=(2000, 100)), np.arange(2000) % 20
    x[:20] += 25
    result = mw.group_means(x, by=by)
    assert result.n_outliers == 0
    assert result.estimate.mean() < 0.4 * result.sample_mean.mean()


@pytest.mark.parametrize("common_sd", [0, 1])
@pytest.mark.parametrize("column_count", [8, 40])
def test_skewed_metrics_retain_their_totals(rng, common_sd, column_count):
    x = rng.lognormal(rng.normal(0, common_sd, (3000, 1)), 1.2 - common_sd, (3000, column_count))
    by = np.arange(3000) % 300
    expected = mw.group_means(x, by=by, contamination=0).estimate
    assert mw.group_means(x, by=by).estimate.mean() == pytest.approx(expected.mean(), rel=1e-3)


def test_contamination_fraction_resists_shift_inside_bulk(rng):
    x, by = rng.normal(size=(900, 50)), np.arange(900) % 3
    x[:90] = 0.7
    x[3] = np.nan

    result = mw.group_means(x, by=by, contamination=0.1)

    assert np.isin(np.arange(90), result.outlier_rows).mean() > 0.75
    assert abs(result.estimate.mean()) < 0.02 < 0.06 < result.sample_mean.mean()
    assert (result.n.tolist(), result.n_omitted) == ([300] * 3, 0)
    low, high = result.interval()
    assert (high - low > 6 * result.stderr).all()
    assert "bias" in repr(result)


def test_contamination_fraction_caps_weights_and_applies_nan_policy(rng):
    x, by, weights = rng.normal(size=200), np.arange(200) % 2, np.ones(200)
    x[0], weights[0] = 1.5, 1e9
    assert mw.group_means(x, by=by, weights=weights, contamination=0.1).estimate[0] < 1
    x[1:100:2] = np.nan
    with pytest.raises(ValueError, match="NaN or infinity in 50 of its rows, first at index 1"):
        mw.group_means(x, by=by, contamination=0.1)
    assert mw.group_means(x, by=by, contamination=0.1, nan_policy="omit").n_omitted == 50


def test_wide_group_does_not_fill_gap_of_single_code(rng):
    by = np.arange(2000) % 10
    x = rng.normal(size=2000) * np.where(by == 9, 3000, 1)
    x[0] = 9999
    assert mw.group_means(x, by=by).outlier_rows.tolist() == [0]
