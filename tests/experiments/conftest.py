import pytest


@pytest.fixture(autouse=True)
def _avoid_compilation(monkeypatch):
    """The simulations are large enough to load the kernels, which one test covers."""
    monkeypatch.setenv("MEANWISE_KERNELS", "never")
