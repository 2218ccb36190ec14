import numpy as np
import pytest

import meanwise as mw
from golden.snapshots import run_command

DISTANCES = [0.0, 2.0, 5.0]
DESIGN = np.random.default_rng(6).normal(size=(30, 5))

CASES = {
    "quadratic": lambda: mw.risk.quadratic(mw.Harmonic(), dim=8, distance=DISTANCES),
    "kl": lambda: mw.risk.kl(mw.Strawderman(), dim=8, distance=DISTANCES, future_variance=0.5),
    "kl_plug_in": lambda: mw.risk.kl_plug_in(dim=8, future_variance=0.5),
    "marginal": lambda: mw.risk.marginal(mw.Harmonic(), np.arange(5.0)),
    "conditions": lambda: mw.risk.check_conditions(mw.Strawderman(), dim=6),
    "regression_gain": lambda: mw.risk.regression_gain(
        DESIGN[:20], DESIGN[20:], np.zeros(5), rng=0
    ),
    "command": lambda: run_command("risk --dim 10 --distance 0,2,5"),
}


@pytest.mark.parametrize("case", CASES)
def test_output_matches_snapshot(case, assert_golden):
    assert_golden(CASES[case]())
