"""The default test on means: its formulas, its invariants and its error rates."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from statsmodels.stats.multitest import multipletests

import meanwise as mw

SEEDS = st.integers(0, 10_000)
SIZES = st.sampled_from([1, 2, 5, 30, 200])


def run_welch(treatment, control, **options):
    return stats.ttest_ind(treatment, control, equal_var=False, **options)


def compute_reference_pvalue(treatment, control, sign, null_value):
    """Steps 2 and 3 of docs/methods/experiments.md, on whole arrays without ties."""
    counts = np.array([len(treatment), len(control)])
    deviations = [arm - arm.mean() for arm in (treatment, control)]
    pooled = np.concatenate(deviations)
    stderr = np.sqrt(sum(u.var(ddof=1) / len(u) for u in deviations))
    limit = max(counts.min() * stderr, np.sort(abs(pooled))[-8])
    squares, cubes = (
        np.array([len(u) * stats.moment(u.clip(-limit, limit), order) for u in deviations])
        for order in (2, 3)
    )
    pooled_slope = cubes.sum() / squares.sum() * (1 / counts[0] - 1 / counts[1])
    arm_slope = np.subtract(*cubes / counts**3) / (squares / counts**2).sum()
    slope = max(-sign * pooled_slope, min(-sign * arm_slope, 0))
    arms = [
        arm.mean() + side * np.minimum(side * u, np.sort(side * pooled)[-2])
        if len(u) >= 20
        else arm
        for arm, u, side in zip((treatment, control), deviations, (sign, -sign), strict=True)
    ]
    variance = sum(arm.var(ddof=1) / len(arm) for arm in arms)
    excess = sign * (arms[0].mean() - arms[1].mean() - null_value)
    variance = max(variance + slope * max(excess, 0), 0.75 * variance)
    return stats.t.sf(excess / np.sqrt(variance), run_welch(*arms).df)


@pytest.mark.parametrize("sizes", [(12, 15), (15, 300), (400, 60), (100, 20_000)])
@pytest.mark.parametrize(("alternative", "sign"), [("greater", 1), ("less", -1)])
@pytest.mark.parametrize("null_value", [-3.0, 0.0, 3.0])
def test_pvalue_matches_formula(rng, sizes, alternative, sign, null_value):
    treatment, control = (rng.lognormal(0, 2, (size, 4)) for size in sizes)
    expected = [
        compute_reference_pvalue(*arms, sign, null_value)
        for arms in zip(treatment.T, control.T, strict=True)
    ]

    result = mw.compare(
        treatment, control, alternative=alternative, null_value=null_value, contamination=0
    )

    assert_allclose(result.pvalue, expected, rtol=1e-8)


def test_symmetric_bounded_data_give_welch_and_fieller():
    treatment, control = 2.2 + np.tile([-1.0, 0, 1], 70), 2 + np.tile([-0.5, 0, 0.5], 40)
    expected = run_welch(treatment, control)

    result = mw.compare(treatment, control)

    assert (result.estimate, result.relative) == pytest.approx((0.2, 0.1))
    assert result.pvalue == pytest.approx(expected.pvalue)
    assert result.interval() == pytest.approx(tuple(expected.confidence_interval()))
    for lift in result.relative_interval():
        statistic = run_welch(treatment, (1 + lift) * control).statistic
        assert abs(statistic) == pytest.approx(stats.t.ppf(0.975, expected.df))


@settings(max_examples=20)
@given(
    SEEDS,
    SIZES,
    SIZES,
    st.sampled_from([0.6, 0.95, 0.999]),
    st.sampled_from(["two-sided", "greater", "less"]),
    st.sampled_from([{}, {"max_units": 500}, {"planned_units": 100}]),
)
def test_interval_excludes_null_value_exactly_when_test_rejects(
    seed, treatment_size, control_size, level, alternative, horizon
):
    rng, shares = np.random.default_rng(seed), np.linspace(0, 2, 60)
    treatment, control = (
        rng.pareto(1.5, (size, 60)) * (rng.random((size, 60)) < shares)
        for size in (treatment_size, control_size)
    )
    treatment += rng.normal(size=60)
    treatment[:, ::3], control[:, ::3] = treatment[:, ::3] > 0.5, control[:, ::3] > 0.5
    options = {"confidence_level": level, "alternative": alternative, **horizon}

    for null_value in (0.2, 0):
        result = mw.compare(treatment, control, null_value=null_value, **options)
        low, high = result.interval()
        assert_array_equal((low > null_value) | (high < null_value), result.pvalue < 1 - level)

    assert ((low <= result.estimate) & (result.estimate <= high) & (low < high)).all()
    lift_bounds = np.array(result.relative_interval())
    is_bounded = np.isfinite(lift_bounds)
    assert_array_equal(np.sign(lift_bounds)[is_bounded], np.sign([low, high])[is_bounded])


@settings(max_examples=20)
@given(SEEDS, SIZES, SIZES, st.sampled_from([1e-200, -2.0, 1e200]))
def test_result_is_invariant_to_scale_origin_and_order(seed, first_size, second_size, scale):
    rng = np.random.default_rng(seed)
    first, second = rng.lognormal(0.2, 2, (first_size, 3)), rng.lognormal(0, 2, (second_size, 3))
    expected = mw.compare(first, second)

    actual = mw.compare((second[::-1, 1] + 100) * scale, (first[:, 1] + 100) * scale)

    assert actual.estimate / scale == pytest.approx(-expected.estimate[1])
    assert actual.pvalue == pytest.approx(expected.pvalue[1])


def test_large_offset_keeps_the_digits_of_the_difference(rng):
    treatment, control = rng.integers(0, 100, (2, 500)) / 8
    expected = mw.compare(treatment, control)

    actual = mw.compare(treatment + 2.0**45, control + 2.0**45)

    assert (actual.estimate, actual.pvalue) == pytest.approx((expected.estimate, expected.pvalue))


@pytest.mark.parametrize("size", [3, 5, 8])
def test_tiny_normal_arms_hold_the_level(rng, size):
    assert np.mean(mw.compare(*rng.normal(size=(2, size, 5000))).pvalue < 0.05) < 0.06


@pytest.mark.parametrize("nonzero_share", [1.0, 0.05])
def test_unequal_skewed_arms_hold_the_level_where_welch_does_not(rng, nonzero_share):
    values = rng.lognormal(0, 1.5, (400, 1500)) * (rng.random((400, 1500)) < nonzero_share)

    assert np.mean(mw.compare(values[:40], values[40:]).pvalue < 0.05) < 0.05
    assert np.mean(run_welch(values[:40], values[40:]).pvalue < 0.05) > 0.1


def test_equal_means_with_different_shapes_hold_the_level(rng):
    treatment, control = rng.lognormal(0, 2, (2, 1000, 1000))
    treatment *= 2 * (rng.random(treatment.shape) < 0.5)

    assert np.mean(mw.compare(treatment, control).pvalue < 0.05) < 0.075


def test_effect_that_lies_only_in_the_tail_is_found(rng):
    treatment, control = rng.lognormal(0, 1.5, (2, 20_000))
    treatment[:60] += 1000

    result = mw.compare(treatment, control)

    assert result.pvalue < 1e-6
    assert result.interval().low < 3 < result.interval().high


@pytest.mark.parametrize(
    ("treatment", "control"),
    [(np.zeros(50), np.zeros(30)), ([0.1] * 70, [0.3] * 50), ([2.0], [1, 2, 3])],
)
def test_arms_without_a_variance_get_an_infinite_interval(treatment, control):
    result = mw.compare(treatment, control)

    assert (result.pvalue, result.stderr, result.interval()) == (1, np.inf, (-np.inf, np.inf))
    assert result.estimate == pytest.approx(np.mean(treatment) - np.mean(control))


@pytest.mark.parametrize("control", [np.zeros(40), [0.1, 0.2, -0.3]])
def test_control_mean_of_zero_has_a_difference_but_no_lift(control):
    result = mw.compare([0, 1, 2, 3] * 10, control)

    assert result.estimate == pytest.approx(1.5)
    assert result.interval().low > 0
    assert np.isnan([result.relative, *result.relative_interval()]).all()


def test_lift_over_a_negative_mean_has_the_sign_of_the_difference():
    assert mw.compare([-2, 0, -1], [-3, -1, -2]).relative == pytest.approx(0.5)


def test_range_beyond_the_largest_float_is_rejected():
    values = np.array([1.7, 1.0, 1.5, 1.6, 1.2, 1.1]) * 1e308
    with pytest.raises(ValueError, match="further apart"):
        mw.compare(values, -values)


@pytest.mark.parametrize(("correction", "method"), [("holm", "holm"), ("bh", "fdr_bh")])
def test_corrections_match_statsmodels(rng, correction, method):
    arms = np.arange(90) % 3
    values = rng.normal(size=(90, 6)) + np.outer(arms, np.linspace(0, 1, 6))

    result = mw.compare_arms(values, by=arms, correction=correction)

    expected = multipletests(result.pvalue.ravel(), method=method)[1]
    assert_allclose(result.adjusted_pvalue.ravel(), expected)
    assert_allclose(result.interval(simultaneous=True), result.interval(1 - 0.05 / 12))


def build_binary_arms(*counts):
    return [np.arange(size) < successes for successes, size in counts]


@pytest.mark.parametrize(
    ("treatment", "control", "expected"),
    [
        # Newcombe (1998), Statistics in Medicine 17, table II, method 6.
        ((56, 70), (48, 80), (0.0528, 0.3382)),
        ((0, 10), (0, 20), (-0.1658, 0.2844)),
        ((5, 56), (0, 29), (-0.0326, 0.1933)),
    ],
)
def test_binary_interval_matches_published_values(treatment, control, expected):
    actual = mw.compare(*build_binary_arms(treatment, control)).interval()

    assert actual == pytest.approx(expected, abs=5e-5)


def test_binary_pvalue_and_lift_interval_match_statsmodels():
    from statsmodels.stats.proportion import score_test_proportions_2indep as run_score_test

    result = mw.compare(*(arm.astype(float) for arm in build_binary_arms((60, 400), (45, 500))))

    assert result.pvalue == pytest.approx(run_score_test(60, 400, 45, 500).pvalue)
    for lift in result.relative_interval():
        expected = run_score_test(60, 400, 45, 500, value=1 + lift, compare="ratio")
        assert expected.pvalue == pytest.approx(0.05)


def test_binary_variance_has_a_floor_in_a_tiny_arm():
    # The pooled rate of 1.2% alone would give one success in ten the p-value 0.01.
    result = mw.compare(*build_binary_arms((1, 10), (11, 1000)))

    wald_variance = 0.1 * 0.9 / 10 + 0.011 * 0.989 / 1000
    assert result.pvalue == pytest.approx(2 * stats.norm.sf(0.089 / np.sqrt(0.75 * wald_variance)))


@pytest.mark.parametrize("successes", [0, 100])
def test_constant_boolean_arms_get_a_finite_interval(successes):
    result = mw.compare(*build_binary_arms((successes, 100), (successes, 100)))

    assert result.interval() == pytest.approx((-0.0372, 0.0372), abs=5e-5)
    assert result.stderr == pytest.approx(np.sqrt(2 * 0.5 * 100.5 / 101**2 / 100))


def test_values_between_zero_and_one_are_not_binary():
    treatment, control = np.tile([0, 0, 0, 0.5, 1, 1], 30), np.tile([0, 0, 0.5, 1, 1, 1], 30)

    assert mw.compare(treatment, control).stderr == pytest.approx(
        np.sqrt((treatment.var(ddof=1) + control.var(ddof=1)) / 180)
    )
