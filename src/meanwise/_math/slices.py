"""Process long arrays in blocks that fit in cache."""

from collections.abc import Iterator

BLOCK_VALUES = 2**17


def iter_row_slices(size: int, width: int) -> Iterator[slice]:
    """Yield slices of `size` rows that fit in cache with `width` values per row."""
    step = max(BLOCK_VALUES // max(width, 1), 1)
    return (slice(start, min(start + step, size)) for start in range(0, size, step))
