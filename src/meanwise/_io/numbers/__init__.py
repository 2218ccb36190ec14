"""Numbers stored as text."""
