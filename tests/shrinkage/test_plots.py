"""Each plot shows the values of its result, and renders."""

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import meanwise as mw

mpl.use("Agg")
NAMES = [r"$\broken{$", "a\nb", "c", "d", "e"]


def find_line(ax, label):
    ax.figure.canvas.draw()
    return next(line for line in ax.lines if line.get_label().startswith(label))


@pytest.mark.parametrize("kind", ["forest", "arrows"])
def test_labels_stay_plain_text(kind):
    s = mw.shrink([5.0, 4, 3, 2, 1], se=1.0, names=NAMES)

    ax = s.plot(kind)

    assert_allclose(find_line(ax, "raw").get_xdata(), s.raw)
    assert [text.get_text() for text in ax.get_yticklabels()[:2]] == [r"\$\broken{\$", r"a\nb"]


def test_large_forest_is_ranked_and_labels_only_the_extremes(rng):
    s = mw.shrink(2 * rng.normal(size=5000), se=np.r_[np.inf, 0, np.ones(4998)])

    ax = s.plot()

    assert_allclose(
        find_line(ax, "shrunk").get_xdata()[[0, -1]], [s.estimate.max(), s.estimate.min()]
    )
    assert ax.texts[0].get_text().startswith(f"rank 1: {s.estimate.argmax()}\n")
    assert len(ax.get_yticklabels()) < 12


def test_predictive_plot_sorts_observations_by_mean():
    p = mw.shrink([5.0, 4, 3, 2, 1], se=1.0, names=NAMES).predictive()

    assert_allclose(
        find_line(p.plot(observed=np.arange(5)), "observed").get_ydata(), [4, 3, 2, 1, 0]
    )


@pytest.mark.parametrize("kind", ["forest", "arrows", "prior"])
def test_plot_has_a_title_and_the_name_of_the_series(kind, rng):
    ax = mw.shrink(pd.Series(rng.normal(0, 2, 80), name="basket"), se=1.0).plot(kind)

    assert ax.get_title()
    assert ax.get_ylabel()
    assert ax.get_xlabel() == "basket"


def test_prior_plot_shows_the_probability_of_each_bin():
    result = mw.shrink_proportions([1, 9, 20, 3, 0], [10, 30, 50, 20, 0])

    probabilities, edges, _ = result.plot("prior").patches[1].get_data()

    assert_allclose(probabilities, np.diff(result.predict_new_unit().cdf(edges)))


def test_regression_plot_shows_least_squares_slopes(rng):
    X, y = rng.normal(size=(20, 4)), rng.normal(size=20)
    baseline = np.linalg.lstsq(np.c_[np.ones(20), X], y)[0][1:]

    assert_allclose(
        find_line(mw.regress(X, y).plot(), "least").get_xdata(), baseline * X.std(axis=0)
    )


@pytest.mark.parametrize("kind", ["forest", "arrows"])
def test_league_plots_label_the_axis_with_the_key_name(kind):
    counts = pd.Series([3, 9, 4, 7], pd.Index(list("abcd"), name="store"))
    rows = pd.DataFrame({"store": list("abcd") * 3, "sales": np.arange(12.0)})
    groups = mw.group_means(rows, by="store")
    results = [
        mw.shrink(counts, se=1.0),
        mw.shrink_rates(counts.to_numpy(), 2.0, names=counts.index),
        groups.shrink(),
        groups.shrink(prior=mw.Harmonic()),
    ]

    assert [result.plot(kind).get_ylabel() for result in results] == ["store"] * 4
