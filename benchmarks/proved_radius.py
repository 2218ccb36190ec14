"""The proved radius: its size relative to the Gaussian radius, its coverage and its cost.

python benchmarks/proved_radius.py [size] [exact] [planning] [coverage] [anytime] [speed]
"""

import itertools
import math
import sys
import time

import numpy as np
from common import measure_best_times, print_header, print_row
from scipy.stats import binom

import meanwise as mw
from meanwise._bounds.fixed import plan_fixed_sample

rng = np.random.default_rng(0)

# (label, total_variance, n_columns), with max_variance = 1.
SHAPES = [("1, single column", 1, 1), *((f"{d:,}", d, None) for d in (1, 3, 10, 100, 10_000))]
# (n, anytime, target ratio to the Gaussian radius)
TARGETS = [(1000, False, 1.55), (100_000, False, 1.15), (100_000, True, 1.55)]


def compute_gaussian_radius(row_count, total_variance, delta):
    return (math.sqrt(total_variance) + math.sqrt(-2 * math.log(delta))) / math.sqrt(row_count)


def print_radius_ratios():
    print("\nRadius over sqrt(T/n) + sqrt(2 v log(1/delta)/n).")
    headers = (
        f"n = {n:,}{', anytime' * anytime} (target {limit})" for n, anytime, limit in TARGETS
    )
    print_header("T/v", "delta", *headers, "Chebyshev")
    for (label, total, n_columns), delta in itertools.product(SHAPES, (0.05, 1e-3, 1e-6)):
        ratios = [
            mw.bounds.radius(
                n, mw.Moments(total, 1), delta=delta, n_columns=n_columns, anytime=flag
            )
            / compute_gaussian_radius(n, total, delta)
            for n, flag, _ in TARGETS
        ]
        chebyshev = math.sqrt(total / delta) / compute_gaussian_radius(1, total, delta)
        print_row(label, delta, *(f"{ratio:.2f}" for ratio in ratios), chebyshev)

    print("\nRadius for NormMoment(order, 1) at n = 100,000 and delta = 0.05.")
    print_header("order", "fixed n", "anytime")
    for order in (1.2, 1.5, 1.8):
        moments = mw.NormMoment(order, 1.0)
        print_row(
            order, *(mw.bounds.radius(10**5, moments, anytime=flag) for flag in (False, True))
        )


def print_exact_failure_probabilities(row_count=1000):
    print(f"\nLargest failure probability over 2,000 two-point distributions, n = {row_count:,}.")
    print_header("order", "delta", "failure probability")
    counts = np.arange(row_count + 1)
    for order, delta in itertools.product((2.0, 1.5), (0.05, 1e-3, 1e-6)):
        plan = plan_fixed_sample(row_count, mw.NormMoment(order, 1.0), delta, 1)
        mass = np.geomspace(1e-3 * delta / row_count, 0.5, 2000)[:, None]
        distance = (mass * (1 - mass) ** order + (1 - mass) * mass**order) ** (-1 / order)
        values, is_failure = distance * np.array([1 - mass, -mass]), False
        for sign in (1, -1):
            rare, common = (sign * values - plan.radius).clip(-plan.threshold, plan.threshold)
            is_failure |= common + (rare - common) * counts / row_count > -plan.tolerance
        print_row(order, delta, (binom.pmf(counts, row_count, mass) * is_failure).sum(axis=1).max())


def print_planning_times():
    print("\nMedian time of bounds.radius at n = 100,000 and 9 uncached values of delta, in ms.")
    print_header("T/v", "fixed n", "anytime")
    for label, total, n_columns in SHAPES:
        moments, seconds = mw.Moments(total, 1), np.empty((9, 2))
        for (i, delta), flag in itertools.product(enumerate(np.linspace(0.011, 0.049, 9)), (0, 1)):
            start = time.perf_counter()
            mw.bounds.radius(10**5, moments, delta=delta, n_columns=n_columns, anytime=bool(flag))
            seconds[i, flag] = time.perf_counter() - start
        print_row(label, *(1e3 * np.median(seconds, axis=0)))


