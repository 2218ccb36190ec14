"""The device memory of a block, described for the kernels."""

from dataclasses import dataclass, field

import numpy as np
import torch

from meanwise._data.blocks import Matrix, NestedRows
from meanwise._data.host import is_device_type, to_host
from meanwise._reduce.engines.triton.transfers import upload_array
from meanwise._typing import IntArray

type KernelSource = tuple[torch.Tensor, int, int, torch.Tensor | None, torch.Tensor | None]


@dataclass(slots=True, eq=False)
class Segment:
    """Columns of one dtype: a whole matrix, or some leaves of nested rows.

    Attributes
    ----------
    tensor : Tensor
        The matrix, or the vector from which `row_offsets` are measured.
    row_offsets : Tensor of shape (leaves, n), optional
        The offset in elements of each vector of the leaves.
    leaf_starts, leaf_sizes : ndarray of shape (leaves,), optional
        Each leaf's first column in the block, and its number of columns.
    """

    tensor: torch.Tensor
    row_offsets: torch.Tensor | None = None
    leaf_starts: IntArray | None = None
    leaf_sizes: IntArray | None = None
    _tile_tables: dict[int, torch.Tensor] = field(default_factory=dict)

    @property
    def is_nested(self) -> bool:
        return self.row_offsets is not None

    def build_source(self, tile_columns: int) -> tuple[KernelSource, int]:
        """Return the kernels' `source` argument, and the number of tiles of `tile_columns`."""
        if self.leaf_starts is None or self.leaf_sizes is None:
            tile_count = -(-self.tensor.shape[1] // tile_columns)
            return (
                self.tensor,
                self.tensor.stride(0),
                self.tensor.stride(1),
                None,
                None,
            ), tile_count
        if tile_columns not in self._tile_tables:
            counts = -(-self.leaf_sizes // tile_columns)
            self._tile_tables[tile_columns] = _build_tile_table(
                np.stack([counts, np.cumsum(counts) - counts, self.leaf_starts, self.leaf_sizes]),
                tile_columns,
                self.tensor.device,
            )
        table = self._tile_tables[tile_columns]
        return (self.tensor, 0, 1, self.row_offsets, table), len(table)


@dataclass(frozen=True, slots=True)
class DeviceRows(NestedRows):
    """Nested rows with one segment per dtype, which every pass over them shares."""

    segments: list[Segment]


def _build_tile_table(leaves: IntArray, tile_columns: int, device: torch.device) -> torch.Tensor:
    """The rows of `leaves` hold each leaf's tile count, first tile, first column and size."""
    tile_count = int(leaves[0].sum())
    counts, first_tiles, starts, sizes = upload_array(leaves, device)
    leaf = torch.repeat_interleave(counts, output_size=tile_count)
    offsets = (torch.arange(tile_count, device=device) - first_tiles[leaf]) * tile_columns
    return torch.stack([leaf, offsets, starts[leaf] + offsets, sizes[leaf] - offsets], dim=1)


def to_tensor(array: Matrix) -> torch.Tensor:
    """Return a view of a PyTorch, CuPy or JAX array, or a copy of an array in main memory."""
    if not isinstance(array, torch.Tensor):
        is_device_array = is_device_type(type(array))
        array = torch.from_dlpack(array) if is_device_array else torch.tensor(to_host(array))
    return array.view(torch.uint8) if array.dtype == torch.bool else array


def to_device_rows(values: NestedRows) -> DeviceRows:
    """Return contiguous tensors on the device of the largest leaf, with one dtype per leaf."""
    if isinstance(values, DeviceRows):
        return values
    device = to_tensor(values.leaves[np.diff(values.edges).argmax()][0]).device
    leaves = []
    for leaf in values.leaves:
        vectors = [to_tensor(vector).contiguous() for vector in leaf]
        if len({vector.dtype for vector in vectors}) > 1:
            vectors = [vector.double() for vector in vectors]
        leaves.append(vectors if vectors[0].device == device else [v.to(device) for v in vectors])
    return DeviceRows(leaves, values.edges, _build_segments(leaves, np.array(values.edges)))


def _build_segments(leaves: list[list[torch.Tensor]], edges: IntArray) -> list[Segment]:
    segments = []
    for dtype in dict.fromkeys(leaf[0].dtype for leaf in leaves):
        indices = np.flatnonzero([leaf[0].dtype == dtype for leaf in leaves])
        origin = leaves[indices[0]][0]
        addresses = np.array([[vector.data_ptr() for vector in leaves[k]] for k in indices])
        offsets = (addresses - origin.data_ptr()) // origin.element_size()
        sizes = edges[indices + 1] - edges[indices]
        segments.append(
            Segment(origin, upload_array(offsets, origin.device), edges[indices], sizes)
        )
    return segments
