import numpy as np
import pytest

import meanwise as mw
from golden.snapshots import run_command

RNG = np.random.default_rng(3)
SE = RNG.uniform(0.5, 2.0, 16)
X = RNG.normal(1.0, 1.5, 16) + SE * RNG.normal(size=16)
BASIS = np.column_stack([np.ones(16), np.arange(16.0)])
COVARIANCE = 0.6 ** abs(np.arange(16) - np.arange(16)[:, None])
TRIALS = RNG.integers(30, 400, 16)
RATES = RNG.binomial(TRIALS, 0.2) / TRIALS


def compute_shrinkage(x=X, **options):
    result = mw.shrink(x, **options)
    predictive = result.predictive()
    return (
        result,
        result.interval(),
        result.prob_above(1.0),
        predictive.interval(0.9),
        predictive.logpdf(x + 0.1),
    )


def compute_count_shrinkage(estimator):
    result = estimator((RATES * TRIALS).round(), TRIALS)
    return result, result.prob_above(0.2), result.predict_counts(100).interval()


CASES = {
    "default": lambda: compute_shrinkage(se=SE),
    "harmonic": lambda: compute_shrinkage(se=SE, prior=mw.Harmonic()),
    "equal_se": lambda: compute_shrinkage(se=1.0, prior=mw.Harmonic()),
    "strawderman": lambda: compute_shrinkage(se=1.0, prior=mw.Strawderman(), toward=0.0),
    "uniform": lambda: compute_shrinkage(se=SE, prior=mw.Uniform()),
    "estimated_noise": lambda: compute_shrinkage(se=1.0, df=12),
    "covariance": lambda: compute_shrinkage(cov=COVARIANCE, metric="noise"),
    "subspace": lambda: compute_shrinkage(se=SE, toward=mw.Subspace(BASIS)),
    "mixture": lambda: compute_shrinkage(se=1.0, toward=mw.Mixture([0.0, 2.0])),
    "rates": lambda: compute_shrinkage(
        RATES, se=np.sqrt(RATES * (1 - RATES) / TRIALS), counts=TRIALS, prior=mw.Harmonic()
    ),
    "sparse": lambda: compute_shrinkage(X + 12.0 * (np.arange(16) < 2), se=SE),
    "proportions": lambda: compute_count_shrinkage(mw.shrink_proportions),
    "event_rates": lambda: compute_count_shrinkage(mw.shrink_rates),
    "james_stein": lambda: mw.james_stein(X, se=1.0),
    "command": lambda: run_command(
        "shrink tests/golden/estimates.csv --estimate estimate --se se --forecast"
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_output_matches_snapshot(case, assert_golden):
    assert_golden(CASES[case]())
