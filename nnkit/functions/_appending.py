"""Joining steps to a sequence in time that does not grow with its length."""

from nnkit._base.arrays import Array, array_module
from nnkit.core.function_node import FunctionNode
from nnkit.core.variable import Variable
from nnkit.functions._op import Arrays, Gradients, Indexes, Variables
from nnkit.functions.joining import concat


class Room:
    """An array whose first steps are ``filled``. Those never change, so graphs may keep them."""

    def __init__(self, array: Array, filled: Array) -> None:
        self.array, self.filled = array, filled


class Append(FunctionNode):
    """Concatenates two arrays on axis -2. Afterwards ``room`` is for the result's next call."""

    def __init__(self, room: Room | None) -> None:
        self.room = room

    def forward(self, inputs: Arrays) -> Arrays:
        (old, new), room = inputs, self.room
        start, stop = old.shape[-2], old.shape[-2] + new.shape[-2]
        # Only the room's latest sequence may grow there: an earlier one would overwrite it.
        if room is None or room.filled is not old or stop > room.array.shape[-2]:
            shape = (*new.shape[:-2], stop + stop // 2, new.shape[-1])
            room = self.room = Room(array_module(new).empty(shape, new.dtype), old)
            room.array[..., :start, :] = old
        room.array[..., start:stop, :] = new
        room.filled = room.array[..., :stop, :]
        return (room.filled,)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        start = self.inputs[0].shape[-2]
        parts = slice(start), slice(start, None)
        return [grads[0][..., parts[i], :] for i in indexes]

    def _composed(self, old: Variable, new: Variable) -> Variables:
        return (concat((old, new), old.ndim - 2),)
