"""Small inputs run in NumPy and large ones in Numba, with the same results."""

import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import meanwise as mw
from meanwise._io.delimited.base import BYTES_PER_CELL
from meanwise._reduce import kernel_policy
from meanwise._reduce.kernel_policy import MAX_NUMPY_VALUES, MIN_KERNEL_VALUES, should_use_kernels

SMALL_CALLS = """
import sys
import numpy as np
from scipy import sparse
import meanwise as mw

x = np.random.default_rng(0).standard_t(2, (3000, 4))
np.savetxt(sys.argv[1], x, delimiter=",", header="a,b,c,d", comments="")
for rows in (x, sparse.csr_array(x), sys.argv[1]):
    repr(mw.mean(rows)), mw.clipped_mean(rows, threshold=2)
    repr(mw.group_means(rows, by=np.arange(3000) % 7))
mw.mean(x, contamination=0.1), mw.mean(x, moments=mw.Moments(total_variance=1e3))
mw.tree_mean([{"w": row} for row in x[:20]])
mw.compare(x[::2], x[1::2])
mw.MeanAccumulator().update(x).result()
print("numba" in sys.modules)
"""
MEDIUM_CALLS = """
import numpy as np
from meanwise._reduce import kernel_policy as policy

def print_choices():
    policy.reset_kernel_policy(), policy._is_cheap_to_load.cache_clear()
    for family in ("dense", "sparse", "groups", "experiments"):
        print(policy.should_use_kernels(policy.MIN_KERNEL_VALUES, family))

print_choices()
from meanwise._reduce.kernels.sparse import merge_extremes
merge_extremes(np.zeros((6, 1)), np.zeros((6, 1)))
print_choices()
"""


def test_small_inputs_do_not_import_numba(tmp_path):
    command = [sys.executable, "-c", SMALL_CALLS, tmp_path / "small.csv"]

    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "False\n"


def test_medium_input_loads_only_cached_kernels(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "MEANWISE_NO_CACHE": ""}
    command = [sys.executable, "-c", MEDIUM_CALLS]

    output = subprocess.check_output(command, text=True, env=environment)

    assert output.split() == ["False"] * 5 + ["True", "False", "False"]


@pytest.mark.parametrize("has_numba", [False, True])
def test_medium_file_loads_kernels_only_after_numba_is_imported(monkeypatch, has_numba):
    modules = {"numba": None} if has_numba else {}
    monkeypatch.setattr(kernel_policy, "sys", SimpleNamespace(modules=modules))

    assert should_use_kernels(MIN_KERNEL_VALUES, is_streamed=True) == has_numba


def test_large_input_compiles_uncached_kernels(monkeypatch):
    monkeypatch.setattr(kernel_policy, "_is_cheap_to_load", lambda _: False)

    assert not should_use_kernels(kernel_policy.MIN_COMPILATION_VALUES - 1, record=False)
    assert should_use_kernels(kernel_policy.MIN_COMPILATION_VALUES, record=False)
    assert [should_use_kernels(MAX_NUMPY_VALUES, "sparse") for _ in range(4)].index(True) == 3


def test_one_large_input_loads_only_its_own_family():
    assert not should_use_kernels(MIN_KERNEL_VALUES - 1)
    assert should_use_kernels(MIN_KERNEL_VALUES)
    assert should_use_kernels(1)
    assert not should_use_kernels(1, "sparse")


def test_many_small_inputs_load_the_kernels():
    choices = [should_use_kernels(MAX_NUMPY_VALUES // 64) for _ in range(64)]

    assert choices == [False] * 63 + [True]


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_file_size_selects_the_engine_of_every_batch(tmp_path, monkeypatch, suffix, is_large):
    path, estimate = tmp_path / f"values.{suffix}", 6000
    if suffix == "csv":
        path.write_text("a\n" + "1\n2\n" * (estimate * BYTES_PER_CELL // 4))
    else:  # It compresses to a fraction of a byte per value.
        pq.write_table(pa.table({"a": [1, 2] * (estimate // 2)}), path)
    monkeypatch.setattr(kernel_policy, "MAX_NUMPY_VALUES", estimate + (not is_large))

    mw.clipped_mean(path, threshold=1)

    assert should_use_kernels(0, record=False) == is_large


def test_invalid_kernel_setting_is_rejected(monkeypatch):
    monkeypatch.setenv("MEANWISE_KERNELS", "yes")

    with pytest.raises(ValueError, match="MEANWISE_KERNELS must be one of"):
        mw.mean([1.0, 2.0])


@pytest.mark.parametrize("scale", [1e-200, 1.0, 1e200])
@pytest.mark.parametrize("shape", [(9000, 4), (30, 3000), (40, 70_000)], ids=str)
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_mean_is_the_same_in_numpy_and_in_kernels(rng, monkeypatch, container, shape, scale):
    density = 0.01 if shape[1] > 10**4 else np.linspace(1, 0.1, shape[1])
    x = container(rng.pareto(1.5, shape) * (rng.random(shape) < density) * scale)
    weights, results = rng.uniform(0.5, 2, shape[0]), []

    for setting in ("never", "always"):
        monkeypatch.setenv("MEANWISE_KERNELS", setting)
        results.append(mw.mean(x, weights=weights))

    expected, actual = results
    assert_allclose(actual.estimate / scale, expected.estimate / scale, rtol=1e-9, atol=1e-12)
    assert_allclose(actual.stderr / scale, expected.stderr / scale, rtol=1e-7, atol=1e-12)
    assert_array_equal(actual.clipped_rows, expected.clipped_rows)


@pytest.mark.parametrize("row_count", [4, 8, 30])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_wide_column_formulas_are_the_same_in_numpy_and_in_kernels(
    rng, monkeypatch, dtype, row_count
):
    x, results = rng.pareto(1.1, (row_count, 40_003)).astype(dtype), []
    x[:, 0], x[1:, 1], x[:, 2] = 7, 0, np.arange(row_count) % 2

    for setting in ("never", "always"):
        monkeypatch.setenv("MEANWISE_KERNELS", setting)
        results.append(mw.mean(x))

    expected, actual = results
    for name in ("estimate", "center", "scale", "stderr"):
        assert_allclose(getattr(actual, name), getattr(expected, name), rtol=1e-8, err_msg=name)
