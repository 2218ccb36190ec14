"""Finite-sample bounds under stated moments."""
