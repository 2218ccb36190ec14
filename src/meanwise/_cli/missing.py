"""`--missing`: excluding the rows with missing values, and locating invalid values in the file."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from meanwise._errors import InputError, Note, format_count, format_list, format_quoted
from meanwise._io.column_cache import compute_missing_mask, has_infinity
from meanwise._io.table import TableFile
from meanwise._typing import IndexArray


class RowFilter:
    """Reads the `numeric` and `text` columns of `table`, without the rows that lack a value.

    Parameters
    ----------
    missing : str
        The value of `--missing`. With "error", a row that would be excluded is an error.
    optional : collection of str
        The columns whose missing values are passed through.
    unbounded : collection of str
        The columns that may hold infinity, which is otherwise an error.
    non_negative : collection of str
        The columns in which a negative value is an error.
    """

    def __init__(
        self,
        table: TableFile,
        numeric: Sequence[str],
        text: Sequence[str] = (),
        *,
        missing: str,
        optional: Collection[str] = (),
        unbounded: Collection[str] = (),
        non_negative: Collection[str] = (),
    ) -> None:
        self._table, self._missing = table, missing
        self._numeric, self._text = list(dict.fromkeys(numeric)), list(dict.fromkeys(text))
        self._optional, self._unbounded, self._non_negative = set(optional), unbounded, non_negative
        self._excluded_rows = [np.empty(0, np.intp)]
        self._missing_counts: Counter[str] = Counter()

    @property
    def excluded_count(self) -> int:
        return sum(map(len, self._excluded_rows))

    def iter_batches(self) -> Iterator[pa.RecordBatch]:
        """Yield the retained rows. It may be called once."""
        start = 0
        for batch in self._table.iter_float_batches(self._numeric, self._text):
            is_excluded = np.zeros(batch.num_rows, bool)
            for name, column in zip(batch.schema.names, batch.columns, strict=True):
                if column.type == pa.float64():
                    self._validate_range(name, column, start)
                if name in self._optional or not (mask := compute_missing_mask(column)).any():
                    continue
                if self._missing == "error":
                    remedy = "Fill it in, or pass --missing drop-rows."
                    row_index = start + int(mask.argmax())
                    raise build_cell_error(self._table, name, row_index, "no value", remedy)
                self._missing_counts[name] += int(mask.sum())
                is_excluded |= mask
            self._excluded_rows.append(start + np.flatnonzero(is_excluded))
            start += batch.num_rows
            yield batch.filter(pa.array(~is_excluded)) if is_excluded.any() else batch
        if self.excluded_count == start:
            raise InputError(
                f"Every row of {self._table.name} lacks a value in {self._format_columns()}. "
                "Select other columns."
            )

    def read_rows(self) -> pa.Table:
        return pa.Table.from_batches(self.iter_batches())

    def to_file_rows(self, row_indices: IndexArray) -> IndexArray:
        """Map indices among the retained rows to indices among the rows of the file."""
        return restore_row_indices(row_indices, np.concatenate(self._excluded_rows))

    def describe_exclusions(self) -> list[str]:
        if not self.excluded_count:
            return []
        first_row = int(np.concatenate(self._excluded_rows)[0])
        text = (
            f"Excluded {format_count(self.excluded_count, 'row')} with no value in "
            f"{self._format_columns()}, first at {self._table.place(first_row)}."
        )
        return [Note("rows_omitted", text)]

    def _format_columns(self) -> str:
        *others, last = [name for name, _ in self._missing_counts.most_common()]
        return f"{format_list(others)} or {last}" if others else last

    def _validate_range(self, name: str, column: pa.Array, start: int) -> None:
        if name not in self._unbounded and has_infinity(column):
            row_index = start + pc.index(pc.is_inf(column), True).as_py()
            remedy = "Correct or empty the cell."
            raise build_cell_error(self._table, name, row_index, "an infinite value", remedy)
        if name in self._non_negative and (is_invalid := pc.less(column, 0.0)).true_count:
            index = pc.index(is_invalid, True).as_py()
            value = f"{column[index].as_py():g}"
            raise build_cell_error(
                self._table, name, start + index, value, "It must be 0 or above."
            )


def restore_row_indices(row_indices: IndexArray, excluded_rows: IndexArray) -> IndexArray:
    """Return the indices that rows had before the sorted `excluded_rows` were removed.

    >>> restore_row_indices(np.array([0, 1, 2]), np.array([0, 2, 3]))
    array([1, 4, 5])
    """
    retained_counts = excluded_rows - np.arange(len(excluded_rows))
    return row_indices + np.searchsorted(retained_counts, row_indices, side="right")


def build_cell_error(
    table: TableFile, name: str, row_index: int, content: str, remedy: str
) -> InputError:
    return InputError(
        f"Column {format_quoted(name)} has {content} at {table.place(row_index)}. {remedy}"
    )
