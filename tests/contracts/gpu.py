"""Where the tests with the `gpu` marker run: on a CUDA device, or in Triton's interpreter."""

import os
import shutil

import pytest

IS_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
# The interpreter computes with NumPy, which warns where a GPU returns NaN or infinity silently.
GPU_MARKS = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore::RuntimeWarning:triton")]


def import_torch():
    """Return PyTorch and the device for Triton's kernels, or skip the test."""
    if not IS_INTERPRETED and not shutil.which("nvidia-smi"):  # Importing PyTorch takes seconds.
        pytest.skip("needs a CUDA device, or TRITON_INTERPRET=1")
    torch = pytest.importorskip("torch")
    pytest.importorskip("triton")
    if not IS_INTERPRETED and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    return torch, "cpu" if IS_INTERPRETED else "cuda"
