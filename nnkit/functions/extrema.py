"""The largest and smallest: of two arrays, over axes, by position, and smoothly."""

from typing import Any

import numpy as np

from nnkit import _kernels
from nnkit._base.arrays import Array, array_module
from nnkit._base.configuration import config
from nnkit._base.numbers import flag, integer
from nnkit.core.function_node import FunctionNode
from nnkit.core.variable import Variable, wrap
from nnkit.functions._arguments import floating, variable
from nnkit.functions._op import (
    Arrays,
    Axes,
    Gradients,
    Indexes,
    Operand,
    PerElement,
    Variables,
    gradient_by,
)
from nnkit.functions._pointwise import LARGE, evaluated, masked, widened
from nnkit.functions._shapes import axes_of
from nnkit.functions.arithmetic import Div, Mul, float_pair
from nnkit.functions.array import unbroadcast, with_dtype, with_shape
from nnkit.functions.exponential import exp
from nnkit.functions.reduction import Reduction, sum
from nnkit.functions.softmax import softmax

__all__ = ["argmax", "argmin", "logsumexp", "max", "maximum", "min", "minimum"]


def _is_chosen(x: Array, y: Array) -> Array:
    """Tells which elements of ``x`` gave the result ``y``. A NaN always wins."""
    return (x == y) | (x != x)


