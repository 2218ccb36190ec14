"""Empirical Bayes estimates of the prior scales of the slopes and of each factor's effects."""

__lazy_modules__ = ["scipy.linalg"]

from collections.abc import Sequence

import numpy as np
from scipy.linalg import lapack

from meanwise._regression.summary import Summary
from meanwise._typing import FloatArray

MAX_ITERATION_COUNT = 12
LOG_TOLERANCE = 0.1
# Limits the prior variance, in squared standard errors, so that the Cholesky factor exists.
MAX_SIGNAL_TO_NOISE = 1e9


def estimate_prior_scales(
    summary: Summary, flat: Sequence[int], *, is_sigma_known: bool
) -> FloatArray:
    """Return the prior sd of each parameter over that of the noise, and 0 for the `flat` ones.

    The slopes share one scale, and so do the contrasts of each factor. They follow MacKay's
    fixed-point iteration for the marginal likelihood. One pseudo-coefficient of one standard error
    keeps a scale above 0.
    """
    is_flat = np.isin(np.arange(summary.design.parameter_count), flat)
    codes = np.zeros(len(is_flat), np.intp)
    for code, group in enumerate(summary.design.groups):
        codes[group] = code
    _, codes = np.unique(codes[~is_flat], return_inverse=True)
    scales = np.zeros(len(is_flat))
    if not len(codes) or not codes.max():
        scales[~is_flat] = summary.count**-0.5
        return scales

    basis = np.linalg.qr(summary.matrix[:, is_flat])[0]
    matrix, data = (part - basis @ (basis.T @ part) for part in (summary.matrix, summary.data))
    matrix = matrix[:, ~is_flat]
    gram, cross, sizes = matrix.T @ matrix, data @ matrix, np.bincount(codes)
    information = np.square(summary.matrix[:, ~is_flat]).sum(axis=0)
    squared_stderrs = sizes / np.bincount(codes, information)
    variances = 4 * squared_stderrs
    for _ in range(MAX_ITERATION_COUNT):
        penalties = 1 / variances[codes]
        factor = lapack.dpotrf(gram + np.diag(penalties), lower=True)[0]
        inverse = lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]
        coefficients = (inverse @ cross) @ inverse
        fitted_dfs = np.bincount(codes, 1 - penalties * np.einsum("ij,ij->j", inverse, inverse))
        squares = np.square(data - matrix @ coefficients).sum() + penalties @ coefficients**2
        noise_variance = 1.0 if is_sigma_known else squares / max(summary.count - len(flat), 1)
        signals = np.bincount(codes, coefficients**2) / max(noise_variance, np.finfo(float).tiny)
        previous, variances = variances, (signals + squared_stderrs) / (fitted_dfs + 1)
        variances = np.minimum(variances, MAX_SIGNAL_TO_NOISE * squared_stderrs)
        if np.abs(np.log(variances / previous)).max() < LOG_TOLERANCE:
            break
    scales[~is_flat] = np.sqrt(variances[codes] / variances[0] * squared_stderrs[0])
    return scales
