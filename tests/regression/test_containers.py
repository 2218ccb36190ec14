"""Every container gives the fit of the same rows in a pandas frame."""

import subprocess
import sys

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
from meanwise._regression import aggregation, residuals, spool


@pytest.fixture
def table(rng, monkeypatch):
    """Skewed noise with one outlier. The limits are lowered, so the rows are sampled and reread."""
    monkeypatch.setattr(residuals, "MAX_UNSAMPLED_ROWS", 200)
    monkeypatch.setattr(aggregation, "MAX_CACHED_VALUES", 0)
    table = pd.DataFrame(rng.normal(size=(600, 3)), columns=["a", "b", "c"])
    table.insert(1, "town", np.sort(rng.choice(list("pqrs"), 600)))
    y = table.a + (table.town == "q") + rng.lognormal(size=600)
    return table.assign(y=y.where(y.index != 411, 1e6), w=rng.uniform(1, 2, 600))


def write_parts(table, directory, suffix):
    for index, part in enumerate([table[:250], table[250:]]):
        getattr(part, f"to_{suffix}")(directory / f"part{index}.{suffix}", index=False)
    return directory


@pytest.mark.parametrize(
    "convert",
    [
        lambda table, _: pl.from_pandas(table).lazy(),
        lambda table, _: pa.table(table),
        lambda table, _: dd.from_pandas(table, npartitions=2),
        lambda table, directory: write_parts(table, directory, "csv"),
        lambda table, directory: write_parts(table, directory, "parquet"),
    ],
    ids=["polars", "arrow", "dask", "csv", "parquet"],
)
def test_table_matches_pandas(convert, table, tmp_path):
    expected = mw.regress(table, "y", weights="w")

    actual = mw.regress(container := convert(table, tmp_path), "y", weights="w")

    assert actual.names == ["a", "town=p", "town=q", "town=r", "town=s", "b", "c"]
    assert actual.outlier_rows.tolist() == [411]
    assert_allclose(actual.interval(), expected.interval(), rtol=1e-6)
    assert_allclose(
        actual.predictive(container).interval(), expected.predictive(table).interval(), atol=1e-6
    )


@pytest.mark.parametrize(("max_bytes", "is_parsed_once"), [(2**20, True), (1000, False)])
def test_text_file_is_parsed_once_if_its_copy_fits(
    max_bytes, is_parsed_once, table, tmp_path, monkeypatch
):
    monkeypatch.setattr(spool, "MAX_BYTES", max_bytes)
    monkeypatch.setattr("meanwise._data.sources.file.MAX_RETAINED_BYTES", 0)
    file, progress = mw.scan(write_parts(table, tmp_path, "csv")), []
    file.on_progress = lambda offset, size: progress.append(offset == size)

    actual = mw.regress(file, "y", weights="w")

    assert (sum(progress) == 1) == is_parsed_once
    assert_allclose(actual.coef, mw.regress(table, "y", weights="w").coef, atol=1e-8)


@pytest.mark.parametrize(
    "convert", [sparse.csr_array, sparse.csc_matrix, lambda X: da.from_array(X, (350, 2))]
)
def test_matrix_matches_ndarray(convert, table):
    X, y = table[["a", "b", "c"]].to_numpy().clip(0), table.y.to_numpy()
    expected = mw.regress(X, y)

    actual = mw.regress(convert(X), y)

    assert_array_equal(actual.outlier_rows, expected.outlier_rows)
    assert_allclose(actual.predict(convert(X)), expected.predict(X), rtol=1e-7)


def test_code_in_column_is_found_in_dask_partition(table):
    table.loc[500, "b"] = 999_999

    fit = mw.regress(dd.from_pandas(table, npartitions=2), "y", weights="w")

    assert fit.outlier_rows.tolist() == [411, 500]
    assert_allclose(fit.coef, mw.regress(table, "y", weights="w").coef, rtol=1e-6)


def test_wide_sparse_matrix_is_refused():
    with pytest.raises(ValueError, match="at most 5,000 columns"):
        mw.regress(sparse.eye_array(20_000), np.arange(20_000))


def test_response_series_is_aligned_by_label(table):
    X = table[["a", "b", "c"]]

    assert_array_equal(mw.regress(X, table.y[::-1]).coef, mw.regress(X, table[["y"]]).coef)


def test_small_fit_imports_no_heavy_module():
    source = """
import sys, numpy as np, meanwise as mw
rng = np.random.default_rng(0)
X = rng.normal(size=(100, 4))
fit = mw.regress(X, rng.lognormal(size=100))
repr(fit), fit.predictive(X).interval()
print(fit.noise, *sorted({"numba", "pandas", "scipy.stats"} & set(sys.modules)))
"""
    output = subprocess.run([sys.executable, "-c", source], capture_output=True, check=True)

    assert output.stdout.split() == [b"student"]
