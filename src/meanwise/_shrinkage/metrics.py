"""The metric Q: how the prior's variance is distributed over the directions."""

import math
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np

from meanwise._data.alignment import align_to_labels, broadcast_per_unit, validate_elements
from meanwise._data.labels import Labels
from meanwise._errors import InputTypeError, Parameter
from meanwise._math.ramp import compute_ramp
from meanwise._shrinkage.interfaces import Metric
from meanwise._shrinkage.likelihoods.noise import compute_cholesky_factor
from meanwise._shrinkage.likelihoods.normal import NormalLikelihood
from meanwise._shrinkage.priors import ScalePrior, Strawderman
from meanwise._typing import FloatArray
from meanwise._validation import validate_choice

METRIC_NAMES = ("auto", "equal", "noise")
LOG_VARIANCE_STEP = math.log(5)  # Between adjacent metrics of the mixture.
MAX_STEP_COUNT = 16
MAX_LOG_WEIGHT_OFFSET = 5.0  # Nats. benchmarks/shrinkage_worst_case.py measures its cost.
FULL_MIXTURE_LOG_SE_RANGE = 0.2  # From this range of log se, the mixture has its full weight.
FLAT_IN_LOG = Strawderman(a=1.0)


@dataclass(frozen=True, slots=True, eq=False)
class MatchedTo:
    """The regression metric that is fitted to a known batch of new rows.

    With the harmonic prior and known noise, it is proved never to predict that batch, jointly,
    worse than least squares. It needs at least 3 new rows more than there are unshrunk columns.

    Examples
    --------
    >>> import meanwise as mw
    >>> X, X_new = np.random.default_rng(0).normal(size=(2, 12, 4))
    >>> fit = mw.regress(X, X[:, 0], sigma=1.0, metric=mw.MatchedTo(X_new))
    >>> fit.predictive(X_new).guarantee.status
    'guaranteed'
    """

    X_new: Any

    def __post_init__(self) -> None:
        object.__setattr__(self, "X_new", deepcopy(self.X_new))


def compute_metric_factor(metric: object, labels: Labels, size: int) -> FloatArray:
    """Return a square root of `metric`, which is a diagonal or a matrix."""
    if align_to_labels("metric", metric, labels).ndim == 2:
        return compute_cholesky_factor("metric", metric, labels, size)
    diagonal = broadcast_per_unit("metric", metric, labels, size)
    is_valid = (diagonal > 0) & (diagonal < math.inf)
    validate_elements("metric", is_valid, diagonal, "finite and above 0")
    return np.sqrt(diagonal)


def build_metrics(metric: object, prior: ScalePrior, likelihood: NormalLikelihood) -> list[Metric]:
    """Return the metrics of `shrink`, in working units. Only "auto" can give more than one."""
    if isinstance(metric, MatchedTo):
        raise InputTypeError(
            Parameter("metric"),
            " can be MatchedTo only in mw.regress. Pass a diagonal or a matrix.",
        )
    noise, prior_sd = likelihood.noise, math.sqrt(prior.variance or 1.0)
    if not isinstance(metric, str):
        factor = compute_metric_factor(metric, likelihood.input_labels, likelihood.size)
        if prior.is_scale_invariant:
            return [Metric(factor / factor.max())]
        return [Metric(factor * prior_sd / likelihood.scale_factor)]
    validate_choice("metric", metric, METRIC_NAMES)
    se = noise.se[likelihood.informative]
    min_se, max_se = se.min(), se.max()
    is_independent = noise.cholesky_factor is None
    # A unit without data gets the prior of the noisiest unit that has data.
    noise_factor = noise.se.clip(min_se, max_se) if is_independent else noise.get_factor()
    if metric == "noise":
        return [Metric(noise_factor * prior_sd)]
    is_equal = max_se - min_se <= 1e-9 * max_se
    if metric == "auto" and prior.is_scale_invariant and is_independent and not is_equal:
        return build_metric_mixture(noise_factor, se)
    median_se = max_se if is_equal else float(np.median(se))
    scale = median_se if prior.variance is None else prior_sd / likelihood.scale_factor
    if metric == "equal":
        return [Metric(np.full(likelihood.size, scale))]
    return [Metric(noise_factor * (scale / median_se))]


def build_metric_mixture(se: FloatArray, informative_se: FloatArray) -> list[Metric]:
    """Return the metrics ``V + r I`` from r = 0 to infinity, for independent units of unequal `se`.

    All but the last discretize the prior variance ``a V + b I``, flat in a and in log b. That is
    the harmonic prior convolved with a normal distribution, so it is superharmonic, and minimax for
    squared error in units of se. But a very noisy unit retains much of its error. The last metric,
    with a = 0, removes that error, and can also overshrink a unit whose true value is several
    standard errors from the target. Its weight grows with the number of units.
    """
    min_variance = informative_se.min() ** 2
    log_range = math.log(informative_se.max() ** 2 / min_variance)
    step = max(LOG_VARIANCE_STEP, log_range / MAX_STEP_COUNT)
    metrics = [Metric(se, coefficients=(1.0, 0.0))]
    for start in np.arange(0, log_range * (1 - 1e-9), step).tolist():
        width = min(log_range - start, step)
        constant = min_variance * math.exp(start + width / 2)
        factor = np.sqrt(se * se + constant)
        metrics.append(Metric(factor, math.log(width), coefficients=(1.0, constant)))
    harmonic_mean = len(informative_se) / (informative_se**-2.0).sum()
    offset = min(2 + len(informative_se) / 10, MAX_LOG_WEIGHT_OFFSET)
    log_weight = 2 * math.log(compute_heteroscedasticity(log_range / 2)) - 1
    factor = np.full(len(se), math.sqrt(harmonic_mean))
    return [*metrics, Metric(factor, log_weight, offset, FLAT_IN_LOG, (0.0, harmonic_mean))]


def compute_heteroscedasticity(log_se_range: float) -> float:
    """Return a weight from 0 to 1, so that nearly equal se get nearly the rule for equal se."""
    return compute_ramp(log_se_range, 0.0, FULL_MIXTURE_LOG_SE_RANGE)
