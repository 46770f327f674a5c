"""Finding the links and parameters that an attribute holds, directly or in containers."""

import copy
from collections import deque
from collections.abc import Iterator
from functools import partial
from types import MethodType, SimpleNamespace
from typing import Any

from nnkit.core.sharing import Shareable

_HOLDERS = (list, tuple, dict, set, frozenset, deque, SimpleNamespace, partial, MethodType)


def _contents(holder: Any) -> Any:
    if isinstance(holder, SimpleNamespace):
        return vars(holder).values()
    if isinstance(holder, partial):
        return (holder.func, *holder.args, *holder.keywords.values())
    if isinstance(holder, MethodType):
        return (holder.__self__,)
    return holder.values() if isinstance(holder, dict) else holder


def held_by(value: Any) -> Iterator[Any]:
    """Yields the links and parameters in ``value``, without entering the links."""
    unvisited, seen = [value], set()
    while unvisited:
        value = unvisited.pop()
        if isinstance(value, Shareable):
            yield value
        elif isinstance(value, _HOLDERS) and id(value) not in seen:
            seen.add(id(value))
            items = _contents(value)
            # A vocabulary may be long, and its types are quick to list.
            if any(issubclass(kind, (Shareable, *_HOLDERS)) for kind in set(map(type, items))):
                unvisited += items


def with_replaced(value: Any, replacements: dict[int, Any]) -> Any:
    """Returns ``value`` with links and parameters replaced by ``id``, in copied containers."""
    if isinstance(value, Shareable):
        return replacements.get(id(value), value)
    if not any(id(held) in replacements for held in held_by(value)):
        return value
    replaced = partial(with_replaced, replacements=replacements)
    if isinstance(value, SimpleNamespace):
        return SimpleNamespace(**replaced(vars(value)))
    if isinstance(value, partial):
        return partial(replaced(value.func), *replaced(value.args), **replaced(value.keywords))
    if isinstance(value, MethodType):
        return MethodType(value.__func__, replaced(value.__self__))
    if isinstance(value, dict):
        value = copy.copy(value)
        value.update({key: replaced(item) for key, item in value.items()})
        return value
    return getattr(value, "_make", type(value))(map(replaced, value))
