"""Tests and corrections that span several comparisons."""

import numpy as np
from scipy import special

from meanwise._experiments.contrast import Contrast
from meanwise._experiments.sequential import MIN_PVALUE
from meanwise._typing import FloatArray, IndexArray

CORRECTIONS = {"holm": "Holm's method", "bh": "the method of Benjamini and Hochberg"}
GRID_SIZE = 17
GRID_REFINEMENT_COUNT = 6


def adjust_pvalues(pvalues: FloatArray, correction: str) -> FloatArray:
    """Return Holm's step-down or Benjamini and Hochberg's step-up p-values. NaN is not a test.

    >>> adjust_pvalues(np.array([0.04, 0.01, np.nan, 0.03]), "holm")
    array([0.06, 0.03,  nan, 0.06])
    """
    if len(pvalues) == 1:
        return pvalues
    order = np.argsort(pvalues)[: np.count_nonzero(~np.isnan(pvalues))]
    ascending, ranks = pvalues[order], np.arange(1, len(order) + 1)
    adjusted = np.full_like(pvalues, np.nan)
    if correction == "holm":
        adjusted[order] = np.maximum.accumulate(ascending * ranks[::-1])
    else:
        adjusted[order] = np.minimum.accumulate((ascending * len(order) / ranks)[::-1])[::-1]
    return np.minimum(adjusted, 1)


def compute_heterogeneity_pvalues(
    segments: Contrast, families: IndexArray, family_count: int
) -> FloatArray:
    """Test whether one difference fits all comparisons that have the same value in `families`.

    The statistic is the minimum over that difference of the sum of squared normal scores. A family
    with fewer than two informative comparisons gets NaN.
    """
    is_informative = np.isfinite(segments.stderr) & np.isfinite(segments.estimate)
    informative, estimates = families[is_informative], segments.estimate[is_informative]
    low, high = np.full((2, family_count), np.nan)
    np.fmin.at(low, informative, estimates)
    np.fmax.at(high, informative, estimates)
    columns = np.arange(family_count)
    for _ in range(GRID_REFINEMENT_COUNT):
        grid = low + np.linspace(0, 1, GRID_SIZE)[:, None] * (high - low)
        sides = segments.compute_side_pvalues(np.nan_to_num(grid[:, families]), "two-sided")
        squares = special.ndtri(sides.clip(MIN_PVALUE, 0.5))[:, is_informative] ** 2
        statistic = np.array([np.bincount(informative, row, family_count) for row in squares])
        best = statistic.argmin(0)
        low, high = (grid[(best + step).clip(0, GRID_SIZE - 1), columns] for step in (-1, 1))
    df = np.bincount(informative, minlength=family_count) - 1
    return np.where(df > 0, special.chdtrc(np.maximum(df, 1), statistic.min(0)), np.nan)
