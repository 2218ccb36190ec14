"""Finite mixtures of normal or Student t distributions, vectorized over many mixtures."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from meanwise._math import distributions
from meanwise._typing import BoolArray, FloatArray

# From this tolerance and this tail probability up, linear interpolation of the cdf is enough.
MIN_APPROXIMATE_TOLERANCE, MIN_APPROXIMATE_TAIL = 1e-6, 1e-3
MAX_ITERATIONS = 200
MAX_UNBRACKETED_STEPS = 3
# A mixture of this many components is far from normal, so its first step uses the tabulated cdf.
MIN_TABULATED_COMPONENTS = 16
# A shorter mixture with weights per column often has several modes, so it needs a bracket.
MIN_UNBRACKETED_COMPONENTS = 256


@dataclass(slots=True, eq=False)
class Mixtures:
    """One mixture of K components per column.

    Attributes
    ----------
    center, scale : ndarray of shape (K, n)
    weights : ndarray of shape (K,) or (K, n)
    df : list of (slice, float)
        The degrees of freedom of each run of components; infinite for normal components.
    """

    center: FloatArray
    scale: FloatArray
    weights: FloatArray
    df: list[tuple[slice, float]]

    def tile(self, count: int) -> "Mixtures":
        """Return the columns repeated `count` times."""
        if count == 1:
            return self
        weights = self.weights if self.weights.ndim == 1 else np.tile(self.weights, count)
        return Mixtures(np.tile(self.center, count), np.tile(self.scale, count), weights, self.df)

    def select_columns(self, is_selected: BoolArray) -> "Mixtures":
        center, scale = self.center.compress(is_selected, 1), self.scale.compress(is_selected, 1)
        weights = self.weights if self.weights.ndim == 1 else self.weights.compress(is_selected, 1)
        return Mixtures(center, scale, weights, self.df)

    def compute_moments(self) -> tuple[FloatArray, FloatArray]:
        mean, variances = average_components(self.weights, self.center), np.square(self.scale)
        for run, df in self.df:
            variances[run] *= 1 + 2 / (df - 2) if df > 2 else math.inf
        return mean, average_components(self.weights, variances + np.square(self.center - mean))

    def rvs(self, sample_count: int, rng: np.random.Generator) -> FloatArray:
        """Return independent draws, of shape (sample_count, n)."""
        weights = np.broadcast_to(self.weights.T, self.center.T.shape)
        selected = draw_components(weights, sample_count, rng)
        draws = rng.standard_normal(selected.shape)
        for run, df in self.df:
            if df < math.inf:
                is_in_run = (selected >= run.start) & (selected < run.stop)
                draws[is_in_run] = rng.standard_t(df, np.count_nonzero(is_in_run))
        columns = np.arange(len(weights))
        return self.center[selected, columns] + self.scale[selected, columns] * draws

    def cdf(self, y: FloatArray, *, upper: bool = False) -> FloatArray:
        z = (self.center - y if upper else y - self.center) / self.scale
        masses = (
            average_components(self.weights[run], distributions.cdf(z[run], df))
            for run, df in self.df
        )
        return np.minimum(sum(masses), 1)

    def logpdf(self, y: FloatArray) -> FloatArray:
        terms = (y - self.center) / self.scale
        for run, df in self.df:
            terms[run] = distributions.logpdf(terms[run], df)
        with np.errstate(divide="ignore"):
            terms += np.log(self.weights.reshape(len(terms), -1) / self.scale)
        return compute_log_sum_exp(terms)

    def compute_normal_scores(self, y: FloatArray) -> FloatArray:
        """Return ``ndtri(cdf(y))`` for normal components, without underflow in either tail."""
        z = (y - self.center) / self.scale
        with np.errstate(divide="ignore"):
            log_weights = np.log(self.weights.reshape(len(z), -1))
        lower, upper = (compute_log_sum_exp(log_weights + special.log_ndtr(t)) for t in (z, -z))
        return np.copysign(special.ndtri_exp(np.minimum(lower, upper)), lower - upper)

    def ppf(self, q: FloatArray, tolerance: float) -> FloatArray:
        """Solve ``log cdf = log q`` by Halley's method, to `tolerance` in probability.

        Levels above 0.5 are reflected, so that both tails keep their relative accuracy.
        """
        sign, tail = np.where(q > 0.5, -1.0, 1.0), np.minimum(q, 1 - q)
        if not tail.all():
            interior = self.ppf(np.where(tail == 0, 0.5, q), tolerance)
            return np.where(tail == 0, -sign * math.inf, interior)
        # Convergence is cubic, so one step from this error reaches the tolerance.
        max_error = min((tolerance / tail.max()) ** (1 / 3), 0.05)
        is_tabulated = tail.min() >= MIN_APPROXIMATE_TAIL
        approximate = is_tabulated and tolerance >= MIN_APPROXIMATE_TOLERANCE
        component_count, df = len(self.weights), self.df[0][1]
        if component_count == 1:
            return self.center[0] + sign * _compute_standard_quantiles(tail, df) * self.scale[0]
        if self.weights.ndim == 2 and component_count < MIN_UNBRACKETED_COMPONENTS:
            return self._solve_in_bracket(sign, tail, max_error, approximate=approximate)
        result = average_components(self.weights, self.center)
        squares = np.square(self.center - result) + np.square(self.scale)
        sd = np.sqrt(average_components(self.weights, squares))
        result += sign * _compute_standard_quantiles(tail, df) * sd
        starts_coarse = is_tabulated and df == math.inf and not approximate
        is_coarse = starts_coarse and component_count >= MIN_TABULATED_COMPONENTS
        mixtures, active, precision = self, np.arange(len(q)), 1 / self.scale
        for _ in range(MAX_UNBRACKETED_STEPS):
            z = result[active] - mixtures.center
            z *= precision
            z *= sign[active]
            error, step = self._compute_step(
                z, precision, mixtures.weights, tail[active], approximate or is_coarse
            )
            # Between two modes, a small error can give a step beyond the next one.
            step = np.where(np.isfinite(step), step, 0).clip(-sd, sd)
            result[active] += sign[active] * step
            is_pending, is_coarse = is_coarse | ~(np.abs(error) < max_error), False
            if not is_pending.any():
                return result
            if not is_pending.all():
                active, mixtures = active[is_pending], mixtures.select_columns(is_pending)
                precision, sd = 1 / mixtures.scale, sd[is_pending]
        start = result[active]
        result[active] = mixtures._solve_in_bracket(sign[active], tail[active], max_error, start)
        return result

    def _solve_in_bracket(
        self,
        sign: FloatArray,
        tail: FloatArray,
        max_error: float,
        start: FloatArray | None = None,
        *,
        approximate: bool = False,
    ) -> FloatArray:
        """Iterate between the minimum and the maximum of the components' own quantiles."""
        weights = self.weights
        dominant = weights.argmax(axis=0), np.arange(len(tail))
        origin, scale = self.center[dominant], self.scale[dominant]
        center, precision = (self.center - origin) * (sign / scale), scale / self.scale
        quantiles = np.empty(center.shape)
        for run, df in self.df:
            quantiles[run] = center[run] + _compute_standard_quantiles(tail, df) / precision[run]
        low, high = quantiles.min(axis=0), quantiles.max(axis=0)
        y = average_components(weights, quantiles)
        if start is not None:
            start = (start - origin) * (sign / scale)
            y = np.where((start > low) & (start < high), start, y)
        result = y.copy()
        active: np.ndarray = np.arange(len(y))
        for _ in range(MAX_ITERATIONS):
            error, step = self._compute_step(
                (y - center) * precision, precision, weights, tail, approximate
            )
            low, high = np.where(error < 0, y, low), np.where(error < 0, high, y)
            is_converged = np.abs(error) < max_error
            is_inside = (y + step >= low) & (y + step <= high)
            y, bisected = np.where(is_inside, y + step, y), ~(is_inside | is_converged)
            y[bisected] = np.sinh((np.arcsinh(low[bisected]) + np.arcsinh(high[bisected])) / 2)
            result[active] = y
            pending = np.flatnonzero(~is_converged & (high - low > 1e-14 * np.abs(y)))
            if not len(pending):
                break
            if len(pending) < len(y):
                active, y, tail, low, high = (a[pending] for a in (active, y, tail, low, high))
                center, precision = center.take(pending, 1), precision.take(pending, 1)
                weights = weights if weights.ndim == 1 else weights.take(pending, 1)
        return origin + sign * scale * result

    def _compute_step(
        self,
        z: FloatArray,
        precision: FloatArray,
        weights: FloatArray,
        tail: FloatArray,
        approximate: bool = False,
    ) -> tuple[FloatArray, FloatArray]:
        """Return `compute_halley_step` at the standardized points `z`."""
        mass, density, slope = np.zeros((3, len(tail)))
        evaluate = (
            distributions.approximate_cdf_and_pdf
            if approximate
            else distributions.compute_cdf_and_pdf
        )
        for run, df in self.df:
            points = z[run]
            masses, terms = evaluate(points, df)
            mass += average_components(weights[run], masses)
            terms *= precision[run]
            density += average_components(weights[run], terms)
            terms *= precision[run]
            terms *= points if df == math.inf else points * (df + 1) / (df + points * points)
            slope -= average_components(weights[run], terms)
        return compute_halley_step(mass, density, slope, tail)


