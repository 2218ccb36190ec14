"""What codes and corrupt vectors do to `group_means`, and how often clean data are flagged.

python benchmarks/groups_outliers.py [codes] [clean] [digits]
"""

import sys

import numpy as np
from common import print_header, print_row
from sklearn.datasets import load_digits

import meanwise as mw

SHAPES = ((10, 1000), (100, 100), (1000, 10), (2000, 4))
DISTRIBUTIONS = {
    "normal": lambda rng, size: rng.normal(10, 1, size),
    "lognormal(1.5)": lambda rng, size: rng.lognormal(0, 1.5, size),
    "Lomax(1.8)": lambda rng, size: rng.pareto(1.8, size),
    "90% zeros": lambda rng, size: rng.lognormal(0, 1, size) * (rng.random(size) < 0.1),
    "Poisson(0.5)": lambda rng, size: rng.poisson(0.5, size).astype(float),
}
CORRUPTIONS = {
    "none": lambda rng, rows: rows,
    "noise, sd 20": lambda rng, rows: rng.normal(0, 20, rows.shape),
    "noise, sd 100": lambda rng, rows: rng.normal(0, 100, rows.shape),
    "noise, sd 1e5": lambda rng, rows: rng.normal(0, 1e5, rows.shape),
    "added Cauchy scale": lambda rng, rows: (
        rows + 30 * rng.standard_cauchy((len(rows), 1)) * rng.normal(size=rows.shape)
    ),
    "uniform on 0 to 255": lambda rng, rows: rng.uniform(0, 255, rows.shape),
    "times 16": lambda rng, rows: 16 * rows,
    "all 999": lambda rng, rows: np.full(rows.shape, 999),
}


def print_codes(replicate_count=5):
    print("\nGroups within 3 standard errors of their clean rows' mean, %, at 1% / 20% codes.")
    print_header("distribution", *(f"{groups} groups of {size}" for groups, size in SHAPES))
    for name, draw in DISTRIBUTIONS.items():
        cells = []
        for group_count, size in SHAPES:
            by, shares = np.arange(group_count).repeat(size), []
            for fraction in (0.01, 0.2):
                is_close = []
                for rng in map(np.random.default_rng, range(replicate_count)):
                    x, is_code = draw(rng, len(by)), rng.random(len(by)) < fraction
                    counts = np.maximum(np.bincount(by, ~is_code), 1)
                    expected = np.bincount(by, x * ~is_code) / counts
                    actual = mw.group_means(np.where(is_code, 999_999, x), by=by).estimate
                    is_close.append(abs(actual - expected) < 3 * x.std() / np.sqrt(counts))
                shares.append(f"{100 * np.mean(is_close):.1f}")
            cells.append(" / ".join(shares))
        print_row(name, *cells)


def print_clean(replicate_count=200):
    print(f"\nClean samples of {replicate_count} with any outlier / with three or more.")
    print_header("distribution", *(f"{groups} groups of {size}" for groups, size in SHAPES))
    for name, draw in DISTRIBUTIONS.items():
        cells = []
        for group_count, size in SHAPES:
            rng, by = np.random.default_rng(0), np.arange(group_count).repeat(size)
            counts = np.array(
                [
                    mw.group_means(draw(rng, len(by)), by=by).n_outliers
                    for _ in range(replicate_count)
                ]
            )
            cells.append(f"{(counts > 0).sum()} / {(counts > 2).sum()}")
        print_row(name, *cells)


def print_digits(replicate_count=10):
    print("\nNearest-centroid accuracy on held-out digits, with corrupt training rows.")
    x, y = load_digits(return_X_y=True)
    print_header(
        *("corruption", "share, %", "sample mean", "`mean` per class", "`group_means`"),
        "`contamination=0.1`",
    )
    for name, corrupt in CORRUPTIONS.items():
        for fraction in (0.0,) if name == "none" else (0.02, 0.1):
            accuracies = []
            for rng in map(np.random.default_rng, range(replicate_count)):
                train, test = np.split(rng.permutation(len(x)), [1000])
                rows, by, is_corrupt = x[train], y[train], rng.random(1000) < fraction
                rows[is_corrupt] = corrupt(rng, rows[is_corrupt])
                result = mw.group_means(rows, by=by)
                centroids = np.array(
                    [
                        result.sample_mean,
                        [mw.mean(rows[by == label]).estimate for label in range(10)],
                        result.estimate,
                        mw.group_means(rows, by=by, contamination=0.1).estimate,
                    ]
                )
                distances = np.square(centroids).sum(axis=2)[..., None] - 2 * centroids @ x[test].T
                accuracies.append((distances.argmin(axis=1) == y[test]).mean(axis=1))
            print_row(name, round(100 * fraction), *np.mean(accuracies, axis=0))


if __name__ == "__main__":
    parts = {"codes": print_codes, "clean": print_clean, "digits": print_digits}
    for name in sys.argv[1:] or parts:
        parts[name]()
