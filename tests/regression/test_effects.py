"""Coefficients of unshrunk columns."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import meanwise as mw


def draw_confounded_rows(rng, row_count=120):
    X = rng.normal(size=(row_count, 20))
    treated = X[:, 0] + 0.5 * rng.normal(size=row_count) > 0.7
    noise = (1 + 2 * treated) * rng.normal(size=row_count)
    return np.c_[treated, X], 1.5 * X[:, 0] + noise


@pytest.mark.parametrize("is_weighted", [False, True])
def test_effect_and_stderr_match_statsmodels_hc3(is_weighted, rng):
    X, y = draw_confounded_rows(rng)
    weights = rng.uniform(1, 4, len(y)) if is_weighted else np.ones(len(y))
    expected = sm.WLS(y, sm.add_constant(X), weights).fit(cov_type="HC3")

    fit = mw.regress(X, y, unshrunk=[0, 3], weights=weights)

    assert_allclose(fit.coef[[0, 3]], expected.params[[1, 4]])
    assert_allclose(fit.sd[[0, 3]], expected.bse[[1, 4]])
    assert np.abs(fit.coef[4:]).sum() < 0.95 * np.abs(expected.params[5:]).sum()


def test_false_positive_rate_is_nominal_under_confounding(rng):
    samples = [draw_confounded_rows(rng) for _ in range(60)]

    default, flat_prior = (
        np.mean(
            [mw.regress(*rows, unshrunk=0, noise=noise).interval().low[0] > 0 for rows in samples]
        )
        for noise in ("auto", "normal")
    )

    assert default <= 0.05
    assert flat_prior > 0.15


def test_single_treated_row_has_uncertain_effect(rng):
    X = np.c_[np.arange(50) == 0, rng.normal(size=(50, 4))]

    fit = mw.regress(X, rng.normal(size=50), unshrunk=0)

    assert fit.sd[0] > 0.9 * fit.sigma


def test_unshrunk_factor_reports_differences_from_first_level(rng):
    X, y = draw_confounded_rows(rng)
    frame = (
        pd.DataFrame(X[:, 1:]).add_prefix("x").assign(arm=np.where(X[:, 0], "treated", "control"))
    )
    expected = mw.regress(X, y, unshrunk=0)

    fit = mw.regress(frame, y, unshrunk="arm")

    assert_allclose(fit.coef[["arm=control", "arm=treated"]], [0, expected.coef[0]])
    assert_allclose(fit.interval().low["arm=treated"], expected.interval().low[0])
    assert "The coefficient of arm=treated is" in repr(fit)


@pytest.mark.parametrize(("row_count", "options"), [(15, {}), (120, {"noise": "normal"})])
def test_effect_that_is_not_debiased_has_warning(row_count, options, rng):
    X, y = draw_confounded_rows(rng, row_count)

    assert "confounder can bias" in repr(mw.regress(X, y, unshrunk=0, **options))
