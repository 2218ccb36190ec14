"""Conversion of low-level read errors to `FileError`."""

from collections.abc import Iterator
from contextlib import contextmanager

from meanwise._errors import FileError, MessagePart


class RowError(Exception):
    """An invalid row, whose `row_index` is relative to the start of its block."""

    def __init__(self, row_index: int, *parts: MessagePart) -> None:
        self.row_index, self.parts = row_index, parts

    def to_file_error(self, file_name: str, row_offset: int) -> FileError:
        return FileError(f"Row {row_offset + self.row_index + 1} of {file_name} ", *self.parts)


@contextmanager
def translate_read_errors(file_name: str, *error_types: type[Exception]) -> Iterator[None]:
    """Raise `FileError` in place of an `OSError` or one of a format library's `error_types`."""
    expected: tuple[type[Exception], ...] = (OSError, *error_types)
    try:
        yield
    except FileError:
        raise
    except expected as error:
        if isinstance(error, OSError) and error.errno:
            raise FileError(f"Cannot read {file_name}: {error.strerror}.") from error
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise FileError(
            f"Cannot read {file_name}, which may be damaged or truncated ({cause}). "
            "Copy or export it again."
        ) from error
