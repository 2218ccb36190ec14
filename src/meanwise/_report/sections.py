"""The displayed tables of a report: typed columns, and the sections that hold them."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import takewhile

import numpy as np

from meanwise._report.document import ELLIPSIS, TextColumn, TextTable
from meanwise._report.escaping import escape_control_characters
from meanwise._report.numbers import (
    UNDEFINED,
    compute_column_decimals,
    format_pvalue,
    format_rounded,
)
from meanwise._typing import LabelArray, RealArray

# One value per row. Arrays are one-dimensional.
type Labels = LabelArray | Sequence[object]
type Numbers = RealArray | Sequence[float]


@dataclass(frozen=True, slots=True, eq=False)
class LabelColumn:
    """Text, or labels of any type."""

    header: str
    values: Labels

    def format_cells(self, row_indices: list[int]) -> list[str]:
        return [escape_control_characters(self.values[index]) for index in row_indices]


@dataclass(frozen=True, slots=True, eq=False)
class ValueColumn:
    """Numbers, rounded to the second significant digit of `stderr`.

    Where `stderr` is absent, 0 or infinite, they have `digits` significant digits: by default 6,
    or 3 in percent. With `percent`, `values` and `stderr` are fractions. With `signed`, positive
    values have a plus sign.
    """

    header: str
    values: Numbers
    stderr: Numbers | None = None
    _: KW_ONLY
    digits: int | None = None
    percent: bool = False
    signed: bool = False

    def format_cells(self, row_indices: list[int]) -> list[str]:
        stderrs = _take_numbers(self.stderr, row_indices)
        return [
            format_rounded(
                value, decimals, digits=self.digits, percent=self.percent, signed=self.signed
            )
            for value, decimals in zip(
                _take_numbers(self.values, row_indices),
                compute_column_decimals(stderrs),
                strict=True,
            )
        ]


@dataclass(frozen=True, slots=True, eq=False)
class IntervalColumn:
    """``[low, high]``, rounded like a `ValueColumn`. `stderr` defaults to the width over 4."""

    header: str
    low: Numbers
    high: Numbers
    stderr: Numbers | None = None
    _: KW_ONLY
    percent: bool = False
    signed: bool = False

    def format_cells(self, row_indices: list[int]) -> list[str]:
        lows, highs = (_take_numbers(bound, row_indices) for bound in (self.low, self.high))
        stderrs = [
            stderr if 0 < stderr < math.inf else high / 4 - low / 4
            for stderr, low, high in zip(
                _take_numbers(self.stderr, row_indices), lows, highs, strict=True
            )
        ]
        return [
            self._format_bounds(*row)
            for row in zip(lows, highs, compute_column_decimals(stderrs), strict=True)
        ]

    def _format_bounds(self, low: float, high: float, decimals: int | None) -> str:
        if math.isnan(low) and math.isnan(high):
            return UNDEFINED
        low_text = format_rounded(low, decimals, percent=self.percent, signed=self.signed)
        high_text = format_rounded(high, decimals, percent=self.percent, signed=self.signed)
        return f"[{low_text}, {high_text}]"


@dataclass(frozen=True, slots=True, eq=False)
class PValueColumn:
    header: str
    values: Numbers

    def format_cells(self, row_indices: list[int]) -> list[str]:
        return list(map(format_pvalue, _take_numbers(self.values, row_indices)))


@dataclass(frozen=True, slots=True, eq=False)
class CountColumn:
    """Counts with thousands separators. A fractional count, such as exposure, is rounded."""

    header: str
    values: Numbers

    def format_cells(self, row_indices: list[int]) -> list[str]:
        return list(map(_format_count, _take_numbers(self.values, row_indices)))


@dataclass(frozen=True, slots=True, eq=False)
class RankColumn:
    """Ranks, or with `high` the ranges of ranks from `values` to `high`."""

    header: str
    values: Numbers
    high: Numbers | None = None

    def format_cells(self, row_indices: list[int]) -> list[str]:
        lows = _take_numbers(self.values, row_indices)
        highs = lows if self.high is None else _take_numbers(self.high, row_indices)
        return [
            UNDEFINED if math.isnan(low) else f"{low:.0f}" + (f"-{high:.0f}" if high > low else "")
            for low, high in zip(lows, highs, strict=True)
        ]


type Column = LabelColumn | ValueColumn | IntervalColumn | PValueColumn | CountColumn | RankColumn


@dataclass(frozen=True, slots=True, eq=False)
class Section:
    """One displayed table.

    Attributes
    ----------
    columns : sequence of Column
        All of one length. The leading labels and ranks identify a row, and are repeated when the
        table is too wide for one block.
    title : str
        A heading, for a report with several sections.
    sort_by : tuple of arrays
        Numeric sort keys, the most significant first. The order is ascending and stable, with NaN
        last.
    """

    columns: Sequence[Column]
    _: KW_ONLY
    title: str = ""
    sort_by: tuple[Numbers, ...] = ()

    @property
    def row_count(self) -> int:
        first = self.columns[0]
        return len(first.low if isinstance(first, IntervalColumn) else first.values)

    def format_table(self, max_rows: int | None) -> TextTable:
        """Format the rows. Past `max_rows`, only the first and last are formatted."""
        sort_keys = [np.asarray(key) for key in reversed(self.sort_by)]
        order = np.lexsort(sort_keys) if sort_keys else np.arange(self.row_count)
        head_count = None
        if max_rows is not None and len(order) > max_rows:
            head_count = max_rows // 2
            order = np.concatenate([order[:head_count], order[head_count - max_rows :]])
        row_indices, columns = order.tolist(), []
        for column in self.columns:
            cells = column.format_cells(row_indices)
            if head_count is not None:
                cells.insert(head_count, ELLIPSIS)
            header = escape_control_characters(column.header)
            columns.append(TextColumn(header, cells, isinstance(column, LabelColumn)))
        keys = takewhile(lambda column: isinstance(column, LabelColumn | RankColumn), self.columns)
        is_elided = head_count is not None
        return TextTable(
            title=escape_control_characters(self.title),
            columns=columns,
            key_count=len(list(keys)),
            elision=f"{len(order):,} of {self.row_count:,} rows are shown." if is_elided else "",
        )


def _take_numbers(values: Numbers | None, row_indices: list[int]) -> list[float]:
    if values is None:
        return [math.nan] * len(row_indices)
    return np.asarray(values)[row_indices].astype(np.float64).tolist()


def _format_count(count: float) -> str:
    if abs(count) < 1e15 and (count.is_integer() or abs(count) >= 1000):
        return f"{count:,.0f}"
    return format_rounded(count, None, digits=4)
