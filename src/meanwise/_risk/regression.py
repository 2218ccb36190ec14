"""The gain in Kullback-Leibler risk of a regression's predictive density."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from meanwise._data import alignment
from meanwise._data.sources.registry import RowData
from meanwise._math.mixtures import compute_log_sum_exp
from meanwise._math.qr import compress_rows
from meanwise._regression.estimator import regress
from meanwise._regression.prediction import read_design_rows
from meanwise._regression.result import get_regression_fit
from meanwise._report.report import Report, Result
from meanwise._shrinkage.guarantees.rules import Guarantee
from meanwise._shrinkage.priors import Harmonic, ScalePrior, Uniform
from meanwise._shrinkage.scale_mixture.posterior import SpectralPosterior
from meanwise._shrinkage.scale_mixture.scale_quadrature import compute_log_marginal
from meanwise._typing import FloatArray, Seed
from meanwise._validation import validate_count, validate_rng

PAIRS_PER_BATCH = 1024


@dataclass(frozen=True, slots=True, kw_only=True, eq=False, repr=False)
class RiskGain(Result):
    """How much lower the risk is than under the uniform prior.

    Attributes
    ----------
    gain, stderr : float
        The simulated gain in nats, for all new rows together, and its standard error.
    uniform_risk : float
        The exact, constant risk of the uniform prior.
    guarantee : Guarantee
        What is proved about the gain at every value of the coefficients.
    """

    gain: float
    stderr: float
    uniform_risk: float
    guarantee: Guarantee

    def build_report(self) -> Report:
        figures = {"gain": self.gain, "stderr": self.stderr, "uniform_risk": self.uniform_risk}
        return Report(
            title="Gain in Kullback-Leibler risk over least squares, by simulation",
            keys={},
            table={name: np.array([value]) for name, value in figures.items()},
            notes=(str(self.guarantee),),
        )


def regression_gain(
    X: RowData,
    X_new: RowData,
    coef: object,
    *,
    prior: ScalePrior = Harmonic(),  # noqa: B008
    metric: object = "auto",
    intercept: bool = True,
    sigma: float = 1.0,
    unshrunk: Hashable | Iterable[Hashable] = (),
    draws: int = 20_000,
    rng: Seed = 0,
) -> RiskGain:
    """Simulate the gain from training on `X` and predicting `X_new` jointly, at slopes `coef`.

    The options are those of `mw.regress`, with `sigma` known. `X` must have full rank.

    Notes
    -----
    The gain is ``E log m(fit to all rows) - E log m(fit to X)`` (George, Liang and Xu,
    section 12). Each marginal is exact, and the expectation is over antithetic draws.

    Examples
    --------
    >>> result = regression_gain(np.eye(6), np.eye(6), np.zeros(6), intercept=False)
    >>> round(result.uniform_risk, 3), round(result.gain, 1)  # 3 log 2 and 2 log 2
    (2.079, 1.4)
    """
    pair_count, rng = validate_count("draws", draws, minimum=4) // 2, validate_rng(rng)
    y = np.zeros(np.shape(X)[0])
    fit_prior = partial(regress, X, y, intercept=intercept, sigma=sigma, unshrunk=unshrunk)
    uniform = get_regression_fit(fit_prior(prior=Uniform()))
    regression = fit_prior(prior=prior, metric=metric)
    fit = get_regression_fit(regression)
    term_count = len(fit.design.term_names)
    slopes = alignment.broadcast_per_unit("coef", coef, fit.design.term_labels, term_count)
    # The conversion of a metric's square root is linear, so it also converts a column of slopes.
    parameters = (
        fit.terms.convert_metric(alignment.validate_finite("coef", slopes)[:, None]) / sigma
    )
    design = compress_rows(read_design_rows(fit.design, X_new))
    root, gains = uniform.posterior.components[0].model.flat, []
    for start in range(0, pair_count, PAIRS_PER_BATCH):
        noise = rng.standard_normal(
            (len(root) + len(design), min(PAIRS_PER_BATCH, pair_count - start))
        )
        noise = np.hstack([noise, -noise])
        data = (
            parameters + root @ noise[: len(root)],
            design,
            design @ parameters + noise[len(root) :],
        )
        gain = _compute_log_densities(fit.posterior, *data) - _compute_log_densities(
            uniform.posterior, *data
        )
        gains.append(gain.reshape(2, -1).mean(axis=0))
    pair_gains = np.concatenate(gains)
    return RiskGain(
        gain=float(pair_gains.mean()),
        stderr=float(pair_gains.std(ddof=1) / math.sqrt(pair_count)),
        uniform_risk=float(np.log(np.hypot(1, np.linalg.svd(design @ root)[1])).sum()),
        guarantee=regression.predictive(X_new).guarantee,
    )


def _compute_log_densities(
    posterior: SpectralPosterior, fits: FloatArray, design: FloatArray, y: FloatArray
) -> FloatArray:
    """Return the log density of each column of `y`, given that of the least squares `fits`."""
    before, after = [], []
    for part in posterior.components:
        model, flat = part.model, part.model.flat.shape[1]
        scores = np.linalg.solve(np.hstack([model.flat, model.shrunk]), fits)
        evidence = replace(
            model.evidence, squares=scores[flat:] ** 2, residual_squares=np.zeros(y.shape[1])
        )
        prior_weight = part.log_weight - part.scales.log_marginal[0]
        before.append(prior_weight + compute_log_marginal(evidence, part.prior))
        extended = model.extend_evidence(design, y, len(design), scores)
        after.append(prior_weight + compute_log_marginal(extended, part.prior))
    return compute_log_sum_exp(np.array(after)) - compute_log_sum_exp(np.array(before))
