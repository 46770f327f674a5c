"""Ops that only traces hold. They stand for what a model computes with NumPy."""

from typing import Any

import numpy as np

from nnkit._base.arrays import array_module
from nnkit.core import FunctionNode


class Number(FunctionNode):
    """Gives a free number as an array of no axes, with the dtype and device of its input."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def forward(self, inputs: tuple) -> tuple:
        return (array_module(inputs[0]).full((), self.value, inputs[0].dtype),)


class Count(FunctionNode):
    """Gives ``arange(stop)``, on the device of its input."""

    def __init__(self, stop: Any) -> None:
        self.stop = stop

    def forward(self, inputs: tuple) -> tuple:
        return (array_module(inputs[0]).arange(self.stop, dtype=np.int64),)


class Arithmetic(FunctionNode):
    """Applies a ufunc whose result has the dtype of its operands, such as ``add``."""

    def __init__(self, ufunc: str) -> None:
        self.ufunc = ufunc

    def forward(self, inputs: tuple) -> tuple:
        return (getattr(array_module(inputs[0]), self.ufunc)(*inputs),)


class Assign(FunctionNode):
    """Gives a copy of a vector, with values put at some places."""

    def forward(self, inputs: tuple) -> tuple:
        vector, places, values = inputs
        result = vector.copy()
        result[places] = values
        return (result,)
