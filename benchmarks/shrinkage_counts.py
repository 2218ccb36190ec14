"""shrink_proportions and shrink_rates, against mw.shrink of ratios with Wald standard errors."""

import time

import numpy as np
import pandas as pd
from common import print_header, print_row, read_public_table

import meanwise as mw

# The true rates, and the smallest and largest size.
FAMILIES = {
    "mean 0.1, sizes 5 to 500": (lambda count, rng: rng.beta(4, 36, count), 5, 500),
    "mean 0.002, sizes 20 to 2,000": (lambda count, rng: rng.gamma(2, 0.001, count), 20, 2000),
    "10% at 0.5, others 0.1": (lambda count, rng: 0.1 + 0.4 * (rng.random(count) < 0.1), 5, 500),
    "40% at 1e-4, others 0.25": (
        lambda count, rng: np.where(rng.random(count) < 0.4, 1e-4, rng.beta(20, 60, count)),
        5,
        500,
    ),
}
REPLICATE_COUNTS = {10: 200, 200: 20}


def shrink_ratios(events, sizes, is_binomial):
    """Return the estimates of mw.shrink, or the raw ratios if no unit has an event."""
    ratios = events / sizes
    se = np.sqrt(ratios * (1 - is_binomial * ratios) / sizes)
    return mw.shrink(ratios, se=se, counts=sizes).estimate if se.any() else ratios


def print_simulations(rng):
    print_header("True rates", "likelihood", "units", "shrink", "exact", "covered", "narrowest")
    for name, (draw_truth, min_size, max_size) in FAMILIES.items():
        for is_binomial, estimator in ((True, mw.shrink_proportions), (False, mw.shrink_rates)):
            for unit_count, replicate_count in REPLICATE_COUNTS.items():
                errors, coverage, min_width = np.zeros(3), 0.0, np.inf
                for _ in range(replicate_count):
                    truth = draw_truth(unit_count, rng)
                    sizes = np.exp(rng.uniform(*np.log([min_size, max_size]), unit_count)).astype(
                        int
                    )
                    events = (
                        rng.binomial(sizes, truth) if is_binomial else rng.poisson(sizes * truth)
                    )
                    result = estimator(events, sizes)
                    low, high = result.interval()
                    estimates = [
                        result.raw,
                        shrink_ratios(events, sizes, is_binomial),
                        result.estimate,
                    ]
                    errors += np.square(estimates - truth).sum(axis=1)
                    coverage += np.mean((low < truth) & (truth < high)) / replicate_count
                    min_width = min(min_width, (high - low).min())
                likelihood = "binomial" if is_binomial else "Poisson"
                print_row(
                    name,
                    likelihood,
                    unit_count,
                    *(errors[1:] / errors[0]),
                    f"{coverage:.0%}",
                    min_width,
                )


def print_batting():
    print_header("Batting, 11 seasons", "log score a batter", "95% intervals of later hits cover")
    seasons = [table for _, table in read_public_table("units_batting_other_years").groupby("year")]
    seasons.append(read_public_table("units_batting_2005"))
    rows = []
    for season in seasons:
        forecast = mw.shrink_proportions(season.hits, season.at_bats).predict_counts(
            season.later_at_bats
        )
        is_covered = season.later_hits.between(*forecast.interval())
        rows.append(
            pd.DataFrame({"score": forecast.logpmf(season.later_hits), "covered": is_covered})
        )
    score, coverage = pd.concat(rows).mean()
    print_row("shrink_proportions", f"{score:.3f}", f"{coverage:.0%}")


def print_speed(rng):
    print_header("Proportions", "CPU seconds to fit", "for intervals")
    for unit_count in (1000, 100_000):
        sizes = np.exp(rng.uniform(2, 8, unit_count)).astype(int)
        events, start = rng.binomial(sizes, rng.beta(4, 36, unit_count)), time.process_time()
        result, middle = mw.shrink_proportions(events, sizes), time.process_time()
        result.interval()
        print_row(f"{unit_count:,}", middle - start, time.process_time() - middle)


if __name__ == "__main__":
    print_simulations(np.random.default_rng(0))
    print_speed(np.random.default_rng(0))
    print_batting()
