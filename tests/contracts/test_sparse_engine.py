"""What the compiled sparse engine does beyond the contract of `Engine`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from meanwise._reduce.engines import compiled_sparse
from meanwise._reduce.engines.compiled_sparse import CompiledSparseEngine, convert_to_csc


@given(
    st.integers(1, 9),
    st.sampled_from([1, 2, 255, 256, 257, 1024, 5001]),
    st.sampled_from([0, 0.01, 0.5, 1]),
)
def test_convert_to_csc_matches_scipy(row_count, column_count, density):
    x = sparse.random_array((row_count, column_count), density=density, format="csr", rng=0)

    actual, expected = convert_to_csc(x), x.tocsc()

    for name in ("indptr", "indices", "data"):
        assert_array_equal(getattr(actual, name), getattr(expected, name))


@pytest.mark.parametrize("container", [sparse.csr_array, sparse.csc_array])
def test_tasks_combine_to_the_dense_results(rng, monkeypatch, container):
    monkeypatch.setattr(compiled_sparse, "VALUES_PER_TASK", 1)
    monkeypatch.setattr(compiled_sparse, "MIN_TASK_VALUES_PER_COLUMN", 1)
    x = rng.normal(size=(40, 6)) * (rng.random((40, 6)) < [0, 0.05, 0.3, 0.9, 0.97, 1])
    x[:, 3:] = abs(x[:, 3:]) * [1, -1, 1]
    engine, center = CompiledSparseEngine(container(x)), rng.normal(size=6)
    weights = rng.integers(3, size=40).astype(float)
    ordered, y = np.sort(x[weights > 0], axis=0), (x - center) * weights[:, None]

    assert_array_equal(engine.compute_extremes(weights), [*ordered[:-4:-1], *ordered[:3]])
    assert_allclose(engine.compute_squared_norms(center, np.ones(6)), ((x - center) ** 2).sum(1))
    assert_allclose(engine.compute_power_sums(center, None, weights), [y.sum(0)])
    assert_allclose(
        engine.compute_power_sums(center, np.ones(6), weights), [(y**k).sum(0) for k in (1, 2, 3)]
    )
