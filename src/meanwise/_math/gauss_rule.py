"""A short Gaussian quadrature rule for a distribution that is given by many nodes."""

from collections.abc import Iterator, Sequence

import numpy as np

from meanwise._typing import FloatArray


def iter_gauss_rules(
    points: FloatArray, weights: FloatArray, orders: Sequence[int]
) -> Iterator[tuple[FloatArray, FloatArray]]:
    """Yield the rule of each order in turn, by Lanczos iteration. The weights sum to 1.

    A rule of order n has the same first 2n - 1 moments as the distribution.
    """
    center = weights @ points
    points = points - center
    basis = np.empty((max(orders), len(points)))
    jacobi = np.zeros((max(orders) + 1, max(orders) + 1))
    vector = np.sqrt(weights)
    for i in range(max(orders)):
        basis[i] = vector
        vector = points * vector
        jacobi[i, i] = vector @ basis[i]
        for _ in range(2):
            vector -= basis[: i + 1] @ vector @ basis[: i + 1]
        if i + 1 in orders:
            nodes, vectors = np.linalg.eigh(jacobi[: i + 1, : i + 1])
            yield nodes + center, vectors[0] ** 2
        jacobi[i + 1, i] = np.linalg.norm(vector)
        if not jacobi[i + 1, i] > 0:
            return
        vector /= jacobi[i + 1, i]
