"""The only code that loops over rows: block steps, their merge, and the runner."""
