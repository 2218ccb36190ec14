"""Flattening and rebuilding of nested containers: state dicts, lists of arrays and pytrees."""

import copy
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping, MutableMapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

from meanwise._errors import InputError, InputTypeError, format_list

# An array or a number, or a dict, list, tuple or registered JAX node of trees.
type Tree = Any
type Leaf = Any


class _Node(NamedTuple):
    """One container: its kind, its children by key, and a function that replaces the children."""

    kind: str
    children: Mapping[Hashable, Tree]
    rebuild: Callable[[list[Tree]], Tree]


def flatten_trees(
    name: str, trees: Sequence[Tree], path: str = ""
) -> Iterator[tuple[str, Sequence[Leaf]]]:
    """Yield each leaf's path, such as ``['dense'][0]``, and that leaf of every tree.

    Mappings are matched by key, in the order of the first tree.
    """
    if all(map(_is_leaf, trees)):
        yield path, trees
        return
    nodes = [_split_node(tree, f"{name}[{index}]{path}") for index, tree in enumerate(trees)]
    first = nodes[0]
    for index, node in enumerate(nodes):
        _validate_node(f"{name}[{index}]{path}", node, f"{name}[0]{path}", first)
    for key in first.children if first else ():
        children = [node.children[key] for node in nodes if node]
        yield from flatten_trees(name, children, f"{path}[{key!r}]")


def replace_leaves(tree: Tree, function: Callable[[Leaf], Leaf]) -> Tree:
    """Return a copy of `tree` with `function` of each leaf, in the order of `flatten_trees`."""
    if (node := _split_node(tree, "")) is None:
        return function(tree)
    return node.rebuild([replace_leaves(child, function) for child in node.children.values()])


def _is_leaf(tree: Tree) -> bool:
    return (hasattr(tree, "dtype") and hasattr(tree, "shape")) or isinstance(tree, Real)


def _split_node(tree: Tree, location: str) -> _Node | None:
    """Return the children of `tree`, or None if it is a leaf."""
    if _is_leaf(tree):
        return None
    if tree is None:
        return _Node("None", {}, lambda _: None)
    if isinstance(tree, Mapping):
        return _Node("a mapping", tree, lambda children: _rebuild_mapping(tree, children))
    if isinstance(tree, list | tuple):
        rebuild = getattr(tree, "_make", type(tree))
        return _Node("a sequence", dict(enumerate(tree)), rebuild)
    if jax := sys.modules.get("jax"):
        children, structure = jax.tree.flatten(tree, is_leaf=lambda child: child is not tree)
        if not jax.tree_util.treedef_is_leaf(structure) or not children:
            kind = f"a {type(tree).__name__}"
            return _Node(kind, dict(enumerate(children)), structure.unflatten)
    if hasattr(tree, "state_dict"):
        raise InputTypeError(f"{location} is a {type(tree).__name__}. Pass its state_dict().")
    raise InputTypeError(
        f"{location} is {tree!r:.60}, which is neither an array, a number, nor a dict, list, tuple "
        "or JAX pytree of them. Remove it or convert it."
    )


def _rebuild_mapping(mapping: Mapping[Hashable, Tree], children: list[Tree]) -> Tree:
    items = dict(zip(mapping, children, strict=True))
    if isinstance(mapping, dict):  # A copy keeps the subclass and a state dict's `_metadata`.
        rebuilt: MutableMapping[Hashable, Tree] = copy.copy(mapping)
        rebuilt.update(items)
        return rebuilt
    mapping_type: Any = type(mapping)
    return mapping_type(items)


def _validate_node(
    location: str, node: _Node | None, first_location: str, first: _Node | None
) -> None:
    kind, first_kind = (each.kind if each else "an array" for each in (node, first))
    if kind != first_kind:
        problem = f"is {kind}, but {first_location} is {first_kind}"
    elif node is None or first is None or set(node.children) == set(first.children):
        return
    elif kind != "a mapping":
        problem = f"has length {len(node.children)}, but {first_location} has {len(first.children)}"
    elif missing := [repr(key) for key in first.children if key not in node.children]:
        problem = f"lacks the keys {format_list(missing, 5)}, which {first_location} has"
    else:
        extra = [repr(key) for key in node.children if key not in first.children]
        problem = f"has the keys {format_list(extra, 5)}, which {first_location} lacks"
    raise InputError(f"{location} {problem}. Give every tree the same structure.")
