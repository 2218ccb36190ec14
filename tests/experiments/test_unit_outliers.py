"""With `unit`, the outlier rules apply to the rows before they apply to the units' sums."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import meanwise as mw

OPTIONS = {"by": "arm", "unit": "store", "metrics": ["y", "x"]}


@pytest.fixture
def table(rng):
    """Stores of 1 to 800 rows, in random order, whose sums reach 16,000."""
    store = rng.permutation(np.repeat(np.arange(120), np.geomspace(1, 800, 120).astype(int)))
    y, x = rng.uniform(10, 30, (2, len(store)))
    return pd.DataFrame({"store": store, "arm": store % 2, "region": store % 3, "y": y, "x": x})


def accumulate_batches(table, **options):
    accumulator = mw.ComparisonAccumulator(**options)
    for start in range(0, len(table), 2000):
        accumulator.update(table[start : start + 2000])
    return accumulator.result()


ANALYSES = {
    "frame": mw.compare_arms,
    "dask": lambda table, **options: mw.compare_arms(dd.from_pandas(table, 4), **options),
    "accumulator": accumulate_batches,
}


@pytest.mark.parametrize(
    ("analysis", "code", "code_count"),
    [("frame", 999, 1), ("frame", 9999, 300), ("dask", -1e300, 300), ("accumulator", 9999, 300)],
)
def test_codes_within_units_give_the_result_of_the_other_rows(
    rng, table, analysis, code, code_count
):
    rows = np.sort(rng.choice(len(table), code_count, replace=False))
    expected, unchanged = (mw.compare_arms(t, **OPTIONS) for t in (table.drop(rows), table))
    table.loc[rows, "y"] = code
    complete = mw.compare_arms(table, contamination=0, **OPTIONS)

    actual = ANALYSES[analysis](table, **OPTIONS)

    for name in ("estimate", "stderr", "pvalue"):
        assert_allclose(getattr(actual, name).y, getattr(expected, name).y, rtol=1e-9)
        assert_allclose(getattr(actual, name).x, getattr(unchanged, name).x, rtol=1e-9)
    assert_allclose(actual.pvalue_with_outliers, complete.pvalue, rtol=1e-9)
    assert_allclose(actual.sample_difference, complete.sample_difference, rtol=1e-9)
    assert_array_equal(actual.outlier_rows, rows)
    assert actual.n_outliers.to_numpy().tolist() == [[code_count, 0]]
    assert f"Rows excluded as outliers: {code_count} for y." in repr(actual)


def test_unit_of_only_codes_is_absent(table):
    is_corrupt = table.store.isin([0, 30])
    options = {**OPTIONS, "metrics": ["r"], "ratios": {"r": ("y", "x")}, "weights": "weight"}
    table["weight"] = 1 + table.index % 2
    expected = mw.compare_arms(table[~is_corrupt], **options)
    table.loc[is_corrupt, "x"] = 9999

    actual = mw.compare_arms(table, **options)

    assert_allclose(actual.interval(), expected.interval(), rtol=1e-9)
    assert (actual.n_control, actual.n_outliers.r.item()) == (60, is_corrupt.sum())


def test_segment_on_another_scale_keeps_its_rows(table):
    table["region"] = table.store < 60
    table.loc[table.region, "y"] *= 1000
    expected = mw.compare_arms(table[table.region], **OPTIONS)

    actual = mw.compare_arms(table, segments="region", **OPTIONS).segment_comparison

    assert_allclose(actual.estimate.iloc[1], expected.estimate.iloc[0])


def test_plan_excludes_codes_within_units(table):
    options = {"metrics": ["y"], "unit": "store", "effect": 0.1}
    expected = mw.plan_experiment(table[50:], **options)
    table.loc[:49, "y"] = 9999

    assert mw.plan_experiment(table, **options).n_units == expected.n_units


def test_accumulator_does_not_keep_the_rows_of_units(rng):
    accumulator, store = mw.ComparisonAccumulator(by="arm", unit="store"), np.arange(100_000) % 20

    for _ in range(4):
        accumulator.update(
            pd.DataFrame({"store": store, "arm": store % 2, "y": rng.random(100_000)})
        )

    assert len(pickle.dumps(accumulator)) < 50_000


def test_covariates_are_averaged_over_the_remaining_rows(table):
    options = {"by": "arm", "unit": "store", "metrics": ["y"], "covariates": ["x"]}
    expected = mw.compare_arms(table[200:], **options)
    table.loc[:199, "y"] = 9999

    assert_allclose(mw.compare_arms(table, **options).interval(), expected.interval(), rtol=1e-9)


@pytest.mark.parametrize("first_format", ["parquet", "frame"])
def test_accumulator_matches_integer_labels_with_those_of_a_csv_file(rng, tmp_path, first_format):
    store = np.arange(400) % 40
    frame = pd.DataFrame(
        {"store": store, "arm": store % 2, "region": store // 20, "y": rng.random(400)}
    )
    options = {"by": "arm", "unit": "store", "segments": "region", "metrics": ["y"]}
    frame[:200].to_parquet(parquet_path := tmp_path / "first.parquet")
    frame[200:].to_csv(csv_path := tmp_path / "second.csv", index=False)

    accumulator = mw.ComparisonAccumulator(**options)
    accumulator.update(parquet_path if first_format == "parquet" else frame[:200]).update(csv_path)

    assert_allclose(accumulator.result().stderr, mw.compare_arms(frame, **options).stderr)
