"""Squared error of `ShrinkageTargetEncoder`'s encodings, and its time, over `TargetEncoder`'s."""

import sys
import warnings
from functools import partial

import numpy as np
from common import measure_best_times, print_header, print_row, read_public_table
from sklearn.preprocessing import TargetEncoder

from meanwise.sklearn import ShrinkageTargetEncoder

# The number of categories, and the mean number of rows in each. Their sizes are lognormal.
SHAPES = [(200, 5), (100, 30), (30, 300)]


def draw_scaled(draw_rows, rng, codes):
    """Return rows of mean 1 times their category's mean, and those means."""
    means = rng.lognormal(0, 0.3, codes.max() + 1)
    return means[codes] * draw_rows(rng, len(codes)), means


def draw_shifted(draw_rows, sd, rng, codes):
    means = rng.normal(0, sd, codes.max() + 1)
    return means[codes] + draw_rows(rng, len(codes)), means


def draw_binary(rng, codes):
    means = rng.beta(2, 8, codes.max() + 1)
    return (rng.random(len(codes)) < means[codes]).astype(float), means


def build_resampler(name, column):
    values = read_public_table(name)[column].to_numpy(float)
    return partial(draw_scaled, lambda rng, size: rng.choice(values, size) / values.mean())


def build_targets():
    return {
        "normal, sd of means 0.3": partial(draw_shifted, lambda rng, n: rng.normal(size=n), 0.3),
        "normal, sd of means 1": partial(draw_shifted, lambda rng, n: rng.normal(size=n), 1.0),
        "0 or 1": draw_binary,
        "t(2.5)": partial(draw_shifted, lambda rng, n: rng.standard_t(2.5, n), 0.5),
        "lognormal(1.5)": partial(draw_scaled, lambda rng, n: rng.lognormal(-1.125, 1.5, n)),
        "autoclaims": build_resampler("heavy_autoclaims", "paid"),
        "danish fire": build_resampler("heavy_danish_fire", "total"),
        "cookie cats": build_resampler("heavy_cookie_cats", "rounds"),
        "hillstrom": build_resampler("heavy_hillstrom", "spend"),
    }


def compute_error_ratio(draw_target, category_count, mean_size, replicate_count, rng):
    errors = np.zeros(2)
    for _ in range(replicate_count):
        sizes = rng.lognormal(0, 1, category_count)
        codes = rng.choice(category_count, category_count * mean_size, p=sizes / sizes.sum())
        (y, means), X = draw_target(rng, codes), codes[:, None]
        for index, encoder in enumerate(
            [ShrinkageTargetEncoder(), TargetEncoder(target_type="continuous")]
        ):
            errors[index] += np.mean((encoder.fit(X, y).transform(X)[:, 0] - means[codes]) ** 2)
    return errors[0] / errors[1]


def print_errors(rng, replicate_count=100):
    print_header("Target", *(f"{count} categories of {size}" for count, size in SHAPES))
    for name, draw_target in build_targets().items():
        ratios = [
            compute_error_ratio(draw_target, *shape, replicate_count, rng) for shape in SHAPES
        ]
        print_row(name, *(f"{ratio:.2f}" for ratio in ratios))


def print_times(rng):
    print_header("fit_transform, 100 categories", "TargetEncoder, ms", "ratio")
    for row_count in (1000, 10**6):
        X, y = rng.integers(0, 100, (row_count, 1)), rng.lognormal(size=row_count)
        encoders = TargetEncoder(), ShrinkageTargetEncoder()
        peer, own = measure_best_times(
            *(partial(encoder.fit_transform, X, y) for encoder in encoders)
        )
        print_row(f"{row_count:,} rows", 1e3 * peer, own / peer)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or ["errors", "times"]:
        {"errors": print_errors, "times": print_times}[part](np.random.default_rng(0))
