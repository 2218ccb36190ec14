"""The samples are symmetric, so their robust means are their centers."""

import pytest
from pytest import approx  # noqa: PT013

COMPLETE = "shop,x,y,z\na,1,10,5\nb,2,20,6\na,3,30,7\nb,4,40,8\n"


def test_json_has_columns_estimates_and_row_count(run_json):
    output = run_json("mean data.csv", COMPLETE)
    assert (output["columns"], output["n"]) == (["x", "y", "z"], 4)
    assert output["estimate"] == approx([2.5, 25, 6.5])


def test_mean_excludes_rows_with_zero_or_missing_weight(run_json):
    output = run_json("mean data.csv --weights W", "x,w\n1,2\n3,2\n1000,0\n5,\n")
    assert (output["columns"], output["estimate"]) == (["x"], approx([2]))


def test_total_variance_gives_proved_radius(run_json):
    output = run_json(
        "mean data.csv --columns x --total-variance 4 --confidence-level 0.75", COMPLETE
    )
    assert output["guaranteed"]
    assert output["radius"] == approx(2)  # Chebyshev: sqrt(4 / (4 * 0.25)).


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--shrink", "requires --by"),
        ("--similar-labels merge", "requires --by"),
        ("--metric noise", "requires --shrink"),
        ("--seed 1", "requires --total-variance"),
        ("--confidence-level 95", "For 95%, pass 0.95"),
        ("more.csv", "put several in a directory"),
    ],
)
def test_inapplicable_option_is_usage_error(run_failing, line, message):
    assert message in run_failing(f"mean data.csv {line}", COMPLETE, status=2)


def test_mean_lists_outliers_unless_contamination_is_zero(run_command, run_json):
    data = "x\n" + "".join(f"{999999 if index in (3, 30) else index % 7}\n" for index in range(44))

    text = " ".join(run_command("mean data.csv", data).output.split())

    assert "Excluded 2 outliers" in text
    assert "--contamination 0" in text
    assert "Outliers: row 5" in text
    assert run_json("mean data.csv --contamination 0")["n_outliers"] == 0
    assert run_json("mean data.csv --contamination 0.1")["estimate"] == approx([3], abs=0.3)


def test_mean_rejects_contamination_of_half(run_failing):
    assert "'0.5' is neither" in run_failing(
        "mean data.csv --contamination 0.5", COMPLETE, status=2
    )
