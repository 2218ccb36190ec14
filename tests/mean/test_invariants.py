import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import meanwise as mw

KINDS = {
    "symmetric": lambda rng, shape: rng.standard_t(2.1, shape),
    "skewed": lambda rng, shape: rng.pareto(1.8, shape),
    "mostly zeros": lambda rng, shape: rng.lognormal(size=shape) * (rng.random(shape) < 0.05),
    "counts": lambda rng, shape: rng.geometric(0.4, shape) * 1.0,
    "binary": lambda rng, shape: 1.0 * (rng.random(shape) < rng.choice([0.05, 0.5])),
    "drifting": lambda rng, shape: (
        rng.standard_t(3, shape) * np.geomspace(1, 30, shape[0])[:, None]
    ),
}


@st.composite
def generate_samples(draw, sizes=(200, 3000, 60_000)):
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    shape = draw(st.sampled_from(sizes)), draw(st.sampled_from([1, 3, 20]))
    return KINDS[draw(st.sampled_from(list(KINDS)))](rng, shape), rng


@given(generate_samples())
def test_mean_is_equivariant_to_column_shift_and_scale(sample):
    x, rng = sample
    scale = rng.choice([-1e6, -1, 1e-6, 3], x.shape[1])
    shift = 1e4 * scale * rng.normal(size=x.shape[1])

    transformed, result = mw.mean(x * scale + shift), mw.mean(x)

    assert (
        abs((transformed.estimate - shift) / scale - result.estimate) < 1e-4 * result.stderr
    ).all()
    assert_allclose(transformed.stderr / abs(scale), result.stderr, rtol=1e-4)


@given(generate_samples())
def test_mean_is_nearly_invariant_to_row_order_and_batching(sample):
    x, rng = sample
    result, accumulator = mw.mean(x), mw.MeanAccumulator()
    for batch in np.array_split(x, 17):
        accumulator.update(batch)

    for other in (
        mw.mean(rng.permutation(x)),
        mw.mean(x[np.argsort(x[:, 0])]),
        accumulator.result(),
    ):
        assert (abs(other.estimate - result.estimate) < 0.1 * result.stderr).all()
        assert_allclose(other.sample_mean, x.mean(axis=0), rtol=1e-9, atol=1e-12)


@given(generate_samples(sizes=(3000, 60_000)), st.sampled_from([1e2, -1e4, 1e12, 1e200, -1.7e308]))
def test_one_value_of_any_size_has_bounded_influence(sample, value):
    x, rng = sample
    clean = mw.mean(x)
    x[rng.integers(len(x)), 0] = value

    for result in (mw.mean(x), mw.mean(x, contamination=0)):
        assert (abs(result.estimate - clean.estimate) < 3 * clean.stderr).all()


@given(generate_samples())
def test_estimate_is_documented_weighted_mean(sample):
    x, _ = sample

    result = mw.mean(x)

    relative = result.scale / np.sqrt(np.mean(result.scale**2))
    distance = np.linalg.norm((x - result.center) / relative, axis=1)
    weights = np.minimum(1, result.threshold / distance)
    assert_allclose(result.estimate, np.average(x, axis=0, weights=weights), atol=1e-10)
    assert_array_equal(result.clipped_rows, np.flatnonzero(weights < 1 - 1e-7))


@given(generate_samples())
def test_weights_are_relative_and_zero_removes_a_row(sample):
    x, rng = sample
    weights = rng.integers(3, size=len(x)) * 1e150

    result, equal = mw.mean(x, weights=weights), mw.mean(x, weights=np.full(len(x), 25))

    without = mw.mean(x[weights > 0], weights=weights[weights > 0] / 1e155)
    assert_allclose(equal.interval(), mw.mean(x).interval(), atol=1e-9)
    assert_allclose(result.interval(), without.interval(), atol=1e-3 * result.stderr.min())
    assert_allclose(result.sample_mean, np.average(x, axis=0, weights=weights), atol=1e-10)


def test_axes_follow_numpy(rng):
    x = rng.uniform(size=(30, 40, 50))
    for axis in (0, 1, -1, None):
        assert_allclose(mw.mean(x, axis=axis).sample_mean, x.mean(axis=axis), strict=True)


def estimate_seeded_mean(seed):
    return mw.mean(np.random.default_rng(seed).standard_t(2, (300_000, 4))).estimate


@pytest.mark.filterwarnings("ignore:.*fork")
def test_threads_and_forks_give_identical_results(monkeypatch):
    monkeypatch.setenv("MEANWISE_THREADS", "1")
    expected = [estimate_seeded_mean(seed) for seed in range(4)]
    monkeypatch.setenv("MEANWISE_THREADS", "3")

    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(estimate_seeded_mean, range(4))), expected)
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    context.Process(target=lambda: results.put(estimate_seeded_mean(0)), daemon=True).start()
    assert_array_equal(results.get(timeout=60), expected[0])


@pytest.mark.parametrize("fraction", [0.05, 0.5])
def test_extreme_value_among_ties_has_bounded_influence(fraction):
    x = 1.0 * (np.arange(10_000) < fraction * 10_000)
    x[-1] = 1e12

    assert abs(mw.mean(x, contamination=0).estimate - fraction) < 3 * np.sqrt(
        fraction * (1 - fraction) / len(x)
    )


def test_weighted_mean_keeps_rare_nonzero_values(rng):
    x, weights = np.append([20.0, 40.0], np.zeros(998)), rng.uniform(1, 3, 1000)

    assert mw.mean(x, weights=weights).estimate == pytest.approx(np.average(x, weights=weights))


def test_extreme_rows_in_unrelated_directions_are_all_clipped(rng):
    x = rng.normal(size=(1000, 300))
    x[:10] *= 1e6

    result = mw.mean(x, contamination=0)

    assert set(range(10)) <= set(result.clipped_rows)
    assert np.linalg.norm(result.estimate) < 1.5 * np.sqrt(300 / 1000)
