"""A second pass for ratios whose variance cancels, such as weighted values near 1e9.

The variance of y - R x is a difference of the moments of y and x, which loses all digits if y is
nearly proportional to x. Subtracting R x from each row first avoids that.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from meanwise._errors import InputError
from meanwise._experiments.metrics import MetricSet
from meanwise._experiments.table import Table
from meanwise._typing import FloatArray

# Limits of `Influence.cancellation`. Past the first, the third moment has under four digits. Past
# the second, it has none.
MAX_ACCURATE_CANCELLATION = 1e8
MAX_USABLE_CANCELLATION = 1e11


def find_origins(cancellation: FloatArray, means: FloatArray) -> FloatArray | None:
    """Return each metric's mean if its variance cancels, else 0; or None if none does."""
    is_inaccurate = cancellation > MAX_ACCURATE_CANCELLATION
    return np.where(is_inaccurate, means, 0) if is_inaccurate.any() else None


def apply_origins(
    tables: Sequence[Table], caps: FloatArray | None, origins: FloatArray
) -> list[Table]:
    """Return `tables` with `origins`, and with the `caps` that the first pass resolved."""
    return [
        t.replace_metrics(replace(t.design.metrics, caps=caps, origins=origins)) for t in tables
    ]


def validate_cancellation(cancellation: FloatArray, metrics: MetricSet) -> None:
    """Raise an error if a variance cancels in rows that cannot be read again."""
    if len(indices := np.flatnonzero(cancellation > MAX_USABLE_CANCELLATION)):
        raise InputError(
            f"The metric {metrics.names[indices[0] % metrics.count]!r} varies too little relative "
            "to its mean for an accurate variance in one pass. Subtract a typical value from it, "
            "or for a ratio that multiple of the denominator from the numerator."
        )
