"""Sums of the rows of each randomization unit, which may lie in any blocks."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from meanwise._data.blocks import Factorized
from meanwise._data.factorize import merge_label_sets, to_python_labels
from meanwise._errors import InputError, Parameter
from meanwise._experiments.metrics import MetricGroup
from meanwise._experiments.reader import BlockReader, CellKey, Cells
from meanwise._threads import map_in_order
from meanwise._typing import BoolArray, FloatArray, IndexArray, LabelArray

MIN_PARALLEL_ROWS = 2**16


class UnitTable(NamedTuple):
    """U entries, each the sum of some rows of one unit, of which `first_rows` has the first.

    Attributes
    ----------
    labels : ndarray
        The distinct units.
    label_codes : ndarray of shape (U,), optional
        Each entry's index in `labels`. If it is None, entry i is all of the table's unit i.
    cell_codes : ndarray of shape (U,)
        Each entry's index in `keys`.
    sums : list of ndarray of shape (metrics, width, U)
        One for each `MetricGroup`.
    """

    labels: LabelArray
    label_codes: IndexArray | None
    keys: list[CellKey]
    cell_codes: IndexArray
    first_rows: IndexArray
    row_counts: FloatArray
    sums: list[FloatArray]

    def read_units(self, group_index: int, metrics: slice, units: IndexArray) -> FloatArray:
        """Return the numerators' and denominators' sums, and the covariates' means."""
        values = self.sums[group_index][metrics].take(units, axis=-1)
        values[:, 2:] /= self.row_counts[units]
        return values

    def flag_cells(self, keys: Collection[CellKey]) -> BoolArray:
        return np.array([key in keys for key in self.keys])[self.cell_codes]

    def select_entries(self, is_selected: BoolArray) -> "UnitTable":
        entries = np.flatnonzero(is_selected)
        units, codes = entries, None
        if self.label_codes is not None:
            units, codes = np.unique(self.label_codes[entries], return_inverse=True)
        cell_codes, first_rows, row_counts = (
            self.cell_codes[entries],
            self.first_rows[entries],
            self.row_counts[entries],
        )
        sums = [values.take(entries, axis=-1) for values in self.sums]
        return UnitTable(
            self.labels[units], codes, self.keys, cell_codes, first_rows, row_counts, sums
        )

    def shift_rows(self, offset: int) -> "UnitTable":
        return self._replace(first_rows=self.first_rows + offset)


def list_unit_rows(
    reader: BlockReader, cells: Cells, units: Factorized, rows: IndexArray
) -> UnitTable:
    """Return a table with one entry for each of `rows`."""
    present, codes = np.unique(units.codes[rows], return_inverse=True)
    cell_codes = cells.get_codes(reader.row_count)[rows].astype(np.intp)
    values = [reader.read_metrics(group, rows) for group in reader.metrics.groups]
    return UnitTable(
        units.labels[present], codes, cells.keys, cell_codes, rows, np.ones(len(rows)), values
    )


def sum_unit_rows(reader: BlockReader, cells: Cells, units: Factorized) -> UnitTable:
    """Return a table with one entry for each unit that has rows in `cells`."""
    cell_codes, unit_count = cells.get_codes(reader.row_count), len(units.labels)
    # The unused rows form one more unit, which is faster than gathering the others.
    codes = np.where(cell_codes >= 0, units.codes, np.intp(unit_count))
    row_counts = np.bincount(codes, minlength=unit_count + 1).astype(np.float64)

    @np.errstate(all="ignore")
    def sum_metric(metric: MetricGroup) -> FloatArray:
        is_plain_mean = not metric.has_denominator
        views = reader.find_column_views(metric._replace(is_ratio=metric.has_denominator))
        columns = views[0] if views else reader.read_metrics(metric, slice(None))[0]
        sums = [np.bincount(codes, column, unit_count + 1) for column in columns]
        return np.array([sums[0], row_counts, *sums[1:]] if views and is_plain_mean else sums)

    run = map_in_order if reader.row_count >= MIN_PARALLEL_ROWS else map
    sums = [np.array([*run(sum_metric, group.split_metrics(1))]) for group in reader.metrics.groups]
    rows = np.arange(reader.row_count)
    unit_cells, first_rows = _locate_units(units.labels, cells.keys, codes, cell_codes, rows)
    table = UnitTable(units.labels, None, cells.keys, unit_cells, first_rows, row_counts, sums)
    return table.select_entries(row_counts[:-1] > 0)


