"""Every container gives the result of the same rows in an array."""

import array_api_strict
import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import meanwise as mw


@pytest.fixture(autouse=True)
def _synchronous_dask():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture
def table(rng):
    """Sorted by arm, so that some partitions lack some groups."""
    x = rng.pareto(1.5, (3000, 3)) * (rng.random((3000, 3)) < [1, 0.5, 0.02])
    return pd.DataFrame(x, columns=list("uvw")).assign(arm=np.repeat([2, 10, 7], [1500, 1400, 100]))


def save_table(table, path):
    table.to_csv(path, index=False) if path.suffix == ".csv" else table.to_parquet(path)
    return path


def get_values(table):
    return table[list("uvw")].to_numpy()


# Each gives (x, by).
CONTAINERS = {
    "pandas": lambda t, _: (t, "arm"),
    "polars": lambda t, _: (pl.from_pandas(t), "arm"),
    "arrow": lambda t, _: (pa.concat_tables([pa.table(t[:700]), pa.table(t[700:])]), "arm"),
    "csr": lambda t, _: (sparse.csr_array(get_values(t)), t.arm),
    "dask array": lambda t, _: (da.from_array(get_values(t), chunks=(230, 2)), t.arm.to_numpy()),
    "dask frame": lambda t, _: (dd.from_pandas(t, npartitions=5), "arm"),
    "csv": lambda t, directory: (save_table(t, directory / "t.csv"), "arm"),
    "parquet": lambda t, directory: (save_table(t, directory / "t.parquet"), "arm"),
}


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
def test_container_matches_array(rng, table, container, is_weighted, tmp_path):
    table.loc[2000, "v"] = np.nan
    table.loc[2400::9, "u"] = 1e9
    x, by = container(table, tmp_path)
    weights = rng.choice([0, 0.5, 2], 3000) if is_weighted else None
    if is_weighted:
        weights[2000] = 1
    if is_weighted and isinstance(x, dd.DataFrame):
        x, weights_column = dd.from_pandas(table.assign(exposure=weights), 5), "exposure"
    else:
        weights_column = weights

    actual = mw.group_means(x, by=by, weights=weights_column, nan_policy="omit")

    expected = mw.group_means(get_values(table), by=table.arm, weights=weights, nan_policy="omit")
    assert_array_equal(actual.groups, [2, 7, 10])
    assert_array_equal(actual.n, expected.n if is_weighted else [1500, 100, 1399])
    rows = np.arange(2400, 3000, 9)
    assert_array_equal(actual.outlier_rows, rows[weights[rows] > 0] if is_weighted else rows)
    assert_allclose(actual.interval(), expected.interval(), rtol=1e-9)
    for pair in zip(actual.shrink().values(), expected.shrink().values(), strict=True):
        assert_allclose(pair[0].interval(), pair[1].interval(), rtol=1e-7)
    with pytest.raises(ValueError, match=r"in 1 of its rows, first at .*2,?00\d"):
        mw.group_means(x, by=by, weights=weights_column)


@pytest.mark.parametrize("is_skewed", [False, True])
def test_clean_partitions_are_read_once(rng, is_skewed):
    read_indices = []

    def read_partition(index):
        read_indices.append(index)
        x = rng.lognormal(0, 1.5, 2000) if is_skewed else rng.uniform(size=2000)
        return pd.DataFrame({"x": x, "shop": np.arange(2000) % 5})

    frame = dd.from_map(read_partition, range(3), meta={"x": float, "shop": int})
    mw.group_means(frame, by="shop").shrink()

    assert sorted(read_indices) == [0, 1, 2]


def test_result_has_array_type_of_input(table):
    x = array_api_strict.asarray(get_values(table))
    assert type(mw.group_means(x, by=table.arm.to_numpy()).estimate) is type(x)


def test_blocks_and_many_groups_give_sample_means(rng):
    x = rng.uniform(size=(600_000, 2))
    for groups in (5, 40_000):
        by = rng.integers(groups, size=len(x))
        result = mw.group_means(x, by=by)
        assert_allclose(result.estimate, pd.DataFrame(x).groupby(by).mean(), rtol=1e-11)


def test_sparse_rows_are_not_densified():
    n, d = 2_000_000, 20_000
    x = sparse.csr_array(([4.0, 6.0], ([0, 1], [5, 5])), shape=(n, d))
    result = mw.group_means(x, by=np.arange(n) % 2)
    assert_allclose(result.estimate[:, 5], [4e-6, 6e-6])
