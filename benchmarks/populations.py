"""The accuracy suite: populations whose true mean and standard deviation are known."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from common import read_public_table


@dataclass(frozen=True)
class Population:
    name: str
    draw: Callable  # (rng, n) -> array of shape (n, d)
    mean: np.ndarray
    sd: np.ndarray


def _correlated(rng, n, d):
    return (rng.standard_normal((n, d)) + rng.standard_normal((n, 1))) / np.sqrt(2)


def _student(rng, n, d, df, shared):
    mixing = rng.chisquare(df, (n, 1 if shared else d)) / df
    return rng.standard_normal((n, d)) / np.sqrt(mixing)


def _lognormal_moments(s, kept=1.0):
    mean = kept * np.exp(s**2 / 2)
    return mean, np.sqrt(kept * np.exp(2 * s**2) - mean**2)


# name: (draw(rng, n, d), mean, sd)
FAMILIES = {
    "Gaussian": (lambda r, n, d: r.standard_normal((n, d)), 0.0, 1.0),
    "multivariate t(2.1)": (lambda r, n, d: _student(r, n, d, 2.1, True), 0.0, np.sqrt(21)),
    "independent t(2.5)": (lambda r, n, d: _student(r, n, d, 2.5, False), 0.0, np.sqrt(5)),
    "lognormal(1.5)": (lambda r, n, d: r.lognormal(0, 1.5, (n, d)), *_lognormal_moments(1.5)),
    "correlated lognormal(1)": (
        lambda r, n, d: np.exp(_correlated(r, n, d)),
        *_lognormal_moments(1),
    ),
    "Pareto(2.1)": (lambda r, n, d: r.pareto(2.1, (n, d)), 1 / 1.1, np.sqrt(21) / 1.1),
    "97% zeros": (
        lambda r, n, d: r.lognormal(0, 1, (n, d)) * (r.random((n, d)) < 0.03),
        *_lognormal_moments(1, 0.03),
    ),
    "exponential": (lambda r, n, d: r.standard_exponential((n, d)), 1.0, 1.0),
    "Bernoulli(0.05)": (lambda r, n, d: 1.0 * (r.random((n, d)) < 0.05), 0.05, np.sqrt(0.0475)),
}

TABLES = {
    "Danish fire": ("heavy_danish_fire", None),
    "Danish fire, total": ("heavy_danish_fire", ["total"]),
    "French claims": ("heavy_french_mtpl", None),
    "auto claims": ("heavy_autoclaims", None),
    "Hillstrom": ("heavy_hillstrom", None),
    "Hillstrom, spend": ("heavy_hillstrom", ["spend"]),
    "Cookie Cats": ("heavy_cookie_cats", None),
    "S&P 500 returns": ("heavy_sp500_returns", None),
    "spambase": ("heavy_spambase", None),
}


def synthetic(name, d):
    """A family with its mean moved to 10 or so, away from the origin."""
    draw, mean, sd = FAMILIES[name]
    return Population(name, lambda r, n: draw(r, n, d) + 10, np.full(d, mean + 10), np.full(d, sd))


def resampled(name):
    """A real table as a population: rows are drawn from it with replacement."""
    file, columns = TABLES[name]
    frame = read_public_table(file)
    rows = (frame[columns] if columns else frame.select_dtypes(["number", "bool"])).to_numpy(float)
    rows = np.ascontiguousarray(rows)
    return Population(
        name, lambda r, n: rows[r.integers(len(rows), size=n)], rows.mean(0), rows.std(0)
    )


def suite(sizes, widths):
    """Every family at every width, and every table, each at every size."""
    populations = [synthetic(name, d) for name in FAMILIES for d in widths]
    return [(p, n) for p in [*populations, *map(resampled, TABLES)] for n in sizes]
