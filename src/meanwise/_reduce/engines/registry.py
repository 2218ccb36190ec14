"""Which engine reads which kind of block. Each engine is imported on first use."""

from itertools import chain

import numpy as np

from meanwise._data.blocks import Matrix, NestedRows, is_sparse
from meanwise._data.host import is_host_dense, to_host
from meanwise._reduce.engines.base import Engine
from meanwise._reduce.engines.numpy import NumPyEngine
from meanwise._reduce.kernel_policy import should_use_kernels


def select_engine(values: Matrix, use_kernels: bool | None = None) -> Engine:
    """Return an engine for `values`. `use_kernels` overrides the choice in main memory."""
    if not isinstance(values, np.ndarray):
        if is_sparse(values):
            return _select_sparse_engine(values, use_kernels)
        if not is_host_dense(values) and (engine := _find_device_engine(values)):
            return engine
    if use_kernels is None:
        use_kernels = should_use_kernels(values.shape[0] * values.shape[1], record=False)
    if not use_kernels:
        return NumPyEngine(values)
    from meanwise._reduce.engines.dense import DenseEngine

    return DenseEngine(values)


def concatenate_rows(blocks: list[Matrix], *, copy: bool = True) -> Matrix:
    """Stack the `values` of engines that `Engine.select_rows` returned, or views of them."""
    if any(map(is_sparse, blocks)):
        from scipy import sparse

        return sparse.vstack([sparse.csr_array(block) for block in blocks], format="csr")
    arrays = [to_host(block) for block in blocks]
    return np.concatenate(arrays) if copy else NestedRows.from_leaves([[*chain(*arrays)]])


def _select_sparse_engine(values: Matrix, use_kernels: bool | None) -> Engine:
    if not (should_use_kernels(values.nnz, "sparse") if use_kernels is None else use_kernels):
        from meanwise._reduce.engines.sparse import SparseEngine

        return SparseEngine(values)
    from meanwise._reduce.engines.compiled_sparse import CompiledSparseEngine

    return CompiledSparseEngine(values)


def _find_device_engine(values: Matrix) -> Engine | None:
    """Return None for nested rows that Triton cannot read; they are downloaded tile by tile."""
    from meanwise._reduce.engines.triton.support import is_supported_array

    is_nested = isinstance(values, NestedRows)
    arrays = (
        [leaf[0] for leaf in values.leaves if not is_host_dense(leaf[0])] if is_nested else [values]
    )
    value_count = values.shape[0] * values.shape[1]
    if should_use_kernels(value_count, "triton") and all(map(is_supported_array, arrays)):
        from meanwise._reduce.engines.triton.engine import TritonEngine

        return TritonEngine(values)
    if is_nested:
        return None
    from meanwise._reduce.engines.array_api import ArrayApiEngine

    return ArrayApiEngine(values)
