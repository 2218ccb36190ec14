"""The posterior under a normal scale-mixture prior."""
