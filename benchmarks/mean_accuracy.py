"""Error of `mean` and its peers over the sample mean's, with columns in their true sd."""

import numpy as np
from common import print_header, print_row
from peers import PEERS
from populations import Population, resampled, suite, synthetic

import meanwise as mw

ESTIMATORS = {"meanwise": lambda x: mw.mean(x).estimate, **PEERS}
VALUES_PER_CASE = 3e6


def compute_squared_errors(population, n, sample_count, estimators):
    """Shape (estimators, sample_count, d), with the sample mean first."""
    rng = np.random.default_rng(2027)
    functions = [lambda x: x.mean(axis=0), *estimators]
    samples = (population.draw(rng, n) for _ in range(sample_count))
    estimates = np.array([[f(x) for f in functions] for x in samples]).swapaxes(0, 1)
    return ((estimates - population.mean) / population.sd) ** 2


def print_worst_cases():
    print_header("Worst RMSE ratio over n and d", *ESTIMATORS, "meanwise, best")
    worst = {}
    for population, n in suite((50, 200, 1000, 3000, 10_000), (1, 10, 100, 1000)):
        sample_count = int(np.clip(VALUES_PER_CASE / (n * len(population.mean)), 4, 1000))
        errors = compute_squared_errors(population, n, sample_count, ESTIMATORS.values()).sum(
            axis=(1, 2)
        )
        worst.setdefault(population.name, []).append(np.sqrt(errors[1:] / errors[0]))
    for name, ratios in worst.items():
        print_row(name, *np.max(ratios, axis=0), min(row[0] for row in ratios))


def print_worst_columns():
    """The sample mean's error is known exactly here, so the ratio has only the noise of `mean`."""
    print_header("Worst single column", "n", "RMSE ratio")
    worst = {}
    for population, n in suite((50, 200, 1000, 3000), (10,)):
        errors = compute_squared_errors(population, n, 1500, [ESTIMATORS["meanwise"]])
        ratio = np.sqrt(errors[1].mean(axis=0).max() * n)
        worst[population.name] = max(worst.get(population.name, (0, 0)), (ratio, n))
    for name, (ratio, n) in worst.items():
        print_row(name, n, ratio)


def print_error_quantiles():
    print_header("99th-percentile error ratio", "n", "d", *ESTIMATORS)
    names = ("multivariate t(2.1)", "Pareto(2.1)")
    cases = [(synthetic(name, d), 400) for name in names for d in (10, 30)]
    cases += [(resampled(name), 200) for name in ("French claims", "Danish fire")]
    for population, n in [*cases, (resampled("Danish fire, total"), 200)]:
        errors = compute_squared_errors(population, n, 4000, ESTIMATORS.values()).sum(axis=2)
        quantiles = np.sqrt(np.quantile(errors, 0.99, axis=1))
        print_row(population.name, n, len(population.mean), *quantiles[1:] / quantiles[0])


def print_cluster_errors():
    """The known weak case: a separate cluster that a sample holds only a few rows of."""
    print_header("Rows expected 30 sd out, of 300", "RMSE ratio")
    for expected in (0.3, 1, 2, 3, 5, 10):
        p = expected / 300
        population = Population(
            "far cluster",
            lambda r, n, p=p: r.standard_normal((n, 1)) + 30 * (r.random((n, 1)) < p),
            np.array([30 * p]),
            np.ones(1),
        )
        baseline, robust = compute_squared_errors(
            population, 300, 4000, [ESTIMATORS["meanwise"]]
        ).sum((1, 2))
        print_row(expected, np.sqrt(robust / baseline))


def print_single_value_effects():
    """How far one value of any size, and a new order of the rows, move any column's estimate."""
    print_header("Columns", "One value, in standard errors", "Sorting or shuffling")
    rng, worst = np.random.default_rng(2027), {}
    for population, n in suite((2000, 10_000), (1, 10, 100, 1000)):
        x = population.draw(rng, n)
        clean = mw.mean(x)
        others = [mw.mean(rng.permutation(x)), mw.mean(x[np.argsort(x[:, 0])])]
        for size in (1.5, 2.2, 3.2, 4, 6, 10, 100, 1e12, -1e12):
            x[0, 0] = population.mean[0] + size * np.sqrt(n) * population.sd[0]
            others.append(mw.mean(x))
        shifts = [(abs(other.estimate - clean.estimate) / clean.stderr).max() for other in others]
        width = "up to 100" if x.shape[1] <= 100 else "1,000"
        worst[width] = np.maximum(worst.get(width, 0), [max(shifts[2:]), max(shifts[:2])])
    for width, shifts in worst.items():
        print_row(width, *shifts)


if __name__ == "__main__":
    print_error_quantiles()
    print_worst_cases()
    print_worst_columns()
    print_cluster_errors()
    print_single_value_effects()
