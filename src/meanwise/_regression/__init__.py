"""Linear regression with shrunk slopes."""
