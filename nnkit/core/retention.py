"""Keeping the arrays that backward needs as they were in forward.

An op's output belongs to the graph, and nothing writes to it. Other memory is only lent:

- The caller may refill an array at any time, unseen. So an op that retains one keeps a copy.
- A parameter is too large to copy in every step, but tells its ``Loan`` before it changes.
"""

from __future__ import annotations

from collections.abc import Sequence
from sys import getrefcount
from typing import Any
from weakref import WeakValueDictionary

from numpy import ndarray

from nnkit import _kernels
from nnkit._base.arrays import Array, array_module
from nnkit._base.devices import on_device_of

CALLER: Any = "the caller"  # the lender of every leaf that is not a parameter


def _count_of_attribute() -> int:
    class Holder:
        value = object()

    return getrefcount(Holder.value)


HELD_ONCE = _count_of_attribute()  # what getrefcount says of an object in one attribute


class Loan:
    """A parameter's values from one change to the next, as lent to the ops that retain them.

    Attributes:
        ticket: Held by each such op until its first backward, so its reference count tells
            whether one is still waiting.
        views: The views of the array that ops have made, by ``id``.
        saved: None until the parameter changes. Then the copies that were made in time, by the
            ``id`` of the array or view.
    """

    __slots__ = ("name", "saved", "ticket", "views")

    def __init__(self, name: str | None) -> None:
        self.name = name
        self.ticket = object()
        self.views: WeakValueDictionary[int, Array] | None = None
        self.saved: dict[int, Array] | None = None

    def is_awaited(self) -> bool:
        """Tells whether a living op needs the values for its first backward."""
        return getrefcount(self.ticket) > HELD_ONCE

    def add_view(self, view: Array) -> None:
        if self.views is None:
            self.views = WeakValueDictionary()
        self.views[id(view)] = view

    def end(self, array: Array, keep: bool) -> None:
        """Notes that ``array`` changes. With ``keep`` it has not yet, and is copied first."""
        arrays = [array, *(self.views or {}).values()] if keep else []
        self.saved = {id(each): _copy(each) for each in arrays}

    def as_lent(self, array: Array, op: str) -> Array:
        """Returns the values that ``array`` had before the loan ended."""
        assert self.saved is not None
        if id(array) not in self.saved:
            raise RuntimeError(
                f"{op}: the parameter {self.name or '(unnamed)'} has changed since the forward "
                f"pass, so its old values, which this gradient needs, are gone. Call backward "
                f"before the update, or call the model again after it. If a recurrent state "
                f"leads back to an earlier step, cut it off with unchain_backward()."
            )
        return self.saved[id(array)]


def needs_whole_copy(array: Array, lender: Any) -> bool:
    """Tells whether an op that retains this array is sure to copy each element, on the host."""
    is_writable = lender is CALLER and type(array) is ndarray and array.flags.writeable
    return is_writable and 0 not in array.strides


def private_copy(array: Array) -> Array:
    """Returns the caller's array in memory that the caller cannot write to."""
    if type(array) is ndarray and not array.flags.writeable:
        owner = array.base if isinstance(array.base, ndarray) else array
        if not owner.flags.writeable:
            return array
    return _copy(array)


def _copy(array: Array) -> Array:
    """Copies an array in its memory order, and leaves a broadcast one as small as it is."""
    if type(array) is ndarray and 0 not in array.strides:
        return _kernels.copy(array)
    distinct = array[(*(slice(None if stride else 1) for stride in array.strides), ...)]
    with on_device_of(array):
        copy = distinct.copy("K")
    return copy if copy.shape == array.shape else array_module(copy).broadcast_to(copy, array.shape)


def pass_on_to_views(lender: Any, array: Array, outputs: Sequence[Any]) -> None:
    """Marks the output Variables that are views of a lent ``array`` as lent too."""
    for y in outputs:
        view = y._form
        if view is array or ((base := view.base) is not None and _is_base(base, array)):
            y._node.lender = lender
            if lender is not CALLER:
                lender.add_view(view)


def _is_base(base: Any, array: Array) -> bool:
    return base is array or base is array.base
