"""`mean` and `MeanAccumulator` exclude exactly the outliers, wherever they are in the rows."""

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import meanwise as mw
from meanwise._mean import buffer, clusters


def read_dask(x):
    with dask.config.set(scheduler="synchronous"):
        return mw.mean(da.from_array(x, chunks=(len(x) // 5, -1)))


def read_stream(x):
    accumulator = mw.MeanAccumulator()
    for batch in np.array_split(x, 25):
        accumulator.update(batch)
    return accumulator.result()


READERS = {
    "array": mw.mean,
    "sparse": lambda x: mw.mean(sparse.csr_array(x)),
    "dask": read_dask,
    "stream": read_stream,
}


@pytest.fixture(params=READERS)
def read_rows(request, monkeypatch):
    monkeypatch.setattr(buffer, "MAX_BUFFER_VALUES", 1)  # A stream then has many summaries.
    return READERS[request.param]


def assert_excludes_rows(result, x, outlier_rows):
    expected = mw.mean(np.delete(x, outlier_rows, axis=0), contamination=0)
    assert_array_equal(result.outlier_rows, np.sort(outlier_rows))
    assert (result.n, result.n_outliers) == (len(x), len(outlier_rows))
    assert (abs(result.estimate - expected.estimate) < 0.1 * expected.stderr).all()
    assert_allclose(result.stderr, expected.stderr, rtol=0.02)
    assert_allclose(result.sample_mean, (x / len(x)).sum(axis=0), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(
    ("outlier_rows", "codes"),
    [
        (np.array([7, 4000, 11_999]), [999_999]),
        (np.arange(2400), [-999_999]),
        (np.arange(0, 12_000, 5), [99_999, -1e30, 1e300]),
    ],
    ids=["three", "first_fifth", "every_fifth"],
)
@pytest.mark.parametrize("nonzero_fraction", [1.0, 0.05])
def test_mean_excludes_codes_in_one_column(rng, read_rows, outlier_rows, codes, nonzero_fraction):
    x = rng.lognormal(size=(12_000, 3)) * (rng.random((12_000, 3)) < nonzero_fraction) * [1, 1e9, 1]
    x[outlier_rows, 0] = np.resize(codes, len(outlier_rows))

    assert_excludes_rows(read_rows(x), x, outlier_rows)


def test_mean_excludes_codes_in_small_column_of_many(rng, read_rows):
    x = rng.normal(size=(7000, 40)) * 1e6
    x[:, 3] = rng.normal(size=7000)
    x[::7, 3] = 999

    assert_excludes_rows(read_rows(x), x, np.arange(0, 7000, 7))


@pytest.mark.parametrize("column_step", [1, 700])
def test_mean_excludes_garbage_gradients(rng, read_rows, column_step):
    x = rng.normal(size=(50, 1100)) + 1000
    x[:10, ::column_step] = 1e5 * (2 + rng.random((10, 1100)))[:, ::column_step]

    assert_excludes_rows(read_rows(x), x, np.arange(10))


def test_mean_keeps_cluster_of_over_a_quarter(rng, read_rows):
    x = rng.normal(size=(12_000, 3))
    x[:3400] += 1e6

    result = read_rows(x)

    assert result.n_outliers == 0
    assert_allclose(result.estimate, x.mean(axis=0), rtol=1e-3)


def test_mean_keeps_tail_that_only_its_sample_separates():
    # The 768 retained rows are over 30 times every sampled row, but other rows fill the gap.
    x = np.linspace(-1, 1, 2**18 + 1)
    x[1:1600:2] = np.append(np.geomspace(2, 50, 5), np.geomspace(100, 200, 795))

    assert mw.mean(x).n_outliers == 0


def test_codes_in_different_columns_are_kept_if_they_cover_most_rows(rng, read_rows):
    x = np.eye(5)[np.arange(10_000) % 5] * 50 + 1e-6 * rng.random((10_000, 5))

    assert read_rows(x).n_outliers == 0


def test_scale_from_codes_does_not_flag_ordinary_rows(rng):
    x = 1.0 * (rng.random((2000, 2)) < [0.15, 0.02])
    x[:200, 1] = 1e30

    assert_array_equal(mw.mean(x).outlier_rows, np.arange(200))


def test_zero_contamination_keeps_codes(rng):
    x = np.append(rng.normal(size=997), [999_999] * 3)

    for result in (
        mw.mean(x, contamination=0),
        mw.MeanAccumulator(contamination=0).update(x).result(),
    ):
        assert result.n_outliers == 0
        assert result.estimate > 2000


def test_outlier_rows_count_omitted_and_unweighted_rows(rng):
    x, weights = rng.normal(size=40_000), rng.random(40_000)
    x[[0, 5]], x[[9, 20, 30_000]], x[11], weights[11] = np.nan, 1e9, 1e9, 0

    result = mw.mean(pd.Series(x), weights=weights, nan_policy="omit")

    assert (result.outlier_rows.tolist(), result.n, result.n_omitted) == (
        [9, 20, 30_000],
        39_997,
        2,
    )
    assert set(result.outlier_rows) <= set(result.clipped_rows)
    assert "Excluded 3 outliers" in repr(result)
    assert "contamination=0" in repr(result)


def test_clean_gradients_have_no_outliers(rng):
    result = mw.mean(rng.normal(size=(64, 2000)) * rng.lognormal(0, 0.5, (64, 1)))

    assert result.n_clipped > 30
    assert result.n_outliers == 0
    assert "No outliers" in repr(result)


def test_accumulator_counts_outliers_past_its_index_limit(rng, monkeypatch):
    monkeypatch.setattr(buffer, "MAX_BUFFER_VALUES", 1)
    monkeypatch.setattr(clusters, "MAX_LISTED_ROWS", 100)
    x = rng.normal(size=20_000)
    x[:4000] = 9999

    result = read_stream(x)

    assert (result.n_outliers, result.outlier_rows.tolist()) == (4000, list(range(100)))


def test_stated_fraction_widens_interval_and_counts_nan_as_corrupt(rng):
    x = rng.normal(size=(200, 20))
    x[:10] += 3
    x[10, 0] = np.nan
    clean = mw.mean(x[11:])

    result = mw.mean(x, contamination=0.1)

    assert set(range(11)) <= set(result.outlier_rows)
    assert (result.n, result.n_omitted) == (200, 0)
    assert_allclose(result.sample_mean, np.delete(x, 10, axis=0).mean(axis=0))
    assert (np.ptp(result.interval(), axis=0) > 2 * np.ptp(clean.interval(), axis=0)).all()
    assert result.radius > clean.radius


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mw.mean([1.0], contamination=0.5), "not 0.5"),
        (lambda: mw.mean(da.ones(9), contamination=0.1), "needs the rows in memory"),
        (lambda: mw.MeanAccumulator(contamination=0.1), "needs all the rows at once"),
        (lambda: mw.MeanAccumulator(contamination=0).merge(mw.MeanAccumulator()), "differ in"),
    ],
)
def test_unsupported_contamination_is_rejected(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_accumulator_separates_inliers_that_are_minority_of_buffer(rng, monkeypatch):
    monkeypatch.setattr(buffer, "MAX_BUFFER_VALUES", 1)
    x = rng.normal(size=(9000, 40))
    x[:1800] *= 1e6

    assert_excludes_rows(read_stream(x), x, np.arange(1800))


@pytest.mark.parametrize("seed", range(4))
def test_mean_excludes_just_under_a_quarter_of_rows(seed):
    rng = np.random.default_rng(seed)
    x, outlier_rows = rng.normal(size=40_000), rng.choice(40_000, 9990, replace=False)
    x[outlier_rows] = 9999

    assert_excludes_rows(mw.mean(x), x, outlier_rows)


@pytest.mark.parametrize("code", [np.nan, 1e9])
def test_mean_accepts_block_with_no_inlier(rng, code):
    x = rng.normal(size=(10_000, 2))
    x[2000:4000] = code

    with dask.config.set(scheduler="synchronous"):
        result = mw.mean(da.from_array(x, chunks=(1000, 2)), nan_policy="omit")

    assert_allclose(result.estimate, mw.mean(np.delete(x, range(2000, 4000), axis=0)).estimate)
