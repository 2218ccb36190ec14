"""The posterior of a two-level normal model.

A child's mean is ``center + parent effect + child effect``, and is observed with known noise. The
center and the standard deviations of both effects have flat priors. Given the two deviations the
model is linear, so each node of their grid takes one pass up the tree and one down.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from meanwise._shrinkage.finite_mixture import StudentMixture, validate_independent
from meanwise._shrinkage.likelihoods.noise import Noise
from meanwise._typing import FloatArray, IndexArray

GRID_SIZE = 16
GRID_FRACTIONS = np.linspace(0, 1, GRID_SIZE)
# Each grid spans the nodes of the previous one within this many nats of the best.
LOG_WEIGHT_RANGE = 8.0
MAX_REFINEMENTS = 3
# The nodes of least weight are dropped, to at most this many values or this many nodes.
MAX_NODE_VALUES, MIN_NODE_COUNT = 2**20, 8


class Nodes(NamedTuple):
    """The model at K pairs of variances. Arrays have shape (K, 1) or (K, parents).

    `parent_means` and `parent_noise` are the estimates of the parents from their children alone.
    """

    child_variance: FloatArray
    parent_variance: FloatArray
    center: FloatArray
    center_variance: FloatArray
    parent_means: FloatArray
    parent_noise: FloatArray

    def compute_parent_moments(
        self, center: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the parents' posterior means and variances given `center`, and its weight."""
        complement = self.parent_noise / (self.parent_noise + self.parent_variance)
        mean = self.parent_means - complement * (self.parent_means - center)
        return mean, complement * self.parent_variance, complement


class Tree(NamedTuple):
    """Each child's observed mean, its noise variance, and the index of its parent."""

    means: FloatArray
    noise: FloatArray
    parents: IndexArray


@dataclass(frozen=True, eq=False, kw_only=True)
class NestedPosterior(StudentMixture):
    """The children's means, plus noise of `future_variance`. Draws share their parents' effects."""

    tree: Tree
    nodes: Nodes
    future_variance: FloatArray | float = 0.0
    shifts: FloatArray | float = 0.0

    def shift_means(self, shifts: FloatArray) -> "NestedPosterior":
        return replace(self, centers=self.centers + shifts, shifts=self.shifts + shifts)

    def draw_samples(self, sample_count: int, rng: np.random.Generator) -> FloatArray:
        indices = rng.choice(len(self.weights), sample_count, p=self.weights)
        nodes, (means, noise, parents) = Nodes._make(f[indices] for f in self.nodes), self.tree
        center = rng.normal(nodes.center, np.sqrt(nodes.center_variance))
        parent_mean, parent_variance, _ = nodes.compute_parent_moments(center)
        targets = rng.normal(parent_mean, np.sqrt(parent_variance))[:, parents]
        complement = noise / (noise + nodes.child_variance)
        variance = complement * nodes.child_variance + self.future_variance
        return rng.normal(self.shifts + means - complement * (means - targets), np.sqrt(variance))

    def compute_joint_log_density(self, points: FloatArray) -> FloatArray:
        """Integrate over the parents and the center by two rank-one updates per node."""
        nodes, (_, noise, parents) = self.nodes, self.tree
        complement = noise / (noise + nodes.child_variance)
        variance = complement * nodes.child_variance + self.future_variance
        _, parent_variance, parent_complement = nodes.compute_parent_moments(nodes.center)
        precision = _sum_by_parent(complement * complement / variance, parents)
        gain = 1 + parent_variance * precision
        center_precision = (parent_complement**2 * precision / gain).sum(axis=1)
        center_gain = 1 + nodes.center_variance[:, 0] * center_precision
        constant = np.log(2 * np.pi * variance).sum(axis=1) + np.log(gain).sum(axis=1)
        constant += np.log(center_gain) - 2 * np.log(self.weights)
        log_densities = np.empty(len(points))
        for index, point in enumerate(points):
            residuals = point - self.centers
            scores = _sum_by_parent(complement * residuals / variance, parents)
            center_score = (parent_complement * scores / gain).sum(axis=1)
            quadratic = (residuals * residuals / variance).sum(axis=1)
            quadratic -= (parent_variance * scores * scores / gain).sum(axis=1)
            quadratic -= nodes.center_variance[:, 0] * center_score**2 / center_gain
            log_densities[index] = np.logaddexp.reduce(-0.5 * (quadratic + constant))
        return log_densities

    def build_predictive(self, future: Noise) -> "NestedPosterior":
        variance = validate_independent(future) ** 2
        return replace(
            self, squared_scales=self.squared_scales + variance, future_variance=variance
        )

    def build_new_unit(self, reference_indices: IndexArray, future_se: float) -> StudentMixture:
        """Return the distribution of a new child of a new parent."""
        nodes = self.nodes
        variance = nodes.center_variance + nodes.parent_variance + nodes.child_variance
        return StudentMixture(self.weights, nodes.center, variance + future_se**2)


