"""The screen before the gap rule passes every column with outliers, and few others."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import meanwise as mw
from meanwise._groups import outliers
from meanwise._groups.gap_screen import tabulate_exponents
from meanwise._groups.sketch import Sketch, bin_sketches


def generate_column(rng, groups):
    """Return values of which a few lie about 30 times as far out as the others."""
    size, group_count = len(groups), groups.max() + 1
    values = rng.choice([rng.uniform(-1, 1, size), rng.lognormal(size=size), rng.poisson(1, size)])
    values *= rng.random(size) < rng.choice([0.1, 0.4, 1, 1])
    rows = rng.choice(size, rng.choice([1, 3, 5, size // 8]))
    is_code = rng.random() < 0.4
    values[rows] = abs(values).max() * rng.uniform(25, 45, 1 if is_code else len(rows))
    if not is_code:
        values *= rng.lognormal(0, rng.choice([0, 2]), group_count)[groups]
    return values * 2 ** rng.uniform(-3, 3)


@pytest.mark.parametrize("is_binned", [False, True])
def test_screen_passes_every_column_with_outliers(rng, is_binned):
    outlier_count = 0
    for group_count in (1, 2, 5, 12, 40):
        groups = np.append(np.arange(group_count), rng.zipf(1.5, 200) % group_count)
        sketches = {j: Sketch(groups, generate_column(rng, groups)) for j in range(30)}
        sketches = [*(bin_sketches(sketches, group_count) if is_binned else sketches).values()]
        has_outliers = [outliers._find_limits(s, group_count) is not None for s in sketches]
        outlier_count += sum(has_outliers)

        assert outliers._screen_sketches(sketches, group_count)[has_outliers].all()
    assert outlier_count > 30


@pytest.mark.parametrize("is_binned", [False, True])
def test_exponent_table_of_kernel_matches_numpy(rng, monkeypatch, is_binned):
    groups = rng.integers(300, size=20_000)
    sketch = Sketch(groups, rng.standard_t(2, len(groups)).round(2))
    sketch = bin_sketches({0: sketch}, 300)[0] if is_binned else sketch
    centers, tables = rng.normal(size=300).round(2) * (1 + 2e-16), []
    for kernels in ("never", "always"):
        monkeypatch.setenv("MEANWISE_KERNELS", kernels)
        tables.append(tabulate_exponents(sketch, centers))

    assert_array_equal(tables[0][0], tables[1][0])
    assert_array_equal(tables[0][0].sum(axis=1), np.bincount(groups))
    assert tables[0][1] == tables[1][1] == -7  # The smallest distance is 0.01.


def test_screen_rejects_heavy_tails_without_gaps(rng):
    groups = np.arange(5000) % 10
    columns = rng.lognormal(0, 1.5, (3, 5000))
    columns[1] *= 3.0**groups
    columns[2] *= rng.random(5000) < 0.2
    assert not outliers._screen_sketches([Sketch(groups, x) for x in columns], 10).any()


@pytest.mark.parametrize("outlier", [1e6, 1e300])
def test_outlier_is_found_in_its_own_column_only(rng, outlier):
    values = rng.lognormal(size=(400, 5)) * [1e-310, 1, 1, 1e-9, 1e9]
    values[7, 2] = outlier
    result = mw.group_means(values, by=np.arange(400) % 20)
    assert_array_equal(result.outlier_rows, [7])
    assert_array_equal(np.flatnonzero(result._fit.outlier_counts.any(axis=0)), [2])
