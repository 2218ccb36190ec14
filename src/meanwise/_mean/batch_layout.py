"""The columns that all batches of one accumulator must share."""

from typing import Any, NamedTuple

import numpy as np

from meanwise._data.frames import detect_frame_library
from meanwise._data.labels import Labels
from meanwise._errors import InputError, Note, format_list


class BatchLayout(NamedTuple):
    """The columns of one or more batches.

    Attributes
    ----------
    vector_length : int
        The common length of the batches if all were 1-D, and else 0.
    series_labels : list of str, optional
        The text index of the last batch, if it was a pandas series with one.
    """

    labels: Labels
    column_count: int
    batch_count: int = 1
    vector_length: int = 0
    series_labels: list[str] | None = None

    def merge_layouts(self, later: "BatchLayout") -> "BatchLayout":
        """Return the layout of both, or raise if their columns differ."""
        names, later_names = self._list_names(), later._list_names()
        shapes = {self.labels.shape, later.labels.shape} - {None, ()}
        if (
            self.column_count != later.column_count
            or len(shapes) > 1
            or (names and later_names and names != later_names)
        ):
            raise InputError(
                f"These rows have {later._describe_columns()}, but earlier ones had "
                f"{self._describe_columns()}. Pass the same columns, in the same order."
            )
        if self.series_labels and self.series_labels == later.series_labels:
            raise InputError(
                f"Two series have the same index, {format_list(self.series_labels, 3)}, so each "
                "may be one row, but a series is read as one column. Pass series.to_frame().T for "
                "one row, or series.to_numpy() for one column."
            )
        return BatchLayout(
            later.labels if later_names and not names else self.labels,
            self.column_count,
            self.batch_count + later.batch_count,
            self.vector_length if self.vector_length == later.vector_length else 0,
            later.series_labels,
        )

    def describe_vectors(self) -> tuple[Note, ...]:
        """Return notes if every batch could have been meant as one row."""
        if self.batch_count < 2 or self.vector_length < 2:
            return ()
        length = self.vector_length
        return (
            Note("vectors_as_columns", f"Each batch was read as {length:,} rows of one column."),
            Note("row_shape", f"If each batch is one row, pass it in shape (1, {length})."),
        )

    def _list_names(self) -> list[Any]:
        labels = self.labels
        return [] if labels.names is None or labels.shape is not None else list(labels.names)

    def _describe_columns(self) -> str:
        if names := self._list_names():
            return f"[{format_list(list(map(repr, names)))}]"
        shape = self.labels.shape
        return f"shape {shape}" if shape else f"{self.column_count:,} columns"


def get_series_labels(batch: Any) -> list[str] | None:
    """Return the index of `batch` if it is a pandas series of several values indexed by text."""
    if detect_frame_library(batch) != "pandas" or batch.ndim != 1 or len(batch) < 2:
        return None
    return batch.index.tolist() if batch.index.inferred_type == "string" else None


def reshape_to_row(vector: Any) -> Any:
    """Return the 1-D `vector` in shape (1, d), with the labels of a pandas series as columns."""
    if get_series_labels(vector):
        return vector.to_frame().T
    array = vector if hasattr(vector, "device") else np.asanyarray(vector)
    # A series of d lists is d rows.
    return vector if array.dtype == object and np.ndim(array[0]) else array[None, :]
