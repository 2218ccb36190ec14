"""The one integral behind every rule: over the prior's scale, in ``u = log s``.

The posterior of u can have several modes and be very narrow, so no mode is searched for. The log
integrand g obeys ``g'' + g' >= -kappa`` with kappa increasing. In few dimensions, a trapezoidal
rule whose step resolves the largest kappa covers every u. Otherwise the inequality bounds g inside
a cell from its two ends. Cells that cannot matter are dropped, and the others are split until 16
Gauss-Legendre nodes resolve them.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from meanwise._errors import InputError, Parameter
from meanwise._shrinkage.interfaces import ScaleDensity
from meanwise._shrinkage.scale_mixture.evidence import TINY, Evidence, ScaleFit
from meanwise._typing import FloatArray

NEGLIGIBLE_NATS = 60.0  # Nats below the peak.
MAX_SCALED_CELL_WIDTH = 5.0  # Largest sqrt(kappa) * width of a cell.
MAX_BATCH_SIZE = 256
TRAPEZOID_NATS = 29.0  # Minus the log of the trapezoidal rule's relative error.
# In the tails, the step of that rule is this fraction of the distance from the central range.
TAIL_STEP_FRACTION = 0.1
LEFT_TAIL_WIDTH = 36.0
LEFT_TAIL_OVERLAP = 1.5  # The step starts to grow this far above `low`.
# With more central nodes, or more values at them, looking for cells to drop costs less.
MAX_TRAPEZOID_NODES, MAX_TRAPEZOID_VALUES = 400, 2**14

_abscissae, _weights = np.polynomial.legendre.leggauss(16)
NODES, WEIGHTS = (_abscissae + 1) / 2, _weights / 2
_DOUBLING = 2.0 ** np.arange(64)
_LEFT_TAIL = -_DOUBLING[6::-1]


class ScaleRange(NamedTuple):
    """Below `low` the likelihood is within a nat of a constant, and above `high` of ``s**-slope``.

    All values hold for every member of a batch, and for every pair of a metric and a prior.
    """

    low: float
    high: float
    slope: float
    max_kappa: float

    @classmethod
    def from_evidence(
        cls, evidence: Evidence, ratios: FloatArray, priors: Sequence[ScaleDensity]
    ) -> "ScaleRange":
        sizes, exponents = evidence.squares, [prior.exponent for prior in priors]
        if evidence.is_saturated:
            sizes = np.full(sizes.shape, evidence.df)
        elif evidence.noise_power is not None:
            sizes = sizes * (evidence.df / (evidence.residual_squares + TINY))
        sizes = sizes.T + evidence.counts
        curvature = max(1.0 if a is None else 1 + 2 * abs(a - 2) for a in exponents)
        return cls(
            -math.log(curvature + (sizes @ ratios.T).max()),
            math.log(curvature + (sizes @ (1 / ratios).T).max()),
            (evidence.dimension - (evidence.df if evidence.is_saturated else 0)) / 2,
            evidence.dimension / 2 + max(2 - min(a or 0 for a in exponents), 0) + 1,
        )

    def cap_log_scales(self, log_scale: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return s within a finite limit, and the change in the log likelihood beyond it."""
        capped = np.minimum(log_scale, self.high + NEGLIGIBLE_NATS)
        return np.exp(capped), self.slope * (capped - log_scale)

    def build_trapezoid_rule(
        self, max_exponent: float, max_count: int
    ) -> tuple[FloatArray, FloatArray] | None:
        """Return nodes in u and their weights, or None if over `max_count` are central."""
        # At this frequency, the Fourier transform of a log-gamma density is negligible.
        frequency = math.hypot(math.sqrt(2 * self.max_kappa * TRAPEZOID_NATS), 0.7 * TRAPEZOID_NATS)
        step, growth = 2 * math.pi / frequency, TAIL_STEP_FRACTION
        start = self.low + LEFT_TAIL_OVERLAP
        if (count := max(math.ceil((self.high - start) / step), 0)) > max_count:
            return None
        right_width = NEGLIGIBLE_NATS / (self.slope + 1 - max_exponent)
        before, after = (math.log(2 + width) // growth for width in (LEFT_TAIL_WIDTH, right_width))
        indices = np.arange(-before, count + after + 1)
        falling, rising = np.exp(-growth * indices), np.exp(growth * (indices - count))
        return start + step * indices + (rising - falling), step + growth * (rising + falling)


class Integrand:
    """The log posterior density of u, for each member of the evidence's batch."""

    def __init__(self, evidence: Evidence, prior: ScaleDensity) -> None:
        self.evidence, self.prior, self.a = evidence, prior, prior.exponent
        self.range = ScaleRange.from_evidence(evidence, evidence.ratios, [prior])
        self.low, self.high, self.slope, self.max_kappa = self.range

    def __call__(self, log_scale: FloatArray) -> tuple[FloatArray, ScaleFit]:
        scale, change = self.range.cap_log_scales(log_scale)
        fit, log_prior = (
            self.evidence.evaluate_scales(scale),
            self.prior.compute_log_density(log_scale),
        )
        return self.evidence.compute_log_likelihood(fit) + (log_prior + change), fit

    def build_initial_edges(self) -> FloatArray:
        if self.a is None:
            with np.errstate(divide="ignore"):
                start, stop = np.log(self.prior.support)
            low = max(start, min(self.low, stop) - 200)
            high = min(stop, max(self.high, start) + 300, 700)
            return np.linspace(low, high, math.ceil((high - low) / 2) + 1)
        span = self.high - self.low
        required_cell_count = span * math.sqrt(self.max_kappa) / MAX_SCALED_CELL_WIDTH
        cells = int(max(span / 2, min(required_cell_count, 32))) + 1
        doubling_count = max(math.ceil(math.log2(NEGLIGIBLE_NATS / (self.slope + 1 - self.a))), 0)
        middle = self.low + span / cells * np.arange(cells + 1)
        return np.concatenate(
            [self.low + _LEFT_TAIL, middle, self.high + _DOUBLING[: doubling_count + 1]]
        )

    def compute_cell_bounds(
        self, left: FloatArray, right: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return per cell: the larger endpoint value, a bound on g above it, and its splits."""
        size, width = len(left), right - left
        values, fit = self(np.concatenate([left, right]))
        endpoint_maxima = np.maximum(values[:, :size], values[:, size:])
        kappa = 0.5 * (self.evidence.counts @ (1 - fit.shrinkage_factors[:, size:] ** 2)) + 1
        if self.a is None:  # The curvature of a user's density is unknown, so it is measured.
            points = np.concatenate([left, left + width / 2, right])
            first, middle, last = self.prior.compute_log_density(points).reshape(3, size)
            kappa += np.minimum(np.abs(first - 2 * middle + last), 1e200) * 8 / width**2 + 8
            is_tail = np.zeros(size, dtype=bool)
        else:
            kappa += max(2 - self.a, 0)
            is_tail = (right <= self.low) | (left >= self.high - 1e-9)
        half = np.minimum(width / 2, 2)
        rise = kappa * (np.expm1(half) - half)
        pieces = np.sqrt(kappa) * width / MAX_SCALED_CELL_WIDTH
        rise[is_tail] = np.minimum(rise[is_tail], 1)
        pieces[is_tail] = 1
        return endpoint_maxima, rise, pieces

    def find_cells(self) -> tuple[FloatArray, FloatArray]:
        edges = self.build_initial_edges()
        left, right = edges[:-1], edges[1:]
        for _ in range(40):
            endpoint_maxima, rise, pieces = self.compute_cell_bounds(left, right)
            below_peak = (endpoint_maxima - endpoint_maxima.max(axis=1, keepdims=True)).max(axis=0)
            is_retained = below_peak + rise > -NEGLIGIBLE_NATS
            if self.a is None:
                _validate_decay(self.prior, edges, left, right, below_peak)
            left, right, pieces = left[is_retained], right[is_retained], pieces[is_retained]
            if pieces.max() <= 1:
                break
            left, right = _split_cells(left, right, np.ceil(np.minimum(pieces, 16)).astype(np.intp))
        return left, right

    def build_gauss_rule(self) -> tuple[FloatArray, FloatArray]:
        left, right = self.find_cells()
        width = (right - left)[:, None]
        return (left[:, None] + width * NODES).ravel(), (width * WEIGHTS).ravel()

    def draw_samples(self, size: int, rng: np.random.Generator) -> FloatArray:
        """Return exact draws of s, by rejection under the bound that selects the cells."""
        left, right = self.find_cells()
        left, right = _split_cells(left, right, np.full(len(left), 32))
        endpoint_maxima, rise, _ = self.compute_cell_bounds(left, right)
        upper_bounds = endpoint_maxima[0] + rise
        mass = np.exp(upper_bounds - upper_bounds.max()) * (right - left)
        draws, filled = np.empty(size), 0
        while filled < size:
            cell = rng.choice(len(mass), min(size - filled + 8, 8192), p=mass / mass.sum())
            proposed = rng.uniform(left[cell], right[cell])
            slack = upper_bounds[cell] - self(proposed)[0][0]
            accepted = proposed[rng.standard_exponential(len(cell)) > slack][: size - filled]
            draws[filled : filled + len(accepted)] = accepted
            filled += len(accepted)
        return self.range.cap_log_scales(draws)[0]


def _validate_decay(
    prior: ScaleDensity,
    edges: FloatArray,
    left: FloatArray,
    right: FloatArray,
    below_peak: FloatArray,
) -> None:
    open_left = prior.support[0] == 0 and left[0] == edges[0] and below_peak[0] > -25
    open_right = prior.support[1] == math.inf and right[-1] == edges[-1] and below_peak[-1] > -25
    if open_left or open_right:
        raise InputError(
            Parameter("log_density"),
            f" falls too slowly as s goes to {'0' if open_left else 'infinity'}, so the marginal "
            "is infinite or nearly so. Give it a lighter tail or a bounded support.",
        )


def _split_cells(
    left: FloatArray, right: FloatArray, pieces: np.ndarray
) -> tuple[FloatArray, FloatArray]:
    cell_indices = np.repeat(np.arange(len(left)), pieces)
    offsets = np.arange(len(cell_indices)) - (np.cumsum(pieces) - pieces)[cell_indices]
    width = ((right - left) / pieces)[cell_indices]
    return left[cell_indices] + offsets * width, left[cell_indices] + (offsets + 1) * width


class ScalePosterior(NamedTuple):
    """Nodes and weights for the posterior of s, and the log marginal likelihood.

    Attributes
    ----------
    scale : ndarray of shape (K,)
    weights : ndarray of shape (b, K)
        Each row sums to 1.
    log_marginal : ndarray of shape (b,)
    fit : ScaleFit
        The model at each node.
    """

    scale: FloatArray
    weights: FloatArray
    log_marginal: FloatArray
    fit: ScaleFit


def integrate_scale(evidence: Evidence, prior: ScaleDensity) -> ScalePosterior:
    """Return the posterior of s. The members of a batch share their nodes."""
    return integrate_scales([evidence], [prior])[0]


def integrate_scales(
    evidences: Sequence[Evidence], priors: Sequence[ScaleDensity]
) -> list[ScalePosterior]:
    """Return the posterior of s for each of `evidences`, which differ only in their `ratios`."""
    evidence, ratios = evidences[0], np.array([each.ratios for each in evidences])
    if not ratios.size:  # Nothing is shrunk, so the likelihood is constant in s.
        fit = evidence.evaluate_scales(np.ones(1))
        values = evidence.compute_log_likelihood(fit)
        log_marginal = values[:, 0] + evidence.compute_log_factor()
        return [ScalePosterior(np.ones(1), np.ones(values.shape), log_marginal, fit)]
    scale_range, rule = ScaleRange.from_evidence(evidence, ratios, priors), None
    exponents = [prior.exponent for prior in priors if prior.exponent is not None]
    if len(exponents) == len(priors):
        max_count = min(MAX_TRAPEZOID_NODES, MAX_TRAPEZOID_VALUES // max(evidence.squares.shape))
        rule = scale_range.build_trapezoid_rule(max(exponents), max_count)
    if rule is None and len(priors) > 1:
        return list(map(integrate_scale, evidences, priors))
    log_scale, widths = rule or Integrand(evidence, priors[0]).build_gauss_rule()
    (scale, change), size = scale_range.cap_log_scales(log_scale), len(log_scale)
    fit = evidence.evaluate_ratios((scale[:, None] * ratios[:, None]).reshape(-1, ratios.shape[1]))
    log_priors = np.array([prior.compute_log_density(log_scale) for prior in priors])
    values = evidence.compute_log_likelihood(fit).reshape(-1, len(priors), size)
    values += log_priors + change
    peaks = values.max(axis=2, keepdims=True)
    is_simple = peaks.size == 1 and evidence.gram is None and evidence.noise_power is None
    if is_simple and evidence.dimension > 1000 and not change[-1]:
        best = values.argmax()
        values[0] = evidence.compute_log_likelihood_change(log_scale, log_scale[best])
        values += log_priors - log_priors[0, best]
    else:
        values -= peaks
    weights = np.exp(np.maximum(values, -600)) * widths
    totals = weights.sum(axis=2, keepdims=True)
    weights /= totals
    log_marginals = (peaks + np.log(totals))[..., 0].T + evidence.compute_log_factor()
    return [
        ScalePosterior(
            scale, weights[:, i], log_marginal, fit.select_nodes(slice(i * size, (i + 1) * size))
        )
        for i, log_marginal in enumerate(log_marginals)
    ]


def compute_log_marginal(evidence: Evidence, prior: ScaleDensity) -> FloatArray:
    """Return the log marginal likelihood of each member of a batch of any size."""
    size = len(evidence.residual_squares)
    if size <= MAX_BATCH_SIZE:
        return integrate_scale(evidence, prior).log_marginal
    parts = (
        evidence.select_members(slice(start, start + MAX_BATCH_SIZE))
        for start in range(0, size, MAX_BATCH_SIZE)
    )
    return np.concatenate([integrate_scale(part, prior).log_marginal for part in parts])
