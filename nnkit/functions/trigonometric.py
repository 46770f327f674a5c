"""Circular and hyperbolic functions, elementwise. Angles are in radians."""

from nnkit._base.arrays import array_module
from nnkit.core.function_node import FunctionNode
from nnkit.core.variable import Variable
from nnkit.functions._op import Arrays, Gradients, Indexes, Operand, Variables
from nnkit.functions._pointwise import Ufunc, masked, widened
from nnkit.functions.arithmetic import float_pair
from nnkit.functions.array import unbroadcast, with_dtype
from nnkit.functions.exponential import sqrt

__all__ = ["arccos", "arcsin", "arctan", "arctan2", "arctanh", "cos", "cosh", "sin", "sinh", "tan"]


class Trigonometric(Ufunc):
    gradients = {
        "sin": lambda x, gy: gy * cos(x),
        "cos": lambda x, gy: -gy * sin(x),
        "tan": lambda x, gy: gy / cos(x) ** 2,
        "arcsin": lambda x, gy: gy / sqrt((1 - x) * (1 + x)),
        "arccos": lambda x, gy: -gy / sqrt((1 - x) * (1 + x)),
        "arctan": lambda x, gy: gy / (1 + x * x),
        "sinh": lambda x, gy: gy * cosh(x),
        "cosh": lambda x, gy: gy * sinh(x),
        "arctanh": lambda x, gy: gy / ((1 - x) * (1 + x)),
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


class Arctan2(FunctionNode):
    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_inputs((0, 1))
        return (array_module(inputs[0]).arctan2(*inputs),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        (rise, run), (gy,) = map(widened, self.get_retained_inputs()), grads
        xp = array_module(gy.array)
        size = xp.maximum(abs(rise.array), abs(run.array))
        is_flat = (size == 0) | xp.isinf(size)
        # In units of the larger coordinate, the squares neither overflow nor vanish.
        size = xp.where(is_flat, size.dtype.type(1), size)
        rise, run = (masked(side, ~is_flat) / size for side in (rise, run))
        scaled = masked(widened(gy), ~is_flat) / (rise * rise + run * run + is_flat)
        slopes = {i: scaled * (-rise if i else run) / size for i in indexes}
        return [with_dtype(unbroadcast(slopes[i], self.inputs[i].shape), gy.dtype) for i in indexes]


def arctan2(x1: Operand, x2: Operand) -> Variable:
    """Returns the angle, from -pi to pi, of the points ``(x2, x1)``, with broadcasting.

    At the origin the gradient is zero.
    """
    return Arctan2().apply(float_pair("arctan2", x1, x2))[0]


def sinh(x: Operand) -> Variable:
    """Returns the hyperbolic sine of ``x``, elementwise."""
    return Trigonometric.call("sinh", x)


def cosh(x: Operand) -> Variable:
    """Returns the hyperbolic cosine of ``x``, elementwise."""
    return Trigonometric.call("cosh", x)


def arctanh(x: Operand) -> Variable:
    """Returns the inverse of ``tanh``, elementwise, for ``x`` between -1 and 1."""
    return Trigonometric.call("arctanh", x)
