"""Shrinkage of group means that keeps their total."""
