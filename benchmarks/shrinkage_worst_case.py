"""Search for the worst risk of mw.shrink(prior=Harmonic()), in units of se.

No shrinkage has risk 1. A layout has three blocks of units, each with its own se, offset and
scatter. The search starts from random layouts and from ones with a few noisy units far from the
target, perturbs the worst, and measures the loss there with new draws.
"""

import sys
from itertools import product

import numpy as np
from common import print_header, print_row

import meanwise as mw

SIZES = [4, 5, 6, 8, 12, 20, 50, 200]


def draw_layout(size, rng):
    """Return for each block its number of units, and the logs of its se, offset and scatter."""
    counts = rng.multinomial(size - 3, rng.dirichlet([0.4] * 3)) + 1
    log_se = np.sort(rng.uniform(0, rng.choice([2, 5, 12]), 3))
    anchors = log_se[rng.integers(3, size=(2, 3))]
    return counts, np.vstack([log_se, anchors + rng.uniform(-2, 2, (2, 3))])


def iter_outlier_layouts(size):
    """Yield layouts whose precise units gain nothing, and whose noisy ones are overshrunk."""
    choices = {1, size // 10 + 1}, {1, size // 4}, (300.0, 1e4), (2.0, 3.0, 4.5)
    for noisy, intermediate, se, distance in product(*choices):
        counts = np.array([size - noisy - intermediate, intermediate, noisy])
        yield counts, np.log([[1, 20, se], [1, 1, 1], [30, 30, distance * se]])


def fit_replicates(layout, draws, seed):
    counts, logs = layout
    se, offset, scatter = np.repeat(np.exp(logs), counts, axis=1)
    truth = offset * np.repeat([0, 1, -1], counts) + scatter * (-1.0) ** np.arange(len(se))
    noise = np.random.default_rng(seed).standard_normal((draws // 2, len(se)))
    return [
        (mw.shrink(truth + se * z, se=se, prior=mw.Harmonic()), truth)
        for z in np.vstack([noise, -noise])
    ]


def estimate_risk(layout):
    """Return Stein's unbiased estimate, which varies less than the loss."""
    terms = [
        ((s.estimate - s.raw) ** 2 + 2 * s.sd**2) / s.se**2
        for s, _ in fit_replicates(layout, 12, 0)
    ]
    return np.mean(terms) - 1


def measure_risk(layout):
    excess = [
        np.mean(((s.estimate - truth) ** 2 - (s.raw - truth) ** 2) / s.se**2)
        for s, truth in fit_replicates(layout, 600, 1)
    ]
    pairs = np.reshape(excess, (2, -1)).mean(axis=0)
    return 1 + pairs.mean(), pairs.std() / np.sqrt(len(pairs))


def find_worst_layout(size, rng, start_count=40, step_count=60):
    layouts = [*iter_outlier_layouts(size), *(draw_layout(size, rng) for _ in range(start_count))]
    best = max(layouts, key=estimate_risk)
    score = estimate_risk(best)
    for _ in range(step_count):
        candidate = best[0], best[1] + rng.normal(0, 0.5, (3, 3)) * (rng.random((3, 3)) < 0.5)
        if (candidate_score := estimate_risk(candidate)) > score:
            score, best = candidate_score, candidate
    return best


if __name__ == "__main__":
    print_header("units", "worst risk found", "standard error", "units per block", "se per block")
    for size in map(int, sys.argv[1:] or SIZES):
        counts, logs = layout = find_worst_layout(size, np.random.default_rng(size))
        risk, error = measure_risk(layout)
        se = np.exp(logs[0] - logs[0].min()).round(1)
        print_row(size, f"{risk:.3f}", f"{error:.3f}", counts.tolist(), se.tolist())
