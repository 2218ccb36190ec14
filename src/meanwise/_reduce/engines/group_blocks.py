"""The group operations of `Engine` in main memory: NumPy for small blocks, kernels for large."""

from collections.abc import Sequence
from functools import partial, reduce
from itertools import chain

import numpy as np

from meanwise._data.blocks import Matrix, is_sparse
from meanwise._data.host import is_host_dense, to_host
from meanwise._reduce.engines.group_kernels import (
    VALUES_PER_COPY,
    Bins,
    Chunk,
    is_row_major,
    run_kernels,
    to_row_major,
)
from meanwise._reduce.group_summary import (
    EXTREME_COUNT,
    GroupSummary,
    Moments,
    concatenate_columns,
    pool_moments,
    summarize_rows,
)
from meanwise._reduce.kernel_policy import should_use_kernels, to_kernel_input
from meanwise._threads import map_in_order, run_tasks, split_range
from meanwise._typing import FloatArray, IndexArray, IntArray

# NumPy takes this many times longer per value here than in the passes without groups.
NUMPY_COST = 4
# Rows are gathered by group, which is fast within a chunk that fits the CPU cache.
VALUES_PER_CHUNK = 2**18
# Merging two summaries of a group costs as much as summarizing a few hundred of its rows.
MIN_CHUNK_ROWS_PER_GROUP = 2**10
MAX_CHUNKED_COLUMNS = 64
# With more binned cells, separate bins for each chunk would cost much time and memory.
MAX_MERGED_CELLS = 32
# NumPy's temporaries for this many pairs of a group and a column stay in the CPU cache.
CELLS_PER_TASK = 2**15
# The fourth powers of differences between smaller values could underflow.
MIN_KERNEL_MAGNITUDE = 1e-50


def should_use_group_kernels(value_count: int, *, record: bool = False) -> bool:
    """Only summaries `record` their values, so that each counts once per pass."""
    return should_use_kernels(NUMPY_COST * value_count, "groups", record=record)


def validate_codes(codes: IndexArray, row_count: int, group_count: int) -> None:
    """Kernels index memory with the codes."""
    if len(codes) != row_count or codes.min(initial=0) < -1 or codes.max(initial=-1) >= group_count:
        raise IndexError(f"codes must hold one value in [-1, {group_count}) per row.")


def summarize_block(values: Matrix, codes: IndexArray, group_count: int) -> GroupSummary:
    """Return the summary of any kind of `values`. The code -1 skips a row."""
    if is_sparse(values):
        return _summarize_sparse(values, codes, group_count)
    return _summarize_dense(Chunk(values, codes, group_count))


