"""Every source yields the same rows, weights and labels, whatever its container."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import meanwise as mw
from meanwise._data.sources.registry import open_source
from meanwise._errors import MissingValueError

FRAME = pd.DataFrame(
    {
        "region": ["n", "s", "n", "s", "n", "n"],
        "shop": [10, 9, 9, 9, 10, 9],
        "x": [1.0, 10.0, 3.0, 20.0, 2.0, 5.0],
    }
)


@pytest.fixture(params=["pandas", "polars", "lazy", "dask", "csv", "parquet"])
def convert_frame(request, tmp_path):
    def write_file(frame):
        path = tmp_path / f"rows.{request.param}"
        getattr(frame, f"to_{request.param}")(path, index=False)
        return mw.scan(path)

    return {
        "pandas": lambda frame: frame,
        "polars": pl.from_pandas,
        "lazy": lambda frame: pl.from_pandas(frame).lazy(),
        "dask": lambda frame: dd.from_pandas(frame, npartitions=3),
    }.get(request.param, write_file)


def list_groups(result):
    means = np.ravel(result.sample_mean).round(9)
    return list(zip(result.groups.tolist(), np.ravel(result.n), means, strict=True))


def test_several_grouping_columns_give_sorted_tuples(convert_frame):
    result = mw.group_means(convert_frame(FRAME), by=["region", "shop"])

    assert list_groups(result) == [(("n", 9), 2, 4), (("n", 10), 2, 1.5), (("s", 9), 2, 15)]


def test_misspelled_grouping_column_is_named(convert_frame):
    with pytest.raises(ValueError, match="'shpo'"):
        mw.group_means(convert_frame(FRAME), by=["region", "shpo"])


def test_missing_weight_follows_nan_policy(convert_frame):
    frame = convert_frame(pd.DataFrame({"x": [1.0, 2, 4, 100], "w": [1.0, 1, 2, np.nan]}))

    result = mw.mean(frame, weights="w", nan_policy="omit")

    assert (result.n, result.n_omitted) == (3, 1)
    assert_allclose(result.sample_mean, 11 / 4)
    with pytest.raises(MissingValueError, match="weights has NaN in 1 of its rows"):
        mw.mean(frame, weights="w")


def test_row_with_missing_value_and_label_is_omitted_once():
    result = mw.group_means([1.0, np.nan, 3, 4], by=["a", None, "a", None], nan_policy="omit")

    assert result.n_omitted == 2


def test_pandas_weights_and_labels_are_aligned_by_index():
    weights = pd.Series([1.0, 0, 0, 3, 0, 0])

    assert_allclose(mw.mean(FRAME.x, weights=weights[::-1]).sample_mean, 61 / 4)
    assert list_groups(mw.group_means(FRAME.x, by=FRAME.region[::-1])) == [
        ("n", 4, 2.75),
        ("s", 2, 15),
    ]


@pytest.mark.parametrize(
    "function", [mw.mean, lambda x: mw.shrink(x, se=1), lambda x: mw.regress([[1], [2], [4]], x)]
)
def test_every_function_rejects_numeric_strings_and_missing_values(function):
    with pytest.raises(TypeError, match="not a real number"):
        function(np.array(["1", "2", "3"], dtype=object))
    with pytest.raises(MissingValueError):
        function([1.0, np.ma.masked, 3.0])


def test_dask_partitions_with_different_categories_are_grouped_by_label():
    def build_partition(labels):
        return pd.DataFrame({"g": pd.Categorical(list(labels)), "x": [*map(ord, labels)]})

    frame = dd.from_map(build_partition, ["ab", "bcdef", "f"])

    expected = [(label, 2 if label in "bf" else 1, ord(label)) for label in "abcdef"]
    assert list_groups(mw.group_means(frame, by="g")) == expected


def test_dask_groups_keep_the_declared_order_of_categories():
    frame = FRAME[["x"]].assign(g=pd.Categorical(list("llmmhh"), categories=list("lmh")))

    assert mw.group_means(dd.from_pandas(frame, 3), by="g").groups.tolist() == list("lmh")


def test_categorized_dask_frame_is_grouped():
    frame = dd.from_pandas(FRAME[["region", "x"]], npartitions=2).categorize()

    for x, by in [(frame, "region"), (frame[["x"]], frame["region"])]:
        assert list_groups(mw.group_means(x, by=by)) == [("n", 4, 2.75), ("s", 2, 15)]


def test_dask_task_keys_differ_between_calls_under_delayed_pure():
    keys = []

    def record_keys(graph, requested_keys, **options):
        keys.append(str(requested_keys))
        return dask.get(graph, requested_keys, **options)

    with dask.config.set(delayed_pure=True, scheduler=record_keys):
        for chunk_size in (25, 100):
            for threshold in (1, 2):
                mw.clipped_mean(da.full(100, 50.0, chunks=chunk_size), threshold=threshold)

    assert len(set(keys)) == len(keys) == 4


def test_dask_array_with_unknown_chunk_sizes_is_reduced_without_modification():
    values = da.from_array(np.arange(20.0).reshape(10, 2), chunks=(5, 2))
    filtered = values[values[:, 0] >= 8]

    assert_allclose(mw.mean(filtered, axis=None).sample_mean, 13.5)
    assert_allclose(mw.mean(filtered, weights=filtered[:, 0] < 11).sample_mean, [9, 10])
    assert mw.group_means(filtered, by=list("aabbbb")).n.tolist() == [2, 4]
    assert np.isnan(filtered.shape[0])


@pytest.mark.parametrize("convert", [np.asarray, da.from_array])
def test_xarray_is_read_as_its_values(convert):
    values = xr.DataArray(convert(np.arange(12.0).reshape(6, 2)), dims=["row", "column"])

    assert_allclose(mw.mean(values, weights=xr.ones_like(values[:, 0])).sample_mean, [5, 6])


@pytest.mark.parametrize("index", [-1, 3, 2**30])
def test_sparse_index_outside_the_shape_is_rejected(index):
    matrix = sparse.csr_array(np.eye(3))
    matrix.indices[1] = index

    with pytest.raises(ValueError, match="outside its shape"):
        mw.mean(matrix)


def test_file_rejects_in_memory_weights_of_another_length(tmp_path):
    FRAME[["x"]].to_csv(tmp_path / "rows.csv", index=False)

    for length in (5, 7):
        with pytest.raises(ValueError, match=f"weights has length {length}, but x has 6 rows"):
            mw.mean(tmp_path / "rows.csv", weights=np.ones(length))


def test_writing_to_a_pandas_field_does_not_change_derived_values():
    result = mw.mean(FRAME[["shop", "x"]])
    expected = np.array(result.interval())

    result.estimate[:] *= 100

    assert_array_equal(result.interval(), expected)


@pytest.mark.parametrize("max_bytes", [0, 2**25])
def test_small_file_is_read_once_for_all_passes(tmp_path, monkeypatch, max_bytes):
    monkeypatch.setattr("meanwise._data.sources.file.MAX_RETAINED_BYTES", max_bytes)
    (path := tmp_path / "values.csv").write_text("a\n1\n2\n7\n")
    table, offsets = mw.scan(path), []
    table.on_progress = lambda offset, _: offsets.append(offset)
    source = open_source(table)

    for _ in range(2):
        assert source.map_reduce(lambda block: block.values.shape[0], int.__add__) == 3

    assert len(offsets) == (1 if max_bytes else 2)


@pytest.mark.parametrize("second_type", ["Int8", "Int64", "string"])
def test_integer_labels_match_across_parquet_files(tmp_path, second_type):
    for name, dtype in (("a", "Int32"), ("b", second_type)):
        labels = pd.Series([10, 9, None, 10], dtype="Int64").astype(dtype)
        pd.DataFrame({"k": labels, "x": [1.0, 2, 4, 3]}).to_parquet(tmp_path / f"{name}.parquet")

    result = mw.group_means(tmp_path, by="k", nan_policy="omit")

    assert result.to_frame()["n"].to_dict() == {(9, "x"): 2, (10, "x"): 4}
    assert mw.scan(tmp_path).to_arrow(["x"], ["k"])["k"].to_pylist() == ["10", "9", None, "10"] * 2
