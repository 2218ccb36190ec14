"""Time of compare beside tea-tasting, SciPy's Welch test, and a sparse matrix's own means.

python benchmarks/experiments_speed.py [frames] [units] [small] [arrays] [sparse] [files]
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import tea_tasting as tt
from common import measure_best_times, print_header, print_row
from scipy import sparse, stats

import meanwise as mw

ROW_COUNT, METRIC_COUNT = 2_000_000, 5
METRICS = [f"y{index}" for index in range(METRIC_COUNT)]
rng = np.random.default_rng(0)


def generate_frame():
    names = [f"{prefix}{index}" for prefix in "yx" for index in range(METRIC_COUNT)]
    columns = {name: rng.lognormal(size=ROW_COUNT) for name in names}
    return pl.DataFrame({"variant": rng.integers(2, size=ROW_COUNT), **columns})


def print_ratio(name, run_peer, run_ours):
    peer, ours = measure_best_times(run_peer, run_ours, seconds=1.0)
    print_row(name, 1e3 * peer, 1e3 * ours, ours / peer)


def print_frames():
    print_header("2e6 x 5 in polars", "tea-tasting, ms", "compare_arms, ms", "Ratio")
    frame, pairs = generate_frame(), {name: (name, name.replace("y", "x")) for name in METRICS}
    named = frame.with_columns(pl.col("variant").replace_strict({0: "control", 1: "treatment"}))
    for name, table, metrics, options in (
        ("Means", frame, {y: tt.Mean(y) for y in METRICS}, {"metrics": METRICS}),
        ("Means, text labels", named, {y: tt.Mean(y) for y in METRICS}, {"metrics": METRICS}),
        (
            "CUPED",
            frame,
            {y: tt.Mean(*pair) for y, pair in pairs.items()},
            {"covariates": dict(pairs.values())},
        ),
        (
            "Ratios",
            frame,
            {y: tt.RatioOfMeans(*pair) for y, pair in pairs.items()},
            {"ratios": pairs},
        ),
    ):
        run_ours = partial(mw.compare_arms, table, by="variant", **options)
        print_ratio(name, partial(tt.Experiment(metrics).analyze, table), run_ours)


def print_units():
    print_header("2e6 x 5, 2e5 units", "Sums and tea-tasting, ms", "compare_arms, ms", "Ratio")
    users = rng.integers(200_000, size=ROW_COUNT)
    frame = generate_frame().select(*METRICS, user=users, variant=users % 2)
    experiment = tt.Experiment({y: tt.RatioOfMeans(y, "n") for y in METRICS})

    def run_peer():
        return experiment.analyze(
            frame.group_by("user", "variant").agg(pl.sum(*METRICS), n=pl.len())
        )

    print_ratio("polars", run_peer, partial(mw.compare_arms, frame, by="variant", unit="user"))


def print_small_arms():
    families = {
        "Normal": rng.standard_normal,
        "Lognormal": lambda shape: rng.lognormal(size=shape),
        "0/1": lambda shape: rng.binomial(1, 0.1, shape),
        "95% zeros": lambda shape: rng.lognormal(size=shape) * (rng.random(shape) < 0.05),
    }
    print_header("compare / ttest_ind, rows per arm", *families)
    for row_count in (20, 200, 1000, 5000):
        ratios = []
        for draw_values in families.values():
            arms = draw_values((2, row_count))
            run_peer = partial(stats.ttest_ind, *arms, equal_var=False)
            peer, ours = measure_best_times(run_peer, partial(mw.compare, *arms), seconds=0.2)
            ratios.append(round(ours / peer, 2))
        print_row(f"{row_count:,}", *ratios)


def print_arrays():
    print_header("Rows per arm x metrics", "ttest_ind, ms", "compare, ms", "Ratio")
    for shape in ((1000, 100), (100, 20_000), (5000, 2000), (100_000, 10), (2_000_000,)):
        arms = rng.lognormal(size=(2, *shape))
        name = " x ".join(f"{size:,}" for size in shape)
        print_ratio(
            name, partial(stats.ttest_ind, *arms, equal_var=False), partial(mw.compare, *arms)
        )


def print_sparse():
    print_header("CSR, per arm", "Both x.mean(0), ms", "compare, ms", "Ratio")
    for shape, density in (
        ((200_000, 2000), 0.01),
        ((100_000, 50_000), 0.001),
        ((10_000, 250_000), 0.0004),
    ):
        a, b = (sparse.random_array(shape, density=density, format="csr", rng=rng) for _ in "ab")
        a.data, b.data = rng.lognormal(size=a.nnz), rng.lognormal(size=b.nnz)
        name = f"{shape[0]:,} x {shape[1]:,}, {density:.2%} stored"
        print_ratio(name, lambda a=a, b=b: (a.mean(0), b.mean(0)), partial(mw.compare, a, b))


def print_files():
    print_header("2e6 x 5", "polars' grouped means, ms", "compare_arms, ms", "Ratio")
    frame = generate_frame().select("variant", *METRICS)
    with tempfile.TemporaryDirectory() as directory:
        parquet, csv = Path(directory, "rows.parquet"), Path(directory, "rows.csv")
        frame.write_parquet(parquet)
        frame.write_csv(csv, float_precision=4)
        for name, path, scan in (("Parquet", parquet, pl.scan_parquet), ("CSV", csv, pl.scan_csv)):
            run_peer = scan(path).group_by("variant").mean().collect
            print_ratio(name, run_peer, partial(mw.compare_arms, path, by="variant"))


PARTS = {
    "frames": print_frames,
    "units": print_units,
    "small": print_small_arms,
    "arrays": print_arrays,
    "sparse": print_sparse,
    "files": print_files,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
