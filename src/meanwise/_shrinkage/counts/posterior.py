"""The posterior of proportions or rates under fitted conjugate priors."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from meanwise._math.mixtures import compute_softmax
from meanwise._shrinkage.counts.count_mixtures import CountMixtures
from meanwise._shrinkage.counts.fit import CountData, CountPrior
from meanwise._shrinkage.counts.rate_mixtures import Components, RateMixtures, refine_codes
from meanwise._shrinkage.likelihoods.count_family import CountFamily
from meanwise._typing import FloatArray, IndexArray, RowSelector

MIN_INFLATED_SHAPE = 0.5


@dataclass(frozen=True, eq=False)
class CountPosterior(RateMixtures):
    """Implements `Posterior`. The future observation is described by its trials or exposure."""

    priors: Sequence[CountPrior]
    covariate: FloatArray

    def build_predictive(self, future: FloatArray) -> CountMixtures:
        return CountMixtures(self, future)

    def build_new_unit(self, reference_indices: IndexArray, future_se: float) -> RateMixtures:
        assert not future_se
        zeros = np.zeros(len(reference_indices))
        data = CountData(zeros, zeros, self.covariate[reference_indices], zeros)
        weights, a, b = (
            f.reshape(-1, 1)
            for f in compute_components(self.family, self.priors, data, slice(None))
        )
        components = Components(weights / weights.sum(), a, b)
        return RateMixtures(
            self.family, np.zeros(1, np.intp), len(weights), components.select_units
        )


def build_count_posterior(
    family: CountFamily, priors: Sequence[CountPrior], data: CountData
) -> CountPosterior:
    component_count = sum(len(prior.weights) for prior in priors)
    build_components = partial(compute_components, family, priors, data)
    codes = refine_codes(np.zeros(len(data.events), np.intp), data.events, data.size)
    return CountPosterior(family, codes, component_count, build_components, priors, data.covariate)


def compute_components(
    family: CountFamily, priors: Sequence[CountPrior], data: CountData, rows: RowSelector
) -> Components:
    """Return the posterior components of the units `rows`."""
    events, size, covariate = (field[rows] for field in data[:3])
    bound, tables = family.inverse_max_rate, []
    for prior in priors:
        links, variances = prior.compute_links(covariate)
        a, b = family.build_shapes(links, variances)
        weights = prior.weights[:, None]
        if prior.is_mixture:
            log_weights = np.log(weights) + family.compute_log_marginal(events, size, a, b)
            weights = compute_softmax(log_weights)
        a, b = a + events, b + (size - bound * events)
        # The link has posterior variance 1 / a + 1 / b and shrinkage factor B = that / variance.
        # Dividing both shapes adds B^2 times the sampling variance of the prior's center.
        inflation = (
            1 + (1 / a + bound / b) * prior.compute_center_variances(covariate) / variances**2
        )
        max_inflation = np.maximum((np.minimum(a, b) if bound else a) / MIN_INFLATED_SHAPE, 1)
        inflation = np.minimum(inflation, max_inflation)
        tables.append(
            np.broadcast_arrays(prior.model_weight * weights, a / inflation, b / inflation)
        )
    return Components(*map(np.concatenate, zip(*tables, strict=True)))
