"""A fit under normal noise, and the functions of it that later passes apply to each row."""

import math
from dataclasses import dataclass
from functools import cached_property
from operator import add
from typing import NamedTuple

import numpy as np

from meanwise._regression.design import LinearMap
from meanwise._regression.models import FittedModel, ModelOptions, fit_model
from meanwise._regression.summary import Summary, to_working_units
from meanwise._regression.tiles import Tile, TrainingRows
from meanwise._shrinkage.scale_mixture.spectral import NullSpace, SpectralModel
from meanwise._typing import FloatArray, RealArray

MAX_REFINED_VALUES = 2**18
MIN_REFINED_CONDITION = 1e6
# Leverage is replaced by its mean if that is below the first limit and the product costs more
# multiplications than the second.
MAX_APPROXIMATED_LEVERAGE, MAX_LEVERAGE_COST = 0.02, 2e8


class MeanFunction(NamedTuple):
    """The mean response, ``origin + unit * linear_map(x)``."""

    linear_map: LinearMap
    origin: float
    unit: float

    def compute_residuals(self, tile: Tile) -> tuple[FloatArray, FloatArray]:
        """Return the fitted values and the residuals of `tile`, in working units."""
        fitted = self.linear_map.apply_rows(tile)
        return fitted, to_working_units(tile.response, self.origin, self.unit) - fitted


class VarianceFunction(NamedTuple):
    """The variance of a fitted value over that of the noise: `constant` plus a squared norm.

    For factors, the norm of the loadings is split into a part of few columns and `level_products`,
    so that the cost per row does not grow with the number of levels.
    """

    constant: float
    loadings: LinearMap | None = None
    level_products: tuple[tuple[int, int, FloatArray], ...] = ()

    @classmethod
    def from_loadings(cls, loadings: LinearMap) -> "VarianceFunction":
        if not loadings.effects:
            return cls(0.0, loadings)
        basis = np.linalg.qr(np.vstack([loadings.level, loadings.slopes]).T)[0]
        projected = tuple(effects @ basis for effects in loadings.effects)
        rest = [e - p @ basis.T for e, p in zip(loadings.effects, projected, strict=True)]
        products = tuple(
            (i, j, (1 if i == j else 2) * (rest[i] @ rest[j].T))
            for i in range(len(rest))
            for j in range(i + 1)
        )
        level, slopes = loadings.level @ basis, loadings.slopes @ basis
        return cls(0.0, loadings._replace(level=level, slopes=slopes, effects=projected), products)

    def compute_variances(self, tile: Tile) -> FloatArray:
        if self.loadings is None:
            return np.full(len(tile.indices), self.constant)
        loadings = self.loadings.apply_rows(tile)
        variances = np.einsum("ij,ij->i", loadings, loadings)
        for i, j, products in self.level_products:
            variances += products[tile.codes[i], tile.codes[j]]
        return np.maximum(variances, 0)


