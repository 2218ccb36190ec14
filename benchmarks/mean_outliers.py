"""The gap rule in `mean`: the effect of codes, the false positive rate, and the cost on clean data.

Pass section names to run only those: codes, false_positives, clean_error.
"""

import sys
from itertools import product

import dask.array as da
import numpy as np
from common import print_header, print_row
from populations import FAMILIES, TABLES, resampled, suite, synthetic

import meanwise as mw

CODE_SIZES = (1e3, -1e6, 1e30, 1e300)
CODE_FRACTIONS = (0.003, 0.05, 0.2)
VERY_HEAVY_TAILS = {
    "Pareto(1.1)": lambda rng, n: rng.pareto(1.1, n),
    "Cauchy": lambda rng, n: rng.standard_cauchy(n),
    "lognormal(2.5)": lambda rng, n: rng.lognormal(0, 2.5, n),
    "Pareto(1.1), 10 columns": lambda rng, n: rng.pareto(1.1, (n, 10)),
    "Zipf(2) counts": lambda rng, n: rng.zipf(2, n),
}


def accumulate_rows(x, batch_count=50):
    accumulator = mw.MeanAccumulator()
    for batch in np.array_split(x, batch_count):
        accumulator.update(batch)
    return accumulator.result()


def print_code_effects():
    """Codes replace some values of one column, at a multiple of its largest distance."""
    readers = {
        "array": mw.mean,
        "sorted, Dask": lambda x: mw.mean(da.from_array(sort_rows(x), chunks=(len(x) // 7, -1))),
        "sorted, accumulator": lambda x: accumulate_rows(sort_rows(x)),
    }
    print_header("Largest shift in standard errors", "cases", *readers)
    rng = np.random.default_rng(2027)
    for n, widths in [(1000, (1, 10, 100)), (30_000, (50,))]:
        populations = [synthetic(name, d) for name in FAMILIES for d in widths]
        cases = product(
            [*populations, *map(resampled, TABLES)][:: 1 if n < 10_000 else 2], CODE_FRACTIONS
        )
        shifts = []
        for index, (population, fraction) in enumerate(cases):
            x = population.draw(rng, n)
            count, median = round(fraction * n), np.median(x[:, 0])
            clean = mw.mean(x[count:])
            x[:count, 0] = median + CODE_SIZES[index % 4] * abs(x[:, 0] - median).max()
            x = rng.permutation(x)
            errors = [abs(read(x).estimate - clean.estimate) for read in readers.values()]
            shifts.append((errors / clean.stderr).max(axis=1))
        print_row(f"n = {n:,}", len(shifts), *np.max(shifts, axis=0))


def sort_rows(x):
    return x[np.argsort(-x[:, 0])]


def print_false_positives(sizes=(20, 100, 1000), sample_count=600):
    print(f"\nPercent of {len(sizes) * sample_count:,} clean samples, with n in {sizes}.")
    print_header("Data", "1 or 2 outliers", "3 or more")
    rng, counts = np.random.default_rng(2027), []
    populations = [*(synthetic(name, 10) for name in FAMILIES), *map(resampled, TABLES)]
    draws = VERY_HEAVY_TAILS | {population.name: population.draw for population in populations}
    for name, draw in draws.items():
        samples = (draw(rng, n) for n in sizes for _ in range(sample_count))
        counts.append(np.array([mw.mean(x).n_outliers for x in samples]))
        if counts[-1].any():
            print_row(name, 100 * np.isin(counts[-1], [1, 2]).mean(), 100 * np.mean(counts[-1] > 2))
    print_row(
        f"all {len(draws)}",
        100 * np.isin(counts, [1, 2]).mean(),
        100 * np.mean(np.greater(counts, 2)),
    )


def print_clean_errors(sample_count=150):
    print_header("RMSE with the gap rule over that without it", "Smallest", "Largest")
    rng, ratios = np.random.default_rng(2027), []
    for population, n in suite((50, 500), (1, 10)):
        errors = np.zeros(2)
        for _ in range(sample_count):
            x = population.draw(rng, n)
            result = mw.mean(x)
            results = (result, mw.mean(x, contamination=0) if result.n_outliers else result)
            errors += [
                np.sum(((r.estimate - population.mean) / population.sd) ** 2) for r in results
            ]
        ratios.append(np.sqrt(errors[0] / errors[1]))
    print_row(f"{len(ratios)} cases of {sample_count} samples", min(ratios), max(ratios))


SECTIONS = {
    "codes": print_code_effects,
    "false_positives": print_false_positives,
    "clean_error": print_clean_errors,
}

if __name__ == "__main__":
    for section in sys.argv[1:] or SECTIONS:
        SECTIONS[section]()
