"""The steps of a plan, and where in one block of memory their arrays lie.

While a plan is made, each array is a view of a buffer of its own that nothing ever touches. Then
the buffers get offsets, by when they are in use, and the views are made again on a real arena.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from nnkit._base.arrays import Shape
from nnkit._kernels import Window
from nnkit._kernels.formula import Chain

_LINE = 64


@dataclass(eq=False)
class Buffer:
    """Bytes that are in use from one step to another."""

    size: int
    first: float = math.inf
    last: float = -math.inf
    offset: int = 0


@dataclass(frozen=True)
class Place:
    """An array in the arena."""

    buffer: Buffer
    start: int
    shape: Shape
    strides: Shape
    dtype: np.dtype


class Action(NamedTuple):
    """``function(*arguments, schedule)`` adds loops to a schedule."""

    function: Callable[..., Any]
    arguments: tuple


@dataclass
class Step:
    """What one line of a printed plan does: some actions, then perhaps a list of them for each
    thread, then perhaps a call of Python on its arguments."""

    label: str
    shape: Shape
    actions: list[Action] = field(default_factory=list)
    lanes: list[list[Action]] = field(default_factory=list)
    python: Action | None = None

    def all_actions(self) -> list[Action]:
        return [*chain(self.actions, *self.lanes), *filter(None, [self.python])]


class Planner:
    """Hands out arrays, and notes the steps that use them."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.buffers: dict[int, tuple[np.ndarray, Buffer]] = {}  # by the id of the stand-in

    def new(self, shape: Shape, dtype: np.dtype, order: Sequence[int] | None = None) -> np.ndarray:
        """Returns an array whose axes lie in that order, from the slowest to the fastest."""
        order = range(len(shape)) if order is None else order
        memory = np.empty([shape[axis] for axis in order], dtype)
        self.buffers[id(memory)] = memory, Buffer(-(-memory.nbytes // _LINE) * _LINE)
        return memory.transpose(np.argsort(order).tolist())

    def owns(self, array: Any) -> bool:
        return type(array) is np.ndarray and id(array.base) in self.buffers

    def placed(self, tree: Any, when: float | None = None) -> Any:
        """Returns a tree with a ``Place`` for each array of ours. By default it is in use now."""
        now = len(self.steps) if when is None else when

        def place(x: Any) -> Any:
            if not self.owns(x):
                return x
            memory, buffer = self.buffers[id(x.base)]
            buffer.first, buffer.last = min(buffer.first, now), max(buffer.last, now)
            start = x.ctypes.data - memory.ctypes.data if x.size else 0
            return Place(buffer, start, x.shape, x.strides, x.dtype)

        return _mapped_arrays(place, tree)

    def action(self, function: Callable[..., Any], *arguments: Any) -> Action:
        return Action(function, self.placed(arguments))

    def add(self, function: Callable[..., Any], *arguments: Any) -> None:
        """Adds an action to the latest step."""
        self.steps[-1].actions.append(self.action(function, *arguments))

    def lay_out(self) -> int:
        """Gives each buffer, from the largest down, the lowest offset that is free during its life.
        Returns the size of the arena."""
        done: list[Buffer] = []
        for buffer in sorted((pair[1] for pair in self.buffers.values()), key=lambda b: -b.size):
            rivals = [b for b in done if b.first <= buffer.last and buffer.first <= b.last]
            for rival in sorted(rivals, key=lambda b: b.offset):
                if rival.offset >= buffer.offset + buffer.size:
                    break
                buffer.offset = max(buffer.offset, rival.offset + rival.size)
            done.append(buffer)
        return max((b.offset + b.size for b in done), default=0)


def bound(tree: Any, arena: np.ndarray) -> Any:
    """Returns a tree with a view of the arena for each ``Place``."""

    def view(x: Any) -> Any:
        if type(x) is not Place:
            return x
        return np.ndarray(x.shape, x.dtype, arena, x.buffer.offset + x.start, x.strides)

    return _mapped_arrays(view, tree)


def arrays_in(tree: Any) -> list[np.ndarray]:
    """Lists the arrays of a tree that are outside the arena."""
    found: list[Any] = []
    _mapped_arrays(found.append, tree)
    return [x for x in found if isinstance(x, np.ndarray)]


def _mapped_arrays(function: Callable[[Any], Any], tree: Any) -> Any:
    """``mapped``, which is quick about the windows and formulas that hold no arrays."""
    if type(tree) in _LEAVES:
        return tree
    if isinstance(tree, tuple | list):
        parts = [_mapped_arrays(function, part) for part in tree]
        return getattr(type(tree), "_make", type(tree))(parts)
    return function(tree)


_LEAVES = {Window, Chain, int, float, bool, type(None)}
