"""The choice between NumPy and Numba kernels.

Importing Numba and loading cached kernels takes about half a second, and compiling them up to ten
seconds. Each family of kernels is therefore loaded only once there is enough work to repay that.
"""

import os
import sys
from collections import Counter
from functools import cache
from importlib import import_module
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from meanwise._typing import RealArray
from meanwise._validation import validate_choice

# One input of this many values loads the kernels, if they are in the on-disk cache.
MIN_KERNEL_VALUES = 2**20
# So does this total over all inputs, for which NumPy takes about as long as loading does.
MAX_NUMPY_VALUES = 2**24
# This total compiles them if they are not cached. NumPy takes about three seconds for it.
MIN_COMPILATION_VALUES = 2**26
# The fixed cost of a call in NumPy, as a number of values.
MIN_VALUES_PER_CALL = 2**10

# A module of each family of Numba kernels.
_KERNEL_MODULES = {
    "dense": "meanwise._reduce.kernels.rows",
    "sparse": "meanwise._reduce.kernels.sparse",
    "groups": "meanwise._reduce.kernels.groups",
    "experiments": "meanwise._experiments.kernels",
    "sketches": "meanwise._experiments.sketches.kernels",
}

_value_totals: Counter[str] = Counter()
_loaded_families: set[str] = set()


def should_use_kernels(
    value_count: int, family: str = "dense", *, record: bool = True, is_streamed: bool = False
) -> bool:
    """Return whether `value_count` values should go to the kernels of `family`.

    Once true, it stays true for that family. With `record`, the values count toward the total.
    Until Numba is imported, values that are streamed from a file count only toward that total, as
    parsing them costs as much as NumPy does. `MEANWISE_KERNELS` overrides the choice.
    """
    if (setting := os.environ.get("MEANWISE_KERNELS") or "auto") != "auto":
        return validate_choice("MEANWISE_KERNELS", setting, ("auto", "always", "never")) == "always"
    if family in _loaded_families:
        return True
    if record:
        _value_totals[family] += max(value_count, MIN_VALUES_PER_CALL)
    total = max(_value_totals[family], value_count)
    is_medium = value_count >= MIN_KERNEL_VALUES and (not is_streamed or "numba" in sys.modules)
    if total >= MIN_COMPILATION_VALUES or (
        (is_medium or total >= MAX_NUMPY_VALUES) and _is_cheap_to_load(family)
    ):
        _loaded_families.add(family)
    return family in _loaded_families


@cache
def _is_cheap_to_load(family: str) -> bool:
    """Return false if `family` consists of Numba kernels that no process has compiled yet."""
    if (module_name := _KERNEL_MODULES.get(family)) is None:
        return True
    members = vars(import_module(module_name)).values()
    directories = {member.stats.cache_path for member in members if hasattr(member, "py_func")}
    pattern = f"{module_name.rpartition('.')[2]}.*.nbi"
    return any(any(Path(directory).glob(pattern)) for directory in directories - {None})


def reset_kernel_policy() -> None:
    """Make the next choices as in a new process."""
    _value_totals.clear()
    _loaded_families.clear()


def to_kernel_input(values: RealArray, dtype: DTypeLike) -> RealArray:
    """Return `values` contiguous and read-only, so that a kernel is compiled for one signature."""
    view = np.require(values, dtype, ["C", "A", "E"]).view()
    view.flags.writeable = False
    return view
