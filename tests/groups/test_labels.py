import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import meanwise as mw

DAYS = [datetime.date(2020, 1, day) for day in (9, 3, 9)]
# Each has the pattern (second, first, second, missing).
WITH_MISSING = {
    "list": ["b", "a", "b", None],
    "mixed list": [1, "a", 1, float("nan")],
    "tuples": [("b", 1), ("a", 2), ("b", 1), None],
    "floats": np.array([0.0, -1.5, -0.0, np.nan]),
    "dates": np.array([*DAYS, None], "datetime64[D]"),
    "masked": np.ma.array([5, 4, 5, 9], mask=[0, 0, 0, 1]),
    "objects": np.array(["b", "a", "b", pd.NA], object),
    "pandas text": pd.Series(["b", "a", "b", None]),
    "pandas objects": pd.Series([1, "a", 1, None]),
    "pandas nullable": pd.Series([2**60 + 1, 2**60, 2**60 + 1, None], dtype="Int64"),
    "pandas categories": pd.Categorical(["high", "low", "high", None], ["low", "unused", "high"]),
    "pandas categorical series": pd.Series(pd.Categorical(["a", "z", "a", None], ["z", "a"])),
    "pandas times": pd.Series(pd.to_datetime([*DAYS, None], utc=True)),
    "polars text": pl.Series(["b", "a", "b", None]),
    "polars categories": pl.Series(["b", "a", "b", None], dtype=pl.Categorical),
    "polars enum": pl.Series(["a", "z", "a", None], dtype=pl.Enum(["z", "unused", "a"])),
    "polars booleans": pl.Series([True, False, True, None]),
    "arrow integers": pa.chunked_array([[7, 3], [7, None]]),
    "arrow floats": pa.array([2.0, 1.0, 2.0, np.nan]),
    "pandas dictionary": pd.Series(
        pd.arrays.ArrowExtensionArray(pa.array(["b", "a", "b", None]).dictionary_encode())
    ),
    "polars 128 bits": pl.Series([2**100 + 1, 2**100, 2**100 + 1, None], dtype=pl.Int128),
    "arrow dates": pa.array([*DAYS, None]),
}


@pytest.mark.parametrize("by", WITH_MISSING.values(), ids=WITH_MISSING)
def test_labels_are_ordered_and_missing_ones_omitted(by):
    result = mw.group_means([1.0, 10.0, 3.0, 99.0], by=by, nan_policy="omit")
    assert (result.estimate.tolist(), result.n_omitted) == ([10, 2], 1)
    assert list(result.groups) == [getattr(by[i], "as_py", lambda i=i: by[i])() for i in (1, 0)]


@pytest.mark.parametrize("n", [50, 30_000])
@pytest.mark.parametrize(
    "labels",
    [
        np.array([-128, 0, 127], np.int8),
        np.array([0, 2**63, 2**64 - 1], np.uint64),
        np.array([-(2**63), 5, 2**63 - 1]),
        np.array([False, True]),
        np.array([-1.0, 0.5, np.inf], np.float32),
        np.array(["", "a", "été"]),
        np.array([b"a", b"bc"]),
        np.array(["2020", "2021"], "datetime64[s]"),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_array_labels_round_trip(rng, labels, n):
    codes = rng.integers(len(labels), size=2 * n)
    result = mw.group_means(codes[::2], by=labels[codes][::2])
    np.testing.assert_array_equal(result.groups, labels, strict=True)
    assert result.estimate.tolist() == list(range(len(labels)))


@pytest.mark.parametrize("extra_label", ["é", "\ud800", 7])
def test_many_distinct_strings_have_python_order(extra_label):
    labels = [extra_label, *map(str, range(25_000)), None]
    result = mw.group_means(np.arange(len(labels)), by=labels, nan_policy="omit")
    assert result.groups.tolist() == sorted(labels[:-1], key=repr if extra_label == 7 else None)
    assert [labels[int(i)] for i in result.estimate] == result.groups.tolist()


@pytest.mark.parametrize("dtype", ["float16", ">i4"])
def test_labels_that_pandas_cannot_index_are_widened(dtype):
    result = mw.group_means(pd.Series([1.0, 3.0, 8.0]), by=np.array([5, 5, 2], dtype))
    assert result.to_frame()["estimate"].to_dict() == {2: 8, 5: 2}
