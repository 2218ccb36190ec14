"""The results of `shrink_proportions` and `shrink_rates`."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from meanwise._data.alignment import broadcast_per_unit
from meanwise._errors import format_count
from meanwise._report.report import Report
from meanwise._shrinkage.counts.validation import validate_counts
from meanwise._shrinkage.distribution import ScaledDistribution
from meanwise._shrinkage.guarantees.rules import assess_estimated_prior
from meanwise._shrinkage.likelihoods.noise import Noise
from meanwise._shrinkage.predictive import Predictive, PredictiveSummary
from meanwise._shrinkage.summary import PosteriorSummary, select_reference_units
from meanwise._shrinkage.text import build_league_report
from meanwise._typing import FloatArray
from meanwise._validation import validate_positive

ESTIMATED_PRIOR_REASON = "the prior was fitted to the data."


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CountPredictive(PredictiveSummary):
    """The distribution of each unit's future count. Arguments have shape (p,) or (..., p).

    Examples
    --------
    >>> import meanwise as mw
    >>> forecast = mw.shrink_proportions([1, 4, 9], [10, 20, 30]).predict_counts(5)
    >>> np.exp(forecast.logpmf(np.arange(6)[:, None])).sum(axis=0).round(9)
    array([1., 1., 1.])
    """

    def logpmf(self, y: object) -> Any:
        """Return the log probability of each unit's count."""
        return self._compute_marginal_log_density(y)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CountShrinkage(PosteriorSummary):
    """Shrunk proportions or rates, and their posterior.

    Attributes
    ----------
    estimate, sd : array of shape (p,)
        Posterior mean and standard deviation.
    raw : array of shape (p,)
        Successes over trials, or events over exposure. NaN for a unit with no data.
    mixture_weight : float
        The weight, from 0 to 1, of the estimated mixture priors.
    """

    _events: FloatArray
    _sizes: FloatArray
    _is_binomial: bool

    def predict_counts(self, size: object) -> CountPredictive:
        """Return the distribution of each unit's count in `size` further trials or exposure."""
        distribution, labels = self._distribution, self._distribution.labels
        sizes = broadcast_per_unit("size", size, self._input_labels, distribution.size)
        validate_counts("size", sizes, labels, is_integer=self._is_binomial)
        counts = distribution.working.build_predictive(sizes * distribution.scale_factor)
        noun = "successes" if self._is_binomial else "events"
        return CountPredictive(
            _distribution=ScaledDistribution(counts, labels),
            _title=f"Distribution of the future {noun} of {format_count(len(sizes), 'unit')}",
            _key_name="unit",
            _value_name=noun,
            _assess=partial(assess_estimated_prior, ESTIMATED_PRIOR_REASON, Noise(np.empty(0))),
            _is_count=True,
        )

    def predict_new_unit(self, *, counts: float | None = None) -> Predictive:
        """Return the distribution of the true value of a unit without data, with scalar methods.

        The prior can depend on a unit's size. The new unit gets that of the fitted unit whose
        trials or exposure are nearest to `counts`, or by default that of a random fitted unit.
        """
        size = None if counts is None else validate_positive("counts", counts)
        return self._predict_new_unit(select_reference_units(self._sizes, size), 0.0)

    def build_report(self, confidence_level: float = 0.95) -> Report:
        names = ("successes", "trials") if self._is_binomial else ("events", "exposure")
        columns = dict(zip(names, (self._events, self._sizes), strict=True))
        return build_league_report(
            self._distribution,
            self._description,
            leading_columns={**columns, "raw": self._raw, "estimate": self._estimate},
            trailing_columns={},
            confidence_level=confidence_level,
            facts={"mixture_weight": self.mixture_weight},
            guarantee=self.guarantee,
        )
