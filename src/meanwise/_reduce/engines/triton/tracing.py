"""A per-column formula as a list of operations, recorded by calling it with symbolic vectors.

This module imports neither PyTorch nor Triton.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from meanwise._typing import FloatArray

# The name of a ufunc and the indices of the steps that give its operands; or "vector" or "scalar"
# and an index into those arguments. A unary operation repeats its operand.
type Step = tuple[str, int, int]


@dataclass(slots=True, eq=False)
class Trace:
    """A step holds a scalar's index, not its value, so one kernel serves all values."""

    steps: list[Step] = field(default_factory=list)
    vectors: list[FloatArray] = field(default_factory=list)
    scalars: list[float] = field(default_factory=list)

    def add_step(self, name: str, first: int, second: int) -> "_Symbol":
        self.steps.append((name, first, second))
        return _Symbol(self, len(self.steps) - 1)

    def to_symbol(self, value: "_Symbol | FloatArray | float") -> "_Symbol":
        if isinstance(value, _Symbol):
            return value
        if isinstance(value, int | float):
            self.scalars.append(float(value))
            return self.add_step("scalar", len(self.scalars) - 1, 0)
        self.vectors.append(value)
        return self.add_step("vector", len(self.vectors) - 1, 0)


class _Symbol(NDArrayOperatorsMixin):
    def __init__(self, trace: Trace, index: int) -> None:
        self.trace, self.index = trace, index

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *operands: "_Symbol | float", out: object = None
    ) -> "_Symbol":
        """`out` is ignored: an augmented assignment rebinds its name, as it does for a number."""
        indices = [self.trace.to_symbol(operand).index for operand in operands]
        return self.trace.add_step(ufunc.__name__, indices[0], indices[-1])


def trace_formula(
    formula: Callable[..., tuple], arguments: Sequence[FloatArray | float]
) -> tuple[Trace, tuple[int, ...]]:
    """Return the operations of `formula`, and the indices of the steps that give its results."""
    trace = Trace()
    results = formula(*(x if isinstance(x, int | float) else trace.to_symbol(x) for x in arguments))
    return trace, tuple(trace.to_symbol(result).index for result in results)
