"""The parameters of a regression, and their relation to the input's columns and levels."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from meanwise._data.labels import Labels
from meanwise._errors import InputError, Parameter, format_list
from meanwise._math.gap_rule import compute_distances
from meanwise._regression.inputs import Schema
from meanwise._regression.tiles import LevelCodes, Tile
from meanwise._typing import BoolArray, FloatArray, IndexArray, RealArray

# Up to this ratio of a column's center to its scale, products skip centering and keep 13 digits.
MAX_UNCENTERED_RATIO = 100.0


class LinearMap(NamedTuple):
    """``level + (x - shift) @ slopes + sum of effects[f][code of factor f]``, with k outputs or 1.

    The last row of each array of `effects` is 0, for an unseen level.
    """

    level: FloatArray
    slopes: FloatArray
    effects: tuple[FloatArray, ...]
    shift: FloatArray
    needs_centering: bool

    def apply_rows(self, tile: Tile) -> FloatArray:
        if self.needs_centering:
            outputs = (tile.values - self.shift) @ self.slopes + self.level
        else:
            outputs = tile.values @ self.slopes + (self.level - self.shift @ self.slopes)
        for effects, codes in zip(self.effects, tile.codes, strict=True):
            outputs += effects[codes]
        return outputs


class ValidRanges(NamedTuple):
    """In the numeric `columns`, a value further than `cutoffs` from `medians` is an error."""

    columns: IndexArray
    medians: FloatArray
    cutoffs: FloatArray

    def flag_values(self, values: RealArray) -> BoolArray:
        """Return where `columns` of the rows `values` hold errors."""
        return compute_distances(values[:, self.columns], self.medians) > self.cutoffs


@dataclass(frozen=True, kw_only=True, eq=False)
class Design:
    """The parameters: an intercept, a slope per varying column, and each factor's contrasts.

    A slope multiplies ``(x - shift) / scale``. A factor of L levels has L - 1 orthonormal
    contrasts, so its effects sum to 0, and an isotropic prior treats all levels alike. The
    terms are the coefficients that users see: one per numeric column and one per level.

    Attributes
    ----------
    has_intercept : bool
        Whether the parameters include one.
    reports_intercept : bool
        If false while `has_intercept` is true, the terms of the first factor include it.
    varying : ndarray
        The indices of the numeric columns that are not constant.
    valid_ranges : ValidRanges, optional
        Those of the columns that had outliers in training.
    """

    schema: Schema
    level_codes: LevelCodes
    has_intercept: bool
    reports_intercept: bool
    varying: IndexArray
    shift: FloatArray
    scale: FloatArray
    valid_ranges: ValidRanges | None = None

    @cached_property
    def groups(self) -> list[slice]:
        """The slopes among the parameters, and then the contrasts of each factor."""
        sizes = [len(self.varying), *(len(codes) - 1 for codes in self.level_codes)]
        return [slice(*s) for s in pairwise(accumulate(sizes, initial=int(self.has_intercept)))]

    @cached_property
    def constant_columns(self) -> IndexArray:
        return np.delete(np.arange(len(self.shift)), self.varying)

    @property
    def parameter_count(self) -> int:
        return int(self.groups[-1].stop)

    @cached_property
    def term_names(self) -> list[Hashable]:
        if not self.level_codes:
            return self.schema.columns
        levels = dict(zip(self.schema.factors, self.level_codes, strict=True))
        return [
            name
            for column in self.schema.columns
            for name in (
                [f"{column}={k}" for k in levels[column]] if column in levels else [column]
            )
        ]

    @cached_property
    def term_columns(self) -> list[Hashable]:
        """The input column of each term."""
        sizes = dict(zip(self.schema.factors, map(len, self.level_codes), strict=True))
        return [column for column in self.schema.columns for _ in range(sizes.get(column, 1))]

    @property
    def term_labels(self) -> Labels:
        return Labels(self.term_names if self.schema.has_names else None, self.schema.library)

    @cached_property
    def _needs_centering(self) -> bool:
        shift, scale = self.shift[self.varying], self.scale[self.varying]
        return bool((np.abs(shift) > MAX_UNCENTERED_RATIO * scale).any())

    def build_rows(self, tile: Tile) -> FloatArray:
        """Return the dense rows that map the parameters to the mean responses of `tile`."""
        rows, varying = np.ones((len(tile.indices), self.parameter_count)), self.varying
        values = tile.values if len(varying) == len(self.shift) else tile.values[:, varying]
        np.subtract(values, self.shift[varying], out=rows[:, self.groups[0]])
        rows[:, self.groups[0]] /= self.scale[varying]
        for group, codes in zip(self.groups[1:], tile.codes, strict=True):
            rows[:, group] = build_contrasts(group.stop - group.start + 1)[codes]
        return rows

    def sum_rows(self, tile: Tile, weights: FloatArray) -> FloatArray:
        """Return ``weights @ build_rows(tile)`` without forming the rows."""
        total = weights.sum()
        if self._needs_centering:
            sums = weights @ (tile.values - self.shift)
        else:
            sums = weights @ tile.values - total * self.shift
        parts = [
            np.full(int(self.has_intercept), total),
            sums[self.varying] / self.scale[self.varying],
        ]
        for levels, codes in zip(self.level_codes, tile.codes, strict=True):
            parts.append(project_on_contrasts(np.bincount(codes, weights, len(levels))))
        return np.concatenate(parts)

    def build_map(self, parameters: FloatArray) -> LinearMap:
        """Return the map of `parameters`, which have shape (p,) or (p, k)."""
        slopes = np.zeros((len(self.shift), *parameters.shape[1:]))
        slopes[self.varying] = (parameters[self.groups[0]].T / self.scale[self.varying]).T
        effects = tuple(expand_contrasts(parameters[group]) for group in self.groups[1:])
        level = parameters[: int(self.has_intercept)].sum(axis=0)
        return LinearMap(level, slopes, effects, self.shift, self._needs_centering)

    def resolve_columns(self, requested: Hashable | Iterable[Hashable]) -> list[Hashable]:
        """Return the columns that `unshrunk` names. A level stands for its whole factor."""
        names = [requested] if isinstance(requested, str | int | np.integer) else list(requested)  # type: ignore[arg-type]
        if not names:
            return []
        columns = dict(zip(self.term_names, self.term_columns, strict=True))
        columns |= {column: column for column in self.schema.columns}
        if unknown := [name for name in names if name not in columns]:
            available = format_list([*map(repr, self.schema.columns)], 20)
            raise InputError(
                Parameter("unshrunk"),
                f" names {unknown[0]!r}, but the columns are: {available or 'none'}.",
            )
        return list(dict.fromkeys(columns[name] for name in names))

    def find_parameters(self, columns: Iterable[Hashable]) -> list[int]:
        """Return the indices of the parameters of `columns`. A constant column has none."""
        indices: list[int] = []
        for column in columns:
            if column in self.schema.factors:
                group = self.groups[1 + self.schema.factors.index(column)]
                indices += range(group.start, group.stop)
            else:
                matches = np.flatnonzero(self.varying == self.schema.numeric.index(column))
                indices += (self.groups[0].start + matches).tolist()
        return sorted(indices)


@lru_cache(maxsize=8)
def build_contrasts(level_count: int) -> FloatArray:
    """Return orthonormal Helmert contrasts of shape (L + 1, L - 1), with a last row of zeros."""
    contrasts = expand_contrasts(np.eye(level_count - 1))
    contrasts.flags.writeable = False
    return contrasts


def expand_contrasts(parameters: FloatArray) -> FloatArray:
    """Return ``build_contrasts(L) @ parameters``, in time linear in the size of the result."""
    orders = np.arange(1.0, len(parameters) + 1)
    scaled = parameters.T / np.sqrt(orders * (orders + 1))
    effects = np.zeros((len(parameters) + 2, *parameters.shape[1:]))
    effects[:-2] = scaled.T[::-1].cumsum(axis=0)[::-1]
    effects[1:-1] -= (orders * scaled).T
    return effects


def project_on_contrasts(values: FloatArray) -> FloatArray:
    """Return ``values @ build_contrasts(L)[:-1]``, in time linear in the size of `values`."""
    orders = np.arange(1.0, values.shape[-1])
    sums = values[..., :-1].cumsum(axis=-1) - orders * values[..., 1:]
    return sums / np.sqrt(orders * (orders + 1))
