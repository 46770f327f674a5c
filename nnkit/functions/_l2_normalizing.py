"""The op of ``normalize``.

It is fused along one axis, into which several are merged. Squares that are out of range, and a
backward pass that is itself recorded, are composed of ops.
"""

from typing import Any

import numpy as np

from nnkit import _kernels
from nnkit._base.arrays import Array
from nnkit._base.configuration import config
from nnkit._base.devices import on_device_of
from nnkit._kernels.rescaling import rescaling, rescaling_on_host
from nnkit.core.function_node import FunctionNode
from nnkit.core.ownership import Overwriting
from nnkit.core.variable import Variable, wrap
from nnkit.functions._op import Arrays, Gradients, Indexes, Variables
from nnkit.functions._pointwise import widened
from nnkit.functions.array import with_dtype
from nnkit.functions.exponential import sqrt
from nnkit.functions.reduction import sum


class IsZero(FunctionNode):
    """1 where x is 0, and 0 elsewhere. As an op, it is seen by an export."""

    def forward(self, inputs: Arrays) -> Arrays:
        return ((inputs[0] == 0).astype(inputs[0].dtype),)


def _measured(
    x: Variable, axes: tuple[int, ...], eps: float
) -> tuple[Variable, Variable, Variable, Any]:
    """Returns ``x``, its norm (1 for a zero vector) and ``norm + eps``, all times some factors.

    The factors come last. They keep the squares in range, and are None if nothing is rescaled.
    """
    with np.errstate(over="ignore"):
        squares = sum(x * x, axes, keepdims=True)
    factors, floor = rescaling(squares._array, eps * eps), eps
    if factors is not None:
        with on_device_of(factors):
            x, floor = x * factors, factors * eps
        squares = sum(x * x, axes, keepdims=True)
    (is_zero,) = IsZero().apply((squares._array,))
    # The root's slope at 0 is infinite, so a zero vector takes the root of 1 and then drops it.
    norm = sqrt(squares + is_zero)
    return x, norm, norm - is_zero + floor, factors


def euclidean_norm(x: Variable, axes: tuple[int, ...]) -> Variable:
    """Returns the norm over ``axes``, which keep size 1. Its gradient at zero is zero."""
    _, _, norm, factors = _measured(x, axes, 0.0)
    return norm if factors is None else norm / factors


def composed_normalize(x: Variable, axes: tuple[int, ...], eps: float) -> Variable:
    scaled, _, divisor, _ = _measured(widened(x), axes, eps)
    return with_dtype(scaled / divisor, x.dtype)


class L2Normalization(Overwriting):
    """x -> x / (norm + eps), along ``axis``."""

    mean_square: Array = None  # if the fused gradient can use it

    def __init__(self, axis: int, eps: float) -> None:
        self.axis, self.eps = axis, eps

    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        self.retain_inputs((0,))
        y, mean_square = _kernels.l2_norm(x, self.axis, self.eps)
        if rescaling_on_host(mean_square, self.eps * self.eps) is not None:
            constant = Variable(x, requires_grad=False)
            return (composed_normalize(constant, (self.axis,), self.eps)._array,)
        self.mean_square = mean_square
        return (y.astype(x.dtype, copy=False),)

    def backward(self, indexes: Indexes, grads: Variables, overwrite_gy: bool = False) -> Gradients:
        (x,), (gy,) = self.get_retained_inputs(), grads
        if config.enable_backprop or self.mean_square is None:
            return (with_dtype(self.composed_gradient(widened(x), widened(gy)), x.dtype),)
        gx = _kernels.l2_norm_grad(
            x._array, gy._array, self.mean_square, self.axis, self.eps, overwrite_gy
        )
        return (wrap(gx.astype(x.dtype, copy=False)),)

    def composed_gradient(self, x: Variable, gy: Variable) -> Variable:
        x, norm, divisor, factors = _measured(x, (self.axis,), self.eps)
        gx = (gy - x / norm * sum(gy * (x / divisor), self.axis, keepdims=True)) / divisor
        return gx if factors is None else gx * factors
