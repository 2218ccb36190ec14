"""Compile each Triton kernel for sm_90 without a GPU. The interpreter checks no types."""

from types import SimpleNamespace

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

from meanwise._data.blocks import NestedRows
from meanwise._reduce.engines.base import UNIT_WEIGHTS
from meanwise._reduce.engines.triton import elementwise, engine, groups
from meanwise._reduce.engines.triton.tensor_array import TensorArray
from meanwise._reduce.kernels import formulas


def compile_kernel(
    kernel: triton.JITFunction, grid: tuple[int, ...], *arguments: object, **options: object
) -> None:
    """Replace `launch_kernel`. The outputs are set to 0, since the kernel does not run."""
    compiled = kernel.warmup(*arguments, grid=grid, enable_fp_fusion=True, **options)
    print(f"  {compiled.name}: {compiled.metadata.shared:,} bytes of shared memory", flush=True)
    for argument in arguments:
        if isinstance(argument, torch.Tensor) and argument.dtype == torch.float64:
            argument.zero_()


def call_operations(values: torch.Tensor | NestedRows, is_weighted: bool) -> None:
    block, (n, d) = engine.TritonEngine(values), values.shape
    zeros, weights = np.zeros(d), np.ones(n) if is_weighted else UNIT_WEIGHTS
    block.compute_clipped_sums(zeros, zeros, weights, limit=1.0, clip=True)
    block.compute_clipped_sums(zeros, zeros, weights, limit=1.0, clip=False, top_row_count=4)
    block.compute_power_sums(zeros, zeros, weights, np.zeros((2, d)))
    block.compute_power_sums(zeros, None, weights)
    block.compute_extremes(weights)
    block.compute_row_gram(0 if is_weighted else None, 1.0)
    if not isinstance(values, NestedRows):
        codes = np.zeros(n, np.intp)
        block.summarize_groups(codes, 1)
        block.summarize_group_residuals(codes, zeros[None], np.ones(n))
        block.compute_group_sums(codes, 1, np.ones(n))
        block.compute_group_distances(codes, zeros[None], zeros)


if __name__ == "__main__":
    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
    )
    triton.runtime.driver.set_active(driver)
    engine.launch_kernel = groups.launch_kernel = elementwise.launch_kernel = compile_kernel
    cases = {
        "float32": torch.zeros(300, 768),
        "bfloat16": torch.zeros(64, 100, dtype=torch.bfloat16),
        "float64": torch.zeros(40, 4096, dtype=torch.float64),
        "int32": torch.zeros(300, 1, dtype=torch.int32),
        # Triton compiles a size or a stride of 1 as a constant.
        "one value": torch.zeros(1, 1, dtype=torch.uint8),
        "column-major": torch.zeros(5000, 70, dtype=torch.float16).T,
        "one nested value": NestedRows.from_leaves([[torch.zeros(1, dtype=torch.int64)]]),
        "nested": NestedRows.from_leaves([list(torch.zeros(64, 500))]),
    }
    for index, (name, values) in enumerate(cases.items()):
        print(name)
        call_operations(values, is_weighted=index % 2 == 1)
    print("formula")
    vector = TensorArray(torch.ones(1000, dtype=torch.float64))
    elementwise.evaluate_on_device(formulas.fit_clamped, *[vector] * 10, 64.0, 64.0, 2, 1.5, True)
