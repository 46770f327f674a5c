"""Sums, means and products over axes."""

import functools
import math

import numpy as np

from nnkit import _kernels
from nnkit._base.arrays import Array, Shape
from nnkit._base.configuration import config
from nnkit._base.numbers import flag
from nnkit._kernels.formula import absolute
from nnkit.core.function_node import FunctionNode
from nnkit.core.fused_readers import summed
from nnkit.core.variable import Variable, wrap
from nnkit.functions._arguments import floating, like, variable
from nnkit.functions._op import (
    AlongAxis,
    Arrays,
    Axes,
    Gradients,
    Indexes,
    Operand,
    Variables,
    gradient_by,
)
from nnkit.functions._pointwise import evaluated, weighted, widened
from nnkit.functions._shapes import axes_of, one_axis
from nnkit.functions.arithmetic import DivByConstant
from nnkit.functions.array import BroadcastTo, as_floats, cast, transpose, with_dtype, with_shape
from nnkit.functions.indexing import along
from nnkit.functions.joining import concat

__all__ = ["average", "batch_l2_norm_squared", "cumprod", "cumsum", "mean", "prod", "sum"]


@functools.lru_cache(maxsize=1024)
def _with_ones(shape: Shape, axes: tuple[int, ...]) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


class Reduction(FunctionNode):
    def __init__(self, axes: tuple[int, ...], keepdims: bool) -> None:
        self.axes, self.keepdims = axes, keepdims

    def count(self, shape: Shape) -> int:
        """Returns how many elements of the input make one of the output."""
        return math.prod(map(shape.__getitem__, self.axes))

    def shaped(self, y: Array) -> Array:
        """Drops the reduced axes from a result that has them with size 1, unless they are kept."""
        return y if self.keepdims else y.squeeze(self.axes)

    def unsqueezed(self, y: Variable) -> Variable:
        """For ``backward``: gives a result, or its gradient, the reduced axes with size 1."""
        shape = _with_ones(self.inputs[0].shape, self.axes)
        return with_shape(y, shape) if config.enable_backprop else wrap(y._array.reshape(shape))

    def spread(self, gy: Variable) -> Variable:
        """Repeats a gradient along the reduced axes."""
        shape = self.inputs[0].shape
        if config.enable_backprop:
            return BroadcastTo(shape).apply((self.unsqueezed(gy),))[0]
        return wrap(_kernels.broadcast_to(gy._array.reshape(_with_ones(shape, self.axes)), shape))


class ScaledSum(Reduction):
    _takes_deferred = True

    def scale(self, shape: Shape) -> float:
        return 1.0

    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        return (self.shaped(_kernels.scaled_sum(x, self.axes, self.scale(x.shape))),)

    def _defer(self, inputs: list) -> Array | None:
        (x,) = inputs
        y = summed(x, _with_ones(x.shape, self.axes), self.scale(x.shape))
        return None if y is None else self.shaped(y)


class Sum(ScaledSum):
    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return (self.spread(grads[0]),)


class Mean(ScaledSum):
    def scale(self, shape: Shape) -> float:
        return 1 / (self.count(shape) or math.nan)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        count = float(max(self.count(self.inputs[0].shape), 1))
        return (self.spread(gradient_by(DivByConstant(count), grads[0])),)


def summable(op: str, x: Operand) -> Variable:
    """Returns floats as they are, and a mask or integers as int64, which holds their totals."""
    x = variable(op, "x", x)
    if x._form.dtype.kind not in "biu":
        return floating(op, "x", x)
    return x if x.dtype.itemsize == 8 else cast(x, np.int64)


def sum(x: Operand, axis: Axes = None, keepdims: bool = False) -> Variable:
    """Sums ``x`` over ``axis``, by default all axes. ``keepdims`` leaves them with size 1.

    A mask or integers give int64.

    >>> F.sum(np.ones((2, 3)), axis=1).array.tolist()
    [3.0, 3.0]
    """
    x = summable("sum", x)
    return Sum(axes_of("sum", axis, x.shape), flag("sum", "keepdims", keepdims)).apply((x,))[0]


