"""The default prior: finite normal mixtures whose weights are estimated from the data."""
