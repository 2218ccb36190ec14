"""Access to the bytes of a file: temporary copies, decompression and decoding to UTF-8."""

__lazy_modules__ = ["bz2", "gzip", "lzma", "shutil", "tempfile"]

import bz2
import codecs
import errno
import gzip
import io
import lzma
import os
import re
import shutil
import tempfile
import weakref
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Self, cast

import pyarrow as pa

from meanwise._errors import FileError, Option
from meanwise._io.errors import translate_read_errors

PREFIX_BYTES = 1 << 10
FIRST_CHUNK_BYTES = 1 << 17
CHUNK_BYTES = 1 << 22
MAX_CHUNK_EXTENSION_BYTES = 1 << 10
# A few labels cannot distinguish legacy code pages, so only the most common one is a candidate.
UNICODE_AND_CP1252 = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le"),
    *("utf-32-be", "cp1252"),
)
NON_ASCII_BYTE = re.compile(rb"[\x80-\xff]")

type Decompressor = Callable[[IO[bytes]], io.IOBase]

DECOMPRESSORS: dict[re.Pattern[bytes], Decompressor] = {
    re.compile(rb"\x1f\x8b"): lambda stream: gzip.GzipFile(fileobj=stream),
    re.compile(rb"BZh[1-9]1AY&SY"): lambda stream: bz2.BZ2File(stream),
    re.compile(rb"\xfd7zXZ\x00"): lambda stream: lzma.LZMAFile(stream),  # noqa: SIM115
    # A Zstandard stream may start with a skippable frame.
    re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"): (
        lambda stream: pa.CompressedInputStream(stream, "zstd")
    ),
    re.compile(rb"\x04\x22\x4d\x18"): lambda stream: pa.CompressedInputStream(stream, "lz4"),
}


def find_decompressor(prefix: bytes) -> Decompressor | None:
    """Return the decompressor for a file that starts with `prefix`, if it is compressed."""
    return next((value for pattern, value in DECOMPRESSORS.items() if pattern.match(prefix)), None)


class StoredFile:
    """A regular file that can be read repeatedly.

    Attributes
    ----------
    name : str
        The name to use in messages.
    prefix : bytes
        The first `PREFIX_BYTES` of the decompressed content, which identify its format.
    encoding : str or None
        The text encoding. None while the content read so far is ASCII.
    """

    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name = path, name
        self.encoding: str | None = None
        with translate_read_errors(name), path.open("rb", buffering=0) as stream:
            status = os.fstat(stream.fileno())
            self.prefix = stream.read(PREFIX_BYTES)
        self.size, self._modification_time = status.st_size, status.st_mtime_ns
        self._decompressor = find_decompressor(self.prefix)
        if self._decompressor:
            with self._open_streams() as (_, content):
                self.prefix = content.read(PREFIX_BYTES)

    @classmethod
    def from_writer(cls, write: Callable[[IO[bytes]], None], name: str) -> Self:
        """Call `write` on a temporary file, which is deleted with the returned object."""
        descriptor, path = tempfile.mkstemp(prefix="meanwise-")
        try:
            with os.fdopen(descriptor, "wb") as output:
                write(output)
            file = cls(Path(path), name)
        except BaseException as error:
            Path(path).unlink()
            if isinstance(error, OSError) and error.errno == errno.ENOSPC:
                raise FileError(
                    f"{Path(path).parent} has no space for a temporary copy of {name}. "
                    "Set TMPDIR to a directory with more space."
                ) from error
            raise
        weakref.finalize(file, file.path.unlink, missing_ok=True)
        return file

    @classmethod
    def from_stream(cls, stream: IO[bytes], name: str) -> Self:
        """Copy the buffered `stream` to a temporary file."""

        # Python code runs between calls of read1, so Ctrl-C is handled before an idle pipe blocks.
        def copy_stream(output: IO[bytes]) -> None:
            while chunk := cast("io.BufferedIOBase", stream).read1(CHUNK_BYTES):
                output.write(chunk)

        return cls.from_writer(copy_stream, name)

    def validate_unchanged(self) -> None:
        with translate_read_errors(self.name):
            status = self.path.stat()
        if (status.st_size, status.st_mtime_ns) != (self.size, self._modification_time):
            raise FileError(f"{self.name} changed while it was being read. Try again on a copy.")

    @contextmanager
    def _open_streams(self) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        """Yield the stream of stored bytes and the stream of decompressed content."""
        self.validate_unchanged()
        errors = (EOFError, zlib.error, lzma.LZMAError) if self._decompressor else ()
        with translate_read_errors(self.name, *errors), self.path.open("rb") as raw:
            yield raw, cast("IO[bytes]", self._decompressor(raw)) if self._decompressor else raw

    def iter_chunks(self, chunk_bytes: int = CHUNK_BYTES) -> Iterator[tuple[bytes, int]]:
        """Yield chunks of the content, each with the number of stored bytes read so far."""
        with self._open_streams() as (raw, content):
            chunk = content.read(FIRST_CHUNK_BYTES)
            while chunk:
                # Encoding detection needs complete UTF-8 characters.
                for _ in range(MAX_CHUNK_EXTENSION_BYTES):
                    if chunk[-1] < 0x80 or self.encoding or not (byte := content.read(1)):
                        break
                    chunk += byte
                yield chunk, raw.tell()
                chunk = content.read(chunk_bytes)

    def to_uncompressed(self) -> "StoredFile":
        if not self._decompressor:
            return self
        with self._open_streams() as (_, content):
            return self.from_writer(partial(shutil.copyfileobj, content), self.name)

    def iter_utf8_chunks(self, chunk_bytes: int = CHUNK_BYTES) -> Iterator[tuple[bytes, int]]:
        """Yield `iter_chunks` as UTF-8. The first non-ASCII chunk determines the encoding."""
        decoder = None
        for index, (chunk, offset) in enumerate(self.iter_chunks(chunk_bytes)):
            if self.encoding is None and (
                not chunk.isascii() or (index == 0 and b"\0" in self.prefix)
            ):
                self.encoding = self._detect_encoding(chunk)
            if self.encoding and codecs.lookup(self.encoding).name != "utf-8":
                decoder = decoder or codecs.getincrementaldecoder(self.encoding)()
                with self.translate_decode_errors():
                    chunk = decoder.decode(chunk).encode()
            yield chunk.removeprefix(codecs.BOM_UTF8) if index == 0 else chunk, offset
        if decoder:
            with self.translate_decode_errors():
                decoder.decode(b"", final=True)

    def _detect_encoding(self, chunk: bytes) -> str:
        import chardet

        # chardet examines only the start of its input, so skip leading ASCII in whole code units.
        match = None if b"\0" in self.prefix else NON_ASCII_BYTE.search(chunk)
        start = max(0, match.start() // 4 * 4 - PREFIX_BYTES) if match else 0
        result = chardet.detect(
            chunk[start:], include_encodings=UNICODE_AND_CP1252, compat_names=False
        )
        if result["encoding"] is None:
            raise self._build_decode_error()
        return result["encoding"]

    @contextmanager
    def translate_decode_errors(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError:
            raise self._build_decode_error() from None

    def _build_decode_error(self) -> FileError:
        encoding = self.encoding or "UTF-8, UTF-16 or Windows-1252"
        return FileError(
            f"{self.name} is not valid {encoding} text, nor a Parquet, .npy or Excel file. "
            "If it is text in another encoding, pass ",
            Option("encoding"),
            ".",
        )
