"""A command's output: its paths are validated before the work starts, and written atomically."""

import os
import secrets
import select
import shutil
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TextIO

from meanwise._errors import InputError, Note, ReferenceFormatter
from meanwise._report.document import Document
from meanwise._report.formats.pages import MAX_PAGE_ROWS, render_html, render_markdown
from meanwise._report.formats.records import rename_conflicting_keys, render_csv, render_json
from meanwise._report.formats.text import MAX_WIDTH, render_findings, render_remarks
from meanwise._report.plotting.rendering import DrawFunction, Figure, render_image
from meanwise._report.report import Report
from meanwise._validation import import_extra

FORMAT_BY_SUFFIX = {
    ".csv": "csv",
    ".json": "json",
    ".html": "html",
    ".htm": "html",
    ".md": "markdown",
    ".markdown": "markdown",
}
GENERIC_SUFFIXES = ("", ".txt", ".log", ".out", ".dat", ".tmp")
# A longer suffix, as in the names from mktemp, does not denote a format.
MAX_SUFFIX_LENGTH = 9
IMAGE_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
# A path such as /dev/stdout may resolve to a log file, which must not be replaced.
STREAM_DIRECTORIES = (Path("/dev"), Path("/dev/fd"), Path("/proc/self/fd"))
MAX_ROWS_BY_FORMAT = {"table": None, "html": MAX_PAGE_ROWS, "markdown": MAX_PAGE_ROWS}
MIN_TERMINAL_WIDTH = 60
MISSING_GLYPHS_NOTE = (
    "No installed font has some of the labels' characters, so the plot shows boxes for them. "
    "An .svg keeps them as text."
)


@dataclass(frozen=True, slots=True, kw_only=True)
class CommandResult:
    """What the function of a command returns.

    Attributes
    ----------
    report : Report
    inputs : sequence of str
        Sentences on the rows and columns that were used and excluded.
    draw : callable, optional
        Draws the figure for `--plot`, and for HTML if `report` has no `figures`. By default,
        `--plot` draws the first of those.
    """

    report: Report
    inputs: Sequence[str] = ()
    draw: DrawFunction | None = None


class OutputWriter:
    """Writes a `CommandResult` as `--format`, `--output` and `--plot` specify."""

    def __init__(self, format: str | None, output: Path | None, plot: Path | None) -> None:
        self._output = None if str(output) == "-" else output
        self._plot = plot
        self._format = _resolve_format(format, self._output)
        self._paths = {
            flag: path for flag, path in (("--output", self._output), ("--plot", plot)) if path
        }
        if plot:
            if plot.suffix.lower() not in IMAGE_SUFFIXES:
                raise InputError(
                    f"--plot cannot write {plot}. Give a name that ends in .png, .svg or .pdf."
                )
            import_extra("matplotlib", "plot").use("agg")
        for flag, path in self._paths.items():
            if not path.parent.is_dir():
                raise InputError(f"There is no directory {path.parent} for {flag}. Create it.")

    def protect_inputs(self, inputs: Iterable[os.PathLike[str] | int]) -> None:
        """Raise if an output would overwrite one of these paths or file descriptors."""
        for source in inputs:
            for flag, path in self._paths.items():
                if path.is_file() and os.path.samestat(path.stat(), os.stat(source)):  # noqa: PTH116
                    raise InputError(f"{flag} {path} would overwrite the input. Give another name.")

    def write_result(
        self,
        result: CommandResult,
        *,
        warnings: Sequence[Note],
        command_line: str,
        format_reference: ReferenceFormatter,
    ) -> None:
        """Write the result, and then its remarks to standard error."""
        report = _complete_report(result, warnings, command_line)
        image = None
        if self._plot:
            if not report.figures:
                raise InputError("This result has no figure. Remove --plot.")
            image = render_image(result.draw or report.figures[0].draw, self._plot.suffix[1:])
            if image.has_missing_glyphs:
                report = replace(report, notes=(*report.notes, MISSING_GLYPHS_NOTE))
        document = report.to_document(MAX_ROWS_BY_FORMAT.get(self._format, 0), format_reference)
        text = self._render_report(report, document)
        if self._plot and image:
            _write_file(self._plot, image.content)
        if self._output:
            # Without a byte order mark, Excel reads CSV in the machine's own code page.
            needs_mark = self._format == "csv" and not text.isascii()
            _write_file(self._output, text.encode("utf-8-sig" if needs_mark else "utf-8"))
        else:
            _write_stream(sys.stdout, text, None if self._format == "table" else "utf-8")
        if sys.stderr is not None:
            _write_stream(sys.stderr, _join_lines(render_remarks(document, _get_width(sys.stderr))))

    def _render_report(self, report: Report, document: Document) -> str:
        match self._format:
            case "csv":
                return render_csv(report)
            case "json":
                notes = [*document.inputs, *document.warnings, *document.outliers, *document.notes]
                return render_json(report, notes)
            case "html":
                return render_html(document, report.figures)
            case "markdown":
                return render_markdown(document)
        width = MAX_WIDTH if self._output else _get_width(sys.stdout)
        return _join_lines(render_findings(document, width))