def merge_unit_tables(tables: Sequence[UnitTable]) -> UnitTable:
    """Return a table with one entry per unit."""
    if len(tables) == 1 and tables[0].label_codes is None:
        return tables[0]
    labels, label_indices = merge_label_sets(_unify_labels([table.labels for table in tables]))
    code_parts = [
        indices if table.label_codes is None else indices[table.label_codes]
        for table, indices in zip(tables, label_indices, strict=True)
    ]
    codes, keys = np.concatenate(code_parts), list(dict.fromkeys(k for t in tables for k in t.keys))
    key_codes = {key: code for code, key in enumerate(keys)}
    cell_codes = np.concatenate(
        [np.array([key_codes[key] for key in t.keys], np.intp)[t.cell_codes] for t in tables]
    )
    rows = np.concatenate([table.first_rows for table in tables])
    unit_cells, first_rows = _locate_units(labels, keys, codes, cell_codes, rows)
    row_counts = np.bincount(codes, np.concatenate([t.row_counts for t in tables]), len(labels))
    sums = [
        _sum_by_code(np.concatenate(parts, axis=-1), codes, len(labels))
        for parts in zip(*(table.sums for table in tables), strict=True)
    ]
    return UnitTable(labels, None, keys, unit_cells, first_rows, row_counts, sums)


def compact_unit_tables(
    summed: Sequence[UnitTable], retained: Sequence[UnitTable], retained_rows: IndexArray
) -> tuple[tuple[UnitTable, ...], tuple[UnitTable, ...]]:
    """Move the entries of `retained` that are not in `retained_rows` to `summed`, and merge that.

    Doing each only when the size has grown by a factor keeps the total time linear.
    """
    if sum(len(table.first_rows) for table in retained) > 2 * len(retained_rows):
        flagged = [(table, np.isin(table.first_rows, retained_rows)) for table in retained]
        summed = [*summed, *(t.select_entries(~flags) for t, flags in flagged if not flags.all())]
        retained = [table.select_entries(flags) for table, flags in flagged if flags.any()]
    sizes = [len(table.first_rows) for table in summed]
    if summed and sum(sizes) >= 3 * sizes[0]:
        summed = [merge_unit_tables(summed)]
    return tuple(summed), tuple(retained)


def _unify_labels(label_sets: list[LabelArray]) -> list[LabelArray]:
    """Convert integers to text if other batches have text, as CSV files do for the same units."""
    if not any(len(labels) and isinstance(labels[0], str) for labels in label_sets):
        return label_sets
    return [x.astype(str).astype(object) if x.dtype.kind in "iu" else x for x in label_sets]


def _sum_by_code(values: FloatArray, codes: IndexArray, unit_count: int) -> FloatArray:
    sums = np.empty((*values.shape[:2], unit_count))
    for index in np.ndindex(values.shape[:2]):
        sums[index] = np.bincount(codes, values[index], unit_count)
    return sums


def _locate_units(
    labels: LabelArray,
    keys: list[CellKey],
    codes: IndexArray,
    cell_codes: IndexArray,
    row_indices: IndexArray,
) -> tuple[IndexArray, IndexArray]:
    """Return each unit's cell and first row. Raise an error if a unit is in two cells.

    The code ``len(labels)`` is for unused rows, whose cell is -1.
    """
    unit_cells = np.zeros(len(labels) + 1, cell_codes.dtype)
    first_rows = np.full(len(labels) + 1, np.iinfo(np.intp).max)
    unit_cells[codes] = cell_codes
    if (is_conflict := unit_cells[codes] != cell_codes).any():
        row = int(is_conflict.argmax())
        first, second = keys[cell_codes[row]], keys[unit_cells[codes[row]]]
        noun, level = ("arm", 0) if first[0] != second[0] else ("segment", 1)
        raise InputError(
            Parameter("unit"),
            f" has {to_python_labels(labels[codes[[row]]])[0]!r} in two {noun}s, '{first[level]}' "
            f"and '{second[level]}'. Assign each unit to one {noun}, or remove its rows.",
        )
    np.minimum.at(first_rows, codes, row_indices)
    return unit_cells[:-1], first_rows[:-1]
