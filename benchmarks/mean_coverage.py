"""Coverage and width of the estimated 95% error bars of `mean`, beside Student's."""

import numpy as np
import pandas as pd
from common import print_header, print_row
from populations import suite
from scipy.stats import t

import meanwise as mw


def simulate_coverage(population, n):
    d, true_mean, rng = len(population.mean), population.mean, np.random.default_rng(2027)
    quantile, joint_quantile = t.ppf([0.975, 1 - 0.025 / d], n - 1)
    trials = []
    for _ in range(int(np.clip(2e7 / (n * d), 200, 2000))):
        x = population.draw(rng, n)
        result = mw.mean(x)
        error, stderr = abs(result.sample_mean - true_mean), x.std(axis=0, ddof=1) / np.sqrt(n)
        (low, high), joint = result.interval(), result.interval(simultaneous=True)
        trials.append(
            [
                ((low <= true_mean) & (true_mean <= high)).mean(),
                (error <= quantile * stderr).mean(),
                ((joint.low <= true_mean) & (true_mean <= joint.high)).all(),
                np.linalg.norm(result.estimate - true_mean) <= result.radius,
                (error <= joint_quantile * stderr).all(),
                *np.concatenate([high - low, 2 * quantile * stderr]),
            ]
        )
    trials = np.array(trials, float)
    # For a constant sample, the width of `mean` is infinite and Student's is 0.
    is_varied = np.tile(trials[:, 5 + d :] > 1e-9 * population.sd, 2)
    robust, students = np.nanmedian(np.where(is_varied, trials[:, 5:], np.nan), axis=0).reshape(
        2, d
    )
    return [population.name, n, d, *100 * trials[:, :5].mean(axis=0), max(robust / students)]


def main():
    names = ["data", "n", "d", "interval", "t", "simultaneous", "radius", "Bonferroni t", "width"]
    cases = suite((100, 500, 2000, 10_000), (1, 10, 100))
    table = pd.DataFrame([simulate_coverage(*case) for case in cases], columns=names)
    print_header("Error bar", "Least coverage", "Peer's", "Worst gap to peer", "Shortfall ratio")
    for robust, peer in [("interval", "t"), ("simultaneous", names[7]), ("radius", names[7])]:
        shortfall = (95 - table[[robust, peer]]).clip(lower=0).sum()
        gap = (table[robust] - table[peer]).min()
        print_row(
            robust, table[robust].min(), table[peer].min(), gap, shortfall[robust] / shortfall[peer]
        )
    print_header("Data", "Least coverage", "t's", "Greatest median width over t's")
    for name, rows in table.groupby("data", sort=False):
        print_row(name, rows["interval"].min(), rows["t"].min(), rows["width"].max())
    return table


if __name__ == "__main__":
    main()
