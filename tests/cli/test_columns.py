"""Column selection and missing values.

The samples are symmetric, so their robust means are their centers.
"""

import errno

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pytest import approx  # noqa: PT013

COMPLETE = "shop,x,y,z\na,1,10,5\nb,2,20,6\na,3,30,7\nb,4,40,8\n"
INCOMPLETE = "shop,x,y,z\na,1,,5\nb,2,20,6\na,3,30,7\nb,4,40,8\n"


def test_result_goes_to_stdout_and_usage_notes_to_stderr(run_command):
    result = run_command("mean data.csv", "Title\n" + COMPLETE)
    assert [line.split()[0] for line in result.stdout.splitlines()[1:]] == ["column", "x", "y", "z"]
    assert result.stderr.splitlines()[:3] == [
        "Used 4 rows of data.csv, and the columns x, y, z.",
        "Excluded the column shop (text such as 'a').",
        "Left out 1 row above the table: 'Title'.",
    ]


@pytest.mark.parametrize(
    "line",
    [
        "data.csv --columns z,X",
        "data.csv --columns ' Z' x",
        "--columns z x data.csv",
        "data.csv --columns z --columns x",
    ],
)
def test_columns_option_accepts_commas_spaces_and_repetition(run_json, line):
    assert run_json(f"mean {line}", COMPLETE)["estimate"] == approx([6.5, 2.5])


def test_column_name_may_contain_comma(run_json):
    assert run_json("mean data.csv --columns a,b", '"a,b",a,b\n1,2,3\n')["columns"] == ["a,b"]


def test_mean_reads_npy_parquet_and_standard_input(run_json):
    np.save("x.npy", [[1.0, 4.0], [3.0, np.nan], [2.0, 6.0]])
    pq.write_table(pa.table({"x": [1, 3, 2], "y": [4, float("nan"), 6]}), "x.parquet")
    assert run_json("mean x.npy")["estimate"] == approx([2, 5])
    assert run_json("mean x.npy --columns 'column 1'")["columns"] == ["column 1"]
    assert run_json("mean x.parquet")["estimate"] == approx([2, 5])
    assert run_json("mean -", input="x;y\n0,5;4\n3,5;6\n")["estimate"] == approx([2, 5])


def test_skip_uses_all_rows_of_complete_columns(run_json):
    output = run_json("mean data.csv", INCOMPLETE)
    assert output["estimate"] == approx([2.5, 30, 6.5])
    assert (output["columns"], output["n_used"], output["n"]) == (["x", "y", "z"], [4, 3, 4], 4)
    assert any("1 in y" in note for note in output["notes"])


def test_skip_handles_missing_value_after_first_batch(run_json):
    output = run_json("mean data.csv", "x,y\n" + "1.000000,2.000000\n" * 8000 + "1,NA\n")
    assert (output["estimate"], output["n_used"]) == ([1, 2], [8001, 8000])


def test_drop_rows_excludes_incomplete_rows(run_json):
    output = run_json("mean data.csv --missing drop-rows", INCOMPLETE)
    assert (output["estimate"], output["n"]) == (approx([3, 30, 7]), 3)
    assert "Excluded 1 row with no value in y, first at row 2 of data.csv." in output["notes"]


def test_group_column_is_renamed_if_it_conflicts_with_output(run_json):
    output = run_json("mean data.csv --by n", "n,x\n07,1\n07,3\n8,5\n")
    assert (output["n_label"], output["n"]) == (["07", "8"], [2, 1])


@pytest.mark.parametrize(
    ("common", "other"),
    [("North", "NORTH"), ("North", "North."), ("A", "\uff21"), ("a b", "a\u00a0b"), ("1x", "1X")],
)
def test_similar_labels_require_merge_or_keep(run_json, run_failing, common, other):
    line = "mean data.csv --by g"
    assert "Pass --similar-labels" in run_failing(line, f"g,x\n{other},1\n{common},2\n{common},3\n")
    merged = run_json(f"{line} --similar-labels merge")
    assert (merged["g"], merged["estimate"]) == ([common], approx([2]))
    assert sorted(run_json(f"{line} --similar-labels keep")["n"]) == [1, 2]


def test_labels_with_different_signs_are_distinct(run_json):
    assert run_json("mean data.csv --by g", "g,x\nA+,1\nA-,2\nA,4\n1.1,5\n1.10,9\n")["n"] == [1] * 5


def test_full_temporary_directory_error_names_tmpdir(run_failing, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("meanwise._io.column_cache.ColumnCache._write_batches", raise_disk_full)
    assert "Set TMPDIR" in run_failing("mean data.csv", INCOMPLETE)


@pytest.mark.parametrize(
    ("line", "data", "message"),
    [
        ("--missing error", INCOMPLETE, "'y' has no value at row 2 of data.csv. Fill it in, or"),
        ("", "x\n1\ninf\n", "'x' has an infinite value at row 3 of data.csv"),
        ("--weights w", "x,w\n1,1\n2,-1\n", "'w' has -1 at row 3 of data.csv"),
        ("", "x\n1.340\n", "Pass --decimal '.' or --decimal ','."),
        ("--columns q", COMPLETE, "no column 'q'"),
        ("--columns shop", COMPLETE, "column 'shop' holds text such as 'a'"),
        ("--columns y", "x,y\n1,\n2,\n", "Column 'y' of data.csv has no values"),
        ("--by x --columns x", COMPLETE, "--columns and --by both name 'x'"),
        ("--by x", "x\n1\n", "no numeric column other than x"),
        ("--by g", "g,x\n,1\n,2\n", "Every row of data.csv lacks a value in g"),
        ("--total-variance 0", COMPLETE, "--total-variance must be"),
    ],
)
def test_invalid_input_gives_one_line_error(run_failing, line, data, message):
    assert message in run_failing(f"mean data.csv {line}", data)


def test_integer_parquet_file_is_read_in_several_batches(run_json, run_failing, monkeypatch):
    monkeypatch.setattr("meanwise._io.parquet.BATCH_VALUES", 1)
    x, w = [1, 2, 3, 6] * 750, [1, 1, 1, 3] * 750
    pq.write_table(pa.table({"x": x, "w": w, "gap": [*x[:-1], None], "bad": [*w[:-1], -1]}), "n.pq")

    assert run_json("mean n.pq --columns x,w")["sample_mean"] == pytest.approx([3, 1.5])
    assert run_json("mean n.pq --columns x --weights w")["sample_mean"] == pytest.approx([4])
    assert run_json("mean n.pq --columns x --by w")["sample_mean"] == pytest.approx([2, 6])
    assert run_json("mean n.pq --columns gap")["sample_mean"] == pytest.approx([8994 / 2999])
    assert "row 3000 of n.pq" in run_failing("mean n.pq --columns x --weights bad")
