"""The content of results, and its text, file and figure formats."""
