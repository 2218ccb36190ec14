import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

import meanwise as mw
from meanwise._groups.credibility.linear import fit_credibility

# Hachemeister (1975): average bodily injury claims of five states in twelve quarters, with the
# numbers of claims.
HACHEMEISTER_RATIOS = [
    [1738, 1642, 1794, 2051, 2079, 2234, 2032, 2035, 2115, 2262, 2267, 2517],
    [1364, 1408, 1597, 1444, 1342, 1675, 1470, 1448, 1464, 1831, 1612, 1471],
    [1759, 1685, 1479, 1763, 1674, 2103, 1502, 1622, 1828, 2155, 2233, 2059],
    [1223, 1146, 1010, 1257, 1426, 1532, 1953, 1123, 1343, 1243, 1762, 1306],
    [1456, 1499, 1609, 1741, 1482, 1572, 1606, 1735, 1607, 1573, 1613, 1690],
]
HACHEMEISTER_WEIGHTS = [
    [7861, 9251, 8706, 8575, 7917, 8263, 9456, 8003, 7365, 7832, 7849, 9077],
    [1622, 1742, 1523, 1515, 1622, 1602, 1964, 1515, 1527, 1748, 1654, 1861],
    [1147, 1357, 1329, 1204, 998, 1077, 1277, 1218, 896, 1003, 1108, 1121],
    [407, 396, 348, 341, 315, 328, 352, 331, 287, 384, 321, 342],
    [2902, 3172, 3046, 3068, 2693, 2910, 3275, 2697, 2663, 3017, 3242, 3425],
]


def simulate_claims(rng, sizes, risk, weights=None, frequency=0.3, sigma=1.5):
    """Return losses per unit of weight, whose mean is `risk`, and their groups."""
    by = np.arange(len(sizes)).repeat(sizes)
    weights = np.ones(len(by)) if weights is None else weights
    rows = np.arange(len(by)).repeat(rng.poisson(frequency * weights * risk[by]))
    amounts = rng.lognormal(-sigma * sigma / 2, sigma, len(rows)) / frequency
    return np.bincount(rows, amounts, len(by)) / weights, by


def compute_error_ratio(means, truth):
    """Return the RMSE of the default over that of Buhlmann-Straub."""
    errors = [means.shrink(method=name).estimate - truth for name in ("auto", "buhlmann-straub")]
    return np.linalg.norm(errors[0]) / np.linalg.norm(errors[1])


def compute_coverage(shrunk, truth):
    low, high = shrunk.interval()
    return np.mean((low < truth) & (truth < high))


