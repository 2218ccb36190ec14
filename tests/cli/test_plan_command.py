import pytest

import meanwise as mw

HISTORY = "user_id,spend,visits\n" + "".join(f"{row},{row % 7},{row % 3}\n" for row in range(70))


def test_plan_without_a_file_matches_the_normal_formula(run_json, run_command):
    assert run_json("plan --sd 1 --effect 0.1")["n_units"] == [3140]
    result = run_command("plan --rate 0.1 --n-units 9000 --allocation 1:2 --sequential max-units")
    assert "3,000" in result.stdout
    assert "--max-units to 9000" in result.stderr


def test_plan_reads_one_metric_from_a_file(run_json):
    expected = mw.plan_experiment([row % 7 for row in range(70)], relative_effect=0.1)

    output = run_json("plan data.csv --columns spend --relative-effect 0.1", HISTORY)

    assert (output["n_units"], output["mean"]) == ([expected.n_units], pytest.approx([3]))


def test_plan_with_a_ratio_ignores_the_other_columns(run_json):
    output = run_json("plan data.csv --ratio a/b --effect 0.1", "a,b,c\n1,2,5\n3,4,6\n2,6,8\n")

    assert output["mean"] == pytest.approx([0.5])


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("plan data.csv --effect 1", 1, "Select one with --columns"),
        ("plan --effect 1", 1, "historical rows FILE, by --sd"),
        ("plan --sd 1 --effect 1 --cap 3", 2, "--cap describes FILE"),
    ],
)
def test_invalid_plan_names_the_flag(run_failing, line, status, message):
    assert message in run_failing(line, HISTORY, status=status)
