"""A continuous threshold."""


def compute_ramp(value: float, start: float, end: float) -> float:
    """Return 0 at `start`, 1 at `end`, linear between them and constant outside."""
    return min(max(float(value - start) / (end - start), 0.0), 1.0)
