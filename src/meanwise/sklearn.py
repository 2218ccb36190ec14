"""scikit-learn estimators. They need the `sklearn` extra."""

from meanwise._validation import import_extra

import_extra("sklearn", "sklearn")

from meanwise._groups.target_encoding import ShrinkageTargetEncoder  # noqa: E402
from meanwise._regression.regressor import ShrinkageRegressor  # noqa: E402

__all__ = ["ShrinkageRegressor", "ShrinkageTargetEncoder"]
