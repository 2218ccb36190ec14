import pytest

from golden.snapshots import REPOSITORY_ROOT, assert_matches_snapshot


@pytest.fixture
def assert_golden(request, monkeypatch):
    """A function that compares a result with the snapshot named after the running test."""
    monkeypatch.chdir(REPOSITORY_ROOT)
    package = request.path.stem.removeprefix("test_golden_")
    name = f"{package}/{request.node.callspec.id}"
    update = request.config.getoption("--update-golden")
    return lambda value: assert_matches_snapshot(name, value, update=update)
