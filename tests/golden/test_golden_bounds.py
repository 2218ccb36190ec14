import pytest

import meanwise as mw
from golden.snapshots import run_command

MOMENTS = mw.Moments(100.0, 1.0)

CASES = {
    "radius": lambda: [mw.bounds.radius(n, MOMENTS, delta=0.01) for n in (100, 100_000)],
    "anytime": lambda: mw.bounds.radius(1000, MOMENTS, n_columns=1, anytime=True),
    "norm_moment": lambda: mw.bounds.radius(1000, mw.NormMoment(1.5, 1.0)),
    "sample_size": lambda: mw.bounds.sample_size(0.05, MOMENTS),
    "catoni_giulini": lambda: mw.bounds.catoni_giulini(10_000, MOMENTS, mean_norm=1.0),
    "g1_g2": lambda: (mw.bounds.g1(0.25), mw.bounds.g2(0.25)),
    "command": lambda: run_command("bound --total-variance 100 --max-variance 1 --n 1000"),
}


@pytest.mark.parametrize("case", CASES)
def test_output_matches_snapshot(case, assert_golden):
    assert_golden(CASES[case]())
