"""Time of `group_means` with 10 groups on each container, over its own grouped mean.

python benchmarks/groups_containers.py [memory] [sparse] [files] [dask]

Arrays have no grouped mean, so the baseline there is a product with the groups' indicators.
"""

import sys
import tempfile
from pathlib import Path

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from common import measure_best_times, print_header, print_row
from scipy import sparse

import meanwise as mw

GROUP_COUNT = 10
rng = np.random.default_rng(0)


def time_container(name, x, by, compute_baseline):
    baseline, actual = measure_best_times(
        lambda: compute_baseline(x),
        lambda: mw.group_means(x, by=by, nan_policy="omit"),
        seconds=0.2,
    )
    print_row(name, 1e3 * baseline, actual / baseline)


def time_matrix(name, x):
    by = rng.integers(GROUP_COUNT, size=x.shape[0])

    def multiply_indicators(x):
        indicators = sparse.csc_array((np.ones(len(by)), by, np.arange(len(by) + 1)))
        return (indicators @ x) / np.bincount(by)[:, None]

    time_container(name, x, by, multiply_indicators)


def generate_frame(row_count):
    values = pd.DataFrame(rng.lognormal(0, 1.5, (row_count, 10))).add_prefix("x")
    return values.assign(by=rng.integers(GROUP_COUNT, size=row_count))


def time_frames(name, frame):
    time_container(f"pandas, {name}", frame, "by", lambda x: x.groupby("by").mean())
    frame = pl.from_pandas(frame)
    time_container(f"polars, {name}", frame, "by", lambda x: x.group_by("by").mean())
    table = pa.Table.from_batches(frame.to_arrow().to_batches(50_000))
    means = [(column, "mean") for column in table.column_names[:-1]]
    time_container(
        f"Arrow in chunks, {name}", table, "by", lambda x: x.group_by("by").aggregate(means)
    )


def print_memory():
    frame = generate_frame(2_000_000)
    values = np.ascontiguousarray(frame.drop(columns="by"))
    time_matrix("float64, C order", values)
    time_matrix("float64, Fortran order", np.asfortranarray(values))
    time_matrix("float32", values.astype(np.float32))
    time_frames("float64", frame)
    frame.loc[::100, "x3"] = np.nan
    dtypes = {"x0": "float32", "x1": "int64", "x2": "int32", "x3": "Float64"}
    time_frames("mixed with nulls", frame.astype(dtypes))


def print_sparse():
    for row_count, column_count, density in [(1_000_000, 100, 0.05), (200_000, 10_000, 0.001)]:
        x = sparse.random_array((row_count, column_count), density=density, format="csr", rng=rng)
        x.data = rng.lognormal(0, 1.5, x.nnz)
        time_matrix(f"CSR, {row_count:,} x {column_count:,}, {density:.1%} stored", x)


def print_files():
    frame = pl.from_pandas(generate_frame(1_000_000))
    means = ", ".join(f"avg({name})" for name in frame.columns[:-1])
    with tempfile.TemporaryDirectory() as directory:
        for name, write in (("Parquet", frame.write_parquet), ("CSV", frame.write_csv)):
            write(path := Path(directory, f"rows.{name.lower()}"))
            time_container(
                f"{name}, beside DuckDB",
                path,
                "by",
                lambda path: duckdb.sql(f"select {means} from '{path}' group by \"by\"").fetchall(),
            )


def print_dask():
    frame = dd.from_pandas(generate_frame(4_000_000), npartitions=8)
    time_container("Dask frame", frame, "by", lambda x: x.groupby("by").mean().compute())


PARTS = {"memory": print_memory, "sparse": print_sparse, "files": print_files, "dask": print_dask}

if __name__ == "__main__":
    print_header("input", "own grouped mean, ms", "`group_means`")
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
