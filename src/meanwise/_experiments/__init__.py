"""Experiments: comparisons of arms, sequential tests and planning."""
