"""Carries over to a resumed run what extensions changed in the optimizers, such as a rate."""

import weakref
from collections.abc import Iterator
from typing import Any

from nnkit.core.serializer import AbstractSerializer
from nnkit.core.statistics import is_number
from nnkit.optimizers._own_rules import OwnRules
from nnkit.training._state import has, serialize_json

Changes = dict[str, list]  # by a setting's name, its value before and after; None if it had none

# What the last run did to each optimizer, which a new trainer must not take for its arguments.
_LEFT_BEHIND: weakref.WeakKeyDictionary[Any, Changes] = weakref.WeakKeyDictionary()


class Settings:
    """One optimizer's hyperparameters, its hooks' numbers, and its parameters' own settings.

    A change is made again only to a setting that starts as it did in the saved run. So a program
    that now gives another value gets that.
    """

    def __init__(self, optimizer: Any) -> None:
        self.optimizer = optimizer
        self._given: dict[str, Any] = {}  # before the extensions' ``initialize``
        self._first: dict[str, Any] | None = None  # after it
        self._scheduled: set[str] = set()
        self._loaded: Changes = {}

    def prepare(self, is_resumed: bool) -> None:
        """Is called before the extensions are initialized."""
        if is_resumed:
            left = _LEFT_BEHIND.get(self.optimizer, {})
            self._apply({name: change[::-1] for name, change in left.items()})
        self._given = self._values()

    def start(self, scheduled: set[str]) -> None:
        """Is called after that. The settings that are ``scheduled`` have been seen to."""
        self._first, self._scheduled = self._values(), scheduled
        self._apply({name: v for name, v in self._loaded.items() if name not in scheduled})

    def finish(self) -> None:
        if self._first is not None:
            _LEFT_BEHIND[self.optimizer] = self._changes_since(self._given)

    def serialize(self, serializer: AbstractSerializer) -> None:
        changes = self._loaded if self._first is None else self._changes_since(self._first)
        changes = {name: v for name, v in changes.items() if name not in self._scheduled}
        is_there = has(serializer, "changes")
        changes = serialize_json(serializer, "changes", changes) if is_there else {}
        if not all(map(_is_change, changes.values())):
            raise ValueError("The file is damaged: changes does not hold pairs of values.")
        self._loaded = changes

    def _changes_since(self, before: dict[str, Any]) -> Changes:
        now = self._values()
        pairs = {name: [before.get(name), now.get(name)] for name in sorted(before | now)}
        return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}

    def _apply(self, changes: Changes) -> None:
        values, holders = self._values(), {prefix: each for prefix, each, _ in self._holders()}
        for name, (before, after) in changes.items():
            attribute = name.rpartition("/")[2]
            holder = holders.get(name.removesuffix(attribute))
            if holder is None or values.get(name) != before:
                continue
            if after is not None:
                setattr(holder, attribute, after)
            elif attribute in getattr(holder, "_own", ()):  # it was inherited again
                delattr(holder, attribute)

    def _values(self) -> dict[str, Any]:
        return {
            prefix + name: value.item() if hasattr(value, "item") else value
            for prefix, holder, names in self._holders()
            for name in names
            if is_number(value := getattr(holder, name))
        }

    def _holders(self) -> Iterator[tuple[str, Any, Any]]:
        """Yields each object that has settings, between a prefix and the names of these."""
        optimizer = self.optimizer
        shared = getattr(optimizer, "hyperparam", optimizer)
        yield "", shared, _public_names(shared) - {"t", "epoch"}
        for name, (_, hook) in getattr(optimizer, "_hooks", {}).items():
            yield f"hook:{name}/", hook, _public_names(hook)
        rules = getattr(optimizer, "_rules", None)
        for path, param in optimizer.target.namedparams():
            rule = rules.find(param) if isinstance(rules, OwnRules) else param.update_rule
            yield f"{path}/", param, ["_frozen"]
            if rule is not None:
                yield f"{path}/rule/", rule, ["enabled"]
                yield f"{path}/hyperparam/", rule.hyperparam, getattr(rule.hyperparam, "_own", ())


def _public_names(holder: Any) -> set[str]:
    return {name for name in getattr(holder, "__dict__", ()) if not name.startswith("_")}


def _is_change(pair: Any) -> bool:
    is_pair = isinstance(pair, list) and len(pair) == 2
    return is_pair and all(isinstance(value, int | float | None) for value in pair)
