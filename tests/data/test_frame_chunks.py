"""Frames whose columns are stored in chunks."""

import pickle

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import meanwise as mw
from meanwise._data.blocks import FrameColumns
from meanwise._reduce.engines.registry import select_engine

ROW_COUNT = 40
VALUES = np.arange(4.0 * ROW_COUNT).reshape(-1, 4)
VALUES[::3, 1] = VALUES[5::7, 2] = np.nan
EDGES = st.integers(0, ROW_COUNT)


def build_frame(edges):
    columns = [VALUES[:, 0].copy()]
    for j, dtype in enumerate(("float64", "int16", "float32"), 1):
        array, edge = pa.array(VALUES[:, j], from_pandas=True).cast(dtype), edges[j - 1]
        columns.append(pa.chunked_array([array[:edge], array[edge:]]))
    return FrameColumns(columns)


@given(st.tuples(EDGES, EDGES, EDGES), st.integers(0, ROW_COUNT - 1), st.integers(1, ROW_COUNT))
def test_slice_reads_its_own_rows_through_an_inherited_table(edges, start, length):
    frame = build_frame(edges)
    select_engine(frame, True).take_rows(np.array([0]))
    expected = VALUES[start : start + length, 1:]

    part = frame[start : start + length, 1:]

    assert part.chunk_table is not None
    engine = select_engine(part, True)
    assert_array_equal(engine.take_rows(np.arange(len(expected))[::-1]), expected[::-1])
    assert_allclose(engine.compute_squared_norms(np.zeros(3), np.ones(3)), (expected**2).sum(1))


@pytest.mark.parametrize("row_index", [-1, ROW_COUNT])
def test_take_rows_rejects_an_index_out_of_range(row_index):
    with pytest.raises(IndexError, match="from 0 to 39"):
        select_engine(build_frame([7] * 3), True).take_rows(np.array([row_index]))


def test_pickled_frame_holds_no_addresses():
    frame = build_frame([7] * 3)
    select_engine(frame, True).take_rows(np.array([0]))

    assert pickle.loads(pickle.dumps(frame)).chunk_table is None


def test_mean_does_not_rechunk_a_polars_frame():
    frame = pl.concat([pl.DataFrame({"a": [1.0, 2.0], "b": [3, 4]})] * 3, rechunk=False)

    mw.mean(frame)

    assert frame.n_chunks("all") == [3, 3]


@pytest.mark.parametrize("has_null", [False, True])
@pytest.mark.parametrize("other_dtype", [pl.Float32, pl.Int8, pl.UInt32, pl.Int64])
def test_small_polars_frame_of_mixed_types_is_read_exactly(other_dtype, has_null):
    large = 2**24 + 1  # float32 cannot represent it.
    columns = {"a": [large, large, None if has_null else large], "b": [1, 1, 1]}
    frame = pl.DataFrame(columns, schema={"a": pl.Int32, "b": other_dtype})

    assert mw.mean(frame, nan_policy="omit").estimate.tolist() == [large, 1]
