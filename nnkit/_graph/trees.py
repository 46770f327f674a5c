"""Nested tuples, lists and dicts."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

_LEAVES = {int, float, bool, str, type(None), np.ndarray}  # the commonest, which are quick to tell


def leaves(tree: Any) -> Iterator[Any]:
    """Yields all that a tree holds, the bounds of its slices included."""
    unvisited = [tree]
    while unvisited:
        kind = type(part := unvisited.pop())  # not isinstance, which a proxy can pass
        if kind in _LEAVES:
            yield part
        elif kind is tuple:
            unvisited += part[::-1]
        elif kind is slice:
            unvisited += part.step, part.stop, part.start
        elif issubclass(kind, (tuple, list, dict)):
            unvisited += reversed(part.values() if issubclass(kind, dict) else part)
        else:
            yield part


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """Returns a tree of the same form, with each leaf replaced by its result."""
    if (kind := type(tree)) in _LEAVES:
        return function(tree)
    if kind is slice:
        return slice(*map(function, (tree.start, tree.stop, tree.step)))
    if issubclass(kind, dict):
        return {key: mapped(function, part) for key, part in tree.items()}
    if issubclass(kind, tuple | list):
        return getattr(kind, "_make", kind)([mapped(function, part) for part in tree])
    return function(tree)
