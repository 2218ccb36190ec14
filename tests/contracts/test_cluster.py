"""Dask with real worker processes on loopback."""

import os
import signal
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

import meanwise as mw

SHAPE = (10_000, 4)


def test_cluster_result_is_unchanged_when_a_worker_is_killed(tmp_path):
    def build_partition(k, kill_marker=None):
        if k == 13 and kill_marker and Path(kill_marker).exists():
            Path(kill_marker).unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return np.random.default_rng(k).standard_t(2, SHAPE)

    def build_array(kill_marker=None):
        parts = [dask.delayed(build_partition)(k, kill_marker) for k in range(20)]
        return da.concatenate([da.from_delayed(part, SHAPE, float) for part in parts])

    expected = mw.mean(np.concatenate([build_partition(k) for k in range(20)]))
    kill_marker = tmp_path / "kill_marker"
    kill_marker.touch()
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path)}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster):
        undisturbed, recovered = mw.mean(build_array()), mw.mean(build_array(str(kill_marker)))

    assert not kill_marker.exists()
    assert_array_equal(recovered.estimate, undisturbed.estimate)
    assert_allclose(undisturbed.interval(), expected.interval(), atol=0.01 * expected.stderr.min())


def test_each_partition_is_read_once(rng):
    reads = []
    x = da.from_array(rng.standard_t(2, (90_000, 4)), chunks=SHAPE)

    with dask.config.set(scheduler="synchronous"):
        mw.mean(x.map_blocks(lambda block: reads.append(1) or block, meta=np.empty((0, 0))))

    assert len(reads) == 9


def test_partitions_must_have_the_same_columns():
    parts = [pd.DataFrame({"a": [1.0], "b": [2.0]}), pd.DataFrame({"a": [1.0], "c": [2.0]})]
    x = dd.from_delayed([*map(dask.delayed, parts)], meta=parts[0], verify_meta=False)

    with pytest.raises(ValueError, match=r"Partition 1 has columns \['a', 'c'\]"):
        mw.mean(x)
