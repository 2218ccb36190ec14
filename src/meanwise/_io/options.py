"""The options of `scan`."""

import codecs
from dataclasses import dataclass

from meanwise._errors import FileError, Option
from meanwise._validation import validate_choice, validate_count


@dataclass(frozen=True, slots=True, kw_only=True)
class ReadOptions:
    """An option that is None is inferred from the file."""

    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    totals: str | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        if self.decimal is not None:
            validate_choice("decimal", self.decimal, [".", ","])
        if self.totals is not None:
            validate_choice("totals", self.totals, ["drop", "keep"])
        if self.skip_rows is not None:
            validate_count("skip_rows", self.skip_rows, minimum=0)
        delimiter = self.delimiter
        if delimiter is not None and (len(delimiter.encode()) != 1 or delimiter in '"\r\n'):
            raise FileError(
                f"The delimiter must be one ASCII character, not {delimiter!r}. For example, pass ",
                Option("delimiter", ";"),
                ".",
            )
        if self.encoding is not None:
            try:
                codecs.getincrementaldecoder(self.encoding)
                "".encode(self.encoding)
            except LookupError:
                raise FileError(
                    f"{self.encoding!r} is not a known text encoding. For example, pass ",
                    Option("encoding", "cp1252"),
                    ".",
                ) from None
