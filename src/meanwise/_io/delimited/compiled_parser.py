"""Parse a block of a large table with the compiled parser."""

import numpy as np
import pyarrow as pa

from meanwise._io.delimited import kernels
from meanwise._io.delimited.row_parser import Projection
from meanwise._io.delimited.search import Buffer
from meanwise._io.numbers.parser import NULL_VALUES
from meanwise._typing import FloatArray

NULL_TOKENS = np.array(
    [
        int.from_bytes(b"\x01" + word.encode())
        for word in NULL_VALUES
        if len(word.encode()) <= kernels.MAX_NULL_TOKEN_BYTES
    ]
)


def parse_with_kernel(
    data: Buffer, projection: Projection, line_count: int
) -> pa.RecordBatch | None:
    """Return one row per line, or None for any cell that needs Arrow or the row parser."""
    schema, numeric, text = projection.schema, projection.numeric, projection.text
    formats = projection.formats.values()
    decimals = {number_format.decimal for number_format in formats} or {None}
    if (
        len(decimals) > 1
        or not all(number_format.is_plain for number_format in formats)
        or len({*numeric, *text}) < len(numeric) + len(text)
        or schema.layout.width != len(schema.names)
        or schema.delimiter in "0123456789+-.eE"
        or schema.delimiter in decimals
        or not data.endswith(b"\n")
    ):
        return None
    decimal = decimals.pop()
    slots = np.full(len(schema.names), -1)
    slots[[*numeric, *text]] = np.arange(len(numeric) + len(text))
    # Arrow's pool reuses these buffers, whereas each NumPy allocation would fault in new pages.
    buffer = pa.allocate_buffer(8 * len(numeric) * line_count)
    numbers = np.frombuffer(buffer, np.float64).reshape(len(numeric), line_count)
    text_bounds = np.empty((len(text), line_count, 2), np.int32)
    content = np.frombuffer(data, np.uint8)
    content.flags.writeable = False
    codes = ord(schema.delimiter), ord(decimal) if decimal else -1
    if not kernels.parse_cells(content, *codes, NULL_TOKENS, slots, numbers, text_bounds):
        return None
    texts = []
    for bounds in text_bounds:
        offsets = np.zeros(line_count + 1, np.int32)
        characters = np.empty(np.sum(bounds[:, 1] - bounds[:, 0]), np.uint8)
        kernels.gather_text(content, bounds, offsets, characters)
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(characters)]
        try:
            texts.append(pa.Array.from_buffers(pa.binary(), line_count, buffers).cast(pa.string()))
        except pa.ArrowInvalid:
            return None
    return projection.build_batch(_to_arrays(numbers), texts)


def _to_arrays(numbers: FloatArray) -> list[pa.Array]:
    """Return a view of each row of `numbers`, with NaN as null."""
    bitmaps = np.packbits(numbers == numbers, axis=1, bitorder="little")
    null_counts = numbers.shape[1] - np.bitwise_count(bitmaps).sum(axis=1, dtype=np.int64)
    return [
        pa.Array.from_buffers(
            pa.float64(),
            len(values),
            [pa.py_buffer(bitmap) if null_count else None, pa.py_buffer(values)],
            null_count,
        )
        for values, bitmap, null_count in zip(numbers, bitmaps, null_counts.tolist(), strict=True)
    ]