def _resolve_format(requested: str | None, output: Path | None) -> str:
    suffix = output.suffix.lower() if output else ""
    if suffix in GENERIC_SUFFIXES or suffix[1:].isdigit() or len(suffix) > MAX_SUFFIX_LENGTH:
        return requested or "table"
    if suffix not in FORMAT_BY_SUFFIX:
        raise InputError(
            f"--output cannot write a {suffix} file. Give a name that ends in .csv, .json, .html, "
            ".md or .txt." + " For an image, use --plot." * (suffix in IMAGE_SUFFIXES)
        )
    if requested not in (None, FORMAT_BY_SUFFIX[suffix]):
        raise InputError(
            f"--format is {requested}, but --output ends in {suffix}. Remove --format, or give a "
            "name that matches it."
        )
    return FORMAT_BY_SUFFIX[suffix]


def _complete_report(result: CommandResult, warnings: Sequence[Note], command_line: str) -> Report:
    report = rename_conflicting_keys(result.report)
    # In a merged report, a warning is a part of a note that also names its columns.
    known = {
        part
        for note in report.warnings
        for part in getattr(note, "parts", ())
        if isinstance(part, str)
    }
    return replace(
        report,
        inputs=(*result.inputs, *report.inputs),
        warnings=(*report.warnings, *(note for note in warnings if note not in known)),
        figures=report.figures or ((Figure(report.title, result.draw),) if result.draw else ()),
        command=command_line,
    )


def _join_lines(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def _get_width(stream: TextIO | None) -> int:
    if stream is None or not stream.isatty():
        return MAX_WIDTH
    return max(min(shutil.get_terminal_size((MAX_WIDTH, 0)).columns, MAX_WIDTH), MIN_TERMINAL_WIDTH)


def _write_stream(stream: TextIO | None, text: str, encoding: str | None = None) -> None:
    """Write all of `text`. An unbuffered or non-blocking stream may accept only part per call."""
    if stream is None:
        raise InputError("Standard output is closed. Pass --output.")
    stream.flush()
    raw_stream = getattr(stream.buffer, "raw", stream.buffer)
    remaining = memoryview(text.encode(encoding or stream.encoding, "backslashreplace"))
    while remaining:
        if byte_count := raw_stream.write(remaining):
            remaining = remaining[byte_count:]
        else:
            select.select([], [raw_stream], [])


def _write_file(path: Path, content: bytes) -> None:
    try:
        if path.parent in STREAM_DIRECTORIES or (path.exists() and not path.is_file()):
            with path.open("ab") as stream:
                stream.write(content)
            return
        target = path.resolve()
        temporary_path = target.with_name(f".meanwise-{secrets.token_hex(8)}")
        try:
            temporary_path.write_bytes(content)
            if target.exists():
                shutil.copymode(target, temporary_path)
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
