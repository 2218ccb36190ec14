"""The marginal distribution of each quantity: a mixture over the nodes of the quadrature."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import batched

import numpy as np

from meanwise._math import distributions
from meanwise._math.gauss_rule import iter_gauss_rules
from meanwise._math.mixtures import Mixtures
from meanwise._math.slices import iter_row_slices
from meanwise._shrinkage.likelihoods.noise import Noise
from meanwise._shrinkage.scale_mixture.component import Component, Model, Rule, merge_rules
from meanwise._typing import BoolArray, FloatArray, IndexArray, RowSelector

MAX_FULL_RULE_ROWS = 100
MAX_TIGHT_TOLERANCE_ROWS = 5000
TIGHT_TOLERANCE, MEDIUM_TOLERANCE, LOOSE_TOLERANCE = 1e-12, 1e-9, 1e-6  # Errors in probability.
FAR_TAIL = 1e-4
MIN_FULL_RULE_WEIGHT = 1e-24
NEGLIGIBLE_NODE_COUNT = 100  # The nodes that a short rule omits weigh less than the tolerance.
ORDERS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32, 48, 64)
ORDERS_PER_BATCH = 4
PROBE_ROW_COUNT = 12
PROBE_POINTS = np.array([-4.0, -2.0, -0.7, 0.7, 2.0, 4.0])


def _build_rule(model: Model, scale: FloatArray, weights: FloatArray) -> Rule:
    return Rule(model, scale, weights, model.evidence.evaluate_scales(scale))


def _build_node_pair(rule: Rule) -> Rule:
    """Return the nodes at one standard deviation of log s on either side of its mean."""
    shares, logs = rule.weights / rule.weights.sum(), np.log(rule.scale)
    mean = shares @ logs
    sd = math.sqrt(shares @ np.square(logs - mean))
    return _build_rule(rule.model, np.exp([mean - sd, mean + sd]), np.ones(2))


def _select_nodes(rules: Iterable[Rule], min_weight: float) -> list[Rule]:
    selected = (rule.select_nodes(np.flatnonzero(rule.weights > min_weight)) for rule in rules)
    return [rule for rule in selected if len(rule.weights)]


class Marginals:
    """Distribution functions, densities and quantiles of the quantities or their next observation.

    With many rows, each component's hundreds of nodes are replaced by the shortest Gaussian rule
    that matches them on the most sensitive rows. Far tails use every node. Probabilities are
    accurate to about 1e-12; with several components to 1e-9, or to 1e-6 if there are many rows.
    """

    def __init__(
        self, components: Sequence[Component], rules: list[Rule], future: Noise | None
    ) -> None:
        self.components, self.future, self.size = components, future, components[0].model.size
        self._rules = rules
        self.tolerance = TIGHT_TOLERANCE
        if len(components) > 1:
            is_large = self.size > MAX_TIGHT_TOLERANCE_ROWS
            self.tolerance = LOOSE_TOLERANCE if is_large else MEDIUM_TOLERANCE

    @property
    def node_count(self) -> int:
        return sum(len(rule.scale) for rule in self._short_rules)

    def build_mixtures(self, rows: slice) -> Mixtures:
        """Return the mixtures of `rows` under the short rules. A scale may be 0 or infinite."""
        mixtures, is_degenerate, degenerate_scale = self._build_mixtures(self._short_rules, rows)
        mixtures.scale[:, is_degenerate] = degenerate_scale
        return mixtures

    def cdf(self, y: FloatArray, *, upper: bool = False) -> FloatArray:
        def evaluate_degenerate(
            center: FloatArray, scale: FloatArray, values: FloatArray
        ) -> FloatArray:
            return np.where(scale == 0, (values < center) if upper else (values >= center), 0.5)

        def is_far_tail(result: FloatArray, mixtures: Mixtures) -> BoolArray:
            return (
                result < FAR_TAIL
                if self.tolerance < LOOSE_TOLERANCE
                else np.zeros(len(result), bool)
            )

        return self._evaluate_mixtures(
            y,
            lambda mixtures, values: mixtures.cdf(values, upper=upper),
            evaluate_degenerate,
            is_far_tail,
        )

    def logpdf(self, y: FloatArray) -> FloatArray:
        def evaluate_degenerate(
            center: FloatArray, scale: FloatArray, values: FloatArray
        ) -> FloatArray:
            return np.where((scale == 0) & (values == center), math.inf, -math.inf)

        def is_far_tail(result: FloatArray, mixtures: Mixtures) -> BoolArray:
            return result + np.log(mixtures.weights @ mixtures.scale) < math.log(FAR_TAIL)

        return self._evaluate_mixtures(y, Mixtures.logpdf, evaluate_degenerate, is_far_tail)

    def ppf(self, q: FloatArray) -> FloatArray:
        def evaluate_degenerate(
            center: FloatArray, scale: FloatArray, values: FloatArray
        ) -> FloatArray:
            return np.where(
                (scale == 0) | (values == 0.5), center, np.copysign(math.inf, values - 0.5)
            )

        has_far_tail = np.minimum(q, 1 - q).min(initial=1) < FAR_TAIL
        return self._evaluate_mixtures(
            q,
            lambda m, levels: m.ppf(levels, self.tolerance),
            evaluate_degenerate,
            None,
            self._full_rules if has_far_tail else self._short_rules,
        )

    def _evaluate_mixtures(
        self,
        points: FloatArray,
        function: Callable[[Mixtures, FloatArray], FloatArray],
        evaluate_degenerate: Callable[[FloatArray, FloatArray, FloatArray], FloatArray],
        is_far_tail: Callable[[FloatArray, Mixtures], BoolArray] | None,
        rules: list[Rule] | None = None,
    ) -> FloatArray:
        """Apply `function` to points of shape (batch, size), a block at a time."""
        rules = rules or self._short_rules
        results, needs_full_rule = np.empty(points.shape), np.zeros(points.shape, dtype=bool)
        for rows in self._iter_blocks(self.size, rules):
            mixtures, is_degenerate, degenerate_scale = self._build_mixtures(rules, rows)
            count = mixtures.center.shape[1]
            for batch in iter_row_slices(len(points), 2 * mixtures.center.size):
                values = points[batch, rows]
                repeated = mixtures.tile(len(values))
                result = function(repeated, values.ravel())
                if is_far_tail is not None:
                    needs_full_rule[batch, rows] = (
                        is_far_tail(result, repeated).reshape(-1, count) & ~is_degenerate
                    )
                result = result.reshape(-1, count)
                if is_degenerate.any():
                    result[:, is_degenerate] = evaluate_degenerate(
                        mixtures.center[0, is_degenerate],
                        degenerate_scale,
                        values[:, is_degenerate],
                    )
                results[batch, rows] = result
        members, units = np.nonzero(needs_full_rule)
        for block in self._iter_blocks(len(units), self._full_rules) if len(units) else ():
            where = members[block], units[block]
            results[where] = function(
                self._build_mixtures(self._full_rules, units[block])[0], points[where]
            )
        return results

    @staticmethod
    def _iter_blocks(size: int, rules: list[Rule]) -> Iterator[slice]:
        width = sum(len(rule.scale) for rule in rules)
        return iter_row_slices(size, max(2 * min(width, 256), len(rules[0].fit.shrinkage_factors)))

    def _build_mixtures(
        self, rules: list[Rule], rows: RowSelector
    ) -> tuple[Mixtures, BoolArray, FloatArray]:
        """Return the mixtures of `rows`, which have a scale of 0 or infinity, and those scales."""
        centers, variances, runs = [], [], list[tuple[slice, float]]()
        for model, scale, _, fit in rules:
            center, variance = model.compute_conditional_moments(scale, fit, rows)
            if self.future is not None:
                variance = variance + self.future.se[rows] ** 2
            if model.evidence.noise_power is not None:
                variance = variance * np.reshape(
                    model.evidence.compute_noise_variance(fit), (-1, 1)
                )
            centers.append(center)
            variances.append(variance)
            start = stop = runs[-1][0].stop if runs else 0
            if runs and runs[-1][1] == model.evidence.df:
                start = runs.pop()[0].start
            runs.append((slice(start, stop + len(scale)), model.evidence.df))
        scales = np.sqrt(np.concatenate(variances))
        is_degenerate = (scales[-1] == 0) | (scales[-1] == math.inf)
        degenerate_scale = scales[-1, is_degenerate]
        scales[:, is_degenerate] = 1
        weights = np.concatenate([rule.weights for rule in rules])
        mixtures = Mixtures(np.concatenate(centers), scales, weights / weights.sum(), runs)
        return mixtures, is_degenerate, degenerate_scale

    @cached_property
    def _full_rules(self) -> list[Rule]:
        return _select_nodes(self._rules, MIN_FULL_RULE_WEIGHT)

    @cached_property
    def _short_rules(self) -> list[Rule]:
        if self.size <= MAX_FULL_RULE_ROWS:
            return _select_nodes(self._rules, self.tolerance / NEGLIGIBLE_NODE_COUNT)
        rules = (each.rule for each in self.components if each.weight > self.tolerance / 100)
        full_rules = _select_nodes(rules, MIN_FULL_RULE_WEIGHT)
        if all(len(rule.scale) == 1 for rule in full_rules):
            return full_rules
        rows = self._find_sensitive_rows(list(map(_build_node_pair, full_rules)))
        return merge_rules(self._shorten_rule(rule, rows) for rule in full_rules)

    def _shorten_rule(self, full: Rule, rows: IndexArray) -> Rule:
        """Return the shortest Gaussian rule that matches `full` on `rows`."""
        weight = full.weights.sum()
        # Distributions given s are smooth in sqrt(s) near 0, and in log s far above its mean.
        geometric_mean = math.exp(full.weights @ np.log(full.scale) / weight)
        points = np.arcsinh(2 * np.sqrt(full.scale / geometric_mean))

        def compute_probabilities(mixtures: Mixtures) -> FloatArray:
            """Return the cdf of each node at `values`, with the nodes on axis 1."""
            z = (values - mixtures.center) / mixtures.scale
            return distributions.cdf(z, full.model.evidence.df)

        mixtures = self._build_mixtures([full], rows)[0]
        values = mixtures.weights @ mixtures.center
        values = values + PROBE_POINTS[:, None, None] * (mixtures.weights @ mixtures.scale)
        expected = mixtures.weights @ compute_probabilities(mixtures)
        gauss_rules = iter_gauss_rules(points, full.weights / weight, ORDERS)
        for batch in batched(gauss_rules, ORDERS_PER_BATCH):
            abscissae, shares = map(np.concatenate, zip(*batch, strict=True))
            scale = geometric_mean * np.sinh(abscissae) ** 2 / 4
            rule = _build_rule(full.model, scale, weight * shares)
            probabilities = compute_probabilities(self._build_mixtures([rule], rows)[0])
            nodes = slice(0, 0)
            for _, weights in batch:
                nodes = slice(nodes.stop, nodes.stop + len(weights))
                allowed = TIGHT_TOLERANCE if len(weights) < 4 and weight > 0.01 else self.tolerance
                if weight * np.abs(weights @ probabilities[:, nodes] - expected).max() < allowed:
                    return rule.select_nodes(nodes)
        return full

    def _find_sensitive_rows(self, pairs: list[Rule]) -> IndexArray:
        """Return the rows that change most within each of `pairs`, and a strided sample."""
        rules, maxima, indices = merge_rules(pairs), [], []
        for rows in self._iter_blocks(self.size, rules):
            mixtures = self._build_mixtures(rules, rows)[0]
            shifts = np.abs(mixtures.center[1::2] - mixtures.center[::2])
            changes = np.array([shifts, mixtures.scale[1::2]]) / mixtures.scale[::2]
            maxima.append(changes.max(axis=2).ravel())
            indices.append(rows.start + changes.argmax(axis=2).ravel())
        extremes = np.array(indices)[np.argmax(maxima, axis=0), np.arange(2 * len(pairs))]
        return np.union1d(extremes, np.linspace(0, self.size - 1, PROBE_ROW_COUNT).astype(np.intp))
