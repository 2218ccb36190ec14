import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from meanwise._data.factorize import factorize_labels, merge_label_sets

SIGNED_ZEROS = [-0.0, 0.0, 1.0, -0.0]


@pytest.mark.parametrize(
    "convert",
    [
        list,
        np.array,
        pa.array,
        pl.Series,
        pd.Series,
        lambda values: pa.array(values).dictionary_encode(),
        lambda values: pd.Series(values, dtype="double[pyarrow]"),
        lambda values: pd.Series(values, dtype="Float64"),
    ],
)
@pytest.mark.parametrize("repeat_count", [1, 6000])
def test_signed_zeros_are_one_label(convert, repeat_count):
    codes, labels = factorize_labels(convert(SIGNED_ZEROS * repeat_count))

    assert codes.tolist() == [0, 0, 1, 0] * repeat_count
    assert repr(labels.tolist()) == "[0.0, 1.0]"


@pytest.mark.parametrize(("ordered", "expected"), [(False, ["a", "b"]), (True, ["b", "a"])])
def test_repeated_and_null_dictionary_values_are_merged(ordered, expected):
    column = pa.DictionaryArray.from_arrays([0, 1, 2, 3], ["b", "a", "b", None], ordered=ordered)

    codes, labels = factorize_labels(column)

    assert labels.tolist() == expected
    assert [[*expected, None][code] for code in codes] == ["b", "a", "b", None]


def test_label_sets_of_different_dtypes_merge_without_rounding():
    large = 2**53 + 1
    labels, indices = merge_label_sets([np.array([1.0]), np.array([1, large - 1, large])])

    assert labels.tolist() == [1, large - 1, large]
    assert [part.tolist() for part in indices] == [[0], [0, 1, 2]]


@pytest.mark.parametrize("rare_label", ["b", "rare", None])
def test_long_polars_strings_keep_a_label_that_occurs_once(rare_label):
    values = ["b", "a"] * 15_000
    values[7] = rare_label

    codes, labels = factorize_labels(pl.Series(values))

    assert labels.tolist() == sorted(set(values) - {None})
    assert np.append(labels, None)[codes].tolist() == values


def test_text_dictionary_with_repeated_null_and_unused_entries_is_sorted():
    column = pa.DictionaryArray.from_arrays([0, 1, 2, None, 4], ["b", None, "a", "c", "b"])

    codes, labels = factorize_labels(column)

    assert (codes.tolist(), labels.tolist()) == ([1, -1, 0, -1, 1], ["a", "b"])


def test_integer_label_that_occurs_only_in_the_last_row_is_kept():
    codes, labels = factorize_labels(np.array([0, 3] * 500 + [1]))

    assert (codes[-3:].tolist(), labels.tolist()) == ([0, 2, 1], [0, 1, 3])
