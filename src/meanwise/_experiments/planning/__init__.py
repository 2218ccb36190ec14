"""Sample sizes, detectable effects and power."""