@dataclass(frozen=True, eq=False)
class LinearFit:
    """The posterior given `summary`, with its mean `parameters` in working units."""

    summary: Summary
    model: FittedModel
    parameters: FloatArray

    @classmethod
    def from_summary(cls, summary: Summary, options: ModelOptions) -> "LinearFit":
        model = fit_model(summary, options)
        return cls(summary, model, model.posterior.compute_mean())

    @property
    def spectral_model(self) -> SpectralModel:
        """The first component. All components have the same loadings and scores."""
        return self.model.posterior.components[0].model

    @cached_property
    def basis(self) -> FloatArray:
        """The flat and then the shrunk directions, whose design columns are orthonormal."""
        return np.hstack([self.spectral_model.flat, self.spectral_model.shrunk])

    @cached_property
    def retained_fractions(self) -> FloatArray:
        """The posterior mean of the fraction of each coordinate that shrinkage retains."""
        fractions = sum(
            c.weight
            * c.model.evidence.ratios
            * (c.scales.fit.shrinkage_factors @ (c.scales.weights[0] * c.scales.scale))
            for c in self.model.posterior.get_active_components()
        )
        return np.append(np.ones(self.spectral_model.flat.shape[1]), fractions)

    @cached_property
    def covariance_root(self) -> FloatArray:
        """A square root of the covariance over the noise's variance, without the null space."""
        return self.basis * np.sqrt(self.retained_fractions)

    @property
    def least_squares_parameters(self) -> FloatArray:
        model = self.spectral_model
        return model.center + model.shrunk @ model.scores

    def get_null_space(self) -> tuple[NullSpace | None, float]:
        """Return the null space of the likeliest component, and its geometric mean of s."""
        component = max(self.model.posterior.components, key=lambda c: c.log_weight)
        if component.model.null_space is None:
            return None, 0.0
        log_scale = component.scales.weights[0] @ np.log(component.scales.scale)
        return component.model.null_space, math.exp(log_scale)

    @cached_property
    def noise_variance(self) -> float:
        """The squared scale of the noise's Student t distribution."""
        return sum(
            c.weight
            * (c.scales.weights * c.model.evidence.compute_noise_variance(c.scales.fit)).sum()
            for c in self.model.posterior.get_active_components()
        )

    def build_mean_function(self, parameters: FloatArray | None = None) -> MeanFunction:
        summary = self.summary
        linear_map = summary.design.build_map(self.parameters if parameters is None else parameters)
        return MeanFunction(linear_map, summary.origin, summary.unit)

    def build_variance_function(self, root: FloatArray | None = None) -> VarianceFunction:
        root = self.covariance_root if root is None else root
        return VarianceFunction.from_loadings(self.summary.design.build_map(root))

    @property
    def is_tall(self) -> bool:
        """Whether a product with every row is expensive, and a typical row has little leverage."""
        count, design = self.summary.count, self.summary.design
        is_expensive = count * design.groups[0].stop ** 2 > MAX_LEVERAGE_COST
        return is_expensive and design.parameter_count < MAX_APPROXIMATED_LEVERAGE * count

    def build_leverage_function(self) -> VarianceFunction:
        """Return the variance function for the training rows, or its mean if the fit is tall."""
        if self.is_tall:
            return VarianceFunction(float(self.retained_fractions.sum()) / self.summary.count)
        return self.build_variance_function()


def refine_least_squares(fit: LinearFit, rows: TrainingRows) -> FloatArray | None:
    """Return the intercept and slopes, corrected with residuals in extended precision.

    Return None if the fit has factors, or is large and well conditioned.
    """
    summary, root = fit.summary, fit.spectral_model.flat
    design, origin, unit = summary.design, summary.origin, summary.unit
    is_ill_conditioned = np.abs(root).max(initial=0) * summary.count**0.5 > MIN_REFINED_CONDITION
    is_large = rows.row_count * len(design.shift) > MAX_REFINED_VALUES
    if design.level_codes or (is_large and not is_ill_conditioned):
        return None
    varying, first = design.varying, int(design.has_intercept)
    parameters = fit.parameters.astype(np.longdouble)
    shift, scale = design.shift[varying].astype(np.longdouble), design.scale[varying]

    def compute_score(tile: Tile) -> RealArray:
        standardized = (tile.values[:, varying] - shift) / scale
        matrix = np.hstack([np.ones((len(standardized), first)), standardized])
        residuals = (tile.response.astype(np.longdouble) - origin) / unit - matrix @ parameters
        return (residuals if tile.weights is None else residuals * tile.weights) @ matrix

    for _ in range(2):
        parameters = parameters + root @ (rows.reduce_tiles(compute_score, add) @ root)
    parameters *= unit
    terms = np.zeros(1 + len(design.shift))
    terms[1 + varying] = parameters[first:] / scale
    terms[0] = origin + parameters[:first].sum() - shift @ (parameters[first:] / scale)
    return terms
