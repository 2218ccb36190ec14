from pathlib import Path

import pytest

import meanwise as mw


@pytest.fixture
def write_file(tmp_path):
    def write_file(content, name="sales.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


@pytest.fixture
def read_columns(write_file):
    """Return the numeric and `text` columns, as lists, of a path or of a file's content."""

    def read_columns(source, text=(), **options):
        path = source if isinstance(source, Path) else write_file(source)
        return mw.scan(path, **options).to_arrow(text=text).to_pydict()

    return read_columns
