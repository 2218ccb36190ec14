"""A temporary binary copy of the blocks of a text file, so that only the first pass parses it."""

import pickle
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from typing import IO

from meanwise._data.blocks import Block
from meanwise._threads import map_in_order

# The copy is abandoned beyond this size or half of the free space, which may be in memory.
MAX_BYTES = 2**31


class BlockSpool:
    """Blocks in an anonymous file. It is unusable if `is_incomplete`, for lack of space."""

    def __init__(self) -> None:
        self.is_incomplete, self._lock = False, threading.Lock()
        self._offsets: dict[tuple[int, ...], int] = {}
        self._file: IO[bytes] | None = None

    def write_block(self, block: Block) -> None:
        with self._lock:
            if self.is_incomplete:
                return
            try:
                self._append_block(block)
            except OSError:
                self.is_incomplete = True
            if self.is_incomplete and self._file is not None:
                with suppress(OSError):
                    self._file.close()

    def _append_block(self, block: Block) -> None:
        if self._file is None:
            self._file = tempfile.TemporaryFile(prefix="meanwise-")  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        self._offsets[block.key] = self._file.tell()
        pickle.dump(block, self._file, pickle.HIGHEST_PROTOCOL)
        self._file.flush()
        free_bytes = shutil.disk_usage(tempfile.gettempdir()).free
        self.is_incomplete = self._file.tell() > min(free_bytes, MAX_BYTES)

    def _read_block(self, key: tuple[int, ...]) -> Block:
        assert self._file is not None
        with self._lock:
            self._file.seek(self._offsets[key])
            return pickle.load(self._file)

    def map_reduce[S](self, mapper: Callable[[Block], S], merge: Callable[[S, S], S]) -> S:
        blocks = map(self._read_block, sorted(self._offsets))
        return reduce(merge, map_in_order(mapper, blocks))
