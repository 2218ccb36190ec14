"""The group summary equals its definition by sorting, in NumPy and in the kernels."""

from statistics import median_high, median_low

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

from meanwise._data.blocks import FrameColumns
from meanwise._groups.cutoffs import find_group_medians
from meanwise._groups.sketch import Sketch, bin_sketches, to_sketches
from meanwise._reduce.engines.group_blocks import (
    bin_block,
    measure_block,
    merge_summaries,
    scan_block,
    summarize_block,
)
from meanwise._reduce.engines.group_kernels import Chunk
from meanwise._reduce.engines.numpy import NumPyEngine
from meanwise._reduce.group_summary import sort_codes

SIZES = [0, 1, 2, 3, 4, 5, 6, 9, 700]


def generate_rows(rng, column_count):
    codes = rng.permutation(np.repeat(np.arange(-1, len(SIZES)), [5, *SIZES]))
    values = rng.standard_t(2, (len(codes), column_count)).round(1)
    values[codes < 0] = np.nan
    return values, codes


def assert_matches_definition(summary, values, codes, scale=1.0):
    assert_array_equal(summary.counts, SIZES)
    for group, size in enumerate(SIZES):
        ordered = np.sort(values[codes == group], axis=0)
        expected = np.concatenate([ordered[::-1][:2], ordered[:-2][:2]])
        assert_allclose(summary.extremes[: min(size, 4), group] / scale, expected)
        assert np.isnan(summary.extremes[size:, group]).all()
        if size > 4:
            interior = ordered[2:-2]
            assert_allclose(summary.interior.mean[group] / scale, interior.mean(0), atol=1e-12)
            assert_allclose(summary.interior.sd[group] / scale, interior.std(0), atol=1e-12)
    assert_allclose(summary.interior.skewness[-1], stats.skew(interior), atol=1e-9)
    assert_allclose(summary.interior.kurtosis[-1], stats.kurtosis(interior, fisher=False))


@pytest.mark.parametrize("kernels", ["never", "always"])
@pytest.mark.parametrize("scale", [1.0, 1e-200, 1e200])
@pytest.mark.parametrize("column_count", [1, 11])
def test_summary_matches_definition(rng, monkeypatch, kernels, scale, column_count):
    monkeypatch.setenv("MEANWISE_KERNELS", kernels)
    values, codes = generate_rows(rng, column_count)

    assert_matches_definition(summarize_block(values * scale, codes, 9), values, codes, scale)

    for value in (np.nan, np.inf, -np.inf):
        for group in (1, 8):
            invalid = values.copy()
            invalid[np.flatnonzero(codes == group)[-1], -1] = value
            assert not summarize_block(invalid, codes, 9).is_finite()


@pytest.mark.parametrize("kernels", ["never", "always"])
@pytest.mark.parametrize(("scale", "order"), [(1.0, "C"), (1.0, "F"), (1e200, "C")])
def test_weighted_sums_and_residuals_match_definition(rng, monkeypatch, kernels, scale, order):
    monkeypatch.setenv("MEANWISE_KERNELS", kernels)
    values, codes = generate_rows(rng, 11)
    centers, factors = rng.normal(size=(9, 11)), rng.random(len(codes))
    engine = NumPyEngine(np.asarray(values * scale, order=order))

    summary = engine.summarize_group_residuals(codes, centers * scale, factors)
    sums = engine.compute_group_sums(codes, 9, factors)

    assert_matches_definition(summary, (values - centers[codes]) * factors[:, None], codes, scale)
    expected = [factors[codes == group] @ values[codes == group] for group in range(9)]
    assert_allclose(sums / scale, expected, atol=1e-12)


def test_sparse_summary_matches_definition(rng):
    values, codes = generate_rows(rng, 6)
    values[rng.random(values.shape) < 0.7] = 0
    assert_matches_definition(summarize_block(sparse.csr_array(values), codes, 9), values, codes)


@given(st.lists(st.integers(0, 735), min_size=1, max_size=5))
def test_merged_parts_match_definition(splits):
    values, codes = generate_rows(np.random.default_rng(0), 2)
    spans = np.split(np.arange(len(codes)), sorted(splits))
    parts = [summarize_block(values[rows], codes[rows], 9) for rows in spans]
    assert_matches_definition(merge_summaries(parts, [np.arange(9)] * len(parts), 9), values, codes)


@pytest.mark.parametrize("code", [-2, 3])
def test_code_out_of_range_is_rejected(code):
    with pytest.raises(IndexError, match=r"\[-1, 3\)"):
        summarize_block(np.ones((2, 1)), np.array([0, code]), 3)


def test_many_codes_are_sorted_stably(rng):
    codes = rng.integers(-1, 40_000, 100_000)
    expected = np.argsort(codes, kind="stable")[(codes < 0).sum() :]
    assert_array_equal(sort_codes(codes, 40_000)[0], expected)


