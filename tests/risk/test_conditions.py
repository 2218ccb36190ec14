"""The numerical check of the conditions for minimaxity."""

import numpy as np
import pytest

import meanwise as mw


@pytest.mark.parametrize(
    ("a", "holds"), [(2.0, (True, True)), (0.5, (False, True)), (0.0, (False, False))]
)
def test_user_density_is_checked_numerically(a, holds):
    own = mw.ScaleMixture(lambda s: (a - 2) * np.log1p(s))

    actual = mw.risk.check_conditions(own, dim=5, future_variance=1.0)

    assert (actual.superharmonic, actual.sqrt_superharmonic) == holds
    assert "no proof" in repr(actual)
