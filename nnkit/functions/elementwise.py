"""Squares, clipping, rounding and the error function, elementwise."""

import math
from typing import Any

import numpy as np

from nnkit import _kernels
from nnkit._base.arrays import Array, array_module
from nnkit._base.numbers import real
from nnkit._kernels import formula as formulas
from nnkit.core.function_node import FunctionNode
from nnkit.core.variable import Variable
from nnkit.functions._arguments import floating, variable
from nnkit.functions._op import Arrays, Operand, Variables
from nnkit.functions._pointwise import Broadcasting, Fused, masked
from nnkit.functions.arithmetic import float_pair
from nnkit.functions.array import as_floats, cast
from nnkit.functions.exponential import exp

__all__ = ["ceil", "clip", "erf", "erfc", "fix", "floor", "fmod", "sign", "square"]

_ERF_SLOPE = 2 / math.sqrt(math.pi)  # at zero


class Square(Fused):
    formula = staticmethod(formulas.square)
    grad_formula = staticmethod(lambda xp, x, gy: gy * x * 2)

    def gradient(self, x: Variable, gy: Variable) -> Variable:
        return gy * x * 2


def square(x: Operand) -> Variable:
    """Returns ``x * x``, elementwise."""
    return Square().of("square", x)


class Clip(Fused):
    formula = staticmethod(formulas.clip)
    grad_formula = staticmethod(
        lambda xp, x, gy, low, high: xp.where((low <= x) & (x <= high), gy, 0)
    )

    def __init__(self, x_min: float, x_max: float) -> None:
        self.x_min, self.x_max = self.scalars = x_min, x_max

    def gradient(self, x: Variable, gy: Variable) -> Variable:
        return masked(gy, (self.x_min <= x.array) & (x.array <= self.x_max))


def clip(x: Operand, x_min: float | None, x_max: float | None) -> Variable:
    """Limits each element of ``x`` to the range from ``x_min`` to ``x_max``. None is no limit.

    The gradient passes wherever ``x`` is in the range, its ends included. Integers stay integers
    unless a limit is a float.

    >>> F.clip(np.array([-2.0, 0.5, 2.0]), -1, 1).array.tolist()
    [-1.0, 0.5, 1.0]
    """
    low = -math.inf if x_min is None else real("clip", "x_min", x_min)
    high = math.inf if x_max is None else real("clip", "x_max", x_max)
    if not low <= high:
        raise ValueError(
            f"clip: x_min must be at most x_max, got {x_min} and {x_max}. Give the lower limit "
            f"first."
        )
    x = variable("clip", "x", x)
    has_float_limit = isinstance(x_min, float | np.floating) or isinstance(
        x_max, float | np.floating
    )
    if x.dtype.kind in "biu" and not has_float_limit:
        x = cast(x, np.int64) if x.dtype.kind == "b" else x
        ends = np.iinfo(x.dtype)
        limits = ends.min if x_min is None else x_min, ends.max if x_max is None else x_max
        return Clip(*[min(max(int(n), ends.min), ends.max) for n in limits]).apply((x,))[0]
    return Clip(low, high).of("clip", as_floats("clip", x))


class Rounding(FunctionNode):
    """The NumPy function of this name. It is flat between its steps, so it passes no gradient."""

    def __init__(self, ufunc: str) -> None:
        self.ufunc = ufunc

    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        return (getattr(array_module(x), self.ufunc)(x),)


def sign(x: Operand) -> Variable:
    """Returns -1, 0 or 1 by the sign of ``x``, elementwise. It passes no gradient."""
    return Rounding("sign").apply((floating("sign", "x", x),))[0]


def floor(x: Operand) -> Variable:
    """Rounds ``x`` down, elementwise. It passes no gradient."""
    return Rounding("floor").apply((floating("floor", "x", x),))[0]


def ceil(x: Operand) -> Variable:
    """Rounds ``x`` up, elementwise. It passes no gradient."""
    return Rounding("ceil").apply((floating("ceil", "x", x),))[0]


def fix(x: Operand) -> Variable:
    """Rounds ``x`` towards zero, elementwise. It passes no gradient."""
    return Rounding("trunc").apply((floating("fix", "x", x),))[0]


def _steps_taken(xp: Any, x: Array, divisor: Array) -> Array:
    # Not trunc(x / divisor), which can round up to one step more than fmod took.
    return xp.rint((x - xp.fmod(x, divisor)) / divisor)


class Fmod(Broadcasting):
    formula = staticmethod(lambda xp, x, divisor: xp.fmod(x, divisor))
    grad_formulas = (
        lambda xp, x, divisor, gy: gy,
        lambda xp, x, divisor, gy: gy * -_steps_taken(xp, x, divisor),
    )

    def gradient(self, index: int, inputs: Variables, gy: Variable) -> Variable:
        x, divisor = inputs
        return gy * -_kernels.evaluate(x.array, _steps_taken, divisor.array) if index else gy


def fmod(x: Operand, divisor: Operand) -> Variable:
    """Returns the remainder of ``x / divisor``, which has the sign of ``x``, with broadcasting.

    >>> F.fmod(np.array([-5.0, 5.0]), 3).array.tolist()
    [-2.0, 2.0]
    """
    return Fmod().on(float_pair("fmod", x, divisor))


class Erf(Fused):
    formula = staticmethod(formulas.erf)
    grad_formula = staticmethod(lambda xp, x, gy: gy * xp.exp(-x * x) * _ERF_SLOPE)

    def gradient(self, x: Variable, gy: Variable) -> Variable:
        return gy * exp(-square(x)) * _ERF_SLOPE


def erf(x: Operand) -> Variable:
    """Returns the integral of ``2 / sqrt(pi) * exp(-t ** 2)`` from 0 to ``x``, elementwise.

    >>> F.erf(np.array([0.0, 1.0])).array.round(6).tolist()
    [0.0, 0.842701]
    """
    return Erf().of("erf", x)


class Erfc(Fused):
    formula = staticmethod(formulas.erfc)
    grad_formula = staticmethod(lambda xp, x, gy: gy * xp.exp(-x * x) * -_ERF_SLOPE)

    def gradient(self, x: Variable, gy: Variable) -> Variable:
        return gy * exp(-square(x)) * -_ERF_SLOPE


def erfc(x: Operand) -> Variable:
    """Returns ``1 - erf(x)``, elementwise, accurately even where it is tiny."""
    return Erfc().of("erfc", x)
