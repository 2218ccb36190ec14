"""Robust means of many groups."""
