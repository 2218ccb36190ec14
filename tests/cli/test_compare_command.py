import numpy as np
import pandas as pd
import pytest
from pytest import approx  # noqa: PT013
from scipy import stats

import meanwise as mw

ARMS = "arm,x,y\n" + "".join(
    f"{arm},{shift + step},{2 * step}\n"
    for arm, shift in [("new", 11), ("Old", 10), ("z", 14)]
    for step in [-1, 0, 1] * 5
)


def test_compare_accepts_several_arms_and_case_insensitive_control(run_json):
    output = run_json("compare data.csv --by arm --control old --columns x", ARMS)
    assert (output["control"], output["arm"], output["n"]) == ("Old", ["new", "z"], [15, 15])
    assert (output["estimate"], output["relative"]) == (approx([1, 4]), approx([0.1, 0.4]))


def test_compare_adjusts_pvalues_across_column_sets(run_json):
    output = run_json("compare data.csv --by arm --control Old", ARMS + "z,14,\n")
    assert (output["columns"], output["n"]) == (["x", "y", "x", "y"], [15, 15, 16, 15])
    assert min(output["adjusted_pvalue"]) == approx(4 * min(output["pvalue"]), abs=0)


def test_compare_matches_welch_on_bounded_data(run_json):
    output = run_json("compare data.csv --by arm --control Old --columns x", ARMS)
    old = [9, 10, 11] * 5
    welch = stats.ttest_ind([value + 1 for value in old], old, equal_var=False)
    assert output["pvalue"][0] == approx(welch.pvalue)


def test_compare_accepts_numeric_arm_labels(run_json):
    output = run_json("compare data.csv --by arm --control 2", "arm,x\n1,1\n1,3\n2,5\n2,7\n")
    assert output["estimate"] == approx([-4])


def test_similar_labels_apply_to_arms_and_predictors(run_json, run_failing):
    data = "k,y\n1,1\n1.0,3\n1,2\n2,5\n2,7\n"
    for line in ("compare data.csv --by k", "regress data.csv --target y --categorical k"):
        assert "both '1' and '1.0'" in run_failing(line, data)
        output = run_json(f"{line} --similar-labels merge")
        effects = output["estimate"] if line.startswith("compare") else np.diff(output["coef"])
        assert effects[-1] == approx(4)


@pytest.mark.parametrize(
    ("line", "data", "message"),
    [
        ("compare data.csv --by arm --control q", ARMS, "--control is 'q'"),
        ("compare data.csv --by arm", "arm,x,y\na,1,\nb,2,3\nb,5,4\n", "in y: --by has only one"),
        ("compare data.csv --by arm", "arm,x\na,1\na,2\n", "--by has only one arm"),
    ],
)
def test_invalid_input_error_names_flag(run_failing, line, data, message):
    assert message in run_failing(line, data)


@pytest.fixture
def sessions(rng):
    user = rng.integers(200, size=900)
    columns = {name: rng.integers(1, 50, 900) for name in ("spend", "clicks", "views", "history")}
    labels = {"arm": np.where(user % 2, "new", "old"), "country": np.where(user < 90, "de", "fr")}
    return pd.DataFrame({"user_id": user, **labels, **columns})


def test_compare_passes_every_option_and_appends_segment_rows(run_json, sessions):
    expected = mw.compare_arms(
        sessions,
        by="arm",
        unit="user_id",
        segments="country",
        ratios={"ctr": ("clicks", "views")},
        covariates={"spend": "history"},
        cap={"spend": 40},
        null_value={"ctr": -0.1},
        alternative="greater",
        planned_units=300,
        allocation={"old": 2, "new": 2},
    )

    output = run_json(
        "compare data.csv --by arm --unit user_id --segments country --ratio ctr=clicks/views "
        "--covariates spend=history --cap spend=40 --null-value ctr=-0.1 --alternative greater "
        "--planned-units 300 --allocation old=2,new=2",
        sessions.to_csv(index=False),
    )

    assert output["country"] == ["(all)", "(all)", "de", "de", "fr", "fr"]
    assert (output["columns"][:2], output["srm_pvalue"]) == (["spend", "ctr"], expected.srm_pvalue)
    frame = pd.concat([expected.to_frame(), expected.segment_comparison.to_frame()])
    for name in ("estimate", "low", "adjusted_pvalue"):
        assert output[name] == approx(frame[name].tolist())


def test_compare_skips_missing_values_per_metric_with_covariates(run_json, sessions):
    table = sessions.drop(columns=["user_id", "views"])
    table.loc[3, "spend"] = np.nan
    options = {"by": "arm", "covariates": "history", "nan_policy": "omit"}
    expected = [mw.compare_arms(table, metrics=name, **options) for name in ("spend", "clicks")]

    output = run_json("compare data.csv --by arm --covariates history", table.to_csv(index=False))

    assert output["estimate"] == approx([result.estimate.iloc[0, 0] for result in expected])


@pytest.mark.parametrize("unit", ["user_id", "shopper"])
def test_compare_warns_about_repeated_identifiers_and_locates_outliers(run_command, sessions, unit):
    sessions[unit] = "u" + sessions.pop("user_id").astype(str)
    sessions.loc[10, "spend"], sessions.loc[2, "views"] = 999_999, np.nan

    result = run_command("compare data.csv --by arm", sessions.to_csv(index=False))

    messages = " ".join(result.stderr.split())
    assert messages.count(f"pass --unit {unit}") == 1
    assert "row 12 of data.csv" in messages
    assert max(map(len, result.stdout.splitlines())) <= 100


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--ratio x", "Give two columns"),
        ("--cap x=high", "--cap"),
        ("--cap x=1 --cap x=2", "two values for x"),
        ("--cap y=1 --columns x", "which --columns lacks"),
    ],
)
def test_malformed_flag_is_a_usage_error(run_failing, flags, message):
    assert message in run_failing(f"compare data.csv --by arm {flags}", ARMS, status=2)
