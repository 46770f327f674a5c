"""The links and parameters that a link holds in any attribute, registered or not."""

from __future__ import annotations

import copy
import dataclasses
import inspect
from collections import deque
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from types import MethodType, SimpleNamespace
from typing import Any

from nnkit import core
from nnkit.core.sharing import Shareable, latest_change

_HOLDERS = (list, tuple, dict, set, frozenset, deque, SimpleNamespace, partial, MethodType)


def _is_holder(kind: Any) -> bool:
    """Besides containers, a class that is written like a link but does not derive from one."""
    return (
        issubclass(kind, _HOLDERS)
        or dataclasses.is_dataclass(kind)
        or any(inspect.isfunction(getattr(kind, name, None)) for name in ("__call__", "forward"))
    )


_may_hold: Callable[[Any], bool] = lru_cache(_is_holder)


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


def holds_any(value: Any) -> bool:
    is_plain = not (isinstance(value, Shareable) or _may_hold(type(value)))
    return not is_plain and next(held_by(value), None) is not None


def _with_replaced(value: Any, replacements: dict[int, Any]) -> Any:
    """Returns ``value`` with links and parameters replaced by ``id``, in copied containers."""
    if isinstance(value, Shareable):
        return replacements.get(id(value), value)
    if not (isinstance(value, _HOLDERS) and any(id(x) in replacements for x in held_by(value))):
        return value
    replaced = partial(_with_replaced, replacements=replacements)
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


class Checked:
    """What ``check_registered`` found, which holds until ``latest_change`` has another stamp."""

    def __init__(self, stamp: object = None, params: dict[Any, None] | None = None) -> None:
        self.stamp, self.params = stamp, params

    def __reduce__(self) -> tuple[type, tuple]:
        return Checked, ()  # a copy has other parameters


def check_registered(op: str, root: core.Link) -> None:
    """Raises an error if ``root`` holds something to train or save that no walk reaches."""
    stamp, links, params = latest_change[0], list(root.namedlinks()), dict.fromkeys(root.params())
    reached = {id(part) for part in (*params, *(link for _, link in links))}
    for path, link in links:
        for name, value in list(vars(link).items()):
            if name not in link._outside_names and name not in link._persistent:
                for part in held_by(value):
                    if not (_is_within(part, reached) or _is_above(part, link)):
                        raise _unregistered(op, link, path, name, part)
    for _, link in links:
        link.__dict__["_registration_check"] = Checked(stamp, None)
    if all(_walks_as_usual(type(link)) for _, link in links):
        root.__dict__["_registration_check"] = Checked(stamp, params)


def _walks_as_usual(kind: Any) -> bool:
    return kind.params is core.Link.params and kind.children.__module__.startswith("nnkit.core")


def _is_within(part: Any, reached: set[int]) -> bool:
    """Tells whether all that there is to train or save in a parameter or link is reached."""
    if id(part) in reached:
        return True
    return isinstance(part, core.Link) and not (
        any(id(param) not in reached for param in part.params())
        or any(link._persistent and id(link) not in reached for link in part.links())
    )


def _is_above(part: Any, link: core.Link) -> bool:
    """Tells whether ``part`` is a model that ``link`` belongs to, and so cannot register."""
    return isinstance(part, core.Link) and any(each is link for each in part.links())


def _unregistered(op: str, link: core.Link, path: str, name: str, part: Any) -> ValueError:
    kind, owner = type(part).__name__, type(link).__name__
    if getattr(link, name) is not part:
        fix = "Put links in a ChainList or Chain, or assign each by its own name,"
    elif isinstance(part, core.Link) and not isinstance(link, core.Chain):
        fix = f"Derive {owner} from Chain, and assign it"
    else:
        fix = "Assign it"
    place = "" if path == "/" else f" (at {path})"
    return ValueError(
        f"{op}: {owner}.{name}{place} holds a {kind} that is not registered, so it would be "
        f"neither trained nor saved. {fix} inside `with self.init_scope():`. If that is meant, "
        f"assign {name} inside `with self.outside_scope():`."
    )


def sharing_copy(root: Any) -> Any:
    """Makes one twin of each link and parameter, so that ties and aliases stay as they are."""
    twins: dict[int, Any] = {}
    made, unvisited = [], [root]
    while unvisited:
        link = unvisited.pop()
        if id(link) in twins:
            continue
        if link is not root and type(link).copy is not core.Link.copy:
            twins[id(link)] = twin = link.copy()
            twin.name = link.name
            for own, theirs in zip(link.params(), twin.params()):
                twins.setdefault(id(own), theirs)
            continue
        twins[id(link)] = twin = link._sharing_copy()
        made.append(twin)
        unvisited += link.children()
        for _, param in link._own_params():
            if id(param) not in twins:
                twins[id(param)] = param = param._twin()
                param._grad = param.update_rule = param._rule_owner = None
    for twin in made:
        vars(twin).update({name: _with_replaced(x, twins) for name, x in vars(twin).items()})
    return twins[id(root)]
