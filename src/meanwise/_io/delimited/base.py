"""The logic that text files and spreadsheets share: column types, and unlabeled totals rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from meanwise._errors import FileError, Note, format_list
from meanwise._io.columns import ColumnKind, ColumnType
from meanwise._io.delimited.row_parser import ParsedBlock, Projection
from meanwise._io.delimited.row_selection import RowSelector
from meanwise._io.delimited.schema import Schema
from meanwise._io.delimited.totals import (
    TOTALS_REMEDY,
    FirstRowTest,
    RunningSums,
    compute_column_sums,
    is_sum_in_most_columns,
    to_matrix,
)
from meanwise._io.numbers.profile import ColumnProfile
from meanwise._io.options import ReadOptions
from meanwise._io.storage import StoredFile
from meanwise._typing import FloatArray

LATE_SAMPLE_CELLS = 1000
BYTES_PER_CELL = 4


class CellReader(ABC):
    """A `FileReader` for rows of cells, whose schema is inferred from a sample."""

    def __init__(self, file: StoredFile, options: ReadOptions) -> None:
        self.file, self.options = file, options
        self._exclusions: list[str] = []
        self._units: dict[str, str] = {}
        self._starts_with_total = False
        self._ends_with_total: bool | None = False if options.totals == "keep" else None

    @property
    @abstractmethod
    def schema(self) -> Schema: ...

    @abstractmethod
    def _iter_parsed_blocks(self, projection: Projection) -> Iterator[tuple[ParsedBlock, int]]:
        """Yield each block with the number of stored bytes read so far."""

    @abstractmethod
    def _find_source_row_indices(self, row_indices: Sequence[int]) -> list[int]:
        """Map sorted indices of the rows of `_iter_parsed_blocks` to indices among all rows."""

    @abstractmethod
    def _profile_later_rows(self, columns: list[int]) -> dict[int, ColumnProfile]:
        """Return profiles of the first values of `columns`, which are empty in the sample."""

    @property
    def names(self) -> Sequence[str]:
        return self.schema.names

    def estimate_row_count(self) -> int:
        return self.file.size // (BYTES_PER_CELL * len(self.names))

    def get_notes(self) -> list[Note]:
        notes = list(self.schema.notes)
        if self._exclusions:
            notes.append(Note("rows_excluded", f"Left out {format_list(self._exclusions, 5)}."))
        return notes

    def get_column_type(self, name: str) -> ColumnType:
        column = self.schema.column_indices[name]
        if kind := self.schema.key_kinds.get(column):
            return ColumnType(kind)
        return self._get_profile(column).column_type

    def get_unit(self, name: str) -> str | None:
        return self._units.get(name)

    def _get_profile(self, column: int) -> ColumnProfile:
        profile = self.schema.profiles[column]
        is_empty = profile.kind is ColumnKind.EMPTY
        return self._late_profiles.get(column, profile) if is_empty else profile

    @cached_property
    def _late_profiles(self) -> dict[int, ColumnProfile]:
        profiles = enumerate(self.schema.profiles)
        return self._profile_later_rows([i for i, p in profiles if p.kind is ColumnKind.EMPTY])

    def build_projection(self, numeric: Sequence[str], text: Sequence[str]) -> Projection:
        schema, is_explicit = self.schema, self.options.decimal is not None
        formats = {}
        for name in numeric:
            profile = self._get_profile(column := schema.column_indices[name])
            formats[column] = profile.infer_format(schema.decimal, is_explicit=is_explicit)
            if profile.patterns:
                self._units[name] = formats[column].unit
        return Projection(
            schema=schema,
            numeric=[schema.column_indices[name] for name in numeric],
            text=[schema.column_indices[name] for name in text],
            formats=formats,
        )

    def _build_selector(self, numeric: Sequence[int]) -> RowSelector:
        profiles = enumerate(self.schema.profiles)
        columns = [*numeric, *(i for i, p in profiles if p.kind is ColumnKind.NUMERIC)]
        min_row_length = 1 + max(columns, default=len(self.names) - 1)
        return RowSelector(self.schema, self.options.totals, min_row_length)

    def iter_batches(
        self, numeric: Sequence[str], text: Sequence[str]
    ) -> Iterator[tuple[pa.RecordBatch, int]]:
        projection, totals = self.build_projection(numeric, text), self.options.totals
        should_test = self._ends_with_total is None and len(numeric) > 0
        sums, first_row_test = np.zeros(len(numeric)), FirstRowTest(len(numeric))
        if should_test and totals == "drop":
            for parsed, _ in self._iter_parsed_blocks(projection):
                first_row_test.add_batch(parsed.batch)
                if not first_row_test.is_possible:
                    break
            self._starts_with_total = first_row_test.is_total()
        should_skip_row = self._starts_with_total and totals == "drop"
        exclusions = ["the first row, which is the sum of the others"] * should_skip_row
        pending, row_count = None, 0
        # Each batch is yielded after the next is parsed, as the last row may be an unlabeled total.
        for parsed, offset in self._iter_parsed_blocks(projection):
            exclusions += parsed.selection.exclusions
            if should_skip_row and parsed.batch.num_rows:
                parsed, should_skip_row = parsed._replace(batch=parsed.batch[1:]), False
            if should_test and totals is None:
                first_row_test.add_batch(parsed.batch)
            if parsed.batch.num_rows:
                if pending:
                    if should_test:
                        with np.errstate(all="ignore"):
                            sums += compute_column_sums(pending.batch, len(numeric))
                    yield pending.batch, offset
                pending, row_count = parsed, row_count + parsed.batch.num_rows
        self.file.validate_unchanged()
        if pending is None:
            return
        batch = pending.batch
        if should_test:
            self._ends_with_total = self._is_last_row_total(projection, pending, sums, row_count)
        if totals is None:
            self._starts_with_total = self._starts_with_total or first_row_test.is_total()
            if self._ends_with_total or self._starts_with_total:
                raise self._build_total_error(row_count - 1 if self._ends_with_total else 0)
        if self._ends_with_total:
            batch = batch[:-1]
            exclusions.append("the last row, which is the sum of the others")
        self._exclusions = list(dict.fromkeys(exclusions))
        if batch.num_rows:
            yield batch, self.file.size

    def _is_last_row_total(
        self, projection: Projection, last: ParsedBlock, earlier_sums: FloatArray, row_count: int
    ) -> bool:
        """The sums rule out most files. Only the others are read again for the full test."""
        values = to_matrix(last.batch, len(earlier_sums))
        with np.errstate(all="ignore"):
            if not is_sum_in_most_columns(values[-1], earlier_sums + values[:-1].sum(axis=0)):
                return False
        sums, remaining_count = RunningSums(len(earlier_sums)), row_count - 1
        skip_count = int(self._starts_with_total and self.options.totals == "drop")
        for parsed, _ in self._iter_parsed_blocks(projection):
            batch = parsed.batch[skip_count:][:remaining_count]
            sums.add_batch(batch)
            skip_count = 0 if parsed.batch.num_rows else skip_count
            remaining_count -= batch.num_rows
        return sums.is_equal_to(last.batch[-1:], is_separated=last.selection.is_last_row_separated)

    def find_row_numbers(self, row_indices: Sequence[int]) -> list[int]:
        has_skipped_row = self._starts_with_total and self.options.totals == "drop"
        indices = self._find_source_row_indices([i + has_skipped_row for i in row_indices])
        return [index + 1 for index in indices]

    def _build_total_error(self, row_index: int) -> FileError:
        (row_number,) = self.find_row_numbers([row_index])
        return FileError(
            f"Row {row_number} of {self.file.name} equals the sum of the rows "
            f"{'above' if row_index else 'below'} it, so it may be a totals row.",
            *TOTALS_REMEDY,
        )
