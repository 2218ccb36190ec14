"""`mean(moments=)` and `MeanAccumulator(moments=)` compute the estimators of the theorems."""

import math
import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import meanwise as mw
from meanwise._bounds.fixed import plan_fixed_sample
from meanwise._bounds.sequential import SequentialPlan

LEVEL, DELTA = 0.995, 1 - 0.995


def prove_mean(x, moments, **options):
    return mw.mean(x, moments=moments, **{"confidence_level": LEVEL, "rng": 0, **options})


def clip_rows(deviations, threshold):
    norms = np.linalg.norm(deviations, axis=1, keepdims=True)
    return deviations * np.minimum(1, threshold / np.maximum(norms, 1e-300))


def accumulate_rows(x, moments, batch_size):
    accumulator = mw.MeanAccumulator(moments=moments, confidence_level=LEVEL)
    for start in range(0, len(x), batch_size):
        accumulator.update(x[start : start + batch_size])
    return accumulator


def test_mean_reports_planned_radius_as_proved(rng):
    x, moments = rng.normal(5, size=(3000, 4)), mw.Moments(4, 1)

    result = prove_mean(x, moments)

    assert result.guaranteed
    assert not mw.mean(x).guaranteed
    assert "are proved" in repr(result)
    assert result.radius == mw.bounds.radius(3000, moments, delta=DELTA, n_columns=4)
    assert_allclose(result.interval(), [x.mean(0) - result.radius, x.mean(0) + result.radius])
    with pytest.raises(ValueError, match="was proved for"):
        result.interval(0.9)


def test_mean_is_sample_mean_where_markov_bound_is_smaller(rng):
    x = np.append(rng.random(99), 30.0)

    result = prove_mean(x, mw.Moments(10.0), confidence_level=0.5)

    assert result.estimate == pytest.approx(x.mean(), rel=1e-14)
    assert result.radius == pytest.approx(math.sqrt(10 / (100 * 0.5)))


@pytest.mark.parametrize("moments", [mw.Moments(30.0), mw.NormMoment(1.3, 12.0)])
@pytest.mark.parametrize("row_count", [300, 20_000])
def test_mean_passes_stopping_test_and_keeps_outliers(rng, moments, row_count):
    x = rng.standard_t(2.5, (row_count, 3))
    x[:3] = 2 * math.sqrt(row_count), 0, 0
    plan = plan_fixed_sample(row_count, moments, DELTA, 3)

    result = prove_mean(x, moments)

    residual = clip_rows(x - result.estimate, plan.threshold).mean(axis=0)
    assert np.linalg.norm(residual) <= plan.tolerance
    assert (result.threshold, result.n_outliers) == (plan.threshold, 0)
    is_clipped = np.linalg.norm(x - result.estimate, axis=1) > plan.threshold
    assert_array_equal(result.clipped_rows, np.flatnonzero(is_clipped))


@pytest.mark.parametrize("offset", [0.0, 1e12, 1e16])
def test_radius_covers_rare_atom_that_sample_mean_misses(offset):
    row_count, probability = 2000, 2 * DELTA / 2000  # The atom is in about 2 DELTA of all samples.
    x = np.full(row_count, offset)
    x[-1] += 1 / math.sqrt(probability * (1 - probability))
    expected = math.sqrt(probability / (1 - probability))

    result = prove_mean(x, mw.Moments(1.0))

    assert abs(result.estimate - offset - expected) < result.radius < (x - offset).mean() - expected


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_mean_is_scale_equivariant_under_norm_moment(rng, scale):
    x = rng.standard_t(1.6, (2000, 2))
    expected = prove_mean(x, mw.NormMoment(1.2, 20.0))

    actual = prove_mean(x * scale, mw.NormMoment(1.2, 20.0 * scale**1.2))

    assert_allclose(np.divide(actual.interval(), scale), expected.interval(), rtol=1e-9)


@pytest.mark.parametrize(
    "container", [pd.DataFrame, sparse.csr_array, lambda x: da.from_array(x, chunks=(700, 3))]
)
def test_mean_does_not_count_omitted_rows(rng, container):
    x = np.sort(rng.exponential(size=(3001, 3)), axis=0)
    x[5, 1], x[9, 0], moments = np.nan, np.inf, mw.Moments(3.0)

    result = prove_mean(container(x), moments, nan_policy="omit")

    assert result.radius == mw.bounds.radius(2999, moments, delta=DELTA, n_columns=3)
    assert_allclose(result.estimate, np.delete(x, [5, 9], axis=0).mean(axis=0), atol=1e-4)


