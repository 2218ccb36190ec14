"""Keys that other group-by implementations have merged, split or mislabeled."""

import datetime

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import meanwise as mw

LARGE = 2**62
# Both are 01:30 local time, on each side of the end of daylight saving time.
REPEATED_HOUR = pd.to_datetime(["2021-11-07 05:30Z", "2021-11-07 06:30Z"]).tz_convert("US/Eastern")
KEYS = {
    "large integers": pd.array([LARGE, LARGE + 1, None], dtype="Int64"),
    "unsigned integers": pd.array([2**64 - 2, 2**64 - 1, None], dtype="UInt64"),
    "nanoseconds": pd.to_datetime([10**18, 10**18 + 1, None]).array,
    "repeated hour": REPEATED_HOUR.append(pd.DatetimeIndex([None], tz="US/Eastern")).array,
    "dates": np.array([datetime.date(2020, 1, 4), datetime.date(2020, 1, 5), None]),
    "booleans": pd.array([False, True, None], dtype="boolean"),
}
CONTAINERS = ["pandas", "polars", "arrow", "dask", "parquet"]


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("key_type", KEYS)
@pytest.mark.parametrize("by", ["key", ["key", "site"]])
def test_adjacent_keys_stay_apart_and_nulls_are_omitted(key_type, container, by, tmp_path):
    frame = pd.DataFrame({"key": KEYS[key_type].take([1, 1, 2, 2, 0, 1]), "x": np.arange(6.0)})
    frame = frame if by == "key" else frame.assign(site="a")
    frame.to_parquet(tmp_path / "rows.parquet")
    with dask.config.set({"dataframe.convert-string": False}):
        x = {
            "pandas": frame,
            "polars": pl.from_pandas(frame),
            "arrow": pa.table(frame),
            "dask": dd.from_pandas(frame, npartitions=3),
            "parquet": tmp_path / "rows.parquet",
        }[container]

        result = mw.group_means(x, by=by, nan_policy="omit")

    assert np.ravel(result.n).tolist() == [1, 3]
    assert np.ravel(result.sample_mean).tolist() == pytest.approx([4, 2])
    assert result.n_omitted == 2


def test_dask_frame_is_grouped_by_periods():
    months = pd.PeriodIndex(["2020-03", "2020-03", "2020-04", "2020-01"], freq="M")
    frame = dd.from_pandas(pd.DataFrame({"month": months, "x": [1.0, 3, 5, 7]}), npartitions=2)

    result = mw.group_means(frame, by="month")

    assert list(map(str, result.groups)) == ["2020-01", "2020-03", "2020-04"]
    assert np.ravel(result.sample_mean).tolist() == [7, 2, 5]


def test_filtered_dask_frame_rejects_an_unfiltered_key():
    frame = dd.from_pandas(pd.DataFrame({"key": [*"abab"], "x": [-1.0, 2, 3, -4]}), npartitions=2)

    with pytest.raises(ValueError, match="labels of by do not match"):
        mw.group_means(frame[frame.x > 0][["x"]], by=frame.key)


def test_dask_partition_without_rows_or_columns_is_skipped():
    parts = [pd.DataFrame({"key": [*"ab"], "x": [1.0, 2]}), pd.DataFrame()]
    frame = dd.from_delayed([*map(dask.delayed, parts)], meta=parts[0], verify_meta=False)

    assert np.ravel(mw.group_means(frame, by="key").sample_mean).tolist() == [1, 2]


def test_dask_series_from_one_parquet_file_keep_their_own_columns(tmp_path):
    for part in range(4):
        frame = pd.DataFrame({"key": [part % 2] * 2, "x": [part, part + 2.0], "text": "t"})
        frame.to_parquet(tmp_path / f"{part}.parquet")
    frame = dd.read_parquet(tmp_path)

    assert np.ravel(mw.group_means(frame.x, by=frame.key).sample_mean).tolist() == [2, 3]


def test_unsupported_grouper_is_rejected():
    frame = pd.DataFrame({"time": pd.date_range("2020", periods=4), "x": np.arange(4.0)})

    with pytest.raises(TypeError, match="by is"):
        mw.group_means(frame, by=pd.Grouper(key="time", freq="2D"))
