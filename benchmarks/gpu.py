"""Time of each call on a CUDA device, as a ratio to its baseline in PyTorch.

    python benchmarks/gpu.py [PATTERN ...]

Patterns are regular expressions that select rows by name. Times are wall times of the whole call,
until the device is idle.
"""

import re
import sys
from functools import partial

import torch
from common import measure_best_times, print_header, print_row

import meanwise as mw


def draw_rows(n, d, dtype=torch.float32):
    """Return multivariate t(3) rows with mean 10."""
    x = torch.randn(n, d, device="cuda", dtype=dtype)
    scales = torch.randn(n, 3, device="cuda").square().mean(dim=1, keepdim=True).rsqrt()
    return x.mul_(scales.to(dtype)).add_(10)


def build_clipped_case(n, d, dtype=torch.float32):
    x = draw_rows(n, d, dtype)
    return partial(mw.clipped_mean, x, threshold=3 * d**0.5, center=10.0), partial(x.mean, 0), x


def build_mean_case(n, d, dtype=torch.float32, **options):
    x = draw_rows(n, d, dtype)
    return lambda: mw.mean(x, **options).interval(), partial(x.mean, 0), x


def build_wide_case(**options):
    x = draw_rows(64, 10**7)
    return lambda: mw.mean(x, **options).estimate, partial(x.mean, 0), x


def build_tree_case(**options):
    x = draw_rows(64, 10**7)
    trees = [[leaf.clone() for leaf in row.chunk(20)] for row in x]
    return lambda: mw.tree_mean(trees, **options).estimate, partial(x.mean, 0), x


def build_groups_case(*, is_heavy=False, is_weighted=False):
    n, d, group_count = 10**6, 768, 1000
    x = draw_rows(n, d) if is_heavy else torch.randn(n, d, device="cuda")
    labels = torch.randint(group_count, (n,), device="cuda")
    weights = 0.5 + torch.rand(n, device="cuda") if is_weighted else None
    return (
        lambda: mw.group_means(x, by=labels, weights=weights).estimate,
        lambda: x.new_zeros(group_count, d).index_add_(0, labels, x),
        x,
    )


# name: (builder, target). The baseline is `x.mean(0)`, or `index_add_` for groups.
CASES = {
    "`clipped_mean`, 3.3e5 x 768": (partial(build_clipped_case, 330_000, 768), 1.2),
    "`clipped_mean`, 4e6 x 768": (partial(build_clipped_case, 4 * 10**6, 768), 1.2),
    "`clipped_mean`, 4e6 x 768 bfloat16": (
        partial(build_clipped_case, 4 * 10**6, 768, torch.bfloat16),
        1.2,
    ),
    "`clipped_mean`, 1e7 x 100": (partial(build_clipped_case, 10**7, 100), 1.2),
    "`clipped_mean`, 1e8 x 8": (partial(build_clipped_case, 10**8, 8), 1.2),
    "`clipped_mean`, 2.5e5 x 4096": (partial(build_clipped_case, 250_000, 4096), 1.2),
    "`clipped_mean`, 64 x 1e7": (partial(build_clipped_case, 64, 10**7), 1.2),
    "`mean`, 3.3e5 x 768": (partial(build_mean_case, 330_000, 768), 2),
    "`mean`, 4e6 x 768": (partial(build_mean_case, 4 * 10**6, 768), 2),
    "`mean`, 4e6 x 768 bfloat16": (partial(build_mean_case, 4 * 10**6, 768, torch.bfloat16), 2),
    "`mean`, 1e7 x 100": (partial(build_mean_case, 10**7, 100), 2),
    "`mean`, 1e8 x 8": (partial(build_mean_case, 10**8, 8), 2),
    "`mean`, 64 x 1e7": (build_wide_case, 4),
    "`mean(contamination=0.1)`, 64 x 1e7": (partial(build_wide_case, contamination=0.1), 4),
    "`tree_mean`, 64 x 1e7 in 20 leaves": (build_tree_case, 4),
    "`tree_mean(contamination=0.1)`, the same": (partial(build_tree_case, contamination=0.1), 4),
    "`group_means`, 1e6 x 768, 1,000 classes": (build_groups_case, 2),
    "`group_means`, the same, t(3)": (partial(build_groups_case, is_heavy=True), 2),
    "`group_means(weights=)`, the same": (partial(build_groups_case, is_weighted=True), 2),
}


def run_until_idle(function):
    function()
    torch.cuda.synchronize()


def measure_peak_bytes(function):
    torch.cuda.reset_peak_memory_stats()
    allocated = torch.cuda.memory_allocated()
    function()
    return torch.cuda.max_memory_allocated() - allocated


def print_case(name):
    build_case, target = CASES[name]
    torch.manual_seed(0)
    call, baseline, x = build_case()
    seconds, baseline_seconds = measure_best_times(
        *(partial(run_until_idle, f) for f in (call, baseline))
    )
    times = 1e3 * seconds, 1e3 * baseline_seconds, seconds / baseline_seconds
    print_row(name, x.nbytes / 1e9, *times, target, f"{measure_peak_bytes(call) / x.nbytes:.1%}")


if __name__ == "__main__":
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    print_header("Call", "GB", "ms", "Baseline ms", "Ratio", "Target", "Extra device memory")
    for name in CASES:
        if any(re.search(pattern, name) for pattern in sys.argv[1:] or [""]):
            print_case(name)
