"""Error and coverage of `group_means` and of its shrinkage, on skewed and real populations.

python benchmarks/groups_accuracy.py [intervals] [shrink] [real]
"""

import sys
import warnings

import numpy as np
import pandas as pd
from common import print_header, print_row, read_public_table
from populations import FAMILIES
from scipy import stats

import meanwise as mw

rng = np.random.default_rng(0)


def iter_pools(size=400_000):
    """Yield many draws from each population. They are resampled, so their mean is the truth."""
    for name, (draw, mean, _) in FAMILIES.items():
        yield name, draw(rng, size, 1)[:, 0] + (mean == 0)
    for name, column in (("autoclaims", "paid"), ("danish_fire", "total"), ("hillstrom", "spend")):
        yield name, read_public_table(f"heavy_{name}")[column].to_numpy()
    yield "french_mtpl", read_public_table("heavy_french_mtpl").iloc[:, 0].to_numpy()


def compute_coverage(interval, values):
    return np.mean((interval.low <= values) & (values <= interval.high))


def print_intervals(replicate_count=50):
    print("\n20 groups of one size. Coverage in percent, ours / Student; then the ratio of RMSE.")
    sizes = (10, 100, 1000)
    print_header("population", *(f"{name}, n = {n}" for name in ("covers", "RMSE") for n in sizes))
    for name, pool in iter_pools():
        coverage, ratios, truth = [], [], pool.mean()
        for size in sizes:
            x, by = rng.choice(pool, (replicate_count, 20, size)), np.arange(20).repeat(size)
            results = [mw.group_means(sample.ravel(), by=by) for sample in x]
            errors = x.mean(axis=2) - truth
            student = abs(errors) <= stats.t.ppf(0.975, size - 1) * stats.sem(x, axis=2)
            actual = np.mean([compute_coverage(result.interval(), truth) for result in results])
            coverage.append(f"{100 * actual:.1f} / {100 * student.mean():.1f}")
            actual_errors = [result.estimate - truth for result in results]
            ratios.append(np.linalg.norm(actual_errors) / np.linalg.norm(errors))
        print_row(name, *coverage, *ratios)


def list_estimates(means):
    classical = means.shrink(method="buhlmann-straub")
    return np.array([means.sample_mean, means.shrink().estimate, classical.estimate])


def print_shrink(group_count=300, replicate_count=8):
    print(
        f"\n{group_count} groups of geometric size, mean 10. Squared error over the sample means'."
    )
    print_header(
        *("population", "log sd of true means", "`.shrink()`", "Buhlmann-Straub"),
        *("bias, %", "interval covers, %", "forecast covers, %"),
    )
    for name, pool in iter_pools():
        for log_sd in (0.3, 1.0):
            totals = np.zeros(6)
            for _ in range(replicate_count):
                by = np.arange(group_count).repeat(rng.geometric(0.1, group_count))
                factors = rng.lognormal(0, log_sd, group_count)
                x, future = factors[by] * rng.choice(pool, (2, len(by)))
                truth, means = factors * pool.mean(), mw.group_means(x, by=by)
                shrunk, future_means = means.shrink(), np.bincount(by, future) / means.n
                totals += [
                    *np.square(list_estimates(means) - truth).mean(axis=1),
                    shrunk.estimate.mean() / truth.mean() - 1,
                    compute_coverage(shrunk.interval(), truth),
                    compute_coverage(shrunk.predictive().interval(0.95), future_means),
                ]
            print_row(name, log_sd, *totals[1:3] / totals[0], *100 * totals[3:] / replicate_count)


def print_real(replicate_count=30):
    print("\nReal groups. A sample of the rows estimates the means of the whole table.")
    print_header("table", "groups", "rows", "`.shrink()`", "Buhlmann-Straub")
    hillstrom, claims, danish = (
        read_public_table(f"heavy_{name}") for name in ("hillstrom", "autoclaims", "danish_fire")
    )
    segments = hillstrom.arm + pd.qcut(hillstrom.history, 20, duplicates="drop").astype(str)
    for name, x, by, row_count in [
        ("auto claims by state", claims.paid, claims.state, 300),
        ("Danish fire by year", danish.total, danish.date.str[:4], 200),
        ("Hillstrom spend by arm and history", hillstrom.spend, segments, 6000),
    ]:
        truth, totals = x.groupby(by).mean(), np.zeros(3)
        for _ in range(replicate_count):
            rows = rng.integers(len(x), size=row_count)
            means = mw.group_means(x.to_numpy()[rows], by=by.to_numpy()[rows])
            totals += np.square(list_estimates(means) - truth[means.groups].to_numpy()).mean(axis=1)
        print_row(name, len(truth), row_count, *totals[1:] / totals[0])


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Groups of one or two rows")
    parts = {"intervals": print_intervals, "shrink": print_shrink, "real": print_real}
    for part in sys.argv[1:] or parts:
        parts[part]()
