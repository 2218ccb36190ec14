"""Identify the format of a file from its content, and open its reader."""

__lazy_modules__ = [
    "meanwise._io.excel",
    "meanwise._io.parquet",
    "tarfile",
    "zipfile",
]

import re
import tarfile
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import fields
from pathlib import PurePath

from meanwise._errors import FileError, Option
from meanwise._io.delimited.reader import DelimitedReader
from meanwise._io.errors import translate_read_errors
from meanwise._io.excel import ExcelReader
from meanwise._io.npy import NpyReader
from meanwise._io.options import ReadOptions
from meanwise._io.parquet import ParquetReader
from meanwise._io.reader import FileReader
from meanwise._io.storage import StoredFile, find_decompressor

MAX_NESTING_DEPTH = 4
OPTION_NAMES = [field.name for field in fields(ReadOptions)]
OPTIONS_BY_FORMAT = {
    "text": ("delimiter", "decimal", "encoding", "header", "skip_rows", "totals"),
    "Excel": ("decimal", "header", "skip_rows", "totals", "sheet"),
    "Parquet": ("decimal",),
    ".npy": (),
}
WORKBOOK_MEMBER = re.compile(r"(?i)xl[/\\]workbook\.(xml|bin)|content\.xml")
UNSUPPORTED_SUFFIX = re.compile(
    r"(?i)\.(json|jsonl|ndjson|xml|html|feather|pkl|pdf)(\.(gz|bz2|xz|zst|lz4))?$"
)
UNSUPPORTED_SIGNATURES = {
    "JSON": rb'(\xef\xbb\xbf)?\s*(\{\s*"[^"]*"\s*:|\[\s*[\[{]|\[\s*-?[\d.]+\s*,)',
    "XML or HTML": rb"(\xef\xbb\xbf)?\s*<(?i:\?xml|!doctype|html|table)",
    "Arrow IPC": rb"ARROW1\0|FEA1\0|\xff\xff\xff\xff",
    "ORC": rb"ORC[\0-\x08\x0b-\x0c\x0e-\x1f]",
    "Avro": rb"Obj\x01",
    "SQLite": rb"SQLite format 3\0",
    "HDF5": rb"\x89HDF",
    "pickle": rb"\x80[\x02-\x05]",
    "PDF": rb"%PDF-",
    "SPSS": rb"\$FL[23]@",
    "Stata": rb"<stata_dta>",
    "7z": rb"7z\xbc\xaf",
    "RAR": rb"Rar!\x1a",
    "Snappy-compressed": rb"\xff\x06\0\0sNaPpY",
    "LZW-compressed": rb"\x1f\x9d",
}
UNSUPPORTED_SIGNATURE = re.compile(b"|".join(UNSUPPORTED_SIGNATURES.values()))


def open_reader(file: StoredFile, options: ReadOptions, previous: FileReader | None) -> FileReader:
    """Return the reader of `file`. `previous` is that of the preceding file in a directory."""
    file, name = _unpack_file(file)
    if file.prefix.startswith(b"PAR1\x15") or name.lower().endswith(".parquet"):
        _validate_format_options(file, options, "Parquet")
        return ParquetReader(file.to_uncompressed(), options)
    if file.prefix.startswith(b"\x93NUMPY"):
        _validate_format_options(file, options, ".npy")
        return NpyReader(file.to_uncompressed())
    if file.prefix.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        _validate_format_options(file, options, "Excel")
        return ExcelReader(file.to_uncompressed(), options)
    if UNSUPPORTED_SIGNATURE.match(file.prefix) or UNSUPPORTED_SUFFIX.search(name):
        formats = (
            k for k, pattern in UNSUPPORTED_SIGNATURES.items() if re.match(pattern, file.prefix)
        )
        raise FileError(
            f"{file.name} is in {next(formats, PurePath(name).suffix)} format, which is not "
            "supported. Save it as CSV or Parquet."
        )
    _validate_format_options(file, options, "text")
    return DelimitedReader(file, options, previous if type(previous) is DelimitedReader else None)


def _unpack_file(file: StoredFile) -> tuple[StoredFile, str]:
    """Return the table inside any archives or repeated compression, and its file name."""
    name = file.path.name
    for _ in range(MAX_NESTING_DEPTH):
        if find_decompressor(file.prefix):
            file = file.to_uncompressed()
        elif re.match(rb"ustar(\0|  \0)", file.prefix[257:]):
            file, name = _extract_tar_member(file.to_uncompressed())
        elif file.prefix.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            file = file.to_uncompressed()
            if (member := _extract_zip_member(file)) is None:
                return file, name
            file, name = member
        else:
            return file, name
    raise FileError(
        f"{file.name} has more than {MAX_NESTING_DEPTH - 1} nested archives. Unpack it."
    )


def _extract_zip_member(file: StoredFile) -> tuple[StoredFile, str] | None:
    """Return the only member of the archive `file` and its name, or None for a workbook."""
    errors = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)
    with translate_read_errors(file.name, *errors), zipfile.ZipFile(file.path) as archive:
        if any(map(WORKBOOK_MEMBER.fullmatch, archive.namelist())):
            return None
        name = _select_member([n for n in archive.namelist() if not n.endswith("/")], file, "zip")
        with archive.open(name) as member:
            return StoredFile.from_stream(member, file.name), name


def _extract_tar_member(file: StoredFile) -> tuple[StoredFile, str]:
    with translate_read_errors(file.name, tarfile.TarError), tarfile.open(file.path) as archive:
        name = _select_member([entry.name for entry in archive if entry.isfile()], file, "tar")
        member = archive.extractfile(name)
        assert member is not None
        return StoredFile.from_stream(member, file.name), name


def _select_member(names: Sequence[str], file: StoredFile, archive_format: str) -> str:
    """Return the only one of `names`, ignoring the metadata files that macOS adds."""
    members = [name for name in names if not re.search(r"(^|/)\.(_[^/]*|DS_Store)$", name)]
    if len(members) != 1:
        raise FileError(
            f"{file.name} is a {archive_format} archive of {len(members):,} files, not of one "
            "table. Unpack it, and pass the directory or one file."
        )
    return members[0]


def _validate_format_options(file: StoredFile, options: ReadOptions, file_format: str) -> None:
    for name in OPTION_NAMES:
        if getattr(options, name) is not None and name not in OPTIONS_BY_FORMAT[file_format]:
            raise FileError(
                f"{file.name} is in {file_format} format, so do not pass ", Option(name), "."
            )
