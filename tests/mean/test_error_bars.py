import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import meanwise as mw
from meanwise._math.intervals import compute_skewed_quantile

FLAT = np.linspace(-1, 1, 41)


def test_light_symmetric_data_get_students_interval():
    result = mw.mean(FLAT + 5, confidence_level=0.9)

    assert (result.n_clipped, result.guaranteed) == (0, False)
    assert result.stderr == pytest.approx(stats.sem(FLAT))
    assert_allclose(result.interval(), stats.ttest_1samp(FLAT + 5, 0).confidence_interval(0.9))
    assert result.radius == pytest.approx(result.interval().high - 5)
    assert "estimated, not proved" in repr(result)


def test_simultaneous_intervals_are_bonferronis():
    result = mw.mean(np.column_stack([FLAT, -2 * FLAT]))

    expected = stats.t.ppf(1 - 0.05 / 4, 40) * stats.sem(FLAT) * np.array([1, 2])
    assert_allclose(result.interval(simultaneous=True).high, expected)


def test_weighted_stderr_matches_survey_formula(rng):
    x, w = rng.uniform(size=(2, 50_000))

    result = mw.mean(x, weights=w)

    expected = np.linalg.norm(w * (x - np.average(x, weights=w))) / w.sum()
    assert result.stderr == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("skewness", [-0.4, 0.0, 0.1, 0.3])
def test_skewed_quantile_inverts_halls_transformation(skewness):
    t = -compute_skewed_quantile(1.96, np.array(skewness))

    assert t + skewness * t**2 / 3 + skewness**2 * t**3 / 27 + skewness / 6 == pytest.approx(-1.96)


def test_skewed_intervals_cover_more_often_than_students(rng):
    samples = rng.lognormal(size=(400, 300)) * (rng.random((400, 300)) < 0.03)
    true_mean = 0.03 * np.exp(0.5)

    low, high = np.array([mw.mean(x).interval() for x in samples]).T

    students = stats.ttest_1samp(samples, true_mean, axis=1).pvalue > 0.05
    assert ((low < true_mean) & (true_mean < high)).mean() > max(0.9, students.mean() + 0.05)
    assert np.median(high - samples.mean(axis=1)) > np.median(samples.mean(axis=1) - low)


def test_mean_reduces_error_under_heavy_tails(rng):
    samples = rng.normal(size=(200, 400, 10)) / np.sqrt(rng.chisquare(2.1, (200, 400, 1)))

    errors = np.linalg.norm([mw.mean(x).estimate for x in samples], axis=1)

    sample_mean = np.linalg.norm(samples.mean(axis=1), axis=1)
    assert np.quantile(errors, 0.99) < 0.6 * np.quantile(sample_mean, 0.99)


def test_labels_are_rendered_as_text(rng):
    names = ["<b>a</b>", "$x^$", "_c"]
    result = mw.mean(pd.DataFrame(rng.pareto(1.5, (500, 3)), columns=names))

    assert result.to_frame().index.tolist() == result.interval().low.index.tolist() == names
    assert "&lt;b&gt;a" in result._repr_html_()
    path = result.plot(kind="path")
    for ax in (result.plot(), path):
        ax.figure.canvas.draw()
    assert len(path.get_legend().get_texts()) == 4


def test_path_plot_passes_through_estimate_and_sample_mean(rng):
    result = mw.mean(rng.pareto(1.5, 500))

    thresholds, means = result.plot(kind="path").lines[0].get_data()

    assert means[-1] == pytest.approx(result.sample_mean)
    assert np.interp(result.threshold, thresholds, means) == pytest.approx(
        result.estimate, rel=1e-3
    )


@pytest.mark.parametrize(
    ("x", "panel_count"), [([5.0], 1), ([0] * 50 + [9], 2), ([1, 2, 1e200] + [3] * 20, 2)]
)
def test_default_figure_has_path_panel_if_rows_can_be_clipped(x, panel_count):
    figure = mw.mean(x).plot().figure
    figure.canvas.draw()

    assert len(figure.axes) == panel_count


def test_half_width_is_at_most_four_times_students():
    result = mw.mean(np.append(FLAT, 1e6), contamination=0)

    student = stats.t.ppf(0.975, 41) * result.stderr
    assert 3.9 * student < result.interval().high - result.estimate < 4.3 * student


def test_interval_includes_twice_what_top_threshold_removed():
    result = mw.mean(np.append(FLAT, 9.0))

    removed, student = result.sample_mean - result.estimate, stats.t.ppf(0.975, 41) * result.stderr
    assert removed > 0.5 * result.stderr
    assert student + 2 * removed < result.interval().high - result.estimate < 4 * student


def test_radius_covers_independent_columns_at_low_confidence_level(rng):
    samples = rng.uniform(-1, 1, (40, 50, 100))

    results = [mw.mean(x, confidence_level=0.5) for x in samples]

    assert np.mean([np.linalg.norm(result.estimate) < result.radius for result in results]) > 0.5


@pytest.mark.parametrize(
    "x", [np.zeros(1000), np.full(50_000, 0.1), 1e16 + 2 * (np.arange(999) % 2)]
)
def test_interval_has_positive_width(x):
    result = mw.mean(x)

    assert result.interval().low < result.estimate < result.interval().high


def test_report_bounds_share_of_other_values_in_constant_column():
    # 1 - 0.05 ** (1 / 1000) = 0.00299.
    assert "at most 0.3% of the population" in " ".join(repr(mw.mean(np.zeros(1000))).split())


def test_writing_to_fields_does_not_change_result(rng):
    result = mw.mean(rng.normal(size=(40, 2)))
    expected = np.array(result.interval())

    for name in ("estimate", "stderr", "sample_mean", "clipped_rows", "outlier_rows"):
        with pytest.raises(ValueError, match="read-only"):
            getattr(result, name)[:] *= 100
    for values in (result.center, result.scale, *result.interval()):
        values *= 100

    assert_allclose(result.interval(), expected)
