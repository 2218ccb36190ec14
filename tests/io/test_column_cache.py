"""The cache from which the command reads each column without its missing values."""

import numpy as np
import pyarrow as pa
import pytest

from meanwise._io.column_cache import ColumnCache, compute_missing_mask, has_infinity
from meanwise._io.columns import ColumnKind


@pytest.mark.parametrize("batch_values", [1, 1000])
def test_each_column_omits_only_its_missing_rows(monkeypatch, batch_values):
    monkeypatch.setattr("meanwise._io.column_cache.BATCH_VALUES", batch_values)
    columns = {
        "x": [1.0, None, 3.0, np.nan, 5.0],
        "y": [6.0, np.nan, 8.0, None, 9.0],
        "z": [None, 2.0, 4.0, None, 7.0],
        "covariate": [None, 1.0, 2.0, 3.0, 4.0],
        "arm": list("abcde"),
    }
    batch = pa.record_batch(columns)
    cache = ColumnCache([batch[:3], batch[3:3], batch[3:]], ["x", "y", "z"], "sales")
    table = cache.to_table()

    actual = table.to_arrow(["x", "y", "covariate"], ["arm"]).to_pydict()

    assert actual == {"x": [1, 3, 5], "y": [6, 8, 9], "covariate": [None, 2, 4], "arm": list("ace")}
    assert table.to_arrow(["z"]).to_pydict() == {"z": [2, 4, 7]}
    assert cache.group_columns_by_missing_pattern() == [["x", "y"], ["z"]]
    assert cache.find_missing_rows("z").tolist() == [0, 3]
    assert cache.used_row_count == 4
    assert table.get_column_kind("arm") is ColumnKind.TEXT


def test_values_under_nulls_are_ignored_in_a_slice():
    values = np.array([np.inf, 1, np.inf, np.nan, 2])
    column = pa.array(values, mask=np.array([False, False, True, False, False]))

    assert compute_missing_mask(column[1:]).tolist() == [False, True, True, False]
    assert has_infinity(column)
    assert not has_infinity(column[1:])