@pytest.mark.parametrize("row_count", [1, 2, 3, 30])
def test_mean_proves_radius_for_tiny_samples(row_count):
    result = prove_mean(np.full(row_count, 7.0), mw.Moments(1.0), confidence_level=1 - 1e-6)

    assert result.estimate == 7
    assert 0 < result.radius <= 1.001 * math.sqrt(1e6 / row_count)


@pytest.mark.parametrize("value", [1e9, 1e300])
@pytest.mark.parametrize("level", [0.5, LEVEL])
def test_one_extreme_row_refutes_moments(rng, value, level):
    x = rng.normal(size=20_000)
    x[12_345] = value

    with pytest.raises(ValueError, match="contradict total_variance=1"):
        prove_mean(x, mw.Moments(1.0), confidence_level=level)
    with pytest.raises(ValueError, match="contradict total_variance=1"):
        accumulate_rows(x, mw.Moments(1.0), 5000).result()


def test_mean_rejects_false_moments_weights_and_contamination(rng):
    x = rng.normal(size=(2000, 5))
    with pytest.raises(ValueError, match="contradict total_variance=2"):
        prove_mean(x, mw.Moments(2.0))
    with pytest.raises(ValueError, match="contradict max_variance=2"):
        prove_mean(x * [3, 1, 1, 1, 1], mw.Moments(13, 2))
    with pytest.raises(ValueError, match="Drop weights"):
        prove_mean(x, mw.Moments(5.0), weights=np.ones(2000))
    with pytest.raises(ValueError, match="Drop contamination"):
        prove_mean(x, mw.Moments(5.0), contamination=0.1)


def test_float32_radius_and_interval_cover_mean():
    array_api = pytest.importorskip("array_api_strict")
    x = 2.0**20 + 0.125 * (np.arange(10_000) % 10 == 0)
    expected = 2.0**20 + 0.0125  # The nearest float32 values are 2**20 and 2**20 + 0.125.

    result = mw.mean(array_api.asarray(x, dtype=array_api.float32), moments=mw.Moments(0.01))

    assert abs(float(result.estimate) - expected) <= result.radius < 0.02
    assert float(result.interval().low) < expected < float(result.interval().high)


def test_accumulator_matches_definition_of_anytime_estimator(rng):
    x, moments = rng.standard_t(2.5, (9000, 2)) + 100, mw.Moments(10.0)
    x[[50, 700, 5000]] += 400
    plan = SequentialPlan(moments, DELTA, 2)
    buffer_estimate = accumulate_rows(x[:128], moments, 50).result().estimate
    residual = clip_rows(x[:128] - buffer_estimate, plan.plan_buffer().threshold).mean(axis=0)
    assert np.linalg.norm(residual) <= plan.plan_buffer().tolerance
    centers = np.tile(buffer_estimate, (len(x), 1))

    for epoch, row_count in enumerate([256, 512, 1024, 2048, 4096, 8192, 9000], start=1):
        level, expected = plan.plan_level(epoch), centers[row_count - 1]
        rows = slice(level.skipped_row_count, row_count)
        if plan.should_report_level(row_count):
            expected = (centers + clip_rows(x - centers, level.threshold))[rows].mean(axis=0)
        centers[row_count:] = expected

        actual = accumulate_rows(x[:row_count], moments, 333).result()

        assert_allclose(actual.estimate, expected, rtol=1e-12)
        assert actual.radius == mw.bounds.radius(
            row_count, moments, delta=DELTA, n_columns=2, anytime=True
        )


def test_anytime_accumulator_is_invariant_to_batches_pickling_and_omitted_rows(rng):
    x, moments = rng.standard_t(3, 700), mw.Moments(3.0)
    accumulator = mw.MeanAccumulator(moments=moments, confidence_level=LEVEL, nan_policy="omit")
    accumulator.update(x[:100])
    assert (accumulator.result().radius, accumulator.result().guaranteed) == (math.inf, True)

    actual = pickle.loads(pickle.dumps(accumulator)).update([np.nan, *x[100:]]).result()

    assert_allclose(actual.interval(), accumulate_rows(x, moments, 1).result().interval())
    assert "every look" in " ".join(repr(actual).split())


def test_anytime_accumulator_rejects_what_theorem_does_not_cover(rng):
    accumulator = accumulate_rows(rng.normal(size=200), mw.Moments(1.0), 200)
    with pytest.raises(ValueError, match="unweighted"):
        accumulator.update([1.0], weights=[2.0])
    with pytest.raises(ValueError, match="cannot be merged"):
        mw.MeanAccumulator().merge(accumulator)
    with pytest.raises(ValueError, match="proved for confidence_level"):
        accumulator.result(confidence_level=0.9)
    with pytest.raises(ValueError, match="contradict total_variance"):
        accumulate_rows(rng.normal(size=2000), mw.Moments(0.3), 500).result()
