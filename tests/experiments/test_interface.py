"""The choice of the control and the metrics, errors, and the views of a result."""

import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import meanwise as mw


@pytest.fixture
def table(rng):
    columns = {name: rng.lognormal(size=400) for name in ("revenue", "clicks", "views", "history")}
    labels = {"arm": ["old", "new"] * 200, "country": np.repeat(["de", "fr"], 200)}
    return pd.DataFrame({"user_id": np.arange(400), **labels, **columns})


def select_control(labels):
    return mw.compare_arms(np.arange(2 * len(labels)), by=[*labels, *labels]).control


@pytest.mark.parametrize(
    "labels",
    [
        ("old", "new"),
        ("before", "after"),
        ("pre", "post"),
        ("Off", "On"),
        ("original", "variant"),
        ("untreated", "treated"),
        ("no", "yes"),
        ("control", "baseline", "a"),
        ("group_control", "group_blue", "group_red"),
        ("oldCheckout", "newCheckout"),
        ("website", "treatment"),
        ("A", "B", "C"),
        ("C", "T"),
        ("gate_30", "gate_40"),
        (False, True),
        (0, 1, 2),
    ],
    ids=str,
)
def test_label_that_names_the_control_is_chosen_without_a_warning(labels):
    with warnings.catch_warnings(action="error"):
        assert select_control(labels) == labels[0]


@pytest.mark.parametrize(
    "labels", [("blue", "red"), ("B", "C"), ("control_1", "control_2x"), ("v10", "v9")], ids=str
)
def test_guessed_control_is_the_first_label_and_warns(labels):
    with pytest.warns(UserWarning, match="wrong sign"):
        assert select_control(labels) == labels[0]


def test_control_matches_in_any_case_and_keeps_its_label():
    assert mw.compare_arms([1, 3, 4, 6], by=[*"aaZZ"], control=" z").estimate.tolist() == [-3]
    days = np.array(["2020-01-01", "2020-01-02"], "datetime64[ns]")
    assert mw.compare_arms([1, 3, 10, 20], by=days.repeat(2), control=days[1]).control == days[1]


def test_arm_without_complete_rows_is_named():
    with pytest.warns(UserWarning, match="in the arms 0, which are left out"):
        mw.compare_arms([np.nan, 1, 2, 4, 5], by=[0, 1, 1, 2, 2], nan_policy="omit")


def test_several_arm_columns_point_to_segments(table):
    with pytest.raises(ValueError, match="the others as segments"):
        mw.compare_arms(table, by=["arm", "country"])
    with pytest.warns(UserWarning, match="the others as segments"):
        result = mw.compare_arms(table, by=["arm", "country"], control=("old", "de"))
    assert len(result.arms) == 3
    assert "('new', 'fr')" in str(result.arms.tolist())
    assert "fr" in repr(result)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_identifiers_text_and_auxiliary_columns_are_not_metrics(table, convert):
    table["day"] = pd.Timestamp("2026-01-01")
    options = {"by": "arm", "ratios": {"ctr": ("clicks", "views")}, "covariates": "history"}

    default = mw.compare_arms(convert(table), **options)
    explicit = mw.compare_arms(convert(table), metrics=["views", "user_id"], **options)

    assert default.build_report().keys["column"].tolist() == ["revenue", "ctr"]
    assert explicit.build_report().keys["column"].tolist() == ["views", "user_id", "ctr"]
    assert "user_id (identifiers), country (not numeric), day (not numeric)" in repr(default)


def test_measurement_whose_name_resembles_an_identifier_is_a_metric(table):
    table = table.assign(paid=table.revenue, liquid=1.5, id_score=table.views)

    assert {"paid", "liquid", "id_score"} < set(mw.compare_arms(table, by="arm").estimate)


