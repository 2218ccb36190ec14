"""One engine per kind of block."""