def test_buhlmann_straub_matches_published_premiums():
    ratios, weights = np.ravel(HACHEMEISTER_RATIOS), np.ravel(HACHEMEISTER_WEIGHTS)
    means = mw.group_means(ratios, by=np.arange(60) // 12, weights=weights)

    shrunk = means.shrink(method="buhlmann-straub")

    expected = [2055.165350, 1523.706278, 1793.443604, 1442.966549, 1603.285404]  # From actuar.
    assert_allclose(shrunk.estimate, expected, atol=1e-6, rtol=0)
    assert_array_equal(shrunk.exposure, [100_155, 19_895, 13_735, 4152, 36_110])
    assert shrunk.guarantee.status == "not guaranteed"
    assert_allclose(means.shrink().estimate, expected, rtol=0.06)


def test_buhlmann_straub_without_between_variance_gives_overall_mean():
    shrunk = mw.group_means([-1, 5, 0, 5], by=list("aabb")).shrink(method="buhlmann-straub")
    assert_allclose([shrunk.estimate, shrunk.sd**2], [[2.25] * 2, [15.25 / 4] * 2])


@given(
    st.integers(0, 10_000),
    st.sampled_from(["claims", "uniform", "signed", "binary"]),
    st.sampled_from([1, 2, 3, 12, 40]),
    st.sampled_from(["auto", "buhlmann-straub"]),
    st.booleans(),
)
def test_estimates_balance_keep_sign_and_follow_scale(seed, kind, group_count, method, is_weighted):
    rng = np.random.default_rng(seed)
    by = np.arange(group_count).repeat(rng.integers(3, 20, group_count))
    x = {
        "claims": rng.lognormal(0, 1.5, len(by)) * (rng.random(len(by)) < 0.3),
        "uniform": rng.uniform(0, 1 + by),
        "signed": rng.standard_t(3, len(by)) + by % 3,
        "binary": 1.0 * (rng.random(len(by)) < 0.1),
    }[kind]
    x[:2] = 0, 1
    weights = rng.uniform(0.1, 2, len(by)) if is_weighted else np.ones(len(by))
    options = {"by": by, "weights": weights if is_weighted else None, "contamination": 0}

    shrunk = mw.group_means(x, **options).shrink(method=method)

    assert shrunk.exposure @ shrunk.estimate == pytest.approx(weights @ x, rel=1e-10)
    low, high = shrunk.interval()
    assert ((low < shrunk.estimate) & (shrunk.estimate < high) & (high < np.inf)).all()
    assert x.min() < 0 or (low >= 0).all()
    for scale in (1e-200, 1e200):
        scaled = mw.group_means(x * scale, **options).shrink(method=method)
        assert_allclose(np.divide(scaled.interval(), scale), [low, high], rtol=1e-5, atol=1e-9)


def test_heavy_tailed_claims_gain_over_buhlmann_straub(rng):
    risk, sizes = rng.gamma(11, 1 / 11, 600), rng.integers(20, 300, 600)
    weights = rng.uniform(0.1, 1, sizes.sum())
    x, by = simulate_claims(rng, sizes, risk, weights, sigma=1.8)
    means = mw.group_means(x, by=by, weights=weights)
    assert compute_error_ratio(means, risk) < 0.85
    assert compute_coverage(means.shrink(), risk) > 0.9


def test_aggregated_rows_lose_nothing_to_buhlmann_straub(rng):
    risk, weights = rng.gamma(11, 1 / 11, 400), np.geomspace(3, 300, 400).repeat(6)
    x, by = simulate_claims(rng, np.full(400, 6), risk, weights, frequency=0.1)
    assert compute_error_ratio(mw.group_means(x, by=by, weights=weights), risk) < 1.05


def test_trend_in_exposure_is_followed(rng):
    sizes = np.geomspace(20, 1000, 100).astype(int)
    risk = rng.gamma(50, 1 / 50, 100) * (sizes / 200) ** -0.4
    x, by = simulate_claims(rng, sizes, risk, frequency=0.1, sigma=0.5)
    means = mw.group_means(x, by=by)
    assert compute_error_ratio(means, risk) < 0.7
    small, large = (means.shrink().predict_new_unit(counts=size).mean for size in (20, 1000))
    assert small > 2 * large


def test_severity_intervals_cover(rng):
    by, risk = np.arange(1000).repeat(rng.integers(3, 60, 1000)), rng.gamma(11, 1 / 11, 1000)
    shrunk = mw.group_means(risk[by] * rng.lognormal(-1.125, 1.5, len(by)), by=by).shrink()
    assert compute_coverage(shrunk, risk) > 0.91


def test_persistent_excess_stays_with_its_groups(rng):
    by = np.arange(40_000) % 40
    x = rng.exponential(size=40_000) * np.where((by < 10) & (rng.random(40_000) < 0.05), 40, 1)
    estimate = mw.group_means(x, by=by).shrink().estimate
    assert_allclose([estimate[:10].mean(), estimate[10:].mean()], [2.95, 1], rtol=0.12)


@pytest.mark.parametrize("risk", [np.geomspace(1e-3, 1e3, 200), np.append(np.ones(199), 1e4)])
def test_groups_at_very_different_levels_retain_them(rng, risk):
    by = np.arange(200).repeat(30)
    shrunk = mw.group_means(risk[by] * rng.exponential(size=6000), by=by).shrink()
    assert_allclose(np.log(shrunk.estimate / risk), 0, atol=0.8)
    assert compute_coverage(shrunk, risk) > 0.9


def test_binned_amounts_give_result_of_exact_ones(rng, monkeypatch):
    weights = rng.uniform(0.1, 1, 20_000)
    x, by = simulate_claims(rng, np.full(20, 1000), rng.gamma(11, 1 / 11, 20), weights)
    expected = mw.group_means(x, by=by, weights=weights).shrink()
    monkeypatch.setattr("meanwise._groups.sketch.MAX_EXACT_ROWS", 0)
    actual = mw.group_means(x, by=by, weights=weights).shrink()
    assert (abs(actual.estimate - expected.estimate) / expected.sd > 0).all()
    assert (abs(actual.estimate - expected.estimate) < 0.25 * expected.sd).all()


def test_group_without_claims_has_positive_estimate_and_width(rng):
    x, by = simulate_claims(rng, np.full(30, 50), np.append(np.ones(29), 0))
    shrunk = mw.group_means(x, by=by).shrink()
    low, high = shrunk.interval()
    assert 0 < low[-1] < shrunk.estimate[-1] < high[-1]


def test_outliers_are_outside_total_and_reported(rng):
    x, by = rng.lognormal(size=6000), np.arange(6000) % 60
    x[7] = 1e9

    shrunk = mw.group_means(x, by=by).shrink()

    assert shrunk.exposure @ shrunk.estimate == pytest.approx(np.delete(x, 7).sum(), rel=1e-10)
    assert "exclude 1 outlier" in repr(shrunk)
    assert list(shrunk.build_report().outlier_rows) == [7]
    retained = mw.group_means(x, by=by, contamination=0).shrink()
    assert retained.exposure @ retained.estimate == pytest.approx(x.sum(), rel=1e-10)


def test_group_of_only_codes_gets_prior(rng):
    x, by = rng.lognormal(size=2000), np.arange(2000) // 5
    x[:5] = x[5::50] = 999_999
    with pytest.warns(UserWarning, match="first 0"):
        shrunk = mw.group_means(x, by=by).shrink()
    assert shrunk.estimate.max() < 10
    assert shrunk.exposure[0] == 0


@pytest.mark.parametrize("group_count", [200, 2000])
def test_sparse_effects_in_symmetric_rows_are_retained(rng, group_count):
    by, truth = np.arange(group_count).repeat(16), 2.0 * (np.arange(group_count) % 50 == 0)
    shrunk = mw.group_means(rng.normal(truth[by]), by=by).shrink()
    assert shrunk.estimate[::50].mean() > 1.7
    assert shrunk.sd[1::50].mean() < 0.1


def test_heavy_tailed_noise_is_not_taken_for_effects(rng):
    x = rng.lognormal(0, 1.5, 3000) - 1
    shrunk = mw.group_means(x, by=np.arange(3000) // 6).shrink()
    assert shrunk.mixture_weight == 0


def test_gamma_posterior_matches_scipy(rng):
    shrunk = mw.group_means(pd.Series(rng.lognormal(size=480)), by=np.arange(480) % 12).shrink()
    variance = shrunk.sd**2 + 0.25
    expected = stats.gamma(shrunk.estimate**2 / variance, scale=variance / shrunk.estimate)

    actual, points = shrunk.predictive(se=0.5), np.linspace(0.1, 3, 12)

    assert_allclose(actual.logpdf(points), expected.logpdf(points).sum())
    assert_allclose(actual.interval(0.9), expected.interval(0.9))
    assert_allclose(shrunk.rvs(4000, rng=0).mean(axis=0), shrunk.estimate, rtol=0.05)
    assert (shrunk.prob_above(0) == 1).all()
    assert shrunk.predict_new_unit().sd > shrunk.sd.mean()


def test_forecast_of_rare_claims_has_atom_at_zero(rng):
    (x, by), (future, _) = (
        simulate_claims(rng, np.full(500, 8), np.ones(500), frequency=0.05) for _ in "ab"
    )
    forecast = mw.group_means(x, by=by).shrink().predictive()
    future_means = np.bincount(by, future) / 8

    low, high = forecast.interval(0.95)

    assert np.mean((low <= future_means) & (future_means <= high)) > 0.94
    draws = forecast.rvs(400, rng=0)
    assert np.mean(draws == 0) == pytest.approx(np.exp(-0.4), abs=0.15)
    assert draws.mean() == pytest.approx(x.mean(), rel=0.05)
    assert np.isfinite(forecast.logpdf(future_means))


def test_light_tails_at_wide_levels_lose_nothing_to_sample_means(rng):
    by, risk = np.arange(3000).repeat(rng.geometric(0.1, 3000)), rng.lognormal(size=3000)
    means = mw.group_means(risk[by] * rng.exponential(size=len(by)), by=by)
    ratios = np.array([means.shrink().estimate, means.sample_mean]) / risk
    is_large = means.n > 10
    errors = np.square(np.log(ratios[:, is_large])).mean(axis=1)
    assert errors[0] < 1.05 * errors[1]
    assert means.shrink().estimate[means.n < 3].mean() == pytest.approx(risk.mean(), rel=0.12)


def test_linear_credibility_matches_quadrature():
    means, noise = (
        np.array([28.0, 8, -3, 7, -1, 1, 18, 12]),
        np.square([15, 10, 16, 11, 9, 11, 10, 18]),
    )

    def evaluate_integrand(tau):
        precision = 1 / (noise + tau * tau)
        center = precision @ means / precision.sum()
        density = np.sqrt(precision.prod() / precision.sum())
        density *= 1e9 * np.exp(-0.5 * precision @ (means - center) ** 2)
        return density * np.append(1, means - noise * precision * (means - center))

    total, *sums = integrate.quad_vec(evaluate_integrand, 0, 300)[0]
    assert_allclose(fit_credibility(means, noise).mean, np.divide(sums, total), rtol=0.03)


def test_binned_credibility_matches_unbinned(rng, monkeypatch):
    noise = rng.lognormal(size=2000)
    means, covariate = rng.normal(np.log(noise), np.sqrt(1 + noise)), np.log(noise)
    actual = fit_credibility(means, noise, covariate)
    monkeypatch.setattr("meanwise._groups.credibility.linear.MAX_UNBINNED_GROUPS", 2000)
    assert_allclose(actual, fit_credibility(means, noise, covariate), atol=0.02)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "bs"}, "method.*'bs'"),
        ({"method": "buhlmann-straub", "prior": mw.Harmonic()}, "cannot be combined with prior"),
        ({"method": "buhlmann-straub", "nested": True}, "cannot be combined with nested"),
        ({"nested": True}, "needs two columns in by"),
    ],
)
def test_invalid_shrink_option_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        mw.group_means([1.0, 2, 4, 8], by=list("aabb")).shrink(**options)


