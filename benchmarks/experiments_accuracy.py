"""False positives, power and coverage of compare, beside Welch's test and tea-tasting.

    python benchmarks/experiments_accuracy.py [PART ...]

The parts are listed in `PARTS`. Each metric is tested on its own, so one call with many columns
runs many experiments. Cells are percentages at the level 5%, as "meanwise / peer".
"""

import sys
import warnings

import numpy as np
import pandas as pd
import tea_tasting as tt
from common import print_header, print_row, read_public_table
from scipy import stats
from tea_tasting.aggr import Aggregates

import meanwise as mw

UNIT_COUNT = 4000
REPLICATE_COUNT = 2000
ALPHA = 0.05
TREATMENT_PERCENTAGES = (50, 25, 10, 5, 1)
rng = np.random.default_rng(0)


def draw_lognormal(sigma, shape):
    """Draw lognormal values of mean 1."""
    return np.exp(sigma * rng.standard_normal(shape) - sigma**2 / 2)


def build_resampler(name, column):
    values = read_public_table(name).iloc[:, column].to_numpy(float)
    return lambda shape: rng.choice(values, shape), values.mean()


def build_families():
    """Map each family's name to its sampler, its mean, and the lift at which power is measured."""
    return {
        "1 + normal": (lambda s: 1 + rng.standard_normal(s), 1, 0.08),
        "lognormal(1)": (lambda s: draw_lognormal(1, s), 1, 0.11),
        "lognormal(2)": (lambda s: draw_lognormal(2, s), 1, 0.5),
        "Pareto(1.5)": (lambda s: rng.pareto(1.5, s), 2, 0.45),
        "1 + t(2.5)": (lambda s: 1 + rng.standard_t(2.5, s), 1, 0.15),
        "95% zeros": (lambda s: (rng.random(s) < 0.05) * draw_lognormal(1, s), 0.05, 0.7),
        "Danish fire": (*build_resampler("heavy_danish_fire", 4), 0.22),
        "French claims": (*build_resampler("heavy_french_mtpl", 0), 0.5),
        "Hillstrom spend": (*build_resampler("heavy_hillstrom", 4), 2.0),
        "Cookie Cats": (*build_resampler("heavy_cookie_cats", 1), 0.2),
    }


def draw_table(draw, row_count=UNIT_COUNT, column_count=REPLICATE_COUNT):
    return draw((column_count, row_count)).T


def format_rates(*indicators):
    return " / ".join(f"{100 * np.mean(indicator):.1f}" for indicator in indicators)


def run_welch(treatment, control):
    with warnings.catch_warnings(action="ignore"):  # It warns about constant arms.
        return stats.ttest_ind(treatment, control, equal_var=False)


def format_rejections(treatment, control):
    pvalues = mw.compare(treatment, control).pvalue, run_welch(treatment, control).pvalue
    return format_rates(*(pvalue < ALPHA for pvalue in pvalues))


