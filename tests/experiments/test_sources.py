"""Every container, partition and engine gives the same comparison."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import meanwise as mw
from meanwise._experiments.moments import compute_moments, transform_moments

OPTIONS = {"ratios": {"r": ("y", "x")}, "covariates": {"y": "history"}, "segments": "country"}


def write_parts(table, directory):
    for index, start in enumerate(range(0, len(table), 1100)):
        table[start : start + 1100].to_csv(directory / f"part{index}.csv", index=False)
    return directory


CONTAINERS = {
    "polars": lambda table, _: pl.from_pandas(table),
    "lazy polars": lambda table, _: pl.from_pandas(table).lazy(),
    "arrow": lambda table, _: pa.Table.from_pandas(table),
    "dask": lambda table, _: dd.from_pandas(table, npartitions=5),
    "files": write_parts,
}


def assert_same_result(actual, expected):
    for name in ("estimate", "stderr", "pvalue", "pvalue_with_outliers", "sample_difference"):
        assert_allclose(np.asarray(getattr(actual, name)), getattr(expected, name), rtol=1e-8)
    assert_array_equal(actual.outlier_rows, expected.outlier_rows)


@pytest.fixture
def table(rng):
    user = rng.integers(900, size=4000)
    columns = {name: rng.lognormal(size=4000) for name in ("y", "history")}
    columns["y"][rng.choice(4000, 60)] = 999_999
    columns["y"][2500] = np.nan
    labels = {"user": user, "arm": 2 + user % 3 * 4, "country": np.where(user < 300, "de", "fr")}
    return pd.DataFrame({**labels, "x": rng.poisson(2, 4000), **columns, "day": "Monday"})


@pytest.mark.filterwarnings("ignore:Column 'user' has repeated")
@pytest.mark.parametrize("options", [{"unit": "user"}, {"cap_quantile": {"r": 0.9}}], ids=str)
@pytest.mark.parametrize("container", CONTAINERS)
def test_container_matches_pandas(table, container, options, tmp_path):
    options = {"by": "arm", "nan_policy": "omit", **OPTIONS, **options}
    expected = mw.compare_arms(table, **options)

    actual = mw.compare_arms(CONTAINERS[container](table, tmp_path), **options)

    assert (actual.control, actual.arms.tolist(), actual.n_omitted) == (2, [6, 10], 1)
    assert_same_result(actual, expected)
    assert_same_result(actual.segment_comparison, expected.segment_comparison)


def test_arms_of_one_table_match_pairs(rng):
    arms = rng.integers(40, size=4000)
    values = rng.pareto(1.2, (4000, 70))

    result = mw.compare_arms(values, by=arms)

    for arm in (1, 39):
        expected = mw.compare(values[arms == arm], values[arms == 0])
        assert_allclose(result.pvalue[arm - 1], expected.pvalue)


@pytest.mark.parametrize("code_rows", [slice(0, 13_000), slice(-9000, None)])
def test_partitions_that_consist_of_codes_are_excluded(rng, code_rows):
    table = pd.DataFrame({"arm": np.arange(120_000) % 2, "y": rng.lognormal(size=120_000)})
    table.iloc[code_rows, 1] = 999_999
    expected = mw.compare_arms(table, by="arm")

    actual = mw.compare_arms(dd.from_pandas(table, npartitions=12), by="arm")

    assert len(actual.outlier_rows) == (table.y == 999_999).sum()
    assert_same_result(actual, expected)


@pytest.mark.parametrize("storage", [sparse.csr_array, sparse.csc_array])
def test_sparse_columns_match_dense_ones(rng, storage):
    values = rng.standard_t(1.5, (1500, 200)) * (
        rng.random((1500, 200)) < np.geomspace(1e-4, 1, 200)
    )
    values[:40, 170], values[7, 3] = 1e9, np.nan
    arms = np.arange(1500) % 2
    expected = mw.compare_arms(values, by=arms, nan_policy="omit")

    assert_same_result(mw.compare_arms(storage(values), by=arms, nan_policy="omit"), expected)
    options = {"by": arms, "ratios": {"r": (198, 199)}, "metrics": [199], "weights": 1 + arms}
    assert_same_result(
        mw.compare_arms(storage(values), **options), mw.compare_arms(values, **options)
    )


def test_sparse_rows_are_not_densified():
    values = sparse.csr_array(([4.0, 6.0], ([0, 1], [5, 5])), shape=(2_000_000, 5000))

    assert mw.compare(values, 0 * values).estimate[5] == pytest.approx(5e-6)


def test_kernels_match_numpy(rng, monkeypatch):
    row_count = 140_000
    columns = {name: rng.lognormal(size=row_count) for name in ("y", "x", "history")}
    columns["y"] *= rng.random(row_count) < 0.3
    columns["y"][rng.choice(row_count, 9000)] = 1e12
    columns["history"][77] = np.nan
    table = pd.DataFrame({"arm": rng.integers(2, size=row_count), **columns})
    options = {"by": "arm", "ratios": {"r": ("y", "x")}, "nan_policy": "omit"}
    results = {}
    for setting in ("never", "always"):
        monkeypatch.setenv("MEANWISE_KERNELS", setting)
        results[setting] = [
            mw.compare_arms(table, covariates="history", **options),
            mw.compare_arms(table, weights="history", **options),
            mw.compare_arms(table.astype("f4"), covariates="history", cap=1e3, **options),
        ]

    for actual, expected in zip(results["always"], results["never"], strict=True):
        assert_same_result(actual, expected)
        assert_allclose(actual.interval(), expected.interval(), rtol=1e-9)


@settings(max_examples=10)
@given(st.integers(0, 1000), st.integers(1, 4))
def test_transformed_moments_match_transformed_rows(seed, width):
    rng = np.random.default_rng(seed)
    rows, (factor, shift) = rng.normal(size=(2, width, 9)), rng.normal(size=(2, 2, width))
    moved = factor[..., None] * rows + shift[..., None]

    actual = transform_moments(
        compute_moments(rows)._replace(row_count=np.full(2, 9.0)), factor, shift
    )

    assert_allclose(actual.second, np.einsum("min,mjn->mij", moved, moved), atol=1e-9)
    assert_allclose(actual.third, np.einsum("min,mjn,mkn->mijk", moved, moved, moved), atol=1e-9)


@pytest.mark.parametrize("shape", [(20,), (500, 3), (30_000, 1)])
def test_input_is_not_modified(rng, shape):
    values = rng.pareto(0.5, shape)
    expected = values.copy()

    mw.compare(values, values), mw.compare(values, values, cap=2)

    assert_array_equal(values, expected)


def test_missing_values_do_not_hide_an_outlier():
    values = np.array([*range(1, 10), 500, np.nan, np.nan])

    result = mw.compare(values, values[:9], nan_policy="omit")

    assert (result.n_treatment, result.n_omitted, result.n_outliers, result.estimate) == (
        10,
        2,
        1,
        0,
    )
