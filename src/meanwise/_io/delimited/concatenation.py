"""Parse many small files with the same header in one call, which avoids the cost per file."""

import csv
from collections.abc import Sequence
from itertools import islice

import numpy as np
import pyarrow as pa

from meanwise._errors import FileError
from meanwise._io.delimited.arrow_parser import parse_with_arrow
from meanwise._io.delimited.header import is_metadata_row
from meanwise._io.delimited.reader import DelimitedReader, RowMap
from meanwise._io.delimited.row_parser import Projection
from meanwise._io.delimited.search import count_lines, has_match, has_short_substring
from meanwise._io.delimited.totals import is_sum_in_most_columns, is_summary_label, to_matrix
from meanwise._io.errors import RowError
from meanwise._io.numbers.parser import THOUSANDS_SEPARATORS, is_number

MAX_FILE_BYTES = 1 << 20
MAX_GROUP_BYTES = 1 << 21


def parse_concatenated_files(
    readers: Sequence[DelimitedReader], projection: Projection
) -> tuple[pa.RecordBatch, list[int]] | None:
    """Return the rows of `readers` and each one's row count, using their template's `projection`.

    Return None if any file may need its own schema, has rows to exclude, or has an error. The
    caller then reads the files separately.
    """
    totals = readers[0].options.totals
    try:
        bodies = []
        for reader in readers:
            if (body := _read_regular_body(reader, projection)) is None:
                return None
            bodies.append(body)
        data = b"".join(bodies)
        if not data.isascii():
            data.decode()
        if not data or _has_irregular_text(data, projection):
            return None
        parsed = parse_with_arrow(data, projection, totals, use_kernel=readers[0].use_kernel)
    except (FileError, RowError, UnicodeError, csv.Error):
        return None
    row_counts = [count_lines(body) for body in bodies]
    # The counts differ if there are blank rows or multi-line cells.
    if parsed is None or (batch := parsed.batch).num_rows != sum(row_counts):
        return None
    if totals != "keep" and _has_possible_total(batch, len(projection.numeric), row_counts):
        return None
    start = projection.schema.layout.first_data_row
    for reader, count in zip(readers, row_counts, strict=True):
        reader.row_maps = [RowMap(count, start + count, range(start, start + count))]
    return batch, row_counts


def _read_regular_body(reader: DelimitedReader, projection: Projection) -> bytes | None:
    """Return the lines below the header, if the first and the last are ordinary data rows."""
    schema = projection.schema
    chunks = [chunk for chunk, _ in islice(reader.file.iter_utf8_chunks(MAX_FILE_BYTES), 3)]
    if len(chunks) == 3:
        return None
    body = b"".join(chunks)[len(schema.preamble) :].rstrip(b"\r\n")
    if not body:
        return body
    lines = [body[: body.find(b"\n") + 1 or None], body[body.rfind(b"\n") + 1 :]]
    for line in lines:
        row = next(csv.reader([line.decode()], delimiter=schema.delimiter, strict=True))
        if is_metadata_row(row) or not any(map(is_number, row)):
            return None
        if any(
            is_summary_label(cell.strip())
            for cell in row
            if not cell[-1:].isdigit() or cell[0].isalpha()
        ):
            return None
    return body + b"\n"


def _has_irregular_text(data: bytes, projection: Projection) -> bool:
    """Return whether `data` has separator rows, lone CRs or evidence of another number format."""
    has_separator_characters = has_short_substring(data, b"--") or has_short_substring(data, b"==")
    if has_separator_characters and has_match(
        data, "(?m)^[^0-9A-Za-z\n]*(---|===)[^0-9A-Za-z\n]*$"
    ):
        return True
    if b"\r" in data and data.count(b"\r") != data.count(b"\r\n"):
        return True
    schema = projection.schema
    # The accounting format, whose padded dash is 0, is inferred per file.
    if has_short_substring(data, b"- ") and has_match(data, "-   "):
        return True
    if schema.decimal is None:
        return False
    other = THOUSANDS_SEPARATORS[schema.decimal]
    # A cell that is a number only if `other` is its decimal separator.
    number = rf"\d\{other}(\d\d?|\d{{4,}})"
    if other == schema.delimiter:
        return b'"' in data and has_match(data, rf'"[^",]*{number}([^",\d][^",]*)?"')
    boundary = f"\\x{ord(schema.delimiter):02x}"
    cell = rf"(^|[{boundary}\n])[^{boundary}\n.,]*{number}([^\d.,]|$)"
    return other.encode() in data and has_match(data, cell)


def _has_possible_total(batch: pa.RecordBatch, column_count: int, row_counts: list[int]) -> bool:
    """Return whether some file's first or last row is the sum of its others in most columns."""
    if column_count == 0:
        return False
    values = to_matrix(batch, column_count)
    counts = np.array([count for count in row_counts if count])
    starts = np.cumsum(counts) - counts
    with np.errstate(all="ignore"):
        sums = np.add.reduceat(values, starts)
        for rows in (values[starts], values[starts + counts - 1]):
            if (is_sum_in_most_columns(rows, sums - rows) & (counts > 2)).any():
                return True
    return False