@pytest.mark.parametrize("row_count", [400, 100_000])
def test_repeated_identifier_warns_unless_it_is_the_unit(rng, row_count):
    user = np.arange(row_count) % (row_count // 2)
    table = pd.DataFrame({"user_id": user, "arm": user % 2, "y": rng.normal(size=row_count)})

    with pytest.warns(UserWarning, match="may not be independent.*unit='user_id'"):
        mw.compare_arms(table, by="arm")
    with warnings.catch_warnings(action="error"):
        mw.compare_arms(table, by="arm", unit="user_id")
        mw.compare_arms(table.assign(user_id=np.arange(row_count), test_id=7), by="arm")


@pytest.mark.parametrize("is_file", [False, True])
def test_repeated_labels_warn_only_if_they_determine_the_arm(rng, is_file, tmp_path):
    def compare_table(labels):
        table = pd.DataFrame({"shop": [f"s{k}" for k in labels], "arm": arm, "y": rng.random(400)})
        table.to_csv(path := tmp_path / "rows.csv", index=False)
        mw.compare_arms(path if is_file else table, by="arm")

    rows = np.arange(400)
    arm = rows % 2

    with pytest.warns(UserWarning, match="may not be independent.*unit='shop'"):
        compare_table(rows % 100)
    with warnings.catch_warnings(action="error"):
        for labels in (rows % 99, rows % 398, rows % 4):  # Crossed, two repeats, few labels.
            compare_table(labels)


def test_columns_are_matched_by_name(table):
    options = {"covariates": {"views": "history"}, "ratios": {"r": ("clicks", "revenue")}}
    options["cap"] = {"clicks": 2, "revenue": 3}
    treatment, control = table[:100], table[100:]
    expected = mw.compare(treatment, control, **options)

    actual = mw.compare(treatment, control[control.columns[::-1]], **options)

    pd.testing.assert_series_equal(actual.pvalue, expected.pvalue)
    assert mw.compare(np.ones((3, 1)), table[["views"]]).estimate.index.tolist() == ["views"]
    with pytest.raises(ValueError, match="same columns"):
        mw.compare(treatment, control.rename(columns={"views": "visits"}))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test": "light"}, "test is not an option"),
        ({"correction": "sidak"}, "correction must be one of"),
        ({"control": "c"}, "the arms are 'new', 'old'"),
        ({"metrics": ["revenu"]}, "metrics names 'revenu'"),
        ({"metrics": ["country"]}, "'country' holds text"),
        ({"cap": {"revenu": 5}}, "cap names 'revenu'"),
        ({"cap": 5, "cap_quantile": 0.9}, "both apply"),
        ({"ratios": ("clicks", "views")}, "Pass a mapping"),
        ({"ratios": {"r": ("clicks", "view")}}, "ratios names 'view'"),
        ({"covariates": {"views": "views"}}, "its own column"),
        ({"covariates": np.ones(400)}, "takes the names of columns"),
        ({"contamination": 0.1}, "only 'auto', or 0"),
        ({"max_units": 9, "planned_units": 9}, "Pass one of them"),
        ({"allocation": {"old": 1, "neu": 1}}, "not the arm 'new'"),
        ({"segments": "arm"}, "no segment with rows of both"),
        ({"segments": [None, *"a" * 399]}, "by or segments has no label"),
    ],
)
def test_invalid_option_is_named(table, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mw.compare_arms(table, by="arm", **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mw.compare(np.ones((3, 2)), np.ones(3)), "2 columns, but control has 1"),
        (lambda: mw.compare(np.ones((4, 2, 3)), np.ones((4, 3, 2))), r"shape \(2, 3\)"),
        (lambda: mw.compare([1, 2], []), "control.* no rows"),
        (lambda: mw.compare([1, 2], [1, np.nan]), "control has NaN"),
        (lambda: mw.compare([1, 2], [np.nan], nan_policy="omit"), "No rows of control"),
        (lambda: mw.compare([1, 2], [1, 2], weights=[1, 2]), "must name a column"),
        (lambda: mw.compare([1, 2], [1, 2], alternative="less").interval(0.4), "above 0.5"),
        (lambda: mw.compare_arms([1, 2], by=["a", "a"]), "only one arm"),
        (lambda: mw.compare_arms(np.ones(9999), by=np.arange(9999)), "too many"),
    ],
)
def test_invalid_data_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_printed_result_fits_100_columns_and_shows_means_and_lift():
    steps = np.tile([-1.0, 0, 1], 50)
    table = pd.DataFrame({"arm": ["old"] * 150 + ["new"] * 150, "x": [*10 + steps, *11 + steps]})

    lines = repr(mw.compare_arms(table.assign(y=-table.x), by="arm")).splitlines()

    assert max(map(len, lines)) <= 100
    assert lines[2].split() == [
        "x",
        "10.000",
        "11.000",
        "+10.00%",
        "[+8.06%,",
        "+11.98%]",
        *["<0.0001"] * 2,
    ]


def test_fields_cannot_change_the_result(table):
    result = mw.compare_arms(table, by="arm", segments="country")
    expected = result.to_frame()

    result.estimate.iloc[:] = result.stderr.iloc[:] = result.n_treatment.iloc[:] = 0
    result.build_report().table["estimate"][:] = 0
    with pytest.raises(ValueError, match="read-only"):
        result.arms[0] = "other"

    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(result)).to_frame(), expected)


def test_plot_shows_lifts_or_else_differences(table):
    result = mw.compare_arms(table, by="arm")
    centered = mw.compare([1.0, 2, 4], [-1.0, 0, 1.1])

    lifts, differences = (each.plot(Figure().subplots()) for each in (result, centered))

    assert_allclose(lifts.lines[0].get_xdata(), 100 * result.relative.loc["new"])
    assert (lifts.get_title(), lifts.get_xlabel()) == ("new against old", "lift over old (%)")
    assert_allclose(differences.lines[0].get_xdata(), [2.3])
