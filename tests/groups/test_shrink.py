import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import meanwise as mw
from meanwise._groups.moderation import estimate_row_sd
from meanwise._reduce.group_summary import Moments


def simulate_small_groups(rng, frequency):
    """Mostly tiny groups of skewed rows, and their true means."""
    by = np.repeat(np.arange(400), rng.geometric(0.1, 400))
    truth = rng.lognormal(0, 0.3, 400)
    x = (
        truth[by]
        * rng.lognormal(-1.125, 1.5, len(by))
        * (rng.random(len(by)) < frequency)
        / frequency
    )
    return x, by, truth


@pytest.mark.parametrize("frequency", [1.0, 0.1])
def test_small_skewed_groups_gain_without_bias(rng, frequency):
    x, by, truth = simulate_small_groups(rng, frequency)
    result = mw.group_means(x, by=by)

    shrunk = result.shrink()

    assert np.mean((shrunk.estimate - truth) ** 2) < 0.2 * np.mean(
        (result.sample_mean - truth) ** 2
    )
    assert shrunk.estimate.mean() == pytest.approx(x.mean(), rel=0.1)
    assert ((shrunk.se > 0) & np.isfinite(shrunk.se)).all()
    forecast = shrunk.predictive()
    assert np.isfinite(forecast.logpdf(truth))
    assert (forecast.sd > shrunk.sd).all()


def test_equal_variances_are_pooled(rng):
    by = np.repeat(np.arange(500), rng.integers(1, 9, 500))
    result = mw.group_means(rng.normal(by % 5, 2), by=by)
    assert_allclose(result.shrink().se * np.sqrt(result.n), 2, rtol=0.2)


def test_large_groups_retain_own_variances(rng):
    by = np.arange(10_000) % 10
    result = mw.group_means(rng.normal(size=10_000) * 10.0 ** (by % 3), by=by)
    assert_allclose(result.shrink().se, result.stderr, rtol=0.05)


@pytest.mark.parametrize("rows", [[1e9], [-1e300]])
def test_extreme_single_row_group_neither_leads_nor_stops_shrinkage(rng, rows):
    by = np.repeat(np.arange(100), 10)
    x = rng.normal(by / 50, 2)
    clean = mw.group_means(x, by=by).shrink().estimate

    with pytest.warns(UserWarning, match="first 100"):
        shrunk = mw.group_means([*x, *rows], by=[*by, *[100] * len(rows)]).shrink()

    assert_allclose(shrunk.estimate[:100], clean, atol=0.25)
    assert clean.min() < shrunk.estimate[100] < clean.max()
    assert shrunk.sd[100] > shrunk.sd[:100].max()
    assert np.isfinite(shrunk.predictive().logpdf(np.ones(101)))


def test_each_metric_is_shrunk_separately_with_labels(rng):
    table = pd.DataFrame({"u": rng.normal(size=80), "v": 0.0, "shop": list("abcdefgh") * 10})
    result = mw.group_means(table, by="shop")

    both = result.shrink()

    alone = mw.group_means(table["u"], by=table["shop"]).shrink().estimate
    pd.testing.assert_series_equal(both["u"].estimate, alone)
    assert list(alone.index) == list("abcdefgh")
    assert (both["v"].estimate == 0).all()
    assert_allclose(result.shrink("u", prior=mw.Uniform()).estimate, result.estimate["u"])
    with pytest.raises(ValueError, match="the metrics are 'u', 'v'"):
        result.shrink("w")


def test_single_row_in_every_group_is_rejected():
    with pytest.raises(ValueError, match="Every group has one row"):
        mw.group_means([1.0, 2, 4, 8, 9], by=list("abcde")).shrink()


def test_skewed_group_borrows_more_of_pooled_variance():
    sizes, sd = np.full(50, 20), np.tile([1.0, 3.0], 25)

    def estimate_narrow_sd(skewness):
        return estimate_row_sd(Moments(0 * sd, sd, np.full(50, skewness), np.full(50, 3.0)), sizes)[
            0
        ]

    pooled_sd = np.sqrt(5 * 20 / 19)
    assert estimate_narrow_sd(0.0) < 0.9 * pooled_sd < estimate_narrow_sd(2.0) < pooled_sd


def test_distant_single_row_group_is_discounted_under_explicit_prior(rng):
    x, by = np.append(rng.normal(size=200), 30), np.append(np.arange(200) % 20, 20)
    with pytest.warns(UserWarning, match="first 20.*toward the median"):
        shrunk = mw.group_means(x, by=by).shrink(prior=mw.Harmonic())
    assert (shrunk.estimate[20] < 1, shrunk.balance_factor) == (True, None)
