"""The engine for CUDA arrays. Its kernels are written in Triton and launched through PyTorch."""
