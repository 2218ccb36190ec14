"""Sequential tests, the sample ratio test and `ComparisonAccumulator`."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

import meanwise as mw

pytestmark = pytest.mark.filterwarnings("ignore:Column 'who' has repeated")


@pytest.fixture
def table(rng):
    user = rng.integers(500, size=3000)
    values = rng.lognormal(size=(3000, 2)) * (1 + 0.3 * (user % 2))[:, None]
    arm = np.where(user % 2, "new", "old")
    return pd.DataFrame({"arm": arm, "who": user.astype(str), "y": values[:, 0], "x": values[:, 1]})


def iter_batches(table, size):
    return (table[start : start + size] for start in range(0, len(table), size))


def test_sequential_pvalues_match_their_definitions(rng):
    treatment, control = rng.normal([[0.3], [0]], size=(2, 300))
    z, rho = stats.norm.isf(mw.compare(treatment, control).pvalue / 2), 8.2 * 600 / 2000
    # The likelihood ratio of z, averaged over a normal prior of variance rho on its mean.
    likelihood_ratio, _ = integrate.quad(
        lambda mean: np.exp(z * mean - mean**2 / 2) * stats.norm.pdf(mean, 0, rho**0.5), -20, 20
    )

    bounded, unbounded = (
        mw.compare(treatment, control, **{name: 2000}) for name in ("max_units", "planned_units")
    )

    assert bounded.pvalue == pytest.approx(4 * stats.norm.sf(z * np.sqrt(0.3)))
    assert unbounded.pvalue == pytest.approx(1 / likelihood_ratio)


@pytest.mark.parametrize("horizon", ["max_units", "planned_units"])
def test_repeated_looks_hold_the_level(rng, horizon):
    values, arms = rng.normal(size=(800, 600)), np.arange(800) % 2

    pvalues = [
        mw.compare_arms(values[:count], by=arms[:count], **{horizon: 800}).pvalue
        for count in range(80, 801, 80)
    ]

    assert 0 < np.mean(np.min(pvalues, axis=0) < 0.05) < 0.055


def test_look_past_max_units_is_flagged(table):
    report = mw.compare_arms(table.drop(columns="who"), by="arm", max_units=2000).build_report()

    assert [note.code for note in report.warnings] == ["past_max_units"]


def test_sample_ratio_matches_pearson_and_warns(table):
    counts = table.arm.value_counts()[["new", "old"]]

    result = mw.compare_arms(table, by="arm", allocation={"old": 51, "NEW": 49})

    assert result.srm_pvalue == pytest.approx(stats.chisquare(counts, [1470, 1530]).pvalue)
    assert np.isnan(mw.compare_arms(table, by="arm").srm_pvalue)
    with pytest.warns(UserWarning, match="Sample ratio mismatch"):
        mw.compare(table.y[:1300], table.y[1300:], allocation=(1, 1))
    with pytest.warns(UserWarning, match="Sample ratio mismatch"):
        mw.compare_arms(table, by="arm", allocation={"old": 1, "new": 1, "lost": 1})


def test_sequential_sample_ratio_is_a_beta_binomial_likelihood_ratio(table):
    expected = stats.binom.pmf(700, 3000, 0.25) / stats.betabinom.pmf(700, 3000, 250, 750)

    result = mw.compare(table.y[:700], table.y[700:], allocation=(1, 3), planned_units=5000)

    assert result.srm_pvalue == pytest.approx(expected)


@pytest.mark.parametrize("options", [{}, {"unit": "who", "ratios": {"r": ("y", "x")}}], ids=str)
@pytest.mark.parametrize("batch_size", [37, 1000])
def test_accumulator_matches_one_table(table, options, batch_size, monkeypatch):
    monkeypatch.setattr("meanwise._experiments.summary.MAX_BUFFERED_VALUES", 1200)
    table.loc[[*range(40), *range(1500, 1600)], "y"] = 1e9
    expected = mw.compare_arms(table, by="arm", **options)
    first, second = (mw.ComparisonAccumulator(by="arm", **options) for _ in range(2))
    first.update(table[:0]).update(table[:1])
    for batch in iter_batches(table[1:2000], batch_size):
        first.update(batch[batch.columns[::-1]])
    second.update(table[2000:])

    actual = pickle.loads(pickle.dumps(first)).merge(second).result()

    assert_allclose(actual.interval(), expected.interval(), rtol=1e-9)
    assert_array_equal(actual.outlier_rows, expected.outlier_rows)


def test_accumulator_keeps_every_row_from_threads_and_no_view(table):
    accumulator, values = mw.ComparisonAccumulator(), table.y.to_numpy(copy=True)
    shared = pd.DataFrame({"arm": table.arm, "y": values}, copy=False)
    expected = mw.compare_arms(shared, by="arm")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(accumulator.update, iter_batches(shared, 50)))
    values[:] = 0

    assert_allclose(accumulator.result().interval(), expected.interval())


def test_rejected_batch_leaves_the_accumulator_unchanged(table):
    accumulator = mw.ComparisonAccumulator().update(table)
    for batch in (table.assign(y=np.nan), table.rename(columns={"y": "z"})):
        with pytest.raises(ValueError, match=r"NaN|metrics"):
            accumulator.update(batch)

    assert accumulator.result().n_control == (table.arm == "old").sum()


def test_plot_shows_the_estimate_at_evenly_spaced_looks(table):
    accumulator = mw.ComparisonAccumulator(max_units=3000)
    for batch in iter_batches(table, 40):
        accumulator.update(batch)

    ax = accumulator.plot(Figure().subplots(), metric="x")

    unit_counts, estimates = ax.lines[0].get_data()
    assert list(unit_counts) == [*range(80, 3000, 80), 3000]
    assert estimates[9] == pytest.approx(mw.compare_arms(table[:800], by="arm").estimate.x["new"])
    assert "x" in ax.get_title().split()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mw.ComparisonAccumulator().result(), "no rows"),
        (lambda: mw.ComparisonAccumulator().plot(), "max_units"),
        (lambda: mw.ComparisonAccumulator(cap_quantile=0.9), "pass it as cap"),
        (lambda: mw.ComparisonAccumulator(by=[0, 1]), "by must name a column"),
        (lambda: mw.ComparisonAccumulator().merge(mw.ComparisonAccumulator(cap=1)), "options"),
    ],
)
def test_invalid_use_of_accumulator_names_the_remedy(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
