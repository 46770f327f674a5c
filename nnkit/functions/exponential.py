"""Exponentials, logarithms and roots, cell by cell."""

from nnkit._arrays import array_module
from nnkit.core.function_node import FunctionNode
from nnkit.core.variable import Variable
from nnkit.functions._op import Arrays, Gradients, Indexes, Operand, Variables, floating

__all__ = ["exp", "log", "rsqrt", "sqrt"]


class Exp(FunctionNode):
    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        self.retain_outputs((0,))
        return (array_module(x).exp(x),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        (y,), (gy,) = self.get_retained_outputs(), grads
        return (gy * y,)


def exp(x: Operand) -> Variable:
    """Returns ``e ** x``, cell by cell."""
    return Exp().apply((floating("exp", "x", x),))[0]


class Log(FunctionNode):
    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        self.retain_inputs((0,))
        return (array_module(x).log(x),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        (x,), (gy,) = self.get_retained_inputs(), grads
        return (gy / x,)


def log(x: Operand) -> Variable:
    """Returns the natural logarithm of ``x``, cell by cell."""
    return Log().apply((floating("log", "x", x),))[0]


class Sqrt(FunctionNode):
    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        self.retain_outputs((0,))
        return (array_module(x).sqrt(x),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        (y,), (gy,) = self.get_retained_outputs(), grads
        return (gy / (2 * y),)


def sqrt(x: Operand) -> Variable:
    """Returns the square root of ``x``, cell by cell."""
    return Sqrt().apply((floating("sqrt", "x", x),))[0]


def rsqrt(x: Operand) -> Variable:
    """Returns ``1 / sqrt(x)``, cell by cell."""
    return floating("rsqrt", "x", x) ** -0.5
