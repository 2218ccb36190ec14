"""Each plot shows the values of its result, and renders."""

import matplotlib as mpl
import pytest
from numpy.testing import assert_allclose

import meanwise as mw

mpl.use("Agg")


def find_line(ax, label):
    ax.figure.canvas.draw()
    return next(line for line in ax.lines if line.get_label().startswith(label))


def test_risk_curve_rises_to_the_minimax_line():
    ax = mw.risk.plot(dim=7, distance=[0, 1e4])

    assert_allclose(find_line(ax, "harmonic").get_ydata(), [2, 7], rtol=1e-6)
    assert_allclose(find_line(ax, "minimax").get_ydata(), 7)


def test_the_harmonic_density_peaks_nearer_to_zero():
    (ax,) = mw.risk.plot_predictive(distance=3.0)

    harmonic, uniform = (
        line.get_xdata()[line.get_ydata().argmax()]
        for line in (find_line(ax, "harmonic"), find_line(ax, "uniform"))
    )

    assert 0 < harmonic < uniform == pytest.approx(3, abs=0.03)
