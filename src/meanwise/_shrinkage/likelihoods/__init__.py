"""Sampling distributions of the observed estimates."""
