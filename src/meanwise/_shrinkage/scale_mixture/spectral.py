"""Correlated noise, dense metrics and regression, in the coordinates that make them diagonal."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from meanwise._math.qr import compute_svd
from meanwise._math.slices import iter_row_slices
from meanwise._shrinkage.likelihoods.noise import multiply_by_factor, to_dense
from meanwise._shrinkage.scale_mixture.evidence import Evidence, ScaleFit, multiply_scales
from meanwise._typing import BoolArray, FloatArray, RowSelector

RANK_TOLERANCE = 1e-13


def compute_numerical_rank(singular: FloatArray) -> int:
    return int(np.count_nonzero(singular > RANK_TOLERANCE * singular[0])) if len(singular) else 0


@dataclass(frozen=True, slots=True, eq=False)
class NullSpace:
    """Directions in the null space of the design, where the posterior given s is the prior.

    Their loadings are ``(metric_factor - flat @ coupling) (I - row_space' row_space)``.
    """

    metric_factor: FloatArray
    flat: FloatArray
    coupling: FloatArray
    row_space: FloatArray

    def compute_loadings(self, rows: FloatArray) -> FloatArray:
        full = multiply_by_factor(rows, self.metric_factor) - rows @ self.flat @ self.coupling
        return full - full @ self.row_space.T @ self.row_space

    def transform_draws(self, normal: FloatArray) -> FloatArray:
        """Return the parameters, of shape (n, d), for n draws of the prior's coordinates."""
        normal = normal - normal @ self.row_space.T @ self.row_space
        return (
            multiply_by_factor(normal, self.metric_factor.T)
            - normal @ self.coupling.T @ self.flat.T
        )

    def compute_variances(self) -> FloatArray:
        if self.metric_factor.ndim == 2:
            return np.square(self.compute_loadings(np.eye(len(self.metric_factor)))).sum(axis=1)
        # A diagonal factor is 0 on the flat parameters, so there is no cross term.
        coupling = self.coupling - self.coupling @ self.row_space.T @ self.row_space
        flat_variances = ((self.flat @ (coupling @ coupling.T)) * self.flat).sum(axis=1)
        left = 1 - np.square(self.row_space).sum(axis=0)
        return flat_variances + self.metric_factor**2 * np.where(left > RANK_TOLERANCE, left, 0)


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class SpectralModel:
    """Parameters ``center + flat @ alpha + shrunk @ xi``, transformed by `rows`.

    The data are ``0 ~ N(alpha, I)`` and ``scores ~ N(xi, I)``. The prior is flat in alpha, and
    ``xi | s ~ N(0, s diag(evidence.ratios))``. The outputs are ``rows @ parameters``, or the
    parameters themselves if `rows` is None. `joint` and `coefficients` are as in `DiagonalModel`.
    """

    center: FloatArray
    flat: FloatArray
    shrunk: FloatArray
    scores: FloatArray
    evidence: Evidence
    null_space: NullSpace | None = None
    rows: FloatArray | None = None
    joint: "SpectralModel | None" = None
    coefficients: tuple[float, ...] | None = None

    @property
    def size(self) -> int:
        return len(self.center if self.rows is None else self.rows)

    def _project_rows(self, matrix: FloatArray, rows: RowSelector) -> FloatArray:
        return matrix[rows] if self.rows is None else self.rows[rows] @ matrix

    def _compute_fixed_variances(self, rows: RowSelector) -> tuple[FloatArray, FloatArray]:
        """Return the variance from the flat directions, and from the null space at s = 1."""
        loadings = self._project_rows(self.flat, rows)
        flat = np.einsum("ri,ri->r", loadings, loadings)
        if self.null_space is None:
            return flat, np.zeros(len(flat))
        if self.rows is None:
            return flat, self.null_space.compute_variances()[rows]
        return flat, np.square(self.null_space.compute_loadings(self.rows[rows])).sum(axis=1)

    def find_unidentified(self) -> BoolArray:
        """Return which outputs have a component that only the prior determines."""
        if self.null_space is None:
            return np.zeros(self.size, dtype=bool)
        floor = (1e3 * RANK_TOLERANCE * np.abs(self.null_space.metric_factor).max()) ** 2
        return self._compute_fixed_variances(slice(None))[1] > floor

    def _compute_retained_fractions(self, scale: FloatArray, fit: ScaleFit) -> FloatArray:
        return multiply_scales(scale, self.evidence.ratios).T * fit.shrinkage_factors

    def compute_conditional_moments(
        self, scale: FloatArray, fit: ScaleFit, rows: RowSelector
    ) -> tuple[FloatArray, FloatArray]:
        """Return the mean and variance of the outputs at each scale and sigma = 1: (K, rows)."""
        retained, loadings = (
            self._compute_retained_fractions(scale, fit).T,
            self._project_rows(self.shrunk, rows).T,
        )
        flat, null_space = self._compute_fixed_variances(rows)
        variance = retained @ (loadings * loadings) + flat
        if self.null_space is not None:
            variance += scale[:, None] * null_space
        return (retained * self.scores) @ loadings + self._project_rows(self.center, rows), variance

    def compute_mean(self, scale: FloatArray, fit: ScaleFit, weights: FloatArray) -> FloatArray:
        retained = self._compute_retained_fractions(scale, fit) @ weights
        parameters = self.center + self.shrunk @ (retained * self.scores)
        return self._project_rows(parameters, slice(None))

    def compute_moments(
        self, scale: FloatArray, fit: ScaleFit, weights: FloatArray, variance_weights: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the mean and variance. `variance_weights` is `weights` times E[sigma^2 | s]."""
        retained = self._compute_retained_fractions(scale, fit)
        varying = np.where(
            (fit.shrinkage_factors @ weights)[:, None] > 0.5, retained, -fit.shrinkage_factors
        )
        varying = (varying - (varying @ weights)[:, None]) * self.scores[:, None]
        covariance = (varying * weights) @ varying.T + np.diag(retained @ variance_weights)
        variance = np.empty(self.size)
        blocks = (
            [slice(None)] if self.rows is None else iter_row_slices(self.size, len(self.center))
        )
        for rows in blocks:
            loadings = self._project_rows(self.shrunk, rows)
            flat, null_space = self._compute_fixed_variances(rows)
            shrunk = np.einsum("ri,ri->r", loadings @ covariance, loadings)
            variance[rows] = shrunk + flat * variance_weights.sum()
            if self.null_space is not None:
                variance[rows] += null_space * (variance_weights @ scale)
        return self.compute_mean(scale, fit, weights), variance

    def draw_samples(
        self, scale: FloatArray, fit: ScaleFit, sigma: FloatArray, rng: np.random.Generator
    ) -> FloatArray:
        def draw_normal(width: int) -> FloatArray:
            return sigma[:, None] * rng.standard_normal((len(scale), width))

        retained = self._compute_retained_fractions(scale, fit).T
        coordinates = retained * self.scores + np.sqrt(retained) * draw_normal(len(self.scores))
        draws = (
            self.center
            + coordinates @ self.shrunk.T
            + draw_normal(self.flat.shape[1]) @ self.flat.T
        )
        if self.null_space is not None:
            draws += self.null_space.transform_draws(
                np.sqrt(scale)[:, None] * draw_normal(self.null_space.row_space.shape[1])
            )
        return draws if self.rows is None else draws @ self.rows.T

    def extend_evidence(
        self,
        design: FloatArray,
        data: FloatArray,
        count: int,
        previous_scores: FloatArray | None = None,
    ) -> Evidence:
        """Return the evidence with `count` more whitened rows, compressed to `design` and `data`.

        `data` has a column for each member of a batch. So has `previous_scores`, which if given
        replaces the observations of alpha and xi.
        """
        evidence, flat, shrunk = self.evidence, self.flat.shape[1], len(self.scores)
        prior_sds = np.sqrt(evidence.ratios)
        new = [design @ self.flat, design @ self.shrunk * prior_sds]
        if self.null_space is not None:
            new.append(self.null_space.compute_loadings(design))
        new_rows = np.hstack(new)
        previous_rows = (
            np.eye(flat + shrunk, new_rows.shape[1]) * np.r_[np.ones(flat), prior_sds][:, None]
        )
        stacked = np.vstack([previous_rows, new_rows])
        if previous_scores is None:
            previous_scores = np.repeat(
                np.r_[np.zeros(flat), self.scores][:, None], data.shape[1], axis=1
            )
        decomposition = _Decomposition(
            stacked[:, :flat],
            stacked[:, flat:],
            np.vstack([previous_scores, data - (design @ self.center)[:, None]]),
            shrunk if self.null_space is None else None,
        )
        size = evidence.residual_df + shrunk + count
        return decomposition.build_evidence(
            size, evidence.residual_squares, evidence.noise_power, -decomposition.half_log_det
        )


def transform_models(models: Sequence[SpectralModel], rows: FloatArray) -> list[SpectralModel]:
    """Return the models of ``rows @ parameters``. If only their ratios differ, they are joined."""
    first = models[0]
    if len(models) == 1 or any(m.null_space or m.shrunk is not first.shrunk for m in models):
        return [replace(model, rows=rows) for model in models]
    ratios = np.array([model.evidence.ratios for model in models])
    joint = replace(first, rows=rows, evidence=replace(first.evidence, ratios=ratios))
    return [
        replace(model, rows=rows, joint=joint, coefficients=tuple(coefficients))
        for model, coefficients in zip(models, np.eye(len(models)), strict=True)
    ]


class _Decomposition:
    """``data ~ N(flat @ gamma + shrunk @ eta, I)``, rotated to independent coordinates."""

    def __init__(
        self, flat: FloatArray, shrunk: FloatArray, data: FloatArray, rank: int | None
    ) -> None:
        if flat.shape[1] == 1:  # The usual case, where LAPACK's overhead would be most of the time.
            self.r_factor = np.sqrt(flat.T @ flat)
            self.basis = flat / self.r_factor
        else:
            self.basis, self.r_factor = np.linalg.qr(flat)
        self.half_log_det = float(np.log(np.abs(self.r_factor.diagonal())).sum())
        self.coupling, self.flat_scores = self.basis.T @ shrunk, self.basis.T @ data
        max_rank = len(flat) - flat.shape[1]
        left, singular, right = compute_svd(shrunk - self.basis @ self.coupling, max_rank)
        if rank is None:
            rank = min(compute_numerical_rank(singular), max_rank)
        self.singular, self.right = singular[:rank], right[:rank]
        data = data - self.basis @ self.flat_scores
        left = left[:, :rank]
        self.scores = left.T @ data
        self.scores += left.T @ (data - left @ self.scores)  # `left` is only nearly orthonormal.
        self.residual_squares = np.square(data - left @ self.scores).sum(axis=0)

    def build_evidence(
        self,
        size: float,
        residual_squares: FloatArray | float,
        noise_power: float | None,
        log_constant: float,
    ) -> Evidence:
        residual_df = max(size - len(self.singular), 0)
        return Evidence(
            ratios=self.singular**2,
            counts=np.ones(len(self.singular)),
            squares=self.scores**2,
            dimension=len(self.singular),
            residual_df=residual_df,
            residual_squares=(residual_squares + self.residual_squares) * (residual_df > 0),
            noise_power=noise_power,
            log_constant=log_constant,
        )


def build_spectral_model(
    design: FloatArray,
    data: FloatArray,
    flat: FloatArray,
    metric_factor: FloatArray,
    *,
    size: float,
    residual_squares: float,
    noise_power: float | None,
    rank: int | None = None,
    offset: FloatArray | float = 0.0,
) -> SpectralModel:
    """Return the model ``data ~ N(design @ (theta - offset), I)`` in spectral form.

    The prior is ``theta - offset = flat @ gamma + metric_factor @ eta`` with gamma flat and
    ``eta | s ~ N(0, s I)``. `size` counts the observations in `data` and `residual_squares`. Pass
    `rank`, the number of shrunk dimensions, if the design is known to have full rank.
    """
    decomposition = _Decomposition(
        design @ flat, multiply_by_factor(design, metric_factor), data[:, None], rank
    )
    flat_loadings = flat @ np.linalg.inv(decomposition.r_factor)
    shrunk = multiply_by_factor(decomposition.right, metric_factor.T).T - flat_loadings @ (
        decomposition.coupling @ decomposition.right.T
    )
    has_full_rank = len(decomposition.singular) + flat.shape[1] == design.shape[1]
    return SpectralModel(
        center=offset + flat_loadings @ decomposition.flat_scores[:, 0],
        flat=flat_loadings,
        shrunk=shrunk / decomposition.singular,
        scores=decomposition.scores[:, 0],
        evidence=decomposition.build_evidence(
            size - flat.shape[1], residual_squares, noise_power, 0.0
        ),
        null_space=None
        if has_full_rank
        else NullSpace(metric_factor, flat_loadings, decomposition.coupling, decomposition.right),
    )


def build_unshrunk_model(
    center: FloatArray,
    metric_factor: FloatArray,
    df: float,
    residual_squares: float,
    is_noise_known: bool,
) -> SpectralModel:
    """Return the model under the uniform prior, for a covariance with the given square root."""
    evidence = Evidence(
        ratios=np.empty(0),
        counts=np.empty(0),
        squares=np.empty((0, 1)),
        dimension=0,
        residual_df=df,
        residual_squares=np.array([float(residual_squares)]),
        noise_power=None if is_noise_known else 0.0,
    )
    no_loadings = np.empty((len(center), 0))
    return SpectralModel(
        center=center,
        flat=to_dense(metric_factor),
        shrunk=no_loadings,
        scores=np.empty(0),
        evidence=evidence,
    )
