"""Exact risks, the marginal density, and the conditions for minimaxity."""

from meanwise._risk.curves import kl, kl_plug_in, plot, quadratic
from meanwise._risk.marginal import Conditions, Marginal, check_conditions, marginal
from meanwise._risk.predictive import plot_predictive
from meanwise._risk.regression import RiskGain, regression_gain

__all__ = [
    "Conditions",
    "Marginal",
    "RiskGain",
    "check_conditions",
    "kl",
    "kl_plug_in",
    "marginal",
    "plot",
    "plot_predictive",
    "quadratic",
    "regression_gain",
]
