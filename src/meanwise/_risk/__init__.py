"""Exact and simulated risk of shrinkage rules."""
