"""Other estimators of a mean, each from its published definition."""

import numpy as np
from scipy.stats import trim_mean


def trimmed(x):
    return trim_mean(x, 0.05, axis=0)


def capped(x):
    return np.minimum(x, np.quantile(x, 0.99, axis=0)).mean(axis=0)


def geometric_median(x):
    """Weiszfeld's iteration."""
    point = x.mean(axis=0)
    for _ in range(30):
        weights = 1 / np.maximum(np.linalg.norm(x - point, axis=1), 1e-12)
        point = weights @ x / weights.sum()
    return point


def median_of_means(x, blocks=5):
    return np.median([part.mean(axis=0) for part in np.array_split(x, blocks)], axis=0)


def lee_valiant(x, pruned=3):
    """Lee and Valiant (2022): move the rows furthest from a first estimate onto it."""
    first = median_of_means(x)
    gaps = x - first
    near = np.argsort(np.einsum("ij,ij->i", gaps, gaps))[:-pruned]
    return first + gaps[near].sum(axis=0) / len(x)


PEERS = {
    "5% trimmed": trimmed,
    "99% cap": capped,
    "geometric median": geometric_median,
    "median of means": median_of_means,
    "Lee-Valiant": lee_valiant,
}
