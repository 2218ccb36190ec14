"""Time of `mw.regress` as a fraction of scikit-learn's, and memory for many rows."""

import sys
import tempfile
import time
import tracemalloc
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import measure_best_times, print_header, print_row
from sklearn.linear_model import BayesianRidge, HuberRegressor

import meanwise as mw
from meanwise.sklearn import ShrinkageRegressor


def draw_problem(row_count, column_count, rng, condition=1.0, df=None):
    X = rng.normal(size=(row_count, column_count))
    if condition > 1:
        rotation = np.linalg.qr(rng.normal(size=(column_count, column_count)))[0]
        X = (X * np.geomspace(1, 1 / condition, column_count)) @ rotation
    noise = rng.normal(size=row_count) if df is None else rng.standard_t(df, row_count)
    return X, X @ rng.normal(size=column_count) / column_count**0.5 + noise


def time_fits(cases, rng, df=None):
    peer = BayesianRidge() if df is None else HuberRegressor()
    print_header("Fit", "input", f"{type(peer).__name__}, ms", "mw.regress", "ShrinkageRegressor")
    for row_count, column_count, condition, container in cases:
        X, y = draw_problem(row_count, column_count, rng, condition, df)
        X = container(X)
        fitters = peer.fit, mw.regress, ShrinkageRegressor().fit
        peer_time, *times = measure_best_times(*(partial(fit, X, y) for fit in fitters))
        name = f"{row_count:,} x {column_count}" + f", condition {condition:g}" * (condition > 1)
        kind = "frame" if container is pd.DataFrame else "array"
        print_row(name, kind, 1e3 * peer_time, *(seconds / peer_time for seconds in times))


def measure_call(function):
    """Return the seconds of `function`, and in a second call its peak allocation in bytes."""
    start = time.perf_counter()
    function()
    seconds = time.perf_counter() - start
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak


def time_new_rows(rng):
    print_header("After a fit at 100 x 10", "noise", "rows", "seconds", "peak bytes a row")
    for noise in ("normal", "student"):
        fit = mw.regress(*draw_problem(100, 10, rng), noise=noise)
        X, _ = draw_problem(10**6, 10, rng)
        seconds, peak = measure_call(lambda: fit.predictive(X).interval())  # noqa: B023
        print_row("intervals", noise, f"{len(X):,}", seconds, peak // len(X))


def time_levels(rng):
    print_header("Levels, 50,000 rows", "normal noise, s", "lognormal noise, s")
    for level_count in (100, 500, 2000):
        codes = rng.integers(0, level_count, 50_000)
        X, y = draw_problem(len(codes), 10, rng)
        frame = pd.DataFrame(X).add_prefix("x").assign(level=codes.astype(str))
        y += rng.normal(size=level_count)[codes]
        times = []
        for response in (y, y + rng.lognormal(size=len(y))):
            start = time.perf_counter()
            mw.regress(frame, response)
            times.append(time.perf_counter() - start)
        print_row(f"{level_count:,}", *times)


def time_sources(rng):
    print_header("2,000,000 x 20", "noise", "seconds", "peak NumPy memory / size of the rows")
    for df in (None, 2.5):
        X, y = draw_problem(2 * 10**6, 20, rng, df=df)
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "rows.parquet")
            pd.DataFrame(X).add_prefix("x").assign(y=y).to_parquet(path, use_dictionary=False)
            for name, arguments in {"array": (X, y), "Parquet": (path, "y")}.items():
                seconds, peak = measure_call(partial(mw.regress, *arguments))
                print_row(name, "normal" if df is None else "t(2.5)", seconds, peak / X.nbytes)


SMALL = [(50, 10, 1, np.asarray), (50, 10, 1, pd.DataFrame), (2000, 50, 1, np.asarray)]
LARGE = [(10**5, 200, 1, np.asarray), (10**5, 200, 1, pd.DataFrame), (10**5, 200, 1e9, np.asarray)]
PARTS = {
    "small": partial(time_fits, [*SMALL, (100, 2000, 1, np.asarray)]),
    "large": partial(time_fits, LARGE),
    "heavy": partial(
        time_fits,
        [(200, 10, 1, np.asarray), SMALL[2], LARGE[0], (10**5, 200, 10, np.asarray)],
        df=2.5,
    ),
    "rows": time_new_rows,
    "levels": time_levels,
    "sources": time_sources,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or PARTS:
        PARTS[part](np.random.default_rng(0))
