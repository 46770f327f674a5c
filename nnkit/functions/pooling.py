"""Max and average pooling, in any number of dimensions."""

from typing import Any

import numpy as np

from nnkit import _kernels
from nnkit._arrays import Array, Shape, array_module, wide_dtype
from nnkit._devices import on_device_of
from nnkit._kernels.window import Sizes, Window
from nnkit.core.function_node import FunctionNode
from nnkit.core.variable import Variable
from nnkit.functions._op import (
    Arrays,
    Gradients,
    Indexes,
    Operand,
    Variables,
    floating,
    memoized,
    spatial_rank,
)

__all__ = [
    "average_pooling_1d",
    "average_pooling_2d",
    "average_pooling_3d",
    "average_pooling_nd",
    "max_pooling_1d",
    "max_pooling_2d",
    "max_pooling_3d",
    "max_pooling_nd",
]


class MaxPooling(FunctionNode):
    def __init__(self, window: Window) -> None:
        self.window = window

    def forward(self, inputs: Arrays) -> Arrays:
        y, self.taps = _kernels.max_pool(inputs[0], self.window)
        return (y,)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return PoolScatter(self.window, self.taps).apply(grads)


class PoolScatter(FunctionNode):
    """Sends each value to the cell of its window that ``taps`` names."""

    def __init__(self, window: Window, taps: Array) -> None:
        self.window, self.taps = window, taps

    def forward(self, inputs: Arrays) -> Arrays:
        return (_kernels.pool_scatter(inputs[0], self.taps, self.window),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return PoolGather(self.window, self.taps).apply(grads)


class PoolGather(FunctionNode):
    """Reads the cell of each window that ``taps`` names."""

    def __init__(self, window: Window, taps: Array) -> None:
        self.window, self.taps = window, taps

    def forward(self, inputs: Arrays) -> Arrays:
        return (_kernels.pool_gather(inputs[0], self.taps, self.window),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return PoolScatter(self.window, self.taps).apply(grads)


class AveragePooling(FunctionNode):
    def __init__(self, window: Window) -> None:
        self.window = window

    def forward(self, inputs: Arrays) -> Arrays:
        return (_kernels.sum_pool(inputs[0], self.window, 1 / self.window.taps),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return AveragePoolingGrad(self.window).apply(grads)


class AveragePoolingGrad(FunctionNode):
    def __init__(self, window: Window) -> None:
        self.window = window

    def forward(self, inputs: Arrays) -> Arrays:
        return (_kernels.sum_unpool(inputs[0], self.window, 1 / self.window.taps),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return AveragePooling(self.window).apply(grads)


@memoized
def _window(
    op: str,
    rank: int | None,
    shape: Shape,
    ksize: Sizes,
    stride: Sizes | None,
    pad: Sizes,
    cover_all: bool,
) -> Window:
    spatial_rank(op, shape, rank)
    stride = ksize if stride is None else stride
    window = Window.for_pooling(op, shape[2:], ksize, stride, pad, cover_all)
    if window.taps >= 2**31:  # a cell's index in its window has 32 bits
        raise ValueError(f"{op}: ksize {window.ksize} has over 2**31 cells. Use a smaller window.")
    return window


def _max_pool(op: str, rank: int | None, x: Operand, return_indices: bool, *sizes: Any) -> Any:
    x = floating(op, "x", x)
    pooling = MaxPooling(_window(op, rank, x.array.shape, *sizes))
    (y,) = pooling.apply((x,))
    if not return_indices:
        return y
    with on_device_of(x.array):
        return y, pooling.taps.astype(np.int64)


def _average_pool(
    op: str, rank: int | None, x: Operand, pad_value: int | None, *sizes: Any
) -> Variable:
    x = floating(op, "x", x)
    if pad_value not in (0, None):
        raise ValueError(
            f"{op}: pad_value must be 0, or None to leave padding out, got {pad_value!r}."
        )
    window = _window(op, rank, x.array.shape, *sizes)
    (y,) = AveragePooling(window).apply((x,))
    if pad_value is None and any(window.pad):
        with on_device_of(x.array):
            ones = array_module(x.array).ones((1, 1, *window.in_size), wide_dtype(x.dtype))
            return y * (window.taps / _kernels.sum_pool(ones, window, 1.0))
    return y


def max_pooling_nd(
    x: Operand,
    ksize: Sizes,
    stride: Sizes | None = None,
    pad: Sizes = 0,
    cover_all: bool = True,
    return_indices: bool = False,
) -> Any:
    """Takes the largest value in each position of a window, over any number of spatial axes.

    Padding never wins. NaN does, and among equal values the first gets the gradient.

    Args:
        x: (N, C, *size).
        ksize: The window's size. Like ``stride`` and ``pad``, it is one integer or one for each
            spatial axis.
        stride: The step between positions, by default ``ksize``.
        pad: How far the window may reach outside ``x`` on each side.
        cover_all: Whether to round the output size up, so that every input cell is reached.
        return_indices: Whether to return also an array of each maximum's flat index in its window.

    Returns:
        (N, C, *out), where ``out = (size + 2 * pad - ksize) / stride + 1``, rounded.

    >>> y, indices = F.max_pooling_nd(np.array([[[1.0, 4, 3, 2, 5]]]), 2, return_indices=True)
    >>> y.array.tolist(), indices.tolist()
    ([[[4.0, 3.0, 5.0]]], [[[1, 0, 0]]])
    """
    return _max_pool("max_pooling_nd", None, x, return_indices, ksize, stride, pad, cover_all)


def max_pooling_1d(
    x: Operand,
    ksize: Sizes,
    stride: Sizes | None = None,
    pad: Sizes = 0,
    cover_all: bool = True,
    return_indices: bool = False,
) -> Any:
    """``max_pooling_nd`` for ``x`` of shape (N, C, L)."""
    return _max_pool("max_pooling_1d", 1, x, return_indices, ksize, stride, pad, cover_all)


def max_pooling_2d(
    x: Operand,
    ksize: Sizes,
    stride: Sizes | None = None,
    pad: Sizes = 0,
    cover_all: bool = True,
    return_indices: bool = False,
) -> Any:
    """``max_pooling_nd`` for ``x`` of shape (N, C, H, W)."""
    return _max_pool("max_pooling_2d", 2, x, return_indices, ksize, stride, pad, cover_all)


def max_pooling_3d(
    x: Operand,
    ksize: Sizes,
    stride: Sizes | None = None,
    pad: Sizes = 0,
    cover_all: bool = True,
    return_indices: bool = False,
) -> Any:
    """``max_pooling_nd`` for ``x`` of shape (N, C, D, H, W)."""
    return _max_pool("max_pooling_3d", 3, x, return_indices, ksize, stride, pad, cover_all)


def average_pooling_nd(
    x: Operand, ksize: Sizes, stride: Sizes | None = None, pad: Sizes = 0, pad_value: int | None = 0
) -> Variable:
    """Takes the mean in each position of a window, over any number of spatial axes.

    Shapes and arguments are those of ``max_pooling_nd``, but the output size is rounded down.
    Padding counts as zeros, or with ``pad_value=None`` is left out of the mean.

    >>> F.average_pooling_nd(np.array([[[2.0, 4.0]]]), 2, 1, pad=1, pad_value=None).array.tolist()
    [[[2.0, 3.0, 4.0]]]
    """
    return _average_pool("average_pooling_nd", None, x, pad_value, ksize, stride, pad, False)


def average_pooling_1d(
    x: Operand, ksize: Sizes, stride: Sizes | None = None, pad: Sizes = 0, pad_value: int | None = 0
) -> Variable:
    """``average_pooling_nd`` for ``x`` of shape (N, C, L)."""
    return _average_pool("average_pooling_1d", 1, x, pad_value, ksize, stride, pad, False)


def average_pooling_2d(
    x: Operand, ksize: Sizes, stride: Sizes | None = None, pad: Sizes = 0, pad_value: int | None = 0
) -> Variable:
    """``average_pooling_nd`` for ``x`` of shape (N, C, H, W)."""
    return _average_pool("average_pooling_2d", 2, x, pad_value, ksize, stride, pad, False)


def average_pooling_3d(
    x: Operand, ksize: Sizes, stride: Sizes | None = None, pad: Sizes = 0, pad_value: int | None = 0
) -> Variable:
    """``average_pooling_nd`` for ``x`` of shape (N, C, D, H, W)."""
    return _average_pool("average_pooling_3d", 3, x, pad_value, ksize, stride, pad, False)
