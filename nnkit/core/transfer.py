"""Taking variables and links to another device."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from nnkit._base.arrays import Array
from nnkit._base.devices import Device, device_of, is_numeric_array
from nnkit.core.function_node import FunctionNode, force_backprop_mode
from nnkit.core.variable import Variable, wrap


class Copy(FunctionNode):
    """Sends its input to ``device``, and the gradient back."""

    def __init__(self, device: Device) -> None:
        self.device = device

    def forward(self, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
        self.source = device_of(inputs[0])
        return (self.device.send_array(inputs[0]),)

    def backward(self, indexes: tuple[int, ...], grads: tuple[Any, ...]) -> tuple[Variable, ...]:
        return Copy(self.source).apply(grads)


class Move:
    """A change of device in two steps, so that one that fails changes nothing.

    First everything is copied, which can fail, and the assignments are only noted. Then
    ``commit`` makes them. An array that is met twice is copied once, and so stays shared.

    Attributes:
        anchor: A tiny array on the device, by which a variable or link that has no array yet
            remembers its place. Unlike a ``Device``, it follows the other arrays through a pickle.
    """

    def __init__(self, device: Device) -> None:
        self.device = device
        self.anchor = device.send_array(np.zeros(()))
        self._copies: dict[int, tuple[Array, Array]] = {}  # holding the original keeps its id
        self._planned: set[int] = set()
        self._steps: list[tuple[Callable[..., None], tuple]] = []

    def add(self, owner: Any) -> None:
        """Plans the move of a variable or a link, once."""
        if id(owner) not in self._planned:
            self._planned.add(id(owner))
            owner._plan_move(self)

    def later(self, step: Callable[..., None], *args: Any) -> None:
        self._steps.append((step, args))

    def array(self, array: Array) -> Array:
        """Returns ``array`` on the device."""
        if id(array) not in self._copies:
            self._copies[id(array)] = array, self.device.send_array(array)
        return self._copies[id(array)][1]

    def variable(self, variable: Variable) -> Variable:
        """Returns a variable with the same values and history on the device."""
        if variable.device == self.device:
            return variable
        if variable.creator_node is None:
            return wrap(self.array(variable._array), None, variable.requires_grad)
        with force_backprop_mode():
            return Copy(self.device).apply((variable,))[0]

    def entry(self, values: dict[str, Any], key: str) -> None:
        """Plans the move of ``values[key]``, if that is a variable or an array of numbers."""
        value = values[key]
        if isinstance(value, Variable):
            self.add(value)
        elif is_numeric_array(value):
            self.later(values.__setitem__, key, self.array(value))

    def commit(self) -> None:
        for step, args in self._steps:
            step(*args)


def move_to(device: Device, owner: Any) -> None:
    """Moves a variable or a link."""
    move = Move(device)
    move.add(owner)
    move.commit()
