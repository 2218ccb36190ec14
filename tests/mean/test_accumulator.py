import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import meanwise as mw
from meanwise._mean import buffer


@pytest.fixture
def small_buffer(monkeypatch):
    monkeypatch.setattr(buffer, "MAX_BUFFER_VALUES", 1)


def test_merged_accumulators_match_mean(rng, small_buffer):
    x = rng.standard_t(2, (30_000, 3))
    left, right = mw.MeanAccumulator(), mw.MeanAccumulator()
    batch = np.empty((100, 3))
    for start in range(0, len(x), 100):
        batch[:] = x[start : start + 100]  # A reused array must not change what was added.
        (left if start < 10_000 else right).update(batch)

    result = left.merge(pickle.loads(pickle.dumps(right))).result()

    expected = mw.mean(x)
    assert_allclose(result.interval(), expected.interval(), atol=1e-9)
    assert_array_equal(result.clipped_rows, expected.clipped_rows)
    assert right.result().n == 20_000


def test_accumulator_state_has_bounded_size(rng, small_buffer):
    accumulator, sizes = mw.MeanAccumulator(), []
    for k in range(150):
        accumulator.update(rng.pareto(1, (1000, 4)) * 1.2**k)
        sizes.append(len(pickle.dumps(accumulator)))

    assert max(sizes[100:]) < 1.2 * max(sizes[:50])


def test_invalid_batch_leaves_accumulator_unchanged():
    accumulator = (
        mw.MeanAccumulator().update(pd.DataFrame({"a": [1.0, 3.0], "b": [2.0, 2.0]})).update([])
    )

    with pytest.raises(ValueError, match="NaN"):
        accumulator.update([[1.0, np.nan]])
    with pytest.raises(ValueError, match=r"have \['b', 'a'\], but earlier ones had \['a', 'b'\]"):
        accumulator.update(pd.DataFrame({"b": [1.0], "a": [2.0]}))
    with pytest.raises(ValueError, match="3 columns"):
        accumulator.update([[1.0, 2.0, 3.0]])

    assert accumulator.result().estimate.to_dict() == {"a": 2, "b": 2}


def test_later_arrays_are_validated_like_the_first():
    accumulator = mw.MeanAccumulator().update(np.ones((8, 2))).update(np.full((2, 2), 6))

    with pytest.raises(ValueError, match="NaN or infinity in 1 of its rows"):
        accumulator.update(np.array([[1.0, 2.0], [np.inf, 0.0]]))
    with pytest.raises(ValueError, match="1 columns"):
        accumulator.update(np.ones((2, 1)))
    with pytest.raises(TypeError, match="complex"):
        accumulator.update(np.ones((2, 2), complex))

    assert accumulator.result().n == 10
    assert_allclose(accumulator.result().sample_mean, [2, 2])


def test_accumulator_accepts_batch_of_only_omitted_rows():
    accumulator = mw.MeanAccumulator(nan_policy="omit").update([np.nan]).update([1.0, 3.0])

    assert (accumulator.result().estimate, accumulator.result().n_omitted) == (2, 1)
    with pytest.raises(ValueError, match="no rows"):
        mw.MeanAccumulator().result()


def test_accumulator_excludes_outlier_in_initially_constant_column(rng, small_buffer):
    x = rng.normal(size=(20_000, 2))
    x[:10_000, 0], x[5, 0] = 0, 1e200
    accumulator = mw.MeanAccumulator()
    for batch in np.array_split(x, 40):
        accumulator.update(batch)

    assert_allclose(accumulator.result().interval(), mw.mean(x).interval(), atol=1e-6)


def test_accumulator_keeps_all_rows_under_concurrent_updates(rng, small_buffer):
    accumulator, batch = mw.MeanAccumulator(), rng.normal(size=(500, 3))

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(accumulator.update, [batch] * 100))

    assert accumulator.result().n == 50_000
    assert_allclose(accumulator.result().sample_mean, batch.mean(axis=0))


def test_accumulator_checks_columns_after_unnamed_first_batch():
    frame = pd.DataFrame({"clicks": [1.0, 3.0], "revenue": [100.0, 300.0]})
    accumulator = mw.MeanAccumulator().update(frame.to_numpy()).update(frame)

    with pytest.raises(ValueError, match="same order"):
        accumulator.merge(mw.MeanAccumulator().update(frame[["revenue", "clicks"]]))
    with pytest.raises(ValueError, match=r"shape \(3, 2\), but earlier ones had shape \(2, 3\)"):
        mw.MeanAccumulator().update(np.ones((1, 2, 3))).update(np.ones((1, 3, 2)))
    assert accumulator.result().estimate.to_dict() == {"clicks": 2, "revenue": 200}


def test_accumulator_does_not_pool_single_rows_silently():
    frame = pd.DataFrame({"clicks": [1.0, 2.0, 3.0], "revenue": [100.0, 200.0, 300.0]})

    with pytest.raises(ValueError, match=r"to_frame\(\).T"):
        mw.MeanAccumulator().update(frame.iloc[0]).update(frame.iloc[1])
    vectors = mw.MeanAccumulator().update([1.0, 100.0]).update([2.0, 200.0])
    assert "shape (1, 2)" in " ".join(repr(vectors.result()).split())
    rows = mw.MeanAccumulator().update(frame[:1]).update(frame.iloc[1]).update([3, 300], weights=1)
    assert rows.result().estimate.to_dict() == pytest.approx({"clicks": 2, "revenue": 200})


@pytest.mark.parametrize("row_count", [500, 20_000])
def test_accumulator_matches_weighted_mean(rng, small_buffer, row_count):
    x, weights = rng.standard_t(3, (row_count, 2)), rng.random(row_count)
    weights[:100], weights[200], weights[300] = 1, 0, np.nan
    accumulator = mw.MeanAccumulator(nan_policy="omit").update(x[:100])
    for start in range(100, row_count, 400):
        accumulator.update(x[start : start + 400], weights=weights[start : start + 400])

    actual, expected = accumulator.result(), mw.mean(x, weights=weights, nan_policy="omit")

    assert (actual.n, actual.n_omitted) == (row_count - 2, 1)
    assert_allclose(actual.sample_mean, expected.sample_mean)
    assert_allclose(actual.interval(), expected.interval(), atol=0.05 * expected.stderr.min())
