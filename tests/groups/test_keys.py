"""The ways in which `by` can name or list the columns to group by."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import meanwise as mw

TABLE = pd.DataFrame({"x": [1.0, 3, 10, 20, 99], "a": list("ppppq"), "b": [2, 2, 1, 1, None]})
TWO_KEYS = {
    "names": (TABLE, ["a", "b"]),
    "an index of names": (TABLE, TABLE.columns[1:]),
    "numbers as names": (TABLE.set_axis([0, 1, 2], axis=1), [1, 2]),
    "index levels": (TABLE.set_index(["a", "b"]).x, ["a", "b"]),
    "a name and a column": (TABLE[["x", "a"]], ["a", TABLE.b]),
    "arrays": (TABLE.x.to_numpy(), [TABLE.a.to_numpy(), TABLE.b.to_numpy()]),
    "a frame": (TABLE.x, TABLE[["a", "b"]]),
    "tuples": (TABLE.x, list(zip(TABLE.a, TABLE.b, strict=True))),
    "a struct": (TABLE.x, pl.from_pandas(TABLE[["a", "b"]]).to_struct()),
}


@pytest.mark.parametrize(("x", "by"), TWO_KEYS.values(), ids=TWO_KEYS)
def test_several_keys_give_tuples_and_any_missing_key_omits_row(x, by):
    result = mw.group_means(x, by=by, nan_policy="omit")
    assert (result.groups.tolist(), result.n_omitted) == ([("p", 1), ("p", 2)], 1)
    assert_allclose(np.ravel(result.estimate), [15, 2])


def test_tuple_names_multilevel_column():
    table = pd.DataFrame({("m", "x"): TABLE.x, ("k", "a"): TABLE.a})
    assert mw.group_means(table, by=("k", "a")).n.to_dict() == {"p": 4, "q": 1}


@pytest.mark.parametrize(
    ("x", "by", "message"),
    [
        (TABLE, ["a", "typo"], "no column 'typo'"),
        (TABLE, ["a", "a"], "only once"),
        (TABLE[["x", "a", "a"]], "a", "2 columns named 'a'"),
        (TABLE.x, [TABLE.a, TABLE.a.rename("c").set_axis(range(1, 6))], "index|labels"),
    ],
)
def test_invalid_key_is_named(x, by, message):
    with pytest.raises(ValueError, match=message):
        mw.group_means(x, by=by)


def test_dask_retains_missing_labels_and_category_order():
    x = da.from_array(TABLE.x.to_numpy(), chunks=2)
    result = mw.group_means(x, by=["p", "p", np.nan, None, "q"], nan_policy="omit")
    assert (result.groups.tolist(), result.estimate.tolist()) == (["p", "q"], [2, 99])

    table = TABLE[["x", "a"]].astype({"a": pd.CategoricalDtype(["q", "unused", "p"])})
    lazy = dd.from_pandas(table, npartitions=3)
    for x, by in ((lazy, "a"), (lazy.x, lazy.a), (table.x, lazy.a)):
        assert list(mw.group_means(x, by=by).n.items()) == [("q", 1), ("p", 4)]


def test_tensors_serve_as_rows_and_as_labels():
    torch = pytest.importorskip("torch")
    x = torch.tensor([1.0, 3.0, 10.0, 20.0], requires_grad=True)
    labels = torch.tensor([0, 0, 1, 1])
    for by in (labels, list(labels), labels.bfloat16(), labels.double().requires_grad_()):
        assert torch.equal(mw.group_means(x, by=by).estimate, torch.tensor([2.0, 15.0]))
