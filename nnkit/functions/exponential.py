"""Exponentials, logarithms and roots, elementwise."""

import math
from typing import Any

from nnkit._base.arrays import Array, array_module
from nnkit.core.function_node import FunctionNode
from nnkit.core.variable import Variable
from nnkit.functions._op import Arrays, Gradients, Indexes, Operand, Variables, floating
from nnkit.functions._pointwise import Pointwise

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


class Expm1(Pointwise):
    def value(self, xp: Any, x: Array) -> Array:
        return xp.expm1(x)

    def gradient(self, x: Variable, gy: Variable) -> Variable:
        return gy * exp(x)


def expm1(x: Operand) -> Variable:
    """Returns ``e ** x - 1``, elementwise, accurately even near zero."""
    return Expm1().of("expm1", x)


class Log1p(Pointwise):
    def value(self, xp: Any, x: Array) -> Array:
        return xp.log1p(x)

    def gradient(self, x: Variable, gy: Variable) -> Variable:
        return gy / (1 + x)


def log1p(x: Operand) -> Variable:
    """Returns ``log(1 + x)``, elementwise, accurately even near zero."""
    return Log1p().of("log1p", x)


class Log2(Pointwise):
    def value(self, xp: Any, x: Array) -> Array:
        return xp.log2(x)

    def gradient(self, x: Variable, gy: Variable) -> Variable:
        return gy / x / math.log(2)


def log2(x: Operand) -> Variable:
    """Returns the logarithm of ``x`` to base 2, elementwise."""
    return Log2().of("log2", x)


class Log10(Pointwise):
    def value(self, xp: Any, x: Array) -> Array:
        return xp.log10(x)

    def gradient(self, x: Variable, gy: Variable) -> Variable:
        return gy / x / math.log(10)


def log10(x: Operand) -> Variable:
    """Returns the logarithm of ``x`` to base 10, elementwise."""
    return Log10().of("log10", x)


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
