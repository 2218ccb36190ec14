"""Every statistic gives, in every container, what it gives for the same rows in an array."""

import array_api_strict
import dask
import dask.array as da
import dask.dataframe as dd
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import meanwise as mw
from meanwise._data import devices


def build_frame(x):
    return pd.DataFrame(x, columns=list("uvw"))


def build_mixed_frame(x):
    return build_frame(x).astype({"u": "float32", "v": "Float64", "w": "Int32"})


def write_file(x, path):
    if path.suffix == ".npy":
        np.save(path, x)
    else:
        build_frame(x).to_parquet(path) if path.suffix == ".parquet" else build_frame(x).to_csv(
            path, index=False
        )
    return path


def write_directory(x, path):
    path.mkdir()
    for k, part in enumerate(np.array_split(x, 3)):
        write_file(part, path / f"part-{k}.parquet")
    return path


def build_tensor(x, dtype):
    torch = pytest.importorskip("torch")
    return torch.tensor(x, dtype=getattr(torch, dtype), requires_grad=True)


CONTAINERS = {
    "list": lambda x, _: x.tolist(),
    "fortran": lambda x, _: np.asfortranarray(x),
    "strided": lambda x, _: np.repeat(x, 2, axis=1)[:, ::2],
    "float32": lambda x, _: x.astype(np.float32),
    "float16": lambda x, _: x.astype(np.float16),
    "bfloat16": lambda x, _: x.astype(ml_dtypes.bfloat16),
    "pandas": lambda x, _: build_mixed_frame(x),
    "polars": lambda x, _: pl.from_pandas(build_mixed_frame(x)),
    "arrow": lambda x, _: pa.Table.from_batches(pa.table(build_mixed_frame(x)).to_batches(701)),
    "csr": lambda x, _: sparse.csr_array(x),
    "csc": lambda x, _: sparse.csc_matrix(x),
    "npy": lambda x, path: write_file(x, path.with_suffix(".npy")),
    "csv": lambda x, path: write_file(x, path.with_suffix(".csv")),
    "parquet": lambda x, path: write_file(x, path.with_suffix(".parquet")),
    "directory": write_directory,
    "dask array": lambda x, _: da.from_array(x, chunks=(1100, 2)),
    "dask frame": lambda x, _: dd.from_pandas(build_mixed_frame(x), npartitions=5),
    "torch": lambda x, _: build_tensor(x, "float64"),
    "torch bfloat16": lambda x, _: build_tensor(x, "bfloat16"),
    "jax": lambda x, _: jnp.asarray(x, jnp.float32),
    "jax as a device": lambda x, _: jnp.asarray(x, jnp.float32),
    "array api": lambda x, _: array_api_strict.asarray(x),
}


@pytest.fixture(params=CONTAINERS)
def build_container(request, tmp_path, monkeypatch):
    if request.param == "jax as a device":
        monkeypatch.setattr(devices, "find_host_view", lambda _: None)
    paths = (tmp_path / f"x{k}" for k in range(9))
    with dask.config.set(scheduler="synchronous"):
        yield lambda x: CONTAINERS[request.param](x, next(paths))


@pytest.fixture(params=[600, 12_000])
def x(request, rng):
    """Sorted, heavy-tailed and sparse whole numbers that even bfloat16 holds exactly."""
    shape = (request.param, 3)
    values = np.ceil(rng.pareto(1.5, shape)) * (rng.random(shape) < [1, 0.5, 0.02])
    values = values.clip(max=60_000).astype(ml_dtypes.bfloat16).astype(float)
    return values[np.argsort(values[:, 0], kind="stable")]


def to_floats(values):
    return np.asarray(values, float)


def test_clipped_mean_matches_formula(x, build_container):
    deviations = x - [1, 2, 3]
    row_weights = np.minimum(1, 9.5 / np.linalg.norm(deviations, axis=1).clip(1))

    result = mw.clipped_mean(build_container(x), threshold=9.5, center=[1, 2, 3])

    assert_allclose(
        to_floats(result.estimate), row_weights @ deviations / len(x) + [1, 2, 3], rtol=2e-6
    )
    assert result.n_clipped == (row_weights < 1).sum()


@pytest.mark.parametrize("weighted", [False, True])
def test_mean_matches_ndarray(x, build_container, rng, weighted):
    x[500, 1] = np.nan
    data, weights = build_container(x), rng.random(len(x)) if weighted else None
    if isinstance(data, dd.DataFrame) and weighted:
        weights = dd.from_pandas(pd.Series(weights), npartitions=5)

    result = mw.mean(data, weights=weights, nan_policy="omit")

    expected = mw.mean(
        x, weights=weights if not weighted else np.asarray(weights), nan_policy="omit"
    )
    for actual_bound, expected_bound in zip(result.interval(), expected.interval(), strict=True):
        assert (abs(to_floats(actual_bound) - expected_bound) < 0.01 * expected.stderr).all()
    assert_allclose(to_floats(result.sample_mean), expected.sample_mean, rtol=1e-5)
    assert_array_equal(result.clipped_rows, expected.clipped_rows)
    with pytest.raises(ValueError, match=r"in 1 of its rows, first at"):
        mw.mean(data)


def test_proved_mean_is_within_its_radius(x, build_container):
    moments = mw.Moments(total_variance=3 * x.var(axis=0).sum())

    result = mw.mean(build_container(x), moments=moments, confidence_level=0.9999, rng=0)

    assert result.threshold < np.inf
    assert np.linalg.norm(to_floats(result.estimate) - x.mean(axis=0)) < result.radius / 4


def test_group_means_matches_ndarray(x, build_container):
    data, by = build_container(x), np.arange(len(x)) % 3 + (np.arange(len(x)) > 0.9 * len(x)) * 5

    labels = dd.from_pandas(pd.Series(by), npartitions=5) if isinstance(data, dd.DataFrame) else by
    result, expected = mw.group_means(data, by=labels), mw.group_means(x, by=by)

    assert_array_equal(result.n, expected.n)
    for actual_bound, expected_bound in zip(result.interval(), expected.interval(), strict=True):
        assert_allclose(to_floats(actual_bound), expected_bound, rtol=1e-5)


def test_compare_matches_ndarray(x, build_container):
    a, b = x[::2].copy(), x[1::2].copy()

    result, expected = mw.compare(build_container(a), build_container(b)), mw.compare(a, b)

    assert_allclose(to_floats(result.estimate), expected.estimate, rtol=1e-5)
    assert_allclose(to_floats(result.pvalue), expected.pvalue, rtol=1e-5)


@pytest.mark.parametrize("name", ["torch", "jax", "array api"])
def test_results_keep_the_array_type(x, name):
    data = CONTAINERS[name](x, None)

    results = mw.mean(data).interval().low, mw.clipped_mean(data, threshold=1).estimate

    assert [type(result) for result in results] == [type(data)] * 2


def test_results_stay_on_the_device(x):
    device = array_api_strict.Device("device1")

    assert mw.mean(array_api_strict.asarray(x, device=device)).estimate.device == device
