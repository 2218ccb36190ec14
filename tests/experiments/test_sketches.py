"""Sketches give the results of the summaries, and decide most comparisons without them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

import meanwise as mw
from meanwise._experiments import batches
from meanwise._experiments.sketches import sketching
from meanwise._experiments.sketches.sketch import SketchedArm


def draw_column(rng, row_count):
    """Return values of a random family and density, often with some just past an outlier rule."""
    families = (
        rng.uniform(-1, 1, row_count),
        rng.pareto(1.5, row_count),
        rng.integers(2, size=row_count) * 1.0,
        10.0 ** rng.integers(-2, 3, row_count),
    )
    values = families[rng.integers(4)] * (rng.random(row_count) < rng.choice([0.02, 0.1, 0.4, 1]))
    count = rng.choice([0, 0, 1, 2, 3, 5, row_count // 4])
    ratio = rng.choice([4.5, 11, 31, -31, 210, 2.0**64])
    values[rng.permutation(row_count)[:count]] = ratio * (np.abs(values).max() or 1)
    return values * rng.choice([1, 1.4, 1e-200, 1e200], p=[0.5, 0.4, 0.05, 0.05])


def draw_arms(rng, row_counts, metric_count):
    return [np.array([draw_column(rng, n) for _ in range(metric_count)]).T for n in row_counts]


def compare_summaries(treatment, control, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sketching, "MIN_ROWS", np.inf)
        patch.setenv("MEANWISE_KERNELS", "never")
        return mw.compare(treatment, control, **options)


def assert_same_result(actual, expected):
    assert_array_equal(actual.n_outliers, expected.n_outliers)
    assert_array_equal(actual.outlier_rows, expected.outlier_rows)
    assert_allclose(actual.stderr, expected.stderr, rtol=1e-9)
    assert_allclose(actual.pvalue, expected.pvalue, rtol=1e-7)
    assert_allclose(actual.pvalue_with_outliers, expected.pvalue_with_outliers, rtol=1e-7)
    assert_array_equal(
        *(each._findings.results.contrast.dominant_row for each in (actual, expected))
    )


@pytest.fixture
def summarized_metrics(monkeypatch):
    """The indices of the metrics that were summarized after all, once per arm."""
    indices, summarize_metrics = [], SketchedArm.summarize_metrics

    def record_metrics(arm, metrics):
        indices.extend(metrics)
        return summarize_metrics(arm, metrics)

    monkeypatch.setattr(SketchedArm, "summarize_metrics", record_metrics)
    return indices


@pytest.fixture
def _sketch_kernels(monkeypatch):
    """Compile the kernels of the sketches, and no others."""
    monkeypatch.setattr(sketching, "should_use_kernels", lambda *_: True)


@settings(max_examples=30)
@given(st.integers(0, 10**6), st.integers(4, 150), st.integers(4, 150))
def test_one_metric_matches_its_summaries(seed, treatment_count, control_count):
    arms = [
        arm[:, 0]
        for arm in draw_arms(np.random.default_rng(seed), (treatment_count, control_count), 1)
    ]

    assert_same_result(mw.compare(*arms), compare_summaries(*arms))


@pytest.mark.parametrize(
    ("row_counts", "options"),
    [((5, 11), {}), ((120, 120), {}), ((20, 300), {"contamination": 0, "alternative": "less"})],
)
def test_sorted_sketches_match_summaries(rng, row_counts, options, monkeypatch):
    monkeypatch.setattr(batches, "SKETCHES_PER_BATCH", 200)  # The last batch has one metric.
    arms = draw_arms(rng, row_counts, 401)

    assert_same_result(mw.compare(*arms, **options), compare_summaries(*arms, **options))


@pytest.mark.usefixtures("_sketch_kernels")
@pytest.mark.parametrize("container", [np.ascontiguousarray, np.asfortranarray, sparse.csr_array])
def test_compiled_sketches_match_summaries(rng, container):
    arms = draw_arms(rng, (101, 250), 800)
    arms[0][7, 300], arms[1][9, 5] = np.nan, -np.inf

    actual = mw.compare(*map(container, arms), nan_policy="omit")

    assert actual.n_omitted == 2
    assert_same_result(actual, compare_summaries(*arms, nan_policy="omit"))


@pytest.mark.usefixtures("_sketch_kernels")
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_compiled_sketches_see_the_smallest_gap_at_every_scale(container):
    column = np.concatenate([np.linspace(0.1, 1, 30), [30.5] * 5, np.zeros(200)])
    values = column[:, None] * np.geomspace(1, 2, 64)

    assert_array_equal(mw.compare(container(values), container(values)).n_outliers, 10)


@pytest.mark.usefixtures("_sketch_kernels")
def test_dense_sketch_sees_a_gap_from_a_center_that_is_not_the_median():
    column = np.resize([1, -1, 0, -0.5, 0, 1, 0, 0.5, 0, 1], 461)
    column[[2, 4, 6, 12, 14]] = 30.5
    # The sample is every tenth row, and from there the largest distances are 2 and 29.5.
    values = column[:, None] * np.geomspace(1, 2, 64)

    assert_array_equal(mw.compare(values, values).n_outliers, 10)


@pytest.mark.usefixtures("_sketch_kernels")
@pytest.mark.parametrize(("container", "density"), [(np.asarray, 1), (sparse.csr_array, 0.1)])
def test_compiled_sketches_decide_clean_metrics(rng, container, density, summarized_metrics):
    values = rng.exponential(size=(900, 200)) * (rng.random((900, 200)) < density)
    labels = np.arange(900) % 3
    expected = stats.ttest_ind(values[labels == 2], values[labels == 0], equal_var=False)

    result = mw.compare_arms(container(values), by=labels)

    assert len(set(summarized_metrics)) < 10
    assert_allclose(result.estimate[1] / result.stderr[1], expected.statistic, rtol=1e-9)


@pytest.mark.parametrize("density", [0.05, 1])
@pytest.mark.parametrize("row_counts", [(20, 20), (30, 3000)])
def test_sorted_sketches_decide_clean_metrics(rng, density, row_counts, summarized_metrics):
    arms = [rng.lognormal(size=(n, 50)) * (rng.random((n, 50)) < density) for n in row_counts]

    mw.compare(*arms)

    assert len(set(summarized_metrics)) < 25