def fit_nested_posterior(tree: Tree) -> NestedPosterior:
    """Return the posterior. The parents are numbered from 0, and their children are consecutive."""
    means, noise, parents = tree
    bounds = 0.1 / np.sqrt((1 / noise).sum()), 10 * max(np.ptp(means), np.sqrt(noise.max()))
    limits = np.log([bounds, bounds])
    for refinement in range(MAX_REFINEMENTS + 1):
        axes = limits[:, :1] + (limits[:, 1:] - limits[:, :1]) * GRID_FRACTIONS
        nodes, log_weights = _fit_nodes(tree, axes)
        is_retained = log_weights > log_weights.max() - LOG_WEIGHT_RANGE
        spans = np.array([np.flatnonzero(is_retained.any(axis))[[0, -1]] for axis in (1, 0)])
        if refinement and (spans[:, 1] - spans[:, 0]).min() >= GRID_SIZE // 4:
            break
        limits = axes[[[0], [1]], np.add(spans, [-1, 1]).clip(0, GRID_SIZE - 1)]
    node_count = min(is_retained.sum(), max(MAX_NODE_VALUES // len(means), MIN_NODE_COUNT))
    retained = np.argsort(-log_weights.ravel())[:node_count]
    weights = np.exp(log_weights.ravel()[retained] - log_weights.max())
    # A field has length 1 on the axis of a deviation that it does not depend on.
    rows, columns = np.divmod(retained, GRID_SIZE)
    nodes = Nodes._make(field[rows % len(field), columns % field.shape[1]] for field in nodes)
    target, target_variance, parent_complement = nodes.compute_parent_moments(nodes.center)
    target_variance += parent_complement**2 * nodes.center_variance
    complement = noise / (noise + nodes.child_variance)
    return NestedPosterior(
        weights / weights.sum(),
        means - complement * (means - target[:, parents]),
        complement * (nodes.child_variance + complement * target_variance[:, parents]),
        tree=tree,
        nodes=nodes,
    )


def _sum_by_parent(values: FloatArray, parents: IndexArray) -> FloatArray:
    return np.add.reduceat(values, np.searchsorted(parents, np.arange(parents[-1] + 1)), axis=-1)


def _fit_nodes(tree: Tree, log_sds: FloatArray) -> tuple[Nodes, FloatArray]:
    """Return nodes and log weights, whose first two axes are the child's and the parent's sd."""
    means, noise, parents = tree
    child_variance = np.exp(2 * log_sds[0])[:, None, None]
    parent_variance = np.exp(2 * log_sds[1])[None, :, None]
    precision = 1 / (noise + child_variance)
    parent_noise = 1 / _sum_by_parent(precision, parents)
    parent_means = _sum_by_parent(precision * means, parents) * parent_noise
    parent_precision = 1 / (parent_noise + parent_variance)
    center_variance = 1 / parent_precision.sum(axis=2, keepdims=True)
    center = (parent_precision * parent_means).sum(axis=2, keepdims=True) * center_variance
    deviance = (
        (precision * (means - parent_means[..., parents]) ** 2 - np.log(precision)).sum(axis=2)
        + (parent_precision * (parent_means - center) ** 2 - np.log(parent_precision)).sum(axis=2)
        - np.log(parent_noise).sum(axis=2)
        - np.log(center_variance[..., 0])
    )
    nodes = Nodes(
        child_variance, parent_variance, center, center_variance, parent_means, parent_noise
    )
    return nodes, log_sds[0][:, None] + log_sds[1] - 0.5 * deviance
