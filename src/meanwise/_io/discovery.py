"""Find the files of a table: one file, standard input, or the data files in a directory."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from meanwise._errors import FileError
from meanwise._io.errors import translate_read_errors
from meanwise._io.formats import open_reader
from meanwise._io.options import ReadOptions
from meanwise._io.parts import TablePart
from meanwise._io.storage import StoredFile

STANDARD_INPUT = "-"
COMPRESSION_SUFFIX = r"(\.(gz|gzip|bz2|xz|zst|zstd|lz4))?"
DATA_FILE = re.compile(
    r"(?i)(.*\.(csv|tsv|tab|parquet|parq|pq|npy|xlsx|xlsm|xlsb|xls|ods)|part-[^.]*|\d{6}_\d+)"
    + COMPRESSION_SUFFIX
)
PLAIN_TEXT_FILE = re.compile(r"(?i).*\.(txt|dat)" + COMPRESSION_SUFFIX)
# Files that writers, editors and operating systems add, and that never hold rows.
MARKER_FILE = re.compile(
    r"_SUCCESS|_(common_)?metadata|\..*\.crc|\.DS_Store|\._.*|~\$.*|\.~lock\..*|\.git\w*|\.keep"
    r"|Thumbs\.db|desktop\.ini|__MACOSX"
)
PARTITION_DIRECTORY = re.compile(r"[^.].*=.*|__\w*PARTITION__")
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
# For each format, a glob pattern of its transaction log, and a call that loads its current rows.
TRANSACTIONAL_FORMATS = {
    "a Delta Lake table": ("_delta_log", "polars.read_delta(path)"),
    "an Iceberg table": ("metadata/*.metadata.json*", "polars.scan_iceberg(path).collect()"),
    "a Hudi table": (".hoodie*", "spark.read.format('hudi').load(path).toArrow()"),
    "a Paimon table": ("schema/schema-0", "spark.read.format('paimon').load(path).toArrow()"),
    "a Spark file sink": ("_spark_metadata", "spark.read.parquet(path).toArrow()"),
}
LOG_ENTRY = re.compile(r"_delta_log|metadata|\.hoodie.*|schema|_spark_metadata")


def open_parts(path: str, options: ReadOptions) -> tuple[str, list[TablePart], list[str]]:
    """Return the table's name for messages, its parts, and the skipped directory entries."""
    if path == STANDARD_INPUT:
        file = StoredFile.from_stream(sys.stdin.buffer, "standard input")
        return file.name, [TablePart(open_reader(file, options, None), {})], []
    root = Path(path).expanduser() if path.startswith("~/") else Path(path)
    if not path or not root.is_dir():
        return path, [TablePart(open_reader(_open_file(root, path), options, None), {})], []

    data_files, skipped = _list_data_files(root)
    parts: list[TablePart] = []
    for data_file in data_files:
        file = StoredFile(data_file.absolute(), str(data_file))
        if not file.prefix:
            skipped[data_file] = "empty"
            continue
        reader = open_reader(file, options, parts[-1].reader if parts else None)
        pairs = (directory.partition("=") for directory in data_file.parts[len(root.parts) : -1])
        partition_values = {
            unquote(key): None if value in (HIVE_NULL, "") else unquote(value)
            for key, separator, value in pairs
            if separator and unquote(key) not in reader.names
        }
        parts.append(TablePart(reader, partition_values))
    if not parts:
        raise FileError(f"The directory {path} holds no CSV, Parquet, .npy or Excel data.")
    return path, parts, [f"{entry} ({reason})" for entry, reason in sorted(skipped.items())]


def _open_file(path: Path, name: str) -> StoredFile:
    with translate_read_errors(name):
        if path.is_file():
            return StoredFile(path.absolute(), name)
        with path.open("rb") as pipe:
            return StoredFile.from_stream(pipe, name)


def _list_data_files(root: Path) -> tuple[list[Path], dict[Path, str]]:
    """Return the data files under `root` in natural order, and why each other entry is skipped."""
    directory = root.resolve()
    while PARTITION_DIRECTORY.fullmatch(directory.name) or directory.name == "data":
        directory = directory.parent
        _validate_not_transactional(directory)
    skipped: dict[Path, str] = {}
    files = dict(_iter_files(root, root.resolve(), frozenset(), skipped))
    has_data_files = any(DATA_FILE.fullmatch(path.name) for path in files)
    pattern = DATA_FILE if has_data_files else PLAIN_TEXT_FILE
    # Each file is read once, under its own path if that is in the directory, and else a link's.
    paths_by_target: dict[str, Path] = {}
    for path, (target, _) in sorted(files.items(), key=lambda item: (item[1][1], item[0].parts)):
        if not pattern.fullmatch(path.name):
            skipped[path] = "not a data file name"
        elif paths_by_target.setdefault(target, path) is not path:
            skipped[path] = f"the same file as {paths_by_target[target]}"
    return sorted(paths_by_target.values(), key=_build_natural_sort_key), skipped


def _iter_files(
    directory: Path,
    target: Path,
    ancestors: frozenset[Path],
    skipped: dict[Path, str],
    *,
    is_linked: bool = False,
) -> Iterator[tuple[Path, tuple[str, bool]]]:
    """Yield each file's path with its resolved path, and whether a symbolic link leads to it.

    `target` is the resolved `directory`. Entries that are not followed are added to `skipped`.
    """
    with translate_read_errors(str(directory)), os.scandir(directory) as iterator:
        entries = list(iterator)
    if any(LOG_ENTRY.fullmatch(entry.name) for entry in entries):
        _validate_not_transactional(directory)
    for entry in entries:
        if MARKER_FILE.fullmatch(entry.name):
            continue
        path, is_link = directory / entry.name, entry.is_symlink()
        resolved = os.path.realpath(path) if is_link else f"{target}{os.sep}{entry.name}"
        with translate_read_errors(str(path)):
            is_directory, is_file = entry.is_dir(), entry.is_file()
        if entry.name.startswith((".", "_")) and not (
            is_directory and PARTITION_DIRECTORY.fullmatch(entry.name)
        ):
            skipped[path] = f"the name starts with {entry.name[0]!r}"
        elif is_file:
            yield path, (resolved, is_linked or is_link)
        elif not is_directory:
            skipped[path] = "a broken link" if is_link else "not a regular file"
        elif any(parent.is_relative_to(resolved) for parent in (target, *ancestors)):
            skipped[path] = "a link to a parent directory"
        else:
            yield from _iter_files(
                path, Path(resolved), ancestors | {target}, skipped, is_linked=is_linked or is_link
            )


def _validate_not_transactional(directory: Path) -> None:
    for description, (log_pattern, loader) in TRANSACTIONAL_FORMATS.items():
        if any(directory.glob(log_pattern)):
            raise FileError(
                f"{directory} is {description}, whose transaction log determines which files are "
                f"current. Load it with {loader}, and pass the result or save it as Parquet."
            )


def _build_natural_sort_key(path: Path) -> list[str]:
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), "/".join(path.parts)).split("/")
