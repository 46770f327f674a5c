"""Arrays that a model has made with NumPy during a trace, and so may fill in place."""

from typing import Any

from nnkit._base.arrays import Array
from nnkit._base.devices import is_array
from nnkit._graph.trace import Read, Value


def _owner(array: Array) -> Array:
    while is_array(array.base):
        array = array.base
    return array


class Scratch:
    """Knows which Values share memory. A write gives its target a new one, and spoils the rest."""

    def __init__(self) -> None:
        self._sharing: dict[int, tuple[Array, list[Value]]] = {}  # by the id of the owner
        self.spoiled: dict[Value, tuple[Read, Any]] = {}  # each with the proxy that was written to

    def __contains__(self, array: Array) -> bool:
        return id(_owner(array)) in self._sharing

    def add(self, array: Array, value: Value, sources: list[Array]) -> None:
        """Notes the result of a call, unless it is a view of an array that others may hold."""
        owner = _owner(array)
        if array in self or not any(owner is _owner(source) for source in sources):
            self._sharing.setdefault(id(owner), (owner, []))[1].append(value)

    def spoil(self, array: Array, read: Read, target: Any) -> None:
        """Notes a write."""
        values = self._sharing[id(_owner(array))][1]
        self.spoiled |= dict.fromkeys(values, (read, target))
        values.clear()
