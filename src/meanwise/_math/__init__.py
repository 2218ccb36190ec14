"""Numerical routines in NumPy and SciPy that several features share."""