def test_small_group_at_far_higher_level_is_not_shrunk_to_others(rng):
    by = np.append(np.arange(600).repeat(10), np.full(8, 600))
    x = rng.lognormal(0, 1.5, len(by))
    x[6000:] = 1000 * np.exp(1.5 * stats.norm.ppf(np.arange(0.5, 8) / 8))
    estimate = mw.group_means(x, by=by, contamination=0).shrink().estimate
    assert estimate[:600].mean() == pytest.approx(x[:6000].mean(), rel=0.2)
    assert estimate[600] == pytest.approx(x[6000:].mean(), rel=0.2)


@pytest.mark.filterwarnings("ignore:Groups of one or two rows")
def test_signed_skewed_rows_gain_over_harmonic_prior(rng):
    errors = []
    for _ in range(40):
        by, truth = np.arange(30).repeat(rng.geometric(0.1, 30)), rng.normal(0, 0.3, 30)
        means = mw.group_means(truth[by] + rng.lognormal(size=len(by)) - np.exp(0.5), by=by)
        estimates = [means.shrink(**options).estimate for options in ({}, {"prior": mw.Harmonic()})]
        errors.append(np.square(estimates - truth).sum(axis=1))
    actual, harmonic = np.sum(errors, axis=0)
    assert actual < 0.9 * harmonic


