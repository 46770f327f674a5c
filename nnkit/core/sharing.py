"""How the copies that ``Link.copy("share")`` makes know of each other."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any, Self
from weakref import WeakValueDictionary

# A new object whenever a link or parameter is made or assigned, so that a check can be skipped.
latest_change = [object()]


def note_change() -> None:
    latest_change[0] = object()


class Twins:
    """Objects that share their arrays. It keeps none of them alive."""

    def __init__(self) -> None:
        self._members: WeakValueDictionary[int, Any] = WeakValueDictionary()

    def add(self, member: Any) -> None:
        self._members[id(member)] = member

    def __iter__(self) -> Iterator[Any]:
        return iter(list(self._members.values()))

    def __reduce__(self) -> tuple[type, tuple]:
        """A deep copy or a pickle starts empty, and those members that come along rejoin it."""
        return Twins, ()


class Shareable:
    """A parameter or a link. Its ``__setstate__`` calls ``_rejoin_twins``."""

    __slots__ = ()
    _twins: Twins | None = None

    def _twin(self) -> Self:
        """Returns a shallow copy, and makes the two known to each other."""
        if self._twins is None:
            self._twins = Twins()  # type: ignore[misc]
            self._twins.add(self)
        twin = copy.copy(self)
        twin._twins = self._twins  # type: ignore[misc]
        self._twins.add(twin)
        return twin

    def _rejoin_twins(self) -> None:
        if self._twins is not None:
            self._twins.add(self)
