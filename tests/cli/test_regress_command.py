import pytest
from pytest import approx  # noqa: PT013

UNITS = "id,city,rate,se\n" + "".join(f"{i},c{i},{2 * i + 1},2\n" for i in range(5))
LINE = "x,y\n1,2\n2,3\n3,7\n4,8\n5,9\n6,13\n"


def test_regress_predicts_with_students_interval(run_json, directory):
    (directory / "new.csv").write_text("name;X\nfar;8,0\n")
    output = run_json("regress data.csv --target Y --predict new.csv", LINE)
    assert output["name"] == ["far"]
    assert [output[key][0] for key in ("mean", "low", "high")] == approx(
        [16.514286, 12.404565, 20.624006]
    )


def test_regress_encodes_repeated_labels_and_excludes_unique_ones(run_json):
    rows = [f"p{i},{'ab'[i % 2]},{i},{3 + 2 * i + 5 * (i % 2)}\n" for i in range(8)]
    output = run_json("regress data.csv --target y", "who,kind,x,y\n" + "".join(rows))
    assert output["term"] == ["(intercept)", "kind=a", "kind=b", "x"]
    assert output["coef"] == approx([5.5, -2.5, 2.5, 2])
    assert "who (8 different labels" in output["notes"][1]


def test_regress_can_match_its_metric_to_the_new_rows(run_json, rng):
    rows = [",".join(map(str, row)) for row in rng.normal(size=(20, 6))]
    line = "regress data.csv --target y --predict data.csv --metric matched --sigma 1"
    output = run_json(line, "\n".join(["y,a,b,c,d,e", *rows]))
    assert (output["guarantee"], len(output["observed"])) == ("guaranteed", 20)


def test_unseen_label_gets_wider_interval(run_json, directory):
    (directory / "new.csv").write_text("k,x\n1,1\n3,1\n")
    data = "k,x,y\n1,1,1\n1,2,3\n1,3,3\n2,3,12\n2,5,17\n2,4,13\n"
    output = run_json("regress data.csv --target y --categorical k --predict new.csv", data)
    assert output["sd"][1] > 2 * output["sd"][0]


def test_outlier_is_located_in_file_and_flags_keep_it(run_command, run_json, rng):
    rows = [f"{i},{9999 if i == 20 else i + rng.normal()}\n" for i in range(40)]
    line = "regress data.csv --target y --missing drop-rows"
    output = run_json(line, "x,y\n,3\n" + "".join(rows))
    assert (output["n_outliers"], output["coef"][1]) == (1, approx(1, abs=0.05))
    assert "row 23 of data.csv" in run_command(f"{line} --predict data.csv").output
    assert run_json(f"{line} --contamination 0")["n_outliers"] == 0
    assert run_json(f"{line} --noise normal")["noise"] == "normal"


def test_identifier_labels_predictions_and_is_not_predictor(run_json):
    data = "x,house_id,y\n1,70,2\n2,31,5\n3,55,5\n4,12,9\n5,90,9\n"
    assert run_json("regress data.csv --target y", data)["term"] == ["(intercept)", "x"]
    predicted = run_json("regress data.csv --target y --predict data.csv")
    assert predicted["house_id"] == ["70", "31", "55", "12", "90"]


@pytest.mark.parametrize(
    ("line", "data", "message"),
    [
        ("regress data.csv --target y", LINE + ",4\n", "pass --missing drop-rows"),
        ("regress data.csv --target y", "y\n1\n2\n", "no column to predict 'y' from"),
        ("regress data.csv --target city", UNITS, "--target needs numbers, but column 'city'"),
    ],
)
def test_invalid_input_error_names_flag(run_failing, line, data, message):
    assert message in run_failing(line, data)
