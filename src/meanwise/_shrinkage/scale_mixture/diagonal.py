"""Independent units under a diagonal metric, in time and memory linear in their number."""

import math
from copy import copy
from dataclasses import replace

import numpy as np

from meanwise._math.slices import iter_row_slices
from meanwise._shrinkage.interfaces import Metric
from meanwise._shrinkage.likelihoods.noise import Noise
from meanwise._shrinkage.scale_mixture.evidence import TINY, Evidence, ScaleFit, multiply_scales
from meanwise._shrinkage.scale_mixture.pooling import Pooling
from meanwise._shrinkage.scale_mixture.projection import Projection
from meanwise._typing import BoolArray, FloatArray, RowSelector

NEGLIGIBLE_NODE_WEIGHT = 1e-18


class DiagonalModel:
    """``x ~ N(mu, diag(se^2))`` and ``mu | s ~ N(target, s diag(prior_sd^2))``.

    At each s the target is fitted by weighted least squares. `prior_sd` is None for the uniform
    prior. `df` and `noise_power` are those of an estimated noise level.

    A *joint* model has the variance ``s[0] V + s[1] I``, with a row of `prior_sd` for each term.
    It evaluates the scales of all the metrics of a mixture at once. The model of one such metric
    has the attributes `joint` and `coefficients`, which convert its s to that of `joint`.
    """

    joint: "DiagonalModel | None" = None
    coefficients: tuple[float, ...] | None = None

    def __init__(
        self,
        projection: Projection,
        prior_sd: FloatArray | None,
        df: float,
        noise_power: float | None,
        pooling: Pooling | None = None,
    ) -> None:
        self.projection, self.prior_sd = projection, prior_sd
        self.size = len(projection.se)
        self.evidence, self.pooling = self._build_evidence(
            projection, df, np.array([df], dtype=float), noise_power, 0.0, pooling
        )

    def select_metric(self, metric: Metric) -> "DiagonalModel":
        """Return the model of one `metric` of this joint model."""
        assert metric.coefficients is not None
        model, (a, b) = copy(self), metric.coefficients
        model.joint, model.coefficients, model.prior_sd = self, (a, b), metric.factor
        model.evidence = replace(self.evidence, ratios=a + b * self.evidence.ratios[1])
        return model

    def _build_evidence(
        self,
        data: Projection,
        residual_df: float,
        residual_squares: FloatArray,
        noise_power: float | None,
        log_constant: float,
        pooling: Pooling | None = None,
    ) -> tuple[Evidence, Pooling | None]:
        flat, batch = len(data.basis), len(residual_squares)
        gram = cross = None
        dimension = 0 if self.prior_sd is None else data.informative_count - flat
        if self.prior_sd is None:
            ratios, counts, squares = np.empty(0), np.empty(0), np.empty((0, batch))
        else:
            is_joint = self.prior_sd.ndim == 2
            if pooling is None:
                prior_sd = self.prior_sd[1] if is_joint else self.prior_sd
                pooling = Pooling((prior_sd[data.informative] / data.se[data.informative]) ** 2)
            ratios = pooling.ratios
            if is_joint:
                ratios = np.array([np.ones(len(ratios)), ratios])
            if pooling.is_single_group:
                counts, squares = np.array([float(dimension)]), data.compute_squares()[None]
            elif pooling.should_factor_products(flat):
                squared = np.vstack([np.ones(data.informative_count), data.errors**2])
                sums = pooling.sum_by_group(lambda rows: squared[:, rows], 1 + batch)
                counts, squares = sums[0], sums[1:].T
                gram = pooling.sum_outer_products(data.directions, data.directions)
                cross = pooling.sum_outer_products(data.directions, data.errors)
            else:
                sums = pooling.sum_by_group(
                    data.compute_products, 1 + batch + flat * (flat + batch)
                )
                counts, squares = sums[0], sums[1 : 1 + batch].T
                if flat:
                    products = sums[1 + batch :].reshape(flat, flat + batch, -1)
                    gram, cross = products[:, :flat].copy(), products[:, flat:].copy()
        evidence = Evidence(
            ratios=ratios,
            counts=counts,
            squares=squares,
            gram=gram,
            cross=cross,
            dimension=dimension,
            residual_df=residual_df,
            residual_squares=residual_squares,
            noise_power=noise_power,
            log_constant=log_constant,
        )
        return evidence, pooling

    def extend_evidence(self, future: Noise, y: FloatArray, merged: Projection) -> Evidence:
        """Return the evidence of x with each row of `y`, given `merged`, their weighted mean."""
        previous, evidence = self.projection, self.evidence
        total = np.hypot(previous.se, future.se)
        standardized_errors = (y - previous.x) / total
        half_log_det = (
            np.log(total).sum() if self.prior_sd is None else future.compute_half_log_det()
        )
        return self._build_evidence(
            merged,
            evidence.residual_df
            + self.size
            - (merged.informative_count - previous.informative_count),
            evidence.residual_squares
            + np.einsum("bi,bi->b", standardized_errors, standardized_errors),
            evidence.noise_power,
            -half_log_det - merged.half_log_det,
        )[0]

    def find_unidentified(self) -> BoolArray:
        """Return which units have no data."""
        return self.projection.se == math.inf

    def _compute_target(self, fit: ScaleFit) -> tuple[FloatArray, FloatArray]:
        """Return the mean (j, K) of the target's coefficients given s, and a covariance factor."""
        if fit.whitener is not None and fit.scores is not None:
            return np.einsum("kij,ki->jk", fit.whitener, fit.scores[:, :, 0]), fit.whitener
        flat, nodes = len(self.projection.basis), fit.shrinkage_factors.shape[1]
        return np.zeros((flat, nodes)), np.eye(flat) / np.sqrt(
            fit.shrinkage_factors[0, :, None, None]
        )

    def _compute_weights(
        self, scale: FloatArray, rows: RowSelector
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the weights of the target and of x, and the variance given the target."""
        assert self.prior_sd is not None
        se, prior = self.projection.se[rows], multiply_scales(scale, self.prior_sd[..., rows] ** 2)
        if self.projection.informative_count == self.size:
            total = 1 / (se * se + prior)
            retained = prior * total
            return se * se * total, retained, retained * (se * se)
        with np.errstate(divide="ignore"):
            shrinkage = 1 / (1 + prior / (se * se))
            return shrinkage, 1 / (1 + se * se / prior), prior * shrinkage

    def compute_conditional_moments(
        self, scale: FloatArray, fit: ScaleFit, rows: RowSelector
    ) -> tuple[FloatArray, FloatArray]:
        """Return the mean and variance of mu at each scale and sigma = 1, of shape (K, rows)."""
        data = self.projection
        if self.prior_sd is None:
            return data.x[None, rows], data.se[None, rows] ** 2
        shrinkage, retained, variance = self._compute_weights(scale, rows)
        target = data.fitted[rows]
        if len(data.basis):
            coefficients, covariance_factor = self._compute_target(fit)
            basis = data.basis[:, rows]
            target = target + coefficients.T @ basis
            target_variance = _compute_target_variance(covariance_factor, basis)
            variance += shrinkage * shrinkage * target_variance
        return retained * data.x[rows] + shrinkage * target, variance

    def compute_prior_moments(
        self, scale: FloatArray, fit: ScaleFit, rows: RowSelector
    ) -> tuple[FloatArray, FloatArray]:
        """Return the moments, as above, of new units with the target and metric of `rows`."""
        assert self.prior_sd is not None
        coefficients, covariance_factor = self._compute_target(fit)
        basis = self.projection.basis[:, rows]
        variance = scale[:, None] * self.prior_sd[rows] ** 2
        variance += _compute_target_variance(covariance_factor, basis)
        return self.projection.fitted[rows] + coefficients.T @ basis, variance

    def draw_samples(
        self, scale: FloatArray, fit: ScaleFit, sigma: FloatArray, rng: np.random.Generator
    ) -> FloatArray:
        data = self.projection
        normal = sigma[:, None] * rng.standard_normal((len(scale), self.size))
        if self.prior_sd is None:
            return data.x + normal * data.se
        shrinkage, retained, variance = self._compute_weights(scale, slice(None))
        coefficients, covariance_factor = self._compute_target(fit)
        errors = sigma * rng.standard_normal(coefficients.shape)
        target = (
            data.fitted
            + (coefficients + np.einsum("kij,ik->jk", covariance_factor, errors)).T @ data.basis
        )
        return retained * data.x + shrinkage * target + normal * np.sqrt(variance)

    def compute_moments(
        self, scale: FloatArray, fit: ScaleFit, weights: FloatArray, variance_weights: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the mean and variance. `variance_weights` is `weights` times E[sigma^2 | s]."""
        data = self.projection
        if self.pooling is None:
            return data.x.copy(), data.se**2 * variance_weights[0]
        flat, informative = len(data.basis), data.informative
        x, fitted, se = data.x[informative], data.fitted[informative], data.se[informative]
        mean, variance = np.empty((2, data.informative_count))
        # Variances can grow in proportion to s, so its own tail is also retained.
        scaled_weights = variance_weights * scale.T
        shares = scaled_weights / np.maximum(scaled_weights.sum(axis=-1, keepdims=True), TINY)
        nodes = np.flatnonzero(weights + np.atleast_2d(shares).max(axis=0) > NEGLIGIBLE_NODE_WEIGHT)
        groups, forms = self._compute_group_moments(
            scale[nodes], fit.select_nodes(nodes), weights[nodes], variance_weights[nodes]
        )
        if is_factored := self.pooling.should_factor_products(flat):
            all_between = self.pooling.evaluate_quadratic_forms(
                forms, np.concatenate([data.directions, data.errors])
            )
        else:
            groups = np.concatenate([groups, forms.reshape(len(forms), -1).T])
        for rows, table in self.pooling.interpolate_units(groups):
            standard = np.concatenate([data.directions[:, rows], data.errors[:, rows]])
            target_shift = np.einsum("ir,ir->r", table[3 : 3 + flat], standard[:flat])
            mean[rows] = table[0] * x[rows] + table[1] * fitted[rows] + target_shift * se[rows]
            if is_factored:
                between = all_between[rows]
            elif self.pooling.is_single_group:
                between = np.einsum("ir,ir->r", forms[0] @ standard, standard)
            else:
                form = table[3 + flat :].reshape(flat + 1, flat + 1, -1)
                between = np.einsum("ijr,ir,jr->r", form, standard, standard)
            variance[rows] = (table[2] + np.maximum(between, 0)) * se[rows] ** 2
        if data.informative_count == self.size:
            return mean, variance
        all_means, all_variances = data.x.copy(), np.zeros(self.size)
        all_means[informative], all_variances[informative] = mean, variance
        uninformed = np.flatnonzero(data.se == math.inf)
        for block in iter_row_slices(len(uninformed), len(scale)):
            center, within = self.compute_conditional_moments(scale, fit, uninformed[block])
            all_means[uninformed[block]] = average = weights @ center
            all_variances[uninformed[block]] = (
                variance_weights @ within + weights @ (center - average) ** 2
            )
        return all_means, all_variances

    def _compute_group_moments(
        self, scale: FloatArray, fit: ScaleFit, weights: FloatArray, variance_weights: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return linear terms (3 + j, G), and the variance's quadratic forms (G, j + 1, j + 1)."""
        shrinkage = np.ascontiguousarray(fit.shrinkage_factors)
        retained = multiply_scales(scale, self.evidence.ratios).T * shrinkage
        coefficients, covariance_factor = self._compute_target(fit)
        mean_retained, mean_shrinkage = retained @ weights, shrinkage @ weights
        # The smaller of the two weights has the smaller rounding error in its variation.
        varying = np.where(mean_shrinkage[:, None] > 0.5, retained, -shrinkage)
        terms = np.empty((len(varying), len(coefficients) + 1, len(weights)))
        np.multiply(shrinkage[:, None], coefficients, out=terms[:, :-1])
        terms[:, -1] = varying
        means = terms @ weights
        terms -= means[:, :, None]
        form = (terms * weights) @ terms.transpose(0, 2, 1)
        covariances = (covariance_factor.mT @ covariance_factor).reshape(len(scale), -1)
        mean_covariance = (shrinkage * shrinkage * variance_weights) @ covariances
        form[:, :-1, :-1] += mean_covariance.reshape(form[:, :-1, :-1].shape)
        simple = [mean_retained, mean_shrinkage, retained @ variance_weights]
        return np.concatenate([simple, means.T[:-1]]), form


def _compute_target_variance(covariance_factor: FloatArray, basis: FloatArray) -> FloatArray:
    """Return the variance of the target at each scale and each column of `basis`: (K, rows)."""
    variance = np.zeros((len(covariance_factor), basis.shape[1]))
    for row in covariance_factor.transpose(1, 0, 2):
        variance += np.square(row @ basis)
    return variance