def mean(
    x: Operand, axis: Axes = None, weights: Operand | None = None, keepdims: bool = False
) -> Variable:
    """Averages ``x`` over ``axis``, by default all axes. ``keepdims`` leaves them with size 1.

    With ``weights`` the result is ``sum(x * weights) / sum(weights)``. They have the shape of the
    averaged axes. An element of weight 0 is left out, even a NaN. A mask or integers give
    ``config.dtype``.

    >>> F.mean(np.array([1.0, 5.0]), weights=np.array([3.0, 1.0])).array.tolist()
    2.0
    """
    x = as_floats("mean", x)
    axes, keepdims = axes_of("mean", axis, x.shape), flag("mean", "keepdims", keepdims)
    if weights is None:
        return Mean(axes, keepdims).apply((x,))[0]
    weights = like("mean", "weights", weights, "x", x)
    averaged = tuple(x.shape[axis] for axis in sorted(axes))
    if weights.shape != averaged:
        raise ValueError(
            f"mean: weights has shape {weights.shape}, but axes {axes} of x, of shape {x.shape}, "
            f"need {averaged}. Give one weight for each averaged element, or another axis."
        )
    weights = widened(weights)
    aligned = with_shape(
        weights, [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
    )
    return with_dtype(sum(weighted(widened(x), aligned / sum(weights)), axes, keepdims), x.dtype)


average = mean


def _are_normal(x: Array) -> bool:
    if not x.size:
        return True
    size, limits, axes = _kernels.evaluate(x, absolute), np.finfo(x.dtype), tuple(range(x.ndim))
    low, high = (_kernels.extremum(size, axes, method) for method in ("min", "max"))
    return bool((low >= limits.tiny) & (high <= limits.max))


class Prod(Reduction):
    """Never sees float16."""

    quotient = staticmethod(lambda xp, x, y, gy: y / x * gy)

    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_inputs((0,))
        self.retain_outputs((0,))
        return (self.shaped(_kernels.product(inputs[0], self.axes)),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        (x,), (y,), (gy,) = self.get_retained_inputs(), self.get_retained_outputs(), grads
        if not x.size:
            return (self.spread(gy),)
        # A factor can be divided out only of a product that has kept all its digits.
        if not config.enable_backprop and _are_normal(y._array):
            return (evaluated(x, self.quotient, self.unsqueezed(y), self.unsqueezed(gy)),)
        order = self.axes + tuple(axis for axis in range(x.ndim) if axis not in self.axes)
        moved = transpose(x, order)
        rows = with_shape(moved, (self.count(x.shape), gy.size))
        gx = with_shape(_times_other_rows(rows, with_shape(gy, (1, gy.size))), moved.shape)
        return (transpose(gx, tuple(map(order.index, range(x.ndim)))),)


def _times_other_rows(x: Variable, gy: Variable) -> Variable:
    """Returns ``gy`` times the other rows, for each row. With no division, zeros do no harm."""
    half = x.shape[0] // 2
    if half == 0:
        return gy
    first, second = x[:half], x[half : 2 * half]
    g = _times_other_rows(concat([first * second, x[2 * half :]], 0), gy)
    return concat([g[:half] * second, g[:half] * first, g[half:]], 0)


def prod(x: Operand, axis: Axes = None, keepdims: bool = False) -> Variable:
    """Multiplies ``x`` over ``axis``, by default all axes. ``keepdims`` leaves them with size 1.

    >>> F.prod(np.array([[2.0, 3.0, 4.0]]), axis=1).array.tolist()
    [24.0]
    """
    x = summable("prod", x)
    axes, keepdims = axes_of("prod", axis, x.shape), flag("prod", "keepdims", keepdims)
    return with_dtype(Prod(axes, keepdims).apply((widened(x),))[0], x.dtype)


class Cumsum(FunctionNode):
    """Running sums along an axis, from its start or from its end. Each is the other's adjoint."""

    def __init__(self, axis: int, reverse: bool) -> None:
        self.axis, self.reverse = axis, reverse

    def forward(self, inputs: Arrays) -> Arrays:
        return (_kernels.cumsum(inputs[0], self.axis, self.reverse),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return Cumsum(self.axis, not self.reverse).apply(grads)


def cumsum(x: Operand, axis: int | None = None) -> Variable:
    """Returns the running sums of ``x`` along ``axis``. By default ``x`` is flattened first.

    >>> F.cumsum(np.array([1.0, 2.0, 3.0])).array.tolist()
    [1.0, 3.0, 6.0]
    """
    x = summable("cumsum", x)
    if axis is None:
        x, axis = with_shape(x, x.size), 0
    return Cumsum(one_axis("cumsum", axis, x.shape), False).apply((x,))[0]


class Cumprod(AlongAxis):
    """Never sees float16."""

    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        self.retain_inputs((0,))
        self.retain_outputs((0,))
        return (_kernels.cumprod(x, self.axis),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        (x,), (y,), (gy,) = self.get_retained_inputs(), self.get_retained_outputs(), grads
        if not config.enable_backprop and _are_normal(y._array):  # as in Prod
            return (Cumsum(self.axis, True).apply((gy * y,))[0] / x,)

        def part(v: Variable, start: int | None, stop: int | None) -> Variable:
            return v[along(self.axis, slice(start, stop))]

        # gx[i] is y[i - 1] * g[i], where g[i] = gy[i] + x[i + 1] * g[i + 1]. Each round doubles how
        # far g has looked ahead; factors[i] is the product of x over the next span elements.
        g, factors, span = gy, part(x, 1, None), 1
        while span < x.shape[self.axis]:
            ahead = part(g, None, -span) + factors * part(g, span, None)
            g = concat([ahead, part(g, -span, None)], self.axis)
            factors, span = part(factors, None, -span) * part(factors, span, None), 2 * span
        return (concat([part(g, None, 1), part(y, None, -1) * part(g, 1, None)], self.axis),)


def cumprod(x: Operand, axis: int | None = None) -> Variable:
    """Returns the running products of ``x`` along ``axis``. By default ``x`` is flattened first.

    Its gradient is right at zeros too.

    >>> F.cumprod(np.array([2.0, 3.0, 4.0])).array.tolist()
    [2.0, 6.0, 24.0]
    """
    x = summable("cumprod", x)
    if axis is None:
        x, axis = with_shape(x, x.size), 0
    (y,) = Cumprod(one_axis("cumprod", axis, x.shape)).apply((widened(x),))
    return with_dtype(y, x.dtype)


def batch_l2_norm_squared(x: Operand) -> Variable:
    """Returns the sum of the squares of each sample: (N, ...) -> (N,).

    >>> F.batch_l2_norm_squared(np.array([[3.0, 4.0]])).array.tolist()
    [25.0]
    """
    x = floating("batch_l2_norm_squared", "x", x)
    if x.ndim < 2:
        raise ValueError(
            f"batch_l2_norm_squared: x must have a batch axis and at least one more, got shape "
            f"{x.shape}. For a single sample, add the batch axis with x[None]."
        )
    return with_dtype(sum(widened(x) ** 2, range(1, x.ndim)), x.dtype)
