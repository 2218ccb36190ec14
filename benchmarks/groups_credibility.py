"""Error, coverage and balance of `GroupMeans.shrink`, beside Buhlmann-Straub and MixedLM.

python benchmarks/groups_credibility.py [portfolios] [actuar] [nested]

`portfolios` needs MEANWISE_DATA for the motor claims, and `actuar` needs Rscript on the PATH.
"""

import subprocess
import sys
import warnings
from functools import cache

import numpy as np
import pandas as pd
from common import measure_best_times, print_header, print_row, read_public_table

import meanwise as mw

GROUP_COUNT = 100
PORTFOLIOS = (
    *(("frequency", claims) for claims in ("gamma", "lognormal", "Lomax", "motor")),
    *((kind, "lognormal") for kind in ("exposure", "small")),
    ("trend", "gamma"),
    *(("aggregated", claims) for claims in ("gamma", "lognormal")),
    *(("severity", claims) for claims in ("gamma", "lognormal", "motor")),
    *((kind, "lognormal") for kind in ("weighted severity", "wide levels", "one giant", "shape")),
    ("symmetric", "equal sd"),
    ("symmetric", "unequal sd"),
)


@cache
def load_motor_claims():
    claims = read_public_table("heavy_french_mtpl").iloc[:, 0].to_numpy()
    return claims / claims.mean()


def draw_claims(rng, distribution, count):
    """Return amounts of mean 1."""
    match distribution:
        case "gamma":
            return rng.gamma(2, 0.5, count)
        case "lognormal":
            return rng.lognormal(-1.125, 1.5, count)
        case "Lomax":
            return 0.8 * rng.pareto(1.8, count)
    return rng.choice(load_motor_claims(), count)


def simulate_portfolio(rng, kind, distribution):
    """Return the true means, and each row's value, weight and group."""
    is_large = kind in ("frequency", "exposure", "trend", "shape")
    sizes = np.exp(rng.uniform(*np.log((20, 3000) if is_large else (3, 300)), GROUP_COUNT))
    by = np.repeat(np.arange(GROUP_COUNT), 6 if kind == "aggregated" else sizes.astype(int))
    risk, weights = rng.gamma(1 / 0.09, 0.09, GROUP_COUNT), np.ones(len(by))
    if kind == "symmetric":
        means = rng.normal(50, 4, GROUP_COUNT)
        sd = rng.lognormal(np.log(10), 0.7 * (distribution == "unequal sd"), GROUP_COUNT)
        return means, rng.normal(means[by], sd[by]), weights, by
    if kind == "shape":
        sigma = rng.uniform(0.8, 1.8, GROUP_COUNT)
        return np.exp(sigma**2 / 2), rng.lognormal(0, sigma[by]), weights, by
    if kind in ("exposure", "small", "weighted severity"):
        weights = rng.uniform(0.05, 1, len(by))
    elif kind == "aggregated":
        weights = sizes[by] * rng.uniform(0.5, 1.5, len(by))
    elif kind == "trend":
        risk *= (sizes / 250) ** -0.2
    elif kind == "wide levels":
        risk = rng.lognormal(0, 1.5, GROUP_COUNT)
    elif kind == "one giant":
        risk[sizes.argmax()] *= 1e4
    if kind in ("severity", "weighted severity", "wide levels", "one giant"):
        return risk, risk[by] * draw_claims(rng, distribution, len(by)), weights, by
    rows = np.repeat(np.arange(len(by)), rng.poisson(0.1 * weights * risk[by]))
    losses = np.bincount(rows, draw_claims(rng, distribution, len(rows)), len(by))
    return 0.1 * risk, losses / weights, weights, by