def compute_halley_step(
    mass: FloatArray, density: FloatArray, slope: FloatArray, level: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the error ``log(mass / level)`` and Halley's step, from a cdf and two derivatives.

    Where the cdf is far from log-linear, as between two modes, the error is magnified. The step
    may not be finite.
    """
    with np.errstate(all="ignore"):
        error, derivative = np.log(mass / level), density / mass
        correction = error * (slope / mass / derivative**2 - 1) / 2
        step = -error / derivative / (1 - correction.clip(-0.5, 0.5))
        return np.copysign(np.fmax(np.abs(error), np.abs(correction)), error), step


def _compute_standard_quantiles(tail: FloatArray, df: float) -> FloatArray:
    """Return the quantiles at `tail`, or only one if the levels are equal, as in an interval."""
    return distributions.ppf(tail[:1] if tail.max() - tail.min() <= 1e-14 * tail[0] else tail, df)


def average_components(weights: FloatArray, values: FloatArray) -> FloatArray:
    """Return the weighted sum over axis 0 of `values`, for `weights` of shape (K,) or (K, n)."""
    return weights @ values if weights.ndim == 1 else np.einsum("kn,kn->n", weights, values)


def draw_components(weights: FloatArray, sample_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return component indices of shape (sample_count, n), for `weights` of shape (n, K)."""
    column_count, component_count = weights.shape
    # Adding the column index makes the cumulative weights of all columns one sorted array.
    offsets = np.arange(column_count)[:, None]
    cumulative = np.minimum(weights.cumsum(axis=1), 1) + offsets
    uniform = rng.random((column_count, sample_count)) + offsets
    indices = np.searchsorted(cumulative.ravel(), uniform, "right") - offsets * component_count
    return indices.clip(0, component_count - 1).T


def compute_log_sum_exp(terms: FloatArray) -> FloatArray:
    """Reduce axis 0. `scipy.special.logsumexp` has more overhead than a whole quadrature."""
    if len(terms) == 1:
        return terms[0]
    peak = np.maximum(terms.max(axis=0), -1e300)
    with np.errstate(divide="ignore"):
        return peak + np.log(np.exp(terms - peak).sum(axis=0))


def compute_softmax(terms: FloatArray) -> FloatArray:
    """Return weights that sum to 1 on axis 0, even if `terms` are too large to be accurate."""
    weights = np.exp(terms - terms.max(axis=0))
    return weights / weights.sum(axis=0)
