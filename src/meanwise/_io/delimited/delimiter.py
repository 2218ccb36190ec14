"""Detection of the delimiter."""

import re

DELIMITERS = b",|;\t"
SAMPLE_LINES = 200
SAMPLE_LINE_LENGTH = 2000
NUMERIC_CELL_WITH_COMMAS = re.compile(
    rb"(?<![^;\t|])[^,.;\t|]*\d((\.\d{3})*,\d+|(,\d{2,3})+\.?\d*)[^,.;\t|]*(?![^;\t|])"
)


def detect_delimiter(sample: bytes) -> str:
    """Return the delimiter that occurs in the most lines of `sample`, or a comma on a tie."""
    lines = [line for line in re.sub(rb'"[^"]*"', b"x", sample).splitlines() if line.strip(b" ")]
    lines = [_mask_literal_commas(line[:SAMPLE_LINE_LENGTH]) for line in lines[:SAMPLE_LINES]]
    return chr(max(DELIMITERS, key=lambda delimiter: sum(delimiter in line for line in lines)))


def _mask_literal_commas(line: bytes) -> bytes:
    """Remove the commas of prose, and those in numbers if `line` has another delimiter."""
    if b";" in line or b"\t" in line or line.count(b"|") > 1:
        line = NUMERIC_CELL_WITH_COMMAS.sub(b"x", line)
    return line.replace(b", ", b"")
