import mpmath
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_allclose
from scipy import sparse

import meanwise as mw


def compute_by_definition(rows, threshold, center):
    """Section 2 of the paper, at 40 digits."""
    with mpmath.workdps(40):
        deviations = [mpmath.matrix(row.tolist()) - center for row in rows]
        clipped = [
            deviation * threshold / max(mpmath.norm(deviation), threshold)
            for deviation in deviations
        ]
        return [
            float(sum(deviation[j] for deviation in clipped) / len(rows) + center)
            for j in range(len(deviations[0]))
        ]


@given(
    arrays(float, array_shapes(min_dims=2, max_dims=2, max_side=19), elements=st.floats(-1e3, 1e3)),
    st.floats(1e-2, 1e4),
    st.floats(-10, 10),
    st.sampled_from("CF"),
)
def test_clipped_mean_matches_definition(rows, threshold, center, order):
    result = mw.clipped_mean(np.asarray(rows, order=order), threshold=threshold, center=center)

    assert_allclose(result.estimate, compute_by_definition(rows, threshold, center), atol=1e-11)


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame, sparse.csr_array])
@pytest.mark.parametrize("scale", [1.0, 1e6, 1e100, 1e300])
def test_clipped_mean_is_invariant_to_outlier_scale(container, scale):
    rows = np.array([[3 * scale, 4 * scale], [0.0, 1.0]])

    result = mw.clipped_mean(container(rows), threshold=2.5)

    assert_allclose(result.estimate, [0.75, 1.5], rtol=1e-14)
    assert (result.n, result.n_clipped) == (2, 1)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_norms_do_not_overflow_or_underflow(unit):
    result = mw.clipped_mean(unit * np.array([[3.0, 4.0], [0.0, 1.0]]), threshold=2.5 * unit)

    assert_allclose(result.estimate / unit, [0.75, 1.5], rtol=1e-14)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(1_100_000, 1), (170_003, 7), (1201, 1003), (9, 150_001)])
def test_clipped_mean_matches_formula_on_large_shapes(rng, shape, order):
    x = np.asarray(rng.standard_t(3, shape), np.float32, order=order)
    deviations = x.astype(float) - 0.25
    norms = np.linalg.norm(deviations, axis=1)
    threshold = 1.0001 * np.median(norms)

    result = mw.clipped_mean(x, threshold=threshold, center=0.25)

    clipped = deviations * (threshold / np.maximum(norms, threshold))[:, None]
    assert_allclose(result.estimate, clipped.mean(axis=0) + 0.25, atol=1e-12)
    assert result.n_clipped == (norms > threshold).sum()


def test_clipped_mean_keeps_precision_under_large_offset():
    result = mw.clipped_mean([[1e15 + 3, 4.0], [1e15, 1.0]], threshold=2.5, center=[1e15, 0.0])

    assert result.estimate.tolist() == [1e15 + 0.75, 1.5]


def test_labeled_center_is_matched_by_name():
    frame = pd.DataFrame({"a": [13.0, 10.0], "b": [4.0, 1.0]})

    result = mw.clipped_mean(frame, threshold=2.5, center=pd.Series({"b": 0.0, "a": 10.0}))

    assert result.estimate.to_dict() == pytest.approx({"a": 10.75, "b": 1.5})
    assert result.to_frame().index.tolist() == ["a", "b"]


def test_infinite_threshold_gives_sample_mean():
    assert mw.clipped_mean([1.0, 3e200], threshold=np.inf).estimate == pytest.approx(1.5e200)


def test_omitted_rows_are_counted():
    result = mw.clipped_mean([1.0, np.nan, 9.0, -np.inf], threshold=3, nan_policy="omit")

    assert (result.estimate, result.n, result.n_omitted) == (2, 2, 2)
    assert "Omitted 2" in repr(result)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": 0}, "threshold must be a number above 0"),
        ({"threshold": np.nan}, "threshold must be a number above 0"),
        ({"threshold": 1, "center": [1, 2, 3]}, "one for each of the 2 columns"),
        ({"threshold": 1, "center": np.inf}, "one finite number"),
        ({"threshold": 1, "center": pd.Series({"a": 0, "c": 0})}, "other labels"),
    ],
)
def test_clipped_mean_rejects_invalid_options(options, message):
    with pytest.raises(ValueError, match=message):
        mw.clipped_mean(pd.DataFrame({"a": [1.0], "b": [2.0]}), **options)
