"""The robust mean: its aggregation, solver, intervals and result."""
