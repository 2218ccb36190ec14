"""The interface that each file format implements, and the form of its batches."""

import unicodedata
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from meanwise._errors import Note
from meanwise._io.columns import ColumnType
from meanwise._io.storage import StoredFile

BATCH_VALUES = 1 << 20
MAX_BATCHES_AHEAD = 8
# The first UTF-8 byte of U+0300. Text of lower code points is always in NFC.
FIRST_COMBINING_BYTE = 0xCC


class FileReader(Protocol):
    """A reader of one file."""

    file: StoredFile

    @property
    def names(self) -> Sequence[str]: ...

    def estimate_row_count(self) -> int: ...

    def get_notes(self) -> list[Note]:
        """Return notes on how the file was interpreted, for the rows read so far."""

    def get_column_type(self, name: str) -> ColumnType: ...

    def get_unit(self, name: str) -> str | None:
        """Return the currency or ``"%"`` of a column that has been read as numbers.

        The unit is empty for text without one, and None if no text was parsed.
        """

    def iter_batches(
        self, numeric: Sequence[str], text: Sequence[str]
    ) -> Iterator[tuple[pa.RecordBatch, int]]:
        """Yield the rows in order, each batch with the number of stored bytes read so far.

        A `text` column holds strings, or int64 if the reader lists it in `integer_names`.
        """

    def find_row_numbers(self, row_indices: Sequence[int]) -> list[int]:
        """Return the numbers that a spreadsheet shows for the sorted data rows `row_indices`."""


def build_batch(columns: Sequence[pa.Array], names: Sequence[str]) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays(list(columns), names=list(names))


def to_labels(values: pa.Array) -> pa.Array:
    """Convert `values` to trimmed NFC strings, such that equal values give equal labels.

    Only NaN and the empty string become null: `NA` may be a region and `None` a treatment.
    """
    if pa.types.is_dictionary(values.type):
        return to_labels(values.dictionary).take(values.indices)
    if pa.types.is_floating(values.type):
        return _format_floats(values)
    labels = pc.cast(values, pa.string())
    content = np.frombuffer(labels.buffers()[2] or b"", np.uint8)
    if not content.all():
        labels = pc.utf8_rtrim(labels, "\0 ")  # Fixed-width exports pad text with NUL.
    labels = pc.utf8_trim_whitespace(labels)
    if pa.types.is_timestamp(values.type) or pa.types.is_time(values.type):
        # Files may store the same instant at different resolutions.
        return pc.replace_substring_regex(labels, r"(?:(\.\d*[1-9])|\.)0*($|[Z+-])", r"\1\2")
    if content.max(initial=0) >= FIRST_COMBINING_BYTE:
        distinct = pc.unique(labels).drop_null().to_pylist()
        if not unicodedata.is_normalized("NFC", "\n".join(distinct)):
            composed = pa.array([unicodedata.normalize("NFC", label) for label in distinct])
            labels = composed.take(pc.index_in(labels, pa.array(distinct)))
    is_empty = pc.equal(labels, "")
    return pc.if_else(is_empty, None, labels) if is_empty.true_count else labels


def _format_floats(values: pa.Array) -> pa.Array:
    """Return the shortest exact text of each value. Integral values are formatted as integers.

    Thus -0.0 matches 0.0, and a key matches itself in a file that stores the column as int64.
    """
    doubles = values.cast(pa.float64())
    is_integral = pc.and_(pc.equal(pc.floor(doubles), doubles), pc.less(pc.abs(doubles), 2.0**63))
    integers = pc.if_else(is_integral, doubles, None).cast(pa.int64(), safe=False)
    fractions = pc.if_else(pc.or_(is_integral, pc.is_nan(doubles)), None, doubles).cast(values.type)
    return pc.coalesce(integers.cast(pa.string()), fractions.cast(pa.string()))