class MaximumOrMinimum(PerElement):
    """The elements of two arrays that the NumPy function of this name picks."""

    formulas = {
        "maximum": lambda xp, a, b: xp.maximum(a, b),
        "minimum": lambda xp, a, b: xp.minimum(a, b),
    }
    grad_formulas = (
        lambda xp, y, x, gy: xp.where(_is_chosen(x, y), gy, 0),
        lambda xp, y, x, gy: xp.where(_is_chosen(x, y), 0, gy),
    )

    def __init__(self, ufunc: str) -> None:
        self.ufunc = ufunc

    @property
    def formula(self) -> Any:
        return self.formulas[self.ufunc]

    def retain(self, inputs: Any) -> None:
        self.retain_inputs((0,))
        self.retain_outputs((0,))

    def forward(self, inputs: Arrays) -> Arrays:
        self.retain(inputs)
        return (_kernels.evaluate(inputs[0], self.formula, inputs[1]),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        (x,), (y,), (gy,) = self.get_retained_inputs(), self.get_retained_outputs(), grads
        if not config.enable_backprop:
            sides = {i: evaluated(y, self.grad_formulas[i], x, gy) for i in indexes}
            return [unbroadcast(sides[i], self.inputs[i].shape) for i in indexes]
        first = _is_chosen(x.array, y.array)
        return [
            unbroadcast(masked(gy, ~first if i else first), self.inputs[i].shape) for i in indexes
        ]


def maximum(x1: Operand, x2: Operand) -> Variable:
    """Returns the larger of ``x1`` and ``x2``, elementwise and with broadcasting.

    In a tie the gradient goes to ``x1``.

    >>> F.maximum(np.array([1.0, 4.0]), np.array([3.0, 2.0])).array.tolist()
    [3.0, 4.0]
    """
    return MaximumOrMinimum("maximum").apply(float_pair("maximum", x1, x2))[0]


def minimum(x1: Operand, x2: Operand) -> Variable:
    """Returns the smaller of ``x1`` and ``x2``, elementwise and with broadcasting.

    In a tie the gradient goes to ``x1``.
    """
    return MaximumOrMinimum("minimum").apply(float_pair("minimum", x1, x2))[0]


def _filled_axes(op: str, x: Variable, axis: Axes) -> tuple[int, ...]:
    axes = axes_of(op, axis, x.shape)
    if any(x.shape[axis] == 0 for axis in axes):
        raise ValueError(
            f"{op}: x of shape {x.shape} has no elements along axes {axes}. It needs at least one."
        )
    return axes


class Extremum(Reduction):
    """The "max" or the "min", whose gradient tied elements share."""

    chosen = staticmethod(lambda xp, x, y: xp.where(_is_chosen(x, y), 1, 0))
    shared = staticmethod(lambda xp, x, y, share: xp.where(_is_chosen(x, y), share, 0))

    def __init__(self, method: str, axes: tuple[int, ...], keepdims: bool) -> None:
        super().__init__(axes, keepdims)
        self.method = method

    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_inputs((0,))
        self.retain_outputs((0,))
        return (self.shaped(_kernels.extremum(inputs[0], self.axes, self.method)),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        (x,), (y,), (gy,) = self.get_retained_inputs(), self.get_retained_outputs(), grads
        # The ties do not move with x, so a second derivative needs only the graph of gy.
        x, y = widened(x), widened(self.unsqueezed(y))
        (ties,) = _kernels.evaluate_several(x._array, (self.chosen,), (y.shape,), y._array)
        share = gradient_by(Div(), widened(self.unsqueezed(gy)), wrap(ties, None, False))
        if config.enable_backprop:
            return (masked(self.spread(with_dtype(share, gy.dtype)), _is_chosen(x.array, y.array)),)
        return (with_dtype(evaluated(x, self.shared, y, share), gy.dtype),)


def max(x: Operand, axis: Axes = None, keepdims: bool = False) -> Variable:
    """Returns the maximum over ``axis``, by default all axes. ``keepdims`` leaves them with size 1.

    Tied elements share the gradient equally.

    >>> F.max(np.array([[1.0, 4.0], [3.0, 2.0]]), axis=1).array.tolist()
    [4.0, 3.0]
    """
    x, keepdims = variable("max", "x", x), flag("max", "keepdims", keepdims)
    return Extremum("max", _filled_axes("max", x, axis), keepdims).apply((x,))[0]


def min(x: Operand, axis: Axes = None, keepdims: bool = False) -> Variable:
    """Returns the minimum over ``axis``, by default all axes. ``keepdims`` leaves them with size 1.

    Tied elements share the gradient equally.
    """
    x, keepdims = variable("min", "x", x), flag("min", "keepdims", keepdims)
    return Extremum("min", _filled_axes("min", x, axis), keepdims).apply((x,))[0]


class ArgExtremum(FunctionNode):
    """The array method of this name: "argmax" or "argmin"."""

    def __init__(self, method: str, axis: int | None) -> None:
        self.method, self.axis = method, axis

    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        length = x.size if self.axis is None else x.shape[self.axis]
        dtype = np.int32 if length <= 2**31 else np.int64
        return (getattr(x, self.method)(axis=self.axis).astype(dtype),)


def _arg_extremum(op: str, x: Operand, axis: int | None, keepdims: bool) -> Variable:
    x = variable(op, "x", x)
    axes = _filled_axes(op, x, None if axis is None else integer(op, "axis", axis))
    (y,) = ArgExtremum(op, None if axis is None else axes[0]).apply((x,))
    if not flag(op, "keepdims", keepdims):
        return y
    return with_shape(y, [1 if each in axes else size for each, size in enumerate(x.shape)])


def argmax(x: Operand, axis: int | None = None, *, keepdims: bool = False) -> Variable:
    """Returns the int32 index of the first maximum along ``axis``, by default of ``x`` flattened.

    ``keepdims`` leaves the axis with size 1.

    >>> F.argmax(np.array([[1.0, 4.0], [3.0, 2.0]]), axis=1).array.tolist()
    [1, 0]
    """
    return _arg_extremum("argmax", x, axis, keepdims)


def argmin(x: Operand, axis: int | None = None, *, keepdims: bool = False) -> Variable:
    """Like ``argmax``, for the first minimum."""
    return _arg_extremum("argmin", x, axis, keepdims)


class LogSumExp(Reduction):
    weighted = staticmethod(lambda xp, x, y, factor: xp.exp(x - y) * factor)

    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_inputs((0,))
        (y,) = inputs
        for axis in self.axes:
            y = _kernels.logsumexp(y, axis)
        self.result = y  # the user gets a copy
        return (self.shaped(y).astype(inputs[0].dtype),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        """Returns ``gy`` times the softmax of ``x``."""
        x, gy = widened(self.get_retained_inputs()[0]), widened(self.unsqueezed(grads[0]))
        xp, y, dtype = array_module(self.result), wrap(self.result), grads[0].dtype
        if self.axes and not xp.isinf(self.result).any():
            if x.size >= LARGE and not config.enable_backprop:
                # exp(x - y) has the rounding error of a large y, and so has its sum.
                total = unbroadcast(evaluated(x, self.weighted, y, 1.0), y.shape)
                return (with_dtype(evaluated(x, self.weighted, y, gy / total), dtype),)
            if len(self.axes) == 1:
                return (with_dtype(gradient_by(Mul(), softmax(x, self.axes[0]), gy), dtype),)
        peak = _kernels.extremum(x.array, self.axes, "max")
        is_bounded = ~xp.isinf(peak)
        weights = exp(masked(x, is_bounded) - xp.where(is_bounded, peak, x.dtype.type(0)))
        gx = weights * (masked(gy, is_bounded) / sum(weights, self.axes, keepdims=True))
        return (with_dtype(gx, dtype),)


def logsumexp(x: Operand, axis: Axes = None) -> Variable:
    """Returns ``log(sum(exp(x), axis))`` without overflow, by default over all axes.

    The result is -inf if every element is, and inf if any is. Either passes a gradient of zero.

    >>> F.logsumexp(np.array([1000.0, -np.inf])).array.tolist()
    1000.0
    """
    x = floating("logsumexp", "x", x)
    return LogSumExp(_filled_axes("logsumexp", x, axis), False).apply((x,))[0]
