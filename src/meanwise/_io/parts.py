"""The files of a table: their partition columns, their common columns, and a pass over them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from meanwise._errors import FileError, format_list, format_quoted
from meanwise._io.columns import ColumnKind, ColumnType
from meanwise._io.delimited.concatenation import (
    MAX_FILE_BYTES,
    MAX_GROUP_BYTES,
    parse_concatenated_files,
)
from meanwise._io.delimited.reader import DelimitedReader
from meanwise._io.delimited.row_parser import Projection
from meanwise._io.reader import FileReader, build_batch
from meanwise._threads import map_in_order

# Below this size, importing Numba costs more than the compiled parser saves.
MIN_KERNEL_BYTES = 1 << 27


class TablePart(NamedTuple):
    """A file, and the values that directories named like `arm=b` assign to all its rows."""

    reader: FileReader
    partition_values: Mapping[str, str | None]

    @property
    def names(self) -> list[str]:
        return [*self.reader.names, *self.partition_values]

    def get_column_type(self, name: str) -> ColumnType:
        if name in self.partition_values:
            return ColumnType(ColumnKind.PARTITION_KEY)
        return self.reader.get_column_type(name)

    def select_stored_labels(self, numeric: Sequence[str], text: Sequence[str]) -> Sequence[str]:
        """Return the `text` columns that the file stores, or any column that gives a row count."""
        if keys := self.partition_values.keys() & numeric:
            raise FileError(
                f"Column {format_quoted(min(keys))} is a directory name, so it is only a label."
            )
        stored = [name for name in text if name not in self.partition_values]
        return stored if stored or numeric else self.reader.names[:1]


class PartBatch(NamedTuple):
    """A batch, the number of its rows from each part by index, and the table's bytes read."""

    batch: pa.RecordBatch
    row_counts: Mapping[int, int]
    offset: int


def enable_kernel_if_large(parts: Sequence[TablePart]) -> None:
    readers = [reader for reader, _ in parts if isinstance(reader, DelimitedReader)]
    use_kernel = sum(reader.file.size for reader in readers) >= MIN_KERNEL_BYTES
    for reader in readers:
        reader.use_kernel = use_kernel


def find_common_columns(parts: Sequence[TablePart]) -> list[str]:
    """Return the names of the columns. Only a row index may be absent from some `parts`."""
    first, names = parts[0], parts[0].names
    absent: set[str] = set()
    for part in parts[1:]:
        if part.names == names:
            continue
        lacking, extra = set(names) - set(part.names), set(part.names) - set(names)
        absent |= lacking
        differences = [
            f"{verb} {format_list([*map(format_quoted, mismatches)])}"
            for verb, owner, candidates in (("lacks", first, lacking), ("adds", part, extra))
            if (mismatches := sorted(n for n in candidates if not _is_row_index(owner, n)))
        ]
        if differences:
            raise FileError(
                f"{part.reader.file.name} does not have the columns of {first.reader.file.name}: "
                f"it {' and '.join(differences)}. Move it out of the directory, or make the "
                "columns agree."
            )
    return [name for name in names if name not in absent]


def _is_row_index(part: TablePart, name: str) -> bool:
    is_reserved = name.startswith("__index_level_")  # pandas also stores labels and dates there.
    return is_reserved or part.get_column_type(name).kind is ColumnKind.ROW_INDEX


def iter_part_batches(
    parts: Sequence[TablePart], numeric: Sequence[str], text: Sequence[str]
) -> Iterator[PartBatch]:
    """Yield the rows of `parts` in order. Consecutive small text files share a batch."""
    groups = list(_group_small_files(parts))
    offsets = np.cumsum([0] + [part.reader.file.size for part in parts]).tolist()
    projections: dict[tuple[DelimitedReader, tuple[str, ...]], Projection] = {}

    def iter_tasks() -> Iterator[tuple[range, Projection | None]]:
        for group in groups:
            part = parts[group.start]
            if (template := _find_template(part)) is None:
                yield group, None
                continue
            key = template, tuple(part.select_stored_labels(numeric, text))
            if key not in projections:
                projections[key] = template.build_projection(numeric, key[1])
            yield group, projections[key]

    def parse_group(
        task: tuple[range, Projection | None],
    ) -> tuple[pa.RecordBatch, list[int]] | None:
        group, projection = task
        readers = [r for i in group if isinstance(r := parts[i].reader, DelimitedReader)]
        return parse_concatenated_files(readers, projection) if projection else None

    units: dict[str, tuple[str, str]] = {}
    for group, result in zip(groups, map_in_order(parse_group, iter_tasks()), strict=True):
        if result:
            batch, counts = result
            batch = _add_partition_columns(
                batch, parts[group.start : group.stop], counts, numeric, text
            )
            yield PartBatch(batch, dict(zip(group, counts, strict=True)), offsets[group.stop])
            continue
        for index in group:
            part = parts[index]
            stored = part.select_stored_labels(numeric, text)
            for batch, offset in part.reader.iter_batches(numeric, stored):
                batch = _add_partition_columns(batch, [part], [len(batch)], numeric, text)
                yield PartBatch(batch, {index: len(batch)}, offsets[index] + offset)
            if len(parts) > 1:
                _validate_units(part.reader, numeric, units)


def _find_template(part: TablePart) -> DelimitedReader | None:
    if isinstance(part.reader, DelimitedReader) and part.reader.file.size <= MAX_FILE_BYTES:
        return part.reader.template
    return None


def _group_small_files(parts: Sequence[TablePart]) -> Iterator[range]:
    """Yield runs of `parts` that may be concatenated. Each other part is a run of its own."""
    start = byte_count = 0
    for index, part in enumerate(parts):
        template = _find_template(part)
        if index > start and (
            template is None
            or template is not _find_template(parts[start])
            or byte_count >= MAX_GROUP_BYTES
        ):
            yield range(start, index)
            start, byte_count = index, 0
        byte_count += part.reader.file.size
    yield range(start, len(parts))


def _add_partition_columns(
    batch: pa.RecordBatch,
    parts: Sequence[TablePart],
    row_counts: Sequence[int],
    numeric: Sequence[str],
    text: Sequence[str],
) -> pa.RecordBatch:
    """Return `batch`, which has `row_counts` rows from `parts`, with all the `text` columns."""
    keys = parts[0].partition_values
    if keys.keys().isdisjoint(text):
        return batch
    part_indices = np.repeat(np.arange(len(parts)), row_counts)
    stored = iter(batch.columns[len(numeric) :])
    labels = [
        pa.array([part.partition_values[name] for part in parts], pa.string()).take(part_indices)
        if name in keys
        else next(stored)
        for name in text
    ]
    return build_batch([*batch.columns[: len(numeric)], *labels], [*numeric, *text])


def _validate_units(
    reader: FileReader, numeric: Sequence[str], units: dict[str, tuple[str, str]]
) -> None:
    """Compare the units in `reader` with `units`, which maps columns to a unit and a file name.

    As within a file, amounts may omit the currency, but percentages may not omit the sign.
    """
    for name in numeric:
        if (unit := reader.get_unit(name)) is None:
            continue
        other_unit, other_file = units.setdefault(name, (unit, reader.file.name))
        if unit != other_unit and ((unit and other_unit) or "%" in (unit, other_unit)):
            raise FileError(
                f"Column {format_quoted(name)} is in {unit or 'no unit'} in {reader.file.name}, "
                f"but in {other_unit or 'no unit'} in {other_file}. Convert the files to one "
                "currency or unit."
            )
        if unit:
            units[name] = unit, reader.file.name
