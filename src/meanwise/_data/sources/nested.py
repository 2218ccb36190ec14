"""A sequence of equally structured trees as rows, and the labels that restore the structure."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, overload

import numpy as np

from meanwise._data.arrays import to_real_array
from meanwise._data.blocks import BFloat16Array, Matrix, NestedRows
from meanwise._data.host import is_device_type, to_host
from meanwise._data.labels import Labels
from meanwise._data.sources.base import RowColumns, RowValues, is_name
from meanwise._data.sources.memory import MemorySource
from meanwise._data.trees import Leaf, Tree, flatten_trees, replace_leaves
from meanwise._errors import InputError, InputTypeError, Parameter
from meanwise._typing import RealArray


class LeafLayout(NamedTuple):
    """A leaf's path and shape, an empty array or number of its type, and its first column."""

    path: str
    shape: tuple[int, ...]
    prototype: Leaf
    start: int

    @property
    def columns(self) -> slice:
        return slice(self.start, self.start + math.prod(self.shape))


class ColumnNames(Sequence[str]):
    """The name of every column, such as ``['dense'][0][3, 1]``, formatted on demand."""

    def __init__(self, leaves: Sequence[LeafLayout]) -> None:
        self._leaves = leaves

    def __len__(self) -> int:
        return self._leaves[-1].columns.stop

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        if isinstance(column := range(len(self))[index], range):
            return [self[each] for each in column]
        leaf = self._leaves[bisect_right(self._leaves, column, key=lambda each: each.start) - 1]
        element = [int(k) for k in np.unravel_index(column - leaf.start, leaf.shape)]
        return f"{leaf.path}{element or ''}"


@dataclass(frozen=True, slots=True, eq=False)
class TreeLabels(Labels):
    """Labels whose container is a tree. `structure` has a `LeafLayout` index for each leaf."""

    structure: Tree = None
    leaves: Sequence[LeafLayout] = ()

    def wrap_values(self, values: RealArray) -> Tree:
        """Return `values` as a tree of floats, in single precision where a leaf is narrower."""
        return self._build_tree(values, keeps_dtype=False)

    def wrap_estimate(self, values: RealArray) -> Tree:
        """Return `values` as a tree with the dtype of each leaf. Integers are rounded."""
        return self._build_tree(values, keeps_dtype=True)

    def _build_tree(self, values: RealArray, *, keeps_dtype: bool) -> Tree:
        def build_leaf(index: int) -> Leaf:
            leaf = self.leaves[index]
            part = values[leaf.columns].reshape(leaf.shape)
            return _convert_to_prototype(part, leaf.prototype, keeps_dtype=keeps_dtype)

        return replace_leaves(self.structure, build_leaf)


def open_nested_source(name: str, trees: Iterable[Tree], weights: RowValues) -> MemorySource:
    """Return a source with one row per tree. Contiguous leaves are not copied."""
    if isinstance(trees, Mapping | str) or not isinstance(trees, Iterable):
        raise InputTypeError(
            Parameter(name),
            f" is a {type(trees).__name__}. Pass a list with one tree per client, such as "
            "[state_dict_1, state_dict_2].",
        )
    if is_name(weights):
        raise InputTypeError(Parameter("weights"), f" is {weights!r}. Pass one number per tree.")
    if not (trees := list(trees)):
        raise InputError(Parameter(name), " is empty. Pass at least one tree.")
    layouts, vectors, start = [], [], 0
    for path, leaves in flatten_trees(name, trees):
        shapes = [tuple(getattr(leaf, "shape", ())) for leaf in leaves]
        shape = shapes[0]
        for index, leaf_shape in enumerate(shapes):
            if leaf_shape != shape:
                raise InputError(
                    f"{name}[{index}]{path} has shape {leaf_shape}, but {name}[0]{path} "
                    f"has shape {shape}. Give every tree the same shapes."
                )
        layouts.append(LeafLayout(path, shape, _build_prototype(leaves), start))
        start += math.prod(shape)
        if math.prod(shape):
            vectors.append([_flatten_leaf(f"{name}[{k}]{path}", x) for k, x in enumerate(leaves)])
    if not vectors:
        raise InputError(Parameter(name), " holds no numbers. Pass trees with at least one array.")
    indices = iter(range(len(layouts)))
    structure = replace_leaves(trees[0], lambda _: next(indices))
    labels = TreeLabels(ColumnNames(layouts), structure=structure, leaves=layouts)
    values = NestedRows.from_leaves(_gather_on_one_device(vectors))
    return MemorySource(RowColumns(weights).build_block(values, name), labels, name)


def _flatten_leaf(location: str, leaf: Leaf) -> Matrix:
    """Return `leaf` as a vector: a view in main memory if it is there, else on its device."""
    if is_device_type(type(leaf)):
        from meanwise._data import devices

        leaf = devices.validate_real_tensor(location, leaf)
        if (view := devices.find_host_view(leaf)) is None:
            if hasattr(leaf, "ravel"):  # The standard has no such method, but it is the fastest.
                return leaf.ravel()
            return devices.compat.array_namespace(leaf).reshape(leaf, (-1,))
        if isinstance(view, BFloat16Array):
            return BFloat16Array(view.bits.reshape(-1))
        leaf = view
    vector = to_real_array(location, leaf).reshape(-1)
    return BFloat16Array(vector.view(np.uint16)) if vector.dtype.kind == "V" else vector


def _gather_on_one_device(leaves: list[list[Matrix]]) -> list[list[Matrix]]:
    """Return `leaves` with the vectors of each leaf on one device: main memory, if they differ."""

    def gather_vectors(vectors: list[Matrix]) -> list[Matrix]:
        locations = [(type(vector), getattr(vector, "device", None)) for vector in vectors]
        is_shared = locations.count(locations[0]) == len(locations)
        return vectors if is_shared else [*map(to_host, vectors)]

    return [*map(gather_vectors, leaves)]


def _build_prototype(leaves: Sequence[Leaf]) -> Leaf:
    """Return a number or an empty array with the type of most of `leaves`.

    A majority decides, so that one corrupt tree cannot turn a float estimate into integers.
    """
    types = [(type(x), getattr(x, "dtype", None)) for x in leaves]
    leaf = leaves[types.index(max(dict.fromkeys(types), key=types.count))]
    if not is_device_type(type(leaf)):
        return leaf if np.isscalar(leaf) else np.empty(0, np.asarray(leaf).dtype)
    from array_api_compat import array_namespace, device

    return array_namespace(leaf).empty(0, dtype=leaf.dtype, device=device(leaf))


def _convert_to_prototype(values: RealArray, prototype: Leaf, *, keeps_dtype: bool) -> Leaf:
    xp: Any = np
    if is_device_type(type(prototype)):
        from meanwise._data import devices

        xp = devices.compat.array_namespace(prototype)
    dtype = prototype.dtype if hasattr(prototype, "dtype") else np.asarray(prototype).dtype
    if not keeps_dtype:
        dtype = xp.float64 if dtype == xp.float64 else xp.float32
    elif "bool" in str(dtype):
        values = values > 0.5
    elif "int" in str(dtype):
        limits = xp.iinfo(dtype)
        values = np.rint(values).clip(limits.min, np.nextafter(float(limits.max + 1), 0))
    if xp is not np:
        return devices.upload_result(values, prototype, dtype)
    with np.errstate(over="ignore"):
        leaf = np.array(values).astype(dtype, copy=False)
    if np.isscalar(prototype):
        return leaf[()] if isinstance(prototype, np.generic) else leaf.item()
    return leaf
