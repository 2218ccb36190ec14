"""Time of each call as a ratio to its baseline, and its peak extra memory.

    python benchmarks/speed.py [PATTERN ...]

Patterns are regular expressions that select rows by "table: name". Every row is timed with its
kernels compiled, except for the first run of the command.
"""

import os
import re
import subprocess
import sys
import tempfile
import tracemalloc
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from common import measure_best_times, print_header, print_row
from profiling.tracing import Profile
from scipy import sparse, stats

import meanwise as mw

SPENDING_PATH = Path(__file__).parent.parent / "examples" / "medical_spending.csv"
DIRECTORY = tempfile.TemporaryDirectory()


def draw_rows(n, d, dtype="f8", order="C"):
    """Return multivariate t(2.1) rows with mean 10."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((n, d) if order == "C" else (d, n), dtype=dtype)
    x = x if order == "C" else x.T
    x /= np.sqrt(rng.standard_gamma(1.05, (n, 1), dtype=dtype) / 1.05 + 1e-30)
    x += 10
    return x


def draw_pareto_rows(n, d):
    """Return independent Pareto(2.1) values in float32."""
    x = np.random.default_rng(0).standard_exponential((n, d), dtype="f4")
    return np.exp(np.divide(x, 2.1, out=x), out=x)


def draw_sparse_rows(n, d, stored_count, form="csr", seed=0):
    rng = np.random.default_rng(seed)
    indices = rng.integers(d, size=stored_count, dtype=np.int32)
    pointers = np.linspace(0, stored_count, n + 1).astype(np.int32)
    x = sparse.csr_array((rng.pareto(2.1, stored_count), indices, pointers), (n, d))
    x.sum_duplicates()
    return x.asformat(form)


def draw_frame(n, *, is_mixed=False):
    frame = pd.DataFrame(draw_rows(n, 20, order="F")).rename(columns=str)
    if is_mixed:
        frame = frame.astype({"0": "f4", "1": "i8", "2": "i4", "3": "i2", "4": "Float64"})
        frame.loc[::100, "4"] = pd.NA
    return frame


def draw_chunked_table(n, *, is_mixed=False):
    return pa.Table.from_batches(pa.table(draw_frame(n, is_mixed=is_mixed)).to_batches(10_000))


def draw_embeddings(n, dtype="f4"):
    return draw_rows(n // 10, 200, "f4").clip(-6e4, 6e4).astype(dtype)


def run_python(*arguments, cache_directory=None):
    environment = os.environ | ({"NUMBA_CACHE_DIR": cache_directory} if cache_directory else {})
    environment["PYTHONDONTWRITEBYTECODE"] = ""
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True, env=environment)


def compute_column_means(x):
    return x.mean(axis=0)


# Each builder returns the call, its baseline, and the input if that is a large dense array.


def build_mean_case(draw, **options):
    x = draw()
    dense_input = x if isinstance(x, np.ndarray) else None
    return partial(mw.mean, x, **options), partial(compute_column_means, x), dense_input


def build_weights_case():
    x, weights = draw_rows(10**6, 100), np.random.default_rng(1).uniform(0.5, 2, 10**6)
    return lambda: mw.mean(x, weights=weights), lambda: weights @ x, x


def build_sparse_compare_case():
    a, b = (draw_sparse_rows(50_000, 100_000, 5 * 10**6, seed=seed) for seed in (0, 1))
    return lambda: mw.compare(a, b), lambda: (a.mean(axis=0), b.mean(axis=0)), None


def build_polars_case():
    frame = pl.from_arrow(draw_chunked_table(2 * 10**6), rechunk=False)
    return lambda: mw.mean(frame), frame.mean, None


def build_accumulator_case():
    batches = np.split(draw_rows(256 * 1000, 64), 1000)

    def accumulate_batches():
        accumulator = mw.MeanAccumulator()
        for batch in batches:
            accumulator.update(batch)

    return accumulate_batches, lambda: [batch.sum(0) for batch in batches], None


def build_classes_case():
    rng = np.random.default_rng(0)
    x, labels = rng.standard_normal((10**5, 768), dtype="f4"), rng.integers(100, size=10**5)

    def multiply_one_hot():
        one_hot = (labels == np.arange(100)[:, None]).astype("f4")
        return one_hot @ x / one_hot.sum(axis=1, keepdims=True)

    return lambda: mw.group_means(x, by=labels), multiply_one_hot, x


def build_many_groups_case():
    rng = np.random.default_rng(0)
    labels = rng.integers(50_000, size=10**6)
    values = rng.lognormal(size=10**6) + rng.normal(size=50_000)[labels]
    frame = pd.DataFrame({"group": labels, "value": values})
    return (
        lambda: mw.group_means(frame, by="group").shrink(),
        lambda: frame.groupby("group")["value"].agg(["mean", "std", "count"]),
        None,
    )


def build_small_compare_case():
    a, b = np.random.default_rng(0).lognormal(size=(2, 200))
    return lambda: mw.compare(a, b), lambda: stats.ttest_ind(a, b, equal_var=False), None


def build_small_shrink_case():
    rng = np.random.default_rng(0)
    (a, b), se = rng.normal(size=(2, 20)), rng.uniform(0.5, 2, 20)
    return lambda: mw.shrink(2 * a, se=se).interval(), lambda: stats.ttest_ind(a, b), None


def build_command_case(file_count, row_count, missing_share):
    directory = Path(tempfile.mkdtemp(dir=DIRECTORY.name))
    x = draw_rows(file_count * row_count, 10).round(4)
    x[np.random.default_rng(1).random(x.shape) < missing_share] = np.nan
    for k, part in enumerate(np.split(x, file_count)):
        pl.DataFrame(part, nan_to_null=True).write_csv(directory / f"part-{k}.csv")
    query = f"select avg(columns(*)) from read_csv('{directory}/*.csv')"
    return (
        partial(run_python, "-m", "meanwise", "mean", directory),
        partial(run_python, "-c", f"import duckdb; print(duckdb.sql({query!r}).fetchall())"),
        None,
    )


def build_first_run_case():
    def run_command():
        cache_directory = tempfile.mkdtemp(dir=DIRECTORY.name)
        run_python("-m", "meanwise", "mean", SPENDING_PATH, cache_directory=cache_directory)

    return run_command, partial(run_python, "-c", "import numpy, scipy.special, pyarrow.csv"), None


# name: (builder, baseline, target)
TARGETS = {
    "`mean`, 1e6 x 100": (
        lambda: build_mean_case(lambda: draw_rows(10**6, 100)), "`np.mean`", 1.0,
    ),
    "`mean`, Pareto 1e5 x 768 float32": (
        lambda: build_mean_case(lambda: draw_pareto_rows(10**5, 768)), "`np.mean`", 1.5,
    ),
    "`mean`, 60 x 2e6 float32": (
        lambda: build_mean_case(lambda: draw_rows(60, 2 * 10**6, "f4")), "`np.mean`", 3,
    ),
    "`mean(weights=)`, 1e6 x 100": (build_weights_case, "`w @ x`", 1.5),
    "`mean(moments=)`, 1e6 x 100": (
        lambda: build_mean_case(
            lambda: draw_rows(10**6, 100), moments=mw.Moments(total_variance=2100)
        ),
        "`np.mean`", 3,
    ),
    "`mean`, CSR 1e5 x 1e5, 1e7 stored": (
        lambda: build_mean_case(lambda: draw_sparse_rows(10**5, 10**5, 10**7)), "`x.mean(0)`", 4,
    ),
    "`mean`, CSR 2e4 x 1e6, 4e6 stored": (
        lambda: build_mean_case(lambda: draw_sparse_rows(20_000, 10**6, 4 * 10**6)),
        "`x.mean(0)`", 4,
    ),
    "`compare`, CSR 1e5 x 1e5, 1e7 stored": (build_sparse_compare_case, "`x.mean(0)`", 4),
    "`mean`, polars 2e6 x 20 in 200 chunks": (build_polars_case, "`frame.mean()`", 1.5),
    "`MeanAccumulator.update`, 256 x 64": (build_accumulator_case, "`batch.sum(0)`", 4),
    "`group_means`, 1e5 x 768, 100 classes": (build_classes_case, "one-hot product", 1.5),
    "`group_means().shrink()`, 5e4 groups": (build_many_groups_case, "pandas `groupby().agg`", 3),
    "`compare`, 200 values per arm": (build_small_compare_case, "`ttest_ind`", 0.5),
    "`shrink().interval()`, 20 units": (build_small_shrink_case, "`ttest_ind`", 2),
    "Command, 2e6 x 10 CSV, 1% missing": (
        lambda: build_command_case(1, 2 * 10**6, 0.01), "DuckDB `avg`", 1.2,
    ),
    "Command, 1,000 files of 100 rows": (
        lambda: build_command_case(1000, 100, 0), "DuckDB `avg`", 3,
    ),
    "Command, small file, first run": (build_first_run_case, "importing the dependencies", 2.5),
}  # fmt: skip
SHAPES = [*((10**8 // d, d) for d in (1, 8, 100, 1000, 10**4, 10**6)), (10**5, 20), (1000, 10)]


def build_containers():
    """Return, for each name, a function of the row count and the container's own mean."""
    import dask.array as da
    import dask.dataframe as dd
    import jax.numpy as jnp
    import ml_dtypes

    containers = {
        "pandas": (draw_frame, pd.DataFrame.mean),
        "pandas, mixed with nulls": (partial(draw_frame, is_mixed=True), pd.DataFrame.mean),
        "polars": (lambda n: pl.from_pandas(draw_frame(n)), pl.DataFrame.mean),
        "polars, mixed, chunked": (
            lambda n: pl.from_arrow(draw_chunked_table(n, is_mixed=True), rechunk=False),
            pl.DataFrame.mean,
        ),
        "Arrow, mixed, chunked": (
            partial(draw_chunked_table, is_mixed=True),
            lambda x: [pc.mean(column) for column in x.columns],
        ),
        "CSR": (lambda n: draw_sparse_rows(n // 5, 20_000, 5 * n), compute_column_means),
        "CSC": (lambda n: draw_sparse_rows(n // 5, 20_000, 5 * n, "csc"), compute_column_means),
        "float16": (lambda n: draw_embeddings(n, np.float16), compute_column_means),
        "bfloat16": (lambda n: draw_embeddings(n, ml_dtypes.bfloat16), compute_column_means),
        "Dask array": (
            lambda n: da.from_array(draw_rows(n, 20), chunks=(250_000, 20), name=False),
            lambda x: x.mean(axis=0).compute(),
        ),
        "Dask frame": (
            lambda n: dd.from_pandas(draw_frame(n), chunksize=250_000),
            lambda x: x.mean().compute(),
        ),
        "JAX, CPU": (
            lambda n: jnp.asarray(draw_embeddings(n)),
            lambda x: x.mean(axis=0).block_until_ready(),
        ),
    }
    if find_spec("torch"):
        containers["PyTorch, CPU"] = (draw_tensor, compute_column_means)
    return containers


def draw_tensor(n):
    import torch

    return torch.from_numpy(draw_embeddings(n))


def format_peak_memory(function, x):
    """Return the peak over the size of `x`, and the part that the result holds if it is large."""
    tracemalloc.start()
    result = function()
    held, peak = (size / x.nbytes for size in tracemalloc.get_traced_memory())
    tracemalloc.stop()
    del result
    return f"{peak:.1%}" + f" (result {held:.0%})" * (held > 0.02)


def format_both_ratios(x, compute_own_mean=compute_column_means):
    baseline, *times = measure_best_times(
        lambda: compute_own_mean(x),
        lambda: mw.clipped_mean(x, threshold=3 * x.shape[1] ** 0.5, center=10.0, nan_policy="omit"),
        lambda: mw.mean(x, nan_policy="omit"),
    )
    return " / ".join(f"{time / baseline:.2g}" for time in times)


def select_names(table, names):
    patterns = sys.argv[1:] or [""]
    return [name for name in names if any(re.search(p, f"{table}: {name}") for p in patterns)]


def print_targets():
    if names := select_names("targets", TARGETS):
        print_header("Call", "Baseline", "ms", "Ratio", "Target", "Extra memory")
    for name in names:
        build_case, baseline_name, target = TARGETS[name]
        call, baseline, x = build_case()
        seconds, baseline_seconds = measure_best_times(call, baseline)
        memory = "" if x is None else format_peak_memory(call, x)
        print_row(name, baseline_name, 1e3 * seconds, seconds / baseline_seconds, target, memory)


def print_profiles():
    """Print each target's most expensive functions on one thread, with what they call in C."""
    names = [name for name in select_names("profiles", TARGETS) if not name.startswith("Command")]
    if names:
        print_header("Call", "ms on one thread", "Python calls", "Largest shares")
    for name in names:
        call, profile = TARGETS[name][0]()[0], Profile()
        with patch.dict(os.environ, MEANWISE_THREADS="1"):
            (seconds,) = measure_best_times(call)
            profile.enable(builtins=False)
            call()
            profile.disable()
        entries = sorted(profile.getstats(), key=lambda entry: -entry.inlinetime)
        total = sum(entry.inlinetime for entry in entries)
        shares = (f"`{e.code.co_name}` {e.inlinetime / total:.0%}" for e in entries[:5])
        print_row(name, 1e3 * seconds, sum(e.callcount for e in entries), ", ".join(shares))


def print_shapes():
    shapes, layouts = {f"{n:,} x {d:,}": (n, d) for n, d in SHAPES}, [*product(("f4", "f8"), "CF")]
    if names := select_names("shapes", shapes):
        headers = (f"{np.dtype(dtype)}, {order}" for dtype, order in layouts)
        print_header("`clipped_mean` / `mean`", *headers, "Extra memory, float32")
    for name in names:
        ratios, memory = [], []
        for dtype, order in layouts:
            x = draw_rows(*shapes[name], dtype, order)
            ratios.append(format_both_ratios(x))
            memory += [format_peak_memory(partial(mw.mean, x), x)] if dtype == "f4" else []
        print_row(name, *ratios, " / ".join(memory) if x.size >= 10**7 else "")


def print_containers():
    if not any("containers" in pattern for pattern in sys.argv[1:] or ["containers"]):
        return
    containers = build_containers()
    print_header("`clipped_mean` / `mean`", "1e7 values", "1e8 values")
    for name in select_names("containers", containers):
        draw, compute_own_mean = containers[name]
        print_row(
            name, *(format_both_ratios(draw(n), compute_own_mean) for n in (5 * 10**5, 5 * 10**6))
        )


def print_peers():
    from peers import PEERS

    functions = {"meanwise": mw.mean, **PEERS}
    if names := select_names("peers", functions):
        x = draw_rows(200_000, 100)
        print_header("200,000 x 100", "Ratio to `np.mean`", "Extra memory")
    for name in names:
        call = partial(functions[name], x)
        seconds, baseline_seconds = measure_best_times(call, partial(compute_column_means, x))
        print_row(name, seconds / baseline_seconds, format_peak_memory(call, x))


if __name__ == "__main__":
    with DIRECTORY:
        print_targets()
        print_profiles()
        print_shapes()
        print_containers()
        print_peers()