@pytest.mark.parametrize("kernels", ["never", "always"])
def test_distances_match_definition(rng, monkeypatch, kernels):
    monkeypatch.setenv("MEANWISE_KERNELS", kernels)
    values, centers, inverse_scale = (
        rng.normal(size=(50, 9)),
        rng.normal(size=(3, 9)),
        rng.random(9),
    )
    codes = np.arange(50) % 3
    z = (values - centers[codes]) * inverse_scale
    actual = measure_block(values, codes, centers, inverse_scale)
    assert_allclose(actual, [abs(z).mean(axis=1), np.square(z).mean(axis=1)])


@pytest.mark.parametrize("kernels", ["never", "always"])
def test_bins_preserve_sums_and_are_narrow(rng, monkeypatch, kernels):
    monkeypatch.setenv("MEANWISE_KERNELS", kernels)
    # Each call of the kernel has room for only one group.
    monkeypatch.setattr("meanwise._reduce.engines.group_kernels.ENTRIES_PER_CALL", 0)
    groups, values = np.arange(9000) % 2, rng.lognormal(0, 60, 9000) * rng.integers(-1, 2, 9000)
    inverse_weights = rng.random(9000)

    binned = bin_sketches({0: Sketch(groups, values, inverse_weights)}, 2)[0]

    for actual, expected in (
        (abs(binned.values), abs(values)),
        (binned.inverse_weights, inverse_weights),
    ):
        assert_allclose(
            np.bincount(binned.groups, binned.counts * actual), np.bincount(groups, expected)
        )
    assert binned.row_count == 9000 > 2 * len(binned.values)
    assert_allclose(binned.minima, binned.maxima, rtol=0.125)
    assert_array_equal(np.lexsort([binned.values, binned.groups]), np.arange(len(binned.values)))


@pytest.mark.parametrize("layout", ["C", "F", "reversed", "float32", "Arrow"])
@pytest.mark.parametrize(("merged_cells", "entry_count"), [(9, 999), (0, 999), (0, 50)])
def test_fused_chunks_match_numpy(rng, monkeypatch, layout, merged_cells, entry_count):
    values = rng.standard_t(2, (3000, 3)).astype(np.float32).astype(float)
    values[rng.random(3000) < 0.7, 2] = 0
    codes = rng.integers(-1, 3, 3000)
    codes[:1200][codes[:1200] == 1] = codes[2200:][codes[2200:] == 2] = 0
    values[codes < 0] = np.nan
    matrix = {
        "C": values,
        "F": np.asfortranarray(values),
        "reversed": values[::-1].copy()[::-1],
        "float32": values.astype(np.float32),
        "Arrow": FrameColumns([pa.chunked_array(np.split(x, [7, 1900])) for x in values.T]),
    }[layout]
    monkeypatch.setenv("MEANWISE_KERNELS", "never")
    expected_summary, is_used = summarize_block(values, codes, 3), codes >= 0
    expected = bin_sketches({j: Sketch(codes[is_used], values[is_used, j]) for j in (0, 2)}, 3)
    monkeypatch.setattr("meanwise._reduce.engines.group_blocks.VALUES_PER_CHUNK", 1000)
    monkeypatch.setattr("meanwise._reduce.engines.group_blocks.MIN_CHUNK_ROWS_PER_GROUP", 300)
    monkeypatch.setattr("meanwise._reduce.engines.group_blocks.MAX_MERGED_CELLS", merged_cells)
    monkeypatch.setattr("meanwise._reduce.engines.group_kernels.ENTRIES_PER_CALL", entry_count)

    summary, bins = scan_block(Chunk(matrix, codes, 3), [0, 2])

    assert_array_equal(summary.extremes, expected_summary.extremes)
    assert_allclose(summary.interior, expected_summary.interior, rtol=1e-9)
    for actual in (bins, bin_block(Chunk(matrix, codes, 3), [0, 2])):
        sketches = to_sketches(actual, [0, 2], 3)
        for j in (0, 2):
            assert_allclose(sketches[j][:2] + sketches[j][3:], expected[j][:2] + expected[j][3:])


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_non_finite_value_is_found_in_vectorized_rows(monkeypatch, value):
    monkeypatch.setenv("MEANWISE_KERNELS", "always")
    for row in range(590, 600):
        values = np.where(np.arange(600) == row, value, 1.0)[:, None]
        assert not summarize_block(values, np.zeros(600, np.intp), 1).is_finite()


@pytest.mark.parametrize("kernels", ["never", "always"])
@pytest.mark.parametrize("decimals", [0, 2])
def test_medians_of_many_values_match_numpy(rng, monkeypatch, kernels, decimals):
    monkeypatch.setenv("MEANWISE_KERNELS", kernels)
    groups = rng.geometric(0.02, 10_000).clip(max=399)
    values, counts = rng.normal(size=10_000).round(decimals), rng.integers(2, size=10_000)

    lower, upper = find_group_medians(values, groups, counts, 400)

    for group in range(400):
        selected = values[(groups == group) & (counts > 0)].tolist() or [0]
        assert (lower[group], upper[group]) == (median_low(selected), median_high(selected))
