"""The robust mean of nested containers, such as the model updates of federated clients."""

from collections.abc import Iterable

from meanwise._data.missing import validate_nan_policy
from meanwise._data.sources.base import RowValues
from meanwise._data.sources.nested import open_nested_source
from meanwise._data.trees import Tree
from meanwise._mean.estimator import compute_mean
from meanwise._mean.result import RobustMean
from meanwise._validation import validate_contamination, validate_probability


def tree_mean(
    trees: Iterable[Tree],
    *,
    weights: RowValues = None,
    contamination: float | str = "auto",
    confidence_level: float = 0.95,
    nan_policy: str = "raise",
) -> RobustMean:
    """Estimate the mean of equally structured containers of arrays. Each container is one row.

    Parameters
    ----------
    trees : sequence of n trees
        PyTorch state dicts, lists of arrays, JAX pytrees, or any nesting of dicts, lists and
        tuples. Mappings are matched by key. The leaves are read in place.
    weights : sequence of length n, optional
        Relative importance, such as each client's number of examples.
    contamination : "auto" or float in [0, 0.5)
        As for `mean`. A fraction states how many of the trees may be arbitrary.
    confidence_level, nan_policy
        As for `mean`.

    Returns
    -------
    RobustMean
        `estimate` has the structure, shapes, dtypes and device of the trees, with integers
        rounded. `stderr`, `sample_mean` and the ends of `interval()` are trees of floats.
        `outlier_rows` holds indices into `trees`.

    Examples
    --------
    >>> import numpy as np
    >>> updates = [{"weight": np.array([k, -k], "f4"), "steps": 10 + k} for k in range(9)]
    >>> updates.append({"weight": np.array([1e30, np.nan], "f4"), "steps": 0})
    >>> result = tree_mean(updates, contamination=0.1)
    >>> result.estimate, result.outlier_rows
    ({'weight': array([ 4., -4.], dtype=float32), 'steps': 14}, array([9]))
    """
    confidence_level = validate_probability("confidence_level", confidence_level)
    policy, fraction = validate_nan_policy(nan_policy), validate_contamination(contamination)
    source = open_nested_source("trees", trees, weights)
    return compute_mean(source, policy, confidence_level, fraction)
