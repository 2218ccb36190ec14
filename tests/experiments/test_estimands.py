"""Ratios, units, weights, covariates and segments."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import meanwise as mw

RATIO = {"r": ("y", "x")}


@pytest.fixture
def table(rng):
    history, x = rng.uniform(size=3000), rng.integers(1, 6, 3000)
    arm = np.where(np.arange(3000) % 2, "new", "old")
    y = x * (1 + history + rng.uniform(size=3000) + 0.1 * (arm == "new"))
    return pd.DataFrame({"arm": arm, "y": y, "x": x, "history": history})


def get_value(frame):
    return np.asarray(frame).item()


def linearize_ratio(arm):
    ratio = arm.y.sum() / arm.x.sum()
    return ratio, (arm.y - ratio * arm.x) / arm.x.mean()


def test_ratio_matches_the_delta_method(table):
    (new, new_u), (old, old_u) = (linearize_ratio(arm) for _, arm in table.groupby("arm"))

    result = mw.compare_arms(table.drop(columns="history"), by="arm", ratios=RATIO)

    assert result.estimate.columns.tolist() == ["r"]
    assert get_value(result.estimate) == pytest.approx(new - old)
    assert get_value(result.stderr) == pytest.approx(np.hypot(new_u.sem(), old_u.sem()), rel=1e-3)
    assert get_value(result.estimand) == "ratio"


def test_few_units_get_the_leverage_correction(table):
    table = table[:30].assign(x=[*table.x[:29], 400], y=[*table.y[:29], 700])
    errors = [
        (linearize_ratio(arm)[1] / (1 - np.minimum(arm.x / arm.x.sum(), 0.9))).sem()
        for _, arm in table.groupby("arm")
    ]

    result = mw.compare_arms(table, by="arm", metrics=[], ratios=RATIO, contamination=0)

    assert get_value(result.stderr) == pytest.approx(np.hypot(*errors))


def test_ratio_of_zero_denominators_is_undefined_and_leaves_other_metrics_alone(table):
    table.loc[table.arm == "new", "x"] = 0

    result = mw.compare_arms(table, by="arm", ratios=RATIO)

    assert np.isnan([result.estimate.r, result.pvalue.r, result.interval().low.r]).all()
    assert_allclose(result.adjusted_pvalue.history, result.pvalue.history)
    assert "zero_denominator" in [note.code for note in result.build_report().notes]


def test_constant_ratio_gets_no_interval_from_rounding_error(table):
    result = mw.compare_arms(table.assign(y=0.1 * table.x), by="arm", metrics=[], ratios=RATIO)

    assert (get_value(result.pvalue), get_value(result.stderr)) == (1, np.inf)


def test_covariates_match_least_squares(table):
    design = sm.add_constant(table[["history", "x"]].assign(new=1.0 * (table.arm == "new")))
    expected = sm.OLS(table.y, design).fit()
    unadjusted = mw.compare_arms(table, by="arm", metrics="y")
    # A copy, a constant and a huge scale must change nothing.
    table = table.assign(copy=table.x, constant=7.0, history=1e200 * table.history)

    result = mw.compare_arms(table, by="arm", covariates=["history", "x", "copy", "constant"])

    assert get_value(result.estimate) == pytest.approx(expected.params["new"])
    assert get_value(result.stderr) == pytest.approx(expected.bse["new"], rel=1e-3)
    assert_allclose(result.variance_reduction, 1 - (result.stderr / unadjusted.stderr) ** 2)
    assert get_value(result.treatment_mean + result.control_mean) / 2 == pytest.approx(
        table.y.mean()
    )


def test_many_covariates_in_small_arms_hold_the_level(rng):
    values = rng.normal(size=(24, 1008))

    result = mw.compare(values[:12], values[12:], covariates=range(8))

    assert np.mean(result.pvalue < 0.05) < 0.1


def test_lift_interval_includes_the_error_of_the_covariate_mean(rng):
    # The covariate explains nearly everything, so only the control's mean is uncertain.
    history = rng.normal(1, 1, 4000)
    values = np.column_stack([history + 1e-3 * rng.normal(size=4000), history])
    values[:2000, 0] += 1

    low, high = mw.compare(values[:2000], values[2000:], covariates=1).relative_interval()

    assert_allclose(1 / low - 1 / high, 2 * 1.96 * stats.sem(history), rtol=0.01)


def test_weights_give_weighted_means_at_any_scale(table):
    means = {name: np.average(arm.y, weights=arm.x) for name, arm in table.groupby("arm")}

    result, scaled = (
        mw.compare_arms(table.y, by=table.arm, weights=scale * table.x) for scale in (1, 1e-9)
    )

    assert get_value(result.estimate) == pytest.approx(means["new"] - means["old"])
    assert_allclose(scaled.interval(), result.interval())


def test_row_of_weight_zero_is_not_a_unit(table):
    table.loc[0, ["x", "y"]] = 0, np.nan

    assert mw.compare_arms(table, by="arm", weights="x").n_control == 1499


def test_all_options_combine_as_on_the_units_sums(table, rng):
    table["user"] = 2 * rng.integers(300, size=3000) + (table.arm == "new")
    table["country"] = np.where(table.user < 250, "de", "fr")
    sums = table.groupby(["user", "arm", "country"], as_index=False).agg(
        y=("y", "sum"), x=("x", "sum"), rows=("y", "size"), history=("history", "mean")
    )
    options = {"by": "arm", "segments": "country", "covariates": "history"}
    expected = mw.compare_arms(sums, ratios={"mean": ("y", "rows"), **RATIO}, **options)

    actual = mw.compare_arms(table, unit="user", metrics="y", ratios=RATIO, **options)

    assert actual.n_control == (sums.arm == "old").sum()
    assert actual.estimand.to_numpy().tolist() == [["mean", "ratio"]]
    assert_allclose(actual.interval(), expected.interval())
    assert_allclose(actual.segment_comparison.pvalue, expected.segment_comparison.pvalue)


@pytest.mark.parametrize(("segments", "noun"), [(None, "arms"), ([0, 1, 0, 1], "segments")])
def test_unit_in_two_cells_is_rejected(segments, noun):
    units = ["u", "u", "v", "v"] if segments else ["u", "v", "v", "w"]
    with pytest.raises(ValueError, match=f"in two {noun}"):
        mw.compare_arms([1, 2, 3, 4], by=[0, 0, 1, 1], unit=units, segments=segments)


def test_unit_in_both_samples_is_rejected():
    sample = pd.DataFrame({"user": [1, 2, 3], "y": [1, 2, 4]})
    with pytest.raises(ValueError, match="in two arms"):
        mw.compare(sample, sample, unit="user")


def test_segments_match_separate_comparisons(table):
    table["country"] = np.repeat(["fr", "de", "es"], 1000)
    table = table[(table.country != "es") | (table.arm == "old")]

    result = mw.compare_arms(table, by="arm", segments="country")

    segments = result.segment_comparison
    assert (segments.segments.tolist(), segments.arms.tolist()) == (["de", "fr"], ["new"] * 2)
    for country in ("de", "fr"):
        expected = mw.compare_arms(table[table.country == country], by="arm")
        assert_allclose(segments.pvalue.loc[country], expected.pvalue)
    assert_allclose(result.interval(), mw.compare_arms(table, by="arm").interval())
    assert segments.adjusted_pvalue.min(axis=None) == pytest.approx(
        6 * segments.pvalue.min(axis=None)
    )
    assert "overall result: es." in repr(result)


def test_heterogeneity_matches_cochran_q_on_light_tails(rng):
    arms, segments = np.arange(20_000) % 2, np.arange(20_000) // 4000
    values = rng.uniform(size=20_000) + 0.01 * arms * segments

    result = mw.compare_arms(values, by=arms, segments=segments)

    estimates, weights = result.segment_comparison.estimate, result.segment_comparison.stderr**-2
    statistic = weights @ (estimates - np.average(estimates, weights=weights)) ** 2
    assert_allclose(result.heterogeneity_pvalue, stats.chi2.sf(statistic, 4), rtol=0.02)


def test_shrink_receives_one_metric_and_arm_by_segment(table):
    table = table.assign(arm=np.arange(3000) % 3, country=np.arange(3000) // 500)
    segments = mw.compare_arms(table, by="arm", segments="country").segment_comparison
    estimate, stderr = (
        f.xs(2, level="arm").y.to_numpy() for f in (segments.estimate, segments.stderr)
    )

    assert_allclose(segments.shrink("y", 2).estimate, mw.shrink(estimate, se=stderr).estimate)
    with pytest.raises(ValueError, match=r"arm is None\. Pass one of 1, 2"):
        segments.shrink("y")


@pytest.mark.parametrize("offset", [1e6, 1e9])
@pytest.mark.parametrize("design", ["unit", "weights", "ratios"])
def test_large_offset_changes_only_the_means(rng, table, design, offset):
    table = table.assign(user=2 * rng.integers(300, size=3000) + np.arange(3000) % 2)
    table["y"] = table.y / table.x * (table.x if design == "ratios" else 1)
    shifted = table.assign(y=table.y + offset * (table.x if design == "ratios" else 1))
    options = {
        "unit": {"unit": "user", "metrics": "y", "cap_quantile": 0.9},
        "weights": {"weights": "x", "metrics": "y", "covariates": "history"},
        "ratios": {"ratios": RATIO, "metrics": []},
    }[design]
    table, shifted = (t if design == "unit" else t.drop(columns="user") for t in (table, shifted))
    expected = mw.compare_arms(table, by="arm", **options)
    expected_plan = mw.plan_experiment(table, effect=0.1, **options)

    actual = mw.compare_arms(shifted, by="arm", **options)
    actual_plan = mw.plan_experiment(shifted, effect=0.1, **options)

    assert_allclose(actual.interval(), expected.interval(), rtol=0.01)
    assert_allclose(actual.control_mean - offset, expected.control_mean, atol=1e-5)
    assert_allclose(actual.sample_difference, expected.sample_difference, atol=1e-5)
    assert actual_plan.sd == pytest.approx(expected_plan.sd, rel=1e-3)
    assert actual_plan.mean - offset == pytest.approx(expected_plan.mean, abs=1e-5)


def test_accumulator_rejects_a_variance_that_cancels(table):
    accumulator = mw.ComparisonAccumulator(metrics="y", weights="x")

    with pytest.raises(ValueError, match="'y' varies too little"):
        accumulator.update(table.assign(y=table.y + 1e9)).result()


def test_rounding_error_of_a_constant_ratio_is_not_a_variance(table):
    actual = mw.compare_arms(table.assign(y=0.1 * table.x), by="arm", ratios=RATIO, metrics=[])

    assert actual.stderr.loc["new", "r"] == np.inf


def test_plan_with_a_ratio_needs_no_metrics(table):
    plan = mw.plan_experiment(table, ratios=RATIO, effect=0.1)

    assert plan.mean == pytest.approx(table.y.sum() / table.x.sum())


def test_report_lists_ratio_parts_and_joins_segment_labels(table):
    table = table.assign(large=table.x > 2, os=np.where(table.history > 0.5, "ios", "web"))

    text = str(mw.compare_arms(table, by="arm", ratios=RATIO, segments=["os", "large"]))

    assert "y (part of a ratio), x (part of a ratio)" in text
    assert "\nios, True " in text
