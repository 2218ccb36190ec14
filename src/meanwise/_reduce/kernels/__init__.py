"""Numba kernels that the engines call."""