def test_distant_row_in_tiny_group_does_not_move_other_groups(rng):
    by = np.arange(200).repeat(np.tile([1, 2, 3, 5], 50))
    x = rng.standard_t(3, len(by))
    x[3:6] = [10, -95, -1]  # The rows of group 2. Every true mean is 0.

    estimate = mw.group_means(x, by=by).shrink().estimate

    assert np.sqrt(np.mean(np.delete(estimate, 2) ** 2)) < 0.3
    assert abs(estimate[2]) < 10


@pytest.mark.parametrize("factor", [1e15, 1e110])
def test_intervals_do_not_depend_on_magnitude_of_giant(factor, rng):
    x, by = rng.lognormal(0, 1.5, 2000), np.arange(2000) % 20

    def compute_interval(multipliers):
        means = mw.group_means(x * multipliers, by=by, contamination=0)
        return np.array(means.shrink().interval())[:, 1]

    actual, expected = (compute_interval(np.where(by == 0, k, 1)) for k in (factor, 1e6))
    low, high = compute_interval(np.where(np.arange(2000) == 0, factor, 1))

    np.testing.assert_allclose(actual, expected, rtol=0.01)
    assert high > 2 * low


@pytest.mark.filterwarnings("ignore:Groups of one or two rows")
def test_signed_rows_whose_sd_follows_level_stay_near_classical_error(rng):
    errors = []
    for _ in range(10):
        by, truth = np.arange(300).repeat(rng.geometric(0.1, 300)), rng.lognormal(0, 1, 300)
        means = mw.group_means(truth[by] * rng.normal(1, 1, len(by)), by=by)
        estimates = [means.shrink(method=name).estimate for name in ("auto", "buhlmann-straub")]
        errors.append(np.square(estimates - truth).sum(axis=1))
    actual, classical = np.sum(errors, axis=0)
    assert actual < 1.2 * classical  # Without the pooled variance, the ratio is about 1.4.


