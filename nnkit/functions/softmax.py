"""Softmax and its logarithm."""

from nnkit._base.arrays import Array, array_module, widen
from nnkit.core.variable import Variable
from nnkit.functions._arguments import floating
from nnkit.functions._op import AlongAxis, Arrays, Gradients, Indexes, Operand, Variables
from nnkit.functions._pointwise import widened
from nnkit.functions._shapes import one_axis
from nnkit.functions.array import with_dtype
from nnkit.functions.exponential import exp
from nnkit.functions.reduction import sum

__all__ = ["log_softmax", "softmax"]


def _below_maximum(x: Array, axis: int) -> Array:
    """Shifts ``x`` so that ``exp`` cannot overflow, which leaves its softmax unchanged."""
    return widen(x) - x.max(axis=axis, keepdims=True)


class Softmax(AlongAxis):
    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        self.retain_outputs((0,))
        y = array_module(x).exp(_below_maximum(x, self.axis))
        y /= y.sum(axis=self.axis, keepdims=True)
        return (y.astype(x.dtype, copy=False),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        y, gy = map(widened, self.get_retained_outputs() + grads)
        return (with_dtype(y * (gy - sum(gy * y, self.axis, keepdims=True)), grads[0].dtype),)


class LogSoftmax(AlongAxis):
    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        self.retain_outputs((0,))
        xp, y = array_module(x), _below_maximum(x, self.axis)
        y -= xp.log(xp.exp(y).sum(axis=self.axis, keepdims=True))
        return (y.astype(x.dtype, copy=False),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        y, gy = map(widened, self.get_retained_outputs() + grads)
        return (with_dtype(gy - exp(y) * sum(gy, self.axis, keepdims=True), grads[0].dtype),)


def _class_axis(op: str, x: Variable, axis: int) -> int:
    axis = one_axis(op, axis, x.shape)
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
