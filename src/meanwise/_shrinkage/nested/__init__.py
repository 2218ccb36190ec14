"""Shrinkage of units within parents, such as schools within districts."""
