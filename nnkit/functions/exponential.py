"""Exponentials, logarithms and roots, elementwise."""

import math
from types import SimpleNamespace

from nnkit.core.variable import Variable
from nnkit.functions._arguments import floating
from nnkit.functions._op import Operand
from nnkit.functions._pointwise import Fused, Ufunc

__all__ = ["exp", "expm1", "log", "log1p", "log2", "log10", "rsqrt", "sqrt"]


class Exp(Fused):
    formula = staticmethod(lambda xp, x: xp.exp(x))
    grad_formula = staticmethod(lambda xp, y, gy: gy * y)
    reads_output = True

    def gradient(self, y: Variable, gy: Variable) -> Variable:
        return gy * y


def exp(x: Operand) -> Variable:
    """Returns ``e ** x``, elementwise."""
    return Exp().of("exp", x)


class Log(Fused):
    formula = staticmethod(lambda xp, x: xp.log(x))
    grad_formula = staticmethod(lambda xp, x, gy: gy / x)

    def gradient(self, x: Variable, gy: Variable) -> Variable:
        return gy / x


def log(x: Operand) -> Variable:
    """Returns the natural logarithm of ``x``, elementwise."""
    return Log().of("log", x)


class Exponential(Ufunc):
    gradients = {
        "expm1": lambda xp, x, gy: gy * xp.exp(x),
        "log1p": lambda xp, x, gy: gy / (1 + x),
        "log2": lambda xp, x, gy: gy * (1 / math.log(2)) / x,
        "log10": lambda xp, x, gy: gy * (1 / math.log(10)) / x,
    }
    ops = SimpleNamespace(exp=exp)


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


class Sqrt(Fused):
    formula = staticmethod(lambda xp, x: xp.sqrt(x))
    grad_formula = staticmethod(lambda xp, y, gy: gy / (2 * y))
    reads_output = True

    def gradient(self, y: Variable, gy: Variable) -> Variable:
        return gy / (2 * y)


def sqrt(x: Operand) -> Variable:
    """Returns the square root of ``x``, elementwise."""
    return Sqrt().of("sqrt", x)


def rsqrt(x: Operand) -> Variable:
    """Returns ``1 / sqrt(x)``, elementwise."""
    return floating("rsqrt", "x", x) ** -0.5
