"""Nelder-Mead minimization in pure Python, because importing scipy.optimize costs far more."""

from collections.abc import Callable, Sequence
from operator import itemgetter

type Point = Sequence[float]

_INITIAL_STEP = 0.4
_MAX_STEP_COUNT = 600


def minimize_simplex(function: Callable[[Point], float], start: Point, tolerance: float) -> Point:
    """Return a point where `function` is at most its value at `start`, which must be finite.

    `function` may have kinks and may return infinity. The search stops when the values at the
    vertices of the simplex differ by less than `tolerance`.

    >>> point = minimize_simplex(lambda x: abs(x[0] - 2) + (x[1] - x[0]) ** 2, [0, 0], 1e-10)
    >>> [round(coordinate, 3) for coordinate in point]
    [2.0, 2.0]
    """
    size = len(start)

    def interpolate_vertex(origin: Point, target: Point, fraction: float) -> tuple[float, Point]:
        point = [x + fraction * (y - x) for x, y in zip(origin, target, strict=True)]
        return function(point), point

    points = [[x + _INITIAL_STEP * (i == k) for i, x in enumerate(start)] for k in range(size + 1)]
    vertices: list[tuple[float, Point]] = [(function(point), point) for point in points]
    for _ in range(_MAX_STEP_COUNT):
        vertices.sort(key=itemgetter(0))
        (best_value, best), (worst_value, worst) = vertices[0], vertices[-1]
        if worst_value - best_value < tolerance:
            break
        columns = zip(*map(itemgetter(1), vertices[:-1]), strict=True)
        centroid = [sum(column) / size for column in columns]
        reflected = interpolate_vertex(centroid, worst, -1.0)
        if reflected[0] < best_value:
            expanded = interpolate_vertex(centroid, worst, -2.0)
            vertices[-1] = min(reflected, expanded, key=itemgetter(0))
        elif reflected[0] < vertices[-2][0]:
            vertices[-1] = reflected
        else:
            fraction = -0.5 if reflected[0] < worst_value else 0.5
            contracted = interpolate_vertex(centroid, worst, fraction)
            if contracted[0] < min(reflected[0], worst_value):
                vertices[-1] = contracted
            else:
                vertices[1:] = [interpolate_vertex(best, point, 0.5) for _, point in vertices[1:]]
    return min(vertices, key=itemgetter(0))[1]
