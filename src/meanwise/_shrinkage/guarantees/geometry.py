"""The spectral quantities of a model that determine its guarantee."""

import numpy as np

from meanwise._math.qr import compress_rows
from meanwise._shrinkage.guarantees.rules import RELATIVE_TOLERANCE, Geometry
from meanwise._shrinkage.likelihoods.noise import Noise
from meanwise._shrinkage.scale_mixture.component import Model
from meanwise._shrinkage.scale_mixture.diagonal import DiagonalModel
from meanwise._shrinkage.scale_mixture.spectral import SpectralModel, compute_numerical_rank
from meanwise._typing import FloatArray

MAX_EIGENDECOMPOSITION_SIZE = 300
MAX_ROUNDING_LOADING = 1e-10  # In noise standard deviations. A smaller loading is rounding error.


def compute_geometry(
    model: Model, *, future: Noise | None = None, is_unweighted: bool = False
) -> Geometry:
    """Return the geometry for predicting with `future` noise, or else for squared error.

    Squared error is in units of the noise unless `is_unweighted`.
    """
    dimension, ratios = model.evidence.dimension, model.evidence.ratios
    if not dimension:
        flat = _count_uncertain_directions(model)
        return Geometry(
            dimension=0, flat=flat, effective_dimension=0.0, is_matched=False, noise_ratio=None
        )
    if isinstance(model, DiagonalModel):
        flat, (values, effective_dimension) = (
            len(model.projection.basis),
            _compute_diagonal_spectrum(model, future, is_unweighted),
        )
    else:
        flat, values = model.flat.shape[1], _compute_dense_spectrum(model, future, is_unweighted)
        effective_dimension = (
            float(values.sum() / values.max()) if values.max() > 0 else float(dimension)
        )
    is_matched = _is_constant(values)
    return Geometry(
        dimension=dimension,
        flat=flat,
        effective_dimension=effective_dimension,
        is_matched=is_matched,
        noise_ratio=float(1 / ratios[0]) if is_matched and _is_constant(ratios) else None,
        is_loss_zero=not values.any(),
    )


def _count_uncertain_directions(model: Model) -> int:
    """Return the dimension under the uniform prior. Exact units and duplicate rows add none."""
    if isinstance(model, DiagonalModel):
        return int(np.count_nonzero(model.projection.se))
    if model.rows is None:
        return int(model.flat.shape[1])
    return compute_numerical_rank(np.linalg.svd(compress_rows(model.rows), compute_uv=False))


def _is_constant(values: FloatArray) -> bool:
    return bool(values.min() > (1 - RELATIVE_TOLERANCE) * values.max())


def _compute_diagonal_spectrum(
    model: DiagonalModel, future: Noise | None, is_unweighted: bool
) -> tuple[FloatArray, float]:
    data = model.projection
    assert model.prior_sd is not None
    variance, prior_sd = data.se[data.informative] ** 2, model.prior_sd[data.informative]
    values = variance / prior_sd**2
    if future is not None:
        values *= variance / (variance + future.se[data.informative] ** 2)
    elif is_unweighted:
        values *= variance
    flat = np.linalg.qr((data.basis[:, data.informative] / prior_sd).T)[0]
    trace = values @ np.maximum(1 - np.square(flat).sum(axis=1), 0)
    if len(values) <= MAX_EIGENDECOMPOSITION_SIZE:
        projector = np.eye(len(values)) - flat @ flat.T
        largest = np.linalg.eigvalsh((projector * values) @ projector)[-1]
    else:  # Eigenvalues interlace, so this is at most the largest one.
        largest = np.partition(values, -1 - flat.shape[1])[-1 - flat.shape[1]]
    return values, float(trace / largest) if largest > 0 else float(len(values))


def _compute_dense_spectrum(
    model: SpectralModel, future: Noise | None, is_unweighted: bool
) -> FloatArray:
    ratios, flat = model.evidence.ratios, model.flat.shape[1]
    if future is None and not is_unweighted:
        return 1 / ratios
    loadings = model.shrunk
    if future is not None:
        rows = np.eye(model.size) if model.rows is None else model.rows
        new = compress_rows(future.whiten(rows), tall_only=True) @ np.hstack([model.flat, loadings])
        _, singular, right = np.linalg.svd(new, full_matrices=False)
        loadings = (singular / np.hypot(1, singular))[:, None] * right[:, flat:]
        if np.abs(loadings).max(initial=0) < MAX_ROUNDING_LOADING:
            return np.zeros(len(ratios))
    values = np.linalg.svd(loadings / np.sqrt(ratios), compute_uv=False) ** 2
    return np.pad(values, (0, len(ratios) - len(values)))
