"""Compiler options for every Numba kernel, and the on-disk cache of compiled kernels."""

import contextlib
import os
import re
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

_SOURCE_ROOT = Path(__file__).parents[1]
_PACKAGE_IMPORT = re.compile(r"^from (meanwise[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


@cache
def _read_imported_files(path: Path) -> tuple[Path, ...]:
    """Return the package's source files that the module at `path` imports directly."""
    modules = [
        candidate
        for module, names in _PACKAGE_IMPORT.findall(path.read_text("utf-8"))
        for candidate in (module, *(f"{module}.{name}" for name in re.findall(r"\w+", names)))
    ]
    paths = (_SOURCE_ROOT / f"{module.replace('.', '/')}.py" for module in modules)
    return tuple(filter(Path.is_file, paths))


@cache
def _compute_source_checksum(path: Path) -> int:
    """Return a checksum of the module at `path` and of all package modules that it imports."""
    paths = [path]
    for importer in paths:
        paths += [found for found in _read_imported_files(importer) if found not in paths]
    return zlib.crc32(b"".join(map(Path.read_bytes, paths)))


class _KernelCache(FunctionCache):
    """Numba's cache, which by itself tracks only the file that defines the kernel.

    Callees and constants from other files are compiled in too, so they are part of the key.
    """

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        checksum = _compute_source_checksum(Path(self._py_func.__code__.co_filename))
        return super()._index_key(signature, codegen), checksum

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        # The base method also imports every implementation that Numba has, which doubles the time
        # to load a kernel. Compiled code needs only the runtime, and the compiler imports the rest.
        rtsys.initialize(target_context)
        try:
            return self._load_overload(signature, target_context)
        except Exception:  # Unpickling a truncated or corrupt file can raise any exception.
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        with contextlib.suppress(OSError):  # A full disk must not fail the call.
            super().save_overload(signature, compile_result)


def _compile_kernel[F: Callable[..., Any]](function: F, fastmath: bool | set[str]) -> F:
    kernel = numba.njit(
        function, nogil=True, error_model="numpy", no_cfunc_wrapper=True, fastmath=fastmath
    )
    if not os.environ.get("MEANWISE_NO_CACHE"):
        with contextlib.suppress(RuntimeError):  # No cache directory is writable.
            kernel._cache = _KernelCache(function)
    return kernel


def jit[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` with strict IEEE arithmetic."""
    return _compile_kernel(function, fastmath=False)


def jit_sums[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` with reordered sums, which vectorize.

    Any further fastmath flag would hide NaN and infinity.
    """
    return _compile_kernel(function, fastmath={"reassoc", "contract"})


def jit_inline[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` for inlining into kernels. Python cannot call it."""
    return numba.njit(
        function,
        error_model="numpy",
        forceinline=True,
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
    )
