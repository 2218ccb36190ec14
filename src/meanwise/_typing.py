"""Type aliases that the packages share."""

__lazy_modules__ = ["numpy", "numpy.typing"]

from typing import Any

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.float64]
type IndexArray = NDArray[np.intp]
type IntArray = NDArray[np.int64]
type BoolArray = NDArray[np.bool_]
# An ndarray of any real dtype.
type RealArray = NDArray[Any]
# An ndarray of group labels or names, of any dtype.
type LabelArray = NDArray[Any]
# Selects rows of an array, without a copy where it is a slice.
type RowSelector = slice | IndexArray
type Seed = int | np.random.SeedSequence | np.random.BitGenerator | np.random.Generator | None
