"""Triton kernels. Sums are in float64.

Each program writes partial results to its own part of `out`, and the caller merges them. No
atomic operation is used, so results are reproducible.
"""
