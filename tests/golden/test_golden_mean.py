import numpy as np
import pytest
from scipy import sparse

import meanwise as mw
from golden.snapshots import generate_frame, generate_rows, run_command


def compute_mean(x, **options):
    result = mw.mean(x, **options)
    return result, result.interval(0.9), result.interval(simultaneous=True)


def accumulate_batches():
    accumulator = mw.MeanAccumulator()
    for batch in np.split(generate_rows(20_000, 3), 10):
        accumulator.update(batch)
    return accumulator.result()


def generate_rows_with_nan():
    rows = generate_rows(500, 2)
    rows[::50, 1] = np.nan
    return rows


def generate_rows_with_codes():
    rows = generate_rows(20_000, 2)
    rows[::1000, 1] = 999_999
    return rows


def accumulate_with_moments():
    return mw.MeanAccumulator(moments=mw.Moments(40.0)).update(generate_rows(5000, 2)).result()


CASES = {
    "vector": lambda: compute_mean(generate_rows(1000)),
    "few_rows": lambda: compute_mean(generate_rows(9, 2)),
    "tall": lambda: compute_mean(generate_rows(300_000, 4)),
    "fortran": lambda: compute_mean(np.asfortranarray(generate_rows(20_000, 5))),
    "wide": lambda: compute_mean(generate_rows(40, 3000)),
    "weighted": lambda: compute_mean(
        generate_rows(20_000, 3), weights=generate_rows(20_000, seed=2)
    ),
    "frame": lambda: compute_mean(generate_frame().drop(columns="group")),
    "sparse": lambda: compute_mean(sparse.csr_array(np.floor(generate_rows(2000, 6)))),
    "omit": lambda: compute_mean(generate_rows_with_nan(), nan_policy="omit"),
    "proved": lambda: mw.mean(generate_rows(5000, 2), moments=mw.Moments(40.0), rng=0),
    "outliers": lambda: compute_mean(generate_rows_with_codes()),
    "anytime": accumulate_with_moments,
    "accumulator": accumulate_batches,
    "clipped": lambda: mw.clipped_mean(generate_rows(1000, 3), threshold=4.0, center=0.5),
    "command": lambda: run_command("mean examples/medical_spending.csv"),
}


@pytest.mark.parametrize("case", CASES)
def test_output_matches_snapshot(case, assert_golden):
    assert_golden(CASES[case]())
