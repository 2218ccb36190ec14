"""The coefficients that users see, as linear functions of the parameters."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from meanwise._regression.design import Design, expand_contrasts, project_on_contrasts
from meanwise._regression.summary import Summary
from meanwise._shrinkage.scale_mixture.spectral import NullSpace
from meanwise._typing import BoolArray, FloatArray


@dataclass(frozen=True, eq=False)
class Terms:
    """The terms of `design`, preceded by the intercept, which is 0 if it is not reported.

    In the user's units they are ``offsets + multipliers * (rows @ parameters)``. The effects of a
    factor sum to 0. Those of an `unshrunk` factor are differences from its first level.
    """

    summary: Summary
    unshrunk: Sequence[Hashable]

    @property
    def design(self) -> Design:
        return self.summary.design

    @cached_property
    def is_numeric(self) -> BoolArray:
        factors = self.design.schema.factors
        if not factors:
            return np.arange(1 + len(self.design.shift)) > 0
        return np.array([False, *(column not in factors for column in self.design.term_columns)])

    @cached_property
    def is_constant(self) -> BoolArray:
        """Whether each term belongs to a numeric column that is constant, and so has no slope."""
        is_constant = self.is_numeric.copy()
        is_constant[np.flatnonzero(self.is_numeric)[self.design.varying]] = False
        return is_constant

    @property
    def is_unshrunk(self) -> BoolArray:
        return np.array([False, *(column in self.unshrunk for column in self.design.term_columns)])

    @cached_property
    def multipliers(self) -> FloatArray:
        multipliers = np.full(len(self.is_numeric), self.summary.unit)
        multipliers[self.is_numeric & ~self.is_constant] /= self.design.scale[self.design.varying]
        return multipliers

    @property
    def offsets(self) -> FloatArray:
        offsets = np.zeros(len(self.is_numeric))
        offsets[self._intercept_terms] = self.summary.origin
        return offsets

    def multiply_rows(self, parameters: FloatArray) -> FloatArray:
        """Return ``rows @ parameters``, for `parameters` of shape (p,) or (p, k)."""
        design, outputs = self.design, np.zeros((len(self.is_numeric), *parameters.shape[1:]))
        slopes = parameters[design.groups[0]]
        outputs[self.is_numeric & ~self.is_constant] = slopes
        if not design.has_intercept:
            return outputs
        level = (
            parameters[0] - (design.shift[design.varying] / design.scale[design.varying]) @ slopes
        )
        for column, group in zip(design.schema.factors, design.groups[1:], strict=True):
            effects = expand_contrasts(parameters[group])[:-1]
            if column in self.unshrunk:
                level, effects = level + effects[0], effects - effects[0]
            outputs[self._find_terms(column)] = effects
        outputs[self._intercept_terms] += level
        return outputs

    def compute_values(self, parameters: FloatArray) -> FloatArray:
        return self.offsets + self.multipliers * self.multiply_rows(parameters)

    def convert_metric(self, root: FloatArray) -> FloatArray:
        """Return a square root of the parameters' metric, given that of the coefficients'."""
        design = self.design
        root = np.diag(root) if root.ndim == 1 and design.level_codes else root
        root = np.concatenate([np.zeros((1, *root.shape[1:])), root])
        parts = [root[: int(design.has_intercept)]]
        parts.append((root[self.is_numeric & ~self.is_constant].T * design.scale[design.varying]).T)
        for column in design.schema.factors:
            rows = root[self._find_terms(column)]
            parts.append(project_on_contrasts(rows.T).T)
        return np.concatenate(parts)

    def compute_null_variances(self, null_space: NullSpace) -> FloatArray:
        """Return the variance of each term in `null_space`, at a prior scale of 1."""
        if self.design.level_codes:
            return np.square(null_space.compute_loadings(self.build_rows())).sum(axis=1)
        variances = np.zeros(len(self.is_numeric))
        slopes = null_space.compute_variances()[self.design.groups[0]]
        variances[self.is_numeric & ~self.is_constant] = slopes
        variances[0] = np.square(null_space.compute_loadings(self.build_intercept_row())).sum()
        return variances

    def build_rows(self) -> FloatArray:
        return self.multiply_rows(np.eye(self.design.parameter_count))

    def build_intercept_row(self) -> FloatArray:
        """Return the first of the rows, for a design without factors."""
        design = self.design
        ratios = design.shift[design.varying] / design.scale[design.varying]
        return np.append(np.ones(int(design.has_intercept)), -ratios)[None]

    def _find_terms(self, column: Hashable) -> slice:
        start = 1 + self.design.term_columns.index(column)
        return slice(start, start + self.design.term_columns.count(column))

    @property
    def _intercept_terms(self) -> slice:
        if self.design.reports_intercept or not self.design.schema.factors:
            return slice(1)
        return self._find_terms(self.design.schema.factors[0])
