"""The engine for PyTorch, CuPy and JAX arrays on a CUDA device. Rows stay on the device."""

import math
from collections.abc import Callable
from functools import cache, reduce
from operator import add

import numpy as np
import torch
import triton.language as tl

from meanwise._data.blocks import Matrix, NestedRows
from meanwise._reduce.engines.base import EMPTY_FLOATS, NO_ROWS, ClippedSums, Engine
from meanwise._reduce.engines.tiled import TiledEngine
from meanwise._reduce.engines.triton import groups, tensor_array
from meanwise._reduce.engines.triton.kernels import fused, reductions
from meanwise._reduce.engines.triton.launch import (
    count_processors,
    launch_kernel,
    round_up_to_power,
    select_comparison_dtype,
)
from meanwise._reduce.engines.triton.segments import (
    Segment,
    to_device_rows,
    to_tensor,
)
from meanwise._reduce.engines.triton.tensor_array import TensorArray, to_device_tensor, wrap_tensor
from meanwise._reduce.engines.triton.transfers import download_tensor, upload_array
from meanwise._reduce.group_summary import GroupSummary
from meanwise._typing import BoolArray, FloatArray, IndexArray

# A program of the fused kernel holds whole rows in registers.
MAX_FUSED_COLUMNS = 4096
TILE_VALUES = 512
UNROLL = 8
GRAM_TILE_ROWS = GRAM_TILE_COLUMNS = 64
PROGRAMS_PER_PROCESSOR = 8
FUSED_WARPS_PER_PROCESSOR = 24


