"""The test of the arms' sizes against the planned allocation."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
from scipy import special

from meanwise._errors import InputError, Parameter, format_list
from meanwise._experiments.control import find_arm_index
from meanwise._experiments.options import Allocation
from meanwise._typing import FloatArray

SRM_ALPHA = 0.001
# The total weight of the Dirichlet prior in the sequential test.
PRIOR_CONCENTRATION = 1000.0


def match_allocation(
    allocation: Allocation, arms: Sequence[Hashable], counts: Sequence[int]
) -> tuple[FloatArray, FloatArray]:
    """Return the unit counts and the planned shares. The control is the last of `arms`.

    An arm of `allocation` that has no units gets the count 0.
    """
    if not isinstance(allocation, Mapping):
        if len(arms) != 2:
            raise InputError(
                Parameter("allocation"),
                f" has two shares, but there are {len(arms):,} arms. Name each arm's share.",
            )
        return np.array(counts, np.float64), np.divide(allocation, sum(allocation))
    planned, observed = list(allocation), np.zeros(len(allocation))
    for arm, count in zip(arms, counts, strict=True):
        if (index := find_arm_index(planned, arm)) is None:
            raise InputError(
                Parameter("allocation"),
                f" names {format_list([*map(repr, planned)])}, but not the arm {arm!r}. Add its "
                "share.",
            )
        observed[index] += count
    shares = np.array(list(allocation.values()))
    return observed, shares / shares.sum()


def compute_srm_pvalue(counts: FloatArray, shares: FloatArray, *, is_sequential: bool) -> float:
    """Return Pearson's p-value, or the reciprocal of a Dirichlet-multinomial likelihood ratio."""
    total = counts.sum()
    if not is_sequential:
        expected = total * shares
        return float(special.chdtrc(len(shares) - 1, ((counts - expected) ** 2 / expected).sum()))
    prior = PRIOR_CONCENTRATION * shares
    terms = special.gammaln(prior + counts) - special.gammaln(prior) - counts * np.log(shares)
    normalizer = special.gammaln(PRIOR_CONCENTRATION) - special.gammaln(PRIOR_CONCENTRATION + total)
    return float(np.exp(-max(terms.sum() + normalizer, 0)))
