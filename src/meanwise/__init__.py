"""Means for heavy tails and for many noisy quantities at once, with no tuning."""

# Each name is imported on first use, so that `import meanwise` loads neither Numba nor SciPy.
__lazy_modules__ = [
    "meanwise._bounds.moments",
    "meanwise._experiments.accumulator",
    "meanwise._experiments.estimator",
    "meanwise._experiments.planning.estimator",
    "meanwise._experiments.planning.result",
    "meanwise._experiments.result",
    "meanwise._groups.estimator",
    "meanwise._groups.result",
    "meanwise._io.table",
    "meanwise._mean.accumulator",
    "meanwise._mean.clipped",
    "meanwise._mean.estimator",
    "meanwise._mean.result",
    "meanwise._mean.tree",
    "meanwise._regression.estimator",
    "meanwise._regression.result",
    "meanwise._report.report",
    "meanwise._shrinkage.counts.estimator",
    "meanwise._shrinkage.counts.result",
    "meanwise._shrinkage.estimator",
    "meanwise._shrinkage.guarantees.rules",
    "meanwise._shrinkage.james_stein",
    "meanwise._shrinkage.metrics",
    "meanwise._shrinkage.predictive",
    "meanwise._shrinkage.priors",
    "meanwise._shrinkage.result",
    "meanwise._shrinkage.targets",
    "meanwise.bounds",
    "meanwise.risk",
]

import meanwise.bounds as bounds
import meanwise.risk as risk
from meanwise._bounds.moments import Moments, NormMoment
from meanwise._experiments.accumulator import ComparisonAccumulator
from meanwise._experiments.estimator import compare, compare_arms
from meanwise._experiments.planning.estimator import plan_experiment
from meanwise._experiments.planning.result import ExperimentPlan
from meanwise._experiments.result import Comparison
from meanwise._groups.estimator import group_means
from meanwise._groups.result import GroupMeans
from meanwise._io.table import scan
from meanwise._mean.accumulator import MeanAccumulator
from meanwise._mean.clipped import ClippedMean, clipped_mean
from meanwise._mean.estimator import mean
from meanwise._mean.result import RobustMean
from meanwise._mean.tree import tree_mean
from meanwise._regression.estimator import regress
from meanwise._regression.result import Regression
from meanwise._report.report import Interval
from meanwise._shrinkage.counts.estimator import shrink_proportions, shrink_rates
from meanwise._shrinkage.counts.result import CountPredictive, CountShrinkage
from meanwise._shrinkage.estimator import shrink
from meanwise._shrinkage.guarantees.rules import Guarantee
from meanwise._shrinkage.james_stein import JamesStein, james_stein
from meanwise._shrinkage.metrics import MatchedTo
from meanwise._shrinkage.predictive import Predictive
from meanwise._shrinkage.priors import Harmonic, ScaleMixture, Strawderman, Uniform
from meanwise._shrinkage.result import Shrinkage
from meanwise._shrinkage.targets import Mixture, Subspace

__version__ = "0.2.0"

__all__ = [
    "ClippedMean",
    "Comparison",
    "ComparisonAccumulator",
    "CountPredictive",
    "CountShrinkage",
    "ExperimentPlan",
    "GroupMeans",
    "Guarantee",
    "Harmonic",
    "Interval",
    "JamesStein",
    "MatchedTo",
    "MeanAccumulator",
    "Mixture",
    "Moments",
    "NormMoment",
    "Predictive",
    "Regression",
    "RobustMean",
    "ScaleMixture",
    "Shrinkage",
    "Strawderman",
    "Subspace",
    "Uniform",
    "bounds",
    "clipped_mean",
    "compare",
    "compare_arms",
    "group_means",
    "james_stein",
    "mean",
    "plan_experiment",
    "regress",
    "risk",
    "scan",
    "shrink",
    "shrink_proportions",
    "shrink_rates",
    "tree_mean",
]
