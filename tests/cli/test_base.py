"""Behavior that every command inherits."""

import json
import warnings

import click
import numpy as np
import pytest
from click.testing import CliRunner

import meanwise as mw
from meanwise._cli import cli
from meanwise._cli.base import Command, FileCommand
from meanwise._cli.column_sets import analyze_columns
from meanwise._cli.columns import open_table, resolve_roles
from meanwise._cli.flags import format_flag
from meanwise._cli.output import CommandResult
from meanwise._errors import InputError, InputWarning, MissingValueError, Note, Option, Parameter
from meanwise._report.report import Report


@pytest.mark.parametrize("name", cli.commands)
def test_repeated_single_value_option_is_usage_error(run_failing, name):
    command = cli.commands[name]
    options = [p for p in command.params if isinstance(p, click.Option) and not p.multiple]

    assert isinstance(command, Command)
    for option in options:
        word = option.opts[0] + ("" if option.is_flag else " 1")
        message = run_failing(f"{name} {word} {word}", status=2)
        assert f"Error: {option.opts[0]} " in message
        assert "is given 2 times" in message


@pytest.mark.parametrize("flags", ["--header --no-header", "-o a.csv --output=b.csv"])
def test_option_repeated_under_another_name_is_usage_error(run_failing, flags):
    assert "is given 2 times" in run_failing(f"mean data.csv {flags}", status=2)


def test_word_after_another_option_is_not_read_as_column(run_failing):
    message = run_failing("mean data.csv --columns x --by a b", "a,b,x\nu,1,2\n", status=2)

    assert "Unexpected 'b'" in message


@pytest.mark.parametrize(
    ("reference", "expected"),
    [
        (Parameter("confidence_level"), "--confidence-level"),
        (Parameter("y"), "--target"),
        (Parameter("X"), "FILE"),
        (Option("nan_policy", "omit"), "--missing drop-rows"),
        (Option("intercept", False), "--no-intercept"),
        (Option("sigma", 0.25), "--sigma 0.25"),
        (Option("prior", mw.Uniform()), "--prior uniform"),
        (Option("delimiter", ";"), "--delimiter ';'"),
        (Option("columns", ["a", "b c"]), "--columns 'a,b c'"),
        (Option("absent", 1), "absent=1"),
    ],
)
def test_reference_is_formatted_as_flag(reference, expected):
    aliases = {"y": "--target", "X": "FILE"}

    assert format_flag(cli.commands["regress"], aliases, reference) == expected


def test_errors_warnings_and_notes_name_flags_and_keep_user_text():
    parts = ("Column 'seed=1': pass ", Option("rng", 2), ".")

    @click.command(cls=Command)
    @click.option("--seed")
    def command(seed):
        if seed:
            raise InputError(*parts)
        warnings.warn(InputWarning("First. ", *parts), stacklevel=1)
        notes = (Note("hint", *parts),)
        return CommandResult(report=Report(title="", keys={}, table={"x": [1]}, notes=notes))

    expected = "Column 'seed=1': pass --seed 2.\n"
    assert CliRunner().invoke(command, ["--seed", "1"]).stderr == f"Error: {expected}"
    assert CliRunner().invoke(command).stderr == f"Warning: First. {expected}{expected}"


@click.command(cls=FileCommand)
@click.argument("file")
@click.option("--by", multiple=True)
@click.option("--covariates", multiple=True)
def find_maximum(file, by, covariates):
    """Report the row of each column's maximum as an outlier."""

    def compute_argmax(table):
        rows = table.to_arrow(table.numeric, roles.labels)
        if any(column.null_count for column in rows.columns):
            raise MissingValueError
        return [np.argmax(rows[name]) for name in table.numeric]

    def build_report(names, indices):
        return Report(title="", keys={"column": names}, table={"i": indices}, outlier_rows=indices)

    with open_table(file) as table:
        roles = resolve_roles(table, labels={"by": by}, numeric={"covariates": covariates})
        results = analyze_columns(
            table, (), roles, compute_argmax, missing="skip", optional=roles.numeric
        )
        return CommandResult(report=results.merge_reports(build_report, ""), inputs=results.inputs)


def test_outlier_locations_account_for_excluded_rows_and_skipped_values(directory):
    rows = ["a,b,x,y,c", ",p,1,1,1", "u,p,,1,", "u,,1,1,1", "u,p,1,9,1", "v,q,9,,1", "v,q,1,1,1"]
    (directory / "data.csv").write_text("\n".join(rows))

    result = CliRunner().invoke(find_maximum, "data.csv --by a --by b --covariates c --format json")

    assert "Outliers: row 5, row 6 of data.csv." in result.stderr
    assert json.loads(result.stdout)["outlier_locations"] == [
        f"row {n} of data.csv" for n in (5, 6)
    ]
    assert "Used 4 of the 6 rows" in result.stderr
