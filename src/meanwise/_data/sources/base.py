"""The interface of a source of rows, and the per-row columns that accompany its values."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, Protocol

import numpy as np

from meanwise._data.arrays import to_float_vector
from meanwise._data.blocks import Block, Factorized, Matrix
from meanwise._data.factorize import factorize_labels
from meanwise._data.labels import Labels
from meanwise._errors import InputError, Parameter
from meanwise._typing import FloatArray, IndexArray, LabelArray

# One value per row in any container, or the name of the column that holds them.
type RowValues = Any


def format_index(row_index: int) -> str:
    return f"index {row_index}"


class RowSource(Protocol):
    """Rows of `column_count` numbers that can be read any number of times.

    Attributes
    ----------
    name : str
        The parameter that the rows were passed as, for error messages.
    """

    @property
    def name(self) -> str: ...
    @property
    def labels(self) -> Labels: ...
    @property
    def column_count(self) -> int: ...

    def map_reduce[S](
        self, mapper: Callable[[Block], S], merge: Callable[[S, S], S], min_rows: int = 1
    ) -> S:
        """Apply `mapper` to every block, and combine the results with ``merge(earlier, later)``.

        `merge` must be associative and must not modify its arguments, as Dask may use one twice.
        Rows in memory are split into blocks of about `min_rows` rows or more.
        """
        ...

    def estimate_value_count(self) -> int | None:
        """Return about how many dense values this process reads in a pass, or None if unknown."""
        ...

    def format_row_location(self, row_index: int) -> str:
        """Return where a row is, for a message: "index 3" or "row 5 of data.csv"."""
        ...

    def sort_group_labels(self, column: int, labels: LabelArray) -> tuple[LabelArray, IndexArray]:
        """Return the merged `labels` of grouping `column` in their final type, and their order."""
        ...


class RowColumns(NamedTuple):
    """The columns that accompany the values, as the caller passed them. See `Block`."""

    weights: RowValues = None
    response: RowValues = None
    by: tuple[RowValues, ...] = ()

    @property
    def is_empty(self) -> bool:
        return self.weights is None and self.response is None and not self.by

    @property
    def names(self) -> list[Hashable]:
        """The columns that were passed by name."""
        return [column for column in (self.weights, self.response, *self.by) if is_name(column)]

    def map_columns(self, function: Callable[[str, RowValues], RowValues]) -> "RowColumns":
        """Replace each column with ``function(parameter_name, column)``."""
        return RowColumns(
            None if self.weights is None else function("weights", self.weights),
            None if self.response is None else function("y", self.response),
            tuple(function("by", column) for column in self.by),
        )

    def build_block(
        self,
        values: Matrix,
        name: str,
        key: tuple[int, ...] = (0,),
        locate_row: Callable[[int], str] = format_index,
    ) -> Block:
        """Convert the columns, which hold one value per row of `values`, into a `Block`."""
        if self.is_empty:
            return Block(values, key=key)

        def convert_column(parameter: str, column: RowValues) -> FloatArray | Factorized:
            converted = convert_row_values(parameter, column, locate_row)
            validate_row_count(parameter, count_row_values(converted), name, values.shape[0])
            return converted

        weights, response, group_labels = self.map_columns(convert_column)
        return Block(values, weights, group_labels, response, key)


def is_name(column: RowValues) -> bool:
    return np.isscalar(column)


def convert_row_values(
    parameter: str, column: RowValues, locate_row: Callable[[int], str] = format_index
) -> FloatArray | Factorized:
    """Return group labels as codes, and weights or a response as a validated vector."""
    if parameter == "by":
        return factorize_labels(column)
    vector = to_float_vector(parameter, column)
    if parameter == "weights":
        _validate_weights(vector, locate_row)
    return vector


def _validate_weights(weights: FloatArray, locate_row: Callable[[int], str]) -> None:
    if weights.min(initial=0) >= 0 and weights.max(initial=0) < np.inf:
        return
    if len(invalid := np.flatnonzero((weights < 0) | (weights == np.inf))):  # NaN is missing.
        raise InputError(
            Parameter("weights"),
            f" must be finite and 0 or above, but one is {weights[invalid[0]]}, at "
            f"{locate_row(int(invalid[0]))}. Correct it, or give that row the weight 0.",
        )


def count_row_values(column: FloatArray | Factorized) -> int:
    return len(column.codes if isinstance(column, Factorized) else column)


def slice_row_values(column: FloatArray | Factorized, rows: slice) -> FloatArray | Factorized:
    return column.slice_rows(rows) if isinstance(column, Factorized) else column[rows]


def validate_row_count(parameter: str, length: int, name: str, row_count: int) -> None:
    if length != row_count:
        raise InputError(
            Parameter(parameter),
            f" has length {length:,}, but {name} has {row_count:,} rows. Pass one value per row.",
        )