def split_rows(values, percentage=50):
    return np.split(values, [len(values) * percentage // 100])


def corrupt_rows(values, count, value):
    values = values.copy(order="K")
    values[:count] = value
    return values


def print_false_positives():
    print_header("A/A", *(f"{p}/{100 - p}" for p in TREATMENT_PERCENTAGES), "Other shape")
    families = {name: draw for name, (draw, _, _) in build_families().items()}
    families["Bernoulli(0.05)"] = lambda s: 1.0 * (rng.random(s) < 0.05)
    for name, draw in families.items():
        values = draw_table(draw, column_count=2 * REPLICATE_COUNT)
        cells = [format_rejections(*split_rows(values, p)) for p in TREATMENT_PERCENTAGES]
        treatment, control = split_rows(values)
        reshaped = 2 * treatment * (rng.random(treatment.shape[::-1]).T < 0.5)
        print_row(name, *cells, format_rejections(reshaped, control))


def print_power():
    counts = (1, 3, 4, 10, 40)
    print_header(
        "Power",
        "Lift",
        "Clean",
        "Coverage",
        *(f"{count} outlier{'s' * (count > 1)}" for count in counts),
    )
    for name, (draw, mean, lift) in build_families().items():
        values = draw_table(draw)
        treatment, control = split_rows(values)
        treatment, truth = (1 + lift) * treatment, lift * mean
        intervals = (
            mw.compare(treatment, control).interval(),
            run_welch(treatment, control).confidence_interval(),
        )
        coverage = format_rates(*((low <= truth) & (truth <= high) for low, high in intervals))
        outlier = 1e4 * values.std()
        results = (mw.compare(treatment, corrupt_rows(control, count, outlier)) for count in counts)
        powers = [format_rates((r.pvalue < ALPHA) & (r.estimate > 0)) for r in results]
        print_row(name, f"{lift:.0%}", format_rejections(treatment, control), coverage, *powers)


def print_limits():
    """Moderate corruption, and tails that only one arm has."""
    treatment, control = split_rows(draw_table(lambda s: draw_lognormal(1, s)))
    sizes, sd = (30, 100, 300, 1000), np.sqrt(np.e - 1)
    print_header("Corrupt control rows", *(f"{size} sd" for size in sizes))
    for count in (1, 3, 10):
        results = (
            mw.compare(1.11 * treatment, corrupt_rows(control, count, s * sd)) for s in sizes
        )
        print_row(count, *(format_rates((r.pvalue < ALPHA) & (r.estimate > 0)) for r in results))
    print_header("Equal means, against lognormal(1)", "Default", "With outliers", "Welch")
    is_rare = rng.random(treatment.shape[::-1]).T < 0.0005
    for name, other in {
        "lognormal(1.5)": draw_table(lambda s: draw_lognormal(1.5, s), len(control)),
        "lognormal(2)": draw_table(lambda s: draw_lognormal(2, s), len(control)),
        "0.935 lognormal(1) + 130 Bernoulli(0.0005)": 0.935 * treatment + 130 * is_rare,
        "0.8 lognormal(1) + 400 Bernoulli(0.0005)": 0.8 * treatment + 400 * is_rare,
    }.items():
        result = mw.compare(other, control)
        pvalues = result.pvalue, result.pvalue_with_outliers, run_welch(other, control).pvalue
        print_row(name, *(format_rates(pvalue < ALPHA) for pvalue in pvalues))


def draw_clicks(shape):
    views = np.ceil(5 * draw_lognormal(1, shape)).astype(int)
    return {"y": rng.binomial(views, rng.beta(1, 9, shape)), "x": views}


def draw_orders(shape):
    orders = rng.poisson(0.3 * draw_lognormal(1, shape))
    return {"y": orders * draw_lognormal(1.5, shape), "x": orders}


def draw_clusters(shape):
    sizes = np.ceil(10 * rng.pareto(1.5, shape))
    noise = rng.standard_normal(shape) * np.sqrt(sizes)
    return {"y": sizes * draw_lognormal(0.5, shape) + noise, "x": sizes}


def draw_weighted(shape):
    weights = draw_lognormal(1.5, shape)
    return {"y": weights * draw_lognormal(1, shape), "x": weights}


def draw_normal_history(shape):
    history, noise = rng.standard_normal((2, *shape))
    return {"y": 1 + 0.7 * history + np.sqrt(0.51) * noise, "c": history}


def draw_skewed_history(shape):
    activity = rng.pareto(1.5, shape)
    return {"y": activity * draw_lognormal(0.5, shape), "c": activity * draw_lognormal(0.5, shape)}


def draw_normal_ratio(shape):
    sessions = 1 + rng.poisson(5, shape)
    return {"y": sessions * (1 + rng.standard_normal(shape) / 2), "x": sessions}


# name: (sampler of the numerator y, denominator x and covariate c; units; lift)
DESIGNS = {
    "Ratio, clicks per view": (draw_clicks, UNIT_COUNT, 0.11),
    "Ratio, revenue per order": (draw_orders, UNIT_COUNT, 0.55),
    "200 clusters, Pareto sizes": (draw_clusters, 200, 0.35),
    "40 clusters, Pareto sizes": (draw_clusters, 40, 0.8),
    "Lognormal weights": (draw_weighted, UNIT_COUNT, 0.33),
    "CUPED, normal": (draw_normal_history, UNIT_COUNT, 0.06),
    "CUPED, Pareto": (draw_skewed_history, UNIT_COUNT, 0.3),
}


def analyze_design(columns, percentage, lift=0.0):
    """Return the result of meanwise, and the list of tea-tasting's, for columns (replicates, n)."""
    names, table = list(columns), np.stack(list(columns.values()), axis=1).astype(float)
    replicate_count, width, row_count = table.shape
    treatment, control = np.split(table, [row_count * percentage // 100], axis=-1)
    treatment[:, 0] *= 1 + lift
    firsts = range(0, replicate_count * width, width)
    if "x" in columns:
        options = {"ratios": {f"ratio {i}": (i, i + 1) for i in firsts}}
        metric = tt.RatioOfMeans("y", "x")
    else:
        options = {"covariates": {i: i + 1 for i in firsts}} if "c" in columns else {}
        metric = tt.Mean("y", "c" if "c" in columns else None)
    result = mw.compare(
        *(arm.reshape(len(firsts) * width, -1).T for arm in (treatment, control)), **options
    )

    def aggregate_arm(arm):
        covariance = np.atleast_2d(np.cov(arm))
        return Aggregates(
            count_=arm.shape[1],
            mean_=dict(zip(names, arm.mean(1), strict=True)),
            var_=dict(zip(names, covariance.diagonal(), strict=True)),
            cov_={tuple(sorted(names)): covariance[0, 1]} if width > 1 else {},
        )

    def analyze_pair(control, treatment):
        try:
            return metric.analyze_aggregates(control, treatment)
        except OverflowError:  # In the lift's interval, where a mean is near 0.
            return None

    pairs = zip(map(aggregate_arm, control), map(aggregate_arm, treatment), strict=True)
    return result, [analyze_pair(*pair) for pair in pairs]


def print_designs():
    print_header("Design", "A/A 50/50", "A/A 10/90", "A/A 1/99", "Power")
    for name, (draw, unit_count, lift) in DESIGNS.items():
        columns, cells = draw((REPLICATE_COUNT, unit_count)), []
        for percentage, effect in ((50, 0), (10, 0), (1, 0), (50, lift)):
            if unit_count * percentage < 200:
                cells.append("")
                continue
            with warnings.catch_warnings(action="ignore"):  # tea-tasting divides by 0.
                result, peers = analyze_design(columns, percentage, effect)
            cells.append(
                format_rates(result.pvalue < ALPHA, [p.pvalue < ALPHA for p in peers if p])
            )
        print_row(name, *cells)


def print_agreement():
    """The largest differences from tea-tasting on clean data, in standard errors."""
    print_header("200 experiments", "Estimate", "Bounds, median", "Bounds, largest")
    for name, draw in {
        "Mean": lambda shape: {"y": 1 + rng.standard_normal(shape)},
        "Ratio": draw_normal_ratio,
        "CUPED": draw_normal_history,
    }.items():
        result, peers = analyze_design(draw((200, UNIT_COUNT)), 50, 0.05)
        expected = [(p.effect_size, p.effect_size_ci_lower, p.effect_size_ci_upper) for p in peers]
        errors = abs([result.estimate, *result.interval()] - np.transpose(expected)) / result.stderr
        print_row(name, errors[0].max(), np.median(errors[1:]), errors[1:].max())


def print_sequential(look_count=100, batch_size=100):
    print_header("100 looks", "Split", "max_units", "planned_units", "Repeated Welch")
    families, total = build_families(), look_count * batch_size
    names = ("1 + normal", "lognormal(2)", "95% zeros")
    cases = [(name, percentage, 0) for name in names for percentage in (50, 10)]
    for name, percentage, lift in [*cases, (names[0], 50, 0.056)]:
        # Normal data come closest to the level, and so need the most replicates.
        replicate_count = 5000 if (name, percentage, lift) == (names[0], 50, 0) else 1000
        tests = [
            mw.ComparisonAccumulator(by="arm", **{option: total})
            for option in ("max_units", "planned_units")
        ]
        arms = (np.arange(batch_size) < percentage * batch_size // 100).astype(int)
        sums, has_rejected = np.zeros((2, 2, replicate_count)), np.zeros((3, replicate_count), bool)
        for look in range(1, look_count + 1):
            values = draw_table(families[name][0], batch_size, replicate_count)
            values[arms == 1] *= 1 + lift
            batch = pd.concat([pd.DataFrame(values), pd.Series(arms, name="arm")], axis=1)
            pvalues = [test.update(batch).result().pvalue.to_numpy()[0] for test in tests]
            summaries = []
            for arm in (0, 1):
                rows, count = values[arms == arm], look * np.count_nonzero(arms == arm)
                sums[arm] += rows.sum(0), (rows**2).sum(0)
                variance = (sums[arm, 1] - sums[arm, 0] ** 2 / count).clip(0) / (count - 1)
                summaries += [sums[arm, 0] / count, np.sqrt(variance), count]
            pvalues.append(stats.ttest_ind_from_stats(*summaries, equal_var=False).pvalue)
            has_rejected |= np.array(pvalues) < ALPHA
        label = f"{name}, lift {lift:.1%}" if lift else name
        print_row(label, f"{percentage}/{100 - percentage}", *map(format_rates, has_rejected))


def print_segments_and_plans():
    print_header("Family", "Heterogeneity, A/A", "Planned 80%, 50/50", "Planned 80%, 10/90")
    families = build_families()
    for name in ("1 + normal", "lognormal(1)", "95% zeros", "Cookie Cats"):
        draw, _, lift = families[name]
        rows = np.arange(UNIT_COUNT)
        result = mw.compare_arms(
            draw_table(draw, column_count=1000), by=rows % 2, segments=rows // 400
        )
        cells = [format_rates(result.heterogeneity_pvalue < ALPHA)]
        for allocation in ((1, 1), (1, 9)):
            plan = mw.plan_experiment(
                draw(100_000), relative_effect=2 * lift, allocation=allocation
            )
            treatment, control = (
                draw_table(draw, n, 1000) for n in (plan.n_treatment, plan.n_control)
            )
            cells.append(
                format_rates(mw.compare((1 + 2 * lift) * treatment, control).pvalue < ALPHA)
            )
        print_row(name, *cells)


PARTS = {
    "false-positives": print_false_positives,
    "power": print_power,
    "limits": print_limits,
    "designs": print_designs,
    "agreement": print_agreement,
    "sequential": print_sequential,
    "segments": print_segments_and_plans,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        rng = np.random.default_rng(0)
        PARTS[part]()
