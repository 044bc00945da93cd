"""The tensors that a decoding step reads and writes, as a tree that can be moved into other memory."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor

Path = tuple[Any, ...]


class State:
    """Its attributes are tensors, other states, lists or dicts of those, or hashable constants such as modules.

    A step changes the tensors only in place, and sets no attribute.
    """


def leaves(tree: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Each tensor and constant, after the keys that lead to it."""
    if isinstance(tree, State):
        yield (*path, "__class__"), type(tree)
        tree = vars(tree)
    if isinstance(tree, dict | list):
        for key, child in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from leaves(child, (*path, key))
    else:
        yield path, tree


def with_tensors(tree: Any, tensors: Mapping[Path, Tensor], path: Path = ()) -> Any:
    """A copy of the tree that holds `tensors` in place of its own."""
    if isinstance(tree, State):
        copied = copy.copy(tree)
        vars(copied).update(with_tensors(vars(tree), tensors, path))
        return copied
    if isinstance(tree, dict):
        return {key: with_tensors(child, tensors, (*path, key)) for key, child in tree.items()}
    if isinstance(tree, list):
        return [with_tensors(child, tensors, (*path, key)) for key, child in enumerate(tree)]
    return tensors.get(path, tree)
