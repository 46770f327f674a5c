"""Exponentials, logarithms and roots, elementwise."""

import math

from nnkit._base.arrays import array_module
from nnkit.core.function_node import FunctionNode
from nnkit.core.variable import Variable
from nnkit.functions._arguments import floating
from nnkit.functions._op import Arrays, Gradients, Indexes, Operand, Variables
from nnkit.functions._pointwise import Ufunc

__all__ = ["exp", "expm1", "log", "log1p", "log2", "log10", "rsqrt", "sqrt"]


class Exp(FunctionNode):
    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        self.retain_outputs((0,))
        return (array_module(x).exp(x),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        (y,), (gy,) = self.get_retained_outputs(), grads
        return (gy * y,)


def exp(x: Operand) -> Variable:
    """Returns ``e ** x``, elementwise."""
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
    """Returns the natural logarithm of ``x``, elementwise."""
    return Log().apply((floating("log", "x", x),))[0]


class Exponential(Ufunc):
    gradients = {
        "expm1": lambda x, gy: gy * exp(x),
        "log1p": lambda x, gy: gy / (1 + x),
        "log2": lambda x, gy: gy / x / math.log(2),
        "log10": lambda x, gy: gy / x / math.log(10),
    }


def expm1(x: Operand) -> Variable:
    """Returns ``e ** x - 1``, elementwise, accurately even near zero."""
    return Exponential.call("expm1", x)


def log1p(x: Operand) -> Variable:
    """Returns ``log(1 + x)``, elementwise, accurately even near zero."""
    return Exponential.call("log1p", x)


def log2(x: Operand) -> Variable:
    """Returns the logarithm of ``x`` to base 2, elementwise."""
    return Exponential.call("log2", x)


def log10(x: Operand) -> Variable:
    """Returns the logarithm of ``x`` to base 10, elementwise."""
    return Exponential.call("log10", x)


class Sqrt(FunctionNode):
    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        self.retain_outputs((0,))
        return (array_module(x).sqrt(x),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        (y,), (gy,) = self.get_retained_outputs(), grads
        return (gy / (2 * y),)


def sqrt(x: Operand) -> Variable:
    """Returns the square root of ``x``, elementwise."""
    return Sqrt().apply((floating("sqrt", "x", x),))[0]


def rsqrt(x: Operand) -> Variable:
    """Returns ``1 / sqrt(x)``, elementwise."""
    return floating("rsqrt", "x", x) ** -0.5
