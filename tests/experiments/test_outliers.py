"""Which rows a comparison excludes, and how it reports them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import meanwise as mw

# The distances from the mean are at most 1.
UNIFORM = np.linspace(-1, 1, 201)


def count_outliers(extra_values, control=UNIFORM, treatment=UNIFORM):
    return mw.compare(treatment, np.append(control, extra_values)).n_outliers


@pytest.mark.parametrize(
    ("extra_values", "expected"),
    [
        ([9.0], 0),
        ([11.0], 1),
        ([3.5, 3.5], 0),
        ([4.5, -4.5], 2),
        ([5.0, 6.0, 7.0], 3),
        ([20.0] * 4, 0),
        ([40.0] * 4, 4),
        ([999_999.0] * 50 + [-999.0] * 10 + [12.0], 61),
    ],
)
def test_exclusion_needs_a_gap(extra_values, expected):
    assert count_outliers(extra_values) == expected


def test_tiny_arm_loses_no_row():
    assert count_outliers([20.0], control=[-1, 0, 1]) == 0
    assert count_outliers([20.0], control=[-1, 0, 0.5, 1]) == 1


@pytest.mark.parametrize(("purchase_count", "expected"), [(3, 0), (4, 1)])
def test_exclusion_needs_eight_other_untied_values(purchase_count, expected):
    values = np.append(np.zeros(100), np.linspace(1, 2, purchase_count))

    assert count_outliers([30.0], values, values) == expected


def test_small_arm_on_another_scale_is_an_effect_and_not_outliers():
    result = mw.compare(1e4 * np.array([1.0, 2, 3, 4, 5, 6]), UNIFORM)

    assert (result.n_outliers, result.estimate) == (0, pytest.approx(35_000))


def test_mostly_zeros_keep_their_purchases():
    result = mw.compare([0] * 995 + [20, 40, 60, 80, 300], np.zeros(1000))

    assert result.estimate == pytest.approx(0.5)
    assert result.interval().low < 0.5 < result.interval().high


@pytest.mark.parametrize("code", [999_999, -1e300])
@pytest.mark.parametrize(("row_count", "code_count"), [(2000, 1), (2000, 20), (30_000, 3000)])
def test_codes_give_the_result_of_the_other_rows(rng, code, row_count, code_count):
    treatment, control = rng.lognormal(0, 1, (2, row_count))
    rows = np.sort(rng.choice(row_count, code_count, replace=False))
    expected = mw.compare(1.2 * treatment, np.delete(control, rows))
    control[rows] = code

    actual = mw.compare(1.2 * treatment, control)

    assert_allclose(actual.interval(), expected.interval(), rtol=1e-9)
    assert (actual.n_outliers, actual.n_clipped, actual.n_control) == (
        code_count,
        code_count,
        row_count,
    )
    assert_array_equal(actual.outlier_rows, row_count + rows)
    assert actual.threshold == pytest.approx(abs(code), rel=1e-5)
    assert actual.sample_difference == pytest.approx(1.2 * treatment.mean() - control.mean())


def test_negative_codes_may_outnumber_the_purchases(rng):
    treatment, control = np.zeros((2, 3000))
    treatment[:30], control[:30], control[-50:] = (
        rng.uniform(1, 3, 30),
        rng.uniform(1, 3, 30),
        -9999,
    )

    assert mw.compare(treatment, control).n_outliers == 50


def test_codes_in_a_binary_metric_leave_it_binary():
    treatment, control = 1.0 * (np.arange(70) < 56), np.append(np.arange(80) < 48, [999, 999])

    assert mw.compare(treatment, control).interval() == pytest.approx((0.0528, 0.3382), abs=5e-5)


def test_disagreement_about_outliers_leads_the_report():
    treatment, control = UNIFORM + 0.3, np.append(UNIFORM, [500.0, 600.0])

    result, everything = (mw.compare(treatment, control, contamination=c) for c in ("auto", 0))

    assert result.pvalue < 0.001 < 0.05 < result.pvalue_with_outliers == everything.pvalue
    assert everything.estimate == pytest.approx(treatment.mean() - control.mean())
    assert result.build_report().summary[0].code == "outliers_decide"
    assert "index 201 in control, index 202 in control" in repr(result)
    assert [note.code for note in everything.build_report().summary] == ["difference"]


@pytest.mark.parametrize(("value", "expected"), [(10.0, 0), (17.0, 1)])
def test_row_that_causes_most_of_the_variance_is_named(value, expected):
    values = np.append(UNIFORM, [-2, 2])  # Both arms together have a sum of squares of 151.

    warnings = mw.compare(values, np.append(values, value)).build_report().warnings

    assert ["index 203 in control" in warning for warning in warnings] == [True] * expected


def test_opposite_significant_results_also_disagree():
    result = mw.compare(UNIFORM + 0.3, np.append(UNIFORM, [999.0] * 20))

    assert max(result.pvalue, result.pvalue_with_outliers) < 0.001
    assert result.build_report().summary[0].code == "outliers_decide"


def test_outlier_in_a_denominator_excludes_the_unit(rng):
    table = pd.DataFrame({"y": rng.uniform(1, 2, 200), "x": rng.uniform(1, 2, 200)})
    options = {"ratios": {"r": ("y", "x")}}
    expected = mw.compare(table[:100], table[100:199], **options)
    table.loc[199, "x"] = 1e6

    actual = mw.compare(table[:100], table[100:], **options)

    assert actual.estimate["r"] == pytest.approx(expected.estimate["r"])
    assert actual.outlier_rows.tolist() == [199]


def test_outlying_covariate_is_replaced_and_its_row_stays(rng):
    history = rng.uniform(size=200)
    table = pd.DataFrame({"y": history + rng.uniform(size=200), "history": history})
    table.loc[0, "history"] = history[1:].mean()
    expected = mw.compare(table[:100], table[100:], covariates="history")
    table.loc[0, "history"] = 1e9

    actual = mw.compare(table[:100], table[100:], covariates="history")

    assert_allclose([actual.estimate, actual.stderr], [expected.estimate, expected.stderr])
    assert (actual.n_outliers["y"], actual.outlier_rows.tolist()) == (0, [0])


def test_cap_limits_rows_and_labels_the_result(rng):
    table = pd.DataFrame(rng.lognormal(0, 2, (400, 2)), columns=["a", "b"])
    capped = table.assign(a=table.a.clip(upper=5))
    expected, uncapped = (
        mw.compare(capped[:150], capped[150:]),
        table[:150].mean() - table[150:].mean(),
    )

    actual = mw.compare(table[:150], table[150:], cap={"a": 5})

    assert_allclose(actual.interval(), expected.interval())
    assert_allclose(actual.sample_difference, uncapped)
    assert actual.estimand.tolist() == ["capped mean", "mean"]
    assert actual.n_clipped["a"] == (table.a > 5).sum()
    assert "a (capped)" in repr(actual)


def test_cap_quantile_uses_the_pooled_non_zero_values_of_complete_rows(rng):
    values = rng.lognormal(0, 2, (900, 2)) * (rng.random((900, 2)) < 0.3)
    values[5] = 1e3, np.nan
    complete = np.delete(values, 5, axis=0)
    caps = {index: np.quantile(column[column != 0], 0.9) for index, column in enumerate(complete.T)}
    arms = values[:300], values[300:]

    actual = mw.compare(*arms, cap_quantile=0.9, nan_policy="omit")

    assert_allclose(actual.estimate, mw.compare(*arms, cap=caps, nan_policy="omit").estimate)
    assert actual.estimand.tolist() == ["capped mean"] * 2


def test_cap_does_not_hide_infinity():
    with pytest.raises(ValueError, match="control has NaN or infinity"):
        mw.compare([1, 2, 3], [1, 2, np.inf], cap=5)


def test_outliers_in_one_metric_leave_each_metric_as_if_alone(rng):
    treatment, control = rng.normal(1, size=(2, 200, 5))
    control[:3, 3] = 999_999

    actual = mw.compare(treatment, control)

    expected = [mw.compare(t, c) for t, c in zip(treatment.T, control.T, strict=True)]
    assert actual.n_outliers.tolist() == [0, 0, 0, 3, 0]
    assert actual.pvalue == pytest.approx([each.pvalue for each in expected])
    assert actual.interval().low == pytest.approx([each.interval().low for each in expected])
