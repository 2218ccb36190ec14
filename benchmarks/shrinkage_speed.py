"""Time of mw.shrink against NumPyro's NUTS on the same model, and against np.sort when large."""

import sys
import time
from functools import partial

import numpy as np
import pandas as pd
from common import measure_best_times, print_header, print_row
from scipy import stats

import meanwise as mw


def sample_with_nuts(x, y, seed):
    """Return the posterior mean and the joint log density of y under the harmonic prior."""
    import jax
    import numpyro
    from numpyro import distributions, infer

    def define_model():
        positive = distributions.ImproperUniform(distributions.constraints.positive, (), ())
        scale = numpyro.sample("s", positive)
        standard = numpyro.sample("z", distributions.Normal().expand([len(x)]))
        mu = numpyro.deterministic("mu", scale**0.5 * standard)
        numpyro.sample("x", distributions.Normal(mu), obs=x)

    options = {"num_chains": 4, "chain_method": "sequential", "progress_bar": False}
    sampler = infer.MCMC(infer.NUTS(define_model), num_warmup=1000, num_samples=1000, **options)
    sampler.run(jax.random.key(seed))
    draws = np.asarray(sampler.get_samples()["mu"], dtype=float)
    logs = -0.5 * (np.square(y - draws) + np.log(2 * np.pi)).sum(axis=1)
    return draws.mean(axis=0), np.logaddexp.reduce(logs) - np.log(len(draws))


def compute_exactly(x, y, **options):
    s = mw.shrink(x, **options)
    return s.estimate, s.predictive().logpdf(y)


def time_small_inputs(rng):
    x, y = rng.normal(size=100) + rng.normal(size=(2, 100))
    print_header("p = 100, estimate and joint logpdf", "ms")
    for name, job in {
        "toward 0": partial(compute_exactly, x, y, se=1.0, toward=0),
        "default, equal se": partial(compute_exactly, x, y, se=1.0),
        "default, equal se, pandas": partial(compute_exactly, pd.Series(x), pd.Series(y), se=1.0),
        "default, unequal se": partial(compute_exactly, x, y, se=rng.uniform(0.5, 2, 100)),
    }.items():
        print_row(name, 1e3 * measure_best_times(job)[0])


def time_twenty_units(rng):
    se = rng.uniform(0.5, 2, 20)
    x = rng.normal(0, np.hypot(1, se))
    print_header("20 units of unequal se, with intervals", "ms", "over scipy.stats.ttest_ind")
    for name, prior in (("auto", "auto"), ("harmonic", mw.Harmonic())):
        seconds, peer_seconds = measure_best_times(
            partial(compute_intervals, x, se, prior), partial(stats.ttest_ind, x, se), seconds=2
        )
        print_row(name, 1e3 * seconds, seconds / peer_seconds)


def time_nuts(rng):
    x, y = rng.normal(size=100) + rng.normal(size=(2, 100))
    ours = partial(compute_exactly, x, y, se=1.0, toward=0)
    print_header("NUTS, 4 chains of 1,000 + 1,000", "seconds", "times ours", "its error in logpdf")
    for seed, name in enumerate(("first run", "second run")):
        start = time.perf_counter()
        _, logpdf = sample_with_nuts(x, y, seed)
        seconds = time.perf_counter() - start
        print_row(name, seconds, round(seconds / measure_best_times(ours)[0]), logpdf - ours()[1])


def compute_intervals(x, se, prior="auto"):
    return mw.shrink(x, se=se, prior=prior).interval()


def time_large_inputs(rng):
    print_header("Default with intervals", "units", "seconds", "in sorts of 1e7 floats")
    sort = partial(np.sort, rng.random(10**7))
    for name, size, truth_sd, nonzero_fraction in (
        ("normal", 10**5, 1.0, 1.0),
        ("all equal", 10**5, 0.0, 1.0),
        ("sparse", 10**5, 4.0, 0.1),
        ("normal", 10**6, 1.0, 1.0),
    ):
        se = 2.0 ** rng.uniform(-1, 1, size)
        x = rng.normal(rng.normal(0, truth_sd, size) * (rng.random(size) < nonzero_fraction), se)
        seconds, sort_seconds = measure_best_times(partial(compute_intervals, x, se), sort)
        print_row(name, f"{size:,}", seconds, seconds / sort_seconds)


PARTS = {
    "twenty": time_twenty_units,
    "small": time_small_inputs,
    "nuts": time_nuts,
    "large": time_large_inputs,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part](np.random.default_rng(0))
