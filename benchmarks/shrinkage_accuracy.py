"""The default of mw.shrink on real league tables: squared error, log score and coverage."""

import numpy as np
import pandas as pd
from common import print_header, print_row, read_public_table

import meanwise as mw

RULES = {
    "James-Stein": lambda x, se: mw.james_stein(x, se=se),
    "harmonic": lambda x, se: mw.shrink(x, se=se, prior=mw.Harmonic()),
    "default": lambda x, se: mw.shrink(x, se=se),
}


def read_seasons():
    """Return the estimate, se, later estimate and its se of each season from 2002 to 2012."""
    tables = [table for _, table in read_public_table("units_batting_other_years").groupby("year")]
    tables.append(read_public_table("units_batting_2005"))
    return [table[["estimate", "se", "later", "later_se"]].to_numpy().T for table in tables]


def read_batting_1970():
    table = read_public_table("units_batting_1970")
    return [(*table[["estimate", "se", "later"]].to_numpy().T, 0.0)]


def split_headline_tests(rng):
    """Return differences in click rate, with each test's readers split at random in two."""
    table, halves = read_public_table("units_upworthy"), np.zeros((2, 2, 4873))
    for sign, arm in ((-1, "a"), (1, "b")):
        clicks, views = table[f"clicks_{arm}"].to_numpy(), table[f"views_{arm}"].to_numpy()
        first = rng.hypergeometric(clicks, views - clicks, views // 2)
        for half, hits, size in zip(
            halves, (first, clicks - first), (views // 2, views - views // 2), strict=True
        ):
            half += sign * hits / size, hits / size * (1 - hits / size) / size
    return halves[0, 0], np.sqrt(halves[0, 1]), halves[1, 0], np.sqrt(halves[1, 1])


def iter_noise_splits(table, rng):
    """Yield two independent versions of a table without later data: x + se z / 2, x - 2 se z."""
    x, se = table.estimate.to_numpy(), table.se.to_numpy()
    for _ in range(10 + 20_000 // max(len(x), 100)):
        noise = se * rng.normal(size=len(x))
        yield x + noise / 2, se * np.sqrt(1.25), x - 2 * noise, se * np.sqrt(5)


def iter_resampled_groups(values, by, fraction, rng, replicate_count=50):
    """Yield the means and standard errors of resampled rows, and each whole group's mean."""
    truth = values.groupby(by).mean()
    for _ in range(replicate_count):
        rows = rng.integers(len(values), size=round(fraction * len(values)))
        groups = values.iloc[rows].groupby(by.to_numpy()[rows]).agg(["mean", "sem", "size"])
        groups = groups.query("size >= 5 and sem > 0")
        yield groups["mean"].to_numpy(), groups["sem"].to_numpy(), truth[groups.index], 0.0


def iter_real_groups():
    """Yield a name, the rows' values, their groups, and the fraction of the rows to draw."""
    claims, fires = read_public_table("heavy_autoclaims"), read_public_table("heavy_danish_fire")
    shoppers = read_public_table("heavy_hillstrom")
    segment = shoppers.arm + pd.qcut(shoppers.history, 12, duplicates="drop").astype(str)
    returns = read_public_table("heavy_sp500_returns").melt("date")
    words = read_public_table("heavy_spambase").iloc[:, :48].melt()
    yield "auto claims by state", claims.paid, claims.state, 0.3
    yield "Danish fire losses by month", fires.total, fires.date.str[:7], 1.0
    yield "Hillstrom spend by segment", shoppers.spend, segment, 0.5
    yield "Hillstrom visits by segment", shoppers.visit, segment, 0.05
    yield "stock returns by year", returns.value, returns.date.str[:4], 0.05
    yield "Spambase frequencies by word", words.value, words.variable, 0.02


def compute_relative_error(rule, problems):
    """Return the squared error over that of the raw estimates, less the later noise."""
    errors = [
        [np.sum((estimate - later) ** 2 - later_se**2) for estimate in (rule(x, se).estimate, x)]
        for x, se, later, later_se in problems
    ]
    return float(np.divide(*np.sum(errors, axis=0)))


def print_squared_errors(rng):
    print_header("Squared error relative to no shrinkage", *RULES)
    cases = {
        "batting 1970": read_batting_1970(),
        "batting 2005": read_seasons()[-1:],
        "batting, 11 seasons": read_seasons(),
        "Upworthy tests, split in half": [split_headline_tests(rng) for _ in range(3)],
    }
    for name in ("prostate_z", "woba_2022", "milk", "eight_schools"):
        cases[f"{name}, split by added noise"] = list(
            iter_noise_splits(read_public_table(f"units_{name}"), rng)
        )
    cases |= {name: list(iter_resampled_groups(*case, rng)) for name, *case in iter_real_groups()}
    for name, problems in cases.items():
        print_row(name, *(compute_relative_error(rule, problems) for rule in RULES.values()))
    woba = read_public_table("units_woba_2022")
    estimates = (float(rule(woba.estimate, woba.se).estimate.iloc[0]) for rule in RULES.values())
    print_row("wOBA of the batter with 2 appearances (raw 1.036)", *estimates)


def print_forecast_scores():
    print_header(
        "Next half-season, 11 seasons", "joint log score a batter", "marginal", "50%", "90%", "95%"
    )
    forecasters = {
        "plug-in": lambda x, se, later_se: mw.shrink(x, se=se).plug_in(se=later_se),
        "uniform prior": lambda x, se, later_se: mw.shrink(x, se=se, prior=mw.Uniform()).predictive(
            se=later_se
        ),
        "default": lambda x, se, later_se: mw.shrink(x, se=se).predictive(se=later_se),
    }
    problems = read_seasons()
    for name, forecaster in forecasters.items():
        totals = np.zeros(5)
        for x, se, later, later_se in problems:
            p = forecaster(x, se, later_se)
            covered_counts = [
                np.sum(np.abs(p.cdf(later) - 0.5) < level / 2) for level in (0.5, 0.9, 0.95)
            ]
            totals += p.logpdf(later), p.marginal_logpdf(later).sum(), *covered_counts
        print_row(name, *(totals / sum(len(x) for x, *_ in problems)))


def print_milk_comparison():
    table, published = read_public_table("units_milk"), read_public_table("answers_milk")
    areas = mw.Subspace(table.major_area.to_numpy()[:, None] == np.arange(1, 5))
    reml = mw.ScaleMixture(np.zeros_like, support=(0.018550, 0.018551))
    print_header(
        "Milk, against Fay-Herriot (REML)",
        "largest difference",
        "in root MSE",
        "mean sd / root MSE",
    )
    for name, prior in (("harmonic", mw.Harmonic()), ("variance held at REML's 0.01855", reml)):
        s = mw.shrink(table.estimate, se=table.se, prior=prior, toward=areas, metric=np.ones(43))
        difference, error = np.abs(s.estimate - published.eblup_reml), np.sqrt(published.mse_reml)
        print_row(name, difference.max(), (difference / error).max(), (s.sd / error).mean())


if __name__ == "__main__":
    print_squared_errors(np.random.default_rng(0))
    print_forecast_scores()
    print_milk_comparison()
