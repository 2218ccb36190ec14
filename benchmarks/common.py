"""What the benchmarks share: a timer, a table printer and the directory of public data."""

import os
import time
from pathlib import Path

import pandas as pd

from meanwise._reduce import kernel_policy

# Times are of cached kernels, also after a fresh install: the first, untimed call compiles them.
kernel_policy._is_cheap_to_load = lambda _: True


def measure_best_times(*functions, seconds=0.5):
    """Least time of each function, called in turn so that all meet the same load."""
    for function in functions:
        function()
    best = [float("inf")] * len(functions)
    deadline, rounds = time.perf_counter() + seconds, 0
    while rounds < 3 or time.perf_counter() < deadline:
        for i, function in enumerate(functions):
            start = time.perf_counter()
            function()
            best[i] = min(best[i], time.perf_counter() - start)
        rounds += 1
    return best


def print_row(*cells):
    """Print one row of a Markdown table."""
    texts = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)


def print_header(*names):
    print()
    print_row(*names)
    print_row(*["---"] * len(names))


def read_public_table(name):
    """Read a public data set from the directory named by MEANWISE_DATA (see docs/benchmarks.md)."""
    directory = os.environ.get("MEANWISE_DATA")
    if not directory:
        raise SystemExit(
            "Set MEANWISE_DATA to the directory of public data; see docs/benchmarks.md."
        )
    return pd.read_csv(next(Path(directory).glob(f"{name}.csv*")))
