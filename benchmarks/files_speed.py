"""Time and memory of `meanwise mean` on large files, beside DuckDB's `avg` (`np.mean` for .npy).

    python benchmarks/files_speed.py [--gigabytes 0.2] [--keep DIRECTORY] [CASE ...]

Each timing is the minimum of `--repeats` runs in a fresh process, after one warm-up run that
loads the libraries and kernels, with the file in the page cache.
Memory is the peak of RssAnon (Linux).
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

BLOCK_ROWS = 1 << 17


def build_heavy_tailed_table(row_count, column_count=20, digits=4):
    values = np.random.default_rng(0).standard_t(2.5, (column_count, row_count)) * 100
    values = values if digits is None else values.round(digits)
    return pa.table({f"x{i}": column for i, column in enumerate(values)})


def build_missing_table(row_count):
    """One cell in a hundred is empty, in other rows for each column."""
    rng, table = np.random.default_rng(1), build_heavy_tailed_table(row_count)
    columns = [pa.array(np.asarray(column), mask=rng.random(row_count) < 0.01) for column in table]
    return pa.table(columns, table.column_names)


def build_orders_table(row_count):
    """A business export: labels, some with commas, counts, and mostly-zero amounts."""
    rng = np.random.default_rng(0)
    cities = np.array(["Oslo", "São Paulo", "Washington, DC", "Zürich"])
    spent = rng.lognormal(3, 2, row_count).round(2) * (rng.random(row_count) < 0.3)
    return pa.table(
        {
            "user": np.char.add("u", rng.integers(1e9, size=row_count).astype(str)),
            "city": cities[rng.integers(4, size=row_count)],
            "orders": rng.poisson(2, row_count),
            "spent": spent,
            "latency": rng.lognormal(5, 1, row_count).round(1),
        }
    )


def write_csv(path, size, table, translate=None):
    text = pa.BufferOutputStream()
    pyarrow.csv.write_csv(table, text)
    header, _, rows = text.getvalue().to_pybytes().translate(translate).partition(b"\n")
    with path.open("wb") as out:
        out.write(header + b"\n")
        while (remaining := int(size) - out.tell()) > 0:
            out.write(rows[: rows.find(b"\n", remaining) + 1 or None])


def build_counts_table(row_count):
    counts = np.random.default_rng(0).poisson(2, (5, row_count))
    return pa.table({f"x{i}": column for i, column in enumerate(counts)})


def write_parquet(path, size, table):
    """`size` is that of the values in memory."""
    with pq.ParquetWriter(path, table.schema) as writer:
        for _ in range(max(1, round(size / table.nbytes))):
            writer.write_table(table)


def write_npy(path, size, row_count):
    block = np.random.default_rng(0).standard_t(2.5, (row_count, 20))
    repeats = max(1, round(size / block.nbytes))
    out = np.lib.format.open_memmap(path, "w+", block.dtype, (repeats * row_count, 20))
    out.reshape(repeats, row_count, 20)[:] = block


def write_directory(directory, size, write, suffix, file_count=20):
    directory.mkdir()
    for i in range(file_count):
        write(directory / f"part-{i}{suffix}", size / file_count)


# Each writer takes a path, a size in bytes and the number of distinct rows to repeat.
CASES = {
    "numbers.csv": lambda p, size, n: write_csv(p, size, build_heavy_tailed_table(n)),
    "orders.csv": lambda p, size, n: write_csv(p, size, build_orders_table(n)),
    "orders-by-city.csv": lambda p, size, n: write_csv(p, size, build_orders_table(n)),
    "semicolons.csv": lambda p, size, n: write_csv(
        p, size, build_heavy_tailed_table(n), bytes.maketrans(b",.", b";,")
    ),
    "missing.csv": lambda p, size, n: write_csv(p, size, build_missing_table(n)),
    "wide.csv": lambda p, size, n: write_csv(
        p, size, build_heavy_tailed_table(max(50, n // 100), 2000)
    ),
    "numbers.parquet": lambda p, size, n: write_parquet(
        p, size, build_heavy_tailed_table(n, digits=None)
    ),
    "counts.parquet": lambda p, size, n: write_parquet(p, size, build_counts_table(n)),
    "numbers.npy": write_npy,
    "csv-directory": lambda p, size, n: write_directory(
        p, size, lambda q, s: write_csv(q, s, build_heavy_tailed_table(n // 16)), ".csv"
    ),
    "thousand-csv-directory": lambda p, size, n: write_directory(
        p,
        size,
        lambda q, s: write_csv(q, s, build_heavy_tailed_table(100)),
        ".csv",
        file_count=1000,
    ),
    "parquet-directory": lambda p, size, n: write_directory(
        p,
        size,
        lambda q, s: write_parquet(q, s, build_heavy_tailed_table(n // 4, digits=None)),
        ".parquet",
    ),
    "npy-directory": lambda p, size, n: write_directory(
        p, size, lambda q, s: write_npy(q, s, n // 4), ".npy"
    ),
}


def run_peer(path):
    import duckdb

    if "npy" in path.name:
        files = sorted(path.iterdir()) if path.is_dir() else [path]
        return [np.load(file, mmap_mode="r").mean(axis=0) for file in files]
    source = f"'{path}/*.{path.name.split('-')[-2]}'" if path.is_dir() else f"'{path}'"
    if "semicolons" in path.name:
        source = f"read_csv({source}, delim=';', decimal_separator=',')"
    columns = "orders, spent, latency" if "orders" in path.name else "*"
    if "by-city" in path.name:
        query = f"SELECT avg(orders), avg(spent), avg(latency) FROM {source} GROUP BY city"
    else:
        query = f"SELECT avg(COLUMNS(*)) FROM (SELECT {columns} FROM {source})"
    return duckdb.sql(query).fetchall()


def run_command(path):
    from meanwise._cli import cli

    flags = ["--by", "city"] if "by-city" in path.name else []
    cli(["mean", str(path), *flags], standalone_mode=False)


def read_anonymous_megabytes():
    status = Path("/proc/self/status").read_text()
    return int(status.partition("RssAnon:")[2].split()[0]) / 1000


def measure_function(function, path):
    peak = [0.0]

    def track_peak_memory():
        while True:
            peak[0] = max(peak[0], read_anonymous_megabytes())
            time.sleep(0.02)

    function(path)
    threading.Thread(target=track_peak_memory, daemon=True).start()
    start, cpu_start = time.perf_counter(), time.process_time()
    function(path)
    print(json.dumps([time.perf_counter() - start, time.process_time() - cpu_start, peak[0]]))


def measure_in_subprocess(function_name, path, repeats):
    """Return the minimum wall time, CPU time and peak memory over `repeats` processes."""
    command = [sys.executable, __file__, "--measure", function_name, path]
    runs = (subprocess.run(command, capture_output=True, check=True) for _ in range(repeats))
    return np.min([json.loads(run.stdout.splitlines()[-1]) for run in runs], axis=0)


def warm_page_cache(path):
    """Bring a file into the page cache, after flushing it, and return its size."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
        return sum(map(len, iter(lambda: file.read(1 << 20), b"")))


def main():
    from common import print_header, print_row

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--gigabytes", type=float, default=0.2)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--no-peer", action="store_true", help="time only the command")
    parser.add_argument("--keep", type=Path, help="keep the files here, and reuse them")
    arguments = parser.parse_args()

    print_header("input", "GB", "seconds", "peer's seconds", "ratio", "CPU ratio", "peak MB")
    for case in arguments.cases:
        with tempfile.TemporaryDirectory() as temporary_directory:
            directory = arguments.keep or Path(temporary_directory)
            path = directory / f"{arguments.gigabytes}GB-{case}"
            if not path.exists():
                CASES[case](path, arguments.gigabytes * 1e9, BLOCK_ROWS)
            size = sum(map(warm_page_cache, path.iterdir() if path.is_dir() else [path]))
            own = measure_in_subprocess("run_command", path, arguments.repeats)
            peer = np.full(3, np.nan)
            if not arguments.no_peer:
                peer = measure_in_subprocess("run_peer", path, arguments.repeats)
            print_row(case, size / 1e9, own[0], peer[0], *own[:2] / peer[:2], round(own[2]))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure_function(globals()[sys.argv[2]], Path(sys.argv[3]))
    else:
        main()
