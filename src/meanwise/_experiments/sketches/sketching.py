"""Which cells are sketched, and whether by sorting or by a kernel."""

from collections.abc import Callable
from functools import partial

import numpy as np

from meanwise._data.blocks import Matrix
from meanwise._data.sources.base import RowSource
from meanwise._data.sources.memory import MemorySource
from meanwise._experiments.cells import has_stored_metrics, summarize_cells
from meanwise._experiments.compilation import count_values
from meanwise._experiments.metrics import MetricGroup, MetricSet
from meanwise._experiments.reader import BlockReader, CellKey, Cells
from meanwise._experiments.sketches import compiled
from meanwise._experiments.sketches.sketch import Sketch, SketchedArm, sketch_values
from meanwise._experiments.sparse import select_columns
from meanwise._experiments.splitting import ROWS_PER_TILE
from meanwise._experiments.summary import ArmSummary
from meanwise._reduce.kernel_policy import should_use_kernels
from meanwise._threads import map_in_order
from meanwise._typing import IndexArray

MIN_ROWS = 4
# An arm of more than this many values and `ROWS_PER_TILE` rows is summarized faster than sorted.
MAX_SORTED_VALUES = 2**17
# Sketches are tested pair by pair. For many arms with few metrics, summaries are tested faster.
MAX_CELLS, MIN_METRICS = 3, 64

type Sketcher = Callable[[IndexArray | range], Sketch]


def sketch_cells(reader: BlockReader, cells: Cells) -> dict[CellKey, list[SketchedArm]] | None:
    """Return a sketch of each cell, or None if the metrics or the cells do not suit sketches."""
    group, count, cell_count = reader.metrics.groups[0], reader.metrics.count, len(cells.keys)
    if group.width > 1 or len(group.indices) < count:
        return None
    if cell_count > MAX_CELLS and count < MIN_METRICS:
        return None
    sketch_compiled, min_rows = _select_kernel(reader, cells)
    max_rows = (
        compiled.MAX_ROWS if sketch_compiled else max(MAX_SORTED_VALUES // count, ROWS_PER_TILE)
    )
    if reader.row_count > min(max_rows * cell_count, compiled.MAX_ROWS):
        return None
    if not sketch_compiled and count > 1 and has_stored_metrics(reader):
        return None
    cell_rows = cells.list_rows(reader.row_count)
    if not all(MIN_ROWS <= len(rows) <= max_rows for rows in cell_rows.values()):
        return None

    def sketch_arm(rows: IndexArray | range) -> SketchedArm:
        if sketch_compiled and len(rows) >= min_rows:
            sketch = sketch_compiled(rows)
        else:
            sketch = _sketch_by_sorting(reader, group, rows)
        return SketchedArm(sketch, len(rows), partial(_read_summary, reader, rows))

    return {key: [sketch_arm(rows)] for key, rows in cell_rows.items()}


def sketch_short_column(source: RowSource, metrics: MetricSet) -> SketchedArm | None:
    """Return the sketch of a `source` that is one short, finite column in memory, or else None."""
    if type(source) is not MemorySource or source.block.group_labels or metrics.caps is not None:
        return None
    group, rows = metrics.groups[0], range(source.row_count)
    if metrics.count > 1 or group.width > 1 or not MIN_ROWS <= len(rows) <= MAX_SORTED_VALUES:
        return None
    reader = BlockReader(source.block, metrics)
    sketch = sketch_values(reader.read_columns(group.columns[0], slice(None))[0], rows)
    arm = SketchedArm(sketch, len(rows), partial(_read_summary, reader, rows))
    return arm if arm.is_finite() else None


def _select_kernel(reader: BlockReader, cells: Cells) -> tuple[Sketcher | None, int]:
    """Return the compiled function that applies, if any, and the number of rows that it needs."""
    values: Matrix = reader.values
    columns = reader.metrics.groups[0].columns[:, 0]
    is_dense = (
        type(values) is np.ndarray
        and len(columns) >= compiled.MIN_DENSE_COLUMNS
        and values.dtype in compiled.DENSE_TYPES
        and values.flags.aligned
        and (np.diff(columns) == 1).all()
    )
    is_suitable = (
        (is_dense or reader.is_sparse) and len(columns) > 1 and reader.metrics.caps is None
    )
    if not (is_suitable and should_use_kernels(count_values(values), "sketches")):
        return None, 0
    if is_dense:
        selected = values[:, columns[0] : columns[-1] + 1]
        return partial(compiled.sketch_dense_matrix, selected), compiled.MIN_DENSE_ROWS
    matrix = select_columns(values, columns)
    matrix = matrix if cells.codes is None else matrix.tocsr()
    return partial(compiled.sketch_sparse_matrix, matrix), 0


def _sketch_by_sorting(reader: BlockReader, group: MetricGroup, rows: IndexArray | range) -> Sketch:
    selector = slice(None) if isinstance(rows, range) else rows
    if len(group.indices) == 1:
        return sketch_values(reader.read_metrics(group, selector)[0, 0], rows)

    @np.errstate(all="ignore")
    def sketch_batch(batch: MetricGroup) -> Sketch:
        return sketch_values(reader.read_metrics(batch, selector)[:, 0], rows)

    if len(batches := group.split_metrics(MAX_SORTED_VALUES // len(rows))) == 1:
        return sketch_batch(group)
    fields = zip(*map_in_order(sketch_batch, batches), strict=True)
    return Sketch._make(np.concatenate(field, axis=-1) for field in fields)


@np.errstate(all="ignore")
def _read_summary(reader: BlockReader, rows: IndexArray | range, metrics: IndexArray) -> ArmSummary:
    group, key = reader.metrics.groups[0].select_metrics(metrics), (None, None)
    return summarize_cells(reader, [group], {key: rows})[key][0]
