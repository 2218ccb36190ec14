import pytest

import meanwise as mw
from golden.snapshots import generate_frame, generate_rows, run_command


def compare_samples(treatment, control, **options):
    result = mw.compare(treatment, control, **options)
    return result, result.interval(0.9), result.relative_interval()


CASES = {
    "vector": lambda: compare_samples(1.1 * generate_rows(3000), generate_rows(3000, seed=1)),
    "unequal_arms": lambda: compare_samples(
        generate_rows(300, 3), generate_rows(9000, 3, seed=1), correction="bh"
    ),
    "arms": lambda: mw.compare_arms(generate_frame(group_count=3), by="group", control="g01"),
    "design": lambda: mw.compare(
        1.1 * generate_rows(2000, 4),
        generate_rows(2000, 4, seed=1),
        ratios={"ratio": (1, 2)},
        covariates=3,
        cap_quantile={0: 0.99},
        planned_units=5000,
    ),
    "plan": lambda: mw.plan_experiment(generate_rows(3000), effect=-0.1, allocation=(1, 4)),
    "command": lambda: run_command(
        "compare examples/medical_spending.csv --by coinsurance --control free --columns outpatient"
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_output_matches_snapshot(case, assert_golden):
    assert_golden(CASES[case]())
