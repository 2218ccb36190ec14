"""The command as a process: its imports, its terminal and its signals."""

import io
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import meanwise as mw
from meanwise._cli import cli, progress

pty = pytest.importorskip("pty")

COMMAND = [sys.executable, "-m", "meanwise"]


def find_imported_packages(*arguments):
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in log.splitlines()}


def test_help_imports_no_numerical_library():
    modules = find_imported_packages("mean", "--help")
    assert "click" in modules
    assert not modules & {"numpy", "pyarrow", "rich"}


def test_ascii_stdout_gets_escaped_labels(directory):
    (directory / "data.csv").write_text("g,x,se\nSüd,1,1\n", "utf-8")
    result = subprocess.run(
        [*COMMAND, "shrink", "data.csv", "--estimate", "x", "--se", "se"],
        capture_output=True,
        env={**os.environ, "PYTHONIOENCODING": "ascii"},
        check=True,
    )
    assert b"S\\xfcd" in result.stdout


@pytest.mark.parametrize(
    ("sent", "status", "message"),
    [
        (signal.SIGINT, 130, b"Interrupted.\n"),
        (signal.SIGTERM, 143, b""),
        (signal.SIGHUP, 129, b""),
    ],
)
def test_signal_ends_run_and_removes_temporary_files(directory, sent, status, message):
    process = subprocess.Popen(
        [*COMMAND, "mean", "-"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env={**os.environ, "TMPDIR": str(directory)},
        preexec_fn=lambda: signal.signal(sent, signal.SIG_DFL),
    )
    with process:
        process.stdin.write(b"x\n" + b"1\n" * 500_000)  # Returns once the command is reading.
        process.send_signal(sent)
        assert process.wait(20) == status
        assert process.stderr.read() == message
    assert not list(directory.iterdir())


def test_output_to_open_stream_appends(run_command, directory):
    with (directory / "log").open("a") as log:
        print("earlier", file=log, flush=True)
        run_command(f"bound --total-variance 1 --n 9 --format csv -o /dev/fd/{log.fileno()}")
    assert (directory / "log").read_text().startswith("earlier\ngiven,n,")


def test_long_run_shows_progress_on_terminal(directory, monkeypatch):
    (directory / "data.csv").write_text("x\n1\n")
    table, (controller, terminal) = mw.scan("data.csv"), pty.openpty()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    os.set_blocking(controller, False)
    with os.fdopen(terminal, "w") as stream, os.fdopen(controller, "rb") as reader:
        monkeypatch.setattr(sys, "stderr", stream)
        output, deadline = b"", time.monotonic() + 20
        with progress.show_progress(table):
            table.on_progress(25, 100)
            while b"25%" not in output and time.monotonic() < deadline:
                time.sleep(0.02)
                output += reader.read() or b""
    assert b"Reading" in output
    assert b"25%" in output


def test_unbuffered_non_blocking_stdout_receives_all_output(monkeypatch):
    row_count = 3000  # The output exceeds the capacity of a pipe.
    read_end, write_end = os.pipe()
    os.set_blocking(write_end, False)
    arguments = ["bound", "--total-variance", "1", "--n", ",".join(["9"] * row_count)]

    with os.fdopen(read_end, "rb") as pipe, ThreadPoolExecutor(1) as executor:
        output = executor.submit(pipe.read)
        with io.TextIOWrapper(io.FileIO(write_end, "w"), write_through=True) as stream:
            monkeypatch.setattr(sys, "stdout", stream)
            cli([*arguments, "--format", "csv"], standalone_mode=False)
        assert output.result(20).count(b"\n") == row_count + 1


def test_small_inputs_import_no_slow_library(directory):
    rows = [f"{'abcde'[i % 5]},{i * 7 % 11},{1 + i % 3}\n" for i in range(60)]
    (directory / "data.csv").write_text("g,x,y\n" + "".join(rows))
    lines = [
        "mean data.csv",
        "mean data.csv --by g --shrink",
        "compare data.csv --by g",
        "plan --rate 0.05 --relative-effect 0.1",
        "shrink data.csv --estimate x --se y",
        "regress data.csv --target y",
        "bound --total-variance 1 --n 9",
        "risk --dim 5",
    ]
    script = f"""
import sys
from meanwise._cli import cli
for line in {lines!r}:
    cli(line.split(), standalone_mode=False)
    assert not {{"numba", "scipy.stats", "matplotlib", "jinja2"}} & sys.modules.keys(), line
"""

    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)

    assert process.returncode == 0, process.stderr
