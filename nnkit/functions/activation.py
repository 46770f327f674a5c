"""Activation functions."""

from nnkit import _kernels
from nnkit._arrays import Array, array_module, widen
from nnkit.core.function_node import FunctionNode
from nnkit.core.variable import Variable
from nnkit.functions._op import (
    Arrays,
    Gradients,
    Indexes,
    Operand,
    Variables,
    axes_of,
    floating,
    integer,
)
from nnkit.functions.exponential import exp
from nnkit.functions.reduction import sum

__all__ = ["log_softmax", "relu", "softmax"]


class ReLU(FunctionNode):
    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_outputs((0,))
        return (_kernels.relu(inputs[0]),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return ReLUGrad(self.get_retained_outputs()[0].array).apply(grads)


class ReLUGrad(FunctionNode):
    """Passes its input where ``y`` is positive. ``y`` is no input: the mask has no slope."""

    def __init__(self, y: Array) -> None:
        self.y = y

    def forward(self, inputs: Arrays) -> Arrays:
        return (_kernels.relu_grad(self.y, inputs[0]),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return ReLUGrad(self.y).apply(grads)


def relu(x: Operand) -> Variable:
    """Returns ``max(x, 0)``, cell by cell. NaN stays NaN.

    >>> F.relu(np.array([-1.0, 2.0])).array.tolist()
    [0.0, 2.0]
    """
    return ReLU().apply((floating("relu", "x", x),))[0]


def _below_maximum(x: Array, axis: int) -> Array:
    """Shifts ``x`` so that ``exp`` cannot overflow, which leaves its softmax unchanged."""
    return widen(x) - x.max(axis=axis, keepdims=True)


class Softmax(FunctionNode):
    def __init__(self, axis: int) -> None:
        self.axis = axis

    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        self.retain_outputs((0,))
        y = array_module(x).exp(_below_maximum(x, self.axis))
        y /= y.sum(axis=self.axis, keepdims=True)
        return (y.astype(x.dtype, copy=False),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        (y,), (gy,) = self.get_retained_outputs(), grads
        return (y * (gy - sum(gy * y, self.axis, keepdims=True)),)


class LogSoftmax(FunctionNode):
    def __init__(self, axis: int) -> None:
        self.axis = axis

    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        self.retain_outputs((0,))
        xp, y = array_module(x), _below_maximum(x, self.axis)
        y -= xp.log(xp.exp(y).sum(axis=self.axis, keepdims=True))
        return (y.astype(x.dtype, copy=False),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        (y,), (gy,) = self.get_retained_outputs(), grads
        return (gy - exp(y) * sum(gy, self.axis, keepdims=True),)


def _class_axis(op: str, x: Variable, axis: int) -> int:
    (axis,) = axes_of(op, integer(op, "axis", axis), x.shape)
    if x.shape[axis] == 0:
        raise ValueError(f"{op}: axis {axis} of x, of shape {x.shape}, is empty. It needs a class.")
    return axis


def softmax(x: Operand, axis: int = 1) -> Variable:
    """Returns ``exp(x) / sum(exp(x))`` along ``axis``: probabilities from scores.

    >>> F.softmax(np.zeros((1, 4))).array.tolist()
    [[0.25, 0.25, 0.25, 0.25]]
    """
    x = floating("softmax", "x", x)
    return Softmax(_class_axis("softmax", x, axis)).apply((x,))[0]


def log_softmax(x: Operand, axis: int = 1) -> Variable:
    """Returns ``log(softmax(x, axis))``, exact even where the probability underflows.

    >>> F.log_softmax(np.array([[0.0, -1000.0]])).array.tolist()
    [[0.0, -1000.0]]
    """
    x = floating("log_softmax", "x", x)
    return LogSoftmax(_class_axis("log_softmax", x, axis)).apply((x,))[0]
