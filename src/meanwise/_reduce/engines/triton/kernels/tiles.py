"""The addresses of a tile, in a matrix or in nested rows.

`source` is the tuple of `Segment.build_source`. For nested rows, each row of its tile table holds
a leaf's index, a column of that leaf, the same column in the block, and a column count.
"""

import triton
import triton.language as tl

INFINITY = tl.constexpr(float("inf"))


@triton.jit
def locate_tile(
    source: tl.tuple,
    tile: tl.tensor,
    column_count: tl.tensor,
    TILE_COLUMNS: tl.constexpr,
    IS_NESTED: tl.constexpr,
) -> tuple:
    """Return a column tile's leaf, element offsets, columns in the block, and mask."""
    _, _, column_stride, _, tile_table = source
    lanes = tl.arange(0, TILE_COLUMNS)
    if IS_NESTED:
        record = tile_table + 4 * tile
        leaf, offsets = tl.load(record), tl.load(record + 1) + lanes
        columns, mask = tl.load(record + 2) + lanes, lanes < tl.load(record + 3)
    else:
        leaf, columns = 0, tile.to(tl.int64) * TILE_COLUMNS + lanes
        offsets, mask = columns * column_stride, columns < column_count
    return leaf, offsets, columns, mask


@triton.jit
def locate_rows(
    source: tl.tuple,
    leaf: tl.tensor,
    rows: tl.tensor,
    row_count: tl.tensor,
    IS_NESTED: tl.constexpr,
) -> tl.tensor:
    x, row_stride, _, row_offsets, _ = source
    if IS_NESTED:
        offsets = tl.load(row_offsets + leaf * row_count + rows, mask=rows < row_count, other=0)
    else:
        offsets = rows * row_stride
    return x + offsets


@triton.jit
def load_weights(weights: tl.tensor, rows: tl.tensor, row_count: tl.tensor) -> tl.tensor:
    """Return 0 past the last row. `weights` is None for unit weights."""
    if weights is None:
        row_weights = (rows < row_count).to(tl.float64)
    else:
        row_weights = tl.load(weights + rows, mask=rows < row_count, other=0)
    return row_weights
