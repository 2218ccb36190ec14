"""Renderers of a `Report`."""
