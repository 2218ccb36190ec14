"""The internal state of a `Regression`, and the quantities that it derives."""

__lazy_modules__ = ["scipy.special"]

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import stdtrit

from meanwise._data.labels import Labels
from meanwise._regression.design import Design
from meanwise._regression.hurdle import HurdleNoise
from meanwise._regression.linear_fit import LinearFit
from meanwise._regression.noise_model import ContinuousNoise
from meanwise._regression.sandwich import TermErrors
from meanwise._regression.terms import Terms
from meanwise._shrinkage.distribution import ScaledDistribution
from meanwise._shrinkage.guarantees.geometry import compute_geometry
from meanwise._shrinkage.guarantees.rules import KL_LOSS, Guarantee, assess_guarantee
from meanwise._shrinkage.likelihoods.noise import Noise
from meanwise._shrinkage.scale_mixture.posterior import SpectralPosterior
from meanwise._typing import FloatArray, IndexArray
from meanwise._validation import validate_probability


@dataclass(frozen=True, kw_only=True, eq=False)
class RegressionFit:
    """A fitted regression. It holds no rows.

    Attributes
    ----------
    linear : LinearFit
        The fit under normal noise, without the outliers. It defines the working units.
    parameters : ndarray
        The estimate. Under normal noise, that of `linear`.
    term_values : ndarray
        The intercept and the coefficients, in the user's units.
    term_errors : list of TermErrors
        Replace the posterior of `linear` for their terms. A later one takes precedence.
    noise : ContinuousNoise or HurdleNoise, optional
        None if the noise is normal.
    noise_origin : float
        The origin of the working units of `noise`.
    noise_variance : float
        In working units.
    """

    linear: LinearFit
    parameters: FloatArray
    terms: Terms
    term_values: FloatArray
    term_errors: list[TermErrors]
    noise: ContinuousNoise | HurdleNoise | None
    noise_origin: float
    noise_variance: float
    count: float
    outlier_rows: IndexArray
    mean_weight: float
    is_weighted: bool
    is_sigma_known: bool
    has_estimated_metric: bool
    response_name: Hashable
    notes: tuple[str, ...]
    warnings: tuple[str, ...]

    @property
    def design(self) -> Design:
        return self.linear.summary.design

    @property
    def posterior(self) -> SpectralPosterior:
        return self.linear.model.posterior

    @property
    def sigma(self) -> float:
        return math.sqrt(self.noise_variance) * self.linear.summary.unit

    @property
    def noise_df(self) -> float:
        return math.inf if self.noise is None else self.noise.df

    @property
    def noise_name(self) -> str:
        if self.noise is None:
            return "normal"
        return "hurdle" if isinstance(self.noise, HurdleNoise) else "student"

    @cached_property
    def level_variances(self) -> list[float]:
        """For each factor, the variance of an unseen level's effect over that of the noise.

        It is the posterior mean square of the effects, widened for the error of their mean.
        """
        variances, root = [], self.linear.covariance_root
        null_space, null_scale = self.linear.get_null_space()
        squares = self.parameters**2 / self.noise_variance + np.vecdot(root, root)
        if null_space is not None:
            squares += null_scale * null_space.compute_variances()
        for group in self.design.groups[1:]:
            size = group.stop - group.start
            # One level says nothing about the others, so they get the variance of the noise.
            variances.append(
                float(squares[group].mean()) * (size + 2) / (size + 1) if size else 1.0
            )
        return variances

    @cached_property
    def term_sds(self) -> FloatArray:
        sds = self._evaluate_terms(lambda distribution: distribution.compute_sd())
        for is_selected, stderrs, _ in self.term_errors:
            sds[is_selected] = stderrs
        return np.where(self.terms.is_constant, math.inf, sds * self.terms.multipliers)

    def compute_term_bounds(self, confidence_level: float) -> FloatArray:
        """Return equal-tailed intervals of the terms, in shape (2, terms)."""
        tail, terms = (
            (1 - validate_probability("confidence_level", confidence_level)) / 2,
            self.terms,
        )
        bounds = self._evaluate_terms(lambda each: each.compute_interval_bounds(confidence_level))
        bounds = terms.offsets + terms.multipliers * np.broadcast_to(
            bounds, (2, len(terms.offsets))
        )
        signs = np.array([[-1.0], [1.0]])
        for is_selected, stderrs, dfs in self.term_errors:
            half_widths = -stdtrit(dfs, tail) * stderrs * terms.multipliers[is_selected]
            bounds[:, is_selected] = self.term_values[is_selected] + signs * half_widths
        return np.where(terms.is_constant, signs * math.inf, bounds)

    def _evaluate_terms(
        self, function: Callable[[ScaledDistribution[SpectralPosterior]], FloatArray]
    ) -> FloatArray:
        """Return `function` of the posterior of the terms, in working units; 0 where unused."""
        terms, posterior = self.terms, self.posterior
        if self.noise is not None:
            return np.zeros(len(terms.is_numeric))

        def evaluate_rows(rows: FloatArray) -> FloatArray:
            return function(ScaledDistribution(posterior.transform_linearly(rows), Labels()))

        if self.design.level_codes:
            return evaluate_rows(terms.build_rows())
        slopes = function(ScaledDistribution(posterior, Labels()))[..., self.design.groups[0]]
        values = np.zeros((*slopes.shape[:-1], len(terms.is_numeric)))
        values[..., terms.is_numeric & ~terms.is_constant] = slopes
        if self.design.has_intercept:
            values[..., :1] = evaluate_rows(terms.build_intercept_row())
        return values

    def assess_guarantee(
        self, posterior: SpectralPosterior, future: Noise | None, has_unseen_levels: bool = False
    ) -> Guarantee:
        """Return the guarantee of the fitted values, or of new rows with `future` noise."""
        loss = f"{'weighted ' * self.is_weighted}squared error of the fitted values"
        loss = loss if future is None else KL_LOSS
        if self.noise is not None or has_unseen_levels:
            reason = "the proofs assume normal noise, and here its distribution is estimated."
            if self.noise is None:
                reason = "the variance of an unseen category is estimated."
            return Guarantee(status="not guaranteed", loss=loss, reason=reason, proper=None)
        first, violated_assumption = posterior.components[0].model, None
        setting = 'metric="noise"' if future is None else "metric=mw.MatchedTo(X_new)"
        remedy = f"A proof needs a known sigma, the harmonic prior and {setting}."
        if first.null_space is not None:
            violated_assumption = "the columns are collinear, and the proofs need full rank."
        elif future is not None and posterior.size < 3:
            remedy = "No prior beats least squares everywhere for one or two new rows."
            if len(posterior.components) > 1 or not self.is_sigma_known:
                violated_assumption = "the problem has fewer than 3 dimensions."
        if self.has_estimated_metric and violated_assumption is None:
            violated_assumption = "the prior scale of each categorical column is estimated."
        return assess_guarantee(
            self.linear.model.prior,
            [compute_geometry(part.model, future=future) for part in posterior.components],
            loss=loss,
            df=None if self.is_sigma_known else first.evidence.residual_df,
            is_prediction=future is not None,
            remedy=remedy,
            violated_assumption=violated_assumption,
        )
