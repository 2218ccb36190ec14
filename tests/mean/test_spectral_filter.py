"""The selection of inliers under a stated fraction of corrupt rows."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import meanwise as mw
from meanwise._mean.contamination import cap_weights, select_inliers
from meanwise._mean.row_spaces import CovarianceSpace, GramSpace
from meanwise._reduce.engines.registry import select_engine

SHAPES = [(200, 20), (80, 300)]


def select_rows(x, fraction=0.1, weights=None, **options):
    return select_inliers(select_engine(x), weights, fraction, **options)


def generate_shifted_rows(rng, shape):
    """Return Gaussian rows whose first tenth is a cluster, as far from 0 as a typical row."""
    x = rng.standard_normal(shape)
    x[: len(x) // 10] = 1.0 + 0.2 * x[: len(x) // 10]
    return x, np.arange(len(x) // 10)


@pytest.mark.parametrize("space_type", [GramSpace, CovarianceSpace])
@pytest.mark.parametrize("shape", [(30, 12), (300, 280)])
def test_spectrum_matches_the_weighted_covariance(space_type, shape, rng):
    x = rng.standard_normal(shape) + 4 * rng.standard_normal((shape[0], 1)) + 1e4
    weights = rng.uniform(0.5, 2, len(x))
    space = space_type(select_engine(x), weights)
    space.compute_spectrum(weights)
    weights[:3] = 0

    spectrum = space.compute_spectrum(weights)

    covariance = np.cov(x.T, aweights=weights, bias=True)
    eigenvalues, vectors = np.linalg.eigh(covariance)
    expected = abs((x - np.average(x, 0, weights)) @ vectors[:, -1])
    assert_allclose(spectrum.eigenvalues[-1] * space.scale**2, eigenvalues[-1], rtol=1e-8)
    assert_allclose(spectrum.trace * space.scale**2, covariance.trace(), rtol=1e-8)
    squares = space.sum_projections(spectrum.mean, spectrum.directions[:, -1:], is_squared=True)
    assert_allclose(np.sqrt(squares) * space.scale, expected, atol=1e-6)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e200, 0), (1e-200, 0), (1, 1e9)])
def test_colluding_rows_of_ordinary_norm_are_removed(shape, scale, offset, rng):
    x, corrupt = generate_shifted_rows(rng, shape)

    outliers = select_rows(x * scale + offset).outlier_rows

    assert np.isin(corrupt, outliers).mean() >= 0.9
    assert len(outliers) <= 1.5 * len(corrupt)


@pytest.mark.parametrize("shape", [*SHAPES, (2000, 1)])
def test_clean_gaussian_rows_are_all_kept(shape, rng):
    assert len(select_rows(rng.standard_normal(shape)).outlier_rows) == 0


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_garbage_of_any_size_does_not_hide_a_subtle_attack(shape, dtype, rng):
    x, corrupt = generate_shifted_rows(rng, shape)
    x[:3] = [[np.nan], [-np.inf], [1e30]]

    selection = select_rows((x + 50).astype(dtype), 0.125)

    assert np.isin(corrupt, selection.outlier_rows).mean() >= 0.9
    assert len(selection.missing_rows) == 0


@pytest.mark.parametrize("shape", SHAPES)
def test_outliers_in_many_directions_are_removed_together(shape, rng):
    x = rng.standard_normal(shape)
    x[: len(x) // 10] *= 8

    assert select_rows(x).weights[: len(x) // 10].sum() == 0


@pytest.mark.parametrize(("copy_count", "expected_count"), [(4, 4), (12, 0)])
def test_copies_among_wide_rows_are_removed_only_within_the_fraction(
    copy_count, expected_count, rng
):
    x = rng.standard_normal((20, 500))
    x[:copy_count] = x[np.arange(copy_count) // 2 * 2] if copy_count > 4 else 0.1

    assert_array_equal(select_rows(x, 0.2).outlier_rows, range(expected_count))


def test_corruption_in_a_column_with_small_units_is_removed(rng):
    x = rng.standard_normal((500, 2)) * [1e5, 1.0]
    x[:50, 1] = 25

    assert select_rows(x).weights[:50].sum() == 0


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("count_share", "omits_missing"), [(0.25, False), (0.05, True)])
def test_non_finite_rows_beyond_the_fraction_or_under_omit_are_missing(
    shape, count_share, omits_missing, rng
):
    x, count = rng.standard_normal(shape), int(count_share * shape[0])
    x[:count, 0] = np.nan

    selection = select_rows(x, omits_missing=omits_missing)

    assert_array_equal(selection.missing_rows, np.arange(count))
    assert not np.isin(selection.outlier_rows, selection.missing_rows).any()


@pytest.mark.parametrize("shape", SHAPES)
def test_corrupt_rows_cannot_win_by_weight(shape, rng):
    x, corrupt = generate_shifted_rows(rng, shape)
    weights = np.ones(len(x))
    weights[corrupt] = 1e300

    selection = select_rows(x, weights=weights)

    assert selection.weights[corrupt].sum() < 0.1 * selection.weights.sum()
    assert [note.code for note in selection.notes] == ["weights_capped"]


@given(
    st.lists(st.floats(1e-3, 1e6), min_size=10, max_size=40),
    st.integers(1, 3),
    st.floats(0.31, 0.49),
)
def test_weight_cap_is_the_largest_that_limits_the_top_share(weights, corrupt_count, max_share):
    capped = cap_weights(np.array(weights), corrupt_count, max_share)

    share = np.sort(capped)[-corrupt_count:].sum() / capped.sum()
    assert_array_equal(capped, np.minimum(weights, capped.max()))
    assert share <= max_share + 1e-9
    assert capped.max() == max(weights) or share == pytest.approx(max_share)


@pytest.mark.parametrize("shape", [(1, 1), (2, 5), (3, 1), (3, 50), (9, 2)])
@pytest.mark.parametrize("fraction", [0.01, 0.49])
@pytest.mark.parametrize("sd", [0, 1])
def test_a_majority_of_few_or_constant_rows_is_kept(shape, fraction, sd, rng):
    selection = select_rows(rng.normal(7, sd, shape), fraction)

    assert np.count_nonzero(selection.weights) > (shape[0] / 2 if sd else shape[0] - 1)


@pytest.mark.parametrize("shape", [(40, 300), (400, 5)], ids=str)
def test_sample_mean_includes_removed_rows_and_uncapped_weights(rng, shape):
    x, weights = rng.normal(5, 1, shape), rng.uniform(1, 2, shape[0])
    x[:2] += 1000
    x[2, 0], weights[3] = np.nan, 1e4

    actual = mw.mean(x, weights=weights, contamination=0.1).sample_mean

    expected = np.average(np.delete(x, 2, axis=0), axis=0, weights=np.delete(weights, 2))
    np.testing.assert_allclose(actual, expected, rtol=1e-12)
