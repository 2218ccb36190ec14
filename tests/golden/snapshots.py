"""Seeded inputs and the snapshot format of the golden tests.

Golden outputs detect change; they do not establish correctness. After an intended change, rewrite
the affected files with ``scripts/test tests/golden/test_golden_NAME.py --update-golden``.
"""

import dataclasses
import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
from click.testing import CliRunner
from numpy.testing import assert_allclose

from meanwise._cli import cli

EXPECTED_DIRECTORY = Path(__file__).parent / "expected"
REPOSITORY_ROOT = Path(__file__).parents[2]
MAX_STORED_VALUES = 24


def generate_rows(row_count, column_count=None, seed=0):
    """Return positive rows with a Pareto(2.2) tail."""
    shape = (row_count,) if column_count is None else (row_count, column_count)
    return np.random.default_rng(seed).pareto(2.2, shape)


def generate_frame(row_count=3000, group_count=12, seed=1):
    rng = np.random.default_rng(seed)
    codes = rng.integers(group_count, size=row_count)
    return pd.DataFrame(
        {
            "group": [f"g{code:02}" for code in codes],
            "spend": rng.lognormal(0.03 * codes, 1.2),
            "score": rng.normal(50 + 0.4 * codes, 5),
        }
    )


@dataclasses.dataclass(frozen=True)
class CommandOutput:
    rows: dict
    text: str


def run_command(line):
    """Run `line` as a table and as JSON. The working directory must be the repository root."""
    outputs = [
        CliRunner().invoke(cli, [*shlex.split(line), "--format", name], catch_exceptions=False)
        for name in ("table", "json")
    ]
    assert [output.exit_code for output in outputs] == [0, 0], outputs[0].output
    return CommandOutput(json.loads(outputs[1].stdout), outputs[0].stdout + outputs[0].stderr)


def collect_numbers(value, path="result"):
    """Return the numbers in `value` by path. Long arrays are sampled at a fixed stride."""
    if isinstance(value, CommandOutput):
        return collect_numbers(value.rows, path)
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value) if field.name[0] != "_"]
        children = {name: getattr(value, name) for name in names}
        if hasattr(value, "to_frame"):
            children["frame"] = dict(value.to_frame().items())
        return collect_numbers(children, path)
    if isinstance(value, tuple):
        value = dict(enumerate(value))
    if isinstance(value, list) and value and isinstance(value[0], dict):
        value = {name: [row[name] for row in value] for name in value[0]}
    if isinstance(value, dict):
        parts = (collect_numbers(child, f"{path}.{name}") for name, child in value.items())
        return {key: numbers for part in parts for key, numbers in part.items()}
    array = np.ravel(value)
    if array.dtype.kind not in "fiub":
        return {}
    stride = array.size // MAX_STORED_VALUES + 1
    return {path: " ".join(f"{number:.12g}" for number in array[::stride].astype(float))}


def assert_matches_snapshot(name, value, *, update):
    """Compare the numbers and the printed form of `value` with the files named `name`."""
    numbers_path = EXPECTED_DIRECTORY / f"{name}.json"
    text_path = EXPECTED_DIRECTORY / f"{name}.txt"
    actual = collect_numbers(value)
    printed = value[0] if isinstance(value, tuple) else value
    actual_text = getattr(printed, "text", None)
    if actual_text is None and hasattr(printed, "to_frame"):
        actual_text = f"{printed!r}\n"
    assert actual
    if update in ("all", "numbers"):
        numbers_path.parent.mkdir(exist_ok=True)
        numbers_path.write_text(json.dumps(actual, indent=1) + "\n", "utf-8")
    if update in ("all", "text") and actual_text:
        text_path.write_text(actual_text, "utf-8")

    for key, stored in json.loads(numbers_path.read_text("utf-8")).items():
        expected = np.array(stored.split(), float)
        tolerance = 1e-9 * abs(expected[np.isfinite(expected)]).max(initial=1e-3)
        actual_numbers = np.array(actual[key].split(), float)
        assert_allclose(actual_numbers, expected, rtol=1e-7, atol=tolerance, err_msg=key)
    if actual_text:
        assert actual_text == text_path.read_text("utf-8")
