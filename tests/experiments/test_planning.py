import numpy as np
import pandas as pd
import pytest
from scipy import stats

import meanwise as mw

Z_POWER = stats.norm.ppf(0.8)


@pytest.mark.parametrize(
    ("options", "critical_value", "variance"),
    [
        ({}, stats.norm.isf(0.025), 4),
        ({"alternative": "greater"}, stats.norm.isf(0.05), 4),
        ({"n_comparisons": 5}, stats.norm.isf(0.005), 4),
        ({"allocation": (1, 9)}, stats.norm.isf(0.025), 10 + 10 / 9),
        ({"sequential": "max_units"}, stats.norm.isf(0.0125), 4),
        ({"sequential": "planned_units"}, np.sqrt(9.2 / 8.2 * np.log(9.2 / 0.05**2)), 4),
    ],
)
def test_units_match_the_normal_formula(options, critical_value, variance):
    expected = variance * (critical_value + Z_POWER) ** 2 / 0.1**2

    plan = mw.plan_experiment(sd=1, effect=0.1, **options)

    assert expected <= plan.n_units == plan.n_treatment + plan.n_control < expected + 2


@pytest.mark.parametrize(
    ("options", "variances", "effect"),
    [
        ({"rate": 0.05}, 0.05 * 0.95 + 0.06 * 0.94, 0.01),
        ({"mean": 10, "sd": 30}, 900 * (1 + 1.2**2), 2),
    ],
)
def test_lift_changes_the_treatment_variance(options, variances, effect):
    expected = variances * (stats.norm.isf(0.025) + Z_POWER) ** 2 / effect**2

    assert mw.plan_experiment(relative_effect=0.2, **options).n_control == np.ceil(expected)


@pytest.mark.parametrize("options", [{"sd": 3}, {"rate": 0.2, "allocation": (4, 1)}])
@pytest.mark.parametrize(("alternative", "effect"), [("two-sided", 0.01), ("less", -0.01)])
def test_units_effect_and_power_invert_each_other(options, alternative, effect):
    options = {**options, "alternative": alternative}
    n_units = mw.plan_experiment(effect=effect, power=0.9, **options).n_units

    assert mw.plan_experiment(n_units=n_units, power=0.9, **options).effect == pytest.approx(
        effect, 1e-3
    )
    assert mw.plan_experiment(n_units=n_units, effect=effect, **options).power == pytest.approx(
        0.9, 1e-3
    )


def test_plan_for_a_small_skewed_arm_reaches_its_power(rng):
    history = rng.lognormal(0, 1.5, 20_000)
    options = {"effect": -0.6 * history.mean(), "allocation": (1, 9)}
    plan = mw.plan_experiment(history, **options)
    treatment, control = (rng.choice(history, (n, 400)) for n in (plan.n_treatment, plan.n_control))

    power = np.mean(mw.compare(treatment + plan.effect, control).pvalue < 0.05)

    assert power > 0.76
    assert plan.n_units > 1.3 * mw.plan_experiment(sd=history.std(), **options).n_units


def test_historical_rows_lose_their_outliers_and_use_covariates(rng):
    history = rng.normal(size=2000)
    table = pd.DataFrame({"y": 5 + history + 0.5 * rng.normal(size=2000), "history": history})
    expected = table.y[20:]
    table.loc[:19, "y"] = 999_999

    plain = mw.plan_experiment(table, metrics="y", effect=0.1)
    adjusted = mw.plan_experiment(table, covariates="history", effect=0.1)

    assert (plain.mean, plain.sd) == pytest.approx((expected.mean(), expected.std()))
    assert adjusted.sd == pytest.approx(0.5, rel=0.05)
    assert "less 20 outliers" in repr(plain)


def test_historical_zeros_and_ones_are_a_rate():
    expected = mw.plan_experiment(rate=0.1, relative_effect=0.5)

    assert (
        mw.plan_experiment(np.arange(1000) < 100, relative_effect=0.5).n_units == expected.n_units
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"effect": 1}, "exactly one way"),
        ({"sd": 1, "rate": 0.1, "effect": 1}, "exactly one way"),
        ({"sd": 1}, "to find the units"),
        ({"sd": 1, "effect": 1, "n_units": 100, "power": 0.8}, "without power"),
        ({"sd": 1, "relative_effect": 0.1}, "needs a mean"),
        ({"sd": 1, "effect": 0}, "other than 0"),
        ({"sd": 1, "effect": 1e-12}, "over 1e18"),
        ({"sd": 1, "effect": -1, "alternative": "greater"}, "above 0"),
        ({"sd": 1, "effect": 1, "cap": 3}, "cap applies to historical rows"),
        ({"rate": 0.9, "relative_effect": 0.2}, "gives the rate 1.08"),
        ({"rate": 0.9, "n_units": 10}, "Increase n_units"),
        ({"x": np.ones(9), "effect": 1}, "do not vary"),
        ({"x": np.eye(3), "effect": 1}, "one metric"),
    ],
)
def test_invalid_plan_names_the_remedy(options, message):
    with pytest.raises(ValueError, match=message):
        mw.plan_experiment(**options)
