"""Parse a block of delimited text with Arrow, if the result must equal the row parser's."""

__lazy_modules__ = ["meanwise._io.delimited.compiled_parser"]

from contextlib import suppress
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from meanwise._io.delimited.chunks import find_row_ends
from meanwise._io.delimited.compiled_parser import parse_with_kernel
from meanwise._io.delimited.quoting import has_irregular_quotes
from meanwise._io.delimited.row_parser import ParsedBlock, Projection
from meanwise._io.delimited.schema import Schema
from meanwise._io.delimited.search import (
    Buffer,
    count_lines,
    escape_text,
    has_match,
    has_short_substring,
)
from meanwise._io.delimited.totals import TOTAL_LABEL
from meanwise._io.numbers.parser import NULL_VALUES, InvalidCellError, parse_numbers

MAX_COMPARED_HEADER_CELLS = 8


def parse_with_arrow(
    data: Buffer, projection: Projection, totals: str | None, *, use_kernel: bool
) -> ParsedBlock | None:
    """Parse `data`, or return None if it needs the row parser.

    With `use_kernel`, the compiled parser is tried first.
    """
    schema = projection.schema
    if not _is_regular(data, schema, totals):
        return None
    line_count = count_lines(data)
    batch = parse_with_kernel(data, projection, line_count) if use_kernel else None
    if batch is not None and (batch := _drop_blank_rows(batch, data, schema.delimiter)) is not None:
        return ParsedBlock(batch, line_count)
    if has_irregular_quotes(data, schema.delimiter):
        return None
    batch = _try_reading(data, projection)
    if batch is None:
        blank_lines = _build_blank_line_pattern(schema.delimiter)
        stripped = pc.replace_substring_regex(pa.scalar(data), blank_lines, "").as_py()
        batch = _try_reading(stripped, projection) if 0 < len(stripped) < len(data) else None
    if batch is None:
        return None
    if batch.num_rows == line_count and not has_short_substring(data, b"\r\r"):
        return ParsedBlock(batch, batch.num_rows)
    return ParsedBlock(batch, len(find_row_ends(data, schema.delimiter, validate=True)))


def _is_regular(data: Buffer, schema: Schema, totals: str | None) -> bool:
    """Return false for a quote after a space, which Arrow reads literally, and for totals rows."""
    boundary = f"[{escape_text(schema.delimiter)}\r\n]"
    if schema.layout.width < len(schema.names) or (schema.delimiter == " " and b"  " in data):
        return False
    if has_short_substring(data, b' "') and has_match(data, f'(^|{boundary}) +"'):
        return False
    if _has_repeated_header(data, schema):
        return False
    if totals == "keep" or not any(has_short_substring(data, s) for s in (b"otal", b"OTAL")):
        return True
    return not has_match(data, f'(^|{boundary})[" ]*({TOTAL_LABEL.pattern})[" ]*{boundary}')


def _has_repeated_header(data: Buffer, schema: Schema) -> bool:
    if not schema.repeatable_header:
        return False
    cells = [c.replace('"', '""') for c in schema.repeatable_header[:MAX_COMPARED_HEADER_CELLS]]
    if not all(byte in data for byte in set("".join(cells).encode())):
        return False
    cell_boundary = f'"?{escape_text(schema.delimiter)} *"?'
    return has_match(
        data, '(^|[\r\n])(\\xef\\xbb\\xbf)? *"?' + cell_boundary.join(map(escape_text, cells))
    )


def _try_reading(data: Buffer, projection: Projection) -> pa.RecordBatch | None:
    for is_typed in (True, False):
        with suppress(pa.ArrowInvalid, InvalidCellError):
            batch = _read_batch(data, projection, is_typed=is_typed)
            return _drop_blank_rows(batch, data, projection.schema.delimiter)
    return None


def _build_blank_line_pattern(delimiter: str) -> str:
    return f'(?m)^(""|[{escape_text(delimiter)} \t])+\r?\n'


def _drop_blank_rows(batch: pa.RecordBatch, data: Buffer, delimiter: str) -> pa.RecordBatch | None:
    """Return `batch` without the rows of blank lines, or None if those rows are uncertain."""
    if not all(column.null_count for column in batch.columns):
        return batch
    is_null = reduce(pc.and_, map(pc.is_null, batch.columns))
    may_be_blank = f'(^|[\r\n])[{escape_text(delimiter)} \t"]+[\r\n]'
    if not (is_null.true_count and has_match(data, may_be_blank)):
        return batch
    offsets = np.append(0, np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1)
    is_line_per_row = len(offsets) == batch.num_rows + 1 and offsets[-1] == len(data)
    if not is_line_per_row or (b"\r" in data and data.count(b"\r") != data.count(b"\r\n")):
        return None
    buffers = [None, pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(data)]
    lines = pa.Array.from_buffers(pa.binary(), batch.num_rows, buffers).filter(is_null)
    is_blank = pc.match_substring_regex(lines, _build_blank_line_pattern(delimiter))
    if is_blank != pc.match_substring_regex(lines, may_be_blank):
        return None
    return batch.filter(pc.invert(pc.replace_with_mask(is_null, is_null, is_blank)))


def _read_batch(data: Buffer, projection: Projection, *, is_typed: bool) -> pa.RecordBatch:
    """If `is_typed`, Arrow converts the plain columns. The others go to `parse_numbers`."""
    schema, numeric = projection.schema, projection.numeric
    formats = [projection.formats[i] for i in numeric]
    decimal = next((f.decimal for f in formats if f.is_plain and f.decimal), None)
    if decimal is None and b"." not in data and b"," not in data:
        formats, decimal = [f._replace(decimal=".") for f in formats], "."
    types = dict.fromkeys(range(len(schema.names), schema.layout.width), pa.null())
    for i, number_format in zip(numeric, formats, strict=True):
        is_direct = decimal and number_format.is_plain and number_format.decimal == decimal
        types[i] = pa.float64() if is_typed and is_direct else pa.string()
    types.update(dict.fromkeys(projection.text, pa.string()))
    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(
            use_threads=False,
            block_size=len(data) + 1,
            column_names=[f"f{i}" for i in range(schema.layout.width)],
        ),
        pyarrow.csv.ParseOptions(delimiter=schema.delimiter),
        pyarrow.csv.ConvertOptions(
            column_types={f"f{i}": data_type for i, data_type in types.items()},
            include_columns=[f"f{i}" for i in types],
            null_values=NULL_VALUES,
            decimal_point=decimal or ".",
        ),
    )
    arrays = (c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns)
    columns = dict(zip(types, arrays, strict=True))
    numbers = [
        parse_numbers(columns[i], number_format) if types[i] == pa.string() else columns[i]
        for i, number_format in zip(numeric, formats, strict=True)
    ]
    return projection.build_batch(numbers, [columns[i] for i in projection.text])
