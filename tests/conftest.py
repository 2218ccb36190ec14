import sys
from unittest import mock

import numpy as np
import pytest
from hypothesis import settings

from meanwise._reduce import kernel_policy

settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption(
        "--update-golden",
        nargs="?",
        const="all",
        choices=["all", "numbers", "text"],
        help="Rewrite the snapshots of the selected golden tests.",
    )


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _reset_kernel_policy():
    """Which engine a test gets must not depend on earlier tests, or on the kernel cache."""
    kernel_policy.reset_kernel_policy()
    with mock.patch.object(kernel_policy, "_is_cheap_to_load", return_value=True):
        yield


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
