"""Circular and hyperbolic functions, elementwise. Angles are in radians."""

import math
from types import SimpleNamespace
from typing import Any

from nnkit._base.arrays import Array
from nnkit.core.variable import Variable
from nnkit.functions._op import Operand, Variables
from nnkit.functions._pointwise import Broadcasting, Ufunc, masked
from nnkit.functions.arithmetic import float_pair
from nnkit.functions.exponential import sqrt

__all__ = ["arccos", "arcsin", "arctan", "arctan2", "arctanh", "cos", "cosh", "sin", "sinh", "tan"]


class Trigonometric(Ufunc):
    gradients = {
        "sin": lambda xp, x, gy: gy * xp.cos(x),
        "cos": lambda xp, x, gy: -gy * xp.sin(x),
        "tan": lambda xp, x, gy: gy / xp.cos(x) ** 2,
        "arcsin": lambda xp, x, gy: gy / xp.sqrt((1 - x) * (1 + x)),
        "arccos": lambda xp, x, gy: -gy / xp.sqrt((1 - x) * (1 + x)),
        "arctan": lambda xp, x, gy: gy / (1 + x * x),
        "sinh": lambda xp, x, gy: gy * xp.cosh(x),
        "cosh": lambda xp, x, gy: gy * xp.sinh(x),
        "arctanh": lambda xp, x, gy: gy / ((1 - x) * (1 + x)),
    }


def sin(x: Operand) -> Variable:
    """Returns the sine of ``x`` radians, elementwise."""
    return Trigonometric.call("sin", x)


def cos(x: Operand) -> Variable:
    """Returns the cosine of ``x`` radians, elementwise."""
    return Trigonometric.call("cos", x)


def tan(x: Operand) -> Variable:
    """Returns the tangent of ``x`` radians, elementwise."""
    return Trigonometric.call("tan", x)


def arcsin(x: Operand) -> Variable:
    """Returns the angle from -pi/2 to pi/2 whose sine is ``x``, elementwise."""
    return Trigonometric.call("arcsin", x)


def arccos(x: Operand) -> Variable:
    """Returns the angle from 0 to pi whose cosine is ``x``, elementwise."""
    return Trigonometric.call("arccos", x)


def arctan(x: Operand) -> Variable:
    """Returns the angle from -pi/2 to pi/2 whose tangent is ``x``, elementwise."""
    return Trigonometric.call("arctan", x)


def _angle_grad(xp: Any, rise: Array, run: Array, gy: Array, side: Array) -> Array:
    """Returns ``gy * side / (rise ** 2 + run ** 2)``, and 0 at the origin and at infinity."""
    # In units of the larger coordinate, the squares neither overflow nor vanish.
    size = xp.maximum(abs(rise), abs(run))
    ratio = xp.minimum(abs(rise), abs(run)) / size
    slope = gy / (1 + ratio * ratio) * (side / size) / size
    return xp.where((size == 0) | (size == math.inf), 0, slope)


class Arctan2(Broadcasting):
    formula = staticmethod(lambda xp, rise, run: xp.arctan2(rise, run))
    grad_formulas = (
        lambda xp, rise, run, gy: _angle_grad(xp, rise, run, gy, run),
        lambda xp, rise, run, gy: _angle_grad(xp, rise, run, gy, -rise),
    )

    def gradient(self, index: int, inputs: Variables, gy: Variable) -> Variable:
        (rise, run), xp = inputs, gy.xp
        size = xp.maximum(abs(rise.array), abs(run.array))
        is_flat = (size == 0) | xp.isinf(size)
        size = xp.where(is_flat, size.dtype.type(1), size)
        rise, run = (masked(side, ~is_flat) / size for side in (rise, run))
        scaled = masked(gy, ~is_flat) / (rise * rise + run * run + is_flat)
        return scaled * (-rise if index else run) / size


def arctan2(x1: Operand, x2: Operand) -> Variable:
    """Returns the angle, from -pi to pi, of the points ``(x2, x1)``, with broadcasting.

    At the origin the gradient is zero.
    """
    return Arctan2().on(float_pair("arctan2", x1, x2))


def sinh(x: Operand) -> Variable:
    """Returns the hyperbolic sine of ``x``, elementwise."""
    return Trigonometric.call("sinh", x)


def cosh(x: Operand) -> Variable:
    """Returns the hyperbolic cosine of ``x``, elementwise."""
    return Trigonometric.call("cosh", x)


def arctanh(x: Operand) -> Variable:
    """Returns the inverse of ``tanh``, elementwise, for ``x`` between -1 and 1."""
    return Trigonometric.call("arctanh", x)


Trigonometric.ops = SimpleNamespace(sin=sin, cos=cos, sinh=sinh, cosh=cosh, sqrt=sqrt)
