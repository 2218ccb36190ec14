"""The on-disk kernel cache, on a miniature package that uses the real `_jit` module."""

import shutil
import subprocess
import sys

import pytest

from meanwise import _jit

KERNEL_SOURCE = """
from meanwise._jit import jit
from meanwise.callee import get_factor

@jit
def scale_value(value):
    return get_factor() * value
"""
CALLEE_SOURCE = """
from meanwise._jit import jit_inline
from meanwise.constants import FACTOR

@jit_inline
def get_factor():
    return FACTOR
"""
PROGRAM = """
from meanwise.kernel import scale_value
print(scale_value(10), sum(scale_value.stats.cache_hits.values()))
"""


@pytest.fixture
def package(tmp_path):
    directory = tmp_path / "meanwise"
    directory.mkdir()
    shutil.copy(_jit.__file__, directory)
    sources = {"kernel": KERNEL_SOURCE, "callee": CALLEE_SOURCE, "constants": "FACTOR = 2"}
    for name, source in {**sources, "__init__": ""}.items():
        (directory / f"{name}.py").write_text(source)
    return directory


def run_kernel(package):
    """Return the kernel's result and its number of cache hits, from a new process."""
    command = [sys.executable, "-B", "-c", PROGRAM]
    output = subprocess.check_output(command, cwd=package.parent, env={}, text=True)
    return tuple(map(int, output.split()))


def test_cache_is_reused_until_an_indirectly_imported_constant_changes(package):
    assert [run_kernel(package), run_kernel(package)] == [(20, 0), (20, 1)]

    (package / "constants.py").write_text("FACTOR = 3")

    assert run_kernel(package) == (30, 0)


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_truncated_cache_file_is_recompiled_and_replaced(package, pattern):
    run_kernel(package)
    (path,) = package.rglob(pattern)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])

    assert [run_kernel(package), run_kernel(package)] == [(20, 0), (20, 1)]
