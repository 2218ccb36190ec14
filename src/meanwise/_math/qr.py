"""The triangular factor of a tall matrix, as accurate as QR and at the speed of a Gram matrix."""

from collections.abc import Callable
from functools import reduce
from operator import add
from typing import Protocol

import numpy as np

from meanwise._typing import FloatArray

MAX_HOUSEHOLDER_VALUES = 2**15  # Below this many values, Householder QR is as quick.
TILE_VALUES = 2**18
MIN_LARGE_BYTES = 2**27
MIN_EIGENVALUE_RATIO = 1e-5  # Least eigenvalue over greatest at which one pass keeps 11 digits.
MIN_GRAM_COLUMNS = 32
MAX_PRECONDITIONED_SQUARE = 30.0  # Above it, the sample underestimated a column norm.


class RowReducer(Protocol):
    def __call__[S](self, mapper: Callable[[FloatArray], S], merge: Callable[[S, S], S]) -> S:
        """Apply `mapper` to each tile of rows of a matrix, and `merge` the results in order."""
        ...


def compute_r_factor(matrix: FloatArray) -> FloatArray:
    """Return the R of a Householder QR decomposition."""
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def compute_svd(matrix: FloatArray, max_rank: int) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the thin SVD, perhaps without the zeros that `max_rank` or zero columns imply.

    For many well-conditioned columns, the eigenvectors of the Gram matrix take a third of the
    time. The left vectors are then orthogonal to 11 digits.
    """
    if MIN_GRAM_COLUMNS <= matrix.shape[1] <= len(matrix):
        squares = np.einsum("ij,ij->j", matrix, matrix)
        rank = min(int(np.count_nonzero(matrix.any(axis=0))), max_rank)
        if rank > 0 and np.sort(squares)[-rank] > MIN_EIGENVALUE_RATIO * squares.max() > 1e-200:
            values, vectors = np.linalg.eigh(matrix.T @ matrix)
            if values[-rank] > MIN_EIGENVALUE_RATIO * values[-1]:
                singular, right = np.sqrt(values[::-1][:rank]), vectors.T[::-1][:rank].copy()
                return matrix @ right.T / singular, singular, right
    return np.linalg.svd(matrix, full_matrices=False)


def compress_rows(matrix: FloatArray, *, tall_only: bool = False) -> FloatArray:
    """Return R with ``R'R = matrix' matrix``; with `tall_only`, `matrix` unless it is tall."""
    if tall_only and len(matrix) <= 2 * matrix.shape[1]:
        return matrix

    def reduce_rows[S](mapper: Callable[[FloatArray], S], merge: Callable[[S, S], S]) -> S:
        step = compute_tile_rows(matrix.shape[1], matrix.nbytes)
        starts = range(0, max(len(matrix), 1), step)
        return reduce(merge, (mapper(matrix[start : start + step]) for start in starts))

    row_count, column_count = matrix.shape
    return compute_streamed_r_factor(reduce_rows, row_count, column_count, lambda k: matrix[::k])


def compute_tile_rows(column_count: int, byte_count: int) -> int:
    """Return the rows per tile. OpenBLAS threads a product with a vector only for larger tiles."""
    value_count = 2 * TILE_VALUES if byte_count >= MIN_LARGE_BYTES else TILE_VALUES
    return max(value_count // max(column_count, 1), 512)


def compute_streamed_r_factor(
    reduce_rows: RowReducer,
    row_count: int,
    column_count: int,
    read_sample: Callable[[int], FloatArray] | None = None,
) -> FloatArray:
    """Return the R of the QR decomposition of the matrix over whose tiles `reduce_rows` runs.

    A Gram matrix squares the condition number. Where that would cost digits, its eigenvectors
    precondition another pass, whose Gram matrix is then near the identity. If `read_sample`
    returns every k-th row, that sample usually replaces the first pass.
    """
    if row_count * column_count <= MAX_HOUSEHOLDER_VALUES or row_count <= 4 * column_count:
        tiles = reduce_rows(lambda tile: [tile], add)
        return compute_r_factor(tiles[0] if len(tiles) == 1 else np.concatenate(tiles))

    def compute_gram(transform: FloatArray | None) -> FloatArray:
        def multiply_tile(tile: FloatArray) -> FloatArray:
            tile = tile if transform is None else tile @ transform
            return tile.T @ tile

        return reduce_rows(multiply_tile, add)

    stride = row_count // (8 * column_count)
    if read_sample is not None and stride >= 16:
        sample = read_sample(stride)
        if (pair := _build_preconditioner(stride * (sample.T @ sample))) is not None:
            second = compute_gram(pair[0])
            if second.diagonal().max() <= MAX_PRECONDITIONED_SQUARE:
                return _undo_preconditioner(second, pair[1])
    first = compute_gram(None)
    if (pair := _build_preconditioner(first)) is None:
        return np.linalg.cholesky(first).T
    return _undo_preconditioner(compute_gram(pair[0]), pair[1])


def _build_preconditioner(gram: FloatArray) -> tuple[FloatArray, FloatArray] | None:
    """Return an orthonormalizing matrix and its inverse, or None if well conditioned."""
    norms = np.sqrt(gram.diagonal())
    norms = np.where(norms > 0, norms, 1.0)
    scaled = gram / norms / norms[:, None]
    values = np.linalg.eigvalsh(scaled)
    if values[0] > MIN_EIGENVALUE_RATIO * values[-1]:
        return None
    values, vectors = np.linalg.eigh(scaled)
    roots = np.sqrt(np.maximum(values, 1e-15 * max(values[-1], 1)))
    return vectors / roots / norms[:, None], roots[:, None] * vectors.T * norms


def _undo_preconditioner(gram: FloatArray, inverse: FloatArray) -> FloatArray:
    values, rotation = np.linalg.eigh(gram)
    return compute_r_factor(np.sqrt(np.maximum(values, 0))[:, None] * rotation.T @ inverse)
