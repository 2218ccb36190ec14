"""The contract of `Engine`. Every engine must agree with the formulas, written here in NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from contracts.gpu import GPU_MARKS, import_torch
from meanwise._data.blocks import FrameColumns, NestedRows
from meanwise._data.host import to_host
from meanwise._reduce.engines.base import UNIT_WEIGHTS
from meanwise._reduce.engines.numpy import NumPyEngine
from meanwise._reduce.engines.registry import select_engine
from meanwise._reduce.engines.sparse import SparseEngine


def build_tiled_numpy_engine(x):
    engine = NumPyEngine(x)
    engine.values_per_tile = x.size // 3
    return engine


def build_compiled_sparse_engine(matrix):
    from meanwise._reduce.engines.compiled_sparse import CompiledSparseEngine

    return CompiledSparseEngine(matrix)


def build_array_api_engine(x):
    xp = pytest.importorskip("array_api_strict")
    engine = select_engine(xp.asarray(x, device=xp.Device("device1")))
    engine.values_per_tile = x.size // 3
    return engine


def build_nested_rows(x):
    """Three leaves, of which the second is float64 and the others are float32."""
    parts = np.split(x, [x.shape[1] // 7, x.shape[1] // 3], axis=1)
    parts[::2] = [part.astype(np.float32) for part in parts[::2]]
    return NestedRows.from_leaves([[row.copy() for row in part] for part in parts if part.size])


def build_triton_engine(x, dtype=None):
    torch, device = import_torch()
    from meanwise._reduce.engines.triton.engine import TritonEngine

    def upload(array):
        return torch.from_numpy(array).to(device, dtype and getattr(torch, dtype))

    if isinstance(x, NestedRows):
        return TritonEngine(NestedRows([[*map(upload, leaf)] for leaf in x.leaves], x.edges))
    return TritonEngine(upload(x))


GPU_ENGINE_BUILDERS = {
    "triton float32": lambda x: build_triton_engine(x, "float32"),
    "triton column-major": lambda x: build_triton_engine(np.asfortranarray(x)),
    "triton nested": lambda x: build_triton_engine(build_nested_rows(x)),
}
ENGINE_BUILDERS = {
    "numpy": NumPyEngine,
    "numpy tiles": build_tiled_numpy_engine,
    "row-major": lambda x: select_engine(x, True),
    "column-major": lambda x: select_engine(np.asfortranarray(x), True),
    "frame": lambda x: select_engine(FrameColumns(list(x.T.copy())), True),
    "nested": lambda x: NumPyEngine(build_nested_rows(x)),
    "compiled nested": lambda x: select_engine(build_nested_rows(x), True),
    "compiled leaf": lambda x: select_engine(NestedRows.from_leaves([[*map(np.float32, x)]]), True),
    "csr": lambda x: SparseEngine(sparse.csr_array(x)),
    "csc": lambda x: SparseEngine(sparse.csc_matrix(x)),
    "compiled csr": lambda x: build_compiled_sparse_engine(sparse.csr_array(x)),
    "compiled csc": lambda x: build_compiled_sparse_engine(sparse.csc_array(x)),
    "array api": build_array_api_engine,
}


@pytest.fixture(
    params=[
        *ENGINE_BUILDERS,
        *(pytest.param(name, marks=GPU_MARKS) for name in GPU_ENGINE_BUILDERS),
    ]
)
def build_engine(request):
    return (ENGINE_BUILDERS | GPU_ENGINE_BUILDERS)[request.param]


@pytest.fixture(params=[(1, 1), (2, 5), (301, 37), (9, 1100)], ids=str)
def x(request, rng):
    """Heavy-tailed values that float32 holds exactly. Columns range from full to nearly empty."""
    shape = request.param
    is_stored = rng.random(shape) < np.linspace(1, 0.01, shape[1])
    return np.where(is_stored, rng.standard_t(2, shape), 0).astype(np.float32).astype(float)


@pytest.fixture
def scaling(x, rng):
    return rng.normal(size=x.shape[1]), rng.uniform(0.5, 2, x.shape[1])


@pytest.fixture(params=["unit", "weighted"])
def weights(request, x, rng):
    """A row of weight 0 may hold any values, so those rows of `x` become NaN."""
    if request.param == "unit":
        return UNIT_WEIGHTS
    values = rng.uniform(0.5, 2, len(x)) * (np.arange(len(x)) % 4 != 1)
    x[values == 0] = np.nan
    return values


def select_active_rows(x, weights):
    return (x[weights > 0], weights[weights > 0]) if len(weights) else (x, np.ones(len(x)))


def assert_close(actual, expected, tolerance=1e-12):
    expected = np.asarray(expected)
    assert_allclose(np.asarray(actual), expected, rtol=0, atol=tolerance * abs(expected).max())


def test_squared_norms_match_formula(build_engine, x, scaling):
    expected = (((x - scaling[0]) * scaling[1]) ** 2).sum(axis=1)

    assert_allclose(build_engine(x).compute_squared_norms(*scaling), expected, rtol=1e-12)


@pytest.mark.parametrize("is_clamped", [False, True])
def test_power_sums_match_formula(build_engine, x, scaling, weights, is_clamped):
    center, inverse_scale = scaling
    clamp = np.stack([center - 1, center + 0.5]) if is_clamped else None
    rows, row_weights = select_active_rows(x.clip(*clamp) if is_clamped else x, weights)
    deviations, engine = (rows - center) * row_weights[:, None], build_engine(x)

    powers = engine.compute_power_sums(center, inverse_scale, weights, clamp)
    totals = engine.compute_power_sums(center, None, weights, clamp)

    assert_close(powers, [((deviations * inverse_scale) ** k).sum(axis=0) for k in (1, 2, 3)])
    assert_close(totals, deviations.sum(axis=0, keepdims=True))


def test_extremes_match_sorted_columns(build_engine, x, weights):
    rows, padding = select_active_rows(x, weights)[0], np.full((3, x.shape[1]), np.inf)
    largest = -np.sort(np.vstack([-rows, padding]), axis=0)[:3]
    smallest = np.sort(np.vstack([rows, padding]), axis=0)[:3]

    actual = build_engine(x).compute_extremes(weights)

    assert_array_equal(np.asarray(actual), np.vstack([largest, smallest]))


@pytest.mark.parametrize("clip", [False, True])
def test_clipped_sums_match_formula(build_engine, x, scaling, weights, clip):
    rows, row_weights = select_active_rows(x, weights)
    z = (rows - scaling[0]) * scaling[1]
    norms = np.linalg.norm(z, axis=1) * row_weights
    limit, top_row_count = 1.001 * np.median(norms), 0 if clip else 5
    row_weights = row_weights * np.where(norms > limit, clip * limit / norms, 1)
    powers = [((z * row_weights[:, None]) ** k).sum(axis=0) for k in (1, 2, 3)]

    actual = build_engine(x).compute_clipped_sums(
        *scaling, weights, limit=limit, clip=clip, top_row_count=top_row_count
    )

    assert_close(actual.sums, [powers[0] / scaling[1]] if clip else powers)
    assert_close(actual.weight_sums, [(row_weights**k).sum() for k in (1, 2, 3)])
    assert (actual.active_count, actual.finite_count) == (len(rows), len(rows))
    assert (actual.clipped_count, actual.infinite_count) == ((norms > limit).sum(), 0)
    active_indices = np.flatnonzero(weights) if len(weights) else np.arange(len(x))
    expected_order, order = (
        np.argsort(-norms)[:top_row_count],
        np.argsort(-actual.top_squared_norms),
    )
    assert_array_equal(actual.top_indices[order], active_indices[expected_order])
    assert_allclose(actual.top_squared_norms[order], norms[expected_order] ** 2, rtol=1e-12)


def test_clipped_sums_exclude_and_count_non_finite_rows(build_engine):
    x = np.ones((20, 3))
    x[[2, 7, 11], [0, 1, 2]] = np.nan, -np.inf, 1e30
    engine, center, inverse_scale = build_engine(x), np.zeros(3), np.full(3, 1e130)

    actual = engine.compute_clipped_sums(
        center, inverse_scale, UNIT_WEIGHTS, limit=1e140, clip=True, top_row_count=2
    )

    assert_array_equal(np.flatnonzero(engine.find_non_finite_rows()), [2, 7])
    assert (actual.active_count, actual.finite_count, actual.infinite_count) == (20, 17, 2)
    assert_array_equal(np.asarray(actual.sums), [[17, 17, 17]])
    assert sorted(actual.top_indices) == [7, 11]


def test_sums_keep_their_digits_at_a_large_offset(build_engine, rng):
    noise = rng.integers(-9, 9, (200, 3)).astype(float)
    engine, center = build_engine(noise + 1e7), np.full(3, 1e7 + 0.25)

    sums = engine.compute_power_sums(center, np.ones(3), UNIT_WEIGHTS)
    gram = engine.compute_gram(center, np.ones(3), UNIT_WEIGHTS)

    assert_close(sums, [((noise - 0.25) ** k).sum(axis=0) for k in (1, 2, 3)])
    assert_close(gram, (noise - 0.25).T @ (noise - 0.25))
    assert_close(engine.compute_squared_norms(center, np.ones(3)), ((noise - 0.25) ** 2).sum(1))


def test_gram_matches_formula(build_engine, x, scaling, weights):
    x, scaling = x[:, :40].copy(), [part[:40] for part in scaling]
    rows, row_weights = select_active_rows(x, weights)
    z = (rows - scaling[0]) * scaling[1]

    assert_close(build_engine(x).compute_gram(*scaling, weights), (z.T * row_weights) @ z)


@pytest.mark.parametrize(("reference_row", "inverse_scale"), [(None, 1.0), (0, 0.25)])
def test_row_gram_matches_formula(build_engine, x, reference_row, inverse_scale):
    z = (x if reference_row is None else x - x[reference_row]) * inverse_scale

    assert_close(build_engine(x).compute_row_gram(reference_row, inverse_scale), z @ z.T, 1e-5)


def test_row_gram_confines_a_non_finite_row(build_engine, rng):
    x = rng.integers(0, 3, (6, 50)).astype(float)
    x[4, 7] = np.nan
    z = np.delete(x, 4, axis=0) - x[0]

    gram = build_engine(x).compute_row_gram(0, 1.0)

    assert np.isnan(gram[4, 4])
    assert_close(np.delete(np.delete(gram, 4, axis=0), 4, axis=1), z @ z.T)


@pytest.mark.parametrize("power", [1, 2])
def test_projections_match_formula(build_engine, x, scaling, rng, power):
    center, directions, origin = scaling[0], rng.normal(size=(x.shape[1], 3)), rng.normal(size=3)

    actual = build_engine(x).sum_projections(center, directions, origin, is_squared=power == 2)

    assert_close(actual, (((x - center) @ directions - origin) ** power).sum(axis=1))


def test_group_summary_matches_sorted_groups(build_engine, x, rng):
    x = x[:, :300].copy()
    codes = rng.choice([-1, 0, 1, 2], len(x), p=[0.1, 0.8, 0.09, 0.01])
    x[codes < 0] = np.nan

    actual = build_engine(x).summarize_groups(codes, 4)

    assert actual.is_finite()
    assert_array_equal(actual.counts, np.bincount(codes + 1, minlength=5)[1:])
    for group, count in enumerate(actual.counts):
        ordered = np.sort(x[codes == group], axis=0)
        extremes = np.vstack(
            [ordered[::-1][:2], ordered[:-2][:2], np.full((4, x.shape[1]), np.nan)]
        )
        assert_array_equal(actual.extremes[:, group], extremes[:4])
        if count > 4:
            mean, sd, skewness, kurtosis = (field[group] for field in actual.interior)
            central = [((ordered[2:-2] - mean) ** k).mean(axis=0) for k in (1, 2, 3, 4)]
            assert_allclose(
                [0 * sd, sd**2, skewness * sd**3, kurtosis * sd**4], central, 1e-8, 1e-9
            )


def test_weighted_group_operations_match_formulas(build_engine, x, rng):
    x = x[:, :300].copy()
    codes = rng.choice([-1, 0, 1, 2], len(x), p=[0.1, 0.8, 0.09, 0.01])
    centers, weights = rng.normal(size=(4, x.shape[1])), rng.uniform(0.5, 2, len(x))
    x[codes < 0] = weights[codes < 0] = np.nan
    engine = build_engine(x)

    sums = engine.compute_group_sums(codes, 4, weights)
    summary = engine.summarize_group_residuals(codes, centers, weights)

    for group, center in enumerate(centers):
        rows, row_weights = x[codes == group], weights[codes == group]
        assert_allclose(sums[group], row_weights @ rows, 1e-12, 1e-11)
        if len(rows) > 4:
            ordered = np.sort((rows - center) * row_weights[:, None], axis=0)
            assert_allclose(summary.extremes[:, group], ordered[[-1, -2, 0, 1]], 1e-14)
            assert_allclose(summary.interior.mean[group], ordered[2:-2].mean(axis=0), 1e-10, 1e-11)
            assert_allclose(summary.interior.sd[group], ordered[2:-2].std(axis=0), 1e-8, 1e-11)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_group_summary_reports_a_non_finite_value(build_engine, value):
    x, codes = np.ones((150, 2)), np.arange(150) // 149
    for row in (140, 149):
        rows = x.copy()
        rows[row, 1] = value

        assert not build_engine(rows).summarize_groups(codes, 2).is_finite()


def test_group_summary_rejects_a_code_out_of_range(build_engine):
    with pytest.raises(IndexError, match="codes"):
        build_engine(np.ones((2, 2))).summarize_groups(np.array([0, 2]), 2)


def test_row_and_column_selections_match_indexing(build_engine, x):
    engine, indices = build_engine(x), np.array([len(x) - 1, 0, len(x) // 2])

    assert_array_equal(to_host(engine.take_rows(indices, 2)), x[indices, ::2])
    assert_array_equal(to_host(engine.select_rows(indices).values), x[indices])
    assert_array_equal(np.asarray(engine.take_row(len(x) - 1)), x[-1])
    parts = [engine.slice_columns(columns).values for columns in engine.get_column_slices()]
    assert_array_equal(np.hstack([to_host(part) for part in parts]), x)
