"""Tables of groups by metrics, in the container and with the labels that the input had."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from meanwise._data.factorize import to_object_array
from meanwise._data.labels import Labels
from meanwise._errors import InputError, Parameter, format_list
from meanwise._typing import LabelArray, RealArray


@dataclass(frozen=True, eq=False)
class GroupLayout:
    """The labels of arrays of shape (groups, metrics). Wrapped arrays are copies.

    Attributes
    ----------
    metrics : Labels
    column_count : int
        The number of metrics.
    groups : ndarray, optional
        Their labels. Without any there is one group, whose axis is omitted.
    by : tuple of str
        The names of the grouping columns. With several, each label is a tuple.
    """

    metrics: Labels
    column_count: int
    groups: LabelArray | None = None
    by: tuple[str, ...] = ("group",)

    def wrap_values(self, values: RealArray) -> Any:
        """Return a table in the input's container. Counts stay in main memory, as integers."""
        metrics = self.metrics
        if values.dtype.kind != "f":
            metrics, values = replace(metrics, array_prototype=None), np.asarray(values)
        if self.groups is None:
            return metrics.wrap_values(values[0])
        if metrics.library == "pandas" and metrics.shape == ():
            return self.wrap_group_values(values[:, 0], metrics.names and metrics.names[0])
        if metrics.library == "pandas":
            import pandas as pd

            columns = None if metrics.names is None else pd.Index(metrics.names).view()
            return pd.DataFrame(
                np.copy(values), index=self.index.view(), columns=columns, copy=False
            )
        shape = (self.column_count,) if metrics.shape is None else metrics.shape
        return replace(metrics, shape=(len(values), *shape)).wrap_values(values)

    def wrap_group_values(self, values: RealArray, name: Hashable = None) -> Any:
        """Return one value per group, in the input's container."""
        if self.groups is None:
            return values[0].item()
        if self.metrics.library != "pandas":
            return values.copy()
        import pandas as pd

        return pd.Series(values.copy(), index=self.index.view(), name=name, copy=False)

    def get_metric_names(self) -> list[Hashable]:
        names = self.metrics.names
        return list(range(self.column_count) if names is None else names)

    def get_metric_index(self, column: Hashable) -> int:
        """Return the index of a metric, given its name, or its index if metrics have no names."""
        names = self.get_metric_names()
        if column not in names:
            listed = format_list([repr(name) for name in names[:12]], total=len(names))
            raise InputError(
                Parameter("column"),
                f" is {column!r}, but the metrics are {listed}. Pass one of them.",
            )
        return names.index(column)

    def build_keys(self, reserved: Collection[str] = ()) -> dict[str, LabelArray]:
        """Return the key columns of the flattened table, whose other columns are `reserved`."""
        names = to_object_array(self.get_metric_names())
        if self.groups is None:
            return {"column": names}
        keys = {
            f"{by}_label" if by == "column" or by in reserved else by: labels.repeat(len(names))
            for by, labels in zip(self.by, self.split_levels(), strict=True)
        }
        if self.metrics.shape != ():
            keys["column"] = np.tile(names, len(self.groups))
        return keys

    def split_levels(self) -> list[LabelArray]:
        """Return the groups' labels in each grouping column."""
        assert self.groups is not None
        if len(self.by) == 1:
            return [self.groups]
        return [to_object_array(level) for level in zip(*self.groups, strict=True)]

    def format_metric_name(self, index: int) -> str:
        name = self.get_metric_names()[index]
        if self.metrics.names is not None and name is not None:
            return str(name)
        return "mean" if self.column_count == 1 else f"column {index}"

    def format_group_names(self) -> list[str]:
        return [", ".join(map(str, labels)) for labels in zip(*self.split_levels(), strict=True)]

    @cached_property
    def index(self) -> Any:
        """The pandas index of the groups. It is built once, as that is slow for text labels."""
        import pandas as pd

        if len(self.by) > 1:
            return pd.MultiIndex.from_arrays([*map(list, self.split_levels())], names=self.by)
        return pd.Index(self.groups, name=self.by[0], tupleize_cols=False)
