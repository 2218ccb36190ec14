"""Axes and chart types that several features share."""
