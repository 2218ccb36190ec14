"""Power sums of standardized rows, which can be converted to another center and scale."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from meanwise._reduce.engines.base import Engine, sum_weight_powers, to_kernel_array
from meanwise._reduce.kernel_policy import should_use_kernels
from meanwise._reduce.kernels import formulas
from meanwise._typing import FloatArray

# With fewer columns, a formula in NumPy costs too little to repay compiling it.
MIN_FUSED_COLUMNS = 4096
_MIN_FLOAT = 5e-324


class Scaling(NamedTuple):
    center: FloatArray
    scale: FloatArray


class PowerSums(NamedTuple):
    """Sums over some rows of (weight z)**k per column, and of weight**k, for k = 1, 2, 3."""

    scaling: Scaling
    sums: FloatArray
    weight: FloatArray

    def rescale_sums(self, scaling: Scaling) -> FloatArray:
        """Return the sums in `scaling`. With unequal weights, only the first is exact."""
        sums, (w1, w2, w3) = self.sums, self.weight.tolist()
        weight_sums = w1 or _MIN_FLOAT, w2 or _MIN_FLOAT, w3  # The divisors may have underflowed.
        arguments = sums[0], sums[1], sums[2], *self.scaling, *scaling, *weight_sums
        return evaluate_formula(formulas.rescale_sums, 3, *arguments)

    def merge_sums(self, other: "PowerSums") -> "PowerSums":
        (center, scale), (other_center, other_scale) = self.scaling, other.scaling
        if center is other_center and scale is other_scale:
            return PowerSums(self.scaling, self.sums + other.sums, self.weight + other.weight)
        half_distance = abs(center / 2 - other_center / 2)
        scaling = Scaling(center, np.maximum(np.maximum(scale, other_scale), half_distance))
        sums = self.rescale_sums(scaling) + other.rescale_sums(scaling)
        return PowerSums(scaling, sums, self.weight + other.weight)

    def slice_columns(self, columns: slice) -> "PowerSums":
        scaling = Scaling(self.scaling.center[columns], self.scaling.scale[columns])
        return PowerSums(scaling, self.sums[:, columns], self.weight)


@np.errstate(all="ignore")
def evaluate_formula(
    formula: Callable[..., tuple], result_count: int, first: FloatArray, *others: FloatArray | float
) -> FloatArray:
    """Return the stacked results of one of `formulas`, whose vectors have the length of `first`."""
    if not isinstance(first, np.ndarray):
        from meanwise._reduce.engines.triton.elementwise import evaluate_on_device

        return evaluate_on_device(formula, first, *others)
    if len(first) == 1:  # Arithmetic on NumPy scalars is ten times as fast as on arrays.
        scalars = [x[0] if isinstance(x, np.ndarray) else x for x in others]
        return np.array(formula(first[0], *scalars))[:, None]
    if len(first) < MIN_FUSED_COLUMNS or not any(
        should_use_kernels(0, family, record=False) for family in ("dense", "sparse")
    ):
        return np.array(formula(first, *others))
    from meanwise._reduce.kernels.elementwise import compile_formula

    out = np.empty((result_count, len(first)))
    arguments = (
        x if isinstance(x, (int, float)) else to_kernel_array(np.asarray(x))
        for x in (first, *others)
    )
    compile_formula(formula)(out, tuple(arguments))
    return out


def compute_power_sums(engine: Engine, scaling: Scaling, weights: FloatArray) -> PowerSums:
    sums = engine.compute_power_sums(scaling.center, 1 / scaling.scale, weights)
    return PowerSums(scaling, sums, sum_weight_powers(weights, engine.row_count))
