"""Group summaries on the device, from one read of the rows in the order of their groups."""

import numpy as np
import torch

from meanwise._reduce.engines.group_blocks import is_in_kernel_range, validate_codes
from meanwise._reduce.engines.triton import tensor_array
from meanwise._reduce.engines.triton.kernels import groups as kernels
from meanwise._reduce.engines.triton.launch import (
    count_processors,
    launch_kernel,
    round_up_to_power,
    select_comparison_dtype,
)
from meanwise._reduce.engines.triton.transfers import download_tensor, upload_array
from meanwise._reduce.group_summary import EXTREME_COUNT, GroupSummary
from meanwise._typing import FloatArray, IndexArray, IntArray

TILE_VALUES = 256
UNROLL = 8
WARP_COUNT = 2
# Groups are split into runs until each multiprocessor has this many columns of runs to read.
RUN_COLUMNS_PER_PROCESSOR = 4096
MIN_RUN_LENGTH = 64


def summarize_groups(
    x: torch.Tensor,
    codes: IndexArray,
    group_count: int,
    centers: torch.Tensor | None = None,
    factors: torch.Tensor | None = None,
) -> GroupSummary | None:
    """Return the summary of `x`, or of ``(x - centers[codes]) * factors[:, None]``.

    Return None if the power sums of float64 values left the float range.
    """
    counts, fields = _compute_fields(x, codes, group_count, centers, factors)
    is_float64 = x.dtype == torch.float64 or factors is not None
    if is_float64 and not is_in_kernel_range(fields):
        return None
    extremes = fields[:EXTREME_COUNT]
    extremes[:] = np.where(np.isfinite(extremes), extremes, np.nan)
    with np.errstate(all="ignore"):
        return GroupSummary.from_power_sums(counts, extremes, fields[4], fields[5:])


def compute_group_sums(
    x: torch.Tensor, codes: IndexArray, group_count: int, weights: torch.Tensor
) -> FloatArray:
    counts, fields = _compute_fields(x, codes, group_count, None, weights)
    extremes, interior_counts = fields[:EXTREME_COUNT], np.maximum(counts - EXTREME_COUNT, 0)
    with np.errstate(all="ignore"):
        extreme_sums = np.where(np.isfinite(extremes), extremes, 0.0).sum(axis=0)
        return extreme_sums + fields[5] + fields[4] * interior_counts[:, None]


def compute_group_distances(
    x: torch.Tensor, codes: IndexArray, centers: torch.Tensor, inverse_scale: torch.Tensor
) -> FloatArray:
    n, d = x.shape
    tile_columns = min(round_up_to_power(d), TILE_VALUES)
    tile_rows = 4 * TILE_VALUES // tile_columns
    out = torch.empty((2, n), dtype=torch.float64, device=x.device)
    launch_kernel(
        kernels.compute_group_distances, (-(-n // tile_rows),), x,
        _upload_codes(x, codes, len(centers)).long(), centers, inverse_scale, out, n, d,
        *x.stride(), tile_rows, tile_columns,
    )  # fmt: skip
    return download_tensor(out)


def _upload_codes(x: torch.Tensor, codes: IndexArray, group_count: int) -> torch.Tensor:
    """A narrow dtype shortens the transfer and the radix sort."""
    validate_codes(codes, len(x), group_count)
    dtype = np.min_scalar_type(-max(group_count + 1, 2**15))
    return upload_array(codes.astype(dtype), x.device)


def _compute_fields(
    x: torch.Tensor,
    codes: IndexArray,
    group_count: int,
    centers: torch.Tensor | None,
    factors: torch.Tensor | None,
) -> tuple[IntArray, FloatArray]:
    """Return each group's row count, and the kernels' fields in shape (9, groups, d)."""
    n, d = x.shape
    sorted_codes, order = _upload_codes(x, codes, group_count).sort(stable=True)
    group_range = torch.arange(group_count + 1, dtype=sorted_codes.dtype, device=x.device)
    edges = torch.searchsorted(sorted_codes, group_range).cpu().numpy()
    run_length = max(
        n * d // (RUN_COLUMNS_PER_PROCESSOR * count_processors(x.device)), MIN_RUN_LENGTH
    )
    tile_columns = min(round_up_to_power(d), TILE_VALUES)
    tile_tasks = TILE_VALUES // tile_columns
    options = {"TILE_TASKS": tile_tasks, "TILE_COLUMNS": tile_columns, "num_warps": WARP_COUNT}
    counts, parts = np.diff(edges), None
    while parts is None or parts.shape[1] > group_count:
        table, edges = _split_into_runs(edges, run_length if parts is None else MIN_RUN_LENGTH)
        tasks, task_count = upload_array(table, x.device), len(table)
        out = torch.empty((9, task_count, d), dtype=torch.float64, device=x.device)
        grid = (-(-task_count // tile_tasks) * -(-d // tile_columns),)
        if parts is None:
            dtype = select_comparison_dtype(x if factors is None else factors)
            launch_kernel(
                kernels.summarize_runs, grid, x, order, centers, factors, tasks, out, task_count, d,
                *x.stride(), dtype, UNROLL, **options,
            )  # fmt: skip
        else:
            part_count = parts.shape[1]
            launch_kernel(
                kernels.merge_runs, grid, parts, tasks, out, part_count, task_count, d, **options
            )
        parts = out
    if group_count * d < tensor_array.MIN_DEVICE_VALUES:
        return counts, download_tensor(parts)
    return counts, tensor_array.wrap_tensor(parts)


def _split_into_runs(edges: IntArray, max_length: int) -> tuple[IntArray, IntArray]:
    """Return the kernels' `tasks` for the groups between `edges`, and the groups' edges in it."""
    run_counts = np.maximum(-(-np.diff(edges) // max_length), 1)
    run_edges = np.concatenate([[0], np.cumsum(run_counts)])
    group = np.repeat(np.arange(len(run_counts)), run_counts)
    starts = edges[group] + (np.arange(len(group)) - run_edges[group]) * max_length
    stops = np.minimum(starts + max_length, edges[group + 1])
    return np.stack([starts, stops, edges[group], edges[group + 1], group], axis=1), run_edges
