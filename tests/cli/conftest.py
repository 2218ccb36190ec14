import json
import shlex

import pytest
from click.testing import CliRunner

from meanwise._cli import cli


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def run_command(directory):
    """Run a command line, with `data` saved as data.csv. Any traceback fails the test."""

    def run_command(line, data=None, *, status=0, **settings):
        if data is not None:
            (directory / "data.csv").write_bytes(data.encode())
        result = CliRunner().invoke(cli, shlex.split(line), catch_exceptions=False, **settings)
        assert result.exit_code == status, result.output
        return result

    return run_command


@pytest.fixture
def run_json(run_command):
    def reject_constant(token):
        raise AssertionError(f"{token} is not JSON.")

    def run_json(line, data=None, **settings):
        output = run_command(f"{line} --format json", data, **settings).stdout
        return json.loads(output, parse_constant=reject_constant)

    return run_json


@pytest.fixture
def run_failing(run_command):
    """The one line that a failing command prints."""

    def run_failing(line, data=None, *, status=1):
        result = run_command(line, data, status=status)
        assert result.stdout == ""
        assert status == 2 or len(result.stderr.splitlines()) == 1
        return result.stderr

    return run_failing
