import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import meanwise as mw


def measure_peak_bytes(function):
    function()
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@pytest.mark.parametrize(
    "container",
    [np.asarray, np.asfortranarray, np.float16, pd.DataFrame, pl.DataFrame],
    ids=lambda container: container.__module__ + container.__name__,
)
def test_a_tall_input_is_not_copied(rng, container):
    x = container(rng.standard_normal((1_000_000, 16)))

    assert measure_peak_bytes(lambda: mw.mean(x)) < 0.1 * 16e6 * 2


def test_sparse_rows_are_not_densified(rng):
    n, d = 200_000, 100_000
    x = sparse.random_array((n, d), density=2e-5, format="csr", rng=rng)

    assert_allclose(mw.mean(x).sample_mean, x.mean(axis=0), atol=1e-15)
    assert measure_peak_bytes(lambda: mw.mean(x)) < 500 * (n + d)
    assert measure_peak_bytes(lambda: mw.clipped_mean(x, threshold=1, center=0.01)) < 500 * (n + d)


def test_half_precision_does_not_overflow():
    x = np.tile(np.array([[65_504, 6e-8], [-65_504, 0], [65_504, 0]], np.float16), (9000, 1))

    assert_allclose(mw.mean(x).estimate, x.astype(float).mean(axis=0), rtol=1e-12)


def test_wide_mean_is_independent_of_memory_order(rng):
    x = rng.normal(size=(30, 70_000))
    x[3] *= 1e6

    result = mw.mean(x)

    assert 3 in result.clipped_rows
    assert np.linalg.norm(result.estimate) < 1.2 * np.sqrt(70_000 / 30)
    assert_allclose(mw.mean(np.asfortranarray(x)).estimate, result.estimate, atol=1e-9)


def test_a_constant_sparse_column_does_not_hide_a_zero_in_another(rng):
    x = np.column_stack([np.ones(500), 1e9 + rng.normal(size=500)])
    x[7, 1] = 0

    assert 7 in mw.mean(sparse.csr_array(x)).clipped_rows


def assert_order_invariant(x, rng):
    result, shuffled = mw.mean(x), mw.mean(rng.permutation(x))

    assert (abs(shuffled.estimate - result.estimate) < 0.1 * result.stderr).all()


def test_mean_of_many_heavy_tailed_columns_is_order_invariant(rng):
    assert_order_invariant(rng.pareto(2, (8000, 1000)), rng)


@pytest.mark.parametrize("seed", range(4))
def test_mean_of_many_mostly_zero_columns_is_order_invariant(seed):
    """The pilot misestimates the scales of such columns, and so the order of the norms."""
    rng = np.random.default_rng(seed)
    x = rng.lognormal(size=(10_000, 100)) * (rng.random((10_000, 100)) < 0.03)

    assert_order_invariant(x, rng)


def test_columns_too_rare_for_the_pilot_agree_with_sparse_ones(rng):
    x = rng.pareto(2, (40_000, 200)) * (rng.random((40_000, 200)) < np.geomspace(3e-4, 1e-2, 200))
    x[17, 3] = np.inf

    dense, from_sparse = (mw.mean(rows, nan_policy="omit") for rows in (x, sparse.csr_array(x)))

    assert (dense.n, from_sparse.n) == (39_999, 39_999)
    assert (abs(dense.estimate - from_sparse.estimate) <= 0.1 * from_sparse.stderr + 1e-18).all()


def test_tree_mean_of_large_and_small_leaves_matches_the_stacked_rows(rng):
    x = rng.standard_t(3, (20, 70_000)).astype(np.float32)
    trees = [[leaf.copy() for leaf in np.split(row, [3, 40_000, 40_010, 41_000])] for row in x]

    actual = np.concatenate(mw.tree_mean(trees).estimate)

    assert_allclose(actual, mw.mean(x).estimate, atol=1e-6)
