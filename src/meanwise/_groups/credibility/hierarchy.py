"""The parents of groups that are labeled by (parent, child) pairs."""

import numpy as np

from meanwise._data.factorize import factorize_labels, to_object_array
from meanwise._errors import InputError, MessagePart, Option, Parameter
from meanwise._groups.labels import GroupLayout
from meanwise._typing import IndexArray


class HierarchyError(InputError):
    """A child has two parents. `row_index` is the first row that gives it the second."""

    row_index: int = 0

    def format_parts(self, location: str) -> tuple[MessagePart, ...]:
        """Return the message's parts, with `location` in place of the row's index."""
        return self.args[0], location, *self.args[2:]


def find_parents(layout: GroupLayout, first_rows: IndexArray | None) -> IndexArray:
    """Return the index of each group's parent. Groups are sorted, so siblings are consecutive."""
    if len(layout.by) != 2 or first_rows is None:
        raise InputError(
            Option("nested", True),
            " needs two columns in ",
            Parameter("by"),
            f", the parent and then the child, but it has {len(layout.by)}.",
        )
    parents, children = layout.split_levels()
    codes = factorize_labels(to_object_array(children.tolist())).codes
    order = np.lexsort([first_rows, codes])
    repeats = np.flatnonzero(np.diff(codes[order]) == 0)
    if len(repeats):
        index = repeats[first_rows[order[repeats + 1]].argmin()]
        first, second = order[index : index + 2]
        parent_name, child_name = layout.by
        error = HierarchyError(
            f"{child_name} {children[first]!r} is in {parent_name} {parents[first]!r}, but at ",
            f"index {first_rows[second]}",
            f" it is in {parents[second]!r}. With ",
            Option("nested", True),
            f", each {child_name} has one {parent_name}. Correct the row, or give different ones "
            "different labels.",
        )
        error.row_index = int(first_rows[second])
        raise error
    return np.append(0, (parents[1:] != parents[:-1]).cumsum())
