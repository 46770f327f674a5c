"""Sums and means over axes."""

import math

from nnkit import _kernels
from nnkit._arrays import Array, Shape
from nnkit.core.function_node import FunctionNode
from nnkit.core.variable import Variable
from nnkit.functions._op import (
    Arrays,
    Axes,
    Gradients,
    Indexes,
    Operand,
    Variables,
    axes_of,
    dtype_error,
    floating,
)
from nnkit.functions.array import broadcast_to, reshape

__all__ = ["average", "mean", "sum"]


class Reduction(FunctionNode):
    def __init__(self, axes: tuple[int, ...], keepdims: bool) -> None:
        self.axes, self.keepdims = axes, keepdims

    def count(self, shape: Shape) -> int:
        """Returns how many cells of the input make one of the output."""
        return math.prod(shape[axis] for axis in self.axes)

    def shaped(self, y: Array) -> Array:
        """Drops the reduced axes from a result that has them with size 1, unless they are kept."""
        return y if self.keepdims else y.squeeze(self.axes)

    def spread(self, gy: Variable) -> Variable:
        """Repeats a gradient along the reduced axes."""
        shape = self.inputs[0].shape
        kept = [1 if axis in self.axes else size for axis, size in enumerate(shape)]
        return broadcast_to(reshape(gy, kept), shape)


class Sum(Reduction):
    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        return (self.shaped(_kernels.scaled_sum(x, self.axes, 1.0)),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return (self.spread(grads[0]),)


class Mean(Reduction):
    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        count = self.count(x.shape)
        return (self.shaped(_kernels.scaled_sum(x, self.axes, 1 / count if count else math.nan)),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return (self.spread(grads[0] / max(self.count(self.inputs[0].shape), 1)),)


def sum(x: Operand, axis: Axes = None, keepdims: bool = False) -> Variable:
    """Sums ``x`` over ``axis``, by default all axes. ``keepdims`` leaves them with size 1.

    >>> F.sum(np.ones((2, 3)), axis=1).array.tolist()
    [3.0, 3.0]
    """
    x = floating("sum", "x", x)
    return Sum(axes_of("sum", axis, x.shape), bool(keepdims)).apply((x,))[0]


def mean(
    x: Operand, axis: Axes = None, weights: Operand | None = None, keepdims: bool = False
) -> Variable:
    """Averages ``x`` over ``axis``, by default all axes. ``keepdims`` leaves them with size 1.

    With ``weights`` the result is ``sum(x * weights) / sum(weights)``. They have the shape of the
    averaged axes.

    >>> F.mean(np.array([1.0, 5.0]), weights=np.array([3.0, 1.0])).array.tolist()
    2.0
    """
    x = floating("mean", "x", x)
    axes = axes_of("mean", axis, x.shape)
    if weights is None:
        return Mean(axes, bool(keepdims)).apply((x,))[0]
    weights = floating("mean", "weights", weights)
    if weights.dtype != x.dtype:
        raise dtype_error("mean", "weights", weights.dtype, "x", x.dtype)
    averaged = tuple(x.shape[axis] for axis in sorted(axes))
    if weights.shape != averaged:
        raise ValueError(
            f"mean: weights has shape {weights.shape}, but axes {axes} of x, of shape {x.shape}, "
            f"need {averaged}. Give one weight for each averaged cell, or another axis."
        )
    aligned = reshape(weights, [size if axis in axes else 1 for axis, size in enumerate(x.shape)])
    return sum(x * (aligned / sum(weights)), axes, keepdims)


average = mean
