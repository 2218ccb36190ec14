"""The gap rule on distances, on histograms and on rows."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from meanwise._math.gap_rule import (
    DistanceHistogram,
    find_gap_cutoff,
    find_outlier_rows,
    summarize_distances,
)


def repeat_values(counts_by_value):
    return np.repeat(list(counts_by_value), list(counts_by_value.values())).astype(float)


@pytest.mark.parametrize(
    "counts_by_value",
    [
        {0: 995, 20: 1, 40: 1, 60: 1, 80: 1, 300: 1},
        {0: 997, 1: 3},
        {0: 300, 1: 690, 40: 10},
        {0: 850, 1: 120, 99: 30},
        {0: 900, 0.01: 20, 9.99: 80},
        {0: 900, 1e-9: 2, 5: 98},
        {0.3: 500, 0.1 + 0.2: 400, 7: 50},
        {10: 1, 11: 1, 11.1: 1, 13: 1, 90: 1},
        {1: 1, 1e9: 1},
        {5: 1},
    ],
)
def test_find_outlier_rows_keeps_discrete_and_tiny_samples(counts_by_value):
    assert not find_outlier_rows(repeat_values(counts_by_value)).any()


@pytest.mark.parametrize(
    ("inliers", "codes"),
    [
        ({0: 700, 1: 280}, {999: 20}),
        ({0: 750, 1: 50}, {999999: 200}),
        ({1: 50, 2: 200, 3: 400, 4: 200, 5: 50}, {99: 100}),
        ({0: 770} | dict.fromkeys(range(10, 40), 1), {-999999: 200}),
        (dict.fromkeys(range(20), 40), {999: 50, 999999: 100, -1e308: 25, 1e308: 25}),
        ({1: 1, 2: 1, 3: 1, 4: 1}, {1e4: 1}),
    ],
)
def test_find_outlier_rows_flags_exactly_the_codes(inliers, codes):
    values = repeat_values(inliers | codes)
    assert_array_equal(find_outlier_rows(values), np.isin(values, list(codes)))


def test_find_outlier_rows_keeps_a_cluster_of_over_a_quarter(rng):
    assert not find_outlier_rows(np.append(rng.normal(size=70), np.full(30, 1e6))).any()


def test_find_outlier_rows_keeps_varied_values_above_a_few_tiny_ones(rng):
    values = np.concatenate([np.zeros(880), rng.random(20) * 1e-9, rng.lognormal(size=100)])
    assert not find_outlier_rows(values).any()


@pytest.mark.parametrize(("ratio", "expected"), [(29, 0), (31, 3)])
def test_find_gap_cutoff_requires_a_ratio_of_30(ratio, expected):
    distances = np.append(np.linspace(0, 1, 50), [ratio] * 3)
    assert np.count_nonzero(distances > find_gap_cutoff(distances)) == expected


@pytest.mark.parametrize("column_count", [2, 30, 200])
def test_find_outlier_rows_flags_a_code_in_one_column_of_small_unit(rng, column_count):
    values = rng.normal(size=(200, column_count)) * 1e6
    values[:, 1] = rng.normal(size=200)
    values[[5, 50, 150], 1] = 999
    assert_array_equal(np.flatnonzero(find_outlier_rows(values)), [5, 50, 150])


def test_find_outlier_rows_keeps_a_few_distinct_large_values_in_one_column_of_many(rng):
    values = rng.normal(size=(100, 200))
    values[:, 0] *= 1e-9
    values[:5, 0] = rng.random(5) + 1
    assert not find_outlier_rows(values).any()


@pytest.mark.parametrize("scale", [1e-200, 1.0, 1e200])
def test_find_outlier_rows_flags_rows_of_large_norm(rng, scale):
    values = rng.normal(size=(50, 1500))
    values[:10] *= 100
    assert_array_equal(np.flatnonzero(find_outlier_rows(values * scale)), np.arange(10))


def test_find_outlier_rows_keeps_saturated_class_probabilities(rng):
    values = np.eye(10)[np.arange(500) % 10] + 1e-6 * rng.random((500, 10))
    assert not find_outlier_rows(values).any()


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from([0, 0, 1, 1, 1.5, 2, 3, 3, 70, 1e6, np.inf]), max_size=60))
def test_histogram_is_invariant_to_merging_and_grouping(distance_list):
    distances = np.array(distance_list, float)
    expected = find_gap_cutoff(distances)
    earlier, later = map(DistanceHistogram.from_distances, np.array_split(distances, 2))
    grouped = DistanceHistogram.from_distances(
        np.append(distances, distances / 4), np.repeat([0, 40], len(distances))
    )
    assert earlier.merge_histograms(later).find_gaps().cutoffs[0] == expected
    if np.isfinite(distances).all():
        assert grouped.find_gaps(41).cutoffs[[0, 40]].tolist() == [expected, expected / 4]


def test_histogram_of_many_rows_equals_the_merged_histograms_of_their_chunks(rng):
    distances = rng.lognormal(0, 5, (10_000, 3))
    distances[:8, 0] = 0, 5e-324, 0.5, 1, 2, 1e308, np.inf, np.nan
    distances[:, 1] = np.nan

    actual = summarize_distances(distances)

    first, second = map(summarize_distances, np.split(distances, 2))
    for actual_field, expected_field in zip(actual, first.merge_histograms(second), strict=True):
        np.testing.assert_array_equal(actual_field, expected_field)
