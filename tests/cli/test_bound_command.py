import pytest
from pytest import approx  # noqa: PT013


def test_bound_computes_radius_and_row_count(run_json):
    output = run_json("bound --total-variance 4 --delta 0.25 --n 4 --radius 0.125")
    # With so large a delta the radius is Chebyshev's, sqrt(4 / (n * 0.25)).
    assert (output["n"], output["radius"]) == ([4, 1024], approx([2, 0.125]))


@pytest.mark.parametrize(
    ("line", "data", "message"),
    [
        ("bound --total-variance 1 --n 0.5", None, "--n must be a whole number"),
    ],
)
def test_invalid_input_error_names_flag(run_failing, line, data, message):
    assert message in run_failing(line, data)


def test_bound_accepts_norm_moment(run_json):
    output = run_json("bound --moment-order 1.5 --moment-bound 4 --delta 0.125 --n 64")

    # Markov's inequality, with E |mean - m|^1.5 <= 2 * 4 / sqrt(64) = 1.
    assert output["chebyshev_radius"] == approx([4])
    assert output["radius"][0] <= 4 + 1e-9


def test_radius_is_smaller_for_one_column_and_larger_for_anytime(run_json):
    single, default, anytime = (
        run_json(f"bound --total-variance 1 --n 10000 --delta 1e-4 {flags}")["radius"][0]
        for flags in ("--n-columns 1", "", "--anytime")
    )

    assert single < default < anytime


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("", 2, "Give --total-variance"),
        ("--moment-order 1.5", 2, "must be given together"),
        ("--max-variance 1", 2, "requires --total-variance"),
        ("--moment-order 1.5 --moment-bound 1 --total-variance 1", 2, "not both"),
        ("--moment-order 3 --moment-bound 1", 1, "--moment-order must be above 1"),
    ],
)
def test_invalid_moment_options_are_rejected(run_failing, flags, status, message):
    assert message in run_failing(f"bound --n 9 {flags}", status=status)
