import numpy as np
import pytest

import meanwise as mw
from golden.snapshots import run_command
from meanwise.sklearn import ShrinkageRegressor

RNG = np.random.default_rng(4)
X = RNG.normal(size=(60, 6)) + RNG.normal(size=(60, 1))
Y = X @ [1.0, -0.5, 0.2, 0.0, 0.0, 0.3] + RNG.normal(size=60)
SKEWED_NOISE = np.r_[500, RNG.lognormal(0, 1.2, 59)]


def fit_regression(x=X, y=Y, **options):
    result = mw.regress(x, y, **options)
    return result, result.interval(), result.predict(x[:5]), result.predictive(x[:5]).interval(0.9)


def fit_tall_regression():
    rng = np.random.default_rng(5)
    x = rng.normal(size=(50_000, 8)) + 3
    return fit_regression(x, x @ np.linspace(0, 0.05, 8) + rng.normal(size=50_000))


CASES = {
    "default": fit_regression,
    "known_sigma": lambda: fit_regression(sigma=1.0, metric="noise"),
    "uniform": lambda: fit_regression(prior=mw.Uniform(), intercept=False),
    "weighted": lambda: fit_regression(weights=np.linspace(0.5, 2, 60)),
    "unshrunk": lambda: fit_regression(unshrunk=[0]),
    "student": lambda: fit_regression(y=Y + SKEWED_NOISE),
    "hurdle": lambda: fit_regression(y=np.maximum(Y - np.quantile(Y, 0.88), 0)),
    "wide": lambda: fit_regression(X[:5], Y[:5]),
    "tall": fit_tall_regression,
    "sklearn": lambda: ShrinkageRegressor().fit(X, Y).predict(X[:5], return_std=True),
    "command": lambda: run_command("regress examples/medical_spending.csv --target drugs"),
}


@pytest.mark.parametrize("case", CASES)
def test_output_matches_snapshot(case, assert_golden):
    assert_golden(CASES[case]())
