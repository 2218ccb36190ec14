"""The reader of one file of delimited text, which parses its blocks in parallel."""

from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from meanwise._errors import FileError, Note, Option
from meanwise._io.columns import ColumnKind
from meanwise._io.delimited.arrow_parser import parse_with_arrow
from meanwise._io.delimited.base import LATE_SAMPLE_CELLS, CellReader
from meanwise._io.delimited.chunks import Block, find_row_ends, split_blocks
from meanwise._io.delimited.row_parser import ParsedBlock, Projection, parse_rows
from meanwise._io.delimited.schema import Schema, infer_schema
from meanwise._io.errors import RowError
from meanwise._io.numbers.profile import ColumnProfile
from meanwise._io.options import ReadOptions
from meanwise._io.storage import CHUNK_BYTES, StoredFile
from meanwise._threads import map_in_order

MAX_BLOCK_BYTES = 1 << 23
READ_AHEAD_BYTES = 1 << 25
BLOCK_BYTES_PER_COLUMN = 1 << 13
MAX_STORED_INDICES = 2048


class RowMap(NamedTuple):
    """A block's number of data rows and of all rows, and the former's `indices` if stored."""

    row_count: int
    source_row_count: int
    indices: Sequence[int] | None


class DelimitedReader(CellReader):
    """A text file. `previous` is the reader of the preceding file in a directory.

    Attributes
    ----------
    template : DelimitedReader or None
        An earlier reader whose file has the same preamble. If there is one, this file's own
        schema is inferred only on demand, which the concatenation of small files avoids.
    use_kernel : bool
        Whether the table is large enough to amortize loading the compiled parser.
    row_maps : list of RowMap or None
        One per block, once a pass has completed. They locate rows without another pass.
    """

    def __init__(
        self, file: StoredFile, options: ReadOptions, previous: "DelimitedReader | None" = None
    ) -> None:
        super().__init__(file, options)
        file.encoding = file.encoding or options.encoding
        self.template: DelimitedReader | None = None
        self.use_kernel = False
        self.row_maps: list[RowMap] | None = None
        self._schema: Schema | None = None
        template = previous and (previous.template or previous)
        if template and self._has_preamble(template.schema.preamble):
            self.template = template
        else:
            self._schema = infer_schema(file, options, None)

    def _has_preamble(self, preamble: bytes) -> bool:
        if not preamble:
            return False
        if self.file.prefix.startswith(preamble):
            return True
        return next(self.file.iter_utf8_chunks(), (b"", 0))[0].startswith(preamble)

    @property
    def schema(self) -> Schema:
        if self._schema is None:
            assert self.template is not None
            schema = infer_schema(self.file, self.options, self.template.schema)
            if schema.names != self.names:
                raise FileError(
                    f"{self.file.name} has the header of {self.template.file.name}, but its rows "
                    "have a different number of columns. Make the columns agree."
                )
            self._schema = schema
        return self._schema

    @property
    def names(self) -> Sequence[str]:
        return (self.template or self).schema.names

    def get_notes(self) -> list[Note]:
        notes = super().get_notes() if self._schema else []
        if self.file.encoding == "cp1252" and not self.options.encoding:
            text = "Read the text as Windows-1252. Pass "
            notes.append(
                Note("encoding_assumed", text, Option("encoding"), " if labels look wrong.")
            )
        return notes

    @cached_property
    def _block_bytes(self) -> int:
        return min(max(CHUNK_BYTES, BLOCK_BYTES_PER_COLUMN * len(self.names)), MAX_BLOCK_BYTES)

    def _profile_later_rows(self, columns: list[int]) -> dict[int, ColumnProfile]:
        profiles: dict[int, ColumnProfile] = {}
        projection = self.build_projection([], [self.names[i] for i in columns])
        for parsed, _ in self._iter_parsed_blocks(projection):
            for column, cells in zip(columns, parsed.batch.columns, strict=True):
                if column not in profiles and cells.null_count < len(cells):
                    sample = cells.drop_null().unique()[:LATE_SAMPLE_CELLS]
                    if (profile := ColumnProfile(sample.to_pylist())).kind is not ColumnKind.EMPTY:
                        profiles[column] = profile
            if len(profiles) == len(columns):
                break
        return profiles

    def _find_source_row_indices(self, row_indices: Sequence[int]) -> list[int]:
        if self.row_maps is None:
            deque(self._iter_parsed_blocks(self.build_projection([], self.names[:1])), maxlen=0)
        sources, row_offset, source_offset, blocks = [], 0, 0, None
        for number, (row_count, source_row_count, indices) in enumerate(self.row_maps or ()):
            start, stop = (bisect_left(row_indices, row_offset + i) for i in (0, row_count))
            if start < stop and indices is None:
                blocks = blocks or self._iter_blocks()
                block = next(block for block in blocks if block.number == number)
                parsed = parse_rows(block, self.build_projection([], []), self._build_selector([]))
                indices = parsed.selection.indices
            if indices:
                sources += [
                    source_offset + indices[i - row_offset] for i in row_indices[start:stop]
                ]
            row_offset, source_offset = row_offset + row_count, source_offset + source_row_count
        if len(sources) < len(row_indices):
            raise IndexError(f"{self.file.name} has no such row.")
        return sources

    def _iter_blocks(self) -> Iterator[Block]:
        chunks = self.file.iter_utf8_chunks(self._block_bytes)
        return split_blocks(chunks, self.schema.delimiter, self.schema.sample_bytes)

    def _iter_parsed_blocks(self, projection: Projection) -> Iterator[tuple[ParsedBlock, int]]:
        selector = self._build_selector(projection.numeric)

        def iter_blocks() -> Iterator[Block]:
            block_count = 0
            try:
                for block in self._iter_blocks():
                    block_count += 1
                    yield block
            except RowError as error:
                raise self._to_file_error(error, block_count) from None

        def parse_block(block: Block) -> tuple[Block, ParsedBlock | RowError]:
            try:
                with self.file.translate_decode_errors():
                    if block.number > 0 and not block.is_last:
                        parsed = parse_with_arrow(
                            block.data, projection, self.options.totals, use_kernel=self.use_kernel
                        )
                        if parsed is not None:
                            return block, parsed
                    return block, parse_rows(block, projection, selector)
            except RowError as error:
                return block, error

        has_short_rows, max_ahead = False, READ_AHEAD_BYTES // self._block_bytes
        row_maps: list[RowMap] = []
        for block, result in map_in_order(parse_block, iter_blocks(), max_ahead=max_ahead):
            if isinstance(result, RowError):
                raise self._to_file_error(result, block.number)
            has_short_rows |= result.has_short_rows
            if result.truncation_error and not has_short_rows:
                raise self._to_file_error(result.truncation_error, block.number)
            row_maps.append(_build_row_map(result))
            yield result, block.offset
        self.row_maps = row_maps

    def _to_file_error(self, error: RowError, block_number: int) -> FileError:
        blocks = islice(self._iter_blocks(), block_number)
        row_offset = sum(len(find_row_ends(block.data, self.schema.delimiter)) for block in blocks)
        return error.to_file_error(self.file.name, row_offset)


def _build_row_map(parsed: ParsedBlock) -> RowMap:
    row_count, indices = parsed.batch.num_rows, parsed.selection.indices
    if row_count == parsed.source_row_count:
        return RowMap(row_count, row_count, range(row_count))
    is_stored = len(indices) == row_count <= MAX_STORED_INDICES
    return RowMap(row_count, parsed.source_row_count, indices if is_stored else None)
