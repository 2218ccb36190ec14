"""Uncommon containers are read correctly, or rejected with the remedy."""

from decimal import Decimal

import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import meanwise as mw

ROWS = np.array([[1.0, 2.0], [3.0, 8.0], [5.0, 2.0]])
WITH_MISSING_ROW = [*ROWS.tolist(), None]
FORMS = {
    "masked rows": [*map(np.ma.array, ROWS), np.ma.array([1, 1e9], mask=[0, 1])],
    "pandas' NA": [*ROWS.tolist(), [1, pd.NA]],
    "float8": ROWS.astype(ml_dtypes.float8_e4m3fn),
    "mixed objects": pd.DataFrame({"a": [True, Decimal(3), 5.0], "b": ROWS[:, 1]}),
    "128-bit integers": pl.DataFrame(ROWS, orient="row").cast(pl.Int128),
    "polars arrays": pl.Series(WITH_MISSING_ROW, dtype=pl.Array(pl.Float32, 2)),
    "arrow lists": pa.chunked_array([[[9.0, 9.0], ROWS[0]], WITH_MISSING_ROW[1:]])[1:],
    "pandas arrays": pd.Series([None, *ROWS]),
    "pandas tuples": pd.Series([*map(tuple, ROWS)]),
}


@pytest.mark.parametrize("x", FORMS.values(), ids=FORMS)
def test_mean_reads_rows_and_omits_missing_ones(x):
    r = mw.mean(x, nan_policy="omit")
    assert r.n == 3
    assert_allclose(np.asarray(r.sample_mean), [3, 4])


def test_tensors_that_numpy_cannot_view_are_read():
    torch = pytest.importorskip("torch")
    x = torch.tensor(ROWS)
    for form in (
        list(x.clone().requires_grad_()),
        list(x.bfloat16()),
        x.to(torch.float8_e4m3fn),
        torch.complex(x, -x).conj().imag,
    ):
        assert_allclose(np.asarray(mw.mean(form).sample_mean), [3, 4])


def test_integers_of_over_64_bits_are_numbers():
    assert mw.mean(pd.Series([10**20, 3 * 10**20])).sample_mean == pytest.approx(2e20)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        ([1, 10**400], {}, r"x\[1\] exceeds the largest float"),
        ({1, 2}, {}, "is a set"),
        (ROWS, {"axis": (0, 1)}, r"axis is \(0, 1\)"),
        (pl.Series("e", [[1], [1, 2]]), {}, "'e' is ragged.* from 1 to 2"),
        (pd.DataFrame({"e": list(ROWS)}), {}, "Pass that column alone"),
        (pl.DataFrame({"s": ["a"]}), {}, "'s' holds text"),
        (ROWS, {"moments": mw.Moments(100.0), "rng": -1}, "rng is -1"),
        (ROWS * 1e200, {"moments": mw.Moments(1.0)}, "over 1e40 times"),
    ],
)
def test_error_names_unreadable_input(x, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mw.mean(x, **options)
