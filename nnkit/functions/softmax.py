"""Softmax and its logarithm."""

from nnkit import _kernels
from nnkit._base.configuration import config
from nnkit._kernels import formula
from nnkit.core.deferral import LEAST_TO_DEFER, Deferred, defer, defer_gradient
from nnkit.core.fused_readers import joins_by_rows
from nnkit.core.variable import Variable, wrap
from nnkit.functions._arguments import floating
from nnkit.functions._op import AlongAxis, Arrays, Gradients, Indexes, Operand, Variables
from nnkit.functions._pointwise import widened
from nnkit.functions._shapes import one_axis
from nnkit.functions.array import with_dtype
from nnkit.functions.exponential import exp
from nnkit.functions.reduction import sum

__all__ = ["log_softmax", "softmax"]


class Softmax(AlongAxis):
    log = False
    formulas = formula.softmax, formula.softmax_grad
    _takes_deferred = True

    def _defer(self, inputs: list) -> Deferred | None:
        (x,) = inputs
        is_waiting = type(x) is Deferred and x.known() is None
        if not (is_waiting and self.axis == x.ndim - 1 and joins_by_rows(x)):
            return None
        self.retain_outputs((0,))
        return defer(self.formulas[0], x)

    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_outputs((0,))
        return (_kernels.softmax(inputs[0], self.axis, self.log),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        (y,), (gy,) = self.get_retained_outputs(), grads
        if config.enable_backprop:
            return (with_dtype(self.composed_gradient(widened(y), widened(gy)), gy.dtype),)
        is_large = y.size >= LEAST_TO_DEFER and self.axis == y.ndim - 1
        may_wait = is_large and joins_by_rows(y._array, gy._form)
        if may_wait and (gx := defer_gradient(self.formulas[1], y._array, gy._form)):
            return (wrap(gx),)
        return (wrap(_kernels.softmax_grad(y._array, gy._array, self.axis, self.log)),)

    def composed_gradient(self, y: Variable, gy: Variable) -> Variable:
        return y * (gy - sum(gy * y, self.axis, keepdims=True))


class LogSoftmax(Softmax):
    log = True
    formulas = formula.log_softmax, formula.log_softmax_grad

    def composed_gradient(self, y: Variable, gy: Variable) -> Variable:
        return gy - exp(y) * sum(gy, self.axis, keepdims=True)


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
