"""How far `MeanAccumulator` is from `mean` on the same rows, in standard errors."""

import numpy as np
from common import measure_best_times, print_header, print_row
from populations import FAMILIES, TABLES, resampled, synthetic

import meanwise as mw

ROW_COUNT = 100_000
ORDERS = {
    "random": lambda x: x,
    "sorted": lambda x: x[np.argsort(x[:, 0])],
    "largest norm first": lambda x: x[
        np.argsort(-abs((x - x.mean(axis=0)) / x.std(axis=0)).sum(axis=1))
    ],
    "drifting mean": lambda x: x + np.linspace(0, 20, len(x))[:, None] * x.std(axis=0),
    "growing scale": lambda x: x * np.geomspace(1, 1e3, len(x))[:, None],
}


def accumulate_rows(x, batch):
    accumulator = mw.MeanAccumulator()
    for start in range(0, len(x), batch):
        accumulator.update(x[start : start + batch])
    return accumulator.result()


def main():
    rng = np.random.default_rng(2027)
    populations = [synthetic(name, d) for name in FAMILIES for d in (1, 20)]
    samples = [
        population.draw(rng, ROW_COUNT) for population in [*populations, *map(resampled, TABLES)]
    ]
    print_header("Stream", "Largest difference, batches of 100", "Batches of 10,000")
    for name, arrange in ORDERS.items():
        differences = []
        for x in map(arrange, samples):
            expected = mw.mean(x)
            errors = [
                abs(accumulate_rows(x, batch).estimate - expected.estimate)
                for batch in (100, 10_000)
            ]
            differences.append((errors / expected.stderr).max(axis=1))
        print_row(name, *np.max(differences, axis=0))
    x = samples[3]
    print_header(f"Batch, of {ROW_COUNT:,} x 20", "Time over summing each batch")
    for batch in (100, 10_000):
        baseline_seconds, seconds = measure_best_times(
            lambda b=batch: [x[k : k + b].sum(axis=0) for k in range(0, ROW_COUNT, b)],
            lambda b=batch: accumulate_rows(x, b),
        )
        print_row(batch, seconds / baseline_seconds)


if __name__ == "__main__":
    main()
