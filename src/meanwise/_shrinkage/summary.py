"""The methods that every league table has, written against the `Posterior` interface."""

__lazy_modules__ = ["meanwise._shrinkage.plot"]

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from meanwise._data import alignment
from meanwise._data.labels import Labels
from meanwise._errors import InputError, Parameter
from meanwise._math.slices import iter_row_slices
from meanwise._report.report import Interval, Result
from meanwise._shrinkage.distribution import SampleShape, ScaledDistribution
from meanwise._shrinkage.guarantees.rules import Guarantee, assess_estimated_prior
from meanwise._shrinkage.interfaces import Posterior
from meanwise._shrinkage.likelihoods.noise import Noise
from meanwise._shrinkage.plot import plot_arrows, plot_league_table, plot_prior
from meanwise._shrinkage.predictive import Predictive
from meanwise._shrinkage.text import Description
from meanwise._typing import FloatArray, IndexArray, Seed
from meanwise._validation import validate_choice, validate_count, validate_probability, validate_rng

if TYPE_CHECKING:
    from matplotlib.axes import Axes

REFERENCE_UNIT_COUNT = 32


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PosteriorSummary(Result):
    """Base of `Shrinkage` and `CountShrinkage`. Public fields are copies, which no method reads."""

    estimate: Any
    sd: Any
    raw: Any
    mixture_weight: float
    _distribution: ScaledDistribution[Posterior]
    _input_labels: Labels
    _estimate: FloatArray
    _raw: FloatArray
    _se: FloatArray
    _assess: Callable[[Noise | None], Guarantee]
    _description: Description

    @cached_property
    def guarantee(self) -> Guarantee:
        """What is proved about `estimate`."""
        return self._assess(None)

    def prob_above(self, threshold: object) -> Any:
        """Return the posterior probability that each true value is above `threshold`."""
        distribution, labels = self._distribution, self._distribution.labels
        points = alignment.broadcast_per_unit("threshold", threshold, labels, distribution.size)
        points = alignment.validate_finite("threshold", points)[None]
        return labels.wrap_values(distribution.compute_cdf(points, upper=True)[0])

    def interval(self, confidence_level: float = 0.95) -> Interval:
        """Return equal-tailed posterior intervals. They cover on average over the units."""
        return self._distribution.compute_interval(confidence_level)

    def rvs(self, size: SampleShape = None, rng: Seed = None) -> FloatArray:
        """Return joint draws of the true values, of shape (size, p)."""
        return self._distribution.draw_samples(size, rng)

    def rank_interval(
        self, confidence_level: float = 0.95, *, draws: int = 1000, rng: Seed = 0
    ) -> Interval:
        """Return posterior intervals for each unit's rank, from draws. The largest has rank 1."""
        tail = (1 - validate_probability("confidence_level", confidence_level)) / 2
        size = self._distribution.size
        ranks = np.empty((validate_count("draws", draws), size), dtype=np.int32)
        for block, values in self._iter_draws(len(ranks), rng):
            np.put_along_axis(ranks[block], np.argsort(-values), np.arange(1, size + 1), axis=1)
        ranks.sort(axis=0)
        indices = np.quantile(np.arange(len(ranks)), [tail, 1 - tail], method="inverted_cdf")
        bounds = ranks[indices.astype(np.intp)]
        return Interval(*map(self._distribution.labels.wrap_values, bounds))

    def estimate_top_probability(self, k: int, *, draws: int = 1000, rng: Seed = 0) -> Any:
        """Estimate from draws the probability that each true value is among the `k` largest.

        The probabilities sum to `k`. Each has a standard error of at most ``0.5 / sqrt(draws)``.
        """
        size, k, draws = (
            self._distribution.size,
            validate_count("k", k),
            validate_count("draws", draws),
        )
        if k > size:
            raise InputError(Parameter("k"), f" must be at most the {size:,} units, not {k:,}.")
        totals = np.zeros(size)
        for _, values in self._iter_draws(draws, rng):
            cutoff = np.partition(values, size - k, axis=1)[:, size - k, None]
            is_above, is_tied = values > cutoff, values == cutoff
            tie_weight = (k - is_above.sum(axis=1)) / is_tied.sum(axis=1)
            totals += is_above.sum(axis=0) + tie_weight @ is_tied
        return self._distribution.labels.wrap_values(totals / draws)

    def _iter_draws(self, draw_count: int, rng: Seed) -> Iterator[tuple[slice, FloatArray]]:
        posterior, generator = self._distribution.working, validate_rng(rng)
        for block in iter_row_slices(draw_count, posterior.size // 64):
            yield block, posterior.draw_samples(block.stop - block.start, generator)

    def _predict_new_unit(self, reference_indices: IndexArray, se: float) -> Predictive:
        scale_factor, origin = self._distribution.scale_factor, self._distribution.origin
        new_unit = self._distribution.working.build_new_unit(reference_indices, se / scale_factor)
        reason = "a new unit is assumed to come from the prior that was fitted to these units."
        return Predictive(
            _distribution=ScaledDistribution(new_unit, Labels(shape=()), scale_factor, origin),
            _title=f"Distribution of a new unit's {'estimate' if se else 'true value'}",
            _key_name="unit",
            _value_name=self._description.value_name,
            _assess=partial(assess_estimated_prior, reason, Noise(np.array([se]))),
        )

    def plot(
        self, kind: str = "forest", *, confidence_level: float = 0.95, ax: "Axes | None" = None
    ) -> "Axes":
        """Draw the result, and return the axes.

        `kind` is "forest" for ranked intervals, "arrows" for the moves from raw to shrunk, or
        "prior" for the fitted distribution of the true values over a histogram of the raw ones.
        """
        validate_choice("kind", kind, ("forest", "arrows", "prior"))
        title, value_name = self._description.title, self._description.value_name
        key_name = self._description.key_name
        if kind == "prior":
            new_unit = self._predict_new_unit(select_reference_units(self._se, None), 0.0)
            return plot_prior(self._raw, new_unit._distribution, value_name=value_name, ax=ax)
        names = self._distribution.labels.get_names_or_indices(self._distribution.size)
        values = names, self._raw, self._estimate
        if kind == "arrows":
            return plot_arrows(
                *values, self._se, title=title, value_name=value_name, key_name=key_name, ax=ax
            )
        bounds = self._distribution.compute_interval_bounds(confidence_level)
        return plot_league_table(
            *values,
            bounds,
            confidence_level,
            title=title,
            value_name=value_name,
            key_name=key_name,
            ax=ax,
        )


def rename_axes[R: PosteriorSummary](result: R, *, key_name: str, value_name: str) -> R:
    """Return a copy of `result` whose plots have these axis labels."""
    description = replace(result._description, key_name=key_name, value_name=value_name)
    return replace(result, _description=description)


def select_reference_units(sizes: FloatArray, new_size: float | None) -> IndexArray:
    """Return the units whose prior a new unit takes.

    `sizes` are standard errors or counts. With `new_size`, the result is the units nearest to it in
    ratio; without, units at evenly spaced quantiles of `sizes`.
    """
    indices = np.flatnonzero((sizes > 0) & (sizes < np.inf))
    if len(indices) and new_size is not None:
        distances = np.abs(np.log(sizes[indices]) - np.log(new_size))
        indices = indices[distances == distances.min()]
    if len(indices) <= REFERENCE_UNIT_COUNT:
        return indices if len(indices) else np.arange(1)
    ranks = (np.arange(REFERENCE_UNIT_COUNT) + 0.5) * len(indices) / REFERENCE_UNIT_COUNT
    return indices[np.argsort(sizes[indices], kind="stable")[ranks.astype(np.intp)]]
