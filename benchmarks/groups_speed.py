"""Time of `group_means` beside pandas, polars and a one-hot matrix product.

python benchmarks/groups_speed.py [groups] [labels] [scale] [options] [vectors]
"""

import sys

import numpy as np
import pandas as pd
import polars as pl
from common import measure_best_times, print_header, print_row
from scipy import sparse

import meanwise as mw

MILLION = 1_000_000
rng = np.random.default_rng(0)


def time_groups(row_count, group_count, metric_count, label_kind="integer"):
    codes = rng.integers(group_count, size=row_count)
    names = np.array([f"segment {i}" for i in range(group_count)])
    by = {
        "integer": lambda: codes,
        "wide integer": lambda: codes * 1_000_003,
        "text": lambda: names[codes],
        "categorical": lambda: pd.Categorical.from_codes(codes, names),
    }[label_kind]()
    values = rng.lognormal(0, 1.5, (row_count, metric_count))
    frame = pd.DataFrame(values).add_prefix("x").assign(by=by)
    polars_frame, columns = pl.from_pandas(frame), pl.exclude("by")
    sem = (columns.std() / pl.len().sqrt()).name.suffix("_sem")
    pandas, polars, *times = measure_best_times(
        lambda: frame.groupby("by", observed=True).agg(["mean", "sem"]),
        lambda: polars_frame.group_by("by").agg(columns.mean(), sem),
        lambda: mw.group_means(values, by=by),
        lambda: mw.group_means(frame, by="by"),
        lambda: mw.group_means(polars_frame, by="by"),
        seconds=0.2,
    )
    ratios = times[0] / pandas, times[1] / pandas, times[2] / polars
    shape = f"{row_count:,}", f"{group_count:,}", metric_count
    print_row(*shape, label_kind, 1e3 * pandas, 1e3 * polars, *ratios)


def print_frames(cases):
    print_header(
        *("rows", "groups", "metrics", "labels", "pandas, ms", "polars, ms"),
        *("array / pandas", "pandas frame / pandas", "polars frame / polars"),
    )
    for case in cases:
        time_groups(*case)


def time_options(name, values):
    frame = pd.DataFrame({"x": values, "by": rng.integers(50_000, size=MILLION)})
    weights, coded = (
        rng.uniform(0.05, 1, MILLION),
        frame.assign(x=frame.x.mask(frame.index % 99 == 0, 1e9)),
    )
    pandas, *times = measure_best_times(
        lambda: frame.groupby("by").x.agg(["mean", "std", "count"]),
        lambda: mw.group_means(frame, by="by"),
        lambda: mw.group_means(frame, by="by").shrink(),
        lambda: mw.group_means(frame, by="by", weights=weights).shrink(),
        lambda: mw.group_means(coded, by="by"),
    )
    print_row(name, 1e3 * pandas, *np.divide(times, pandas))


def print_options():
    print_header("values", "pandas, ms", "means", "`.shrink()`", "with weights", "means, 1% codes")
    time_options("normal", rng.normal(size=MILLION))
    time_options("lognormal", rng.lognormal(0, 1.5, MILLION))


def time_vectors(name, x):
    by = rng.integers(100, size=len(x))

    def multiply_one_hot():
        ones = np.ones(len(x), x.dtype)
        return sparse.csr_array((ones, (by, np.arange(len(x))))) @ x / np.bincount(by)[:, None]

    product, actual = measure_best_times(multiply_one_hot, lambda: mw.group_means(x, by=by))
    print_row(name, 1e3 * product, actual / product)


def print_vectors():
    print_header("100,000 x 768 float32, 100 classes", "one-hot product, ms", "`group_means`")
    x = rng.standard_normal((100_000, 768), np.float32)
    time_vectors("normal", x)
    time_vectors("rectified", np.maximum(x, 0))
    x[::20] *= 10
    time_vectors("5% of rows times 10", x)


PARTS = {
    "groups": lambda: print_frames(
        [(1000, 10, 1), *((MILLION, g, d) for g in (10, 100_000) for d in (1, 5))]
    ),
    "labels": lambda: print_frames(
        (MILLION, group_count, 1, kind)
        for kind in ("wide integer", "text", "categorical")
        for group_count in (10, 100_000)
    ),
    "scale": lambda: print_frames([(10 * MILLION, 10, 1), (5 * MILLION, MILLION, 1)]),
    "options": print_options,
    "vectors": print_vectors,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