def summarize_residuals(
    values: Matrix, codes: IndexArray, centers: FloatArray, factors: FloatArray
) -> GroupSummary:
    """Summarize ``(values - centers[codes]) * factors[:, None]``."""
    if not is_sparse(values):
        return _summarize_dense(Chunk(values, codes, len(centers), centers, factors))
    tiles = split_range(values.shape[1], VALUES_PER_COPY // len(codes))
    return concatenate_columns(
        [summarize_residuals(to_host(values[:, j]), codes, centers[:, j], factors) for j in tiles]
    )


def _summarize_dense(block: Chunk) -> GroupSummary:
    size = len(block.codes) * block.values.shape[1]
    if block.group_count and size and should_use_group_kernels(size, record=True):
        return scan_block(block, ())[0]
    validate_codes(block.codes, block.values.shape[0], block.group_count)
    return _summarize_in_numpy(block)


def scan_block(block: Chunk, binned_columns: Sequence[int]) -> tuple[GroupSummary, Bins]:
    """Return the kernels' summary, and the bins of `binned_columns`, from one read."""
    chunks = _split_rows(block)
    counts, fields, bins = _run_chunks(chunks, binned_columns, summarizes=True)
    stacked = fields[0] if len(chunks) == 1 else np.concatenate(fields, axis=1)
    if is_in_kernel_range(stacked):  # The groups of all chunks are converted at once.
        parts = [_convert_fields(np.concatenate(counts), stacked)]
    else:
        parts = run_tasks(_summarize_in_numpy, chunks)
    if len(chunks) > 1:
        groups = np.tile(np.arange(block.group_count), len(chunks))
        parts = [merge_summaries(parts, [groups], block.group_count)]
    return parts[0], bins


def bin_block(block: Chunk, columns: Sequence[int]) -> Bins:
    return _run_chunks(_split_rows(block), columns, summarizes=False)[2]


def _run_chunks(
    chunks: list[Chunk], binned_columns: Sequence[int], *, summarizes: bool
) -> tuple[Sequence[IntArray], Sequence[FloatArray], Bins]:
    """Run the chunks on threads, or else in turn, so that each adds to the bins of the last."""
    if len(binned_columns) * chunks[0].group_count <= MAX_MERGED_CELLS:
        results = run_tasks(
            lambda chunk: run_kernels(chunk, binned_columns, summarizes, []), chunks
        )
        counts, fields, parts = zip(*results, strict=True)
        return counts, fields, list(chain(*parts))
    pairs, bins = [], list[FloatArray]()
    for chunk in chunks:
        *pair, bins = run_kernels(chunk, binned_columns, summarizes, bins)
        pairs.append(pair)
    counts, fields = zip(*pairs, strict=True)
    return counts, fields, bins


def merge_summaries(
    parts: Sequence[GroupSummary], group_indices: Sequence[IndexArray], group_count: int
) -> GroupSummary:
    """Merge `parts`, whose concatenated groups are at the concatenated `group_indices`."""
    groups = np.concatenate(group_indices)
    counts = np.concatenate([part.counts for part in parts])
    extremes = np.concatenate([np.asarray(part.extremes) for part in parts], axis=1)
    codes = np.where(np.arange(EXTREME_COUNT)[:, None] < counts, groups, -1).ravel()
    merged = summarize_block(extremes.reshape(len(codes), extremes.shape[2]), codes, group_count)
    interior = pool_moments(
        [merged.interior, *(part.interior for part in parts)],
        np.concatenate([merged.interior_counts, np.maximum(counts - EXTREME_COUNT, 0)]),
        np.concatenate([np.arange(group_count), groups]),
        group_count,
    )
    if not all(part.is_finite() for part in parts):
        interior.mean[:] = np.nan
    totals = np.bincount(groups, counts, group_count).astype(np.int64)
    return GroupSummary(totals, merged.extremes, interior)


def sum_block(
    values: Matrix, codes: IndexArray, group_count: int, weights: FloatArray
) -> FloatArray:
    """Return each group's weighted sum of rows. The code -1 skips a row."""
    row_count, column_count = values.shape
    validate_codes(codes, row_count, group_count)
    uses_kernel = should_use_group_kernels(row_count * column_count)

    def sum_tile(rows: slice, columns: slice) -> FloatArray:
        tile = to_host(values[:, columns] if rows.start is None else values[rows, columns])
        if not uses_kernel:
            with np.errstate(over="ignore", invalid="ignore"):
                bins, products = codes[rows] + 1, tile.T * weights[rows]
            return np.array([np.bincount(bins, x, group_count + 1)[1:] for x in products]).T
        from meanwise._reduce.kernels.groups import sum_rows

        sums = np.zeros((group_count, tile.shape[1]))
        vectors = to_kernel_input(codes[rows], np.intp), to_kernel_input(weights[rows], np.float64)
        sum_rows(to_row_major(tile), *vectors, sums)
        return sums

    if is_row_major(values):
        slices = split_range(row_count, max(VALUES_PER_COPY // column_count, 16 * group_count))
        with np.errstate(over="ignore", invalid="ignore"):
            return reduce(np.add, map_in_order(lambda rows: sum_tile(rows, slice(None)), slices))
    step = 1 if uses_kernel and is_host_dense(values) else VALUES_PER_COPY // row_count
    tiles = run_tasks(partial(sum_tile, slice(None)), split_range(column_count, step))
    return np.concatenate([tile.T for tile in tiles]).T


def measure_block(
    values: Matrix, codes: IndexArray, centers: FloatArray, inverse_scale: FloatArray
) -> FloatArray:
    """Return each row's means of ``|z|`` and ``z**2``, for ``z = (x - center) * inverse_scale``."""
    row_count, column_count = values.shape
    validate_codes(codes, row_count, len(centers))
    sums = np.empty((2, row_count))
    uses_kernel = should_use_group_kernels(row_count * column_count)

    def measure_chunk(rows: slice) -> None:
        chunk = to_host(values[rows, :])
        if uses_kernel:
            from meanwise._reduce.kernels.groups import measure_rows

            chunk_codes = to_kernel_input(codes[rows], np.intp)
            measure_rows(to_row_major(chunk), chunk_codes, centers, inverse_scale, *sums[:, rows])
            return
        with np.errstate(over="ignore", invalid="ignore"):
            z = abs(chunk - centers[codes[rows]]) * inverse_scale
            sums[:, rows] = z.sum(axis=1), np.vecdot(z, z)

    list(map_in_order(measure_chunk, split_range(row_count, VALUES_PER_COPY // column_count)))
    return sums / column_count


def _split_rows(block: Chunk) -> list[Chunk]:
    values, group_count = block.values, block.group_count
    row_count, column_count = values.shape
    validate_codes(block.codes, row_count, group_count)
    gathered_column_count = min(column_count, 4) if is_row_major(values) else 1
    step = max(VALUES_PER_CHUNK // gathered_column_count, MIN_CHUNK_ROWS_PER_GROUP * group_count)
    # Slicing the rows of a sparse or device array is slow.
    if row_count < 2 * step or column_count > MAX_CHUNKED_COLUMNS or not is_host_dense(values):
        return [block]
    slices = split_range(row_count, -(-row_count // (row_count // step)))
    return list(map(block.slice_rows, slices))


def _convert_fields(counts: IntArray, fields: FloatArray) -> GroupSummary:
    extremes, origin, sums = fields[:4], fields[4], fields[5:]
    if len(small := np.flatnonzero(counts < EXTREME_COUNT)):
        for slot in range(EXTREME_COUNT):
            extremes[slot, small[counts[small] <= slot]] = np.nan

    def convert_sums(groups: slice) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            part = GroupSummary.from_power_sums(
                counts[groups], extremes, origin[groups], sums[:, groups]
            )
        for field, values in zip(sums, part.interior, strict=True):
            field[groups] = values

    run_tasks(convert_sums, split_range(len(counts), CELLS_PER_TASK // origin.shape[1]))
    return GroupSummary(counts, extremes, Moments(*sums))


def _summarize_in_numpy(chunk: Chunk) -> GroupSummary:
    slices = split_range(chunk.values.shape[1], VALUES_PER_COPY // max(len(chunk.codes), 1))
    tiles = map(chunk.read_columns, slices)
    return concatenate_columns([summarize_rows(x, chunk.codes, chunk.group_count) for x in tiles])


def is_in_kernel_range(fields: FloatArray) -> bool:
    """Return whether the power sums of finite values neither overflowed nor underflowed."""
    origin, square_sums, fourth_sums = fields[4], fields[6], fields[8]
    if np.isnan(origin.min()):  # The caller omits the non-finite rows and calls again.
        return True
    if not fourth_sums.max() < 1e300:
        return False
    is_suspect = square_sums < MIN_KERNEL_MAGNITUDE**2
    limit, values = MIN_KERNEL_MAGNITUDE * 1e16, (fields[1], fields[3], origin)
    return not any((is_suspect & (x != 0) & (x < limit) & (x > -limit)).any() for x in values)


def _summarize_sparse(values: Matrix, codes: IndexArray, group_count: int) -> GroupSummary:
    """Summarize the stored values and a few zeros as one column, and add the other zeros."""
    validate_codes(codes, values.shape[0], group_count)
    column_count, stored = values.shape[1], values.tocoo(copy=False)
    size = group_count * column_count
    keys = np.maximum((codes * column_count).take(stored.row) + stored.col, -1)
    counts = np.bincount(codes + 1, minlength=group_count + 1)[1:]
    stored_counts = np.bincount(keys + 1, minlength=size + 1)[1:]
    zero_counts, cells = counts.repeat(column_count) - stored_counts, np.flatnonzero(stored_counts)
    # Beside this many zeros, the others are interior values.
    zero_keys = cells.repeat(np.minimum(zero_counts[cells], EXTREME_COUNT))
    data = np.concatenate([stored.data, np.zeros(len(zero_keys), stored.dtype)])
    summary = summarize_block(data[:, None], np.concatenate([keys, zero_keys]), size)
    extremes, fields = summary.extremes[:, :, 0], [field[:, 0] for field in summary.interior]
    extremes[(np.arange(EXTREME_COUNT)[:, None] < zero_counts) & (stored_counts == 0)] = 0
    interior, sizes = Moments._make(f[cells] for f in fields), summary.interior_counts[cells]
    pooled = interior.add_zeros(sizes, np.maximum(zero_counts[cells] - EXTREME_COUNT, 0))
    for field, pooled_field in zip(fields, pooled, strict=True):
        field[cells] = pooled_field
    interior = Moments._make(field.reshape(group_count, column_count) for field in fields)
    return GroupSummary(
        counts, extremes.reshape(EXTREME_COUNT, group_count, column_count), interior
    )
