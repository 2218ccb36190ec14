"""The report of `bounds.catoni_giulini`."""

import numpy as np

from meanwise._errors import Note, Option
from meanwise._report.report import Report


def build_proposition_report(
    *, n: int, delta: float, mean_norm: float, **quantities: float
) -> Report:
    """Return a table of `quantities`, with the conditions under which the radius is proved."""
    radius, threshold = quantities["radius"], quantities["threshold"]
    return Report(
        title=f"Catoni-Giulini bound for {n:,} rows",
        keys={"quantity": list(quantities)},
        table={"value": np.array(list(quantities.values()))},
        facts={"n": n, "delta": delta, "mean_norm": mean_norm},
        summary=(
            f"clipped_mean at threshold {threshold:.6g} has an error of at most {radius:.6g}.",
        ),
        notes=(
            Note(
                "proved",
                "Proved under the stated moments and if the mean is within ",
                Option("mean_norm", mean_norm),
                " of the clipping center.",
            ),
            Note("failure_probability", f"The bound fails with probability at most {delta:g}."),
        ),
        method=(
            "Proposition 2.1 of Catoni and Giulini (2017). Each row is clipped to the threshold "
            "around a fixed center. The radius bounds the Euclidean error of the clipped rows' "
            "mean, and is the sum of two deviation terms and two bias terms.",
        ),
        assumptions=(
            "The rows are independent draws from one distribution.",
            "The moment bounds hold, and were not estimated from these rows.",
            f"The true mean is within {mean_norm:g} of the clipping center.",
        ),
    )
