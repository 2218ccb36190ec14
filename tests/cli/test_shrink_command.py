import math

import pytest
from pytest import approx  # noqa: PT013

import meanwise as mw

UNITS = "id,city,rate,se\n" + "".join(f"{i},c{i},{2 * i + 1},2\n" for i in range(5))


def test_shrink_under_the_uniform_prior_gives_normal_intervals(run_json):
    line = "shrink data.csv --estimate Rate --se SE --prior uniform --forecast --ranks"
    output = run_json(line, UNITS + "5,c5,NA,1\n")
    assert output["unit"] == ["c0", "c1", "c2", "c3", "c4"]
    assert output["high"][0] == approx(1 + 1.959964 * 2)
    assert output["next_high"][0] == approx(1 + 1.959964 * math.sqrt(8))
    assert (output["rank_low"][4], output["rank_high"][0]) == (1, 5)
    assert any("first at row 7" in note for note in output["notes"])


def test_shrink_moves_toward_its_target(run_json):
    line = "shrink data.csv --estimate rate --se se"
    estimate = run_json(line, UNITS)["estimate"]
    assert 1 < estimate[0] < 5
    assert estimate[2] == approx(5)
    assert run_json(f"{line} --toward 0")["estimate"][2] < 5
    assert run_json(f"{line} --covariates id")["estimate"] == approx([1, 3, 5, 7, 9])
    assert run_json(f"{line} --name id")["unit"] == list("01234")


def test_shrink_toward_a_text_covariate_keeps_the_mean_of_each_label(run_json):
    data = "region,x,se\n" + "".join(
        f"{'ns'[i % 2]},{100 * (i % 2) + i // 2},2\n" for i in range(10)
    )

    estimate = run_json("shrink data.csv --estimate x --se se --covariates region", data)[
        "estimate"
    ]

    assert estimate[4:6] == approx([2, 102])


COUNTS = "shop,orders,visits\na,3,3\nb,15,50\nc,NA,9\nd,24,60\ne,0,4\n"


@pytest.mark.parametrize(
    ("flags", "estimator"),
    [
        ("--successes orders --trials visits", mw.shrink_proportions),
        ("--events orders --exposure visits", mw.shrink_rates),
    ],
)
def test_shrink_of_counts_equals_the_library(run_json, flags, estimator):
    expected = estimator([3, 15, 24, 0], [3, 50, 60, 4])

    output = run_json(f"shrink data.csv {flags} --forecast --top 1", COUNTS)

    assert output["unit"] == list("abde")
    assert output["estimate"] == approx(expected.estimate)
    assert output["next_high"] == approx(expected.predict_counts([3, 50, 60, 4]).interval().high)
    assert sum(output["prob_top"]) == approx(1)


def test_shrink_fits_a_mixture_by_default_and_names_the_flag_with_a_proof(run_json):
    data = "x,se\n" + "".join(f"{9 * (i < 3) + math.sin(i)},1\n" for i in range(40))
    line = "shrink data.csv --estimate x --se se"

    default, harmonic = run_json(line, data), run_json(f"{line} --prior harmonic")

    assert (default["mixture_weight"], harmonic["mixture_weight"]) == (1, 0)
    assert any("--prior harmonic" in note for note in default["notes"])
    assert harmonic["guarantee"] == "guaranteed"


def test_risk_matches_limits_at_zero_and_large_distance(run_json):
    output = run_json("risk --dim 10 --distance 0,1e6")
    assert output["quadratic"] == approx([2, 10])
    assert output["kl"] == approx([math.log(2), 5 * math.log(2)])


@pytest.mark.parametrize(
    ("line", "data", "message"),
    [
        (
            "shrink data.csv --estimate rate --se se",
            UNITS + "5,c,1,-2\n",
            "has -2 at row 7 of data.csv",
        ),
        (
            "shrink data.csv --successes orders --trials visits",
            COUNTS + "f,7,5\n",
            "--successes must be at most --trials, but it is 7 at row 7",
        ),
        ("shrink data.csv --events orders --exposure visits", COUNTS + "f,1,-5\n", "-5 at row 7"),
        ("risk --dim 2", None, "--prior uniform"),
    ],
)
def test_invalid_input_error_names_flag(run_failing, line, data, message):
    assert message in run_failing(line, data)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--trials visits", "exactly one pair"),
        ("--exposure visits --toward 0", "--toward applies only"),
    ],
)
def test_shrink_rejects_flags_of_another_likelihood(run_failing, flags, message):
    assert message in run_failing(f"shrink data.csv --events orders {flags}", COUNTS, status=2)