def build_coverage_cases(n, delta):
    """Return {name: (draw_rows, true mean, moments)}. The moments are exact, not loose bounds."""
    pareto_mean, pareto = 1 / 1.01, mw.Moments(201 / 1.01**2)

    def build_atom_case(probability):
        def draw_rows():
            return (rng.random(n) < probability) / math.sqrt(probability * (1 - probability))

        return draw_rows, math.sqrt(probability / (1 - probability)), mw.Moments(1.0)

    def draw_student_rows():
        return rng.standard_normal((n, 20)) / np.sqrt(rng.chisquare(2.5, (n, 1)) / 2.5)

    return {
        "atom of probability 2 delta / n": build_atom_case(2 * delta / n),
        "atom of probability 1 / n": build_atom_case(1 / n),
        "atom of probability 10 / n": build_atom_case(10 / n),
        "Pareto(2.01)": (lambda: rng.pareto(2.01, n), pareto_mean, pareto),
        "Pareto(2.01) + 1e12": (lambda: rng.pareto(2.01, n) + 1e12, pareto_mean + 1e12, pareto),
        "sorted Pareto(2.01)": (lambda: np.sort(rng.pareto(2.01, n)), pareto_mean, pareto),
        "sorted Gaussian": (lambda: np.sort(rng.standard_normal(n)), 0.0, mw.Moments(1.0)),
        "multivariate t(2.5), d = 20": (draw_student_rows, 0.0, mw.Moments(100.0, 5.0)),
    }


def print_coverage(n=2000, delta=0.005, trial_count=1000):
    print(
        f"\nn = {n:,}, delta = {delta}, {trial_count:,} trials. Errors are relative to the radius."
    )
    print_header("rows", "failures", "largest error", "sample mean failures", "its largest error")
    for name, (draw_rows, true_mean, moments) in build_coverage_cases(n, delta).items():
        errors = np.empty((trial_count, 2))
        for row in errors:
            result = mw.mean(draw_rows(), moments=moments, confidence_level=1 - delta, rng=rng)
            estimates = (result.estimate, result.sample_mean)
            row[:] = [np.linalg.norm(value - true_mean) / result.radius for value in estimates]
        failures, max_errors = (errors > 1).sum(axis=0), errors.max(axis=0)
        print_row(name, failures[0], max_errors[0], failures[1], max_errors[1])


def print_anytime_coverage(n=2000, delta=0.005, trial_count=100, batch_count=10):
    print(f"\nn = {n:,}, delta = {delta}, {trial_count:,} streams with {batch_count} looks each.")
    print_header("rows", "streams with a failure", "largest error")
    for name, (draw_rows, true_mean, moments) in build_coverage_cases(n, delta).items():
        if name.startswith("sorted"):  # The theorem excludes them.
            continue
        errors = np.empty((trial_count, batch_count))
        for row in errors:
            accumulator = mw.MeanAccumulator(moments=moments, confidence_level=1 - delta)
            results = (accumulator.update(x).result() for x in np.split(draw_rows(), batch_count))
            row[:] = [np.linalg.norm(look.estimate - true_mean) / look.radius for look in results]
        print_row(name, (errors > 1).any(axis=1).sum(), errors.max())


def print_speed():
    print_header("shape", "np.mean, ms", "mean with moments / np.mean")
    for n, d in [(1000, 10), (1_000_000, 8), (200_000, 100)]:
        x, moments = rng.standard_normal((n, d)), mw.Moments(d, 1)
        numpy_seconds, meanwise_seconds = measure_best_times(
            lambda x=x: x.mean(axis=0),
            lambda x=x, m=moments: mw.mean(x, moments=m, confidence_level=0.999),
        )
        print_row(f"{n:,} x {d}", 1e3 * numpy_seconds, meanwise_seconds / numpy_seconds)


SECTIONS = {
    "size": print_radius_ratios,
    "exact": print_exact_failure_probabilities,
    "planning": print_planning_times,
    "coverage": print_coverage,
    "anytime": print_anytime_coverage,
    "speed": print_speed,
}

if __name__ == "__main__":
    for section in sys.argv[1:] or SECTIONS:
        SECTIONS[section]()