def test_groups_whose_variances_cannot_share_a_scale_are_rejected(rng):
    by = np.arange(400) % 20
    x = rng.lognormal(size=400) * np.where(by == 0, 1e200, 1)

    with pytest.raises(ValueError, match="above the limit"):
        mw.group_means(x, by=by).shrink()


def simulate_exposures(rng, kind, row_count):
    by, weights = np.arange(row_count) % 12, rng.uniform(0.1, 1, row_count)
    amounts = rng.poisson(0.15 * weights * rng.gamma(10, 0.1, 12)[by]).astype(float)
    if kind != "counts":
        amounts *= (
            rng.lognormal(size=row_count) if kind == "claims" else rng.normal(1, 1, row_count)
        )
    return amounts, weights, by


def compute_widths(amounts, weights, by, nested):
    means = mw.group_means(amounts / weights, by=[np.minimum(by // 4, 2), by], weights=weights)
    low, high = means.shrink(nested=nested).interval()
    return (high - low)[:12]


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("kind", ["counts", "claims", "signed"])
@pytest.mark.parametrize("exposure", [1e-3, 1e-5, 1e-12])
def test_claim_on_tiny_exposure_acts_as_on_ordinary_exposure(rng, kind, nested, exposure):
    amounts, weights, by = simulate_exposures(rng, kind, 1200)
    amounts[0] = 1.5
    expected = compute_widths(amounts, weights, by, nested)
    weights[0] = exposure
    assert_allclose(compute_widths(amounts, weights, by, nested), expected, rtol=0.15)


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("is_binned", [False, True])
@pytest.mark.parametrize("claims", [[1.5, 0, 0], [4, 0, 0, 5], [1, 2, 3, 9, 9]])
def test_group_of_tiny_exposure_does_not_change_other_intervals(
    rng, monkeypatch, claims, is_binned, nested
):
    if is_binned:
        monkeypatch.setattr("meanwise._groups.sketch.MAX_EXACT_ROWS", 0)
    amounts, weights, by = simulate_exposures(rng, "claims", 12_000)
    expected = compute_widths(amounts, weights, by, nested)
    extended = (amounts, claims), (weights, [1e-3] * len(claims)), (by, [12] * len(claims))
    assert_allclose(compute_widths(*map(np.concatenate, extended), nested), expected, rtol=0.2)


def test_distant_group_of_many_small_weights_is_not_shrunk_away(rng):
    by = np.arange(6000) % 12
    values = rng.normal(size=6000) + np.where(by == 0, 500, by / 10)
    shrunk = mw.group_means(values, by=by, weights=np.where(by == 0, 1e-3, 1)).shrink()
    assert_allclose(shrunk.estimate[0], 500, rtol=0.01)


def test_buhlmann_straub_retains_classical_variance_at_tiny_exposure(rng):
    amounts, weights, by = simulate_exposures(rng, "claims", 120)
    amounts[0], weights[0] = 1.5, 1e-4
    values, exposure = amounts / weights, np.bincount(by, weights)
    within = weights @ (values - (np.bincount(by, amounts) / exposure)[by]) ** 2 / (120 - 12)

    shrunk = mw.group_means(values, by=by, weights=weights).shrink(method="buhlmann-straub")

    # The between variance is truncated at 0, so only the error of the common mean remains.
    assert_allclose(shrunk.sd, np.sqrt(within / weights.sum()))
