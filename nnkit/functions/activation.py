"""Elementwise activation functions, and maxout."""

import math
from collections.abc import Sequence
from typing import Any

from nnkit import _kernels
from nnkit._base.arrays import FLOAT16, Array
from nnkit._base.configuration import config
from nnkit._base.numbers import choice, integer, real
from nnkit._kernels import formula as formulas
from nnkit._kernels.reference.activation import (
    GELU_CUBIC,
    GELU_FLAT,
    GELU_LINEAR,
    SATURATED,
    tanh_gelu_slope,
)
from nnkit.core.deferral import LEAST_TO_DEFER, Deferred, defer_gradient, forced, let_go
from nnkit.core.function_node import FunctionNode
from nnkit.core.variable import Variable, wrap
from nnkit.functions._arguments import floating
from nnkit.functions._op import Arrays, Gradients, Indexes, Operand, PerElement, Variables
from nnkit.functions._pointwise import Broadcasting, Fused, Pointwise, masked
from nnkit.functions._shapes import one_axis
from nnkit.functions._unpooling import through_pooling
from nnkit.functions.arithmetic import aligned
from nnkit.functions.array import reshape
from nnkit.functions.elementwise import clip, square
from nnkit.functions.exponential import exp
from nnkit.functions.extrema import max
from nnkit.functions.joining import concat

__all__ = [
    "clipped_relu",
    "crelu",
    "elu",
    "gelu",
    "hard_sigmoid",
    "hard_swish",
    "leaky_relu",
    "log_sigmoid",
    "maxout",
    "prelu",
    "relu",
    "relu6",
    "selu",
    "sigmoid",
    "silu",
    "softplus",
    "swish",
    "tanh",
]


