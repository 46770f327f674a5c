"""Telling whether objects still hold what they held."""

import operator
from collections.abc import Callable
from itertools import chain
from typing import Any

from nnkit.core import Link, Variable


class Probe:
    """Tells whether the contents of one object are still as they were.

    Args:
        holder: The object.
        name: The attribute or variable that it was found under.
        read: Returns its contents: a dict of objects, or else something to compare by value.
    """

    __slots__ = ("holder", "name", "read", "saved")

    def __init__(self, holder: Any, name: str, read: Callable[[], Any]) -> None:
        self.holder, self.name, self.read = holder, name, read
        self.save()

    def save(self) -> None:
        now = self.read()
        self.saved = now.copy() if type(now) is dict else now

    def holds(self) -> bool:
        now, saved = self.read(), self.saved
        if type(saved) is not dict:
            return now == saved
        are_same = map(operator.is_, now.values(), saved.values())
        return len(now) == len(saved) and all(are_same) and now.keys() == saved.keys()

    def changed_keys(self) -> list[Any]:
        now, saved = self.read(), self.saved
        return [key for key in saved | now if now.get(key, self) is not saved.get(key, self)]


class Attributes(Probe):
    """A probe whose keys are names in the code: attributes, or globals."""

    __slots__ = ()


class Glance:
    """Asks many probes at once. Those of links, Variables and plain containers cost no Python."""

    def __init__(self, probes: list[Probe]) -> None:
        self.count = len(probes)
        self.links: list[Link] = []
        self.variables: list[Variable] = []
        self.containers: list[Any] = []
        self.quick: list[Probe] = []
        self.others: list[Probe] = []
        for probe in probes:
            holder = probe.holder
            if isinstance(holder, Link) and probe.read() is vars(holder):
                self.links.append(holder)
            elif isinstance(holder, Variable):
                self.variables.append(holder)
            elif type(holder) in (list, set, dict) and type(probe) is Probe:
                self.containers.append(holder)
            else:
                self.others.append(probe)
                continue
            self.quick.append(probe)
        self.unchanged: list[Any] = []

    def _contents(self) -> list[Any]:
        holders = [*map(vars, self.links), *self.containers]
        values = [each.values() for each in holders if type(each) is dict]
        arrays = map(operator.attrgetter("_form"), self.variables)
        return [*map(len, holders), *chain(*holders), *chain(*values), *arrays]

    def all_hold(self) -> bool:
        now, unchanged = self._contents(), self.unchanged
        if len(now) != len(unchanged) or not all(map(operator.is_, now, unchanged)):
            if not all(probe.holds() for probe in self.quick):
                return False
            self.unchanged = now
        return all(probe.holds() for probe in self.others)
