"""The missing-value policy of every function that takes rows."""

from enum import StrEnum
from typing import NamedTuple

from meanwise._data.sources.base import RowSource
from meanwise._errors import InputError, MessagePart, MissingValueError, Option, Parameter
from meanwise._typing import RealArray
from meanwise._validation import validate_choice


class InvalidRows(NamedTuple):
    """The number of rows with one kind of missing value, and the index of the first."""

    row_count: int = 0
    first_index: int = 0

    @classmethod
    def from_indices(cls, indices: RealArray) -> "InvalidRows":
        """Summarize sorted row `indices`."""
        return cls(len(indices), int(indices[0])) if len(indices) else cls()

    def merge_rows(self, later: "InvalidRows", offset: int) -> "InvalidRows":
        if not later.row_count:
            return self
        first_index = self.first_index if self.row_count else offset + later.first_index
        return InvalidRows(self.row_count + later.row_count, first_index)


class RowCounts(NamedTuple):
    """All rows, the rows used, and three disjoint sets of omitted rows. The rest have weight 0."""

    row_count: int
    used_count: int
    non_finite: InvalidRows = InvalidRows()
    unlabeled: InvalidRows = InvalidRows()
    unweighted: InvalidRows = InvalidRows()

    @property
    def omitted_count(self) -> int:
        return self.non_finite.row_count + self.unlabeled.row_count + self.unweighted.row_count

    def merge_counts(self, later: "RowCounts") -> "RowCounts":
        return RowCounts(
            self.row_count + later.row_count,
            self.used_count + later.used_count,
            self.non_finite.merge_rows(later.non_finite, self.row_count),
            self.unlabeled.merge_rows(later.unlabeled, self.row_count),
            self.unweighted.merge_rows(later.unweighted, self.row_count),
        )


class MissingPolicy(StrEnum):
    """Whether a row with NaN, infinity, a null, no label or no weight is an error or is omitted."""

    RAISE = "raise"
    OMIT = "omit"

    def validate_counts(self, counts: RowCounts, source: RowSource) -> None:
        """Raise `MissingValueError` if rows of `source` were omitted and this policy forbids it."""
        if self is MissingPolicy.OMIT or not counts.omitted_count:
            return
        causes: list[tuple[InvalidRows, MessagePart, str]] = [
            (counts.non_finite, source.name, "has NaN or infinity"),
            (counts.unlabeled, Parameter("by"), "has no label"),
            (counts.unweighted, Parameter("weights"), "has NaN"),
        ]
        rows, subject, problem = next(cause for cause in causes if cause[0].row_count)
        raise MissingValueError(
            subject,
            f" {problem} in {rows.row_count:,} of its rows, first at "
            f"{source.format_row_location(rows.first_index)}. To exclude those rows, pass ",
            Option("nan_policy", "omit"),
            ".",
        )


_POLICIES = {policy.value: policy for policy in MissingPolicy}


def validate_nan_policy(nan_policy: object) -> MissingPolicy:
    return _POLICIES[validate_choice("nan_policy", nan_policy, _POLICIES)]


def validate_used_rows(counts: RowCounts, name: str = "x") -> None:
    """Raise an error if every row was omitted or has weight 0."""
    if not counts.used_count:
        cause = "a missing value, an infinity or no label" if counts.omitted_count else "weight 0"
        raise InputError(
            f"No rows of {name} are left, as every row has {cause}. Pass at least one complete "
            "row with a weight above 0."
        )
