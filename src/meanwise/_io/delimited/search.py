"""Fast searches in a block of bytes."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

COUNT_SLICE_BYTES = 1 << 18

type Buffer = bytes | bytearray


def count_lines(data: Buffer) -> int:
    # Slices keep the temporary mask in the CPU cache.
    content = np.frombuffer(data, np.uint8)
    slices = (content[i : i + COUNT_SLICE_BYTES] for i in range(0, len(data), COUNT_SLICE_BYTES))
    return sum(int(np.count_nonzero(part == ord("\n"))) for part in slices)


def has_short_substring(data: Buffer, substring: bytes) -> bool:
    """Return `substring in data` for 2 or 4 bytes, many times faster if those bytes are common."""
    if not all(byte in data for byte in substring):
        return False
    dtype, size = f"u{len(substring)}", len(substring)
    views = (np.frombuffer(data, dtype, (len(data) - i) // size, i) for i in range(size))
    return any((view == np.frombuffer(substring, dtype)).any() for view in views)


def has_match(data: Buffer, pattern: str) -> bool:
    """Search the bytes `data` with RE2, which is fast and releases the GIL."""
    return bool(pc.match_substring_regex(pa.scalar(data), pattern).as_py())


def escape_text(text: str) -> str:
    """Return an RE2 pattern for the UTF-8 bytes of `text`."""
    return "".join(f"\\x{byte:02x}" for byte in text.encode())