class TritonEngine(TiledEngine):
    """Gram matrices of columns and projections are inherited, and run in cuBLAS."""

    xp = torch
    values_per_tile = 2**24

    def __init__(self, values: Matrix) -> None:
        if isinstance(values, NestedRows):
            values = to_device_rows(values)
            self._segments = values.segments
        else:
            values = to_tensor(values)
            self._segments = [Segment(values)]
        super().__init__(values)
        self._device = self._segments[0].tensor.device
        self._processor_count = count_processors(self._device)
        self._is_wide = self.column_count >= tensor_array.MIN_DEVICE_VALUES
        self._tile_columns = min(round_up_to_power(self.column_count), TILE_VALUES)

    def compute_squared_norms(self, center: FloatArray, inverse_scale: FloatArray) -> FloatArray:
        return self._download(
            self._compute_norms(self._upload(center), self._upload(inverse_scale))
        )

    def compute_power_sums(
        self,
        center: FloatArray,
        inverse_scale: FloatArray | None,
        weights: FloatArray,
        clamp: FloatArray | None = None,
    ) -> FloatArray:
        vectors = center, inverse_scale, clamp, weights if len(weights) else None
        uploaded = [None if vector is None else self._upload(vector) for vector in vectors]
        share_count = self._count_row_shares(PROGRAMS_PER_PROCESSOR)
        out = self._allocate_buffer(
            share_count, 1 if inverse_scale is None else 3, self.column_count
        )
        for segment in self._segments:
            self._reduce_columns(
                reductions.compute_power_sums, segment, share_count, *uploaded, out
            )
        return self._wrap_columns(out.sum(0) if share_count > 1 else out[0])

    def compute_extremes(self, weights: FloatArray) -> FloatArray:
        uploaded = self._upload(weights) if len(weights) else None
        share_count = self._count_row_shares(PROGRAMS_PER_PROCESSOR // 2)
        subset_count = share_count * TILE_VALUES // self._tile_columns
        out = self._allocate_buffer(6, subset_count, self.column_count)
        for segment in self._segments:
            dtype = select_comparison_dtype(segment.tensor)
            self._reduce_columns(
                reductions.compute_extremes,
                segment,
                share_count,
                uploaded,
                out,
                COMPARISON_DTYPE=dtype,
            )
        if subset_count == 1:
            return self._wrap_columns(out[:, 0])
        high, low = out.view(2, -1, self.column_count)
        merged = high.topk(3, dim=0).values, low.topk(3, dim=0, largest=False).values
        return self._wrap_columns(torch.cat(merged))

    def compute_clipped_sums(
        self,
        center: FloatArray,
        inverse_scale: FloatArray,
        weights: FloatArray,
        *,
        limit: float,
        clip: bool,
        top_row_count: int = 0,
    ) -> ClippedSums:
        n, d = self.row_count, self.column_count
        if d > MAX_FUSED_COLUMNS or isinstance(self.values, NestedRows):
            return super().compute_clipped_sums(
                center, inverse_scale, weights, limit=limit, clip=clip, top_row_count=top_row_count
            )
        options = select_fused_options(d, self.values.stride(0), self.values.element_size())
        rows_per_tile = options["UNROLL"] * options["TILE_ROWS"]
        tile_count = -(-n // rows_per_tile)
        program_count = min(
            tile_count,
            -(-FUSED_WARPS_PER_PROCESSOR // options["num_warps"]) * self._processor_count,
        )
        parameters = self._upload(np.concatenate([center, inverse_scale, [limit]]))
        uploaded_weights = self._upload(weights) if len(weights) else None
        out = self._allocate_buffer(program_count, (1 if clip else 3) * d + 7)
        tile_maxima = self._allocate_buffer(tile_count) if top_row_count else None
        launch_kernel(
            fused.compute_clipped_sums, (program_count,), self.values, parameters,
            uploaded_weights, out, tile_maxima, n, d, *self.values.stride(), CLIP=clip, **options,
        )  # fmt: skip
        totals, top_rows = out.sum(0), (NO_ROWS, EMPTY_FLOATS)
        if tile_maxima is not None:
            top_rows = self._find_top_rows(
                tile_maxima, rows_per_tile, parameters, uploaded_weights, top_row_count
            )
        downloaded = self._download(totals)
        active, finite, *weight_sums, infinite, clipped = downloaded[-7:].tolist()
        counts = int(active), int(finite), int(infinite), int(clipped)
        return ClippedSums(downloaded[:-7].reshape(-1, d), *counts, weight_sums, *top_rows)

    def compute_row_gram(self, reference_row: int | None, inverse_scale: float) -> FloatArray:
        is_narrow = all(segment.tensor.element_size() <= 4 for segment in self._segments)
        if not (is_narrow and 1e-30 < inverse_scale < 1e30):
            return super().compute_row_gram(reference_row, inverse_scale)
        n, grams = self.row_count, []
        side = -(-n // GRAM_TILE_ROWS)
        reference = None if reference_row is None else self._upload_indices([reference_row])
        for segment in self._segments:
            source, tile_count = segment.build_source(GRAM_TILE_COLUMNS)
            share_count = min(-(-4 * self._processor_count // side**2), tile_count)
            out = self._allocate_buffer(share_count, n, n)
            launch_kernel(
                reductions.compute_row_gram, (side, side, share_count), source, out, reference,
                float(inverse_scale), n, self.column_count, tile_count, GRAM_TILE_ROWS,
                GRAM_TILE_COLUMNS, side == 1, segment.is_nested, num_stages=2 if side == 1 else 1,
            )  # fmt: skip
            grams.append(out.sum(0))
        return self._download(reduce(add, grams))

    def summarize_groups(self, codes: IndexArray, group_count: int) -> GroupSummary:
        summary = None
        if self._has_group_kernels(group_count):
            summary = groups.summarize_groups(self.values, codes, group_count)
        return summary or super().summarize_groups(codes, group_count)

    def compute_group_sums(
        self, codes: IndexArray, group_count: int, weights: FloatArray
    ) -> FloatArray:
        if not self._has_group_kernels(group_count):
            return super().compute_group_sums(codes, group_count, weights)
        return groups.compute_group_sums(self.values, codes, group_count, self._upload(weights))

    def summarize_group_residuals(
        self, codes: IndexArray, centers: FloatArray, factors: FloatArray
    ) -> GroupSummary:
        summary = None
        if self._has_group_kernels(len(centers)):
            uploaded = self._upload(centers), self._upload(factors)
            summary = groups.summarize_groups(self.values, codes, len(centers), *uploaded)
        return summary or super().summarize_group_residuals(codes, np.asarray(centers), factors)

    def compute_group_distances(
        self, codes: IndexArray, centers: FloatArray, inverse_scale: FloatArray
    ) -> FloatArray:
        return groups.compute_group_distances(
            self.values, codes, self._upload(centers), self._upload(inverse_scale)
        )

    def take_rows(self, row_indices: IndexArray, column_step: int = 1) -> FloatArray:
        if not len(row_indices):
            return np.empty((0, -(-self.column_count // column_step)))
        if isinstance(self.values, NestedRows):
            return self._download(_stack_leaves(self.values.select_rows(row_indices, column_step)))
        return self._download(self.values[:, ::column_step][self._upload_indices(row_indices)])

    def take_row(self, row_index: int) -> FloatArray:
        if isinstance(self.values, NestedRows):
            row = torch.cat([leaf[row_index].double() for leaf in self.values.leaves])
        else:
            row = self.values[row_index].to(torch.float64, copy=True)
        return self._wrap_columns(row)

    def to_column_vector(self, values: FloatArray) -> FloatArray:
        return self._wrap_columns(self._upload(values)) if self._is_wide else values

    def select_rows(self, row_indices: IndexArray) -> Engine:
        if isinstance(self.values, NestedRows):
            return TritonEngine(self.values.select_rows(row_indices))
        return TritonEngine(self.values[self._upload_indices(row_indices)])

    def find_non_finite_rows(self) -> BoolArray:
        zeros = self._allocate_buffer(self.column_count).zero_()
        return self._compute_norms(zeros, zeros).isnan().cpu().numpy()

    def _has_group_kernels(self, group_count: int) -> bool:
        return group_count > 0 and not isinstance(self.values, NestedRows)

    def _compute_norms(self, center: torch.Tensor, inverse_scale: torch.Tensor) -> torch.Tensor:
        tile_rows, parts = UNROLL * TILE_VALUES // self._tile_columns, []
        row_tile_count = -(-self.row_count // tile_rows)
        for segment in self._segments:
            source, tile_count = segment.build_source(self._tile_columns)
            program_count = PROGRAMS_PER_PROCESSOR * self._processor_count
            share_count = min(-(-program_count // row_tile_count), tile_count)
            out = self._allocate_buffer(share_count, self.row_count)
            launch_kernel(
                reductions.compute_squared_norms, (row_tile_count, share_count), source, center,
                inverse_scale, out, self.row_count, self.column_count, tile_count, tile_rows,
                self._tile_columns, segment.is_nested, num_warps=8,
            )  # fmt: skip
            parts.append(out.sum(0) if share_count > 1 else out[0])
        return reduce(add, parts)

    def _find_top_rows(
        self,
        tile_maxima: torch.Tensor,
        rows_per_tile: int,
        parameters: torch.Tensor,
        weights: torch.Tensor | None,
        count: int,
    ) -> tuple[IndexArray, FloatArray]:
        """Return the `count` rows of largest norm, which lie in the `count` largest tiles."""
        tiles = tile_maxima.topk(min(count, len(tile_maxima)), sorted=False).indices
        lanes = torch.arange(rows_per_tile, device=self._device)
        candidates = lanes.add(tiles[:, None], alpha=rows_per_tile).view(-1)
        rows = candidates.clamp(max=self.row_count - 1)
        engine = TritonEngine(self.values[rows])
        squares = engine._compute_norms(parameters, parameters[self.column_count :])
        is_ranked = (candidates == rows) & (squares >= 0)
        if weights is not None:
            row_weights = weights[rows]
            squares, is_ranked = squares * row_weights * row_weights, is_ranked & (row_weights > 0)
        squares, order = squares.where(is_ranked, -1.0).topk(min(count, len(rows)), sorted=False)
        top_squares, top_indices = self._download(torch.stack([squares, rows[order].double()]))
        return top_indices[top_squares >= 0].astype(np.intp), top_squares[top_squares >= 0]

    def _count_row_shares(self, programs_per_processor: int) -> int:
        """Return how many programs divide the rows of each column tile."""
        row_tile_count = -(-self.row_count * self._tile_columns // (UNROLL * TILE_VALUES))
        column_tile_count = -(-self.column_count // self._tile_columns)
        share_count = programs_per_processor * self._processor_count // column_tile_count
        return max(min(share_count, row_tile_count // 8), 1)

    def _reduce_columns(
        self,
        kernel: Callable,
        segment: Segment,
        share_count: int,
        *arguments: torch.Tensor | None,
        **options: tl.dtype,
    ) -> None:
        source, tile_count = segment.build_source(self._tile_columns)
        launch_kernel(
            kernel, (tile_count, share_count), source, *arguments, self.row_count,
            self.column_count, UNROLL=UNROLL, TILE_ROWS=TILE_VALUES // self._tile_columns,
            TILE_COLUMNS=self._tile_columns, IS_NESTED=segment.is_nested, **options,
        )  # fmt: skip

    def _allocate_buffer(self, *shape: int) -> torch.Tensor:
        return torch.empty(shape, dtype=torch.float64, device=self._device)

    def _read_tile(self, rows: slice, columns: slice, *, allow_float32: bool = False) -> Matrix:
        tile = self.values[rows, columns]
        return (_stack_leaves(tile) if isinstance(tile, NestedRows) else tile).double()

    def _upload(self, values: FloatArray | TensorArray) -> torch.Tensor:
        return to_device_tensor(values, self._device).double().contiguous()

    def _upload_indices(self, indices: IndexArray | list[int]) -> torch.Tensor:
        return upload_array(np.asarray(indices, np.int64), self._device)

    def _download(self, values: torch.Tensor) -> FloatArray:
        return download_tensor(values.double())

    def _wrap_columns(self, values: torch.Tensor) -> FloatArray:
        return wrap_tensor(values) if self._is_wide else self._download(values)


@cache
def select_fused_options(column_count: int, row_stride: int, itemsize: int) -> dict[str, int]:
    """Return launch options under which a thread holds up to 8 values of each of a few rows."""
    tile_columns, alignment = round_up_to_power(column_count), math.gcd(column_count, row_stride, 8)
    unroll, tile_rows = 4 if tile_columns <= 2048 else 2, 1
    if tile_columns < 32 * min(alignment, 4):
        # A warp spans several rows. The compiler would spread the unrolled ones over its threads,
        # and their sum would need shuffles.
        unroll, tile_rows = 1, (256 if tile_columns > 2 else 128) // tile_columns
    # Each stage but one takes a tile of shared memory, of which some GPUs have under 100 kB.
    max_stages = 2**16 // (unroll * tile_rows * tile_columns * itemsize) + 1
    return {
        "ALIGNMENT": alignment,
        "UNROLL": unroll,
        "TILE_ROWS": tile_rows,
        "TILE_COLUMNS": tile_columns,
        "STAGES": min(5 if unroll == 1 else 3, max_stages),
        "num_warps": max(tile_columns // 256, 1),
    }


def _stack_leaves(values: NestedRows) -> torch.Tensor:
    return torch.cat([torch.stack(leaf).double() for leaf in values.leaves], dim=1)
