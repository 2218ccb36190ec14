"""Time of each feature through each interface, as a ratio to the container's plain counterpart.

    python benchmarks/interfaces_speed.py [PATTERN ...]

Patterns are regular expressions that select rows by "rows: name". The rows have 8 lognormal
columns. The baseline is the container's mean, grouped where the feature is; polars reads the files.
"""

import re
import sys
import tempfile
import warnings
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
from common import measure_best_times, print_header, print_row

import meanwise as mw

COLUMNS = [f"x{j}" for j in range(8)]
INTERFACES = ("array", "pandas", "polars", "Dask", "Parquet", "CSV")
# name: (function, options). An option that names a column gets that column of the table.
FEATURES = {
    "`mean`": (mw.mean, {}),
    "`mean`, 1% codes": (mw.mean, {}),
    "`mean`, 1% missing": (mw.mean, {"nan_policy": "omit"}),
    "`mean(weights=)`": (mw.mean, {"weights": "weight"}),
    "`mean(moments=)`": (mw.mean, {"moments": mw.Moments(total_variance=100)}),
    "`mean(contamination=0.1)`": (mw.mean, {"contamination": 0.1}),
    "`group_means`, 100 groups": (mw.group_means, {"by": "group"}),
    "`group_means`, 1% codes": (mw.group_means, {"by": "group"}),
    "`group_means(weights=)`": (mw.group_means, {"by": "group", "weights": "weight"}),
    "`group_means(contamination=0.1)`": (mw.group_means, {"by": "group", "contamination": 0.1}),
    "`compare_arms`": (mw.compare_arms, {"by": "arm"}),
    "`compare_arms`, 1% codes": (mw.compare_arms, {"by": "arm"}),
}


def draw_table(name, row_count, extra_columns):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.lognormal(size=(row_count, len(COLUMNS))).round(4), columns=COLUMNS)
    if "1%" in name:
        table.loc[::100, "x1"] = 999_999 if "codes" in name else np.nan
    extras = {
        "weight": rng.uniform(0.5, 2, row_count).round(4),
        "group": rng.integers(100, size=row_count),
        "arm": rng.integers(2, size=row_count),
    }
    return table.assign(**{column: extras[column] for column in extra_columns})


def compute_plain_mean(frame, by):
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return (frame.lazy().group_by(by) if by else frame.lazy()).mean().collect()
    means = (frame.groupby(by) if by else frame).mean()
    return means.compute() if isinstance(frame, dd.DataFrame) else means


def build_case(interface, table, options, directory):
    """Return the input, its options, and the baseline. NumPy has no grouped mean; pandas serves."""
    by = options.get("by")
    if interface == "array":
        x = np.ascontiguousarray(table[COLUMNS])
        columns = {k: table[v].to_numpy() for k, v in options.items() if k in ("by", "weights")}
        return x, options | columns, lambda: compute_plain_mean(table, by) if by else x.mean(0)
    if interface in ("Parquet", "CSV"):
        suffix = interface.lower()
        path = Path(tempfile.mkdtemp(dir=directory)) / f"rows.{suffix}"
        getattr(pl.from_pandas(table), f"write_{suffix}")(path)
        return path, options, lambda: compute_plain_mean(getattr(pl, f"scan_{suffix}")(path), by)
    frame = pl.from_pandas(table) if interface == "polars" else table
    frame = dd.from_pandas(table, chunksize=250_000) if interface == "Dask" else frame
    return frame, options, lambda: compute_plain_mean(frame, by)


def format_times(function, x, options, baseline):
    try:
        seconds, baseline_seconds = measure_best_times(
            lambda: function(x, **options), baseline, seconds=0.1
        )
    except ValueError:
        return "refused"
    return f"{seconds / baseline_seconds:.2g} ({float(f'{1e3 * seconds:.2g}'):g} ms)"


def print_features(row_count, directory):
    print_header(f"{row_count:,} rows", *INTERFACES)
    for name, (function, options) in FEATURES.items():
        if any(re.search(pattern, f"{row_count}: {name}") for pattern in sys.argv[1:] or [""]):
            table = draw_table(name, row_count, filter(None, map(options.get, ("by", "weights"))))
            cases = (build_case(interface, table, options, directory) for interface in INTERFACES)
            print_row(name, *(format_times(function, *case) for case in cases))


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    with tempfile.TemporaryDirectory() as directory:
        for row_count in (2_000, 1_000_000):
            print_features(row_count, directory)
