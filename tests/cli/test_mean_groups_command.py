"""The samples are symmetric, so their robust means are their centers."""

import pytest
from pytest import approx  # noqa: PT013

INCOMPLETE = "shop,x,y,z\na,1,,5\nb,2,20,6\na,3,30,7\nb,4,40,8\n"


def test_by_gives_one_row_per_group_and_column(run_json):
    output = run_json("mean data.csv --by SHOP --columns x,y", INCOMPLETE + ",9,9,9\n")
    assert (output["shop"], output["columns"]) == (["a", "a", "b", "b"], ["x", "y", "x", "y"])
    assert (output["estimate"], output["n"]) == (approx([2, 30, 3, 30]), [2, 1, 2, 2])
    assert output["high"][1] is None
    assert "Excluded 1 row with no value in shop, first at row 6 of data.csv." in output["notes"]


def test_shrink_moves_single_row_group_toward_others(run_json, rng):
    rows = [f"g{i % 8},{value}" for i, value in enumerate(rng.normal(10, 2, 400))]
    output = run_json("mean data.csv --by g --shrink", "\n".join(["g,x", *rows, "lucky,14"]))
    assert (output["g"][-1], output["n"][-1], output["raw"][-1]) == ("lucky", 1, 14)
    assert 9.5 < output["estimate"][-1] < 13.5


def test_library_warnings_are_listed_in_notes(run_json, rng):
    rows = [f"g{i % 8},{value}" for i, value in enumerate(rng.normal(10, 2, 400))]
    output = run_json("mean data.csv --by g --shrink", "\n".join(["g,x", *rows, "typo,1e9"]))
    assert any("'typo'" in note for note in output["notes"])


def test_weights_and_method_give_balanced_premiums(run_json):
    text = "g,x,w\na,1,1\na,3,3\nb,10,2\nb,14,2\nc,5,1\nc,7,1\n"
    output = run_json("mean data.csv --by g --weights w --shrink --method buhlmann-straub", text)
    assert (output["raw"], output["exposure"]) == (approx([2.5, 12, 6]), [4, 4, 2])
    total = sum(a * b for a, b in zip(output["exposure"], output["estimate"], strict=True))
    assert total == approx(70)


@pytest.mark.parametrize("flags", ["", "--shrink"])
def test_outliers_are_listed_by_file_row(run_json, rng, flags):
    rows = [f"g{i % 4},{999999 if i == 8 else value}" for i, value in enumerate(rng.random(80))]
    output = run_json(f"mean data.csv --by g {flags}", "\n".join(["g,x", "g0,", *rows]))
    assert max(output["estimate"]) < 1
    assert "row 11 of data.csv" in " ".join(output["notes"])


def test_nested_keys_rows_by_parent_and_child(run_json, rng):
    rows = [f"d{i % 6 // 2},s{i % 6},{value}" for i, value in enumerate(rng.normal(size=60))]
    output = run_json("mean data.csv --by d --by s --nested", "\n".join(["d,s,x", *rows]))
    assert (output["d"][:3], output["s"][:3]) == (["d0", "d0", "d1"], ["s0", "s1", "s2"])
    assert output["prior"] == "nested"


def test_child_under_two_parents_names_file_row(run_failing):
    text = "d,s,x\na,p,1\na,p,\na,q,3\na,q,2\nb,p,4\n"
    message = run_failing("mean data.csv --by d,s --nested", text)
    assert "at row 6 of data.csv it is in 'b'. With --nested," in message