class ReLU(PerElement):
    formula = staticmethod(formulas.relu)

    def retain(self, inputs: Sequence[Any]) -> None:
        self.retain_outputs((0,))

    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_outputs((0,))
        return (_kernels.relu(inputs[0]),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        ((_, y),), (gy,) = self._retained_outputs, grads
        if config.enable_backprop:
            return ReLUGrad(forced(y)).apply(grads)
        if y.size >= LEAST_TO_DEFER:
            if type(y) is Deferred and y.terms and (value := y.known()) is not None:
                let_go(y, value)
                y = value
            gx: Any = through_pooling(y, gy._form)
            if gx is not None or (gx := defer_gradient(formulas.relu_grad, y, gy._form)):
                return (wrap(gx),)
        return (wrap(_kernels.relu_grad(forced(y), gy._array)),)


class ReLUGrad(FunctionNode):
    """Passes its input where ``y`` is positive. ``y`` is no input: the mask has no slope."""

    def __init__(self, y: Array) -> None:
        self.y = y

    def forward(self, inputs: Arrays) -> Arrays:
        return (_kernels.relu_grad(self.y, inputs[0]),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return ReLUGrad(self.y).apply(grads)


def relu(x: Operand) -> Variable:
    """Returns ``max(x, 0)``, elementwise. NaN stays NaN.

    >>> F.relu(np.array([-1.0, 2.0])).array.tolist()
    [0.0, 2.0]
    """
    return ReLU().apply((floating("relu", "x", x),))[0]


def crelu(x: Operand, axis: int = 1) -> Variable:
    """Returns ``relu(x)`` and ``relu(-x)`` joined along ``axis``, whose size doubles.

    >>> F.crelu(np.array([[-1.0, 2.0]])).array.tolist()
    [[0.0, 2.0, 1.0, 0.0]]
    """
    x = floating("crelu", "x", x)
    axis = one_axis("crelu", axis, x.shape)
    return relu(concat((x, -x), axis))


class Activation(Fused):
    """A function with a pair of kernels of its own."""

    name: str  # in the kernels' table

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "name" in vars(cls):
            cls.formula = staticmethod(getattr(formulas, cls.name))
            cls.grad_formula = staticmethod(getattr(formulas, f"{cls.name}_grad"))

    def fused_value(self, x: Array) -> Array:
        return _kernels.activation(x, self.name, self.scalars)

    def fused_gradient(self, kept: Array, gy: Array) -> Array:
        return _kernels.activation_grad(kept, gy, self.name, self.scalars)


class ClippedReLU(Fused):
    formula, grad_formula = staticmethod(formulas.clip), staticmethod(formulas.clip_grad)

    def __init__(self, z: float) -> None:
        self.z, self.scalars = z, (0.0, z)

    def retain(self, inputs: Sequence[Any]) -> None:
        self.reads_output = inputs[0].dtype != FLOAT16  # where a clipped y may round to below z
        super().retain(inputs)

    def fused_value(self, x: Array) -> Array:
        return _kernels.activation(x, "clipped_relu", (self.z,))

    def fused_gradient(self, kept: Array, gy: Array) -> Array:
        return _kernels.activation_grad(kept, gy, "clipped_relu", (self.z,))

    def gradient(self, x: Variable, gy: Variable) -> Variable:
        return masked(gy, (x.array > 0) & (x.array < x.dtype.type(self.z)))


def clipped_relu(x: Operand, z: float = 20.0) -> Variable:
    """Returns ``min(max(x, 0), z)``, elementwise. Its gradient at 0 and at ``z`` is zero."""
    return ClippedReLU(real("clipped_relu", "z", z, above=0, hint="It is the upper limit.")).of(
        "clipped_relu", x
    )


def relu6(x: Operand) -> Variable:
    """Returns ``min(max(x, 0), 6)``, elementwise. Its gradient at 0 and at 6 is zero."""
    return ClippedReLU(6.0).of("relu6", x)


def _slope(xp: Any, x: Any, leak: float) -> Any:
    return xp.where(x <= 0, leak, 1)


class LeakyReLU(Activation):
    name = "leaky_relu"

    def __init__(self, slope: float) -> None:
        self.slope, self.scalars = slope, (slope,)
        self.reads_output = slope > 0  # then y has the sign of x

    def gradient(self, x: Variable, gy: Variable) -> Variable:
        return gy * _kernels.evaluate(x._array, _slope, self.slope)


def leaky_relu(x: Operand, slope: float = 0.2) -> Variable:
    """Returns ``x`` where it is positive, and elsewhere ``slope * x``.

    >>> F.leaky_relu(np.array([-1.0, 2.0])).array.tolist()
    [-0.2, 2.0]
    """
    return LeakyReLU(real("leaky_relu", "slope", slope)).of("leaky_relu", x)


class PReLU(Broadcasting):
    formula = staticmethod(lambda xp, x, W: xp.where(x < 0, x * W, x))
    grad_formulas = (
        lambda xp, x, W, gy: xp.where(x < 0, gy * W, gy),
        lambda xp, x, W, gy: gy * xp.where(x < 0, x, 0),
    )

    def gradient(self, index: int, inputs: Variables, gy: Variable) -> Variable:
        x, W = inputs
        leaks = x.array < 0
        return gy * masked(x, leaks) if index else masked(gy * W, leaks) + masked(gy, ~leaks)


def prelu(x: Operand, W: Operand) -> Variable:
    """Returns ``W * x`` where ``x`` is negative, and elsewhere ``x``: a learned leak.

    Args:
        x: (N, C, ...).
        W: (), (C,), or more of the sizes that follow N.

    >>> F.prelu(np.array([[-2.0, -2.0, 2.0]]), np.array([0.5, 0.25, 0.5])).array.tolist()
    [[-1.0, -0.5, 2.0]]
    """
    return PReLU().on(aligned("prelu", x, "W", W, 1))


class ELU(Activation):
    name = "elu"

    def __init__(self, alpha: float) -> None:
        self.alpha, self.scalars = alpha, (alpha,)

    def gradient(self, x: Variable, gy: Variable) -> Variable:
        return gy * exp(masked(x, x.array <= 0)) * _kernels.evaluate(x._array, _slope, self.alpha)


def elu(x: Operand, alpha: float = 1.0) -> Variable:
    """Returns ``x`` where it is positive, and elsewhere ``alpha * (exp(x) - 1)``."""
    return ELU(real("elu", "alpha", alpha)).of("elu", x)


def selu(
    x: Operand, alpha: float = 1.6732632423543772, scale: float = 1.0507009873554805
) -> Variable:
    """Returns ``scale * elu(x, alpha)``. The defaults keep a mean of 0 and a variance of 1."""
    return ELU(real("selu", "alpha", alpha)).of("selu", x) * real("selu", "scale", scale)


class Sigmoid(Activation):
    name, reads_output = "sigmoid", True

    def gradient(self, y: Variable, gy: Variable) -> Variable:
        return gy * y * (1 - y)


def sigmoid(x: Operand) -> Variable:
    """Returns ``1 / (1 + exp(-x))``, elementwise.

    >>> F.sigmoid(np.array([-1000.0, 0.0, 1000.0])).array.tolist()
    [0.0, 0.5, 1.0]
    """
    return Sigmoid().of("sigmoid", x)


class HardSigmoid(Fused):
    formula = staticmethod(lambda xp, x: xp.clip(x * 0.2 + 0.5, 0, 1))
    grad_formula = staticmethod(lambda xp, x, gy: xp.where(abs(x) < 2.5, gy * 0.2, 0))

    def gradient(self, x: Variable, gy: Variable) -> Variable:
        return masked(gy * 0.2, abs(x.array) < 2.5)


def hard_sigmoid(x: Operand) -> Variable:
    """Returns ``clip(0.2 * x + 0.5, 0, 1)``, elementwise: a sigmoid of three straight lines."""
    return HardSigmoid().of("hard_sigmoid", x)


class HardSwish(Fused):
    formula = staticmethod(formulas.hard_swish)
    grad_formula = staticmethod(formulas.hard_swish_grad)

    def gradient(self, x: Variable, gy: Variable) -> Variable:
        is_curved, is_linear = ~(abs(x.array) >= 3), x.array >= 3
        return masked(gy * (clip(x, -3, 3) / 3 + 0.5), is_curved) + masked(gy, is_linear)


def hard_swish(x: Operand) -> Variable:
    """Returns ``x * relu6(x + 3) / 6``, elementwise: MobileNetV3's stand-in for ``silu``.

    Its gradient is 0 at -3 and 1 at 3.

    >>> F.hard_swish(np.array([0.0, 1.5, 4.0])).array.tolist()
    [0.0, 1.125, 4.0]
    """
    return HardSwish().of("hard_swish", x)


class Tanh(Activation):
    name, reads_output = "tanh", True

    def gradient(self, y: Variable, gy: Variable) -> Variable:
        return gy * (1 - square(y))


def tanh(x: Operand) -> Variable:
    """Returns the hyperbolic tangent of ``x``, elementwise."""
    return Tanh().of("tanh", x)


class Softplus(Fused):
    formula = staticmethod(lambda xp, x, beta, inverse: formulas.softplus(xp, x * beta) * inverse)
    grad_formula = staticmethod(lambda xp, x, gy, beta, _: gy * formulas.sigmoid(xp, x * beta))

    def __init__(self, beta: float) -> None:
        self.beta, self.scalars = beta, (beta, 1 / beta)

    def gradient(self, x: Variable, gy: Variable) -> Variable:
        return gy * sigmoid(x * self.beta)


def softplus(x: Operand, beta: float = 1.0) -> Variable:
    """Returns ``log(1 + exp(beta * x)) / beta``, elementwise: a smooth ``relu``.

    >>> F.softplus(np.array([-1000.0, 1000.0])).array.tolist()
    [0.0, 1000.0]
    """
    beta = real("softplus", "beta", beta)
    if beta == 0:
        raise ValueError("softplus: beta must not be 0, since it divides the result. Try 1.")
    return Softplus(beta).of("softplus", x)


def log_sigmoid(x: Operand) -> Variable:
    """Returns ``log(sigmoid(x))``, elementwise, with all its digits however large ``|x|`` is.

    >>> F.log_sigmoid(np.array([-1000.0, 0.0])).array.round(4).tolist()
    [-1000.0, -0.6931]
    """
    return Softplus(-1.0).of("log_sigmoid", x)


class SiLU(Activation):
    name = "silu"

    def gradient(self, x: Variable, gy: Variable) -> Variable:
        gate = sigmoid(x)
        return gy * gate * (1 + (1 - gate) * clip(x, -SATURATED, SATURATED))


def silu(x: Operand) -> Variable:
    """Returns ``x * sigmoid(x)``, elementwise."""
    return SiLU().of("silu", x)


def _swish_grad(index: int, x: Any, beta: Any, gy: Any, gate: Any) -> Any:
    through_gate = gy * gate * (1 - gate) * x
    return through_gate * x if index else gy * gate + through_gate * beta


class LearnedSwish(Broadcasting):
    formula = staticmethod(lambda xp, x, beta: x * formulas.sigmoid(xp, x * beta))
    grad_formulas = (
        lambda xp, x, beta, gy: _swish_grad(0, x, beta, gy, formulas.sigmoid(xp, x * beta)),
        lambda xp, x, beta, gy: _swish_grad(1, x, beta, gy, formulas.sigmoid(xp, x * beta)),
    )

    def gradient(self, index: int, inputs: Variables, gy: Variable) -> Variable:
        x, beta = inputs
        return _swish_grad(index, x, beta, gy, sigmoid(x * beta))


def swish(x: Operand, beta: Operand) -> Variable:
    """Returns ``x * sigmoid(beta * x)``: ``silu`` with a learned steepness.

    Args:
        x: (N, C, ...).
        beta: (), (C,), or more of the sizes that follow N.
    """
    return LearnedSwish().on(aligned("swish", x, "beta", beta, 1))


class GELU(Activation):
    name = "gelu"

    def gradient(self, x: Variable, gy: Variable) -> Variable:
        return gy * GELUSlope().apply((x,))[0]


class GELUSlope(Pointwise):
    def value(self, xp: Any, x: Array) -> Array:
        return _kernels.activation_grad(x, xp.ones_like(x), "gelu", ())

    def gradient(self, x: Variable, gy: Variable) -> Variable:
        squared = square(x)
        return gy * exp(squared * -0.5) * (2 - squared) / math.sqrt(2 * math.pi)


class TanhGELU(Fused):
    linear, cubic = GELU_LINEAR, GELU_CUBIC
    formula = staticmethod(formulas.tanh_gelu)
    grad_formula = staticmethod(formulas.tanh_gelu_grad)

    def gradient(self, x: Variable, gy: Variable) -> Variable:
        return gy * tanh_gelu_slope(clip(x, -GELU_FLAT, GELU_FLAT), sigmoid)


def gelu(x: Operand, approximate: str = "none") -> Variable:
    """Returns ``x * (1 + erf(x / sqrt(2))) / 2``, elementwise.

    With ``approximate="tanh"``, as in GPT-2, ``tanh(sqrt(2 / pi) * (x + 0.044715 * x ** 3))`` takes
    the place of the ``erf``.

    >>> F.gelu(np.array([-1.0, 1.0])).array.round(4).tolist()
    [-0.1587, 0.8413]
    """
    choice("gelu", "approximate", approximate, ("none", "tanh"))
    return (TanhGELU() if approximate == "tanh" else GELU()).of("gelu", x)


def maxout(x: Operand, pool_size: int, axis: int = 1) -> Variable:
    """Returns the largest of each run of ``pool_size`` elements along ``axis``.

    >>> F.maxout(np.array([[1.0, 2.0, 4.0, 3.0]]), 2).array.tolist()
    [[2.0, 4.0]]
    """
    x = floating("maxout", "x", x)
    pool_size = integer("maxout", "pool_size", pool_size, minimum=1)
    axis = one_axis("maxout", axis, x.shape)
    runs, remainder = divmod(x.shape[axis], pool_size)
    if remainder:
        raise ValueError(
            f"maxout: axis {axis} of x, of shape {x.shape}, does not split into runs of "
            f"{pool_size}. Make its size a multiple of pool_size."
        )
    return max(reshape(x, (*x.shape[:axis], runs, pool_size, *x.shape[axis + 1 :])), axis + 1)
