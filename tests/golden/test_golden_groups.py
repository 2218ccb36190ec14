import numpy as np
import pytest

import meanwise as mw
from golden.snapshots import generate_frame, generate_rows, run_command


def compute_group_means(x, by):
    result = mw.group_means(x, by=by)
    return result, result.interval(0.9, simultaneous=True)


def compute_premiums(method):
    frame = generate_frame()
    means = mw.group_means(frame.spend, by=frame.group, weights=1 + np.arange(len(frame)) % 5)
    return means, means.shrink(method=method)


CASES = {
    "frame": lambda: compute_group_means(generate_frame(), "group"),
    "tall": lambda: compute_group_means(generate_rows(300_000, 4), np.arange(300_000) % 7),
    "many_groups": lambda: compute_group_means(generate_rows(2000), np.arange(2000) % 500),
    "shrink_skewed": lambda: mw.group_means(generate_frame(), by="group").shrink("spend"),
    "shrink_symmetric": lambda: mw.group_means(generate_frame(), by="group").shrink("score"),
    "shrink_harmonic": lambda: mw.group_means(generate_frame(), by="group").shrink(
        "spend", prior=mw.Harmonic()
    ),
    "weights": lambda: compute_premiums("auto"),
    "buhlmann_straub": lambda: compute_premiums("buhlmann-straub"),
    "nested": lambda: mw.group_means(
        generate_rows(600, 1), by=[np.arange(600) % 4, np.arange(600) % 12]
    ).shrink(nested=True),
    "command": lambda: run_command("mean examples/medical_spending.csv --by site"),
    "command_shrink": lambda: run_command(
        "mean examples/medical_spending.csv --by site --columns inpatient --shrink"
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_output_matches_snapshot(case, assert_golden):
    assert_golden(CASES[case]())
