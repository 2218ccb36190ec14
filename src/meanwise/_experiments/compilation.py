"""When the comparisons use their kernels, and the array type that those are compiled for."""

from meanwise._data.blocks import Matrix, is_sparse
from meanwise._reduce.kernel_policy import should_use_kernels

VALUES_PER_SPARSE_COLUMN = 8


def record_workload(value_count: int) -> None:
    """Count `value_count` values toward the work that repays loading the kernels."""
    should_use_kernels(value_count, "experiments")


def should_compile() -> bool:
    return should_use_kernels(0, "experiments", record=False)


def count_values(values: Matrix) -> int:
    """Return the size of `values`. Testing a sparse column costs as much as some stored values."""
    row_count, column_count = values.shape
    if is_sparse(values):
        return values.nnz + VALUES_PER_SPARSE_COLUMN * column_count
    return row_count * column_count
