"""Detect rows that aggregate other rows, by their label or by their values."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from meanwise._errors import Option
from meanwise._io.delimited.header import Rows
from meanwise._io.numbers.parser import is_number
from meanwise._typing import BoolArray, FloatArray

TOTAL_LABEL = re.compile(r"(?i:(grand |sub-? ?)?totals?):?|.+ Total")
# These labels indicate a total only in the first or last rows of a table.
SUMMARY_LABEL = re.compile(
    r"(?i)((grand |sub-? ?)?totals?( .*)?|totale|totaal|sum|summe|somme|suma|gesamt\w*|insgesamt"
    r"|totalt|summa|i alt|yhteensä|razem|celkem|összesen|toplam|всего|итого|сумма|合計|合计|总计"
    r"|総計|합계|(closing|ending) balance( .*)?|endsaldo|saldo final|nouveau solde"
    r"|average|avg|mean|overall|mittelwert|durchschnitt|moyenne|promedio|среднее|平均):?"
)
STATISTIC_LABEL = re.compile(r"(?i)(min|max)(imum)?|median|count|n|sd|std\.? ?(dev\.?)?|variance")
MAX_SUMMARY_ROWS = 10
TOTALS_REMEDY = (
    " Pass ",
    Option("totals", "drop"),
    " to leave it out, or ",
    Option("totals", "keep"),
    " if it is data.",
)
SUM_TOLERANCE = 1e-4
MIN_TERM_COUNT = 5
# Below this, one Arrow call per column costs more than a copy of the batch.
MIN_ROWS_PER_CALL = 4096


def find_labeled_totals(rows: Rows, *, is_first: bool, is_last: bool) -> dict[int, str]:
    """Return the label of each totals row by its index in `rows`, which are one block."""
    labels = {
        i: next((cell.strip() for cell in row if cell.strip() and not is_number(cell)), "")
        for i, row in enumerate(rows)
        if "total" in "".join(row).lower()
    }
    matches = {i: label for i, label in labels.items() if TOTAL_LABEL.fullmatch(label)}
    if is_first:
        matches |= _find_summary_rows(rows, range(len(rows)))
    if is_last:
        matches |= _find_summary_rows(rows, range(len(rows))[::-1])
    return matches


def is_summary_label(label: str) -> bool:
    return bool(SUMMARY_LABEL.fullmatch(label) or STATISTIC_LABEL.fullmatch(label))


def _find_summary_rows(rows: Rows, indices: range) -> dict[int, str]:
    """Return the leading run of rows such as Sum, Average and Max. Max alone may be a name."""
    run = {}
    for i in indices[:MAX_SUMMARY_ROWS]:
        for column, cell in enumerate(rows[i]):
            if is_summary_label(cell.strip()) and (
                sum(row[column : column + 1] == [cell] for row in rows) == 1
            ):
                run[i] = cell.strip()
        if i not in run:
            break
    return run if any(map(SUMMARY_LABEL.fullmatch, run.values())) else {}


def to_matrix(batch: pa.RecordBatch, column_count: int) -> FloatArray:
    """Return the first `column_count` columns of `batch`, with 0 for each null."""
    numbers = batch.select(range(column_count))
    values: FloatArray = numbers.to_tensor(null_to_nan=True, row_major=False).to_numpy()
    if any(column.null_count for column in numbers.columns):
        return np.where(np.isnan(values), 0.0, values)
    return values


def compute_column_sums(batch: pa.RecordBatch, column_count: int) -> FloatArray:
    """Return the sums of the first `column_count` columns, ignoring nulls."""
    if batch.num_rows < MIN_ROWS_PER_CALL:
        with np.errstate(all="ignore"):
            return to_matrix(batch, column_count).sum(axis=0)
    return np.array([pc.sum(c, min_count=0).as_py() for c in batch.columns[:column_count]])


def compute_sum_matches(row: FloatArray, sums: FloatArray) -> BoolArray:
    """Return where the nonzero values of `row` equal `sums`, within `SUM_TOLERANCE`."""
    with np.errstate(all="ignore"):
        matches: BoolArray = (abs(row - sums) <= SUM_TOLERANCE * abs(sums)) & (row != 0)
    return matches


def is_sum_in_most_columns(rows: FloatArray, sums: FloatArray) -> BoolArray:
    """Return this necessary condition for a totals row, for each of `rows` and its `sums`."""
    match_counts = compute_sum_matches(rows, sums).sum(axis=-1)
    result: BoolArray = (match_counts > 0) & (2 * match_counts >= np.count_nonzero(rows, axis=-1))
    return result


class RunningSums:
    """The column statistics that determine whether another row is the sum of the rows so far."""

    def __init__(self, column_count: int) -> None:
        self._sums, self._max_magnitudes, self._term_counts = np.zeros((3, column_count))

    def add_batch(self, batch: pa.RecordBatch) -> None:
        if batch.num_rows:
            values = to_matrix(batch, len(self._sums))
            with np.errstate(all="ignore"):
                self._sums += values.sum(axis=0)
            extremes = [self._max_magnitudes, values.max(axis=0), -values.min(axis=0)]
            self._max_magnitudes = np.max(extremes, axis=0)
            if self._term_counts.min() < MIN_TERM_COUNT:
                self._term_counts += np.count_nonzero(values, axis=0)

    def is_bounded_by(self, row: pa.RecordBatch) -> bool:
        """Return whether `row` exceeds the sum and each of its terms in some column."""
        magnitudes = abs(to_matrix(row, len(self._sums))[0])
        exceeds_sums = abs(self._sums) <= magnitudes * (1 + SUM_TOLERANCE)
        return bool(((magnitudes > self._max_magnitudes) & exceeds_sums).any())

    def is_equal_to(self, row: pa.RecordBatch, *, is_separated: bool) -> bool:
        """Return whether `row` is the sum in most columns, over too many terms for coincidence."""
        values = to_matrix(row, len(self._sums))[0]
        matches = compute_sum_matches(values, self._sums) & (self._term_counts >= 2)
        if 2 * matches.sum() < np.count_nonzero(values):
            return False
        exceeds_terms = (matches & (abs(values) > self._max_magnitudes)).any()
        has_enough_terms = self._term_counts[matches].sum() >= MIN_TERM_COUNT
        return bool(exceeds_terms and (is_separated or has_enough_terms))


class FirstRowTest:
    """Tests whether the first row is the sum of the others. One batch refutes it in most files."""

    def __init__(self, column_count: int) -> None:
        self._sums, self.is_possible = RunningSums(column_count), True
        self._row: pa.RecordBatch | None = None

    def add_batch(self, batch: pa.RecordBatch) -> None:
        if self.is_possible and batch.num_rows:
            if self._row is None:
                self._row, batch = batch[:1], batch[1:]
            self._sums.add_batch(batch)
            self.is_possible = self._sums.is_bounded_by(self._row)

    def is_total(self) -> bool:
        if not self.is_possible or self._row is None:
            return False
        return self._sums.is_equal_to(self._row, is_separated=False)
