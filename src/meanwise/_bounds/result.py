"""The result of `bounds.catoni_giulini`."""

from dataclasses import asdict, dataclass

from meanwise._bounds.text import build_proposition_report
from meanwise._report.report import Report, Result


@dataclass(frozen=True, slots=True, kw_only=True, eq=False, repr=False)
class CatoniGiulini(Result):
    """The threshold and the radius of Proposition 2.1.

    Attributes
    ----------
    radius : float
        Bound on the Euclidean error, the sum of the four terms. It is proved only if the true
        mean is within `mean_norm` of the clipping center.
    threshold : float
        The `threshold` argument for `clipped_mean`: the paper's 1 / lambda.
    a, b : float
        The paper's constants, which tend to 1 with mu.
    direction_term, trace_term : float
        ``sqrt(2 a v log(1/delta) / n)`` and ``sqrt(b T / n)``.
    clipping_term, offset_term : float
        The minima over p of ``C_p / n^(p/2)`` and ``C'_p / n^(p/2)``.
    n : int
    delta : float
    mean_norm : float
        The assumed bound on the distance from the clipping center to the true mean.
    """

    radius: float
    threshold: float
    a: float
    b: float
    direction_term: float
    trace_term: float
    clipping_term: float
    offset_term: float
    n: int
    delta: float
    mean_norm: float

    def build_report(self) -> Report:
        return build_proposition_report(**asdict(self))