def print_portfolios(replicate_count=40):
    print(f"\n{GROUP_COUNT} groups, {replicate_count} replicates. Errors over Buhlmann-Straub's.")
    print_header(
        *("portfolio", "claims", "RMSE", "median RMSE", "relative error", "covered, %"),
        *("top fifth covered, %", "balance error"),
    )
    for index, (kind, distribution) in enumerate(PORTFOLIOS):
        errors, relative_errors, coverage, imbalance = [], [], [], 0.0
        for seed in range(replicate_count):
            rng = np.random.default_rng([index, seed])
            truth, x, weights, by = simulate_portfolio(rng, kind, distribution)
            means = mw.group_means(x, by=by, weights=weights if np.ptp(weights) else None)
            shrunk = means.shrink()
            classical = mw.group_means(x, by=by, weights=weights, contamination=0).shrink(
                method="buhlmann-straub"
            )
            estimates = np.array([shrunk.estimate, classical.estimate])
            errors.append(np.square(estimates - truth).mean(axis=1))
            relative_errors.append(abs(estimates / truth - 1).mean(axis=1))
            low, high = shrunk.interval()
            is_covered = (low <= truth) & (truth <= high)
            top = np.argsort(truth)[-GROUP_COUNT // 5 :]
            coverage.append([is_covered.mean(), is_covered[top].mean()])
            total = np.delete(x * weights, means.outlier_rows).sum()
            imbalance = max(imbalance, abs(shrunk.exposure @ shrunk.estimate / total - 1))
        errors = np.array(errors).T
        print_row(
            *(kind, distribution, np.sqrt(errors[0].mean() / errors[1].mean())),
            np.sqrt(np.median(errors[0] / errors[1])),
            np.divide(*np.mean(relative_errors, axis=0)),
            *100 * np.mean(coverage, axis=0),
            imbalance,
        )


def print_actuar_difference():
    script = (
        "suppressMessages(library(actuar)); h <- hachemeister; options(digits = 15);"
        "fit <- cm(~state, h, ratios = ratio.1:ratio.12, weights = weight.1:weight.12);"
        "write.csv(cbind(h, premium = predict(fit)), row.names = FALSE)"
    )
    with subprocess.Popen(["Rscript", "-e", script], stdout=subprocess.PIPE) as process:
        table = pd.read_csv(process.stdout)
    ratios, weights = (table.filter(like=name).to_numpy().ravel() for name in ("ratio", "weight"))
    means = mw.group_means(ratios, by=np.arange(60) // 12, weights=weights)
    actual = means.shrink(method="buhlmann-straub").estimate
    print(
        f"\nHachemeister: largest difference from actuar, {abs(actual - table.premium).max():.1e}"
    )
    print("The default gives", means.shrink().estimate.round())


def simulate_schools(rng, district_count, schools_per_district):
    districts = np.arange(district_count).repeat(schools_per_district)
    truth = 50 + rng.normal(0, 3, district_count)[districts] + rng.normal(0, 2, len(districts))
    schools = np.arange(len(truth)).repeat(rng.integers(3, 41, len(truth)))
    columns = {"district": districts[schools], "school": schools}
    return truth, pd.DataFrame({**columns, "score": rng.normal(truth[schools], 10)})


def fit_mixed_model(frame):
    from statsmodels.formula.api import mixedlm

    model = mixedlm(
        "score ~ 1", frame, groups="district", re_formula="1", vc_formula={"s": "0 + C(school)"}
    )
    return model.fit().fittedvalues.groupby(frame.school).mean().to_numpy()


def fit_nested(frame):
    return mw.group_means(frame, by=["district", "school"]).shrink(nested=True)


def print_nested():
    print_header(
        *("districts x schools", "replicates", "RMSE", "MixedLM", "not nested", "covered, %"),
        *("ms", "MixedLM, ms"),
    )
    for district_count, school_count, replicate_count in ((8, 5, 20), (40, 10, 5)):
        errors, coverage = [], []
        for seed in range(replicate_count):
            truth, frame = simulate_schools(
                np.random.default_rng(seed), district_count, school_count
            )
            shrunk = fit_nested(frame)
            flat = mw.group_means(frame.score, by=frame.school).shrink().estimate
            errors.append(np.square([shrunk.estimate, fit_mixed_model(frame), flat] - truth))
            low, high = shrunk.interval()
            coverage.append((low <= truth) & (truth <= high))
        times = measure_best_times(
            lambda f=frame: fit_nested(f), lambda f=frame: fit_mixed_model(f)
        )
        print_row(
            *(f"{district_count} x {school_count}", replicate_count),
            *np.sqrt(np.mean(errors, axis=(0, 2))),
            100 * np.mean(coverage),
            *1000 * np.array(times),
        )


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".*(converge|MixedLM|boundary|Hessian|Gradient)")
    parts = {
        "portfolios": print_portfolios,
        "actuar": print_actuar_difference,
        "nested": print_nested,
    }
    for name in sys.argv[1:] or parts:
        parts[name]()
