"""Finding the links and parameters that an attribute holds, directly or in containers."""

import copy
import dataclasses
import inspect
from collections import deque
from collections.abc import Iterator
from functools import partial
from types import MethodType, SimpleNamespace
from typing import Any

from nnkit.core.sharing import Shareable

_HOLDERS = (list, tuple, dict, set, frozenset, deque, SimpleNamespace, partial, MethodType)


def _may_hold(kind: type) -> bool:
    """Besides containers, a class that is written like a link but does not derive from one."""
    return (
        issubclass(kind, _HOLDERS)
        or dataclasses.is_dataclass(kind)
        or any(inspect.isfunction(getattr(kind, name, None)) for name in ("__call__", "forward"))
    )


def _contents(holder: Any) -> Any:
    if isinstance(holder, SimpleNamespace) or not isinstance(holder, _HOLDERS):
        return getattr(holder, "__dict__", {}).values()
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
        elif _may_hold(type(value)) and id(value) not in seen:
            seen.add(id(value))
            items = _contents(value)
            # A vocabulary may be long, and its types are quick to list.
            if any(
                issubclass(kind, Shareable) or _may_hold(kind) for kind in set(map(type, items))
            ):
                unvisited += items


def with_replaced(value: Any, replacements: dict[int, Any]) -> Any:
    """Returns ``value`` with links and parameters replaced by ``id``, in copied containers."""
    if isinstance(value, Shareable):
        return replacements.get(id(value), value)
    if not (isinstance(value, _HOLDERS) and any(id(x) in replacements for x in held_by(value))):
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
